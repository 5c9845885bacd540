"""Render `report.html`, one file that makes no request. Only its cases need a script."""

import base64
import hashlib
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.differences import LEVEL
from diverse_tf.analysis.groups import JOINER, crossings
from diverse_tf.data.annotations import SMALL
from diverse_tf.data.tables import records
from diverse_tf.report.case_table import case_table, score_meaning
from diverse_tf.report.cases import kept_rows
from diverse_tf.report.improvement_page import record_values
from diverse_tf.report.page_figures import curves, images_of, patch_map
from diverse_tf.report.private import without_rows
from diverse_tf.report.signature import signed_model
from diverse_tf.report.templating import template
from diverse_tf.report.words.advice import advice
from diverse_tf.report.words.caveats import all_caveats
from diverse_tf.report.words.findings import audit_findings, data_choices, findings
from diverse_tf.report.words.forecast import describe_forecast, forecast_cause
from diverse_tf.report.words.groups import describe_each_grouping, describe_gaps, tested_metric
from diverse_tf.report.words.headlines import headlines, shown
from diverse_tf.report.words.limits import limit_lines, small_groups
from diverse_tf.report.words.review import review_findings
from diverse_tf.report.words.rule import allowance, loss_name, reference_name
from diverse_tf.report.words.verdict import finding, has_no_verdict, opening
from diverse_tf.runs.baseline import rows_sha256
from diverse_tf.runs.limits import FAILED, MET, UNDECIDED
from diverse_tf.runs.names import decision_name
from diverse_tf.runs.run import Run, other_members
from diverse_tf.runs.sources import source_of
from diverse_tf.runs.stated_limits import judge_limits
from diverse_tf.sets.rules import Rule

_GROUPS = 25
_FEATURES = 25
_SITES = 20
_MODELS = 25
_TRANSITIONS = 10
_LABELS = 50
_AVERAGED_IMAGES = 200
_METRICS = {"expected_churn": "Expected churn", "expected_change": "Expected change"}
_METRICS |= {"ambiguity": "Ambiguity", "discrepancy": "Discrepancy", "vpr": "VPR"}
_METRICS |= {"capacity_bits": "Capacity (bits)", "prediction_range": "Prediction range"}
_OF_PATCHES = ("importance", "rank")
_SHARES = {"ambiguity": "ambiguity", "discrepancy": "discrepancy"}


def page(run: Run, sensitivity: pd.DataFrame | None, with_rows: bool = True) -> str:
    """Return a run's report as HTML. Without `with_rows`, it shows nothing of single rows."""
    run = run if with_rows else without_rows(run)
    summary = run.summary
    task = run.rashomon_set.task
    return template(source_of(summary).page).render(
        summary=summary,
        provenance=run.provenance,
        model_name=run.provenance.get("model_name"),
        yours=reference_name(summary),
        rows=summary["rows"]["test"],
        others=other_members(summary),
        labelled=run.rashomon_set.labels is not None,
        decides=task.decides,
        classes=[decision_name(run, index) for index in range(2)],
        positive="" if run.positive is None else decision_name(run, run.positive),
        retrained=run.retrained is not None,
        forecast_cause=forecast_cause(run),
        skipped=run.skipped,
        shown=partial(shown, run),
        headlines=headlines(run),
        **_limits(run, with_rows),
        signed=signed_model(run),
        finding=finding(run),
        rows_sha256=rows_sha256(run),
        doubts=all_caveats(run),
        advice=advice(run),
        better={goal: record_values(record) for goal, record in run.records.items()},
        **_changes(run, with_rows),
        **_for_whom(run, with_rows),
        with_rows=with_rows,
        **(_cases(run) if with_rows else {"cases": None}),
        **_features(run),
        **_method(run, sensitivity),
    )


def notebook_view(run: Run) -> str:
    """Return a short HTML view of a run for a notebook."""
    return template("notebook.html").render(
        summary=run.summary,
        others=other_members(run.summary) and not has_no_verdict(run),
        findings=(review_findings if run.summary["review"] else audit_findings)(run),
        metrics={key: name for key, name in _METRICS.items() if run.summary[key] is not None},
        groups=records(run.groups.head(_GROUPS)),
    )


def _limits(run: Run, with_rows: bool) -> dict[str, Any]:
    held = judge_limits(run)
    shown = None if has_no_verdict(run) else held
    if held and held.having(FAILED):
        status = FAILED
    elif held and held.passed:
        status = MET
    else:
        status = UNDECIDED
    return {
        "opening": opening(run, held),
        "status": status,
        "has_no_verdict": has_no_verdict(run),
        "limits": limit_lines(run, shown, with_rows) if shown else [],
        "are_defaults": shown and shown.are_defaults,
        "small_groups": small_groups(run, shown, with_rows),
    }


def _for_whom(run: Run, with_rows: bool) -> dict[str, Any]:
    common = {"grouped_by": list(run.annotations.groups), "small": SMALL, "level": LEVEL}
    if not other_members(run.summary):
        return common | {"groupings": [], "by_label": []}
    return common | {
        "groupings": _groupings(_shown(run.groups, with_rows)),
        "scattered": len(crossings(run.annotations.groups)) - len(run.groupings),
        "group_metric": tested_metric(run),
        "group_findings": describe_each_grouping(run),
        "gaps": records(run.gaps.query("measure != 'false_negative_rate'")),
        "gap_findings": describe_gaps(run),
        "by_label": records(run.by_label.head(_LABELS)),
    }


def _cases(run: Run) -> dict[str, Any]:
    if not (other_members(run.summary) or run.summary["changes"] or run.retrained):
        return {"cases": None}
    table = case_table(run)
    names = ["cases.js"]
    if table["referral"]:
        names.append("referral.js")
    script = "\n".join(
        files(__package__).joinpath("templates", name).read_text("utf-8") for name in names
    )
    return {
        "cases": table,
        "score_meaning": score_meaning(run),
        "script": script,
        # The page's policy lets this script run, and no other.
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }


def _features(run: Run) -> dict[str, Any]:
    return {
        "features": records(run.features.head(_FEATURES)),
        "feature_count": len(run.features),
        "patch_map": run.ranking and run.ranking.patch_grid and _patch_map(run),
    }


def _method(run: Run, sensitivity: pd.DataFrame | None) -> dict[str, Any]:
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
        "curves": _curves(run) if other_members(summary) else {},
        "sites": [] if sensitivity is None else _strongest(sensitivity),
        "models": records(run.candidates.head(_MODELS)) if summary["models"] else [],
        "choices": data_choices(run),
        "loss": loss_name(summary),
        "allowance": allowance(rule) if isinstance(rule, Rule) else None,
        "runnable": run.provenance["members"]["kind"] != "none",
    }


def _curves(run: Run) -> dict[str, str]:
    """Draw the curves. Two models make no curve, and a forecast does not grow with its runs."""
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


def _changes(run: Run, with_rows: bool) -> dict[str, Any]:
    if not (facts := run.summary["changes"]):
        return {"changes": []}
    name = partial(decision_name, run)
    table = _shown(run.changes, with_rows)
    largest = table.sort_values("rows", ascending=False).groupby("grouping").head(_GROUPS)
    transitions = facts["transitions"][:_TRANSITIONS]
    return {
        "changes": records(largest.sort_index()),
        "transitions": [
            (name(change["from_class"]), name(change["to_class"]), change["rows"])
            for change in transitions
        ],
    }


def _shown(by_group: pd.DataFrame, with_rows: bool) -> pd.DataFrame:
    """Drop small groups from a page without rows, since their rates reveal the people in them."""
    return by_group if with_rows or not len(by_group) else by_group[by_group["rows"] >= SMALL]


def _groupings(groups: pd.DataFrame) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "is_intersection": JOINER in str(name),
            "lines": records(
                part.sort_values(["differs", "rows"], ascending=False).head(_GROUPS).sort_index()
            ),
            "hidden": max(len(part) - _GROUPS, 0),
        }
        for name, part in groups.groupby("grouping", sort=False)
    ]


def _patch_map(run: Run) -> str:
    assert run.ranking and run.ranking.patch_grid
    table = run.ranking.table.set_index("feature").loc[run.ranking.importances.columns]
    heat, ranks = (
        table[column].to_numpy().reshape(run.ranking.patch_grid) for column in _OF_PATCHES
    )
    kept = kept_rows(run) or kept_rows(run, "examples")
    images = images_of(kept.take(np.arange(len(kept))[:_AVERAGED_IMAGES]).inputs) if kept else None
    return patch_map(heat, ranks, images, run.provenance.get("patch_size"))


def _strongest(sensitivity: pd.DataFrame) -> list[dict[str, Any]]:
    size = sensitivity["delta_tvd"].abs()
    shown = sensitivity.assign(length=size / (size.max() or 1))
    return records(shown.loc[size.nlargest(_SITES).index.sort_values()])
