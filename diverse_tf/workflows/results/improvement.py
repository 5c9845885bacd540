"""`Improvement` is the result of `improve`."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from diverse_tf.errors import checked_path
from diverse_tf.improving.record import Record
from diverse_tf.report.improvement_page import improvement_view
from diverse_tf.report.words.findings import caveat_lines, wrapped
from diverse_tf.report.words.improvement import improvement_findings
from diverse_tf.steps.alternatives import BetterModel
from diverse_tf.workflows.results.check import Check, held_to_limits
from diverse_tf.workflows.results.saving import save


@dataclass(frozen=True, eq=False, repr=False)
class Improvement:
    """An improvement holds a search for a better model. `improve` and `load` make one."""

    _result: BetterModel

    def __repr__(self) -> str:
        return wrapped([*improvement_findings(self._record), *caveat_lines(self.summary)])

    def _repr_html_(self) -> str:
        return improvement_view(self._record)

    @property
    def _record(self) -> Record:
        return self._result.record

    @property
    def model(self) -> Any:
        """A plain model of your own library, or None if none was found."""
        return self._result.model()

    @property
    def others(self) -> dict[str, Any]:
        """Further plain models by role, such as "meets_limit", which need not be as good as yours.

        `summary["others"]` has their figures.
        """
        others = self._record.others.items()
        return {role: self._result.candidate(other["candidate"]) for role, other in others}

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
        save(checked_path(folder), self._result)
