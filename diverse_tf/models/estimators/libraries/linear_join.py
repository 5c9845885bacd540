"""Join two of scikit-learn's linear models, by averaging their coefficients."""

from typing import Any, Self

import numpy as np

from diverse_tf.errors import DiverseError
from diverse_tf.models.estimators.column_map import ColumnMap
from diverse_tf.models.estimators.copying import fitted_copy
from diverse_tf.models.estimators.joinable import Joinable
from diverse_tf.models.estimators.libraries.linear_core import Linear


class JoinableLinear(Joinable, Linear):
    """Moves the coefficients toward the previous model's, in this model's units."""

    @property
    def monotone_signs(self) -> dict[int, int]:
        is_positive = getattr(self.model, "positive", False)
        return dict.fromkeys(range(self.terms.shape[1] - 1), 1) if is_positive else {}

    def translated(self, previous: Self, columns: ColumnMap) -> np.ndarray:
        if len(previous.terms) != len(self.terms):
            raise DiverseError("The two models differ in their numbers of outputs.")
        terms = np.zeros_like(self.terms)
        terms[:, 0] = previous.terms[:, 0]
        coefficients = previous.terms[:, 1:]
        for position in np.flatnonzero(coefficients.any(axis=0)):
            match = columns.number(int(position))
            slope, intercept = match.line
            terms[:, 1 + match.position] += slope * coefficients[:, position]
            terms[:, 0] += intercept * coefficients[:, position]
        if not getattr(self.model, "fit_intercept", True) and terms[:, 0].any():
            raise DiverseError("Your model has no intercept, and the previous one would need one.")
        return terms

    def joined(self, parts: np.ndarray, share: float) -> Any:
        return self.shifted(fitted_copy(self.model), share * (parts - self.terms))

    def tree_count(self) -> None:
        return None
