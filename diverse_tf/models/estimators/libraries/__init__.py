"""A file for each library whose scores are sums. One is imported only for a model of its own."""

from pkgutil import resolve_name
from typing import Any

from diverse_tf.models.estimators.core import Core
from diverse_tf.models.estimators.objectives import Objective, scikit_learn_objective
from diverse_tf.models.estimators.wrappers import inside, is_a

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


def objective_of(model: Any) -> Objective | None:
    """Return what the model inside any pipeline or search was trained for, if it records that."""
    inner = inside(model)[0]
    if inner.calibrator is not None:  # its scores are the calibrator's
        return None
    if is_a(inner.model, "TransformedTargetRegressor"):  # only quantiles outlast the transform
        own = objective_of(getattr(inner.model, "regressor_", None))
        return own if own and (own.loss or "").startswith(("pinball", "mae")) else None
    core = core_of(inner.model)
    return core.objective if core else scikit_learn_objective(inner.model)
