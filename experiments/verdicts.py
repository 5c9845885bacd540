"""The rule by which the paper's claims are judged.

Two figures are compared in pairs: each seed gives one difference, on one reference model and the
same rows. The interval of the mean difference allows for the seeds and for the rows. Each of its
ends is a one-sided test at 5%, as in the usual test of equivalence.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

HOLDS, FAILS, EQUAL, OPEN = "Holds", "Does not hold", "No difference", "Not decided"

CONFIDENCE = 0.9
MARGIN = 0.1  # two figures are equal within this share of their mean
LEAST_SEEDS = 3
LEAST_TO_RULE_OUT = 10  # runs without a set, before "there is a set" is rejected
FOLDS = 20
MOST_SEEDS = 1000


@dataclass(frozen=True, eq=False)
class Side:
    """One side of a comparison is a figure for each seed.

    Attributes:
        values: the figures, indexed by seed.
        folds: for each seed, the figure with each fold of the rows left out.
        worst_variance: where no folds were kept, the most that the choice of rows can add.
        source: which runs the figures are from.
        costs: the CPU seconds of each run that one more seed needs, or NaN if they are unknown.
        is_lower_bound: whether the true figures may be higher, so that they can refute nothing.
    """

    name: str
    values: pd.Series
    folds: pd.DataFrame | None = None
    worst_variance: float = 0.0
    source: str = ""
    costs: Mapping[str, float] = field(default_factory=dict)
    is_lower_bound: bool = False

    def times(self, factor: float) -> "Side":
        """Return the side with every figure multiplied by `factor`."""
        return replace(
            self,
            name=f"{factor:g} times the figure for {self.name}",
            values=factor * self.values,
            folds=None if self.folds is None else factor * self.folds,
            worst_variance=factor**2 * self.worst_variance,
        )


class Spread(NamedTuple):
    """The variance of one seed's difference, and the variance that all seeds share by their rows.

    Only the first averages out over seeds.
    """

    seeds: float
    rows: float
    rows_freedom: float = math.inf

    def half_width(self, seeds: int) -> float:
        """Return half the interval of a mean over `seeds`, by Satterthwaite's t."""
        of_mean = self.seeds / seeds
        total = of_mean + self.rows
        if total == 0:
            return 0.0
        freedom = total**2 / (of_mean**2 / (seeds - 1) + self.rows**2 / self.rows_freedom or 1e-300)
        return float(stats.t.ppf((1 + CONFIDENCE) / 2, min(freedom, 1e6)) * math.sqrt(total))


@dataclass(frozen=True, eq=False)
class Above:
    """The claim that `high` lies above `low`. Either may be a fixed bound, which has no margin.

    Attributes:
        subject: the network and the metric.
        form: the format of a figure.
    """

    subject: str
    high: Side | float
    low: Side | float
    form: str = ".1%"

    @property
    def sides(self) -> list[Side]:
        return [side for side in (self.high, self.low) if isinstance(side, Side)]

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """The two figures of each seed that has both."""
        high, low = (s.values if isinstance(s, Side) else s for s in (self.high, self.low))
        return pd.DataFrame({"high": high, "low": low}).dropna()

    @property
    def seeds(self) -> int:
        return len(self.pairs)

    @property
    def difference(self) -> float:
        return float((self.pairs["high"] - self.pairs["low"]).mean())

    @property
    def margin(self) -> float:
        return MARGIN * abs(float(self.pairs.mean().mean())) if len(self.sides) == 2 else 0.0

    @cached_property
    def spread(self) -> Spread:
        of_seeds = float((self.pairs["high"] - self.pairs["low"]).var())
        folds = [s.folds.loc[self.pairs.index] for s in self.sides if s.folds is not None]
        if len(folds) < len(self.sides):
            return Spread(of_seeds, sum(side.worst_variance for side in self.sides))
        differences = folds[0] - folds[1] if len(folds) == 2 else folds[0]
        return Spread(of_seeds, shared_variance(differences.to_numpy()), differences.shape[1] - 1)

    @property
    def interval(self) -> tuple[float, float]:
        half = self.spread.half_width(self.seeds)
        return self.difference - half, self.difference + half

    @property
    def verdict(self) -> str:
        if self.seeds < LEAST_SEEDS:
            return OPEN
        return self._verdict_within(self.spread.half_width(self.seeds))

    def seeds_needed(self, *, with_more_rows: bool = False) -> int | None:
        """Return how many seeds in all would decide it, if the difference and its spread stay.

        It is None if `MOST_SEEDS` would not. `with_more_rows` takes the rows' part to be gone.
        """
        if self.seeds < 2:
            return LEAST_SEEDS
        spread = self.spread._replace(rows=0.0) if with_more_rows else self.spread
        counts = range(max(self.seeds, LEAST_SEEDS), MOST_SEEDS + 1)
        return next((n for n in counts if self._verdict_within(spread.half_width(n)) != OPEN), None)

    def _verdict_within(self, half_width: float) -> str:
        lower, upper = self.difference - half_width, self.difference + half_width
        if isinstance(self.high, Side) and self.high.is_lower_bound:
            return HOLDS if lower > 0 else OPEN
        if -self.margin < lower and upper < self.margin:
            return EQUAL
        if lower > 0:
            return HOLDS
        return FAILS if upper <= self.margin else OPEN


@dataclass(frozen=True, eq=False)
class Found:
    """The claim that every run, some run, or no run finds a set. One example can settle it.

    Attributes:
        members: the number of members in each run.
    """

    subject: str
    members: Side
    wanted: Literal["every", "some", "no"]

    @property
    def sides(self) -> list[Side]:
        return [self.members]

    @property
    def seeds(self) -> int:
        return len(self.members.values)

    @property
    def with_a_set(self) -> int:
        return int((self.members.values > 0).sum())

    @property
    def verdict(self) -> str:
        examples = self.seeds - self.with_a_set if self.wanted == "every" else self.with_a_set
        if examples:
            return HOLDS if self.wanted == "some" else FAILS
        if self.seeds < self.seeds_needed():
            return OPEN
        return FAILS if self.wanted == "some" else HOLDS

    def seeds_needed(self, *, with_more_rows: bool = False) -> int:
        """Return how many runs without an example decide it."""
        return LEAST_TO_RULE_OUT if self.wanted == "some" else LEAST_SEEDS


Part = Above | Found


def shared_variance(left_out: np.ndarray) -> float:
    """Return the variance that the choice of rows gives to all seeds alike.

    `left_out` is (seeds, folds). The result is the mean jackknife covariance of two different
    seeds. What the rows do to one seed alone is already in the variance between seeds.
    """
    seeds, folds = left_out.shape
    covariance = (folds - 1) * np.cov(left_out, bias=True)
    between = (covariance.sum() - np.trace(covariance)) / (seeds * (seeds - 1))
    return max(float(between), 0.0)


def verdict_of(parts: Iterable[Part]) -> str:
    """Return the verdict on a claim, which needs all its parts to hold."""
    verdicts = {part.verdict for part in parts} or {OPEN}
    return next(verdict for verdict in (FAILS, EQUAL, OPEN, HOLDS) if verdict in verdicts)
