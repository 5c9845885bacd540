"""Find the Kemeny order exactly, by an integer program for each cycle of the majority graph.

`margins[i, j]` is the number of models that put i ahead of j, minus those that put j ahead of i.
"""

import time

import numpy as np
import scipy
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from diverse_tf.ranking.ranks import uncrossed

# A larger program does not finish in minutes, and its constraints take gigabytes.
_LARGEST_PROGRAM = 200
_NEW_TRIANGLES = 20_000


def kemeny(margins: np.ndarray, time_limit: float) -> tuple[np.ndarray, np.ndarray, bool]:
    """Find the order of the features that contradicts the fewest of the models' pairs.

    Return the best order found, a mask of the positions before which every optimal order can be
    cut, and whether both are proved. The features between two cuts are tied. `time_limit` is in
    seconds.
    """
    deadline = time.monotonic() + time_limit
    # Every optimal order keeps these components apart, and in their order of strength.
    _, component_of = connected_components(margins >= 0, connection="strong")
    strength = np.sign(margins).sum(axis=1)
    components = [np.flatnonzero(component_of == label) for label in np.unique(component_of)]
    components.sort(key=lambda component: -strength[component[0]])
    solved = {}
    # Smallest first, so that a hard component does not starve the rest.
    for index in np.argsort([len(component) for component in components]):
        solved[index] = _component(margins[np.ix_(components[index], components[index])], deadline)
    orders, starts, proofs = zip(*(solved[index] for index in range(len(components))), strict=True)
    order = np.concatenate(
        [component[inner] for component, inner in zip(components, orders, strict=True)]
    )
    return order, np.concatenate(starts), all(proofs)


def _component(margins: np.ndarray, deadline: float) -> tuple[np.ndarray, np.ndarray, bool]:
    """Return the order, the cuts and whether they are proved, for one strong component.

    If it is too large for the integer program, or the `deadline` passes before that finds an order,
    the result is an unproved local optimum.
    """
    size = len(margins)
    if not margins.any():
        return np.arange(size), np.arange(size) == 0, True
    program = _Program(size, deadline)
    order = program.best_order(margins) if size <= _LARGEST_PROGRAM else None
    if order is None:
        order = _local_optimum(margins)
        return order, np.concatenate([[True], margins[order[:-1], order[1:]] != 0]), False

    # Solve again with a slight wish to cross the cuts, until no optimal order crosses another.
    position = np.argsort(order)
    linked = np.eye(size, dtype=bool)
    while (starts := uncrossed(linked))[1:].any():
        block = np.cumsum(starts)[position]
        # The factor size² keeps that wish, summed over all pairs, below one unit of margin.
        other_order = program.best_order(size**2 * margins + np.sign(block[:, None] - block))
        if other_order is None:
            return order, starts, False
        linked[np.arange(size), position[other_order]] = True
        if np.array_equal(uncrossed(linked), starts):
            break
    return order, starts, True


class _Program:
    """Solve for a 0 or 1 for each pair. Transitivity is added only for triangles that break it."""

    def __init__(self, size: int, deadline: float) -> None:
        self.size = size
        self.deadline = deadline
        self.pairs = np.triu_indices(size, 1)
        self.variable = np.zeros((size, size), int)
        self.variable[self.pairs] = np.arange(len(self.pairs[0]))
        self.triangles = np.zeros((0, 3), int)

    def best_order(self, gains: np.ndarray) -> np.ndarray | None:
        """Return the order with the most gains[i, j] over i ahead of j; None if time runs out.

        It solves, forbids the triangles that came out as cycles, and solves again until there are
        none. Those triangles stay forbidden in later calls.
        """
        first_is_ahead = self._solve(gains) if len(self.triangles) else gains[self.pairs] >= 0
        while first_is_ahead is not None:
            ahead = np.zeros((self.size, self.size), bool)
            ahead[self.pairs], ahead.T[self.pairs] = first_is_ahead, ~first_is_ahead
            cycles = self._cycles(ahead)
            if not len(cycles):
                return np.argsort(-ahead.sum(axis=1))
            self.triangles = np.concatenate([self.triangles, cycles])
            first_is_ahead = self._solve(gains)
        return None

    def _cycles(self, ahead: np.ndarray) -> np.ndarray:
        """Return, for each cycle among i < j < k, the variables of ij, jk and ik.

        `ahead[i, j]` says that i is ahead of j. There is a cycle where ij and jk point one way and
        ik the other. Of very many cycles, an evenly spaced sample is returned.
        """
        agree = ahead[:, :, None] == ahead[None, :, :]
        i, j, k = np.nonzero(agree & (ahead[:, :, None] != ahead[:, None, :]))
        cycles = np.column_stack([self.variable[i, j], self.variable[j, k], self.variable[i, k]])
        cycles = cycles[(i < j) & (j < k)]
        return cycles[:: 1 + len(cycles) // _NEW_TRIANGLES]

    def _solve(self, gains: np.ndarray) -> np.ndarray | None:
        """Solve the integer program, and return whether each pair's first feature is ahead.

        Each triangle found so far must have 0 ≤ ij + jk - ik ≤ 1, which rules out both of its
        cycles. Return None if time runs out.
        """
        seconds = self.deadline - time.monotonic()
        if seconds <= 0:
            return None
        constraints = len(self.triangles)
        variables = len(self.pairs[0])
        # The solver of SciPy 1.13 takes only 32-bit indices.
        columns = self.triangles.ravel()
        row_starts = 3 * np.arange(constraints + 1)
        csr_parts = (
            np.tile([1, 1, -1], constraints),
            columns.astype(np.int32),
            row_starts.astype(np.int32),
        )
        result = scipy.optimize.milp(
            -gains[self.pairs],
            constraints=scipy.optimize.LinearConstraint(
                csr_array(csr_parts, shape=(constraints, variables)), 0, 1
            ),
            integrality=np.ones(variables),
            bounds=scipy.optimize.Bounds(0, 1),
            options={"mip_rel_gap": 0, "time_limit": seconds},
        )
        return result.x > 0.5 if result.success else None


def _local_optimum(margins: np.ndarray) -> np.ndarray:
    """From Borda's order, move single features to their best place until none gains."""
    order = np.argsort(-margins.sum(axis=1), kind="stable")
    moved = True
    while moved:
        moved = False
        for feature in order.copy():
            place = np.argmax(order == feature)
            others = order[order != feature]
            # At each place, the feature gives up its margins over those that are ahead of it.
            loss = np.concatenate([[0], np.cumsum(margins[feature, others])])
            if loss.min() < loss[place]:
                order = np.insert(others, loss.argmin(), feature)
                moved = True
    return order
