"""The engine keeps rows on the device in equal chunks, and one kernel serves every candidate.

The *reference* is the user's model, and a candidate is a *modulation* of it. The *prefix* is the
part of the network that no modulation affects. Its output, `hidden`, is shared by all candidates.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain, repeat
from typing import Any, Self

import joblib
import numpy as np
from keras import ops, tree
from keras.utils import standardize_dtype

from diverse_tf.data.splits import Split
from diverse_tf.data.weights import error_of_mean, normalised
from diverse_tf.errors import DiverseError, brief
from diverse_tf.film.graph.inputs import take_rows
from diverse_tf.film.graph.probe import to_tensors
from diverse_tf.film.network import FilmNetwork
from diverse_tf.models.evaluator import Evaluator
from diverse_tf.models.keras.backends.chosen import backend, room, taken
from diverse_tf.models.keras.engine.compilers import prove, settle
from diverse_tf.models.keras.engine.kernels import SUMS, Chunk, Evaluated, Targets, kernels_of
from diverse_tf.models.keras.engine.plan import best_chunk_rows, measure_row, xla_may_pay
from diverse_tf.models.rows import Rows, Scores

CACHE_BYTES = 2**30
_MOST_CALLS_RATIO = 4
_MOST_LOOKUP_FLOATS = 2**23

_BYTES = {"float16": 2, "bfloat16": 2, "float64": 8, "int64": 8, "bool": 1, "string": 64}
_OVERFLOW_LIMIT = 1e38  # the square of a log loss that reaches this is absurd


class Engine(Evaluator):
    """An engine evaluates modulations, (candidates, 2, channels), of one network.

    z and the gates enter only through the modulation, and the last chunk is padded, so nothing
    is compiled twice.
    """

    def __init__(
        self,
        network: FilmNetwork,
        chunk_rows: int = 1024,
        compiler: str = "graph",
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        """`compiler` is "graph", "xla", or "auto" for a timed trial on the first rows."""
        self.network = network
        self.task = network.task
        self.chunk_rows = chunk_rows
        self.compiler = compiler if len(backend.COMPILERS) > 1 else backend.COMPILERS[0]
        # On a CPU, one kernel leaves cores idle between its operations and during Python's part.
        self.parallel_calls = 1 if backend.accelerators() else min(joblib.cpu_count(), 4)
        self.kernels = kernels_of(network)
        self._is_proved = False
        self._cache_bytes_left = cache_bytes * room()
        self._identity = ops.convert_to_tensor(network.identity)

    def planned(self, inputs: Sequence[Sequence[np.ndarray]], passes: int, compiler: str) -> Self:
        """Return a new engine whose chunk size and compiler suit about `passes` passes.

        `inputs` has the inputs of each split. "auto" becomes "graph" where XLA is unlikely to pay.
        """
        self.network.check_unchanged()
        cost = measure_row(self.network, max(inputs, key=lambda arrays: arrays[0][:1].size))
        sizes = [len(arrays[0]) for arrays in inputs]
        if compiler == "auto" and not xla_may_pay(cost, passes * sum(sizes)):
            compiler = "graph"
        return type(self)(self.network, best_chunk_rows(cost, sizes), compiler)

    def beside(self, inputs: Sequence[np.ndarray]) -> Self:
        """Return this engine, or a new one if the chunk size suits these inputs badly."""
        cost = measure_row(self.network, inputs)
        best_rows = best_chunk_rows(cost, [len(inputs[0])])
        is_suitable = best_rows / _MOST_CALLS_RATIO <= self.chunk_rows <= cost.largest_chunk
        return self if is_suitable else type(self)(self.network, best_rows, self.compiler)

    def load(
        self, split: Split, name: str, precision: str = "float32", *, cached: bool = True
    ) -> Rows:
        """Run the reference on a split, and return `Rows` that candidates can be scored on.

        If `cached`, the prefix's output stays on the device, as far as the budget goes. A
        prediction or loss that overflows is refused, with the split's `name`. Candidates are scored
        in the same `precision`, so that rounding is no disagreement.
        """
        inputs = split.inputs
        count = len(inputs[0])
        task = self.task
        labels = task.blank_targets(count) if split.labels is None else split.labels
        scale = 1.0 if split.weights is None else split.weights.mean()
        weights = normalised(split.weights, count)
        reference = np.empty((count, *task.shape), np.float32)
        chunks = []
        totals = np.zeros(SUMS)
        for chunk in self._unscored_chunks(inputs, name, labels, weights):
            kernel = self.kernels.evaluate[self.compiler, precision]
            sums, probs, losses = kernel(chunk.hidden, self._identity, chunk.targets)
            totals += backend.to_host([sums])[0]
            limit = np.inf if task.has_relative_epsilon else _OVERFLOW_LIMIT
            if not (np.abs(totals) < limit).all():
                origin = split.origin or (name, np.arange(count))
                _refuse_overflow(chunk.start, probs, losses, origin)
            self._store(reference, chunk, probs)
            targets = chunk.targets._replace(
                reference=probs,
                reference_classes=task.decide_each(probs, ops),
                reference_losses=losses,
            )
            hidden = self._cached(chunk.hidden) if cached else None
            chunks.append(replace(chunk, targets=targets, hidden=hidden))
        # The kernel's last two sums give the standard error of the loss.
        loss, *_, linear, square = (totals / count).tolist()
        error = float(error_of_mean(loss, linear, square, weights))
        accuracy = task.accuracy(labels, reference)
        return Rows(
            inputs, labels, weights, scale, reference, loss, accuracy, error, precision, chunks
        )

    def on_device(self, rows: Rows, name: str) -> Rows:
        """Put `rows` on the device as `load` does, where the reference's results are known.

        They come from `scored_rows`, whose `chunks` are the reference's row losses and decisions.
        """
        task = self.task
        reference_losses, _ = rows.chunks
        chunks = []
        for chunk in self._unscored_chunks(rows.inputs, name, rows.labels, rows.weights):
            padded = np.minimum(chunk.start + np.arange(self.chunk_rows), len(rows) - 1)
            reference = ops.convert_to_tensor(rows.reference[padded])
            targets = chunk.targets._replace(
                reference=reference,
                reference_classes=task.decide_each(reference, ops),
                reference_losses=ops.convert_to_tensor(reference_losses[padded], "float32"),
            )
            chunks.append(replace(chunk, targets=targets, hidden=self._cached(chunk.hidden)))
        return replace(rows, chunks=chunks)

    def score(self, rows: Rows, modulations: np.ndarray, out: np.ndarray | None = None) -> Scores:
        """Return each modulation's loss, accuracy and distance from the reference on `rows`.

        If `out` is given, (modulations, rows, ...), the predictions are written into it.
        """
        task = self.task
        # Top k needs all the predictions, so go through `evaluate`, which supplies an `out`.
        if out is None and task.top_share is not None:
            scores = [scored.scores for scored in self.evaluate(rows, modulations)]
            return Scores(*np.reshape(scores, (-1, len(Scores._fields))).T)
        sums = []
        for chunk, index, evaluated in self._run(
            rows.inputs, rows.chunks, modulations, rows.precision
        ):
            sums.append(evaluated.sums)
            if out is not None:
                self._store(out[index], chunk, evaluated.predictions)
        by_chunk = backend.to_host(sums).reshape(len(rows.chunks), len(modulations), SUMS)
        totals = by_chunk.sum(axis=0, dtype=float)
        loss, accuracy, tvd, disagreement, linear, square = (totals / len(rows)).T
        if out is not None and task.top_share is not None:  # no chunk sees a row's rank
            decisions = task.decide(out)
            accuracy = (decisions == task.truth(rows.labels)).mean(axis=1)
            disagreement = (decisions != task.decide(rows.reference)).mean(axis=1)
        error = error_of_mean(loss - rows.loss, linear, square, rows.weights)
        return Scores(loss, accuracy, tvd, disagreement, error)

    def row_losses(self, split: Split, modulations: np.ndarray) -> np.ndarray:
        out = np.empty((len(modulations), len(split)), np.float32)
        chunks = self._unscored_chunks(split.inputs, "x", split.labels, np.ones(len(split)))
        for chunk, index, evaluated in self._run(split.inputs, chunks, modulations):
            self._store(out[index], chunk, evaluated.losses)
        return out

    def predict(self, inputs: Sequence[np.ndarray], modulations: np.ndarray) -> np.ndarray:
        count = len(inputs[0])
        out = np.empty((len(modulations), count, *self.task.shape), np.float32)
        chunks = self._unscored_chunks(inputs, "x", self.task.blank_targets(count), np.ones(count))
        for chunk, index, evaluated in self._run(inputs, chunks, modulations):
            self._store(out[index], chunk, evaluated.predictions)
        return out

    def prefix(self, inputs: Sequence[np.ndarray], rows: np.ndarray) -> Any:
        """Return what no modulation affects, on some rows. Each number of rows is compiled once."""
        graph = self.network.graph
        return self.kernels.prefix(to_tensors(graph, take_rows(graph, inputs, rows)))

    def prefix_lookup(self, rows: Rows) -> Callable[[np.ndarray], Any]:
        """Return a look-up in the `prefix` of all the rows, unless that would be too large."""
        if measure_row(self.network, rows.inputs).hidden * len(rows) > _MOST_LOOKUP_FLOATS:
            return super().prefix_lookup(rows)
        return partial(taken, self.hidden(rows))

    def hidden(self, rows: Rows) -> Any:
        """Return the `prefix` of all the rows, from the cache as far as it goes."""
        chunks = [self.hidden_in(rows.inputs, chunk) for chunk in rows.chunks]
        return tree.map_structure(
            lambda *parts: None if parts[0] is None else ops.concatenate(parts)[: len(rows)],
            *chunks,
        )

    def hidden_in(self, inputs: Sequence[np.ndarray], chunk: Chunk) -> Any:
        """Return the `prefix` of one chunk, and compute it again if it is not cached."""
        return chunk.hidden or self._hidden(inputs, chunk.start)

    def _run(
        self,
        inputs: Sequence[np.ndarray],
        chunks: Iterable[Chunk],
        modulations: np.ndarray,
        precision: str = "float32",
    ) -> Iterator[tuple[Chunk, int, Evaluated]]:
        """Yield every candidate's result on each chunk in turn.

        The next chunk is under way before the results of this one are read.
        """
        tensors = [
            ops.convert_to_tensor(np.asarray(modulation, np.float32)) for modulation in modulations
        ]
        started: deque[Iterator[tuple[Chunk, int, Evaluated]]] = deque()
        # The calls are short, so one more stands ready while another waits for Python.
        with ThreadPoolExecutor(self.parallel_calls + 1) as pool:
            for chunk in chunks:
                kernel = self.kernels.evaluate[self.compiler, precision]
                on_chunk = partial(kernel, self.hidden_in(inputs, chunk))
                results = pool.map(on_chunk, tensors, repeat(chunk.targets))
                started.append(zip(repeat(chunk), range(len(tensors)), results))
                if len(started) > 1:
                    yield from started.popleft()
            yield from chain(*started)

    def _unscored_chunks(
        self, inputs: Sequence[np.ndarray], name: str, labels: Any, weights: np.ndarray
    ) -> Iterator[Chunk]:
        """Yield the rows in padded chunks, with blanks in place of the reference's results.

        Padding has the weight -1. The engine's first chunk also compiles and checks the kernel. If
        the model fails on a chunk, the error names its rows and the split's `name`.
        """
        task = self.task
        size = self.chunk_rows
        blank = ops.zeros((size, *task.shape), "float32")
        blank_reference = blank, task.decide_each(blank, ops), ops.zeros((size,), "float32")
        typed_labels = labels.astype(task.blank_targets(0).dtype)
        truth = task.truth(labels).astype(np.int32)
        for start in range(0, len(labels), size):
            positions = np.arange(start, start + size)
            rows = np.minimum(positions, len(labels) - 1)  # the last row is repeated as padding
            row_weights = np.where(rows == positions, weights[rows], -1).astype(np.float32)
            tensors = map(ops.convert_to_tensor, (typed_labels[rows], truth[rows], row_weights))
            targets = Targets._make([*tensors, *blank_reference])
            try:
                chunk = Chunk(start, targets, self._hidden(inputs, start))
                self._prepare_kernel(chunk, inputs)
            except backend.KernelError as error:
                raise DiverseError(
                    f"The model fails on rows {start} to {rows[-1]} of {name} ({brief(error)})."
                ) from error
            yield chunk

    def _hidden(self, inputs: Sequence[np.ndarray], start: int) -> Any:
        rows = np.minimum(np.arange(start, start + self.chunk_rows), len(inputs[0]) - 1)
        return self.prefix(inputs, rows)

    def _cached(self, hidden: Any) -> Any:
        """Charge `hidden` to the cache's budget and return it, or None once that is spent."""
        for tensor in tree.flatten(hidden):
            if tensor is not None:
                item_bytes = _BYTES.get(standardize_dtype(tensor.dtype), 4)
                self._cache_bytes_left -= math.prod(tensor.shape) * item_bytes
        return hidden if self._cache_bytes_left >= 0 else None

    def _store(self, out: np.ndarray, chunk: Chunk, by_row: Any) -> None:
        part = out[chunk.start : chunk.start + self.chunk_rows]
        part[:] = ops.convert_to_numpy(by_row)[: len(part)]

    def _prepare_kernel(self, chunk: Chunk, inputs: Sequence[np.ndarray]) -> None:
        """Compile the kernel on the engine's first chunk, before any other thread calls it.

        This settles the compiler "auto" by a timed trial, and refuses a kernel that predicts
        otherwise than the network does. Later calls do nothing.
        """
        if self._is_proved:
            return

        def run(compiler: str) -> np.ndarray:
            kernel = self.kernels.evaluate[compiler, "float32"]
            evaluated = kernel(chunk.hidden, self._identity, chunk.targets)
            return ops.convert_to_numpy(evaluated.predictions)

        self.compiler, probs = settle(
            self.compiler, run, self.network, self.chunk_rows, self.parallel_calls
        )
        prove(self.compiler, probs, self.network, inputs)
        self._is_proved = True


def _refuse_overflow(start: int, probs: Any, losses: Any, origin: tuple[str, np.ndarray]) -> None:
    """Raise an error that names the row of a chunk whose prediction or loss overflows.

    The chunk begins at row `start` of its split. `origin` has the name of the user's data, and each
    row's number there.
    """
    probs, losses = ops.convert_to_numpy(probs), ops.convert_to_numpy(losses)
    is_finite = np.isfinite(probs).reshape(len(probs), -1).all(axis=1) & np.isfinite(losses)
    if is_finite.all():
        row = int(np.argmax(losses))
        fault = f"has a loss of {losses[row]:.3g}"
    else:
        row = int(np.argmin(is_finite))
        fault = "predicts NaN or infinity"
    name, row_numbers = origin
    source_row = row_numbers[min(start + row, len(row_numbers) - 1)]
    raise DiverseError(
        f"The model {fault} on row {source_row} of {name}, counted from 0. Check that row's values."
    )
