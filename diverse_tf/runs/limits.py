"""Check a run's figures against limits. A limit that cannot be shown to hold fails."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from diverse_tf.errors import DiverseError, check_number
from diverse_tf.runs.disparities import Disparity
from diverse_tf.runs.named_figures import Figures

MET, FAILED, UNDECIDED = "met", "failed", "undecided"

_ROUNDING = 1e-12


class Line(NamedTuple):
    """A line holds the result of one check. With a baseline, `value` is the rise since then."""

    check: str
    passed: bool
    message: str
    value: float | None
    limit: float | None
    status: str

    @classmethod
    def of(
        cls,
        check: str,
        passed: bool,
        message: str,
        value: float | None = None,
        limit: float | None = None,
    ) -> "Line":
        """Return a line that is either met or failed."""
        return cls(check, passed, message, value, limit, MET if passed else FAILED)


class Limit(NamedTuple):
    """A limit is an upper or lower bound on a named figure."""

    figure: str
    side: str  # "max" or "min"
    limit: float

    @classmethod
    def of(cls, figure: Any, side: str, limit: Any, figures: Figures) -> "Limit":
        """Return a limit from the user's input. Refuse an unknown figure or an invalid bound."""
        figure = str(figure).strip()
        figures.check_name(figure)
        limit = check_number(f"The limit on {figure}", limit, -float("inf"))
        if abs(limit) > 1 and figures.is_share(figure):
            raise DiverseError(
                f"{figure} is a share, so write a limit of 10% as 0.1, not {limit:g}."
            )
        return cls(figure, side, limit)

    def line_for(self, figures: Figures, baseline: Figures | None) -> Line:
        """Check the figure against this limit, or its rise if there is a `baseline`.

        The line fails if either run lacks the figure.
        """
        name = f"rise of {self}" if baseline else str(self)
        # `where` names the group that has the value, or says why there is no value.
        value, where = figures.value(self.figure, self.side)
        if value is None:
            return Line.of(name, False, f"The figure is missing: {where}.", None, self.limit)
        message = f"It is {value:.4g}{where}"
        if baseline:
            earlier, where = baseline.value(self.figure, self.side)
            if earlier is None:
                return Line.of(name, False, f"The baseline lacks it: {where}.", None, self.limit)
            value -= earlier
            message += f", and was {earlier:.4g}{where}: {value:+.4g}"
        return Line.of(name, self.admits(value), f"{message}.", value, self.limit)

    def admits(self, value: float) -> bool:
        """Return whether a value is within the limit."""
        excess = value - self.limit if self.side == "max" else self.limit - value
        return excess <= _ROUNDING

    def __str__(self) -> str:
        return f"{self.figure} {'<=' if self.side == 'max' else '>='} {self.limit:g}"


class Judgement(NamedTuple):
    """A judgement holds a limit and what the review shows about it.

    Attributes:
        detail: sentences on whom the value is about.
        to_decide: for an undecided limit, what would decide it.
        is_private: whether the `detail` tells of a group that a shared page may not name.
        disparity: for a limit on the groups' rates of a decision, the two groups that it is about.
        needs: the numbers of test rows and of models that `to_decide` asks for. It is empty if no
            realistic number would do, and None if the lack of data is not the cause.
    """

    limit: Limit
    status: str
    value: float | None = None
    interval: tuple[float, float] | None = None
    detail: str = ""
    to_decide: str = ""
    is_private: bool = False
    disparity: Disparity | None = None
    needs: Mapping[str, int] | None = None


def limits_in(limits_by_side: Mapping[str, Any], figures: Figures | None) -> list[Limit]:
    """Return the limits that are listed under "max" and "min".

    `figures` validates them. Pass None if they were validated before.
    """
    limits = []
    for side, side_limits in limits_by_side.items():
        if not isinstance(side_limits or {}, Mapping):
            raise DiverseError(
                f"{side} must be a mapping such as {{'ambiguity': 0.1}}, not {side_limits!r}."
            )
        for figure, limit in (side_limits or {}).items():
            limits.append(
                Limit.of(figure, side, limit, figures) if figures else Limit(figure, side, limit)
            )
    return limits
