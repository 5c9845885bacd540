"""Compiled gradients with respect to many members' modulations at once.

Each member has its own rows. They are stacked into one batch, member after member.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops, tree

from diverse_tf.errors import DiverseError, brief
from diverse_tf.film.graph.probe import to_tensors
from diverse_tf.film.network import FilmNetwork
from diverse_tf.models.keras.backends.chosen import backend
from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.models.keras.engine.fusion import Fused
from diverse_tf.models.rows import Rows
from diverse_tf.tasks.task import Boundaries

_ADAM = (0.9, 0.99, 1e-12)
_PENALTY_RATE = 0.15
_PAST_THE_BOUNDARY = 0.5
_ROWS_AT_THE_CUT = 64


class Aim(NamedTuple):
    """Rows to flip, (members, rows), each across one of its `Boundaries`.

    Where `counting`, (members,), is 1, a row that is out of reach stops pulling.
    """

    hidden: Any
    source: Any
    target: Any
    offset: Any
    counting: Any


class Anchor(NamedTuple):
    """Rows that all members should keep, with the reference's predictions and their weights."""

    hidden: Any
    reference: Any
    weights: Any


class Ascent(NamedTuple):
    """Adam's state, and the logarithm of each member's penalty on leaving the reference."""

    directions: Any
    mean: Any
    square: Any
    steps: Any
    log_penalty: Any

    @classmethod
    def at(cls, directions: np.ndarray) -> "Ascent":
        zeros = np.zeros_like(directions)
        return cls(*tensors(directions, zeros, zeros, 0.0, np.zeros(len(directions))))

    def moved(self, slope: Any, rate: Any) -> "Ascent":
        first, second, tiny = _ADAM
        steps = self.steps + 1
        mean = first * self.mean + (1 - first) * slope
        square = second * self.square + (1 - second) * slope**2
        move = mean / (1 - first**steps) / ops.sqrt(square / (1 - second**steps) + tiny)
        return Ascent(self.directions - rate * move, mean, square, steps, self.log_penalty)


class Gradients:
    """A member is a *direction* v, (2, channels). Its modulation is identity + tanh(scales * v).

    Logits count in the task's `unit`.
    """

    def __init__(self, engine: Engine, scales: np.ndarray, train: Rows, unit: float) -> None:
        self.engine, self.task, self.scales, self.unit = engine, engine.task, scales, unit
        self._constants = tensors(engine.network.identity, scales)
        self._fused = Fused(engine.network, precision=train.precision)
        self._step, self._slopes, self._options = (
            backend.compiled(function, engine.network.graph.weights, xla=engine.compiler == "xla")
            for function in (self._ascend, self._value_and_slope, self._stacked_options)
        )
        [self._drift] = tensors(np.zeros(scales.shape))
        if self.task.top_share is not None:
            [self._drift] = tensors(self._slope_of_the_cut(train))

    def aim(
        self, inputs: Sequence[np.ndarray], rows: np.ndarray, ways: Boundaries, counting: Any
    ) -> Aim:
        """`rows` is (members, rows), and `ways` has one for each of all the rows."""
        hidden = self.engine.prefix(inputs, rows.ravel())
        source, target = (ops.convert_to_tensor(option[rows], "int32") for option in ways[:2])
        return Aim(hidden, source, target, *tensors(ways.offset[rows], counting))

    def anchor(self, rows: Rows, chosen: np.ndarray, weights: np.ndarray) -> Anchor:
        hidden = self.engine.prefix(rows.inputs, chosen)
        return Anchor(hidden, *tensors(rows.reference[chosen] / self.unit, weights))

    def step(self, state: Ascent, aim: Aim, anchor: Anchor, budget: float, rate: float) -> Ascent:
        """One step toward flipping `aim`, with the divergence on `anchor` held near `budget`."""
        return with_gradient(self._step, state, aim, anchor, *tensors(budget, rate), self._drift)

    def options(self, hidden: Any, directions: np.ndarray) -> np.ndarray:
        """The task's, (members, options), for one row each."""
        options = self._options(hidden, *tensors(directions), self._drift)
        return ops.convert_to_numpy(options)[:, 0]

    def slopes(
        self, hidden: Any, directions: np.ndarray, mix: np.ndarray, *, against_the_cut: bool = True
    ) -> tuple[Any, Any]:
        """For one row each: its options weighted by `mix`, (members, options), and their slope."""
        drift = self._drift * float(against_the_cut)
        found = with_gradient(self._slopes, hidden, *tensors(directions, mix), drift)
        return ops.convert_to_numpy(found[0]), ops.convert_to_numpy(found[1])

    def _slope_of_the_cut(self, train: Rows) -> np.ndarray:
        """Under top k, raising all scores changes nothing. A score counts only as far as it moves
        more than those around the cut, whose mean is taken to be linear in the direction."""
        rows = np.argsort(-self.task.doubt(train.reference), kind="stable")[:_ROWS_AT_THE_CUT]
        at_reference, mix = np.zeros((len(rows), *self.scales.shape)), [[-1, 1]] * len(rows)
        hidden = self.engine.prefix(train.inputs, rows)
        return self.slopes(hidden, at_reference, np.array(mix))[1].mean(axis=0)

    def stacked_logits(self, hidden: Any, directions: Any) -> Any:
        identity, scales = self._constants
        logits = self._fused.logits(hidden, identity + ops.tanh(scales * directions))
        return ops.reshape(logits, (directions.shape[0], -1, self.task.width)) / self.unit

    def _stacked_options(self, hidden: Any, directions: Any, drift: Any) -> Any:
        options = self.task.options(self.stacked_logits(hidden, directions), ops)
        if self.task.top_share is None:
            return options
        moved = ops.sum(directions * drift, axis=(1, 2))[:, None, None]
        return options - moved * np.array([0, 1], np.float32)

    def _value_and_slope(
        self, hidden: Any, directions: Any, mix: Any, drift: Any
    ) -> tuple[Any, Any]:
        def mixed(directions: Any) -> tuple[Any, Any]:
            values = ops.sum(self._stacked_options(hidden, directions, drift)[:, 0] * mix, axis=1)
            return ops.sum(values), values

        slope, values = backend.gradient(mixed, directions)
        return values, slope

    def _ascend(
        self, state: Ascent, aim: Aim, anchor: Anchor, budget: Any, rate: Any, drift: Any
    ) -> Ascent:
        shared = for_each_member(anchor.hidden, state)

        def objective(directions: Any) -> tuple[Any, Any]:
            options = self._stacked_options(aim.hidden, directions, drift)
            source, target = (
                ops.sum(options * ops.one_hot(c, options.shape[2]), axis=2)
                for c in (aim.source, aim.target)
            )
            margin = source - target + aim.offset
            hinge, count = ops.relu(margin + _PAST_THE_BOUNDARY), 8 * ops.sigmoid(margin)
            pull = ops.mean(ops.where(aim.counting[:, None] > 0, count, hinge), axis=1)
            logits = self.stacked_logits(shared, directions)
            divergence = self.task.divergences(anchor.reference, logits, ops)
            spent = ops.sum(divergence * anchor.weights, axis=1) / budget
            return ops.sum(pull + ops.exp(state.log_penalty) * spent), spent

        slope, spent = backend.gradient(objective, state.directions)
        log_penalty = state.log_penalty + _PENALTY_RATE * ops.clip(spent - 1, -1, 1)
        return state.moved(slope, rate)._replace(log_penalty=log_penalty)


def for_each_member(hidden: Any, state: Ascent) -> Any:
    members = state.directions.shape[0]
    return tree.map_structure(lambda x: x if x is None else ops.concatenate([x] * members), hidden)


def tensors(*arrays: Any) -> list[Any]:
    return [ops.convert_to_tensor(np.asarray(array, np.float32)) for array in arrays]


def has_gradient(network: FilmNetwork) -> bool:
    """Whether the logits of the probe rows have a slope in the modulation."""
    hidden = network.prefix(to_tensors(network.graph, network.probe))

    def size(modulation: Any) -> tuple[Any, Any]:
        logits = network.suffix(hidden, modulation)
        return ops.sum(logits**2), logits

    try:
        slope, _ = backend.gradient(size, *tensors(network.identity))
    except (LookupError, ValueError, backend.KernelError):
        return False
    return bool(ops.convert_to_numpy(slope).any())


def with_gradient(kernel: Any, *args: Any) -> Any:
    try:
        return kernel(*args)
    except (LookupError, backend.KernelError) as error:
        raise DiverseError(
            f"The model has no gradient ({brief(error)}). An audit with method='rays' needs none. "
            "If XLA is the cause, use compile='graph'."
        ) from error
