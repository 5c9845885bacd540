"""Tell whether more data would lower the churn, from refits on fewer rows."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.extrapolation import Point, learning_curve, slope_ahead
from diverse_tf.data.files.spill import each
from diverse_tf.data.tables import write_table
from diverse_tf.errors import DiverseError, warn
from diverse_tf.models.retrainer import Fold, Retrainer
from diverse_tf.retraining.churn import metric_of
from diverse_tf.retraining.cross_fitting import FOLDS, CrossFitting
from diverse_tf.retraining.fewer_rows import FITS_OF_A_DEAL, Change, FewerRows, score_change
from diverse_tf.runs.run import FORECAST, LEARNING_CURVE, OWN_ROWS, Run
from diverse_tf.steps.forecast import ForecastStep
from diverse_tf.steps.progress import progress_bar
from diverse_tf.steps.step import FindingStep, Work

_FILE = "learning_curve.csv"
_LEAST_ROWS = 200  # or clusters, so that a quarter still has 50
# With so many fits in the forecast, one deal costs under half as much, and so do two.
_FITS_FOR_ONE_DEAL = 16
_FITS_FOR_TWO_DEALS = 64
_SHARE_OF_A_FIT = 0.4  # what a fit on a quarter or a half takes
_ASK = "To run it, pass --learning-curve (learning_curve=True)."


class LearningCurveStep(FindingStep[dict[str, Any]]):
    """Repeats a `forecast` on quarters and halves of the rows, and extrapolates to more rows.

    Its value is the summary's "learning_curve". Unless the forecast's options ask for it, it runs
    only where it is cheap.
    """

    name = LEARNING_CURVE
    needs = (FORECAST,)
    files = (_FILE,)
    is_required = False

    def __init__(self, forecast: ForecastStep) -> None:
        self.forecast = forecast
        self.is_asked = bool(forecast.options["learning_curve"])
        self.folds = FOLDS if isinstance(forecast.retrainer, CrossFitting) else None
        # A subset needs no folds, so it gets the single fits from inside any cross-validation.
        self.retrainer: Retrainer = forecast.retrainer.single

    def provenance(self) -> dict[str, Any]:
        return {"settings": {LEARNING_CURVE: True}} if self.is_asked else {}

    def check(self) -> None:
        """Refuse if it is known before the forecast that no sound curve can be made."""
        train = self.forecast.data.splits["train"]
        count = len(train) if train.clusters is None else len(np.unique(train.clusters))
        if count < _LEAST_ROWS:
            units = "training rows" if train.clusters is None else "clusters of training rows"
            raise DiverseError(
                f"A learning curve needs {_LEAST_ROWS} {units} or more, and there are {count}."
            )
        if self.forecast.budget.share < 1:
            raise DiverseError("A learning curve needs full runs, and these are shortened.")
        without_a_row = self.forecast.training._replace(fold=Fold(np.arange(1)))
        try:
            self.retrainer.check_training(without_a_row, count=1)
        except DiverseError as error:
            raise DiverseError(
                "A learning curve needs to choose a refit's rows, which it cannot in a folder or "
                "in a data set that shuffles."
            ) from error

    def expected_fits(self) -> float:
        is_cheap = self.forecast.expected_fits() >= _FITS_FOR_ONE_DEAL
        return _SHARE_OF_A_FIT * FITS_OF_A_DEAL if self.is_asked or is_cheap else 0

    def run(self, work: Work) -> dict[str, Any]:
        try:
            self.check()
            return self._curve(work)
        except DiverseError as error:
            if self.is_asked:  # only a review lists what it has skipped
                warn(f"The learning curve was skipped. {error}")
            raise

    def facts(self, value: dict[str, Any]) -> dict[str, Any]:
        return {LEARNING_CURVE: value}

    @classmethod
    def save(cls, value: dict[str, Any], folder: Path) -> None:
        """Write the points as a table for people. `load` reads them from the summary."""
        lines = [
            point | {"extrapolated": part == "extrapolated"}
            for part in ("measured", "extrapolated")
            for point in value[part]
        ]
        write_table(folder / _FILE, pd.DataFrame(lines).rename(columns={"value": value["metric"]}))

    @classmethod
    def load(cls, folder: Path, summary: Mapping[str, Any]) -> dict[str, Any] | None:
        return summary.get(LEARNING_CURVE)

    def _curve(self, work: Work) -> dict[str, Any]:
        forecast: Run = work.results[FORECAST].run
        summary = forecast.summary
        runs = forecast.rashomon_set
        metric = metric_of(runs)
        if summary["forecast"]["unlike"]:
            raise DiverseError("The refits do not reproduce your model, so its trend is not known.")
        if not summary[metric]:
            raise DiverseError("The retrainings changed nothing, so there is nothing to lower.")
        changes = self._changes(work, forecast)
        churns = {rows: [change.churn for change in changes[rows]] for rows in changes}
        moves = {rows: fmean(change.of_scores for change in changes[rows]) for rows in changes}
        for rows in changes:
            if not (any(churns[rows]) and 0 < moves[rows] < np.inf):
                raise DiverseError(
                    f"Retraining on {rows:,} rows changed nothing, or gave no finite predictions."
                )
        # A cross-validated forecast is that of models which lack one fold.
        train_rows = len(self.forecast.data.splits["train"])
        own_rows = train_rows - train_rows // self.folds if self.folds else train_rows
        on_all_rows = Point(own_rows, summary[metric], *summary[f"{metric}_interval"])
        own_moves = [score_change(runs.task, run, runs.reference) for run in each(runs.predictions)]
        slope = slope_ahead(moves | {own_rows: fmean(own_moves)})
        return {"metric": metric, **learning_curve(churns, on_all_rows, slope, train_rows)}

    def _changes(self, work: Work, forecast: Run) -> dict[int, list[Change]]:
        """Return what a retraining changes on each subset, by the subsets' size."""
        deals = self._deals(work, forecast)
        # This gets the retrainer ready, if the forecast was read from its folder.
        self.forecast.rows()
        in_fit_order = forecast.summary["forecast"]["in_fit_order"]
        training = self.forecast.training._replace(in_fit_order=in_fit_order)
        fewer_rows = FewerRows(self.retrainer, self.forecast.data, training, work.rng)
        fits = deals * FITS_OF_A_DEAL
        with progress_bar("Refitting on fewer rows", fits, work.progress) as advance:
            return fewer_rows.changes(deals, advance)

    def _deals(self, work: Work, forecast: Run) -> int:
        """Return how often to deal the rows into subsets, or refuse a cost that was not asked."""
        fits = len(forecast.rashomon_set) * (self.folds or 1)
        if OWN_ROWS in work.results:
            fits += len(work.results[OWN_ROWS].run.rashomon_set)
        deals = 2 if fits >= _FITS_FOR_TWO_DEALS else 1
        if self.is_asked:
            return deals
        if self.retrainer.is_user_supplied:
            raise DiverseError(
                f"It would call your refit function {deals * FITS_OF_A_DEAL} more times, on a part "
                f"of the rows. {_ASK}"
            )
        if fits < _FITS_FOR_ONE_DEAL:
            raise DiverseError(
                f"It would add {FITS_OF_A_DEAL} fits on fewer rows to only {fits} retrainings. "
                f"{_ASK}"
            )
        return deals


def asked_learning_curve(forecast: ForecastStep) -> list[LearningCurveStep]:
    """Return the step for the verb `forecast`, which has it only if the user asks."""
    step = LearningCurveStep(forecast)
    if not step.is_asked:
        return []
    step.check()
    return [step]
