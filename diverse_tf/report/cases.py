"""Test rows as the page's cards, and an explanation, show them."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.splits import Split
from diverse_tf.report.page_figures import pictures
from diverse_tf.report.rule_words import class_name, decision_name, quantity
from diverse_tf.runs.run import Run
from diverse_tf.sets.churn import with_forecast
from diverse_tf.sets.curves import most_contested
from diverse_tf.tasks import Classification, MultiLabel, Regression

_CELLS = 6
_VOTES = 4
_LEAST_WORDS = 4
_CHARACTERS = 400


def contested_cases(run: Run) -> list[dict[str, Any]]:
    found, examples = run.rashomon_set, run.rows.get("examples")
    rows = most_contested(with_forecast(found.samples, found, run.summary))
    return cases(run, rows, examples)


def cases(run: Run, rows: Any, given: Split | None) -> list[dict[str, Any]]:
    """Each has what the reference `said`, a `note` on it, the `truth`, and bars of `votes`.
    `given` holds these same test rows, if they were kept."""
    found, notes = run.rashomon_set, run.annotations
    samples = with_forecast(found.samples, found, run.summary)
    images, votes = given and pictures(given.inputs), found.task.decides and found.votes()
    members = [f"Member {number}" for number in range(len(found))]
    if run.summary["models"]:
        members = [repr(run.summary["models"][candidate]) for candidate in found.members]
    shown = []
    for place, line in enumerate(samples.iloc[rows].to_dict("records")):
        row, values = line["row"], shown_values(run, values_of(given, place))
        case = _BY_KIND[found.task.kind](run, line, votes is not False and votes[row])
        if "rank" in line:
            case["note"] = (
                f"rank {line['rank']:,}, from {line['best_rank']:,} to {line['worst_rank']:,}"
            )
        case |= {
            "name": next((f"{k} {v[row]}" for k, v in notes.ids.items()), f"Row {row}"),
            "image": images[place] if images else None,
            "member": None if pd.isna(flipper := line.get("flipping_member")) else members[flipper],
            "chance": line.get("flip_probability"),
            "texts": values["texts"],
            "cells": {k: v[row] for k, v in notes.groups.items()} | values["cells"],
        }
        shown.append(case)
    return shown


def _bars(run: Run, line: dict[Any, Any], votes: np.ndarray) -> list[tuple[str, int, bool]]:
    """A name, its votes, and whether they are against the reference."""
    counts = pd.Series(votes).sort_values(ascending=False, kind="stable").head(_VOTES)
    own = line["reference_class"]
    return [(decision_name(run, c), count, c != own) for c, count in counts[counts > 0].items()]


def _of_classes(run: Run, line: dict[Any, Any], votes: Any) -> dict[str, Any]:
    return {
        "said": decision_name(run, line["reference_class"]),
        "note": f"p = {line['reference_probability']:.2f}",
        "truth": None if pd.isna(line["label"]) else class_name(run.summary, line["label"]),
        "votes": _bars(run, line, votes),
    }


def _of_a_quantity(run: Run, line: dict[Any, Any], votes: Any) -> dict[str, Any]:
    said = quantity(line["reference_prediction"])
    decides = run.rashomon_set.task.decides
    return {
        "said": f"{said}, {decision_name(run, line['reference_class'])}" if decides else said,
        "note": f"members: {quantity(line['lowest'])} to {quantity(line['highest'])}",
        "truth": None if pd.isna(line["label"]) else quantity(line["label"]),
        "votes": _bars(run, line, votes) if decides else [],
    }


def _of_several_labels(run: Run, line: dict[Any, Any], votes: Any) -> dict[str, Any]:
    """The bars are the members that add or drop a label."""
    found, names = run.rashomon_set, np.array(run.by_label["name"], object)
    given = found._reference_decisions[line["row"]] == 1
    against = np.where(given, len(found) - votes, votes)
    shown = [label for label in np.argsort(-against, kind="stable")[:_VOTES] if against[label]]
    truth = None if found.labels is None else found.labels[line["row"]] == 1
    return {
        "said": ", ".join(names[given]) or "no label",
        "note": None,
        "truth": None if truth is None else ", ".join(names[truth]) or "no label",
        "votes": [(f"{'drop' if given[k] else 'add'} {names[k]}", against[k], True) for k in shown],
    }


_BY_KIND = {
    Classification.kind: _of_classes,
    Regression.kind: _of_a_quantity,
    MultiLabel.kind: _of_several_labels,
}


def values_of(rows: Split | None, place: int) -> list[Any]:
    """Of a row as the user gave it, unless that is an image or the like."""
    arrays = rows.as_given.inputs if rows else ()
    if any(array.ndim > 2 for array in arrays):
        return []
    values = (x for array in arrays for x in np.ravel(array[place]).tolist())
    return [x.decode(errors="replace") if isinstance(x, bytes) else x for x in values]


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


def shown_values(run: Run, values: list[Any]) -> dict[str, Any]:
    """A row's `texts` to quote, and its first `cells`."""
    quoted = _prose(values)
    cells = [(name, x) for name, x in named_values(run, values).items() if x not in quoted]
    return {
        "texts": [x[:_CHARACTERS] + "…" * (len(x) > _CHARACTERS) for x in quoted[:_CELLS]],
        "cells": {name: _cell_text(value) for name, value in cells[:_CELLS]},
    }


def _cell_text(value: Any) -> str:
    return f"{value:.7g}" if isinstance(value, Real) else str(value)[:80]
