"""Check a fitted model's raw output, and read it as the task's predictions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from diverse_tf.errors import DiverseError, brief, caveat, listing
from diverse_tf.models.estimators.objectives import LOGITS, ONE_VS_REST, VALUES, Objective
from diverse_tf.models.estimators.wrappers import is_a
from diverse_tf.tasks.classification import both_classes
from diverse_tf.tasks.labels import SUM_TOLERANCE

_FAR_FROM_A_CHANCE = 2  # from one half. A regression on 0 and 1 strays only a little.


def probabilities_of(margins: np.ndarray) -> np.ndarray:
    """Return the probabilities that follow from reading a classifier's margins as logits."""
    return both_classes(expit(margins)) if margins.ndim == 1 else softmax(margins, axis=1)


def classes_of(model: Any) -> Any:
    """Return the classes that a model declares, or None.

    A CatBoost regressor declares an empty list.
    """
    declared = getattr(model, "classes_", None)
    return declared if declared is not None and len(declared) else None


def class_positions(labels: Any, classes: pd.Index) -> np.ndarray:
    """Return the position of each label in `classes`, or -1.

    Labels that are not all among the classes, but are all valid positions, are taken as positions:
    a model that only numbers its classes has them in that same order.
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


def is_model(candidate: Any) -> bool:
    """Return whether this can be called, or has a method that predicts."""
    return callable(candidate) or any(
        hasattr(candidate, method) for method in ("predict", "predict_proba")
    )


def as_decisions(name: Any, model: Any, output: np.ndarray, classes: pd.Index) -> np.ndarray | None:
    """Return the output of a model's `predict` as class indices, or None if it holds scores."""
    if output.ndim > 1 or (output.dtype.kind == "f" and (output % 1).any()):
        return None
    if (declared := classes_of(model)) is not None and not pd.Index(declared).equals(classes):
        return class_positions(declared, classes)[_indices(name, output, pd.Index(declared))]
    return _indices(name, output, classes)


@contextmanager
def predicting(name: Any) -> Iterator[None]:
    """Turn any error of the model with this name into a `DiverseError`."""
    try:
        yield
    except Exception as error:
        raise DiverseError(f"Model {name!r} cannot predict ({brief(error)}).") from error


def checked_output(name: Any, function: Callable[[Any], Any], x: Any) -> np.ndarray:
    """Return `function(x)` as (rows,) or (rows, columns). Refuse any other output."""
    with predicting(name):
        array = np.asarray(function(x))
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


def form_of(
    name: Any, model: Any, objective: Objective | None, sample: np.ndarray, classes: pd.Index | None
) -> str:
    """Return what a model's output is, so that `converted` can read it.

    That is "values", "probabilities", "logits", "one_vs_rest" or "decisions". The objective tells
    it where there is one on record, and else the `sample` of raw output does. `classes` is None for
    a regression. Refuse an output that does not suit the task, and call the model `name` in that.
    """
    if classes is None:
        if sample.ndim != 1 or sample.dtype.kind not in "biuf":
            raise DiverseError(f"Model {name!r} must give one number per row for regression.")
        return "values"
    if objective and objective.form in (LOGITS, ONE_VS_REST):
        return objective.form
    is_a_regressor = is_a(model, "RegressorMixin") or (objective and objective.form == VALUES)
    is_one_number = sample.ndim == 1 and sample.dtype.kind == "f"
    if is_a_regressor and is_one_number and np.median(np.abs(sample - 0.5)) > _FAR_FROM_A_CHANCE:
        raise DiverseError(
            f"Model {name!r} is a regressor, and predicts quantities such as "
            f"{np.median(sample):.4g}. Those are no chances of the classes {listing(classes)}."
        )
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
    """Return the output as probabilities with a column for each of `classes`, or else as values.

    `form` is what `form_of` found the output to be, and `classes` is None for a regression. A class
    that this model lacks gets a probability of 0. `name` is what an error calls the model.
    """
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
