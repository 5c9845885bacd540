"""Search, for each given row, for the model that changes its decision at the least cost.

The cost is the rise in validation loss. A model is a *direction* v, which changes the knobs by θ =
tanh(scales * v). A row's *rivals* are the decision boundaries nearest to it. The *ellipsoid* is a
quadratic estimate of any direction's cost, from the Fisher matrix. `hidden` is the rows' output
from the part of the model that no knob affects. Batches are padded to one size, so that each
function is compiled once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diverse_tf.data.splits import Split, evenly_spaced
from diverse_tf.errors import DiverseError
from diverse_tf.models.knobs import Knobs
from diverse_tf.models.rows import Advance, Rows
from diverse_tf.models.speedups import planned, shortened
from diverse_tf.search.edge import modulations_of
from diverse_tf.search.fisher import Ellipsoid, gradient_batch_size
from diverse_tf.search.gradients import Aim, Ascent, Gradients
from diverse_tf.search.judge import Judge
from diverse_tf.search.steering import Aims, Steering
from diverse_tf.sets.rules import admitted
from diverse_tf.tasks.task import Boundaries
from diverse_tf.tasks.top_k import count_of

MAX_MODULATION_BYTES = 2**30
NOTHING_TO_FLIP = "A quantity has no decision to flip. Pass a threshold or top_k."

_SETUP_PASSES = 100
_RIVALS = 3
_WATCHED_BOUNDARIES = 32
_LINEARISATIONS = 6
_LENGTHS = 2.0 ** np.arange(-3, 3.5, 0.5)
_BISECTIONS = 8
# In logits: enough that a flip survives the rounding of an export.
_FIRM = 2e-3
_OTHER_ROWS = 256
_STEPS_ON_OLD_GRADIENTS = 20
_STREAM = 8


class FlipRequest(NamedTuple):
    """Hold the options of `flip`."""

    epsilon: float
    guards: Any
    seed: int


def find_flips(
    knobs: Knobs,
    splits: Sequence[Split],
    rows: np.ndarray,
    request: FlipRequest,
    compiler: str,
    advance: Advance,
) -> tuple[pd.DataFrame, np.ndarray]:
    """Search for the cheapest model that changes the decision of each of `rows`.

    Return a table with a line for each row, and the modulation found for each. The `splits` are
    train, val, and the one that `rows` index. `advance` is told how many rows have just been
    settled.
    """
    train, val, test = splits
    task = knobs.task
    if not task.decides:
        raise DiverseError(NOTHING_TO_FLIP)
    max_rows = MAX_MODULATION_BYTES // knobs.identity.nbytes
    if len(rows) > max_rows:
        raise DiverseError(
            f"With this model, flip takes {max_rows:,} rows at once, not {len(rows):,}."
        )
    if task.top_share is None:  # else the other rows compete with these
        test = test.take(rows)
        rows = np.arange(len(rows))
    elif count_of(task.top_share, len(test)) == len(test):
        raise DiverseError("top_k selects every row of x. Pass all the rows that compete.")
    knobs, (train, val, test) = shortened(knobs, [train, val, test])
    knobs = planned(knobs, [train.inputs, val.inputs], _SETUP_PASSES + len(rows), compiler)
    on_train = knobs.evaluator.load(train, "train")
    on_val = knobs.evaluator.load(val, "val")
    judge = Judge.of(knobs, on_val, request.epsilon, request.guards)
    search = FlipSearch(judge, on_train, test, rows, request.seed)
    best = search.run(advance)
    missing = best.boundary < 0
    within_epsilon = best.loss_increase <= request.epsilon
    # The first status that holds counts. A flip within epsilon that is not admitted failed a guard.
    statuses = {
        "flipped": best.admitted,
        "not found": missing,
        "not found within the guards": within_epsilon,
    }
    # A row with no flip has the boundary -1. It reads boundary 0, and its `to_class` is masked.
    flip_columns = task.flips_named(
        search.boundaries.at(np.maximum(best.boundary, 0), np.arange(len(rows)))
    )
    columns = {
        "flipped": best.admitted,
        "status": np.select([*statuses.values()], [*statuses], "not found within epsilon"),
        "loss_increase": np.where(missing, np.nan, best.loss_increase),
        "cheaper_than": search.cheaper_than(),
        **flip_columns,
        "to_class": pd.arrays.IntegerArray(flip_columns["to_class"].astype(np.int64), missing),
    }
    return pd.DataFrame(columns), best.modulations


@dataclass
class Best:
    """Hold the best verified flip of each row so far.

    `boundary` is the index of the boundary that it crosses, or -1 where there is no flip.
    """

    boundary: np.ndarray
    admitted: np.ndarray
    loss_increase: np.ndarray
    modulations: np.ndarray


class FlipSearch:
    """Search for flips of the `chosen` rows of `test`. In its methods, `rows` index those."""

    def __init__(
        self, judge: Judge, train: Rows, test: Split, chosen: np.ndarray, seed: int
    ) -> None:
        """Set up the gradients and the ellipsoid on `train`, and find each row's boundaries."""
        self.knobs = knobs = judge.knobs
        self.judge = judge
        self.chosen = chosen
        self.inputs = test.take(chosen).inputs
        self.rng = np.random.default_rng([seed, _STREAM])
        self.steering = Steering(judge, train, seed)
        self.gradients = self.steering.gradients
        # Steering may run in a linear surrogate, but flips are checked on the real model.
        if self.steering.guide.knobs is not knobs:
            self.gradients = Gradients(knobs, self.gradients.scales, train, judge.unit)
        self.batch_size = gradient_batch_size(self.gradients, train)
        self.ellipsoid = Ellipsoid(self.gradients, train, self.rng)

        rows_compete = knobs.task.top_share is not None
        self.test = knobs.evaluator.load(Split(test.inputs, None), "x", cached=rows_compete)
        boundaries = knobs.task.boundaries(self.test.reference, judge.unit, _WATCHED_BOUNDARIES)
        self.boundaries = boundaries.at(slice(None), chosen)
        count = len(chosen)
        self.directions = np.zeros((count, *knobs.identity.shape), np.float32)
        self.aimed_boundary = np.zeros(count, int)  # the boundary that each row is aimed along
        self.estimates = np.zeros(count)
        self.best = Best(
            boundary=np.full(count, -1),
            admitted=np.zeros(count, bool),
            loss_increase=np.full(count, np.inf),
            modulations=self.directions.copy(),
        )

    def run(self, finished: Advance) -> Best:
        """Return each row's best flip. `finished` is told how many rows have just been settled.

        The ellipsoid's estimate is tried first. Rows that still have no admitted flip get a short
        run of gradient steps, and then one that is three times as long.
        """
        all_rows = np.arange(len(self.aimed_boundary))
        for rows in np.array_split(all_rows, -(-len(all_rows) // self.batch_size)):
            self._along_the_ellipsoid(rows)
            for rounds in (1, 3):
                self._refine(rows[~self.best.admitted[rows]], rounds)
            finished(len(rows))
        return self.best

    def _along_the_ellipsoid(self, rows: np.ndarray) -> None:
        """Find a first direction for each of `rows`, and keep the flips that it gives.

        Each row is aimed at the rival that looks cheapest. That boundary is curved, so it is
        linearised anew at each guess, and the next guess lies halfway to its cheapest point.
        """
        padded = np.resize(rows, self.batch_size)
        hidden = self.knobs.prefix(self.inputs, padded)
        start = self.directions[padded]
        costs = self._estimates(hidden, self.boundaries.at(slice(None), padded))
        rival = np.argmin(costs, axis=0)
        directions = start
        self.estimates[rows] = costs.min(axis=0)[: len(rows)]
        for step in range(_LINEARISATIONS):
            cheapest = self._cheapest(hidden, directions, self.boundaries.at(rival, padded))[0]
            directions = (directions + cheapest) / 2 if step else cheapest
        self.aimed_boundary[rows] = rival[: len(rows)]
        self.directions[rows] = directions[: len(rows)]
        self._verify(rows)

    def cheaper_than(self) -> np.ndarray:
        """Return, for each row, the share of validation rows that look costlier to flip.

        It goes by the ellipsoid, since a search for each would take too long.
        """
        val = self.judge.val
        costs = []
        boundaries = self.knobs.task.boundaries(val.reference, self.judge.unit, _RIVALS)
        val_rows = evenly_spaced(len(val), _OTHER_ROWS)
        for rows in np.array_split(val_rows, -(-len(val_rows) // self.batch_size)):
            padded = np.resize(rows, self.batch_size)
            hidden = self.knobs.prefix(val.inputs, padded)
            costs += [
                *self._estimates(hidden, boundaries.at(slice(None), padded)).min(0)[: len(rows)]
            ]
        return 1 - np.searchsorted(np.sort(costs), self.estimates, "right") / len(costs)

    def _estimates(self, hidden: Any, boundaries: Boundaries) -> np.ndarray:
        """Return the cost of crossing each of the nearest boundaries, seen from the reference."""
        start = np.zeros((self.batch_size, *self.directions.shape[1:]), np.float32)
        rivals = range(min(_RIVALS, len(boundaries.source)))
        return np.array(
            [self._cheapest(hidden, start, boundaries.at(rival))[1] for rival in rivals]
        )

    def _cheapest(
        self, hidden: Any, directions: np.ndarray, boundary: Boundaries
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the cheapest direction across each row's `boundary`, and its estimated cost.

        The boundary is linearised at `directions`. If its margin has the gradient g and must fall
        by `gap`, the least cost vᵀHv / 2 is at v = -gap H⁻¹g / (gᵀH⁻¹g), where H is the ellipsoid's
        matrix.
        """
        # `mix` is 1 on the score that now wins and -1 on its rival, so it gives their difference.
        options = np.arange(self.knobs.task.options(np.zeros(self.knobs.task.width), np).size)
        mix = 1.0 * (options == boundary.source[:, None]) - (options == boundary.target[:, None])
        lead, gradient = self.gradients.logit_gradients(hidden, directions, mix)
        natural_gradient = self.ellipsoid.solve(gradient)
        reach = np.maximum((gradient * natural_gradient).sum(axis=(1, 2)), 1e-30)
        gap = lead + boundary.offset + _FIRM - (gradient * directions).sum(axis=(1, 2))
        return np.nan_to_num(-(gap / reach)[:, None, None] * natural_gradient), gap**2 / (2 * reach)

    def _refine(self, rows: np.ndarray, rounds: int) -> None:
        """Steer each row's direction by gradient steps, then verify the result."""
        effort = self.steering.effort
        for first in range(0, len(rows), effort.members):
            batch = rows[first : first + effort.members]
            padded = np.resize(batch, effort.members)
            # A single round starts from zero. More rounds go on from the last direction.
            start = self.directions[padded] * (rounds > 1)
            steered = self.steering.steer(
                start, self._aims(padded), self.rng, rounds * effort.steps
            )
            self.directions[batch] = steered[: len(batch)]
        if len(rows):
            self._verify(rows)

    def _aims(self, rows: np.ndarray) -> Aims:
        """Return a function that gives each step its `Aim`: the row that each member is to flip.

        The steps run on `steering.guide`, which is the model or its linear surrogate. A surrogate
        is exact only near where it was made, so every few steps it is made again for those rows,
        at the members' current modulations.
        """
        steering = self.steering
        boundaries = self.boundaries.at(self.aimed_boundary[rows], rows)
        positions = np.arange(len(rows))
        latest: list[Aim] = []

        def aim(step: int, state: Ascent) -> Aim:
            if step % _STEPS_ON_OLD_GRADIENTS == 0:
                steps = self.gradients.scales * steering.gradients.reached(state)
                around = modulations_of(self.knobs, steps)
                inputs = steering.guide.inputs_of(self.test, self.chosen[rows], around)
                latest[:] = [
                    # Member i aims at row i alone. `counting` is 0, so it never gives that row up.
                    steering.gradients.aim(inputs, positions[:, None], boundaries, 0 * positions)
                ]
            return latest[0]

        return aim

    def _verify(self, rows: np.ndarray) -> None:
        """Scale each row's direction until it barely flips the row, and `_keep` that model.

        The first of `_LENGTHS` that flips the row on the real model is refined by bisection. A row
        that no length flips is left as it was.
        """
        padded = np.resize(rows, self.batch_size)
        hidden = self.knobs.prefix(self.inputs, padded)
        directions = self.directions[padded]

        def crossed(lengths: np.ndarray) -> np.ndarray:
            """Return the boundary that is crossed farthest, or -1 if the flip is not firm."""
            margins = self._margins(hidden, lengths[:, None, None] * directions, rows)
            return np.resize(np.where(margins.min(0) <= -_FIRM, margins.argmin(0), -1), len(padded))

        flips = np.array([crossed(np.full(len(padded), length)) >= 0 for length in _LENGTHS])
        first = flips.argmax(axis=0)
        low, high = np.where(first > 0, _LENGTHS[first - 1], 0), _LENGTHS[first]
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            flipped = crossed(middle) >= 0
            low, high = np.where(flipped, low, middle), np.where(flipped, middle, high)

        crossed_boundaries = crossed(high)[: len(rows)]
        steps = (high[:, None, None] * directions * self.gradients.scales)[: len(rows)]
        flips = crossed_boundaries >= 0
        if flips.any():
            self._keep(
                rows[flips], crossed_boundaries[flips], modulations_of(self.knobs, steps[flips])
            )

    def _margins(self, hidden: Any, directions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return how far each row is from its boundaries under its own direction.

        The shape is (boundaries, rows), and a margin below 0 is a flip. Under top k, the boundary
        is the k-th best score of the other rows, which the direction moves too, so all the rows are
        predicted.
        """
        task = self.knobs.task
        boundaries = self.boundaries.at(slice(None), rows)
        positions = np.arange(len(rows))
        if task.top_share is None:
            options = self.gradients.options(hidden, directions)
            return (
                options[positions, boundaries.source]
                - options[positions, boundaries.target]
                + boundaries.offset
            )
        modulations = modulations_of(self.knobs, (directions * self.gradients.scales)[positions])
        members = self.knobs.evaluator.evaluate(self.test, modulations)
        member_scores = (task.ranking_scores(member.predictions) for member in members)
        leads = []
        for row, scores in zip(self.chosen[rows], member_scores, strict=True):
            place = -count_of(task.top_share, len(scores))
            leads.append(scores[row] - np.partition(np.delete(scores, row), place)[place])
        # `source` is 1 for a row that is now selected, which flips by falling behind.
        return np.where(boundaries.source, 1, -1) * np.array(leads) / self.judge.unit

    def _keep(self, rows: np.ndarray, boundaries: np.ndarray, modulations: np.ndarray) -> None:
        """Keep the flips that beat the best so far: first by being admitted, then by cost."""
        best = self.best
        rule = self.judge.rule
        table = self.judge.columns(modulations)
        cost = rule.rise(table[rule.column])
        fits = admitted(rule, table)
        better = np.where(fits == best.admitted[rows], cost < best.loss_increase[rows], fits)
        rows = rows[better]
        best.boundary[rows] = boundaries[better]
        best.admitted[rows] = fits[better]
        best.loss_increase[rows] = cost[better]
        best.modulations[rows] = modulations[better]
