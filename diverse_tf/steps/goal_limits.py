"""Link the limits of a review to the goals whose models could meet them."""

from collections.abc import Mapping
from typing import Any

from diverse_tf.data.prepared import Data
from diverse_tf.improving.goals import GOALS
from diverse_tf.improving.group_limits import GroupLimit
from diverse_tf.runs.default_limits import RATIO
from diverse_tf.runs.limits import Limit, limits_in

# By a limit's figure and side. Of two for one goal, the first is aimed at.
_GOAL_FOR = {
    (RATIO.figure, "min"): "selection_gap",
    ("gap.selection_rate", "max"): "selection_gap",
    ("gap.true_positive_rate", "max"): "tpr_gap",
    ("gap.false_positive_rate", "max"): "fpr_gap",
}


def goals_with_stated_limits(review: Mapping[str, Any]) -> list[str]:
    """Return the goals for which the options of a `review` state a limit."""
    return [goal for goal in dict.fromkeys(_GOAL_FOR.values()) if _stated_for(goal, review)]


def limit_for(
    goal: str, data: Data, at_most: float | None, review: Mapping[str, Any]
) -> GroupLimit | None:
    """Return the limit that a goal across groups aims at, if any.

    `review` has the options of the review that it is a part of, or is empty.
    """
    if at_most is not None:
        return GroupLimit(at_most) if GOALS[goal].across == "gap" else None
    if stated := _stated_for(goal, review):
        return GroupLimit(stated[0].limit, is_ratio=stated[0].side == "min")
    if not _has_the_default(goal, review):
        return None
    return GroupLimit(RATIO.limit, is_ratio=True, counts_both=data.annotations.favourable is None)


def _stated(review: Mapping[str, Any]) -> list[Limit]:
    return limits_in({side: review.get(side) for side in ("min", "max")}, None)


def _stated_for(goal: str, review: Mapping[str, Any]) -> list[Limit]:
    return [limit for limit in _stated(review) if _GOAL_FOR.get(limit[:2]) == goal]


def _has_the_default(goal: str, review: Mapping[str, Any]) -> bool:
    """Tell whether the default limit holds for a goal. Any stated limit replaces all defaults."""
    return goal == _GOAL_FOR[RATIO[:2]] and not _stated(review)
