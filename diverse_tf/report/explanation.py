"""Test rows explained: their facts as plain values, and one of them drawn."""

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
from diverse_tf.runs.run import Run, other_members
from diverse_tf.runs.validity import invalidating_caveats

_DRAWN_MEMBERS = 500
_AS_MEASURED = (
    *("flipping_member", "rank", "best_rank", "worst_rank"),
    *("flip_probability", "expected_change"),
)


def explanations(run: Run, rows: np.ndarray) -> list[dict[str, Any]]:
    """For each row, all but its features and its flip."""
    notes, is_measured = run.annotations, other_members(run.summary) > 0
    decisions, labels = cases.decisions_of(run, rows), cases.labels_of(run, rows)
    columns, spans = cases.score_columns(run, rows), cases.score_spans(run, rows).T.tolist()
    return [
        {
            "id": next((ids[line["row"]] for ids in notes.ids.values()), None),
            "row": line["row"],
            "groups": {name: groups[line["row"]] for name, groups in notes.groups.items()},
            "decision": decisions[place],
            "truth": labels and labels[place],
            "score": spans[place][0],
            "score_of": score_name(run, None if columns is None else columns[place]),
            "members": len(run.rashomon_set),
            "score_range": spans[place][1:] if cases.ranged_models(run) else None,
            "disagreement": line.get("disagreement") if is_measured else None,
            **{name: line.get(name) for name in _AS_MEASURED},
        }
        for place, line in enumerate(records(run.measured_rows.iloc[rows]))
    ]


def explanation_of(run: Run, row: int) -> dict[str, Any]:
    """All but the flip."""
    [facts], values = explanations(run, np.array([row])), cases.own_values(run, row)
    features = cases.named_values(run, values) or {str(k): x for k, x in enumerate(values)}
    return facts | {
        "features": {name: _plain(value) for name, value in features.items()} or None,
        "caveats": invalidating_caveats(run),
    }


def sides_of(run: Run, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the output that is its score, and 1 if a higher one is toward its decision."""
    found, outputs = run.rashomon_set, cases.score_columns(run, rows)
    outputs = np.zeros(len(rows), int) if outputs is None else outputs
    if not found.task.decides:
        return outputs, np.ones(len(rows))
    decisions = found.reference_decisions[rows]
    if decisions.ndim > 1:
        decisions = decisions[np.arange(len(rows)), outputs]
    elif not found.task.is_binary:
        return outputs, np.ones(len(rows))
    return outputs, np.where(decisions, 1.0, -1.0)


def plain_change(run: Run, change: Mapping[str, Any]) -> dict[str, Any]:
    """Ready for JSON."""
    values = {name: _plain(np.asarray(own).item()) for name, own in change["values"].items()}
    return {**change, "values": values, "decision": decision_name(run, change["to_class"])}


def score_name(run: Run, column: Any) -> str:
    if column is None:
        return "prediction"
    name = class_name(run.summary, column)
    return f"probability of {name if run.summary['classes'] is None else repr(name)}"


def explanation_view(run: Run, data: Mapping[str, Any]) -> str:
    rows, kept = np.array([data["row"]]), cases.kept_rows(run)
    score, *scores = (float(own[0]) for own in cases.scores_of(run, rows))
    task, cut = run.rashomon_set.task, _cut(run)
    ends = [score, *scores, *([] if cut is None else [cut])]
    low, high = (0, 1) if task.shape else (min(ends), max(ends))
    width = (high - low) or 1
    kept = run.rows.get("case") or (kept and kept.take(rows))
    images = pictures(kept.inputs) if kept else None
    return template("explanation.html").render(
        paragraphs=explanation_words(run, data),
        image=images and images[0],
        dots=[(own - low) / width for own in scores[:: 1 + len(scores) // _DRAWN_MEMBERS]],
        own=(score - low) / width,
        cut=None if cut is None else (cut - low) / width,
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
    return float(str(np.float32(value))) if float(np.float32(value)) == value else value


def _cut(run: Run) -> float | None:
    """Where the score changes the decision, if it alone does."""
    if run.rashomon_set.own_decisions is not None:
        return None
    task = run.rashomon_set.task
    is_even = task.shape and (task.is_binary or run.summary["by_label"]) and task.top_share is None
    return task.threshold if task.threshold is not None else 0.5 if is_even else None
