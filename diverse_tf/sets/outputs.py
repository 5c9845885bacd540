"""Running a model of any library, and reading its output as the task's predictions."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit, softmax

from diverse_tf.data.row_views import dense
from diverse_tf.data.splits import arrays_of, like
from diverse_tf.errors import DiverseError, brief, caveat, listing
from diverse_tf.tasks.classification import both_classes
from diverse_tf.tasks.labels import SUM_TOLERANCE

_BATCH_ROWS = 1024


def is_keras(model: Any) -> bool:
    return hasattr(model, "predict_on_batch")


def is_model(candidate: Any) -> bool:
    return callable(candidate) or any(hasattr(candidate, m) for m in ("predict", "predict_proba"))


def output_of(name: Any, model: Any, x: Any) -> np.ndarray:
    """(rows,) or (rows, columns), as the model gives it."""
    try:
        if hasattr(model, "predict_proba"):
            output = model.predict_proba(x)
        elif is_keras(model):
            output = _keras_output(model, x)
        else:
            output = getattr(model, "predict", model)(x)
        array = np.asarray(output)
    except Exception as error:
        raise DiverseError(f"Model {name!r} cannot predict ({brief(error)}).") from error
    if array.ndim not in (1, 2) or (array.dtype.kind == "f" and not np.isfinite(array).all()):
        raise DiverseError(f"Model {name!r} must give one finite value or vector per row.")
    return array[:, 0] if array.shape[1:] == (1,) else array


def _keras_output(model: Any, x: Any) -> Any:
    """`predict` refuses arrays of text, and sparse ones for a dense input."""
    arrays = arrays_of(x)
    if sparse.issparse(x):
        arrays = (dense(x),)
    elif not any(array.dtype.kind in "OSU" for array in arrays):
        return model.predict(x, batch_size=_BATCH_ROWS, verbose=0)
    starts = range(0, len(arrays[0]), _BATCH_ROWS)
    batches = (
        like(x, [array[start : start + _BATCH_ROWS] for array in arrays]) for start in starts
    )
    return np.concatenate([model.predict_on_batch(batch) for batch in batches])


def form_of(name: Any, model: Any, sample: np.ndarray, classes: pd.Index | None) -> str:
    """What a model's output is: "values", "probabilities", "logits" or "decisions"."""
    if classes is None:
        if sample.ndim != 1 or sample.dtype.kind not in "biuf":
            raise DiverseError(f"Model {name!r} must give one number per row for regression.")
        return "values"
    if sample.ndim == 2:
        if sample.shape[1] != (count := len(getattr(model, "classes_", classes))):
            raise DiverseError(f"Model {name!r} has {sample.shape[1]} classes, not {count}.")
        if sample.min() >= 0 and np.allclose(sample.sum(axis=1), 1, atol=SUM_TOLERANCE):
            return "probabilities"
        if sample.min() >= 0 and sample.max() <= 1:
            raise DiverseError(f"Model {name!r} gives probabilities that do not sum to 1.")
        return "logits"
    if sample.dtype.kind == "f" and len(classes) == 2 and not hasattr(model, "classes_"):
        return "probabilities" if sample.min() >= 0 and sample.max() <= 1 else "logits"
    return "decisions"


def converted(
    name: Any, model: Any, output: np.ndarray, form: str, classes: pd.Index | None
) -> np.ndarray:
    """Probabilities with a column for each of `classes`, or else values."""
    if classes is None:
        return output.astype(float)
    if form == "decisions":
        is_truth = output.dtype == bool and classes.dtype != bool
        if ((found := classes.get_indexer(output.astype(int) if is_truth else output)) < 0).any():
            raise DiverseError(f"Model {name!r} gives a class other than {listing(classes)}.")
        return one_hot(found, len(classes))
    if output.ndim == 1:
        return both_classes(expit(output) if form == "logits" else output).astype(float)
    probs = np.zeros((len(output), len(classes)))
    own = classes.get_indexer(getattr(model, "classes_", classes))
    probs[:, own] = softmax(output.astype(float), axis=1) if form == "logits" else output
    return probs


def one_hot(decisions: np.ndarray, classes: int) -> np.ndarray:
    return (decisions[:, None] == np.arange(classes)).astype(float)


def note_only_decisions(names: list[Any]) -> None:
    if names:
        who = "Model {} gives" if len(names) == 1 else "The models {} give"
        caveat(
            "only_decisions",
            f"{who.format(listing(names))} only decisions, so log loss, VPR and capacity "
            "mean little.",
        )
