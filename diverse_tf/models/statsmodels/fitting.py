"""Fit a model's specification to some rows of its design matrix."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import WLS

from diverse_tf.data.splits import Split
from diverse_tf.models.statsmodels.results import family_of, with_coefficients

_LEAST_NEW_PART = 1e-9  # of a column's length


@dataclass(frozen=True)
class SpecificationFit:
    """Fits as `results` were fitted. The one input of its rows is their design matrix."""

    results: Any

    def __call__(self, train: Split, val: None, seed: int) -> Any:
        """Fit the model to the rows of `train`, and return results with the new coefficients.

        A column that these rows cannot estimate gets 0. `val` and `seed` are not used, since
        nothing stops early or is random.
        """
        design = np.asarray(train.inputs[0])
        labels = np.asarray(train.labels, float)
        is_estimable = _estimable_columns(design)
        coefficients = np.zeros(design.shape[1])
        # Some draws separate a rare level. Its coefficient then grows, but its scores settle.
        with warnings.catch_warnings(action="ignore"):
            fitted = self._fitted(design[:, is_estimable], labels, train.weights)
        coefficients[is_estimable] = fitted.params
        return with_coefficients(self.results, coefficients)

    def _fitted(self, design: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> Any:
        """Fit a model of the original's kind to this design matrix, and return its results."""
        model = self.results.model
        if isinstance(model, WLS):
            return WLS(labels, design, 1.0 if weights is None else weights).fit()
        if isinstance(model, GLM):
            # Both kinds of weights give the same coefficients.
            glm = GLM(labels, design, model.family, var_weights=weights)
            return glm.fit(method=self.results.method)
        # What is left is a Logit or a Probit, since OLS is a subclass of WLS.
        settings = self.results.mle_settings
        try:
            return type(model)(labels, design, check_rank=False).fit(
                method=settings["optimizer"],
                maxiter=settings["maxiter"],
                disp=False,
                skip_hessian=True,
            )
        except np.linalg.LinAlgError:  # separation can make the Hessian singular, which IRLS bears
            return GLM(labels, design, family_of(model)).fit()


def _estimable_columns(design: np.ndarray) -> np.ndarray:
    """Return which columns are not combinations of earlier ones, as that of an absent level is.

    It goes by Gram-Schmidt: a column is kept if a part of it lies outside the span of those kept so
    far.
    """
    # Its columns have the same lengths and angles as the design's, and far fewer entries.
    triangle = np.asarray(np.linalg.qr(design, mode="r"))
    basis = np.empty((len(triangle), 0))
    is_estimable = np.zeros(design.shape[1], bool)
    for position, column in enumerate(triangle.T):
        new_part = column - basis @ (basis.T @ column)
        new_part -= basis @ (basis.T @ new_part)  # a second pass removes the first one's rounding
        length = np.linalg.norm(new_part)
        if length > _LEAST_NEW_PART * np.linalg.norm(column):
            is_estimable[position] = True
            basis = np.column_stack([basis, new_part / length])
    return is_estimable
