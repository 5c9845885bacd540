"""Estimate what one retraining is expected to change, with a confidence interval."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from diverse_tf.analysis.clusters import design_effect
from diverse_tf.analysis.differences import LEVEL


@dataclass(frozen=True, eq=False)
class Expectation:
    """An expectation holds the mean change of each group of rows, one array entry per group.

    Attributes:
        error_of_runs, error_of_rows: the standard errors that come of drawing each.
        is_share: whether it counts decisions, or else measures a quantity.
        design_effect: how many rows say as much as one would on its own.
    """

    mean: np.ndarray
    rows: np.ndarray
    runs: int
    error_of_runs: np.ndarray
    error_of_rows: np.ndarray
    is_share: bool
    design_effect: float

    @classmethod
    def of(cls, changes: np.ndarray, codes: np.ndarray, clusters: np.ndarray | None = None) -> Self:
        """Measure each group's mean change, and its standard errors.

        `changes` is (runs, rows): whether each run changes each decision, or by how much it moves
        each prediction. `codes` numbers each row's group from 0, and `clusters` its cluster.
        """
        runs = len(changes)
        rows = np.bincount(codes)
        is_share = changes.dtype == bool
        by_run = np.array([np.bincount(codes, run) / rows for run in changes])
        by_row = changes.mean(axis=0)
        effect = design_effect(by_row, clusters, codes)
        variance = pd.Series(by_row).groupby(codes).var(ddof=0).to_numpy()
        if is_share:
            # A group in which nothing changed is not known to be stable: count half a row more.
            variance = variance + 0.25 / rows
        error_of_runs = by_run.std(axis=0, ddof=1) / math.sqrt(runs)
        error_of_rows = np.sqrt(effect * variance / rows)
        return cls(by_run.mean(axis=0), rows, runs, error_of_runs, error_of_rows, is_share, effect)

    def margin_of_runs(self, level: float = LEVEL) -> np.ndarray:
        """Return the part of the interval's half-width that more runs would remove."""
        return stdtrit(self.runs - 1, 1 - level / 2) * self.error_of_runs

    def interval(self, level: float = LEVEL) -> tuple[np.ndarray, np.ndarray]:
        """Return each group's low and high ends, over the draws of the runs and of the rows.

        `level` is the chance of a miss, such as 0.05 for a 95% interval.
        """
        half_width = np.hypot(self.margin_of_runs(level), ndtri(1 - level / 2) * self.error_of_rows)
        low = np.maximum(self.mean - half_width, 0)
        high = self.mean + half_width
        if not self.is_share:
            return low, high
        # A few rows may all miss a change that is common, and their variance then shows nothing.
        # `unseen` is the highest rate that so many independent rows could plausibly all miss.
        unseen = 1 - (level / 2) ** (self.design_effect / self.rows)
        return np.minimum(low, self.mean * (1 - unseen)), np.clip(high, unseen, 1)
