"""Pick the reasons for a decision: the largest effects on each side, and how far models agree."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.stats import rankdata

from diverse_tf.ranking.aggregation import borda_scores
from diverse_tf.reasons.effects import CLEAR_ERRORS, Effects

LEADING = 3
_AGREED = 2 / 3
_ROUNDING = 1e-6  # of the scale of the scores
_LEAST_SHARE = 0.05  # of the case's largest effect


class Reasons(NamedTuple):
    """Holds each feature's effect on each case. Every array is (cases, features).

    Attributes:
        effects: the effects on the score, in the user's own model.
        errors: their standard errors.
        pushes: the effects, signed so that a positive one is toward the decision.
        order: the features, starting with those that the models rank most for the decision.
        agreement: the share of the models that count it among their leading ones, on its side.
    """

    effects: np.ndarray
    errors: np.ndarray
    pushes: np.ndarray
    order: np.ndarray
    agreement: np.ndarray

    @classmethod
    def of(cls, effects: Effects, signs: np.ndarray, scale: float) -> Self:
        """Rank the effects and measure the models' agreement. The user's model is the first.

        `signs` has 1 for a case if a higher score is toward its decision, and otherwise -1. `scale`
        is a score's typical size; an effect that is mere rounding beside it counts as 0.
        """
        values = np.where(np.abs(effects.values) > _ROUNDING * scale, effects.values, 0)
        pushes = values * signs[:, None, None]
        ranks = rankdata(-pushes, axis=2)
        # By the Borda count over all models; the user's model breaks ties.
        order = np.lexsort([-pushes[:, 0], -borda_scores(ranks)])
        is_for = (ranks <= LEADING) & (pushes > 0)
        is_against = (ranks > pushes.shape[2] - LEADING) & (pushes < 0)
        agrees = np.where(pushes[:, :1] > 0, is_for, is_against)
        return cls(values[:, 0], effects.errors, pushes[:, 0], order, agrees.mean(axis=1))

    def are_leading(self) -> np.ndarray:
        """Return which effects may be given as reasons: the largest few on each side.

        They stop short of any that is not clear of its sampling error, and a case whose largest
        effect is unclear has none, since a list without it would mislead.
        """
        sizes = np.abs(self.effects)
        largest = sizes.max(axis=1, keepdims=True)
        is_clear = (sizes > CLEAR_ERRORS * self.errors) & (sizes >= _LEAST_SHARE * largest)
        leading = np.zeros(sizes.shape, bool)
        for pushes in (self.pushes, -self.pushes):
            top = np.argsort(-pushes, axis=1, kind="stable")[:, :LEADING]
            is_reason = np.take_along_axis(is_clear & (pushes > 0), top, axis=1)
            # The running product ends a side's list at the first effect that is no reason.
            leading[np.arange(len(top))[:, None], top] |= is_reason.cumprod(axis=1, dtype=bool)
        return leading & (leading & (sizes == largest)).any(axis=1, keepdims=True)

    def lines(self, names: list[str]) -> list[list[dict[str, Any]]]:
        """Return each case's effects as plain values, in their `order`."""
        leading = self.are_leading()
        return [
            [
                {
                    "feature": names[feature],
                    "effect": float(self.effects[case, feature]),
                    "error": float(self.errors[case, feature]),
                    "agreement": float(self.agreement[case, feature]),
                    "is_for": bool(self.pushes[case, feature] > 0),
                    "is_leading": bool(leading[case, feature]),
                }
                for feature in order
                if self.effects[case, feature]
            ]
            for case, order in enumerate(self.order.tolist())
        ]


def leading_on_side(lines: list[dict[str, Any]], is_for: bool) -> list[dict[str, Any]]:
    """Return a case's reasons for its decision, or against it, from the largest."""
    chosen = [line for line in lines if line["is_leading"] and line["is_for"] == is_for]
    return sorted(chosen, key=lambda line: -abs(line["effect"]))


def are_shared(lines: list[dict[str, Any]]) -> bool:
    """Return whether most models have the first of a case's reasons."""
    return all(line["agreement"] >= _AGREED for line in leading_on_side(lines, True)[:1])
