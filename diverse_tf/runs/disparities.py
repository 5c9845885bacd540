"""Name the two groups behind a ratio or a gap, so that every sentence on it names the same two."""

from dataclasses import dataclass

import numpy as np

from diverse_tf.analysis.groups import Decided, Grouping
from diverse_tf.analysis.ratios import impact_ratio
from diverse_tf.data.annotations import SMALL
from diverse_tf.runs.names import decision_name
from diverse_tf.runs.run import Run

TOGETHER = "the small groups together"


@dataclass(frozen=True, eq=False)
class Group:
    """A group has a mask of its test `rows`, and a `rate`.

    Its `label` is the user's, or None for the small groups of a grouping together.
    """

    label: str | None
    rows: np.ndarray
    rate: float

    @property
    def name(self) -> str:
        """The group's name for sentences."""
        return TOGETHER if self.label is None else repr(self.label)


@dataclass(frozen=True, eq=False)
class Disparity:
    """Holds two groups of one grouping, and how often each gets a decision.

    Attributes:
        outcome: the decision's name for sentences.
        decision: its number, or None if it is one of several labels.
    """

    grouping: str
    lower: Group
    higher: Group
    outcome: str
    decision: int | None

    @property
    def ratio(self) -> float:
        """The lower rate over the higher."""
        return impact_ratio(np.array([self.lower.rate, self.higher.rate]))

    @property
    def is_private(self) -> bool:
        """Whether a group is so small that a shared page may not name it."""
        return bool(min(self.lower.rows.sum(), self.higher.rows.sum()) < SMALL)

    @property
    def key(self) -> str:
        """A text that tells this pair from the others of its run."""
        return repr((self.grouping, self.lower.name, self.higher.name, self.outcome))

    @property
    def gets(self) -> str:
        """The lower group and the decision, as in "'Female' gets 'approved'"."""
        verb = "get" if self.lower.label is None else "gets"
        return f"{self.lower.name} {verb} {self.outcome}"

    def __str__(self) -> str:
        return (
            f"{self.gets[0].upper()}{self.gets[1:]} at {self.ratio:.2f} times the rate of "
            f"{self.higher.name} ({self.lower.rate:.1%} against {self.higher.rate:.1%})."
        )


def extremes(run: Run, grouping: str, measure: str, positive: int | None) -> tuple[Group, Group]:
    """Return the groups with the lowest and the highest rate, as a line of `run.gaps` counts them.

    `positive` is the decision that the rate counts.
    """
    _, codes, names = _named(run, grouping)
    rashomon_set = run.rashomon_set
    decided = Decided(rashomon_set.reference_decisions[None], rashomon_set.truth, positive)
    measured = decided.rates(measure, codes)
    assert measured, "the run has a gap in it"
    [rates], rows = measured
    rates = np.where(rows >= SMALL, rates, np.nan)
    lower, higher = (
        Group(names[code], codes == code, float(rates[code]))
        for code in (np.nanargmin(rates), np.nanargmax(rates))
    )
    return lower, higher


def widest_disparities(run: Run, grouping: str) -> list[Disparity]:
    """Return the groups that get the positive decision least and most often, small ones aside.

    If no decision was named favourable, a second entry does the same for the other decision.
    """
    assert run.positive is not None
    decisions = [1, 0] if run.annotations.favourable is None else [run.positive]
    return [
        Disparity(
            grouping,
            *extremes(run, grouping, "selection_rate", decision),
            repr(decision_name(run, decision)),
            decision,
        )
        for decision in decisions
    ]


def _named(run: Run, grouping: str) -> Grouping:
    return next(each for each in run.groupings if each[0] == grouping)
