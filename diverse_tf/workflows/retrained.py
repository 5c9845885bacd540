"""The source of `forecast`: a search whose candidates are retrainings, and all count."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.errors import DiverseError
from diverse_tf.film.initial import WAY_OUT
from diverse_tf.runs.folder import abandon
from diverse_tf.search.base import SearchData
from diverse_tf.search.checkpoint import Checkpoint
from diverse_tf.search.recipe import compiled_as
from diverse_tf.search.retraining import IN_FIT_ORDER, Retraining
from diverse_tf.search.traits import traits_of
from diverse_tf.search.trial import Trial
from diverse_tf.sets.churn import churn_facts
from diverse_tf.sets.guards import PASSES_GUARDS
from diverse_tf.sets.likeness import MOST_RUNS, unlike
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import AnyRule, Everyone
from diverse_tf.workflows.searched import Searched

_FURTHER_RUNS = 8


@dataclass(frozen=True, eq=False)
class Retrained(Searched):
    retraining: Retraining

    doing = "Retraining"
    keeps_rows_for_flips = False
    admits = False

    def _recorded(self) -> dict[str, Any]:
        recipe, settings = asdict(self.retraining.recipe), self.settings
        del recipe["derived"]
        own = {"method": settings.method, "epsilon": settings.epsilon, "compile": settings.compile}
        own |= {"seed": self.retraining.seed, **asdict(self.retraining.budget)}
        return own | recipe | compiled_as(self.retraining.learner.model)

    def _judged(
        self, trial: Trial, tried: Checkpoint, folder: Path | None
    ) -> tuple[pd.DataFrame, AnyRule]:
        self._check_likeness(trial, tried, folder)
        table = trial.candidates(tried, is_judged=False).drop(columns="generation")
        table.insert(0, Everyone.column, [f"run {number}" for number in range(len(table))])
        table["within_epsilon"] = trial.rule.admits(table["val_loss"])
        if PASSES_GUARDS in table:  # which a run needs to be offered as fairer
            table[PASSES_GUARDS] &= table["within_epsilon"]
        return table, Everyone()

    def _facts(self, trial: Trial, tried: Checkpoint, found: RashomonSet) -> dict[str, Any]:
        facts, churn = trial.facts(tried, found), churn_facts(found)
        recipe, budget = self.retraining.recipe, self.retraining.budget
        forecast = {**asdict(recipe), "derived": list(recipe.derived), **asdict(budget)}
        forecast["within_epsilon"] = int(found.candidates["within_epsilon"].sum())
        forecast[IN_FIT_ORDER] = bool(found.candidates[IN_FIT_ORDER].all())
        forecast["calibration"] = churn.pop("calibration")
        unsearched = dict.fromkeys(("sites", "unseen_layers", "holding_on_test", "compiler"))
        own = {"source": "retraining", "epsilon": trial.rule.epsilon, "forecast": forecast}
        return facts | unsearched | own | churn

    def _on_the_same_rows(self, trial: Trial, tried: Checkpoint) -> np.ndarray:
        """The runs' weights. The model saw each row, so resampled runs are no measure of it."""
        if not (own := self.retraining).recipe.resample:
            return tried.columns["modulation"][:MOST_RUNS]
        count = min(own.candidates, _FURTHER_RUNS)
        plain = replace(own, recipe=replace(own.recipe, resample=False), candidates=count)
        runs = plain.run(trial.engine, SearchData(trial.guide, trial.judge, {}), trial.rule)
        return np.concatenate([run["modulation"] for run in runs])

    def _check_likeness(self, trial: Trial, tried: Checkpoint, folder: Path | None) -> None:
        """Runs onward from the model are like it, whatever its recipe."""
        if (budget := self.retraining.budget).continued:
            return
        weights = np.array([self.network.identity, *self._on_the_same_rows(trial, tried)])
        rows = trial.rows["train"], trial.rows["val"]
        traits = traits_of(self.retraining.learner, trial.engine, *rows, weights)
        if not (differences := list(unlike(traits, budget.share == 1))):
            return
        if folder:
            abandon(folder)  # so that a corrected call may use it
        shortened = " Shortened runs may differ anyway: try --retrainings 8." * (budget.share < 1)
        raise DiverseError(
            f"Your model does not look like one more of {len(weights) - 1:,} retrainings, so their "
            f"churn would not be its own: {'; '.join(differences)}.{shortened} Check --epochs, "
            "--batch-size, --patience, --learning-rate, --class-weight and the training rows. A "
            "forecast cannot follow other callbacks, augmentation outside the model, stages, or "
            f"fine-tuning. {WAY_OUT}"
        )
