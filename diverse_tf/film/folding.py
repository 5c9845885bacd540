"""Fold FiLM on the output of a linear layer or a BatchNorm into that layer's weights."""

import math
from collections.abc import Sequence
from typing import Any

from keras import layers, ops

from diverse_tf.film.graph.copies import is_linear_layer

_TRANSPOSED = (layers.Conv1DTranspose, layers.Conv2DTranspose, layers.Conv3DTranspose)
_DEPTHWISE = (layers.DepthwiseConv1D, layers.DepthwiseConv2D)


def has_plain_kernel(layer: Any) -> bool:
    """Return whether the layer is linear, and scaling its kernel scales each output channel.

    That rules out quantised and LoRA layers, and an EinsumDense whose kernel does not end in the
    output's last axis, or whose bias lacks that axis.
    """
    if not is_linear_layer(layer) or not layer.built:
        return False
    if type(layer) is layers.EinsumDense:
        channel_letter = layer.equation[-1]
        if layer.equation.partition("->")[0][-1] != channel_letter or channel_letter not in (
            layer.bias_axes or channel_letter
        ):
            return False
    return not layer.quantization_mode and not getattr(layer, "lora_enabled", False)


def kernel_and_bias(layer: Any) -> tuple[Any, Any]:
    """Return the kernel (a separable convolution's pointwise one) and the bias, or None for it."""
    return layer.weights[-1 if layer.bias is None else -2], layer.bias


def channels_of(layer: Any) -> int:
    """Return the number of output channels of a linear layer."""
    return math.prod(_channel_shape(layer))


def scaled(layer: Any, kernel: Any, gamma: Any) -> Any:
    """Return the layer's `kernel` with each output channel multiplied by its γ."""
    return kernel * ops.reshape(gamma, _channel_shape(layer))


def folds(layer: Any) -> bool:
    """Return whether `folded` can fold a modulation into this layer."""
    if type(layer) is layers.BatchNormalization:
        return not getattr(layer, "renorm", False)
    return has_plain_kernel(layer) and type(layer) is not layers.EinsumDense


def folded(layer: Any, gamma: Any, beta: Any) -> tuple[dict[str, bool], Sequence[Any]]:
    """Return the config changes and the weights of a layer that computes γ * layer(x) + β."""
    weights = layer.get_weights()
    if type(layer) is layers.BatchNormalization:
        scale = layer.gamma.numpy() if layer.scale else 1
        centre = layer.beta.numpy() if layer.center else 0
        affine_weights = [gamma * scale, gamma * centre + beta]
        # The last two weights are the moving mean and variance, which stay as they are.
        return {"scale": True, "center": True}, [*affine_weights, *weights[-2:]]
    bias = weights.pop() if layer.use_bias else 0
    kernel = weights.pop() * gamma.reshape(_channel_shape(layer))
    return {"use_bias": True}, [*weights, kernel, gamma * bias + beta]


def _channel_shape(layer: Any) -> tuple[int, ...]:
    """Return the shape in which γ broadcasts against the kernel."""
    shape = tuple(kernel_and_bias(layer)[0].shape)
    if type(layer) in _TRANSPOSED:  # (..., out, in)
        return shape[-2], 1
    return shape[-2:] if type(layer) in _DEPTHWISE else shape[-1:]  # (..., in, multiplier)
