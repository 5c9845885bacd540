"""Run a model of any library, and read its output as the task's predictions."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit, softmax

from diverse_tf.data.row_views import defensive_copy, dense
from diverse_tf.data.splits import arrays_of, like
from diverse_tf.errors import DiverseError, brief, caveat, listing
from diverse_tf.models.estimators.libraries import core_of, objective_of
from diverse_tf.models.estimators.objectives import LOGITS, ONE_VS_REST, VALUES
from diverse_tf.models.registry import adapter_named
from diverse_tf.tasks.classification import both_classes
from diverse_tf.tasks.labels import SUM_TOLERANCE

_BATCH_ROWS = 1024


@dataclass(frozen=True)
class ByMargins:
    """This wraps a classifier without probabilities, reading its `decision_function` as logits."""

    model: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "model"), name)

    def predict_proba(self, x: Any) -> np.ndarray:
        margins = self.model.decision_function(x)
        return both_classes(expit(margins)) if margins.ndim == 1 else softmax(margins, axis=1)


def scoring(model: Any) -> Any:
    """Wrap a classifier that has only margins, so that it gives probabilities.

    This is for a verb that needs a loss: bare decisions have none that means much.
    """
    has_margins = hasattr(model, "decision_function") and hasattr(model, "classes_")
    return ByMargins(model) if has_margins and not hasattr(model, "predict_proba") else model


def bare(model: Any) -> Any:
    """Return the model without the wrapper that `scoring` may have added."""
    return model.model if isinstance(model, ByMargins) else model


def classes_of(model: Any) -> Any:
    """Return the classes that a model declares, or None.

    A CatBoost regressor declares an empty list.
    """
    declared = getattr(model, "classes_", None)
    return declared if declared is not None and len(declared) else None


def class_positions(labels: Any, classes: pd.Index) -> np.ndarray:
    """Return the position of each label in `classes`, or -1.

    A model that only numbers its classes has them in that same order.
    """
    labels = np.asarray(labels)
    is_boolean = labels.dtype == bool and classes.dtype != bool
    positions = classes.get_indexer(labels.astype(int) if is_boolean else labels)
    if (
        (positions < 0).any()
        and labels.dtype.kind in "biuf"
        and np.isin(labels, range(len(classes))).all()
    ):
        return labels.astype(int)
    return positions


def is_keras(model: Any) -> bool:
    """Return whether this is a Keras model, without importing Keras."""
    return hasattr(model, "predict_on_batch")


def is_torch(model: Any) -> bool:
    """Return whether this is a PyTorch module, without importing PyTorch."""
    return hasattr(model, "named_parameters") and not is_keras(model)


def torch_adapter() -> Any:
    """Return the adapter that runs a module, which has no `predict` and declares no inputs."""
    return adapter_named("torch")


def is_model(candidate: Any) -> bool:
    """Return whether this can be called, or has a method that predicts."""
    return callable(candidate) or any(
        hasattr(candidate, method) for method in ("predict", "predict_proba")
    )


def output_of(name: Any, model: Any, x: Any) -> np.ndarray:
    """Return the model's raw output on `x`, (rows,) or (rows, columns)."""
    if is_torch(model):
        return _run(name, partial(torch_adapter().scores_of, model), x)
    if hasattr(model, "predict_proba"):
        return _run(name, model.predict_proba, _protected_rows(model, x))
    predict = partial(_keras_output, model) if is_keras(model) else getattr(model, "predict", model)
    if not is_keras(model) and (core := core_of(model)) and core.is_native:
        predict = core.output
    return _run(name, predict, _protected_rows(model, x))


def _protected_rows(model: Any, x: Any) -> Any:
    """Return a copy of the rows, unless the model is all a library's code that only reads them."""
    return x if is_keras(model) or core_of(model) else defensive_copy(x)


def own_decisions(name: Any, model: Any, x: Any, classes: pd.Index | None) -> np.ndarray | None:
    """Return the class indices from `predict`, for a model that gives probabilities too.

    Otherwise return None. They need not follow from the probabilities: the model may have a
    threshold of its own, anywhere inside.
    """
    gives_both = hasattr(model, "predict_proba") and hasattr(model, "predict")
    if classes is None or not gives_both or is_torch(model):
        return None
    output = _run(name, model.predict, _protected_rows(model, x))
    if output.ndim > 1 or (output.dtype.kind == "f" and (output % 1).any()):
        return None  # its `predict` gives scores too
    if (declared := classes_of(model)) is not None and not pd.Index(declared).equals(classes):
        return class_positions(declared, classes)[_indices(name, output, pd.Index(declared))]
    return _indices(name, output, classes)


def _run(name: Any, function: Any, x: Any) -> np.ndarray:
    try:
        array = np.asarray(function(x))
    except Exception as error:
        raise DiverseError(f"Model {name!r} cannot predict ({brief(error)}).") from error
    if array.ndim == 3:
        raise DiverseError(
            f"Model {name!r} has several outputs for each row, which only a network may have here. "
            "Give the model of one output."
        )
    if array.ndim not in (1, 2) or (array.dtype.kind == "f" and not np.isfinite(array).all()):
        raise DiverseError(f"Model {name!r} must give one finite value or vector per row.")
    if (rows := _row_count(x)) not in (None, len(array)):
        is_table = isinstance(x, pd.DataFrame) and len(array) == x.shape[1]  # a row for each header
        advice = f" If it reads one of {listing(x)} as a Series, pass that." if is_table else ""
        raise DiverseError(
            f"Model {name!r} gives {len(array):,} predictions for {rows:,} rows.{advice}"
        )
    return array[:, 0] if array.shape[1:] == (1,) else array


def _row_count(x: Any) -> int | None:
    """Return the number of rows, or None for a list, which may be of rows or of inputs."""
    if isinstance(x, dict):
        return next(map(_row_count, x.values()), None)
    return next(iter(getattr(x, "shape", ())), None)


def _indices(name: Any, decisions: np.ndarray, classes: pd.Index) -> np.ndarray:
    if ((positions := class_positions(decisions, classes)) < 0).any():
        raise DiverseError(f"Model {name!r} gives a class other than {listing(classes)}.")
    return positions


def _keras_output(model: Any, x: Any) -> Any:
    """Run a Keras model, even on what `predict` refuses: text, or sparse rows for a dense input."""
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
    """Return what a model's output is: "values", "probabilities", "logits", "one_vs_rest" or
    "decisions". Its objective tells that where it has one on record, and else the sample does."""
    if classes is None:
        if sample.ndim != 1 or sample.dtype.kind not in "biuf":
            raise DiverseError(f"Model {name!r} must give one number per row for regression.")
        return "values"
    objective = objective_of(bare(model))
    if objective and objective.form in (LOGITS, ONE_VS_REST):
        return objective.form
    if objective and objective.form == VALUES and len(classes) == 2:
        return "probabilities"  # a regression on 0 and 1 estimates the chance of 1
    if sample.ndim == 2:
        if sample.shape[1] != (count := len(getattr(model, "classes_", classes))):
            raise DiverseError(f"Model {name!r} has {sample.shape[1]} classes, not {count}.")
        if sample.min() >= 0 and np.allclose(sample.sum(axis=1), 1, atol=SUM_TOLERANCE):
            return "probabilities"
        if sample.min() >= 0 and sample.max() <= 1:
            raise DiverseError(f"Model {name!r} gives probabilities that do not sum to 1.")
        return "logits"
    if sample.dtype.kind == "f" and len(classes) == 2 and classes_of(model) is None:
        return "probabilities" if sample.min() >= 0 and sample.max() <= 1 else "logits"
    return "decisions"


def converted(
    name: Any, model: Any, output: np.ndarray, form: str, classes: pd.Index | None
) -> np.ndarray:
    """Return the output as probabilities with a column for each of `classes`, or else as values."""
    if classes is None:
        return output.astype(float)
    if form == "decisions":
        return one_hot(_indices(name, output, classes), len(classes))
    if output.ndim == 1:
        return both_classes(expit(output) if form == "logits" else output.clip(0, 1)).astype(float)
    if form == ONE_VS_REST:
        output = output / output.sum(axis=1, keepdims=True)
    probs = np.zeros((len(output), len(classes)))
    positions = class_positions(getattr(model, "classes_", classes), classes)
    probs[:, positions] = softmax(output.astype(float), axis=1) if form == "logits" else output
    return probs


def one_hot(decisions: np.ndarray, classes: int) -> np.ndarray:
    """Return class indices as probabilities of 0 and 1, (rows, classes)."""
    return (decisions[:, None] == np.arange(classes)).astype(float)


def note_only_decisions(names: list[Any]) -> None:
    """Note a caveat that these models, if there are any, give no scores."""
    if names:
        subject = "Model {} gives" if len(names) == 1 else "The models {} give"
        caveat(
            "only_decisions",
            f"{subject.format(listing(names))} only decisions, so log loss, VPR and capacity "
            "mean little.",
        )


def note_untrained(model: Any, name: str = "The model") -> None:
    """Note a caveat if a network's last bias is all zeros, as it is before training.

    Random weights may well rank the rows, so the checks of its fit can miss this.
    """
    weights = getattr(model, "weights", None)
    last_weight = weights[-1] if isinstance(weights, list) and weights else None
    if (
        last_weight is not None
        and getattr(last_weight, "name", None) == "bias"
        and not last_weight.numpy().any()
    ):
        caveat(
            "untrained",
            f"{name} seems untrained: the bias of its last layer is exactly 0. Check that its "
            "weights were loaded.",
        )
