"""Describe the validation loss as a function of a linear model's coefficients."""

import numpy as np

from diverse_tf.search.exact.losses import ConvexLoss

_LEAST_VARIANCE = 1e-11  # of the largest. Below it, columns are taken to be collinear.
_ROUNDING = 1e-6
_NUDGE = 1e-4
_NEWTON_STEPS = 200
_HALVINGS = 40
_SCORES_AT_ONCE = 2**16  # so that they stay in the processor's cache


class Surface:
    """Gives the loss at any *point*: a change of the coefficients, in whitened coordinates.

    The point 0 is the model. Changes that move no validation row's score have no coordinate.

    Attributes:
        size: the number of coordinates.
        score_count: the number of raw scores that the loss at one point takes.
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
        design = design[weights > 0]
        self.loss = loss
        self.coefficients = coefficients
        self._y = y[weights > 0]
        self._weights = weights[weights > 0] / weights.sum()
        self._scores = coefficients @ design.T
        sizes = np.sqrt(self._weights @ design**2)
        self._sizes = np.where(sizes > 0, sizes, 1)
        scaled = design / self._sizes
        variances, axes = np.linalg.eigh((scaled.T * self._weights) @ scaled)
        is_seen = variances > _LEAST_VARIANCE * variances.max()
        self._basis = axes[:, is_seen] / np.sqrt(variances[is_seen]) / self._sizes[:, None]
        self._unseen = axes[:, ~is_seen]
        self._rows = design @ self._basis
        self._weighted_rows = self._rows * self._weights[:, None]
        self.score_count = self._scores.size
        self.size = len(coefficients) * self._basis.shape[1]
        self.reference_loss = float(self.at(np.zeros((1, self.size)))[0][0])

    def at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the loss at each point, and its gradient there."""
        scores = self._scores_at(points)
        losses = np.empty(len(points))
        step = max(_SCORES_AT_ONCE // self._scores.size, 1)
        with np.errstate(over="ignore", invalid="ignore"):  # a step may go much too far
            for start in range(0, len(points), step):
                block = slice(start, start + step)
                row_losses, scores[block] = self.loss.of_rows(scores[block], self._y)
                losses[block] = row_losses @ self._weights
            gradients = scores.reshape(-1, len(self._y)) @ self._weighted_rows
        return losses, gradients.reshape(points.shape)

    def inverse_hessian(self, point: np.ndarray, damping: float) -> np.ndarray:
        """Return the inverse Hessian, with `damping` times its mean curvature added first."""
        scores = self._scores_at(point[None])
        outputs = len(self.coefficients)
        nudges = _NUDGE * np.eye(outputs)[:, :, None]
        _, above = self.loss.of_rows(scores + nudges, self._y)
        _, below = self.loss.of_rows(scores - nudges, self._y)
        curvatures = (above - below) / (2 * _NUDGE)
        hessian = np.block(
            [[(self._weighted_rows.T * each) @ self._rows for each in line] for line in curvatures]
        )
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
        return point.reshape(len(self.coefficients), -1) @ self._basis.T

    def _scores_at(self, points: np.ndarray) -> np.ndarray:
        changes = points.reshape(-1, self._rows.shape[1]) @ self._rows.T
        scores = changes.reshape(len(points), *self._scores.shape)
        scores += self._scores
        return scores
