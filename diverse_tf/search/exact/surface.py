"""Describe the validation loss as a function of a linear model's coefficients."""

import numpy as np

from diverse_tf.search.exact.losses import ConvexLoss
from diverse_tf.search.exact.tiles import Tiles

_LEAST_VARIANCE = 1e-11  # of the largest. Below it, columns are taken to be collinear.
_ROUNDING = 1e-6
_NEWTON_STEPS = 200
_HALVINGS = 40
_FLOAT32_ROUNDING = 2.0**-24
_LEAST_VARIANCE_IN_FLOAT32 = 1e-7  # whitening magnifies the rounding of a gradient


class Surface:
    """Gives the loss at any *point*: a change of the coefficients, in whitened coordinates.

    The point 0 is the model. Changes that move no validation row's score have no coordinate.

    Attributes:
        size: the number of coordinates.
        reference_loss: the model's own loss.
    """

    def __init__(
        self,
        loss: ConvexLoss,
        coefficients: np.ndarray,
        design: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray | None = None,
    ) -> None:
        """Take the model's `coefficients`, (outputs, terms), and the validation rows."""
        weights = np.ones(len(y)) if weights is None else np.asarray(weights, float)
        counted = np.flatnonzero(weights > 0)
        distinct, places = distinct_rows(np.column_stack([design, y])[counted])
        weights = np.bincount(places, weights[counted]) / weights.sum()
        design = design[counted[distinct]]
        self.loss = loss
        self.coefficients = coefficients
        y = y[counted[distinct]]
        design = design * loss.signs(y)[:, None]
        covariances = (design.T * weights) @ design
        sizes = np.sqrt(covariances.diagonal())
        self._sizes = np.where(sizes > 0, sizes, 1)
        variances, axes = np.linalg.eigh(covariances / np.outer(self._sizes, self._sizes))
        is_seen = variances > _LEAST_VARIANCE * variances.max()
        self._basis = axes[:, is_seen] / np.sqrt(variances[is_seen]) / self._sizes[:, None]
        self._unseen = axes[:, ~is_seen]
        self._row_count = len(y)
        self._tiles = Tiles(loss, design, y, weights, np.float64)
        self._rough_tiles = self._tiles
        is_even = (variances[is_seen] > _LEAST_VARIANCE_IN_FLOAT32 * variances.max()).all()
        if loss.suits_float32 and is_even:
            self._rough_tiles = Tiles(loss, design, y, weights, np.float32)
        self.size = len(coefficients) * self._basis.shape[1]
        self.reference_loss = float(self.at(np.zeros((1, self.size)))[0][0])

    def at(self, points: np.ndarray, error: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return the loss at each point, and its gradient there.

        Where its rounding should stay within `error`, a loss is taken in float32: twice as fast.
        """
        coefficients = self.coefficients + self._changes(points)
        is_rough = np.zeros(len(points), bool)
        if error:
            # The scores' rounding grows with their terms, and averages out over the rows.
            squares = (coefficients**2 @ self._sizes**2).sum(axis=1)
            spread = np.sqrt(squares / self._row_count)
            is_rough = _FLOAT32_ROUNDING * (self.reference_loss + 3 * spread) <= error
        losses = np.empty(len(points))
        gradients = np.empty_like(coefficients)
        for tiles, is_chosen in ((self._rough_tiles, is_rough), (self._tiles, ~is_rough)):
            losses[is_chosen], gradients[is_chosen] = tiles.losses(coefficients[is_chosen])
        return losses, self.directions(gradients)

    def inverse_hessian(self, point: np.ndarray, damping: float) -> np.ndarray:
        """Return the inverse Hessian, with `damping` times its mean curvature added first."""
        hessian = self._tiles.hessian(self.coefficients + self.change(point), self._basis)
        values, axes = np.linalg.eigh(hessian)
        values = np.maximum(values, 0) + damping * max(values.mean(), 1e-12)
        return (axes / values) @ axes.T

    def descent(self, tolerance: float) -> list[tuple[np.ndarray, float]]:
        """Return the points and losses of Newton's method, from the model to the least loss.

        Under separation no loss is least. The last is then within `tolerance` of the limit.
        """
        point = np.zeros(self.size)
        [loss], [gradient] = self.at(point[None])
        path = [(point, float(loss))]
        for _ in range(_NEWTON_STEPS):
            step = -self.inverse_hessian(point, 1e-9) @ gradient
            if -gradient @ step <= tolerance:
                break
            for _ in range(_HALVINGS):
                [new_loss], [new_gradient] = self.at((point + step)[None])
                if new_loss <= loss + 0.1 * gradient @ step:
                    break
                step /= 2
            else:
                break
            point, loss, gradient = point + step, new_loss, new_gradient
            path.append((point, float(loss)))
        return path

    def directions(self, readings: np.ndarray) -> np.ndarray:
        """Return the gradient of each reading, (readings, outputs, terms), in the coordinates."""
        return (readings.reshape(-1, readings.shape[-1]) @ self._basis).reshape(-1, self.size)

    def free_changes(self, readings: np.ndarray) -> np.ndarray:
        """Return for each reading a change that raises it by 1 and moves no validation row.

        It is all zeros if there is none, which means that the rows pin the reading down.
        """
        scaled = readings / self._sizes
        unseen = scaled @ self._unseen
        squares = (unseen**2).sum(axis=(1, 2))
        is_free = squares > _ROUNDING**2 * (scaled**2).sum(axis=(1, 2))
        factors = np.divide(1, squares, out=np.zeros_like(squares), where=is_free)
        return unseen @ self._unseen.T / self._sizes * factors[:, None, None]

    def change(self, point: np.ndarray) -> np.ndarray:
        """Return the change of the coefficients that a point stands for, (outputs, terms)."""
        return self._changes(point[None])[0]

    def _changes(self, points: np.ndarray) -> np.ndarray:
        changes = points.reshape(-1, self._basis.shape[1]) @ self._basis.T
        return changes.reshape(-1, *self.coefficients.shape)


def distinct_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of each distinct row, and for every row the place of its equal there."""
    # Comparing whole rows as bytes is many times quicker than `np.unique` along an axis.
    matrix = np.ascontiguousarray(matrix)
    as_bytes = matrix.view(np.dtype((np.void, matrix[0].nbytes))).ravel()
    _, distinct, places = np.unique(as_bytes, return_index=True, return_inverse=True)
    return distinct, places
