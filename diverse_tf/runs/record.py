"""Read and write the folder of a `Record`. docs/reference/improve.md lists the files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from diverse_tf.data.files.storage import read_json, reading, write_json
from diverse_tf.data.tables import records
from diverse_tf.improving.fair_choice import ROLES
from diverse_tf.improving.record import Record
from diverse_tf.runs.claim import Claim
from diverse_tf.runs.migrations import with_members

FORMAT = 1
RECORD = "record.json"
PAGE = "record.html"
TABLES = ("table", "trade_off", "groups")


class RecordClaim(Claim):
    """This claim reserves a folder for one search for a better model."""

    noun = "search for a better model"
    marker = RECORD

    def own_files(self) -> list[str]:
        stems = ("improved", *ROLES)
        models = (path.name for stem in stems for path in self.folder.glob(f"{stem}.*"))
        return [PAGE, *models, *(f"{name}.csv" for name in TABLES)]

    def stored(self) -> Mapping[str, Any]:
        return read_record(self.folder).provenance

    def is_complete(self) -> bool:
        record = read_record(self.folder)
        return all((self.folder / name).exists() for name in record.model_files.values())


def write_record(folder: Path, record: Record) -> None:
    """Write the record's summary, provenance and tables to record.json."""
    tables = {name: records(getattr(record, name)) for name in TABLES}
    header = {"record_format": FORMAT, **record.summary, "provenance": record.provenance}
    write_json(folder / RECORD, header | tables)


def read_record(folder: Path) -> Record:
    """Read the record in a folder. Refuse one of another format."""
    stored = read_json(folder / RECORD)
    with reading(folder / RECORD):
        if stored.pop("record_format") != FORMAT:
            raise ValueError(f"this version reads the record format {FORMAT}")
        tables = [pd.DataFrame(stored.pop(name)) for name in TABLES]
        # JSON loses the type of a column that holds only missing values.
        typed = (
            table.astype(dict.fromkeys(table.columns[table.isna().all()], float))
            for table in tables
        )
        return Record(with_members(stored.pop("provenance")), stored, *typed)
