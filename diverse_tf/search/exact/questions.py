"""Ask a linear model's exact set about rows and coefficients, in the terms of its task."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError
from diverse_tf.models.knobs import Knobs
from diverse_tf.models.linear_form import HasLinearForm, LinearForm
from diverse_tf.models.rows import Advance
from diverse_tf.search.exact.convex_set import ConvexSet
from diverse_tf.search.exact.losses import ConvexLoss, convex_loss
from diverse_tf.search.exact.surface import Surface

MOST_COEFFICIENTS = 500

_FLOATS_AT_ONCE = 2**22
_ROWS_BETWEEN_REPORTS = 512
_INSIDE = 1 - 1e-4  # of the way to the edge, so that an export's rounding keeps it in the set


def solvable_form(knobs: Knobs | None) -> tuple[LinearForm, ConvexLoss]:
    """Return the model as a linear form with its loss, or refuse a set that cannot be solved."""
    try:
        if knobs is None or not isinstance(knobs, HasLinearForm):
            raise DiverseError("it is not a linear model of scikit-learn or statsmodels")
        form = knobs.linear_form()
        if knobs.task.top_share is not None:
            raise DiverseError("under top_k a row's decision depends on all the other rows")
        if form.coefficients.size > MOST_COEFFICIENTS:
            raise DiverseError(
                f"it has {form.coefficients.size:,} coefficients, and the limit is "
                f"{MOST_COEFFICIENTS}"
            )
        return form, convex_loss(knobs.task, form.link)
    except DiverseError as cause:
        raise DiverseError(
            f"The method 'exact' cannot take this model: {cause}. Use --method aimed "
            "(method='aimed'), which gives a lower bound."
        ) from cause


class ExactSet:
    """Holds every choice of a linear model's coefficients that is within ε on the rows `val`.

    Rows are given as a `design` matrix, which `form.design` makes. A row's *rivals* are the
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

    def can_flip(self, design: np.ndarray) -> np.ndarray:
        """Return 1 for each row that some model in the set decides otherwise, and else 0."""
        verdicts = np.zeros(len(design))
        for rows in self._chunks(len(design), len(design)):
            for _, readings, targets in self._rivals(design[rows]):
                is_open = verdicts[rows] != 1
                reached = self._set.reaches(readings[is_open], targets[is_open])
                earlier = verdicts[rows[is_open]]
                verdicts[rows[is_open]] = np.where(reached == 0, earlier, reached)
        return verdicts

    def flip_costs(self, design: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the least rise of the loss, in ε's units, that flips each row, and its rival."""
        rivals, costs = [], []
        for rival, readings, targets in self._rivals(design):
            rivals.append(rival)
            costs.append(self._set.costs(readings, targets))
        cheapest = np.argmin(costs, axis=0), np.arange(len(design))
        return np.array(costs)[cheapest] / (self._unit or 1), np.array(rivals)[cheapest]

    def rows(self, design: np.ndarray, advance: Advance = lambda _: None) -> pd.DataFrame:
        """Return each row's lowest and highest score, and its `flip_cost` if there are decisions.

        Of several classes, the bounds are on the log-odds of the decided class against the next.
        """
        distinct, places = np.unique(design, axis=0, return_inverse=True)
        counts = np.bincount(places.ravel())
        tables = []
        for rows in self._chunks(len(distinct), _ROWS_BETWEEN_REPORTS):
            tables.append(pd.DataFrame(self._columns(distinct[rows])))
            advance(int(counts[rows].sum()))
        return pd.concat(tables).iloc[places.ravel()].reset_index(drop=True)

    def is_free(self, design: np.ndarray) -> np.ndarray:
        """Return whether each row's score can change while no validation row's does."""
        chunks = self._chunks(len(design), len(design))
        readings = (self._readings(np.ones((1, self._outputs)), design[rows]) for rows in chunks)
        return np.concatenate([*map(self._set.is_free, readings)])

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

    @property
    def _cut(self) -> float:
        threshold = self.task.threshold
        return self._loss.raw_score(0.5 if threshold is None else threshold)

    def _columns(self, design: np.ndarray) -> dict[str, np.ndarray]:
        if self._outputs > 1:
            name = "margin"
            readings = -self._toward(design, self._ranked_classes(design)[1])[0]
        else:
            name = "score"
            readings = design[:, None]
        cap = self._loss.saturation
        columns = {
            f"lowest_{name}": self._loss.prediction(-self._set.highest(-readings, cap)),
            f"highest_{name}": self._loss.prediction(self._set.highest(readings, cap)),
        }
        if self.task.decides:
            columns["flip_cost"], _ = self.flip_costs(design)
        return columns

    def _rivals(self, design: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield each row's nearest rival with what `_toward` gives for it, then the next."""
        is_binary = self._outputs == 1
        for rivals in (
            [1 - self.decisions(design)] if is_binary else self._ranked_classes(design)[1:]
        ):
            yield rivals, *self._toward(design, rivals)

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

    def _chunks(self, count: int, most: int) -> list[np.ndarray]:
        size = min(_FLOATS_AT_ONCE // self.form.coefficients.size, most)
        return np.split(np.arange(count), range(size, count, size))
