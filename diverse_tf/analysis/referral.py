"""Measure what sending some cases to a person catches, for each share that might be sent."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

SHARES = np.arange(101) / 200


class Referrals(NamedTuple):
    """This describes the referred rows, with an array entry for each share.

    Attributes:
        levels: for each row, the index of the first share that refers it, or one past the last.
        lowest, highest: the extremes of the referred rows' scores.
        caught: by name, the sum of some weights over the referred rows.
    """

    levels: np.ndarray
    counts: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    caught: dict[str, np.ndarray]

    @classmethod
    def of(
        cls,
        priorities: np.ndarray,
        scores: np.ndarray,
        weights: Mapping[str, np.ndarray],
        shares: np.ndarray = SHARES,
    ) -> "Referrals":
        """Refer rows from the highest priority down, up to each of the rising `shares`.

        A limit cannot separate rows of equal priority, so those go together or not at all. `scores`
        are the model's, and give `lowest` and `highest`. Each of the `weights` has a number per
        row, such as 1 for an error, whose sum over the referred rows goes into `caught`.
        """
        order = np.argsort(-priorities, kind="stable")
        ordered = -priorities[order]
        # The 1e-6 keeps a whole number of rows from being rounded down.
        target_counts = (shares * len(order) + 1e-6).astype(int)
        # Stop before the first row that is left out, and before any that tie with it.
        counts = np.searchsorted(ordered, ordered[target_counts], "left")
        levels = np.empty(len(order), int)
        levels[order] = np.searchsorted(counts, np.arange(len(order)), "right")

        def at_each_share(running: np.ndarray, if_empty: float) -> np.ndarray:
            return np.append(if_empty, running)[counts]

        lowest = at_each_share(np.minimum.accumulate(scores[order]), np.nan)
        highest = at_each_share(np.maximum.accumulate(scores[order]), np.nan)
        caught = {
            name: at_each_share(np.cumsum(row_weights[order]), 0)
            for name, row_weights in weights.items()
        }
        return cls(levels, counts, lowest, highest, caught)
