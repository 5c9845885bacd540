"""Name a run's classes and decisions for use in sentences."""

from collections.abc import Mapping
from typing import Any

from diverse_tf.runs.run import Run
from diverse_tf.tasks import MultiLabel


def decision_name(run: Run, index: Any) -> str:
    """Return the name of a decision, which is a class unless a rule of the user's makes it."""
    names = run.rashomon_set.task.decision_names
    return names[index] if names else class_name(run.summary, index)


def class_name(summary: Mapping[str, Any], index: Any) -> str:
    """Return the user's name for a class, or else its number."""
    if summary["classes"]:
        return summary["classes"][index]
    return f"{summary['target']} = {index}" if summary["target"] else f"class {index}"


def withdrawn_name(forecast: Run, place: int) -> str:
    """Return the count and the name of one of the rarer decisions, as in "20 selected rows".

    `place` is its position in the forecast's `withdrawals`, which list the decisions that a
    retraining may take back.
    """
    assert forecast.withdrawals
    return f"{forecast.withdrawals.shares.rows[place]:,} {withdrawn_kind(forecast, place)}"


def withdrawn_kind(forecast: Run, place: int) -> str:
    """Return `withdrawn_name` without its count."""
    assert forecast.withdrawals
    decisions, labels, _ = forecast.withdrawals
    task = forecast.rashomon_set.task
    if task.top_share is not None:
        return "selected rows"
    if isinstance(task, MultiLabel):
        direction = "for" if decisions[place] else "against"
        return f"decisions {direction} {forecast.by_label['name'][labels[place]]!r}"
    return f"decisions for {decision_name(forecast, decisions[place])!r}"
