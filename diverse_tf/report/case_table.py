"""The page's table of cases: what each row shows and opens to, and how they sort and filter."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.curves import most_contested
from diverse_tf.analysis.yardsticks import wrong_rows
from diverse_tf.data.splits import Split
from diverse_tf.report import cases
from diverse_tf.report.case_index import Coded, Index
from diverse_tf.report.explanation import score_name
from diverse_tf.report.page_figures import images_of, pictures
from diverse_tf.report.referral import add_referral
from diverse_tf.report.words.forecast import what_changes
from diverse_tf.report.words.headlines import other_model
from diverse_tf.report.words.reasons import chance_text, effect_text, score_text
from diverse_tf.report.words.rule import quantity, reference_name
from diverse_tf.runs.run import Run, other_members

_INDEXED_ROWS = 200_000
_PLAIN_ROWS = 20  # for a reader without scripts
_IMAGES, _IMAGE_BYTES = 500, 3_000_000
_CELLS = 20
_QUOTED_CHARACTERS = 400
_MOST_FILTERS = 12  # of one kind
_NO_CLEAR_REASON = "No reason is clear from this quick estimate. diverse explain makes a full one."

Columns = Iterator[tuple[str, Coded]]


def case_table(run: Run) -> dict[str, Any]:
    rows, ids = run.by_interest[:_INDEXED_ROWS], next(iter(run.annotations.ids.values()), None)
    shown = dict(_shown(run, rows))
    index = Index([ids[row] if ids else str(row) for row in rows.tolist()], {**shown})
    values = dict(_values(run, rows))
    index.columns |= {f"value {at}": own for at, own in enumerate(values.values())}
    index.columns |= (
        dict(_pictures(run, rows)) | dict(_reasons(run, rows)) | dict(_dissents(run, rows))
    )
    index.about = {"heads": ["Id" if ids else "Row", *shown], "values": [*values]}
    index.about |= {"sentences": _sentences(run, shown), "sorts": [*_sorts(run, shown, bool(ids))]}
    index.about["filters"] = [*_filters(run, rows, index)]
    referral = add_referral(run, rows, index)
    text, count = index.as_json()
    firsts = [
        [own.texts[own.codes[k]] for own in shown.values()] for k in range(len(rows[:_PLAIN_ROWS]))
    ]
    return {
        **index.about,
        "index": text,
        "indexed": count,
        "ranged_models": cases.ranged_models(run),
        "left_out": run.summary["rows"]["test"] - count,
        "with_reasons": len(run.page_reasons.get("rows", ())),
        "plain": [[own, *cells] for own, cells in zip(index.ids, firsts, strict=False)],
        "referral": referral,
    }


def score_meaning(run: Run) -> str | None:
    """For the table's key."""
    task = run.rashomon_set.task
    if not task.shape:
        return None
    if task.is_binary:
        return score_name(run, 1)
    return f"probability of {'the most doubtful label' if len(run.by_label) else 'the decision'}"


def _shown(run: Run, rows: np.ndarray) -> Columns:
    task, measured = run.rashomon_set.task, run.measured_rows.iloc[rows]
    as_score = partial(Coded.of_numbers, shown=partial(score_text, run))
    if groups := run.annotations.groups.values():
        yield "Group", Coded.of([" · ".join(own[row] for own in groups) for row in rows.tolist()])
    if task.decides:
        decisions = run.rashomon_set.reference_decisions[rows]
        yield "Decision", Coded.of(cases.decision_names(run, decisions))
    if run.other_version is not None:
        yield "New decision", Coded.of(cases.decision_names(run, run.other_version[rows]))
    if labels := cases.labels_of(run, rows):
        yield "Label", Coded.of(labels)
    own, lowest, highest = cases.score_spans(run, rows)
    yield "Score" if task.shape else "Prediction", as_score(own)
    if run.other_predictions is not None:
        columns = cases.score_columns(run, rows)
        yield (
            "New score",
            as_score(run.other_predictions[(rows,) if columns is None else (rows, columns)]),
        )
    if "flip_probability" in measured:
        yield "Chance of change", Coded.of_numbers(measured["flip_probability"], chance_text)
    if "expected_change" in measured:
        yield "Expected change", Coded.of_numbers(measured["expected_change"], quantity)
    if cases.ranged_models(run) and run.other_version is None:
        yield "Lowest", as_score(lowest)
        yield "Highest", as_score(highest)
        if task.decides and other_members(run.summary):
            yield "Models against", Coded.of_numbers(measured["disagreement"], "{:.1%}".format)


def _sentences(run: Run, shown: dict[str, Coded]) -> list[list[str]]:
    """Each is a column between two texts. One is left out for a row that has nothing there."""
    yours, new = reference_name(run.summary), (run.summary["changes"] or {}).get("to")
    score = "score" if "Score" in shown else "prediction"
    members = f"{len(run.rashomon_set):,} {other_model(run)}s"
    parts = {
        "Decision": (f"{yours[0].upper()}{yours[1:]} decides “", "”. "),
        "Score": (f"Its {score_meaning(run)} is ", ". "),
        "Prediction": ("The prediction is ", ". "),
        "New decision": (f"{new!r} decides “", "”. "),
        "New score": ("Its score is ", ". "),
        "Label": ("The label is “", "”. "),
        "Chance of change": (f"The chance that {what_changes(run)} changes the decision is ", ". "),
        "Expected change": (f"Expect {what_changes(run)} to move it by ", ". "),
        "Lowest": (f"Among {cases.ranged_models(run)}, the {score} runs from ", " "),
        "Highest": ("to ", ". "),
        "Models against": (f"Of the {members}, ", " decide otherwise. "),
    }
    said = [[ahead, name, after] for name, (ahead, after) in parts.items() if name in shown]
    return [*said, ["Those against: ", "against", ". "]]


def _sorts(run: Run, shown: dict[str, Coded], has_ids: bool) -> Iterator[list[Any]]:
    """Each is its name, its column, and 1 to put the lowest first. The first is the index's own."""
    if run.other_version is not None:
        first = "Changed first" + ", by the difference" * (run.other_predictions is not None)
    else:
        first = "Most changed by retraining first" if run.retrained else "Most contested first"
    yield [first, None, 0]
    if run.retrained and "Models against" in shown:
        yield ["Most contested first", "Models against", -1]
    yield ["By id" if has_ids else "By row", None, 1]
    score = "Score" if "Score" in shown else "Prediction"
    yield from (
        [f"{end} {score.lower()} first", score, way]
        for end, way in (("Highest", -1), ("Lowest", 1))
    )


def _filters(run: Run, rows: np.ndarray, index: Index) -> Iterator[list[Any]]:
    """Each is its name, its column and its text there. It adds the columns."""
    found, notes, kinds = run.rashomon_set, run.annotations, list[Any]()
    if run.other_version is not None:
        before, after = (
            np.array(cases.decision_names(run, own), object)
            for own in (found.reference_decisions, run.other_version)
        )
        kinds.append(np.where(before != after, "Changed", "Not changed"))
        kinds.append(np.where(before != after, before + " → " + after, None))
    elif "disagreement" in run.measured_rows:
        kinds.append(np.where(run.measured_rows["disagreement"] > 0, "Contested", "Not contested"))
    if (wrong := wrong_rows(found)) is not None:
        kinds.append(np.where(wrong, "Wrong", "Right"))
    if found.task.decides:
        kinds.append(
            [f"Decided as {own}" for own in cases.decision_names(run, found.reference_decisions)]
        )
    kinds += [f"{name}: " + own.astype(str) for name, own in notes.grouped(notes.groups).items()]
    for number, kind in enumerate(kinds):
        coded = index.columns[column := f"filter {number}"] = Coded.of(
            np.asarray(kind, object)[rows].tolist(), 200
        )
        counts = np.bincount(coded.codes + 1)[1:]
        for code in np.sort(np.argsort(-counts, kind="stable")[:_MOST_FILTERS]):
            if counts[code] < len(rows):
                yield [coded.texts[code], column, coded.texts[code]]


def _kept(run: Run, rows: np.ndarray) -> tuple[np.ndarray, Split | None]:
    """The places among the `rows` of those that the run has kept, and those rows."""
    if (every := cases.kept_rows(run)) is not None:
        return np.arange(len(rows)), every
    few, found = cases.kept_rows(run, "examples"), run.rashomon_set
    if not few:
        return np.zeros(0, int), None
    order = most_contested(run.measured_rows if run.summary["forecast"] else found.samples)
    return np.array([np.argmax(rows == own) for own in order[: len(few)]], int), few


def _spread(count: int, places: np.ndarray, coded: Coded) -> Coded:
    codes = np.full(count, -1)
    codes[places] = coded.codes
    return Coded(coded.texts, codes)


def _values(run: Run, rows: np.ndarray) -> Columns:
    """By name, those that matter most first. A text without a name has an empty one."""
    places, kept = _kept(run, rows)
    if not kept or any(array.ndim > 2 for array in kept.as_given.inputs):
        return
    arrays, at = (
        kept.as_given.inputs,
        rows if kept is cases.kept_rows(run) else np.arange(len(kept)),
    )
    flat = [(array, column) for array in arrays for column in range(array[:1].size)]
    named = cases.named_values(run, [*range(len(flat))]) or ({"": 0} if len(flat) == 1 else {})
    for name, place in [*named.items()][:_CELLS]:
        array, column = flat[place]
        own = np.asarray(array).reshape(len(array), -1)[at, column]
        if own.dtype.kind in "biuf":
            coded = Coded.of_numbers(own, cases.cell_text)
        else:
            texts = [k.decode(errors="replace") if isinstance(k, bytes) else str(k) for k in own]
            coded = Coded.of(texts, _QUOTED_CHARACTERS)
        yield str(name), _spread(len(rows), places, coded)


def _pictures(run: Run, rows: np.ndarray) -> Columns:
    places, kept = _kept(run, rows)
    if kept and images_of(kept.take([0]).inputs) is not None:
        few = kept.take(rows[:_IMAGES]) if kept is cases.kept_rows(run) else kept
        made = pictures(few.inputs) or []
        made = made[: np.searchsorted(np.cumsum([*map(len, made)]), _IMAGE_BYTES)]
        yield "image", _spread(len(rows), places[: len(made)], Coded(made, np.arange(len(made))))


def _reasons(run: Run, rows: np.ndarray) -> Columns:
    """Yield each row's reasons, from the largest. A row with none that is clear says so."""
    if not (stored := run.page_reasons):
        return
    features, effects = stored["features"], stored["effects"]
    for place in range(features.shape[1]):
        is_given = features[:, place] >= 0
        sizes = Coded.of_numbers(effects[is_given, place], partial(effect_text, run))
        count = len(sizes.texts)
        codes, pairs = pd.factorize(features[is_given, place] * count + sizes.codes)
        texts = [f"{stored['names'][pair // count]} {sizes.texts[pair % count]}" for pair in pairs]
        every = np.full(run.summary["rows"]["test"], -1)
        every[stored["rows"][is_given]] = codes
        yield f"reason {place}", Coded(texts, every[rows])
    is_unclear = np.isin(rows, stored["rows"][features[:, 0] < 0])
    yield "no reason", Coded([_NO_CLEAR_REASON], is_unclear - 1)


def _dissents(run: Run, rows: np.ndarray) -> Columns:
    task = run.rashomon_set.task
    if task.decides and not task.is_binary and other_members(run.summary):
        places = np.flatnonzero(run.rashomon_set.dissent.against[rows])
        texts = [
            ", ".join(f"{k} ({n:,})" for k, n in own.items())
            for own in cases.dissents_of(run, rows[places])
        ]
        yield "against", _spread(len(rows), places, Coded.of(texts, 200))
