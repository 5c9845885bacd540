"""The reasons that the models share."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.stats import rankdata

from diverse_tf.ranking.aggregation import borda_scores

LEADING = 3
_AGREED = 2 / 3
_ROUNDING = 1e-6  # of the scale of the scores


class Reasons(NamedTuple):
    """Each is (cases, features).

    Attributes:
        effects: on the score, in the user's own model.
        pushes: the same, toward the decision.
        order: the features, from those that the models find most for the decision.
        agreement: the share of the models that count it among their leading ones, on its side.
    """

    effects: np.ndarray
    pushes: np.ndarray
    order: np.ndarray
    agreement: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, signs: np.ndarray, scale: float) -> Self:
        """`values` are (cases, models, features), with the user's model first. A case's sign is 1
        if a higher score is toward its decision."""
        values = np.where(np.abs(values) > _ROUNDING * scale, values, 0)
        pushes = values * signs[:, None, None]
        ranks = rankdata(-pushes, axis=2)
        order = np.lexsort([-pushes[:, 0], -borda_scores(ranks)])
        is_for = (ranks <= LEADING) & (pushes > 0)
        is_against = (ranks > pushes.shape[2] - LEADING) & (pushes < 0)
        agrees = np.where(pushes[:, :1] > 0, is_for, is_against)
        return cls(values[:, 0], pushes[:, 0], order, agrees.mean(axis=1))

    def leading(self, case: int) -> list[int]:
        """Those for the decision."""
        return [own for own in self.order[case].tolist() if self.pushes[case, own] > 0][:LEADING]

    def are_shared(self, case: int) -> bool:
        """Whether most models have the first of them."""
        return all(self.agreement[case, own] >= _AGREED for own in self.leading(case)[:1])

    def lines(self, case: int, names: list[str]) -> list[dict[str, Any]]:
        return [
            {"feature": names[own], "effect": float(self.effects[case, own])}
            | {"agreement": float(self.agreement[case, own])}
            | {"is_for": bool(self.pushes[case, own] > 0)}
            for own in self.order[case]
            if self.effects[case, own]
        ]
