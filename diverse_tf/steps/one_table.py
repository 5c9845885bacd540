"""The steps for a model that comes with only the rows that it was fitted to.

One forecast predicts those rows, for what is said of each. Another is cross-validated, for all that
judges the model.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from diverse_tf.errors import Caveat, DiverseError, caveat
from diverse_tf.models.model_set import ModelSet
from diverse_tf.models.retrainer import LEAST_FULL_RUNS
from diverse_tf.models.rows import Rows
from diverse_tf.retraining.budget import Allowance, Budget
from diverse_tf.retraining.cross_fitting import FOLDS, CrossFitting, stored_predictions
from diverse_tf.retraining.recipe_check import Checked
from diverse_tf.retraining.store import RefitStore
from diverse_tf.runs.folder import read_run
from diverse_tf.runs.run import FORECAST, OWN_ROWS
from diverse_tf.sets.admission import Admission, Candidates
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import Rule
from diverse_tf.steps.context import Context
from diverse_tf.steps.forecast import Forecast, ForecastStep
from diverse_tf.steps.measured import MeasuredSet, provenance_around
from diverse_tf.steps.progress import progress_bar
from diverse_tf.steps.refit_search import REFITS
from diverse_tf.steps.search import Proposed, SearchStep
from diverse_tf.steps.step import Work

_MOST_RUNS = 16  # each predicts every row, so more would hardly narrow the interval
_ON_OWN_ROWS = Caveat(
    "own_rows",
    "These are the rows that the model was fitted to. Each row's figures hold, but the totals "
    "flatter the model. Take those from the result that this is a step of.",
)
_WATCHES_ROWS = (
    "A training that stops early needs rows to watch, besides those that judge it. Pass --val and "
    "--test (val=, test=), or stop early inside your own --refit (refit=)."
)


def check_foldable(forecast: ForecastStep) -> None:
    """Refuse a planned forecast whose training stops early, or whose runs are shortened."""
    # The trainer may have found early stopping in the model's own recipe.
    if forecast.retrainer.facts().get("patience") is not None:
        raise DiverseError(_WATCHES_ROWS)
    if forecast.budget.share < 1:
        raise DiverseError(
            f"Cross-validation needs full runs. Pass {LEAST_FULL_RUNS} retrainings or more."
        )


class OwnRowsStep(ForecastStep):
    """Refits the model on its one table, and predicts those same rows."""

    name = OWN_ROWS
    recipe_tolerance = 0.25  # on another table, the figures would be those of another model
    mismatch_hint = " Is this the table that the model was fitted to?"

    def __init__(
        self,
        context: Context,
        options: Mapping[str, Any],
        folder: Path | None,
        allow: Callable[[Allowance], Allowance] = lambda usual: usual,
    ) -> None:
        """Plan a forecast in a subfolder of `folder`, and refuse what one table cannot serve.

        That is early stopping, and shortened runs. `allow` may change the usual limits on refits.
        """
        if options["patience"] is not None:
            raise DiverseError(_WATCHES_ROWS)
        try:
            super().__init__(context, options, folder and folder / OWN_ROWS, allow)
        except DiverseError as error:
            raise type(error)(f"With one table, all figures come from refits. {error}") from error
        check_foldable(self)

    def run(self, work: Work) -> Forecast:
        caveat(*_ON_OWN_ROWS, is_warned=True)
        return super().run(work)


class CrossValidatedStep(ForecastStep):
    """Forecasts from refits that have not seen the rows that they predict.

    It relies on the recipe check of the step `own_rows`, and makes a quarter as many refits unless
    it is given their number, `runs`.
    """

    name = FORECAST
    retrainer: CrossFitting

    def __init__(self, own_rows: OwnRowsStep, runs: int | None = None) -> None:
        """Take the settings of `own_rows`, and wrap its retrainer to make one fit for each fold.

        `ForecastStep.__init__` is not called, since `own_rows` has done that planning.
        """
        self.own_rows = own_rows
        self.uses = (OWN_ROWS,)
        self.context = own_rows.context
        self.options = own_rows.options
        self.data = own_rows.data
        self.caveats = own_rows.caveats
        self.allowance = own_rows.allowance
        self.training = own_rows.training
        self.is_timed = False
        usual = int(np.clip(own_rows.budget.runs // 4, LEAST_FULL_RUNS, _MOST_RUNS))
        self.budget = Budget(runs or usual)
        model = self.context.model
        self.retrainer = CrossFitting(own_rows.retrainer, model, self.data, self.training)
        self._differences: list[str] = []

    def rows(self) -> dict[str, Rows]:
        return self.retrainer.load(self.own_rows.rows(), self.budget.runs)

    def check(self) -> None:
        self.own_rows.check()

    def expected_fits(self) -> float:
        return self.budget.runs * (FOLDS - 1)  # each lacks one fold

    def run(self, work: Work) -> Forecast:
        """Make the cross-validated forecast, with the caveats and the recipe check of `own_rows`.

        It saves no models, since each refit joins the predictions of several fits.
        """
        summary = work.results[OWN_ROWS].summary
        for entry in summary["caveats"]:
            # The caveat that the rows were seen in training does not hold here.
            if entry["code"] != OWN_ROWS:
                caveat(entry["code"], entry["message"], is_warned=True)
        self._differences = summary["forecast"]["unlike"]
        self._take_rows_in_fit_order(summary["forecast"]["in_fit_order"])
        return replace(super().run(work), save_models=lambda _: None)

    def load(self, folder: Path) -> Forecast:
        """Read a finished forecast, and rebuild its refits from the stored predictions."""
        run = read_run(folder)
        self._take_rows_in_fit_order(run.summary["forecast"]["in_fit_order"])
        arrays = stored_predictions(run.rashomon_set)
        return self._stored(run, self.retrainer.restore(arrays, folder))

    def _take_rows_in_fit_order(self, in_fit_order: bool) -> None:
        """Set whether the fits take their rows in the order of Keras's `fit`, or reshuffled."""
        self.training = self.retrainer.training = self.training._replace(in_fit_order=in_fit_order)

    def _tell_the_time(self, progress: bool | None, fit_seconds: float) -> None:
        """Say nothing, since `own_rows` has told the time of a fit."""

    def _checked_refits(self, store: RefitStore, progress: bool | None) -> Checked:
        """Train the refits, and pass on the differences that the check of `own_rows` found."""
        # This gets the retrainer ready.
        self.rows()
        with progress_bar("Cross-validating", self.budget.runs, progress) as advance:
            refits = store.refits(range(self.budget.runs), self.training, advance)
        return Checked(refits, self._differences)

    def _facts(
        self, members: RashomonSet, admission: Admission, differences: list[str]
    ) -> dict[str, Any]:
        return super()._facts(members, admission, differences) | {"folds": FOLDS}


class CrossValidatedSet(SearchStep):
    """Takes the place of a review's search: its set is the cross-validated refits that fit well."""

    def __init__(self, forecast: ForecastStep, guards: Any) -> None:
        super().__init__(forecast.context)
        self.forecast = forecast
        # Strict guards add only a test by the model's own scores, which is no judge of a refit.
        self.guards = "auto" if guards == "strict" else guards

    def check(self) -> None:
        self.forecast.check()

    def run(self, work: Work) -> MeasuredSet:
        found = super().run(work)
        # With one table, the members are predictions without models.
        return replace(found, save_models=lambda _: None) if self.data.is_one_table else found

    def load(self, folder: Path) -> MeasuredSet:
        models = None if self.data.is_one_table else self.forecast.retrainer.models([])
        return MeasuredSet.of(read_run(folder), models)

    def _set_provenance(self) -> dict[str, Any]:
        options = self.forecast.options
        settings = {"method": REFITS, "candidates": 0, "guards": self.guards, "folds": FOLDS}
        settings |= {name: options[name] for name in ("epsilon", "compile", "seed")}
        return provenance_around(self.context, self.data, self.forecast.fitter, settings)

    def _admission(self) -> Admission:
        epsilon = self.forecast.options["epsilon"]
        return self.context.admission(self.data, self.forecast.rows(), epsilon, self.guards)

    def _propose(self, work: Work) -> Proposed:
        """Propose nothing, since `SearchStep.run` adds the forecast's refits as the candidates."""
        models: ModelSet = self.forecast.retrainer.models([])
        facts = {"source": REFITS, "method": REFITS, "compiler": "none", **self._facts(work)}
        candidates = Candidates.none(self._admission(), notes_guards=True)
        return Proposed(candidates, models, facts | {"search_seconds": 0.0})

    def _facts(self, work: Work) -> dict[str, Any]:
        """Return the summary's entries on how the set was obtained."""
        return {"folds": FOLDS}

    def _why_empty(self, members: RashomonSet, rule: Rule) -> str:
        return (
            "The set is empty: no refit meets the rule. Raise --epsilon (epsilon=), loosen "
            "--guards (guards=), or try more refits with --retrainings (retrainings=)."
        )
