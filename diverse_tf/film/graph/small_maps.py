"""Compute a convolution on a feature map of a few positions as matrix products.

A *tap* is one position of a kernel. On such a map most taps of a padded kernel meet only zeros, and
TensorFlow's gradient of the convolution can take a hundred times its forward pass.
"""

import math
from collections.abc import Sequence
from typing import Any

from keras import layers, ops

from diverse_tf.film.graph.steps import Step

_MAX_POSITIONS = 4


def is_small(shape: Sequence[int | None]) -> bool:
    """Return whether a channels-last tensor of this `shape` has only a few positions."""
    return 0 < math.prod(size or 0 for size in shape[1:3]) <= _MAX_POSITIONS


def trains_as_products(step: Step) -> bool:
    """Return whether the step is an ordinary Conv2D with a small output, which `called` can run."""
    layer = step.original
    return (
        type(layer) is layers.Conv2D
        and (layer.data_format, layer.groups, max(layer.dilation_rate)) == ("channels_last", 1, 1)
        and layer.dtype_policy.name == "float32"
        and layer.activity_regularizer is None
        and is_small(step.outputs[0].shape)
    )


def called(layer: layers.Conv2D, x: Any) -> Any:
    """Apply the whole layer by matrix products, with its bias and activation."""
    x = convolved(layer, x, ops.convert_to_tensor(layer.kernel))
    return layer.activation(x + layer.bias if layer.use_bias else x)


def convolved(layer: layers.Conv2D, x: Any, kernel: Any) -> Any:
    """Convolve `x`, computing each output position as a product over the taps that meet the map."""
    rows, columns = (
        _windows(*axis, layer.padding)
        for axis in zip(x.shape[1:3], layer.kernel_size, layer.strides, strict=True)
    )
    windows = [x[:, down, across] for down, _ in rows for across, _ in columns]
    if layer.padding == "valid" or max(layer.kernel_size) == 1:  # each window meets every tap
        outputs = _product(ops.stack(windows, axis=1), kernel)
    else:
        taps = [kernel[down, across] for _, down in rows for _, across in columns]
        outputs = ops.stack(list(map(_product, windows, taps)), axis=1)
    return ops.reshape(outputs, (-1, len(rows), len(columns), layer.filters))


def _product(windows: Any, taps: Any) -> Any:
    taps = ops.reshape(taps, (-1, taps.shape[-1]))
    return ops.matmul(ops.reshape(windows, (-1, taps.shape[0])), taps)


def _windows(size: int, taps: int, stride: int, padding: str) -> list[tuple[slice, slice]]:
    """Return, for each output position along one axis, a slice of the input and one of the kernel.

    The input has `size` positions and the kernel has `taps`. The two slices are the parts that
    overlap, so the padding is left out.
    """
    output_size = math.ceil((size if padding == "same" else size - taps + 1) / stride)
    padding_before = max((output_size - 1) * stride + taps - size, 0) // 2
    return [
        (slice(max(start, 0), start + taps), slice(max(-start, 0), size - start))
        for start in range(-padding_before, output_size * stride - padding_before, stride)
    ]
