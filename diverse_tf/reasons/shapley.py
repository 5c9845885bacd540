"""Each feature's Shapley value for a row's score. A feature that is left out takes its value in
one of the background rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.special import comb

from diverse_tf.reasons.cells import Cells, Columns, Predict, taken

ORDERS_FOR_AN_ERROR = 4  # of one row of the background: two, each with its reverse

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
        turns: if the values are sampled, when each feature is taken in each order.
    """

    others: np.ndarray
    keeps: np.ndarray
    weights: sparse.csr_array
    turns: np.ndarray | None = None

    @classmethod
    def of(cls, features: int, background: int, most_rows: int, seed: int) -> Self:
        """Return the exact design if it fits into so many mixed rows, and else a sampled one."""
        if background * 2 ** min(features, 32) <= most_rows:
            return cls.exact(features, background)
        orders = max(most_rows // (features + 1), 1)
        used = min(background, orders)
        each = max(orders // used // 2 * 2, 1)  # so that an order and its reverse share a row
        return cls.sampled(features, used, each, np.random.default_rng([seed, _STREAM]))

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
        return cls(others, keeps.reshape(-1, features), weights, turns)

    @property
    def is_exact(self) -> bool:
        return self.turns is None

    @property
    def rows_used(self) -> int:
        """How many of the background's first rows it takes."""
        return int(self.others[-1]) + 1

    def scores(
        self,
        predict: Predict,
        columns: Columns,
        cases: Cells,
        background: Cells,
        outputs: np.ndarray,
    ) -> Iterator[np.ndarray]:
        """Yield the scores of the mixed rows for some cases at a time, (models, cases, lines).

        A case's score is the output that it names.
        """
        rows = min(_PART_FLOATS // sum(array[:1].size for array in cases), _MOST_PART_ROWS)
        size = max(rows // len(self.keeps), 1)
        background = taken(background, slice(self.rows_used))
        for start in range(0, len(outputs), size):
            part = slice(start, start + size)
            some = taken(cases, part)
            case, line, places = self._distinct(columns.differing(some, background))
            others = taken(background, self.others[line])
            scores = predict(columns.mixed(taken(some, case), others, self.keeps[line]))
            yield scores.reshape(len(scores), len(case), -1)[:, places, outputs[part, None]]

    def values(self, scores: np.ndarray) -> np.ndarray:
        """Turn `scores`, (..., lines), into Shapley values, (..., features)."""
        values = scores.reshape(-1, len(self.keeps)).astype(float) @ self.weights.T
        return values.reshape(*scores.shape[:-1], -1)

    def steps(self, scores: np.ndarray) -> np.ndarray:
        """Return what each feature adds in each sampled order, (cases, orders, features).

        The Shapley values are their means.
        """
        assert self.turns is not None
        orders, features = self.turns.shape
        ahead = np.arange(orders)[:, None] * (features + 1) + self.turns
        return np.diff(scores).take(ahead, axis=1)

    def variances(self, steps: np.ndarray) -> np.ndarray:
        """Return the sampling variance of the mean of these `steps`, (cases, features)."""
        cases, orders, features = steps.shape
        if orders < ORDERS_FOR_AN_ERROR * self.rows_used:
            return steps.var(axis=1, ddof=1, dtype=float) / orders
        # Every row of the background is used, so only the draw of each row's orders is chance.
        pairs = steps.reshape(cases, self.rows_used, -1, 2, features)
        draws = (pairs[:, :, :, 0] + pairs[:, :, :, 1]) / 2
        return draws.var(axis=2, ddof=1).mean(axis=1, dtype=float) / (orders / 2)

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
