"""List the steps whose findings a run may hold."""

from collections.abc import Callable
from typing import Any

from diverse_tf.errors import DiverseError
from diverse_tf.steps.context import Context
from diverse_tf.steps.exact import ExactStep
from diverse_tf.steps.gap_reasons import GapReasonsStep
from diverse_tf.steps.learning_curve import LearningCurveStep
from diverse_tf.steps.ranking import RankingStep
from diverse_tf.steps.reasons import ReasonsStep
from diverse_tf.steps.step import FindingStep
from diverse_tf.steps.update import UpdateStep

_BUILT_IN = (RankingStep, ReasonsStep, GapReasonsStep, LearningCurveStep, ExactStep, UpdateStep)

# The further steps of every review. Each class is called with the context.
ADDED_STEPS: dict[str, Any] = {}


def register(step: Callable[[Context], FindingStep[Any]]) -> None:
    """Add a subclass of `FindingStep` to every review. Stored runs go by its name."""
    name = getattr(step, "name")  # noqa: B009 (the type says only how the class is called)
    if finding_steps().get(name, step) is not step:
        raise DiverseError(f"There is a step named {name!r} already.")
    ADDED_STEPS[name] = step


def finding_steps() -> dict[str, type[FindingStep[Any]]]:
    """Return the classes that save and load findings, by name."""
    return {step.name: step for step in _BUILT_IN} | ADDED_STEPS
