"""Make the filters and sorts of the table of cases. `links.to_cases` sets them by their names."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from diverse_tf.analysis.reference_metrics import wrong_rows
from diverse_tf.report.case_columns import (
    AGREEMENT,
    Column,
    decision_cells,
    has_ranges,
    is_a_pair,
    score_word,
)
from diverse_tf.report.case_index import Coded
from diverse_tf.report.case_versions import Versions, versions_of
from diverse_tf.report.links import Place, control_value, group_columns
from diverse_tf.report.words.headlines import other_model
from diverse_tf.runs.names import decision_name
from diverse_tf.runs.run import Run, other_members
from diverse_tf.tasks.task import differing

PLACES: dict[Place, str] = {
    "by luck": "On the list by luck",
    "could get in": "Off the list, but could get in",
    "firmly on": "On the list under every model",
    "firmly off": "Off the list under every model",
}

POSSIBLE, LIKELY = 0.1, 0.5  # chances of change

_MOST_COMBINATIONS = 100  # of several labels


class Option(NamedTuple):
    """An option keeps the rows whose text is its `value`, or one of those that it `includes`."""

    value: str
    label: str
    includes: tuple[str, ...] = ()


class Filter(NamedTuple):
    """A filter has a text for each test row, and options that choose among those.

    With `is_downloaded`, those texts are a column of the download.
    """

    name: str
    label: str
    cells: Coded
    options: list[Option]
    is_downloaded: bool = False


class Sort(NamedTuple):
    """A sort orders by a column, or else by id. A `direction` of 0 keeps the table's own order."""

    value: str
    label: str
    column: str | None
    direction: int


def filters_of(run: Run) -> Iterator[Filter]:
    """Yield the filters that apply to this run."""
    rashomon_set = run.rashomon_set
    task = rashomon_set.task
    measured = run.measured_rows
    if (versions := versions_of(run)) and (change := _change(run, versions)):
        yield change
    if (places := list_places(run)) is not None:
        options = [Option(*place) for place in PLACES.items()]
        yield Filter("place", "Place", Coded.of(places), options, is_downloaded=True)
    for number, (name, codes, groups) in enumerate(group_columns(run)):
        options = [Option(group, group) for group in groups]
        yield Filter(f"group {number}", name, Coded(groups, codes), options, is_downloaded=True)
    if not task.decides:
        return
    age = "" if not versions else "new " if versions.is_about_new else "old "
    yield _decision(run, f"{age}decision".capitalize())
    if (wrong := wrong_rows(rashomon_set)) is not None:
        yield _yes_or_no("wrong", f"The {age}decision is", wrong, "Wrong", "Right")
    if other_members(run.summary) and has_ranges(run):
        agree, disagree = AGREEMENT
        label = f"{other_model(run).capitalize()}s"
        yield _yes_or_no("contested", label, run.is_contested, disagree, agree)
    if "flip_probability" in measured:
        bands = np.digitize(measured["flip_probability"], [POSSIBLE, LIKELY])
        options = [
            Option("likely", f"{LIKELY:.0%} or more"),
            Option("possible", f"{POSSIBLE:.0%} or more", ("likely",)),
            Option("unlikely", f"Under {POSSIBLE:.0%}"),
        ]
        cells = Coded(["unlikely", "possible", "likely"], bands)
        yield Filter("chance", "Chance of change", cells, options)


def list_places(run: Run) -> np.ndarray | None:
    """Return each test row's `Place` under top k, or None without a list or other models.

    A row is on the list by luck if some retraining or equally good model leaves it off.
    """
    measured = run.measured_rows
    if "rank" not in measured or not has_ranges(run):
        return None
    length = run.summary["selection"]["selected"]
    on_the_list = np.where(measured["worst_rank"] > length, "by luck", "firmly on")
    off_the_list = np.where(measured["best_rank"] <= length, "could get in", "firmly off")
    return np.where(measured["rank"] <= length, on_the_list, off_the_list)


def sorts_of(run: Run, columns: Mapping[str, Column], id_word: str) -> list[Sort]:
    """Return the sorts that apply. The first is the table's own order, `Run.by_interest`."""
    word = score_word(run)
    score = "score" if "score" in columns else "new score"
    sorts = []
    if is_a_pair(run):
        sorts.append(Sort("change", "Largest change first", None, 0))
    elif run.retrained:
        sorts.append(Sort("", "Most changed by retraining first", None, 0))
    elif "agreement" in columns:
        sorts.append(Sort("contested", "Most disagreement first", None, 0))
    by_column = [
        Sort("change", "Largest change from old to new first", "difference", -1),
        Sort("contested", "Most disagreement first", "against", -1),
        Sort("range", "Widest range first", "range", -1),
        Sort("rank", "By rank", "rank", 1),
        Sort("highest", f"Highest {word} first", score, -1),
        Sort("lowest", f"Lowest {word} first", score, 1),
    ]
    sorts += [sort for sort in by_column if sort.column in columns]
    return [*sorts, Sort("id", f"By {id_word}", None, 1)]


def _yes_or_no(name: str, label: str, holds: np.ndarray, yes: str, no: str) -> Filter:
    values = [control_value(False), control_value(True)]
    options = [Option(values[1], yes), Option(values[0], no)]
    return Filter(name, label, Coded(values, holds.astype(int)), options)


def _decision(run: Run, label: str) -> Filter:
    """Return the filter by class, or with several labels by their commonest combinations."""
    decisions = run.rashomon_set.reference_decisions
    if decisions.ndim > 1:
        cells = decision_cells(run, decisions)
        commonest = np.argsort(-np.bincount(cells.codes), kind="stable")[:_MOST_COMBINATIONS]
        options = [Option(cells.texts[code], cells.texts[code]) for code in commonest]
        return Filter("decision", label, cells, options)
    numbers = [0, 1] if run.rashomon_set.task.is_binary else np.unique(decisions).tolist()
    options = [Option(str(number), decision_name(run, number)) for number in numbers]
    return Filter("decision", label, Coded.of_numbers(decisions, str), options)


def _change(run: Run, versions: Versions) -> Filter | None:
    """Return the filter by what the new version changes: the decision, or else the prediction."""
    task = run.rashomon_set.task
    old, new, _ = versions
    if not task.decides:
        if old.predictions is None or new.predictions is None:
            return None
        signs = np.sign(new.predictions - old.predictions).astype(int)
        cells = Coded(["down", "unchanged", "up"], signs + 1)
        ways = [Option("up", "Goes up"), Option("down", "Goes down")]
    elif old.decisions.ndim > 1:
        is_changed = differing(old.decisions, new.decisions)
        cells = Coded(["unchanged", "changed"], is_changed.astype(int))
        ways = []
    else:
        cells, ways = _transitions(run, old.decisions, new.decisions)
    changed = Option("changed", "Changed", tuple(way.value for way in ways))
    options = [changed, *ways, Option("unchanged", "Not changed")]
    return Filter("change", "From old to new", cells, options)


def _transitions(run: Run, old: np.ndarray, new: np.ndarray) -> tuple[Coded, list[Option]]:
    """Return each row's move from its old decision to its new one, and an option for each move."""
    task = run.rashomon_set.task
    pairs, codes = np.unique(np.column_stack([old, new]).astype(int), axis=0, return_inverse=True)
    moves = [(before, after) for before, after in pairs.tolist()]
    texts = ["unchanged" if move[0] == move[1] else control_value(move) for move in moves]
    options = []
    for before, after in [(1, 0), (0, 1)] if task.is_binary else moves:
        label = f"{decision_name(run, before)} → {decision_name(run, after)}"
        if task.top_share is not None:
            label = "Drops out" if before else "Gets in"
        if before != after:
            options.append(Option(control_value((before, after)), label))
    return Coded(texts, codes.ravel()), options
