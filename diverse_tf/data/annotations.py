"""Hold what an audit knows of its rows besides their inputs and labels."""

import hashlib
import json
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.bins import MISSING, binned
from diverse_tf.data.column_types import ColumnType
from diverse_tf.data.columns import Feed
from diverse_tf.data.favourable import decision_spellings
from diverse_tf.data.schema import Schema
from diverse_tf.data.tables import as_texts, key_of
from diverse_tf.errors import DiverseError, caveat, listing
from diverse_tf.tasks import Task

MAX_GROUP_COLUMNS = 8
MAX_GROUPS = 1000
SMALL = 30  # a group with fewer rows says little

# Left out while they are empty, so that earlier runs keep their hash.
_OMITTED_WHEN_UNSET = (
    "keeps_spaces",
    "bins",
    "asked_for_bins",
    "is_preprocessed",
    "unread",
    "favourable",
    "schema",
)

Texts = dict[str, list[str]]


@dataclass(frozen=True, eq=False)
class Annotations:
    """Holds the rows' ids and groups, and how the data was read, as plain JSON values.

    Attributes:
        ids, groups, val_groups: text columns by name. `ids` has at most one.
        classes: their names, in the model's order.
        feeds: for a table, the columns of each input.
        divide_by: what x was divided by, which new rows need too.
        keeps_spaces: whether the model reads a file's text with the spaces around it.
        bins: the edges for each group column that is binned.
        asked_for_bins: whether the user said which are.
        is_preprocessed: whether a function of the user's stands between the feeds and the model.
        unread: the feeds, by position, that this function must be given but does not read.
        favourable: the number of the decision that people want, if the user named it.
        schema: the types of the columns that a file of new rows is read by.
    """

    ids: Texts = field(default_factory=dict)
    groups: Texts = field(default_factory=dict)
    val_groups: Texts = field(default_factory=dict)
    classes: list[str] | None = None
    feeds: list[Feed] | None = None
    divide_by: float | None = None
    keeps_spaces: bool = False
    bins: dict[str, list[float]] = field(default_factory=dict)
    asked_for_bins: bool = False
    is_preprocessed: bool = False
    unread: list[int] = field(default_factory=list)
    favourable: int | None = None
    schema: Schema = field(default_factory=dict)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Annotations":
        """Return the annotations that `to_json` stored."""
        feeds = stored["feeds"] and [Feed(**feed) for feed in stored["feeds"]]
        schema = {name: ColumnType(**fields) for name, fields in stored.get("schema", {}).items()}
        return cls(**{**stored, "feeds": feeds, "schema": schema})

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON values, without the optional ones that are unset."""
        feeds = None if self.feeds is None else [asdict(feed) for feed in self.feeds]
        schema = {name: vars(column_type) for name, column_type in self.schema.items()}
        stored = {**vars(self), "feeds": feeds, "schema": schema}
        defaults = vars(Annotations())
        unset = [name for name in _OMITTED_WHEN_UNSET if stored[name] == defaults[name]]
        return {name: value for name, value in stored.items() if name not in unset}

    def positive(self, task: Task) -> int | None:
        """Return the decision that rates count: the favourable one, or else class 1 of two."""
        if self.favourable is not None:
            return self.favourable
        return 1 if task.is_binary else None

    def favourable_name(self, task: Task) -> str | None:
        """Return the favourable decision as the option names it."""
        if self.favourable is None:
            return None
        return decision_spellings(task, self.classes)[self.favourable]

    def sha256(self) -> str:
        """Return a hash of the annotations, without those that follow from the rows."""
        # The schema follows from the rows, as do the bins unless they were asked for.
        hashed = replace(self, schema={}, bins=self.bins if self.asked_for_bins else {})
        return hashlib.sha256(json.dumps(hashed.to_json()).encode()).hexdigest()

    def grouped(self, groups: Texts) -> pd.DataFrame:
        """Return the test or validation `groups` as reported: a binned column as its ranges."""
        return pd.DataFrame(
            dict(
                (f"{name} range", binned(values, self.bins[name]))
                if name in self.bins
                else (name, values)
                for name, values in groups.items()
            )
        )

    @property
    def columns(self) -> list[str] | None:
        """The columns that the model reads, or None if the data is not a table."""
        if self.feeds is None:
            return None
        return [
            column
            for position, feed in enumerate(self.feeds)
            if position not in self.unread
            for column in feed.columns
        ]

    def check_rows(self, val_rows: int, test_rows: int) -> None:
        """Refuse ids or groups of the wrong length, and a group column with too many values."""
        for split, rows, columns in (
            ("test", test_rows, self.ids | self.groups),
            ("validation", val_rows, self.val_groups),
        ):
            for name, values in columns.items():
                if len(values) != rows:
                    raise DiverseError(
                        f"{name!r} has {len(values):,} values for {rows:,} {split} rows."
                    )
        for name, values in [*self.groups.items(), *self.val_groups.items()]:
            if name not in self.bins and (count := len(set(values))) > MAX_GROUPS:
                raise DiverseError(
                    f"Group column {name!r} has {count:,} values; the limit is {MAX_GROUPS:,}. "
                    "Merge some, or if they are numbers, pass --bins (bins=)."
                )

    def note_caveats(self) -> None:
        """Record caveats for repeated ids and for small groups."""
        for name, values in self.ids.items():
            if repeated := [value for value, rows in Counter(values).items() if rows > 1]:
                caveat(
                    "repeated_ids",
                    f"In {name!r}, several test rows have the same id: {listing(repeated, 4)}. "
                    "Each row counts as a decision, and `row` tells them apart. Unless you pass "
                    "--clusters (clusters=), rows with one id go together in refits and intervals.",
                )
        for name, values in self.grouped(self.groups).items():
            counts = values.value_counts()
            if small := sorted(group for group, rows in counts.items() if 0 < rows < SMALL):
                caveat(
                    "small_groups",
                    f"In {name!r}, {listing(small)} {'has' if len(small) == 1 else 'have'} fewer "
                    f"than {SMALL} test rows. Such groups are marked as small, and left out of "
                    "the gaps.",
                )

    def describing(self, samples: pd.DataFrame, columns: Texts, task: Task) -> pd.DataFrame:
        """Return a copy of a table of results by row, with the user's ids or groups added.

        Those `columns` go after its first column, `row`. If the decisions have names, a column
        `decision` spells out `reference_class`, which is the number of the audited model's
        decision.
        """
        table = samples.copy()
        if (names := task.decision_names or self.classes) and "reference_class" in table:
            decision = np.array(names, object)[table["reference_class"]]
            table.insert(list(table).index("reference_class") + 1, "decision", decision)
        return with_columns(table, columns)

    def rows_of(self, ids: Iterable[Any]) -> list[int]:
        """Return the test row that has each id. Ids are text, so 7 is "7", and not "007".

        An id that no test row has, or that several have, is refused.
        """
        if not self.ids:
            raise DiverseError("This audit has no ids, so name rows by their number, from 0.")
        [(name, test_ids)] = self.ids.items()
        rows_by_id = defaultdict(list)
        for row, text in enumerate(test_ids):
            rows_by_id[unicodedata.normalize("NFC", text)].append(row)
        rows = []
        for text in as_texts(pd.Series(list(ids), dtype=object)):
            matches = rows_by_id.get(unicodedata.normalize("NFC", text), [])
            if len(matches) > 1:
                raise DiverseError(
                    f"The rows {listing(matches)} all have the {name} {text!r}. "
                    "Name one by its number."
                )
            if not matches:
                similar = [
                    known
                    for known in rows_by_id
                    if key_of(known).lstrip("0") == key_of(text).lstrip("0")
                ]
                if similar:
                    hint = f"Did you mean {similar[0]!r}?"
                else:
                    hint = f"There are {listing(rows_by_id, 3)}."
                raise DiverseError(f"No test row has the {name} {text[:80]!r}. {hint}")
            rows += matches
        return rows


def with_columns(table: pd.DataFrame, columns: Texts) -> pd.DataFrame:
    """Insert the user's columns after the first column of `table`, in place, and return it.

    A name that the table already has gets the suffix "_given".
    """
    for position, (name, values) in enumerate(columns.items(), 1):
        while name in table:
            name += "_given"
        table.insert(position, name, values)
    return table


def checked_groups(columns: Mapping[str, pd.Series]) -> Texts:
    """Return the group columns with one spelling for each group. Refuse too many columns."""
    if len(columns) > MAX_GROUP_COLUMNS:
        raise DiverseError(
            f"{len(columns)} group columns are past the limit of {MAX_GROUP_COLUMNS}."
        )
    return {name: _merge_spellings(name, values).tolist() for name, values in columns.items()}


def _merge_spellings(name: str, values: pd.Series) -> pd.Series:
    """Replace spellings that differ only in case, spacing or coding by the commonest of them.

    A caveat lists what was merged in the group column `name`. A blank becomes `MISSING`.
    """
    commonest: dict[str, str] = {"": MISSING}
    spellings = sorted(values.value_counts().items(), key=lambda counted: (-counted[1], counted[0]))
    normalised = {spelling: unicodedata.normalize("NFC", spelling) for spelling, _ in spellings}
    # The commonest spelling comes first, so it is the one that `setdefault` keeps for its key.
    merged = {
        spelling: commonest.setdefault(key_of(spelling), text)
        for spelling, text in normalised.items()
    }
    if merges := [
        f"{text!r} as {merged[spelling]!r}"
        for spelling, text in normalised.items()
        if spelling and text != merged[spelling]
    ]:
        caveat("merged_groups", f"In {name!r}, these count as one group: {', '.join(merges[:6])}.")
    return values.map(merged)
