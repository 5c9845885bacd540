"""What an audit knows of its rows besides their inputs and labels."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.columns import Feed
from diverse_tf.errors import DiverseError

MAX_GROUP_COLUMNS = 8
MAX_GROUPS = 1000
MISSING = "(missing)"

Texts = dict[str, list[str]]


@dataclass(frozen=True, eq=False)
class Annotations:
    """Plain JSON values.

    Attributes:
        ids, groups, val_groups: text columns by name. `ids` has at most one.
        classes: their names, in the model's order.
        feeds: for a table, the columns of each input.
        divide_by: what x was divided by, which new rows need too.
    """

    ids: Texts = field(default_factory=dict)
    groups: Texts = field(default_factory=dict)
    val_groups: Texts = field(default_factory=dict)
    classes: list[str] | None = None
    feeds: list[Feed] | None = None
    divide_by: float | None = None

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Annotations":
        feeds = stored["feeds"] and [Feed(**feed) for feed in stored["feeds"]]
        return cls(**{**stored, "feeds": feeds})

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "feeds": self.feeds and [asdict(feed) for feed in self.feeds]}

    def sha256(self) -> str:
        return hashlib.sha256(json.dumps(self.to_json()).encode()).hexdigest()

    @property
    def columns(self) -> list[str] | None:
        return None if self.feeds is None else [c for feed in self.feeds for c in feed.columns]

    def describing(self, samples: pd.DataFrame, columns: Texts) -> pd.DataFrame:
        """`samples` with these columns after `row`, and with the name of the decision."""
        table = samples.copy()
        if self.classes:
            decision = np.array(self.classes, object)[table["reference_class"]]
            table.insert(list(table).index("reference_class") + 1, "decision", decision)
        for position, (name, values) in enumerate(columns.items(), 1):
            while name in table:
                name += "_given"
            table.insert(position, name, values)
        return table


def checked_groups(columns: Mapping[str, pd.Series]) -> Texts:
    if len(columns) > MAX_GROUP_COLUMNS:
        raise DiverseError(
            f"{len(columns)} group columns are past the limit of {MAX_GROUP_COLUMNS}."
        )
    for name, values in columns.items():
        if (count := values.nunique()) > MAX_GROUPS:
            raise DiverseError(
                f"Group column {name!r} has {count:,} values; the limit is {MAX_GROUPS:,}. Bin it."
            )
    return {name: values.replace("", MISSING).tolist() for name, values in columns.items()}
