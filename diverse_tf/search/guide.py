"""Choose what a search steers in: the model, or its linear surrogate where that saves much."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from diverse_tf.data.splits import Split
from diverse_tf.models.knobs import Cost, Knobs
from diverse_tf.models.rows import Rows
from diverse_tf.models.surrogate import LinearSurrogate

# The linear surrogate finds less, so it must make a row this many times cheaper.
LEAST_SAVING = 20
_MOST_FLOATS = 2**26
_ROWS = (256, 4096)
_STREAM = 14


@dataclass(frozen=True, eq=False)
class Guide:
    """Hold the `knobs` to steer in, and the `rows` that they know.

    Those are the `chosen` ones of all the training rows, and each stands for `stands_for` of them.
    """

    knobs: Knobs
    rows: Rows
    chosen: np.ndarray
    stands_for: np.ndarray

    @classmethod
    def of(cls, real: Knobs, train: Rows, chances: np.ndarray, seed: int) -> Self:
        """Return a guide on the linear surrogate if that saves enough, or else on the model.

        If the surrogate cannot hold all the rows, they are drawn by their `chances`.
        """
        surrogate = surrogate_for(real, real.cost(train.inputs))
        if surrogate is None:
            return cls.real(real, train)
        rng = np.random.default_rng([seed, _STREAM])
        chosen, stands_for = drawn(chances, most_rows(surrogate), rng)
        if real.task.top_share is not None:  # the cut must stay where it is among all the rows
            selected = np.clip(real.task.decide(train.reference)[chosen].sum(), 1, len(chosen))
            surrogate.task = replace(real.task, top_share=float(selected / len(chosen)))
        linearised = Split(surrogate.linearise(train, chosen), train.labels[chosen])
        rows = surrogate.evaluator.load(linearised, "train")
        # With these weights, a mean over the chosen rows estimates the mean over all.
        weights = train.weights[chosen] * stands_for * len(chosen) / len(train)
        return cls(surrogate, replace(rows, weights=weights), chosen, stands_for)

    @classmethod
    def real(cls, knobs: Knobs, train: Rows) -> Self:
        """Return a guide on the model itself, with all the training rows."""
        return cls(knobs, train, np.arange(len(train)), np.ones(len(train)))

    def inputs_of(self, rows: Rows, chosen: np.ndarray, around: np.ndarray) -> Sequence[np.ndarray]:
        """Return the `chosen` ones of the real model's `rows`, as `knobs` take them.

        In a linear surrogate, each is exact at its own one of the modulations `around`.
        """
        if isinstance(self.knobs, LinearSurrogate):
            return self.knobs.linearise(rows, chosen, around)
        return [array[chosen] for array in rows.inputs]


def surrogate_for(real: Knobs, cost: Cost) -> LinearSurrogate | None:
    """Return the model's linear surrogate, or None if it saves too little.

    This goes by the count of operations and not by a clock, so that a seed repeats.
    """
    surrogate = LinearSurrogate(real, cost.largest_chunk)
    return surrogate if cost.operations >= LEAST_SAVING * surrogate.row_floats else None


def most_rows(surrogate: LinearSurrogate) -> int:
    """Return how many rows the linear surrogate may hold."""
    return int(np.clip(_MOST_FLOATS // surrogate.row_floats, *_ROWS))


def chances_by_uncertainty(knobs: Knobs, rows: Rows) -> np.ndarray:
    """Return each row's chance to be drawn, higher for uncertain rows, which carry most KL."""
    importance = np.sqrt(np.maximum(knobs.task.softness(rows.reference), 1e-12)) * rows.weights
    return (importance / importance.sum() + 1 / len(importance)) / 2


def drawn(
    chances: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw `count` distinct rows, and return them with how many rows each stands for.

    This is priority sampling (Duffield, Lund and Thorup, 2007), whose weighted sums are unbiased.
    """
    if count >= len(chances):
        return np.arange(len(chances)), np.ones(len(chances))
    priorities = chances / (1 - rng.random(len(chances)))
    order = np.argsort(-priorities, kind="stable")
    chosen = np.sort(order[:count])
    # A row stands for the highest priority that was left out, over its chance, or at least 1.
    return chosen, np.maximum(priorities[order[count]] / np.maximum(chances[chosen], 1e-300), 1)
