"""Show what an update changes: beside retraining, for whom, and with what effect on accuracy."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from diverse_tf.analysis.groups import JOINER
from diverse_tf.analysis.update_groups import impact_ratios
from diverse_tf.data.tables import records
from diverse_tf.report.links import Change, to_cases
from diverse_tf.report.sections.groups import MOST_GROUPS, shown_groups
from diverse_tf.report.sections.section import Section
from diverse_tf.report.words import replacement
from diverse_tf.report.words.headlines import shown
from diverse_tf.runs.names import decision_name
from diverse_tf.runs.run import Run
from diverse_tf.runs.swaps import swapped_rows
from diverse_tf.runs.update import Update, update_of

_MOST_TRANSITIONS = 10
_MOST_ROWS = 10_000  # in a list that the page itself holds
# The title and the meaning of each figure that needs the true outcomes.
_FIGURES = {
    "accuracy": ("Accuracy", "The share of the decisions that are right."),
    "auc": (
        "AUC",
        "How often a case with an outcome gets a higher score for it than a case without: 1 is "
        "always, and 0.5 is a guess.",
    ),
    "calibration_error": (
        "Calibration error",
        "How far the chances that the model states are from how often things happen. 0 is ideal.",
    ),
    "calibration_slope": (
        "Calibration slope",
        "1 is ideal. Below 1 the model is too sure of itself, and above 1 too cautious.",
    ),
    "mean_absolute_error": ("Average error", "How far a prediction is from the true value."),
    "mean_error": ("Bias", "How far the predictions are above the true values, on average."),
}
_VERDICTS = {"better": "clearly better", "worse": "clearly worse", "unclear": "within chance"}


class RowList(NamedTuple):
    """A list of rows is offered as a file, and its `link` shows it in the table of cases.

    `with_outcome` counts the rows whose true outcome is the decision that they gain or lose.
    """

    title: str
    size: int
    with_outcome: int | None
    file_name: str
    rows: pd.DataFrame | None
    link: str | None


class UpdateSection(Section):
    """Shows an update, in a review with a previous model or a comparison of two versions."""

    anchor = "changes"
    title = "The update"

    def values(self, run: Run, with_rows: bool) -> dict[str, Any] | None:
        if (update := update_of(run)) is None:
            return None
        facts = update.facts
        lines, hidden = _lines(update, with_rows)
        of_groups = (
            replacement.who_loses_most(run, even_by_chance=True),
            replacement.who_moves_most(run),
            replacement.groups_beside_retraining(run),
        )
        return {
            "update": facts,
            "names": replacement.version_names(run),
            "opening": [replacement.how_much_changes(run), replacement.beside_retraining(run)],
            "of_groups": [*filter(None, of_groups)],
            "which_is_better": replacement.which_is_better(run),
            "retraining": facts["retraining"] and replacement.ordinary_retraining(run),
            "what_is_lost": facts["swaps"] and replacement.what_is_lost(run),
            "outcome": facts["swaps"] and _outcome(run),
            "amount": partial(shown, run),
            "signed": replacement.signed,
            "lines": [line for line in lines if JOINER not in line["grouping"]],
            "intersections": [line for line in lines if JOINER in line["grouping"]],
            "hidden": hidden,
            "row_lists": [*_row_lists(run, update, with_rows)],
            "most_rows": _MOST_ROWS,
            "figures": [*_figures(run, update)],
            "transitions": _transitions(run, update),
        }


def _lines(update: Update, with_rows: bool) -> tuple[list[dict[str, Any]], int]:
    """Return the lines of the table by group, and how many groups it has no room for.

    A long grouping keeps the groups whose change is beyond retraining, and then the largest.
    """
    table = shown_groups(update.groups, with_rows)
    keys = [column for column in ("beyond_retraining", "rows") if column in table]
    kept = table.sort_values(keys, ascending=False).groupby("grouping").head(MOST_GROUPS)
    return records(kept.sort_index()), len(table) - len(kept)


def _outcome(run: Run) -> str:
    """Name the true outcome for which the decision that the rates count is the right one."""
    task = run.rashomon_set.task
    if task.top_share is None:
        return f"Truly {decision_name(run, run.positive)!r}"
    return "Truly belong on the list" if run.positive else "Truly belong off the list"


def _row_lists(run: Run, update: Update, with_rows: bool) -> Iterator[RowList]:
    """Yield the lists of the rows that are swapped in and out, or else of all that change."""
    facts = update.facts
    if not facts["changed"] and not any((facts["swaps_at_equal_rate"] or {}).values()):
        return
    table = swapped_rows(run)

    def kept(rows: pd.DataFrame) -> pd.DataFrame | None:
        return rows.head(_MOST_ROWS) if with_rows and len(rows) else None

    task = run.rashomon_set.task
    if not task.decides:
        moves: dict[Change, pd.Series] = {"up": table["shift"] > 0, "down": table["shift"] < 0}
        for move, is_moved in moves.items():
            rows = table[is_moved]
            link = to_cases(run, change=move) if len(rows) else None
            title = f"Their prediction goes {move}"
            yield RowList(title, len(rows), None, f"moved_{move}.csv", kept(rows), link)
        return
    if not facts["swaps"]:
        link = to_cases(run, change="changed")
        yield RowList("Their decision changes", len(table), None, "changed.csv", kept(table), link)
        return
    positive = run.positive
    assert positive is not None
    changes = {"in": (1 - positive, positive), "out": (positive, 1 - positive)}
    for suffix, condition in (("", ""), ("_at_equal_rate", ", at an equal rate")):
        if (counts := facts[f"swaps{suffix}"]) is None:
            continue
        for way, verb in (("in", "Gain"), ("out", "Lose")):
            has_filter = task.is_binary and not suffix and counts[way]
            yield RowList(
                f"{verb} {replacement.what_is_lost(run)}{condition}",
                counts[way],
                counts[f"{way}_with_outcome"],
                f"swapped_{way}{suffix}.csv",
                kept(table[table[f"swap{suffix}"] == way]),
                to_cases(run, change=changes[way]) if has_filter else None,
            )


def _figures(run: Run, update: Update) -> Iterator[dict[str, Any]]:
    """Yield each figure's title and meaning, its old and new values, and any verdict on them."""
    for name, (title, meaning) in _FIGURES.items():
        if figure := update.facts[name]:
            old, new = (replacement.figure_text(name, figure[part]) for part in ("old", "new"))
            verdict = _VERDICTS.get(figure["verdict"])
            yield {"title": title, "meaning": meaning, "old": old, "new": new, "verdict": verdict}
    for ratio in impact_ratios(update.groups) if update.facts["swaps"] else ():
        lowest, highest = ratio["new_groups"]
        yield {
            "title": f"Impact ratio by {ratio['grouping']}",
            "meaning": (
                f"How often the lowest group gets {replacement.what_is_lost(run)}, divided by how "
                f"often the highest does: 1 is equal. They are now {lowest!r} and {highest!r}."
            ),
            "old": f"{ratio['old']:.2f}",
            "new": f"{ratio['new']:.2f}",
            "verdict": None,
        }


def _transitions(run: Run, update: Update) -> list[tuple[str, str, int, str]]:
    """Return the commonest changes among several classes: from, to, how many, and their link."""
    task = run.rashomon_set.task
    if task.is_binary or not task.decides:
        return []
    pairs = pd.DataFrame({"old": update.old.decisions, "new": update.new.decisions})
    commonest = pairs.query("old != new").value_counts().head(_MOST_TRANSITIONS)
    return [
        (decision_name(run, old), decision_name(run, new), rows, to_cases(run, change=(old, new)))
        for old, new, rows in commonest.reset_index().to_numpy().tolist()
    ]
