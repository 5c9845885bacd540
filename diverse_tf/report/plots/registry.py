"""List the kinds of plot, and say which of them a run can show."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from diverse_tf.analysis.risk_metrics import gives_risks
from diverse_tf.errors import DiverseError, check_choice, listing
from diverse_tf.report.plots import of_groups, of_risks, of_rows, of_sizes
from diverse_tf.report.plots.chart import Chart
from diverse_tf.runs.run import FORECAST, LEARNING_CURVE, Run
from diverse_tf.tasks import MultiLabel


class Need(NamedTuple):
    """A need is a test of a forecast, and what a plot that has it says of one that fails."""

    is_met: Callable[[Run], bool]
    otherwise: str


_ONE_SCORE = Need(
    lambda forecast: not isinstance(forecast.rashomon_set.task, MultiLabel),
    "needs one score for each row, and this model has several labels",
)
_DECISIONS = Need(
    lambda forecast: forecast.rashomon_set.task.decides,
    "needs decisions, which a regression makes only with a threshold or top_k",
)
_CLASSIFIER = Need(
    lambda forecast: forecast.rashomon_set.classifies,
    "needs the probabilities of two classes, and this model is a regression",
)
_TWO_CLASSES = Need(
    lambda forecast: gives_risks(forecast.rashomon_set),
    "needs the probabilities of two classes, and this model has more classes",
)
_LABELS = Need(
    lambda forecast: forecast.rashomon_set.labels is not None,
    "needs labels, and the test rows have none",
)
_GROUPS = Need(
    lambda forecast: bool(forecast.annotations.groups),
    "needs groups, and none were named: pass groups=",
)
_RISKS = (_ONE_SCORE, _CLASSIFIER, _TWO_CLASSES)


@dataclass(frozen=True)
class Kind:
    """A kind of plot makes a chart from a forecast that meets its `needs`.

    Attributes:
        is_per_row: whether it shows single rows. Otherwise it judges the model as a whole.
        step: a further step whose finding it shows. It then gets the whole run, which has that.
    """

    chart: Callable[[Run], Chart]
    needs: Sequence[Need]
    is_per_row: bool
    step: str | None = None


KINDS = {
    "prediction_instability": Kind(of_rows.prediction_instability, [_ONE_SCORE], is_per_row=True),
    "classification_instability": Kind(
        of_rows.classification_instability, [_ONE_SCORE, _DECISIONS], is_per_row=True
    ),
    "calibration_instability": Kind(
        of_risks.calibration_instability, [*_RISKS, _LABELS], is_per_row=False
    ),
    "mape": Kind(of_rows.mape, [_ONE_SCORE], is_per_row=True),
    "decision_curve": Kind(of_risks.decision_curve, [*_RISKS, _LABELS], is_per_row=False),
    "groups": Kind(of_groups.groups, [_GROUPS], is_per_row=False),
    "churn_by_threshold": Kind(of_risks.churn_by_threshold, _RISKS, is_per_row=False),
    "learning_curve": Kind(of_sizes.learning_curve, [], is_per_row=False, step=LEARNING_CURVE),
}


def forecast_for(run: Run, kind: Kind) -> Run | None:
    """Return the forecast that a kind of plot is drawn from. Every plot gets its own from here."""
    return (run.by_row if kind.is_per_row else run).retrained


def kinds_of(run: Run) -> list[str]:
    """Return the names of the kinds of plot that apply to a run."""
    return [name for name, kind in KINDS.items() if _obstacle(run, kind) is None]


def chart_of(run: Run, name: str) -> Chart:
    """Return a run's chart of the kind with this name, or say why that does not apply."""
    kind = KINDS[check_choice("plot", name, KINDS)]
    if obstacle := _obstacle(run, kind):
        others = kinds_of(run)
        advice = f"This result can plot {listing(others)}." if others else "No other plot applies."
        raise DiverseError(f"The plot {name!r} {obstacle.rstrip('.')}. {advice}")
    forecast = forecast_for(run, kind)
    assert forecast
    return kind.chart(run if kind.step else forecast)


def _obstacle(run: Run, kind: Kind) -> str | None:
    """Return why a kind of plot does not apply to a run, or None if it does."""
    forecast = forecast_for(run, kind)
    if forecast is not None and kind.step and kind.step not in run.findings:
        if kind.step in run.skipped:
            return f"needs a step that this review skipped: {run.skipped[kind.step]}"
        return f"needs further refits: pass {kind.step}=True to dv.forecast or dv.review"
    if forecast is not None:
        return next((need.otherwise for need in kind.needs if not need.is_met(forecast)), None)
    if FORECAST in run.skipped:
        return f"needs a forecast, which this review skipped: {run.skipped[FORECAST]}"
    return "needs retrainings, which dv.forecast and dv.review make, and this result has none"
