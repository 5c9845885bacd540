"""Steer members toward flipping chosen rows, while they stay close to the reference elsewhere."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from diverse_tf.models.knobs import Knobs
from diverse_tf.models.rows import Rows
from diverse_tf.search.gradients import Aim, Gradients
from diverse_tf.search.judge import Judge

_BUDGET = 0.7  # of ε, as mean KL on training rows
_RATE = 0.2  # in units of a random direction's size at the edge
_MOST_MEMBERS = 16
COSTLY_ROW = 1e7


@dataclass(frozen=True)
class Effort:
    """Adam's steps, the rows that a member sees in each, and the members that step together."""

    steps: int
    aimed_rows: int
    anchor_rows: int
    members: int


def effort_for(knobs: Knobs, train: Rows) -> Effort:
    """By the network's arithmetic and not by a clock, so that a seed repeats."""
    cost = knobs.cost(train.inputs)
    steps, aimed, anchors = (30, 32, 48) if cost.operations > COSTLY_ROW else (100, 64, 192)
    aimed = min(aimed, cost.aimed_rows or aimed)
    members = int(np.clip(cost.largest_chunk // (aimed + anchors), 1, _MOST_MEMBERS))
    return Effort(steps, aimed, anchors, members)


class Steering:
    def __init__(self, judge: Judge, train: Rows, scales: np.ndarray) -> None:
        self.gradients, self.train = Gradients(judge.knobs, scales, train, judge.unit), train
        self.effort = effort_for(judge.knobs, train)
        self.budget = _BUDGET * float(np.clip(judge.rule.epsilon, 1e-6, 1e6))
        # Doubtful rows carry most of the KL, so draw them more often and weigh them less.
        pull = (
            np.sqrt(np.maximum(judge.knobs.task.softness(train.reference), 1e-12)) * train.weights
        )
        self.chances = (pull / pull.sum() + 1 / len(pull)) / 2
        self._cumulative = np.cumsum(self.chances)

    def steer(
        self, start: np.ndarray, aims: Iterable[Aim], rng: np.random.Generator, steps: int
    ) -> np.ndarray:
        """From the directions `start`. `aims` gives the rows for each step."""
        state, count = self.gradients.start(start), self.effort.anchor_rows
        for step, aim in zip(range(steps), aims, strict=False):
            rows = np.searchsorted(self._cumulative[:-1], rng.random(count))
            weights = self.train.weights[rows] / (self.chances[rows] * len(self.train) * count)
            anchor = self.gradients.anchor(self.train, rows, weights)
            rate = _RATE * (1 + math.cos(math.pi * step / steps)) / 2
            state = self.gradients.step(state, aim, anchor, self.budget, rate)
        return self.gradients.reached(state)
