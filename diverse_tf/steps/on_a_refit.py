"""Search and rank on a refit, for a model that has seen all the rows that could judge those steps.

The refit is fitted without one fold of the cross-validation, and that fold is its validation rows.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from diverse_tf.data.prepared import Data
from diverse_tf.errors import DiverseError
from diverse_tf.models.model import Model
from diverse_tf.models.model_set import ModelSet
from diverse_tf.ranking.members import Features
from diverse_tf.runs.run import FORECAST
from diverse_tf.search.settings import Settings
from diverse_tf.steps.later_rows import SEARCH_ON_A_REFIT, LaterRowsStep
from diverse_tf.steps.measured import SetStep
from diverse_tf.steps.ranking import RankingStep
from diverse_tf.steps.search import KnobSearch, knob_plan
from diverse_tf.steps.step import Step, Work

_FIGURES = (
    *("method", "candidates", "members", "epsilon", "rows", "holding_on_test"),
    *("ambiguity", "ambiguity_interval", "discrepancy", "discrepancy_interval", "prediction_range"),
)
_MOST_RANKED_REFITS = 8


class Searched(NamedTuple):
    """Holds the figures of a search on a refit, and its members to rank the features across."""

    facts: dict[str, Any]
    to_rank: ModelSet | None


class SearchOnARefit(Step[Searched]):
    """Finds the models that are as good as a refit, and measures them on the test rows.

    Only its figures are kept: its members have not seen all of train, so none is handed over.
    """

    name = SEARCH_ON_A_REFIT
    needs = (FORECAST,)  # whose recipe check shows that a refit can stand for the model
    is_required = False

    def __init__(self, forecast: LaterRowsStep, settings: Settings) -> None:
        self.forecast = forecast
        self.settings = settings

    @property
    def recorded(self) -> Mapping[str, Any]:
        """The settings that tell this search from another."""
        return {**self.settings.recorded(), "sites": self.settings.sites}

    def run(self, work: Work) -> Searched:
        fold = self.forecast.retrainer.folded.folds[0]
        context = self.forecast.context.around(self._refit(), fold.rows)
        knobs = context.knobs(self.settings.sites, self.settings.search.seed)
        plan = knob_plan(knobs, self.settings, None)
        search = KnobSearch(context.for_a_verb(plan), plan, self.settings)
        found = search.run(replace(work, results={}, folder=None))
        return Searched({name: found.summary[name] for name in _FIGURES}, found.to_rank)

    @classmethod
    def save(cls, value: Searched, folder: Path) -> None:
        """Write nothing, since the review's summary has the figures."""

    def _refit(self) -> Model:
        """Return the fit that stands for the user's model in the first fold, adapted as that is."""
        model = self.forecast.context.model
        folded = self.forecast.retrainer.folded
        [fit] = folded.fits_without_a_fold()
        plain = folded.retrainer.models([fit]).export(0)
        if type(plain) is not type(model.wrapped) and folded.is_user_supplied:
            raise DiverseError("Your refit function makes another kind of model than yours.")
        return model.twin(plain, self.forecast.data.splits["val"].inputs)


class RankingOnRefits(RankingStep):
    """Ranks the features on one fold, across models that were fitted without it.

    They are the members of the search on a refit, or else that fold's fits of the `source`'s.
    """

    uses = (SEARCH_ON_A_REFIT,)

    def __init__(self, source: SetStep, features: Features, forecast: LaterRowsStep) -> None:
        super().__init__(source, features)
        self.forecast = forecast

    def _models_and_data(self, work: Work) -> tuple[ModelSet | None, Data]:
        folded = self.forecast.retrainer.folded
        splits = folded.data.splits
        data = replace(
            folded.data, splits=splits | {"val": splits["val"].take(folded.folds[0].rows)}
        )
        if (searched := work.results.get(SEARCH_ON_A_REFIT)) and searched.to_rank:
            return searched.to_rank, data
        members = work.results[self.source.name].run.rashomon_set
        numbers = np.arange(len(members)) if self.source is self.forecast else members.retrainings
        fits = folded.fits_without_a_fold(numbers[:_MOST_RANKED_REFITS].tolist())
        return folded.retrainer.models(fits), data
