"""Name and format the figures in the record of a search for a better model."""

from collections.abc import Mapping
from typing import Any

from diverse_tf.analysis.changes import OVERALL
from diverse_tf.improving.goals import GOALS
from diverse_tf.runs.names import class_name


def figure_name(figure: str, grouping: str | None = None) -> str:
    """Return a figure's name in words, with its grouping unless it is an overall figure."""
    words = GOALS[figure].words if figure in GOALS else figure.replace("_", " ")
    return words if grouping in (None, OVERALL) else f"{words} by {grouping}"


def points(share: float) -> str:
    """Format a change in a share as signed percentage points."""
    return f"{100 * share:+.1f}"


def decision_names(summary: Mapping[str, Any]) -> list[str]:
    """Return the names of decisions 0 and 1, as sentences show them."""
    names = summary["decisions"]
    return (
        [repr(name) for name in names]
        if names
        else [class_name(summary, index) for index in (0, 1)]
    )


def on_the_test_rows(summary: Mapping[str, Any]) -> str:
    """Start a sentence on a record's test figures. With one table, those rows also chose."""
    if summary.get("is_cross_validated"):
        return "In the cross-validation that made the choice"
    return "On the test rows"


def change_text(row: Mapping[str, Any]) -> str:
    """Say how a share moves, given its row of a record's table."""
    return (
        f"from {row['before']:.1%} to {row['after']:.1%} ({points(row['change'])} points, 95% "
        f"interval {points(row['change_low'])} to {points(row['change_high'])})"
    )


def as_epsilon(summary: Mapping[str, Any], rise: float) -> str:
    """Format a rise of the loss in epsilon's units, which are relative for a regression."""
    return f"{100 * rise:.3g}%" if summary["task"] == "regression" else f"{rise:.3g}"
