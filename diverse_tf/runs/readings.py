"""The figures behind the default limits, each measured with an interval for every group, pair of
groups or decision that it covers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from diverse_tf.analysis.differences import LEVEL, wilson
from diverse_tf.analysis.groups import Grouping
from diverse_tf.analysis.ratios import exact_interval, highest_ratio, lowest_ratio, ratio_of
from diverse_tf.data.annotations import SMALL
from diverse_tf.retraining.expectation import Expectation
from diverse_tf.runs.names import decision_name, withdrawn_name
from diverse_tf.runs.run import Run

LEAST_SHARE = 0.02  # of the test rows. A smaller group counts only where it fails beyond chance.


@dataclass(frozen=True, eq=False)
class Readings:
    """One figure, with a line in `table` for each part of the rows that it is measured on.

    The columns are the `value`; the `low` and `high` ends of its interval; `of_models`, the part
    of that interval which comes of having few models; `must_meet`, which is false for a small
    group; and `is_private`, if it tells of a group that a shared page may not name.

    The end of the interval that can fail the limit allows for the number of lines. The other end
    need not, since every line has to meet the limit.

    Attributes:
        describe: says in a sentence what one line of the table is.
    """

    table: pd.DataFrame
    describe: Callable[[pd.Series], str] = lambda _: ""


def churn(forecast: Run) -> Readings:
    """Measure the share of all test decisions that a retraining changes."""
    everyone = np.zeros(forecast.changes_by_run.shape[1], int)
    return Readings(_shares(Expectation.of(forecast.changes_by_run, everyone), 1))


def withdrawn(forecast: Run) -> Readings | None:
    """Measure the share of each rarer decision that a retraining takes back."""
    if (found := forecast.withdrawals) is None:
        return None

    def describe(line: pd.Series) -> str:
        lost = line["value"] * line["rows"]
        return f"That is about {lost:,.0f} of the {withdrawn_name(forecast, int(line.name))}."

    return Readings(_shares(found.shares, len(found.decisions)), describe)


def churn_of_groups(forecast: Run) -> Readings:
    """Measure the churn of each group and intersection."""
    count = sum(len(names) for _, _, names in forecast.groupings)
    parts = []
    for grouping, codes, names in forecast.groupings:
        table = _shares(Expectation.of(forecast.changes_by_run, codes), count)
        table["must_meet"] = is_large(table["rows"], len(codes))
        table["is_private"] = table["rows"] < SMALL
        parts.append(table.assign(grouping=grouping, group=names))

    def describe(line: pd.Series) -> str:
        return f"That is {line['group']!r} ({line['grouping']}), with {line['rows']:,} test rows."

    return Readings(pd.concat(parts, ignore_index=True), describe)


def discrepancy(run: Run) -> Readings:
    """Measure the largest share of the test decisions that one member changes."""
    value, (low, high) = run.summary["discrepancy"], run.summary["discrepancy_interval"]
    of_rows = wilson(value, run.summary["rows"]["test"])[1] - value
    of_models = np.sqrt(max((high - value) ** 2 - of_rows**2, 0))
    line = {"value": value, "low": low, "high": high, "of_models": of_models}
    return Readings(pd.DataFrame([line | {"must_meet": True, "is_private": False}]))


def ratios(run: Run, decision: int) -> Readings | None:
    """Measure each group's rate of a decision over that of the other groups of its grouping.

    It is None if there are no two groups, or if no test row gets the decision.
    """
    is_given = run.rashomon_set.reference_decisions == decision
    compared = [grouping for grouping in run.groupings if len(grouping[2]) > 1]
    if not compared or not is_given.any():
        return None
    level = LEVEL / sum(len(names) - 1 for _, _, names in compared)
    table = pd.concat([_pairs(grouping, is_given, level) for grouping in compared])

    def describe(line: pd.Series) -> str:
        if line["group"] == line["other"]:
            return (
                f"Only {line['group']!r} is large enough to measure, and no smaller group differs "
                "from it beyond chance."
            )
        return (
            f"{line['group']!r} gets {decision_name(run, decision)!r} at {line['value']:.2f} times "
            f"the rate of {line['other']!r} ({line['rate']:.1%} against {line['other_rate']:.1%})."
        )

    return Readings(table.reset_index(drop=True), describe)


def is_large(rows: np.ndarray, test_rows: int) -> np.ndarray:
    """Return whether each group has enough of the test rows that it must meet the limits."""
    return rows >= LEAST_SHARE * test_rows


def _shares(shares: Expectation, count: int) -> pd.DataFrame:
    """Return the lines for some of the `count` shares that are held to one upper limit."""
    columns = {
        "value": shares.mean,
        "low": shares.interval(LEVEL / count)[0],
        "high": shares.interval()[1],
        "of_models": shares.margin_of_runs(),
        "rows": shares.rows,
    }
    return pd.DataFrame(columns).assign(must_meet=True, is_private=False)


def _pairs(grouping: Grouping, is_given: np.ndarray, level: float) -> pd.DataFrame:
    """Return a line for each group against each large one, and against the most favoured."""
    _, codes, names = grouping
    rows = np.bincount(codes)
    hits = np.bincount(codes, is_given)
    large = is_large(rows, len(codes))
    most_favoured = np.argmax(exact_interval(hits, rows, level)[0])
    others = np.union1d(np.flatnonzero(large), most_favoured)
    group, other = (axis.ravel() for axis in np.meshgrid(np.arange(len(rows)), others))
    # A large group that has no other to compare with is its own measure.
    is_kept = (group != other) | (large[group] & (large.sum() == 1))
    group, other = group[is_kept], other[is_kept]
    first, second = (hits[group], rows[group]), (hits[other], rows[other])
    columns = {
        "value": ratio_of(first, second),
        "low": np.where(group == other, 1, lowest_ratio(first, second, LEVEL)),
        "high": np.where(group == other, 1, highest_ratio(first, second, level)),
        "of_models": 0.0,
        "must_meet": large[group] & large[other],
        "is_private": np.minimum(rows[group], rows[other]) < SMALL,
        "group": np.array(names, object)[group],
        "other": np.array(names, object)[other],
        "rate": hits[group] / rows[group],
        "other_rate": hits[other] / rows[other],
    }
    return pd.DataFrame(columns)
