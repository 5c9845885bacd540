"""`forecast`: which decisions the next retraining will change."""

import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from diverse_tf.data.options import declared
from diverse_tf.errors import DiverseError, FileError, caveat, checked_path, listing
from diverse_tf.models.refitting import Refitting
from diverse_tf.models.retrainer import WAY_OUT, Retrainer
from diverse_tf.ranking.members import is_asked
from diverse_tf.retraining.budget import Budget
from diverse_tf.retraining.churn import churn_facts
from diverse_tf.retraining.own_training import OwnTraining
from diverse_tf.retraining.runs import IN_FIT_ORDER, Retraining
from diverse_tf.retraining.vetting import Vetting
from diverse_tf.runs.folder import abandon
from diverse_tf.runs.run import Run
from diverse_tf.search.checkpoint import Checkpoint
from diverse_tf.search.settings import Settings
from diverse_tf.search.trial import Trial
from diverse_tf.sets.guards import PASSES_GUARDS
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import AnyRule, Everyone
from diverse_tf.workflows.audit import Searched
from diverse_tf.workflows.measure import Found, measure
from diverse_tf.workflows.options import RecipeOptions
from diverse_tf.workflows.progress import progress_bar
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.subject import Subject

_UNLIKE = "unlike"
_OF_WORKERS = ("jobs", "scheduler")


@dataclass(frozen=True, eq=False)
class Retrained(Searched):
    """If it `is_timed`, the first run settles the budget."""

    is_timed: bool = False

    doing = "Retraining"
    keeps_rows_for_flips = False
    admits = False

    @property
    def retrainer(self) -> Retrainer:
        return cast(Retrainer, self.variants)

    @property
    def retraining(self) -> Retraining:
        return cast(Retraining, self.settings.search)

    def begin(self, folder: Path | None, progress: bool | None) -> Callable[[], Found]:
        self.retraining.budget.note_shortening()
        self.retrainer.keep_runs_in(folder and folder.resolve())
        return super().begin(folder, progress)

    def finished(self, run: Run) -> None:
        self.retrainer.finish(run.member_arrays["modulations"])

    def _recorded(self) -> dict[str, Any]:
        settings, runs = self.settings, self.retraining
        own = {"method": settings.method, "epsilon": settings.epsilon, "compile": settings.compile}
        own |= {"seed": runs.seed, **asdict(runs.budget), "resample": runs.resample}
        return own | ({"runs": None} if self.is_timed else {}) | self.retrainer.recipe()

    def _tried(self, trial: Trial, folder: Path | None, progress: bool | None) -> Checkpoint:
        """A folder that holds nothing of use is freed, so that a corrected call may use it."""

        def make(own: Trial, is_kept: bool) -> Checkpoint:
            return Searched._tried(self, own, folder if is_kept else None, progress)

        try:
            trial = self._timed(trial, progress) if self.is_timed else trial
            tried, differences = Vetting(trial, make).runs()
        except DiverseError as error:
            if folder and not (self.retrainer.has_kept_runs() or isinstance(error, FileError)):
                abandon(folder)
            raise
        if differences and not self.retrainer.is_the_users:
            if folder:
                self.retrainer.finish(np.zeros(0))
                abandon(folder)
            raise DiverseError(self._explained(differences))
        if differences:
            caveat(
                "other_training",
                "Your model does not look like one more of the runs of your refit function: "
                f"{'; '.join(differences)}.",
            )
        return replace(tried, choices=tried.choices | {_UNLIKE: differences})

    def _timed(self, trial: Trial, progress: bool | None) -> Trial:
        own, rows, began = self.retraining, trial.rows, time.perf_counter()
        with progress_bar("Timing a first retraining", 1, progress):
            runs = cast(Refitting, self.retrainer).timed_runs(rows["train"], rows["val"], own.how())
        settings = replace(trial.settings, search=replace(own, candidates=runs))
        seconds = trial.start.seconds + time.perf_counter() - began
        return replace(trial, settings=settings, start=replace(trial.start, seconds=seconds))

    def _judged(self, trial: Trial, tried: Checkpoint) -> tuple[pd.DataFrame, AnyRule]:
        table = trial.candidates(tried, is_judged=False).drop(columns="generation")
        table.insert(0, Everyone.column, [f"run {number}" for number in range(len(table))])
        table["within_epsilon"] = trial.rule.admits(table["val_loss"])
        if PASSES_GUARDS in table:  # which a run needs to be offered as fairer
            table[PASSES_GUARDS] &= table["within_epsilon"]
        return table, Everyone()

    def _facts(self, trial: Trial, tried: Checkpoint, found: RashomonSet) -> dict[str, Any]:
        facts, churn = trial.facts(tried, found), churn_facts(found, not tried.choices[_UNLIKE])
        forecast = facts.get("forecast", {}) | asdict(self.retraining.budget)
        forecast |= {"runs": len(found), _UNLIKE: tried.choices[_UNLIKE]}
        forecast["resample"] = self.retraining.resample
        forecast["within_epsilon"] = int(found.candidates["within_epsilon"].sum())
        forecast[IN_FIT_ORDER] = bool(found.candidates[IN_FIT_ORDER].all())
        forecast |= {name: churn.pop(name) for name in ("calibration", "bands")}
        unsearched = dict.fromkeys(("holding_on_test", "compiler"))
        own = {"source": "retraining", "epsilon": trial.rule.epsilon, "forecast": forecast}
        return facts | unsearched | own | churn

    def _explained(self, differences: list[str]) -> str:
        shortened = " Shortened runs may differ anyway: try --retrainings 8."
        return (
            "Your model does not look like one more of the retrainings, so their churn would not "
            f"be its own: {'; '.join(differences)}.{shortened * (self.retraining.budget.share < 1)}"
            f" {self.retrainer.if_unlike} {WAY_OUT}"
        )


def forecasted(subject: Subject, options: Mapping[str, Any], began: float) -> Audit:
    folder = None if options["out"] is None else checked_path(options["out"])
    return measure(retrained(subject, options, folder), folder, options["progress"], began)


def retrained(
    subject: Subject,
    options: Mapping[str, Any],
    folder: Path | None = None,
    allow: Callable[[Retrainer], None] = lambda _: None,
) -> Retrained:
    """`allow` may change what the runs take unasked."""
    check_recipe(options)
    data = subject.data(options["patience"] is None or options["validation_split"] is not None)
    if options["refit"] is None:
        retrainer = subject.model.retrainer(data, options)
    else:
        retrainer = OwnTraining(subject.model, data, options, subject.as_given(data))
    if not isinstance(retrainer, Refitting) and any(options[name] for name in _OF_WORKERS):
        raise DiverseError("jobs and scheduler are for refit. The compiled trainer needs neither.")
    if folder:
        retrainer.check_folder(folder)
    allow(retrainer)
    asked = options["retrainings"] or retrainer.usual_runs()
    budget, resample = Budget.of(asked or retrainer.most_runs), retrainer.resamples(options)
    retrainer.check_budget(budget.runs, budget.share)
    runs = Retraining(
        candidates=budget.runs, seed=options["seed"], budget=budget, resample=resample
    )
    settings = Settings.of({**options, "method": "rays"})
    features = subject.features(options) if is_asked(options) else None
    settings = replace(settings, search=runs, method="retraining")
    return Retrained(data, features, subject.model, retrainer, settings, is_timed=not asked)


def check_recipe(options: Mapping[str, Any]) -> None:
    told = [name for name in declared(RecipeOptions) if options[name] is not None]
    if options["refit"] is not None and told:
        raise DiverseError(f"refit is the whole training, so leave out {listing(told)}.")
    if options["patience"] is not None and options["epochs"] is None:
        raise DiverseError("With patience, pass epochs too: the most that training may take.")
