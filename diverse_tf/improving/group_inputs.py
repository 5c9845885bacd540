"""Find the inputs of a model that state a row's group, and measure their effect on its scores."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from diverse_tf.analysis.groups import Grouping
from diverse_tf.data.annotations import SMALL
from diverse_tf.data.prepared import Data
from diverse_tf.data.splits import Split, evenly_spaced
from diverse_tf.data.tables import key_of

# Which input, and which of its columns. An input with one axis is its own column 0.
Place = tuple[int, int]

_MOST_COLUMNS = 2000  # a wider input is a text or a signal, and no table
_SEARCHED_ROWS = 4000
_MEASURED_ROWS = 2000
NO_EFFECT = 1e-7  # on a score, which rounding may explain
_TOLERATED_LIFT = 0.1  # of the size of the user's model's effect
_STREAM = 21


class Effect(NamedTuple):
    """Holds how a model's scores differ from those that it gives with a group column shuffled.

    Attributes:
        size: the mean distance between the two.
        lifts: each group's mean difference times its share of the rows, (groups, outputs).
    """

    size: float
    lifts: np.ndarray

    def over(self, other: "Effect") -> float:
        """Return this effect's size as a multiple of the `other`'s."""
        return self.size / max(other.size, NO_EFFECT)

    def exceeds(self, other: "Effect") -> bool:
        """Tell whether it is larger than the `other`, or lifts groups further or the other way.

        A model that turns a penalty for a group into a bonus reads that group no less.
        """
        within = self.lifts.clip(np.minimum(other.lifts, 0), np.maximum(other.lifts, 0))
        beyond = np.abs(self.lifts - within).max(axis=1).sum()
        is_no_larger = self.size <= other.size + NO_EFFECT  # false for NaN
        return not is_no_larger or beyond > _TOLERATED_LIFT * other.size + NO_EFFECT


@dataclass(frozen=True, eq=False)
class GroupInputs:
    """Holds the `places` of the inputs that state each group column, by that column's name.

    A column that no input states is left out. With a `preprocess`, the places are among the columns
    that it is given.
    """

    data: Data
    places: Mapping[str, Sequence[Place]]
    val_codes: Mapping[str, np.ndarray]
    seed: int

    @classmethod
    def of(cls, data: Data, groupings: Mapping[str, Sequence[Grouping]], seed: int) -> Self:
        """Find the inputs that have a group column's name, or whose values spell its groups out.

        `groupings` are those of each split, which begin with the group columns.
        """
        train = data.splits["train"].as_given
        rows = evenly_spaced(len(train), _SEARCHED_ROWS)
        columns = dict(table_columns(train.inputs, rows))
        names = [*map(key_of, data.annotations.columns or ())]
        name_of = dict(zip(columns, names, strict=True)) if len(names) == len(columns) else {}
        places = {}
        val_codes = {}
        for number, name in enumerate(data.annotations.groups):
            codes = groupings["train"][number][1]
            val_codes[name] = groupings["val"][number][1]
            found = {
                place
                for place, values in columns.items()
                if name_of.get(place) == key_of(name) or _states(values, codes[rows])
            }
            if found:
                places[name] = sorted(_with_one_hot_siblings(found, columns))
        return cls(data, places, val_codes, seed)

    @property
    def all_places(self) -> set[Place]:
        """The places of all the group columns together."""
        return {place for places in self.places.values() for place in places}

    def shuffled(self, split: Split, name: str | None = None, draw: int = 0) -> Split:
        """Return the rows with one group column, or with all, taken from other rows at random."""
        order = np.random.default_rng([self.seed, _STREAM, draw]).permutation(len(split))
        arrays = [np.array(array) for array in split.as_given.inputs]
        for position, column in self.places[name] if name else self.all_places:
            table = arrays[position].reshape(len(split), -1)  # a view
            table[:, column] = table[order, column]
        inputs = self.data.inputs_of(arrays) if split.columns else tuple(arrays)
        return Split(inputs, split.labels, split.weights, clusters=split.clusters)

    def effects(self, predict: Callable[[Any], np.ndarray]) -> dict[str, list[Effect]]:
        """Return each group column's effect on each model, measured on the validation rows.

        `predict` maps inputs to the predictions of all the models.
        """
        val = self.data.splits["val"]
        rows = evenly_spaced(len(val), _MEASURED_ROWS)
        sample = val.take(rows)
        scores = predict(sample.inputs)

        def effect(name: str, real: np.ndarray, shuffled: np.ndarray) -> Effect:
            changes = pd.DataFrame(np.reshape(real - shuffled, (len(rows), -1)))
            lifts = changes.groupby(self.val_codes[name][rows]).sum().to_numpy() / len(rows)
            return Effect(float(self.data.task.distances(real, shuffled, np).mean()), lifts)

        return {
            name: [
                effect(name, *pair)
                for pair in zip(scores, predict(self.shuffled(sample, name).inputs), strict=True)
            ]
            for name in self.places
        }


def table_columns(inputs: Sequence[np.ndarray], rows: Any) -> Iterator[tuple[Place, np.ndarray]]:
    """Yield these `rows` of each column of the inputs that are tables, with its place."""
    for position, array in enumerate(inputs):
        if array.ndim <= 2 and array[:1].size <= _MOST_COLUMNS:
            part = array[rows]
            for column, values in enumerate(np.reshape(part, (len(part), -1)).T):
                yield (position, column), values


def _codes_of(values: np.ndarray) -> np.ndarray:
    # As text, since a cell may be a list or the like.
    cells = pd.Series(values).map(str) if values.dtype == object else values
    return pd.factorize(cells, use_na_sentinel=False)[0]


def _states(values: np.ndarray, groups: np.ndarray) -> bool:
    """Tell whether a column follows from the group, as a dummy does, or the group from the column.

    Columns with a few rows to each value prove nothing, since those would tell any group.
    """
    codes = _codes_of(values)
    value_count = codes.max() + 1
    group_count = len(np.unique(groups))
    if min(value_count, group_count) < 2 or SMALL * value_count > len(codes):
        return False
    pair_count = len(np.unique(groups * value_count + codes))
    return pair_count in (value_count, group_count)


def _with_one_hot_siblings(found: set[Place], columns: Mapping[Place, np.ndarray]) -> set[Place]:
    """Add the neighbouring dummies that belong to the same categorical column as those `found`.

    Where one race is set against the rest, the dummies of the other races state the group too.
    """

    def is_on(place: Place) -> np.ndarray | None:
        values = columns[place]
        is_dummy = values.dtype.kind in "biuf" and len(np.unique(values)) <= 2
        return (values > values.min()) if is_dummy else None

    places = list(columns)
    block = set(found)
    dummies = [rows for place in found if (rows := is_on(place)) is not None]
    if len(dummies) < len(found):
        return block
    is_covered = np.any(dummies, axis=0)
    first = places.index(min(found))
    for neighbours in (places[first + 1 :], places[:first][::-1]):
        for place in (place for place in neighbours if place not in found):
            rows = is_on(place)
            if rows is None or is_covered.all() or (rows & is_covered).any():
                break
            block.add(place)
            is_covered |= rows
    return block
