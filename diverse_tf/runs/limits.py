"""Limits on a run's figures. What cannot be shown to hold, fails."""

from collections.abc import Collection, Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

import pandas as pd

from diverse_tf.analysis.groups import MEASURES
from diverse_tf.errors import Caveat, DiverseError, check_choice, check_number, listing
from diverse_tf.runs.run import Run, other_members
from diverse_tf.runs.sources import source_of
from diverse_tf.sets.rules import Rule
from diverse_tf.tasks.task import METRICS

# With any of these, the figures are not those of the model on new rows.
INVALIDATING = (
    *("near_chance", "class_order", "same_rows", "shared_rows", "missing_classes"),
    *("shuffled_rows", "untrained"),
    *("unfitted_preprocess", "wrong_recipe", "assumed_recipe"),  # stored runs may have these
)
NARROW = "narrow_set"
FAILING = (*INVALIDATING, "unchecked_val", NARROW)

_SHARES = (
    *("ambiguity", "discrepancy", "vpr", "rashomon_ratio", "pairwise_disagreement"),
    *("holding_on_test", "expected_churn", "reference_accuracy", "majority_accuracy", *MEASURES),
)
_OF_GROUPS = (*METRICS, "expected_churn", "expected_change", "mean_absolute_error", *MEASURES)
_LEAST_SLACK = 1e-3
_LEAST_MOVE = 1e-5


class Line(NamedTuple):
    """One thing that was checked. Under a baseline, `value` is the rise."""

    check: str
    passed: bool
    message: str
    value: float | None = None
    limit: float | None = None


class Limit(NamedTuple):
    figure: str
    side: str  # "max" or "min"
    limit: float

    @classmethod
    def of(cls, figure: Any, side: str, limit: Any, run: Run) -> "Limit":
        root, _, rest = (figure := str(figure).strip()).partition(".")
        check_choice("figure", root, ["worst_group", "gap", *run.summary])
        if root in ("worst_group", "gap"):
            known = MEASURES if root == "gap" else [*dict.fromkeys([*_OF_GROUPS, *_numeric(run)])]
            check_choice(f"figure after {root!r}", rest, known)
        limit = check_number(f"The limit on {figure}", limit, -float("inf"))
        if abs(limit) > 1 and any(part.startswith(_SHARES) for part in (root, rest)):
            raise DiverseError(
                f"{figure} is a share, so write a limit of 10% as 0.1, not {limit:g}."
            )
        return cls(figure, side, limit)

    def held(self, run: Run, baseline: Run | None) -> Line:
        name = f"{'rise of ' * bool(baseline)}{self.figure} {self._sign} {self.limit:g}"
        value, where = self._value(run)
        if value is None:
            return Line(name, False, f"The figure is missing: {where}.", None, self.limit)
        said = f"It is {value:.4g}{where}"
        if baseline:
            earlier, where = self._value(baseline)
            if earlier is None:
                return Line(name, False, f"The baseline lacks it: {where}.", None, self.limit)
            value -= earlier
            said += f", and was {earlier:.4g}{where}: {value:+.4g}"
        excess = value - self.limit if self.side == "max" else self.limit - value
        return Line(name, excess <= 1e-12, f"{said}.", value, self.limit)

    @property
    def _sign(self) -> str:
        return "<=" if self.side == "max" else ">="

    def _value(self, run: Run) -> tuple[float | None, str]:
        """With where it is found, or else why it is missing."""
        root, _, rest = self.figure.partition(".")
        if root in ("worst_group", "gap"):
            return self._worst(run, root, rest)
        found: Any = run.summary
        for key in self.figure.split("."):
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
            raise DiverseError(f"{self.figure} is no number.{inside}")
        return float(max(values) if self.side == "max" else min(values)), ""

    def _worst(self, run: Run, root: str, name: str) -> tuple[float | None, str]:
        if not run.annotations.groups:
            return None, "the audit has no groups"
        table, column = (run.gaps, "gap") if root == "gap" else (run.groups, name)
        is_kept = table["measure"] == name if root == "gap" else ~table["small"]
        table = table[is_kept]
        if column not in table or not len(values := table[column].dropna().astype(float)):
            return None, "no group that is large enough has it"
        line = table.loc[values.idxmax() if self.side == "max" else values.idxmin()]
        whose = f" for {line['group']!r}" if "group" in line else ""
        return float(line[column]), f"{whose} by {line['grouping']!r}"


def validity(run: Run, allowed: Collection[str], whose: str = "the audit") -> Iterator[Line]:
    doubts = [*(Caveat(**doubt) for doubt in run.summary["caveats"]), *_too_narrow(run)]
    causes = [
        f"{message} To accept that, pass --allow {code} (allow=)."
        for code, message in doubts
        if code in FAILING and code not in allowed
    ]
    yield Line(f"{whose} is valid", not causes, " ".join(causes) or "No caveat undoes it.")
    if not other_members(run.summary):
        yield Line(f"{whose} has members", False, "It admitted no other model, so shows nothing.")


def _too_narrow(run: Run) -> Iterator[Caveat]:
    """A set of copies of the model passes any limit."""
    found, rule = run.rashomon_set, run.rashomon_set.rule
    is_asked = run.provenance["settings"].get("epsilon") != "auto"
    if isinstance(rule, Rule) and is_asked and rule.slack < _LEAST_SLACK * rule.reference_loss:
        said = f"Its epsilon, {rule.epsilon:g}, is under {_LEAST_SLACK:.1%} of the loss"
        yield Caveat(NARROW, f"{said}, which leaves out models that are as good.")
    elif source_of(run.summary).is_searched and len(found):
        moved = found.candidates["val_tvd"].iloc[found.members].max()
        if moved < _LEAST_MOVE * found.task.unit(run.summary["reference_loss"]["val"]):
            yield Caveat(NARROW, "Its members are all but copies of the model, so show nothing.")


def _numeric(run: Run) -> list[str]:
    return [name for name, own in run.groups.items() if pd.api.types.is_numeric_dtype(own)]
