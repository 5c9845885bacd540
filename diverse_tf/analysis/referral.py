"""What sending some cases to a person catches, for each share that might be sent."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

SHARES = np.arange(101) / 200


class Referrals(NamedTuple):
    """Each array has an entry for each of the `SHARES`.

    Attributes:
        levels: for each row, the first of those at which it is referred, or one past the last.
        lowest, highest: of the scores of those referred.
        caught: by name, the sum of some weights over those referred.
    """

    levels: np.ndarray
    counts: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    caught: dict[str, np.ndarray]

    @classmethod
    def of(
        cls, priorities: np.ndarray, scores: np.ndarray, weights: Mapping[str, np.ndarray]
    ) -> "Referrals":
        """A limit cannot part rows of one priority, so those go together or not at all."""
        order = np.argsort(-priorities, kind="stable")
        ordered, wanted = -priorities[order], (SHARES * len(order) + 1e-6).astype(int)
        counts = np.searchsorted(ordered, ordered[wanted], "left")
        levels = np.empty(len(order), int)
        levels[order] = np.searchsorted(counts, np.arange(len(order)), "right")

        def at_each(running: np.ndarray, at_none: float) -> np.ndarray:
            return np.append(at_none, running)[counts]

        ends = (at_each(own.accumulate(scores[order]), np.nan) for own in (np.minimum, np.maximum))
        lowest, highest = ends
        caught = {name: at_each(np.cumsum(own[order]), 0) for name, own in weights.items()}
        return cls(levels, counts, lowest, highest, caught)
