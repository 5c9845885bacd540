"""Build the page's table of cases: its cells, each row's details, and its sorts and filters."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.analysis.curves import most_contested
from diverse_tf.analysis.reference_metrics import wrong_rows
from diverse_tf.data.splits import Split
from diverse_tf.report import cases
from diverse_tf.report.case_index import Coded, Index
from diverse_tf.report.explanation import score_name
from diverse_tf.report.page_figures import images_of, pictures
from diverse_tf.report.referral import add_referral
from diverse_tf.report.words.forecast import forecast_cause
from diverse_tf.report.words.headlines import other_model
from diverse_tf.report.words.reasons import chance_text, effect_text, score_text
from diverse_tf.report.words.rule import quantity, reference_name
from diverse_tf.runs.row_scores import score_columns
from diverse_tf.runs.run import Run, other_members

_INDEXED_ROWS = 200_000
_STATIC_ROWS = 20  # for a reader without scripts
_IMAGES, _IMAGE_BYTES = 500, 3_000_000
_CELLS = 20
_QUOTED_CHARACTERS = 400
_MOST_FILTERS = 12  # of one kind
_NO_CLEAR_REASON = "No reason is clear from this quick estimate. diverse explain makes a full one."

Columns = Iterator[tuple[str, Coded]]


def case_table(run: Run) -> dict[str, Any]:
    """Return the template's values for the table of cases, with the JSON index for its script."""
    rows = run.by_interest[:_INDEXED_ROWS]
    # The user's id column, if any. Without one, a row goes by its number.
    ids = next(iter(run.annotations.ids.values()), None)
    visible_columns = dict(_shown(run, rows))
    index = Index([ids[row] if ids else str(row) for row in rows.tolist()], {**visible_columns})
    feature_columns = dict(_values(run, rows))
    index.columns |= {
        f"value {number}": column for number, column in enumerate(feature_columns.values())
    }
    index.columns |= (
        dict(_pictures(run, rows)) | dict(_reasons(run, rows)) | dict(_dissents(run, rows))
    )
    index.about = {
        "heads": ["Id" if ids else "Row", *visible_columns],
        "values": [*feature_columns],
    }
    index.about |= {
        "sentences": _sentences(run, visible_columns),
        "sorts": [*_sorts(run, visible_columns, bool(ids))],
    }
    # `_filters` and `add_referral` add columns to the index, so they come before `as_json`.
    index.about["filters"] = [*_filters(run, rows, index)]
    referral = add_referral(run, rows, index)
    text, indexed_rows = index.as_json()
    static_cells = [
        [column.texts[column.codes[position]] for column in visible_columns.values()]
        for position in range(len(rows[:_STATIC_ROWS]))
    ]
    return {
        **index.about,
        "index": text,
        "indexed": indexed_rows,
        "ranged_models": cases.ranged_models(run),
        "left_out": run.summary["rows"]["test"] - indexed_rows,
        "with_reasons": len(run.page_reasons.get("rows", ())),
        "plain": [[row_id, *cells] for row_id, cells in zip(index.ids, static_cells, strict=False)],
        "referral": referral,
    }


def score_meaning(run: Run) -> str | None:
    """Say what the score is, for the table's legend. Return None for a regression."""
    task = run.rashomon_set.task
    if not task.shape:
        return None
    if task.is_binary:
        return score_name(run, 1)
    return f"probability of {'the most doubtful label' if len(run.by_label) else 'the decision'}"


def _shown(run: Run, rows: np.ndarray) -> Columns:
    """Yield the heading and cells of each visible column that applies to this run.

    `rows` are the numbers of the test rows, in the table's order. The "New" columns are those of
    the second model in a comparison of two versions.
    """
    task = run.rashomon_set.task
    measured = run.measured_rows.iloc[rows]
    as_score = partial(Coded.of_numbers, shown=partial(score_text, run))
    if groups := run.annotations.groups.values():
        yield (
            "Group",
            Coded.of([" · ".join(names[row] for names in groups) for row in rows.tolist()]),
        )
    if task.decides:
        decisions = run.rashomon_set.reference_decisions[rows]
        yield "Decision", Coded.of(cases.decision_names(run, decisions))
    if run.other_version is not None:
        yield "New decision", Coded.of(cases.decision_names(run, run.other_version[rows]))
    if labels := cases.labels_of(run, rows):
        yield "Label", Coded.of(labels)
    scores, lowest, highest = cases.score_spans(run, rows)
    # A regression's prediction is a single number, so its `shape` is empty.
    yield "Score" if task.shape else "Prediction", as_score(scores)
    if run.other_predictions is not None:
        columns = score_columns(run, rows)
        cells = (rows,) if columns is None else (rows, columns)
        yield "New score", as_score(run.other_predictions[cells])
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
    """Return the sentences of a row's details, each as [prefix, column, suffix].

    A sentence is left out for a row that has nothing in that column.
    """
    reference = reference_name(run.summary)
    new_version = (run.summary["changes"] or {}).get("to")
    score = "score" if "Score" in shown else "prediction"
    members = f"{len(run.rashomon_set):,} {other_model(run)}s"
    parts = {
        "Decision": (f"{reference[0].upper()}{reference[1:]} decides “", "”. "),
        "Score": (f"Its {score_meaning(run)} is ", ". "),
        "Prediction": ("The prediction is ", ". "),
        "New decision": (f"{new_version!r} decides “", "”. "),
        "New score": ("Its score is ", ". "),
        "Label": ("The label is “", "”. "),
        "Chance of change": (
            f"The chance that {forecast_cause(run)} changes the decision is ",
            ". ",
        ),
        "Expected change": (f"Expect {forecast_cause(run)} to move it by ", ". "),
        "Lowest": (f"Among {cases.ranged_models(run)}, the {score} runs from ", " "),
        "Highest": ("to ", ". "),
        "Models against": (f"Of the {members}, ", " decide otherwise. "),
    }
    sentences = [
        [prefix, name, suffix] for name, (prefix, suffix) in parts.items() if name in shown
    ]
    return [*sentences, ["Those against: ", "against", ". "]]


def _sorts(run: Run, shown: dict[str, Coded], has_ids: bool) -> Iterator[list[Any]]:
    """Yield [name, column, direction] for each sort, where 1 puts the lowest first.

    The first sort is the order of the index itself.
    """
    if run.other_version is not None:
        first = "Changed first"
        if run.other_predictions is not None:
            first += ", by the difference"
    else:
        first = "Most changed by retraining first" if run.retrained else "Most contested first"
    yield [first, None, 0]
    if run.retrained and "Models against" in shown:
        yield ["Most contested first", "Models against", -1]
    yield ["By id" if has_ids else "By row", None, 1]
    score = "Score" if "Score" in shown else "Prediction"
    yield from (
        [f"{end} {score.lower()} first", score, direction]
        for end, direction in (("Highest", -1), ("Lowest", 1))
    )


def _filters(run: Run, rows: np.ndarray, index: Index) -> Iterator[list[Any]]:
    """Yield [name, column, text to match] for each filter, and add its column to `index`.

    A facet gives each test row a text, such as "Wrong" or "Right". Each of its commonest texts
    becomes a filter, unless it would match every row.
    """
    rashomon_set = run.rashomon_set
    annotations = run.annotations
    facets: list[Any] = []
    if run.other_version is not None:
        before, after = (
            np.array(cases.decision_names(run, decisions), object)
            for decisions in (rashomon_set.reference_decisions, run.other_version)
        )
        facets.append(np.where(before != after, "Changed", "Not changed"))
        facets.append(np.where(before != after, before + " → " + after, None))
    elif "disagreement" in run.measured_rows:
        facets.append(np.where(run.measured_rows["disagreement"] > 0, "Contested", "Not contested"))
    if (wrong := wrong_rows(rashomon_set)) is not None:
        facets.append(np.where(wrong, "Wrong", "Right"))
    if rashomon_set.task.decides:
        facets.append(
            [
                f"Decided as {name}"
                for name in cases.decision_names(run, rashomon_set.reference_decisions)
            ]
        )
    facets += [
        f"{name}: " + groups.astype(str)
        for name, groups in annotations.grouped(annotations.groups).items()
    ]
    for number, facet in enumerate(facets):
        coded = Coded.of(np.asarray(facet, object)[rows].tolist(), 200)
        column = f"filter {number}"
        index.columns[column] = coded
        # Count the rows with each text. The shift by 1 leaves out the code -1, for no text.
        counts = np.bincount(coded.codes + 1)[1:]
        for code in np.sort(np.argsort(-counts, kind="stable")[:_MOST_FILTERS]):
            if counts[code] < len(rows):
                yield [coded.texts[code], column, coded.texts[code]]


def _kept(run: Run, rows: np.ndarray) -> tuple[np.ndarray, Split | None]:
    """Return the positions in `rows` of the rows whose features the run kept, and those rows.

    A run stores either all its test rows, in their original order, or only the most contested ones
    as "examples", which are in the order of the returned positions.
    """
    if (test_rows := cases.kept_rows(run)) is not None:
        return np.arange(len(rows)), test_rows
    examples = cases.kept_rows(run, "examples")
    rashomon_set = run.rashomon_set
    if not examples:
        return np.zeros(0, int), None
    # The examples are stored without their row numbers, so repeat the choice that made them.
    order = most_contested(run.measured_rows if run.summary["forecast"] else rashomon_set.samples)
    return np.array([np.argmax(rows == row) for row in order[: len(examples)]], int), examples


def _spread(count: int, places: np.ndarray, coded: Coded) -> Coded:
    """Return a column of `count` rows that has `coded` at `places`, and no text elsewhere."""
    codes = np.full(count, -1)
    codes[places] = coded.codes
    return Coded(coded.texts, codes)


def _values(run: Run, rows: np.ndarray) -> Columns:
    """Yield the feature columns by name, most important first. An unnamed text has the name ""."""
    places, kept = _kept(run, rows)
    if not kept or any(array.ndim > 2 for array in kept.as_given.inputs):
        return
    arrays = kept.as_given.inputs
    # All the test rows must be put in the table's order. The examples already match `places`.
    positions = rows if kept is cases.kept_rows(run) else np.arange(len(kept))
    flat = [(array, column) for array in arrays for column in range(array[:1].size)]
    # Naming the positions in `flat`, in place of values, gives each feature's position by name.
    named = cases.named_values(run, [*range(len(flat))]) or ({"": 0} if len(flat) == 1 else {})
    for name, place in [*named.items()][:_CELLS]:
        array, column = flat[place]
        cells = np.asarray(array).reshape(len(array), -1)[positions, column]
        if cells.dtype.kind in "biuf":
            coded = Coded.of_numbers(cells, cases.cell_text)
        else:
            texts = [
                cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
                for cell in cells
            ]
            coded = Coded.of(texts, _QUOTED_CHARACTERS)
        yield str(name), _spread(len(rows), places, coded)


def _pictures(run: Run, rows: np.ndarray) -> Columns:
    """Yield an "image" column of data URLs if the rows are images, and otherwise nothing.

    Only the first rows get one, up to `_IMAGES` images and `_IMAGE_BYTES` in all.
    """
    places, kept = _kept(run, rows)
    if kept and images_of(kept.take([0]).inputs) is not None:
        drawn_rows = kept.take(rows[:_IMAGES]) if kept is cases.kept_rows(run) else kept
        images = pictures(drawn_rows.inputs) or []
        images = images[: np.searchsorted(np.cumsum([*map(len, images)]), _IMAGE_BYTES)]
        yield (
            "image",
            _spread(len(rows), places[: len(images)], Coded(images, np.arange(len(images)))),
        )


def _reasons(run: Run, rows: np.ndarray) -> Columns:
    """Yield the columns "reason 0", "reason 1" and so on: each row's reasons, from the largest.

    A reason is a feature and its effect on the score, as in "age lowers it by 0.12". A last column
    marks the rows that were explained but have no clear reason.
    """
    if not (stored := run.page_reasons):
        return
    features, effects = stored["features"], stored["effects"]
    for place in range(features.shape[1]):
        has_reason = features[:, place] >= 0
        sizes = Coded.of_numbers(effects[has_reason, place], partial(effect_text, run))
        count = len(sizes.texts)
        # Pack the feature and the effect's text into one integer, to word each pair only once.
        codes, pairs = pd.factorize(features[has_reason, place] * count + sizes.codes)
        texts = [f"{stored['names'][pair // count]} {sizes.texts[pair % count]}" for pair in pairs]
        codes_by_row = np.full(run.summary["rows"]["test"], -1)
        codes_by_row[stored["rows"][has_reason]] = codes
        yield f"reason {place}", Coded(texts, codes_by_row[rows])
    is_unclear = np.isin(rows, stored["rows"][features[:, 0] < 0])
    # True - 1 is 0, the code of the only text. False - 1 is -1, for no text.
    yield "no reason", Coded([_NO_CLEAR_REASON], is_unclear - 1)


def _dissents(run: Run, rows: np.ndarray) -> Columns:
    """Yield the column "against": what the dissenting members decide, with their votes.

    A task with only two decisions has no such column, since the other decision is obvious.
    """
    task = run.rashomon_set.task
    if task.decides and not task.is_binary and other_members(run.summary):
        places = np.flatnonzero(run.rashomon_set.dissent.against[rows])
        texts = [
            ", ".join(f"{decision} ({votes:,})" for decision, votes in dissents.items())
            for dissents in cases.dissents_of(run, rows[places])
        ]
        yield "against", _spread(len(rows), places, Coded.of(texts, 200))
