"""The least time that a candidate can take: its matrix arithmetic at the machine's matrix rate."""

import math
import timeit
from typing import Any, NamedTuple

import numpy as np
from keras import layers, ops

from diverse_tf.film.graph.steps import Step, infer
from diverse_tf.film.network import FilmNetwork
from diverse_tf.models.keras.backends.chosen import backend

_SIDE = 2048
_PRODUCTS = 40


class Rates(NamedTuple):
    """Floating-point operations a second. On a shared machine the two can be far apart."""

    peak: float
    sustained: float


def matrix_rates() -> Rates:
    """Of the fastest of many large float32 products, and of them all, by the faster library."""
    matrix = np.random.default_rng(0).random((_SIDE, _SIDE), np.float32)
    tensor, product = ops.convert_to_tensor(matrix), backend.compiled(ops.matmul, [], xla=False)
    products = lambda: ops.convert_to_numpy(product(tensor, tensor)[0]), lambda: matrix @ matrix
    seconds = np.array([timeit.repeat(p, number=1, repeat=1 + _PRODUCTS)[1:] for p in products])
    return Rates(2 * _SIDE**3 / seconds.min(), 2 * _SIDE**3 / seconds.mean(axis=1).min())


def operations(network: FilmNetwork, x: np.ndarray) -> int:
    """For one row, from the first site on: a multiplication and an addition for each product."""
    counts = []

    def call(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = infer(step, args, kwargs)
        counts.append(_products(step.op, args, result))
        return result

    hidden = network.prefix([ops.convert_to_tensor(x[:1])])
    network.suffix(hidden, ops.convert_to_tensor(network.identity), call)
    return 2 * sum(counts)


def _products(layer: Any, args: tuple[Any, ...], result: Any) -> int:
    if isinstance(layer, layers.Dense):
        return math.prod(result.shape) * layer.kernel.shape[0]
    if isinstance(layer, layers.Conv2D):
        # Convolving ones counts the taps that meet the map; those on padding need no work.
        ones = ops.ones((*args[0].shape[:3], 1)), ops.ones((*layer.kernel_size, 1, 1))
        taps = ops.sum(ops.conv(*ones, layer.strides, layer.padding))
        return int(taps) * math.prod(layer.kernel.shape[2:])
    if isinstance(layer, layers.MultiHeadAttention):
        tokens = result.shape[1]
        kernels = sum(math.prod(w.shape) for w in layer.weights if w.name == "kernel")
        return tokens * kernels + tokens**2 * layer.num_heads * (layer.key_dim + layer.value_dim)
    return 0
