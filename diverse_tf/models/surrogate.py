"""`LinearSurrogate` is a linear surrogate of any `Knobs`, from each row's logits and Jacobian in θ.

Those are taken once. The surrogate only guides a search: whatever is admitted or reported comes
from the real model.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from diverse_tf.models.knobs import Cost, Knobs, Weigh
from diverse_tf.models.rows import Rows

_MOST_WAYS = 9
_MOST_TOGETHER = 128
_SLOPES_A_SECOND = 1e10
_ROWS_IN_A_STEP = 2**14
# Below this many gradient entries a row, BLAS's threads only wait for each other, and on a busy
# machine they wait long.
_LEAST_FOR_THREADS = 2**13


class Lines(NamedTuple):
    """Holds the surrogate's inputs, a linearisation of each row.

    Attributes:
        logits: the logits at θ = 0, (rows, width).
        moving: the indices of the logits that move, (rows, ways).
        logit_gradients: the gradients of those logits, (rows, ways, knobs).
    """

    logits: np.ndarray
    moving: np.ndarray
    logit_gradients: np.ndarray


class _Chosen(NamedTuple):
    """Selects `rows` of `lines`, which are `shared` by all members, or else each one's in turn."""

    lines: Lines
    rows: np.ndarray
    shared: bool = False


class LinearSurrogate(Knobs):
    """Approximates the `real` knobs with logits that are linear in θ.

    Of a wide output, only the `ways` logits that are nearest to changing a row's decision move.
    """

    def __init__(self, real: Knobs, together: int) -> None:
        """Wrap `real`, whose gradients will be taken for at most `together` rows at a time."""
        self.real = real
        self.task = real.task
        self.identity = real.identity
        self._together = min(together, _MOST_TOGETHER)
        # A class counts against the leading one, and any other logit against 0.
        self._zeros = self.task.options(np.zeros(self.task.width), np).size - self.task.width
        self.ways = min(self.task.width - 1 + self._zeros, _MOST_WAYS)
        self._slopes = real.compiled(self._logits_and_slopes)

    @property
    def row_floats(self) -> int:
        """The number of gradient entries that are held for one row."""
        return self.ways * self.identity.size

    def lines(self, rows: Rows, chosen: np.ndarray, around: np.ndarray | None = None) -> Lines:
        """Linearise the real model on the `chosen` ones of its `rows`.

        Each row is exact at the model itself, or else at its own one of the modulations `around`.
        """
        ops = self.real.ops
        count = len(chosen)
        option_count = self._zeros + self.task.width
        boundaries = self.real.task.boundaries(rows.reference, 1.0, self.ways).at(
            slice(None), chosen
        )
        is_zero = boundaries.target < self._zeros
        moving, base = (np.where(is_zero, *pair).T for pair in (boundaries[:2], boundaries[1::-1]))
        logits = np.empty((count, self.task.width), np.float32)
        logit_gradients = np.empty((count, self.ways, self.identity.size), np.float32)
        batch_size = min(self._together, count)
        for start in range(0, count, batch_size):
            batch = np.minimum(np.arange(start, start + batch_size), count - 1)
            hidden = self.real.prefix(rows.inputs, chosen[batch])
            points = np.stack([self.identity] * batch_size) if around is None else around[batch]
            for way in range(self.ways):
                up, down = (
                    np.arange(option_count) == side[batch, way, None] for side in (moving, base)
                )
                arguments = points, (1.0 * up - down)[:, self._zeros :]
                tensors = (ops.convert_to_tensor(array.astype(np.float32)) for array in arguments)
                gradients, logits[batch] = map(ops.convert_to_numpy, self._slopes(hidden, *tensors))
                logit_gradients[batch, way] = np.nan_to_num(
                    gradients.reshape(batch_size, -1), copy=False
                )
        lines = Lines(logits, moving - self._zeros, logit_gradients)
        if around is None:
            return lines
        logits_at_zero = self.logits(_Chosen(lines, np.arange(count)), 2 * self.identity - around)
        return lines._replace(logits=logits_at_zero[:, 0])

    def prefix(self, inputs: Sequence[np.ndarray], rows: np.ndarray) -> _Chosen:
        lines = Lines(*inputs)
        used, positions = np.unique(rows, return_inverse=True)
        if 2 * len(used) > len(lines.logits):  # copying them would cost more than the rest does
            return _Chosen(lines, rows)
        return _Chosen(Lines(*(array[used] for array in lines)), positions)

    def repeated(self, hidden: _Chosen, times: int) -> _Chosen:
        return hidden._replace(shared=True)

    def logits(self, hidden: _Chosen, modulations: np.ndarray) -> np.ndarray:
        lines = hidden.lines
        members, rows = _member_rows(hidden, len(modulations))
        theta = (modulations - self.identity).reshape(len(modulations), -1).astype(np.float32)
        shifts = theta @ lines.logit_gradients.reshape(-1, theta.shape[1]).T
        logits = lines.logits[rows]
        moved = members[..., None], np.arange(rows.shape[1])[:, None], lines.moving[rows]
        logits[moved] += shifts.reshape(len(theta), -1, self.ways)[members, rows]
        return logits

    def logit_gradients(
        self, hidden: _Chosen, modulations: np.ndarray, weigh: Weigh
    ) -> tuple[Any, Any]:
        lines = hidden.lines
        members, rows = _member_rows(hidden, len(modulations))
        logits = self.logits(hidden, modulations)
        weights, extra = weigh(logits)
        moving_weights = np.take_along_axis(
            np.broadcast_to(weights, logits.shape), lines.moving[rows], 2
        )
        cells = (members * len(lines.logits) + rows)[..., None] * self.ways + np.arange(self.ways)
        totals = np.bincount(
            cells.ravel(), moving_weights.ravel(), len(modulations) * lines.moving.size
        )
        by_line = totals.reshape(len(modulations), -1).astype(np.float32)
        logit_gradients = by_line @ lines.logit_gradients.reshape(lines.moving.size, -1)
        return logit_gradients.reshape(modulations.shape), extra

    def predict(self, inputs: Sequence[np.ndarray], modulations: np.ndarray) -> np.ndarray:
        all_rows = _Chosen(Lines(*inputs), np.arange(len(inputs[0])), shared=True)
        return np.array(
            [self.task.predict(logits, self.ops) for logits in self.logits(all_rows, modulations)]
        )

    def _predict_each(self, rows: Rows, modulations: np.ndarray) -> np.ndarray:
        return self.predict(rows.inputs, modulations)

    def compiled(self, step: Callable[..., Any]) -> Callable[..., Any]:
        if self.row_floats >= _LEAST_FOR_THREADS:
            return step
        return ThreadpoolController().wrap(limits=1, user_api="blas")(step)

    def export(self, modulation: np.ndarray) -> Any:
        return self.real.export(modulation)

    def cost(self, inputs: Sequence[np.ndarray]) -> Cost:
        return Cost(self.row_floats, _ROWS_IN_A_STEP, seconds=self.row_floats / _SLOPES_A_SECOND)

    @property
    def parts(self) -> list[tuple[int, slice]]:
        return self.real.parts

    def _logits_and_slopes(self, hidden: Any, modulations: Any, mix: Any) -> tuple[Any, Any]:
        return self.real.logit_gradients(
            hidden, modulations, lambda logits: (mix[:, None], logits[:, 0])
        )


def _member_rows(hidden: _Chosen, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each member's number, (members, 1), and its rows, (members, rows)."""
    rows = np.stack([hidden.rows] * count) if hidden.shared else hidden.rows.reshape(count, -1)
    return np.arange(count)[:, None], rows
