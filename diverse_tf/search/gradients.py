"""The slopes of many members at once, and a step of steering. All of it is written in the arrays
of the knobs' `ops`, so that an adapter can compile a step whole.

Each member has its own rows. They are stacked into one batch, member after member.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from diverse_tf.models.knobs import Knobs, Weigh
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
    """Rows that all members should keep, the predictions to keep them at, the divergence that the
    model itself has from those, and their weights."""

    hidden: Any
    reference: Any
    own: Any
    weights: Any


class Whitening(NamedTuple):
    """It multiplies each direction of an orthonormal `basis` by its gain, and all the others by
    `rest`. Those two have a line for each member, or one for all."""

    basis: Any
    gains: Any
    rest: Any

    def applied(self, directions: Any, ops: Any) -> Any:
        flat = ops.reshape(directions, (directions.shape[0], -1))
        along = ops.matmul(flat, ops.transpose(self.basis)) * (self.gains - self.rest)
        return ops.reshape(self.rest * flat + ops.matmul(along, self.basis), directions.shape)


class Ascent(NamedTuple):
    """Adam's state, and the logarithm of each member's penalty on leaving the reference."""

    directions: Any
    mean: Any
    square: Any
    steps: Any
    log_penalty: Any

    def moved(self, slope: Any, rate: Any, ops: Any, white: Whitening | None = None) -> "Ascent":
        slope = slope if white is None else white.applied(slope, ops)
        first, second, tiny = _ADAM
        steps = self.steps + 1
        mean = first * self.mean + (1 - first) * slope
        square = second * self.square + (1 - second) * slope**2
        move = mean / (1 - first**steps) / ops.sqrt(square / (1 - second**steps) + tiny)
        move = move if white is None else white.applied(move, ops)
        return Ascent(self.directions - rate * move, mean, square, steps, self.log_penalty)


class Gradients:
    """A member is a *direction* v, with θ = tanh(scales * v). Logits count in the task's `unit`."""

    def __init__(self, knobs: Knobs, scales: np.ndarray, train: Rows, unit: float) -> None:
        self.knobs, self.ops, self.task = knobs.in_precision(train.precision), knobs.ops, knobs.task
        self.scales, self.train, self.unit = scales, train, unit
        self._identity, self._scales = self.tensors(knobs.identity, scales)
        self._step = knobs.compiled(self._ascend)
        self._slopes = knobs.compiled(self._value_and_slope)
        self._options = knobs.compiled(self._stacked_options)
        [self._drift] = self.tensors(np.zeros(scales.shape))
        if self.task.top_share is not None:
            [self._drift] = self.tensors(self._slope_of_the_cut())

    def tensors(self, *arrays: Any) -> list[Any]:
        return [self.ops.convert_to_tensor(np.asarray(array, np.float32)) for array in arrays]

    def start(self, directions: np.ndarray) -> Ascent:
        zeros = np.zeros_like(directions)
        return Ascent(*self.tensors(directions, zeros, zeros, 0.0, np.zeros(len(directions))))

    def reached(self, state: Ascent) -> np.ndarray:
        return np.nan_to_num(self.ops.convert_to_numpy(state.directions))

    def aim(
        self, inputs: Sequence[np.ndarray], rows: np.ndarray, ways: Boundaries, counting: Any
    ) -> Aim:
        """`rows` is (members, rows), and `ways` has one for each of all the rows."""
        hidden = self.knobs.prefix(inputs, rows.ravel())
        source, target = (self.ops.convert_to_tensor(option[rows], "int32") for option in ways[:2])
        return Aim(hidden, source, target, *self.tensors(ways.offset[rows], counting))

    def anchor(self, chosen: np.ndarray, weights: np.ndarray, by_labels: float = 0) -> Anchor:
        """Of training rows. The labels have the share `by_labels` in where they are kept."""
        rows, hidden = self.train, self._drawn(chosen)
        reference, own = self.task.toward(rows.reference[chosen], rows.labels[chosen], by_labels)
        return Anchor(hidden, *self.tensors(reference / self.unit, own, weights))

    def step(
        self, state: Ascent, aim: Aim, anchor: Anchor, white: Whitening, budget: float, rate: float
    ) -> Ascent:
        """One step toward flipping `aim`, with the divergence on `anchor` held near `budget`."""
        return self._step(state, aim, anchor, white, *self.tensors(budget, rate), self._drift)

    def options(self, hidden: Any, directions: np.ndarray) -> np.ndarray:
        """The task's, (members, options), for one row each."""
        options = self._options(hidden, *self.tensors(directions), self._drift)
        return self.ops.convert_to_numpy(options)[:, 0]

    def slopes(
        self, hidden: Any, directions: np.ndarray, mix: np.ndarray, *, against_the_cut: bool = True
    ) -> tuple[Any, Any]:
        """For one row each: its options weighted by `mix`, (members, options), and their slope."""
        drift = self._drift * float(against_the_cut)
        values, slopes = self._slopes(hidden, *self.tensors(directions, mix), drift)
        return self.ops.convert_to_numpy(values), self.ops.convert_to_numpy(slopes)

    def along(self, hidden: Any, directions: Any, weigh: Weigh) -> tuple[Any, Any]:
        """`Knobs.slopes` in the directions, inside a step."""

        def in_units(logits: Any) -> tuple[Any, Any]:
            weights, other = weigh(logits / self.unit)
            return weights / self.unit, other

        theta = self.ops.tanh(self._scales * directions)
        slope, other = self.knobs.slopes(hidden, self._identity + theta, in_units)
        return slope * self._scales * (1 - theta**2), other

    def on_anchor(self, anchor: Anchor, directions: Any, weigh: Weigh) -> tuple[Any, Any]:
        """`along`, on rows that all the members share."""
        return self.along(
            self.knobs.repeated(anchor.hidden, directions.shape[0]), directions, weigh
        )

    def divergence(self, anchor: Anchor, logits: Any) -> tuple[Any, Any]:
        """The slopes of each member's in its logits, and that divergence."""
        task, ops = self.task, self.ops
        slopes = task.divergence_slopes(anchor.reference, logits, ops) * anchor.weights[:, None]
        rise = task.divergences(anchor.reference, logits, ops) - anchor.own
        return slopes, ops.sum(rise * anchor.weights, 1)

    @cached_property
    def _drawn(self) -> Callable[[np.ndarray], Any]:
        return self.knobs.drawing(self.train)

    def _slope_of_the_cut(self) -> np.ndarray:
        """Under top k, raising all scores changes nothing. A score counts only as far as it moves
        more than those around the cut, whose mean is taken to be linear in the direction."""
        rows = np.argsort(-self.task.doubt(self.train.reference), kind="stable")[:_ROWS_AT_THE_CUT]
        at_reference, mix = np.zeros((len(rows), *self.scales.shape)), [[-1, 1]] * len(rows)
        hidden = self.knobs.prefix(self.train.inputs, rows)
        return self.slopes(hidden, at_reference, np.array(mix))[1].mean(axis=0)

    def _options_of(self, logits: Any, directions: Any, drift: Any) -> Any:
        options = self.task.options(logits, self.ops)
        if self.task.top_share is None:
            return options
        moved = self.ops.sum(directions * drift, axis=(1, 2))[:, None, None]
        return options - moved * np.array([0, 1], np.float32)

    def _stacked_options(self, hidden: Any, directions: Any, drift: Any) -> Any:
        logits = self.knobs.logits(
            hidden, self._identity + self.ops.tanh(self._scales * directions)
        )
        return self._options_of(logits / self.unit, directions, drift)

    def _along_options(self, hidden: Any, directions: Any, drift: Any, weigh: Weigh) -> Any:
        """`along`, for a `weigh` of the options. The last of those are the logits."""

        def of_logits(logits: Any) -> tuple[Any, Any]:
            mix, other = weigh(self._options_of(logits, directions, drift))
            return mix[..., -self.task.width :], (self.ops.sum(mix[..., 1], axis=1), other)

        slope, (on_the_score, other) = self.along(hidden, directions, of_logits)
        return slope - on_the_score[:, None, None] * drift, other

    def _value_and_slope(self, hidden: Any, directions: Any, mix: Any, drift: Any) -> Any:
        def weigh(options: Any) -> tuple[Any, Any]:
            return mix[:, None], self.ops.sum(options[:, 0] * mix, axis=1)

        return self._along_options(hidden, directions, drift, weigh)[::-1]

    def _ascend(
        self,
        state: Ascent,
        aim: Aim,
        anchor: Anchor,
        white: Whitening,
        budget: Any,
        rate: Any,
        drift: Any,
    ) -> Ascent:
        """It lowers the rows' mean hinge, or 8 sigmoid(margin) where it is `counting`, plus the
        penalty times the share of the budget that is spent."""
        ops = self.ops

        def pull(options: Any) -> tuple[Any, Any]:
            source, target = (
                ops.cast(ops.equal(own[..., None], ops.arange(options.shape[2])), "float32")
                for own in (aim.source, aim.target)
            )
            margin = ops.sum(options * (source - target), axis=2) + aim.offset
            hinge, kept = ops.cast(margin > -_PAST_THE_BOUNDARY, "float32"), ops.sigmoid(margin)
            slope = ops.where(aim.counting[:, None] > 0, 8 * kept * (1 - kept), hinge)
            return slope[..., None] * (source - target) / aim.offset.shape[1], margin

        toward, _ = self._along_options(aim.hidden, state.directions, drift, pull)
        away, spent = self.on_anchor(anchor, state.directions, partial(self.divergence, anchor))
        slope = toward + (ops.exp(state.log_penalty) / budget)[:, None, None] * away
        log_penalty = state.log_penalty + _PENALTY_RATE * ops.clip(spent / budget - 1, -1, 1)
        return state.moved(slope, rate, ops, white)._replace(log_penalty=log_penalty)
