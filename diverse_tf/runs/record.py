"""`Record`: what `improve` tried and found, and its folder. docs/improving.md lists the files."""

import json
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from diverse_tf.analysis.changes import OVERALL
from diverse_tf.data.files.storage import read_json, reading
from diverse_tf.data.tables import records
from diverse_tf.errors import FileError, listing
from diverse_tf.improving.trade_off import CHOSEN

FORMAT = 1
RECORD = "record.json"
PAGE = "record.html"
MODEL = "improved.keras"
TABLES = ("table", "trade_off", "groups")


@dataclass(frozen=True, eq=False)
class Record:
    """`Improvement` describes its parts."""

    provenance: dict[str, Any]
    summary: dict[str, Any]
    table: pd.DataFrame
    trade_off: pd.DataFrame
    groups: pd.DataFrame

    @property
    def chosen(self) -> int | None:
        return next(iter(self.trade_off.index[self.trade_off["outcome"] == CHOSEN].tolist()), None)

    @property
    def is_goal(self) -> pd.Series:
        """For each line of `table`."""
        is_grouping = self.table["grouping"] == (self.summary["grouping"] or OVERALL)
        return is_grouping & (self.table["figure"] == self.summary["goal"])

    @property
    def is_confirmed(self) -> bool:
        """Whether the test rows show the chosen model's gain too."""
        line = self.line(self.summary["goal"])
        return bool(self.summary["found"] and line and line["change_high"] < 0)

    @property
    def test_loss_rise(self) -> float | None:
        """The chosen model's, in the terms of ε."""
        if not self.summary["found"] or not (line := self.line("loss")):
            return None
        return line["change"] / (
            (line["before"] or 1) if self.summary["task"] == "regression" else 1
        )

    @property
    def leaves_epsilon(self) -> bool:
        """On the test rows."""
        return (self.test_loss_rise or 0) > self.summary["epsilon"]

    def line(self, figure: str, split: str = "test") -> dict[str, Any] | None:
        """Of `table`; for a figure of groups, over those of the goal."""
        own = self.table[(self.table["figure"] == figure) & (self.table["split"] == split)]
        own = own[own["grouping"].isin([OVERALL, self.summary["grouping"]])]
        return next(iter(records(own)), None)

    def to_json(self) -> dict[str, Any]:
        tables = {name: records(getattr(self, name)) for name in TABLES}
        return {"record_format": FORMAT, **self.summary, "provenance": self.provenance, **tables}


def holds_record(folder: Path) -> bool:
    """Whether one was written there to its end."""
    if not (folder / PAGE).exists():
        return False
    return not read_json(folder / RECORD).get("found") or (folder / MODEL).exists()


def read_record(folder: Path) -> Record:
    stored = read_json(folder / RECORD)
    with reading(folder / RECORD):
        if stored.pop("record_format") != FORMAT:
            raise ValueError(f"this version reads the record format {FORMAT}")
        tables = [pd.DataFrame(stored.pop(name)) for name in TABLES]
        typed = (t.astype(dict.fromkeys(t.columns[t.isna().all()], float)) for t in tables)
        return Record(stored.pop("provenance"), stored, *typed)


def claim_folder(folder: Path, provenance: Mapping[str, Any]) -> None:
    """Make it, and refuse it unless it is free or holds the record of this same search."""
    if folder.exists() and not folder.is_dir():
        raise FileError(f"{folder} is a file. The record needs a folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise FileError(f"Cannot write to {folder}: {error.strerror}.") from error
    if (folder / RECORD).exists():
        stored = read_json(folder / RECORD).get("provenance")
        stored, own = stored if isinstance(stored, dict) else {}, json.loads(json.dumps(provenance))
        sections = [(own[name], stored.get(name, {})) for name in ("settings", "sha256")]
        if differing := [k for new, old in sections for k in new if old.get(k) != new[k]]:
            raise FileError(
                f"{folder} holds the record of another search, which differs in "
                f"{listing(differing)}. Choose another folder, or delete that one."
            )
    elif clashing := [
        name for name in (PAGE, MODEL, *(f"{t}.csv" for t in TABLES)) if (folder / name).exists()
    ]:
        raise FileError(
            f"{folder} already holds {listing(clashing)}, which the record would overwrite. "
            "Choose another folder."
        )
