"""A whole training on the device: one compiled loop serves every epoch of every run."""

import math
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from keras import ops, tree

from diverse_tf.errors import DiverseError, brief
from diverse_tf.models.keras.backends.chosen import backend, taken
from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.models.keras.training.fit_loss import as_tensor, label_form
from diverse_tf.models.keras.training.learner import Learner
from diverse_tf.models.keras.training.network import joined
from diverse_tf.models.keras.training.optimizer import Optimizer
from diverse_tf.models.rows import Rows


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
        self,
        learner: Learner,
        engine: Engine,
        train: Rows,
        optimizer: Optimizer,
        batch_size: int,
        count: int | None = None,
    ) -> None:
        """An epoch has `count` of the rows, or else all."""
        count = count or len(train)
        self.learner, self.engine, self.optimizer = learner, engine, optimizer
        self.batch_size = min(batch_size, count)
        self.steps, self.traces = math.ceil(count / self.batch_size), 0
        self._weights = (train.weights * train.mean_weight).astype(np.float32)
        hidden = engine.hidden(train)
        self._encode = label_form(learner, engine, train.inputs, train.labels)
        self._data = hidden, ops.convert_to_tensor(self._encode(train.labels))
        self._last = count % self.batch_size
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

    def relabelled(self, labels: np.ndarray, rows: Rows | None) -> "Trainer":
        """With the same compiled loop, and with as many other `rows` if they are given."""
        other, hidden = copy(self), self._data[0] if rows is None else self.engine.hidden(rows)
        other._data = hidden, ops.convert_to_tensor(self._encode(labels))
        return other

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
        if not stopping or stopping.keeps_last:
            best = state._replace(trainable=self.optimizer.final(state.optimizer, state.trainable))
        trainable, carried = best.trainable, zip(self.learner.carried, best.carried, strict=True)
        weights = set(map(id, self.learner.changing))
        return joined([*trainable, *(value for v, value in carried if id(v) in weights)]), done

    def halt(self) -> None:
        """End the trainings in other threads at their next pass, as after an interrupt."""
        self._is_halted = True

    def stopping(
        self, val: Rows, patience: int, keeps_last: bool = False, first: int = 0
    ) -> "Stopping":
        """It watches the rows from the `first` on."""
        whole = self.engine.hidden(val), self._encode(val.labels), val.weights * val.mean_weight
        whole = tree.map_structure(as_tensor, whole)
        watched = np.arange(first, len(val))
        parts = np.array_split(watched, math.ceil(len(watched) / self.engine.chunk_rows))
        stopping = Stopping(patience, keeps_last, [taken(whole, rows) for rows in parts])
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
            self.learner.loss(*start[:2], (*taken(self._data, own), as_tensor(weights)))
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
            batch = (*taken(data, rows), weights)

            def loss(trainable: Any) -> tuple[Any, Any]:
                value, carried = self.learner.loss(trainable, state.carried, batch)
                return self.optimizer.scaled(value), carried

            # TensorFlow's optimizers square a sparse gradient before they add up a repeated row.
            slopes, carried = backend.gradient(loss, list(state.trainable), may_be_sparse=True)
            rate = self.optimizer.rate(position) * boost
            trainable, after = self.optimizer.step(state.optimizer, slopes, state.trainable, rate)
            return State(trainable, carried, after)

        return backend.loop(count, step, state)


class Stopping(NamedTuple):
    """As Keras's `EarlyStopping` on the validation loss."""

    patience: int
    keeps_last: bool
    batches: list[Any]
