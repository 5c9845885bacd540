"""Compute a core's raw scores under many θ. They are linear in θ, by a Jacobian J."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from diverse_tf.models.estimators.core import Core, Reach


@dataclass(frozen=True, eq=False)
class Terms:
    """Maps θ, which is (members, knobs), to a core's terms and raw scores.

    `scaling` and `ties` are the core's, or those that a run has stored. Rows are either `shared` by
    all the members, or come in equal blocks, one for each member in turn.
    """

    core: Core
    scaling: np.ndarray
    ties: np.ndarray

    @property
    def size(self) -> int:
        """The number of knobs."""
        return len(self.scaling)

    def changes(self, theta: np.ndarray) -> np.ndarray:
        """Return the change that each θ makes to the core's terms."""
        knob_changes = theta * self.scaling if self.scaling.ndim == 1 else theta @ self.scaling
        return knob_changes[:, self.ties] if self._tying is not None else knob_changes

    def raw(self, reach: Reach, changes: np.ndarray, shared: bool) -> np.ndarray:
        """Return the raw scores after these changes to the terms, as (members, rows, outputs).

        `changes` are (members, terms). Unless the rows of `reach` are `shared`, each member has its
        own block of them.
        """
        shape = len(changes), -1, reach.raw.shape[1]
        if self._is_dense(reach):
            factors = self._factors(reach, len(changes), shared)
            coefficients = changes.reshape(len(changes), shape[2], -1)
            shifts = factors @ coefficients.swapaxes(1, 2)
            return reach.raw.reshape(len(factors), *shape[1:]) + shifts
        if shared:
            return reach.raw + (self._jacobian(reach, 1) @ changes.T).T.reshape(shape)
        shifts = self._jacobian(reach, len(changes)) @ changes.ravel()
        return reach.raw.reshape(shape) + shifts.reshape(shape)

    def logit_gradients(self, reach: Reach, weights: np.ndarray, shared: bool) -> np.ndarray:
        """Return the gradient in θ of the weighted sum of the `raw` scores.

        `weights` are (members, rows, outputs), and the result is (members, knobs). The gradient
        goes back from the scores to the terms, to their knobs, and to θ.
        """
        weights = weights.astype(np.float32)
        members = len(weights)
        if self._is_dense(reach):
            factors = self._factors(reach, members, shared)
            gradients = (weights.swapaxes(1, 2) @ factors).reshape(members, -1)
        elif shared:
            gradients = (self._jacobian(reach, 1).T @ weights.reshape(members, -1).T).T
        else:
            gradients = (self._jacobian(reach, members).T @ weights.ravel()).reshape(members, -1)
        if self._tying is not None:
            gradients = gradients @ self._tying
        gradients = np.ascontiguousarray(gradients)
        return gradients * self.scaling if self.scaling.ndim == 1 else gradients @ self.scaling.T

    def _is_dense(self, reach: Reach) -> bool:
        """Tell whether each row has a factor for every term of an output, in their order."""
        _, outputs, width = reach.factors.shape
        has_all_terms = outputs == 1 and width * reach.raw.shape[1] == len(self.ties)
        return has_all_terms and bool(np.all(reach.places == np.arange(width, dtype=np.int32)))

    def _factors(self, reach: Reach, members: int, shared: bool) -> np.ndarray:
        """Return the dense J of one output, (1 or members, rows, terms)."""
        factors = reach.factors.astype(np.float32)
        return factors.reshape(1 if shared else members, -1, factors.shape[2])

    def _jacobian(self, reach: Reach, blocks: int) -> sparse.csr_array:
        """Return J, the derivative of each raw score in each term, as a sparse matrix.

        It has a line for each row and output. The rows come in `blocks` of equal size, one for each
        member, and each block has its own columns, so that one product serves all the members.
        """
        term_count = len(self.ties)
        places = reach.places + self._offsets
        if blocks > 1:
            block_starts = np.arange(blocks, dtype=np.int32) * term_count
            places += np.repeat(block_starts, len(places) // blocks)[:, None, None]
        factors = np.broadcast_to(reach.factors if reach.factors.size else 1, places.shape)
        # Every line has one entry for each slot, so the lines start at even steps.
        starts = np.arange(0, places.size + 1, places.shape[2], dtype=np.int32)
        content = factors.astype(np.float32).ravel(), places.ravel(), starts
        return sparse.csr_array(content, (len(starts) - 1, blocks * term_count))

    @cached_property
    def _offsets(self) -> np.ndarray:
        return self.core.offsets.astype(np.int32)

    @cached_property
    def _tying(self) -> sparse.csr_array | None:
        """The 0/1 matrix from terms to their knobs, or None if each term is its own knob."""
        ties = self.ties
        terms = np.arange(len(ties))
        if np.array_equal(ties, terms):
            return None
        return sparse.csr_array((np.ones(len(ties), np.float32), (terms, ties)))
