"""A strided 1×1 convolution, as a plain one over the positions that it reads.

On some processors oneDNN gets the gradient of such a kernel wrong where it has few input channels.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from keras import layers, ops

from diverse_tf.data.internals import layers_in


def _convolved(layer: layers.Conv2D, x: Any, kernel: Any) -> Any:
    down, across = layer.strides
    is_last = layer.data_format == "channels_last"
    read = x[:, ::down, ::across] if is_last else x[:, :, ::down, ::across]
    return ops.conv(read, kernel, data_format=layer.data_format)


@contextmanager
def unstrided(owners: Iterable[Any]) -> Iterator[None]:
    """Inside, each such convolution in these layers takes that form. It computes the same."""
    inside = (x for owner in owners for x in layers_in(owner))
    own = {id(x): x for x in inside if _skips_positions(x) and "convolution_op" not in vars(x)}
    for layer in own.values():
        vars(layer)["convolution_op"] = partial(_convolved, layer)
    try:
        yield
    finally:
        for layer in own.values():
            vars(layer).pop("convolution_op", None)


def _skips_positions(layer: Any) -> bool:
    is_plain = getattr(type(layer), "convolution_op", None) is layers.Conv2D.convolution_op
    return is_plain and layer.kernel_size == (1, 1) and max(layer.strides) > 1
