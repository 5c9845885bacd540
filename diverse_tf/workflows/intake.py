"""Data as users hold it, turned into (x, y) pairs and the annotations of their rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import pandas as pd

from diverse_tf.data.annotations import Annotations, Texts, checked_groups
from diverse_tf.data.classes import encode_labels
from diverse_tf.data.columns import Feed, choose_columns
from diverse_tf.data.datasets import dataset_pair, is_dataset
from diverse_tf.data.row_views import divided_rows
from diverse_tf.data.splits import held_out_rows
from diverse_tf.data.tables import Table, as_texts, key_of
from diverse_tf.errors import DiverseError, check_number, listing
from diverse_tf.film.graph import Graph
from diverse_tf.film.slots import packed, slots_of, warn_of_unknown_words
from diverse_tf.film.trace import trace
from diverse_tf.tasks.labels import unpack

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

Pairs = dict[str, tuple[Any, Any]]


@dataclass(frozen=True)
class Roles:
    """The options of `audit` that say what is what in the data."""

    target: Any = None
    features: Sequence[Any] | None = None
    split: Any = None
    ids: Any = None
    groups: Any = None
    val_groups: Any = None
    classes: Sequence[Any] | None = None
    divide_by: float | None = None


def take_in(
    model: keras.Model | Graph, given: Mapping[str, Any], roles: Roles, seed: int = 0
) -> tuple[Pairs, Annotations]:
    """`given` holds train, val and test; val may be None, and is then left out."""
    given = {name: data for name, data in given.items() if data is not None}
    if roles.split is not None:
        given = _divided_by_column(given, roles.split)
    if "train" not in given or "test" not in given:
        raise DiverseError(
            "Pass train, and test=(x, y) or (x, None): multiplicity is measured on those rows."
        )
    pairs = {name: _pair(data, name, roles.target) for name, data in given.items()}
    x, y = ({name: pair[part] for name, pair in pairs.items()} for part in (0, 1))
    y, classes = _encoded(y, roles.classes)
    tables = {name: part for name, part in x.items() if isinstance(part, Table)}
    id_names, group_names = _names(roles.ids, tables), _names(roles.groups, tables)

    feeds = None
    if "train" in tables:
        graph = model if isinstance(model, Graph) else _traced(model, tables["train"])
        feeds = _feeds(graph, tables["train"], roles, id_names, group_names)
        for name, table in tables.items():
            arrays = [feed.read(table) for feed in feeds]
            if name == "test":
                warn_of_unknown_words(graph, feeds, arrays)
            x[name] = packed(graph, arrays)
    elif roles.features is not None:
        raise DiverseError("features names the columns of a table, but train is not one.")
    else:
        x |= {name: table.cells for name, table in tables.items()}
    divisor = roles.divide_by
    if divisor is not None:
        divisor = check_number("divide_by", divisor, 1e-12)
        x = {name: divided(part, divisor) for name, part in x.items()}

    ids = _columns(roles.ids, id_names, tables.get("test"), "id")
    if len(ids) > 1:
        raise DiverseError(f"The id is one column, not {listing(ids)}.")
    groups = checked_groups(_columns(roles.groups, group_names, tables.get("test"), "group"))
    val_groups = _val_groups(roles, group_names, tables, list(groups), "val" in given, seed)
    texts = {name: values.tolist() for name, values in ids.items()}
    annotations = Annotations(texts, groups, val_groups, classes, feeds, divisor)
    return {name: (x[name], y[name]) for name in given}, annotations


def check_annotations(notes: Annotations, val_rows: int, test_rows: int) -> None:
    for columns, rows in ((notes.ids | notes.groups, test_rows), (notes.val_groups, val_rows)):
        split = "validation" if columns is notes.val_groups else "test"
        for name, values in columns.items():
            if len(values) != rows:
                raise DiverseError(
                    f"{name!r} has {len(values):,} values for {rows:,} {split} rows."
                )


def check_classes(notes: Annotations, classes: int) -> None:
    if notes.classes and len(notes.classes) != classes:
        raise DiverseError(
            f"There are {len(notes.classes):,} different labels ({listing(notes.classes)}), but "
            f"the model has {classes} classes. Mend the labels, or name all its classes in order "
            "with --classes (in Python, classes=)."
        )


def divided(x: Any, divisor: float) -> np.ndarray:
    is_numbers = not isinstance(x, dict | list | tuple) and np.asarray(x).dtype.kind in "biuf"
    if not is_numbers or not np.ndim(x):
        raise DiverseError("--divide-by needs data with a single input of numbers.")
    return divided_rows(np.asarray(x), divisor)


def as_table(data: Any, name: str) -> Any:
    return Table.of(data, name) if isinstance(data, pd.DataFrame) else data


def _pair(data: Any, name: str, target: Any) -> tuple[Any, Any]:
    data = dataset_pair(data, name) if is_dataset(data) else as_table(data, name)
    if not isinstance(data, Table):
        x, y = unpack(data, name)
        return as_table(x, f"{name} x"), y
    if target is None:
        raise DiverseError(f"Name the column of labels in {data.source} with --target (target=).")
    if name == "test" and (data.get(target) is None or (data.texts(target) == "").all()):
        return data, None
    return data, Table(data.source, data.cells[[data.find(target)]], data.decimal)


def _divided_by_column(given: Mapping[str, Any], split: Any) -> dict[str, Table]:
    table = as_table(given.get("train"), "the table")
    if len(given) > 1 or not isinstance(table, Table):
        raise DiverseError("With a split column, pass one table, and no val or test.")
    words = table.texts(split)
    names = words.map(key_of).map(_SPLIT_WORDS)
    if names.isna().any():
        row = int(names.isna().argmax())
        cell = table.cell(row, table.find(split))
        raise DiverseError(f"{cell} is {words.iloc[row][:40]!r}, not train, val or test.")
    if missing := sorted({"train", "test"} - set(names)):
        raise DiverseError(f"No row of {table.source} has the split {listing(missing)}.")
    return {name: table.where(names == name) for name in names.unique()}


def _encoded(y: Mapping[str, Any], classes: Any) -> tuple[dict[str, Any], list[str] | None]:
    """Numbers in arrays stay as they are. Their `classes` name them, or list the values used."""
    labels = {name: part for name, part in y.items() if part is not None}
    if not any(isinstance(part, Table) or _is_text(part) for part in labels.values()):
        names = None if classes is None else as_texts(pd.Series(list(classes), dtype=object))
        if names is None or not names.str.fullmatch(r"-?\d+").all() or not _is_flat(y["train"]):
            return dict(y), None if names is None else names.tolist()
    for name, part in labels.items():
        if not isinstance(part, Table):
            labels[name] = Table(name, pd.DataFrame({"y": np.asarray(part, object).ravel()}))
    encoded, class_names = encode_labels(labels, classes)
    return {**y, **encoded}, class_names


def _is_flat(y: Any) -> bool:
    first = y[0] if isinstance(y, list | tuple) and len(y) else 0
    return not isinstance(y, dict) and np.size(first) == 1 and np.shape(y)[1:] in ((), (1,))


def _is_text(y: Any) -> bool:
    is_flat = _is_flat(y) and np.size(y) > 0
    return is_flat and isinstance(np.asarray(y).flat[0], str | bytes)


def _traced(model: keras.Model, table: Table) -> Graph:
    """A subclassed model may declare no inputs; then it gets the table as one matrix."""
    try:
        return trace(model)
    except DiverseError:
        return trace(model, np.zeros((1, table.cells.shape[1]), np.float32))


def _feeds(
    graph: Graph, train: Table, roles: Roles, ids: list[Any], groups: list[Any]
) -> list[Feed]:
    def present(names: Sequence[Any]) -> list[str]:
        return [column for name in names if name is not None and (column := train.get(name))]

    taken = present([roles.target, roles.split, *ids])
    features = [roles.features] if isinstance(roles.features, str) else roles.features
    return choose_columns(slots_of(graph), train, features, taken, present(groups))


def _names(given: Any, tables: Mapping[str, Table]) -> list[Any]:
    """The columns that `given` names; none if it holds the values themselves."""
    test = tables.get("test")
    if isinstance(given, str):
        if test is None:
            raise DiverseError(f"{given!r} names a column, but test is no table. Pass its values.")
        return [given]
    if test is None or not isinstance(given, list | tuple):
        return []
    return list(given) if len(given) != len(test) or all(map(test.get, given)) else []


def _columns(given: Any, names: list[Any], table: Table | None, default: str) -> dict[str, Any]:
    if names and table is not None:
        return {str(name).strip(): table.texts(name) for name in names}
    if given is None or (isinstance(given, list | tuple) and not given):
        return {}
    if isinstance(given, pd.DataFrame | Mapping):
        return {str(name): as_texts(pd.Series(list(v))) for name, v in given.items()}
    if np.shape(given)[1:] not in ((), (1,)) or not np.ndim(given):
        raise DiverseError(f"Pass the {default}s as one column, a dict of columns or a DataFrame.")
    values = pd.Series(np.asarray(given, object).ravel())
    return {str(getattr(given, "name", None) or default): as_texts(values)}


def _val_groups(
    roles: Roles,
    names: list[Any],
    tables: Mapping[str, Table],
    wanted: list[str],
    has_val: bool,
    seed: int,
) -> Texts:
    if roles.val_groups is not None:
        found = checked_groups(_columns(roles.val_groups, [], None, "group"))
        if len(found) == len(wanted) == 1:
            return dict(zip(wanted, found.values(), strict=True))
        if set(found) != set(wanted):
            raise DiverseError(f"val_groups has {listing(found)}, and groups {listing(wanted)}.")
        return found
    table = tables.get("val" if has_val else "train")
    if not names or table is None or any(table.get(name) is None for name in names):
        return {}
    if not has_val:
        table = table.where(np.isin(np.arange(len(table)), held_out_rows(len(table), seed)))
    return checked_groups(_columns(None, names, table, "group"))
