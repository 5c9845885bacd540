"""This module holds the rows that variants of a model are run on, and what is measured on them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

# Arrays with one entry for each candidate. Those of one dimension join the candidate table.
Columns = dict[str, np.ndarray]


class Scores(NamedTuple):
    """Holds means over rows, each of shape (candidates,). Only the loss is weighted.

    `loss_error` is the standard error of the loss minus the reference's, row by row. For a
    quantity, `tvd` is the mean absolute change.
    """

    loss: np.ndarray
    accuracy: np.ndarray
    tvd: np.ndarray
    disagreement: np.ndarray
    loss_error: np.ndarray

    def columns(self, split: str) -> dict[str, np.ndarray]:
        """Return the scores as columns of the candidate table, prefixed with the split's name."""
        return {f"{split}_{name}": column for name, column in self._asdict().items()}


@dataclass(frozen=True)
class Rows:
    """Holds a split that is ready to be evaluated, with the reference's results on it."""

    inputs: Sequence[np.ndarray]
    labels: np.ndarray
    weights: np.ndarray  # with a mean of 1
    mean_weight: float  # of the weights as they were given
    reference: np.ndarray
    loss: float
    accuracy: float
    loss_error: float  # the standard error of `loss`
    precision: str
    chunks: Sequence[Any] = ()  # what an adapter keeps of them, such as tensors on a device
    name: str = ""
    decisions: np.ndarray | None = None  # the reference's, if it has a rule of its own

    def __len__(self) -> int:
        return len(self.reference)
