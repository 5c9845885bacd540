"""`Improvement`: what `improve` returns."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from diverse_tf.data.files.atomic import writing
from diverse_tf.data.files.storage import write_json
from diverse_tf.errors import checked_path
from diverse_tf.report.improvement_page import improvement_view
from diverse_tf.report.words.findings import doubts, wrapped
from diverse_tf.report.words.improvement import improvement_findings
from diverse_tf.runs.record import MODEL, RECORD, Record, claim_folder
from diverse_tf.workflows.results.saving import record_for_people

if TYPE_CHECKING:
    import keras


@dataclass(frozen=True, eq=False, repr=False)
class Improvement:
    """A search for a better model. `improve` makes one."""

    _record: Record
    _open: Callable[[], "keras.Model | None"]

    def __repr__(self) -> str:
        return wrapped([*improvement_findings(self._record), *doubts(self.summary)])

    def _repr_html_(self) -> str:
        return improvement_view(self._record)

    @cached_property
    def model(self) -> "keras.Model | None":
        """Plain Keras, or None if none was found."""
        return self._open() if self.found else None

    @property
    def found(self) -> bool:
        """Whether a model was as good, and better beyond noise, on the validation rows."""
        return self.summary["found"]

    @property
    def summary(self) -> dict[str, Any]:
        """The goal, the rule, the finding in words, and the caveats."""
        return self._record.summary

    @property
    def provenance(self) -> dict[str, Any]:
        """The settings, library versions, and hashes of the model and the data."""
        return self._record.provenance

    @property
    def table(self) -> pd.DataFrame:
        """Each figure before and after, on val and test, with 95% intervals."""
        return self._record.table.copy()

    @property
    def trade_off(self) -> pd.DataFrame:
        """A row per strength that was tried, with its `outcome`."""
        return self._record.trade_off.copy()

    @property
    def groups(self) -> pd.DataFrame:
        """For all test rows and each group: its rates, and the decisions that change each way."""
        return self._record.groups.copy()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model and the record. A folder that holds another record is refused."""
        self._save(checked_path(folder), lambda: None)

    def _save(self, folder: Path, stop_the_clock: Callable[[], None]) -> None:
        claim_folder(folder, self.provenance)
        if self.model is None:
            self._write_record(folder, {}, stop_the_clock)
            (folder / MODEL).unlink(missing_ok=True)
            return
        with writing(folder / MODEL) as path:
            self.model.save(path)
            files = {MODEL: hashlib.sha256(path.read_bytes()).hexdigest()}
            self._write_record(folder, files, stop_the_clock)

    def _write_record(
        self, folder: Path, files: dict[str, str], stop_the_clock: Callable[[], None]
    ) -> None:
        """The JSON first, since it marks the other files as this record's, and again last."""
        record = replace(self._record, provenance=self.provenance | {"file_sha256": files})
        write_json(folder / RECORD, record.to_json())
        for name, write in record_for_people(record).items():
            write(folder / name)
        stop_the_clock()
        write_json(folder / RECORD, record.to_json())
