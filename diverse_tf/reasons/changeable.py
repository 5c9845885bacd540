"""`changeable`: the columns that may move, and the values that each may take."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from diverse_tf.data.tables import key_of
from diverse_tf.errors import DiverseError, as_names, check_choice, listing
from diverse_tf.reasons.cells import Cells, Columns

_WAYS = {"up": 1, "down": -1}
_FORMS = "'up', 'down', (low, high), (low, high, 'up'), or a list of categories"


class Moves(NamedTuple):
    """The `values` that one case's column may have, its own at `own`, and each one's distance.
    Numbers are in their order."""

    values: np.ndarray
    own: int
    distances: np.ndarray
    is_ordered: bool


@dataclass(frozen=True, eq=False)
class Changeable:
    """It takes only values that some training row has. So whole numbers stay whole, codes stay
    known, and nothing leaves the range. A distance is in standard deviations, or 1 for a category.
    """

    values: np.ndarray
    scale: float | None
    way: int = 0

    @classmethod
    def of(cls, name: str, column: np.ndarray, told: Any) -> "Changeable":
        column = column[pd.notna(column)]
        if column.dtype.kind not in "biuf":
            return cls(_categories(name, pd.unique(column), told), None)
        values, scale = np.unique(column), float(column.std()) or 1.0
        parts = [*told] if isinstance(told, tuple | list) else [told] * (told is not None)
        way = _WAYS.get(parts.pop().strip().lower()) if parts and isinstance(parts[-1], str) else 0
        is_bound = (
            own is None or (isinstance(own, Real) and not np.isnan(float(own))) for own in parts
        )
        if way is None or len(parts) not in (0, 2) or not all(is_bound):
            raise DiverseError(f"For {name!r}, changeable takes {_FORMS}, not {told!r}.")
        for bound, side in zip(parts, (np.greater_equal, np.less_equal), strict=False):
            values = values if bound is None else values[side(values, bound)]
        if not len(values):
            raise DiverseError(f"No training row has a {name!r} within {told!r}.")
        return cls(values, scale, way)

    def moves(self, now: Any) -> Moves:
        if self.scale is None or pd.isna(now):
            others = self.values if pd.isna(now) else self.values[self.values != now]
            values = np.concatenate([np.array([now], None if self.scale else object), others])
            return Moves(values, 0, np.minimum(np.arange(len(values)), 1.0), False)
        allowed = self.values[self.way * (self.values - float(now)) >= 0]
        values = np.union1d(allowed, [now])
        distances = np.abs(values - float(now)) / self.scale
        return Moves(values, int(np.searchsorted(values, now)), distances, True)


def changeables(
    given: str | Iterable[str] | Mapping[str, Any],
    columns: Columns,
    train: Cells,
    fixed: Collection[str],
) -> dict[str, Changeable]:
    """The `fixed` columns are ids and groups."""
    told = given if isinstance(given, Mapping) else dict.fromkeys(as_names(given))
    if not columns.is_a_table or not told:
        raise DiverseError("changeable names one or more columns of a table.")
    known, found = {key_of(name): name for name in columns.names}, {}
    for typed, limits in told.items():
        if key_of(str(typed)) in map(key_of, fixed):
            raise DiverseError(f"{typed!r} is an id or a group, and those never change.")
        name = known.get(key_of(str(typed))) or check_choice(
            "column of the model", typed, columns.names
        )
        if len(coded := _one_hot_around(name, columns, train)) > 1:
            raise DiverseError(
                f"{listing(coded)} encode one category, so none can change alone. Run this again "
                "on the table as it was before that encoding, with --preprocess (preprocess=)."
            )
        found[name] = Changeable.of(name, columns.values(train, name), limits)
    return found


def _categories(name: str, known: np.ndarray, told: Any) -> np.ndarray:
    if told is None:
        return known
    wanted = [told] if isinstance(told, str) else [*told]
    return np.array(
        [check_choice(f"category of {name!r}", own, [*known]) for own in wanted], object
    )


def _one_hot_around(name: str, columns: Columns, train: Cells) -> list[str]:
    """The neighbouring columns of two values, of which each row has the higher in exactly one."""
    names, own = columns.names, columns.names.index(name)
    for first in range(own, -1, -1):
        total = 0
        for last in range(first, len(names)):
            values = columns.values(train, names[last])
            if values.dtype.kind not in "biuf" or len(np.unique(values)) > 2:
                if last <= own:
                    return [name]
                break
            total = total + (values > values.min())
            if np.max(total) > 1:
                break
            if last >= own and np.min(total) == 1:
                return names[first : last + 1]
    return [name]
