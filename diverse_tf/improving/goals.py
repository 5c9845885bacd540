"""The figures that `improve` aims at and reports. Each is made of rates, so that two models can be
compared row by row. Rows count one each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from diverse_tf.analysis.differences import LEVEL
from diverse_tf.data.annotations import SMALL

CHURN, NEGATIVE_FLIPS, STABILITY = "churn", "negative_flips", "stability"
OF_THE_PREVIOUS = (CHURN, NEGATIVE_FLIPS)

_DRAWS = 2000
_PRIOR = 0.5  # Jeffreys's, so that a change that no row showed is not thought impossible
_STREAM = 11


class Cases(NamedTuple):
    """What is known of some rows. `groups` are codes from 0. Of two decisions, `positive` is the
    one that counts as being selected; with more it is None."""

    rows: int
    positive: int | None
    truth: np.ndarray | None = None
    previous: np.ndarray | None = None
    groups: np.ndarray | None = None


@dataclass(frozen=True)
class Figure:
    """
    Attributes:
        counts: the decisions that are "selected", "right", "wrong" or "changed"; that are "broken",
            which is wrong where the previous model was right; or that differ when "rebuilt".
        across: "gap" for the highest group's rate less the lowest's, or "worst" for the highest.
        among: the rows that count, each kind on its own: 1 for the truly positive ones, and 0 for
            the others. The larger figure is taken.
    """

    words: str
    counts: str
    across: str | None = None
    among: tuple[int, ...] = ()

    @property
    def needs_labels(self) -> bool:
        return bool(self.among) or self.counts in ("right", "wrong", "broken")

    def on(self, cases: Cases, like: "Rates | None" = None) -> "Rates | None":
        """None where it is not defined. The groups that count are those that are not small, or
        those that count in `like`."""
        nobody = np.zeros(cases.rows, int)
        negative = None if cases.positive is None else nobody + 1 - cases.positive
        bases = {"selected": negative, "changed": cases.previous}
        bases |= {"broken": None if cases.previous is None else cases.truth, "rebuilt": None}
        base, groups = bases.get(self.counts, cases.truth), cases.groups if self.across else nobody
        if base is None or groups is None or (self.needs_labels and cases.truth is None):
            return None
        is_positive = cases.truth == cases.positive
        classes = [is_positive == kind for kind in self.among] or [nobody == 0]
        keys = np.select(classes, [len(classes) * groups + k for k in range(len(classes))], -1)
        known, rows = np.unique(keys[keys >= 0], return_counts=True)
        known = known[np.isin(known, like.keys) if like else rows >= SMALL * bool(self.across)]
        parts = known % len(classes) == np.arange(len(classes))[:, None]
        if parts.sum(axis=1).min() < (2 if self.across else 1):
            return None
        cells = np.where(np.isin(keys, known), np.searchsorted(known, keys), -1)
        may_count = cases.previous == base if self.counts == "broken" else True
        return Rates(self, base, known, cells, parts, may_count)


GOALS = {
    STABILITY: Figure("churn between builds", "rebuilt"),
    "selection_gap": Figure("gap in selection rate", "selected", "gap"),
    "tpr_gap": Figure("gap in true positive rate", "selected", "gap", (1,)),
    "fpr_gap": Figure("gap in false positive rate", "selected", "gap", (0,)),
    "equalized_odds": Figure("equalized odds gap", "selected", "gap", (1, 0)),
    "worst_group_error": Figure("worst group's error rate", "wrong", "worst"),
    CHURN: Figure("churn against the previous model", "changed"),
    NEGATIVE_FLIPS: Figure("share of negative flips", "broken"),
}
OVERALL = {
    "accuracy": Figure("accuracy", "right"),
    "selection_rate": Figure("selection rate", "selected"),
}


class Paired(NamedTuple):
    """Two models' figures, with 95% intervals over the draw of the rows."""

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
    """A figure on some rows. A *cell* is the rows behind one rate.

    Attributes:
        base: the decision that each row's is compared with.
        keys: what each cell is, the same in every split.
        cells: each row's, or -1.
        parts: which cells belong to each of `figure.among`, (parts, cells).
        may_count: whether each row can be a hit at all.
    """

    figure: Figure
    base: np.ndarray
    keys: np.ndarray
    cells: np.ndarray
    parts: np.ndarray
    may_count: np.ndarray | bool = True

    @property
    def groups(self) -> np.ndarray:
        """The codes of those that count in every part."""
        codes, cells = np.unique(self.keys // len(self.parts), return_counts=True)
        return codes[cells == len(self.parts)]

    def hits(self, decisions: np.ndarray) -> np.ndarray:
        return ((decisions == self.base) == (self.figure.counts == "right")) & self.may_count

    def totals(self, values: np.ndarray) -> np.ndarray:
        """For each cell."""
        return np.bincount(self.cells + 1, values)[1:]

    def rates(self, decisions: np.ndarray) -> np.ndarray:
        return self.totals(self.hits(decisions)) / self.totals(np.ones(len(decisions)))

    def value(self, decisions: np.ndarray) -> float:
        return float(self._of(self.rates(decisions)))

    def paired(self, before: np.ndarray, after: np.ndarray, seed: int) -> Paired:
        """By a Bayesian bootstrap of each cell's four kinds of row."""
        kinds = 2 * self.hits(before) + self.hits(after)
        counts = np.array([self.totals(kinds == kind) for kind in range(4)]).T + _PRIOR
        drawn = np.random.default_rng([seed, _STREAM]).gamma(counts, size=(_DRAWS, *counts.shape))
        drawn /= drawn.sum(axis=2, keepdims=True)
        noise = drawn - drawn.mean(axis=0)
        figures, draws = [], []
        for decisions, hit in ((before, [2, 3]), (after, [1, 3])):
            rates, errors = self.rates(decisions), noise[..., hit].sum(axis=2)
            # A gap errs by at most the gap of its rates' errors, even where it is near 0.
            value, half = self._of(rates), np.quantile(np.abs(self._of(errors)), 1 - LEVEL)
            figures += [value, max(value - half, 0), min(value + half, 1)]
            draws.append(self._of(rates + errors))
        change, changes = figures[3] - figures[0], draws[1] - draws[0]
        low, high = np.quantile(changes, [LEVEL / 2, 1 - LEVEL / 2])
        figures += [change, min(low, change), max(high, change), changes.std()]
        return Paired(*map(float, figures))

    def bar(self, before: np.ndarray, afters: Sequence[np.ndarray], seed: int) -> float:
        """How many standard errors the best of several models gains by chance, once in twenty.
        Models that change the same rows are nearly one try."""
        weights = np.where(self.cells >= 0, 1 / self.totals(np.ones(len(before)))[self.cells], 0)
        own, rng = 1.0 * self.hits(before), np.random.default_rng([seed, _STREAM])
        moves = np.array([weights * (self.hits(after) - own) for after in afters])
        moves -= moves.mean(axis=1, keepdims=True)
        moves /= np.maximum(np.linalg.norm(moves, axis=1, keepdims=True), 1e-30)
        errors = rng.multivariate_normal(np.zeros(len(moves)), moves @ moves.T, 10 * _DRAWS)
        return max(float(np.quantile(errors.max(axis=1), 1 - LEVEL)), float(ndtri(1 - LEVEL)))

    def _of(self, rates: np.ndarray) -> np.ndarray:
        reduce = np.ptp if self.figure.across == "gap" else np.max
        return np.max([reduce(rates[..., part], axis=-1) for part in self.parts], axis=0)
