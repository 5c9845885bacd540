"""Audit predictive multiplicity in Keras models, without retraining."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from diverse_tf.errors import DiverseError, DiverseWarning

if TYPE_CHECKING:
    from diverse_tf import ranking
    from diverse_tf.engine.modulated import (
        ModulatedModel,
        modulate,
        rebuild_mlp,
        rebuild_resnet50,
        rebuild_vgg16,
        rebuild_vit,
    )
    from diverse_tf.film.layer import FiLM
    from diverse_tf.ranking import consensus
    from diverse_tf.sets import metrics
    from diverse_tf.sets.rashomon_set import RashomonSet
    from diverse_tf.workflows.audit import audit
    from diverse_tf.workflows.check import Check
    from diverse_tf.workflows.compare import compare
    from diverse_tf.workflows.explain import Explanation
    from diverse_tf.workflows.flip import flip
    from diverse_tf.workflows.flips import Flips
    from diverse_tf.workflows.forecast import forecast
    from diverse_tf.workflows.from_models import from_models
    from diverse_tf.workflows.improve import improve
    from diverse_tf.workflows.improvement import Improvement
    from diverse_tf.workflows.result import Audit, load
    from diverse_tf.workflows.review import review
    from diverse_tf.workflows.sweep import sweep

__version__ = "0.2.0"

__all__ = [
    "Audit",
    "Check",
    "DiverseError",
    "DiverseWarning",
    "Explanation",
    "FiLM",
    "Flips",
    "Improvement",
    "ModulatedModel",
    "RashomonSet",
    "audit",
    "compare",
    "consensus",
    "flip",
    "forecast",
    "from_models",
    "improve",
    "load",
    "metrics",
    "modulate",
    "ranking",
    "rebuild_mlp",
    "rebuild_resnet50",
    "rebuild_vgg16",
    "rebuild_vit",
    "review",
    "sweep",
]

# Keras takes seconds to import, so each name is loaded when it is first used.
_HOMES = {
    "Audit": "workflows.result",
    "Check": "workflows.check",
    "Explanation": "workflows.explain",
    "FiLM": "film.layer",
    "ModulatedModel": "engine.modulated",
    "RashomonSet": "sets.rashomon_set",
    "audit": "workflows.audit",
    "compare": "workflows.compare",
    "consensus": "ranking",
    "forecast": "workflows.forecast",
    "from_models": "workflows.from_models",
    "Flips": "workflows.flips",
    "flip": "workflows.flip",
    "improve": "workflows.improve",
    "Improvement": "workflows.improvement",
    "load": "workflows.result",
    "metrics": "sets",
    "modulate": "engine.modulated",
    "rebuild_mlp": "engine.modulated",
    "rebuild_resnet50": "engine.modulated",
    "rebuild_vgg16": "engine.modulated",
    "rebuild_vit": "engine.modulated",
    "review": "workflows.review",
    "sweep": "workflows.sweep",
}


def __getattr__(name: str) -> Any:
    if name == "ranking":
        return import_module(f"{__name__}.ranking")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
