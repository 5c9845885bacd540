"""Add up a loss over the validation rows, for many choices of the coefficients at once."""

from typing import NamedTuple

import numpy as np

from diverse_tf.search.exact.losses import ConvexLoss

# A tile's scores stay in the processor's cache, and are square enough for quick matrix products.
_ROWS_IN_A_TILE = 512
_SCORES_IN_A_TILE = 2**17
_NUDGE = 1e-4


class _Tile(NamedTuple):
    """Holds some rows. Its designs are (terms, rows), of only the `terms` that those rows use."""

    terms: np.ndarray
    design: np.ndarray
    weighted_design: np.ndarray
    weights: np.ndarray
    y: np.ndarray


class Tiles:
    """Holds the rows in one precision. Rows with the same rare columns share a tile.

    Most tiles of one-hot codes then leave out most of the columns, which halves the work.
    """

    def __init__(
        self,
        loss: ConvexLoss,
        design: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        dtype: type[np.floating],
    ) -> None:
        self._loss = loss
        self._dtype = dtype
        is_used = design != 0
        commonest_first = np.argsort(-is_used.sum(axis=0), kind="stable")
        order = np.lexsort(is_used.T[commonest_first])  # it goes by its last key first
        self._tiles = []
        for rows in np.split(order, range(_ROWS_IN_A_TILE, len(y), _ROWS_IN_A_TILE)):
            terms = np.flatnonzero(is_used[rows].any(axis=0))
            part = design[np.ix_(rows, terms)].T.astype(dtype, order="C")
            row_weights = weights[rows].astype(dtype)
            self._tiles.append(_Tile(terms, part, part * row_weights, row_weights, y[rows]))

    def losses(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the losses and gradients of `coefficients`, (models, outputs, terms)."""
        losses = np.empty(len(coefficients))
        gradients = np.empty_like(coefficients)
        most = max(_SCORES_IN_A_TILE // (coefficients.shape[1] * len(self._tiles[0].y)), 1)
        with np.errstate(over="ignore", invalid="ignore"):  # a step may go much too far
            for start in range(0, len(coefficients), most):
                block = slice(start, start + most)
                losses[block], gradients[block] = self._summed(coefficients[block])
        return losses, gradients

    def hessian(self, coefficients: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """Return the Hessian of one model's loss, in the columns of `basis` for each output."""
        outputs = len(coefficients)
        size = outputs * basis.shape[1]
        hessian = np.zeros((outputs, basis.shape[1], size))
        nudges = _NUDGE * np.eye(outputs)[:, :, None]
        for tile in self._tiles:
            scores = coefficients[:, tile.terms] @ tile.design
            _, above = self._loss.of_rows(scores + nudges, tile.y)
            _, below = self._loss.of_rows(scores - nudges, tile.y)
            design = basis[tile.terms].T @ tile.design
            for output, curvatures in enumerate((above - below) / (2 * _NUDGE) * tile.weights):
                hessian[output] += design @ (curvatures[:, None] * design).reshape(size, -1).T
        return hessian.reshape(size, size)

    def _summed(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        models, outputs, terms = coefficients.shape
        by_term = coefficients.reshape(-1, terms).T.astype(self._dtype, order="C")
        losses = np.zeros(models)
        gradients = np.zeros_like(by_term)
        for tile in self._tiles:
            scores = (by_term[tile.terms].T @ tile.design).reshape(models, outputs, -1)
            row_losses, derivatives = self._loss.of_rows(scores, tile.y)
            losses += row_losses @ tile.weights
            gradients[tile.terms] += tile.weighted_design @ derivatives.reshape(-1, len(tile.y)).T
        return losses, gradients.T.reshape(coefficients.shape)
