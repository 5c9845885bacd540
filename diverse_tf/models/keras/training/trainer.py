"""Run a whole training on the device. One compiled loop serves every epoch of every run."""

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
    """Holds the values of the trainable, the carried and the optimizer's variables."""

    trainable: Sequence[Any]
    carried: Sequence[Any]
    optimizer: Sequence[Any]


@dataclass(frozen=True)
class Pass:
    """Describes the steps of one pass over `rows`, in that order.

    Attributes:
        positions: for each step, where it stands in the schedule of the learning rate.
        boosts: for each step, a factor on that rate.
    """

    rows: np.ndarray
    positions: np.ndarray
    boosts: np.ndarray


class Trainer:
    """Trains a `Learner` in a compiled loop.

    `train` may be called from several threads. `traces` counts the compilations of the loop.
    """

    def __init__(
        self,
        learner: Learner,
        engine: Engine,
        train: Rows,
        optimizer: Optimizer,
        batch_size: int,
        count: int | None = None,
    ) -> None:
        """Put the `train` rows on the device. Call `compile` before training.

        An epoch has `count` of the rows, or else all of them. The rows are held as the output of
        the network's frozen front, if it has one, so that no step runs that again.
        """
        count = count or len(train)
        self.learner = learner
        self.engine = engine
        self.optimizer = optimizer
        self.batch_size = min(batch_size, count)
        self.steps = math.ceil(count / self.batch_size)
        self.traces = 0
        self._weights = (train.weights * train.mean_weight).astype(np.float32)
        hidden = engine.hidden(train)
        self._encode = label_form(learner, engine, train.inputs, train.labels)
        self._data = hidden, ops.convert_to_tensor(self._encode(train.labels))
        self._last_batch_size = count % self.batch_size
        # Whether every batch can have the full size. Otherwise the last is compiled separately.
        self._pads = not self._last_batch_size or self._padding_is_exact()
        self._loss = backend.compiled(self._loss_on, learner.model.variables, xla=False)
        self.compiler = ""
        self._is_halted = False

    def compile(self, compilers: Iterable[str]) -> None:
        """Compile the loop with the first of these compilers that can.

        A pass of no steps triggers the compilation, in the calling thread.
        """
        start = self.start(np.random.default_rng(0))
        # The loop leaves the compiler that worked in `self.compiler`.
        for self.compiler in compilers:
            xla = self.compiler == "xla"
            self._loop = backend.compiled(self._steps, self.learner.model.variables, xla=xla)
            try:
                last_size = self.batch_size if self._pads else self._last_batch_size
                for size in {self.batch_size, last_size}:
                    empty = np.zeros((0, size))
                    self._run(start, empty, empty, np.zeros(0), np.zeros(0))
                return
            except (backend.KernelError, LookupError) as error:
                failure = error
        raise DiverseError(f"The model's training cannot be compiled ({brief(failure)}).")

    def relabelled(self, labels: np.ndarray, rows: Rows | None) -> "Trainer":
        """Return a trainer with other labels that shares the compiled loop.

        If `rows` are given, they replace the training rows, and must be as many.
        """
        other = copy(self)
        hidden = self._data[0] if rows is None else self.engine.hidden(rows)
        other._data = hidden, ops.convert_to_tensor(self._encode(labels))
        return other

    def start(self, rng: np.random.Generator) -> State:
        """Return a freshly initialised state."""
        return State(*self.learner.start(rng), self.optimizer.start)

    def train(
        self, state: State, passes: Iterable[Pass], stopping: "Stopping | None" = None
    ) -> tuple[np.ndarray, int]:
        """Train from `state`, and return the weights in one array and the number of passes made.

        The weights are the trainable ones, then statistics such as BatchNorm's. With `stopping`,
        training ends once the validation loss stops falling, and they are those of the best pass
        unless it `keeps_last`.
        """
        best = state
        best_loss = math.inf
        waited = 0
        done = 0
        for done, epoch in enumerate(passes, 1):
            if self._is_halted:
                break
            state = self._pass(state, epoch)
            if stopping:
                loss = self._validation_loss(state, stopping)
                if loss < best_loss:
                    best = state
                    best_loss = loss
                    waited = 0
                else:
                    waited += 1
                    if waited >= stopping.patience and done > 1:
                        break
        if not stopping or stopping.keeps_last:
            best = state._replace(trainable=self.optimizer.final(state.optimizer, state.trainable))
        carried = zip(self.learner.carried, best.carried, strict=True)
        changing_ids = set(map(id, self.learner.changing))
        statistics = [value for variable, value in carried if id(variable) in changing_ids]
        return joined([*best.trainable, *statistics]), done

    def halt(self) -> None:
        """End the trainings in other threads at their next pass, as after an interrupt."""
        self._is_halted = True

    def stopping(
        self, val: Rows, patience: int, keeps_last: bool = False, first: int = 0
    ) -> "Stopping":
        """Return an early-stopping rule that monitors the rows of `val` from the `first` on.

        It ends a training after `patience` epochs with no lower loss. If it `keeps_last`, the
        weights of the best epoch are not restored.
        """
        tensors = self.engine.hidden(val), self._encode(val.labels), val.weights * val.mean_weight
        tensors = tree.map_structure(as_tensor, tensors)
        monitored = np.arange(first, len(val))
        parts = np.array_split(monitored, math.ceil(len(monitored) / self.engine.chunk_rows))
        stopping = Stopping(patience, keeps_last, [taken(tensors, rows) for rows in parts])
        self._validation_loss(self.start(np.random.default_rng(0)), stopping)  # compiles it
        return stopping

    def _validation_loss(self, state: State, stopping: "Stopping") -> float:
        losses = [self._loss(state.trainable, state.carried, part) for part in stopping.batches]
        return float(np.average(losses, weights=[len(part[2]) for part in stopping.batches]))

    def _loss_on(self, trainable: Any, carried: Any, batch: Any) -> Any:
        return self.learner.loss(trainable, carried, batch, training=False)[0]

    def _pass(self, state: State, epoch: Pass) -> State:
        """Train for one epoch, and return the new state.

        A short last batch is padded where that changes nothing, and otherwise gets a call of its
        own.
        """
        full_batches = len(epoch.rows) // self.batch_size
        rows, last = np.split(epoch.rows, [full_batches * self.batch_size])
        rows = rows.reshape(full_batches, self.batch_size)
        weights = self._weights[rows]
        if len(last) and self._pads:
            padded, shares = self._padded(last)
            rows = np.vstack([rows, padded])
            weights = np.vstack([weights, shares])
        state = self._run(
            state, rows, weights, epoch.positions[: len(rows)], epoch.boosts[: len(rows)]
        )
        if len(last) and not self._pads:
            batch = last[None], self._weights[last][None]
            state = self._run(state, *batch, epoch.positions[-1:], epoch.boosts[-1:])
        return state

    def _padded(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pad a short batch to a full one, with weights that keep its mean loss."""
        weights = np.zeros(self.batch_size, np.float32)
        weights[: len(rows)] = self._weights[rows] * self.batch_size / len(rows)
        return np.resize(rows, self.batch_size), weights

    def _padding_is_exact(self) -> bool:
        """Return whether padding the last batch leaves its loss and the carried variables
        unchanged.

        If so, one compilation serves that batch too. BatchNorm, for one, sees the padding.
        """
        start = self.start(np.random.default_rng(0))
        rows = np.arange(self._last_batch_size)
        short, padded = (
            self.learner.loss(*start[:2], (*taken(self._data, batch_rows), as_tensor(weights)))
            for batch_rows, weights in ((rows, self._weights[rows]), self._padded(rows))
        )
        pairs = zip(
            *(map(ops.convert_to_numpy, tree.flatten(x)) for x in (short, padded)), strict=True
        )
        return all(np.allclose(first, second, rtol=2e-6, atol=0) for first, second in pairs)

    def _run(self, state: State, *by_step: np.ndarray) -> State:
        """Take some training steps in the compiled loop, and return the new state.

        `by_step` are four arrays with a line for each step: its row indices, their weights, and the
        positions and boosts of a `Pass`. They are padded to a whole epoch, or to one step for a
        short last batch, so that the loop is not compiled again. The padding is not run.
        """
        count = len(by_step[0])
        length = self.steps if by_step[0].shape[1] == self.batch_size else 1
        tensors = []
        for array, dtype in zip(by_step, ("int32", "float32") * 2, strict=True):
            full = np.zeros((length, *array.shape[1:]), dtype)
            full[:count] = array
            tensors.append(ops.convert_to_tensor(full))
        return self._loop(state, self._data, tensors, ops.convert_to_tensor(count, "int32"))

    def _steps(self, state: State, data: Any, by_step: Sequence[Any], count: Any) -> State:
        """Take the first `count` optimizer steps of `by_step`. This is the loop that is compiled.

        `data` holds all the training rows and their labels, and `by_step` is as for `_run`.
        """
        # Python runs this only while the loop is being compiled.
        self.traces += 1

        def step(index: Any, state: State) -> State:
            rows, weights, position, boost = (array[index] for array in by_step)
            batch = (*taken(data, rows), weights)

            def loss(trainable: Any) -> tuple[Any, Any]:
                batch_loss, carried = self.learner.loss(trainable, state.carried, batch)
                return self.optimizer.scaled(batch_loss), carried

            # TensorFlow's optimizers square a sparse gradient before they add up a repeated row.
            gradients, carried = backend.gradient(loss, list(state.trainable), may_be_sparse=True)
            rate = self.optimizer.rate(position) * boost
            trainable, optimizer_state = self.optimizer.step(
                state.optimizer, gradients, state.trainable, rate
            )
            return State(trainable, carried, optimizer_state)

        return backend.loop(count, step, state)


class Stopping(NamedTuple):
    """Describes early stopping on the validation loss, as Keras's `EarlyStopping` does it."""

    patience: int
    keeps_last: bool
    batches: list[Any]
