"""Define the figures that `improve` aims at and reports.

Each is made of rates, so that two models can be compared row by row. Every row has weight 1.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from diverse_tf.analysis.clusters import design_effect
from diverse_tf.analysis.differences import LEVEL
from diverse_tf.data.annotations import SMALL
from diverse_tf.sets.rates import (
    ACCURACY,
    ERROR_RATE,
    FALSE_POSITIVE_RATE,
    SELECTION_RATE,
    TRUE_POSITIVE_RATE,
    Rate,
)

CHURN, NEGATIVE_FLIPS, STABILITY = "churn", "negative_flips", "stability"
OF_THE_PREVIOUS = (CHURN, NEGATIVE_FLIPS)

_DRAWS = 2000
_PRIOR = 0.5  # Jeffreys's, so that a change that no row showed is not thought impossible
_STREAM = 11


class Cases(NamedTuple):
    """Cases hold what is known about the rows of a split.

    `groups` are codes from 0, or -1 for a row that counts in no group. Of two decisions, `positive`
    is the one that counts as being selected; with more it is None.
    """

    rows: int
    positive: int | None
    truth: np.ndarray | None = None
    previous: np.ndarray | None = None
    groups: np.ndarray | None = None
    clusters: np.ndarray | None = None


@dataclass(frozen=True)
class Figure:
    """A figure is a rate of some kind of decision, over all rows or across groups.

    Attributes:
        words: the figure's name in a sentence.
        rates: the rates that it is made of, which count one kind of decision on different rows.
            The figure is taken for each on its own, and the larger one is kept.
        across: "gap" for the highest group's rate less the lowest's, or "worst" for the highest.
        comparison: `CHURN`, `NEGATIVE_FLIPS` or `STABILITY` for a figure that compares models
            with each other. Such a figure has no `rates`, and is taken over all rows.
    """

    words: str
    rates: tuple[Rate, ...] = ()
    across: str | None = None
    comparison: str | None = None

    @property
    def counts(self) -> str | None:
        """Return the kind of decision that the figure's rates count, if it has any."""
        return self.rates[0].counts if self.rates else None

    @property
    def among(self) -> tuple[bool, ...]:
        """Return, for each rate that is over one true class, whether that is the positive one."""
        return tuple(rate.among for rate in self.rates if rate.among is not None)

    @property
    def needs_labels(self) -> bool:
        """Say whether the figure depends on the right decisions."""
        return self.comparison == NEGATIVE_FLIPS or any(rate.needs_labels for rate in self.rates)

    def on(self, cases: Cases, like: "Rates | None" = None) -> "Rates | None":
        """Return the figure's rates on `cases`, or None where it is not defined.

        The rows are sorted into cells, one for each group and *part*, where a part is one of the
        figure's `rates`. The cells that count are those that are not small, or those that count in
        `like`. A figure across groups needs two cells in each part.
        """
        groups = cases.groups if self.across else np.zeros(cases.rows, int)
        if groups is None or not self._is_defined(cases):
            return None
        rows_by_part = [rate.rows(cases.truth, cases.positive) for rate in self.rates]
        part_count = max(len(rows_by_part), 1)
        # A row's key encodes both its group and its part. A row in no part keeps -1.
        keys = np.full(cases.rows, -1)
        for part, rows in enumerate(rows_by_part or [slice(None)]):
            keys[rows] = part_count * groups[rows] + part
        cell_keys, cell_sizes = np.unique(keys[keys >= 0], return_counts=True)
        min_rows = SMALL if self.across else 0
        cell_keys = cell_keys[np.isin(cell_keys, like.keys) if like else cell_sizes >= min_rows]
        parts = cell_keys % part_count == np.arange(part_count)[:, None]
        if parts.sum(axis=1).min() < (2 if self.across else 1):
            return None
        cells = np.where(np.isin(keys, cell_keys), np.searchsorted(cell_keys, keys), -1)
        return Rates(self, cases, cell_keys, cells, parts)

    def _is_defined(self, cases: Cases) -> bool:
        """Return whether `cases` hold all that is needed to take the figure for one model."""
        if self.comparison == STABILITY:  # it takes several builds
            return False
        if self.comparison == CHURN:
            return cases.previous is not None
        if self.comparison == NEGATIVE_FLIPS:
            return cases.previous is not None and cases.truth is not None
        return all(rate.is_defined(cases.truth, cases.positive) for rate in self.rates)


GOALS = {
    STABILITY: Figure("churn between builds", comparison=STABILITY),
    "selection_gap": Figure("gap in selection rate", (SELECTION_RATE,), "gap"),
    "tpr_gap": Figure("gap in true positive rate", (TRUE_POSITIVE_RATE,), "gap"),
    "fpr_gap": Figure("gap in false positive rate", (FALSE_POSITIVE_RATE,), "gap"),
    "equalized_odds": Figure(
        "equalized odds gap", (TRUE_POSITIVE_RATE, FALSE_POSITIVE_RATE), "gap"
    ),
    "worst_group_error": Figure("worst group's error rate", (ERROR_RATE,), "worst"),
    CHURN: Figure("churn against the previous model", comparison=CHURN),
    NEGATIVE_FLIPS: Figure("share of negative flips", comparison=NEGATIVE_FLIPS),
}
OVERALL = {
    "accuracy": Figure("accuracy", (ACCURACY,)),
    "selection_rate": Figure("selection rate", (SELECTION_RATE,)),
}


class Paired(NamedTuple):
    """This compares two models' figures, with 95% intervals over the draw of the rows."""

    before: float
    before_low: float
    before_high: float
    after: float
    after_low: float
    after_high: float
    change: float
    change_low: float
    change_high: float
    change_error: float


@dataclass(frozen=True, eq=False)
class Rates:
    """Rates measure a figure on some rows. A *cell* is the rows behind one rate.

    Attributes:
        cases: what is known about the rows.
        keys: what each cell is, the same in every split.
        cells: each row's cell, or -1.
        parts: which cells belong to each of `figure.rates`, (parts, cells). A figure without
            rates has one part.
    """

    figure: Figure
    cases: Cases
    keys: np.ndarray
    cells: np.ndarray
    parts: np.ndarray

    @property
    def groups(self) -> np.ndarray:
        """The codes of the groups that count in every part."""
        codes, cells = np.unique(self.keys // len(self.parts), return_counts=True)
        return codes[cells == len(self.parts)]

    def hits(self, decisions: np.ndarray) -> np.ndarray:
        """Return whether each row's decision is of the kind that the figure counts."""
        cases = self.cases
        if self.figure.comparison == CHURN:
            return decisions != cases.previous
        if self.figure.comparison == NEGATIVE_FLIPS:
            was_right = cases.previous == cases.truth
            return was_right & (decisions != cases.truth)
        return self.figure.rates[0].hits(decisions, cases.truth, cases.positive)

    def totals(self, values: np.ndarray) -> np.ndarray:
        """Return the sum of `values` in each cell."""
        return np.bincount(self.cells + 1, values)[1:]

    def rates(self, decisions: np.ndarray) -> np.ndarray:
        """Return the share of hits in each cell."""
        return self.totals(self.hits(decisions)) / self.totals(np.ones(len(decisions)))

    def value(self, decisions: np.ndarray) -> float:
        """Return the figure for these decisions."""
        return float(self._figure_from(self.rates(decisions)))

    def paired(self, before: np.ndarray, after: np.ndarray, seed: int) -> Paired:
        """Return the figure under two models' decisions, and its change, each with a 95% interval.

        The intervals come from a Bayesian bootstrap of each cell's four kinds of row: a hit for
        neither model (0), only `after` (1), only `before` (2), or both (3).
        """
        kinds = 2 * self.hits(before) + self.hits(after)
        # The first four counts are those of the rows in no cell.
        counts = np.bincount(4 * (self.cells + 1) + kinds, minlength=4 * len(self.keys) + 4)
        counts = counts[4:].reshape(-1, 4)
        rng = np.random.default_rng([seed, _STREAM])
        # The draws go on the last axis, since NumPy reduces short ones slowly.
        drawn = rng.standard_gamma(counts + _PRIOR, (_DRAWS, *counts.shape)).T.copy()
        drawn /= drawn.sum(axis=0)
        figures = []
        draws = []
        for decisions, hit_kinds in ((before, [2, 3]), (after, [1, 3])):
            rates = counts[:, hit_kinds].sum(axis=1) / counts.sum(axis=1)
            shares = drawn[hit_kinds].sum(axis=0).T
            errors = shares - shares.mean(axis=0)
            # A gap errs by at most the gap of its rates' errors, even where it is near 0.
            value = self._figure_from(rates)
            half_width = np.quantile(np.abs(self._figure_from(errors)), 1 - LEVEL)
            half_width *= self._widening(self.hits(decisions))
            figures += [value, max(value - half_width, 0), min(value + half_width, 1)]
            draws.append(self._figure_from(rates + errors))
        # `figures` has the value, the low and the high end before, and then those three after.
        change = figures[3] - figures[0]
        changes = draws[1] - draws[0]
        # Stretch the draws around the change, by the factor that clusters call for.
        changes += (self._widening(1.0 * self.hits(after) - self.hits(before)) - 1) * (
            changes - change
        )
        low, high = np.quantile(changes, [LEVEL / 2, 1 - LEVEL / 2])
        figures += [change, min(low, change), max(high, change), changes.std()]
        return Paired(*map(float, figures))

    def gain_threshold(
        self, before: np.ndarray, candidates: Sequence[np.ndarray], seed: int, level: float = LEVEL
    ) -> float:
        """Return how many standard errors the best of several models gains with the chance `level`.

        Models that change the same rows count as nearly one comparison.

        `before` are the reference's decisions, and `candidates` each model's.
        """
        weights = np.where(self.cells >= 0, 1 / self.totals(np.ones(len(before)))[self.cells], 0)
        hits_before = 1.0 * self.hits(before)
        rng = np.random.default_rng([seed, _STREAM])
        moves = np.array([weights * (self.hits(after) - hits_before) for after in candidates])
        # Centred and of length 1, so that `moves @ moves.T` is the correlation of the models'
        # gains.
        moves -= moves.mean(axis=1, keepdims=True)
        moves /= np.maximum(np.linalg.norm(moves, axis=1, keepdims=True), 1e-30)
        errors = rng.multivariate_normal(np.zeros(len(moves)), moves @ moves.T, 10 * _DRAWS)
        return max(float(np.quantile(errors.max(axis=1), 1 - level)), float(ndtri(1 - level)))

    def _widening(self, values: np.ndarray) -> float:
        """Return the factor by which clusters widen the intervals of the cells' mean `values`."""
        if (clusters := self.cases.clusters) is None:
            return 1.0
        counts = self.cells >= 0
        return math.sqrt(design_effect(values[counts], clusters[counts], self.cells[counts]))

    def _figure_from(self, rates: np.ndarray) -> np.ndarray:
        """Return the figure from the cells' rates, which lie along the last axis."""
        reduce = np.ptp if self.figure.across == "gap" else np.max
        return np.max([reduce(rates[..., part], axis=-1) for part in self.parts], axis=0)
