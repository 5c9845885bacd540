"""`prepare`: the one way from data as users hold it to checked `Data`."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import Annotations
from diverse_tf.data.bins import chosen_edges
from diverse_tf.data.checks.labels import note_doubtful_labels
from diverse_tf.data.checks.overlap import note_shared_rows
from diverse_tf.data.columns import ColumnRoles, Feed
from diverse_tf.data.preprocess import Preprocess, PreprocessError
from diverse_tf.data.readers.folders import ReadImages, with_images
from diverse_tf.data.roles import Roles
from diverse_tf.data.row_views import divided
from diverse_tf.data.splits import Split, arrays_of, hold_out
from diverse_tf.data.tables import Table
from diverse_tf.data.unread import Narrowed
from diverse_tf.data.weights import check_total, class_weights, weighted
from diverse_tf.errors import Caveat, DiverseError, caveat, check_number, noted
from diverse_tf.tasks import Task

Model = TypeVar("Model", covariant=True)

_TRIAL_ROWS = 1_000


@dataclass(frozen=True, eq=False)
class Data:
    """The splits by name, what else is known of their rows, and the caveats met on the way.

    `inputs_of` makes a split's inputs of its `columns`, by the user's `preprocess`. `target` is the
    name of the labels, if they are one column that has one. Unless `knows_class_order`, that
    follows from the labels alone.
    """

    splits: dict[str, Split]
    annotations: Annotations
    caveats: tuple[Caveat, ...]
    inputs_of: Callable[[Sequence[np.ndarray]], tuple[np.ndarray, ...]] = tuple
    preprocess: Any = None
    target: str | None = None
    knows_class_order: bool = False

    @cached_property
    def sha256(self) -> dict[str, str]:
        return {name: split.sha256() for name, split in self.splits.items()}

    def weights_sha256(self) -> str | None:
        """Of the weights that judge and measure. Class weights give the same on any rows."""
        digest, judged = hashlib.sha256(), (s for k, s in self.splits.items() if k != "train")
        weighted: list[Any] = [(s.labels, s.weights) for s in judged if s.weights is not None]
        for labels, weights in weighted:
            digest.update(np.unique(np.column_stack([labels, weights]), axis=0).tobytes())
        return digest.hexdigest() if weighted else None

    def check_one_for_each_row(self, given: str, count: int, what: str) -> None:
        """`given` is a split as the user made it."""
        rows = sum(len(s) for k, s in self.splits.items() if (s.origin or (k,))[0] == given)
        if count != rows:
            raise DiverseError(f"{what} has {count:,} values for the {rows:,} rows of {given}.")

    def by_split(self, given: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Values for the rows as the user split them, for the rows as they are split here."""
        origins = {k: split.origin or (k, slice(None)) for k, split in self.splits.items()}
        return {k: given[name][rows] for k, (name, rows) in origins.items() if name in given}

    def note_doubts(self) -> None:
        """Those that matter once multiplicity is measured on the test rows and their groups."""
        note_shared_rows(self.splits)
        self.annotations.note_doubts()


@dataclass(frozen=True, eq=False)
class Settled(Generic[Model]):
    """The model once it has seen the data, the splits as it takes them, and the classes' names.

    `prefers` says whether it fits the labels better on the first of two versions of some rows.
    `inputs_of` makes a split's inputs of another x, and leaves out its `unread` columns.
    A model that `names_its_classes` cannot have them in another order.
    """

    model: Model
    task: Task
    splits: dict[str, Split]
    classes: list[str] | None
    prefers: Callable[[Any, Any, np.ndarray | None], bool] = lambda *_: False
    inputs_of: Callable[[Any], tuple[np.ndarray, ...]] = arrays_of
    unread: Collection[int] = ()
    names_its_classes: bool = False


class TableReader(Protocol):
    """How one kind of model reads a table."""

    @property
    def feeds(self) -> list[Feed] | None:
        """The columns that it reads, once `for_table` has chosen them."""

    def for_table(self, table: Table, roles: ColumnRoles) -> Self: ...

    def read(self, table: Table, quiet: bool) -> Any:
        """The table as an x. Unless `quiet`, note any cell that the model may misread."""


class Reader(TableReader, Protocol[Model]):
    """All that `prepare` has to ask of the model."""

    @property
    def read_images(self) -> ReadImages: ...

    def settle(
        self, x: Mapping[str, Any], y: Mapping[str, Any], classes: Sequence[Any] | None
    ) -> Settled[Model]:
        """Both are by split. A y is None, the user's own, or a table of one column."""


@dataclass(frozen=True, eq=False)
class Parts:
    """What the user gave, by split. It has been read once, so that several readers can take it."""

    x: dict[str, Any]
    y: dict[str, Any]
    weights: dict[str, Any]
    roles: Roles
    has_named_classes: bool

    @classmethod
    def of(cls, given: Mapping[str, Any], roles: Roles, read_images: ReadImages) -> "Parts":
        has_named_classes = roles.classes is not None  # and not just those of the folders
        given, roles = with_images(given, roles, read_images)
        parts = roles.parts(given)
        x, y, weights = ({name: own[part] for name, own in parts.items()} for part in range(3))
        return cls(x, y, weights, roles.in_step_with(parts), has_named_classes)


def prepare(
    reader: Reader[Model],
    given: Mapping[str, Any],
    roles: Roles,
    seed: int = 0,
    *,
    keeps_train: bool = False,
) -> tuple[Data, Model]:
    """`given` has each of train, val and test that the verb takes, in that order. Only val may
    be None; where there is a train, a part of it that `seed` draws then takes its place. With
    `keeps_train` those rows stay in train as well."""
    return prepare_parts(reader, Parts.of(given, roles, reader.read_images), seed, keeps_train)


def prepare_parts(
    reader: Reader[Model], parts: Parts, seed: int, keeps_train: bool = False
) -> tuple[Data, Model]:
    x, y, weights, roles = parts.x, _labels_in_one_order(parts.y), parts.weights, parts.roles
    tables = _in_one_order({name: part for name, part in x.items() if isinstance(part, Table)})
    reader, of_tables = _for_tables(reader, tables, list(x), roles)
    divisor = None if roles.divide_by is None else check_number("divide_by", roles.divide_by, 1e-12)
    ids, groups = roles.of_test_rows(tables.get("test"))
    val_groups = roles.of_val_rows(tables, list(groups), "val" in x, seed)
    edges = chosen_edges(groups, roles.bins, getattr(tables.get("test"), "decimal", "."))

    def scaled(part: Any) -> Any:
        return part if divisor is None else divided(part, divisor)

    def settle(tables: Mapping[str, Table], quiet: bool) -> Settled[Model]:
        read = x | {k: of_tables.read(table, quiet or k != "test") for k, table in tables.items()}
        return reader.settle({name: scaled(part) for name, part in read.items()}, y, roles.classes)

    is_padded = any(_has_padded_text(of_tables, table) for table in tables.values())
    if keeps_spaces := is_padded and _reads_spaces(of_tables, settle, tables):
        tables = {name: table.as_written() for name, table in tables.items()}
    settled = settle(tables, quiet=False)
    inputs_of: Any = tuple
    feeds = of_tables.feeds and [
        f for at, f in enumerate(of_tables.feeds) if at not in settled.unread
    ]
    unread: list[int] = []
    if is_preprocessed := isinstance(of_tables, Preprocess):
        settled, step, inputs_of = _with_columns(settled, of_tables, tables, scaled)
        feeds, unread = step.feeds, list(step.unread)
    splits = _checked(settled, weights, roles.class_weight, seed, keeps_train)
    known = ids, groups, val_groups, settled.classes, feeds, divisor, keeps_spaces
    annotations = Annotations(*known, edges, roles.bins is not None, is_preprocessed, unread)
    annotations.check_rows(len(splits.get("val", ())), len(splits["test"]))
    note_doubtful_labels(splits, settled.task, settled.classes)
    target = next(filter(None, map(_name_of, y.values())), None)
    more = roles.preprocess, target, parts.has_named_classes or settled.names_its_classes
    return Data(splits, annotations, noted(), inputs_of, *more), settled.model


def _name_of(labels: Any) -> str | None:
    labels = labels.cells if isinstance(labels, Table) else labels
    names = labels.columns if isinstance(labels, pd.DataFrame) else [getattr(labels, "name", None)]
    return names[0] if len(names) == 1 and isinstance(names[0], str) else None


def _for_tables(
    reader: Reader[Model], tables: Mapping[str, Table], names: list[str], roles: Roles
) -> tuple[Reader[Model], Any]:
    """The model's reader, and the `TableReader`: the same, unless there is a `preprocess`."""
    if roles.preprocess is not None and (others := [name for name in names if name not in tables]):
        raise DiverseError(f"preprocess takes a table, but {others[0]} is not one.")
    if names[0] not in tables:
        if roles.features is not None:
            raise DiverseError(f"features names the columns of a table, but {names[0]} is not one.")
        return reader, reader
    columns = roles.of_columns(table := tables[names[0]], tables.get("test"))
    if roles.preprocess is not None:
        return reader, Preprocess(roles.preprocess).for_table(table, columns)
    return (chosen := reader.for_table(table, columns)), chosen


def _with_columns(
    settled: Settled[Model], step: Preprocess, tables: Mapping[str, Table], scaled: Any
) -> tuple[Settled[Model], Preprocess, Any]:
    """With the columns that are read beside the inputs, and the `inputs_of` for `Data`."""

    def used(frame: pd.DataFrame) -> Any:
        return settled.inputs_of(x := scaled(step.apply(frame))) or x

    step = step.narrowed(used, list(tables.values()))
    frames = {name: step.frame(table) for name, table in tables.items()}
    # Rows are shuffled on val, or else on the first split.
    narrowed = Narrowed(frames.get("val", next(iter(frames.values())))[:1], step.unread)
    splits = {k: replace(s, columns=narrowed.arrays(frames[k])) for k, s in settled.splits.items()}

    def inputs_of(columns: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        return settled.inputs_of(scaled(step.apply(narrowed.whole(columns))))

    return replace(settled, splits=splits), step, inputs_of


def _in_one_order(tables: dict[str, Table]) -> dict[str, Table]:
    """Tables with the same columns get the first one's order, even if none is read by name."""
    order = next((list(table.cells.columns) for table in tables.values()), [])
    return {
        k: t.only(order) if set(t.cells.columns) == set(order) else t for k, t in tables.items()
    }


def _labels_in_one_order(y: dict[str, Any]) -> dict[str, Any]:
    """Likewise for DataFrames with a column for each class or label."""
    frames = {name: part for name, part in y.items() if isinstance(part, pd.DataFrame)}
    order = next((list(frame.columns) for frame in frames.values()), [])
    is_unique = len(set(order)) == len(order)
    return y | {k: f[order] for k, f in frames.items() if is_unique and set(f) == set(order)}


def _has_padded_text(reader: TableReader, table: Table) -> bool:
    text = table.only(c for feed in reader.feeds or () if feed.is_text for c in feed.columns)
    return text.unstripped is not None and not text.as_written().cells.equals(text.cells)


def _reads_spaces(
    reader: TableReader, settle: Callable[..., Settled[Any]], tables: Mapping[str, Table]
) -> bool:
    """Whether the model learnt a file's text with the spaces around it, as pandas leaves them."""
    name = "val" if "val" in tables else next(iter(tables))
    rows = np.unique(np.linspace(0, len(tables[name]) - 1, _TRIAL_ROWS).astype(int))
    sample = replace(tables[name], cells=tables[name].cells.iloc[rows])
    versions = {}
    for is_written, table in ((True, sample.as_written()), (False, sample)):
        with suppress(PreprocessError):  # an encoder may know only one of the two
            versions[is_written] = reader.read(table, quiet=True)
    is_better = list(versions) == [True]
    if len(versions) == 2:
        settled = settle(tables, quiet=True)
        labels = None if (own := settled.splits[name].labels) is None else own[rows]
        is_better = settled.prefers(versions[True], versions[False], labels)
    if is_better:
        caveat(
            "kept_spaces",
            f"The model fits the text of {sample.source} better with the spaces around it, so "
            "they are kept. It will not know the same words without them.",
        )
    return is_better


def _checked(
    settled: Settled[Any],
    weights: Mapping[str, Any],
    class_weight: Any,
    seed: int,
    keeps_train: bool,
) -> dict[str, Split]:
    for name, split in settled.splits.items():
        if split.labels is not None and len(split.labels) != len(split):
            raise DiverseError(f"{name} has {len(split):,} rows but {len(split.labels):,} labels.")
    by_class = class_weights(class_weight, settled.task, settled.classes)
    splits = weighted(settled.splits, weights, by_class)
    if "val" not in splits and "train" in splits:
        train, val = hold_out(splits["train"], seed, keeps_train)
        splits = {"train": train, "val": val, "test": splits["test"]}
    for name, split in splits.items():
        check_total(split, name)
    return splits
