"""All that the package asks of TensorFlow itself; the rest is written in `keras.ops`."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from diverse_tf.errors import DiverseError

KernelError = tf.errors.OpError


def compiled(function: Callable[..., Any], *, xla: bool, user_code: bool) -> Callable[..., Any]:
    """Traced once for each set of argument shapes.

    Only `user_code` may branch on a tensor, and so needs AutoGraph, which takes seconds.
    """
    if keras.config.backend() != "tensorflow":
        raise DiverseError(
            f"Keras is using {keras.config.backend()}, but the engine runs on TensorFlow. "
            "Set KERAS_BACKEND=tensorflow."
        )
    # A plain tf.function is slower to call, and warns of retracing after a few different engines.
    concrete: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def call(*args: Any) -> Any:
        shapes = tuple(tuple(x.shape) for x in tf.nest.flatten(args) if x is not None)
        if shapes not in concrete:
            traceable = tf.function(lambda *a: function(*a), jit_compile=xla, autograph=user_code)
            concrete[shapes] = traceable.get_concrete_function(*args)
        return concrete[shapes](*args)

    return call


def versions() -> dict[str, str]:
    return {"tensorflow": tf.__version__}


def has_accelerator() -> bool:
    return any(device.device_type != "CPU" for device in tf.config.get_visible_devices())
