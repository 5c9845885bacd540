"""Look up the figures that a limit can name, in a run or in the record of a better model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import pandas as pd

from diverse_tf.analysis.changes import OVERALL as ALL_ROWS
from diverse_tf.analysis.groups import MEASURES
from diverse_tf.analysis.reference_metrics import largest_change
from diverse_tf.data.annotations import SMALL
from diverse_tf.errors import DiverseError, check_choice, listing
from diverse_tf.improving.goals import GOALS, OVERALL
from diverse_tf.improving.record import Record
from diverse_tf.runs.disparities import extremes
from diverse_tf.runs.run import Run, other_members
from diverse_tf.runs.update import LIMITED, UPDATE
from diverse_tf.tasks.task import METRICS

LARGEST_CHANGE = "largest_change"  # a quantity's counterpart of the discrepancy
BY_GROUP = ("worst_group", "gap", "ratio")
_SHARES = (
    *("ambiguity", "discrepancy", "vpr", "rashomon_ratio", "pairwise_disagreement"),
    *("holding_on_test", "expected_churn", "reference_accuracy", "majority_accuracy", *MEASURES),
    "withdrawn",
)
_OF_GROUPS = (*METRICS, "expected_churn", "expected_change", "mean_absolute_error", *MEASURES)
_PARTS = tuple(
    f"{stage}{suffix}"
    for stage in ("before", "after", "change")
    for suffix in ("", "_low", "_high")
)
_FOUND_BY_A_SEARCH = ("ambiguity", "discrepancy")
_NO_GROUP = "no group that is large enough has it"
_RATIOS = ("selection_rate",)
_BY_ROOT: dict[str, Sequence[str]] = {"gap": MEASURES, "ratio": _RATIOS}
_OF_A_REVIEW = (
    *("members", "rashomon_ratio", "pairwise_disagreement", "holding_on_test", "levelled_off"),
    *("reference_accuracy", "reference_loss", "majority_accuracy", "selection", LARGEST_CHANGE),
)

Value = tuple[float | None, str]  # a figure and where it is found, or None and why it is missing


class Figures(ABC):
    """Validate the names of figures, and read their values for a limit."""

    @abstractmethod
    def check_name(self, figure: str) -> None:
        """Refuse a name that is not one of these figures."""

    @abstractmethod
    def is_share(self, figure: str) -> bool:
        """Return whether the figure is a share, so that its limit cannot exceed 1."""

    @abstractmethod
    def value(self, figure: str, side: str) -> Value:
        """Return the figure and where it is found, or None and why it is missing.

        Of several values, it is the worst for a limit on that `side`.
        """


class ReviewFigures(Figures):
    """Validate the names of a review's figures before the work starts."""

    def check_name(self, figure: str) -> None:
        """Refuse a name that no review's figure has, such as a misspelt "gap.selection_rate".

        A name that begins with one of `BY_GROUP` needs a figure of the groups after its dot.
        """
        root, _, rest = figure.partition(".")
        with_intervals = (*METRICS, "expected_churn", "expected_change", "withdrawn")
        overall = (*with_intervals, *(f"{name}_interval" for name in with_intervals), *_OF_A_REVIEW)
        check_choice("figure", root, [*BY_GROUP, *overall, UPDATE])
        if root == UPDATE:
            check_choice(f"figure of {root}:", rest, LIMITED)
        if root in BY_GROUP:
            group_figures = [
                name + suffix
                for name in _OF_GROUPS
                for suffix in ("", "_low", "_high", "_min", "_max")
            ]
            check_choice(f"figure of {root}:", rest, _BY_ROOT.get(root, group_figures))

    def is_share(self, figure: str) -> bool:
        if figure.startswith(f"{UPDATE}."):
            return "share" in figure or figure.startswith(f"{UPDATE}.accuracy")
        return any(part.startswith(_SHARES) for part in figure.split(".", 1))

    def value(self, figure: str, side: str) -> Value:
        return None, "there is no run yet"


@dataclass(frozen=True)
class RunFigures(ReviewFigures):
    """Read the figures of a finished run from its summary and its group tables."""

    run: Run

    def check_name(self, figure: str) -> None:
        """Refuse a name that begins with neither a key of the summary nor a figure by group."""
        root, _, rest = figure.partition(".")
        check_choice("figure", root, [*BY_GROUP, LARGEST_CHANGE, *self.run.summary])
        if root == UPDATE:
            super().check_name(figure)
        if root in BY_GROUP:
            numeric = self.run.groups.select_dtypes(["number", "bool"])
            known = _BY_ROOT.get(root, (*_OF_GROUPS, *numeric))
            check_choice(f"figure of {root}:", rest, [*dict.fromkeys(known)])

    def value(self, figure: str, side: str) -> Value:
        """Return the figure and words for where it is found, or None and why it is missing.

        A name such as "worst_group.ambiguity" or "gap.selection_rate" is looked up in the tables of
        the groups. Any other is a dotted path into the summary, and is refused if it leads to no
        number. Of several values, as in an interval, the worst for a limit on that `side` ("max" or
        "min") is taken.
        """
        run = self.run
        root, _, rest = figure.partition(".")
        if root in BY_GROUP and not run.annotations.groups:
            return None, "the audit has no groups"
        if root == UPDATE and (missing := _why_missing_from_update(run, rest)):
            return None, missing
        if root == "worst_group":
            return _worst(run.groups[~run.groups["small"]], rest, side)
        if root in BY_GROUP:
            return self._between_groups(figure, side)
        if root == LARGEST_CHANGE:
            if run.rashomon_set.task.shape or not other_members(run.summary):
                return None, "this audit did not measure it"
            return largest_change(run.rashomon_set).value, ""
        metric = root.removesuffix("_interval")
        entry: Any = run.furthest(metric) if metric in _FOUND_BY_A_SEARCH else run.summary
        for key in figure.split("."):
            if not isinstance(entry, Mapping) or key not in entry:
                available = f", only {listing(entry)}" if isinstance(entry, Mapping) else ""
                return None, f"there is no {key!r} in it{available}"
            entry = entry[key]
        # A set's metrics show nothing if it has no member besides the model.
        if entry is None or (root.startswith(METRICS) and not other_members(run.summary)):
            return None, "this audit did not measure it"
        values = entry if isinstance(entry, list) else [entry]
        if not values or not all(isinstance(value, Real) for value in values):
            hint = f" Add a dot and one of {listing(entry)}." if isinstance(entry, Mapping) else ""
            raise DiverseError(f"{figure} is no number.{hint}")
        return float(max(values) if side == "max" else min(values)), ""

    def worst_gap(self, figure: str, side: str) -> pd.Series | None:
        """Return the line of the run's `gaps` that a limit on a gap or a ratio is held to."""
        column, _, measure = figure.partition(".")
        return _worst_line(self.run.gaps[self.run.gaps["measure"] == measure], column, side)

    def _between_groups(self, figure: str, side: str) -> Value:
        """Return a gap or a ratio, and the two groups that make it."""
        if (line := self.worst_gap(figure, side)) is None:
            return None, _NO_GROUP
        groups = extremes(self.run, line["grouping"], line["measure"], self.run.positive)
        between = " and ".join(f"{group.name} ({group.rate:.1%})" for group in groups)
        return float(line[figure.partition(".")[0]]), f" by {line['grouping']!r}, between {between}"


@dataclass(frozen=True)
class RecordFigures(Figures):
    """Read the test figures from the record of a search for a better model.

    A figure is the new model's, unless a suffix such as ".before" says otherwise.
    """

    record: Record

    def check_name(self, figure: str) -> None:
        root, _, rest = figure.partition(".")
        check_choice("figure", root, [*GOALS, *OVERALL, "loss", "ratio"])
        if rest or root == "ratio":
            check_choice(f"figure of {root}:", rest, _RATIOS if root == "ratio" else _PARTS)

    def is_share(self, figure: str) -> bool:
        return not figure.startswith("loss")

    def value(self, figure: str, side: str) -> Value:
        """Return the test figure and words for where it is found, or None and why it is missing.

        The part after a dot names the column, such as "before" or "change_high". Of several groups'
        values, the worst for a limit on that `side` ("max" or "min") is taken.
        """
        root, _, rest = figure.partition(".")
        table = self.record.table
        if not self.record.summary["found"]:
            return None, "no model was found"
        if root == "ratio":
            return _worst(self._ratios(f"{rest}_after"), root, side)
        lines = table[(table["split"] == "test") & (table["figure"] == root)]
        if not len(lines):
            return None, "this search did not measure it"
        return _worst(lines, rest or "after", side)

    def _ratios(self, column: str) -> pd.DataFrame:
        """Return each grouping's lowest rate in `column` over its highest, without small groups."""
        groups = self.record.groups.reindex(columns=["grouping", "rows", column])
        rates = groups[groups["rows"] >= SMALL].groupby("grouping")[column]
        return (rates.min() / rates.max())[rates.count() > 1].reset_index(name="ratio")


def _why_missing_from_update(run: Run, figure: str) -> str | None:
    """Say why the run's update lacks a figure, if the user can mend that."""
    if (facts := run.summary[UPDATE]) is None:
        return "there is no update: pass --previous (previous=), or compare two versions"
    needs_refits = any(word in figure for word in ("beyond", "bound", "expected", "unjustified"))
    if needs_refits and facts[figure] is None and (why := facts["why_unjudged"]):
        return f"it is not known if retraining explains the update. {why.rstrip('.')}"
    return None


def _worst(table: pd.DataFrame, column: str, side: str) -> Value:
    """Return the column's worst value for a limit on that `side`, and the group that has it."""
    if (line := _worst_line(table, column, side)) is None:
        return None, _NO_GROUP
    for_group = f" for {line['group']!r}" if "group" in line else ""
    where = "" if line["grouping"] == ALL_ROWS else f"{for_group} by {line['grouping']!r}"
    return float(line[column]), where


def _worst_line(table: pd.DataFrame, column: str, side: str) -> Any:
    """Return the line with the column's worst value for a limit on that `side`, or None."""
    values = table[column].dropna().astype(float) if column in table else pd.Series(dtype=float)
    if not len(values):
        return None
    return table.loc[values.idxmax() if side == "max" else values.idxmin()]
