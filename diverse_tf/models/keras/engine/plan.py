"""Decide how large a chunk of rows should be, and whether XLA is worth a trial."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from keras import layers, ops, tree

from diverse_tf.film.graph.copies import CONVOLUTIONS
from diverse_tf.film.graph.inputs import take_rows
from diverse_tf.film.graph.probe import to_tensors
from diverse_tf.film.graph.steps import Step, infer
from diverse_tf.film.network import FilmNetwork
from diverse_tf.film.sites import Site
from diverse_tf.models.keras.backends.chosen import backend, room

_CHUNK_FLOATS = 2**22
_FRONT_FLOATS = 2**24  # the prefix runs once for all candidates, so only its memory matters
_LEAST_ROWS = 8
_MOST_ROWS = 16384
# Whatever its rows, a call reads all the weights, and spends 0.4 ms outside the kernel.
_CALL_ROWS = 4
_CALL_OPERATIONS = 1.5e7
# About three seconds of one CPU core. Compiling takes a second, so less work cannot repay it.
_XLA_LEAST_OPERATIONS = 5e10
_OPERATIONS_PER_ACTIVATION = 20
_OPERATIONS_A_SECOND = 1e11
_VALUES_A_SECOND = 1e9
_GATES = 16  # the values that a recurrent cell works out for each that it gives
_LOOKED_UP = "embeddings"  # weights of this name are indexed, not multiplied


@dataclass(frozen=True)
class RowCost:
    """This estimates what one row costs in the suffix, which each candidate runs, and the prefix.

    Attributes:
        widest: the size of the suffix's widest activation.
        operations: a rough count of the suffix's arithmetic.
        convolves: whether the suffix has a convolution.
        hidden: the size of the prefix's output.
        front_operations: `operations` for the prefix.
        front_widest: `widest` for the prefix.
        seconds: the suffix's time on two cores of a CPU, by its arithmetic and not by a clock.
        front_seconds: `seconds` for the prefix.
    """

    widest: int
    operations: float
    convolves: bool
    hidden: int
    front_operations: float
    front_widest: int
    seconds: float
    front_seconds: float

    @property
    def largest_chunk(self) -> int:
        """The most rows that a chunk may have, by the device's memory."""
        rows = min(_CHUNK_FLOATS // self.widest, _FRONT_FLOATS // self.front_widest, _MOST_ROWS)
        return max(int(rows * room()), _LEAST_ROWS)


class _Work(NamedTuple):
    """This is the cost of one step on one row."""

    step: Step
    size: int
    operations: float
    seconds: float


def measure_row(network: FilmNetwork, inputs: Sequence[np.ndarray]) -> RowCost:
    """Estimate what one row of these `inputs` costs the network."""
    prefix, hidden_sizes, suffix = _work(network, inputs)
    return RowCost(
        max([1, *hidden_sizes, *(work.size for work in suffix)]),
        sum(work.operations for work in suffix),
        any(isinstance(work.step.op, CONVOLUTIONS) for work in suffix),
        sum(hidden_sizes),
        sum(work.operations for work in prefix),
        max((work.size for work in prefix), default=1),
        sum(work.seconds for work in suffix),
        sum(work.seconds for work in prefix),
    )


def operations_from_sites(network: FilmNetwork, inputs: Sequence[np.ndarray]) -> np.ndarray:
    """Return the operations that one row would cost a candidate with each site alone."""
    *_, suffix = _work(network, inputs)
    starts = {step.op: step for step in network.suffix_steps if isinstance(step.op, Site)}
    starts |= {site: step for step, sites in network.blocks.items() for site in sites}
    downstream = (network.modulated.ahead({starts[site]}) for site in network.sites)
    return np.array(
        [sum(work.operations for work in suffix if work.step in steps) for steps in downstream]
    )


def _work(
    network: FilmNetwork, inputs: Sequence[np.ndarray]
) -> tuple[list[_Work], list[int], list[_Work]]:
    """Return the work of the prefix, the sizes of its outputs, and the work of the suffix.

    Declared shapes may have free axes, so this runs two rows and looks at the actual ones.
    """
    work: list[_Work] = []

    def call(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run a step, and add its estimated cost to `work`."""
        outputs = infer(step, args, kwargs)
        # The shape of one row of the output.
        shape = [size or 1 for size in getattr(tree.flatten(outputs)[0], "shape", ())][1:] or [1]
        weight_count = sum(
            math.prod(weight.shape) for weight in step.weights if weight.name != _LOOKED_UP
        )
        activations = math.prod(shape)
        is_recurrent = isinstance(step.op, layers.RNN | layers.Bidirectional)
        if is_recurrent and len(shape) == 1:  # it gives only the last of its steps
            activations *= tree.flatten(args)[0].shape[1]
        # Each activation takes the weights of one output channel, and a fixed cost.
        operations = activations * (weight_count / shape[-1] + _OPERATIONS_PER_ACTIVATION)
        seconds = (
            operations / _OPERATIONS_A_SECOND
            + activations * _GATES**is_recurrent / _VALUES_A_SECOND
        )
        work.append(_Work(step, math.prod(shape), operations, seconds))
        return outputs

    graph = network.graph
    hidden = network.prefix(to_tensors(graph, take_rows(graph, inputs, [0, -1])), call)
    prefix_length = len(work)
    network.suffix(hidden, ops.convert_to_tensor(network.identity), call)
    hidden_sizes = [math.prod(x.shape[1:]) for x, _ in hidden if x is not None]
    return work[:prefix_length], hidden_sizes, work[prefix_length:]


def best_chunk_rows(cost: RowCost, split_sizes: Sequence[int]) -> int:
    """Return the chunk size with the least padding and call overhead.

    All splits share the one size, so that the kernel is compiled once.
    """
    overhead = room() * (_CALL_ROWS + _CALL_OPERATIONS / max(cost.operations, 1))

    def total(rows: int) -> float:
        return sum(math.ceil(size / rows) * (rows + overhead) for size in split_sizes)

    return min(range(8, cost.largest_chunk + 1, 8), key=total)


def xla_may_pay(cost: RowCost, row_evaluations: int) -> bool:
    """Return whether XLA is worth a timed trial.

    Ruling it out without a clock, where possible, lets most runs repeat bit for bit.
    """
    if cost.operations * row_evaluations < _XLA_LEAST_OPERATIONS:
        return False
    # On a CPU, XLA's convolutions are several times slower than TensorFlow's own.
    return bool(backend.accelerators()) or not cost.convolves
