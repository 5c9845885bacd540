"""Say what a better model changes for each group."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from diverse_tf.analysis.changes import OVERALL, losing
from diverse_tf.analysis.differences import LEVEL
from diverse_tf.analysis.groups import JOINER
from diverse_tf.data.tables import key_of, records
from diverse_tf.errors import listing
from diverse_tf.improving.goals import GOALS
from diverse_tf.improving.record import Record
from diverse_tf.report.words.fairer import what_scores_reveal
from diverse_tf.report.words.record_figures import (
    figure_name,
    points,
)

_MAX_FIGURES_NAMED = 4
_MIN_EXCESS_SHARE = 0.15
_RATES_OF = {"selection_gap": ["selection_rate"], "worst_group_error": ["error_rate"]}
_MAX_RATES_NAMED = 6
# The sign of a change for the worse. Whether being selected is good, only `favourable` tells.
_WORSE_BY = {
    "true_positive_rate": -1,
    "false_positive_rate": 1,
    "error_rate": 1,
    "selection_rate": 0,
}
_JUDGED = {1: ", worse", 0: "", -1: ", better"}


def who_loses(record: Record, name: str) -> list[str]:
    """Name a group that has far more than its share of those who lose the positive decision.

    `name` is that decision's name. A group's excess is its share of the losers less its share of
    the rows.
    """
    [overall, *groups] = records(record.groups)
    eligible = [group for group in groups if JOINER not in group["grouping"] and not group["small"]]
    column = losing(record.positive)
    if not (eligible and (lost := overall[column])):
        return []
    hardest_hit = max(
        eligible, key=lambda group: group[column] / lost - group["rows"] / overall["rows"]
    )
    if hardest_hit[column] / lost - hardest_hit["rows"] / overall["rows"] < _MIN_EXCESS_SHARE:
        return []
    return [
        f"{hardest_hit[column]:,} of the {lost:,} who lose {name} are {hardest_hit['group']!r} "
        f"({hardest_hit['grouping']})."
    ]


def gap_extremes(record: Record) -> list[str]:
    """Name the groups at the two ends of the goal's gap, before and after."""
    groups = record.groups
    sentences = []
    goal_groups = groups[(groups["grouping"] == record.summary["grouping"]) & ~groups["small"]]
    for rate in _RATES_OF.get(record.summary["goal"], ()):
        for when, model in (("before", "your model"), ("after", "the new one")):
            if len(rates := goal_groups.set_index("group")[f"{rate}_{when}"].dropna()) > 1:
                ends = (
                    f"{group!r} ({rates[group]:.1%})" for group in (rates.idxmin(), rates.idxmax())
                )
                sentences.append(
                    f"Under {model}, the {figure_name(rate)} runs from {' to '.join(ends)}."
                )
    return [" ".join(sentences)] if sentences else []


def side_effects(record: Record) -> list[str]:
    """Say which other figures and group rates change, and which inputs the new model needs."""
    summary = record.summary
    table = record.table
    others = table[(table["split"] == "test") & table["figure"].isin(list(GOALS)) & ~record.is_goal]
    has_gaps = (others["grouping"] != OVERALL).any()
    # Every goal's figure is better when lower, so an interval above 0 is clearly worse.
    worse = others[others["change_low"] > 0].sort_values("change", ascending=False)
    sentences = []
    if len(worse):
        named = (
            f"the {figure_name(row['figure'], row['grouping'])}, from {row['before']:.1%} to "
            f"{row['after']:.1%} ({points(row['change'])} points)"
            for row in records(worse.head(_MAX_FIGURES_NAMED))
        )
        more = (
            f"; and {len(worse) - _MAX_FIGURES_NAMED} more"
            if len(worse) > _MAX_FIGURES_NAMED
            else ""
        )
        sentences.append(f"These get clearly worse: {'; '.join(named)}{more}.")
    elif has_gaps:
        sentences.append("No other gap between the groups gets clearly wider.")
    sentences += _moved_rates(record)
    if summary["group_columns"]:
        sentences.append(_required_inputs(summary))
    sentences += what_scores_reveal(record)
    return [" ".join(sentences)] if sentences else []


def _moved_rates(record: Record) -> list[str]:
    """List the group rates that change beyond chance, those that get worse first.

    A record of version 0.2 has no such tests.
    """
    tested = [rate for rate in _WORSE_BY if f"{rate}_p_value" in record.groups]
    worse_by = _WORSE_BY | {"selection_rate": -1} if record.summary.get("favourable") else _WORSE_BY
    moved = []
    # Skip the first line, which covers all the rows.
    for group in records(record.groups)[1:]:
        for rate in tested:
            if group[f"{rate}_p_value"] is not None and group[f"{rate}_p_value"] < LEVEL:
                change = group[f"{rate}_after"] - group[f"{rate}_before"]
                # The first entry is 1 for worse, -1 for better, and 0 if that is not known.
                moved.append((np.sign(change) * worse_by[rate], change, rate, group))
    if not moved:
        if tested and len(record.groups) > 1:
            return ["No group's rate changes beyond chance."]
        return []
    # Worse before better, then single columns before intersections, then the largest change.
    moved.sort(key=lambda move: (-move[0], JOINER in move[3]["grouping"], -abs(move[1])))
    named = (
        f"the {figure_name(rate)} of {group['group']!r} ({group['grouping']}) from "
        f"{group[f'{rate}_before']:.1%} to {group[f'{rate}_after']:.1%} ({points(change)} points"
        f"{_JUDGED[worse]})"
        for worse, change, rate, group in moved[:_MAX_RATES_NAMED]
    )
    more = f"; and {len(moved) - _MAX_RATES_NAMED} more" if len(moved) > _MAX_RATES_NAMED else ""
    return [f"These rates change beyond chance: {'; '.join(named)}{more}."]


def _required_inputs(summary: Mapping[str, Any]) -> str:
    """Say whether the new model reads any of the columns that define the groups."""
    groups = [*map(key_of, summary["group_columns"])]
    if group_inputs := [name for name in summary["columns"] or () if key_of(name) in groups]:
        return (
            f"The new model takes the same inputs as yours, which include {listing(group_inputs)}."
        )
    return "The new model takes the same inputs as yours. The groups served only to find it."
