"""Show the few plots of a forecast that a reviewer needs, each with how to read it."""

from typing import Any, NamedTuple

from diverse_tf.analysis.risk_metrics import gives_risks, has_risk_threshold
from diverse_tf.data.annotations import SMALL
from diverse_tf.report.plots.registry import KINDS, chart_of, kinds_of
from diverse_tf.report.plots.svg import MOST_LINES, image_url
from diverse_tf.report.sections.section import Section
from diverse_tf.runs.names import class_name
from diverse_tf.runs.run import Run

# By kind, in the page's order: the plot's name, and how to read it.
_CAPTIONS = {
    "prediction_instability": (
        "Prediction instability",
        "A dot is one case under one retraining. The further the dots lie from the diagonal, the "
        "more a case's score is owed to chance in the training.",
    ),
    "classification_instability": (
        "Classification instability",
        "A dot is one case, as high as the share of the retrainings that decide it otherwise. A "
        "stable model has only a narrow peak at the threshold.",
    ),
    "calibration_instability": (
        "Calibration instability",
        "On the diagonal, the outcome is as common as the model says, and below it rarer. The "
        "wider the light curves spread, the more retraining changes that.",
    ),
    "decision_curve": (
        "Decision curve",
        "The model is worth using at the thresholds where its curve, and the light ones, lie "
        "above both acting on every case (treat all) and on none.",
    ),
    "churn_by_threshold": (
        "Changes by threshold",
        "The share of the decisions that one retraining would change at each threshold. It is "
        "high where many cases have nearly that score.",
    ),
}
_FOR_A_RISK_THRESHOLD = ("classification_instability", "decision_curve")
_ENOUGH_RUNS = 100  # for a range between their percentiles to hold about 95% of further ones


class PagePlot(NamedTuple):
    """A plot on a page has a name, a sentence on how to read it, and its image as a data URL."""

    name: str
    reading: str
    url: str


class StabilitySection(Section):
    """Plots how far retraining moves the scores, the calibration and the decisions."""

    anchor = "plots"  # "stability" is that of the goal, among the better models
    title = "How stable"

    def values(self, run: Run, with_rows: bool) -> dict[str, Any] | None:
        kinds = _shown_kinds(run, with_rows)
        if not (kinds and run.retrained):
            return None
        runs = (run.by_row.retrained or run.retrained).rashomon_set
        return {
            "plots": [_page_plot(run, kind) for kind in kinds],
            "has_dots": any(KINDS[kind].is_per_row for kind in kinds),
            "runs": len(runs),
            "has_few_runs": len(runs) < _ENOUGH_RUNS,
            "outcome": class_name(run.summary, 1) if gives_risks(runs) else None,
            "classifies": runs.classifies,
            "most_curves": MOST_LINES if "calibration_instability" in kinds else None,
        }


def first_plot(run: Run) -> PagePlot | None:
    """Return the first plot of the run's page, if it has any."""
    kinds = _shown_kinds(run, with_rows=True)
    return _page_plot(run, kinds[0]) if kinds else None


def _shown_kinds(run: Run, with_rows: bool) -> list[str]:
    """Return the names of the plots that this run's page shows, in their order.

    Without `with_rows`, the plots that have a dot for each row are left out.
    """
    if not with_rows and run.summary["rows"]["test"] < SMALL:
        return []  # even a curve over so few rows reveals them
    applicable = kinds_of(run)
    kinds = [kind for kind in _CAPTIONS if kind in applicable]
    if not has_risk_threshold(run.rashomon_set):
        kinds = [kind for kind in kinds if kind not in _FOR_A_RISK_THRESHOLD]
    return [kind for kind in kinds if with_rows or not KINDS[kind].is_per_row]


def _page_plot(run: Run, kind: str) -> PagePlot:
    name, reading = _CAPTIONS[kind]
    return PagePlot(name, reading, image_url(chart_of(run, kind)))
