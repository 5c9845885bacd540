"""Compute the Rashomon set of linear regressions exactly. See docs/reference/ranking.md."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular

from diverse_tf.errors import MAX_SEED, DiverseError, check_integer, check_number, listing
from diverse_tf.ranking.ranks import numeric_table

_COLLINEAR = 1e-6
_ROUNDING = 1e-9


@dataclass(frozen=True, eq=False)
class LinearSet:
    """Describe every β with (β − centre)ᵀ covariance (β − centre) ≤ epsilon * best_mse.

    Those are the models whose mean squared error is at most (1 + epsilon) * best_mse, each with
    its best intercept. Moments have the divisor n. Make one with `linear_set`.
    """

    features: pd.Index
    centre: np.ndarray
    covariance: np.ndarray
    best_mse: float
    epsilon: float
    mean_x: np.ndarray
    mean_y: float

    def mse(self, coefficients: ArrayLike) -> np.ndarray:
        """Return each model's mean squared error, for `coefficients` of (models, features)."""
        offset = self._rows(coefficients) - self.centre
        return self.best_mse + ((offset @ self.covariance) * offset).sum(axis=1)

    def contains(self, coefficients: ArrayLike) -> np.ndarray:
        """Return whether each model is in the set."""
        return self.mse(coefficients) <= (1 + self.epsilon) * self.best_mse * (1 + _ROUNDING)

    def intercepts(self, coefficients: ArrayLike) -> np.ndarray:
        """Return each model's best intercept."""
        return self.mean_y - self._rows(coefficients) @ self.mean_x

    def sample(self, count: int, *, surface: bool = False, seed: int = 0) -> pd.DataFrame:
        """Draw the coefficients of `count` models of the set, (models, features).

        They are uniform by volume in the ellipsoid, or by area on its `surface`. Points are drawn
        in the unit ball or on its sphere, and then mapped to the ellipsoid.
        """
        count = check_integer("count", count, 1, 10**7)
        size = len(self.centre)
        rng = np.random.default_rng(check_integer("seed", seed, 0, MAX_SEED))
        factor = np.linalg.cholesky(self.covariance)
        longest = np.linalg.norm(factor, 2)
        points = np.zeros((0, size))
        while len(points) < count:
            draws = rng.standard_normal((count, size))
            draws /= np.linalg.norm(draws, axis=1, keepdims=True)
            if surface:  # mapping the sphere stretches its area by this much, up to a constant
                draws = draws[
                    rng.uniform(0, longest, count) <= np.linalg.norm(draws @ factor.T, axis=1)
                ]
            else:
                draws *= rng.random((count, 1)) ** (1 / size)
            points = np.concatenate([points, draws])
        offsets = solve_triangular(factor.T, points[:count].T).T
        return pd.DataFrame(self.centre + self._radius * offsets, columns=self.features)

    def importance(self, coefficients: ArrayLike) -> pd.DataFrame:
        """Return the exact permutation importance of any linear models, (models, features)."""
        beta = self._rows(coefficients)
        misfit = (self.centre - beta) @ self.covariance
        return pd.DataFrame(2 * beta * (beta * self._variances + misfit), columns=self.features)

    def proposition_1(self) -> pd.DataFrame:
        """Return each feature's shares of variance, total index and importance in the best model.

        With no noise and uncorrelated features, the three shares of the variance of y are equal,
        and the importance is twice the total index.
        """
        variance_y = self.best_mse + self.centre @ self.covariance @ self.centre
        total_index = self.centre**2 / self._precisions
        columns = {
            "src_squared": self.centre**2 * self._variances / variance_y,
            "rho_squared": (self.covariance @ self.centre) ** 2 / self._variances / variance_y,
            "total_share": total_index / variance_y,
            "total_index": total_index,
            "importance": 2 * self.centre**2 * self._variances,
        }
        return pd.DataFrame(columns, self.features)

    def ranges(self) -> pd.DataFrame:
        """Return the ranges over the whole set of each feature's coefficient and importance.

        `importance_low` and `_high` are the exact range of permutation importance.
        `proposition_2_low` and `_high` are the range of 2 β² σ², which equals the permutation
        importance only in the best model.
        """
        delta = self._radius * np.sqrt(self._precisions)
        sigma = np.sqrt(self._variances)
        # A tilt is 0 for a feature that is uncorrelated with the others, and grows with that
        # correlation.
        tilts = np.sqrt(np.maximum(self._variances * self._precisions - 1, 0))
        exact = np.array(
            [
                _extremes(scaled_centre, self._radius, tilt)
                for scaled_centre, tilt in zip(sigma * self.centre, tilts, strict=True)
            ]
        )
        columns = {
            "coefficient": self.centre,
            "coefficient_low": self.centre - delta,
            "coefficient_high": self.centre + delta,
            "importance": 2 * (self.centre * sigma) ** 2,
            "importance_low": exact[:, 0],
            "importance_high": exact[:, 1],
            "proposition_2_low": 2 * (np.maximum(np.abs(self.centre) - delta, 0) * sigma) ** 2,
            "proposition_2_high": 2 * ((np.abs(self.centre) + delta) * sigma) ** 2,
        }
        return pd.DataFrame(columns, self.features)

    @property
    def _radius(self) -> float:
        return float(np.sqrt(self.epsilon * self.best_mse))

    @property
    def _variances(self) -> np.ndarray:
        return np.diag(self.covariance)

    @cached_property
    def _precisions(self) -> np.ndarray:
        """The diagonal of the inverse covariance, by way of correlations, which have no units."""
        sigma = np.sqrt(self._variances)
        return np.diag(np.linalg.inv(self.covariance / np.outer(sigma, sigma))) / self._variances

    def _rows(self, coefficients: Any) -> np.ndarray:
        """Return the coefficients as a checked array, (models, features)."""
        if isinstance(coefficients, pd.Series):
            coefficients = coefficients.to_frame().T
        if isinstance(coefficients, pd.DataFrame):
            if set(coefficients.columns) != set(self.features):
                raise DiverseError(f"coefficients must have the columns {listing(self.features)}.")
            coefficients = coefficients[self.features]
        rows = numeric_table(np.atleast_2d(coefficients), "coefficients").to_numpy()
        if rows.shape[1] != len(self.centre):
            raise DiverseError(f"A model has {len(self.centre)} coefficients, not {rows.shape[1]}.")
        return rows


def linear_set(
    x: Any, y: ArrayLike, *, epsilon: float | None = None, alpha: float | None = None
) -> LinearSet:
    """Return the linear models with MSE ≤ (1 + `epsilon`) times the least, or with R² ≥ `alpha`.

    It fits `y` to `x` by least squares, which gives the set's centre. Constant or collinear columns
    are refused, since their coefficients would have no bounds.
    """
    if (epsilon is None) == (alpha is None):
        raise DiverseError("Pass one of epsilon (a share of the least error) and alpha (an R²).")
    table = numeric_table(x, "x")
    values = table.to_numpy()
    names = table.columns
    target = numeric_table(np.reshape(y, (-1, 1)), "y").to_numpy()[:, 0]
    if len(target) != len(values) or len(values) <= len(names):
        raise DiverseError(
            f"x has {len(values):,} rows and y {len(target):,}. They must be equal, and more than "
            f"the {len(names):,} columns."
        )
    constant = np.ptp(values, axis=0) == 0
    if constant.any():
        raise DiverseError(f"The columns {listing(names[constant])} are constant. Drop them.")
    centred = values - values.mean(axis=0)
    sigma = values.std(axis=0)
    left, singular, right = np.linalg.svd(centred / sigma, full_matrices=False)
    null_space = right[singular < _COLLINEAR * singular[0]]
    if len(null_space):
        collinear = names[np.abs(null_space).max(axis=0) > 1e-3]
        raise DiverseError(
            f"The columns {listing(collinear)} are collinear, so "
            "their coefficients have no bounds. Drop one of them."
        )
    centre = right.T @ (left.T @ (target - target.mean()) / singular) / sigma
    best_mse = float(np.var(target - centred @ centre))
    if alpha is not None:
        allowed_mse = (1 - check_number("alpha", alpha, 0, 1)) * target.var()
        if not 0 < best_mse <= allowed_mse:
            best_r2 = 1 - best_mse / target.var() if target.var() else 1
            raise DiverseError(
                f"alpha = {alpha:g} needs a best R² from there to below 1; it is {best_r2:.4g}."
            )
        epsilon = float(allowed_mse / best_mse - 1)
    covariance = centred.T @ centred / len(values)
    epsilon = check_number("epsilon", epsilon, 0)
    return LinearSet(
        names, centre, covariance, best_mse, epsilon, values.mean(axis=0), float(target.mean())
    )


def _extremes(t: float, s: float, k: float) -> tuple[float, float]:
    """Return the least and the greatest permutation importance of one feature over the set.

    Those are the extremes of 2 (t + s cos θ + s k sin θ)(t + s k sin θ) over θ. Here t is the
    feature's best coefficient times its standard deviation, s is the set's radius, and k is √(Σ_jj
    (Σ⁻¹)_jj − 1) for the covariance Σ. The derivative is a quartic in exp(iθ), whose roots give the
    angles to try.
    """

    def importance(theta: np.ndarray) -> np.ndarray:
        shared = t + s * k * np.sin(theta)
        return 2 * (shared + s * np.cos(theta)) * shared

    first = t * (1 - 2j * k)
    second = -s * k * (k + 1j)
    roots = np.roots([second, first, 0, -np.conj(first), -np.conj(second)])
    values = importance(np.concatenate([np.angle(roots), [0, np.pi]]))
    return values.min(), values.max()
