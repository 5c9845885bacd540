"""Make the columns of figures in the table of cases, for each kind of model."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from diverse_tf.report import cases
from diverse_tf.report.case_index import Coded
from diverse_tf.report.case_versions import versions_of
from diverse_tf.report.words.reasons import chance_text, score_text
from diverse_tf.report.words.rule import quantity
from diverse_tf.runs.names import class_name, decision_name
from diverse_tf.runs.row_scores import score_columns
from diverse_tf.runs.run import Run, other_members

AGREEMENT = ["All agree", "Some disagree"]  # by whether a row is contested

_SCORE_COLUMNS = ("score", "old score", "new score", "lowest", "highest")
_MOST_DECIMALS = 8
_OUTCOME_DECIMALS = 2  # beyond those of a prediction
_LONGEST = 1e15  # from which a number gets an exponent


class Column(NamedTuple):
    """Hold a column's heading and cells. One that is not shown is still in the download."""

    head: str
    cells: Coded
    is_number: bool = True
    is_shown: bool = True


Columns = Iterator[tuple[str, Column]]


@dataclass(frozen=True)
class Rounding:
    """Formats a regression's figures to the digits in which its models differ.

    Attributes:
        decimals: the number of them. With -3, figures are rounded to thousands.
        keeps_small: whether a figure far below the usual ones still gets two digits.
    """

    decimals: int
    keeps_small: bool

    @classmethod
    def of(cls, predictions: np.ndarray, ranges: np.ndarray) -> "Rounding":
        """Give two digits to the typical range of a row, and up to five to the rows' spread."""
        spread = float(predictions.std() or np.abs(predictions).max() or 1)
        ranges = ranges[np.isfinite(ranges) & (ranges > 0)]
        typical = float(np.median(ranges)) if len(ranges) else spread / 10
        return cls(_decimals(max(typical, spread / 1000)), bool((predictions > 0).all()))

    def __call__(self, value: float) -> str:
        decimals = self.decimals
        if math.isinf(value):
            return "no limit"
        if not abs(value) < _LONGEST or decimals > _MOST_DECIMALS:
            return quantity(value)
        if self.keeps_small and value:
            decimals = min(max(decimals, _decimals(abs(value))), _MOST_DECIMALS)
        return f"{round(value, decimals):z,.{max(decimals, 0)}f}"


def _decimals(size: float) -> int:
    """Return the number of decimals that show two digits of `size`."""
    return 1 - math.floor(math.log10(size))


class Scores(NamedTuple):
    """Hold each test row's score, the other models' lowest and highest, and their format."""

    reference: np.ndarray
    lowest: np.ndarray
    highest: np.ndarray
    shown: Callable[[float], str]

    @classmethod
    def of(cls, run: Run) -> "Scores":
        """Return the scores of a run's test rows."""
        reference, lowest, highest = cases.score_spans(run, np.arange(len(run.measured_rows)))
        if "lowest_score" in run.exact_rows:
            lowest, highest = run.exact_rows[["lowest_score", "highest_score"]].to_numpy().T
        # A regression's prediction is a single number, so its `shape` is empty.
        if run.rashomon_set.task.shape:
            return cls(reference, lowest, highest, partial(score_text, run))
        return cls(reference, lowest, highest, Rounding.of(reference, highest - lowest))


def figure_columns(run: Run, scores: Scores) -> dict[str, Column]:
    """Return the columns that apply to this run, with a cell for each test row."""
    columns = dict(chain(_decisions(run, scores), _scores(run, scores), _changes(run, scores)))
    # Models that give only their decisions have scores of 0 and 1, which are no probabilities.
    every_score = [scores.reference, scores.lowest, scores.highest]
    if run.rashomon_set.task.shape and np.isin(every_score, (0, 1)).all():
        return {key: column for key, column in columns.items() if key not in _SCORE_COLUMNS}
    return columns


def score_word(run: Run) -> str:
    """Return what the table calls a model's number for a case."""
    return "score" if run.rashomon_set.task.shape else "prediction"


def has_ranges(run: Run) -> bool:
    """Return whether other models give a row its range. Two versions are shown side by side."""
    return not is_a_pair(run) and cases.ranged_models(run) is not None


def is_a_pair(run: Run) -> bool:
    """Return whether the run compares just two versions, and so has no other models."""
    versions = versions_of(run)
    return versions is not None and not versions.is_about_new


def decision_cells(run: Run, decisions: np.ndarray) -> Coded:
    """Return a column with the name of each of these decisions."""
    if decisions.ndim > 1:
        return Coded.of(cases.decision_names(run, decisions))
    return Coded.of_numbers(decisions, partial(decision_name, run))


def _decisions(run: Run, scores: Scores) -> Columns:
    """Yield the columns in words: the row's groups, the decisions and the true outcome."""
    rashomon_set = run.rashomon_set
    if groups := run.annotations.groups.values():
        head = " · ".join(run.annotations.groups)
        names = [*map(" · ".join, zip(*groups, strict=True))]
        yield "group", Column(head, Coded.of(names), is_number=False)
    if rashomon_set.task.decides:
        if versions := versions_of(run):
            for age, version in (("old", versions.old), ("new", versions.new)):
                cells = decision_cells(run, version.decisions)
                yield f"{age} decision", Column(f"{age.title()} decision", cells, is_number=False)
        else:
            cells = decision_cells(run, rashomon_set.reference_decisions)
            yield "decision", Column("Decision", cells, is_number=False)
    if rashomon_set.labels is not None:
        cells = _outcomes(run, rashomon_set.labels, scores)
        yield "outcome", Column("True outcome", cells, is_number=not rashomon_set.task.shape)


def _outcomes(run: Run, labels: np.ndarray, scores: Scores) -> Coded:
    if labels.ndim > 1:
        return decision_cells(run, labels)
    if not isinstance(rounding := scores.shown, Rounding):
        return Coded.of_numbers(labels, partial(class_name, run.summary))
    # An outcome is known, so it keeps its whole part, and its decimals if they are few.
    usual = max(rounding.decimals, 0)
    for decimals in range(max(rounding.decimals + _OUTCOME_DECIMALS, 0) + 1):
        if np.allclose(labels.round(decimals), labels, rtol=np.finfo(np.float32).eps, atol=0):
            return Coded.of_numbers(labels, Rounding(decimals, keeps_small=False))
    return Coded.of_numbers(labels, replace(rounding, decimals=usual))


def _scores(run: Run, scores: Scores) -> Columns:
    """Yield the score, or that of each version, and under top k the rank."""
    word = score_word(run)
    measured = run.measured_rows
    versions = versions_of(run)
    cells = Coded.of_numbers(scores.reference, scores.shown)
    if versions and versions.other.predictions is not None:
        rows = np.arange(len(measured))
        columns = score_columns(run, rows)
        other_scores = versions.other.predictions[(rows,) if columns is None else (rows, columns)]
        other = Coded.of_numbers(other_scores, scores.shown)
        old, new = (other, cells) if versions.is_about_new else (cells, other)
        yield "old score", Column(f"Old {word}", old)
        yield "new score", Column(f"New {word}", new)
        if versions.is_about_new:  # a pair is already in this order
            sizes = Coded.of_numbers(np.abs(scores.reference - other_scores), scores.shown)
            yield "difference", Column("Size of the change", sizes, is_shown=False)
    else:
        yield "score", Column(word.title(), cells)
    if "rank" in measured:
        yield "rank", Column("Old rank" if is_a_pair(run) else "Rank", _counts(measured["rank"]))


def _changes(run: Run, scores: Scores) -> Columns:
    """Yield what other models make of each row. Under top k, its ranks say more than its scores."""
    task = run.rashomon_set.task
    measured = run.measured_rows
    word = score_word(run)
    as_score = partial(Coded.of_numbers, shown=scores.shown)
    is_ranked = "rank" in measured
    if has_ranges(run):
        if is_ranked:
            yield "best rank", Column("Best rank", _counts(measured["best_rank"]))
            yield "worst rank", Column("Worst rank", _counts(measured["worst_rank"]))
        # Beside two versions' decisions and scores, there is no room for more scores.
        is_shown = not is_ranked and not versions_of(run)
        yield "lowest", Column(f"Lowest {word}", as_score(scores.lowest), is_shown=is_shown)
        yield "highest", Column(f"Highest {word}", as_score(scores.highest), is_shown=is_shown)
        if not task.shape:
            ranges = as_score(scores.highest - scores.lowest)
            yield "range", Column("Range", ranges, is_shown=is_shown)
        if "flip_cost" in run.exact_rows:  # an exact set has too many models to count
            agreement = Coded(AGREEMENT, run.is_contested.astype(int))
            yield "agreement", Column("Equally good models", agreement, is_number=False)
        elif task.decides and other_members(run.summary):
            against = _counts(run.rashomon_set.dissent.against)
            yield "against", Column("Models that disagree", against, is_shown=is_shown)
    if "flip_probability" in measured:
        chances = Coded.of_numbers(measured["flip_probability"], chance_text)
        yield "chance", Column("Chance of change", chances)
    if "expected_change" in measured:
        yield "move", Column("Expected change", as_score(measured["expected_change"]))


def _counts(values: object) -> Coded:
    return Coded.of_numbers(values, "{:,}".format)
