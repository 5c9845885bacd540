"""Audit predictive multiplicity in Keras models, without retraining."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from diverse_tf.errors import DiverseError, DiverseWarning

if TYPE_CHECKING:
    from diverse_tf import ranking
    from diverse_tf.film.layer import FiLM
    from diverse_tf.models.keras.modulated import (
        ModulatedModel,
        modulate,
        rebuild_mlp,
        rebuild_resnet50,
        rebuild_vgg16,
        rebuild_vit,
    )
    from diverse_tf.ranking import consensus
    from diverse_tf.sets import metrics
    from diverse_tf.sets.rashomon_set import RashomonSet
    from diverse_tf.workflows.audit import audit
    from diverse_tf.workflows.compare import compare
    from diverse_tf.workflows.flip import flip
    from diverse_tf.workflows.forecast import forecast
    from diverse_tf.workflows.from_models import from_models
    from diverse_tf.workflows.improve import improve
    from diverse_tf.workflows.results.audit import Audit, load
    from diverse_tf.workflows.results.check import Check
    from diverse_tf.workflows.results.explanation import Explanation
    from diverse_tf.workflows.results.flips import Flips
    from diverse_tf.workflows.results.improvement import Improvement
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
    "Audit": "workflows.results.audit",
    "Check": "workflows.results.check",
    "Explanation": "workflows.results.explanation",
    "FiLM": "film.layer",
    "ModulatedModel": "models.keras.modulated",
    "RashomonSet": "sets.rashomon_set",
    "audit": "workflows.audit",
    "compare": "workflows.compare",
    "consensus": "ranking",
    "forecast": "workflows.forecast",
    "from_models": "workflows.from_models",
    "Flips": "workflows.results.flips",
    "flip": "workflows.flip",
    "improve": "workflows.improve",
    "Improvement": "workflows.results.improvement",
    "load": "workflows.results.audit",
    "metrics": "sets",
    "modulate": "models.keras.modulated",
    "rebuild_mlp": "models.keras.modulated",
    "rebuild_resnet50": "models.keras.modulated",
    "rebuild_vgg16": "models.keras.modulated",
    "rebuild_vit": "models.keras.modulated",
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
