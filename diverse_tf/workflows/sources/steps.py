"""The source of `review`: a search, and then the other verbs, each in a folder of its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from diverse_tf.errors import DiverseError, FileError, listing
from diverse_tf.retraining.as_members import with_retrainings
from diverse_tf.runs.folder import PROVENANCE
from diverse_tf.runs.run import FORECAST
from diverse_tf.runs.summary import OF_A_FORECAST
from diverse_tf.search.trial import Trial
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.results.improvement import Improvement
from diverse_tf.workflows.sources.measure import Found
from diverse_tf.workflows.sources.search import Searched

Step = Callable[[Path | None], Audit | Improvement]  # is given its folder


@dataclass(frozen=True)
class Plan:
    """
    Attributes:
        calls: by name, the steps that may run. Each resumes by itself.
        skipped: why a step cannot run, as far as that is known ahead.
        settings: those of the steps, which tell one review from another.
        sha256: of what only the steps read: the training rows' groups, and the recipe.
        name: the user's for the model.
    """

    calls: dict[str, Step]
    skipped: dict[str, str]
    settings: dict[str, Any]
    sha256: dict[str, str | None]
    name: str | None


@dataclass(frozen=True, eq=False)
class Reviewed(Searched):
    plan: Plan

    def provenance(self) -> dict[str, Any]:
        own = super().provenance()
        named = {"model_name": self.plan.name} if self.plan.name else {}
        return own | named | {"sha256": own["sha256"] | self.plan.sha256}

    def _recorded(self) -> dict[str, Any]:
        return super()._recorded() | self.plan.settings

    def begin(self, folder: Path | None, progress: bool | None) -> Callable[[], Found]:
        clashing = [
            step for step in self.plan.settings["steps"] if folder and (folder / step).exists()
        ]
        if folder and clashing and not (folder / PROVENANCE).exists():
            raise DiverseError(
                f"{folder} already holds {listing(clashing)}, which the review would write to. "
                "Choose another folder."
            )
        return super().begin(folder, progress)

    def _find(
        self, trial: Trial, earlier_seconds: float, folder: Path | None, progress: bool | None
    ) -> Found:
        found = super()._find(trial, earlier_seconds, folder, progress)
        steps, skipped = {}, dict(self.plan.skipped)
        for name in self.plan.calls:
            try:
                steps[name] = self.plan.calls[name](folder and folder / name)
            except FileError:  # once the file is restored, the same call goes on
                raise
            except DiverseError as error:
                skipped[name] = str(error)
        goals = [name for name in self.plan.calls if name != FORECAST]
        if goals and not steps.keys() & goals:  # then one reason speaks for them all
            skipped["improve"], *_ = [skipped.pop(goal) for goal in goals]
        if self.features and not len(found.rashomon_set):
            skipped["ranking"] = "The search found no equally good model."
        facts = found.facts | {"review": {"steps": [*steps], "skipped": skipped}}
        found = replace(found, facts=facts, steps=steps)
        forecast = steps.get(FORECAST)
        return _counting(found, forecast, trial, folder) if isinstance(forecast, Audit) else found


def _counting(found: Found, forecast: Audit, trial: Trial, folder: Path | None) -> Found:
    """With the forecast's figures, and with its runs as further candidates."""
    on_val, yardstick = forecast.on_validation().predictions, trial.judge.yardstick
    joined = with_retrainings(found.rashomon_set, forecast.rashomon_set, on_val, yardstick, folder)
    decisions = found.val_decisions
    if decisions is not None:
        more = joined.task.compact_decisions(on_val[joined.retrainings])
        decisions = np.concatenate([decisions, more])
    facts = trial.facts_of(joined) | {figure: forecast.summary[figure] for figure in OF_A_FORECAST}
    return replace(found, rashomon_set=joined, facts=found.facts | facts, val_decisions=decisions)
