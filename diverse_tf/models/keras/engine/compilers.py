"""Choose between XLA and TensorFlow's graph executor."""

import timeit
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras
import numpy as np
from keras import ops

from diverse_tf.errors import DiverseError, brief
from diverse_tf.film.graph.masks import mask_of
from diverse_tf.film.graph.probe import tolerance
from diverse_tf.film.graph.steps import Step, infer
from diverse_tf.film.network import FilmNetwork
from diverse_tf.models.keras.backends.chosen import backend

_TRIAL_ROUNDS = 5
_PROVED_ROWS = 4

# Takes a compiler's name, and returns one chunk's probabilities.
OnChunk = Callable[[str], np.ndarray]

# The two compilers round differently, so a process keeps its first choice for a network.
_verdicts: dict[tuple[Any, ...], str] = {}


def settle(
    compiler: str, run: OnChunk, network: FilmNetwork, chunk_rows: int, parallel_calls: int
) -> tuple[str, np.ndarray]:
    """Resolve "auto" by a timed trial, compile, and return the compiler with `run(compiler)`."""
    if compiler == "auto":
        key = network.sha256, network.sites, chunk_rows
        if key not in _verdicts:
            _verdicts[key] = _trial(run, 10 * tolerance(network.graph), parallel_calls)
        compiler = _verdicts[key]
    try:
        return compiler, run(compiler)
    except backend.KernelError as error:
        if compiler != "xla":
            raise
        raise DiverseError(
            f"XLA cannot compile this model ({brief(error)}). Use compile='graph'."
        ) from error


def prove(
    compiler: str, probs: np.ndarray, network: FilmNetwork, inputs: Sequence[np.ndarray]
) -> None:
    """Refuse a kernel whose `probs` differ from the network's on the first rows of `inputs`.

    The network itself is already proved equal to the model at z = 0.
    """
    logits = network.reference_logits(inputs, slice(_PROVED_ROWS))
    if not np.isfinite(logits).all():
        return  # loading the rows names the one at fault
    allowed_error = 10 * tolerance(network.graph) * max(1.0, np.abs(logits).max())
    expected = ops.convert_to_numpy(network.task.predict(logits, ops))
    error = np.abs(probs[: len(logits)] - expected).max()
    if not error <= allowed_error:  # NaN fails too
        remedy = ""
        if compiler == "xla" and len(backend.COMPILERS) > 1:
            remedy = " Or try compile='graph'."
        raise DiverseError(
            f"Compiled, the model's predictions differ from its own by up to {error:.2g}. Check "
            "that `predict` agrees with calling the model: a layer may compute otherwise when it "
            f"is traced, and an older backend may compile it wrongly.{remedy}"
        )


def infer_under_xla(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run a step as `infer` does, with ELU written out: XLA's expm1 is far slower than its exp."""
    is_elu = step.unfused and step.op.activation is keras.activations.elu
    is_masked = is_elu and mask_of(args[0]) is not None
    if is_elu and not is_masked and args[0].dtype == "float32":
        return ops.where(args[0] > 0, args[0], ops.exp(ops.minimum(args[0], 0.0)) - 1)
    return infer(step, args, kwargs)


CALLS = {"graph": infer, "xla": infer_under_xla}


def _trial(run: OnChunk, allowed_error: float, parallel_calls: int) -> str:
    """Return "xla" if it compiles, agrees with the graph executor and is faster; else "graph"."""
    expected = run("graph")
    try:
        if not np.allclose(run("xla"), expected, atol=allowed_error):
            return "graph"
    except backend.KernelError:
        return "graph"
    # Side by side, as in a search: a lone call under XLA leaves more of the cores idle.
    with ThreadPoolExecutor(parallel_calls) as pool:

        def seconds(name: str) -> float:
            return timeit.timeit(lambda: list(pool.map(run, [name] * parallel_calls)), number=1)

        # Taking turns exposes both to the same changes in the machine's load.
        rounds = [(seconds("xla"), seconds("graph")) for _ in range(_TRIAL_ROUNDS)]
    xla_seconds, graph_seconds = np.min(rounds, axis=0)
    return "xla" if xla_seconds < graph_seconds else "graph"
