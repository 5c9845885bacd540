"""A step that lowers a figure of rates, and keeps the members close to the reference."""

from typing import Any, NamedTuple

import numpy as np

from diverse_tf.improving.goals import Rates
from diverse_tf.search.gradients import Anchor, Ascent, Gradients
from diverse_tf.tasks.task import Boundaries

_LEAST_VALUE = 1e-3


class _Flips(NamedTuple):
    """For the rows of an anchor: where each decision changes, and what that does to the rate of
    its cell and to the overall selection rate."""

    mix: Any
    offset: Any
    on_cell: Any
    on_selection: Any


class Batch(NamedTuple):
    anchor: Anchor
    flips: _Flips
    cells: Any


class Balancing:
    """The reference's rates are known exactly, so a step's rows only estimate how they move. Their
    slopes are those of a sigmoid of each margin, but their values count real decisions."""

    def __init__(
        self,
        gradients: Gradients,
        goal: Rates,
        decisions: np.ndarray,
        ways: Boundaries,
        hold: float,
    ) -> None:
        self.gradients, self.goal, self.ways, self.hold = gradients, goal, ways, hold
        task = gradients.task
        self._options = task.options(np.zeros(task.width), np).size
        self._rates, self._value = goal.rates(decisions), max(goal.value(decisions), _LEAST_VALUE)
        self._cells = np.maximum(goal.cells, 0)
        gained = 1.0 * goal.hits(ways.target) - goal.hits(decisions)
        self._on_cell = (goal.cells >= 0) * gained / goal.totals(np.ones(len(gained)))[self._cells]
        self._on_selection = np.zeros(len(decisions))
        if goal.figure.across == "gap" or task.top_share is not None:
            fewer = max(min(decisions.sum(), len(decisions) - decisions.sum()), 1)
            self._on_selection = (ways.target - decisions) / fewer
        self._step = gradients.knobs.compiled(self._descend)

    def batch(self, anchor: Anchor, rows: np.ndarray, stand_for: np.ndarray) -> Batch:
        """Each of the anchor's `rows` stands for some of all."""
        ways, options = self.ways.at(rows), np.arange(self._options)
        mix = 1.0 * (options == ways.source[:, None]) - (options == ways.target[:, None])
        effects = stand_for * self._on_cell[rows], stand_for * self._on_selection[rows]
        cells = self.gradients.ops.convert_to_tensor(self._cells[rows], "int32")
        return Batch(anchor, _Flips(*self.gradients.tensors(mix, ways.offset, *effects)), cells)

    def step(self, state: Ascent, batch: Batch, *settings: Any) -> Ascent:
        """`settings` are each member's weight on the goal against its divergence, the width of the
        sigmoid, and the rate."""
        return self._step(state, batch, *self.gradients.tensors(*settings))

    def _descend(self, state: Ascent, batch: Batch, weights: Any, width: Any, rate: Any) -> Ascent:
        """It lowers the divergence over the weight, plus the square of what is left of the figure,
        plus `hold` times that of the drift of the selection rate."""
        gradients, ops, (anchor, flips, cells) = self.gradients, self.gradients.ops, batch
        own = self._rates.astype(np.float32)[:, None]

        def weigh(logits: Any) -> tuple[Any, Any]:
            away, spent = gradients.divergence(anchor, logits)
            options = gradients.task.options(logits, ops)
            margins = ops.sum(options * flips.mix, axis=2) + flips.offset
            changed, crossed = ops.cast(margins < 0, "float32"), ops.sigmoid(-margins / width)
            rates = own + ops.segment_sum(ops.transpose(changed * flips.on_cell), cells, len(own))
            by_rate = sum(self._slopes_of_the_square(rates, part) for part in self.goal.parts)
            drift = ops.sum(changed * flips.on_selection, axis=1, keepdims=True)
            by_change = ops.transpose(ops.take(by_rate, cells, axis=0)) * flips.on_cell
            by_change += 2 * self.hold * drift * flips.on_selection
            by_margin = -by_change * crossed * (1 - crossed) / width
            toward = by_margin[..., None] * flips.mix[:, -gradients.task.width :]
            return away / weights[:, None, None] + toward, spent

        return state.moved(gradients.on_anchor(anchor, state.directions, weigh)[0], rate, ops)

    def _slopes_of_the_square(self, rates: Any, part: np.ndarray) -> Any:
        """In the `rates`, (cells, members), for the figure as a share of the reference's."""
        ops, figure, slopes = self.gradients.ops, 0.0, 0.0
        for sign in (1, -1) if self.goal.figure.across == "gap" else (1,):
            signed = ops.where(part[:, None], sign * rates, -np.inf)
            farthest = ops.max(signed, axis=0)
            is_farthest = ops.cast(ops.equal(signed, farthest), "float32")
            figure, slopes = (
                figure + farthest,
                slopes + sign * is_farthest / ops.sum(is_farthest, 0),
            )
        return 2 * figure * slopes / self._value**2
