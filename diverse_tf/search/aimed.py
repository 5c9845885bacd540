"""`method="aimed"`: each member is steered at training rows that no earlier one flips."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from diverse_tf.data.row_views import picked
from diverse_tf.models.knobs import Knobs
from diverse_tf.models.rows import Columns, Rows
from diverse_tf.search.base import Search, SearchData
from diverse_tf.search.edge import to_edge
from diverse_tf.search.gradients import Aim
from diverse_tf.search.steering import Steering
from diverse_tf.sets.rules import Rule
from diverse_tf.tasks.task import differing

_MOST_ROWS = 12_000
# One member in this many flips as many rows as it can, whatever the others flip.
_WIDE_EVERY = 16
_WIDE_SHARE = 0.25
_LEAST_FOR_A_TRIAL = 4  # generations
_BY_LABELS = 0.75
# On validation rows, the labels helped on MNIST from a gain of 1.14, and hurt on COMPAS at 1.08.
_CLEAR_GAIN = 1.1
# Few knobs cannot serve many rows at once. So once the first members have taken the easy rows,
# each is aimed at fewer.
_BROAD_MEMBERS, _KNOBS_FOR_A_ROW = 32, 16
_START_NOISE = 0.1
_STREAM = 7


class _Targets:
    """The training rows that are nearest to a decision boundary, and what became of each."""

    def __init__(self, knobs: Knobs, train: Rows, unit: float) -> None:
        self.knobs = knobs
        task, ways = knobs.task, knobs.task.boundaries(train.reference, unit, 1).at(0)
        nearest = np.argsort(ways.margin, kind="stable")[:_MOST_ROWS]
        self.rows = knobs.load(
            [picked(array, nearest) for array in train.inputs], None, "train", train.precision
        )
        self.ways, self.decisions = ways.at(nearest), task.decide(train.reference)[nearest]
        # Under top k, as many of these rows are selected as among all.
        self.task = replace(task, top_share=task.top_share and self.decisions.mean())
        self.flipped, self.attempts = np.zeros(len(nearest), bool), np.zeros(len(nearest))

    def choose(self, count: int) -> np.ndarray:
        """The easiest row that is still unflipped, and the next ones between the same classes."""
        if self.flipped.all():
            self.flipped[:] = False
        difficulty = (self.ways.margin + 1) * (1 + self.attempts)
        waiting = np.flatnonzero(~self.flipped)
        waiting = waiting[np.argsort(difficulty[waiting], kind="stable")]
        classes = np.array([self.ways.source[waiting], self.ways.target[waiting]])
        alike = (classes == classes[:, :1]).all(axis=0)
        chosen = waiting[alike][:count]
        self.attempts[chosen] += 1
        return chosen

    def wide(self) -> np.ndarray:
        return np.arange(max(round(_WIDE_SHARE * len(self.rows)), 1))

    def flips(self, modulations: np.ndarray) -> np.ndarray:
        probs = np.empty((len(modulations), *self.rows.reference.shape), np.float32)
        self.knobs.score(self.rows, modulations, out=probs)
        return np.array([differing(self.task.decide(own), self.decisions) for own in probs])


class Aimed(Search):
    def run(self, knobs: Knobs, data: SearchData, rule: Rule) -> Iterator[Columns]:
        """A generation keeps which rows it flips, so a resumed search chooses the same."""
        steering = Steering(data.judge, data.train, self.seed)
        scales, effort = steering.gradients.scales, steering.effort
        targets = _Targets(steering.guide.knobs, steering.guide.rows, data.judge.unit)
        # With no decision to change, a member moves one row's prediction as far as it can.
        decides = knobs.task.decides
        aimed_rows = effort.aimed_rows if decides else 1
        served = max(scales.size // _KNOBS_FOR_A_ROW, 1)

        def aim(
            pools: list[np.ndarray], wide: np.ndarray, rng: np.random.Generator, *_: Any
        ) -> Aim:
            count = aimed_rows
            rows = [rng.choice(p, count) if len(p) > count else np.resize(p, count) for p in pools]
            return steering.gradients.aim(targets.rows.inputs, np.array(rows), targets.ways, wide)

        firsts = range(0, self.candidates, effort.members)
        reaches, lengths = list[int](), dict[float, float]()
        # The labels lead farther than a stand-in holds.
        tries_labels = len(firsts) >= _LEAST_FOR_A_TRIAL and steering.guide.knobs is knobs
        for generation, first in enumerate(firsts):
            # The last generation is as large as the others, so that nothing is compiled again.
            wide = (first + np.arange(effort.members)) % _WIDE_EVERY == 0
            wide &= decides
            size = aimed_rows if first < _BROAD_MEMBERS else min(aimed_rows, served)
            pools = [targets.wide() if w else targets.choose(size) for w in wide]
            share = _by_labels(reaches) if tries_labels else 0.0
            if not (columns := data.stored(generation)):
                rng = np.random.default_rng([self.seed, _STREAM, generation])
                start = rng.normal(0, _START_NOISE, (effort.members, *scales.shape))
                aims = partial(aim, pools, wide, rng)
                steps = scales * steering.steer(start, aims, rng, effort.steps, share)
                count, length = min(effort.members, self.candidates - first), lengths.get(share, 1)
                columns = {"wide": wide[:count], **to_edge(data.judge, steps[:count], length)}
                columns["flips"] = np.packbits(targets.flips(columns["modulation"]), axis=1)
            flips = np.unpackbits(columns["flips"], axis=1, count=len(targets.flipped)).any(axis=0)
            targets.flipped |= flips
            reaches.append(int(flips.sum()))
            lengths[share] = float(np.median(columns["length"]))
            yield columns


def _by_labels(reaches: list[int]) -> float:
    """A change toward the labels earns back loss that can be spent on flips, unless they are noisy
    or memorised. The second generation tries it. `reaches` are the rows that each has flipped."""
    is_better = len(reaches) > 1 and reaches[1] > _CLEAR_GAIN * reaches[0]
    return _BY_LABELS if len(reaches) == 1 or is_better else 0.0
