"""For each given row, the model that changes its decision at the least cost that we can find."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diverse_tf.data.splits import Split, evenly_spaced
from diverse_tf.errors import DiverseError
from diverse_tf.models.knobs import Knobs
from diverse_tf.models.members import Advance
from diverse_tf.models.rows import Rows
from diverse_tf.search.edge import modulations_of
from diverse_tf.search.fisher import Ellipsoid, rows_together
from diverse_tf.search.gradients import Aim, Ascent, Gradients
from diverse_tf.search.judge import Judge
from diverse_tf.search.steering import Aims, Steering
from diverse_tf.sets.rules import admitted
from diverse_tf.tasks.task import Boundaries
from diverse_tf.tasks.top_k import count_of

MAX_MODULATION_BYTES = 2**30

_SETUP_PASSES = 100
_RIVALS = 3
_WATCHED_WAYS = 32
_LINEARISATIONS = 6
_LENGTHS = 2.0 ** np.arange(-3, 3.5, 0.5)
_BISECTIONS = 8
# In logits: enough that a flip survives the rounding of an export.
_FIRM = 2e-3
_OTHER_ROWS = 256
_STEPS_ON_OLD_SLOPES = 20
_STREAM = 8


class Asked(NamedTuple):
    """The options of `flip`."""

    epsilon: float
    guards: Any
    seed: int


def find_flips(
    knobs: Knobs,
    splits: Sequence[Split],
    rows: np.ndarray,
    asked: Asked,
    compiler: str,
    advance: Advance,
) -> tuple[pd.DataFrame, np.ndarray]:
    """A line and a modulation for each of `rows`. The `splits` are train, val, and theirs."""
    (train, val, test), task = splits, knobs.task
    if not task.decides:
        raise DiverseError("A quantity has no decision to flip. Pass a threshold or top_k.")
    if len(rows) > (most := MAX_MODULATION_BYTES // knobs.identity.nbytes):
        raise DiverseError(f"With this model, flip takes {most:,} rows at once, not {len(rows):,}.")
    if task.top_share is None:  # else the other rows compete with these
        test, rows = test.take(rows), np.arange(len(rows))
    elif count_of(task.top_share, len(test)) == len(test):
        raise DiverseError("top_k selects every row of x. Pass all the rows that compete.")
    knobs, (train, val, test) = knobs.shortened([train, val, test])
    knobs = knobs.planned([train.inputs, val.inputs], _SETUP_PASSES + len(rows), compiler)
    on_train = knobs.load_split(train, "train")
    judge = Judge.of(knobs, knobs.load_split(val, "val"), asked.epsilon, asked.guards)
    search = FlipSearch(judge, on_train, test, rows, asked.seed)
    found = search.run(advance)
    missing, within = found.way < 0, found.loss_increase <= asked.epsilon
    statuses = {
        "flipped": found.admitted,
        "not found": missing,
        "not found within the guards": within,
    }
    named = task.flips_named(search.ways.at(np.maximum(found.way, 0), np.arange(len(rows))))
    columns = {
        "flipped": found.admitted,
        "status": np.select([*statuses.values()], [*statuses], "not found within epsilon"),
        "loss_increase": np.where(missing, np.nan, found.loss_increase),
        "cheaper_than": search.cheaper_than(),
        **named,
        "to_class": pd.arrays.IntegerArray(named["to_class"].astype(np.int64), missing),
    }
    return pd.DataFrame(columns), found.modulations


@dataclass
class Best:
    """The best verified flip of each row so far. Where there is none, the `way` is -1."""

    way: np.ndarray
    admitted: np.ndarray
    loss_increase: np.ndarray
    modulations: np.ndarray


class FlipSearch:
    """For the `chosen` rows of `test`. Below, `rows` count among those."""

    def __init__(
        self, judge: Judge, train: Rows, test: Split, chosen: np.ndarray, seed: int
    ) -> None:
        self.knobs = knobs = judge.knobs
        self.judge, self.chosen, self.inputs = judge, chosen, test.take(chosen).inputs
        self.rng = np.random.default_rng([seed, _STREAM])
        self.steering = Steering(judge, train, seed)
        self.gradients = self.steering.gradients
        if self.steering.guide.knobs is not knobs:
            self.gradients = Gradients(knobs, self.gradients.scales, train, judge.unit)
        self.together = rows_together(self.gradients, train)
        self.ellipsoid = Ellipsoid(self.gradients, train, self.rng)

        self.test = knobs.load(test.inputs, None, "x", cached=knobs.task.top_share is not None)
        ways = knobs.task.boundaries(self.test.reference, judge.unit, _WATCHED_WAYS)
        self.ways, count = ways.at(slice(None), chosen), len(chosen)
        self.directions = np.zeros((count, *knobs.identity.shape), np.float32)
        self.way = np.zeros(count, int)  # the one that each row is aimed along
        self.estimates = np.zeros(count)
        none, cost = np.full(count, -1), np.full(count, np.inf)
        self.found = Best(none, np.zeros(count, bool), cost, self.directions.copy())

    def run(self, finished: Advance) -> Best:
        """`finished` is told how many rows have just been settled."""
        every = np.arange(len(self.way))
        for rows in np.array_split(every, -(-len(every) // self.together)):
            self._along_the_ellipsoid(rows)
            for rounds in (1, 3):
                self._refine(rows[~self.found.admitted[rows]], rounds)
            finished(len(rows))
        return self.found

    def _along_the_ellipsoid(self, rows: np.ndarray) -> None:
        """Choose the rival that looks cheapest, then follow its boundary, linearised anew."""
        padded = np.resize(rows, self.together)
        hidden, start = self.knobs.prefix(self.inputs, padded), self.directions[padded]
        costs = self._estimates(hidden, self.ways.at(slice(None), padded))
        way, directions = np.argmin(costs, axis=0), start
        self.estimates[rows] = costs.min(axis=0)[: len(rows)]
        for step in range(_LINEARISATIONS):
            better = self._cheapest(hidden, directions, self.ways.at(way, padded))[0]
            directions = (directions + better) / 2 if step else better
        self.way[rows], self.directions[rows] = way[: len(rows)], directions[: len(rows)]
        self._verify(rows)

    def cheaper_than(self) -> np.ndarray:
        """For each row, the share of validation rows that look costlier to flip. It goes by the
        ellipsoid, since a search for each would take too long."""
        val, costs = self.judge.val, []
        ways = self.knobs.task.boundaries(val.reference, self.judge.unit, _RIVALS)
        others = evenly_spaced(len(val), _OTHER_ROWS)
        for rows in np.array_split(others, -(-len(others) // self.together)):
            hidden = self.knobs.prefix(val.inputs, padded := np.resize(rows, self.together))
            costs += [*self._estimates(hidden, ways.at(slice(None), padded)).min(0)[: len(rows)]]
        return 1 - np.searchsorted(np.sort(costs), self.estimates, "right") / len(costs)

    def _estimates(self, hidden: Any, ways: Boundaries) -> np.ndarray:
        """The cost of each of the nearest ways, seen from the reference."""
        start = np.zeros((self.together, *self.directions.shape[1:]), np.float32)
        rivals = range(min(_RIVALS, len(ways.source)))
        return np.array([self._cheapest(hidden, start, ways.at(way))[1] for way in rivals])

    def _cheapest(
        self, hidden: Any, directions: np.ndarray, boundary: Boundaries
    ) -> tuple[np.ndarray, np.ndarray]:
        """The point of the linearised boundary that is nearest in the ellipsoid, and its cost."""
        options = np.arange(self.knobs.task.options(np.zeros(self.knobs.task.width), np).size)
        mix = 1.0 * (options == boundary.source[:, None]) - (options == boundary.target[:, None])
        lead, slope = self.gradients.slopes(hidden, directions, mix)
        way = self.ellipsoid.solve(slope)
        reach = np.maximum((slope * way).sum(axis=(1, 2)), 1e-30)
        gap = lead + boundary.offset + _FIRM - (slope * directions).sum(axis=(1, 2))
        return np.nan_to_num(-(gap / reach)[:, None, None] * way), gap**2 / (2 * reach)

    def _refine(self, rows: np.ndarray, rounds: int) -> None:
        effort = self.steering.effort
        for first in range(0, len(rows), effort.members):
            part = rows[first : first + effort.members]
            padded = np.resize(part, effort.members)
            start = self.directions[padded] * (rounds > 1)
            steered = self.steering.steer(
                start, self._aims(padded), self.rng, rounds * effort.steps
            )
            self.directions[part] = steered[: len(part)]
        if len(rows):
            self._verify(rows)

    def _aims(self, rows: np.ndarray) -> Aims:
        """A stand-in takes each row's slopes anew as its member moves, since that row must flip."""
        steering, ways, own = (
            self.steering,
            self.ways.at(self.way[rows], rows),
            np.arange(len(rows)),
        )
        latest: list[Aim] = []

        def aim(step: int, state: Ascent) -> Aim:
            if step % _STEPS_ON_OLD_SLOPES == 0:
                steps = self.gradients.scales * steering.gradients.reached(state)
                around = modulations_of(self.knobs, steps)
                inputs = steering.guide.inputs_of(self.test, self.chosen[rows], around)
                latest[:] = [steering.gradients.aim(inputs, own[:, None], ways, 0 * own)]
            return latest[0]

        return aim

    def _verify(self, rows: np.ndarray) -> None:
        """Shorten each direction until it barely flips its row, and run that model for real."""
        padded = np.resize(rows, self.together)
        hidden, directions = self.knobs.prefix(self.inputs, padded), self.directions[padded]

        def crossed(lengths: np.ndarray) -> np.ndarray:
            """The way that is crossed farthest, or -1 if the row is not firmly flipped."""
            margins = self._margins(hidden, lengths[:, None, None] * directions, rows)
            return np.resize(np.where(margins.min(0) <= -_FIRM, margins.argmin(0), -1), len(padded))

        flips = np.array([crossed(np.full(len(padded), length)) >= 0 for length in _LENGTHS])
        first = flips.argmax(axis=0)
        low, high = np.where(first > 0, _LENGTHS[first - 1], 0), _LENGTHS[first]
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            flipped = crossed(middle) >= 0
            low, high = np.where(flipped, low, middle), np.where(flipped, middle, high)

        ways = crossed(high)[: len(rows)]
        steps = (high[:, None, None] * directions * self.gradients.scales)[: len(rows)]
        if (flips := ways >= 0).any():
            self._keep(rows[flips], ways[flips], modulations_of(self.knobs, steps[flips]))

    def _margins(self, hidden: Any, directions: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """(ways, rows). Under top k, a row has to pass the k-th of the others."""
        task, ways, own = self.knobs.task, self.ways.at(slice(None), rows), np.arange(len(rows))
        if task.top_share is None:
            options = self.gradients.options(hidden, directions)
            return options[own, ways.source] - options[own, ways.target] + ways.offset
        modulations = modulations_of(self.knobs, (directions * self.gradients.scales)[own])
        parts = self.knobs.probabilities(self.test, modulations)
        members, leads = (task.ranking_scores(one) for _, part in parts for one in part), []
        for row, scores in zip(self.chosen[rows], members, strict=True):
            place = -count_of(task.top_share, len(scores))
            leads.append(scores[row] - np.partition(np.delete(scores, row), place)[place])
        return np.where(ways.source, 1, -1) * np.array(leads) / self.judge.unit

    def _keep(self, rows: np.ndarray, ways: np.ndarray, modulations: np.ndarray) -> None:
        """A flip that the rule admits is better than one that it does not, and then the cheaper."""
        found, rule, table = self.found, self.judge.rule, self.judge.columns(modulations)
        cost, fits = rule.rise(table[rule.column]), admitted(rule, table)
        better = np.where(fits == found.admitted[rows], cost < found.loss_increase[rows], fits)
        rows = rows[better]
        found.way[rows], found.admitted[rows] = ways[better], fits[better]
        found.loss_increase[rows], found.modulations[rows] = cost[better], modulations[better]
