"""The source of `forecast`: a search whose candidates are retrainings, and all count."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.errors import caveat
from diverse_tf.search.checkpoint import Checkpoint
from diverse_tf.search.recipe import compiled_as
from diverse_tf.search.retraining import Retraining
from diverse_tf.search.trial import Trial
from diverse_tf.sets.churn import churn_facts
from diverse_tf.sets.guards import PASSES_GUARDS
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import AnyRule, Everyone
from diverse_tf.workflows.searched import Searched

# The model's loss is clearly another if it is this far from the runs' mean, and from each of them.
_DEVIATIONS = 2
_SHARE = 0.15
_LOG_LOSS = 0.03
_SPLITS = {"train": "training", "val": "validation"}


@dataclass(frozen=True, eq=False)
class Retrained(Searched):
    retraining: Retraining

    doing = "Retraining"
    keeps_rows_for_flips = False

    def _recorded(self) -> dict[str, Any]:
        recipe, settings = asdict(self.retraining.recipe), self.settings
        del recipe["derived"]
        own = {"method": settings.method, "epsilon": settings.epsilon, "compile": settings.compile}
        own |= {"seed": self.retraining.seed, **asdict(self.retraining.budget)}
        return own | recipe | compiled_as(self.retraining.learner.model)

    def _judged(self, trial: Trial, tried: Checkpoint) -> tuple[pd.DataFrame, AnyRule]:
        table = trial.candidates(tried, is_judged=False).drop(columns="generation")
        table.insert(0, Everyone.column, [f"run {number}" for number in range(len(table))])
        table["within_epsilon"] = trial.rule.admits(table["val_loss"])
        if PASSES_GUARDS in table:  # which a run needs to be offered as fairer
            table[PASSES_GUARDS] &= table["within_epsilon"]
        return table, Everyone()

    def _facts(self, trial: Trial, tried: Checkpoint, found: RashomonSet) -> dict[str, Any]:
        facts, churn = trial.facts(tried, found), churn_facts(found)
        self._note_another_fit(found.candidates, facts["reference_loss"])
        recipe, budget = self.retraining.recipe, self.retraining.budget
        forecast = {**asdict(recipe), "derived": list(recipe.derived), **asdict(budget)}
        forecast["within_epsilon"] = int(found.candidates["within_epsilon"].sum())
        forecast["calibration"] = churn.pop("calibration")
        unsearched = dict.fromkeys(("sites", "unseen_layers", "holding_on_test", "compiler"))
        own = {"source": "retraining", "epsilon": trial.rule.epsilon, "forecast": forecast}
        return facts | unsearched | own | churn

    def _note_another_fit(self, runs: pd.DataFrame, own: dict[str, float]) -> None:
        """A shortened run may well fit the training rows worse, and so the others better."""
        budget, task = self.retraining.budget, self.network.task
        for split in () if budget.continued else ("val", "train"):
            losses = runs[f"{split}_loss"]
            rise = losses.mean() - own[split]
            least = max(_SHARE * own[split], 0 if task.has_relative_epsilon else _LOG_LOSS)
            nearest = (np.sign(rise) * (losses - own[split])).min()
            is_clear = nearest > least and abs(rise) > _DEVIATIONS * losses.std()
            if is_clear and (budget.share == 1 or (rise > 0) == (split == "val")):
                how = f"{'worse' if rise > 0 else 'better'} than your model"
                caveat(
                    "wrong_recipe",
                    f"The retrainings fit the {_SPLITS[split]} rows clearly {how} (loss "
                    f"{losses.mean():.3g} against {own[split]:.3g}). So they do not follow its "
                    "recipe, and the forecast is for another one. Check the epochs, batch size, "
                    "learning rate, weights and rows, and that pretrained layers are frozen.",
                )
                return
