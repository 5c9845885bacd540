"""`Improvement` is the result of `improve`."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from diverse_tf.errors import DiverseError, checked_path
from diverse_tf.improving.record import Record
from diverse_tf.models.model import Loading
from diverse_tf.models.registry import adapter_named
from diverse_tf.report.improvement_page import improvement_view
from diverse_tf.report.words.findings import doubts, wrapped
from diverse_tf.report.words.improvement import improvement_findings
from diverse_tf.runs.record import RecordClaim
from diverse_tf.workflows.results.check import Check, held_to_limits
from diverse_tf.workflows.results.saving import restore_missing, write_improvement
from diverse_tf.workflows.results.stored import stored_model


@dataclass(frozen=True, eq=False, repr=False)
class Improvement:
    """An improvement holds a search for a better model. `improve` and `load` make one."""

    _record: Record
    _open: Callable[[], Any]

    def __repr__(self) -> str:
        return wrapped([*improvement_findings(self._record), *doubts(self.summary)])

    def _repr_html_(self) -> str:
        return improvement_view(self._record)

    @cached_property
    def model(self) -> Any:
        """A plain model of your own library, or None if none was found."""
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
        """A row per strength or size that was tried, with its `outcome`."""
        return self._record.trade_off.copy()

    @property
    def groups(self) -> pd.DataFrame:
        """For all test rows and each group: its rates, and the decisions that change each way."""
        return self._record.groups.copy()

    def check(
        self,
        *,
        max: Mapping[str, float] | None = None,
        min: Mapping[str, float] | None = None,
        allow: str | Iterable[str] = (),
    ) -> Check:
        """Hold the new model's test figures to limits, as `Audit.check` does.

        The check fails if no model was found.

        A figure is one of `table`, such as "selection_gap"; with a dot, another of its columns, as
        in "accuracy.change"; or "ratio.selection_rate".
        """
        return held_to_limits(self._record, {"max": max, "min": min}, None, allow)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model and the record. A folder that holds another record is refused."""
        path = checked_path(folder)
        with RecordClaim(path, self.provenance).held() as finished:
            if finished:
                restore_missing(path, self._record, None)
            else:
                write_improvement(path, self._record, self.model)


def stored_improvement(folder: Path, record: Record, loading: Loading) -> Improvement:
    """Return the `Improvement` saved in `folder`. Its model is loaded when it is needed."""
    provenance = record.provenance
    path = folder.resolve() / record.model_file

    def model() -> Any:
        if not record.model_file:
            raise DiverseError("This model would have been a pickle. Improve again, without out=.")
        adapter = adapter_named(provenance["members"]["kind"])
        sha256 = provenance.get("file_sha256", {}).get(path.name)
        return stored_model(adapter, path, loading, "improve again", sha256)

    return Improvement(record, model)
