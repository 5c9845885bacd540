"""What an audit knows of its rows besides their inputs and labels."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.columns import Feed
from diverse_tf.errors import DiverseError, caveat, listing

MAX_GROUP_COLUMNS = 8
MAX_GROUPS = 1000
MISSING = "(missing)"
SMALL = 30  # a group with fewer rows says little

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

    def check_rows(self, val_rows: int, test_rows: int) -> None:
        for split, rows, columns in (
            ("test", test_rows, self.ids | self.groups),
            ("validation", val_rows, self.val_groups),
        ):
            for name, values in columns.items():
                if len(values) != rows:
                    raise DiverseError(
                        f"{name!r} has {len(values):,} values for {rows:,} {split} rows."
                    )

    def note_small_groups(self) -> None:
        for name, values in self.groups.items():
            if small := sorted(value for value, rows in Counter(values).items() if rows < SMALL):
                caveat(
                    "small_groups",
                    f"In {name!r}, {listing(small)} {'has' if len(small) == 1 else 'have'} fewer "
                    f"than {SMALL} test rows. Such groups are marked as small, and left out of "
                    "the gaps.",
                )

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
