"""The registry picks a model's adapter, and imports one only once its library has been imported."""

import sys
from collections.abc import Iterable, Mapping
from pkgutil import resolve_name
from typing import Any

from diverse_tf.errors import DiverseError
from diverse_tf.models.model import Model

# The library and the class of each kind of adapter, in the order in which they are tried.
_BUILT_IN = {
    "film": ("keras", "diverse_tf.models.keras.model:KerasModel"),
    "torch": ("torch", "diverse_tf.models.torch.model:TorchModel"),
    "statsmodels": ("statsmodels.base", "diverse_tf.models.statsmodels.model:StatsmodelsModel"),
    "estimator": ("numpy", "diverse_tf.models.estimators.model:EstimatorModel"),
    "fitted": ("numpy", "diverse_tf.models.fitted.model:FittedModel"),
}
# A network that only has to predict needs no tracing, so these take it even if that would fail.
_LIGHT = {
    "keras": "diverse_tf.models.keras.light:LightKerasModel",
    "torch": "diverse_tf.models.torch.light:LightTorchModel",
}
# These adapters are subclasses of `FittedModel` already, so they need no light one.
_CALLED = ("statsmodels", "estimator")
_ADDED: dict[str, type[Model]] = {}


def register(adapter: type[Model]) -> None:
    """Add an adapter from outside the package. Its `kind` must be new: stored runs go by that."""
    if adapter.kind in _BUILT_IN or _ADDED.setdefault(adapter.kind, adapter) is not adapter:
        raise DiverseError(f"There is an adapter of the kind {adapter.kind!r} already.")


def adapter_named(kind: str) -> type[Model]:
    """Return the adapter of this `kind`, importing it if need be."""
    if kind not in _ADDED and kind not in _BUILT_IN:
        raise DiverseError(f"This run needs the adapter {kind!r}. Import what registers it.")
    try:
        return _ADDED.get(kind) or resolve_name(_BUILT_IN[kind][1])
    except ModuleNotFoundError as error:
        raise DiverseError(f"This model needs the package {error.name}. Install it.") from error


def adapter_for(candidate: Any) -> type[Model]:
    """Return the first adapter that takes this model. Registered ones are tried first.

    Refuse an object that none takes. For "fitted", the last resort, return the subclass that suits
    it.
    """
    for adapter in map(adapter_named, [*_ADDED, *_loaded(_BUILT_IN)]):
        if adapter.takes(candidate):
            return light_adapter_for(candidate) if adapter.kind == "fitted" else adapter
    raise DiverseError(
        "model must be a fitted model of Keras 3, PyTorch, scikit-learn, statsmodels, LightGBM, "
        f"XGBoost or CatBoost, not {type(candidate).__name__}. Load a saved one with its library "
        "first."
    )


def _loaded(kinds: Iterable[str]) -> list[str]:
    """Return those of the built-in `kinds` whose library has been imported."""
    return [kind for kind in kinds if _BUILT_IN[kind][0] in sys.modules]


def light_adapter_for(candidate: Any) -> Any:
    """Return the subclass of `FittedModel` that runs this model, which may be any callable.

    For an estimator or a function, that is the adapter that every verb uses.
    """
    fallback: Any = adapter_named("fitted")
    registered: list[Any] = [
        adapter for adapter in _ADDED.values() if issubclass(adapter, fallback)
    ]
    for adapter in (*registered, *_network_adapters()):
        if adapter.takes(candidate):
            return adapter
    called = map(adapter_named, _loaded(_CALLED))  # last, so that a network does not import them
    return next((adapter for adapter in called if adapter.takes(candidate)), fallback)


def is_network(candidate: Any) -> bool:
    """Tell whether this is a model of a deep learning library, without importing one."""
    return any(adapter.takes(candidate) for adapter in _network_adapters())


def _network_adapters() -> list[type[Model]]:
    return [resolve_name(name) for library, name in _LIGHT.items() if library in sys.modules]


def adapted(candidate: Any, options: Mapping[str, Any]) -> Model:
    """Wrap the user's model in its adapter, with their `options`."""
    return adapter_for(candidate)(candidate, options)
