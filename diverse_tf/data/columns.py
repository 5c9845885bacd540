"""Which columns of a table feed which inputs of a model."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from diverse_tf.data.tables import Table, parse_numbers
from diverse_tf.errors import DiverseError, caveat, listing

_INDEX_NAMES = ("", "Unnamed: 0", "__index_level_0__")
_ID_NAME = re.compile(r"(^|[\W_])(?i:id|key|no|nr|number|index)$|[a-z]I[dD]$")
_LEAST_ID_ROWS = 20


@dataclass(frozen=True)
class Slot:
    """An input of the model. `width` is None if the model does not say."""

    name: str
    width: int | None
    is_text: bool


@dataclass(frozen=True)
class Feed:
    """The columns that make up one input."""

    columns: list[str]
    is_text: bool

    def read(self, table: Table) -> np.ndarray:
        if not self.is_text:
            return table.exact_numbers(self.columns)
        cells = table.only(self.columns).cells
        return cells.astype(object).fillna("").map(str).to_numpy(object)


@dataclass(frozen=True)
class ColumnRoles:
    """`taken` are the columns that are no features, and `groups` those that may be."""

    features: Sequence[Any] | None = None
    taken: Sequence[str] = ()
    groups: Sequence[str] = ()


def slots_of(nest: Any, specs: Sequence[Any]) -> list[Slot]:
    """For a Keras model's inputs, as it nests them and flat. Each has a name, shape and dtype."""
    by_key = isinstance(nest, dict) and len(nest) == len(specs)
    slots = []
    for name, spec in zip(sorted(nest) if by_key else [s.name for s in specs], specs, strict=True):
        sizes = [size or 0 for size in spec.shape[1:]]
        if sum(size != 1 for size in sizes) > 1:
            raise DiverseError(
                f"The model takes rows of shape {spec.shape[1:]}, which a table cannot give. "
                "Pass arrays, or an .npz file."
            )
        slots.append(Slot(name, math.prod(sizes) or None, spec.dtype == "string"))
    return slots


def shaped(arrays: Sequence[np.ndarray], specs: Sequence[Any]) -> list[np.ndarray]:
    """The feeds' (rows, columns) arrays, in the shapes of those inputs."""
    return [
        array.reshape(len(array), *(size or -1 for size in spec.shape[1:]))
        for array, spec in zip(arrays, specs, strict=True)
    ]


def free_columns(table: Table, roles: ColumnRoles) -> list[str]:
    """Those that may be features."""
    features, taken = roles.features, roles.taken
    free = [k for k in table.cells if table.repeats.get(k, k) not in (*taken, *_INDEX_NAMES)]
    free = [name for name in free if name not in taken]
    if features is not None:
        free = [table.find(name) for name in features]
        if clash := [name for name in free if name in taken or free.count(name) > 1]:
            raise DiverseError(f"The features name {listing(clash)} twice, or as target or id too.")
    return free


def choose_columns(slots: Sequence[Slot], table: Table, roles: ColumnRoles) -> list[Feed]:
    """An input of width 1 reads the column of its name; one other input takes a matrix."""
    features, free = roles.features, free_columns(table, roles)
    named = {slot: table.get(slot.name) for slot in slots if slot.width == 1}
    table.check_one_of(slot.name for slot in named)
    if len(slots) > 1 and (missing := [slot.name for slot, found in named.items() if not found]):
        raise DiverseError(
            f"{table.source} has no column for the model's input {listing(missing)}; "
            f"it has {listing(table.cells, 30)}."
        )
    others = [slot for slot in slots if not named.get(slot)]
    if len(others) > 1:
        raise DiverseError(
            f"The inputs {listing(slot.name for slot in others)} each take several columns, and a "
            "table does not say which. Pass arrays, or an .npz file."
        )
    free = [name for name in free if name not in named.values()]
    optional = roles.groups if features is None else ()
    return [
        Feed([name] if (name := named.get(s)) else _matrix(s, table, free, optional), s.is_text)
        for s in slots
    ]


def _matrix(slot: Slot, table: Table, free: list[str], groups: Sequence[str]) -> list[str]:
    """Group columns count only if the width needs them: all, or else those of the right kind."""
    fitting = [name for name in groups if slot.is_text or table.is_numeric(name)]
    for extra in ((), fitting):
        columns = [name for name in free if name not in groups or name in extra]
        if columns and slot.width in (None, len(columns)):
            break
    else:
        columns = [name for name in free if name not in groups]
        spare = [name for name in free if name in groups]
        besides = f", besides the groups {listing(spare)}" if spare else ""
        raise DiverseError(
            f"The model takes {slot.width} columns, but {table.source} offers {len(columns)}: "
            f"{listing(columns, 60)}{besides}. Name the features in the model's order, or the id "
            f"column.{_encoding_advice(slot, table, columns)}"
        )
    if advice := _encoding_advice(slot, table, columns):
        raise DiverseError(f"{table.source} does not fit the model.{advice}")
    if slot.width and (left_out := [name for name in fitting if name not in columns]):
        _check_for_an_id(table, columns, [name for name in left_out if table.is_numeric(name)])
    return columns


def _check_for_an_id(table: Table, columns: list[str], groups: list[str]) -> None:
    """An id that was not named fills the width, and the feature that is a group drops out."""
    for name in columns if groups and len(table) >= _LEAST_ID_ROWS else ():
        values = parse_numbers(table.cells[name], table.decimal)
        if not values.is_unique or (values % 1 != 0).any():
            continue
        doubt = (
            f"In {table.source}, {name!r} has another whole number in each row, as an id does, "
            f"and the model would read it, but not {listing(groups)}. Name the id with --id, or "
            "the model's columns with --features."
        )
        if _ID_NAME.search(name) or values.max() - values.min() < 10 * len(values):
            raise DiverseError(doubt)
        caveat("id_as_feature", doubt)


def _encoding_advice(slot: Slot, table: Table, columns: list[str]) -> str:
    first = table.where(slice(200))
    words = [
        name
        for name in columns
        if not first.is_numeric(name) and first.texts(name).str.match(r"[^\W\d_]").mean() > 0.5
    ]
    if slot.is_text or not words:
        return ""
    return (
        f" It reads numbers, and there is text in {listing(words)}. Save the columns as they were "
        "encoded for training, or put the encoding in the model."
    )
