"""For each given row, the model that changes its decision at the least cost that we can find."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.splits import Split
from diverse_tf.engine.evaluation import Engine, Rows
from diverse_tf.engine.gradients import Gradients
from diverse_tf.engine.plan import engine_for, measure_row
from diverse_tf.errors import DiverseError
from diverse_tf.film.network import FilmNetwork
from diverse_tf.search.edge import modulations_of, site_scales
from diverse_tf.search.fisher import Ellipsoid
from diverse_tf.search.steering import Steering, top_classes
from diverse_tf.sets.fit_checks import note_misfit
from diverse_tf.sets.members import Advance

MAX_MODULATION_BYTES = 2**30

_SETUP_PASSES = 100
_RIVALS = 3
_LINEARISATIONS = 6
_LENGTHS = 2.0 ** np.arange(-3, 3.5, 0.5)
_BISECTIONS = 8
# In logits: enough that a flip survives the rounding of an export.
_FIRM = 2e-3
_MOST_TOGETHER = 128
_STREAM = 8


def find_flips(
    network: FilmNetwork,
    train: Split,
    val: Split,
    rows: Split,
    epsilon: float,
    seed: int,
    compiler: str,
    advance: Advance,
) -> tuple[pd.DataFrame, np.ndarray]:
    """A line and a modulation for each of `rows`."""
    if len(rows) > (most := MAX_MODULATION_BYTES // network.identity.nbytes):
        raise DiverseError(f"With this model, flip takes {most:,} rows at once, not {len(rows):,}.")
    engine = engine_for(network, [train.inputs, val.inputs], _SETUP_PASSES + len(rows), compiler)
    on_train = engine.load_split(train, "train")
    on_val = engine.load_split(val, "val")
    note_misfit(network.task, "val", val.labels, on_val.reference, None, on_val.loss)
    found = FlipSearch(engine, on_train, on_val, rows.inputs, epsilon, seed).run(advance)
    missing, within = found.to_class < 0, found.loss_increase <= epsilon
    columns = {
        "flipped": within,
        "status": np.select(
            [within, missing], ["flipped", "not found"], "not found within epsilon"
        ),
        "loss_increase": np.where(missing, np.nan, found.loss_increase),
        "from_class": found.from_class,
        "to_class": pd.arrays.IntegerArray(found.to_class, missing),
    }
    return pd.DataFrame(columns), found.modulations


@dataclass
class Found:
    """The best verified flip of each row so far. Where there is none, the cost is infinite."""

    from_class: np.ndarray
    to_class: np.ndarray
    loss_increase: np.ndarray
    modulations: np.ndarray


class FlipSearch:
    def __init__(
        self,
        engine: Engine,
        train: Rows,
        val: Rows,
        inputs: Sequence[np.ndarray],
        epsilon: float,
        seed: int,
    ) -> None:
        self.engine, self.val, self.inputs, self.epsilon = engine, val, inputs, epsilon
        self.rng = np.random.default_rng([seed, _STREAM])
        self.gradients = Gradients(engine, site_scales(engine, train, val, epsilon, seed))
        self.steering = Steering(self.gradients, train, epsilon)
        self.together = min(measure_row(engine.network, train.inputs).largest_chunk, _MOST_TOGETHER)
        self.ellipsoid = Ellipsoid(self.gradients, train, self.together, self.rng)

        identity, count = engine.network.identity, len(inputs[0])
        weighted = engine.predict(inputs, identity[None])[0] * engine.network.task.class_weights
        self.classes = top_classes(weighted, 1 + _RIVALS)
        self.directions = np.zeros((count, *identity.shape), np.float32)
        self.target = self.classes[1].copy()
        none, cost = np.full(count, -1), np.full(count, np.inf)
        self.found = Found(self.classes[0], none, cost, self.directions.copy())

    def run(self, finished: Advance) -> Found:
        """`finished` is told how many rows have just been settled."""
        every = np.arange(len(self.target))
        for rows in np.array_split(every, -(-len(every) // self.together)):
            self._along_the_ellipsoid(rows)
            for rounds in (1, 3):
                self._refine(rows[self.found.loss_increase[rows] > self.epsilon], rounds)
            finished(len(rows))
        return self.found

    def _along_the_ellipsoid(self, rows: np.ndarray) -> None:
        """Choose the rival that looks cheapest, then follow its boundary, linearised anew."""
        padded = np.resize(rows, self.together)
        hidden, start = self.engine.prefix(self.inputs, padded), self.directions[padded]
        rivals = self.classes[1:, padded]
        costs = [self._cheapest(hidden, start, padded, rival)[1] for rival in rivals]
        target = rivals[np.argmin(costs, axis=0), np.arange(len(padded))]
        directions = start
        for step in range(_LINEARISATIONS):
            better = self._cheapest(hidden, directions, padded, target)[0]
            directions = (directions + better) / 2 if step else better
        self.target[rows], self.directions[rows] = target[: len(rows)], directions[: len(rows)]
        self._verify(rows)

    def _cheapest(
        self, hidden: Any, directions: np.ndarray, rows: np.ndarray, target: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The point of the linearised boundary that is nearest in the ellipsoid, and its cost."""
        unit = np.eye(self.engine.network.task.classes)
        mix = unit[self.classes[0, rows]] - unit[target]
        margin, slope = self.gradients.slopes(hidden, directions, mix)
        way = self.ellipsoid.solve(slope)
        reach = np.maximum((slope * way).sum(axis=(1, 2)), 1e-30)
        gap = margin + _FIRM - (slope * directions).sum(axis=(1, 2))
        return np.nan_to_num(-(gap / reach)[:, None, None] * way), gap**2 / (2 * reach)

    def _refine(self, rows: np.ndarray, rounds: int) -> None:
        effort = self.steering.effort
        classes = np.array([self.classes[0], self.target])
        for first in range(0, len(rows), effort.members):
            part = rows[first : first + effort.members]
            padded = np.resize(part, effort.members)
            aim = self.gradients.aim(self.inputs, padded[:, None], classes, np.zeros(len(padded)))
            start = self.directions[padded] * (rounds > 1)
            steered = self.steering.steer(start, repeat(aim), self.rng, rounds * effort.steps)
            self.directions[part] = steered[: len(part)]
        if len(rows):
            self._verify(rows)

    def _verify(self, rows: np.ndarray) -> None:
        """Shorten each direction until it barely flips its row, and run that model for real."""
        padded = np.resize(rows, self.together)
        hidden, directions = self.engine.prefix(self.inputs, padded), self.directions[padded]

        def decisions(lengths: np.ndarray) -> np.ndarray:
            """The new class, or -1 if the row is not firmly flipped."""
            logits = self.gradients.logits(hidden, lengths[:, None, None] * directions)
            own = logits[np.arange(len(padded)), self.classes[0, padded]]
            return np.where(logits.max(axis=1) - own >= _FIRM, logits.argmax(axis=1), -1)

        flips = np.array([decisions(np.full(len(padded), length)) >= 0 for length in _LENGTHS])
        first = flips.argmax(axis=0)
        low, high = np.where(first > 0, _LENGTHS[first - 1], 0), _LENGTHS[first]
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            flipped = decisions(middle) >= 0
            low, high = np.where(flipped, low, middle), np.where(flipped, middle, high)

        classes = decisions(high)[: len(rows)]
        steps = (high[:, None, None] * directions * self.gradients.scales)[: len(rows)]
        rows, modulations = rows[classes >= 0], modulations_of(self.engine, steps[classes >= 0])
        cost, found = self.engine.score(self.val, modulations).loss - self.val.loss, self.found
        better = cost < found.loss_increase[rows]
        rows = rows[better]
        found.loss_increase[rows], found.modulations[rows] = cost[better], modulations[better]
        found.to_class[rows] = classes[classes >= 0][better]
