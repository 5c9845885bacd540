"""Find the order in which `fit` takes the rows of arrays.

It depends on the version of Keras and on its backend, and may be the same under every seed. Models
that share an order differ far less than others. So a real `fit` is observed.
"""

from typing import Any

import keras
import numpy as np
from keras import ops

from diverse_tf.data.internals import another_global_seed
from diverse_tf.film.graph.copies import preserving_random_state

_MOST_INDICES = 2**26


def fit_orders(rows: int, epochs: int) -> np.ndarray | None:
    """Return the order of the rows in each epoch, (epochs, rows).

    Return None if each `fit` draws its own order, or if the orders are too large to hold.
    """
    random_state = np.random.get_state()  # noqa: NPY002 (some versions shuffle with it)
    with preserving_random_state():
        orders = _observed_orders(rows, 2)
        with another_global_seed():  # some versions keep an order only as long as the seed
            reseeded = _observed_orders(rows, 1)
        np.random.set_state(random_state)  # noqa: NPY002
        if not np.array_equal(orders[0], reseeded[0]):
            return None
        # Two epochs in one order: take every epoch to have it.
        if np.array_equal(*orders):
            return np.broadcast_to(orders[0], (epochs, rows))
        return _observed_orders(rows, epochs) if epochs * rows <= _MOST_INDICES else None


def _observed_orders(rows: int, epochs: int) -> np.ndarray:
    """Run `fit` and return its orders. An epoch is one batch, which does not change its order."""
    model = _OrderRecorder()
    model.compile("sgd", "mse", run_eagerly=True, jit_compile=False, auto_scale_loss=False)
    model.fit(np.arange(rows, dtype=np.int32), np.zeros(rows), rows, epochs, verbose=0)
    return np.array(model.seen.batches)


class _BatchLog:
    """Hides a list from Keras, which would track a model's list and all that is put into it."""

    def __init__(self) -> None:
        self.batches: list[np.ndarray] = []


class _OrderRecorder(keras.Model):
    """Records the rows of each batch that it is trained on, and learns nothing."""

    def __init__(self) -> None:
        super().__init__(name="watcher", dtype="float32")
        self.seen = _BatchLog()
        self.idle = self.add_weight(shape=(), initializer="zeros")
        self.built = True

    def compute_loss(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        return self.idle * 0.0

    def call(self, x: Any, training: bool = False) -> Any:
        if training:
            self.seen.batches.append(np.ravel(ops.convert_to_numpy(x)))
        return x
