"""How far members' losses rise on each row when a feature is shuffled."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from diverse_tf.data.splits import Split
from diverse_tf.data.weights import normalised
from diverse_tf.ranking.features import permuted
from diverse_tf.sets.members import RowLosses

InputsOf = Callable[[Sequence[np.ndarray]], tuple[np.ndarray, ...]]

_ROUNDINGS = 16


class Rises:
    """`shape` is (members, features, rows), and `measured` counts the cells asked for so far."""

    def __init__(
        self,
        losses: RowLosses,
        members: np.ndarray,
        features: Sequence[list[int]],
        rows: Split,
        donors: np.ndarray,
        inputs_of: InputsOf,
    ) -> None:
        """`inputs_of` makes the model's inputs of the real columns, which `rows` holds."""
        self.shape, self.measured = (len(members), len(features), len(rows)), 0
        self._losses, self._members, self._labels = losses, members, np.asarray(rows.labels)
        self._shuffled = lambda at: inputs_of(permuted(rows.inputs, features[at], donors))
        self._weights = normalised(rows.weights, len(rows))
        self._before = losses(Split(inputs_of(rows.inputs), self._labels), members)
        self._usual = np.median(self._before, axis=1, keepdims=True)

    def of(self, members: np.ndarray, rows: Mapping[int, np.ndarray]) -> list[np.ndarray]:
        """(members, rows) for each feature's own `rows`, weighted. They make one pass together."""
        # A preprocess sees all the rows, since it may make other columns of a few.
        parts = [[array[own] for array in self._shuffled(at)] for at, own in rows.items()]
        inputs = tuple(map(np.concatenate, zip(*parts, strict=True)))
        places = np.concatenate([*rows.values()])
        after = self._losses(Split(inputs, self._labels[places]), self._members[members])
        rises = after - self._before[np.ix_(members, places)]
        # A row may round otherwise at another place in a batch, which must not break ties.
        rises[np.abs(rises) < _ROUNDINGS * np.spacing(after + self._usual[members])] = 0
        rises *= self._weights[places]
        self.measured += rises.size
        ends = np.cumsum([len(own) for own in rows.values()])
        return np.split(rises, ends[:-1], axis=1)


def evenly_spaced(members: int, most: int) -> np.ndarray:
    return np.linspace(0, members - 1, min(members, most)).round().astype(int)
