"""Read the option `changeable`: the columns that may move, and the values that each may take."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diverse_tf.data.tables import key_of
from diverse_tf.errors import DiverseError, as_names, check_choice, listing
from diverse_tf.reasons.cells import Cells, Columns

_DIRECTIONS = {"up": 1, "down": -1}
_FORMS = "'up', 'down', (low, high), (low, high, 'up'), or a list of categories"


class Moves(NamedTuple):
    """Lists the `values` that one case's column may take, and the `distances` to them.

    `own` is the index of the current value. Numbers are sorted.
    """

    values: np.ndarray
    own: int
    distances: np.ndarray
    is_ordered: bool


@dataclass(frozen=True, eq=False)
class Changeable:
    """Describes how one column may change.

    It takes only values that some training row has. So whole numbers stay whole, codes stay known,
    and nothing leaves the range. A distance is in standard deviations, or 1 for a category.
    """

    values: np.ndarray
    scale: float | None
    way: int = 0

    @classmethod
    def of(cls, name: str, column: np.ndarray, limits: Any) -> "Changeable":
        """Build it from a training column and the user's `limits`, or refuse those.

        For a column of numbers, `limits` are a direction, two bounds, or two bounds and then a
        direction; a bound of None is open. For any other column they are the categories that it may
        take. None allows every training value.
        """
        column = column[pd.notna(column)]
        if column.dtype.kind not in "biuf":
            return cls(_categories(name, pd.unique(column), limits), None)
        values = np.unique(column)
        scale = float(column.std()) or 1.0
        bounds = []
        if isinstance(limits, tuple | list):
            bounds = [*limits]
        elif limits is not None:
            bounds = [limits]
        direction: int | None = 0
        if bounds and isinstance(bounds[-1], str):
            direction = _DIRECTIONS.get(bounds.pop().strip().lower())
        are_bounds = (
            bound is None or (isinstance(bound, Real) and not np.isnan(float(bound)))
            for bound in bounds
        )
        if direction is None or len(bounds) not in (0, 2) or not all(are_bounds):
            raise DiverseError(f"For {name!r}, changeable takes {_FORMS}, not {limits!r}.")
        for bound, compare in zip(bounds, (np.greater_equal, np.less_equal), strict=False):
            if bound is not None:
                values = values[compare(values, bound)]
        if not len(values):
            raise DiverseError(f"No training row has a {name!r} within {limits!r}.")
        return cls(values, scale, direction)

    def moves(self, current: Any) -> Moves:
        """Return the moves that are open to a case with the `current` value, which may also stay.

        A category or a missing value may become any allowed value, at a distance of 1.
        """
        if self.scale is None or pd.isna(current):
            others = self.values if pd.isna(current) else self.values[self.values != current]
            values = np.concatenate([np.array([current], None if self.scale else object), others])
            return Moves(values, 0, np.minimum(np.arange(len(values)), 1.0), False)
        # `way` is 1 for only up and -1 for only down. At 0, every value passes.
        allowed = self.values[self.way * (self.values - float(current)) >= 0]
        values = np.union1d(allowed, [current])
        distances = np.abs(values - float(current)) / self.scale
        return Moves(values, int(np.searchsorted(values, current)), distances, True)


def changeables(
    changeable: str | Iterable[str] | Mapping[str, Any],
    columns: Columns,
    train: Cells,
    fixed: Collection[str],
) -> dict[str, Changeable]:
    """Return a `Changeable` for each column that the user names, by the column's name.

    `changeable` is a name, several, or a mapping from names to their limits. The values on offer
    come from the `train` rows. The `fixed` columns are ids and groups, and are refused, as is a
    column that is part of a one-hot encoding.
    """
    limits_by_name = (
        changeable if isinstance(changeable, Mapping) else dict.fromkeys(as_names(changeable))
    )
    if not columns.is_a_table or not limits_by_name:
        raise DiverseError("changeable names one or more columns of a table.")
    names_by_key = {key_of(name): name for name in columns.names}
    by_column = {}
    for typed, limits in limits_by_name.items():
        if key_of(str(typed)) in map(key_of, fixed):
            raise DiverseError(f"{typed!r} is an id or a group, and those never change.")
        name = names_by_key.get(key_of(str(typed))) or check_choice(
            "column of the model", typed, columns.names
        )
        one_hot = _one_hot_around(name, columns, train)
        if len(one_hot) > 1:
            raise DiverseError(
                f"{listing(one_hot)} encode one category, so none can change alone. Run this again "
                "on the table as it was before that encoding, with --preprocess (preprocess=)."
            )
        by_column[name] = Changeable.of(name, columns.values(train, name), limits)
    return by_column


def _categories(name: str, known: np.ndarray, limits: Any) -> np.ndarray:
    if limits is None:
        return known
    wanted = [limits] if isinstance(limits, str) else [*limits]
    return np.array(
        [check_choice(f"category of {name!r}", category, [*known]) for category in wanted], object
    )


def _one_hot_around(name: str, columns: Columns, train: Cells) -> list[str]:
    """Return the neighbouring columns that one-hot encode a category with `name`, or only `name`.

    Such columns have two values, and each row has the higher one in exactly one of them.
    """
    names = columns.names
    position = columns.names.index(name)
    # Try each run of columns, from `first` to `last`, that could include `name`.
    for first in range(position, -1, -1):
        hot_counts = 0
        for last in range(first, len(names)):
            values = columns.values(train, names[last])
            if values.dtype.kind not in "biuf" or len(np.unique(values)) > 2:
                if last <= position:
                    return [name]
                break
            hot_counts = hot_counts + (values > values.min())
            if np.max(hot_counts) > 1:
                break
            if last >= position and np.min(hot_counts) == 1:
                return names[first : last + 1]
    return [name]
