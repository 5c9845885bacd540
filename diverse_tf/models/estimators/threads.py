"""Tell which estimators are safe in threads, and keep their libraries to one core in each."""

import ctypes
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from typing import Any, TypeVar

import sklearn
from threadpoolctl import ThreadpoolController

from diverse_tf.models.estimators.wrappers import (
    has_a_function,
    is_a,
    is_exactly,
    layers_of,
    parts_of,
)
from diverse_tf.models.threads import Threads

_Result = TypeVar("_Result")

# The other solvers of a logistic regression draw from a generator that all threads share.
_SAFE_SOLVERS = ("lbfgs", "newton-cg", "newton-cholesky")
_SAFE_TREES = ("BaseHistGradientBoosting", "ForestClassifier", "ForestRegressor")
# The parts of scikit-learn whose transformers draw nothing from a shared generator.
_SAFE_MODULES = (
    *("sklearn.pipeline", "sklearn.compose", "sklearn.preprocessing", "sklearn.impute._base"),
    "sklearn.feature_extraction",
)


class EstimatorThreads(Threads):
    """Adds the limits of LightGBM and OpenMP, and scikit-learn's settings."""

    def _limit_library(self, limits: ExitStack) -> None:
        if (library := _lightgbm_library()) is None:
            return
        # LightGBM's number of threads is global, and must not rise during a fit. A cap holds
        # whatever `n_jobs` any model has, but only its C interface offers that.
        before = ctypes.c_int()
        library.LGBM_GetMaxThreads(ctypes.byref(before))
        library.LGBM_SetMaxThreads(1)
        limits.callback(library.LGBM_SetMaxThreads, before)

    def _carrying_settings(self, function: Callable[..., _Result]) -> Callable[..., _Result]:
        config = sklearn.get_config()

        def run(*arguments: Any) -> _Result:
            with sklearn.config_context(**config), _pools().limit(limits=1, user_api="openmp"):
                return function(*arguments)

        return run


def is_safe_learner(model: Any) -> bool:
    """Tell whether this last step of a pipeline can be fitted in several threads at once."""
    return is_safe_logistic(model) or _is_safe_lightgbm(model) or _is_safe_trees(model)


def is_wholly_safe(model: Any) -> bool:
    """Tell whether this is a safe learner, alone or behind scikit-learn's own transformers."""
    *wrappers, last = layers_of(model)
    if not is_safe_learner(last) or not all(map(_is_safe_transformer, wrappers)):
        return False
    ahead = [pipeline.steps[:-1] for pipeline in wrappers]
    is_plain = all(
        step in (None, "passthrough") or hasattr(step, "get_params")
        for steps in ahead
        for _, step in steps
    )
    return is_plain and all(map(_is_safe_transformer, parts_of(ahead)))


def is_safe_logistic(model: Any) -> bool:
    """Tell whether this is scikit-learn's logistic regression, with a solver that is safe."""
    return is_exactly(model, "LogisticRegression") and model.solver in _SAFE_SOLVERS


def _is_safe_transformer(part: Any) -> bool:
    """Tell whether it is one of scikit-learn's, and calls no function of the user's."""
    if not type(part).__module__.startswith(_SAFE_MODULES):
        return False
    settings = part.get_params(deep=False)
    return settings.get("n_jobs") is None and not has_a_function(settings)


def _is_safe_trees(model: Any) -> bool:
    """Tell whether it is a forest or histogram boosting that leaves its threads to the default."""
    if not _is_scikit_learns(model) or not any(is_a(model, name) for name in _SAFE_TREES):
        return False
    settings = model.get_params()
    return settings.get("n_jobs") in (None, 1) and not has_a_function(settings)


def _is_safe_lightgbm(model: Any) -> bool:
    """Tell whether this is an estimator of LightGBM's that runs only its own code, on the CPU."""
    if type(model).__module__ != "lightgbm.sklearn" or _lightgbm_library() is None:
        return False
    settings = model.get_params()
    devices = {settings.get(name, "cpu") for name in ("device", "device_type")}
    return devices == {"cpu"} and not has_a_function(settings)


def _is_scikit_learns(model: Any) -> bool:
    return type(model).__module__.startswith("sklearn.")


def _lightgbm_library() -> Any:
    """Return LightGBM's C library, if it is loaded and its threads can be capped."""
    library = getattr(sys.modules.get("lightgbm.basic"), "_LIB", None)
    return library if hasattr(library, "LGBM_SetMaxThreads") else None


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()
