"""A compiled step that lowers a figure of rates, and keeps the members close to the reference."""

from typing import Any, NamedTuple

import numpy as np
from keras import ops

from diverse_tf.improving.goals import Rates
from diverse_tf.models.keras.backends.chosen import backend
from diverse_tf.search.gradients import (
    Anchor,
    Ascent,
    Gradients,
    for_each_member,
    tensors,
    with_gradient,
)
from diverse_tf.tasks.task import Boundaries

# Without this, the cheapest way to close a gap is to select nobody.
_HOLD = 10.0
_LEAST_VALUE = 1e-3


class _Flips(NamedTuple):
    """For the rows of an anchor: where each decision changes, and what that does to the rate of
    its cell and to the overall selection rate."""

    mix: Any
    offset: Any
    margin: Any
    on_cell: Any
    on_selection: Any


class Balancing:
    """The reference's rates are known exactly, so a step's rows only estimate how they move. A row
    counts as changed by a sigmoid of its margin."""

    def __init__(
        self, gradients: Gradients, goal: Rates, decisions: np.ndarray, ways: Boundaries
    ) -> None:
        self.gradients, self.goal, self.ways = gradients, goal, ways
        task, engine = gradients.task, gradients.engine
        self._options = task.options(np.zeros(task.width), np).size
        self._rates, self._value = goal.rates(decisions), max(goal.value(decisions), _LEAST_VALUE)
        self._cells = np.maximum(goal.cells, 0)
        gained = 1.0 * goal.hits(ways.target) - goal.hits(decisions)
        self._on_cell = (goal.cells >= 0) * gained / goal.totals(np.ones(len(gained)))[self._cells]
        self._on_selection = np.zeros(len(decisions))
        if goal.figure.across == "gap" or task.top_share is not None:
            fewer = max(min(decisions.sum(), len(decisions) - decisions.sum()), 1)
            self._on_selection = (ways.target - decisions) / fewer
        weights, xla = engine.network.graph.weights, engine.compiler == "xla"
        self._step = backend.compiled(self._descend, weights, xla=xla)

    def step(
        self,
        state: Ascent,
        anchor: Anchor,
        rows: np.ndarray,
        stand_for: np.ndarray,
        *settings: Any,
    ) -> Ascent:
        """Each of the anchor's `rows` stands for some of all. `settings` are each member's weight
        on the goal against its divergence, the width of the sigmoid, and the rate."""
        ways, options = self.ways.at(rows), np.arange(self._options)
        mix = 1.0 * (options == ways.source[:, None]) - (options == ways.target[:, None])
        effects = stand_for * self._on_cell[rows], stand_for * self._on_selection[rows]
        flips = _Flips(*tensors(mix, ways.offset, ways.margin, *effects))
        cells = ops.convert_to_tensor(self._cells[rows], "int32")
        return with_gradient(self._step, state, anchor, flips, cells, *tensors(*settings))

    def _descend(
        self,
        state: Ascent,
        anchor: Anchor,
        flips: _Flips,
        cells: Any,
        weights: Any,
        width: Any,
        rate: Any,
    ) -> Ascent:
        task, hidden = self.gradients.task, for_each_member(anchor.hidden, state)
        own = self._rates.astype(np.float32)[:, None]

        def objective(directions: Any) -> tuple[Any, Any]:
            logits = self.gradients.stacked_logits(hidden, directions)
            spent = ops.sum(task.divergences(anchor.reference, logits, ops) * anchor.weights, 1)
            margins = ops.sum(task.options(logits, ops) * flips.mix, axis=2) + flips.offset
            changed = ops.sigmoid(-margins / width) - ops.sigmoid(-flips.margin / width)
            rates = own + ops.segment_sum(ops.transpose(changed * flips.on_cell), cells, len(own))
            left = sum(ops.square(self._figure(rates, part)) for part in self.goal.parts)
            drift = ops.sum(changed * flips.on_selection, axis=1)
            return ops.sum(spent / weights + left + _HOLD * ops.square(drift)), spent

        return state.moved(backend.gradient(objective, state.directions)[0], rate)

    def _figure(self, rates: Any, part: np.ndarray) -> Any:
        """As a share of the reference's."""
        rates = ops.take(rates, np.flatnonzero(part), axis=0)
        lowest = ops.min(rates, axis=0) if self.goal.figure.across == "gap" else 0.0
        return (ops.max(rates, axis=0) - lowest) / self._value
