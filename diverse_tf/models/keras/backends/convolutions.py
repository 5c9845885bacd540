"""Compute the gradients of a convolution as convolutions.

On a CPU without oneDNN, TensorFlow's own take up to ten times as long. A graph runs only those
that it needs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from diverse_tf.data.internals import uses_onednn

# A feature map's gradient serves as a kernel, and no larger one than this was timed.
_MOST_POSITIONS = 32 * 32


def convolved(x: Any, kernel: Any, strides: Sequence[int], padding: str) -> Any:
    """Return `tf.nn.conv2d` of `x`, with the faster gradients of this module."""

    @tf.custom_gradient
    def forward(x: Any, kernel: Any) -> Any:
        def backward(upstream: Any) -> tuple[Any, Any]:
            upstream = tf.ensure_shape(upstream, output.shape)
            return (
                _input_gradient(x, kernel, upstream, strides),
                _kernel_gradient(x, kernel, upstream, strides, padding),
            )

        output = tf.nn.conv2d(x, kernel, strides, padding)
        return output, backward

    return forward(x, kernel)


def _input_gradient(x: Any, kernel: Any, upstream: Any, strides: Sequence[int]) -> Any:
    """Return a convolution's gradient in `x`, given the `upstream` gradient in its output.

    That is `upstream` convolved with the flipped kernel, once it is spread out by the strides and
    padded so that the result has the size of `x`.
    """
    margins = []
    for axis, stride in enumerate(strides, 1):
        size = x.shape[axis]
        taps = kernel.shape[axis - 1]
        shape = [-1, *upstream.shape[1:]]
        reach = (shape[axis] - 1) * stride + 1
        if stride > 1:  # zeros go between the gradient's entries
            shape[axis] *= stride
            dilated = tf.stack([upstream, *[tf.zeros_like(upstream)] * (stride - 1)], axis + 1)
            upstream = tf.gather(tf.reshape(dilated, shape), np.arange(reach), axis=axis)
        # The padding that the forward pass had before `x`, which is 0 for "VALID".
        left_padding = max(reach + taps - 1 - size, 0) // 2
        margins.append([taps - 1 - left_padding, size - reach + left_padding])
    flipped = tf.transpose(tf.reverse(kernel, [0, 1]), [0, 1, 3, 2])
    return tf.nn.conv2d(tf.pad(upstream, [[0, 0], *margins, [0, 0]]), flipped, 1, "VALID")


def _kernel_gradient(
    x: Any, kernel: Any, upstream: Any, strides: Sequence[int], padding: str
) -> Any:
    """Return a convolution's gradient in `kernel`, given the `upstream` gradient in its output.

    Where it is faster, this convolves `x` with `upstream` as the kernel.
    """
    # oneDNN's own gradient is fast, and it is up to a hundred times slower with so large a kernel.
    if uses_onednn() or max(strides) > 1 or x.shape[1] * x.shape[2] > _MOST_POSITIONS:
        return tf.compat.v1.nn.conv2d_backprop_filter(
            x, kernel.shape, upstream, [1, *strides, 1], padding
        )
    if padding == "SAME":
        margins = [[(taps - 1) // 2, taps // 2] for taps in kernel.shape[:2]]
        x = tf.pad(x, [[0, 0], *margins, [0, 0]])
    # The rows of the batch take the place of the channels, so they are what is summed.
    sums = tf.nn.conv2d(
        tf.transpose(x, [3, 1, 2, 0]), tf.transpose(upstream, [1, 2, 0, 3]), 1, "VALID"
    )
    return tf.transpose(sums, [1, 2, 0, 3])
