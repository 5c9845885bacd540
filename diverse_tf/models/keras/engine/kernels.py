"""A network's compiled functions. All its engines share them, so each shape is traced once."""

import weakref
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from keras import ops

from diverse_tf.film.network import FilmNetwork
from diverse_tf.models.keras.backends.chosen import backend
from diverse_tf.models.keras.engine.compilers import CALLS
from diverse_tf.models.keras.engine.fusion import Fused
from diverse_tf.tasks.task import differing

SUMS = 6


class Targets(NamedTuple):
    labels: Any
    truth: Any
    weights: Any  # -1 marks padding
    reference: Any
    reference_classes: Any
    reference_losses: Any


@dataclass(frozen=True)
class Chunk:
    start: int
    targets: Targets
    hidden: Any  # None past the cache's budget: it is then recomputed once for each population


class Evaluated(NamedTuple):
    """One candidate on one chunk, on the device."""

    sums: Any
    predictions: Any
    losses: Any


class Kernels:
    """`evaluate` has a kernel for each compiler and precision, and `traces` counts their
    compilations."""

    def __init__(self, network: FilmNetwork) -> None:
        self.task, self.traces, weights = network.task, 0, network.graph.weights
        # The prefix is where strings, lookups and resizing live, which XLA rejects.
        self.prefix = backend.compiled(lambda inputs: network.prefix(inputs), weights, xla=False)
        self.evaluate = {
            (name, precision): backend.compiled(
                partial(self._evaluate, Fused(network, call, precision)), weights, xla=name == "xla"
            )
            for name, call in CALLS.items()
            for precision in ("float32", "bfloat16")
        }

    def _evaluate(self, fused: Fused, hidden: Any, modulation: Any, targets: Targets) -> Evaluated:
        self.traces += 1
        task, logits = self.task, fused.logits(hidden, modulation)
        probs, losses = task.predict(logits, ops), task.kernel_losses(logits, targets.labels, ops)
        decisions = task.decide_each(probs, ops)
        is_right = ops.cast(ops.equal(decisions, targets.truth), backend.SUM_DTYPE)
        weights, loss, before = (
            ops.cast(x, backend.SUM_DTYPE)
            for x in (targets.weights, losses, targets.reference_losses)
        )
        rise = weights * (loss - before)
        per_row = [
            weights * loss,
            ops.mean(is_right, axis=1) if len(is_right.shape) > 1 else is_right,
            task.distances(probs, targets.reference, ops),
            differing(decisions, targets.reference_classes, ops),  # Eq. 5
            weights * rise,
            ops.square(rise),
        ]
        real = ops.cast(targets.weights >= 0, backend.SUM_DTYPE)
        sums = ops.stack([ops.sum(ops.cast(x, backend.SUM_DTYPE) * real) for x in per_row])
        return Evaluated(sums, probs, losses)


_kernels: weakref.WeakKeyDictionary[FilmNetwork, Kernels] = weakref.WeakKeyDictionary()


def kernels_of(network: FilmNetwork) -> Kernels:
    """They last as long as the network, which they therefore hold only weakly."""
    if network not in _kernels:
        _kernels[network] = Kernels(weakref.proxy(network))
    return _kernels[network]
