"""A core's raw scores under many θ. They are linear in it, by a sparse matrix J."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from diverse_tf.models.estimators.core import Core, Reach


@dataclass(frozen=True, eq=False)
class Terms:
    """`scaling` and `ties` are the core's, or as a run has stored them. Each θ is
    (members, knobs).

    Rows are `shared` by all the members, or else each has as many of its own, in turn.
    """

    core: Core
    scaling: np.ndarray
    ties: np.ndarray

    @property
    def size(self) -> int:
        return len(self.scaling)

    def changes(self, theta: np.ndarray) -> np.ndarray:
        """Of the core's terms."""
        moved = theta * self.scaling if self.scaling.ndim == 1 else theta @ self.scaling
        return moved[:, self.ties] if self._tying is not None else moved

    def raw(self, reach: Reach, changes: np.ndarray, shared: bool) -> np.ndarray:
        """(members, rows, outputs)."""
        shape = len(changes), -1, reach.raw.shape[1]
        if shared:
            return reach.raw + (self._matrix(reach, 1) @ changes.T).T.reshape(shape)
        moved = self._matrix(reach, len(changes)) @ changes.ravel()
        return reach.raw.reshape(shape) + moved.reshape(shape)

    def slopes(self, reach: Reach, weights: np.ndarray, shared: bool) -> np.ndarray:
        """In θ, of the `raw` scores times these weights."""
        weights, members = weights.astype(np.float32), len(weights)
        if shared:
            found = (self._matrix(reach, 1).T @ weights.reshape(members, -1).T).T
        else:
            found = (self._matrix(reach, members).T @ weights.ravel()).reshape(members, -1)
        found = np.ascontiguousarray(found if self._tying is None else found @ self._tying)
        return found * self.scaling if self.scaling.ndim == 1 else found @ self.scaling.T

    def _matrix(self, reach: Reach, blocks: int) -> sparse.csr_array:
        """J, a line for each row and output. Each block of rows has columns of its own."""
        count, places = len(self.ties), reach.places + self._offsets
        if blocks > 1:
            places += np.repeat(np.arange(blocks, dtype=np.int32) * count, len(places) // blocks)[
                :, None, None
            ]
        factors = np.broadcast_to(reach.factors if reach.factors.size else 1, places.shape)
        starts = np.arange(0, places.size + 1, places.shape[2], dtype=np.int32)
        content = factors.astype(np.float32).ravel(), places.ravel(), starts
        return sparse.csr_array(content, (len(starts) - 1, blocks * count))

    @cached_property
    def _offsets(self) -> np.ndarray:
        return self.core.offsets.astype(np.int32)

    @cached_property
    def _tying(self) -> sparse.csr_array | None:
        ties = self.ties
        if np.array_equal(ties, terms := np.arange(len(ties))):
            return None
        return sparse.csr_array((np.ones(len(ties), np.float32), (terms, ties)))
