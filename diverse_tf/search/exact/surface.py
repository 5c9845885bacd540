"""Describe the validation loss as a function of a linear model's coefficients."""

from typing import NamedTuple

import numpy as np

from diverse_tf.search.exact.losses import ConvexLoss

_LEAST_VARIANCE = 1e-11  # of the largest. Below it, columns are taken to be collinear.
_ROUNDING = 1e-6
_NUDGE = 1e-4
_NEWTON_STEPS = 200
_HALVINGS = 40
_FLOAT32_ROUNDING = 2.0**-24
# A tile of scores stays in the processor's cache, and is square enough for quick matrix products.
_SCORES_IN_A_TILE = 2**17
_LEAST_ROWS_IN_A_TILE = 512


class _Rows(NamedTuple):
    """Holds the validation rows in one precision, with the signs that the loss asks for.

    `design` is whitened, and `scores` are the model's own, (outputs, rows).
    """

    design: np.ndarray
    weighted_design: np.ndarray
    weights: np.ndarray
    scores: np.ndarray

    def scores_at(self, points: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """Return the raw scores of these rows at each point, (points, outputs, rows)."""
        changes = points.reshape(-1, self.design.shape[1]) @ self.design[rows].T
        scores = changes.reshape(len(points), len(self.scores), -1)
        scores += self.scores[:, rows]
        return scores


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
        self._y = y[counted[distinct]]
        design = design * loss.signs(self._y)[:, None]
        covariances = (design.T * weights) @ design
        sizes = np.sqrt(covariances.diagonal())
        self._sizes = np.where(sizes > 0, sizes, 1)
        variances, axes = np.linalg.eigh(covariances / np.outer(self._sizes, self._sizes))
        is_seen = variances > _LEAST_VARIANCE * variances.max()
        self._basis = axes[:, is_seen] / np.sqrt(variances[is_seen]) / self._sizes[:, None]
        self._unseen = axes[:, ~is_seen]
        whitened = design @ self._basis
        self._rows = _Rows(whitened, whitened * weights[:, None], weights, coefficients @ design.T)
        self._rough_rows = self._rows
        if loss.suits_float32:
            self._rough_rows = _Rows(*(array.astype(np.float32) for array in self._rows))
        self.size = len(coefficients) * self._basis.shape[1]
        self.reference_loss = float(self.at(np.zeros((1, self.size)))[0][0])

    def at(self, points: np.ndarray, error: float = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return the loss at each point, and its gradient there.

        Where its rounding should stay within `error`, a loss is taken in float32: twice as fast.
        """
        is_rough = np.zeros(len(points), bool)
        if error:
            # The scores' rounding grows with the distance, and averages out over the rows.
            distances = np.sqrt(np.einsum("ij,ij->i", points, points) / len(self._y))
            is_rough = _FLOAT32_ROUNDING * (self.reference_loss + 3 * distances) <= error
        losses = np.empty(len(points))
        gradients = np.empty_like(points)
        outputs = len(self.coefficients)
        most = max(_SCORES_IN_A_TILE // (outputs * min(_LEAST_ROWS_IN_A_TILE, len(self._y))), 1)
        for rows, is_chosen in ((self._rough_rows, is_rough), (self._rows, ~is_rough)):
            chosen = np.flatnonzero(is_chosen)
            for start in range(0, len(chosen), most):
                block = chosen[start : start + most]
                losses[block], gradients[block] = self._summed_over(rows, points[block])
        return losses, gradients

    def _summed_over(self, rows: _Rows, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the losses and gradients of a few points, adding up the rows tile by tile."""
        losses = np.zeros(len(points))
        gradients = np.zeros((len(points) * len(self.coefficients), rows.design.shape[1]))
        step = max(_SCORES_IN_A_TILE // len(gradients), _LEAST_ROWS_IN_A_TILE)
        with np.errstate(over="ignore", invalid="ignore"):  # a step may go much too far
            points = points.astype(rows.design.dtype)
            for start in range(0, len(self._y), step):
                tile = slice(start, start + step)
                scores = rows.scores_at(points, tile)
                row_losses, derivatives = self.loss.of_rows(scores, self._y[tile])
                losses += row_losses @ rows.weights[tile]
                gradients += derivatives.reshape(len(gradients), -1) @ rows.weighted_design[tile]
        return losses, gradients.reshape(points.shape)

    def inverse_hessian(self, point: np.ndarray, damping: float) -> np.ndarray:
        """Return the inverse Hessian, with `damping` times its mean curvature added first."""
        rows = self._rows
        scores = rows.scores_at(point[None])
        columns = []
        for nudge in _NUDGE * np.eye(len(self.coefficients))[:, :, None]:
            _, [above] = self.loss.of_rows(scores + nudge, self._y)
            _, [below] = self.loss.of_rows(scores - nudge, self._y)
            curvatures = (above - below) / (2 * _NUDGE)
            weighted = curvatures.T[:, :, None] * rows.weighted_design[:, None]
            columns.append(weighted.reshape(len(weighted), -1).T @ rows.design)
        values, axes = np.linalg.eigh(np.hstack(columns))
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
        return point.reshape(len(self.coefficients), -1) @ self._basis.T


def distinct_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of each distinct row, and for every row the place of its equal there."""
    # Comparing whole rows as bytes is many times quicker than `np.unique` along an axis.
    matrix = np.ascontiguousarray(matrix)
    as_bytes = matrix.view(np.dtype((np.void, matrix[0].nbytes))).ravel()
    _, distinct, places = np.unique(as_bytes, return_index=True, return_inverse=True)
    return distinct, places
