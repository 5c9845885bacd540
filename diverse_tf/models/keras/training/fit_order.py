"""The order in which `fit` takes the rows of arrays.

It depends on the version of Keras and on its backend, and may be the same under every seed. Models
that share an order differ far less than others. So a real `fit` is watched.
"""

from typing import Any

import keras
import numpy as np
from keras import ops

from diverse_tf.data.internals import another_global_seed
from diverse_tf.film.graph.copies import leaving_no_trace

_MOST_INDICES = 2**26


def fit_orders(rows: int, epochs: int) -> np.ndarray | None:
    """(epochs, rows); or None if each `fit` draws its own."""
    state = np.random.get_state()  # noqa: NPY002 (some versions shuffle with it)
    with leaving_no_trace():
        first = _watched(rows, 2)
        with another_global_seed():  # some versions keep an order only as long as the seed
            again = _watched(rows, 1)
        np.random.set_state(state)  # noqa: NPY002
        if not np.array_equal(first[0], again[0]):
            return None
        if np.array_equal(*first):
            return np.broadcast_to(first[0], (epochs, rows))
        return _watched(rows, epochs) if epochs * rows <= _MOST_INDICES else None


def _watched(rows: int, epochs: int) -> np.ndarray:
    """An epoch is one batch here, which does not change its order."""
    model = _Watcher()
    model.compile("sgd", "mse", run_eagerly=True, jit_compile=False, auto_scale_loss=False)
    model.fit(np.arange(rows, dtype=np.int32), np.zeros(rows), rows, epochs, verbose=0)
    return np.array(model.seen.batches)


class _Seen:
    """Keras would track a list that a model holds, and all that is put into it."""

    def __init__(self) -> None:
        self.batches: list[np.ndarray] = []


class _Watcher(keras.Model):
    def __init__(self) -> None:
        super().__init__(name="watcher", dtype="float32")
        self.seen, self.idle = _Seen(), self.add_weight(shape=(), initializer="zeros")
        self.built = True

    def compute_loss(self, x: Any = None, *args: Any, **kwargs: Any) -> Any:
        return self.idle * 0.0

    def call(self, x: Any, training: bool = False) -> Any:
        if training:
            self.seen.batches.append(np.ravel(ops.convert_to_numpy(x)))
        return x
