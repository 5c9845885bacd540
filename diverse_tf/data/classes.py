"""Labels as a table holds them, turned into class indices by one rule."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.tables import Table, as_texts, key_of, parse_numbers
from diverse_tf.errors import DiverseError, listing


def encode_labels(
    labels: Mapping[str, Table], classes: Sequence[Any] | None
) -> tuple[dict[str, np.ndarray], list[str] | None]:
    """Each split's class indices, from its table of one column, and the classes' names.

    Without `classes`, numbers are the indices themselves, and text counts in alphabetical order.
    """
    texts = {name: table.texts(table.cells.columns[0]) for name, table in labels.items()}
    for name, table in labels.items():
        if (empty := (texts[name] == "").to_numpy()).any():
            cell = table.cell(int(empty.argmax()), table.cells.columns[0])
            raise DiverseError(f"{cell} is empty. Label every row, or, for the test rows, none.")
    train = labels["train"]
    if classes is None and train.is_numeric(train.cells.columns[0]):
        return {name: t.numbers(t.cells).to_numpy()[:, 0] for name, t in labels.items()}, None
    if classes is None:
        spellings = pd.Series(pd.concat(texts.values()).unique())
        names = spellings.groupby(spellings.map(key_of)).first().tolist()
    else:
        names = as_texts(pd.Series([classes] if isinstance(classes, str) else [*classes])).tolist()
    index = {key: position for position, key in enumerate(_keys(pd.Series(names), "."))}
    if classes is not None and len(index) < len(names):
        raise DiverseError(f"The classes must all differ, unlike {listing(names)}.")
    encoded = {}
    for name, table in labels.items():
        found = _keys(texts[name], table.decimal).map(index)
        if found.isna().any():
            row = int(found.isna().argmax())
            raise DiverseError(
                f"{table.cell(row, table.cells.columns[0])} is {texts[name].iloc[row][:40]!r}, "
                f"which is not among the classes {listing(names)}."
            )
        encoded[name] = found.to_numpy(np.int64)
    return encoded, names


def _keys(texts: pd.Series, decimal: str) -> pd.Series:
    """Letter case is ignored, and 1.0 is 1."""
    numbers = parse_numbers(texts, decimal)
    return as_texts(numbers).where(numbers.notna(), texts.map(key_of))
