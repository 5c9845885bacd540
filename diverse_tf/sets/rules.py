"""Admission: which candidates count as equally good."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

# A column of the candidate table, for a source whose reference is one of the candidates.
IS_REFERENCE = "is_reference"


@dataclass(frozen=True)
class Rule:
    """A model is admitted if its loss is at most `epsilon` above `reference_loss`."""

    kind: ClassVar[str] = "loss"
    column: ClassVar[str] = "val_loss"
    reference_loss: float
    epsilon: float

    def admits(self, losses: ArrayLike) -> np.ndarray:
        return np.asarray(losses) <= self.reference_loss + self.epsilon  # Eq. 2; NaN is refused


@dataclass(frozen=True)
class Threshold:
    """A model is admitted if its score is at least `alpha`."""

    kind: ClassVar[str] = "score"
    column: ClassVar[str] = "val_score"
    alpha: float

    def admits(self, scores: ArrayLike) -> np.ndarray:
        # 0.9 - 0.1 must admit an accuracy of 0.8.
        return np.asarray(scores) >= self.alpha - 1e-12 * abs(self.alpha)


@dataclass(frozen=True)
class Everyone:
    """With no validation rows to judge them on, all the models are admitted."""

    kind: ClassVar[str] = "everyone"
    column: ClassVar[str] = "model"

    def admits(self, names: ArrayLike) -> np.ndarray:
        return np.ones(np.shape(names), bool)


AnyRule = Rule | Threshold | Everyone

RULES = {rule.kind: rule for rule in (Rule, Threshold, Everyone)}


def admitted(rule: AnyRule, candidates: pd.DataFrame) -> np.ndarray:
    """Whether each candidate is a member. A reference that is among them always is."""
    return rule.admits(candidates[rule.column]) | np.asarray(candidates.get(IS_REFERENCE, False))
