"""Link the limits of a review to the goals whose models could meet them."""

from collections.abc import Mapping
from typing import Any

from diverse_tf.data.prepared import Data
from diverse_tf.improving.goals import GOALS
from diverse_tf.improving.group_limits import GroupLimit
from diverse_tf.runs.default_limits import RATIO, judge_ratio
from diverse_tf.runs.limits import MET, Limit, limits_in
from diverse_tf.runs.stated_limits import judge_as_stated
from diverse_tf.steps.search import SEARCH
from diverse_tf.steps.step import Work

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


def why_not_needed(goal: str, review: Mapping[str, Any], work: Work) -> str | None:
    """Return a reason to skip a goal, if it has limits and the review's model meets them all."""
    if SEARCH not in work.results:
        return None
    run = work.results[SEARCH].run
    judgements = [judge_as_stated(run, limit) for limit in _stated_for(goal, review)]
    if _has_the_default(goal, review):
        judgements = list(judge_ratio(run))
    if not judgements or any(judgement.status != MET for judgement in judgements):
        return None
    return (
        f"Your model meets the limit {judgements[0].limit}. To search anyway, pass --goals {goal} "
        "(goals=)."
    )


def _stated(review: Mapping[str, Any]) -> list[Limit]:
    return limits_in({side: review.get(side) for side in ("min", "max")}, None)


def _stated_for(goal: str, review: Mapping[str, Any]) -> list[Limit]:
    return [limit for limit in _stated(review) if _GOAL_FOR.get(limit[:2]) == goal]


def _has_the_default(goal: str, review: Mapping[str, Any]) -> bool:
    """Tell whether the default limit holds for a goal. Any stated limit replaces all defaults."""
    return goal == _GOAL_FOR[RATIO[:2]] and not _stated(review)
