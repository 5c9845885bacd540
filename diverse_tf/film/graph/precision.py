"""Keep matrix products in full float32.

On recent NVIDIA cards both backends would round them to ten bits (TF32), which is far more than the
checks of a rebuilt or exported model allow.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import keras

_lock = threading.Lock()
_user_had_tf32: list[bool] = []  # an entry for each block that is open, in any thread


def full_precision() -> AbstractContextManager[object]:
    """Return a context in which the backend does not round float32 products to TF32."""
    if keras.config.backend() == "jax":
        import jax

        return jax.default_matmul_precision("float32")
    return _without_tf32()


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Switch TF32 off. The switch is process-wide, so the last block to end restores it."""
    import tensorflow as tf

    tf_config = tf.config.experimental
    with _lock:
        _user_had_tf32.append(tf_config.tensor_float_32_execution_enabled())
        tf_config.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        with _lock:
            tf_config.enable_tensor_float_32_execution(_user_had_tf32.pop())
