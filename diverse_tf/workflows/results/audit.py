"""`Audit` holds a finished audit, in memory or in a folder. Models load only to run a member."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import pandas as pd

from diverse_tf.data.splits import evenly_spaced
from diverse_tf.errors import DiverseError, check_integer, checked_path
from diverse_tf.models.model_set import ModelSet, Union
from diverse_tf.report.page import notebook_view
from diverse_tf.report.plots.registry import chart_of
from diverse_tf.report.words.findings import describe, wrapped
from diverse_tf.report.words.review import review_findings
from diverse_tf.retraining.as_members import left_out_runs, searched_members
from diverse_tf.runs.folder import read_run, read_sensitivity
from diverse_tf.runs.recommendation import alternatives_table, recommendation
from diverse_tf.runs.run import FORECAST, OWN_ROWS, Run, other_members
from diverse_tf.runs.swaps import swapped_rows
from diverse_tf.runs.update import update_of
from diverse_tf.sets.admission import on_other_rows
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.steps.explainer import Explainer
from diverse_tf.steps.measured import MeasuredSet
from diverse_tf.steps.progress import progress_bar
from diverse_tf.workflows.results import saving
from diverse_tf.workflows.results.check import Check, held_to_limits
from diverse_tf.workflows.results.explained_rows import explained_rows
from diverse_tf.workflows.results.explanation import Explanation, explain_new_case, explained
from diverse_tf.workflows.results.flips import Flips, flip_in_run, searched_models
from diverse_tf.workflows.results.improvement import Improvement
from diverse_tf.workflows.results.score import scored

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """An audit holds the Rashomon set, its tables and provenance. The verbs and `load` make one."""

    _result: MeasuredSet
    _preprocess: Any = None
    _later: dict[str, pd.DataFrame | None] = field(default_factory=dict)  # measured on request

    @classmethod
    def _of(cls, result: MeasuredSet, preprocess: Any, folder: Path | None) -> "Audit":
        """Return the audit of a result, with any sensitivity that its `folder` holds."""
        return cls(result, preprocess, {"sensitivity": folder and read_sensitivity(folder)})

    def __repr__(self) -> str:
        run = self._run
        return wrapped(review_findings(run)) if run.summary["review"] else describe(run)

    def _repr_html_(self) -> str:
        return notebook_view(self._run)

    @property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        return self._run.summary

    @property
    def provenance(self) -> dict[str, Any]:
        """The settings, library versions, and hashes of the model and the data."""
        return self._run.provenance

    @property
    def rashomon_set(self) -> RashomonSet:
        """The members' predictions, and the rule that admitted them."""
        return self._run.rashomon_set

    @property
    def candidates(self) -> pd.DataFrame:
        """A row per model that was tried."""
        return self._run.candidates

    @property
    def samples(self) -> pd.DataFrame:
        """A row per test row."""
        return self._run.samples

    @property
    def groups(self) -> pd.DataFrame:
        """A row per group and intersection. Empty if no groups were named."""
        return self._run.groups.copy()

    @property
    def gaps(self) -> pd.DataFrame:
        """How far the groups' rates differ, and the `member` that narrows each gap the most."""
        return self._run.gaps.copy()

    @property
    def changes(self) -> pd.DataFrame:
        """For a comparison of two models: the decisions that change, overall and by group."""
        return self._run.changes.copy()

    @property
    def update(self) -> pd.DataFrame:
        """With `previous`, or of two versions: the change beside retraining's, by group."""
        update = update_of(self._run)
        return update.groups.copy() if update else pd.DataFrame(columns=["grouping", "group"])

    @property
    def swaps(self) -> pd.DataFrame:
        """With `previous`, or of two versions: a row per test row that the update changes."""
        return swapped_rows(self._run)

    @property
    def by_label(self) -> pd.DataFrame:
        """For several labels per row: the figures of each. Otherwise empty."""
        return self._run.by_label.copy()

    @property
    def by_epsilon(self) -> pd.DataFrame:
        """The set at smaller ε, from the same candidates. Empty if no ε admitted them."""
        return self._run.by_epsilon.copy()

    @property
    def abstention(self) -> pd.DataFrame:
        """Coverage and accuracy, if rows above `max_disagreement` go to a person."""
        return self._run.abstention.copy()

    @property
    def features(self) -> pd.DataFrame:
        """A row per feature, in the members' consensus order. Empty if none were ranked."""
        return self._run.features.copy()

    @property
    def coefficients(self) -> pd.DataFrame:
        """A row per coefficient, with its lowest and highest value. Empty but for "exact"."""
        return self._run.coefficients.copy()

    @property
    def importances(self) -> pd.DataFrame:
        """The permutation importances behind `features`, (members, features)."""
        return self._run.importances.copy()

    @property
    def steps(self) -> dict[str, "Audit | Improvement"]:
        """Of a review: the `Audit` of its "forecast", and an `Improvement` for each goal."""
        return dict(self._steps)

    @property
    def alternatives(self) -> pd.DataFrame:
        """Of a review: a row for your model and for each that was tried, with its test figures."""
        return alternatives_table(self._run)

    @property
    def recommended(self) -> Any:
        """Of a review: the better model that meets the most limits, as a plain model, or None."""
        if (recommended := recommendation(self._run)) is None:
            return None
        return self._result.steps[recommended.step].candidate(recommended.candidate)

    def export(self, member: int) -> Any:
        """Return a member, counted from 0: a search's as a plain model, a compared one as is.

        With one table, return one of the refits on all of it.
        """
        if self._by_row is not self:
            return self._by_row.export(member)
        self._check_members()
        member = check_integer("member", member, 0, len(self.rashomon_set) - 1)
        searched = searched_members(self.rashomon_set)
        if member < searched:
            return self._result.models().export(member)
        return (
            self._result.steps[FORECAST]
            .models()
            .export(self.rashomon_set.retrainings[member - searched])
        )

    def score(self, x: Any, *, ids: str | None = None) -> pd.DataFrame:
        """Return the `samples` table for new rows, given in the same form as the audit's.

        `ids` names a column of a table; the images of a folder go by their file names.

        Under `top_k` the new rows compete with each other, for the same share of places.
        """
        return pd.concat(self._scored([x], ids), ignore_index=True)

    def plot(self, kind: str, ax: "Axes | None" = None) -> "Axes":
        """Draw a plot of the retrainings of a forecast or a review, and return its axes.

        Args:
            kind: "prediction_instability", "classification_instability",
                "calibration_instability", "mape", "decision_curve", "groups",
                "churn_by_threshold" or "learning_curve".
            ax: the Matplotlib axes to draw on. Default: those of a new pyplot figure.
        """
        chart = chart_of(self._run, kind)
        from diverse_tf.report.plots.on_axes import draw  # Matplotlib is slow to import

        return draw(chart, ax)

    def report(self, path: str | os.PathLike[str], *, rows: bool = True) -> None:
        """Write the report as one HTML file. It has ΔTVD once `sensitivity` has been called.

        Without `rows` it shows no case, id, value, image or small group, so it can be shared.
        """
        saving.write_report(checked_path(path), self._run, self._later.get("sensitivity"), rows)

    def flip(
        self,
        rows: Iterable[int] | None = None,
        *,
        ids: Iterable[Any] | None = None,
        epsilon: float | None = None,
        progress: bool | None = None,
    ) -> Flips:
        """Run `dv.flip` on some test rows, named by their numbers or their `ids`.

        `epsilon` defaults to the audit's ε. The audit's metrics do not change.
        """
        return flip_in_run(self._by_row._result, rows, ids, epsilon, progress)

    def explain(
        self,
        id: Any = None,
        *,
        row: int | None = None,
        case: Any = None,
        changeable: str | Iterable[str] | Mapping[str, Any] | None = None,
        flip: bool = True,
    ) -> Explanation:
        """Explain a decision: how sure it is, its reasons, and a change that survives retraining.

        Args:
            id: the id of a test row, or of a row of `case`. Without ids, it is the `row`.
            case: a new row, given as the audit's were, or as a dict.
            changeable: the columns that may change. A dict also gives each its limits: "up",
                "down", (low, high), (low, high, "up"), a list of categories, or None.
            flip: for a test row, whether to run the models, for its reasons and its cheapest flip.
        """
        if case is None:
            return explained(self._explainer, id, row, flip, changeable)
        return explain_new_case(self._explainer, self._all_models, case, id, row, changeable)

    def explain_all(
        self,
        x: Any,
        *,
        ids: str | None = None,
        changeable: str | Iterable[str] | Mapping[str, Any] | None = None,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Return a table with the leading reasons for each new row.

        They are estimated from fewer rows and models than those of `explain`. `score` describes
        `ids`.
        """
        with progress_bar("Explaining", None, progress, "rows") as advance:
            return explained_rows(self._explainer, self._all_models, x, ids, changeable, advance)

    def check(
        self,
        *,
        max: Mapping[str, float] | None = None,
        min: Mapping[str, float] | None = None,
        baseline: "Audit | str | os.PathLike[str] | None" = None,
        allow: str | Iterable[str] = (),
    ) -> Check:
        """Hold figures to limits: `assert result.check(max={"ambiguity": 0.1})`.

        Args:
            max: upper limits by figure. That is a key of `summary`, with a dot for one inside
                another; "worst_group." and a column of `groups`; or "gap." and a measure of `gaps`.
            min: lower limits, likewise.
            baseline: an earlier audit or its folder. The limits are then on the rise since.
            allow: codes of caveats, or settings that differ from the baseline's, that would
                otherwise fail the check.
        """
        earlier = baseline._run if isinstance(baseline, Audit) else None
        if earlier is None and baseline is not None:
            earlier = read_run(checked_path(cast(str, baseline)))
        return held_to_limits(self._run, {"max": max, "min": min}, earlier, allow)

    def on_validation(self) -> RashomonSet:
        """Return the same members, measured on the validation rows, to choose settings by."""
        if self.summary.get("folds"):
            return self.rashomon_set
        if self._run.on_val is not None:
            return self._run.on_val
        if (val := self._run.rows.get("validation")) is None:
            raise DiverseError("This audit holds no validation rows.")
        members = self._all_models.take(range(len(self.rashomon_set)))
        return on_other_rows(self.rashomon_set, members.on_validation(val), val.labels)

    def sensitivity(
        self, *, members: int | None = None, progress: bool | None = None
    ) -> pd.DataFrame:
        """Return ΔTVD (Eq. 12) for each site, on the validation rows.

        It takes one pass per member and site. `members` limits it to that many, evenly spaced.
        """
        self._check_members()
        total = searched_members(self.rashomon_set)
        if not total:
            raise DiverseError("All the members are retrainings, which have no sites.")
        limit = total if members is None else check_integer("members", members, 1, 10**9)
        chosen = searched_models(self._result, "Sensitivity").take(
            evenly_spaced(total, limit).tolist()
        )
        with progress_bar("Switching sites off", len(chosen), progress) as advance:
            table = chosen.sensitivity(self._run.rows["validation"], advance)
        self._later["sensitivity"] = table.copy()
        return table

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the run to a folder. One that holds another run is refused."""
        saving.save(checked_path(folder), self._result, self._later.get("sensitivity"))

    def _scored(self, parts: Iterable[Any], ids: str | None) -> Iterator[pd.DataFrame]:
        if self._by_row is not self:
            return self._by_row._scored(parts, ids)
        self._check_members()
        if not other_members(self.summary):
            raise DiverseError(
                "This run admitted no model but its reference, so it cannot say which rows are "
                "contested. Compare the models on these rows, or again with a larger epsilon."
            )
        return scored(self._run, self._all_models, parts, ids, self._preprocess)

    @property
    def _run(self) -> Run:
        return self._result.run

    @property
    def _by_row(self) -> "Audit":
        """The audit whose models decide single rows. A cross-validated one has none of its own."""
        if isinstance(step := self._steps.get(OWN_ROWS), Audit):
            return step
        if self.summary.get("folds"):
            raise DiverseError(
                "This step holds cross-validated figures, and no models. Ask the review itself."
            )
        return self

    @cached_property
    def _steps(self) -> dict[str, "Audit | Improvement"]:
        return {
            name: Audit(step, self._preprocess)
            if isinstance(step, MeasuredSet)
            else Improvement(step)
            for name, step in self._result.steps.items()
        }

    @cached_property
    def _explainer(self) -> Explainer:
        result = self._by_row._result
        forecast = result if result.summary["forecast"] else result.steps.get(FORECAST)
        return Explainer(result, self._preprocess, forecast)

    @cached_property
    def _all_models(self) -> ModelSet:
        """The members, and after them any retrainings that a review's rule did not admit."""
        if self._by_row is not self:
            return self._by_row._all_models
        models = self._result.models()
        if FORECAST not in self._result.steps:
            return models
        refits = self._result.steps[FORECAST].models()
        left_out = left_out_runs(self.rashomon_set, len(refits))
        return Union(models, refits.take([*self.rashomon_set.retrainings, *left_out]))

    def _check_members(self) -> None:
        if not len(self.rashomon_set):
            raise DiverseError(self.summary["message"])
