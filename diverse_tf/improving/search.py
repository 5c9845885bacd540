"""Search for `improve`, by steering each candidate at the goal with a different strength."""

import math
from collections.abc import Iterator, Sequence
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
_COARSE_START = 8  # the lightest strengths gain too little to be worth one of a few
# On the drift of the selection rate. Without it, the cheapest way to close a gap is to select
# nobody. A stated need gets the lighter one, since holding that rate then costs much accuracy.
_HOLDS = (10.0, 1.0)
# The linear surrogate is wrong far from the model, so it is used only above these operations a row.
_CHEAP = 1e6
# Steps and rows in each, for networks of up to so many operations a row.
_EFFORTS = {1e6: (200, 1024), 1e7: (100, 256), math.inf: (50, 64)}
_WIDTHS = (1e-3, 0.5)  # in logits, the least and the most at the first step
_NARROWING = 4
_RATE = 0.07
_STREAM = 12


@dataclass(frozen=True, kw_only=True, eq=False)
class Improving(Search):
    """This search steers at a `goal` on the training rows.

    It needs that goal, so no `method=` names it.
    """

    goal: Rates
    has_need: bool = False  # whether a value of the goal must be reached, whatever it costs
    is_coarse: bool = False  # whether the strengths are too few to span their whole range

    def run(self, knobs: Knobs, data: SearchData, rule: Rule) -> Iterator[Columns]:
        """Steer a candidate at the goal for each of a range of strengths, and yield them in chunks.

        A strength is how much the goal weighs against diverging from the user's model. Each
        candidate starts at that model, and takes gradient steps on random batches of training rows.
        Each item has the "strength" and the "modulation" of some candidates.
        """
        task = knobs.task
        train = data.train
        unit = data.judge.unit
        boundaries = task.boundaries(train.reference, unit, 1).at(0)
        decisions = task.decide(train.reference)
        chances = self._chances(train, boundaries.margin)
        # The guide is what is steered in: the model, or its linear surrogate on a sample of the
        # rows.
        guide = Guide.real(knobs, train)
        if knobs.cost(train.inputs).operations > _CHEAP and not self.has_need:
            guide = Guide.of(knobs, train, chances, self.seed)
        chances = chances[guide.chosen] * guide.stands_for
        chances /= chances.sum()
        # The divergence that removing the whole figure is worth, at a strength of 1.
        worth = _NEED_WORTH if self.has_need else np.clip(rule.epsilon, 1e-6, 1e6)
        judge = replace(data.judge, rule=replace(rule, epsilon=worth))
        scales = site_scales(judge, guide.knobs, guide.rows, self.seed)
        gradients = Gradients(guide.knobs, scales, guide.rows, unit)
        peak_rate = _RATE
        if scales.size > FEW_KNOBS:
            peak_rate *= pace(
                steering_samples(gradients, guide.rows, np.random.default_rng(self.seed))
            )
        balancing = Balancing(gradients, self.goal, decisions, boundaries, _HOLDS[self.has_need])
        # A sigmoid that is wider than the band of rows to be changed would reward mere confidence.
        widest = np.clip(np.quantile(boundaries.margin, self.goal.value(decisions)), *_WIDTHS)
        cost = guide.knobs.cost(guide.rows.inputs)
        steps, batch_size = next(
            effort for limit, effort in _EFFORTS.items() if cost.operations <= limit
        )
        span = _FOR_A_NEED if self.has_need else _STRENGTHS
        if self.is_coarse:
            span = span[0] * _COARSE_START, span[1]
        strengths = np.geomspace(*span, self.candidates)
        cumulative = chances.cumsum()[:-1]
        chunks = np.array_split(
            strengths, -(-self.candidates // max(cost.largest_chunk // batch_size, 1))
        )

        def batch(rng: np.random.Generator) -> Batch:
            # Draw by the `chances`, with one row from each equal slice of their total.
            drawn = np.searchsorted(
                cumulative, (np.arange(batch_size) + rng.random(batch_size)) / batch_size
            )
            rows = guide.chosen[drawn]
            stand_for = guide.stands_for[drawn] / (chances[drawn] * batch_size)
            weights = stand_for * train.weights[rows] / len(train)
            return balancing.batch(gradients.anchor(drawn, weights), rows, stand_for)

        # All chunks have one size, so that one kernel serves.
        chunk_size = len(chunks[0])
        chunk_weights = [np.resize(chunk, chunk_size) * worth for chunk in chunks]
        states = [gradients.start(np.zeros((chunk_size, *scales.shape))) for _ in chunks]
        rng = np.random.default_rng([self.seed, _STREAM])
        for step, width in enumerate(np.geomspace(widest, widest / _NARROWING, steps)):
            # The learning rate falls along a cosine, while the sigmoid narrows.
            rate = peak_rate * (1 + math.cos(math.pi * step / steps)) / 2
            shared_batch = batch(rng)
            states = [
                balancing.step(state, shared_batch, weights, width, rate)
                for state, weights in zip(states, chunk_weights, strict=True)
            ]
        for chunk, state in zip(chunks, states, strict=True):
            directions = gradients.reached(state)[: len(chunk)]
            yield {"strength": chunk, "modulation": modulations_of(knobs, scales * directions)}

    def _chances(self, train: Rows, margins: np.ndarray) -> np.ndarray:
        """Return the probability with which each training row is drawn into a batch.

        It is the mean of three: by the row's weight; by its nearness to a decision boundary, which
        its entry of `margins` measures; and by that nearness with an equal total for each cell,
        which is the rows behind one of the goal's rates.
        """
        near = 1 / (1 + np.square(margins))
        cells = self.goal.cells
        by_cell = np.where(cells >= 0, near / self.goal.totals(near)[cells], 0)
        return np.mean([part / part.sum() for part in (train.weights, near, by_cell)], axis=0)


@dataclass(frozen=True, kw_only=True, eq=False)
class InTurn(Search):
    """Runs several `searches` one after another, as one."""

    searches: Sequence[Improving]

    def run(self, knobs: Knobs, data: SearchData, rule: Rule) -> Iterator[Columns]:
        for search in self.searches:
            yield from search.run(knobs, data, rule)
