"""What is said of the groups. A difference is announced only if its test says so."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.differences import LEVEL
from diverse_tf.analysis.groups import JOINER
from diverse_tf.analysis.like_scores import at_like_scores
from diverse_tf.report.words.rule import decision_name, quantity, reference_name
from diverse_tf.retraining.churn import metric_of, row_means
from diverse_tf.runs.run import Run

_NAMED = 4
_RATIO = " (a ratio of {:.2f})"
_FOUR_FIFTHS = 0.8
# Its name for a researcher and for anyone, and how it is written.
_METRICS: dict[str, tuple[str, str, Callable[[float], str]]] = {
    "expected_churn": ("the churn", "the share that retraining changes", "{:.1%}".format),
    "expected_change": ("the mean change", "the mean change by retraining", quantity),
    "ambiguity": ("ambiguity", "the share of contested decisions", "{:.1%}".format),
    "prediction_range": ("the mean span", "the mean range of a prediction", quantity),
}


def tested_metric(run: Run) -> str:
    if run.summary["forecast"]:
        return metric_of(run.rashomon_set)
    return "ambiguity" if run.rashomon_set.task.decides else "prediction_range"


def describe_each_grouping(run: Run) -> list[str]:
    """A sentence for each column and each intersection, on whether its groups really differ."""
    metric, said = tested_metric(run), []
    _, name, shown = _METRICS[metric]
    for grouping, part in run.groups.groupby("grouping", sort=False):
        if not len(tested := part[part["p_value"].notna()].sort_values(metric)):
            said.append(f"By {grouping}, there are too few groups or rows to compare.")
        elif len(real := tested[tested["differs"]]):
            above = real[real[metric] > real["among_the_rest"]]
            line = above.iloc[-1] if len(above) else real.iloc[0]
            said.append(
                f"By {grouping}, the difference is beyond chance: {name} is "
                f"{shown(line[metric])} for {line['group']!r}, against "
                f"{shown(line['among_the_rest'])} for all other rows.{_like_scores(run, line)[1]}"
            )
        else:
            low, high = tested.iloc[0], tested.iloc[-1]
            span = f"is {shown(low[metric])} in each group that is large enough to tell"
            if low[metric] < high[metric]:
                span = f"runs from {shown(low[metric])} for {low['group']!r} to "
                span += f"{shown(high[metric])} for {high['group']!r}"
            said.append(f"By {grouping}, no difference is beyond chance: {name} {span}.")
    return said


def clearest_group(run: Run) -> tuple[str, str] | None:
    """The group that is most clearly worse off even at like scores, a plain one before an
    intersection; and why."""
    if not len(groups := run.groups):
        return None
    metric = tested_metric(run)
    worse = groups[groups["differs"] & (groups[metric] > groups["among_the_rest"])]
    _, name, shown = _METRICS[metric]
    for line in _clearest_first(worse)[:_NAMED] if len(worse) else ():
        if (alike := _like_scores(run, line))[0]:
            return (
                f"the group {line['group']!r} ({line['grouping']})",
                f"There, {name} is {shown(line[metric])}, against {shown(line['among_the_rest'])} "
                f"for the rest.{alike[1]}",
            )
    return None


def least_selected(run: Run) -> tuple[str, str] | None:
    """The group whose selection rate is the least share of another's, if that is beyond chance and
    under four fifths; and the rates. A plain column comes before an intersection."""
    if not len(gaps := run.gaps):
        return None
    gaps = gaps[(gaps["ratio"] < _FOUR_FIFTHS) & (gaps["p_value"] < LEVEL)]
    if not len(gaps):
        return None
    gap = (
        gaps.assign(parts=gaps["grouping"].str.count(JOINER))
        .sort_values(["parts", "ratio"])
        .iloc[0]
    )
    own = run.groups[(run.groups["grouping"] == gap["grouping"]) & ~run.groups["small"]]
    low, *_, high = own.sort_values("selection_rate").to_dict("records")
    return (
        f"{low['group']!r} gets {decision_name(run, 1)!r} less often than {high['group']!r}",
        f"The rates are {low['selection_rate']:.1%} and {high['selection_rate']:.1%}, a ratio of "
        f"{gap['ratio']:.2f}.",
    )


def _like_scores(run: Run, line: Any) -> tuple[bool, str]:
    """Whether the group's excess remains at like scores, and a sentence on that."""
    found, metric = run.rashomon_set, tested_metric(run)
    [is_in] = [
        codes == names.index(line["group"])
        for k, codes, names in run.groupings
        if k == line["grouping"]
    ]
    if metric.startswith("expected"):
        values = row_means(found)
    else:
        values = found.dissent.against > 0 if found.task.decides else found.samples[metric]
    if not (alike := at_like_scores(found, np.asarray(values, float), is_in)):
        return True, " Its scores are too unlike the others' to compare them at like scores."
    shown = _METRICS[metric][2]
    finding = (
        "a difference remains" if alike.p_value < LEVEL else "no difference remains beyond chance"
    )
    return (
        alike.remains,
        f" Among cases with like scores, {finding}: {shown(alike.own)} against "
        f"{shown(alike.others)}.",
    )


def describe_gaps(run: Run) -> list[str]:
    """For each column: the gap in the selection rate, or without two classes in the errors."""
    if not len(gaps := run.gaps):
        return []
    is_binary, said = run.rashomon_set.task.is_binary, []
    measure = "selection_rate" if is_binary else "error_rate"
    does = f"decides {decision_name(run, 1)!r}" if is_binary else "is wrong"
    for gap in gaps[gaps["measure"] == measure].to_dict("records"):
        if JOINER in gap["grouping"]:
            continue
        own = run.groups[(run.groups["grouping"] == gap["grouping"]) & ~run.groups["small"]]
        low, *_, high = own.sort_values(measure).to_dict("records")
        test = {True: ", which is beyond chance", False: ", which chance could explain"}
        said.append(
            f"By {gap['grouping']}, {reference_name(run.summary)} {does} for {high[measure]:.1%} "
            f"of {high['group']!r} and {low[measure]:.1%} of {low['group']!r}"
            f"{'' if pd.isna(gap['ratio']) else _RATIO.format(gap['ratio'])}"
            f"{'' if pd.isna(gap['p_value']) else test[gap['p_value'] < LEVEL]}. Over all the "
            f"models, the gap runs from {100 * gap['gap_min']:.1f} to {100 * gap['gap_max']:.1f} "
            "points."
        )
    return said


def _clearest_first(groups: pd.DataFrame) -> list[dict[Any, Any]]:
    """An intersection often only repeats what one of its groups shows."""
    parts = groups["grouping"].str.count(JOINER)
    return groups.assign(parts=parts).sort_values(["parts", "p_value"]).to_dict("records")


def describe_groups(run: Run) -> list[str]:
    groups, metric = run.groups, tested_metric(run)
    if not len(groups) or not len(tested := groups[groups["p_value"].notna()]):
        return []
    name, _, shown = _METRICS[metric]
    said = []
    for grouping, part in tested.groupby("grouping", sort=False):
        if JOINER not in str(grouping) and part[metric].nunique() > 1:
            low, *_, high = part.sort_values(metric).to_dict("records")
            said.append(
                f"By {grouping}, {name} runs from {shown(low[metric])} for {low['group']} to "
                f"{shown(high[metric])} for {high['group']}."
            )
    allowing = f"allowing for the {len(tested):,} groups that were tested"
    if not len(real := tested[tested["differs"]]):
        return [" ".join([*said, f"No group differs from the rest beyond chance, {allowing}."])]
    is_the_other_of_two = real["grouping"].map(groups["grouping"].value_counts()) == 2
    real = real[~(is_the_other_of_two & (real[metric] < real["among_the_rest"]))]
    named = [
        f"{line['group']} ({line['grouping']}) has {shown(line[metric])} against "
        f"{shown(line['among_the_rest'])}"
        for line in _clearest_first(real)[:_NAMED]
    ]
    more = f"; and {len(real) - _NAMED:,} more" if len(real) > _NAMED else ""
    said.append(f"These differ from the rest beyond chance, {allowing}: {'; '.join(named)}{more}.")
    return [" ".join(said)]
