"""Limits on a run's figures. What cannot be shown to hold, fails."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from diverse_tf.errors import Caveat, DiverseError, check_number
from diverse_tf.improving.record import Record
from diverse_tf.runs.named_figures import Figures
from diverse_tf.runs.run import Run, other_members
from diverse_tf.runs.sources import source_of
from diverse_tf.sets.rules import Rule

# With any of these, the figures are not those of the model on new rows.
INVALIDATING = (
    *("near_chance", "class_order", "same_rows", "shared_rows", "missing_classes"),
    *("shuffled_rows", "untrained"),
    *("unfitted_preprocess", "wrong_recipe", "assumed_recipe"),  # stored runs may have these
)
NARROW = "narrow_set"
FAILING = (*INVALIDATING, "unchecked_val", NARROW)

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
    def of(cls, figure: Any, side: str, limit: Any, figures: Figures) -> "Limit":
        figures.check_name(figure := str(figure).strip())
        limit = check_number(f"The limit on {figure}", limit, -float("inf"))
        if abs(limit) > 1 and figures.is_share(figure):
            raise DiverseError(
                f"{figure} is a share, so write a limit of 10% as 0.1, not {limit:g}."
            )
        return cls(figure, side, limit)

    def held(self, figures: Figures, baseline: Figures | None) -> Line:
        name = f"{'rise of ' * bool(baseline)}{self.figure} {self._sign} {self.limit:g}"
        value, where = figures.value(self.figure, self.side)
        if value is None:
            return Line(name, False, f"The figure is missing: {where}.", None, self.limit)
        said = f"It is {value:.4g}{where}"
        if baseline:
            earlier, where = baseline.value(self.figure, self.side)
            if earlier is None:
                return Line(name, False, f"The baseline lacks it: {where}.", None, self.limit)
            value -= earlier
            said += f", and was {earlier:.4g}{where}: {value:+.4g}"
        excess = value - self.limit if self.side == "max" else self.limit - value
        return Line(name, excess <= 1e-12, f"{said}.", value, self.limit)

    @property
    def _sign(self) -> str:
        return "<=" if self.side == "max" else ">="


def limits_in(given: Mapping[str, Any], figures: Figures | None) -> list[Limit]:
    """`given` has them under "max" and "min". Without `figures` they have been checked before."""
    limits = []
    for side, own in given.items():
        if not isinstance(own or {}, Mapping):
            raise DiverseError(
                f"{side} must be a mapping such as {{'ambiguity': 0.1}}, not {own!r}."
            )
        for figure, limit in (own or {}).items():
            limits.append(
                Limit.of(figure, side, limit, figures) if figures else Limit(figure, side, limit)
            )
    return limits


def validity(
    run: Run | Record, allowed: Collection[str], whose: str = "the audit"
) -> Iterator[Line]:
    doubts = [Caveat(**doubt) for doubt in run.summary["caveats"]]
    doubts += _too_narrow(run) if isinstance(run, Run) else ()
    causes = [
        f"{message} To accept that, pass --allow {code} (allow=)."
        for code, message in doubts
        if code in FAILING and code not in allowed
    ]
    yield Line(f"{whose} is valid", not causes, " ".join(causes) or "No caveat undoes it.")
    if isinstance(run, Record):
        yield Line("a model was found", run.summary["found"], run.summary["message"])
    elif not other_members(run.summary):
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
