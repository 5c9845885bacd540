"""Turn labels as people hold them into class indices, by one rule."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.tables import EXACT_UP_TO, Table, as_texts, key_of, parse_numbers
from diverse_tf.errors import DiverseError, listing
from diverse_tf.tasks import Task


def encoded(y: Mapping[str, Any], classes: Any) -> tuple[dict[str, Any], list[str] | None]:
    """Return each split's labels as numbers, and the classes' names if they have any.

    `y` has the user's labels by split, and `classes` is their list of the classes, or None. A table
    of several columns becomes a matrix of 0 and 1, and text becomes class indices. Numbers in
    arrays stay as they are, and `classes` only names them. But if `classes` are whole numbers, they
    list the values in use, and each label becomes its position among them.
    """
    labels = {name: part for name, part in y.items() if part is not None}
    if multi_label_tables := [
        part for part in labels.values() if isinstance(part, Table) and part.cells.shape[1] > 1
    ]:
        matrices = {
            name: _multi_label_matrix(part) if isinstance(part, Table) else part
            for name, part in labels.items()
        }
        return {**y, **matrices}, [
            *map(str, multi_label_tables[0].cells.columns if classes is None else classes)
        ]
    if not any(isinstance(part, Table) or _is_text(part) for part in labels.values()):
        names = None if classes is None else as_texts(pd.Series(list(classes), dtype=object))
        are_whole_numbers = names is not None and names.str.fullmatch(r"-?\d+").all()
        if not (labels and are_whole_numbers and _is_flat(next(iter(labels.values())))):
            return dict(y), None if names is None else names.tolist()
    for name, part in labels.items():
        if not isinstance(part, Table):
            labels[name] = Table(name, pd.DataFrame({"y": np.asarray(part, object).ravel()}))
    indices, class_names = encode_labels(labels, classes)
    return {**y, **indices}, class_names


def check_class_count(names: Sequence[str] | None, task: Task) -> None:
    """Refuse class names for a regressor, or a number of them that the model does not have."""
    # An empty shape means one number for each row, which is a regression.
    if names and not task.shape:
        raise DiverseError(
            f"The model predicts a quantity, but the labels are the classes {listing(names)}. If "
            "it is a classifier, pass --task classification (task='classification')."
        )
    if names and len(names) != (classes := task.width):
        raise DiverseError(
            f"There are {len(names):,} different labels ({listing(names)}), but the model has "
            f"{classes} classes. Mend the labels, or name all its classes in order with "
            "--classes (in Python, classes=)."
        )


def encode_labels(
    labels: Mapping[str, Table], classes: Sequence[Any] | None
) -> tuple[dict[str, np.ndarray], list[str] | None]:
    """Return each split's class indices, from its table of one column, and the classes' names.

    Without `classes`, numbers are the indices themselves, and text counts in alphabetical order.
    """
    texts = {name: table.texts(table.cells.columns[0]) for name, table in labels.items()}
    for name, table in labels.items():
        if (is_empty := (texts[name] == "").to_numpy()).any():
            cell = table.cell(int(is_empty.argmax()), table.cells.columns[0])
            raise DiverseError(f"{cell} is empty. Label every row, or, for the test rows, none.")
    first = next(iter(labels.values()))
    if classes is None and first.is_numeric(first.cells.columns[0]):
        return {
            name: table.numbers(table.cells).to_numpy()[:, 0] for name, table in labels.items()
        }, None
    if classes is None:
        spellings = pd.Series(pd.concat(texts.values()).unique())
        # Spellings that differ only in case or spacing are one class, named by the first seen.
        names = spellings.groupby(spellings.map(key_of)).first().tolist()
    else:
        names = as_texts(pd.Series([classes] if isinstance(classes, str) else [*classes])).tolist()
    index_by_key = {key: position for position, key in enumerate(label_keys(pd.Series(names), "."))}
    if classes is not None and len(index_by_key) < len(names):
        raise DiverseError(f"The classes must all differ, unlike {listing(names)}.")
    indices = {}
    for name, table in labels.items():
        split_indices = label_keys(texts[name], table.decimal).map(index_by_key)
        if split_indices.isna().any():
            row = int(split_indices.isna().argmax())
            raise DiverseError(
                f"{table.cell(row, table.cells.columns[0])} is {texts[name].iloc[row][:40]!r}, "
                f"which is not among the classes {listing(names)}."
            )
        indices[name] = split_indices.to_numpy(np.int64)
    return indices, names


def _multi_label_matrix(table: Table) -> np.ndarray:
    """Return several labels per row, with a column for each. Refuse any value but 0 and 1."""
    values = table.numbers(table.cells).to_numpy()
    if len(bad_cells := np.argwhere((values != 0) & (values != 1))):
        row, column = bad_cells[0]
        cell = table.cell(row, table.cells.columns[column])
        raise DiverseError(f"{cell} is {values[row, column]:g}. Each of several labels is 0 or 1.")
    return values


def _is_flat(y: Any) -> bool:
    """Return whether `y` has a single label for each row, as a vector or as one column."""
    first = y[0] if isinstance(y, list | tuple) and len(y) else 0
    return not isinstance(y, dict) and np.size(first) == 1 and np.shape(y)[1:] in ((), (1,))


def _is_text(y: Any) -> bool:
    is_flat = _is_flat(y) and np.size(y) > 0
    return is_flat and isinstance(np.asarray(y).flat[0], str | bytes)


def label_keys(texts: pd.Series, decimal: str) -> pd.Series:
    """Return the keys by which labels are matched: letter case is ignored, and 1.0 is 1."""
    numbers = parse_numbers(texts, decimal)
    return as_texts(numbers).where(numbers.abs() < EXACT_UP_TO, texts.map(key_of))
