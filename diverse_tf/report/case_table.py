"""The page's table of cases. The first are written out, so that they need no script; the others
go into an index, in which the page's script looks up an id."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from jinja2.utils import htmlsafe_json_dumps

from diverse_tf.analysis.curves import by_contest
from diverse_tf.analysis.yardsticks import wrong_rows
from diverse_tf.data.splits import Split
from diverse_tf.report import cases
from diverse_tf.report.explanation import explanations, score_name
from diverse_tf.report.page_figures import images_of, pictures
from diverse_tf.report.words.explanation import decision_words
from diverse_tf.report.words.reasons import chance_text, score_text
from diverse_tf.report.words.rule import quantity
from diverse_tf.runs.run import Run, other_members

WRITTEN_ROWS = 1000
INDEX_BYTES = 5_000_000

_WRITTEN_IMAGES = 60
_WRITTEN_BYTES = 3_000_000
_INDEXED_ROWS = 200_000
_CELLS = 20
_CELL_CHARACTERS = 60
_MOST_FILTERS = 12  # of one kind


def case_table(run: Run) -> dict[str, Any]:
    order = _order(run)[:_INDEXED_ROWS]
    insides = [*_insides(run, *_written(run, order))]
    count = int((np.cumsum([len(str(own).encode()) for own in insides]) <= _WRITTEN_BYTES).sum())
    columns, rows = dict(_columns(run, order)), order[:count]
    index, indexed = _index({name: own[count:] for name, own in columns.items()})
    filters = {name: own for name, own in _filters(run, rows) if 0 < own.sum() < len(rows)}
    sorts = dict(_sorts(run, rows))
    ranks = [pd.Series(own).rank(method="first", na_option="bottom") for own in sorts.values()]
    lines = [
        {
            "cells": [own[place] for own in columns.values()],
            "filters": [number for number, own in enumerate(filters.values()) if own[place]],
            "ranks": [int(own.iat[place]) for own in ranks],
            **inside,
        }
        for place, inside in enumerate(insides[:count])
    ]
    return {
        "heads": list(columns),
        "lines": lines,
        "filters": list(filters),
        "sorts": list(sorts),
        "index": index,
        "indexed": indexed,
        "left_out": run.summary["rows"]["test"] - len(rows) - indexed,
    }


def _changed(run: Run) -> np.ndarray | None:
    """The rows that another model decides otherwise."""
    if run.other_version is not None:
        return run.other_version != run.rashomon_set.reference_decisions
    shares = run.measured_rows.get("disagreement")
    return None if shares is None else shares.to_numpy() > 0


def _order(run: Run) -> np.ndarray:
    """Unless two versions are compared, it begins with the rows of "examples"."""
    order = by_contest(run.measured_rows if run.summary["forecast"] else run.rashomon_set.samples)
    if run.other_version is None:
        return order
    is_same = run.other_version == run.rashomon_set.reference_decisions
    return order[np.argsort(is_same[order], kind="stable")]


def _written(run: Run, order: np.ndarray) -> tuple[np.ndarray, Split | None]:
    """The rows to write out, and those as they were given, if they were kept."""
    if (every := cases.kept_rows(run)) is not None:
        count = WRITTEN_ROWS if images_of(every.take([0]).inputs) is None else _WRITTEN_IMAGES
        return order[:count], every.take(order[:count])
    few = cases.kept_rows(run, "examples") if run.other_version is None else None
    return (order[: len(few)], few) if few else (order[:WRITTEN_ROWS], None)


def _columns(run: Run, rows: np.ndarray) -> Iterator[tuple[str, list[str]]]:
    """A head is the page's own word, since the style sheet repeats it."""
    notes, task, measured = run.annotations, run.rashomon_set.task, run.measured_rows.iloc[rows]
    ids = next(iter(notes.ids.values()), None)
    yield "Id" if ids else "Row", [ids[row] if ids else str(row) for row in rows.tolist()]
    if groups := notes.groups.values():
        yield "Group", _brief([" · ".join(own[row] for own in groups) for row in rows.tolist()])
    yield "Decision" if task.shape else "Prediction", _brief(cases.decisions_of(run, rows))
    if run.other_version is not None:
        yield "New decision", _brief(cases.decision_names(run, run.other_version[rows]))
    if labels := cases.labels_of(run, rows):
        yield "Label", _brief(labels)
    own, lowest, highest = (
        [score_text(run, x) for x in scores] for scores in cases.score_spans(run, rows).tolist()
    )
    if task.shape:
        yield "Score", own
    if other_members(run.summary) and run.other_version is None:
        yield "Lowest", lowest
        yield "Highest", highest
        if task.decides:
            yield "Models against", [f"{x:.1%}" for x in measured["disagreement"].tolist()]
    if "flip_probability" in measured:
        yield "Chance of change", [*map(chance_text, measured["flip_probability"].tolist())]
    if "expected_change" in measured:
        yield "Expected change", [*map(quantity, measured["expected_change"].tolist())]


def _brief(texts: list[str]) -> list[str]:
    return [x if len(x) <= _CELL_CHARACTERS else f"{x[:_CELL_CHARACTERS]}…" for x in texts]


def _index(columns: dict[str, list[str]]) -> tuple[str, int]:
    """As JSON, and how many rows fit. After the ids, a column is its texts and a code per row."""
    ids, *others = columns.values()
    count = len(ids)
    while True:
        coded = (pd.factorize(np.array(own[:count], object)) for own in others)
        content = {"ids": ids[:count], "columns": [[[*t], codes.tolist()] for codes, t in coded]}
        text = htmlsafe_json_dumps(content, separators=(",", ":"))
        if len(text) <= INDEX_BYTES:
            return text, count
        count = int(0.95 * count * INDEX_BYTES / len(text))


def _filters(run: Run, rows: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    found = run.rashomon_set
    if (changed := _changed(run)) is not None:
        word = "contested" if run.other_version is None else "changed"
        yield word.capitalize(), changed[rows]
        yield f"Not {word}", ~changed[rows]
    if (wrong := wrong_rows(found)) is not None:
        yield "Decided wrongly", wrong[rows]
    groups = run.annotations.grouped(run.annotations.groups)
    kinds = [(name, own.to_numpy()[rows]) for name, own in groups.items()]
    if found.task.decides:
        decided = cases.decision_names(run, found.reference_decisions[rows])
        kinds.insert(0, ("Decision", np.array(decided, object)))
    for name, values in kinds:
        for value in sorted(pd.Series(values).value_counts().head(_MOST_FILTERS).index):
            yield f"{name}: {value}", values == value


def _sorts(run: Run, rows: np.ndarray) -> Iterator[tuple[str, Any]]:
    """Each puts its lowest key first."""
    yield "Largest difference first", np.arange(len(rows))
    if ids := next(iter(run.annotations.ids.values()), None):
        texts = pd.Series([ids[row] for row in rows])
        numbers = pd.to_numeric(texts, errors="coerce")
        yield "By id", numbers if numbers.notna().all() else pd.factorize(texts, sort=True)[0]
    else:
        yield "By row", rows
    scores = next(cases.scores_of(run, rows))
    yield "Highest score first", -scores
    yield "Lowest score first", scores
    for name in {"flip_probability", "expected_change"} & {*run.measured_rows}:
        yield "Most changed by retraining first", -run.measured_rows[name].to_numpy()[rows]


def _insides(run: Run, rows: np.ndarray, kept: Split | None) -> Iterator[dict[str, Any]]:
    """What each case opens to."""
    images, dissents = pictures(kept.inputs) if kept else None, cases.dissents_of(run, rows)
    for place, facts in enumerate(explanations(run, rows)):
        texts, cells, more = cases.shown_values(run, cases.values_of(kept, place), _CELLS)
        yield {
            "image": images and images[place],
            "texts": texts,
            "words": decision_words(run, facts),
            "dissents": dissents[place],
            "values": cells,
            "more": more,
        }


def score_meaning(run: Run) -> str | None:
    """For the table's key."""
    task = run.rashomon_set.task
    if not task.shape:
        return None
    if task.is_binary:
        return score_name(run, 1)
    return f"probability of {'the most doubtful label' if len(run.by_label) else 'the decision'}"
