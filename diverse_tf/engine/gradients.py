"""Compiled gradients with respect to many members' modulations at once.

Each member has its own rows. They are stacked into one batch, member after member.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops, tree

from diverse_tf.engine.backend import backend
from diverse_tf.engine.evaluation import Engine
from diverse_tf.engine.fusion import Fused
from diverse_tf.errors import DiverseError, brief

_ADAM = (0.9, 0.99, 1e-12)
_PENALTY_RATE = 0.15
_PAST_THE_BOUNDARY = 0.5


class Aim(NamedTuple):
    """Rows to flip, (members, rows), from the class `source` to `target`.

    Where `counting`, (members,), is 1, a row that is out of reach stops pulling.
    """

    hidden: Any
    source: Any
    target: Any
    counting: Any


class Anchor(NamedTuple):
    """Rows that all members should keep, with the reference's probabilities and their weights."""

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
        return cls(*_tensors(directions, zeros, zeros, 0.0, np.zeros(len(directions))))


class Gradients:
    """A member is a *direction* v, (2, channels). Its modulation is identity + tanh(scales * v)."""

    def __init__(self, engine: Engine, scales: np.ndarray, precision: str = "float32") -> None:
        self.engine, self.network, self.scales = engine, engine.network, scales
        self._constants = _tensors(self.network.identity, scales)
        self._offsets = np.log(self.network.task.class_weights)
        self._fused = Fused(self.network, precision=precision)
        self._step, self._slopes, self._logits = (
            backend.compiled(function, self.network.graph.weights, xla=engine.compiler == "xla")
            for function in (self._ascend, self._value_and_slope, self._stacked_logits)
        )

    def aim(
        self, inputs: Sequence[np.ndarray], rows: np.ndarray, classes: np.ndarray, counting: Any
    ) -> Aim:
        """`rows` is (members, rows); `classes` is (2, all rows): the source, then the target."""
        hidden = self.engine.prefix(inputs, rows.ravel())
        source, target = (ops.convert_to_tensor(c[rows], "int32") for c in classes)
        return Aim(hidden, source, target, *_tensors(counting))

    def anchor(self, inputs: Sequence[np.ndarray], rows: np.ndarray, *arrays: np.ndarray) -> Anchor:
        return Anchor(self.engine.prefix(inputs, rows), *_tensors(*arrays))

    def step(self, state: Ascent, aim: Aim, anchor: Anchor, budget: float, rate: float) -> Ascent:
        """One step toward flipping `aim`, while the mean KL on `anchor` is held near `budget`."""
        return _checked(self._step, state, aim, anchor, *_tensors(budget, rate))

    def logits(self, hidden: Any, directions: np.ndarray) -> np.ndarray:
        """(members, classes), for one row each, offset so that the largest is the decision."""
        logits = ops.convert_to_numpy(self._logits(hidden, *_tensors(directions)))
        return logits[:, 0] + self._offsets

    def slopes(self, hidden: Any, directions: np.ndarray, mix: np.ndarray) -> tuple[Any, Any]:
        """For one row each: its logits weighted by `mix`, (members, classes), and their slope."""
        found = _checked(self._slopes, hidden, *_tensors(directions, mix))
        return ops.convert_to_numpy(found[0]), ops.convert_to_numpy(found[1])

    def _stacked_logits(self, hidden: Any, directions: Any) -> Any:
        identity, scales = self._constants
        logits = self._fused.logits(hidden, identity + ops.tanh(scales * directions))
        return ops.reshape(logits, (directions.shape[0], -1, self.network.task.classes))

    def _value_and_slope(self, hidden: Any, directions: Any, mix: Any) -> tuple[Any, Any]:
        def mixed(directions: Any) -> tuple[Any, Any]:
            logits = self._stacked_logits(hidden, directions)[:, 0] + self._offsets
            values = ops.sum(logits * mix, axis=1)
            return ops.sum(values), values

        slope, values = backend.gradient(mixed, directions)
        return values, slope

    def _ascend(self, state: Ascent, aim: Aim, anchor: Anchor, budget: Any, rate: Any) -> Ascent:
        members = state.directions.shape[0]
        shared = tree.map_structure(
            lambda x: x if x is None else ops.concatenate([x] * members), anchor.hidden
        )

        def objective(directions: Any) -> tuple[Any, Any]:
            logits = self._stacked_logits(aim.hidden, directions) + self._offsets
            source, target = (
                ops.sum(logits * ops.one_hot(c, logits.shape[2]), axis=2)
                for c in (aim.source, aim.target)
            )
            margin = source - target
            hinge, count = ops.relu(margin + _PAST_THE_BOUNDARY), 8 * ops.sigmoid(margin)
            pull = ops.mean(ops.where(aim.counting[:, None] > 0, count, hinge), axis=1)
            log_probs = ops.log_softmax(self._stacked_logits(shared, directions))
            log_ratio = ops.log(ops.maximum(anchor.reference, 1e-30)) - log_probs
            divergence = ops.sum(anchor.reference * log_ratio, axis=2)
            spent = ops.sum(divergence * anchor.weights, axis=1) / budget
            return ops.sum(pull + ops.exp(state.log_penalty) * spent), spent

        slope, spent = backend.gradient(objective, state.directions)
        first, second, tiny = _ADAM
        steps = state.steps + 1
        mean = first * state.mean + (1 - first) * slope
        square = second * state.square + (1 - second) * slope**2
        move = mean / (1 - first**steps) / ops.sqrt(square / (1 - second**steps) + tiny)
        log_penalty = state.log_penalty + _PENALTY_RATE * ops.clip(spent - 1, -1, 1)
        return Ascent(state.directions - rate * move, mean, square, steps, log_penalty)


def _tensors(*arrays: Any) -> list[Any]:
    return [ops.convert_to_tensor(np.asarray(array, np.float32)) for array in arrays]


def _checked(kernel: Any, *args: Any) -> Any:
    try:
        return kernel(*args)
    except (LookupError, backend.KernelError) as error:
        raise DiverseError(
            f"The model has no gradient ({brief(error)}). Use method='rays', which needs none; "
            "or, if XLA is the cause, compile='graph'."
        ) from error
