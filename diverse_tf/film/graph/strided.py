"""Run a strided 1×1 convolution as an unstrided one over the positions that it reads.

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
    is_channels_last = layer.data_format == "channels_last"
    subsampled = x[:, ::down, ::across] if is_channels_last else x[:, :, ::down, ::across]
    return ops.conv(subsampled, kernel, data_format=layer.data_format)


@contextmanager
def unstrided(owners: Iterable[Any], convolved: Callable[..., Any] | None = None) -> Iterator[None]:
    """Within this context, run each strided 1×1 convolution in `owners` without strides.

    `owners` are layers or models, which are searched at every depth. If `convolved` is given, the
    other ordinary convolutions run as `convolved(x, kernel, strides, padding)`. The results are the
    same.
    """
    convolutions = {
        id(layer): layer
        for owner in owners
        for layer in layers_in(owner)
        if _has_default_convolution(layer)
    }
    # An entry in the layer's own dict hides the method of its class, until it is removed below.
    for layer in convolutions.values():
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
        for layer in convolutions.values():
            vars(layer).pop("convolution_op", None)


def _has_default_convolution(layer: Any) -> bool:
    is_inherited = getattr(type(layer), "convolution_op", None) is layers.Conv2D.convolution_op
    return is_inherited and layer.rank == 2 and "convolution_op" not in vars(layer)
