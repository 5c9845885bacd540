"""Take gradient steps that lower a figure of rates and keep the members near the reference.

The *figure* is the goal, such as a gap between groups, and a *cell* is the rows behind one of its
rates. The *reference* is the user's model, and a *member* is a version of it that is being steered.
"""

from typing import Any, NamedTuple

import numpy as np

from diverse_tf.improving.goals import Rates
from diverse_tf.search.gradients import Anchor, Ascent, Gradients
from diverse_tf.tasks.task import Boundaries

_LEAST_VALUE = 1e-3


class _Flips(NamedTuple):
    """These tensors say where the decision of each of an anchor's rows changes.

    They also give the effect of a change on its cell's rate and on the overall selection rate.
    """

    mix: Any
    offset: Any
    on_cell: Any
    on_selection: Any


class Batch(NamedTuple):
    """A batch holds the rows of one step, the effects of flipping them, and their cells."""

    anchor: Anchor
    flips: _Flips
    cells: Any


class Balancing:
    """This optimiser lowers a goal's figure, one batch of rows at a time.

    The reference's rates are known exactly, so a batch only estimates how they move. Their
    gradients are those of a sigmoid of each margin, but their values count real decisions.
    """

    def __init__(
        self,
        gradients: Gradients,
        goal: Rates,
        decisions: np.ndarray,
        boundaries: Boundaries,
        drift_penalty: float,
    ) -> None:
        """Work out how a flip of each training row's decision would move the goal's rates.

        `decisions` are the reference's, and `boundaries` has each row's nearest one, whose `target`
        is the decision after a flip. `drift_penalty` weighs any change in how many rows are
        selected.
        """
        self.gradients = gradients
        self.goal = goal
        self.boundaries = boundaries
        self.drift_penalty = drift_penalty
        task = gradients.task
        self._options = task.options(np.zeros(task.width), np).size
        self._rates = goal.rates(decisions)
        self._value = max(goal.value(decisions), _LEAST_VALUE)
        # A row in no cell has -1. It is put in cell 0, with an effect of 0.
        self._cells = np.maximum(goal.cells, 0)
        gained = 1.0 * goal.hits(boundaries.target) - goal.hits(decisions)
        self._on_cell = (goal.cells >= 0) * gained / goal.totals(np.ones(len(gained)))[self._cells]
        self._on_selection = np.zeros(len(decisions))
        # Only here is the selection rate held. Its drift counts as a share of the rarer decision.
        if goal.figure.across == "gap" or task.top_share is not None:
            minority_rows = max(min(decisions.sum(), len(decisions) - decisions.sum()), 1)
            self._on_selection = (boundaries.target - decisions) / minority_rows
        self._step = gradients.knobs.backend.compiled(self._descend)

    def batch(self, anchor: Anchor, rows: np.ndarray, row_weights: np.ndarray) -> Batch:
        """Build the batch for one step, from the training `rows` that the `anchor` was made of.

        `row_weights` say how many training rows each represents.
        """
        boundaries = self.boundaries.at(rows)
        options = np.arange(self._options)
        is_source = options == boundaries.source[:, None]
        is_target = options == boundaries.target[:, None]
        # +1 on the decided option and -1 on its rival, so that a sum over them gives the margin.
        mix = 1.0 * is_source - is_target
        effects = row_weights * self._on_cell[rows], row_weights * self._on_selection[rows]
        cells = self.gradients.ops.convert_to_tensor(self._cells[rows], "int32")
        return Batch(
            anchor, _Flips(*self.gradients.tensors(mix, boundaries.offset, *effects)), cells
        )

    def step(self, state: Ascent, batch: Batch, *settings: Any) -> Ascent:
        """Return the state after one step.

        `settings` are each member's weight on the goal against its divergence, the width of the
        sigmoid, and the learning rate.
        """
        return self._step(state, batch, *self.gradients.tensors(*settings))

    def _descend(self, state: Ascent, batch: Batch, weights: Any, width: Any, rate: Any) -> Ascent:
        """Take a step down the objective, for all members at once.

        The objective is a member's divergence from the reference over its entry of `weights`, plus
        the square of what is left of the figure, plus `drift_penalty` times the square of the
        selection rate's drift. `width` is that of the sigmoid that smooths a flip, and `rate` is
        the learning rate.
        """
        gradients = self.gradients
        ops = gradients.ops
        anchor, flips, cells = batch
        reference_rates = self._rates.astype(np.float32)[:, None]

        def weigh(logits: Any) -> tuple[Any, Any]:
            """Return the objective's gradient in the logits, and the margins."""
            divergence_gradient = gradients.divergence_gradient(anchor, logits)
            options = gradients.task.options(logits, ops)
            margins = ops.sum(options * flips.mix, axis=2) + flips.offset
            changed = ops.cast(margins < 0, "float32")
            crossed = ops.sigmoid(-margins / width)
            rates = reference_rates + ops.segment_sum(
                ops.transpose(changed * flips.on_cell), cells, len(reference_rates)
            )
            # The chain rule: each `by_x` is the gradient in x, from the rates back to the margins.
            by_rate = sum(self._square_gradient(rates, part) for part in self.goal.parts)
            drift = ops.sum(changed * flips.on_selection, axis=1, keepdims=True)
            by_change = ops.transpose(ops.take(by_rate, cells, axis=0)) * flips.on_cell
            by_change += 2 * self.drift_penalty * drift * flips.on_selection
            by_margin = -by_change * crossed * (1 - crossed) / width
            # Some tasks put a constant 0 before the logits among their options. It is dropped.
            goal_gradient = by_margin[..., None] * flips.mix[:, -gradients.task.width :]
            return divergence_gradient / weights[:, None, None] + goal_gradient, margins

        return state.moved(gradients.on_anchor(anchor, state.directions, weigh)[0], rate, ops)

    def _square_gradient(self, rates: Any, part: np.ndarray) -> Any:
        """Return the gradient of the squared figure in `rates`, shaped (cells, members).

        `part` is a mask of the cells that are compared. The figure is their highest rate, less the
        lowest for a gap, and is taken as a share of the reference's. Tied cells share the gradient.
        """
        ops = self.gradients.ops
        figure = 0.0
        gradient = 0.0
        for sign in (1, -1) if self.goal.figure.across == "gap" else (1,):
            signed = ops.where(part[:, None], sign * rates, -np.inf)
            farthest = ops.max(signed, axis=0)
            is_farthest = ops.cast(ops.equal(signed, farthest), "float32")
            figure = figure + farthest
            gradient = gradient + sign * is_farthest / ops.sum(is_farthest, 0)
        return 2 * figure * gradient / self._value**2
