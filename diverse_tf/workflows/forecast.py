"""`forecast`: which decisions the next retraining will change."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from diverse_tf.errors import DiverseError
from diverse_tf.models.retrainer import WAY_OUT, Retrainer
from diverse_tf.ranking.members import is_asked
from diverse_tf.retraining.budget import Budget
from diverse_tf.retraining.churn import churn_facts
from diverse_tf.retraining.likeness import MOST_RUNS, traits_of, unlike
from diverse_tf.retraining.runs import IN_FIT_ORDER, Retraining
from diverse_tf.runs.folder import abandon
from diverse_tf.search.checkpoint import Checkpoint
from diverse_tf.search.settings import Settings
from diverse_tf.search.trial import Trial
from diverse_tf.sets.guards import PASSES_GUARDS
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import AnyRule, Everyone
from diverse_tf.workflows.audit import Searched
from diverse_tf.workflows.measure import Found, measure
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.subject import Subject

_FURTHER_RUNS = 8


@dataclass(frozen=True, eq=False)
class Retrained(Searched):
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
        return super().begin(folder, progress)

    def _recorded(self) -> dict[str, Any]:
        settings, runs = self.settings, self.retraining
        own = {"method": settings.method, "epsilon": settings.epsilon, "compile": settings.compile}
        own |= {"seed": runs.seed, **asdict(runs.budget), "resample": runs.resample}
        return own | self.retrainer.recipe()

    def _tried(self, trial: Trial, folder: Path | None, progress: bool | None) -> Checkpoint:
        own = self.retraining
        if own.resample:  # the model saw each row, so such runs are no measure of it
            plain = replace(own, resample=False, candidates=min(own.candidates, _FURTHER_RUNS))
            _, differences = self._compared(_anew(trial, plain, trial.start), None, progress)
            tried = trial.start if differences else super()._tried(trial, folder, progress)
        else:
            tried, differences = self._compared(trial, folder, progress)
        if differences:
            if folder:
                abandon(folder)  # so that a corrected call may use it
            raise DiverseError(self._explained(differences))
        return tried

    def _compared(
        self, trial: Trial, folder: Path | None, progress: bool | None
    ) -> tuple[Checkpoint, list[str]]:
        """The runs, and how the model differs from them. It may differ from those in the order of
        `fit` only by its own order, so reshuffled ones then get their turn."""
        tried, own = (
            super()._tried(trial, folder, progress),
            cast(Retraining, trial.settings.search),
        )
        if own.budget.continued:  # runs onward from the model are like it, whatever its recipe
            return tried, []
        models = np.array([self.variants.identity, *tried.columns["modulation"][:MOST_RUNS]])
        rows = trial.rows["train"], trial.rows["val"]
        traits = traits_of(cast(Retrainer, trial.variants), *rows, models)
        differences = list(unlike(traits, own.budget.share == 1))
        if differences and tried.columns[IN_FIT_ORDER].all():
            reshuffled = _anew(trial, replace(own, reshuffles=True), tried)
            return self._compared(reshuffled, folder, progress)
        return tried, differences

    def _judged(self, trial: Trial, tried: Checkpoint) -> tuple[pd.DataFrame, AnyRule]:
        table = trial.candidates(tried, is_judged=False).drop(columns="generation")
        table.insert(0, Everyone.column, [f"run {number}" for number in range(len(table))])
        table["within_epsilon"] = trial.rule.admits(table["val_loss"])
        if PASSES_GUARDS in table:  # which a run needs to be offered as fairer
            table[PASSES_GUARDS] &= table["within_epsilon"]
        return table, Everyone()

    def _facts(self, trial: Trial, tried: Checkpoint, found: RashomonSet) -> dict[str, Any]:
        facts, churn = trial.facts(tried, found), churn_facts(found)
        forecast = facts.get("forecast", {}) | asdict(self.retraining.budget)
        forecast["resample"] = self.retraining.resample
        forecast["within_epsilon"] = int(found.candidates["within_epsilon"].sum())
        forecast[IN_FIT_ORDER] = bool(found.candidates[IN_FIT_ORDER].all())
        forecast["calibration"] = churn.pop("calibration")
        unsearched = dict.fromkeys(("holding_on_test", "compiler"))
        own = {"source": "retraining", "epsilon": trial.rule.epsilon, "forecast": forecast}
        return facts | unsearched | own | churn

    def _explained(self, differences: list[str]) -> str:
        shortened = " Shortened runs may differ anyway: try --retrainings 8."
        return (
            "Your model does not look like one more of the retrainings, so their churn would not "
            f"be its own: {'; '.join(differences)}.{shortened * (self.retraining.budget.share < 1)}"
            " Check --epochs, --batch-size, --patience, --learning-rate, --class-weight and the "
            "training rows. A forecast cannot follow other callbacks, augmentation outside the "
            f"model, stages, or fine-tuning. {WAY_OUT}"
        )


def _anew(trial: Trial, retraining: Retraining, so_far: Checkpoint) -> Trial:
    settings = replace(trial.settings, search=retraining)
    return replace(trial, settings=settings, start=replace(so_far, columns={}))


def forecasted(subject: Subject, options: Mapping[str, Any], began: float) -> Audit:
    return measure(retrained(subject, options), options["out"], options["progress"], began)


def retrained(subject: Subject, options: Mapping[str, Any]) -> Retrained:
    check_patience(options)
    data = subject.data(keeps_train=options["patience"] is None)
    retrainer = subject.model.retrainer(data, options)
    budget = Budget.of(options["retrainings"] or retrainer.usual_runs())
    retrainer.check_budget(budget.runs, budget.share)
    runs = Retraining(
        candidates=budget.runs, seed=options["seed"], budget=budget, resample=options["resample"]
    )
    settings = Settings.of({**options, "method": "rays"})
    features = subject.features(options) if is_asked(options) else None
    settings = replace(settings, search=runs, method="retraining")
    return Retrained(data, features, subject.model, retrainer, settings)


def check_patience(options: Mapping[str, Any]) -> None:
    if options["patience"] is not None and options["epochs"] is None:
        raise DiverseError("With patience, pass epochs too: the most that training may take.")
