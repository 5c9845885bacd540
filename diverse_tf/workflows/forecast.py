"""`forecast` predicts which decisions the next retraining will change."""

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
from diverse_tf.retraining.recipe_check import RecipeCheck
from diverse_tf.retraining.runs import IN_FIT_ORDER, Retraining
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
_WORKER_OPTIONS = ("jobs", "scheduler")


@dataclass(frozen=True, eq=False)
class Retrained(Searched):
    """This source retrains the model. If `is_timed`, the first run settles the budget."""

    is_timed: bool = False

    doing = "Retraining"
    keeps_rows_for_flips = False
    admits = False

    @property
    def retrainer(self) -> Retrainer:
        """The trainer that makes the runs."""
        return cast(Retrainer, self.variants)

    @property
    def retraining(self) -> Retraining:
        """The settings of the runs, such as their budget and seed."""
        return cast(Retraining, self.settings.search)

    def begin(self, folder: Path | None, progress: bool | None) -> Callable[[], Found]:
        self.retraining.budget.note_shortening()
        self.retrainer.keep_runs_in(folder and folder.resolve())
        return super().begin(folder, progress)

    def finished(self, run: Run) -> None:
        self.retrainer.finish(run.member_arrays["modulations"])

    def _recorded(self) -> dict[str, Any]:
        settings = self.settings
        retraining = self.retraining
        recorded: dict[str, Any] = {
            "method": settings.method,
            "epsilon": settings.epsilon,
            "compile": settings.compile,
        }
        recorded |= {
            "seed": retraining.seed,
            **asdict(retraining.budget),
            "resample": retraining.resample,
        }
        if self.is_timed:
            recorded["runs"] = None
        return recorded | self.retrainer.recipe()

    def _tried(self, trial: Trial, folder: Path | None, progress: bool | None) -> Checkpoint:
        """Make the runs, and check that they reproduce the user's model.

        On failure a folder that holds nothing of use is freed, so that a corrected call may use it.
        """

        def make_runs(planned_trial: Trial, is_kept: bool) -> Checkpoint:
            return Searched._tried(self, planned_trial, folder if is_kept else None, progress)

        try:
            trial = self._budget_from_first_run(trial, progress) if self.is_timed else trial
            checkpoint, differences = RecipeCheck(trial, make_runs).runs()
        except DiverseError as error:
            if folder and not (self.retrainer.has_kept_runs() or isinstance(error, FileError)):
                abandon(folder)
            raise
        if differences and not self.retrainer.is_the_users:
            if folder:
                self.retrainer.finish(np.zeros(0))
                abandon(folder)
            raise DiverseError(self._mismatch_message(differences))
        if differences:
            caveat(
                "other_training",
                "Your model does not look like one more of the runs of your refit function: "
                f"{'; '.join(differences)}.",
            )
        return replace(checkpoint, choices=checkpoint.choices | {_UNLIKE: differences})

    def _budget_from_first_run(self, trial: Trial, progress: bool | None) -> Trial:
        """Time one retraining, and return the trial with as many runs as that time allows."""
        retraining = self.retraining
        rows = trial.rows
        began = time.perf_counter()
        with progress_bar("Timing a first retraining", 1, progress):
            runs = cast(Refitting, self.retrainer).timed_runs(
                rows["train"], rows["val"], retraining.how()
            )
        settings = replace(trial.settings, search=replace(retraining, candidates=runs))
        seconds = trial.start.seconds + time.perf_counter() - began
        return replace(trial, settings=settings, start=replace(trial.start, seconds=seconds))

    def _judged(self, trial: Trial, checkpoint: Checkpoint) -> tuple[pd.DataFrame, AnyRule]:
        table = trial.candidates(checkpoint, is_judged=False).drop(columns="generation")
        table.insert(0, Everyone.column, [f"run {number}" for number in range(len(table))])
        table["within_epsilon"] = trial.rule.admits(table["val_loss"])
        if PASSES_GUARDS in table:  # a run must pass them to be offered as fairer
            table[PASSES_GUARDS] &= table["within_epsilon"]
        return table, Everyone()

    def _facts(
        self, trial: Trial, checkpoint: Checkpoint, rashomon_set: RashomonSet
    ) -> dict[str, Any]:
        facts = trial.facts(checkpoint, rashomon_set)
        churn = churn_facts(rashomon_set, not checkpoint.choices[_UNLIKE])
        forecast = facts.get("forecast", {}) | asdict(self.retraining.budget)
        forecast |= {"runs": len(rashomon_set), _UNLIKE: checkpoint.choices[_UNLIKE]}
        forecast["resample"] = self.retraining.resample
        forecast["within_epsilon"] = int(rashomon_set.candidates["within_epsilon"].sum())
        forecast[IN_FIT_ORDER] = bool(rashomon_set.candidates[IN_FIT_ORDER].all())
        forecast |= {name: churn.pop(name) for name in ("calibration", "bands")}
        blank_search_facts = dict.fromkeys(("holding_on_test", "compiler"))
        retraining_facts = {
            "source": "retraining",
            "epsilon": trial.rule.epsilon,
            "forecast": forecast,
        }
        return facts | blank_search_facts | retraining_facts | churn

    def _mismatch_message(self, differences: list[str]) -> str:
        hint = ""
        if self.retraining.budget.share < 1:
            hint = " Shortened runs may differ anyway: try --retrainings 8."
        return (
            "Your model does not look like one more of the retrainings, so their churn would not "
            f"be its own: {'; '.join(differences)}.{hint}"
            f" {self.retrainer.if_unlike} {WAY_OUT}"
        )


def forecasted(subject: Subject, options: Mapping[str, Any], began: float) -> Audit:
    """Run `forecast`: retrain the model, and measure how the runs differ from it."""
    folder = None if options["out"] is None else checked_path(options["out"])
    return measure(retrained(subject, options, folder), folder, options["progress"], began)


def retrained(
    subject: Subject,
    options: Mapping[str, Any],
    folder: Path | None = None,
    allow: Callable[[Retrainer], None] = lambda _: None,
) -> Retrained:
    """Check a forecast's options and return its source, without training yet.

    `allow` may change the retrainer's default limits on the time and the number of runs.
    """
    check_recipe(options)
    data = subject.data(options["patience"] is None or options["validation_split"] is not None)
    if options["refit"] is None:
        retrainer = subject.model.retrainer(data, options)
    else:
        retrainer = OwnTraining(subject.model, data, options, subject.as_given(data))
    if not isinstance(retrainer, Refitting) and any(options[name] for name in _WORKER_OPTIONS):
        raise DiverseError("jobs and scheduler are for refit. The compiled trainer needs neither.")
    if folder:
        retrainer.check_folder(folder)
    allow(retrainer)
    retrainings = options["retrainings"] or retrainer.usual_runs()
    budget = Budget.of(retrainings or retrainer.most_runs)
    resample = retrainer.resamples(options)
    retrainer.check_budget(budget.runs, budget.share)
    retraining = Retraining(
        candidates=budget.runs, seed=options["seed"], budget=budget, resample=resample
    )
    settings = Settings.of({**options, "method": "rays"})
    features = subject.features(options) if is_asked(options) else None
    settings = replace(settings, search=retraining, method="retraining")
    return Retrained(data, features, subject.model, retrainer, settings, is_timed=not retrainings)


def check_recipe(options: Mapping[str, Any]) -> None:
    """Refuse recipe options together with `refit`, and `patience` without `epochs`."""
    passed = [name for name in declared(RecipeOptions) if options[name] is not None]
    if options["refit"] is not None and passed:
        raise DiverseError(f"refit is the whole training, so leave out {listing(passed)}.")
    if options["patience"] is not None and options["epochs"] is None:
        raise DiverseError("With patience, pass epochs too: the most that training may take.")
