"""`prepare`: the one way from data as users hold it to checked `Data`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Protocol, Self, TypeVar

from diverse_tf.data.annotations import Annotations
from diverse_tf.data.columns import ColumnRoles, Feed
from diverse_tf.data.roles import Roles
from diverse_tf.data.row_views import divided
from diverse_tf.data.splits import Split, hold_out
from diverse_tf.data.tables import Table
from diverse_tf.errors import Caveat, DiverseError, caveat, check_number, noted

Model = TypeVar("Model", covariant=True)


@dataclass(frozen=True, eq=False)
class Data:
    """The splits by name, what else is known of their rows, and the caveats met on the way."""

    splits: dict[str, Split]
    annotations: Annotations
    caveats: tuple[Caveat, ...]

    @cached_property
    def sha256(self) -> dict[str, str]:
        return {name: split.sha256() for name, split in self.splits.items()}

    def note_doubts(self) -> None:
        """Those that matter once multiplicity is measured on the test rows and their groups."""
        if self.sha256.get("val") == self.sha256["test"]:
            caveat(
                "same_rows",
                "val and test are the same rows, so the results on test are not held out.",
            )
        self.annotations.note_small_groups()


@dataclass(frozen=True, eq=False)
class Settled(Generic[Model]):
    """The model once it has seen the data, the splits as it takes them, and the classes' names."""

    model: Model
    splits: dict[str, Split]
    classes: list[str] | None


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

    def settle(
        self, x: Mapping[str, Any], y: Mapping[str, Any], classes: Sequence[Any] | None
    ) -> Settled[Model]:
        """Both are by split. A y is None, the user's own, or a table of one column."""


def prepare(
    reader: Reader[Model], given: Mapping[str, Any], roles: Roles, seed: int = 0
) -> tuple[Data, Model]:
    """`given` has each of train, val and test that the verb takes, in that order. Only val may
    be None; where there is a train, a part of it that `seed` draws then takes its place."""
    pairs = roles.pairs(given)
    x, y = ({name: pair[part] for name, pair in pairs.items()} for part in (0, 1))
    tables = {name: part for name, part in x.items() if isinstance(part, Table)}
    if (first := next(iter(x))) in tables:
        columns = roles.of_columns(tables[first], tables.get("test"))
        reader = reader.for_table(tables[first], columns)
    elif roles.features is not None:
        raise DiverseError(f"features names the columns of a table, but {first} is not one.")
    x |= {name: reader.read(table, quiet=name != "test") for name, table in tables.items()}
    if (divisor := roles.divide_by) is not None:
        divisor = check_number("divide_by", divisor, 1e-12)
        x = {name: divided(part, divisor) for name, part in x.items()}
    ids, groups = roles.of_test_rows(tables.get("test"))
    val_groups = roles.of_val_rows(tables, list(groups), "val" in x, seed)

    settled = reader.settle(x, y, roles.classes)
    splits = _checked(settled.splits, seed)
    annotations = Annotations(ids, groups, val_groups, settled.classes, reader.feeds, divisor)
    annotations.check_rows(len(splits.get("val", ())), len(splits["test"]))
    return Data(splits, annotations, noted()), settled.model


def _checked(splits: dict[str, Split], seed: int) -> dict[str, Split]:
    for name, split in splits.items():
        if split.labels is not None and len(split.labels) != len(split):
            raise DiverseError(f"{name} has {len(split):,} rows but {len(split.labels):,} labels.")
    if "val" in splits or "train" not in splits:
        return splits
    train, val = hold_out(splits["train"], seed)
    return {"train": train, "val": val, "test": splits["test"]}
