"""Choose the goals for which a review looks for a better model, and plan a step for each."""

from collections.abc import Mapping, Sequence
from typing import Any

from diverse_tf.data.options import filled
from diverse_tf.data.prepared import Data
from diverse_tf.errors import DiverseError
from diverse_tf.improving.goals import STABILITY
from diverse_tf.steps.alternatives import AlternativesStep
from diverse_tf.steps.context import Context
from diverse_tf.steps.forecast import ForecastStep
from diverse_tf.steps.goal_limits import goals_with_stated_limits
from diverse_tf.workflows.options import ImproveOptions


def group_goals(data: Data, options: Mapping[str, Any]) -> list[str]:
    """Return the review's goals that compare groups, or none if the data has no groups."""
    if not data.annotations.groups:
        return []
    if options["goals"] is not None:
        return [goal for goal in dict.fromkeys(options["goals"]) if goal != STABILITY]
    if not data.task.is_binary:
        return ["worst_group_error"]
    return [*dict.fromkeys(["selection_gap", "equalized_odds", *goals_with_stated_limits(options)])]


def plan_goals(
    context: Context,
    options: Mapping[str, Any],
    forecast: ForecastStep | None,
    of_groups: Sequence[str],
    skipped: dict[str, str],
) -> list[AlternativesStep]:
    """Return an optional step for each goal, which looks for a model that is better in it.

    Stability comes before the goals `of_groups`, if there is a `forecast` and the user's goals do
    not leave it out. A goal that cannot be planned gets its reason in `skipped`, in place.
    """
    goals = list(of_groups)
    has_alternatives = options["alternatives"] is not None
    if forecast and (options["goals"] is None or STABILITY in options["goals"] or has_alternatives):
        goals.insert(0, STABILITY)
    # Relax strict guards: a goal may cost some accuracy, and its record says how much.
    guards = "auto" if options["guards"] == "strict" else options["guards"]

    def plan_forecast() -> ForecastStep:
        assert forecast, "only stability and `refit` ask for it, and both have one"
        return forecast

    steps = []
    for goal in goals:
        goal_options = filled(ImproveOptions, {**options, "guards": guards, "goal": goal})
        is_required = has_alternatives and goal == STABILITY
        try:
            step = AlternativesStep(context, goal_options, plan_forecast, options)
        except DiverseError as error:
            if is_required:
                raise
            skipped[goal] = str(error)
            continue
        # A goal that takes the forecast's refits is left out if the forecast fails.
        step.needs = step.uses
        step.is_required = is_required
        steps.append(step)
    return steps
