"""All that the package asks of TensorFlow itself."""

import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from diverse_tf.data.internals import local_devices, without_distribution
from diverse_tf.errors import runs_only_eagerly
from diverse_tf.film.graph.precision import full_precision
from diverse_tf.models.keras.backends import convolutions, onednn

KernelError = tf.errors.OpError
COMPILERS = ("graph", "xla")
SUM_DTYPE = "float64"
# An optimizer's settings that update in a branch, whose values cannot leave it here.
NOT_STATELESS = ("gradient_accumulation_steps", "ema_overwrite_frequency")


def compiled(
    function: Callable[..., Any], weights: Sequence[keras.Variable], *, xla: bool
) -> Callable[..., Any]:
    """Traced once for each set of argument shapes. TensorFlow finds the `weights` by itself."""
    # A plain tf.function is slower to call, and warns of retracing after a few different engines.
    concrete: dict[tuple[Any, ...], Callable[..., Any]] = {}
    tracing = threading.Lock()

    def trace(args: Any, tensors: list[Any]) -> Callable[..., Any]:
        present = tf.nest.map_structure(lambda x: x is not None, args)

        def nested(*flat: Any) -> Any:
            leaves = iter(flat)
            return function(*tf.nest.map_structure(lambda p: next(leaves) if p else None, present))

        traceable = tf.function(nested, jit_compile=xla, autograph=False)
        try:
            traced = traceable.get_concrete_function(*tensors)
        except (TypeError, AttributeError, NotImplementedError) as error:
            raise runs_only_eagerly(error) from error
        return _in_turns(traced) if not xla and onednn.needs_turns(traced.graph) else traced

    def call(*args: Any) -> Any:
        # Flat arguments: binding nested ones costs more than a small network's arithmetic.
        tensors = [x for x in tf.nest.flatten(args) if x is not None]
        shapes = tuple(tuple(x.shape) for x in tensors)
        with full_precision():
            with tracing:
                if shapes not in concrete:
                    concrete[shapes] = trace(args, tensors)
            return concrete[shapes](*tensors)

    return call


def _in_turns(function: Callable[..., Any]) -> Callable[..., Any]:
    turn = threading.Lock()

    def call(*args: Any) -> Any:
        with turn:
            return function(*args)

    return call


def loop(count: Any, step: Callable[[Any, Any], Any], state: Any) -> Any:
    """`ops.fori_loop`, whose steps never overlap: see `onednn`."""
    return tf.while_loop(
        lambda index, _: index < count,
        lambda index, state: (index + 1, step(index, state)),
        (0, state),
        parallel_iterations=1,
    )[1]


def add_bias(x: Any, bias: Any) -> Any:
    """Unlike a plain sum, the graph executor fuses this into the product ahead of it."""
    return tf.nn.bias_add(x, bias)


def convolved(x: Any, kernel: Any, strides: Sequence[int], padding: str) -> Any:
    """Of images whose channels come last."""
    if accelerators() or None in x.shape[1:]:
        return tf.nn.conv2d(x, kernel, strides, padding.upper())
    return convolutions.convolved(x, tf.convert_to_tensor(kernel), strides, padding.upper())


def gather(x: Any, rows: Any) -> Any:
    """Unlike `ops.take`, it does not look for negative indices first."""
    return tf.gather(x, rows)


def versions() -> dict[str, str]:
    return {"tensorflow": tf.__version__}


def accelerators() -> list[str]:
    devices = [d for d in tf.config.get_visible_devices() if d.device_type != "CPU"]
    return [
        tf.config.experimental.get_device_details(d).get("device_name", d.name) for d in devices
    ]


@cache
def device_bytes() -> int | None:
    """What the first accelerator offers this process."""
    if not accelerators():
        return None
    return next((d.memory_limit for d in local_devices() if d.device_type == "GPU"), None)


def to_host(tensors: Sequence[Any]) -> np.ndarray:
    """Tensors of one shape, in one transfer."""
    return tf.stack(tensors).numpy()


def gradient(
    function: Callable[[Any], tuple[Any, Any]], at: Any, may_be_sparse: bool = False
) -> tuple[Any, Any]:
    """The gradient of the first thing that `function` returns, and the second as it is."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(at)
        value, other = function(at)
    slopes = tape.gradient(value, at, unconnected_gradients="zero")
    return slopes if may_be_sparse else tf.nest.map_structure(tf.convert_to_tensor, slopes), other


def stateless(optimizer: type) -> Any:
    return without_distribution(optimizer, keras.optimizers.Optimizer)
