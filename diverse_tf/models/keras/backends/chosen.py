"""Import the calls that are specific to Keras's backend. The rest is written in `keras.ops`."""

from typing import TYPE_CHECKING, Any

import keras

from diverse_tf.errors import DiverseError

if TYPE_CHECKING or keras.config.backend() == "tensorflow":
    from diverse_tf.models.keras.backends import tensorflow_backend as backend
elif keras.config.backend() == "jax":
    from diverse_tf.models.keras.backends import jax_backend as backend
else:
    raise DiverseError(
        f"Keras is using {keras.config.backend()}. Set KERAS_BACKEND to tensorflow or jax."
    )

__all__ = ["backend", "room", "taken"]

_USUAL_BYTES = 2**32


def room() -> float:
    """Return how many times larger than on a CPU a chunk or cache may be, by device memory."""
    return (backend.device_bytes() or _USUAL_BYTES) / _USUAL_BYTES


def taken(tensors: Any, rows: Any) -> Any:
    """Return these `rows` of each tensor in a nested structure. A None stays None."""
    return keras.tree.map_structure(lambda x: x if x is None else backend.gather(x, rows), tensors)
