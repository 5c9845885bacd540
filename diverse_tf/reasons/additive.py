"""Approximate a model's log-odds, or its quantity, as a sum of one term for each column.

The sum is cheap, so its Shapley values are worked out against all the typical cases. The model
itself then has to be sampled only for what the sum misses.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import logit

from diverse_tf.data.splits import evenly_spaced
from diverse_tf.reasons.cells import Cells, Columns, Predict, taken
from diverse_tf.reasons.shapley import Design
from diverse_tf.tasks.numpy_ops import sigmoid

_ANCHORS = 8  # the typical cases in which a column's values are tried
_LEAST_VALUES, _MOST_VALUES = 16, 256
_LEAST_PROBABILITY = 1e-6
_LEAST_VOTE = 0.01
_SHARE_OF_ZEROS = 0.01
_PART_FLOATS = 2**23


@dataclass(frozen=True, eq=False)
class Additive:
    """Holds an additive approximation of one model.

    The rows of its arrays are the cases, followed by the background.

    Attributes:
        totals: the model's own log-odds or quantity, (rows, outputs).
        grids: for each column, its terms at some of its values, (values, outputs).
        places: where each row's value lies among those, (rows, columns). It may be between two.
    """

    cases: int
    is_probability: bool
    totals: np.ndarray
    grids: list[np.ndarray]
    places: np.ndarray

    @classmethod
    def of(
        cls,
        predict: Predict,
        columns: Columns,
        cases: Cells,
        background: Cells,
        is_probability: bool,
        most_rows: int,
    ) -> Self:
        """Fit it to the one model that `predict` runs, on about `most_rows` mixed rows.

        A column's term at some value is the model's mean total when that value is put into each of
        the first few background rows, the *anchors*. A total is the log-odds if the model's score
        `is_probability`, and else the score itself.
        """

        def scores_of(cells: Cells) -> np.ndarray:
            return predict(cells)[0].reshape(len(cells[0]), -1).astype(float)

        rows = [np.concatenate(pair) for pair in zip(cases, background, strict=True)]
        scores = scores_of(rows)
        link = _log_odds_like(scores) if is_probability else np.asarray
        anchors = min(_ANCHORS, len(background[0]))
        most_values = int(
            np.clip(most_rows // (anchors * len(columns)), _LEAST_VALUES, _MOST_VALUES)
        )
        # A source is a row that holds one of the values at which a column is tried.
        sources_by_column, places = zip(
            *(_grid(columns.values(rows, name), most_values) for name in columns.names), strict=True
        )
        counts = [len(source_rows) for source_rows in sources_by_column]
        sources = np.concatenate(sources_by_column)
        column = np.repeat(np.arange(len(columns)), counts)
        values_per_part = max(_PART_FLOATS // (anchors * len(columns)), 1)
        terms = []
        for start in range(0, len(sources), values_per_part):
            part = slice(start, start + values_per_part)
            values = taken(rows, sources[part].repeat(anchors))
            others = taken(background, np.tile(np.arange(anchors), len(sources[part])))
            keeps = column[part].repeat(anchors)[:, None] == np.arange(len(columns))
            totals = link(scores_of(columns.mixed(values, others, keeps)))
            terms.append(totals.reshape(-1, anchors, totals.shape[1]).mean(axis=1))
        grids = np.split(np.concatenate(terms), np.cumsum(counts)[:-1])
        return cls(len(cases[0]), is_probability, link(scores), grids, np.column_stack(places))

    def moves(self, part: slice, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return how each column moves the total from each background row to the cases in `part`.

        `outputs` has the explained output of each of those cases. Return the moves, (background,
        cases, columns), and the totals that they start from, (background, cases).

        What the moves miss of the model's own change is shared among them by size, so that both
        ends are the model's.
        """
        cases = np.arange(self.cases)[part]
        others = np.arange(self.cases, len(self.totals))[:, None]
        moves = self._terms(cases, outputs) - self._terms(others, outputs)
        starts = self.totals[others, outputs]
        residuals = self.totals[cases, outputs] - starts - moves.sum(axis=2)
        sizes = np.abs(moves)
        moves += sizes * (residuals / np.maximum(sizes.sum(axis=2), 1e-30))[..., None]
        return moves.astype(np.float32), starts.astype(np.float32)

    def scores(self, design: Design, moves: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """Return its scores of a design's mixed rows, (cases, lines), for these `moves`."""
        used = design.rows_used
        keeps = design.keeps.reshape(used, -1, design.keeps.shape[1]).astype(np.float32)
        # The cases lie last in memory, where the sums over lines and orders are quickest.
        totals = keeps @ moves[:used].swapaxes(1, 2) + starts[:used, None]
        scores = sigmoid(totals) if self.is_probability else totals
        return scores.reshape(-1, moves.shape[1]).T

    def _terms(self, rows: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Return each column's term for these `rows` and `outputs`, interpolated on its grid.

        The two broadcast together, and the columns make a last axis.
        """
        terms = []
        for grid, places in zip(self.grids, self.places.T, strict=True):
            below = places[rows].astype(int)
            above = np.minimum(below + 1, len(grid) - 1)
            low, high = grid[below, outputs], grid[above, outputs]
            terms.append(low + (places[rows] - below) * (high - low))
        return np.stack(terms, axis=-1)


def _log_odds_like(probabilities: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that turns a model's probabilities into finite log-odds.

    `probabilities` are a sample of the model's. If many are exactly 0, the function clips further
    from 0 and 1.
    """
    is_a_vote = np.mean(probabilities == 0) > _SHARE_OF_ZEROS  # as a forest's is
    least = _LEAST_VOTE if is_a_vote else _LEAST_PROBABILITY
    return lambda scores: logit(np.clip(scores, least, 1 - least))


def _grid(values: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Choose about `most` of a column's values, as the grid on which its term is measured.

    Return a row that has each chosen value, and every row's place on the grid. A number between two
    chosen ones gets a fractional place, and NaN and infinities get places of their own. A rare
    category takes the place of the commonest.
    """
    is_number = values.dtype.kind in "iuf"
    codes, distinct = pd.factorize(values, sort=is_number, use_na_sentinel=False)
    first_rows = np.unique(codes, return_index=True)[1]
    if len(distinct) <= most:
        return first_rows, codes.astype(float)
    if not is_number:
        by_count = np.argsort(-np.bincount(codes), kind="stable")
        ranks = np.argsort(by_count)
        return first_rows[by_count[:most]], np.where(ranks < most, ranks, 0)[codes].astype(float)
    is_finite = np.isfinite(distinct)
    finite, non_finite = np.flatnonzero(is_finite), np.flatnonzero(~is_finite)
    chosen = finite[evenly_spaced(len(finite), most)]
    places = np.empty(len(distinct))
    places[finite] = np.interp(distinct[finite], distinct[chosen], np.arange(len(chosen)))
    places[non_finite] = len(chosen) + np.arange(len(non_finite))
    return first_rows[np.append(chosen, non_finite)], places[codes]
