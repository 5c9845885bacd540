"""`LinearSurrogate` is a linear surrogate of any `Knobs`, from each row's logits and Jacobian in θ.

Those are taken once. The surrogate only guides a search: whatever is admitted or reported comes
from the real model.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from diverse_tf.models.array_backend import NUMPY, NUMPY_ON_ONE_THREAD, ArrayBackend
from diverse_tf.models.evaluator import Evaluator
from diverse_tf.models.knobs import Cost, Knobs, Weigh
from diverse_tf.models.numpy_evaluator import NumpyEvaluator
from diverse_tf.models.rows import Rows

_MOST_MOVING_LOGITS = 9
_LARGEST_BATCH = 128
_ENTRIES_A_SECOND = 1e10
_ROWS_IN_A_STEP = 2**14
# Below this many gradient entries a row, BLAS's threads only wait for each other, and on a busy
# machine they wait long.
_LEAST_FOR_THREADS = 2**13


class Linearisation(NamedTuple):
    """Holds the surrogate's inputs, which are each row's logits and their Jacobian in θ.

    Attributes:
        logits: the logits at θ = 0, (rows, width).
        moving: the indices of the logits that move, (rows, moving).
        logit_gradients: the gradients of those logits, (rows, moving, knobs).
    """

    logits: np.ndarray
    moving: np.ndarray
    logit_gradients: np.ndarray


class _Chosen(NamedTuple):
    """Selects `rows` of `linear`, which are `shared` by all members, or else each one's in turn."""

    linear: Linearisation
    rows: np.ndarray
    shared: bool = False


class LinearSurrogate(Knobs):
    """Approximates the `real` knobs with logits that are linear in θ.

    Of a wide output, only the `moving_count` logits nearest to changing a row's decision move.
    """

    def __init__(self, real: Knobs, batch_size: int) -> None:
        """Wrap `real`, whose gradients will be taken for at most `batch_size` rows at a time."""
        self.real = real
        self.task = real.task
        self.identity = real.identity
        self._batch_size = min(batch_size, _LARGEST_BATCH)
        # A class counts against the leading one, and any other logit against 0.
        self._zeros = self.task.options(np.zeros(self.task.width), np).size - self.task.width
        self.moving_count = min(self.task.width - 1 + self._zeros, _MOST_MOVING_LOGITS)
        self._differentiate = real.backend.compiled(self._gradients_and_logits)

    @property
    def row_floats(self) -> int:
        """The number of gradient entries that are held for one row."""
        return self.moving_count * self.identity.size

    def linearise(
        self, rows: Rows, chosen: np.ndarray, around: np.ndarray | None = None
    ) -> Linearisation:
        """Return the real model's logits and their gradients in θ, on the `chosen` ones of `rows`.

        The result serves as the surrogate's inputs. Each row is exact at the model itself, or else
        at its own one of the modulations `around`.
        """
        ops = self.real.backend.ops
        count = len(chosen)
        option_count = self._zeros + self.task.width
        all_boundaries = self.real.task.boundaries(rows.reference, 1.0, self.moving_count)
        boundaries = all_boundaries.at(slice(None), chosen)
        # A boundary lies between two options, its `source` and its `target`. The target's logit
        # moves against the source as its base, but the two swap if the target is the constant 0.
        is_zero = boundaries.target < self._zeros
        moving, base = (np.where(is_zero, *pair).T for pair in (boundaries[:2], boundaries[1::-1]))
        logits = np.empty((count, self.task.width), np.float32)
        logit_gradients = np.empty((count, self.moving_count, self.identity.size), np.float32)
        batch_size = min(self._batch_size, count)
        for start in range(0, count, batch_size):
            # The last row is repeated, so that every batch has one size.
            batch = np.minimum(np.arange(start, start + batch_size), count - 1)
            hidden = self.real.prefix(rows.inputs, chosen[batch])
            points = np.stack([self.identity] * batch_size) if around is None else around[batch]
            for index in range(self.moving_count):
                # One-hot masks, so that the gradient is that of the moving logit less its base.
                up, down = (
                    np.arange(option_count) == side[batch, index, None] for side in (moving, base)
                )
                arguments = points, (1.0 * up - down)[:, self._zeros :]
                tensors = (ops.convert_to_tensor(array.astype(np.float32)) for array in arguments)
                results = self._differentiate(hidden, *tensors)
                gradients, logits[batch] = map(ops.convert_to_numpy, results)
                flat_gradients = gradients.reshape(batch_size, -1)
                logit_gradients[batch, index] = np.nan_to_num(flat_gradients, copy=False)
        linear = Linearisation(logits, moving - self._zeros, logit_gradients)
        if around is None:
            return linear
        # These logits were taken at `around`. A step of the opposite θ carries them back to θ = 0.
        logits_at_zero = self.logits(_Chosen(linear, np.arange(count)), 2 * self.identity - around)
        return linear._replace(logits=logits_at_zero[:, 0])

    def prefix(self, inputs: Sequence[np.ndarray], rows: np.ndarray) -> _Chosen:
        """Select these `rows` of a `Linearisation`, as a copy if they are at most half of it."""
        linear = Linearisation(*inputs)
        used, positions = np.unique(rows, return_inverse=True)
        if 2 * len(used) > len(linear.logits):  # copying them would cost more than the rest does
            return _Chosen(linear, rows)
        return _Chosen(Linearisation(*(array[used] for array in linear)), positions)

    def repeated(self, hidden: _Chosen, times: int) -> _Chosen:
        return hidden._replace(shared=True)

    def logits(self, hidden: _Chosen, modulations: np.ndarray) -> np.ndarray:
        """Return the logits at θ = 0 plus the Jacobian times each θ, (members, rows, width)."""
        linear = hidden.linear
        members, rows = _member_rows(hidden, len(modulations))
        theta = (modulations - self.identity).reshape(len(modulations), -1).astype(np.float32)
        # One product gives every member's shifts on all the held rows. Each then takes its own
        # rows.
        shifts = theta @ linear.logit_gradients.reshape(-1, theta.shape[1]).T
        logits = linear.logits[rows]
        moved = members[..., None], np.arange(rows.shape[1])[:, None], linear.moving[rows]
        logits[moved] += shifts.reshape(len(theta), -1, self.moving_count)[members, rows]
        return logits

    def logit_gradients(
        self, hidden: _Chosen, modulations: np.ndarray, weigh: Weigh
    ) -> tuple[Any, Any]:
        """Return the gradient in θ of each member's weighted sum of logits, and an extra.

        `weigh` maps the logits to their weights, and to an extra that is returned unchanged.
        """
        linear = hidden.linear
        members, rows = _member_rows(hidden, len(modulations))
        logits = self.logits(hidden, modulations)
        weights, extra = weigh(logits)
        moving_weights = np.take_along_axis(
            np.broadcast_to(weights, logits.shape), linear.moving[rows], 2
        )
        # Sum the weights by (member, held row, moving logit), since a member may have a row twice.
        # One product with the Jacobian then serves all the members.
        member_rows = members * len(linear.logits) + rows
        cells = member_rows[..., None] * self.moving_count + np.arange(self.moving_count)
        totals = np.bincount(
            cells.ravel(), moving_weights.ravel(), len(modulations) * linear.moving.size
        )
        by_logit = totals.reshape(len(modulations), -1).astype(np.float32)
        logit_gradients = by_logit @ linear.logit_gradients.reshape(linear.moving.size, -1)
        return logit_gradients.reshape(modulations.shape), extra

    def export(self, modulation: np.ndarray) -> Any:
        return self.real.export(modulation)

    def cost(self, inputs: Sequence[np.ndarray]) -> Cost:
        return Cost(self.row_floats, _ROWS_IN_A_STEP, seconds=self.row_floats / _ENTRIES_A_SECOND)

    @property
    def parts(self) -> list[tuple[int, slice]]:
        return self.real.parts

    @property
    def evaluator(self) -> Evaluator:
        return NumpyEvaluator(self, self._predict, members_at_once=None)

    @property
    def backend(self) -> ArrayBackend:
        return NUMPY if self.row_floats >= _LEAST_FOR_THREADS else NUMPY_ON_ONE_THREAD

    def _predict(self, inputs: Sequence[np.ndarray], modulations: np.ndarray) -> np.ndarray:
        all_rows = _Chosen(Linearisation(*inputs), np.arange(len(inputs[0])), shared=True)
        all_logits = self.logits(all_rows, modulations)
        return np.array([self.task.predict(logits, self.backend.ops) for logits in all_logits])

    def _gradients_and_logits(self, hidden: Any, modulations: Any, mix: Any) -> tuple[Any, Any]:
        """Return each row's gradient of its logits weighted by `mix`, and those logits.

        Each row has a modulation of its own, so that the gradients come out by row.
        """
        return self.real.logit_gradients(
            hidden, modulations, lambda logits: (mix[:, None], logits[:, 0])
        )


def _member_rows(hidden: _Chosen, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each member's number, (members, 1), and its rows, (members, rows)."""
    rows = np.stack([hidden.rows] * count) if hidden.shared else hidden.rows.reshape(count, -1)
    return np.arange(count)[:, None], rows
