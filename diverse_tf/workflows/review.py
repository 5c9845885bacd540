"""`review` runs the strongest search under guards, a forecast, `improve` and the ranking."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from diverse_tf.data.splits import Split
from diverse_tf.errors import (
    DiverseError,
    FileError,
    listing,
)
from diverse_tf.improving.goals import STABILITY
from diverse_tf.models.members import RowLosses
from diverse_tf.models.model import Loading
from diverse_tf.models.refits import Refits
from diverse_tf.models.variants import Variants
from diverse_tf.models.varied import VariedMembers
from diverse_tf.retraining.as_members import with_retrainings
from diverse_tf.retraining.refit_search import NoRefits
from diverse_tf.runs.folder import PROVENANCE, abandon
from diverse_tf.runs.run import FORECAST, Run, all_decisions
from diverse_tf.runs.summary import OF_A_FORECAST
from diverse_tf.search.checkpoint import CHECKPOINT
from diverse_tf.search.settings import Settings
from diverse_tf.search.trial import Trial
from diverse_tf.workflows.audit import Searched
from diverse_tf.workflows.forecast import check_recipe
from diverse_tf.workflows.measure import Found, measure
from diverse_tf.workflows.progress import tell
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.results.explained_rows import leading_reasons
from diverse_tf.workflows.results.explainer import Explainer
from diverse_tf.workflows.results.improvement import Improvement
from diverse_tf.workflows.review_plan import Plan, goals_of, plan_of
from diverse_tf.workflows.review_time import Timetable, announcement
from diverse_tf.workflows.subject import Subject

_SIGNS_OF_PROGRESS = (CHECKPOINT, f"{FORECAST}/{PROVENANCE}")
_NO_GRADIENT = "The model has no gradient, so the search took random directions, which find less."
_NO_GROUPS = "No groups were named: pass --group (groups=)."
_NO_RANKING = (
    "Unasked, only a table of up to 100 columns is ranked, and no image or text. Pass "
    "--rank-features (rank_features=True), or for images --patch-size (patch_size=)."
)


@dataclass(frozen=True, eq=False)
class Reviewed(Searched):
    """This source runs the steps of `plan` around its search. `planned` holds sizes and time."""

    plan: Plan
    planned: dict[str, Any]

    def provenance(self) -> dict[str, Any]:
        provenance = super().provenance()
        name_entry = {"model_name": self.plan.name} if self.plan.name else {}
        return provenance | name_entry | {"sha256": provenance["sha256"] | self.plan.sha256}

    def _recorded(self) -> dict[str, Any]:
        return super()._recorded() | self.plan.settings

    def defaults(self) -> Mapping[str, Any]:
        return {**super().defaults(), "minutes": 1}

    def begin(self, folder: Path | None, progress: bool | None) -> Callable[[], Found]:
        steps = dict.fromkeys([FORECAST, *self.plan.calls])
        clashing = [step for step in steps if folder and _is_in_use(folder / step)]
        if folder and clashing and not (folder / PROVENANCE).exists():
            raise DiverseError(
                f"{folder} already holds {listing(clashing)}, which the review would write to. "
                "Choose another folder."
            )
        tell(announcement(self.planned, self.plan.forecast), progress)
        return super().begin(folder, progress)

    @property
    def loading(self) -> Loading:
        return self.model.loading

    def reasons(self, run: Run, findings: Found) -> dict[str, np.ndarray]:
        return leading_reasons(
            Explainer(run, findings.members, self.data.preprocess, None), self.planned["minutes"]
        )

    def _find(
        self, trial: Trial, earlier_seconds: float, folder: Path | None, progress: bool | None
    ) -> Found:
        steps: dict[str, Audit | Improvement] = {}
        skipped = dict(self.plan.skipped)
        goals = [name for name in self.plan.calls if name not in (FORECAST, STABILITY)]

        def run_step(name: str) -> None:
            try:
                steps[name] = self.plan.calls[name](folder and folder / name, steps.get(FORECAST))
            except DiverseError as error:
                skipped[name] = str(error)
                # The user can fix these errors, and the same call then resumes.
                if isinstance(error, FileError) or (name == FORECAST and self.plan.needs_forecast):
                    if folder and not any(
                        (folder / marker).exists() for marker in _SIGNS_OF_PROGRESS
                    ):
                        abandon(folder)
                    raise

        if FORECAST in self.plan.calls:  # first, so that a fault in the user's training shows soon
            run_step(FORECAST)
        findings = super()._find(trial, earlier_seconds, folder, progress)
        if STABILITY in self.plan.calls and FORECAST in steps:
            run_step(STABILITY)
        for name in goals:
            run_step(name)
        if goals and not steps.keys() & goals:  # all failed, so report only the first reason
            skipped["improve"], *_ = [skipped.pop(goal) for goal in goals]
        forecast = steps.get(FORECAST)
        if isinstance(forecast, Audit):
            findings = _with_forecast(findings, forecast, trial, folder)
        if self.features and not findings.ranked:
            skipped["ranking"] = "The search found no equally good model."
        facts = findings.facts | {
            "review": {"steps": [*steps], "skipped": skipped, "planned": self.planned}
        }
        return replace(findings, facts=facts, steps=steps)


def _is_in_use(path: Path) -> bool:
    """Return whether `path` holds anything. A step that produced nothing leaves only its lock."""
    return path.is_file() or any(path.glob("[!.]*"))


def _with_forecast(findings: Found, forecast: Audit, trial: Trial, folder: Path | None) -> Found:
    """Add the forecast's figures to the search's, and its runs as further candidates."""
    on_val = forecast.on_validation()
    reference_metrics = trial.judge.reference_metrics
    joined = with_retrainings(
        findings.rashomon_set, forecast.rashomon_set, on_val, reference_metrics, folder
    )
    decisions = findings.val_decisions
    if decisions is not None:
        run_decisions = all_decisions(on_val)[1 + joined.retrainings]
        decisions = np.concatenate([decisions, run_decisions])
    facts = trial.facts_of(joined) | {figure: forecast.summary[figure] for figure in OF_A_FORECAST}
    if isinstance(trial.settings.search, NoRefits):
        ranked_runs = joined.retrainings[: Refits.most_ranked]
        findings = replace(
            findings,
            ranked=len(ranked_runs),
            losses_on=partial(_retraining_losses, forecast, ranked_runs),
        )
    return replace(
        findings, rashomon_set=joined, facts=findings.facts | facts, val_decisions=decisions
    )


def _retraining_losses(forecast: Audit, runs: np.ndarray, like: Split, passes: int) -> RowLosses:
    losses = cast(VariedMembers, forecast._members).losses_on(like, passes)
    return lambda rows, members: losses(rows, runs[members])


def reviewed(subject: Subject, options: Mapping[str, Any], began: float) -> Audit:
    """Run `review`: choose the search, fit the other steps to the minutes, and run them all."""
    check_recipe(options)
    options = {**options, "sites": options["sites"] or subject.model.trained_sites}
    data = subject.data()
    features = subject.features(options)
    skip_reasons = {
        "improve": not data.annotations.groups and _NO_GROUPS,
        "ranking": features is None and options["rank_features"] is None and _NO_RANKING,
    }
    variants: Variants
    if why_no_knobs := subject.why_no_knobs(options["sites"], options["seed"]):
        skip_reasons["search"] = f"{why_no_knobs} So its refits are the set."
        variants, settings = subject.refits(options)
        timetable = Timetable(options["minutes"])
    else:
        variants = knobs = subject.knobs(options["sites"], options["seed"])
        settings = Settings.of(options | {"method": "aimed" if knobs.has_gradients() else "rays"})
        skip_reasons["aimed"] = settings.method != "aimed" and _NO_GRADIENT
        timetable = Timetable.of(options["minutes"], knobs, data, len(goals_of(data, options)))
    skipped = {step: reason for step, reason in skip_reasons.items() if reason}
    plan = plan_of(subject, options, skipped, timetable)
    if not (why_no_knobs or options["candidates"]):
        search = replace(settings.search, candidates=timetable.candidates(plan.forecast))
        settings = replace(settings, search=search)
    planned = timetable.planned(settings.search.candidates, plan.forecast)
    source = Reviewed(data, features, subject.model, variants, settings, plan, planned)
    return measure(source, options["out"], options["progress"], began)
