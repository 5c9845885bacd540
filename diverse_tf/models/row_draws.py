"""Draw the training rows that a refit gets. docs/reference/forecast.md has the method."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from diverse_tf.data.prepared import COPIES, Data
from diverse_tf.data.splits import Split
from diverse_tf.models.retrainer import Fold, Training
from diverse_tf.tasks import Classification

_CAREFUL_CLASS_ROWS = 10  # enough for each of ten inner folds
_MOST_COLUMNS = 1000
_FOLD_STREAM = 14
_MOST_LEVELS = 0.5  # of the rows. A column with more holds no categories.


def left_out_share(new_rows: float) -> float:
    """Return the share of rows to leave out, to move a model as far as these `new_rows` would.

    Replacing a share s adds 2s times a fit's variance. Keeping a share q adds 1 / q - 1 times it.
    """
    return 2 * new_rows / (1 + 2 * new_rows)


@dataclass(frozen=True, eq=False)
class RowDraw:
    """Draws among `count` training rows. The rows of a cluster stay or go together.

    Attributes:
        classes: each row's class, so that none is left out altogether.
        inputs: the arrays whose categories a careful draw keeps.
        has_copies: whether the rows of a cluster are copies, as oversampling makes them.
    """

    count: int
    clusters: np.ndarray | None = None
    classes: np.ndarray | None = None
    inputs: Sequence[np.ndarray] = ()
    has_copies: bool = False

    @classmethod
    def of(cls, data: Data, train: Split | None = None) -> Self:
        """Return the draw among the data's training rows, or among a part of them, `train`."""
        train = data.splits["train"] if train is None else train
        classes = train.labels if isinstance(data.task, Classification) else None
        has_copies = data.clustered_by == COPIES
        return cls(len(train), train.clusters, classes, train.as_given.inputs, has_copies)

    def rows(self, training: Training, number: int, is_careful: bool = False) -> np.ndarray | None:
        """Return the sorted rows of the refit with this number, or None for all the rows.

        The `training` says whether they are resampled or some are left out, and may confine them to
        another refit's rows or to those outside a fold. They have every class. If it `is_careful`,
        they also have every category of every column, and several rows of each class.
        """
        if training.fold and training.fold.follows_the_draw:
            drawn = self.rows(training._replace(fold=None), number, is_careful)
            return self._outside(training.fold, is_careful, drawn)
        within = None
        if training.within:
            outer, outer_number = training.within
            within = self.rows(outer._replace(fold=training.fold), outer_number, is_careful)
        elif training.fold:
            within = self._outside(training.fold, is_careful)
        if not training.changes_rows:
            return within
        pool = np.arange(self.count) if within is None else within
        # A unit is what stays or goes as a whole: a cluster, or else a single row.
        units = np.arange(len(pool))
        if self.clusters is not None:
            units = pd.factorize(self.clusters[pool])[0]
        count = units.max() + 1
        rng = training.stream(number)
        levels = [(codes[pool], least) for codes, least in self._levels(is_careful)]
        if training.resample:
            # A bootstrap. A unit that it missed is added once if a class or category needs it.
            times = np.bincount(rng.choice(count, count), minlength=count)
            times[_needed(units, times, times > 0, levels) & (times == 0)] = 1
        else:
            # Leave out the units of lowest priority, but none that a class or category needs.
            priority = rng.permutation(count)
            leaving = max(round(left_out_share(training.new_rows) * count), 1)
            is_needed = _needed(units, priority, priority >= leaving, levels)
            order = np.argsort(priority)
            times = np.ones(count, int)
            times[order[~is_needed[order]][:leaving]] = 0
        rows = np.repeat(pool, times[units])
        return (
            self._oversampled_anew(rows, rng) if self.has_copies and not training.resample else rows
        )

    def unknown_to(self, drawn: np.ndarray) -> np.ndarray:
        """Return the rows that have a category, in any column, which the `drawn` rows lack."""
        is_unknown = np.zeros(self.count, bool)
        for codes in self._categories:
            is_unknown |= np.bincount(codes[drawn], minlength=codes.max() + 1)[codes] == 0
        return np.flatnonzero(is_unknown)

    def _oversampled_anew(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return as many rows, with the copies in each class drawn again, as a retraining would.

        A class whose rows all have about as many copies was not oversampled at random, and stays.
        """
        assert self.clusters is not None
        classes = np.zeros(len(rows)) if self.classes is None else self.classes[rows]
        parts = []
        for of_a_class in (rows[classes == label] for label in np.unique(classes)):
            clusters = self.clusters[of_a_class]
            _, firsts, sizes = np.unique(clusters, return_index=True, return_counts=True)
            # Copies that are drawn at random have a variance as large as their mean.
            if sizes.var() > (sizes.mean() - 1) / 2:
                originals = of_a_class[firsts]
                parts += [originals, rng.choice(originals, len(of_a_class) - len(originals))]
            else:
                parts.append(of_a_class)
        return np.sort(np.concatenate(parts))

    def folds(self, count: int, seed: int) -> list[Fold]:
        """Deal whole clusters into `count` folds, so that each gets its share of each class."""
        units = np.arange(self.count) if self.clusters is None else pd.factorize(self.clusters)[0]
        _, first_rows = np.unique(units, return_index=True)
        order = np.random.default_rng([seed, _FOLD_STREAM]).permutation(len(first_rows))
        if self.classes is not None:
            order = order[np.argsort(self.classes[first_rows][order], kind="stable")]
        # Deal the units in turn, in that order. `argsort` gives each unit's place in it.
        fold_of_unit = np.argsort(order) % count
        return [Fold(np.flatnonzero(fold_of_unit[units] == fold)) for fold in range(count)]

    def _outside(self, fold: Fold, is_careful: bool, among: np.ndarray | None = None) -> np.ndarray:
        """Return the rows outside a fold, and one of the fold's for each class that only it has.

        If it `is_careful`, the same goes for each category of a column. They are taken from the
        rows `among`, or from all.
        """
        rows = np.arange(self.count) if among is None else among
        is_kept = ~np.isin(rows, fold.rows)
        for all_codes, _ in self._levels(is_careful):
            codes = all_codes[rows]
            levels, first_rows = np.unique(codes, return_index=True)
            is_kept[first_rows[~np.isin(levels, codes[is_kept])]] = True
        return rows[is_kept]

    def _levels(self, is_careful: bool) -> Iterator[tuple[np.ndarray, int]]:
        """Yield columns of codes, each with the number of rows that every code has to keep."""
        if self.classes is not None:
            yield self.classes, _CAREFUL_CLASS_ROWS if is_careful else 1
        for codes in self._categories if is_careful else ():
            yield codes, 1

    @cached_property
    def _categories(self) -> list[np.ndarray]:
        """The codes of each column that may hold categories. Numbers may stand for those too."""
        tables = [x for x in self.inputs if isinstance(x, np.ndarray) and x.ndim <= 2]
        columns = (column for x in tables for column in x.reshape(len(x), -1).T[:_MOST_COLUMNS])
        all_codes = (pd.factorize(column, use_na_sentinel=False)[0] for column in columns)
        return [codes for codes in all_codes if codes.max() < _MOST_LEVELS * len(codes)]


def _needed(
    units: np.ndarray,
    priority: np.ndarray,
    is_drawn: np.ndarray,
    levels: Sequence[tuple[np.ndarray, int]],
) -> np.ndarray:
    """Return which units must stay so that every class or category keeps enough rows.

    A unit is a cluster or a single row, and `units` has each row's. `priority`, `is_drawn` and the
    result are by unit. `levels` are columns of codes, each with the least rows that a code must
    keep. None is needed if the drawn units suffice. Otherwise those of highest priority for each
    code are.
    """
    is_needed = np.zeros(len(priority), bool)
    if all(_has_enough(codes, is_drawn[units], least) for codes, least in levels):
        return is_needed
    for codes, least in levels:
        ranks = pd.Series(priority[units]).groupby(codes).rank(method="first", ascending=False)
        is_needed[units[ranks <= least]] = True
    return is_needed


def _has_enough(codes: np.ndarray, is_kept: np.ndarray, least: int) -> bool:
    return bool((np.bincount(codes, is_kept) >= np.minimum(np.bincount(codes), least)).all())
