"""Admission rules decide which candidates count as equally good."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from diverse_tf.sets.guards import TEMPERED_LOSS, Guard, ReferenceMetrics

# A column of the candidate table, for a source whose reference is one of the candidates.
IS_REFERENCE = "is_reference"
# A column of a review's table, in which the retrainings follow the candidates of the search.
IS_RETRAINING = "is_retraining"

Candidates: TypeAlias = pd.DataFrame | Mapping[str, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class _Guarded:
    """A rule `admits` the values of one `column`, and may have guards besides."""

    kind: ClassVar[str]
    column: ClassVar[str]
    guards: tuple[Guard, ...] = ()

    def admits(self, values: ArrayLike, /) -> np.ndarray:
        """Return whether each value of `column` passes, leaving the guards aside."""
        return np.ones(np.shape(values), bool)

    def under(self, reference_metrics: ReferenceMetrics) -> Self:
        """Return the rule with the guards of the `reference_metrics`, if those are enforced."""
        return replace(
            self, guards=reference_metrics.guards if reference_metrics.is_enforced else ()
        )

    def tests(self, candidates: Candidates) -> dict[str, np.ndarray]:
        """Return whether each candidate passes each part of the rule, by that part's name.

        The parts are the rule's own test of `column`, and each guard. A retraining passes any guard
        that does not judge retrainings.
        """
        is_retraining = np.asarray(candidates.get(IS_RETRAINING, False))
        guarded = {
            guard.name: guard.holds(candidates[guard.column])
            | (is_retraining & (not guard.judges_retrainings))
            for guard in self.guards
        }
        return {self.kind: self.admits(candidates[self.column]), **guarded}


@dataclass(frozen=True)
class Rule(_Guarded):
    """A model is admitted if its loss is at most `epsilon` above `reference_loss`.

    Attributes:
        relative: whether `epsilon` is a share of that loss.
        tempered_loss: the reference's at its best temperature, if the same holds for that loss.
    """

    kind = "loss"
    column = "val_loss"
    reference_loss: float
    epsilon: float
    relative: bool = False
    tempered_loss: float | None = None

    @property
    def slack(self) -> float:
        """How far the loss may rise, in absolute terms."""
        return self.epsilon * self.reference_loss if self.relative else self.epsilon

    def rise(self, losses: ArrayLike) -> np.ndarray:
        """Return how far each loss is above the reference's, in the units of `epsilon`."""
        scale = (self.reference_loss or 1) if self.relative else 1
        return (np.asarray(losses) - self.reference_loss) / scale

    def admits(self, losses: ArrayLike) -> np.ndarray:
        return np.asarray(losses) <= self.reference_loss + self.slack  # Eq. 2; NaN is refused

    def under(self, reference_metrics: ReferenceMetrics) -> Self:
        return replace(
            super().under(reference_metrics), tempered_loss=reference_metrics.tempered_loss
        )

    def tests(self, candidates: Candidates) -> dict[str, np.ndarray]:
        """Add the test of the loss after temperature scaling, if the rule has one."""
        tests = super().tests(candidates)
        if self.tempered_loss is not None:
            tempered = replace(self, reference_loss=self.tempered_loss)
            tests["tempered_loss"] = tempered.admits(candidates[TEMPERED_LOSS])
        return tests


@dataclass(frozen=True)
class Threshold(_Guarded):
    """A model is admitted if its score is at least `alpha`."""

    kind = "score"
    column = "val_score"
    alpha: float

    def admits(self, scores: ArrayLike) -> np.ndarray:
        # 0.9 - 0.1 must admit an accuracy of 0.8.
        return np.asarray(scores) >= self.alpha - 1e-12 * abs(self.alpha)


@dataclass(frozen=True)
class Everyone(_Guarded):
    """With no validation rows to judge them on, all the models are admitted."""

    kind = "everyone"
    column = "model"


AnyRule = Rule | Threshold | Everyone

_RULES: dict[str, Any] = {rule.kind: rule for rule in (Rule, Threshold, Everyone)}


def admitted(rule: AnyRule, candidates: Candidates) -> np.ndarray:
    """Return whether each candidate is a member. A reference that is among them always is."""
    passes = np.all(list(rule.tests(candidates).values()), axis=0)
    return passes | np.asarray(candidates.get(IS_REFERENCE, False))


def rejections(rule: AnyRule, candidates: pd.DataFrame) -> list[str | None]:
    """Return the parts of the rule that each candidate fails, or None for a member."""
    names, passes = zip(*rule.tests(candidates).items(), strict=True)
    lines = zip(admitted(rule, candidates), np.transpose(passes), strict=True)
    return [
        None if is_member else ", ".join(np.array(names)[~passed]) for is_member, passed in lines
    ]


def rule_to_json(rule: AnyRule) -> dict[str, Any]:
    """Return the rule as a run stores it."""
    return {"rule": rule.kind, **asdict(rule), "guards": [*map(asdict, rule.guards)]}


def rule_from_json(stored: Mapping[str, Any]) -> AnyRule:
    """Rebuild a rule from the output of `rule_to_json`."""
    fields = {**stored, "guards": tuple(Guard(**guard) for guard in stored["guards"])}
    return _RULES[fields.pop("rule")](**fields)


def guard_facts(rule: AnyRule, candidates: pd.DataFrame) -> list[dict[str, Any]]:
    """Return each guard's metric, reference value and bounds, and how many candidates fail it."""
    tests = rule.tests(candidates)
    return [
        {"figure": guard.figure, "label": guard.label, "reference": guard.reference}
        | dict(zip(("lowest", "highest"), guard.bounds, strict=True))
        | {"failed_by": int((~tests[guard.name]).sum())}
        for guard in rule.guards
    ]
