"""A strided 1×1 convolution, as a plain one over the positions that it reads.

On some processors oneDNN gets the gradient of such a kernel wrong where it has few input channels.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from keras import layers, ops

from diverse_tf.data.internals import layers_in

_ORDINARY = ("channels_last", 1, 1)  # the layout, the groups and the dilation


def _convolved(layer: layers.Conv2D, x: Any, kernel: Any) -> Any:
    down, across = layer.strides
    is_last = layer.data_format == "channels_last"
    read = x[:, ::down, ::across] if is_last else x[:, :, ::down, ::across]
    return ops.conv(read, kernel, data_format=layer.data_format)


@contextmanager
def unstrided(owners: Iterable[Any], convolved: Callable[..., Any] | None = None) -> Iterator[None]:
    """Inside, each such convolution in these layers takes that form, and the other ordinary ones
    run as `convolved(x, kernel, strides, padding)`. They compute the same."""
    own = {id(x): x for owner in owners for x in layers_in(owner) if _is_plain(x)}
    for layer in own.values():
        is_ordinary = (layer.data_format, layer.groups, max(layer.dilation_rate)) == _ORDINARY
        if layer.kernel_size == (1, 1) and max(layer.strides) > 1:
            vars(layer)["convolution_op"] = partial(_convolved, layer)
        elif convolved and is_ordinary and layer.compute_dtype == "float32":
            vars(layer)["convolution_op"] = partial(
                convolved, strides=layer.strides, padding=layer.padding
            )
    try:
        yield
    finally:
        for layer in own.values():
            vars(layer).pop("convolution_op", None)


def _is_plain(layer: Any) -> bool:
    is_inherited = getattr(type(layer), "convolution_op", None) is layers.Conv2D.convolution_op
    return is_inherited and layer.rank == 2 and "convolution_op" not in vars(layer)
