"""Adapt scikit-learn's linear models."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from diverse_tf.models.estimators.core import Core, Fitting, Reach
from diverse_tf.models.estimators.last_step import reads_bare_numbers
from diverse_tf.models.estimators.objectives import Objective, scikit_learn_objective

_MOST_MIXED = 1024
_LEAST_VARIANCE = 1e-6  # of the largest. One-hot columns add up to the intercept's.


class Linear(Core):
    """Exposes a linear model's terms, which are each output's intercept and coefficients."""

    terms_name = "coefficients"

    def reach(self, x: Any) -> Reach:
        """Return the rows' raw scores, with the terms that each uses and their multipliers.

        The multipliers are a 1 for the intercept, and then the row's values. A sparse row lists
        only its stored entries, padded with zeros to the length of the longest.
        """
        if not sparse.issparse(x):
            factors = np.insert(np.asarray(x, float), 0, 1, axis=1)
            places = np.broadcast_to(np.arange(factors.shape[1], dtype=np.int32), factors.shape)
            return Reach(factors @ self.terms.T, places[:, None], factors[:, None])
        rows = sparse.hstack([np.ones((x.shape[0], 1)), x], format="csr")
        counts = np.diff(rows.indptr)
        is_filled = np.arange(counts.max()) < counts[:, None]
        places = np.zeros(is_filled.shape, np.int32)
        factors = np.zeros(is_filled.shape)
        places[is_filled] = rows.indices
        factors[is_filled] = rows.data
        return Reach(rows @ self.terms.T, places[:, None], factors[:, None])

    @property
    def offsets(self) -> np.ndarray:
        return np.arange(len(self.terms))[:, None] * self.terms.shape[1]

    @property
    def slot_seconds(self) -> float:
        return 0.0  # a row holds its own factors

    @property
    def slots(self) -> int:
        return min(self.terms.size, _MOST_MIXED)

    @cached_property
    def ties(self) -> np.ndarray:
        return np.arange(self.terms.size)

    def scaling(self, reach: Reach, unit: float) -> np.ndarray:
        """Return how far a θ of 1 moves each term, or a matrix that mixes the terms.

        The matrix whitens the sample rows in `reach`, so that the knobs have similar,
        non-overlapping effects of about `unit` on the raw score, whatever the columns' units. A
        model without an intercept gets none.
        """
        outputs, width = self.terms.shape
        row_count = len(reach.raw)
        starts = np.arange(row_count + 1) * reach.places.shape[2]
        rows = sparse.csr_array(
            (reach.factors.ravel(), reach.places.ravel(), starts), (row_count, width)
        )
        root_mean_squares = np.sqrt(rows.power(2).mean(axis=0))
        spans = np.divide(1, root_mean_squares, out=np.zeros(width), where=root_mean_squares > 0)
        spans[0] *= getattr(self.model, "fit_intercept", True)
        # Coefficients that must stay positive move by less than their own size.
        if getattr(self.model, "positive", False):
            return np.minimum(
                unit * spans, 0.99 * np.insert(self.terms[:, 1:], 0, np.inf, axis=1)
            ).ravel()
        # There are too many terms for a matrix. The cap keeps the steps of rare columns small.
        if self.terms.size > _MOST_MIXED:
            return unit * np.tile(np.minimum(spans, np.quantile(spans[spans > 0], 0.1)), outputs)
        variances, axes = np.linalg.eigh(
            (rows.T @ rows).toarray() * np.outer(spans, spans) / row_count
        )
        has_variance = variances > _LEAST_VARIANCE * variances.max()
        kept_axes = axes[:, has_variance]
        whitening = (kept_axes / np.sqrt(variances[has_variance])) @ kept_axes.T
        return unit * np.kron(np.eye(outputs), whitening * spans)

    @property
    def objective(self) -> Objective | None:
        return scikit_learn_objective(self.model)

    def refitted(self, fresh: Any, train: Fitting, val: Fitting | None, seed: int) -> Any:
        if not reads_bare_numbers(fresh, train.x):
            return super().refitted(fresh, train, val, seed)
        fitted = super().refitted(fresh, train._replace(x=train.x.to_numpy()), val, seed)
        fitted.feature_names_in_ = np.array(train.x.columns.tolist(), object)
        return fitted

    def shifted(self, model: Any, changes: np.ndarray) -> Any:
        terms = self.terms + changes.reshape(self.terms.shape)
        model.coef_ = terms[:, 1:].reshape(model.coef_.shape)
        model.intercept_ = terms[:, 0] if np.ndim(model.intercept_) else terms[0, 0]
        return model

    @cached_property
    def terms(self) -> np.ndarray:
        """The terms as (outputs, 1 + features), with the intercept first."""
        coefficients = self.model.coef_
        if sparse.issparse(coefficients):
            coefficients = coefficients.toarray()
        coefficients = np.atleast_2d(coefficients).astype(float)
        return np.column_stack(
            [np.broadcast_to(self.model.intercept_, len(coefficients)), coefficients]
        )
