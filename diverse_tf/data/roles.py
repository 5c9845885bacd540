"""Find the labels, the splits, the ids and the groups in the user's data."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.alignment import aligned, index_of
from diverse_tf.data.annotations import Texts, checked_groups
from diverse_tf.data.checks.totals import check_for_totals
from diverse_tf.data.columns import ColumnRoles
from diverse_tf.data.options import DataOptions, filled
from diverse_tf.data.readers.datasets import dataset_parts, is_dataset, rows_of
from diverse_tf.data.tables import Table, as_pandas, as_table, as_texts, key_of, without_tensors
from diverse_tf.errors import DiverseError, listing
from diverse_tf.tasks.labels import unpack

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SPLIT_OF_OPTION = {"ids": "test", "groups": "test", "val_groups": "val", "train_groups": "train"}


class Roles(SimpleNamespace):
    """Says what is what in the data. It holds the `DataOptions`, and `previous`, for an update."""

    def __init__(self, **options: Any) -> None:
        with_defaults = filled(DataOptions, options) | {"previous": options.get("previous")}
        super().__init__(**{name: as_pandas(value) for name, value in with_defaults.items()})

    def but(self, **changes: Any) -> "Roles":
        """Return a copy with these options changed."""
        return Roles(**vars(self) | changes)

    def parts(self, splits: Mapping[str, Any]) -> dict[str, tuple[Any, Any, Any]]:
        """Return x, y and the weights of each split that was given. Each may be a `Table`.

        With a `split` column, the one table is divided by it first. Only val may be missing. A
        table that has a row of totals is refused.
        """
        present = {name: as_table(data, name) for name, data in splits.items() if data is not None}
        for table in (data for data in present.values() if isinstance(data, Table)):
            check_for_totals(table)
        needed = [name for name in splits if name != "val"]
        if self.split is not None:
            present = self._divided_by_column(present, needed)
        if not all(name in present for name in needed):
            train_too = "train, and " if "train" in needed else ""
            raise DiverseError(
                f"Pass {train_too}test=(x, y) or (x, None): multiplicity is measured on those rows."
            )
        names = [name for name in splits if name in present]
        return {name: self._parts(present[name], name, is_alone=len(names) == 1) for name in names}

    def parts_of_one_table(self, table: Any) -> tuple[Any, Any, Any]:
        """Return x, y and the weights of the only rows that there are. They must have labels."""
        if isinstance(table := as_table(table, "train"), Table):
            check_for_totals(table)
            _refuse_a_split_column(table)
        if is_dataset(table):
            # These rows are the test rows too, so the options of either split may refer to them.
            is_positional = self.goes_by_position("train") or self.goes_by_position("test")
            table = dataset_parts(table, "train", in_order=is_positional)
        x, y, weights = self._parts(table, "train", is_alone=True)
        if y is None:
            raise DiverseError(
                "The model is trained again on these rows, so they need labels. Name their column "
                "with --target (target=), or pass (x, y)."
            )
        return x, y, weights

    def in_step_with(self, parts: Mapping[str, tuple[Any, Any, Any]]) -> "Roles":
        """Return a copy whose ids and groups are in the order of the rows that they describe.

        Those given as pandas objects are matched by index to their split, whose x, y and weights
        are in `parts`. Others stay as they are.
        """
        indexes = {
            name: index_of(*parts.get(split, ())) for name, split in _SPLIT_OF_OPTION.items()
        }
        return self.but(
            **{
                option: aligned(getattr(self, option), index, option)
                for option, index in indexes.items()
            }
        )

    def of_columns(self, table: Table, test: Table | None) -> ColumnRoles:
        """Return which columns of `table` a model may read.

        Those that hold the labels, split, weights, ids, clusters or a previous model's decisions
        are `taken`, and cannot be features. `test` is the test table, which tells whether `ids` and
        `groups` name columns or hold values. A name that heads two different columns is refused.
        """

        def present(*names: Any) -> list[str]:
            return [column for name in names if name is not None and (column := table.get(name))]

        taken = present(
            *self._targets(table), self.split, self.weights, *_column_names(self.ids, test)
        )
        if isinstance(self.clusters, str):
            taken += present(self.clusters)
        if isinstance(self.previous, str):
            taken += present(self.previous)
        features = [self.features] if isinstance(self.features, str) else self.features
        groups = present(*_column_names(self.groups, test))
        for split_table in (table, test) if test else (table,):
            split_table.refuse_ambiguous([*taken, *groups, *([] if features is None else features)])
        return ColumnRoles(features, taken, groups)

    def of_test_rows(self, test: Table | None) -> tuple[Texts, Texts]:
        """Return the ids and the groups of the test rows."""
        ids = _text_columns(self.ids, _column_names(self.ids, test), test, "id")
        if len(ids) > 1:
            raise DiverseError(f"The id is one column, not {listing(ids)}.")
        groups = checked_groups(
            _text_columns(self.groups, _column_names(self.groups, test), test, "group")
        )
        return {name: values.tolist() for name, values in ids.items()}, groups

    def of_val_rows(
        self, tables: Mapping[str, Table], wanted: list[str], held_out: np.ndarray | None
    ) -> Texts:
        """Return the groups of the validation rows, under the `wanted` names.

        Without val, the rows are those that are `held_out` of train.
        """
        table = tables.get("val" if held_out is None else "train")
        if table is not None and held_out is not None:
            table = table.where(np.isin(np.arange(len(table)), held_out))
        return self.groups_like_test("val_groups", table, tables.get("test"), wanted)

    def groups_like_test(
        self, option: str, table: Table | None, test: Table | None, wanted: list[str]
    ) -> Texts:
        """Return another split's groups, as the same columns that the test rows are grouped by.

        `wanted` are those columns' names. The values come from the option named `option`, such as
        "val_groups", or else from that split's `table`. If it lacks any of them, there are none.
        """
        if (values := getattr(self, option)) is not None:
            groups = checked_groups(_text_columns(values, [], None, "group"))
            # A single column needs no name of its own to be matched.
            if len(groups) == len(wanted) == 1:
                return dict(zip(wanted, groups.values(), strict=True))
            if set(groups) != set(wanted):
                raise DiverseError(f"{option} has {listing(groups)}, and groups {listing(wanted)}.")
            return groups
        names = _column_names(self.groups, test)
        if not names or table is None or any(table.get(name) is None for name in names):
            return {}
        return checked_groups(_text_columns(None, names, table, "group"))

    def goes_by_position(self, split: str) -> bool:
        """Return whether anything outside that split is matched to its rows by position.

        That holds for ids, groups, clusters and previous decisions that are given beside it. A data
        set that shuffles would then be out of step with them.
        """
        columns = (
            getattr(self, name) for name, owner in _SPLIT_OF_OPTION.items() if owner == split
        )
        has_clusters = split in self.cluster_values()
        has_columns = any(column is not None for column in columns)
        has_predictions = isinstance(self.previous, Mapping)
        if split == "test" and isinstance(self.previous, list | np.ndarray | Table):
            has_predictions = True
        return has_predictions or has_clusters or has_columns

    def cluster_values(self) -> Mapping[str, Any]:
        """Return the clusters by split, if the option holds them and names no column."""
        if self.clusters is None or isinstance(self.clusters, str):
            return {}
        return self.clusters if isinstance(self.clusters, Mapping) else {"train": self.clusters}

    def _targets(self, table: Table) -> list[Any]:
        """Return the label columns. Several are given as a list, or with commas between them."""
        if isinstance(self.target, list | tuple):
            return list(self.target)
        names = [self.target] if table.get(self.target) else str(self.target).split(",")
        return names if all(map(table.get, names)) else [self.target]

    def _weights_in(self, x: Any, row_weights: Any, name: str) -> Any:
        """Return the weights of the split `name`, or None if it has none.

        They are the `row_weights` that came as (x, y, weights), or the column of `x` that the
        option `weights` names. Having both is refused. In test, that column may be absent or empty.
        """
        if self.weights is None or (name == "test" and not isinstance(x, Table)):
            return row_weights
        if (
            not isinstance(self.weights, str | int)
            or not isinstance(x, Table)
            or row_weights is not None
        ):
            raise DiverseError(
                "weights= names a column of the tables. Other weights go with their rows, as "
                "(x, y, weights)."
            )
        is_optional = name == "test" and not (x.get(self.weights) and any(x.texts(self.weights)))
        return None if is_optional else x.only([self.weights])

    def _parts(self, data: Any, name: str, is_alone: bool) -> tuple[Any, Any, Any]:
        """Separate the split `name` into x, y and weights, with None for what it lacks.

        For a table, x is the whole table and y is its `target` columns. The test rows may be
        without labels. `is_alone` says that no other split was given.
        """
        if is_dataset(data):
            data = dataset_parts(data, name, in_order=self.goes_by_position(name))
        data = as_table(data, name)
        if not isinstance(data, Table):
            x, y, weights = map(as_pandas, without_tensors(unpack(data, name)))
            x = as_table(rows_of(x, f"{name} x"), f"{name} x")
            rows = index_of(x, y, weights)
            x = aligned(x, rows, f"{name} x")
            y = aligned(y, rows, f"{name} y")
            weights = aligned(weights, rows, f"{name} weights")
            return x, y, self._weights_in(x, weights, name)
        if self.target is None:
            if is_alone:
                return data, None, None
            raise DiverseError(
                f"Name the column of labels in {data.source} with --target (target=)."
            )
        # Only another table can show that a column's name is spelt right.
        targets = self._targets(data)
        is_absent = not is_alone and not any(map(data.get, targets))
        if name == "test" and (
            is_absent or all((data.texts(target) == "").all() for target in targets)
        ):
            return data, None, None
        if is_alone and isinstance(self.weights, str):
            data.find(self.weights)
        return data, data.only(targets), self._weights_in(data, None, name)

    def _divided_by_column(self, splits: Mapping[str, Any], needed: list[str]) -> dict[str, Table]:
        """Return the rows of the user's one table by split, as its `split` column says.

        Each split in `needed` must have rows. The table was passed as the first of them.
        """
        table = as_table(splits.get(needed[0]), "the table")
        if len(splits) > 1 or not isinstance(table, Table):
            raise DiverseError("With a split column, pass one table, and no val or test.")
        names = split_names(table, self.split)
        if missing := sorted(set(needed) - set(names)):
            raise DiverseError(f"No row of {table.source} has the split {listing(missing)}.")
        return {name: table.where(names == name) for name in names.unique()}


def split_names(table: Table, column: Any) -> pd.Series:
    """Return "train", "val" or "test" for each row, as the table's split column says."""
    words = table.texts(column)
    names = words.map(key_of).map(SPLIT_WORDS)
    if names.isna().any():
        row = int(names.isna().argmax())
        cell = table.cell(row, table.find(column))
        raise DiverseError(f"{cell} is {words.iloc[row][:40]!r}, not train, val or test.")
    return names


def _refuse_a_split_column(table: Table) -> None:
    """Refuse a table with a column that says train and test, since it is not all training rows."""
    for column, cells in table.cells.select_dtypes(exclude="number").items():
        values = cells.dropna().astype(str).unique()
        if len(values) <= len(SPLIT_WORDS):
            splits = {SPLIT_WORDS.get(key_of(value)) for value in values}
            if "train" in splits and len(splits) > 1 and None not in splits:
                raise DiverseError(
                    f"The column {column!r} of {table.source} seems to say which rows are for "
                    "training. Name it with --split (split=), or drop it if all of them were."
                )


def _column_names(option_value: Any, test: Table | None) -> list[Any]:
    """Return the columns that an option names, or none if it holds the values themselves.

    The option is `ids` or `groups`, and `test` is the test table, if test is one.
    """
    if isinstance(option_value, str):
        if test is None:
            raise DiverseError(
                f"{option_value!r} names a column, but test is no table. Pass its values."
            )
        return [option_value]
    if test is None or not isinstance(option_value, list | tuple):
        return []
    # A list with one item for each test row holds values, unless every item names a column.
    are_names = len(option_value) != len(test) or all(map(test.get, option_value))
    return list(option_value) if are_names else []


def _text_columns(
    option_value: Any, names: list[Any], table: Table | None, default: str
) -> dict[str, Any]:
    """Return ids or groups as text columns by name.

    They are the columns `names` of `table`, or else the values in `option_value`. `default` is "id"
    or "group", and names a column of values that has no name.
    """
    if names and table is not None:
        return {str(name).strip(): table.texts(name) for name in names}
    if option_value is None or (isinstance(option_value, list | tuple) and not option_value):
        return {}
    if isinstance(option_value, pd.DataFrame | Mapping):
        return {
            str(name): as_texts(pd.Series(list(column))) for name, column in option_value.items()
        }
    if np.shape(option_value)[1:] not in ((), (1,)) or not np.ndim(option_value):
        raise DiverseError(f"Pass the {default}s as one column, a dict of columns or a DataFrame.")
    values = pd.Series(np.asarray(option_value, object).ravel())
    return {str(getattr(option_value, "name", None) or default): as_texts(values)}
