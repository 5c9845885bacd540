"""The one rule by which a claim is judged: do the ranges of the runs lie apart?"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

HOLDS, FAILS, OPEN = "Holds", "Does not hold", "Not decided at this scale"

LEAST_RUNS = 2


@dataclass(frozen=True)
class Side:
    """A figure in each of some runs, or a fixed bound if it has no `name`."""

    name: str
    values: Sequence[float]

    @classmethod
    def of(cls, name: str, values: ArrayLike) -> "Side":
        return cls(name, np.atleast_1d(np.asarray(values, float)).tolist())

    @classmethod
    def bound(cls, value: float) -> "Side":
        return cls("", [value])

    def shown(self, form: str) -> str:
        ends = dict.fromkeys(format(end(self.values), form) for end in (min, max) if self.values)
        return " ".join([self.name, " to ".join(ends) or "none"]).strip()


@dataclass(frozen=True)
class Above:
    """That every run of `high` lies above every run of `low`.

    Attributes:
        is_one_run_enough: for a figure that a seed hardly moves, such as a time.
    """

    high: Side
    low: Side
    form: str = ".1%"
    is_one_run_enough: bool = False

    @property
    def is_thin(self) -> bool:
        least = 1 if self.is_one_run_enough else LEAST_RUNS
        return any(len(side.values) < least for side in (self.high, self.low) if side.name)

    @property
    def verdict(self) -> str:
        if self.is_thin:
            return OPEN
        if min(self.high.values) > max(self.low.values):
            return HOLDS
        return FAILS if max(self.high.values) <= min(self.low.values) else OPEN

    def __str__(self) -> str:
        sign = {HOLDS: ">", FAILS: "≤", OPEN: "against"}[self.verdict]
        text = f"{self.high.shown(self.form)} {sign} {self.low.shown(self.form)}"
        return f"{text} (too few runs)" if self.is_thin else text


def verdict_of(parts: Iterable[Above]) -> str:
    """A claim is all its parts."""
    found = {part.verdict for part in parts} or {OPEN}
    return next(verdict for verdict in (FAILS, OPEN, HOLDS) if verdict in found)
