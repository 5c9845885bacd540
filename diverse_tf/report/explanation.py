"""Explain test rows as plain values, and draw the explanation of one row."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.tables import records
from diverse_tf.report import cases
from diverse_tf.report.page_figures import pictures
from diverse_tf.report.templating import template
from diverse_tf.report.words.explanation import explanation_words
from diverse_tf.report.words.rule import reference_name
from diverse_tf.runs.names import class_name, decision_name
from diverse_tf.runs.row_scores import score_columns
from diverse_tf.runs.run import Run, other_members
from diverse_tf.runs.validity import invalidating_caveats

_DRAWN_MEMBERS = 500
_AS_MEASURED = (
    *("flipping_member", "rank", "best_rank", "worst_rank"),
    *("flip_probability", "expected_change"),
)


def explanations(run: Run, rows: np.ndarray) -> list[dict[str, Any]]:
    """Return a dict for each of the test `rows`: its decision, its score and how others differ.

    The row's features are added by `explanation_of`. Neither searches for a model that flips the
    decision.
    """
    annotations = run.annotations
    is_measured = other_members(run.summary) > 0
    decisions = cases.decisions_of(run, rows)
    labels = cases.labels_of(run, rows)
    columns = score_columns(run, rows)
    # For each row: the audited model's score, then the other models' lowest and highest.
    spans = cases.score_spans(run, rows).T.tolist()
    solved = run.exact_rows.reindex(rows).replace([-np.inf, np.inf], np.nan)  # JSON has no infinity
    exact = records(solved)
    return [
        {
            "id": next((ids[measures["row"]] for ids in annotations.ids.values()), None),
            "row": measures["row"],
            "groups": {
                name: groups[measures["row"]] for name, groups in annotations.groups.items()
            },
            "decision": decisions[place],
            "truth": labels and labels[place],
            "score": spans[place][0],
            "score_of": score_name(run, None if columns is None else columns[place]),
            "members": len(run.rashomon_set),
            "score_range": spans[place][1:] if cases.ranged_models(run) else None,
            "disagreement": measures.get("disagreement") if is_measured else None,
            **({"exact": exact[place]} if exact[place] else {}),
            **{name: measures.get(name) for name in _AS_MEASURED},
        }
        for place, measures in enumerate(records(run.measured_rows.iloc[rows]))
    ]


def explanation_of(run: Run, row: int) -> dict[str, Any]:
    """Return the explanation of one row, with its features and caveats but without its flip."""
    [facts] = explanations(run, np.array([row]))
    values = cases.own_values(run, row)
    features = cases.named_values(run, values) or {
        str(column): cell for column, cell in enumerate(values)
    }
    return facts | {
        "features": {name: _plain(value) for name, value in features.items()} or None,
        "caveats": invalidating_caveats(run),
    }


def plain_change(run: Run, change: Mapping[str, Any]) -> dict[str, Any]:
    """Return a change of features in a form that JSON can hold, with its decision's name."""
    values = {
        name: _plain(np.asarray(new_value).item()) for name, new_value in change["values"].items()
    }
    return {**change, "values": values, "decision": decision_name(run, change["to_class"])}


def score_name(run: Run, column: Any) -> str:
    """Name the score in `column` of the predictions. None stands for a regression's prediction."""
    if column is None:
        return "prediction"
    name = class_name(run.summary, column)
    return f"probability of {name if run.summary['classes'] is None else repr(name)}"


def explanation_view(run: Run, data: Mapping[str, Any]) -> str:
    """Render one row's explanation as HTML, with the models' scores along a line.

    `data` is `Explanation.data`. The template gets each position as a share of the line's length.
    """
    rows = np.array([data["row"]])
    kept = cases.kept_rows(run)
    score, *scores = (float(model_scores[0]) for model_scores in cases.scores_of(run, rows))
    task = run.rashomon_set.task
    threshold = _cut(run)
    ends = [score, *scores, *([] if threshold is None else [threshold])]
    # Probabilities run from 0 to 1. A regression's line spans its predictions and its threshold.
    low, high = (0, 1) if task.shape else (min(ends), max(ends))
    width = (high - low) or 1
    # A new case is stored by itself. A test row is taken from the stored test rows, if any.
    kept = run.rows.get("case") or (kept and kept.take(rows))
    images = pictures(kept.inputs) if kept else None
    return template("explanation.html").render(
        paragraphs=explanation_words(run, data),
        image=images and images[0],
        dots=[
            (other_score - low) / width
            for other_score in scores[:: 1 + len(scores) // _DRAWN_MEMBERS]
        ],
        own=(score - low) / width,
        cut=None if threshold is None else (threshold - low) / width,
        ends=(low, high),
        score_of=data["score_of"],
        yours=reference_name(run.summary),
    )


def _plain(value: Any) -> Any:
    """Return a value that JSON can hold: a float32 as it was written, and a date as its text."""
    if value is pd.NA or value is pd.NaT:
        return None
    if not isinstance(value, float):
        return value if isinstance(value, str | int | list | None) else str(value)
    if not math.isfinite(value):
        return None
    # Going through the text turns a widened float32, such as 0.10000000149, back into 0.1.
    return float(str(np.float32(value))) if float(np.float32(value)) == value else value


def _cut(run: Run) -> float | None:
    """Return the score at which the decision changes, or None if there is no one such score.

    There is none if some model decides by a rule of its own, which `own_decisions` then records.
    """
    if run.rashomon_set.own_decisions is not None:
        return None
    task = run.rashomon_set.task
    cuts_at_half = (
        task.shape and (task.is_binary or run.summary["by_label"]) and task.top_share is None
    )
    if task.threshold is not None:
        return task.threshold
    return 0.5 if cuts_at_half else None
