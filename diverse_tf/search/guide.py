"""What a search steers in: the model itself, or its linear stand-in where that saves much."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from diverse_tf.models.knobs import Cost, Knobs
from diverse_tf.models.rows import Rows
from diverse_tf.models.stand_in import StandIn

# The stand-in finds less, so it must make a row this many times cheaper.
LEAST_SAVING = 20
_MOST_FLOATS = 2**26
_ROWS = (256, 4096)
_STREAM = 14


@dataclass(frozen=True, eq=False)
class Guide:
    """The `rows` that `knobs` know. They are the `chosen` ones of all the training rows, and each
    stands for `stands_for` of those."""

    knobs: Knobs
    rows: Rows
    chosen: np.ndarray
    stands_for: np.ndarray

    @classmethod
    def of(cls, real: Knobs, train: Rows, chances: np.ndarray, seed: int) -> Self:
        """If the stand-in cannot hold all the rows, it draws them by their `chances`."""
        stand_in = stand_in_for(real.in_precision(train.precision), real.cost(train.inputs))
        if stand_in is None:
            return cls.real(real, train)
        rng = np.random.default_rng([seed, _STREAM])
        chosen, stands_for = drawn(chances, most_rows(stand_in), rng)
        if real.task.top_share is not None:  # the cut must stay where it is among all the rows
            selected = np.clip(real.task.decide(train.reference)[chosen].sum(), 1, len(chosen))
            stand_in.task = replace(real.task, top_share=float(selected / len(chosen)))
        rows = stand_in.load(stand_in.lines(train, chosen), train.labels[chosen], "train")
        weights = train.weights[chosen] * stands_for * len(chosen) / len(train)
        return cls(stand_in, replace(rows, weights=weights), chosen, stands_for)

    @classmethod
    def real(cls, knobs: Knobs, train: Rows) -> Self:
        return cls(knobs, train, np.arange(len(train)), np.ones(len(train)))

    def inputs_of(self, rows: Rows, chosen: np.ndarray, around: np.ndarray) -> Sequence[np.ndarray]:
        """Other rows of the real model, as `knobs` take them: exact at a modulation each."""
        if isinstance(self.knobs, StandIn):
            return self.knobs.lines(rows, chosen, around)
        return [array[chosen] for array in rows.inputs]


def stand_in_for(real: Knobs, cost: Cost) -> StandIn | None:
    """By the arithmetic and not by a clock, so that a seed repeats."""
    stand_in = StandIn(real, cost.largest_chunk)
    return stand_in if cost.operations >= LEAST_SAVING * stand_in.row_floats else None


def most_rows(stand_in: StandIn) -> int:
    return int(np.clip(_MOST_FLOATS // stand_in.row_floats, *_ROWS))


def by_doubt(knobs: Knobs, rows: Rows) -> np.ndarray:
    """Chances to draw them. Doubtful rows carry most of the KL, so they come more often."""
    pull = np.sqrt(np.maximum(knobs.task.softness(rows.reference), 1e-12)) * rows.weights
    return (pull / pull.sum() + 1 / len(pull)) / 2


def drawn(
    chances: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """So many different rows, and how many each stands for: priority sampling (Duffield, Lund and
    Thorup, 2007), whose weighted sums are unbiased."""
    if count >= len(chances):
        return np.arange(len(chances)), np.ones(len(chances))
    priorities = chances / (1 - rng.random(len(chances)))
    order = np.argsort(-priorities, kind="stable")
    chosen = np.sort(order[:count])
    return chosen, np.maximum(priorities[order[count]] / np.maximum(chances[chosen], 1e-300), 1)
