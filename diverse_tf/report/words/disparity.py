"""Say why one group gets a decision less often than another."""

import numpy as np

from diverse_tf.analysis.groups import JOINER
from diverse_tf.analysis.ratios import impact_ratio
from diverse_tf.errors import and_list
from diverse_tf.runs.default_limits import RATIO
from diverse_tf.runs.disparities import Disparity
from diverse_tf.runs.names import class_name
from diverse_tf.runs.run import Run
from diverse_tf.runs.uneven import column_shares

_MOST_COLUMNS = 3
_MOST_OF_A_GAP = 0.5


def why_uneven(run: Run, disparity: Disparity) -> list[str]:
    """Return sentences on the two groups' true rates, and on the columns behind their scores."""
    return [*_true_rates(run, disparity), *_columns(run, disparity)]


def leading_columns(run: Run, disparity: Disparity) -> dict[str, float]:
    """Return the few columns that account for most of the gap in scores, with their shares."""
    return dict(list((column_shares(run, disparity) or {}).items())[:_MOST_COLUMNS])


def _true_rates(run: Run, disparity: Disparity) -> list[str]:
    """Set the groups' true outcomes beside the model's decisions, if the test rows have them."""
    rashomon_set = run.rashomon_set
    if rashomon_set.truth is None or disparity.decision is None:
        return []
    has_outcome = rashomon_set.truth == disparity.decision
    low, high = (has_outcome[group.rows].mean() for group in (disparity.lower, disparity.higher))
    outcome = f"is {disparity.outcome}"
    if rashomon_set.task.top_share is not None:
        outcome = f"would earn a case {disparity.outcome}"
        if rashomon_set.task.shape:
            outcome = f"is {class_name(run.summary, disparity.decision)!r}"
    true_ratio = impact_ratio(np.array([low, high]))
    if low >= high:
        finding = "so real outcomes do not account for the model's gap"
    elif true_ratio >= RATIO.limit:
        finding = "so real outcomes alone would be within the limit"
    else:
        finding = "so the model repeats a gap that real outcomes have too"
    return [
        f"The real outcome {outcome} for {low:.1%} of the first group and {high:.1%} of the "
        f"second, {finding}."
    ]


def _columns(run: Run, disparity: Disparity) -> list[str]:
    """Name the columns that account for the gap in the groups' mean scores, if it was split."""
    if column_shares(run, disparity) is None:
        return []
    if not (shares := leading_columns(run, disparity)):
        return ["No single input accounts for a clear part of the model's gap."]
    named = and_list([f"{name!r} ({share:.0%} of it)" for name, share in shares.items()])
    total = sum(shares.values())
    part = "Most" if total > _MOST_OF_A_GAP else "Part"
    noun = "inputs" if len(shares) > 1 else "input"
    offset = ", while other inputs narrow it" if round(total, 2) > 1 else ""
    sentences = [f"{part} of the model's gap comes from its {noun} {named}{offset}."]
    if of_the_group := [name for name in shares if name in disparity.grouping.split(JOINER)]:
        sentences.append(f"So it decides by {and_list([*map(repr, of_the_group)])} directly.")
    return sentences
