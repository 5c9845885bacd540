"""Evaluate the loss that the model was compiled with, on labels as the package holds them."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from keras import ops

from diverse_tf.data.splits import Split
from diverse_tf.data.weights import without_class_weights
from diverse_tf.errors import DiverseError, brief
from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.models.keras.training.history import LossOn
from diverse_tf.models.keras.training.learner import Learner

_PROBE_ROWS = 16
_BATCH_ROWS = 1024
_BATCH_FLOATS = 2**22


def as_tensor(array: Any) -> Any:
    """Convert an array to a tensor, with float32 in place of float64. None stays None."""
    is_double = isinstance(array, np.ndarray) and array.dtype == np.float64
    return (
        array if array is None else ops.convert_to_tensor(array, "float32" if is_double else None)
    )


def label_form(
    learner: Learner, engine: Engine, inputs: Sequence[np.ndarray], labels: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that turns labels into the `y` of the model's loss.

    A class may be an index or one-hot, and a custom loss does not say which. The form that gives
    the trained model the lower loss is chosen.
    """
    width = engine.network.head.width
    shape = engine.network.graph.flat_outputs[0].shape[1:]

    def shaped(y: np.ndarray) -> np.ndarray:
        return y.reshape(len(y), *shape).astype(np.float32)

    # The labels have a value for each output already.
    if labels[:1].size == width:
        return shaped
    forms = [lambda y: y.astype(np.int32), lambda y: shaped(y[:, None] == np.arange(width))]
    # Try both forms on evenly spaced rows, never exactly as many as there are outputs.
    rows = np.linspace(0, len(labels) - 1, _PROBE_ROWS + (width == _PROBE_ROWS)).astype(int)
    hidden = engine.prefix(inputs, rows)
    losses = []
    failure = None
    for form in forms:
        try:
            losses.append(_model_loss(learner, hidden, form(labels[rows]), None))
        except Exception as error:
            losses.append(math.nan)
            failure = error
    if np.isnan(losses).all():
        cause = brief(failure) if failure else "it is NaN"
        raise DiverseError(f"The model's loss fails on these labels ({cause}).")
    return forms[np.nanargmin(losses)]


def reported_loss(
    learner: Learner, engine: Engine, splits: Mapping[str, Split], by_class: np.ndarray | None
) -> LossOn:
    """Return a function that gives the model's loss on some rows, as `fit` reports it.

    As in validation, the class weights are left out.
    """
    train: Any = splits["train"]
    form = cache(lambda: label_form(learner, engine, train.inputs, train.labels))
    batch_size = int(
        np.clip(_BATCH_FLOATS // sum(x[:1].size for x in train.inputs), 1, _BATCH_ROWS)
    )

    def loss_on(name: str, span: range) -> float:
        split: Any = splits[name]
        total = 0.0
        for rows in np.array_split(np.array(span), math.ceil(len(span) / batch_size)):
            labels = split.labels[rows]
            weights = np.ones(len(rows)) if split.weights is None else split.weights[rows]
            batch = form()(labels), without_class_weights(weights, labels, by_class)
            total += len(rows) * _model_loss(learner, engine.prefix(split.inputs, rows), *batch)
        return total / len(span)

    return loss_on


def _model_loss(learner: Learner, hidden: Any, y: np.ndarray, weights: np.ndarray | None) -> float:
    batch = hidden, as_tensor(y), as_tensor(weights)
    return float(learner.loss(learner.trainable, learner.carried, batch, training=False)[0])
