"""Render `report.html`, one file that makes no request. Only its cases need a script."""

from functools import partial
from typing import Any

import pandas as pd

from diverse_tf.data.annotations import SMALL
from diverse_tf.data.tables import records
from diverse_tf.report.private import without_rows
from diverse_tf.report.sections.groups import MOST_GROUPS
from diverse_tf.report.sections.method import method_values
from diverse_tf.report.sections.registry import SECTIONS
from diverse_tf.report.sections.stability import first_plot
from diverse_tf.report.signature import signed_model
from diverse_tf.report.templating import template
from diverse_tf.report.words.advice import steps_for
from diverse_tf.report.words.caveats import all_caveats
from diverse_tf.report.words.findings import audit_findings
from diverse_tf.report.words.first_screen import first_screen
from diverse_tf.report.words.forecast import forecast_cause
from diverse_tf.report.words.headlines import headlines, shown
from diverse_tf.report.words.review import first_screen_text, review_findings
from diverse_tf.report.words.risk import risk_figures
from diverse_tf.report.words.rule import reference_name
from diverse_tf.report.words.subject import subject
from diverse_tf.report.words.verdict import finding, has_no_verdict, opening
from diverse_tf.runs.baseline import rows_sha256
from diverse_tf.runs.names import decision_name
from diverse_tf.runs.run import Run, other_members
from diverse_tf.runs.sources import source_of
from diverse_tf.runs.stated_limits import judge_limits

_METRICS = {"expected_churn": "Expected churn", "expected_change": "Expected change"}
_METRICS |= {"ambiguity": "Ambiguity", "discrepancy": "Discrepancy", "vpr": "VPR"}
_METRICS |= {"capacity_bits": "Capacity (bits)", "prediction_range": "Prediction range"}


def page(run: Run, sensitivity: pd.DataFrame | None, with_rows: bool = True) -> str:
    """Return a run's report as HTML. Without `with_rows`, it shows nothing of single rows.

    `sensitivity` is the table of `Audit.sensitivity`, if that was computed.
    """
    about_the_model = subject(run)  # it needs the rows to tell images and texts from tables
    run = run if with_rows else without_rows(run)
    shared = _shared_values(run, with_rows)
    sections = []
    links: dict[str, str] = {}
    script_hashes = []
    for section in SECTIONS:
        if (values := section.values(run, with_rows)) is not None:
            sections.append(section.template().render(shared | values))
            links |= section.links(values)
            # The page's security policy lets only the scripts with these hashes run.
            if "script_hash" in values:
                script_hashes.append(values["script_hash"])
    return template(source_of(run.summary).page).render(
        **shared,
        screen=first_screen(run, with_rows),
        subject=about_the_model,
        opening=opening(run, judge_limits(run)),
        has_no_verdict=has_no_verdict(run),
        **method_values(run, sensitivity),
        sections=sections,
        links=links,
        script_hashes=script_hashes,
        headlines=headlines(run),
        risk_figures=risk_figures(run),
        signed=signed_model(run),
        finding=finding(run),
        rows_sha256=rows_sha256(run),
        caveats=all_caveats(run),
        further_steps=steps_for(run).further,
    )


def _shared_values(run: Run, with_rows: bool) -> dict[str, Any]:
    """Return the values that the page and all its sections may use."""
    summary = run.summary
    return {
        "summary": summary,
        "provenance": run.provenance,
        "model_name": run.provenance.get("model_name"),
        "yours": reference_name(summary),
        "rows": summary["rows"]["test"],
        "others": other_members(summary),
        "labelled": run.rashomon_set.labels is not None,
        "decides": run.rashomon_set.task.decides,
        "classes": [decision_name(run, index) for index in range(2)],
        "positive": "" if run.positive is None else decision_name(run, run.positive),
        "retrained": run.retrained is not None,
        "forecast_cause": forecast_cause(run),
        "skipped": run.skipped,
        "shown": partial(shown, run),
        "grouped_by": list(run.annotations.groups),
        "small": SMALL,
        "runnable": run.provenance["members"]["kind"] != "none",
        "with_rows": with_rows,
    }


def notebook_view(run: Run) -> str:
    """Return a short HTML view of a run for a notebook."""
    return template("notebook.html").render(
        summary=run.summary,
        others=other_members(run.summary) and not has_no_verdict(run),
        findings=(review_findings if run.summary["review"] else audit_findings)(run),
        metrics={key: name for key, name in _METRICS.items() if run.summary[key] is not None},
        plot=first_plot(run),
        # A review's first screen and its finding stay together.
        ahead_of_the_plot=len(first_screen_text(run)) + 1 if run.summary["review"] else 1,
        groups=records(run.groups.head(MOST_GROUPS)),
    )
