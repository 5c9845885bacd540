"""The search `method="aimed"` steers each member at training rows that no earlier one flips."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from diverse_tf.data.row_views import picked
from diverse_tf.data.splits import Split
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
_BROAD_MEMBERS = 32
_KNOBS_FOR_A_ROW = 16
_START_NOISE = 0.1
_STREAM = 7


class _Targets:
    """Track the training rows nearest to a decision boundary: which flipped, and the attempts."""

    def __init__(self, knobs: Knobs, train: Rows, unit: float) -> None:
        """Load the rows nearest to a boundary, nearest first. Margins count in logits of `unit`."""
        self.evaluator = knobs.evaluator
        task = knobs.task
        boundaries = task.boundaries(train.reference, unit, 1).at(0)
        nearest = np.argsort(boundaries.margin, kind="stable")[:_MOST_ROWS]
        inputs = tuple(picked(array, nearest) for array in train.inputs)
        self.rows = self.evaluator.load(Split(inputs, None), "train", train.precision)
        self.boundaries = boundaries.at(nearest)
        self.decisions = task.decide(train.reference)[nearest]
        # Under top k, as many of these rows are selected as among all.
        self.task = replace(task, top_share=task.top_share and self.decisions.mean())
        self.flipped = np.zeros(len(nearest), bool)
        self.attempts = np.zeros(len(nearest))

    def choose(self, count: int) -> np.ndarray:
        """Return up to `count` rows for one member to flip, and count an attempt at each.

        They are the easiest unflipped row, and the next easiest between the same two classes. A row
        counts as harder with each attempt. Once every row has flipped, all are targets again.
        """
        if self.flipped.all():
            self.flipped[:] = False
        difficulty = (self.boundaries.margin + 1) * (1 + self.attempts)
        unflipped = np.flatnonzero(~self.flipped)
        unflipped = unflipped[np.argsort(difficulty[unflipped], kind="stable")]
        classes = np.array([self.boundaries.source[unflipped], self.boundaries.target[unflipped]])
        same_classes = (classes == classes[:, :1]).all(axis=0)
        chosen = unflipped[same_classes][:count]
        self.attempts[chosen] += 1
        return chosen

    def wide(self) -> np.ndarray:
        """Return the rows for a member that flips as many as it can: those nearest a boundary."""
        return np.arange(max(round(_WIDE_SHARE * len(self.rows)), 1))

    def flips(self, modulations: np.ndarray) -> np.ndarray:
        """Return whether each modulation changes each row's decision, (modulations, rows)."""
        probs = np.empty((len(modulations), *self.rows.reference.shape), np.float32)
        self.evaluator.score(self.rows, modulations, out=probs)
        return np.array(
            [differing(self.task.decide(member_probs), self.decisions) for member_probs in probs]
        )


class Aimed(Search):
    """Steer each candidate at unflipped training rows, then take it to the edge of the set."""

    def run(self, knobs: Knobs, data: SearchData, rule: Rule) -> Iterator[Columns]:
        """Yield generations of members, each steered at target rows and stretched to the edge.

        The edge is where a member nearly reaches ε or a guard. A *wide* member flips as many rows
        as it can; the others get a pool of rows that no earlier member flips. Each generation
        stores the rows that it flips, so a resumed search aims alike.
        """
        steering = Steering(data.judge, data.train, self.seed)
        scales = steering.gradients.scales
        effort = steering.effort
        targets = _Targets(steering.guide.knobs, steering.guide.rows, data.judge.unit)
        # With no decision to change, a member moves one row's prediction as far as it can.
        decides = knobs.task.decides
        aimed_rows = effort.aimed_rows if decides else 1
        rows_per_member = max(scales.size // _KNOBS_FOR_A_ROW, 1)

        def aim(
            pools: list[np.ndarray], wide: np.ndarray, rng: np.random.Generator, *_: Any
        ) -> Aim:
            """Return one step's `Aim`, with equally many rows from each member's pool."""
            rows = [
                rng.choice(pool, aimed_rows)
                if len(pool) > aimed_rows
                else np.resize(pool, aimed_rows)
                for pool in pools
            ]
            return steering.gradients.aim(
                targets.rows.inputs, np.array(rows), targets.boundaries, wide
            )

        generation_starts = range(0, self.candidates, effort.members)
        flip_counts: list[int] = []
        # By `label_share`, the latest median length to the edge, which is the next first guess.
        length_by_share: dict[float, float] = {}
        # The labels lead farther than a linear surrogate stays accurate.
        tries_labels = (
            len(generation_starts) >= _LEAST_FOR_A_TRIAL and steering.guide.knobs is knobs
        )
        for generation, first in enumerate(generation_starts):
            # The last generation is as large as the others, so that nothing is compiled again.
            wide = (first + np.arange(effort.members)) % _WIDE_EVERY == 0
            wide &= decides
            pool_size = aimed_rows if first < _BROAD_MEMBERS else min(aimed_rows, rows_per_member)
            pools = [targets.wide() if is_wide else targets.choose(pool_size) for is_wide in wide]
            label_share = _label_share(flip_counts) if tries_labels else 0.0
            if not (columns := data.stored(generation)):
                rng = np.random.default_rng([self.seed, _STREAM, generation])
                start = rng.normal(0, _START_NOISE, (effort.members, *scales.shape))
                aims = partial(aim, pools, wide, rng)
                steps = scales * steering.steer(start, aims, rng, effort.steps, label_share)
                count = min(effort.members, self.candidates - first)
                length = length_by_share.get(label_share, 1)
                columns = {"wide": wide[:count], **to_edge(data.judge, steps[:count], length)}
                columns["flips"] = np.packbits(targets.flips(columns["modulation"]), axis=1)
            flips = np.unpackbits(columns["flips"], axis=1, count=len(targets.flipped)).any(axis=0)
            targets.flipped |= flips
            flip_counts.append(int(flips.sum()))
            length_by_share[label_share] = float(np.median(columns["length"]))
            yield columns


def _label_share(flip_counts: list[int]) -> float:
    """Return how far the next generation may be pulled toward the labels, as a share.

    Away from its targets, a member is held to the model's predictions, blended with the labels by
    this share. That earns back loss that can be spent on flips, unless the labels are noisy or
    memorised. So the second generation tries it, and later ones go on only if it flipped clearly
    more rows than the first. `flip_counts` has the number of rows that each generation so far
    flipped.
    """
    is_better = len(flip_counts) > 1 and flip_counts[1] > _CLEAR_GAIN * flip_counts[0]
    return _BY_LABELS if len(flip_counts) == 1 or is_better else 0.0
