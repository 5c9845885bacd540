"""`report.html`: one file, with no script and no request."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.annotations import SMALL
from diverse_tf.data.tables import records
from diverse_tf.report.cases import contested_cases
from diverse_tf.report.page_figures import curves
from diverse_tf.report.rule_words import allowance, decision_name, loss_name
from diverse_tf.report.templating import template
from diverse_tf.report.words import data_choices, doubts, findings, reference_name
from diverse_tf.runs.run import Run, other_members
from diverse_tf.sets.differences import LEVEL
from diverse_tf.sets.rules import Rule

_GROUPS = 25
_FEATURES = 25
_SITES = 20
_MODELS = 25
_TRANSITIONS = 10
_LABELS = 50
_TEMPLATES = {"search": "searched.html", "retraining": "retrained.html"}
_METRICS = {"expected_churn": "Expected churn", "expected_change": "Expected change"}
_METRICS |= {"ambiguity": "Ambiguity", "discrepancy": "Discrepancy", "vpr": "VPR"}
_METRICS |= {"capacity_bits": "Capacity (bits)", "prediction_range": "Prediction range"}
_SHARES = {"ambiguity": "ambiguity", "discrepancy": "discrepancy"}


def page(run: Run, sensitivity: pd.DataFrame | None) -> str:
    """base.html is the page. Each kind of source has a template that fills in its blocks."""
    summary, ranking, yours = run.summary, run.ranking, reference_name(run.summary)
    found: dict[str, Any] = {}
    if other_members(summary):
        found = {
            "curves": _curves(run),
            "groupings": _groupings(_reported(run, run.groups)),
            "gaps": records(_reported(run, run.gaps).query("measure != 'false_negative_rate'")),
            "by_label": records(run.by_label.head(_LABELS)),
            "contested": contested_cases(run),
            "referral": next(iter(records(run.abstention.head(1))), None),
            "features": records(run.features.head(_FEATURES)),
            "feature_count": len(run.features),
            "patch_map": ranking and ranking.patch_grid and _patch_map(run),
            "sites": [] if sensitivity is None else _strongest(sensitivity),
        }
    return template(_TEMPLATES.get(summary["source"], "compared.html")).render(
        summary=summary,
        provenance=run.provenance,
        others=other_members(summary),
        runnable=run.provenance["members"]["kind"] != "none",
        yours=yours,
        Yours=yours[0].upper() + yours[1:],
        findings=[p for p in findings(run) if p not in [c["message"] for c in summary["caveats"]]],
        choices=data_choices(run),
        classes=[decision_name(run, index) for index in range(2)],
        decides=run.rashomon_set.task.decides,
        loss=loss_name(summary),
        allowance=allowance(rule) if isinstance(rule := run.rashomon_set.rule, Rule) else None,
        level=LEVEL,
        small=SMALL,
        models=records(run.candidates.head(_MODELS)) if summary["models"] else [],
        **_changes(run),
        **found,
    )


def notebook_view(run: Run) -> str:
    return template("notebook.html").render(
        summary=run.summary,
        others=other_members(run.summary),
        findings=findings(run) + data_choices(run) + doubts(run.summary),
        metrics={key: name for key, name in _METRICS.items() if run.summary[key] is not None},
        groups=records(_reported(run, run.groups).head(_GROUPS)),
    )


def _reported(run: Run, table: pd.DataFrame) -> pd.DataFrame:
    """Without the single values of binned columns."""
    return table[~table["grouping"].isin([name for name, *_ in run.groupings[1]])]


def _curves(run: Run) -> dict[str, str | None]:
    """Two models make no curve, and a forecast does not grow with its runs."""
    rows, kept, drawn = (
        "share of test rows",
        run.abstention,
        dict.fromkeys(("epsilon", "members", "abstention")),
    )
    if run.summary["changes"] or run.summary["forecast"]:
        return drawn
    if not run.rashomon_set.task.decides:
        if len(run.by_epsilon):
            lines, axes = {"prediction_range": "mean range"}, ("ε", "in the target's units")
            drawn["epsilon"] = curves(run.by_epsilon, "epsilon", lines, axes, True, False)
        return drawn
    if len(run.by_epsilon):
        drawn["epsilon"] = curves(run.by_epsilon, "epsilon", _SHARES, ("ε", rows), True)
    growth, order = run.rashomon_set.growth(), "members, in their order"
    drawn["members"] = curves(growth, "members", _SHARES, (order, rows), True)
    if len(kept) > 1 and kept["accuracy"].notna().all():
        ways = {
            "accuracy": "contested rows referred",
            "accuracy_by_confidence": "least sure referred",
        }
        axes = "coverage: share of rows that the model decides", "accuracy on those"
        drawn["abstention"] = curves(kept, "coverage", ways, axes, False)
    return drawn


def _changes(run: Run) -> dict[str, Any]:
    if not (facts := run.summary["changes"]):
        return {"changes": []}
    name, table = partial(decision_name, run), _reported(run, run.changes)
    largest = table.sort_values("rows", ascending=False).groupby("grouping").head(_GROUPS)
    ways = facts["transitions"][:_TRANSITIONS]
    return {
        "changes": records(largest.sort_index()),
        "transitions": [(name(w["from_class"]), name(w["to_class"]), w["rows"]) for w in ways],
    }


def _groupings(groups: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "lines": records(
                part.sort_values(["differs", "rows"], ascending=False).head(_GROUPS).sort_index()
            ),
            "hidden": max(len(part) - _GROUPS, 0),
        }
        for name, part in groups.groupby("grouping", sort=False)
    ]


def _patch_map(run: Run) -> list[list[dict[str, float]]]:
    assert run.ranking and run.ranking.patch_grid
    table = run.ranking.table.set_index("feature").loc[run.ranking.importances.columns]
    heat = table["importance"].clip(0) / max(table["importance"].max(), 1e-12)
    cells = np.array(records(table[["rank"]].assign(heat=heat)))
    return cells.reshape(run.ranking.patch_grid).tolist()


def _strongest(sensitivity: pd.DataFrame) -> list[dict[str, Any]]:
    size = sensitivity["delta_tvd"].abs()
    shown = sensitivity.assign(length=size / (size.max() or 1))
    return records(shown.loc[size.nlargest(_SITES).index.sort_values()])
