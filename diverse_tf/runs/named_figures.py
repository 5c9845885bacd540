"""The figures that a limit can name: those of a run, and those of a better model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import pandas as pd

from diverse_tf.analysis.changes import OVERALL as ALL_ROWS
from diverse_tf.analysis.groups import MEASURES
from diverse_tf.data.annotations import SMALL
from diverse_tf.errors import DiverseError, check_choice, listing
from diverse_tf.improving.goals import GOALS, OVERALL
from diverse_tf.improving.record import Record
from diverse_tf.runs.run import Run, other_members
from diverse_tf.tasks.task import METRICS

BY_GROUP = ("worst_group", "gap", "ratio")
_SHARES = (
    *("ambiguity", "discrepancy", "vpr", "rashomon_ratio", "pairwise_disagreement"),
    *("holding_on_test", "expected_churn", "reference_accuracy", "majority_accuracy", *MEASURES),
    "withdrawn",
)
_OF_GROUPS = (*METRICS, "expected_churn", "expected_change", "mean_absolute_error", *MEASURES)
_PARTS = tuple(
    f"{at}{end}" for at in ("before", "after", "change") for end in ("", "_low", "_high")
)
_RATIOS = ("selection_rate",)
_BY_ROOT: dict[str, Sequence[str]] = {"gap": MEASURES, "ratio": _RATIOS}
_OF_A_REVIEW = (
    *("members", "rashomon_ratio", "pairwise_disagreement", "holding_on_test", "levelled_off"),
    *("reference_accuracy", "reference_loss", "majority_accuracy", "selection"),
)

Value = tuple[float | None, str]  # with where it is found, or else why it is missing


class Figures(ABC):
    @abstractmethod
    def check_name(self, figure: str) -> None: ...

    @abstractmethod
    def is_share(self, figure: str) -> bool: ...

    @abstractmethod
    def value(self, figure: str, side: str) -> Value:
        """Of several, the worst for a limit on that `side`."""


class OfAnyReview(Figures):
    """Their names, ahead of the work."""

    def check_name(self, figure: str) -> None:
        root, _, rest = figure.partition(".")
        ranged = (*METRICS, "expected_churn", "expected_change", "withdrawn")
        whole = (*ranged, *(f"{own}_interval" for own in ranged), *_OF_A_REVIEW)
        check_choice("figure", root, [*BY_GROUP, *whole])
        if root in BY_GROUP:
            of_groups = [
                own + end for own in _OF_GROUPS for end in ("", "_low", "_high", "_min", "_max")
            ]
            check_choice(f"figure after {root!r}", rest, _BY_ROOT.get(root, of_groups))

    def is_share(self, figure: str) -> bool:
        return any(part.startswith(_SHARES) for part in figure.split(".", 1))

    def value(self, figure: str, side: str) -> Value:
        return None, "there is no run yet"


@dataclass(frozen=True)
class OfARun(OfAnyReview):
    run: Run

    def check_name(self, figure: str) -> None:
        root, _, rest = figure.partition(".")
        check_choice("figure", root, [*BY_GROUP, *self.run.summary])
        if root in BY_GROUP:
            numeric = self.run.groups.select_dtypes(["number", "bool"])
            known = _BY_ROOT.get(root, (*_OF_GROUPS, *numeric))
            check_choice(f"figure after {root!r}", rest, [*dict.fromkeys(known)])

    def value(self, figure: str, side: str) -> Value:
        run, (root, _, rest) = self.run, figure.partition(".")
        if root in BY_GROUP and not run.annotations.groups:
            return None, "the audit has no groups"
        if root == "worst_group":
            return _worst(run.groups[~run.groups["small"]], rest, side)
        if root in BY_GROUP:
            return _worst(run.gaps[run.gaps["measure"] == rest], root, side)
        found: Any = run.summary
        for key in figure.split("."):
            if not isinstance(found, Mapping) or key not in found:
                has = f", only {listing(found)}" if isinstance(found, Mapping) else ""
                return None, f"there is no {key!r} in it{has}"
            found = found[key]
        if found is None or (root.startswith(METRICS) and not other_members(run.summary)):
            return None, "this audit did not measure it"
        values = found if isinstance(found, list) else [found]
        if not values or not all(isinstance(value, Real) for value in values):
            inside = (
                f" Add a dot and one of {listing(found)}." if isinstance(found, Mapping) else ""
            )
            raise DiverseError(f"{figure} is no number.{inside}")
        return float(max(values) if side == "max" else min(values)), ""


@dataclass(frozen=True)
class OfABetterModel(Figures):
    """On the test rows. Unless a part says otherwise, a figure is the new model's."""

    record: Record

    def check_name(self, figure: str) -> None:
        root, _, rest = figure.partition(".")
        check_choice("figure", root, [*GOALS, *OVERALL, "loss", "ratio"])
        if rest or root == "ratio":
            check_choice(f"figure after {root!r}", rest, _RATIOS if root == "ratio" else _PARTS)

    def is_share(self, figure: str) -> bool:
        return not figure.startswith("loss")

    def value(self, figure: str, side: str) -> Value:
        (root, _, rest), table = figure.partition("."), self.record.table
        if not self.record.summary["found"]:
            return None, "no model was found"
        if root == "ratio":
            return _worst(self._ratios(f"{rest}_after"), root, side)
        lines = table[(table["split"] == "test") & (table["figure"] == root)]
        if not len(lines):
            return None, "this search did not measure it"
        return _worst(lines, rest or "after", side)

    def _ratios(self, column: str) -> pd.DataFrame:
        groups = self.record.groups.reindex(columns=["grouping", "rows", column])
        rates = groups[groups["rows"] >= SMALL].groupby("grouping")[column]
        return (rates.min() / rates.max())[rates.count() > 1].reset_index(name="ratio")


def _worst(table: pd.DataFrame, column: str, side: str) -> Value:
    if column not in table or not len(values := table[column].dropna().astype(float)):
        return None, "no group that is large enough has it"
    line = table.loc[values.idxmax() if side == "max" else values.idxmin()]
    whose = f" for {line['group']!r}" if "group" in line else ""
    return float(line[column]), f"{whose} by {line['grouping']!r}" * (line["grouping"] != ALL_ROWS)
