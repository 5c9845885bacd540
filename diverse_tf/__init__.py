"""Audit predictive multiplicity in trained models."""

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
    from diverse_tf.workflows.compare import compare
    from diverse_tf.workflows.from_models import from_models
    from diverse_tf.workflows.results.audit import Audit
    from diverse_tf.workflows.results.check import Check
    from diverse_tf.workflows.results.explanation import Explanation
    from diverse_tf.workflows.results.flips import Flips
    from diverse_tf.workflows.results.improvement import Improvement
    from diverse_tf.workflows.results.loading import load
    from diverse_tf.workflows.study import Study
    from diverse_tf.workflows.verbs import audit, flip, forecast, improve, review, sweep

__version__ = "0.4.0"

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
    "Study",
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
_MODULE_BY_NAME = {
    "FiLM": "film.layer",
    **dict.fromkeys(("ModulatedModel", "modulate"), "models.keras.modulated"),
    "consensus": "ranking",
    "metrics": "sets",
    "RashomonSet": "sets.rashomon_set",
    "compare": "workflows.compare",
    "from_models": "workflows.from_models",
    "Audit": "workflows.results.audit",
    "Check": "workflows.results.check",
    "Explanation": "workflows.results.explanation",
    "Flips": "workflows.results.flips",
    "Improvement": "workflows.results.improvement",
    "load": "workflows.results.loading",
    "Study": "workflows.study",
    **dict.fromkeys(("audit", "flip", "forecast", "improve", "review", "sweep"), "workflows.verbs"),
    **{name: "models.keras.modulated" for name in __all__ if name.startswith("rebuild_")},
}


def __getattr__(name: str) -> Any:
    if name == "ranking":
        return import_module(f"{__name__}.ranking")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
