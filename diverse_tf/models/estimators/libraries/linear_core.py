"""scikit-learn's linear models. The terms are each output's intercept and coefficients."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from diverse_tf.models.estimators.core import Core, Reach
from diverse_tf.models.estimators.objectives import Objective, scikit_learn_objective

_MOST_MIXED = 1024
_LEAST_VARIANCE = 1e-6  # of the largest. One-hot columns add up to the intercept's.


class Linear(Core):
    terms_name = "coefficients"

    def reach(self, x: Any) -> Reach:
        if not sparse.issparse(x):
            factors = np.insert(np.asarray(x, float), 0, 1, axis=1)
            places = np.broadcast_to(np.arange(factors.shape[1], dtype=np.int32), factors.shape)
            return Reach(factors @ self._terms.T, places[:, None], factors[:, None])
        rows = sparse.hstack([np.ones((x.shape[0], 1)), x], format="csr")
        is_filled = np.arange((counts := np.diff(rows.indptr)).max()) < counts[:, None]
        places, factors = np.zeros(is_filled.shape, np.int32), np.zeros(is_filled.shape)
        places[is_filled], factors[is_filled] = rows.indices, rows.data
        return Reach(rows @ self._terms.T, places[:, None], factors[:, None])

    @property
    def offsets(self) -> np.ndarray:
        return np.arange(len(self._terms))[:, None] * self._terms.shape[1]

    @property
    def slots(self) -> int:
        return min(self._terms.size, _MOST_MIXED)

    @cached_property
    def ties(self) -> np.ndarray:
        return np.arange(self._terms.size)

    def scaling(self, reach: Reach, unit: float) -> np.ndarray:
        """Under it, the knobs have like effects that do not overlap, whatever the columns' units.
        A model without an intercept gets none, and positive coefficients stay so."""
        (outputs, width), count = self._terms.shape, len(reach.raw)
        starts = np.arange(count + 1) * reach.places.shape[2]
        rows = sparse.csr_array(
            (reach.factors.ravel(), reach.places.ravel(), starts), (count, width)
        )
        sizes = np.sqrt(rows.power(2).mean(axis=0))
        spans = np.divide(1, sizes, out=np.zeros(width), where=sizes > 0)
        spans[0] *= getattr(self.model, "fit_intercept", True)
        if getattr(self.model, "positive", False):
            return np.minimum(
                unit * spans, 0.99 * np.insert(self._terms[:, 1:], 0, np.inf, axis=1)
            ).ravel()
        if self._terms.size > _MOST_MIXED:
            return unit * np.tile(np.minimum(spans, np.quantile(spans[spans > 0], 0.1)), outputs)
        variances, axes = np.linalg.eigh((rows.T @ rows).toarray() * np.outer(spans, spans) / count)
        is_seen = variances > _LEAST_VARIANCE * variances.max()
        whitening = (axes[:, is_seen] / np.sqrt(variances[is_seen])) @ axes[:, is_seen].T
        return unit * np.kron(np.eye(outputs), whitening * spans)

    @property
    def objective(self) -> Objective | None:
        return scikit_learn_objective(self.model)

    def shifted(self, model: Any, changes: np.ndarray) -> Any:
        terms = self._terms + changes.reshape(self._terms.shape)
        model.coef_ = terms[:, 1:].reshape(model.coef_.shape)
        model.intercept_ = terms[:, 0] if np.ndim(model.intercept_) else terms[0, 0]
        return model

    @cached_property
    def _terms(self) -> np.ndarray:
        own = self.model.coef_
        own = np.atleast_2d(own.toarray() if sparse.issparse(own) else own).astype(float)
        return np.column_stack([np.broadcast_to(self.model.intercept_, len(own)), own])
