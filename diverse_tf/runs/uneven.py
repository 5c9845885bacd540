"""Choose the pairs of groups whose uneven rates need an explanation, and read that explanation."""

import numpy as np

from diverse_tf.analysis.differences import LEVEL, Z
from diverse_tf.analysis.groups import JOINER
from diverse_tf.data.annotations import SMALL
from diverse_tf.runs.default_limits import RATIO, judge_ratio
from diverse_tf.runs.disparities import Disparity, widest_disparities
from diverse_tf.runs.per_run import once_per_run
from diverse_tf.runs.run import Run
from diverse_tf.runs.stated_limits import ON_SELECTION, as_stated, stated_limits

GAP_REASONS = "gap_reasons"

_LEAST_SHARE = 0.1  # of a gap, for a column to be named


def uneven_pairs(run: Run) -> list[Disparity]:
    """Return the pairs that are beyond a limit, and then each other group column's widest pair.

    The latter count if their ratio is under four fifths, even where chance could explain it.
    """
    beyond = _beyond_a_limit(run)
    named = [disparity.grouping for disparity in beyond]
    columns = [column for column in run.annotations.groups if column not in named]
    return [*beyond, *_under_four_fifths(run, columns)]


@once_per_run
def clearly_uneven_pairs(run: Run) -> list[Disparity]:
    """Return the pairs that are beyond a review's limit, then others that chance does not explain.

    An intersection often only repeats a column, so one is among those others only if it is alone.
    """
    beyond = _beyond_a_limit(run) if run.summary["review"] else []
    named = [disparity.grouping for disparity in beyond]
    differing = [
        gap["grouping"]
        for gap in run.gaps[run.gaps["measure"] == "selection_rate"].to_dict("records")
        if gap["p_value"] < LEVEL and gap["grouping"] not in named
    ]
    others = _under_four_fifths(run, differing)
    of_columns = [disparity for disparity in others if JOINER not in disparity.grouping]
    return [*beyond, *of_columns] or others[:1]


def has_pair_beyond_a_limit(run: Run) -> bool:
    """Return whether the run is a review in which a pair of groups is beyond a limit."""
    return bool(run.summary["review"] and _beyond_a_limit(run))


def column_shares(run: Run, disparity: Disparity) -> dict[str, float] | None:
    """Return the share of the gap in mean scores that each column accounts for, largest first.

    Only shares that are large, and beyond their sampling error, are given. Other columns may narrow
    the gap, so the shares can add up to more than 1. It is None if the gap was not split.
    """
    if not (split := run.findings.get(GAP_REASONS, {}).get(disparity.key)):
        return None
    effects, errors = np.array(split["effects"]), np.array(split["errors"])
    if (gap := effects.sum()) <= 0:  # the lower rate does not come with lower scores
        return None
    is_named = (effects > Z * errors) & (effects >= _LEAST_SHARE * gap)
    return {
        split["names"][column]: float(effects[column] / gap)
        for column in np.argsort(-effects)
        if is_named[column]
    }


@once_per_run
def _beyond_a_limit(run: Run) -> list[Disparity]:
    """Return the pair of each grouping whose measured rates are beyond a limit on them."""
    if stated := stated_limits(run):
        lines = [as_stated(run, limit) for limit in stated if limit.figure in ON_SELECTION]
    else:
        lines = list(judge_ratio(run))
    beyond = (line.disparity for line in lines if not line.limit.admits(line.value or 0))
    return list({pair.grouping: pair for pair in beyond if pair}.values())


def _under_four_fifths(run: Run, groupings: list[str]) -> list[Disparity]:
    """Return these groupings' widest pairs that are under four fifths, the widest first."""
    if run.positive is None:
        return []
    widest = (
        min(widest_disparities(run, grouping), key=lambda disparity: disparity.ratio)
        for grouping, codes, _ in run.groupings
        if grouping in groupings and (np.bincount(codes) >= SMALL).sum() > 1
    )
    uneven = (disparity for disparity in widest if disparity.ratio < RATIO.limit)
    return sorted(uneven, key=lambda disparity: disparity.ratio)
