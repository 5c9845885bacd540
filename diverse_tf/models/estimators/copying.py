"""Copy fitted estimators, which can hold things that `deepcopy` and `clone` refuse."""

import inspect
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from diverse_tf.errors import DiverseError, brief
from diverse_tf.models.estimators.wrappers import parts_of

# What scikit-learn's `clone` carries over besides the parameters.
_CONFIGURATION = ("_sklearn_output_config", "_metadata_request")


def fitted_copy(model: Any, replacing: tuple[Any, Any] | None = None) -> Any:
    """Return a deep copy. A used-up generator of folds becomes None in it.

    `replacing` is a part of the model, or the whole, and what takes its place in the copy.
    """
    copies: dict[int, Any] = {
        id(part.cv): None for part in parts_of(model) if has_spent_folds(part)
    }
    if replacing:
        copies[id(replacing[0])] = replacing[1]
    try:
        # `deepcopy` takes what its memo has under an object's id as that object's copy.
        return deepcopy(model, copies)
    except Exception as error:
        raise DiverseError(f"The model cannot be copied ({brief(error)}).") from error


def has_spent_folds(part: Any) -> bool:
    """Return whether an estimator's `cv` was a generator, which its fit has used up."""
    return isinstance(getattr(part, "cv", None), Iterator)


def unfitted_copy(value: Any) -> Any:
    """Return a new estimator with the same parameters, and likewise for those inside it.

    scikit-learn's `clone` does the same, but refuses an estimator whose constructor copies a
    parameter, as CatBoost's does.
    """
    if type(value) in (list, tuple, set):
        return type(value)(map(unfitted_copy, value))
    if type(value) is dict:
        return {key: unfitted_copy(entry) for key, entry in value.items()}
    if not hasattr(value, "get_params") or inspect.isclass(value):
        return deepcopy(value)
    # A class with its own way to be cloned, such as FrozenEstimator, is left to that.
    clone_method = getattr(type(value), "__sklearn_clone__", None)
    if clone_method and clone_method.__qualname__.partition(".")[0] != "BaseEstimator":
        return value.__sklearn_clone__()
    parameters = unfitted_copy(value.get_params(deep=False))
    # CatBoost's native class takes its parameters as one dict.
    is_native = type(value).__name__ == "CatBoost"
    clone = type(value)(parameters) if is_native else type(value)(**parameters)
    for name in _CONFIGURATION:
        if name in vars(value):
            setattr(clone, name, deepcopy(vars(value)[name]))
    return clone
