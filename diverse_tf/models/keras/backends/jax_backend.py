"""This holds the direct calls to JAX. It mirrors `tensorflow_backend`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import keras
import numpy as np

from diverse_tf.errors import runs_only_eagerly
from diverse_tf.film.graph.precision import full_precision

KernelError = jax.errors.JaxRuntimeError
COMPILERS = ("xla",)
# JAX has no float64 unless the whole process asks for it. Chunks are still added up in float64.
SUM_DTYPE = "float32"
NOT_STATELESS: tuple[str, ...] = ()


def compiled(
    function: Callable[..., Any], weights: Sequence[keras.Variable], *, xla: bool
) -> Callable[..., Any]:
    """Compile `function` with XLA, once for each set of argument shapes.

    `weights` go in as arguments: as constants, XLA would copy them and be slow to compile.
    """

    @jax.jit
    def pure(values: list[Any], *args: Any) -> Any:
        with keras.StatelessScope(list(zip(weights, values, strict=True))), full_precision():
            return function(*args)

    def call(*args: Any) -> Any:
        try:
            return pure([weight.value for weight in weights], *args)
        except (TypeError, IndexError, RuntimeError) as error:
            if _is_from_tracing(error):
                raise runs_only_eagerly(error) from error
            raise

    return call


def _is_from_tracing(error: BaseException | None) -> bool:
    """Return whether tracing caused `error`. Each enclosing layer wraps it in a RuntimeError."""
    if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
        return True
    return error is not None and _is_from_tracing(error.__context__)


def loop(count: Any, step: Callable[[Any, Any], Any], state: Any) -> Any:
    """Apply `step(index, state)` `count` times, and return the last state."""
    return jax.lax.fori_loop(0, count, step, state)


def add_bias(x: Any, bias: Any) -> Any:
    """Add `bias` along the last axis."""
    return x + bias


def convolved(x: Any, kernel: Any, strides: Sequence[int], padding: str) -> Any:
    """Convolve images whose channels come last."""
    return keras.ops.conv(x, kernel, strides, padding, data_format="channels_last")


def gather(x: Any, rows: Any) -> Any:
    """Return these `rows` of `x`."""
    return x[rows]


def versions() -> dict[str, str]:
    """Return the backend's version, by its name."""
    return {"jax": jax.__version__}


def accelerators() -> list[str]:
    """Return the names of the devices that are not CPUs."""
    return [device.device_kind for device in jax.devices() if device.platform != "cpu"]


def device_bytes() -> int | None:
    """Return the first device's memory limit, or None if it reports none."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def to_host(tensors: Sequence[Any]) -> np.ndarray:
    """Copy tensors of one shape into a NumPy array.

    The copies start together. Stacking the tensors first would compile for each count.
    """
    return np.array(jax.device_get(list(tensors)))


def gradient(
    function: Callable[[Any], tuple[Any, Any]], at: Any, may_be_sparse: bool = False
) -> tuple[Any, Any]:
    """Return the gradient of `function`'s first result, and its second result as it is."""
    return jax.grad(function, has_aux=True)(at)


def stateless(optimizer: type) -> Any:
    """Return the optimizer class itself, which supports `stateless_apply` under JAX."""
    return optimizer
