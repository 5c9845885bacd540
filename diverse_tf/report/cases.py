"""Describe test rows in words: the decision, the label, and the user's feature values."""

from collections.abc import Iterator
from itertools import chain
from numbers import Real
from typing import Any

import numpy as np

from diverse_tf.data.files.spill import each
from diverse_tf.data.splits import Split
from diverse_tf.report.words.rule import quantity
from diverse_tf.retraining.as_members import searched_members
from diverse_tf.runs.names import class_name, decision_name
from diverse_tf.runs.row_scores import score_columns, votes_against
from diverse_tf.runs.run import Run, other_members
from diverse_tf.runs.sources import source_of

_DISSENTS = 4
_LEAST_WORDS = 4
_LONGEST_CELL = 80
_CHARACTERS = 400
_QUOTES = 6


def decisions_of(run: Run, rows: np.ndarray) -> list[str]:
    """Return the reference's decisions as text. For a regression, give the predicted value too."""
    rashomon_set = run.rashomon_set
    if rashomon_set.task.shape:
        return decision_names(run, rashomon_set.reference_decisions[rows])
    values = [*map(quantity, rashomon_set.reference[rows].tolist())]
    if not rashomon_set.task.decides:
        return values
    names = decision_names(run, rashomon_set.reference_decisions[rows])
    return [f"{value}, {name}" for value, name in zip(values, names, strict=True)]


def decision_names(run: Run, decisions: np.ndarray) -> list[str]:
    """Return the name of each decision. A multi-label decision lists its labels."""
    if decisions.ndim == 1:
        return [decision_name(run, decision) for decision in decisions.tolist()]
    names = np.array(run.by_label["name"], object)
    return [", ".join(names[decision == 1]) or "no label" for decision in decisions]


def labels_of(run: Run, rows: np.ndarray) -> list[str] | None:
    """Return the rows' true labels as text, or None if there are none."""
    if (labels := run.rashomon_set.labels) is None:
        return None
    if not run.rashomon_set.task.shape:
        return [*map(quantity, labels[rows].tolist())]
    if labels.ndim > 1:
        return decision_names(run, labels[rows])
    return [class_name(run.summary, label) for label in labels[rows].tolist()]


def dissents_of(run: Run, rows: np.ndarray) -> list[dict[str, int]]:
    """Count, for each row, the members behind each dissenting decision, commonest first.

    The counts are empty for two classes, where the other decision is obvious.
    """
    rashomon_set = run.rashomon_set
    if not rashomon_set.task.decides or rashomon_set.task.is_binary:
        return [{} for _ in rows]
    decisions = rashomon_set.reference_decisions[rows]
    dissents = []

    def name(decision: Any, option: int) -> str:
        if decisions.ndim == 1:
            return decision_name(run, option)
        return f"{'drop' if decision[option] else 'add'} {run.by_label['name'][option]}"

    for decision, votes in zip(decisions, votes_against(run, rows), strict=True):
        commonest = np.argsort(-votes, kind="stable")[:_DISSENTS].tolist()
        dissents.append(
            {name(decision, option): int(votes[option]) for option in commonest if votes[option]}
        )
    return dissents


def scores_of(run: Run, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the scores of the reference, each member and, in a review, all other retrainings."""
    rashomon_set = run.rashomon_set
    columns = score_columns(run, rows)
    cells = (rows,) if columns is None else (rows, columns)
    models = chain(
        [rashomon_set.reference], each(rashomon_set.predictions), run.left_out_predictions()
    )
    return (predictions[cells] for predictions in models)


def score_spans(run: Run, rows: np.ndarray) -> np.ndarray:
    """Return the reference's score and the other models' lowest and highest, shaped (3, rows).

    The reference is the audited model. The last two are NaN if there is no other model.
    """
    scores = scores_of(run, rows)
    spans = np.full((3, len(rows)), np.nan)
    spans[0] = next(scores)
    for model_scores in scores:
        # fmin and fmax ignore the NaN that the range starts from.
        spans[1:] = np.fmin(spans[1], model_scores), np.fmax(spans[2], model_scores)
    return spans


def ranged_models(run: Run) -> str | None:
    """Return a phrase for the models that a row's range of scores covers, or None if none do.

    An example is "all 32 retrainings". A review may have equally good models from a search besides.
    """
    rashomon_set = run.rashomon_set
    forecast = run.retrained
    if forecast is not None:
        runs = f"all {len(forecast.rashomon_set):,} retrainings"
        if forecast is run or not searched_members(rashomon_set):
            return runs
        return f"{runs} and all {len(rashomon_set):,} equally good models"
    if not other_members(run.summary):
        return None
    is_searched = source_of(run.summary).is_searched
    kind = "equally good models that were found" if is_searched else "models that count"
    return f"the {len(rashomon_set):,} {kind}"


def kept_rows(run: Run, name: str = "test_rows") -> Split | None:
    """Return the rows that the run kept under `name`. A comparison of predictions has none."""
    return None if not source_of(run.summary).reads_rows else run.rows.get(name)


def values_of(rows: Split | None, place: int) -> list[Any]:
    """Return a row's values as the user gave them, or none for an image or the like."""
    arrays = rows.as_given.inputs if rows else ()
    if any(array.ndim > 2 for array in arrays):
        return []
    values = (cell for array in arrays for cell in np.ravel(array[place]).tolist())
    return [*map(decoded, values)]


def decoded(cell: Any) -> Any:
    """Return bytes as text, and any other value as it is."""
    return cell.decode(errors="replace") if isinstance(cell, bytes) else cell


def own_values(run: Run, row: int) -> list[Any]:
    """Return the values of a test row, or of the "case" in a run that was moved to a new one."""
    return values_of(run.rows["case"], 0) if "case" in run.rows else values_of(kept_rows(run), row)


def named_values(run: Run, values: list[Any]) -> dict[str, Any]:
    """Map column names to one row's `values`, most important first.

    The names are the user's, or else those in the feature ranking. Without either, return {}.
    """
    ranking = run.ranking
    names = run.annotations.columns
    if names is None and ranking and ranking.importances.shape[1] == len(values):
        names = list(ranking.importances.columns)
    cells = dict(zip(names, values, strict=True)) if names and values else {}
    leading = [name for name in (ranking.table["feature"] if ranking else ()) if name in cells]
    # The union keeps the order of the ranked columns, and adds any others after them.
    return {name: cells[name] for name in leading} | cells


def _prose(values: list[Any]) -> list[str]:
    """Return the values of a row that should be quoted as free text, and not shown as cells.

    Those are the strings of several words, or any string that is the row's only value.
    """
    texts = [cell for cell in values if isinstance(cell, str)]
    return texts if len(values) == 1 else [*filter(is_prose, texts)]


def is_prose(text: str) -> bool:
    """Return whether a text has several words, or is that long in a script without spaces."""
    return len(text.split()) >= _LEAST_WORDS or len(text.encode(errors="replace")) > _LONGEST_CELL


def shown_values(run: Run, values: list[Any], most: int) -> tuple[list[str], dict[str, str], int]:
    """Return a row's texts to quote, its first `most` cells, and the number of cells left out."""
    quoted = _prose(values)
    cells = [(name, cell) for name, cell in named_values(run, values).items() if cell not in quoted]
    texts = [
        text[:_CHARACTERS] + "…" if len(text) > _CHARACTERS else text for text in quoted[:_QUOTES]
    ]
    return texts, {name: cell_text(cell) for name, cell in cells[:most]}, len(cells[most:])


def cell_text(value: Any) -> str:
    """Format a feature value for display. Large whole numbers keep all their digits."""
    if isinstance(value, int | float) and 1e7 <= abs(value) < 1e19 and value % 1 == 0:
        return str(int(value))
    return f"{value:.7g}" if isinstance(value, Real) else str(value)[:_LONGEST_CELL]
