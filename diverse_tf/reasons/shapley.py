"""Compute each feature's Shapley value for a row's score.

A *case* is a row that is explained. A feature that is left out takes its value in one of the
background rows. A *line* is the position of a mixed row in a `Design`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import comb

from diverse_tf.reasons.cells import Cells, Columns, Predict, taken
from diverse_tf.reasons.repeats import Repeats

ORDERS_FOR_AN_ERROR = 4  # for each background row: two orders, each with its reverse

_PART_FLOATS = 2**23
_MOST_PART_ROWS = 2**16
_STREAM = 15


@dataclass(frozen=True, eq=False)
class Design:
    """Expresses the Shapley values as a weighted sum of the scores of some mixed rows.

    A mixed row takes some features from the case, and the rest from a background row.

    Attributes:
        others: the background row of each mixed row.
        keeps: which features each mixed row takes from the case, (mixed rows, features).
        weights: the weights of that sum, (features, mixed rows).
        turns: if the values are sampled, when each feature is taken in each order.
    """

    others: np.ndarray
    keeps: np.ndarray
    weights: sparse.csr_array
    turns: np.ndarray | None = None

    @classmethod
    def of(cls, features: int, background: int, most_rows: int, seed: int) -> Self:
        """Return the exact design if it fits into `most_rows` mixed rows, and else a sampled one.

        `features` and `background` are the numbers of features and of background rows. A sampled
        design uses only the first background rows if it cannot afford an order for each.
        """
        if background * 2 ** min(features, 32) <= most_rows:
            return cls.exact(features, background)
        # An order takes one mixed row to start from, and one more for each feature.
        orders = max(most_rows // (features + 1), 1)
        rows_used = min(background, orders)
        orders_per_row = max(
            orders // rows_used // 2 * 2, 1
        )  # so that an order and its reverse share a row
        return cls.sampled(
            features, rows_used, orders_per_row, np.random.default_rng([seed, _STREAM])
        )

    @classmethod
    def exact(cls, features: int, background: int) -> Self:
        """Return the design that pairs every subset of the features with every background row."""
        # The bits of each subset's number say which features it has.
        keeps = np.arange(2**features)[:, None] >> np.arange(features) & 1 > 0
        # Shapley's weight for a feature depends on how many other features the subset has.
        coalition_sizes = keeps.sum(axis=1, keepdims=True) - keeps
        weights = np.where(keeps, 1, -1) / (
            features * comb(features - 1, coalition_sizes) * background
        )
        others = np.arange(background).repeat(len(keeps))
        all_weights = sparse.csr_array(np.tile(weights.T, background))
        return cls(others, np.tile(keeps, (background, 1)), all_weights)

    @classmethod
    def sampled(
        cls, features: int, background: int, orders_per_row: int, rng: np.random.Generator
    ) -> Self:
        """Return a design in which each background row takes the case's features one by one.

        It does so in `orders_per_row` random orders, and every second order is the reverse of the
        one before. A feature that the model ignores gets exactly 0.
        """
        orders = background * orders_per_row
        turns = rng.permuted(np.tile(np.arange(features), (orders, 1)), axis=1)
        turns[1::2] = features - 1 - turns[: orders - 1 : 2]
        keeps = turns[:, None] < np.arange(features + 1)[:, None]
        # A feature's value is the mean over the orders of the score on the line where it is taken,
        # minus the score on the line before. So those two lines weigh +1 and -1.
        lines_before = (np.arange(orders)[:, None] * (features + 1) + turns).ravel()
        coordinates = (
            np.tile(np.arange(features), 2 * orders),
            np.concatenate([lines_before + 1, lines_before]),
        )
        weights = sparse.csr_array((np.repeat([1, -1], len(lines_before)) / orders, coordinates))
        others = np.arange(background).repeat(orders_per_row * (features + 1))
        return cls(others, keeps.reshape(-1, features), weights, turns)

    @property
    def is_exact(self) -> bool:
        return self.turns is None

    @property
    def rows_used(self) -> int:
        """The number of background rows that the design uses. They are the first ones."""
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

        `outputs` has, for each case, the column of the predictions that is its score. Mixed rows
        that repeat are predicted once, and the parts are sized to bound the memory.
        """
        rows_per_part = min(_PART_FLOATS // sum(array[:1].size for array in cases), _MOST_PART_ROWS)
        cases_per_part = max(rows_per_part // len(self.keeps), 1)
        background = taken(background, slice(self.rows_used))
        repeats = Repeats(columns, cases, background) if columns.is_a_table else None

        def predicted(case: np.ndarray, line: np.ndarray, rows: Any = slice(None)) -> np.ndarray:
            case, line = case[rows], line[rows]
            others = taken(background, self.others[line])
            return predict(columns.mixed(taken(cases, case), others, self.keeps[line]))

        for start in range(0, len(outputs), cases_per_part):
            part = slice(start, start + cases_per_part)
            differs = columns.differing(taken(cases, part), background)
            case, line, score_indices = self._distinct(differs)
            case += start
            if repeats:
                keys = repeats.keys(case, self.others[line], self.keeps[line])
                scores = repeats.predictions(keys, partial(predicted, case, line))
            else:
                scores = predicted(case, line)
            yield scores.reshape(len(scores), len(case), -1)[:, score_indices, outputs[part, None]]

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
        lines_before = np.arange(orders)[:, None] * (features + 1) + self.turns
        return np.moveaxis(np.diff(scores.T, axis=0)[lines_before], -1, 0)

    def variances(self, steps: np.ndarray) -> np.ndarray:
        """Return the sampling variance of the mean of these `steps`, (cases, features).

        With too few orders for each background row, all the orders count as independent draws.
        Otherwise a draw is an order together with its reverse.
        """
        cases, orders, features = steps.shape
        if orders < ORDERS_FOR_AN_ERROR * self.rows_used:
            return steps.var(axis=1, ddof=1, dtype=float) / orders
        # Every row of the background is used, so only the draw of each row's orders is chance.
        pairs = steps.reshape(cases, self.rows_used, -1, 2, features)
        draws = (pairs[:, :, :, 0] + pairs[:, :, :, 1]) / 2
        return draws.var(axis=2, ddof=1).mean(axis=1, dtype=float) / (orders / 2)

    def _distinct(self, differs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Find the mixed rows that have to be scored.

        Where a case and the background have a value in common, a mixed row often equals the one
        before it, or the case itself. `differs` is false for such values, and is (cases, background
        rows, features).

        Return the case and the line of each row to score, and every mixed row's index among those,
        (cases, lines). The first rows to score are the cases themselves.
        """
        count = len(differs)
        differs = differs[:, self.others]
        is_case = ~(differs & ~self.keeps).any(axis=2)
        # A line is new if it switches a feature that differs, or starts another background row.
        is_new = (differs & (self.keeps != np.roll(self.keeps, 1, axis=0))).any(axis=2)
        is_new = (is_new | (np.diff(self.others, prepend=-1) != 0)) & ~is_case
        case, line = np.nonzero(is_new)
        full_line = np.argmax(self.keeps.all(axis=1))
        score_indices = count + is_new.cumsum().reshape(is_new.shape) - 1
        score_indices = np.where(is_case, np.arange(count)[:, None], score_indices)
        return (
            np.append(np.arange(count), case),
            np.append(np.full(count, full_line), line),
            score_indices,
        )
