"""One test row: its facts as plain values, and drawn."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from diverse_tf.data.splits import Split
from diverse_tf.data.tables import records
from diverse_tf.report.cases import cases, named_values, values_of
from diverse_tf.report.explanation_words import explanation_words
from diverse_tf.report.rule_words import class_name
from diverse_tf.report.templating import template
from diverse_tf.report.words import reference_name
from diverse_tf.runs.limits import INVALIDATING
from diverse_tf.runs.run import Run, other_members
from diverse_tf.sets.spill import each

_DRAWN_MEMBERS = 500
_FORECAST = ("flip_probability", "expected_change")


def explanation_of(run: Run, row: int) -> dict[str, Any]:
    """All but the flip."""
    found, notes, kept = run.rashomon_set, run.annotations, _kept(run, row)
    case, [line] = case_of(run, row), records(run.samples.iloc[[row]])
    [own] = records(found.samples.iloc[[row]])  # where no column of the user's stands beside
    meaning, (score, *scores) = _scores(run, row)
    values, is_measured = values_of(kept, 0), other_members(run.summary) > 0
    features = named_values(run, values) or {str(k): value for k, value in enumerate(values)}
    return {
        "id": next((ids[row] for ids in notes.ids.values()), None),
        "row": row,
        "groups": {name: groups[row] for name, groups in notes.groups.items()},
        "features": {name: _plain(value) for name, value in features.items()} or None,
        "decision": case["said"],
        "truth": case["truth"],
        "score": score,
        "score_of": meaning,
        "members": len(found),
        "score_range": [min(scores), max(scores)] if is_measured else None,
        "disagreement": own.get("disagreement") if is_measured else None,
        **{name: own.get(name) for name in ("flipping_member", "rank", "best_rank", "worst_rank")},
        **{k: line.get(k) if run.summary["forecast"] else None for k in _FORECAST},
        "caveats": [c for c in run.summary["caveats"] if c["code"] in INVALIDATING],
    }


def explanation_view(run: Run, data: Mapping[str, Any]) -> str:
    found, row = run.rashomon_set, data["row"]
    _, (score, *scores) = _scores(run, row)
    task, cut = found.task, _cut(run)
    ends = [score, *scores, *([] if cut is None else [cut])]
    low, high = (0, 1) if task.shape else (min(ends), max(ends))
    width = (high - low) or 1
    case = case_of(run, row)
    return template("explanation.html").render(
        paragraphs=explanation_words(run, case, data),
        image=case["image"],
        dots=[(own - low) / width for own in scores[:: 1 + len(scores) // _DRAWN_MEMBERS]],
        own=(score - low) / width,
        cut=None if cut is None else (cut - low) / width,
        ends=(low, high),
        score_of=data["score_of"],
        yours=reference_name(run.summary),
    )


def case_of(run: Run, row: int) -> dict[str, Any]:
    return cases(run, [row], _kept(run, row))[0]


def _kept(run: Run, row: int) -> Split | None:
    """A comparison of predictions has no features."""
    rows = run.rows.get("test_rows")
    return (
        None
        if rows is None or run.summary["source"] in ("predictions", "set")
        else rows.take([row])
    )


def _plain(value: Any) -> Any:
    """A float32 as it was written, and no NaN."""
    if not isinstance(value, float):
        return value
    if not math.isfinite(value):
        return None
    return float(str(np.float32(value))) if float(np.float32(value)) == value else value


def _column(run: Run, row: int) -> int:
    """Of the predictions: class 1 of two, the decided one of more, or the most doubtful label."""
    found = run.rashomon_set
    if found.task.is_binary:
        return 1
    if (decisions := found._reference_decisions).ndim == 1:
        return int(decisions[row])
    margins = found.task.margins(found.reference[[row]], decisions[[row]])[0]
    against = np.abs(len(found) * decisions[row] - found.votes()[row])
    return int(np.lexsort([margins, -against])[0])


def _scores(run: Run, row: int) -> tuple[str, list[float]]:
    """What the score is, and the reference's and then each member's."""
    found, meaning = run.rashomon_set, "prediction"
    place: tuple[int, ...] = (row,)
    if found.task.shape:
        column = _column(run, row)
        name = class_name(run.summary, column)
        meaning = f"probability of {name if run.summary['classes'] is None else repr(name)}"
        place = row, column
    members = (own[place] for own in each(found.predictions))
    return meaning, [float(score) for score in (found.reference[place], *members)]


def _cut(run: Run) -> float | None:
    """Where the score changes the decision, if it alone does."""
    task = run.rashomon_set.task
    is_even = task.shape and (task.is_binary or run.summary["by_label"]) and task.top_share is None
    return task.threshold if task.threshold is not None else 0.5 if is_even else None
