"""Describe differences between groups. One is announced only if its test says so."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from diverse_tf.analysis.differences import LEVEL
from diverse_tf.analysis.groups import JOINER
from diverse_tf.report.words.rule import quantity, reference_name
from diverse_tf.retraining.churn import metric_of
from diverse_tf.runs.disparities import widest_disparities
from diverse_tf.runs.names import decision_name
from diverse_tf.runs.run import Run, other_members

_MAX_GROUPS_NAMED = 4
_TOO_UNLIKE = "Its scores are too unlike the others' to compare them at similar scores."
# Each metric's technical name, its name in plain words, and its formatter.
_METRICS: dict[str, tuple[str, str, Callable[[float], str]]] = {
    "expected_churn": ("the churn", "the share that retraining changes", "{:.1%}".format),
    "expected_change": ("the mean change", "the mean change by retraining", quantity),
    "ambiguity": ("ambiguity", "the share of contested decisions", "{:.1%}".format),
    "prediction_range": ("the mean span", "the mean range of a prediction", quantity),
}


def tested_metric(run: Run) -> str:
    """Return the name of the metric on which the groups are tested for differences."""
    if run.summary["forecast"]:
        return metric_of(run.rashomon_set)
    return "ambiguity" if run.rashomon_set.task.decides else "prediction_range"


def describe_each_grouping(run: Run) -> list[str]:
    """Say for each column and each intersection whether its groups differ beyond chance.

    They are compared as they are, and among cases with similar scores.
    """
    if not len(run.groups):
        return []
    return [
        " ".join(
            [_unadjusted_difference(run, str(grouping), groups), *_at_like_scores(run, groups)]
        )
        for grouping, groups in _with_like_scores(run).groupby("grouping", sort=False)
    ]


def clearest_group(run: Run) -> tuple[tuple[str, str], str] | None:
    """Return the grouping and the group that is most clearly worse off at similar scores, and why.

    Worse off means a higher `tested_metric`, such as more contested decisions. A group of a plain
    column comes before an intersection. Return None if no group is worse off beyond chance.
    """
    if not len(run.groups):
        return None
    groups = _with_like_scores(run)
    metric = tested_metric(run)
    _, name, formatter = _METRICS[metric]
    is_above = groups["differs"] & (groups[metric] > groups["among_the_rest"])
    # A group that cannot be compared at similar scores is judged by its plain difference.
    worse = groups[_is_worse_at_like_scores(groups) | (is_above & groups["alike_p_value"].isna())]
    if not len(worse):
        return None
    group = _clearest_first(worse.assign(p_value=worse["alike_p_value"].fillna(0)))[0]
    overall = (
        f"{formatter(group[metric])}, against {formatter(group['among_the_rest'])} for the rest"
    )
    if pd.isna(group["alike_p_value"]):
        reason = f"There, {name} is {overall}. {_TOO_UNLIKE}"
    else:
        reason = (
            f"There, {name} is {formatter(group['alike_inside'])}, against "
            f"{formatter(group['alike_outside'])} for other cases with similar scores. "
            "Without regard to "
            f"the scores it is {overall}."
        )
    return (group["grouping"], group["group"]), reason


def _with_like_scores(run: Run) -> pd.DataFrame:
    """Return the table of groups, with a comparison among rows that have similar scores.

    `alike_inside` is the group's metric, and `alike_outside` that of other rows with its scores.
    `alike_p_value` and `alike_differs` test the difference.
    """
    return run.groups.join(run.at_like_scores.add_prefix("alike_"))


def _is_worse_at_like_scores(groups: pd.DataFrame) -> pd.Series:
    return groups["alike_differs"] & (groups["alike_inside"] > groups["alike_outside"])


def _standing_out(run: Run, groups: pd.DataFrame) -> pd.Series | None:
    """Return the group that a grouping's sentence names, if any differs beyond chance.

    Of those that do, it is the highest that lies above the other rows, or else the lowest.
    """
    metric = tested_metric(run)
    if not len(significant := groups[groups["differs"]].sort_values(metric)):
        return None
    above = significant[significant[metric] > significant["among_the_rest"]]
    return above.iloc[-1] if len(above) else significant.iloc[0]


def _unadjusted_difference(run: Run, grouping: str, groups: pd.DataFrame) -> str:
    """Say whether the groups of one grouping differ beyond chance, whatever their scores."""
    metric = tested_metric(run)
    _, name, formatter = _METRICS[metric]
    if not len(tested := groups[groups["p_value"].notna()].sort_values(metric)):
        return f"By {grouping}, there are too few groups or rows to compare."
    if (group := _standing_out(run, groups)) is not None:
        return (
            f"By {grouping}, the difference is beyond chance: "
            f"{name} is {formatter(group[metric])} for "
            f"{group['group']!r}, against {formatter(group['among_the_rest'])} for all other rows."
        )
    low, high = tested.iloc[0], tested.iloc[-1]
    span = f"is {formatter(low[metric])} in each group that is large enough to tell"
    if low[metric] < high[metric]:
        span = f"runs from {formatter(low[metric])} for {low['group']!r} to "
        span += f"{formatter(high[metric])} for {high['group']!r}"
    return f"By {grouping}, no difference is beyond chance: {name} {span}."


def _at_like_scores(run: Run, groups: pd.DataFrame) -> list[str]:
    """Say how one grouping's groups differ when only cases with similar scores are compared.

    The first sentence follows up the group that `_unadjusted_difference` has named. Another names
    the clearest other group that is worse off in this comparison.
    """
    sentences = []
    worse = groups[_is_worse_at_like_scores(groups)]
    if (named := _standing_out(run, groups)) is not None:
        sentences.append(_what_remains(run, named))
        worse = worse[worse["group"] != named["group"]]
    if len(worse):
        group = worse.loc[worse["alike_p_value"].idxmin()]
        sentences.append(
            f"{'There' if sentences else 'But among cases with similar scores'}, it is higher for "
            f"{group['group']!r}, beyond chance: {_alike_figures(run, group)}."
        )
    return sentences


def _what_remains(run: Run, group: pd.Series) -> str:
    """Say whether a group's difference vanishes, remains or reverses among similar scores."""
    if pd.isna(group["alike_p_value"]):
        return _TOO_UNLIKE
    was_above = group[tested_metric(run)] > group["among_the_rest"]
    if not group["alike_differs"]:
        finding = "no difference remains beyond chance"
    elif was_above == (group["alike_inside"] > group["alike_outside"]):
        finding = "a difference remains"
    else:
        finding = "the difference reverses"
    return f"Among cases with similar scores, {finding}: {_alike_figures(run, group)}."


def _alike_figures(run: Run, group: Any) -> str:
    formatter = _METRICS[tested_metric(run)][2]
    return f"{formatter(group['alike_inside'])} against {formatter(group['alike_outside'])}"


def describe_gaps(run: Run) -> list[str]:
    """Describe each column's gap in the selection rate, or without one, in the error rate."""
    if not len(gaps := run.gaps):
        return []
    sentences = []
    measure = "error_rate"
    predicate = "is wrong"
    if run.summary["by_label"]:
        predicate = "is wrong, on average over the labels,"
    if run.positive is not None:
        measure = "selection_rate"
        predicate = f"decides {decision_name(run, run.positive)!r}"
    for gap in gaps[gaps["measure"] == measure].to_dict("records"):
        if JOINER in gap["grouping"]:
            continue
        groups = run.groups[(run.groups["grouping"] == gap["grouping"]) & ~run.groups["small"]]
        low, *_, high = groups.sort_values(measure).to_dict("records")
        significance = {True: ", which is beyond chance", False: ", which chance could explain"}
        sentences.append(
            f"By {gap['grouping']}, {reference_name(run.summary)} "
            f"{predicate} for {high[measure]:.1%} "
            f"of {high['group']!r} and {low[measure]:.1%} of {low['group']!r}"
            f"{'' if pd.isna(gap['ratio']) else _ratios(run, gap['grouping'])}"
            f"{'' if pd.isna(gap['p_value']) else significance[gap['p_value'] < LEVEL]}."
        )
        if other_members(run.summary):
            sentences[-1] += (
                f" Over all the models, the gap runs from {100 * gap['gap_min']:.1f} to "
                f"{100 * gap['gap_max']:.1f} points."
            )
    return sentences


def _ratios(run: Run, grouping: str) -> str:
    first, *others = widest_disparities(run, grouping)
    rest = "".join(f"; for {other.outcome} it is {other.ratio:.2f}" for other in others)
    return f" (a ratio of {first.ratio:.2f}{rest})"


def _clearest_first(groups: pd.DataFrame) -> list[dict[Any, Any]]:
    """Sort groups by p-value, with intersections last: they often only repeat a group."""
    parts = groups["grouping"].str.count(JOINER)
    return groups.assign(parts=parts).sort_values(["parts", "p_value"]).to_dict("records")


def describe_groups(run: Run) -> list[str]:
    """Return a paragraph on how the metric varies by group, and which groups stand out."""
    groups = run.groups
    metric = tested_metric(run)
    if not len(groups) or not len(tested := groups[groups["p_value"].notna()]):
        return []
    name, _, formatter = _METRICS[metric]
    sentences = []
    for grouping, in_grouping in tested.groupby("grouping", sort=False):
        if JOINER not in str(grouping) and in_grouping[metric].nunique() > 1:
            low, *_, high = in_grouping.sort_values(metric).to_dict("records")
            sentences.append(
                f"By {grouping}, {name} runs from {formatter(low[metric])} for {low['group']} to "
                f"{formatter(high[metric])} for {high['group']}."
            )
    correction = f"allowing for the {len(tested):,} groups that were tested"
    if not len(significant := tested[tested["differs"]]):
        return [
            " ".join([*sentences, f"No group differs from the rest beyond chance, {correction}."])
        ]
    # Of only two groups, each mirrors the other, so name only the higher one.
    is_the_other_of_two = significant["grouping"].map(groups["grouping"].value_counts()) == 2
    significant = significant[
        ~(is_the_other_of_two & (significant[metric] < significant["among_the_rest"]))
    ]
    named = [
        f"{group['group']} ({group['grouping']}) has {formatter(group[metric])} against "
        f"{formatter(group['among_the_rest'])}"
        for group in _clearest_first(significant)[:_MAX_GROUPS_NAMED]
    ]
    more = (
        f"; and {len(significant) - _MAX_GROUPS_NAMED:,} more"
        if len(significant) > _MAX_GROUPS_NAMED
        else ""
    )
    sentences.append(
        f"These differ from the rest beyond chance, {correction}: {'; '.join(named)}{more}."
    )
    return [" ".join(sentences)]
