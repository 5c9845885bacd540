"""Full float32 products. On recent NVIDIA cards both backends would round them to ten bits (TF32),
which is far more than the checks of a rebuilt or exported model allow."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import keras

_lock = threading.Lock()
_user_had_tf32: list[bool] = []  # an entry for each block that is open, in any thread


def full_precision() -> AbstractContextManager[object]:
    if keras.config.backend() == "jax":
        import jax

        return jax.default_matmul_precision("float32")
    return _without_tf32()


@contextmanager
def _without_tf32() -> Iterator[None]:
    """TensorFlow has one switch for the process, so the last block to end puts it back."""
    import tensorflow as tf

    switch = tf.config.experimental
    with _lock:
        _user_had_tf32.append(switch.tensor_float_32_execution_enabled())
        switch.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        with _lock:
            switch.enable_tensor_float_32_execution(_user_had_tf32.pop())
