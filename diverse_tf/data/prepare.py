"""Turn data as users hold it into checked `Data`. `prepare` is the one way to do so."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import Annotations, checked_groups
from diverse_tf.data.bins import chosen_edges
from diverse_tf.data.clusters import with_clusters
from diverse_tf.data.columns import ColumnRoles, Feed
from diverse_tf.data.favourable import favourable_decision
from diverse_tf.data.prepared import Data
from diverse_tf.data.preprocess import Preprocess, PreprocessError
from diverse_tf.data.readers.datasets import is_dataset
from diverse_tf.data.readers.folders import ReadImages, with_images
from diverse_tf.data.roles import Roles
from diverse_tf.data.row_views import divided
from diverse_tf.data.schema import schema_of, schema_of_feeds
from diverse_tf.data.splits import Split, arrays_of, held_out_rows
from diverse_tf.data.tables import Table
from diverse_tf.data.unread import Narrowed, dropping
from diverse_tf.data.weights import class_weights, weighted
from diverse_tf.errors import DiverseError, caveat, check_number, noted
from diverse_tf.tasks import Task

Ready = TypeVar("Ready", covariant=True)

_TRIAL_ROWS = 1_000


@dataclass(frozen=True, eq=False)
class Settled(Generic[Ready]):
    """Holds the model once it has seen the data, the splits as it takes them, and the class names.

    `prefers` says whether it fits the labels better on the first of two versions of some rows.
    `inputs_of` makes a split's inputs of another x, and leaves out its `unread` columns.
    A model that `names_its_classes` cannot have them in another order. `predictions` are the
    model's own, on any split that it had to predict on the way.
    """

    model: Ready
    task: Task
    splits: dict[str, Split]
    classes: list[str] | None
    prefers: Callable[[Any, Any, np.ndarray | None], bool] = lambda *_: False
    inputs_of: Callable[[Any], tuple[np.ndarray, ...]] = arrays_of
    unread: Collection[int] = ()
    names_its_classes: bool = False
    predictions: Mapping[str, np.ndarray] = field(default_factory=dict)


class TableReader(Protocol):
    """Reads a table as one kind of model takes it."""

    @property
    def feeds(self) -> list[Feed] | None:
        """The columns that it reads, once `for_table` has chosen them."""

    def for_table(self, table: Table, roles: ColumnRoles) -> Self:
        """Return a reader that has chosen its columns from this table."""

    def read(self, table: Table, quiet: bool) -> Any:
        """Return the table as an x. Unless `quiet`, note any cell that the model may misread."""


class Reader(TableReader, Protocol[Ready]):
    """Declares all that `prepare_parts` has to ask of the model."""

    def settle(
        self, x: Mapping[str, Any], y: Mapping[str, Any], classes: Sequence[Any] | None
    ) -> Settled[Ready]:
        """Return the model and the splits, each adapted to the other.

        `x` and `y` are by split. A y is None, the user's own, or a table of one column.
        """


class ImageReader(Reader[Ready], Protocol[Ready]):
    """Is a `Reader` that also says how a folder of images is read."""

    @property
    def read_images(self) -> ReadImages:
        """The function that reads image files for this model."""


@dataclass(frozen=True, eq=False)
class Parts:
    """Holds what the user gave, by split. It is read once, so that several readers can take it."""

    x: dict[str, Any]
    y: dict[str, Any]
    weights: dict[str, Any]
    roles: Roles
    has_named_classes: bool
    unordered: list[str]  # data sets that may give their rows in another order on the next pass
    is_one_table: bool = False  # then its "test" is its "train"

    @classmethod
    def of(cls, splits: Mapping[str, Any], roles: Roles, read_images: ReadImages) -> "Parts":
        """Read the user's splits, and separate each into x, y and weights.

        If only train is given, and no split column, its rows serve as test too (`is_one_table`).
        """
        has_named_classes = roles.classes is not None  # and not just those of the folders
        splits, roles = with_images(splits, roles, read_images)
        unordered = [
            name for name in splits if is_dataset(splits[name]) and not roles.goes_by_position(name)
        ]
        present = [name for name, split in splits.items() if split is not None]
        is_one_table = present == ["train"] and roles.split is None
        if is_one_table:
            parts = dict.fromkeys(("train", "test"), roles.parts_of_one_table(splits["train"]))
        else:
            parts = roles.parts(splits)
        x, y, weights = (
            {name: split_parts[position] for name, split_parts in parts.items()}
            for position in range(3)
        )
        roles = roles.in_step_with(parts)
        return cls(x, y, weights, roles, has_named_classes, unordered, is_one_table)

    def groups(self, data: Data) -> dict[str, pd.DataFrame]:
        """Return a table of group columns, such as sex or age range, for each split that has them.

        The test rows' groups say which columns those are. All splits share one spelling of each
        group and one set of bins, so that a group means the same in each.
        """
        if not (test_groups := data.annotations.groups):
            return {}
        by_split = {"test": pd.DataFrame(test_groups)}
        if self.is_one_table:
            return dict.fromkeys(data.splits, data.annotations.grouped(test_groups))
        for name in (name for name in self.x if name != "test"):
            if groups := self._groups_of(name, data):
                by_split[name] = pd.DataFrame(groups)
        # Spellings are merged over all the splits at once, which are then separated again.
        joined = pd.concat(by_split)
        columns = {str(column): values for column, values in joined.items()}
        merged = data.annotations.grouped(checked_groups(columns))
        by_split = {name: merged[joined.index.get_level_values(0) == name] for name in by_split}
        if data.is_cross_validated and "train" in by_split:
            by_split["val"] = by_split["train"]
        return by_split

    def with_val_groups(self, data: Data, rows: Any) -> Data:
        """Return `data`, which lacks val, with the groups of these training `rows` as val's."""
        val_groups = {
            column: np.asarray(values, object)[rows].tolist()
            for column, values in self._groups_of("train", data).items()
        }
        return replace(data, annotations=replace(data.annotations, val_groups=val_groups))

    def _groups_of(self, name: str, data: Data) -> Mapping[str, Any]:
        """Return the group columns of the user's split with this name, spelt as they were given."""
        if not (wanted := list(data.annotations.groups)):
            return {}
        tables = {split: part for split, part in self.x.items() if isinstance(part, Table)}
        option = f"{name}_groups"
        groups = self.roles.groups_like_test(option, tables.get(name), tables.get("test"), wanted)
        for values in groups.values():
            data.check_one_for_each_row(name, len(values), option)
        return groups


def prepare(
    reader: ImageReader[Ready], splits: Mapping[str, Any], roles: Roles, seed: int = 0
) -> tuple[Data, Ready]:
    """Return the checked data, and the model once it has seen that data.

    `splits` has each of train, val and test that the verb takes, in that order. Only val may be
    None; where there is a train, a part of it that `seed` draws then takes its place.
    """
    data, ready = prepare_parts(reader, Parts.of(splits, roles, reader.read_images), seed)
    return data.with_val(seed), ready


def prepare_parts(reader: Reader[Ready], parts: Parts, seed: int) -> tuple[Data, Ready]:
    """Return the checked data, and the model once it has seen that data.

    This is `prepare` for splits that are already separated into `parts`. It reads the tables as the
    model takes them, lets `reader` adapt the model and the splits to each other, and adds the
    weights, clusters and groups. If there is a train but no val, the caller must still call
    `with_val`, with the same `seed`.
    """
    x = parts.x
    y = _labels_in_one_order(parts.y)
    weights = parts.weights
    roles = parts.roles
    tables = _tables_in_one_order(
        {name: part for name, part in x.items() if isinstance(part, Table)}
    )
    reader, table_reader = _choose_readers(reader, tables, list(x), roles)
    divisor = None if roles.divide_by is None else check_number("divide_by", roles.divide_by, 1e-12)
    ids, groups = roles.of_test_rows(tables.get("test"))
    edges = chosen_edges(groups, roles.bins, getattr(tables.get("test"), "decimal", "."))

    def scaled(part: Any) -> Any:
        return part if divisor is None else divided(part, divisor)

    x_as_read = dict(x)

    def settle(tables: Mapping[str, Table], quiet: bool) -> Settled[Ready]:
        """Read the tables into `x_as_read`, and adapt the model and the splits to each other.

        The reader notes doubtful cells only for test, and not at all if `quiet`.
        """
        x_as_read.update(
            {
                name: table_reader.read(table, quiet or name != "test")
                for name, table in tables.items()
            }
        )
        try:
            return reader.settle(
                {name: scaled(part) for name, part in x_as_read.items()}, y, roles.classes
            )
        except DiverseError as error:
            # If the model failed on a cell that is no number, name that cell instead.
            for table in tables.values():
                table.raise_for_bad_cell(f"{error.__cause__}")
            raise

    is_padded = any(_has_padded_text(table_reader, table) for table in tables.values())
    keeps_spaces = is_padded and _reads_spaces(table_reader, settle, tables)
    if keeps_spaces:
        tables = {name: table.as_written() for name, table in tables.items()}
    settled = settle(tables, quiet=False)
    inputs_of: Any = tuple
    feeds = table_reader.feeds and [
        feed for position, feed in enumerate(table_reader.feeds) if position not in settled.unread
    ]
    unread: list[int] = []
    is_preprocessed = isinstance(table_reader, Preprocess)
    if is_preprocessed:
        settled, step, inputs_of, frames = _with_columns(
            settled, table_reader, tables, x_as_read, scaled
        )
        feeds = step.feeds
        unread = list(step.unread)
        names = [feed.columns[0] for feed in feeds or ()]
        schema = schema_of(
            dropping(unread)(frame.set_axis(names, axis=1)) for frame in frames.values()
        )
    else:
        schema = schema_of_feeds(feeds or [], tables, x_as_read)
    for name, split in settled.splits.items():
        if split.labels is not None and len(split.labels) != len(split):
            raise DiverseError(f"{name} has {len(split):,} rows but {len(split.labels):,} labels.")
    by_class = class_weights(roles.class_weight, settled.task, settled.classes)
    splits = weighted(settled.splits, weights, by_class)
    splits, clustered_by = with_clusters(splits, x | tables, roles, ids, parts.is_one_table)
    lacks_val = "train" in splits and "val" not in splits
    # These are the rows that `with_val` will draw later, whose groups are needed now.
    held_out = held_out_rows(splits["train"], seed) if lacks_val else None
    val_groups = roles.of_val_rows(tables, list(groups), held_out)
    favourable = favourable_decision(roles.favourable, settled.task, settled.classes)
    annotations = Annotations(
        ids=ids,
        groups=groups,
        val_groups=val_groups,
        classes=settled.classes,
        feeds=feeds,
        divide_by=divisor,
        keeps_spaces=keeps_spaces,
        bins=edges,
        asked_for_bins=roles.bins is not None,
        is_preprocessed=is_preprocessed,
        unread=unread,
        favourable=favourable,
        schema=schema,
    )
    target = next(filter(None, map(_name_of, y.values())), None)
    data = Data(
        splits=splits,
        annotations=annotations,
        caveats=noted(),
        task=settled.task,
        by_class=by_class,
        inputs_of=inputs_of,
        preprocess=roles.preprocess,
        target=target,
        knows_class_order=parts.has_named_classes or settled.names_its_classes,
        predictions=settled.predictions,
        clustered_by=clustered_by,
    )
    if parts.is_one_table:
        data = data.as_one_table()
    return data if data.lacks_val else data.checked(), settled.model


def _name_of(labels: Any) -> str | None:
    """Return the name of the labels, if they are one column that has one."""
    labels = labels.cells if isinstance(labels, Table) else labels
    names = labels.columns if isinstance(labels, pd.DataFrame) else [getattr(labels, "name", None)]
    return names[0] if len(names) == 1 and isinstance(names[0], str) else None


def _choose_readers(
    reader: Reader[Ready], tables: Mapping[str, Table], names: list[str], roles: Roles
) -> tuple[Reader[Ready], Any]:
    """Return the reader that adapts the model, and the `TableReader` that turns a table into x.

    They are the same object, unless the user's `preprocess` reads the tables. The second has chosen
    its columns from the first split, if that is a table. `names` are those of all the splits, and
    `tables` has the ones that are tables.
    """
    if roles.preprocess is not None and (others := [name for name in names if name not in tables]):
        raise DiverseError(f"preprocess takes a table, but {others[0]} is not one.")
    if names[0] not in tables:
        if roles.features is not None:
            raise DiverseError(f"features names the columns of a table, but {names[0]} is not one.")
        return reader, reader
    table = tables[names[0]]
    columns = roles.of_columns(table, tables.get("test"))
    if roles.preprocess is not None:
        return reader, Preprocess(roles.preprocess).for_table(table, columns)
    table_reader = reader.for_table(table, columns)
    return table_reader, table_reader


def _with_columns(
    settled: Settled[Ready],
    step: Preprocess,
    tables: Mapping[str, Table],
    outputs: Mapping[str, Any],
    scaled: Any,
) -> tuple[Settled[Ready], Preprocess, Any, dict[str, pd.DataFrame]]:
    """Narrow a `preprocess` to the columns that it reads, and keep those beside the inputs.

    The user's own columns can then be varied, and the model's inputs made again from them.
    `outputs` are what `step` has made of each table, and `scaled` applies `divide_by` to one.

    Return `settled` with those columns in its splits, the narrowed step, a function from such
    columns to the model's inputs, and the DataFrame that the step is given for each split.
    """

    def use(output: Any) -> Any:
        """Return what the model reads of one output of the step."""
        x = scaled(output)
        return settled.inputs_of(x) or x

    step = step.narrowed(use, list(tables.values()), [outputs[name] for name in tables])
    frames = {name: step.frame(table) for name, table in tables.items()}
    # Rows are shuffled on val, or else on the first split.
    narrowed = Narrowed(frames.get("val", next(iter(frames.values())))[:1], step.unread)
    splits = {
        name: replace(split, columns=narrowed.arrays(frames[name]))
        for name, split in settled.splits.items()
    }

    def inputs_of(columns: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        return settled.inputs_of(scaled(step.apply(narrowed.whole(columns))))

    return replace(settled, splits=splits), step, inputs_of, frames


def _tables_in_one_order(tables: dict[str, Table]) -> dict[str, Table]:
    """Give tables with the same columns the first one's order, even if none is read by name."""
    order = next((list(table.cells.columns) for table in tables.values()), [])
    return {
        name: table.only(order) if set(table.cells.columns) == set(order) else table
        for name, table in tables.items()
    }


def _labels_in_one_order(y: dict[str, Any]) -> dict[str, Any]:
    """Give DataFrames with a column for each class or label the first one's order."""
    frames = {name: part for name, part in y.items() if isinstance(part, pd.DataFrame)}
    order = next((list(frame.columns) for frame in frames.values()), [])
    is_unique = len(set(order)) == len(order)
    return y | {
        name: frame[order]
        for name, frame in frames.items()
        if is_unique and set(frame) == set(order)
    }


def _has_padded_text(reader: TableReader, table: Table) -> bool:
    """Return whether a file has spaces around any text that the model reads."""
    text = table.only(
        column for feed in reader.feeds or () if feed.is_text for column in feed.columns
    )
    return text.unstripped is not None and not text.as_written().cells.equals(text.cells)


def _reads_spaces(
    reader: TableReader, settle: Callable[..., Settled[Any]], tables: Mapping[str, Table]
) -> bool:
    """Return whether to keep the spaces around a file's text, and record a caveat if so.

    Files are read with their cells stripped, but pandas leaves the spaces on, so a model may have
    learnt " Male" and not "Male". A sample of rows is tried both ways. `settle(tables, quiet)`
    reads the tables and returns a `Settled`, whose `prefers` judges the two versions.
    """
    name = "val" if "val" in tables else next(iter(tables))
    rows = np.unique(np.linspace(0, len(tables[name]) - 1, _TRIAL_ROWS).astype(int))
    sample = replace(tables[name], cells=tables[name].cells.iloc[rows])
    x_by_has_spaces = {}
    for has_spaces, table in ((True, sample.as_written()), (False, sample)):
        with suppress(PreprocessError):  # an encoder may know only one of the two
            x_by_has_spaces[has_spaces] = reader.read(table, quiet=True)
    # If only the version with spaces could be read, that decides. If both could, the model does.
    keeps_spaces = list(x_by_has_spaces) == [True]
    if len(x_by_has_spaces) == 2:
        settled = settle(tables, quiet=True)
        all_labels = settled.splits[name].labels
        labels = None if all_labels is None else all_labels[rows]
        keeps_spaces = settled.prefers(x_by_has_spaces[True], x_by_has_spaces[False], labels)
    if keeps_spaces:
        caveat(
            "kept_spaces",
            f"The model fits the text of {sample.source} better with the spaces around it, so "
            "they are kept. It will not know the same words without them.",
        )
    return keeps_spaces
