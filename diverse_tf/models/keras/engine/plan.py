"""How large a chunk of rows should be, and whether XLA is worth a trial."""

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
_LEAST_ROWS, _MOST_ROWS = 8, 16384
# Whatever its rows, a call reads all the weights, and spends 0.4 ms outside the kernel.
_CALL_ROWS, _CALL_OPERATIONS = 4, 1.5e7
# About three seconds of one CPU core. Compiling takes a second, so less work cannot repay it.
_XLA_LEAST_OPERATIONS = 5e10
_OPERATIONS_PER_ACTIVATION = 20
_OPERATIONS_A_SECOND, _VALUES_A_SECOND = 1e11, 1e9
_GATES = 16  # the values that a recurrent cell works out for each that it gives
_LOOKED_UP = "embeddings"


@dataclass(frozen=True)
class RowCost:
    """What one row costs a candidate: the widest activation, and rough arithmetic. Then the size
    of what the prefix makes of it, and the arithmetic and widest activation of that. Last, the
    seconds of both parts on two cores of a CPU, by their arithmetic and not by a clock."""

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
        rows = min(_CHUNK_FLOATS // self.widest, _FRONT_FLOATS // self.front_widest, _MOST_ROWS)
        return max(int(rows * room()), _LEAST_ROWS)


class _Work(NamedTuple):
    """A step on one row."""

    step: Step
    size: int
    operations: float
    seconds: float


def measure_row(network: FilmNetwork, inputs: Sequence[np.ndarray]) -> RowCost:
    front, kept, rest = _work(network, inputs)
    return RowCost(
        max([1, *kept, *(own.size for own in rest)]),
        sum(own.operations for own in rest),
        any(isinstance(own.step.op, CONVOLUTIONS) for own in rest),
        sum(kept),
        sum(own.operations for own in front),
        max((own.size for own in front), default=1),
        sum(own.seconds for own in rest),
        sum(own.seconds for own in front),
    )


def operations_from_sites(network: FilmNetwork, inputs: Sequence[np.ndarray]) -> np.ndarray:
    """What one row would cost a candidate with each site alone."""
    *_, rest = _work(network, inputs)
    starts = {step.op: step for step in network.suffix_steps if isinstance(step.op, Site)}
    starts |= {site: step for step, sites in network.blocks.items() for site in sites}
    reached = (network.modulated.ahead({starts[site]}) for site in network.sites)
    return np.array([sum(own.operations for own in rest if own.step in on) for on in reached])


def _work(
    network: FilmNetwork, inputs: Sequence[np.ndarray]
) -> tuple[list[_Work], list[int], list[_Work]]:
    """That of the prefix, the sizes of what it hands on, and that of the rest. Declared shapes may
    have free axes, so run two rows and look."""
    done: list[_Work] = []

    def call(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outputs = infer(step, args, kwargs)
        shape = [size or 1 for size in getattr(tree.flatten(outputs)[0], "shape", ())][1:] or [1]
        weights = sum(
            math.prod(weight.shape) for weight in step.weights if weight.name != _LOOKED_UP
        )
        values, recurs = math.prod(shape), isinstance(step.op, layers.RNN | layers.Bidirectional)
        if recurs and len(shape) == 1:  # it gives only the last of its steps
            values *= tree.flatten(args)[0].shape[1]
        count = values * (weights / shape[-1] + _OPERATIONS_PER_ACTIVATION)
        seconds = count / _OPERATIONS_A_SECOND + values * _GATES**recurs / _VALUES_A_SECOND
        done.append(_Work(step, math.prod(shape), count, seconds))
        return outputs

    graph = network.graph
    hidden = network.prefix(to_tensors(graph, take_rows(graph, inputs, [0, -1])), call)
    front = len(done)
    network.suffix(hidden, ops.convert_to_tensor(network.identity), call)
    return done[:front], [math.prod(x.shape[1:]) for x, _ in hidden if x is not None], done[front:]


def best_chunk_rows(cost: RowCost, split_sizes: Sequence[int]) -> int:
    """One size for all splits, so one compilation, with the least padding and call overhead."""
    overhead = room() * (_CALL_ROWS + _CALL_OPERATIONS / max(cost.operations, 1))

    def total(rows: int) -> float:
        return sum(math.ceil(size / rows) * (rows + overhead) for size in split_sizes)

    return min(range(8, cost.largest_chunk + 1, 8), key=total)


def xla_may_pay(cost: RowCost, row_evaluations: int) -> bool:
    """Settled without a clock where possible, so that most runs repeat bit for bit."""
    if cost.operations * row_evaluations < _XLA_LEAST_OPERATIONS:
        return False
    # On a CPU, XLA's convolutions are several times slower than TensorFlow's own.
    return bool(backend.accelerators()) or not cost.convolves
