"""Judge a review by the limits that its user stated, or else by the defaults."""

from collections.abc import Collection
from typing import Any, NamedTuple

from diverse_tf.errors import DiverseError
from diverse_tf.runs.default_limits import OF_THE_SET, RATIO, default_judgements
from diverse_tf.runs.disparities import widest_disparities
from diverse_tf.runs.limits import FAILED, MET, UNDECIDED, Judgement, Limit, limits_in
from diverse_tf.runs.named_figures import RunFigures
from diverse_tf.runs.run import Run
from diverse_tf.runs.validity import INVALIDATING, faults_of

ON_SELECTION = (RATIO.figure, "gap.selection_rate")


class LimitCheck(NamedTuple):
    """Hold a judgement for each limit. The page, the summary and `check` all read it."""

    lines: list[Judgement]
    are_defaults: bool

    def having(self, status: str) -> list[Judgement]:
        """Return the lines with this status."""
        return [line for line in self.lines if line.status == status]

    @property
    def passed(self) -> bool:
        """Whether every limit is met."""
        return all(line.status == MET for line in self.lines)

    def facts(self) -> dict[str, Any]:
        """Return the summary's `limits`."""
        lines = [
            {
                **line.limit._asdict(),
                "status": line.status,
                "passed": line.status == MET,
                "value": line.value,
                "interval": line.interval and list(line.interval),
                "detail": line.detail or None,
                "to_decide": line.to_decide or None,
            }
            for line in self.lines
        ]
        return {"passed": self.passed, "are_defaults": self.are_defaults, "lines": lines}


def stated_limits(run: Run) -> list[Limit]:
    """Return the limits that the user stated for a review."""
    return limits_in({side: run.provenance["settings"].get(side) for side in ("max", "min")}, None)


def judged_lines(run: Run) -> dict[str, dict[str, Any]]:
    """Return the summary's line for each limit of a review, by its figure."""
    return {line["figure"]: line for line in (run.summary["limits"] or {}).get("lines", ())}


def judge_limits(run: Run, allowed: Collection[str] = ()) -> LimitCheck | None:
    """Judge a review by the limits that its user stated, or else by the defaults.

    A caveat that invalidates the run leaves every limit undecided. Any other fault does so for
    those that were met, if they are stated or are on the set. Caveats whose codes are
    `allowed` do not count. The result is None for a run that is no review.
    """
    if not run.summary["review"]:
        return None
    stated = stated_limits(run)
    lines = [as_stated(run, limit) for limit in stated] or default_judgements(run)
    faults = faults_of(run, allowed)
    if invalidating := [fault.message for fault in faults if fault.code in INVALIDATING]:
        remedy = " ".join(invalidating)
        lines = [Judgement(line.limit, UNDECIDED, to_decide=remedy) for line in lines]
    elif faults:  # these make the set too small, so what it seems to meet is not shown
        remedy = " ".join(fault.message for fault in faults)
        lines = [
            line._replace(status=UNDECIDED, to_decide=remedy)
            if line.status == MET and (stated or line.limit.figure in OF_THE_SET)
            else line
            for line in lines
        ]
    return LimitCheck(lines, not stated)


def as_stated(run: Run, limit: Limit) -> Judgement:
    """Judge a stated limit by the figure as measured. It fails if the figure is missing."""
    try:
        value, where = RunFigures(run).value(limit.figure, limit.side)
    except DiverseError as error:  # the work is done, and must not be lost to a name
        return Judgement(limit, FAILED, detail=str(error))
    if value is None:
        return Judgement(limit, FAILED, detail=f"The figure is missing: {where}.")
    status = MET if limit.admits(value) else FAILED
    if limit.figure in ON_SELECTION:
        gap = RunFigures(run).worst_gap(limit.figure, limit.side)
        assert gap is not None
        disparity = widest_disparities(run, gap["grouping"])[0]
        return Judgement(limit, status, value, detail=str(disparity), disparity=disparity)
    return Judgement(limit, status, value, detail=f"That is{where}." if where else "")
