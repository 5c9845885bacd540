"""Learn the curvature of the loss by BFGS, for each problem of a batch."""

import numpy as np

_LEAST_VECTORS = 32
_GROWTH_WHERE_FLAT = 4


class InverseHessians:
    """Holds an inverse Hessian for each problem. All start as one shared matrix.

    Most problems end in a few steps, so an update is kept as its two vectors. Only a long list of
    them is multiplied out, into a matrix for each problem.
    """

    def __init__(self, shared: np.ndarray, count: int) -> None:
        self._base = shared
        self._scales = np.ones((count, 1, 1))
        self._vectors = np.empty((count, 0, len(shared)))

    def times(self, vectors: np.ndarray) -> np.ndarray:
        """Multiply each problem's `vectors`, (problems, vectors, size), by its matrix."""
        if self._base.ndim == 2:
            products = (vectors.reshape(-1, len(self._base)) @ self._base).reshape(vectors.shape)
        else:
            products = vectors @ self._base
        if self._vectors.size:
            overlaps = vectors @ self._vectors.transpose(0, 2, 1)
            products += overlaps[:, :, self._partners()] @ self._vectors
        products *= self._scales
        return products

    def update(
        self, steps: np.ndarray, turns: np.ndarray, is_taken: np.ndarray, least_bend: float
    ) -> None:
        """Learn from the steps that were taken, and from the `turns` of the gradients over them."""
        bends = dot(steps, turns)
        is_bent = is_taken & (bends > least_bend)
        factors = np.divide(1, bends, out=np.zeros_like(bends), where=is_bent)
        expected = self.times(turns[:, None])[:, 0]
        partners = ((1 + factors * dot(turns, expected)) / 2)[:, None] * steps - expected
        partners *= factors[:, None] / self._scales[:, 0]
        self._vectors = np.concatenate([self._vectors, steps[:, None], partners[:, None]], axis=1)
        # Where the loss is flat there is no curvature to learn, so the steps grow instead.
        self._scales[is_taken & ~is_bent] *= _GROWTH_WHERE_FLAT
        if self._vectors.shape[1] > max(_LEAST_VECTORS, steps.shape[1] // 2):
            updates = self._vectors.transpose(0, 2, 1) @ self._vectors[:, self._partners()]
            self._base = np.add(updates, self._base, out=updates)
            self._vectors = self._vectors[:, :0]

    def keep(self, is_kept: np.ndarray) -> None:
        """Drop the problems that are not kept."""
        self._scales = self._scales[is_kept]
        self._vectors = self._vectors[is_kept]
        if self._base.ndim == 3:
            self._base = self._base[is_kept]

    def _partners(self) -> np.ndarray:
        """Return the place of each vector's partner. A pair u, v stands for u vᵀ + v uᵀ."""
        return np.arange(self._vectors.shape[1]) ^ 1


def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the dot product of each line of one matrix with the same line of the other."""
    return np.einsum("ij,ij->i", first, second)
