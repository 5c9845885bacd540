"""The limits that a review is held to: the user's, or else a few defaults."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from diverse_tf.errors import DiverseError
from diverse_tf.runs.limits import Limit, Line, limits_in, validity
from diverse_tf.runs.named_figures import OfARun
from diverse_tf.runs.run import Run

DEFAULTS = (
    Limit("expected_churn", "max", 0.05),
    Limit("worst_group.expected_churn", "max", 0.1),
    Limit("discrepancy", "max", 0.1),
    Limit("ratio.selection_rate", "min", 0.8),
)


class Held(NamedTuple):
    """Each limit with its line, and the lines on whether the run is valid that fail."""

    lines: list[tuple[Limit, Line]]
    faults: list[Line]
    are_defaults: bool

    @property
    def failed(self) -> list[Limit]:
        return [limit for limit, line in self.lines if not line.passed]

    @property
    def passed(self) -> bool:
        return not (self.failed or self.faults)

    def facts(self) -> dict[str, Any]:
        """For the summary."""
        lines = [own._asdict() | {"value": k.value, "passed": k.passed} for own, k in self.lines]
        return {"passed": self.passed, "are_defaults": self.are_defaults, "lines": lines}


def stated_limits(run: Run) -> tuple[list[Limit], bool]:
    """With whether they are the defaults, of which those count that the review has measured."""
    if not run.summary["review"]:
        return [], False
    given: Mapping[str, Any] = {k: run.provenance["settings"].get(k) for k in ("max", "min")}
    if any(given.values()):
        return limits_in(given, None), False
    return [own for own in DEFAULTS if OfARun(run).value(*own[:2])[0] is not None], True


def held_to_its_limits(run: Run) -> Held | None:
    limits, are_defaults = stated_limits(run)

    def line(limit: Limit) -> Line:
        try:
            return limit.held(OfARun(run), None)
        except DiverseError as error:  # the work is done, and must not be lost to a name
            return Line(limit.figure, False, str(error))

    faults = [own for own in validity(run, ()) if not own.passed] if limits else []
    return Held([(own, line(own)) for own in limits], faults, are_defaults) if limits else None
