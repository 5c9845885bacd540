"""Copy Keras's own layers, so that nothing done here reaches the user's model."""

import random
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
from keras import layers

from diverse_tf.data.internals import KERNEL_CHOICES

DENSE = (layers.Dense, layers.EinsumDense)
CONVOLUTIONS = (
    layers.Conv1D,
    layers.Conv2D,
    layers.Conv3D,
    layers.Conv1DTranspose,
    layers.Conv2DTranspose,
    layers.Conv3DTranspose,
    layers.DepthwiseConv1D,
    layers.DepthwiseConv2D,
    layers.SeparableConv1D,
    layers.SeparableConv2D,
)

_RANDOM_STATE_LOCK = threading.RLock()

# Config and weights do not describe these: they hold code, vocabularies or other layers' state.
_NEVER_COPIED = (layers.Lambda, layers.Pipeline, layers.TFSMLayer, keras.Model)


def is_linear_layer(op: Any) -> bool:
    """Return whether `op` is a dense layer or a convolution.

    Only the exact types count, since a subclass may have its own `call`.
    """
    return type(op) in DENSE + CONVOLUTIONS


def copy_config(op: Any) -> dict[str, Any] | None:
    """Return the config for a copy, or None if a copy cannot be trusted to behave like `op`.

    What matters only in training is left out. A Dense or a convolution loses its activation.
    """
    if not is_keras(type(op).__module__) or isinstance(op, _NEVER_COPIED) or hasattr(op, "adapt"):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            config = op.get_config()
    except NotImplementedError:
        return None
    for key in config:
        if key.endswith(("_regularizer", "_constraint")):
            config[key] = None
        elif key.endswith("_initializer"):
            config[key] = "zeros"
    if is_linear_layer(op):
        config["activation"] = None
    return None if _names_user_code(config) else config


def call_copy(
    op: Any, config: dict[str, Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, Any]:
    """Build a copy of `op` by calling it on symbolic tensors, and return it and its outputs.

    The copy does not have the weights yet.
    """
    copy = type(op).from_config(config)
    _carry_over(op, copy)
    return copy, copy(*args, **kwargs)


def _carry_over(op: Any, copy: Any) -> None:
    """Give `copy` the settings that a config omits, such as `use_cudnn`, in wrapped layers too."""
    for name in KERNEL_CHOICES:
        if hasattr(op, name):
            setattr(copy, name, getattr(op, name))
    for name in ("layer", "forward_layer", "backward_layer"):
        if hasattr(op, name):
            _carry_over(getattr(op, name), getattr(copy, name))


@contextmanager
def preserving_random_state() -> Iterator[None]:
    """Restore Python's global random state on exit, since Keras seeds each new layer from it.

    One thread at a time may use that state, or steps that run side by side would mix their draws.
    """
    with _RANDOM_STATE_LOCK:
        state = random.getstate()
        try:
            yield
        finally:
            random.setstate(state)


def is_keras(module: str | None) -> bool:
    """Return whether the module of this name is part of Keras."""
    return (module or "").partition(".")[0] == "keras"


def _names_user_code(config: Any) -> bool:
    """Return whether a layer's config refers, at any depth, to a lambda or code outside Keras."""
    if isinstance(config, dict):
        if "class_name" in config and config["class_name"] == "__lambda__":
            return True
        if "module" in config and not is_keras(config["module"]):
            return True
        return any(_names_user_code(value) for value in config.values())
    return isinstance(config, list | tuple) and any(_names_user_code(value) for value in config)
