"""Test rows in words: what was decided, what is true, and the user's own values."""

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
from diverse_tf.runs.run import Run, other_members
from diverse_tf.runs.sources import source_of

_DISSENTS = 4
_LEAST_WORDS = 4
_CHARACTERS = 400
_QUOTES = 6


def decisions_of(run: Run, rows: np.ndarray) -> list[str]:
    """The reference's; for a quantity, with that."""
    found = run.rashomon_set
    if found.task.shape:
        return decision_names(run, found.reference_decisions[rows])
    values = [*map(quantity, found.reference[rows].tolist())]
    if not found.task.decides:
        return values
    names = decision_names(run, found.reference_decisions[rows])
    return [f"{value}, {name}" for value, name in zip(values, names, strict=True)]


def decision_names(run: Run, decisions: np.ndarray) -> list[str]:
    if decisions.ndim == 1:
        return [decision_name(run, own) for own in decisions.tolist()]
    names = np.array(run.by_label["name"], object)
    return [", ".join(names[own == 1]) or "no label" for own in decisions]


def labels_of(run: Run, rows: np.ndarray) -> list[str] | None:
    if (labels := run.rashomon_set.labels) is None:
        return None
    if not run.rashomon_set.task.shape:
        return [*map(quantity, labels[rows].tolist())]
    if labels.ndim > 1:
        return decision_names(run, labels[rows])
    return [class_name(run.summary, own) for own in labels[rows].tolist()]


def dissents_of(run: Run, rows: np.ndarray) -> list[dict[str, int]]:
    """What members decide in the reference's place, the commonest first, and how many do. With
    two classes that goes without saying."""
    found = run.rashomon_set
    if not found.task.decides or found.task.is_binary:
        return [{} for _ in rows]
    given, dissents = found.reference_decisions[rows], []

    def name(own: Any, option: int) -> str:
        if given.ndim == 1:
            return decision_name(run, option)
        return f"{'drop' if own[option] else 'add'} {run.by_label['name'][option]}"

    for own, votes in zip(given, _against(run, rows), strict=True):
        commonest = np.argsort(-votes, kind="stable")[:_DISSENTS].tolist()
        dissents.append({name(own, k): int(votes[k]) for k in commonest if votes[k]})
    return dissents


def _against(run: Run, rows: np.ndarray) -> np.ndarray:
    found = run.rashomon_set
    given, votes = found.reference_decisions[rows], found.votes()[rows]
    if given.ndim > 1:
        return np.where(given, len(found) - votes, votes)
    votes[np.arange(len(rows)), given] = 0
    return votes


def score_columns(run: Run, rows: np.ndarray) -> np.ndarray | None:
    """Of the predictions: class 1 of two, the decided one of more, or the most doubtful label."""
    found = run.rashomon_set
    if not found.task.shape:
        return None
    if found.task.is_binary:
        return np.ones(len(rows), int)
    if (decisions := found.reference_decisions[rows]).ndim == 1:
        return decisions
    margins = found.task.margins(found.reference[rows], decisions)
    return np.lexsort([margins, -_against(run, rows)])[:, 0]


def scores_of(run: Run, rows: np.ndarray) -> Iterator[np.ndarray]:
    """The reference's, then each member's, and in a review those of all other retrainings."""
    found, columns = run.rashomon_set, score_columns(run, rows)
    place = (rows,) if columns is None else (rows, columns)
    models = chain([found.reference], each(found.predictions), run.left_out_predictions())
    return (predictions[place] for predictions in models)


def score_spans(run: Run, rows: np.ndarray) -> np.ndarray:
    """(3, rows): the reference's score, and the other models' lowest and highest, or NaN."""
    scores, spans = scores_of(run, rows), np.full((3, len(rows)), np.nan)
    spans[0] = next(scores)
    for own in scores:
        spans[1:] = np.fmin(spans[1], own), np.fmax(spans[2], own)
    return spans


def ranged_models(run: Run) -> str | None:
    """Name the models that a row's range is over, if there are any."""
    found, forecast = run.rashomon_set, run.retrained
    if forecast is not None:
        runs = f"all {len(forecast.rashomon_set):,} retrainings"
        if forecast is run or not searched_members(found):
            return runs
        return f"{runs} and all {len(found):,} equally good models"
    if not other_members(run.summary):
        return None
    is_searched = source_of(run.summary).is_searched
    kind = "equally good models that were found" if is_searched else "models that count"
    return f"the {len(found):,} {kind}"


def kept_rows(run: Run, name: str = "test_rows") -> Split | None:
    """A comparison of predictions has no features."""
    return None if not source_of(run.summary).reads_rows else run.rows.get(name)


def values_of(rows: Split | None, place: int) -> list[Any]:
    """Of a row as the user gave it, unless that is an image or the like."""
    arrays = rows.as_given.inputs if rows else ()
    if any(array.ndim > 2 for array in arrays):
        return []
    values = (x for array in arrays for x in np.ravel(array[place]).tolist())
    return [x.decode(errors="replace") if isinstance(x, bytes) else x for x in values]


def own_values(run: Run, row: int) -> list[Any]:
    """Of a test row; or of the "case", in a run that was moved to a new one."""
    return values_of(run.rows["case"], 0) if "case" in run.rows else values_of(kept_rows(run), row)


def named_values(run: Run, values: list[Any]) -> dict[str, Any]:
    """By column, where those have names; the features that matter most come first."""
    ranking, names = run.ranking, run.annotations.columns
    if names is None and ranking and ranking.importances.shape[1] == len(values):
        names = list(ranking.importances.columns)
    cells = dict(zip(names, values, strict=True)) if names and values else {}
    leading = [name for name in (ranking.table["feature"] if ranking else ()) if name in cells]
    return {name: cells[name] for name in leading} | cells


def _prose(values: list[Any]) -> list[str]:
    """A row's sentences; or its one value, if that is text."""
    texts = [x for x in values if isinstance(x, str)]
    return texts if len(values) == 1 else [x for x in texts if len(x.split()) >= _LEAST_WORDS]


def shown_values(run: Run, values: list[Any], most: int) -> tuple[list[str], dict[str, str], int]:
    """A row's texts to quote, its first cells, and how many cells that leaves out."""
    quoted = _prose(values)
    cells = [(name, x) for name, x in named_values(run, values).items() if x not in quoted]
    texts = [x[:_CHARACTERS] + "…" * (len(x) > _CHARACTERS) for x in quoted[:_QUOTES]]
    return texts, {name: cell_text(x) for name, x in cells[:most]}, len(cells[most:])


def cell_text(value: Any) -> str:
    if isinstance(value, int | float) and 1e7 <= abs(value) < 1e19 and value % 1 == 0:
        return str(int(value))
    return f"{value:.7g}" if isinstance(value, Real) else str(value)[:80]
