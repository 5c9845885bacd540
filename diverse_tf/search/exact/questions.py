"""Ask a linear model's exact set about rows and coefficients, in the terms of its task."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from diverse_tf.data.splits import Split
from diverse_tf.models.knobs import Knobs
from diverse_tf.models.rows import Advance
from diverse_tf.models.threads import Threads, usable_cores
from diverse_tf.search.exact.convex_set import ConvexSet
from diverse_tf.search.exact.limits import solvable_form
from diverse_tf.search.exact.surface import Surface, distinct_rows

_FLOATS_AT_ONCE = 2**22
_ROWS_FOR_A_THREAD = 512
_INSIDE = 1 - 1e-4  # of the way to the edge, so that an export's rounding keeps it in the set
_ACROSS = 1 + 1e-4  # of the way to the cut, so that its rounding keeps the flip


class ExactSet:
    """Holds every choice of a linear model's coefficients that is within ε on the rows `val`.

    Rows are given as a `design` matrix, which `designs` makes. A row's *rivals* are the
    decisions that the model does not make for it.
    """

    def __init__(self, knobs: Knobs | None, val: Split, epsilon: float) -> None:
        self.form, self._loss = solvable_form(knobs)
        assert knobs is not None
        self.task = knobs.task
        design = self.form.design(val.inputs)
        labels = np.asarray(val.labels, int if self.task.shape else float)
        surface = Surface(self._loss, self.form.coefficients, design, labels, val.weights)
        self._unit = surface.reference_loss if self.task.has_relative_epsilon else 1.0
        self._set = ConvexSet(surface, epsilon * self._unit)
        self._outputs = len(self.form.coefficients)

    @property
    def least_rise(self) -> float:
        """The least validation loss of any coefficients less the model's, in ε's units."""
        return self._set.least_rise / (self._unit or 1)

    def designs(self, split: Split) -> Iterator[np.ndarray]:
        """Yield the design matrix of a split, in parts that are small enough for any question."""
        for rows in _chunks(len(split), _FLOATS_AT_ONCE // self.form.coefficients.size):
            yield self.form.design(split.take(rows).inputs)

    def can_flip(self, design: np.ndarray) -> np.ndarray:
        """Return 1 for each row that some model in the set decides otherwise, and else 0."""
        distinct, places = distinct_rows(design)
        design = design[distinct]
        verdicts = np.zeros(len(design))
        for rivals in self._rivals(design):
            is_open = verdicts != 1
            reached = self._set.reaches(*self._toward(design[is_open], rivals[is_open]))
            verdicts[is_open] = np.where(reached == 0, verdicts[is_open], reached)
        return verdicts[places]

    def flip_costs(self, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the least rise of the loss, in ε's units, that flips each row, and its rival."""
        cheapest_rivals, *others = self._rivals(design)
        least = self._set.costs(*self._toward(design, cheapest_rivals))
        for rivals in others:
            rows = np.flatnonzero(least > self._set.least_rise)  # else nothing can cost less
            costs = self._set.costs(*self._toward(design[rows], rivals[rows]), least[rows])
            cheaper = rows[costs < least[rows]]
            cheapest_rivals[cheaper] = rivals[cheaper]
            least[rows] = np.minimum(least[rows], costs)
        return least / (self._unit or 1), cheapest_rivals

    def rows(self, design: np.ndarray, advance: Advance = lambda _: None) -> pd.DataFrame:
        """Return each row's lowest and highest score, and its `flip_cost` if there are decisions.

        Of several classes, the score is the probability of the class that the model decides.
        """
        distinct, places = distinct_rows(design)
        counts = np.bincount(places)
        floats_for_a_row = self._outputs * self.form.coefficients.size
        chunks = _chunks(
            len(distinct), min(_ROWS_FOR_A_THREAD, _FLOATS_AT_ONCE // floats_for_a_row)
        )
        tables = []
        # BLAS would share out only the matrix products, which are half of the work.
        with Threads().pool(usable_cores()) as submit:
            jobs = [submit(self._columns, design[distinct[rows]]) for rows in chunks]
            for rows, job in zip(chunks, jobs, strict=True):
                tables.append(pd.DataFrame(job.result()))
                advance(int(counts[rows].sum()))
        return pd.concat(tables).iloc[places].reset_index(drop=True)

    def is_free(self, design: np.ndarray) -> np.ndarray:
        """Return whether each row's score can change while no validation row's does."""
        return self._set.is_free(self._readings(np.ones((1, self._outputs)), design))

    def coefficient_ranges(self) -> pd.DataFrame:
        """Return each coefficient with its range. Of several classes, it is less the first's."""
        coefficients = self.form.coefficients
        readings = np.eye(coefficients.size).reshape(-1, *coefficients.shape)
        columns: dict[str, Any] = {"term": np.tile(self.form.names, self._outputs)}
        if self._outputs > 1:
            columns["class"] = np.repeat(np.arange(self._outputs) + 1, coefficients.shape[1])
        columns["coefficient"] = coefficients.ravel()
        columns["lowest"] = -self._set.highest(-readings)
        columns["highest"] = self._set.highest(readings)
        return pd.DataFrame(columns)

    def decisions(self, design: np.ndarray) -> np.ndarray:
        """Return the model's own decision for each row."""
        if self._outputs > 1:
            return self._ranked_classes(design)[0]
        return (design @ self.form.coefficients[0] > self._cut).astype(int)

    def model_at_bound(self, row: np.ndarray, rival: int) -> Any:
        """Return the plain model in the set that takes a row of a design furthest to `rival`."""
        [reading], [target] = self._toward(row[None], np.array([rival]))
        cap = np.inf
        # A score without a bound goes as far past the cut as it was short of it.
        if np.isinf(self._set.highest(reading[None])[0]):
            cap = target + max(target - self._set.values(reading[None])[0], 1)
        return self.form.shifted(_INSIDE * self._set.highest_change(reading, cap))

    def cheapest_flipping_model(self, row: np.ndarray, rival: int) -> Any:
        """Return the plain model of least loss that decides `rival` for a row, within ε or not."""
        [reading], [target] = self._toward(row[None], np.array([rival]))
        [value] = self._set.values(reading[None])
        across = value + _ACROSS * (target - value)
        return self.form.shifted(self._set.cheapest_change(reading, across))

    @property
    def _cut(self) -> float:
        threshold = self.task.threshold
        return self._loss.raw_score(0.5 if threshold is None else threshold)

    def _columns(self, design: np.ndarray) -> dict[str, np.ndarray]:
        lowest, highest = self._score_bounds(design)
        columns = {"lowest_score": lowest, "highest_score": highest}
        if self.task.decides:
            columns["flip_cost"], _ = self.flip_costs(design)
        return columns

    def _score_bounds(self, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cap = self._loss.saturation
        if self._outputs > 1:
            leads = [self._toward(design, rivals)[0] for rivals in self._rivals(design)]
            lowest_odds, highest_odds = self._set.odds_range(np.stack(leads, axis=1), cap)
            return expit(-highest_odds), expit(-lowest_odds)
        readings = design[:, None]
        lowest = -self._set.highest(-readings, cap)
        highest = self._set.highest(readings, cap)
        return self._loss.prediction(lowest), self._loss.prediction(highest)

    def _rivals(self, design: np.ndarray) -> np.ndarray:
        """Return each row's rivals from the nearest on, as (rivals, rows)."""
        if self._outputs > 1:
            return self._ranked_classes(design)[1:]
        return 1 - self.decisions(design)[None]

    def _toward(self, design: np.ndarray, rivals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return readings that rise toward the rivals, and the values at which those win."""
        one_hot = np.eye(self._outputs + 1)[:, 1:]
        signs = one_hot[rivals] - one_hot[self.decisions(design)]
        targets = signs[:, 0] * self._cut if self._outputs == 1 else np.zeros(len(design))
        return self._readings(signs, design), targets

    def _readings(self, signs: np.ndarray, design: np.ndarray) -> np.ndarray:
        return signs[:, :, None] * design[:, None]

    def _ranked_classes(self, design: np.ndarray) -> np.ndarray:
        """Return each row's classes from the likeliest down, as (classes, rows)."""
        logits = np.insert(self.form.coefficients @ design.T, 0, 0, axis=0)
        return np.argsort(-logits, axis=0, kind="stable")


def _chunks(count: int, size: int) -> list[np.ndarray]:
    return np.split(np.arange(count), range(size, count, size))
