"""Define `Run`, the stored results of an audit, and the tables that follow from them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis import curves
from diverse_tf.analysis.breakdown import by_label
from diverse_tf.analysis.changes import changes_by_group, rates_by_group
from diverse_tf.analysis.exact_rows import can_change, exact_spread
from diverse_tf.analysis.gaps import OnValidation, group_gaps
from diverse_tf.analysis.groups import Decided, Grouping, by_group, groupings
from diverse_tf.analysis.like_scores import at_like_scores
from diverse_tf.analysis.score_ranges import score_ranges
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

EXACT = "exact"
FORECAST = "forecast"
LEARNING_CURVE = "learning_curve"
OWN_ROWS = "own_rows"  # with one table: the forecast for the rows that the model was fitted to
RANKING = "ranking"
REASONS = "reasons"
TABLES = (
    *("candidates", "samples", "features", "groups", "gaps"),
    *("by_epsilon", "abstention", "changes", "by_label"),
)


@dataclass(frozen=True, eq=False)
class Run:
    """A run holds all the results of an audit apart from its models.

    Attributes:
        rows: the stored data splits, by their names in `folder.ROWS`.
        member_arrays: the arrays that define the members, together with their model files.
        on_val: the set on the validation rows, for a source that cannot measure it again.
        val_decisions: the reference's and each member's validation decisions, if those rows have
            groups.
        other_version: in a comparison of two models, the second one's decisions, member or not.
        steps: a review's forecast and its searches for a better model, by their folders' names.
        other_predictions: the predictions behind `other_version`, unless the run is from version
            0.2.
        findings: the values of the other steps, such as the ranking, by name.
    """

    provenance: dict[str, Any]
    summary: dict[str, Any]
    rashomon_set: RashomonSet
    annotations: Annotations = field(default_factory=Annotations)
    rows: dict[str, Split] = field(default_factory=dict)
    member_arrays: dict[str, np.ndarray] = field(default_factory=dict)
    on_val: RashomonSet | None = None
    val_decisions: np.ndarray | None = None
    other_version: np.ndarray | None = None
    steps: dict[str, "Run | Record"] = field(default_factory=dict)
    other_predictions: np.ndarray | None = None
    findings: dict[str, Any] = field(default_factory=dict)

    @property
    def ranking(self) -> FeatureRanking | None:
        """The ranking of the features, if there is one."""
        return self.findings.get(RANKING)

    @property
    def reasons(self) -> dict[str, np.ndarray]:
        """A review's explanations of some test "rows".

        It has the "names" of the columns, and for each row the numbers of the leading "features"
        (or -1), their "effects", and the "errors" of those effects.
        """
        return self.findings.get(REASONS) or {}

    @property
    def learning_curve(self) -> dict[str, Any] | None:
        """The churn that was measured on fewer rows and extrapolated to more, if it was."""
        return self.findings.get(LEARNING_CURVE)

    @property
    def exact_rows(self) -> pd.DataFrame:
        """Each test row's bounds and flip cost, which only the method "exact" has."""
        return self.findings.get(EXACT, {}).get("rows", pd.DataFrame())

    @property
    def is_exact(self) -> bool:
        """Whether this is an audit by the method "exact", whose ambiguity is no lower bound."""
        return self.summary.get("method") == EXACT

    def is_solved(self, figure: str) -> bool:
        """Return whether this figure of the summary is exact, and not that of the members."""
        return self.is_exact and figure in self.summary[EXACT]["figures"]

    @cached_property
    def is_contested(self) -> np.ndarray:
        """Whether some member, or any model of an exact set, decides each test row otherwise."""
        if "flip_cost" in self.exact_rows:
            return can_change(self.exact_rows, self.summary["epsilon"])
        return np.asarray(self.rashomon_set.dissent.against > 0)

    @property
    def coefficients(self) -> pd.DataFrame:
        """Each coefficient's range, which only the method "exact" has."""
        return self.findings.get(EXACT, {}).get("coefficients", pd.DataFrame())

    @property
    def retrained(self) -> "Run | None":
        """The run that holds the forecast: this one, or a step of it."""
        step = self if self.summary["forecast"] else self.steps.get(FORECAST)
        return step if isinstance(step, Run) else None

    @cached_property
    def by_row(self) -> "Run":
        """The run to read for single rows. It is this one, unless this is cross-validated."""
        step = self.steps.get(OWN_ROWS)
        return replace(step, findings=self.findings) if isinstance(step, Run) else self

    @property
    def records(self) -> dict[str, Record]:
        """A review's searches for a better model, by goal."""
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

    def furthest(self, metric: str) -> Mapping[str, Any]:
        """Return the summary, or the figures of a search on a refit if its `metric` is larger.

        A search finds far more than refits do, so a limit on the set must hold for it too.
        """
        searched = self.summary.get("search_on_a_refit") or {}
        is_larger = (searched.get(metric) or 0) > (self.summary.get(metric) or 0)
        return searched if is_larger else self.summary

    def on_other_rows(self, rashomon_set: RashomonSet, **changes: Any) -> "Run":
        """Return the run with its members' set on other rows, which have no exact bounds."""
        findings = {name: value for name, value in self.findings.items() if name != EXACT}
        return replace(self, rashomon_set=rashomon_set, findings=findings, **changes)

    def has_caveat(self, code: str) -> bool:
        """Return whether the run has a caveat with this code."""
        return any(caveat["code"] == code for caveat in self.summary["caveats"])

    @property
    def candidates(self) -> pd.DataFrame:
        """A line for each candidate model, member or not."""
        return self.rashomon_set.candidate_table()

    @cached_property
    def measured_rows(self) -> pd.DataFrame:
        """A line for each test row with its figures, and those of the forecast if there is one.

        It is `samples` without the user's columns, which may have the same names. A row's range
        also covers the retrainings that are not among the members.
        """
        rashomon_set = self.rashomon_set
        step = self.retrained
        if step is None:
            return self._set_rows
        table = with_whole_ranges(
            rashomon_set.samples, rashomon_set.task, self.left_out_predictions()
        )
        return table.join(step.forecast_columns)

    @cached_property
    def _set_rows(self) -> pd.DataFrame:
        """The set's own line for each test row, with the exact spread in place of the members'."""
        rashomon_set = self.rashomon_set
        spread = exact_spread(self.exact_rows, rashomon_set.task)
        return rashomon_set.samples.assign(**spread) if spread else rashomon_set.samples

    @cached_property
    def forecast_columns(self) -> pd.DataFrame:
        """In a forecast: the columns that it adds to `samples`."""
        runs = self.rashomon_set
        return with_forecast(score_ranges(runs, runs.predictions), runs, self.summary)

    def left_out_predictions(self) -> Iterator[np.ndarray]:
        """Yield the test predictions of a review's retrainings that are not among its members."""
        step = self.retrained
        if step is not None and step is not self:
            retrainings = step.rashomon_set
            yield from each(
                retrainings.predictions, left_out_runs(self.rashomon_set, len(retrainings))
            )

    @cached_property
    def by_interest(self) -> np.ndarray:
        """The indices of the test rows, in the order in which the page lists them.

        Of two compared versions, the rows that differ most come first. Otherwise it is those that a
        retraining is likeliest to change, then those that most members contest, then those that the
        model is least sure of.
        """
        rashomon_set = self.rashomon_set
        task = rashomon_set.task
        measured = self.measured_rows
        sort_keys = []
        if self.other_version is not None:
            sort_keys.append(self.other_version != rashomon_set.reference_decisions)
        if self.other_predictions is not None:
            sort_keys.append(task.distances(self.other_predictions, rashomon_set.reference, np))
        if "flip_cost" in self.exact_rows:
            sort_keys.append(self.is_contested)
        columns = (column for column in curves.CONTESTED_BY if column in measured)
        sort_keys += [measured[column].fillna(0).to_numpy() for column in columns]
        if task.decides:
            sort_keys.append(task.doubt(rashomon_set.reference))
        # lexsort goes by its last key first, in ascending order.
        return np.lexsort([-key.astype(float) for key in reversed(sort_keys)])

    @property
    def samples(self) -> pd.DataFrame:
        """A line for each test row, with its figures, ids and groups."""
        if self.by_row is not self:
            return self.by_row.samples
        annotations = self.annotations
        rashomon_set = self.rashomon_set
        table = self.measured_rows
        if len(self.exact_rows):
            table = table.join(self.exact_rows)
        if self.other_version is not None:
            table = table.assign(other_class=self.other_version)
        return annotations.describing(
            table, annotations.ids | annotations.groups, rashomon_set.task
        )

    @property
    def features(self) -> pd.DataFrame:
        """The feature ranking, which is empty if none was made."""
        return self.ranking.table if self.ranking else pd.DataFrame(columns=list(COLUMNS))

    @property
    def importances(self) -> pd.DataFrame:
        """Each member's importance of each feature, which is empty without a ranking."""
        return self.ranking.importances if self.ranking else pd.DataFrame()

    @cached_property
    def groups(self) -> pd.DataFrame:
        """A line for each group, with the forecast's figures if there is one."""
        if not self.annotations.groups:
            return pd.DataFrame(columns=["grouping", "group"])
        test = self._on_test if self.rashomon_set.task.decides else None
        extra_columns = churn_by_group if self.retrained is self else None
        samples = self._set_rows.assign(contested=self.is_contested) if test else self._set_rows
        table = by_group(self.rashomon_set, samples, test, self.groupings, extra_columns)
        step = self.retrained
        if step is None or step is self:
            return table
        return table.join(step.groups.filter(regex="^expected_"))

    @cached_property
    def at_like_scores(self) -> pd.DataFrame:
        """For each line of `groups`: its instability, against that of rows with similar scores.

        A row's instability is its mean change under retraining in a forecast. Otherwise it is
        whether any member decides it differently or, without decisions, the range of its
        predictions.
        """
        rashomon_set = self.rashomon_set
        if self.retrained is self:
            values = self.changes_by_run.mean(axis=0)
        elif rashomon_set.task.decides:
            values = self.is_contested
        else:
            values = self._set_rows["prediction_range"]
        return at_like_scores(rashomon_set, np.asarray(values, float), self.groupings)

    @cached_property
    def gaps(self) -> pd.DataFrame:
        """The gaps between groups, with a line for each grouping and measure."""
        if not self.annotations.groups or not self.rashomon_set.task.decides:
            return pd.DataFrame(columns=["grouping", "measure"])
        return group_gaps(self._on_test, self._on_validation(), self.groupings)

    @cached_property
    def by_label(self) -> pd.DataFrame:
        """A line for each label of a multi-label task."""
        return by_label(self.rashomon_set, self.annotations.classes)

    @cached_property
    def by_epsilon(self) -> pd.DataFrame:
        """The set's figures at even steps from 0 to its ε."""
        table = curves.by_epsilon(self.rashomon_set)
        if self.is_solved("ambiguity"):
            levels = table["epsilon"]
            table["ambiguity"] = [can_change(self.exact_rows, level).mean() for level in levels]
        return table

    @cached_property
    def abstention(self) -> pd.DataFrame:
        """What is left if the rows with the most disagreement go to a person."""
        return curves.abstention(self.rashomon_set)

    @cached_property
    def changes(self) -> pd.DataFrame:
        """In a comparison of two models: what the second changes for each group."""
        if self.other_version is None:
            return pd.DataFrame(columns=["grouping", "group"])
        comparison = self.rashomon_set, self.other_version, self.groupings
        return changes_by_group(*comparison).join(rates_by_group(*comparison, self.positive))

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
        """The groupings of the test rows, including intersections."""
        return list(groupings(self.annotations.grouped(self.annotations.groups), scattered=False))

    @cached_property
    def _on_test(self) -> Decided:
        rashomon_set = self.rashomon_set
        return Decided(
            all_decisions(rashomon_set), rashomon_set.truth, self.positive, rashomon_set.clusters
        )

    def _on_validation(self) -> OnValidation | None:
        """Return what `gaps` needs to choose the fairest member on the validation rows.

        That is each model's decisions there, the rows' groups, and which members pass the guards
        and so may be chosen. It is None without members, or if those decisions were not stored.
        """
        rashomon_set = self.rashomon_set
        task = self.rashomon_set.task
        if self.val_decisions is None or not len(rashomon_set):
            return None
        labels: Any = (self.rows["validation"] if self.on_val is None else self.on_val).labels
        in_order = {name: self.annotations.val_groups[name] for name in self.annotations.groups}
        codes = {
            name: row_codes for name, row_codes, _ in groupings(self.annotations.grouped(in_order))
        }
        passes_guards = rashomon_set.candidates[PASSES_GUARDS].to_numpy()[rashomon_set.members]
        decided = Decided(self.val_decisions, task.truth(labels), self.positive)
        return OnValidation(decided, codes, passes_guards)


def other_members(summary: Mapping[str, Any]) -> int:
    """Return the number of members besides the reference.

    A comparison counts its reference as a member, but that alone shows nothing.
    """
    return summary["members"] - (summary["reference"] is not None)


def all_decisions(rashomon_set: RashomonSet) -> np.ndarray:
    """Return the reference's decisions and then each member's, as (1 + members, rows)."""
    # Models with a rule of their own, such as a tuned threshold, have theirs stored in this form.
    if rashomon_set.own_decisions is not None:
        return rashomon_set.own_decisions
    reference = rashomon_set.task.compact_decisions(rashomon_set.reference)
    return np.array([reference, *rashomon_set.member_decisions()])
