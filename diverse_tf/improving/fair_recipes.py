"""Make the recipes that retrain an estimator toward the best group-blind rule.

A *teacher* of boosted trees estimates each training row's chance of the positive label, and of each
group. `blind_rule` turns those into soft labels, which a clone of the user's model then learns.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError
from diverse_tf.improving import blind_rule
from diverse_tf.improving.group_inputs import GroupInputs, table_columns
from diverse_tf.models.estimators.clone_fit import Labelled
from diverse_tf.models.estimators.soft_labels import SoftLabelFit, held_out_chances

_MOST_FEATURES = 500
_MOST_CATEGORIES = 250
_CLEARLY_LOWER = 0.97  # of a log loss
_STREAM = 22


class Cell(NamedTuple):
    """Names the rows behind one rate.

    Attributes:
        groups: pairs of a group column's number and a code, all of which a row must have.
        among: the label that they must have too, as in `Rate`.
        comparison: a number that it shares with the cells that it is compared with.
        lag: by how much earlier refits' rate there has fallen short of the rule's.
    """

    groups: tuple[tuple[int, int], ...]
    among: bool | None
    comparison: int
    lag: float = 0.0


@dataclass(frozen=True, eq=False)
class Teacher:
    """Estimates chances on any part of the training rows, from that part alone, and keeps them.

    Attributes:
        features: the inputs as numbers, without those that state a group.
        group_codes: each row's group in each group column, (columns, rows).
        halves: splits the rows in two, so that each is scored by a fit to the other half.
    """

    features: np.ndarray
    is_categorical: np.ndarray
    is_positive: np.ndarray
    group_codes: np.ndarray
    halves: np.ndarray
    _chances: dict[Any, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(
        cls, train: Split, is_positive: np.ndarray, group_codes: np.ndarray, inputs: GroupInputs
    ) -> Self:
        """Encode the training rows, or refuse inputs that are no table."""
        given = train.as_given.inputs
        columns = {}
        is_categorical = []
        if sum(array[:1].size for array in given) <= _MOST_FEATURES:
            for place, values in table_columns(given, slice(None)):
                if place not in inputs.all_places and (encoded := _encoded(values)):
                    columns[place] = encoded[0]
                    is_categorical.append(encoded[1])
        if not columns:
            raise DiverseError(
                f"Its inputs are no table of up to {_MOST_FEATURES} numbers or categories."
            )
        units = np.arange(len(train)) if train.clusters is None else pd.factorize(train.clusters)[0]
        order = np.random.default_rng([inputs.seed, _STREAM]).permutation(units.max() + 1)
        features = np.column_stack([*columns.values()])
        return cls(
            features, np.array(is_categorical), is_positive, group_codes, order[units] % 2 == 0
        )

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """Return the chance of the positive label for each of these training rows."""
        return self._chance_of(self.is_positive, rows)

    def cells(self, cells: Sequence[Cell], rows: np.ndarray) -> blind_rule.Cells:
        """Return who is in each cell, and the chance of that as a product over its conditions."""
        members = np.ones((len(cells), len(rows)), bool)
        chances = np.ones(members.shape)
        for index, cell in enumerate(cells):
            conditions = [self.group_codes[column] == code for column, code in cell.groups]
            if cell.among is not None:
                conditions.append(self.is_positive == cell.among)
            for holds in conditions:
                members[index] &= holds[rows]
                chances[index] *= self._chance_of(holds, rows)
        comparisons = np.array([cell.comparison for cell in cells])
        return blind_rule.Cells(members, chances, comparisons, np.array([c.lag for c in cells]))

    def _chance_of(self, holds: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return each row's chance that a condition `holds`. Its opposite shares the same fits."""
        if holds[0]:
            return 1 - self._chance_of(~holds, rows)
        key = hashlib.sha256(holds.tobytes() + rows.tobytes()).digest()
        if key not in self._chances:
            self._chances[key] = held_out_chances(
                self.features[rows], self.is_categorical, holds[rows], self.halves[rows]
            )
        return self._chances[key]


@dataclass(frozen=True, eq=False)
class TowardBlindRule:
    """Is the `fit` of a `Recipe`. Without `cells`, it leaves the labels as they are.

    Attributes:
        positive: the class that counts as being selected.
        selected, model_loss: the user's model's share of that decision, and its held-out log loss.
        threshold: the true probability of that class above which it decides so, if that is known.
        allowed_gap: what the rule may leave between the cells that are compared.
        width: that of the band in which scores are shifted, if the cut is at one half.
    """

    fit: SoftLabelFit
    teacher: Teacher
    positive: int
    selected: float
    model_loss: float
    threshold: float | None
    cells: Sequence[Cell] = ()
    allowed_gap: float = 0.0
    width: float = 0.0

    def __call__(self, train: Labelled, val: Any, seed: int) -> Any:
        if not self.cells:
            return self.fit(train, val, seed, None)
        rows = np.arange(len(train.whole.y)) if train.numbers is None else train.numbers
        labels = self.soft_labels(rows)
        return self.fit(train, val, seed, labels if self.positive else 1 - labels)

    def soft_labels(self, rows: np.ndarray) -> np.ndarray:
        """Return the share of the positive label that each of these training rows is to learn."""
        scores = self.teacher.scores(rows)
        labels = self.teacher.is_positive[rows]
        cut = self.threshold
        if cut is None:  # matching the rate stands in for a top k, or for class weights
            cut = float(np.quantile(scores, 1 - self.selected))
        cells = self.teacher.cells(self.cells, rows)
        shift = blind_rule.shifts(scores, cut, cells, self.allowed_gap)
        width = self.width * 2 * np.sqrt(max(cut * (1 - cut), 1e-6))
        targets = blind_rule.soft_targets(scores, cut, shift, width)
        # A learner that memorises its labels, as a forest does, is better off without them.
        teacher_loss = -np.log(np.where(labels, scores, 1 - scores).clip(1e-7)).mean()
        if self.fit.uses_weights and teacher_loss < _CLEARLY_LOWER * self.model_loss:
            return targets
        return blind_rule.moved_labels(labels, scores, targets)


def _encoded(values: np.ndarray) -> tuple[np.ndarray, bool] | None:
    """Return a column as numbers, and whether those are categories. Free text gives None."""
    if values.dtype.kind in "biuf":
        numbers = values.astype(np.float64)
        return np.where(np.isfinite(numbers), numbers, np.nan), False
    cells = pd.Series(values, dtype=object)
    if pd.api.types.infer_dtype(cells) in ("integer", "floating", "mixed-integer-float"):
        return _encoded(pd.to_numeric(cells.where(cells.notna(), np.nan)).to_numpy(float))
    codes, categories = pd.factorize(cells.map(str))
    return (codes.astype(np.float64), True) if len(categories) <= _MOST_CATEGORIES else None
