"""The gradients of a convolution, written as convolutions.

On a CPU without oneDNN, TensorFlow's own take up to ten times as long. A graph runs only those
that it needs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from diverse_tf.data.internals import uses_onednn

_MOST_POSITIONS = 32 * 32  # the slopes of a map serve as a kernel, and no larger one was timed


def convolved(x: Any, kernel: Any, strides: Sequence[int], padding: str) -> Any:
    @tf.custom_gradient
    def forward(x: Any, kernel: Any) -> Any:
        def back(slopes: Any) -> tuple[Any, Any]:
            slopes = tf.ensure_shape(slopes, made.shape)
            return _in_x(x, kernel, slopes, strides), _in_kernel(
                x, kernel, slopes, strides, padding
            )

        return (made := tf.nn.conv2d(x, kernel, strides, padding)), back

    return forward(x, kernel)


def _in_x(x: Any, kernel: Any, slopes: Any, strides: Sequence[int]) -> Any:
    margins = []
    for axis, stride in enumerate(strides, 1):
        size, taps, shape = x.shape[axis], kernel.shape[axis - 1], [-1, *slopes.shape[1:]]
        reach = (shape[axis] - 1) * stride + 1
        if stride > 1:  # zeros go between the slopes
            shape[axis] *= stride
            spread = tf.stack([slopes, *[tf.zeros_like(slopes)] * (stride - 1)], axis + 1)
            slopes = tf.gather(tf.reshape(spread, shape), np.arange(reach), axis=axis)
        before = max(reach + taps - 1 - size, 0) // 2
        margins.append([taps - 1 - before, size - reach + before])
    turned = tf.transpose(tf.reverse(kernel, [0, 1]), [0, 1, 3, 2])
    return tf.nn.conv2d(tf.pad(slopes, [[0, 0], *margins, [0, 0]]), turned, 1, "VALID")


def _in_kernel(x: Any, kernel: Any, slopes: Any, strides: Sequence[int], padding: str) -> Any:
    # oneDNN has a fast one of its own, and is up to a hundred times slower with so large a kernel.
    if uses_onednn() or max(strides) > 1 or x.shape[1] * x.shape[2] > _MOST_POSITIONS:
        return tf.compat.v1.nn.conv2d_backprop_filter(
            x, kernel.shape, slopes, [1, *strides, 1], padding
        )
    if padding == "SAME":
        x = tf.pad(
            x, [[0, 0], *([(taps - 1) // 2, taps // 2] for taps in kernel.shape[:2]), [0, 0]]
        )
    # The rows of the batch take the place of the channels, so they are what is summed.
    sums = tf.nn.conv2d(
        tf.transpose(x, [3, 1, 2, 0]), tf.transpose(slopes, [1, 2, 0, 3]), 1, "VALID"
    )
    return tf.transpose(sums, [1, 2, 0, 3])
