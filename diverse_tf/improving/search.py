"""The search of `improve`: each candidate is steered at the goal with another strength."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from diverse_tf.improving.balancing import Balancing, Batch
from diverse_tf.improving.goals import Rates
from diverse_tf.models.knobs import Knobs
from diverse_tf.models.rows import Columns, Rows
from diverse_tf.search.base import Search, SearchData
from diverse_tf.search.edge import modulations_of, site_scales
from diverse_tf.search.fisher import FEW_KNOBS, pace, steering_samples
from diverse_tf.search.gradients import Gradients
from diverse_tf.search.guide import Guide
from diverse_tf.sets.rules import Rule

# At a strength of 1, removing the whole figure is worth a divergence of ε.
_STRENGTHS = (1 / 16, 128)
# A stated need may lie far beyond ε, so its strengths count in this divergence instead.
_FOR_A_NEED, _NEED_WORTH = (1 / 4, 512), 0.01
# On the drift of the selection rate. Without it, the cheapest way to close a gap is to select
# nobody. A stated need gets the lighter one, since holding that rate then costs much accuracy.
_HOLDS = (10.0, 1.0)
# The stand-in is false far from the model, so it serves only one that costs more than this a row.
_CHEAP = 1e6
# Steps and rows in each, for networks of up to so many operations a row.
_EFFORTS = {1e6: (200, 1024), 1e7: (100, 256), math.inf: (50, 64)}
_WIDTHS = (1e-3, 0.5)  # in logits, the least and the most at the first step
_NARROWING = 4
_RATE = 0.07
_STREAM = 12


@dataclass(frozen=True, kw_only=True, eq=False)
class Improving(Search):
    """It needs a `goal` on the training rows, so no `method=` names it."""

    goal: Rates
    at_most: float | None = None  # what the user needs of it

    def run(self, knobs: Knobs, data: SearchData, rule: Rule) -> Iterator[Columns]:
        task, train, unit = knobs.task, data.train, data.judge.unit
        ways, decisions = (
            task.boundaries(train.reference, unit, 1).at(0),
            task.decide(train.reference),
        )
        chances, is_needed = self._chances(train, ways.margin), self.at_most is not None
        guide = Guide.real(knobs, train)
        if knobs.cost(train.inputs).operations > _CHEAP and not is_needed:
            guide = Guide.of(knobs, train, chances, self.seed)
        chances = chances[guide.chosen] * guide.stands_for
        chances /= chances.sum()
        worth = _NEED_WORTH if is_needed else np.clip(rule.epsilon, 1e-6, 1e6)
        judge = replace(data.judge, rule=replace(rule, epsilon=worth))
        scales = site_scales(judge, guide.knobs, guide.rows, self.seed)
        gradients = Gradients(guide.knobs, scales, guide.rows, unit)
        fastest = _RATE
        if scales.size > FEW_KNOBS:
            fastest *= pace(
                steering_samples(gradients, guide.rows, np.random.default_rng(self.seed))
            )
        balancing = Balancing(gradients, self.goal, decisions, ways, _HOLDS[is_needed])
        # A sigmoid that is wider than the band of rows to be changed would reward mere confidence.
        widest = np.clip(np.quantile(ways.margin, self.goal.value(decisions)), *_WIDTHS)
        cost = guide.knobs.cost(guide.rows.inputs)
        steps, count = next(own for most, own in _EFFORTS.items() if cost.operations <= most)
        span = _FOR_A_NEED if is_needed else _STRENGTHS
        strengths, cumulative = np.geomspace(*span, self.candidates), chances.cumsum()[:-1]
        parts = np.array_split(
            strengths, -(-self.candidates // max(cost.largest_chunk // count, 1))
        )

        def batch(rng: np.random.Generator) -> Batch:
            drawn = np.searchsorted(cumulative, (np.arange(count) + rng.random(count)) / count)
            rows, stand_for = (
                guide.chosen[drawn],
                guide.stands_for[drawn] / (chances[drawn] * count),
            )
            weights = stand_for * train.weights[rows] / len(train)
            return balancing.batch(gradients.anchor(drawn, weights), rows, stand_for)

        for own in parts:
            # All see the same rows, and all parts have one size, so that one kernel serves.
            rng = np.random.default_rng([self.seed, _STREAM])
            weights = np.resize(own, len(parts[0])) * worth
            state = gradients.start(np.zeros((len(weights), *scales.shape)))
            for step, width in enumerate(np.geomspace(widest, widest / _NARROWING, steps)):
                rate = fastest * (1 + math.cos(math.pi * step / steps)) / 2
                state = balancing.step(state, batch(rng), weights, width, rate)
            directions = gradients.reached(state)[: len(own)]
            yield {"strength": own, "modulation": modulations_of(knobs, scales * directions)}

    def _chances(self, train: Rows, margins: np.ndarray) -> np.ndarray:
        """In thirds: any row; those near a boundary; and those again, as many for each cell."""
        near, cells = 1 / (1 + np.square(margins)), self.goal.cells
        by_cell = np.where(cells >= 0, near / self.goal.totals(near)[cells], 0)
        return np.mean([part / part.sum() for part in (train.weights, near, by_cell)], axis=0)
