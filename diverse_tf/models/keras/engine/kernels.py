"""Compile a network's functions. All its engines share them, so each shape is traced once."""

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

SUMS = 6  # how many sums over the rows a kernel returns


class Targets(NamedTuple):
    """A candidate is scored against these: a chunk's labels, and the reference's results on it."""

    labels: Any
    truth: Any
    weights: Any  # -1 marks padding
    reference: Any
    reference_classes: Any
    reference_losses: Any


@dataclass(frozen=True)
class Chunk:
    """A chunk holds a fixed number of rows on the device, from row `start` of a split."""

    start: int
    targets: Targets
    hidden: Any  # None past the cache's budget: it is then recomputed once for each population


class Evaluated(NamedTuple):
    """This holds the results of one candidate on one chunk, on the device."""

    sums: Any
    predictions: Any
    losses: Any


class Kernels:
    """This holds the compiled functions of one network.

    `evaluate` has a kernel for each compiler and precision, and `traces` counts their compilations.
    """

    def __init__(self, network: FilmNetwork) -> None:
        self.task = network.task
        self.traces = 0
        weights = network.graph.weights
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
        """Run one candidate on one chunk, and score it against the labels and the reference.

        The sums, which leave out the padding, are of the weighted loss, the accuracy, the distance
        from the reference's predictions, the disagreement with its decisions, and two terms for the
        standard error of the rise in loss.
        """
        # Python runs this only while the kernel is being compiled.
        self.traces += 1
        task = self.task
        logits = fused.logits(hidden, modulation)
        probs = task.predict(logits, ops)
        losses = task.kernel_losses(logits, targets.labels, ops)
        decisions = task.decide_each(probs, ops)
        is_correct = ops.cast(ops.equal(decisions, targets.truth), backend.SUM_DTYPE)
        weights, loss, reference_loss = (
            ops.cast(x, backend.SUM_DTYPE)
            for x in (targets.weights, losses, targets.reference_losses)
        )
        loss_increase = weights * (loss - reference_loss)
        per_row = [
            weights * loss,
            ops.mean(is_correct, axis=1) if len(is_correct.shape) > 1 else is_correct,
            task.distances(probs, targets.reference, ops),
            differing(decisions, targets.reference_classes, ops),  # Eq. 5
            weights * loss_increase,
            ops.square(loss_increase),
        ]
        is_real_row = ops.cast(targets.weights >= 0, backend.SUM_DTYPE)
        sums = ops.stack([ops.sum(ops.cast(x, backend.SUM_DTYPE) * is_real_row) for x in per_row])
        return Evaluated(sums, probs, losses)


_kernels: weakref.WeakKeyDictionary[FilmNetwork, Kernels] = weakref.WeakKeyDictionary()


def kernels_of(network: FilmNetwork) -> Kernels:
    """Return the network's kernels. They last as long as it does, so they hold it only weakly."""
    if network not in _kernels:
        _kernels[network] = Kernels(weakref.proxy(network))
    return _kernels[network]
