"""Choose which columns of a table feed which inputs of a model."""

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
    """Describes one input of the model. `width` is None if the model does not say."""

    name: str
    width: int | None
    is_text: bool


@dataclass(frozen=True)
class Feed:
    """Names the columns that make up one input."""

    columns: list[str]
    is_text: bool

    def read(self, table: Table) -> np.ndarray:
        """Return these columns of the table as a (rows, columns) array of numbers or of text."""
        if not self.is_text:
            return table.exact_numbers(self.columns)
        cells = table.only(self.columns).cells
        return cells.astype(object).fillna("").map(str).to_numpy(object)


@dataclass(frozen=True)
class ColumnRoles:
    """Says which columns may be features: those `taken` may not, and the `groups` may."""

    features: Sequence[Any] | None = None
    taken: Sequence[str] = ()
    groups: Sequence[str] = ()


def slots_of(nest: Any, specs: Sequence[Any]) -> list[Slot]:
    """Return a slot for each input of a Keras model.

    `nest` has the inputs as the model nests them. `specs` has them flat, each with a name, a shape
    and a dtype.
    """
    by_key = isinstance(nest, dict) and len(nest) == len(specs)
    slots = []
    names = sorted(nest) if by_key else [spec.name for spec in specs]
    for name, spec in zip(names, specs, strict=True):
        sizes = [size or 0 for size in spec.shape[1:]]
        # A table's row can fill only one axis, so every other axis must have size 1.
        if sum(size != 1 for size in sizes) > 1:
            raise DiverseError(
                f"The model takes rows of shape {spec.shape[1:]}, which a table cannot give. "
                "Pass arrays, or an .npz file."
            )
        slots.append(Slot(name, math.prod(sizes) or None, spec.dtype == "string"))
    return slots


def shaped(arrays: Sequence[np.ndarray], specs: Sequence[Any]) -> list[np.ndarray]:
    """Reshape the feeds' (rows, columns) arrays to the shapes of these inputs."""
    return [
        array.reshape(len(array), *(size or -1 for size in spec.shape[1:]))
        for array, spec in zip(arrays, specs, strict=True)
    ]


def free_columns(table: Table, roles: ColumnRoles) -> list[str]:
    """Return the columns that may be features: those that the user named, or else the rest.

    The rest leaves out the columns that are `taken` for another role, such as the labels, a saved
    pandas index, and any column that repeats the header of one of those.
    """
    features = roles.features
    taken = roles.taken
    free = [
        name for name in table.cells if table.repeats.get(name, name) not in (*taken, *_INDEX_NAMES)
    ]
    free = [name for name in free if name not in taken]
    if features is not None:
        free = [table.find(name) for name in features]
        if clash := [name for name in free if name in taken or free.count(name) > 1]:
            raise DiverseError(f"The features name {listing(clash)} twice, or as target or id too.")
    return free


def choose_columns(slots: Sequence[Slot], table: Table, roles: ColumnRoles) -> list[Feed]:
    """Return the columns of `table` that feed each of the model's inputs, which are its `slots`.

    An input of width 1 reads the column of its name. One other input may take the remaining
    features as a matrix. A table that cannot be shared out so is refused.
    """
    features = roles.features
    free = free_columns(table, roles)
    named = {slot: table.get(slot.name) for slot in slots if slot.width == 1}
    table.refuse_ambiguous(slot.name for slot in named)
    if len(slots) > 1 and (missing := [slot.name for slot, column in named.items() if not column]):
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
    optional_groups = roles.groups if features is None else ()
    feeds = []
    for slot in slots:
        column = named.get(slot)
        columns = [column] if column else _matrix_columns(slot, table, free, optional_groups)
        feeds.append(Feed(columns, slot.is_text))
    return feeds


def _matrix_columns(slot: Slot, table: Table, free: list[str], groups: Sequence[str]) -> list[str]:
    """Return the `free` columns that feed a matrix input, and refuse them if they do not fit it.

    A column in `groups`, which the user reports by, may or may not be a feature too. So the columns
    are tried against the input's width without the groups, and then with those of them that the
    input could read.
    """
    usable_groups = [name for name in groups if slot.is_text or table.is_numeric(name)]
    for extra in ((), usable_groups):
        columns = [name for name in free if name not in groups or name in extra]
        if columns and slot.width in (None, len(columns)):
            break
    else:
        columns = [name for name in free if name not in groups]
        unused_groups = [name for name in free if name in groups]
        besides = f", besides the groups {listing(unused_groups)}" if unused_groups else ""
        raise DiverseError(
            f"The model takes {slot.width} columns, but {table.source} offers {len(columns)}: "
            f"{listing(columns, 60)}{besides}. Name the features in the model's order, or the id "
            f"column.{_encoding_advice(slot, table, columns)}"
        )
    if advice := _encoding_advice(slot, table, columns):
        raise DiverseError(f"{table.source} does not fit the model.{advice}")
    if slot.width and (left_out := [name for name in usable_groups if name not in columns]):
        _check_for_an_id(table, columns, [name for name in left_out if table.is_numeric(name)])
    return columns


def _check_for_an_id(table: Table, columns: list[str], groups: list[str]) -> None:
    """Refuse a feature that looks like an id, or record a caveat if that is less sure.

    `columns` were chosen because their number fits the model, and the numeric `groups` were left
    out. If one of the columns is an id that the user did not name, the number fits by accident, and
    the id has taken the place of a group that the model should read.
    """
    if not groups or len(table) < _LEAST_ID_ROWS:
        return
    for name in columns:
        values = parse_numbers(table.cells[name], table.decimal)
        if not values.is_unique or (values % 1 != 0).any():
            continue
        message = (
            f"In {table.source}, {name!r} has another whole number in each row, as an id does, "
            f"and the model would read it, but not {listing(groups)}. Name the id with --id, or "
            "the model's columns with --features."
        )
        # It is surely an id if it is named like one, or if its numbers lie close together.
        if _ID_NAME.search(name) or values.max() - values.min() < 10 * len(values):
            raise DiverseError(message)
        caveat("id_as_feature", message)


def _encoding_advice(slot: Slot, table: Table, columns: list[str]) -> str:
    """Return sentences for an error message if a numeric input's columns hold words, else "".

    A column holds words if most of its first cells begin with a letter.
    """
    first_rows = table.where(slice(200))
    text_columns = [
        name
        for name in columns
        if not first_rows.is_numeric(name)
        and first_rows.texts(name).str.match(r"[^\W\d_]").mean() > 0.5
    ]
    if slot.is_text or not text_columns:
        return ""
    return (
        f" It reads numbers, and there is text in {listing(text_columns)}. Save the columns as "
        "they were encoded for training, or put the encoding in the model."
    )
