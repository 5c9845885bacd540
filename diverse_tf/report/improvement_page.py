"""Render the record of `improve` as one HTML file, or for a notebook."""

from typing import Any

import pandas as pd

from diverse_tf.data.tables import records
from diverse_tf.improving.record import Record
from diverse_tf.report.private import without_group_names
from diverse_tf.report.templating import template
from diverse_tf.report.words.improvement import improvement_findings
from diverse_tf.report.words.record_figures import decision_names, figure_name, points

_GROUPS = 50


def improvement_page(record: Record) -> str:
    """Return the record as a whole HTML page."""
    return template("improvement.html").render(record_values(without_group_names(record)))


def improvement_view(record: Record) -> str:
    """Return the record's tables as HTML for a notebook."""
    return template("improvement_tables.html").render(record_values(without_group_names(record)))


def record_values(record: Record) -> dict[str, Any]:
    """Return the values that the templates need to show what `improve` tried and found.

    The goal's figure leads the table. Only the largest groups are shown, in their original order.
    A small one never is, since its rates would reveal the people in it.
    """
    table = pd.concat([record.table[record.is_goal], record.table[~record.is_goal]])
    groups = record.groups
    # The first line covers all the rows, however few.
    large = groups[~groups["small"] | (groups.index == groups.index[0])]
    shown = large.sort_values("rows", ascending=False, kind="stable").head(_GROUPS).sort_index()
    return {
        "summary": record.summary,
        "provenance": record.provenance,
        "model_file": record.model_file,
        "way": record.strategy,
        "is_confirmed": record.is_confirmed,
        "findings": improvement_findings(record),
        "lines": {split: records(table[table["split"] == split]) for split in ("test", "val")},
        "strengths": records(record.trade_off),
        "groups": records(shown),
        "hidden_groups": len(groups) - len(shown),
        "decisions": decision_names(record.summary),
        "positive": record.positive,
        "figure_name": figure_name,
        "points": points,
    }
