"""Measure the figures behind the default limits.

Each has an interval for every group, pair of groups or decision that it covers.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from diverse_tf.analysis.clusters import design_effect
from diverse_tf.analysis.differences import LEVEL, wilson
from diverse_tf.analysis.groups import Grouping, is_large
from diverse_tf.analysis.intervals import effective_rows
from diverse_tf.analysis.ratios import exact_interval, highest_ratio, lowest_ratio, ratio_of
from diverse_tf.analysis.reference_metrics import largest_change
from diverse_tf.data.annotations import SMALL
from diverse_tf.retraining.expectation import Expectation
from diverse_tf.runs.disparities import TOGETHER, Disparity, Group
from diverse_tf.runs.names import withdrawn_name
from diverse_tf.runs.run import Run, other_members


class Outcome(NamedTuple):
    """An outcome is a decision's name for sentences, and its number unless it is a label."""

    name: str
    decision: int | None = None


@dataclass(frozen=True, eq=False)
class Readings:
    """Readings hold one figure, with a line in `table` for each subset of rows it covers.

    The columns are the `value`; the `low` and `high` ends of its interval; `of_models`, the part of
    that interval which is due to having few models; `must_meet`, which is false for a small group;
    and `is_private`, if the line is about a group that a shared page may not name.

    The end of the interval that can fail the limit is corrected for the number of lines. The other
    end need not be, since every line has to meet the limit.

    Attributes:
        describe: says in a sentence what one line of the table is.
        disparity: returns the two groups that a line compares, if it does.
        highest: the most that the figure can be.
    """

    table: pd.DataFrame
    describe: Callable[[pd.Series], str] = lambda _: ""
    disparity: Callable[[pd.Series], Disparity | None] = lambda _: None
    highest: float = 1.0


def churn(forecast: Run) -> Readings:
    """Measure the share of the decisions that a retraining changes, or how far it moves a value."""
    single_group = np.zeros(forecast.changes_by_run.shape[1], int)
    shares = Expectation.of(forecast.changes_by_run, single_group, forecast.rashomon_set.clusters)

    def describe(line: pd.Series) -> str:
        count = line["value"] * line["rows"]
        return f"That is about {count:,.0f} of the {line['rows']:,}." if shares.is_share else ""

    return Readings(_shares(shares, 1), describe, highest=_highest(forecast))


def withdrawn(forecast: Run) -> Readings | None:
    """Measure the share of each rarer decision that a retraining takes back."""
    if (withdrawals := forecast.withdrawals) is None:
        return None

    def describe(line: pd.Series) -> str:
        lost = line["value"] * line["rows"]
        if forecast.rashomon_set.task.top_share is not None:
            return f"That is about {lost:,.0f} of the {line['rows']:,} places."
        decisions = withdrawn_name(forecast, int(line.name))
        return f"That is about {lost:,.0f} of this model's {decisions}."

    return Readings(_shares(withdrawals.shares, len(withdrawals.decisions)), describe)


def churn_of_groups(forecast: Run) -> Readings:
    """Measure the churn of each group and intersection.

    Churn is the share of a group's test decisions that a retraining changes. Several small groups
    of one grouping also get a line together. Only large groups must meet the limit.
    """
    changes = forecast.changes_by_run
    clusters = forecast.rashomon_set.clusters
    parts = []
    # The number of lines, for which the intervals are corrected.
    comparisons = sum(
        len(names) + int(_pooled(codes).any()) for _, codes, names in forecast.groupings
    )
    for grouping, codes, names in forecast.groupings:
        table = _shares(Expectation.of(changes, codes, clusters), comparisons)
        table["must_meet"] = is_large(table["rows"], len(codes))
        parts.append(table.assign(grouping=grouping, group=[*map(repr, names)]))
        if (is_pooled := _pooled(codes)).any():
            of_the_pool = None if clusters is None else clusters[is_pooled]
            # With all their codes 0, the pooled rows are one group.
            shares = Expectation.of(changes[:, is_pooled], 0 * codes[is_pooled], of_the_pool)
            pool = _shares(shares, comparisons)
            parts.append(pool.assign(grouping=grouping, group=TOGETHER, must_meet=False))

    def describe(line: pd.Series) -> str:
        return f"That is {line['group']} ({line['grouping']}), with {line['rows']:,} cases."

    table = pd.concat(parts, ignore_index=True)
    table["is_private"] = table["rows"] < SMALL
    return Readings(table, describe, highest=_highest(forecast))


def discrepancy(run: Run) -> Readings:
    """Measure the largest share of the test decisions that one member changes."""
    figures = run.furthest("discrepancy")
    value = figures["discrepancy"]
    low, high = figures["discrepancy_interval"]
    # The margins of the rows and of the models add as squares, so the latter is what is left.
    row_margin = wilson(value, effective_rows(run.rashomon_set))[1] - value
    model_margin = np.sqrt(max((high - value) ** 2 - row_margin**2, 0))
    detail = _of_the_furthest(run)
    if figures is not run.summary:
        detail = f"That is the most among the {figures['members']:,} that a search has found."
    return Readings(_one_line(value, low, high, model_margin), lambda _: detail)


def furthest_change(run: Run) -> Readings:
    """Measure the most that one member moves the test predictions, on average."""
    detail = _of_the_furthest(run)
    table = _one_line(*largest_change(run.rashomon_set), 0.0)
    return Readings(table, lambda _: detail, highest=math.inf)


def _of_the_furthest(run: Run) -> str:
    if (count := other_members(run.summary)) == 1:
        return "Only one such model was found."
    return f"{count:,} such models were tried. This is for the one that changes most."


def _one_line(value: float, low: float, high: float, of_models: float) -> pd.DataFrame:
    line = {"value": value, "low": low, "high": high, "of_models": of_models}
    return pd.DataFrame([line | {"must_meet": True, "is_private": False}])


def _highest(forecast: Run) -> float:
    return 1.0 if forecast.rashomon_set.task.decides else math.inf


def ratios(run: Run, is_given: np.ndarray, outcome: Outcome, labels: int = 1) -> Readings | None:
    """Measure each group's rate of a decision over that of the other groups of its grouping.

    It is None if there are no two groups, or if no test row gets the decision.

    Args:
        is_given: whether each test row gets the decision.
        labels: how many labels the model decides, each of which is held to the limit.
    """
    # A grouping is its name, each row's group as a code, and the groups' names.
    compared = [grouping for grouping in run.groupings if len(grouping[2]) > 1]
    if not compared or not is_given.any():
        return None
    # Bonferroni's correction, so that the limit does not fail by chance among many pairs.
    comparisons = sum(len(names) - 1 + _pooled(codes).any() for _, codes, names in compared)
    level = LEVEL / comparisons / labels
    clusters = run.rashomon_set.clusters
    table = pd.concat([_pairs(grouping, is_given, clusters, level) for grouping in compared])

    by_name = {name: (codes, names) for name, codes, names in compared}

    def group_of(line: pd.Series, column: str) -> Group:
        codes, names = by_name[line["grouping"]]
        code = line[column]
        is_pooled = code == len(names)
        rows = _pooled(codes) if is_pooled else codes == code
        return Group(None if is_pooled else names[code], rows, is_given[rows].mean())

    def disparity(line: pd.Series) -> Disparity | None:
        if line["group"] == line["other"]:
            return None
        groups = group_of(line, "group"), group_of(line, "other")
        lower, higher = sorted(groups, key=lambda group: group.rate)
        return Disparity(line["grouping"], lower, higher, *outcome)

    def describe(line: pd.Series) -> str:
        return str(
            disparity(line)
            or f"Only {group_of(line, 'group').name} is large enough to measure, and no smaller "
            "group differs from it beyond chance."
        )

    return Readings(table.reset_index(drop=True), describe, disparity)


def _pooled(codes: np.ndarray) -> np.ndarray:
    """Return whether each row is in one of several small groups.

    Those also count as one, since together they can show what none has the rows to show alone.
    """
    is_small = ~is_large(np.bincount(codes), len(codes))
    return is_small[codes] & (is_small.sum() > 1)


def _shares(shares: Expectation, count: int) -> pd.DataFrame:
    """Return the table of `Readings` for these shares, which are held to one upper limit.

    `count` is the number of all the shares under that limit. The low end, which can fail it, is
    corrected for that number.
    """
    columns = {
        "value": shares.mean,
        "low": shares.interval(LEVEL / count)[0],
        "high": shares.interval()[1],
        "of_models": shares.margin_of_runs(),
        "rows": shares.rows,
    }
    return pd.DataFrame(columns).assign(must_meet=True, is_private=False)


def _pairs(
    grouping: Grouping, is_given: np.ndarray, clusters: np.ndarray | None, level: float
) -> pd.DataFrame:
    """Return lines of `Readings` for the ratios between one grouping's rates of a decision.

    Each group is set against each large one, and against the most favoured. `is_given` says which
    test rows get the decision, and `clusters` which of them belong together. `level` is the
    corrected significance level for the high end, which can fail the limit.
    """
    name, codes, _ = grouping
    rows = np.bincount(codes)
    hits = np.bincount(codes, is_given)
    large = is_large(rows, len(codes))
    # The small groups together get the code after the last.
    if (is_pooled := _pooled(codes)).any():
        rows = np.append(rows, is_pooled.sum())
        hits = np.append(hits, is_given[is_pooled].sum())
        # They must meet the limit only where nothing else could be compared.
        large = np.append(large, large.sum() == 1 and is_large(rows[-1], len(codes)))
    # It goes by the low end of each rate's interval, so that a tiny group does not win by chance.
    most_favoured = np.argmax(exact_interval(hits, rows, level)[0])
    others = np.union1d(np.flatnonzero(large), most_favoured)
    group, other = (axis.ravel() for axis in np.meshgrid(np.arange(len(rows)), others))
    # A large group that has no other to compare with is its own measure.
    is_kept = (group != other) | (large[group] & (large.sum() == 1))
    group, other = group[is_kept], other[is_kept]
    # Rows of one cluster tell less than independent ones, so the counts are scaled down.
    effect = design_effect(is_given, clusters, codes)
    group_counts = (hits[group] / effect, rows[group] / effect)
    other_counts = (hits[other] / effect, rows[other] / effect)
    columns = {
        "value": ratio_of(group_counts, other_counts),
        "low": np.where(group == other, 1, lowest_ratio(group_counts, other_counts, LEVEL)),
        "high": np.where(group == other, 1, highest_ratio(group_counts, other_counts, level)),
        "of_models": 0.0,
        "must_meet": large[group] & large[other],
        "is_private": np.minimum(rows[group], rows[other]) < SMALL,
        "grouping": name,
        "group": group,
        "other": other,
    }
    return pd.DataFrame(columns)
