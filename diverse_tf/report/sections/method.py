"""Fill the page's last part, which says how the search, forecast or comparison was done."""

from typing import Any

import pandas as pd

from diverse_tf.data.tables import records
from diverse_tf.report.improvement_page import record_values
from diverse_tf.report.page_figures import curves
from diverse_tf.report.words.findings import data_choices, findings
from diverse_tf.report.words.forecast import describe_forecast
from diverse_tf.report.words.rule import allowance, loss_name
from diverse_tf.runs.run import Run, other_members
from diverse_tf.sets.rules import Rule

_SITES = 20
_MODELS = 25
_SHARES = {"ambiguity": "ambiguity", "discrepancy": "discrepancy"}


def method_values(run: Run, sensitivity: pd.DataFrame | None) -> dict[str, Any]:
    """Return the values of the Method section, whose words are in the template of each source."""
    summary = run.summary
    rule = run.rashomon_set.rule
    forecast = run.retrained
    paragraphs = findings(run) + (
        describe_forecast(forecast) if forecast and summary["review"] else []
    )
    return {
        "findings": [
            paragraph
            for paragraph in paragraphs
            if paragraph not in [caveat["message"] for caveat in summary["caveats"]]
        ],
        "better": {goal: record_values(record) for goal, record in run.records.items()},
        "curves": _curves(run) if other_members(summary) else {},
        "sites": [] if sensitivity is None else _strongest(sensitivity),
        "models": records(run.candidates.head(_MODELS)) if summary["models"] else [],
        "choices": data_choices(run),
        "loss": loss_name(summary),
        "allowance": allowance(rule) if isinstance(rule, Rule) else None,
    }


def _curves(run: Run) -> dict[str, str]:
    """Return the Method section's plots as data URLs, by name.

    They show how multiplicity grows with the tolerance ε and with the number of members, and the
    accuracy that is left when cases are referred to a person. A comparison of two models has too
    few for a curve, and a forecast does not grow with its runs, so neither gets any.
    """
    share_label = "share of test rows"
    abstention = run.abstention
    plots: dict[str, str] = {}
    if run.summary["changes"] or run.summary["forecast"]:
        return {}
    if not run.rashomon_set.task.decides:
        if len(run.by_epsilon):
            lines = {"prediction_range": "mean range"}
            axis_labels = ("ε", "in the target's units")
            plots["epsilon"] = curves(run.by_epsilon, "epsilon", lines, axis_labels, True, False)
        return plots
    if len(run.by_epsilon):
        plots["epsilon"] = curves(run.by_epsilon, "epsilon", _SHARES, ("ε", share_label), True)
    growth = run.rashomon_set.growth()
    members_label = "members, in their order"
    plots["members"] = curves(growth, "members", _SHARES, (members_label, share_label), True)
    if len(abstention) > 1 and abstention["accuracy"].notna().all():
        strategies = {
            "accuracy": "contested rows referred",
            "accuracy_by_confidence": "least sure referred",
        }
        axis_labels = "coverage: share of rows that the model decides", "accuracy on those"
        plots["abstention"] = curves(abstention, "coverage", strategies, axis_labels, False)
    return plots


def _strongest(sensitivity: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the sites with the largest effects, in their order, each with its bar's `length`."""
    size = sensitivity["delta_tvd"].abs()
    shown = sensitivity.assign(length=size / (size.max() or 1))
    return records(shown.loc[size.nlargest(_SITES).index.sort_values()])
