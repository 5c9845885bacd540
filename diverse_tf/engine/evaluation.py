"""The engine: rows stay on the device in equal chunks, and one kernel serves every candidate."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, repeat
from typing import Any, NamedTuple

import joblib
import numpy as np
from keras import ops, tree

from diverse_tf.data.splits import Split
from diverse_tf.engine.backend import backend
from diverse_tf.engine.compilers import infer_under_xla, prove, settle
from diverse_tf.engine.fusion import Fused
from diverse_tf.errors import DiverseError, brief
from diverse_tf.film.graph import infer
from diverse_tf.film.inputs import take_rows
from diverse_tf.film.network import FilmNetwork
from diverse_tf.film.probe import to_tensors

CACHE_BYTES = 2**30

_PASS_FLOATS = 2**25
_PASS_MEMBERS = 32


class Scores(NamedTuple):
    """Means over rows, each of shape (candidates,).

    `loss_error` is the standard error of the loss minus the reference's, row by row.
    """

    loss: np.ndarray
    accuracy: np.ndarray
    tvd: np.ndarray
    disagreement: np.ndarray
    loss_error: np.ndarray

    def columns(self, split: str) -> dict[str, np.ndarray]:
        """For the candidate table."""
        return {f"{split}_{name}": column for name, column in self._asdict().items()}


class _Targets(NamedTuple):
    labels: Any  # -1 marks padding
    reference: Any
    reference_classes: Any
    reference_losses: Any


@dataclass(frozen=True)
class _Chunk:
    start: int
    targets: _Targets
    hidden: Any  # None past the cache's budget: it is then recomputed once for each population


@dataclass(frozen=True)
class Rows:
    """A split that is ready to be evaluated, with the reference's results on it."""

    inputs: Sequence[np.ndarray]
    chunks: Sequence[_Chunk]
    reference: np.ndarray
    loss: float
    accuracy: float
    loss_error: float  # the standard error of `loss`
    precision: str

    def __len__(self) -> int:
        return len(self.reference)


class Engine:
    """Evaluates modulations, (candidates, 2, channels), of one network.

    z and the gates enter only through the modulation, and the last chunk is padded, so nothing
    is compiled twice. `traces` counts the compilations of the kernel.
    """

    def __init__(
        self, network: FilmNetwork, chunk_rows: int, compiler: str, cache_bytes: int = CACHE_BYTES
    ) -> None:
        """`compiler` is "graph", "xla", or "auto" for a timed trial on the first rows."""
        self.network, self.chunk_rows = network, chunk_rows
        self.compiler = compiler if len(backend.COMPILERS) > 1 else backend.COMPILERS[0]
        # On a CPU, one kernel leaves cores idle between its operations and during Python's part.
        self._parallel_calls = 1 if backend.accelerators() else min(joblib.cpu_count(), 4)
        self.traces = 0
        self._cache_bytes_left = cache_bytes
        # The prefix is where strings, lookups and resizing live, which XLA rejects.
        self._prefix = backend.compiled(network.prefix, network.graph.weights, xla=False)
        self._kernels = {
            (name, precision): backend.compiled(
                partial(self._evaluate_chunk, Fused(network, call, precision)),
                network.graph.weights,
                xla=name == "xla",
            )
            for name, call in (("graph", infer), ("xla", infer_under_xla))
            for precision in ("float32", "bfloat16")
        }
        self._identity = ops.convert_to_tensor(network.identity)

    def load(
        self,
        inputs: Sequence[np.ndarray],
        labels: np.ndarray | None,
        name: str,
        precision: str = "float32",
        *,
        cached: bool = True,
        origin: tuple[str, np.ndarray] | None = None,
    ) -> Rows:
        """Run the reference on a split, and keep what z cannot affect.

        Candidates are scored in the same `precision`, so that rounding is no disagreement.
        `origin` is that of a `Split`.
        """
        count = len(inputs[0])
        labels = np.zeros(count, int) if labels is None else labels
        reference = np.empty((count, self.network.task.classes), np.float32)
        chunks, totals = [], np.zeros(len(Scores._fields))
        for chunk in self._unscored_chunks(inputs, labels, name):
            kernel = self._kernels[self.compiler, precision]
            sums, probs, losses = kernel(chunk.hidden, self._identity, chunk.targets)
            totals += ops.convert_to_numpy(sums)
            if not np.isfinite(totals).all():
                _refuse_overflow(chunk.start, probs, losses, origin or (name, np.arange(count)))
            self._store(reference, chunk, probs)
            targets = _Targets(
                chunk.targets.labels, probs, self.network.task.decide(probs, ops), losses
            )
            hidden = self._cached(chunk.hidden) if cached else None
            chunks.append(replace(chunk, targets=targets, hidden=hidden))
        loss, accuracy, *_, square = (totals / count).tolist()
        error = math.sqrt(max(square - loss**2, 0) / max(count - 1, 1))
        return Rows(inputs, chunks, reference, loss, accuracy, error, precision)

    def load_split(
        self, split: Split, name: str, precision: str = "float32", *, cached: bool = True
    ) -> Rows:
        return self.load(
            split.inputs, split.labels, name, precision, cached=cached, origin=split.origin
        )

    def score(self, rows: Rows, modulations: np.ndarray, out: np.ndarray | None = None) -> Scores:
        """`out`, (candidates, rows, classes), also receives the probabilities."""
        totals = self._run(rows.inputs, iter(rows.chunks), modulations, out, rows.precision)
        loss, accuracy, tvd, disagreement, square = (totals / len(rows)).T
        variance = np.maximum(square - (loss - rows.loss) ** 2, 0)
        return Scores(loss, accuracy, tvd, disagreement, np.sqrt(variance / max(len(rows) - 1, 1)))

    def probabilities(
        self, rows: Rows, modulations: Iterable[np.ndarray]
    ) -> Iterator[tuple[Scores, np.ndarray]]:
        """The scores and probabilities of a few members at a time."""
        waiting = iter(modulations)
        together = int(np.clip(_PASS_FLOATS // rows.reference.size, 1, _PASS_MEMBERS))
        while part := list(islice(waiting, together)):
            probs = np.empty((len(part), *rows.reference.shape), np.float32)
            yield self.score(rows, np.array(part), out=probs), probs

    def score_once(
        self, inputs: Sequence[np.ndarray], labels: Any, modulations: np.ndarray
    ) -> Scores:
        """Loss and accuracy on rows that are seen only once. The reference is not run on them."""
        totals = self._run(inputs, self._unscored_chunks(inputs, labels, "x"), modulations, None)
        totals[:, 2:] = np.nan
        return Scores(*(totals / len(labels)).T)

    def predict(self, inputs: Sequence[np.ndarray], modulations: np.ndarray) -> np.ndarray:
        """Probabilities, (candidates, rows, classes), for rows that are seen only once."""
        count = len(inputs[0])
        out = np.empty((len(modulations), count, self.network.task.classes), np.float32)
        self._run(
            inputs, self._unscored_chunks(inputs, np.zeros(count, int), "x"), modulations, out
        )
        return out

    def prefix(self, inputs: Sequence[np.ndarray], rows: np.ndarray) -> Any:
        """What no modulation affects, on some rows. Each number of rows is compiled once."""
        graph = self.network.graph
        return self._prefix(to_tensors(graph, take_rows(graph, inputs, rows)))

    def _evaluate_chunk(
        self, fused: Fused, hidden: Any, modulation: Any, targets: _Targets
    ) -> tuple[Any, Any, Any]:
        self.traces += 1
        log_probs = ops.log_softmax(fused.logits(hidden, modulation))
        probs = ops.exp(log_probs)
        classes = self.network.task.decide(probs, ops)
        losses = self.network.task.row_losses(log_probs, targets.labels, ops)
        per_row = [
            losses,
            ops.equal(classes, targets.labels),
            0.5 * ops.sum(ops.abs(probs - targets.reference), axis=1),  # Eq. 6
            ops.not_equal(classes, targets.reference_classes),  # Eq. 5
            ops.square(losses - targets.reference_losses),
        ]
        real = ops.cast(targets.labels >= 0, backend.SUM_DTYPE)
        sums = ops.stack([ops.sum(ops.cast(x, backend.SUM_DTYPE) * real) for x in per_row])
        return sums, probs, losses

    def _run(
        self,
        inputs: Sequence[np.ndarray],
        chunks: Iterator[_Chunk],
        modulations: np.ndarray,
        out: np.ndarray | None,
        precision: str = "float32",
    ) -> np.ndarray:
        tensors = [ops.convert_to_tensor(modulation) for modulation in modulations]
        totals = np.zeros((len(tensors), len(Scores._fields)))
        with ThreadPoolExecutor(self._parallel_calls) as pool:
            for chunk in chunks:
                hidden = chunk.hidden or self._hidden(inputs, chunk.start)
                kernel = partial(self._kernels[self.compiler, precision], hidden)
                results = pool.map(kernel, tensors, repeat(chunk.targets))
                for index, (sums, probs, _) in enumerate(results):
                    totals[index] += ops.convert_to_numpy(sums)
                    if out is not None:
                        self._store(out[index], chunk, probs)
        return totals

    def _unscored_chunks(
        self, inputs: Sequence[np.ndarray], labels: np.ndarray, name: str
    ) -> Iterator[_Chunk]:
        blank = ops.zeros((self.chunk_rows, self.network.task.classes), "float32")
        for start in range(0, len(labels), self.chunk_rows):
            padded = np.full(self.chunk_rows, -1, np.int32)
            real = labels[start : start + self.chunk_rows]
            padded[: len(real)] = real
            targets = _Targets(
                ops.convert_to_tensor(padded), blank, ops.argmax(blank, axis=1), blank[:, 0]
            )
            try:
                chunk = _Chunk(start, targets, self._hidden(inputs, start))
                self._prepare_kernel(chunk, inputs)
            except backend.KernelError as error:
                raise DiverseError(
                    f"The model fails on rows {start} to {start + len(real) - 1} of {name} "
                    f"({brief(error)})."
                ) from error
            yield chunk

    def _hidden(self, inputs: Sequence[np.ndarray], start: int) -> Any:
        rows = np.minimum(np.arange(start, start + self.chunk_rows), len(inputs[0]) - 1)
        return self.prefix(inputs, rows)

    def _cached(self, hidden: Any) -> Any:
        if self._cache_bytes_left >= 0:
            arrays = [ops.convert_to_numpy(x) for x in tree.flatten(hidden) if x is not None]
            self._cache_bytes_left -= sum(np.asarray(array).nbytes for array in arrays)
        return hidden if self._cache_bytes_left >= 0 else None

    def _store(self, out: np.ndarray, chunk: _Chunk, probs: Any) -> None:
        part = out[chunk.start : chunk.start + self.chunk_rows]
        part[:] = ops.convert_to_numpy(probs)[: len(part)]

    def _prepare_kernel(self, chunk: _Chunk, inputs: Sequence[np.ndarray]) -> None:
        """Compile on the first chunk, in the calling thread, settle "auto", and prove it."""
        if self.traces:
            return

        def run(name: str) -> np.ndarray:
            _, probs, _ = self._kernels[name, "float32"](
                chunk.hidden, self._identity, chunk.targets
            )
            return ops.convert_to_numpy(probs)

        self.compiler, probs = settle(self.compiler, run, self.network, self.chunk_rows)
        prove(self.compiler, probs, self.network, inputs)


def _refuse_overflow(start: int, probs: Any, losses: Any, origin: tuple[str, np.ndarray]) -> None:
    probs, losses = ops.convert_to_numpy(probs), ops.convert_to_numpy(losses)
    is_number = np.isfinite(probs).all(axis=1) & np.isfinite(losses)
    row = int(np.argmax(losses) if is_number.all() else np.argmin(is_number))
    fault = f"has a loss of {losses[row]:.3g}" if is_number.all() else "predicts NaN or infinity"
    name, places = origin
    raise DiverseError(
        f"The model {fault} on row {places[min(start + row, len(places) - 1)]} of {name}, "
        "counted from 0. Check that row's values."
    )
