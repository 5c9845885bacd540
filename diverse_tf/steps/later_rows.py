"""The steps for a model that was fitted to all of train, and comes with test rows but no val.

They are those of one table, except that a forecast's refits have unseen rows to predict. So only
what the validation rows decide is cross-validated.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from diverse_tf.errors import DiverseError, FileError
from diverse_tf.models.retrainer import LEAST_FULL_RUNS, Refit, Retrainer, UnusableRefitsError
from diverse_tf.models.rows import Predicted, Rows
from diverse_tf.retraining.budget import Allowance
from diverse_tf.retraining.cross_fitting import (
    FOLDS,
    CrossFitting,
    CrossValidating,
    stored_predictions,
)
from diverse_tf.retraining.recipe_check import Checked
from diverse_tf.retraining.store import RefitStore, discard_refits
from diverse_tf.runs.run import FORECAST
from diverse_tf.sets.admission import Admission, on_other_rows
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.steps.context import Context
from diverse_tf.steps.forecast import Forecast, ForecastStep
from diverse_tf.steps.measured import MeasuredSet
from diverse_tf.steps.one_table import CrossValidatedSet, check_foldable
from diverse_tf.steps.progress import progress_bar
from diverse_tf.steps.step import Work

SEARCH_ON_A_REFIT = "search_on_a_refit"

_VALIDATION_FOLDS = {"validation_folds": FOLDS}
_LEAST_USUAL_RUNS = 8


class NoCrossValidationError(DiverseError):
    """Says why cross-validation cannot take the place of validation rows."""


class HasUnseenRowsError(DiverseError):
    """Says that the model's training left out the last `share` of train, which can be val."""

    def __init__(self, share: float) -> None:
        super().__init__(f"The model was not fitted to the last {share:.0%} of train.")
        self.share = share


class LaterRowsStep(ForecastStep):
    """Forecasts the test rows from refits on all of train, and cross-validates each for val."""

    retrainer: CrossValidating
    fits_per_refit = 1 + FOLDS

    def __init__(
        self,
        context: Context,
        options: Mapping[str, Any],
        folder: Path | None,
        allow: Callable[[Allowance], Allowance] = lambda usual: usual,
    ) -> None:
        """Plan the forecast in a cross-validated `context`, or say why there can be none."""
        try:
            super().__init__(context, options, folder, allow)
            if share := self.retrainer.facts().get("validation_split"):
                raise HasUnseenRowsError(share)
            check_foldable(self)
            self._check_cost()
            folded = CrossFitting(self.retrainer, context.model, self.data, self.training)
        except (FileError, HasUnseenRowsError):
            raise
        except DiverseError as error:
            raise NoCrossValidationError(str(error)) from error
        self.retrainer = CrossValidating(folded)

    @property
    def fitter(self) -> Retrainer:
        return self.retrainer.retrainer

    def rows(self) -> dict[str, Rows]:
        """Return the model's results on train and test, and its stand-in's on val."""
        known = self._own_rows()
        try:
            return self.retrainer.load(known, self.budget.runs)
        except (FileError, UnusableRefitsError):
            raise
        except DiverseError as error:
            raise NoCrossValidationError(str(error)) from error

    def check(self) -> None:
        self._own_rows()  # the stand-in is trained only once the folder is claimed

    def run(self, work: Work) -> Forecast:
        """Make the forecast. Its run keeps the predictions on val, which its models cannot give."""
        forecast = super().run(work)
        return replace(forecast, run=replace(forecast.run, on_val=forecast.on_validation()))

    def load(self, folder: Path) -> Forecast:
        forecast = super().load(folder)
        assert forecast.run.on_val is not None
        joined = self.retrainer.folded.restore(stored_predictions(forecast.run.on_val), folder)
        self.retrainer.keep(replace(refit, training=self.training) for refit in joined)
        return forecast

    def _own_rows(self) -> dict[str, Rows]:
        """Get the retrainer of the single fits ready, and return the model's own results."""
        return self.context.load_retrainer(self.fitter, self.data, self.budget.runs)

    def _check_cost(self) -> None:
        """Refuse a training whose fewest refits, with their folds, would take very long."""
        if (seconds := self.retrainer.run_seconds()) is None:
            return
        try:
            self.allowance.check(self.fits_per_refit * seconds)
        except DiverseError:
            minutes = LEAST_FULL_RUNS * self.fits_per_refit * seconds / 60
            raise DiverseError(f"It would take {minutes:,.0f} minutes on two cores.") from None

    def _usual_count(self) -> int | None:
        """Return half the usual number of refits, unless their time has set that already."""
        usual = super()._usual_count()
        if usual is None or self.retrainer.run_seconds() is not None:
            return usual
        return max(usual // 2, _LEAST_USUAL_RUNS)

    def _checked_refits(self, store: RefitStore, progress: bool | None) -> Checked:
        """Train and check the refits on all of train, and then cross-validate each."""
        self.rows()  # first, so that a training which fails on a fold leaves nothing behind
        checked = super()._checked_refits(store, progress)
        first = checked.refits[0]
        assert first.training
        folds = RefitStore(self.retrainer.folded, store.folder, tag=".folds")
        if self.retrainer.is_user_supplied:
            self._check_use_of_rows(first, folds)
        numbers = [refit.number for refit in checked.refits]
        with progress_bar("Cross-validating", len(numbers), progress) as advance:
            self.retrainer.keep(folds.refits(numbers, first.training, advance))
        store.earlier_seconds += folds.earlier_seconds
        return checked

    def _check_use_of_rows(self, refit: Refit, folds: RefitStore) -> None:
        """Refuse a function that trains on rows of its own, since it would see every fold."""
        assert refit.training
        self.retrainer.keep(folds.refits([refit.number], refit.training))
        [held_out] = self.retrainer.evaluate("val", [refit])
        [seen] = self.fitter.evaluate("val", [refit])
        if np.allclose(held_out.predictions, seen.predictions, rtol=1e-5, atol=1e-6):
            if folds.folder:
                discard_refits(folds.folder)
            raise NoCrossValidationError(
                "Your refit function does not seem to use the training rows that it is given."
            )

    def _facts(
        self, members: RashomonSet, admission: Admission, differences: list[str]
    ) -> dict[str, Any]:
        return super()._facts(members, admission, differences) | _VALIDATION_FOLDS


class LaterRowsSet(CrossValidatedSet):
    """Gives a review its set: the refits on all of train whose cross-validation meets the rule.

    `search` has the settings of the review's search on a refit, if it has one.
    """

    uses = (FORECAST, SEARCH_ON_A_REFIT)

    def __init__(self, forecast: LaterRowsStep, guards: Any, search: Mapping[str, Any]) -> None:
        super().__init__(forecast, guards)
        self._search = search

    def run(self, work: Work) -> MeasuredSet:
        """Measure the set on the test rows, and keep its cross-validated predictions."""
        found = super().run(work)
        members = found.run.rashomon_set
        on_val: RashomonSet = work.results[FORECAST].run.on_val
        predictions = [on_val.reference, *on_val.predictions]
        decisions = on_val.own_decisions
        # The first place is the stand-in's.
        results = (
            Predicted(predictions[place], None if decisions is None else decisions[place])
            for place in (0, *(1 + members.retrainings))
        )
        run = replace(found.run, on_val=on_other_rows(members, results, on_val.labels))
        return replace(found, run=run)

    def _set_provenance(self) -> dict[str, Any]:
        provenance = super()._set_provenance()
        return provenance | {"settings": provenance["settings"] | {"search": dict(self._search)}}

    def _facts(self, work: Work) -> dict[str, Any]:
        searched = work.results.get(SEARCH_ON_A_REFIT)
        return _VALIDATION_FOLDS | {SEARCH_ON_A_REFIT: searched and searched.facts}
