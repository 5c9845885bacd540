"""Make what a row of the table of cases opens to: its values, picture, reasons and dissents."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from diverse_tf.analysis.curves import most_contested
from diverse_tf.data.splits import Split
from diverse_tf.report import cases
from diverse_tf.report.case_columns import has_ranges
from diverse_tf.report.case_index import Coded
from diverse_tf.report.page_figures import images_of, pictures
from diverse_tf.report.words.reasons import effect_text
from diverse_tf.runs.run import Run, other_members

_IMAGES, _IMAGE_BYTES = 500, 3_000_000
_CELLS = 20
_SAMPLED_TEXTS = 200
_NO_CLEAR_REASON = "No reason stands out in this quick estimate. diverse explain makes a full one."

Columns = Iterator[tuple[str, Coded]]


class Feature(NamedTuple):
    """Hold a column that the model reads. Free text is quoted whole, and can be searched."""

    name: str
    cells: Coded
    is_text: bool


def features_of(run: Run, rows: np.ndarray) -> Iterator[Feature]:
    """Yield the most important features of these test `rows`, and every one that is free text."""
    places, kept = _kept(run, rows)
    if not kept or any(array.ndim > 2 for array in kept.as_given.inputs):
        return
    arrays = [np.asarray(array).reshape(len(array), -1) for array in kept.as_given.inputs]
    # All the test rows must be put in the table's order. The examples already match `places`.
    positions = rows if kept is cases.kept_rows(run) else np.arange(len(kept))
    flat = [values for array in arrays for values in array.T]
    # Naming the positions in `flat`, in place of values, gives each feature's position by name.
    named = cases.named_values(run, [*range(len(flat))])
    named = named or ({"Input": 0} if len(flat) == 1 else {})
    for number, (name, place) in enumerate(named.items()):
        is_text = _is_text(flat[place], is_alone=len(flat) == 1)
        if is_text or number < _CELLS:
            cells = _cells(flat[place][positions]).spread(places, len(rows))
            yield Feature(str(name), cells, is_text)


def pictures_of(run: Run, rows: np.ndarray) -> Coded | None:
    """Return a column of data URLs if the rows are images.

    Only the first rows get one, up to `_IMAGES` images and `_IMAGE_BYTES` in all.
    """
    places, kept = _kept(run, rows)
    if not kept or images_of(kept.take([0]).inputs) is None:
        return None
    drawn_rows = kept.take(rows[:_IMAGES]) if kept is cases.kept_rows(run) else kept
    images = pictures(drawn_rows.inputs) or []
    images = images[: np.searchsorted(np.cumsum([*map(len, images)]), _IMAGE_BYTES)]
    return Coded(images, np.arange(len(images))).spread(places[: len(images)], len(rows))


def reason_columns(run: Run, rows: np.ndarray) -> Columns:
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


def dissent_columns(run: Run, rows: np.ndarray) -> Columns:
    """Yield the column "dissents": what the dissenting members decide, with their votes.

    A task with only two decisions has no such column, since the other decision is obvious.
    """
    task = run.rashomon_set.task
    if task.decides and not task.is_binary and other_members(run.summary) and has_ranges(run):
        places = np.flatnonzero(run.rashomon_set.dissent.against[rows])
        texts = [
            ", ".join(f"{decision} ({votes:,})" for decision, votes in dissents.items())
            for dissents in cases.dissents_of(run, rows[places])
        ]
        yield "dissents", Coded.of(texts).spread(places, len(rows))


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


def _is_text(values: np.ndarray, is_alone: bool) -> bool:
    """Return whether a feature is free text: mostly prose, and not a few long categories."""
    if values.dtype.kind in "biuf":
        return False
    sample = [*map(cases.decoded, values[:_SAMPLED_TEXTS].tolist())]
    texts = [cell for cell in sample if isinstance(cell, str) and cell]
    prose = {text for text in texts if cases.is_prose(text)}
    return bool(texts) and (is_alone or len(prose) > len(texts) / 4)


def _cells(values: np.ndarray) -> Coded:
    if values.dtype.kind in "biuf":
        return Coded.of_numbers(values, cases.cell_text)
    if pd.api.types.infer_dtype(values, skipna=False) == "string":
        return Coded.of(values)
    return Coded.of([str(cases.decoded(cell)) for cell in values.tolist()])
