"""Show for whom the search and the forecast find differences: by group, and by label."""

from typing import Any

import pandas as pd

from diverse_tf.analysis.differences import LEVEL
from diverse_tf.analysis.groups import JOINER, crossings
from diverse_tf.data.annotations import SMALL
from diverse_tf.data.tables import records
from diverse_tf.report.links import to_cases
from diverse_tf.report.sections.section import Section
from diverse_tf.report.words.disparity import why_uneven
from diverse_tf.report.words.groups import describe_each_grouping, describe_gaps, tested_metric
from diverse_tf.retraining.churn import metric_of
from diverse_tf.runs.disparities import Disparity
from diverse_tf.runs.run import Run, other_members
from diverse_tf.runs.uneven import GAP_REASONS, clearly_uneven_pairs

MOST_GROUPS = 25

_LABELS = 50


class GroupsSection(Section):
    """Gives each group's contested rows, churn and rates, and the gaps between groups."""

    anchor = "groups"
    title = "For whom"

    def values(self, run: Run, with_rows: bool) -> dict[str, Any] | None:
        has_others = other_members(run.summary) > 0
        if not (has_others or run.retrained):
            return None
        if not (groupings := _groupings(shown_groups(run.groups, with_rows))):
            return None
        return {
            "groupings": groupings,
            "scattered": len(crossings(run.annotations.groups)) - len(run.groupings),
            # Without members there is no ambiguity to test, but each group still has its churn.
            "group_metric": tested_metric(run) if has_others else metric_of(run.rashomon_set),
            "group_findings": describe_each_grouping(run) if has_others else [],
            "uneven": [
                _explained(run, disparity, with_rows)
                for disparity in clearly_uneven_pairs(run)
                if with_rows or not disparity.is_private
            ],
            "gaps": records(run.gaps.query("measure != 'false_negative_rate'")),
            "gap_findings": describe_gaps(run),
            "has_columns": bool(run.findings.get(GAP_REASONS)),
            "level": LEVEL,
        }


class LabelsSection(Section):
    """Gives each label's figures, for a task with several labels per row."""

    anchor = "labels"
    title = "By label"

    def values(self, run: Run, with_rows: bool) -> dict[str, Any] | None:
        if not (other_members(run.summary) and len(run.by_label)):
            return None
        return {"by_label": records(run.by_label.head(_LABELS))}


def shown_groups(by_group: pd.DataFrame, with_rows: bool) -> pd.DataFrame:
    """Drop small groups from a page without rows, since their rates reveal the people in them."""
    return by_group if with_rows or not len(by_group) else by_group[by_group["rows"] >= SMALL]


def _explained(run: Run, disparity: Disparity, with_rows: bool) -> dict[str, Any]:
    """Return the template's values on why a group gets a decision less often."""
    lower = disparity.lower
    can_be_listed = with_rows and lower.label is not None
    return {
        "title": f"Why {disparity.gets} less often",
        "sentences": [str(disparity), *why_uneven(run, disparity)],
        "cases": can_be_listed and to_cases(run, group=(disparity.grouping, str(lower.label))),
        "group": lower.name,
    }


def _groupings(groups: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the template's table for each grouping, which is a column or an intersection.

    A long one keeps the groups that differ beyond chance and then the largest, in their original
    order. The rest are counted as "hidden".
    """
    return [
        {
            "name": name,
            "is_intersection": JOINER in str(name),
            "lines": records(
                part.sort_values(["differs", "rows"], ascending=False)
                .head(MOST_GROUPS)
                .sort_index()
            ),
            "hidden": max(len(part) - MOST_GROUPS, 0),
        }
        for name, part in groups.groupby("grouping", sort=False)
    ]
