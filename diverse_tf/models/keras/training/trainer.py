"""A whole training on the device: one compiled loop serves every epoch of every run."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from keras import ops, tree

from diverse_tf.errors import DiverseError, brief
from diverse_tf.models.keras.backends.chosen import backend
from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.models.keras.training.learner import Learner
from diverse_tf.models.keras.training.network import joined
from diverse_tf.models.keras.training.optimizer import Optimizer
from diverse_tf.models.rows import Rows

_PROBE_ROWS = 16


class State(NamedTuple):
    trainable: Sequence[Any]
    carried: Sequence[Any]
    optimizer: Sequence[Any]


@dataclass(frozen=True)
class Pass:
    """Steps over `rows`, in that order.

    Attributes:
        positions: for each step, where it stands in the schedule of the learning rate.
        boosts: for each step, a factor on that rate.
    """

    rows: np.ndarray
    positions: np.ndarray
    boosts: np.ndarray


class Trainer:
    """`train` may be called from several threads. `traces` counts the compilations of the loop."""

    def __init__(
        self, learner: Learner, engine: Engine, train: Rows, optimizer: Optimizer, batch_size: int
    ) -> None:
        self.learner, self.engine, self.optimizer = learner, engine, optimizer
        self.batch_size = min(batch_size, len(train))
        self.steps, self.traces = math.ceil(len(train) / self.batch_size), 0
        self._weights = (train.weights * train.mean_weight).astype(np.float32)
        hidden = engine.hidden(train)
        self._encode = _as_the_loss_takes_them(learner, engine, hidden, train.labels)
        self._data = hidden, ops.convert_to_tensor(self._encode(train.labels))
        self._last = len(train) % self.batch_size
        self._pads = not self._last or self._padding_is_exact()
        self._loss = backend.compiled(self._loss_on, learner.model.variables, xla=False)
        self.compiler, self._is_halted = "", False

    def compile(self, compilers: Iterable[str]) -> None:
        """With the first of these that can. A pass of no steps does it, in the calling thread."""
        start = self.start(np.random.default_rng(0))
        for self.compiler in compilers:
            xla = self.compiler == "xla"
            self._loop = backend.compiled(self._steps, self.learner.model.variables, xla=xla)
            try:
                for size in {self.batch_size, self.batch_size if self._pads else self._last}:
                    nothing = np.zeros((0, size))
                    self._run(start, nothing, nothing, np.zeros(0), np.zeros(0))
                return
            except (backend.KernelError, LookupError) as error:
                failure = error
        raise DiverseError(f"The model's training cannot be compiled ({brief(failure)}).")

    def start(self, rng: np.random.Generator) -> State:
        return State(*self.learner.start(rng), self.optimizer.start)

    def train(
        self, state: State, passes: Iterable[Pass], stopping: "Stopping | None" = None
    ) -> tuple[np.ndarray, int]:
        """The changing weights, as a modulation, and the number of passes that were made."""
        best, least, waited, done = state, math.inf, 0, 0
        for done, one in enumerate(passes, 1):
            if self._is_halted:
                break
            state = self._pass(state, one)
            if stopping:
                if (loss := self._validation_loss(state, stopping)) < least:
                    best, least, waited = state, loss, 0
                elif (waited := waited + 1) >= stopping.patience and done > 1:
                    break
        trainable = best.trainable if stopping else self.optimizer.final(state.optimizer, state[0])
        carried = zip(self.learner.carried, (best if stopping else state).carried, strict=True)
        weights = set(map(id, self.learner.changing))
        return joined([*trainable, *(value for v, value in carried if id(v) in weights)]), done

    def halt(self) -> None:
        """End the trainings in other threads at their next pass, as after an interrupt."""
        self._is_halted = True

    def stopping(self, val: Rows, patience: int) -> "Stopping":
        whole = self.engine.hidden(val), self._encode(val.labels), val.weights * val.mean_weight
        whole = tree.map_structure(_as_tensor, whole)
        parts = np.array_split(np.arange(len(val)), math.ceil(len(val) / self.engine.chunk_rows))
        stopping = Stopping(patience, [_taken(whole, rows) for rows in parts])
        self._validation_loss(self.start(np.random.default_rng(0)), stopping)  # compiles it
        return stopping

    def _validation_loss(self, state: State, stopping: "Stopping") -> float:
        losses = [self._loss(state.trainable, state.carried, part) for part in stopping.batches]
        return float(np.average(losses, weights=[len(part[2]) for part in stopping.batches]))

    def _loss_on(self, trainable: Any, carried: Any, batch: Any) -> Any:
        return self.learner.loss(trainable, carried, batch, training=False)[0]

    def _pass(self, state: State, one: Pass) -> State:
        whole = len(one.rows) // self.batch_size
        rows, last = np.split(one.rows, [whole * self.batch_size])
        rows = rows.reshape(whole, self.batch_size)
        weights = self._weights[rows]
        if len(last) and self._pads:
            padded, shares = self._padded(last)
            rows, weights = np.vstack([rows, padded]), np.vstack([weights, shares])
        state = self._run(state, rows, weights, one.positions[: len(rows)], one.boosts[: len(rows)])
        if len(last) and not self._pads:
            batch = last[None], self._weights[last][None]
            state = self._run(state, *batch, one.positions[-1:], one.boosts[-1:])
        return state

    def _padded(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A short batch as a full one, and weights under which it has the same mean loss."""
        shares = np.zeros(self.batch_size, np.float32)
        shares[: len(rows)] = self._weights[rows] * self.batch_size / len(rows)
        return np.resize(rows, self.batch_size), shares

    def _padding_is_exact(self) -> bool:
        """Then one compilation serves the last batch too. BatchNorm, for one, sees the padding."""
        start, rows = self.start(np.random.default_rng(0)), np.arange(self._last)
        short, padded = (
            self.learner.loss(*start[:2], (*_taken(self._data, own), _as_tensor(weights)))
            for own, weights in ((rows, self._weights[rows]), self._padded(rows))
        )
        pairs = zip(
            *(map(ops.convert_to_numpy, tree.flatten(x)) for x in (short, padded)), strict=True
        )
        return all(np.allclose(first, second, rtol=2e-6, atol=0) for first, second in pairs)

    def _run(self, state: State, *by_step: np.ndarray) -> State:
        """`by_step` are the rows, weights, positions and boosts. They get one length."""
        count = len(by_step[0])
        length = self.steps if by_step[0].shape[1] == self.batch_size else 1
        tensors = []
        for array, dtype in zip(by_step, ("int32", "float32") * 2, strict=True):
            full = np.zeros((length, *array.shape[1:]), dtype)
            full[:count] = array
            tensors.append(ops.convert_to_tensor(full))
        return self._loop(state, self._data, tensors, ops.convert_to_tensor(count, "int32"))

    def _steps(self, state: State, data: Any, by_step: Sequence[Any], count: Any) -> State:
        self.traces += 1

        def step(index: Any, state: State) -> State:
            rows, weights, position, boost = (array[index] for array in by_step)
            batch = (*_taken(data, rows), weights)

            def loss(trainable: Any) -> tuple[Any, Any]:
                value, carried = self.learner.loss(trainable, state.carried, batch)
                return self.optimizer.scaled(value), carried

            slopes, carried = backend.gradient(loss, list(state.trainable))
            rate = self.optimizer.rate(position) * boost
            trainable, after = self.optimizer.step(state.optimizer, slopes, state.trainable, rate)
            return State(trainable, carried, after)

        return backend.loop(count, step, state)


class Stopping(NamedTuple):
    """As Keras's `EarlyStopping` on the validation loss, with the best weights restored."""

    patience: int
    batches: list[Any]


def _as_tensor(array: Any) -> Any:
    is_double = isinstance(array, np.ndarray) and array.dtype == np.float64
    return (
        array if array is None else ops.convert_to_tensor(array, "float32" if is_double else None)
    )


def _taken(nest: Any, rows: Any) -> Any:
    return tree.map_structure(lambda x: x if x is None else backend.gather(x, rows), nest)


def _as_the_loss_takes_them(
    learner: Learner, engine: Engine, hidden: Any, labels: np.ndarray
) -> Any:
    """What turns labels into the loss's y. A class may be an index or one-hot, and a custom loss
    does not say which: the form counts that gives the trained model the lower loss."""
    width = engine.network.head.width
    shape = engine.network.graph.flat_outputs[0].shape[1:]

    def shaped(y: np.ndarray) -> np.ndarray:
        return y.reshape(len(y), *shape).astype(np.float32)

    if labels[:1].size == width:
        return shaped
    forms = [lambda y: y.astype(np.int32), lambda y: shaped(y[:, None] == np.arange(width))]
    rows = np.linspace(0, len(labels) - 1, _PROBE_ROWS + (width == _PROBE_ROWS)).astype(int)
    losses, failure = [], None
    for form in forms:
        batch = _taken(hidden, rows), _as_tensor(form(labels[rows])), None
        try:
            losses.append(float(learner.loss(learner.trainable, learner.carried, batch, False)[0]))
        except Exception as error:
            losses.append(math.nan)
            failure = error
    if np.isnan(losses).all():
        cause = brief(failure) if failure else "it is NaN"
        raise DiverseError(f"The model's loss fails on these labels ({cause}).")
    return forms[np.nanargmin(losses)]
