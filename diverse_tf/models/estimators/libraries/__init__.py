"""A file for each library whose scores are sums. One is imported only for a model of its own."""

from pkgutil import resolve_name
from typing import Any

from diverse_tf.models.estimators.core import Core

_CORES = {
    "lightgbm": "lightgbm_core:LightGbm",
    "xgboost": "xgboost_core:XgBoost",
    "catboost": "catboost_core:CatBoost",
    "sklearn.linear_model": "linear_core:Linear",
}


def core_named(library: str) -> type[Core]:
    return resolve_name(f"{__name__}.{_CORES[library]}")


def core_of(model: Any) -> Core | None:
    modules = [kind.__module__ for kind in type(model).__mro__]
    library = next((k for k in _CORES if any(own.startswith(f"{k}.") for own in modules)), None)
    return core_named(library)(model) if library else None
