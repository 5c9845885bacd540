"""Measure how far members' losses rise on each row when a feature is shuffled."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from diverse_tf.data.splits import Split
from diverse_tf.data.weights import normalised
from diverse_tf.models.rows import RowLosses
from diverse_tf.ranking.features import permuted

InputsOf = Callable[[Sequence[np.ndarray]], tuple[np.ndarray, ...]]

_ROUNDINGS = 16


class Rises:
    """Measure the rises of the loss on demand, for some members and features.

    `shape` is (members, features, rows), and `measured` counts the cells asked for so far.
    """

    def __init__(
        self,
        losses: RowLosses,
        members: np.ndarray,
        features: Sequence[list[int]],
        rows: Split,
        donors: np.ndarray,
        inputs_of: InputsOf,
    ) -> None:
        """Measure the losses before any shuffle, which takes one pass of every member.

        Args:
            losses: gives each row's loss for the members with some numbers, (members, rows).
            members: the numbers of the members to measure. The methods take positions among these.
            features: each feature's flat columns, counted across the inputs of `rows`.
            rows: the rows in the user's own columns, ahead of any preprocess.
            donors: for each row, the row from which it takes a shuffled feature's values.
            inputs_of: makes the model's inputs from the user's columns.
        """
        self.shape = (len(members), len(features), len(rows))
        self.measured = 0
        self._losses = losses
        self._members = members
        self._labels = np.asarray(rows.labels)
        self._shuffled = lambda feature: inputs_of(permuted(rows.inputs, features[feature], donors))
        self._weights = normalised(rows.weights, len(rows))
        self._before = losses(Split(inputs_of(rows.inputs), self._labels), members)
        self._median_loss = np.median(self._before, axis=1, keepdims=True)

    def of(self, members: np.ndarray, feature: int) -> np.ndarray:
        """Return the weighted rises when `feature` is shuffled, (members, rows)."""
        return self._on(members, self._shuffled(feature), slice(None))

    def of_samples(self, members: np.ndarray, rows: Mapping[int, np.ndarray]) -> list[np.ndarray]:
        """Return the weighted rises for several features, each on its own sample of the rows.

        `rows` maps a feature to the positions of its sample. The result has a (members, sample)
        array for each. The samples are joined into one pass, unless their inputs differ in shape.
        """
        # A preprocess sees all the rows, since it may make other columns of a few.
        parts = [
            [array[sample] for array in self._shuffled(feature)] for feature, sample in rows.items()
        ]
        if len({tuple(array.shape[1:] for array in part) for part in parts}) > 1:  # padded texts
            return [
                self._on(members, part, sample)
                for part, sample in zip(parts, rows.values(), strict=True)
            ]
        inputs = [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
        rises = self._on(members, inputs, np.concatenate([*rows.values()]))
        return np.split(rises, np.cumsum([*map(len, rows.values())])[:-1], axis=1)

    def _on(self, members: np.ndarray, inputs: Sequence[np.ndarray], rows: Any) -> np.ndarray:
        """Return the weighted rises on the shuffled `inputs`, and add their count to `measured`.

        `rows` says which of the original rows the inputs stand for.
        """
        after = self._losses(Split(tuple(inputs), self._labels[rows]), self._members[members])
        rises = after - self._before[members][:, rows]
        # A row may round otherwise at another place in a batch, which must not break ties.
        rises[np.abs(rises) < _ROUNDINGS * np.spacing(after + self._median_loss[members])] = 0
        rises *= self._weights[rows]
        self.measured += rises.size
        return rises
