"""Rows as the engine holds them, and what it measures on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


class Scores(NamedTuple):
    """Means over rows, each of shape (candidates,). Only the loss is weighted.

    `loss_error` is the standard error of the loss minus the reference's, row by row. For a
    quantity, `tvd` is the mean absolute change.
    """

    loss: np.ndarray
    accuracy: np.ndarray
    tvd: np.ndarray
    disagreement: np.ndarray
    loss_error: np.ndarray

    def columns(self, split: str) -> dict[str, np.ndarray]:
        """For the candidate table."""
        return {f"{split}_{name}": column for name, column in self._asdict().items()}


class Targets(NamedTuple):
    labels: Any
    truth: Any
    weights: Any  # -1 marks padding
    reference: Any
    reference_classes: Any
    reference_losses: Any


@dataclass(frozen=True)
class Chunk:
    start: int
    targets: Targets
    hidden: Any  # None past the cache's budget: it is then recomputed once for each population


@dataclass(frozen=True)
class Rows:
    """A split that is ready to be evaluated, with the reference's results on it."""

    inputs: Sequence[np.ndarray]
    labels: np.ndarray
    weights: np.ndarray  # with a mean of 1
    mean_weight: float  # as they were given
    chunks: Sequence[Chunk]
    reference: np.ndarray
    loss: float
    accuracy: float
    loss_error: float  # the standard error of `loss`
    precision: str

    def __len__(self) -> int:
        return len(self.reference)
