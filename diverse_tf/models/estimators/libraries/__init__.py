"""Find the `Core` for a model whose scores are sums, and the `Joinable` for one that takes more.

Each library has its modules here, which are imported only for a model of that library.
"""

from pkgutil import resolve_name
from typing import Any

from diverse_tf.models.estimators.core import Core
from diverse_tf.models.estimators.joinable import Joinable
from diverse_tf.models.estimators.objectives import Objective, scikit_learn_objective
from diverse_tf.models.estimators.wrappers import inside, is_a

_CORES = {
    "lightgbm": "lightgbm_core:LightGbm",
    "xgboost": "xgboost_core:XgBoost",
    "catboost": "catboost_core:CatBoost",
    "sklearn.linear_model": "linear_core:Linear",
}
# By the module of a model's class, or of one of its bases.
_JOINABLES = {
    "lightgbm.": "lightgbm_join:JoinableLightGbm",
    "xgboost.": "xgboost_join:JoinableXgBoost",
    "catboost.": "catboost_join:JoinableCatBoost",
    "sklearn.ensemble._hist_gradient_boosting.": "histogram_join:JoinableHistogramBoosting",
    "sklearn.ensemble._forest": "forest_join:JoinableForest",
    "sklearn.linear_model.": "linear_join:JoinableLinear",
}


def core_named(library: str) -> type[Core]:
    """Import and return the `Core` class of a library."""
    return resolve_name(f"{__name__}.{_CORES[library]}")


def core_of(model: Any) -> Core | None:
    """Return the model's `Core`, or None if it is not of a supported library."""
    modules = [base.__module__ for base in type(model).__mro__]
    library = next(
        (name for name in _CORES if any(module.startswith(f"{name}.") for module in modules)), None
    )
    return core_named(library)(model) if library else None


def joinable_of(model: Any) -> Joinable | None:
    """Return the model as a `Joinable`, or None if it is not of a supported family."""
    modules = [base.__module__ for base in type(model).__mro__]
    for prefix, name in _JOINABLES.items():
        if any(module.startswith(prefix) for module in modules):
            return resolve_name(f"{__name__}.{name}")(model)
    return None


def objective_of(model: Any) -> Objective | None:
    """Return what the model inside any pipeline or search was trained for, if it records that."""
    inner = inside(model)[0]
    if inner.calibrator is not None:  # its scores are the calibrator's
        return None
    if is_a(inner.model, "TransformedTargetRegressor"):  # only quantiles outlast the transform
        objective = objective_of(getattr(inner.model, "regressor_", None))
        if objective and (objective.loss or "").startswith(("pinball", "mae")):
            return objective
        return None
    core = core_of(inner.model)
    return core.objective if core else scikit_learn_objective(inner.model)
