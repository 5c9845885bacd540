"""This holds the direct calls to TensorFlow. `jax_backend` has the same functions."""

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
    """Compile `function`, tracing it once for each set of argument shapes.

    TensorFlow finds the `weights` by itself.
    """
    # A plain tf.function is slower to call, and warns of retracing after a few different engines.
    concrete: dict[tuple[Any, ...], Callable[..., Any]] = {}
    trace_lock = threading.Lock()

    def trace(args: Any, tensors: list[Any]) -> Callable[..., Any]:
        """Return `function` traced on the flat `tensors`, which are `args` without the Nones."""
        present = tf.nest.map_structure(lambda x: x is not None, args)

        def nested(*flat: Any) -> Any:
            leaves = iter(flat)
            return function(
                *tf.nest.map_structure(
                    lambda is_present: next(leaves) if is_present else None, present
                )
            )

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
            with trace_lock:
                if shapes not in concrete:
                    concrete[shapes] = trace(args, tensors)
            return concrete[shapes](*tensors)

    return call


def _in_turns(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` so that only one thread runs it at a time."""
    lock = threading.Lock()

    def call(*args: Any) -> Any:
        with lock:
            return function(*args)

    return call


def loop(count: Any, step: Callable[[Any, Any], Any], state: Any) -> Any:
    """Run `ops.fori_loop` with steps that never overlap. See `onednn` for the reason."""
    return tf.while_loop(
        lambda index, _: index < count,
        lambda index, state: (index + 1, step(index, state)),
        (0, state),
        parallel_iterations=1,
    )[1]


def add_bias(x: Any, bias: Any) -> Any:
    """Add `bias` so that the graph executor fuses it into the product, unlike a plain sum."""
    return tf.nn.bias_add(x, bias)


def convolved(x: Any, kernel: Any, strides: Sequence[int], padding: str) -> Any:
    """Convolve images whose channels come last."""
    if accelerators() or None in x.shape[1:]:
        return tf.nn.conv2d(x, kernel, strides, padding.upper())
    return convolutions.convolved(x, tf.convert_to_tensor(kernel), strides, padding.upper())


def gather(x: Any, rows: Any) -> Any:
    """Return these `rows` of `x`. Unlike `ops.take`, it does not look for negative indices."""
    return tf.gather(x, rows)


def versions() -> dict[str, str]:
    """Return the backend's version, by its name."""
    return {"tensorflow": tf.__version__}


def accelerators() -> list[str]:
    """Return the names of the visible devices that are not CPUs."""
    devices = [device for device in tf.config.get_visible_devices() if device.device_type != "CPU"]
    return [
        tf.config.experimental.get_device_details(device).get("device_name", device.name)
        for device in devices
    ]


@cache
def device_bytes() -> int | None:
    """Return the memory that the first accelerator offers this process, or None without one."""
    if not accelerators():
        return None
    return next(
        (device.memory_limit for device in local_devices() if device.device_type == "GPU"), None
    )


def to_host(tensors: Sequence[Any]) -> np.ndarray:
    """Copy tensors of one shape into a NumPy array, in one transfer."""
    return tf.stack(tensors).numpy()


def gradient(
    function: Callable[[Any], tuple[Any, Any]], at: Any, may_be_sparse: bool = False
) -> tuple[Any, Any]:
    """Return the gradient of `function`'s first result, and its second result as it is.

    The gradient is taken at the tensors `at`. A sparse one, as from an embedding, is made dense
    unless it `may_be_sparse`.
    """
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(at)
        objective, auxiliary = function(at)
    gradients = tape.gradient(objective, at, unconnected_gradients="zero")
    if not may_be_sparse:
        gradients = tf.nest.map_structure(tf.convert_to_tensor, gradients)
    return gradients, auxiliary


def stateless(optimizer: type) -> Any:
    """Return a version of the optimizer class that supports `stateless_apply`."""
    return without_distribution(optimizer, keras.optimizers.Optimizer)
