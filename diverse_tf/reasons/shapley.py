"""Each feature's Shapley value for a row's score. A feature that is left out takes its value in
one of the background rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import comb

from diverse_tf.reasons.cells import Cells, Columns, Predict, taken

_PART_FLOATS = 2**23
_MOST_PART_ROWS = 2**16
_STREAM = 15


@dataclass(frozen=True, eq=False)
class Design:
    """The values are a weighted sum of the scores of some mixed rows.

    Attributes:
        others: each one's row of the background.
        keeps: the features that it has of the case, (mixed rows, features).
        weights: (features, mixed rows).
    """

    others: np.ndarray
    keeps: np.ndarray
    weights: sparse.csr_array

    @classmethod
    def of(cls, features: int, background: int, most_rows: int, seed: int) -> Self:
        if background * 2 ** min(features, 32) <= most_rows:
            return cls.exact(features, background)
        orders = max(most_rows // (features + 1), 1)
        used = min(background, orders)
        return cls.sampled(features, used, orders // used, np.random.default_rng([seed, _STREAM]))

    @classmethod
    def exact(cls, features: int, background: int) -> Self:
        keeps = np.arange(2**features)[:, None] >> np.arange(features) & 1 > 0
        of_the_rest = keeps.sum(axis=1, keepdims=True) - keeps
        weights = np.where(keeps, 1, -1) / (features * comb(features - 1, of_the_rest) * background)
        others = np.arange(background).repeat(len(keeps))
        every = sparse.csr_array(np.tile(weights.T, background))
        return cls(others, np.tile(keeps, (background, 1)), every)

    @classmethod
    def sampled(cls, features: int, background: int, each: int, rng: np.random.Generator) -> Self:
        """`each` background row takes the case's features one by one, in so many orders. Every
        second order is the reverse of the last. A feature that is ignored gets exactly 0."""
        count = background * each
        turns = rng.permuted(np.tile(np.arange(features), (count, 1)), axis=1)
        turns[1::2] = features - 1 - turns[: count - 1 : 2]
        keeps = turns[:, None] < np.arange(features + 1)[:, None]
        ahead = (np.arange(count)[:, None] * (features + 1) + turns).ravel()
        places = np.tile(np.arange(features), 2 * count), np.concatenate([ahead + 1, ahead])
        weights = sparse.csr_array((np.repeat([1, -1], len(ahead)) / count, places))
        others = np.arange(background).repeat(each * (features + 1))
        return cls(others, keeps.reshape(-1, features), weights)

    def values(
        self,
        predict: Predict,
        columns: Columns,
        cases: Cells,
        background: Cells,
        outputs: np.ndarray,
    ) -> np.ndarray:
        """(cases, models, features), for the output that each case names."""
        rows = min(_PART_FLOATS // sum(array[:1].size for array in cases), _MOST_PART_ROWS)
        found, size = [], max(rows // len(self.keeps), 1)
        background = taken(background, slice(self.others.max() + 1))
        for start in range(0, len(outputs), size):
            own, some = outputs[part := slice(start, start + size)], taken(cases, part)
            case, line, places = self._distinct(columns.differing(some, background))
            others = taken(background, self.others[line])
            scores = predict(columns.mixed(taken(some, case), others, self.keeps[line]))
            scores = scores.reshape(len(scores), len(case), -1)[:, places, own[:, None]]
            values = scores.reshape(-1, len(self.keeps)).astype(float) @ self.weights.T
            found.append(values.reshape(len(scores), len(own), -1).swapaxes(0, 1))
        return np.concatenate(found)

    def _distinct(self, differs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Where a case and the background have a value in common, a mixed row is often the one
        before it, or the case itself. This gives the case and the line of each that has to be
        scored, and the place among those of every one, (cases, lines)."""
        differs, count = differs[:, self.others], len(differs)
        is_case = ~(differs & ~self.keeps).any(axis=2)
        is_new = (differs & (self.keeps != np.roll(self.keeps, 1, axis=0))).any(axis=2)
        is_new = (is_new | (np.diff(self.others, prepend=-1) != 0)) & ~is_case
        (case, line), whole = np.nonzero(is_new), np.argmax(self.keeps.all(axis=1))
        places = count + is_new.cumsum().reshape(is_new.shape) - 1
        places = np.where(is_case, np.arange(count)[:, None], places)
        return np.append(np.arange(count), case), np.append(np.full(count, whole), line), places
