"""Count ambiguity and discrepancy one member at a time, so that memory stays that of one."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any, Self

import numpy as np

from diverse_tf.tasks.task import differing


class Dissent:
    """This tally counts how the members added so far depart from the `reference`'s decisions.

    With `groups`, a code from 0 for each row, every figure is an array with one value per group.
    """

    def __init__(self, reference: np.ndarray, groups: np.ndarray | None = None) -> None:
        self.reference = reference
        self._groups = groups
        self.against = np.zeros(len(reference), np.int64)  # members, for each row
        self.rows = self._count(np.ones(len(reference), bool))
        self._most_by_one = 0 * self.rows

    def add(self, decisions: np.ndarray) -> np.ndarray:
        """Count one more member, and return which rows it flips."""
        flips = differing(decisions, self.reference)
        self.against += flips
        self._most_by_one = np.maximum(self._most_by_one, self._count(flips))
        return flips

    def after(self, members: Iterable[np.ndarray]) -> Self:
        """Add each member's decisions, and return the tally itself."""
        for decisions in members:
            self.add(decisions)
        return self

    @property
    def contested(self) -> Any:
        """The number of rows that some member flips."""
        return self._count(self.against > 0)

    @property
    def ambiguity(self) -> Any:
        return self.contested / self.rows  # Eq. A.2

    @property
    def discrepancy(self) -> Any:
        return self._most_by_one / self.rows  # Eq. A.3

    def _count(self, chosen: np.ndarray) -> Any:
        if self._groups is None:
            return np.count_nonzero(chosen)
        return np.bincount(self._groups, chosen).astype(np.int64)


def differing_pairs(members: Iterable[np.ndarray]) -> np.ndarray:
    """Count, for each row, the ordered pairs of members that differ in any of its labels.

    `members` yields each one's decisions, (rows, labels).
    """
    # Pack a member's labels for a row into one value. Sorted, equal members then form runs.
    packed = np.array([np.packbits(decisions, axis=1) for decisions in members])
    ordered = np.sort(packed.view(f"V{packed.shape[2]}")[..., 0], axis=0)
    run_length, alike = np.ones((2, packed.shape[1]), np.int64)
    for before, after in pairwise(ordered):
        run_length = np.where(before == after, run_length + 1, 1)
        alike += 2 * run_length - 1  # which adds up to the square of each run's length
    return len(packed) ** 2 - alike
