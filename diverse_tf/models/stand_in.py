"""A linear stand-in for any `Knobs`: each row's logits, and their slopes in θ, taken once.

It only guides a search. Whatever is admitted or reported comes from the real model.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from diverse_tf.models.knobs import Cost, Knobs, Weigh
from diverse_tf.models.rows import Rows

_MOST_WAYS = 9
_MOST_TOGETHER = 128
_SLOPES_A_SECOND = 1e10
_ROWS_IN_A_STEP = 2**14
# Below this many slopes a row, BLAS's threads only wait for each other, on a busy machine long.
_LEAST_FOR_THREADS = 2**13


class Lines(NamedTuple):
    """The stand-in's inputs. For each row: the logits at θ = 0, which of them move, (rows, ways),
    and the slopes of those, (rows, ways, knobs)."""

    logits: np.ndarray
    moving: np.ndarray
    slopes: np.ndarray


class _Chosen(NamedTuple):
    """Rows of `lines`. They are `shared` by all members, or else each one's own in turn."""

    lines: Lines
    rows: np.ndarray
    shared: bool = False


class StandIn(Knobs):
    """Of a wide output, only the logits that are nearest to changing a row's decision move."""

    def __init__(self, real: Knobs, together: int) -> None:
        """Slopes are taken for so many rows `together`, at most."""
        self.real, self.task, self.identity = real, real.task, real.identity
        self._together = min(together, _MOST_TOGETHER)
        # A class counts against the leading one, and any other logit against 0.
        self._zeros = self.task.options(np.zeros(self.task.width), np).size - self.task.width
        self.ways = min(self.task.width - 1 + self._zeros, _MOST_WAYS)
        self._slopes = real.compiled(self._logits_and_slopes)

    @property
    def row_floats(self) -> int:
        return self.ways * self.identity.size

    def lines(self, rows: Rows, chosen: np.ndarray, around: np.ndarray | None = None) -> Lines:
        """For some of the real model's rows. Each is exact at the model itself, or else at its
        own one of the modulations `around`."""
        ops, count, options = self.real.ops, len(chosen), self._zeros + self.task.width
        ways = self.real.task.boundaries(rows.reference, 1.0, self.ways).at(slice(None), chosen)
        is_zero = ways.target < self._zeros
        moving, base = (np.where(is_zero, *pair).T for pair in (ways[:2], ways[1::-1]))
        logits = np.empty((count, self.task.width), np.float32)
        slopes = np.empty((count, self.ways, self.identity.size), np.float32)
        for start in range(0, count, together := min(self._together, count)):
            part = np.minimum(np.arange(start, start + together), count - 1)
            hidden = self.real.prefix(rows.inputs, chosen[part])
            at = np.stack([self.identity] * together) if around is None else around[part]
            for way in range(self.ways):
                up, down = (np.arange(options) == own[part, way, None] for own in (moving, base))
                given = at, (1.0 * up - down)[:, self._zeros :]
                tensors = (ops.convert_to_tensor(own.astype(np.float32)) for own in given)
                slope, logits[part] = map(ops.convert_to_numpy, self._slopes(hidden, *tensors))
                slopes[part, way] = np.nan_to_num(slope.reshape(together, -1), copy=False)
        lines = Lines(logits, moving - self._zeros, slopes)
        if around is None:
            return lines
        back = self.logits(_Chosen(lines, np.arange(count)), 2 * self.identity - around)
        return lines._replace(logits=back[:, 0])

    def prefix(self, inputs: Sequence[np.ndarray], rows: np.ndarray) -> _Chosen:
        lines, (used, places) = Lines(*inputs), np.unique(rows, return_inverse=True)
        if 2 * len(used) > len(lines.logits):  # copying them would cost more than the rest does
            return _Chosen(lines, rows)
        return _Chosen(Lines(*(part[used] for part in lines)), places)

    def repeated(self, hidden: _Chosen, times: int) -> _Chosen:
        return hidden._replace(shared=True)

    def logits(self, hidden: _Chosen, modulations: np.ndarray) -> np.ndarray:
        lines, (members, rows) = hidden.lines, _places(hidden, len(modulations))
        theta = (modulations - self.identity).reshape(len(modulations), -1).astype(np.float32)
        every = theta @ lines.slopes.reshape(-1, theta.shape[1]).T
        logits = lines.logits[rows]
        moved = members[..., None], np.arange(rows.shape[1])[:, None], lines.moving[rows]
        logits[moved] += every.reshape(len(theta), -1, self.ways)[members, rows]
        return logits

    def slopes(self, hidden: _Chosen, modulations: np.ndarray, weigh: Weigh) -> tuple[Any, Any]:
        lines, (members, rows) = hidden.lines, _places(hidden, len(modulations))
        weights, other = weigh(logits := self.logits(hidden, modulations))
        own = np.take_along_axis(np.broadcast_to(weights, logits.shape), lines.moving[rows], 2)
        cells = (members * len(lines.logits) + rows)[..., None] * self.ways + np.arange(self.ways)
        totals = np.bincount(cells.ravel(), own.ravel(), len(modulations) * lines.moving.size)
        by_line = totals.reshape(len(modulations), -1).astype(np.float32)
        slopes = by_line @ lines.slopes.reshape(lines.moving.size, -1)
        return slopes.reshape(modulations.shape), other

    def predict(self, inputs: Sequence[np.ndarray], modulations: np.ndarray) -> np.ndarray:
        every = _Chosen(Lines(*inputs), np.arange(len(inputs[0])), shared=True)
        return np.array(
            [self.task.predict(own, self.ops) for own in self.logits(every, modulations)]
        )

    def on_each(self, rows: Rows, modulations: np.ndarray) -> Iterator[tuple[np.ndarray, None]]:
        return ((own, None) for own in self.predict(rows.inputs, modulations))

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
        return self.real.slopes(hidden, modulations, lambda logits: (mix[:, None], logits[:, 0]))


def _places(hidden: _Chosen, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each member's number, (members, 1), and its rows, (members, rows)."""
    rows = np.stack([hidden.rows] * count) if hidden.shared else hidden.rows.reshape(count, -1)
    return np.arange(count)[:, None], rows
