"""Steer members toward flipping chosen rows, while they stay close to the reference elsewhere."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from diverse_tf.models.knobs import Cost
from diverse_tf.models.rows import Rows
from diverse_tf.search.edge import site_scales
from diverse_tf.search.fisher import pace, steering_samples, whitening
from diverse_tf.search.gradients import Aim, Ascent, Gradients, Whitening
from diverse_tf.search.guide import Guide, chances_by_uncertainty
from diverse_tf.search.judge import Judge

_BUDGET = 0.7  # of ε, as mean KL on training rows
_RATE = 0.2  # in units of a random direction's size at the edge
_MOST_MEMBERS = 16
# Some members are not whitened: where the model is miscalibrated, a stiff direction is free.
_PLAIN_EVERY = 4
_STREAM = 15
_COSTLY_ROW = 1e7

# From the number of a step, and where the members stand, to the rows that it aims at.
Aims = Callable[[int, Ascent], Aim]


@dataclass(frozen=True)
class Effort:
    """Set Adam's steps, the rows that a member sees in each, and the members that step together."""

    steps: int
    aimed_rows: int
    anchor_rows: int
    members: int


def effort_for(cost: Cost) -> Effort:
    """Return the effort that suits a network of this `cost`.

    This goes by the count of operations and not by a clock, so that a seed repeats.
    """
    steps, aimed, anchors = (30, 32, 48) if cost.operations > _COSTLY_ROW else (50, 64, 192)
    members = int(np.clip(cost.largest_chunk // (aimed + anchors), 1, _MOST_MEMBERS))
    return Effort(steps, aimed, anchors, members)


class Steering:
    """Move members by Adam toward flipping rows, within a budget of divergence on training rows."""

    def __init__(self, judge: Judge, train: Rows, seed: int) -> None:
        """Choose what to steer in, and tune the steps on the `train` rows.

        The `guide` is the model or its linear surrogate. If the surrogate cannot hold all the rows,
        it favours those that are uncertain or near a decision boundary.
        """
        model_knobs = judge.knobs
        margins = model_knobs.task.boundaries(train.reference, judge.unit, 1).margin[0]
        nearness = 1 / (1 + np.square(margins))
        chances = chances_by_uncertainty(model_knobs, train) + nearness / nearness.sum()
        self.guide = Guide.of(model_knobs, train, chances, seed)
        knobs = self.guide.knobs
        rows = self.guide.rows
        self.gradients = Gradients(knobs, site_scales(judge, knobs, rows, seed), rows, judge.unit)
        self.effort = effort_for(knobs.cost(rows.inputs))
        self.chances = chances_by_uncertainty(knobs, rows)
        is_plain = np.arange(1, 1 + self.effort.members) % _PLAIN_EVERY == 0
        samples = steering_samples(self.gradients, rows, np.random.default_rng([seed, _STREAM]))
        self._whitening = Whitening(*self.gradients.tensors(*whitening(samples, is_plain)))
        self._rate = _RATE * pace(samples)
        self.budget = _BUDGET * float(np.clip(judge.rule.epsilon, 1e-6, 1e6))
        self._cumulative = np.cumsum(self.chances)

    def steer(
        self,
        start: np.ndarray,
        aims: Aims,
        rng: np.random.Generator,
        steps: int,
        by_labels: float = 0,
    ) -> np.ndarray:
        """Take `steps` Adam steps from the directions `start`, and return where the members end.

        Each step pushes the rows that `aims` gives toward a flip. It also draws anchor rows, on
        which the members are held to the model's predictions, moved the share `by_labels` of the
        way to the labels. The learning rate falls along a cosine.
        """
        state = self.gradients.start(start)
        anchor_rows = self.effort.anchor_rows
        train = self.guide.rows
        for step in range(steps):
            aim = aims(step, state)
            # Draw the anchor rows by their chances, and weigh them so that the mean is unbiased.
            rows = np.searchsorted(self._cumulative[:-1], rng.random(anchor_rows))
            weights = train.weights[rows] / (self.chances[rows] * len(train) * anchor_rows)
            anchor = self.gradients.anchor(rows, weights, by_labels)
            rate = self._rate * (1 + math.cos(math.pi * step / steps)) / 2
            state = self.gradients.step(state, aim, anchor, self._whitening, self.budget, rate)
        return self.gradients.reached(state)
