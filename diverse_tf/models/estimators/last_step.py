"""Take rows to an estimator's last step once, for both its scores and its decisions.

Each shortcut here gives exactly what the estimator's own `predict_proba` and `predict` give.
"""

from copy import copy
from dataclasses import dataclass, field
from typing import Any

import joblib
import numpy as np
import pandas as pd

from diverse_tf.data.row_views import defensive_copy
from diverse_tf.models.estimators.wrappers import has_a_function, is_exactly, parts_of

# These learn little but the categories, so most refits' are the same.
_ENCODERS = ("OneHotEncoder", "OrdinalEncoder", "SimpleImputer", "Pipeline")
_MOST_KEPT_CELLS = 2**23
_PLAIN_DTYPES = {np.dtype(np.float64), np.dtype(np.int64)}
# The source of each of these methods takes the argmax of `predict_proba`.
_DECIDING_BY_ARGMAX = ("LGBMClassifier.predict", "ForestClassifier.predict")


@dataclass(eq=False)
class Encodings:
    """Keeps what fitted encoders made of one table, for later ones that have learnt the same."""

    _latest: dict[str, tuple[str, Any]] = field(default_factory=dict)

    def encoded(self, name: str, encoder: Any, columns: Any) -> Any:
        """Return `encoder.transform(columns)`. One `name` must always mean the same columns."""
        state = joblib.hash(encoder)
        latest = self._latest.get(name)  # once, since another thread may replace it
        if latest and latest[0] == state:
            _, output = latest
        else:
            output = encoder.transform(columns)
            if output.size > _MOST_KEPT_CELLS:
                return output
            self._latest[name] = state, output
        # A later step may work in place.
        return output.copy("K") if isinstance(output, np.ndarray) else output.copy()


@dataclass(frozen=True)
class _Remembering:
    """Takes the place of a fitted `encoder` in a column transformer."""

    name: str
    encoder: Any
    encodings: Encodings

    def transform(self, columns: Any) -> Any:
        return self.encodings.encoded(self.name, self.encoder, columns)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.encoder, name)


def at_last_step(model: Any, x: Any, encodings: Encodings) -> tuple[Any, Any]:
    """Return the estimator that makes the model's predictions, and the rows `x` as it gets them.

    `encodings` must have been used for no other rows. A model that is no plain pipeline is its own
    last step.
    """
    if is_exactly(model, "Pipeline") and hasattr(model.steps[-1][1], "get_params"):
        steps = [step for _, step in model.steps[:-1] if step not in (None, "passthrough")]
        x = defensive_copy(x)
        for position, step in enumerate(steps):
            # Only the first step's input is the same for every refit.
            x = (step if position else _remembering(step, encodings)).transform(x)
        model = model.steps[-1][1]
    if reads_bare_numbers(model, x) and [*getattr(model, "feature_names_in_", ())] == [*x.columns]:
        model = copy(model)
        del model.feature_names_in_
        x = x.to_numpy()
    return model, x


def reads_bare_numbers(model: Any, x: Any) -> bool:
    """Return whether this is a linear model that only makes an array of the named columns in `x`.

    On a small table, its checks of a DataFrame take longer than its arithmetic.
    """
    return (
        type(model).__module__.startswith("sklearn.linear_model.")
        and isinstance(x, pd.DataFrame)
        and {*x.dtypes} <= _PLAIN_DTYPES
        and all(type(name) is str for name in x.columns.tolist())
        and x.columns.is_unique
    )


def decides_by_argmax(model: Any) -> bool:
    """Return whether `predict` is known to give the class that `predict_proba` rates highest."""
    method = getattr(type(model), "predict", None)
    return (
        type(model).__module__.startswith(("lightgbm.", "sklearn."))
        and getattr(method, "__qualname__", None) in _DECIDING_BY_ARGMAX
        and not callable(getattr(model, "objective", None))
    )


def _remembering(step: Any, encodings: Encodings) -> Any:
    """Return a step that transforms as this one does, but takes known encodings as they are."""
    if _is_an_encoder(step):
        return _Remembering("all", step, encodings)
    # With `n_jobs`, the parts would be sent to other processes.
    if not is_exactly(step, "ColumnTransformer") or step.n_jobs is not None:
        return step
    step = copy(step)
    step.transformers_ = [*step.transformers_]
    for position, (name, part, columns) in enumerate(step.transformers_):
        if _is_an_encoder(part):
            stand_in = _Remembering(joblib.hash(columns), part, encodings)
            step.transformers_[position] = name, stand_in, columns
    return step


def _is_an_encoder(step: Any) -> bool:
    """Return whether the step's output follows from a fitted state that refits often share."""
    parts = [*parts_of(step)]
    has_functions = any(has_a_function(vars(part)) for part in parts)
    return bool(parts) and not has_functions and all(is_exactly(p, *_ENCODERS) for p in parts)
