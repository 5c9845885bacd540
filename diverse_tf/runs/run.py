"""`Run`: all that an audit holds apart from its models, and the tables that follow from it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis import curves
from diverse_tf.analysis.breakdown import by_label
from diverse_tf.analysis.changes import changes_by_group, rates_by_group
from diverse_tf.analysis.gaps import OnValidation, group_gaps
from diverse_tf.analysis.groups import Decided, Grouping, by_group, groupings
from diverse_tf.analysis.like_scores import at_like_scores
from diverse_tf.data.annotations import Annotations
from diverse_tf.data.files.spill import each
from diverse_tf.data.splits import Split
from diverse_tf.improving.record import Record
from diverse_tf.ranking.summary import COLUMNS, FeatureRanking
from diverse_tf.retraining.as_members import left_out_runs, with_whole_ranges
from diverse_tf.retraining.chances import changes_of
from diverse_tf.retraining.churn import churn_by_group, with_forecast
from diverse_tf.retraining.withdrawn import Withdrawals, withdrawals
from diverse_tf.sets.guards import PASSES_GUARDS
from diverse_tf.sets.rashomon_set import RashomonSet

FORECAST = "forecast"
TABLES = (
    *("candidates", "samples", "features", "groups", "gaps"),
    *("by_epsilon", "abstention", "changes", "by_label"),
)


@dataclass(frozen=True, eq=False)
class Run:
    """
    Attributes:
        rows: those that are kept, by their names in `folder.ROWS`.
        member_arrays: what makes the members, together with their model files.
        on_val: the set on the validation rows, for a source that cannot measure it again.
        val_decisions: the reference's and each member's, if the validation rows have groups.
        other_version: in a comparison of two models, the second one's decisions, member or not.
        steps: a review's forecast and its searches for a better model, by their folders' names.
        other_predictions: those behind `other_version`, unless the run is from version 0.2.
        reasons: a review's for some test "rows": the "names" of the columns, and for each row the
            numbers of the leading "features", or -1, with their "effects" and those "errors".
    """

    provenance: dict[str, Any]
    summary: dict[str, Any]
    rashomon_set: RashomonSet
    annotations: Annotations = field(default_factory=Annotations)
    rows: dict[str, Split] = field(default_factory=dict)
    member_arrays: dict[str, np.ndarray] = field(default_factory=dict)
    ranking: FeatureRanking | None = None
    on_val: RashomonSet | None = None
    val_decisions: np.ndarray | None = None
    other_version: np.ndarray | None = None
    steps: dict[str, "Run | Record"] = field(default_factory=dict)
    other_predictions: np.ndarray | None = None
    reasons: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def retrained(self) -> "Run | None":
        """The run that holds the forecast: this one, or a step of it."""
        step = self if self.summary["forecast"] else self.steps.get(FORECAST)
        return step if isinstance(step, Run) else None

    @property
    def records(self) -> dict[str, Record]:
        return {goal: step for goal, step in self.steps.items() if isinstance(step, Record)}

    @property
    def skipped(self) -> dict[str, str]:
        """Why each step of a review did not run."""
        return self.summary["review"]["skipped"] if self.summary["review"] else {}

    @property
    def page_reasons(self) -> dict[str, np.ndarray]:
        """The `reasons`, unless their errors are unknown: in format 3 some had the wrong sign."""
        return self.reasons if "errors" in self.reasons else {}

    @property
    def positive(self) -> int | None:
        """The decision that the groups' rates count."""
        return self.annotations.positive(self.rashomon_set.task)

    def has_caveat(self, code: str) -> bool:
        return any(caveat["code"] == code for caveat in self.summary["caveats"])

    @property
    def candidates(self) -> pd.DataFrame:
        return self.rashomon_set.candidate_table()

    @cached_property
    def measured_rows(self) -> pd.DataFrame:
        """`samples` without the user's columns, which may have the same names."""
        found, step = self.rashomon_set, self.retrained
        if step is None or step is self:
            return with_forecast(found.samples, found, self.summary)
        table = with_whole_ranges(found.samples, found.task, self.left_out_predictions())
        return table.join(step.measured_rows.iloc[:, -1])

    def left_out_predictions(self) -> Iterator[np.ndarray]:
        """Yield the test predictions of a review's retrainings that are not among its members."""
        if (step := self.retrained) is not None and step is not self:
            runs = step.rashomon_set
            yield from each(runs.predictions, left_out_runs(self.rashomon_set, len(runs)))

    @cached_property
    def by_interest(self) -> np.ndarray:
        """The test rows: first those that change, or are likeliest to, and then the least sure."""
        found, measured = self.rashomon_set, self.measured_rows
        keys = [found.task.doubt(found.reference)] if found.task.decides else []
        keys += [
            measured[k].fillna(0).to_numpy() for k in curves.CONTESTED_BY[::-1] if k in measured
        ]
        if self.other_predictions is not None:
            keys.append(found.task.distances(self.other_predictions, found.reference, np))
        if self.other_version is not None:
            keys.append(self.other_version != found.reference_decisions)
        return np.lexsort([-own.astype(float) for own in keys])

    @property
    def samples(self) -> pd.DataFrame:
        notes, found, table = self.annotations, self.rashomon_set, self.measured_rows
        if self.other_version is not None:
            table = table.assign(other_class=self.other_version)
        return notes.describing(table, notes.ids | notes.groups, found.task)

    @property
    def features(self) -> pd.DataFrame:
        return self.ranking.table if self.ranking else pd.DataFrame(columns=list(COLUMNS))

    @property
    def importances(self) -> pd.DataFrame:
        return self.ranking.importances if self.ranking else pd.DataFrame()

    @cached_property
    def groups(self) -> pd.DataFrame:
        if not self.annotations.groups:
            return pd.DataFrame(columns=["grouping", "group"])
        test = self._on_test if self.rashomon_set.task.decides else None
        further = churn_by_group if self.retrained is self else None
        table = by_group(self.rashomon_set, test, self.groupings, further)
        if (step := self.retrained) is None or step is self:
            return table
        return table.join(step.groups.filter(regex="^expected_"))

    @cached_property
    def at_like_scores(self) -> pd.DataFrame:
        """For each line of `groups`: its tested figure, against that of rows with like scores."""
        found = self.rashomon_set
        if self.retrained is self:
            values = self.changes_by_run.mean(axis=0)
        elif found.task.decides:
            values = found.dissent.against > 0
        else:
            values = found.samples["prediction_range"]
        return at_like_scores(found, np.asarray(values, float), self.groupings)

    @cached_property
    def gaps(self) -> pd.DataFrame:
        if not self.annotations.groups or not self.rashomon_set.task.decides:
            return pd.DataFrame(columns=["grouping", "measure"])
        return group_gaps(self._on_test, self._on_validation(), self.groupings)

    @cached_property
    def by_label(self) -> pd.DataFrame:
        return by_label(self.rashomon_set, self.annotations.classes)

    @cached_property
    def by_epsilon(self) -> pd.DataFrame:
        return curves.by_epsilon(self.rashomon_set)

    @cached_property
    def abstention(self) -> pd.DataFrame:
        return curves.abstention(self.rashomon_set)

    @cached_property
    def changes(self) -> pd.DataFrame:
        if self.other_version is None:
            return pd.DataFrame(columns=["grouping", "group"])
        both = self.rashomon_set, self.other_version, self.groupings
        return changes_by_group(*both).join(rates_by_group(*both, self.positive))

    @cached_property
    def changes_by_run(self) -> np.ndarray:
        """In a forecast: what each retraining changes, (runs, rows)."""
        return changes_of(self.rashomon_set)

    @cached_property
    def withdrawals(self) -> Withdrawals | None:
        """In a forecast: what a retraining takes back of the rarer decisions."""
        return withdrawals(self.rashomon_set)

    @cached_property
    def groupings(self) -> list[Grouping]:
        return list(groupings(self.annotations.grouped(self.annotations.groups), scattered=False))

    @cached_property
    def _on_test(self) -> Decided:
        found = self.rashomon_set
        return Decided(all_decisions(found), found.truth, self.positive)

    def _on_validation(self) -> OnValidation | None:
        found, task = self.rashomon_set, self.rashomon_set.task
        if self.val_decisions is None or not len(found):
            return None
        labels: Any = (self.rows["validation"] if self.on_val is None else self.on_val).labels
        in_order = {name: self.annotations.val_groups[name] for name in self.annotations.groups}
        codes = {name: own for name, own, _ in groupings(self.annotations.grouped(in_order))}
        offered = found.candidates[PASSES_GUARDS].to_numpy()[found.members]
        decided = Decided(self.val_decisions, task.truth(labels), self.positive)
        return OnValidation(decided, codes, offered)


def other_members(summary: Mapping[str, Any]) -> int:
    """A comparison counts its reference as a member. Alone, that shows nothing."""
    return summary["members"] - (summary["reference"] is not None)


def all_decisions(found: RashomonSet) -> np.ndarray:
    """The reference's and then each member's, (1 + members, rows)."""
    if found.own_decisions is not None:
        return found.own_decisions
    return np.array([found.task.compact_decisions(found.reference), *found.member_decisions()])
