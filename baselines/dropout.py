"""Dropout at prediction time (Hsu et al., 2024), on activations or on weights."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from baselines.judging import Candidate, Judge, Pair, prepared, timed_set
from diverse_tf.data.splits import Split
from diverse_tf.errors import check_choice, check_integer, check_number
from diverse_tf.film.graph.copies import is_linear_layer
from diverse_tf.film.graph.steps import Call, Step, Value, infer
from diverse_tf.film.network import FilmNetwork
from diverse_tf.film.sites import Site
from diverse_tf.sets.rashomon_set import RashomonSet

LARGEST_RATES = {"gaussian": 0.1, "bernoulli": 0.008}

_RATES = 5
_SEEDS = 2**24  # all exact in float32, in which the engine carries them
_DRAWS_AT_ONCE = 8


def dropout(
    model: keras.Model,
    val: Pair,
    test: Pair,
    *,
    candidates: int,
    noise: str = "gaussian",
    on: str = "activations",
    rates: Sequence[float] | None = None,
    epsilon: float = 0.01,
    seed: int = 0,
) -> RashomonSet:
    """Noise on every Dense layer and convolution, always ahead of its activation.

    Args:
        noise: "gaussian" multiplies by 1 + rate * N(0, 1). "bernoulli" zeroes a share `rate` and
            scales up the rest.
        on: "activations", as published, draws anew for every element of every row, so a member
            is not a fixed model. "weights" draws once for each kernel.
        rates: taken in turn. Default: five, evenly spaced up to the published largest.
    """
    began = time.perf_counter()
    largest = LARGEST_RATES[check_choice("noise", noise, LARGEST_RATES)]
    if rates is None:
        rates = np.linspace(largest / _RATES, largest, _RATES).tolist()
    count = check_integer("candidates", candidates, 1, _SEEDS)
    draws = np.column_stack(
        [
            np.resize([check_number("rate", rate, 0, 0.99) for rate in rates], count),
            np.random.default_rng(seed).choice(_SEEDS, count, replace=False),
        ]
    )
    network, *splits = prepared(model, val, test)
    if check_choice("on", on, ("activations", "weights")) == "weights":
        judge = Judge(network, splits[0], splits[1], count)
        return timed_set(judge, _on_weights(judge, draws, noise), epsilon, began)
    judge = noisy_judge(network, splits[0], splits[1], noise, count)
    return timed_set(judge, _on_activations(judge, draws), epsilon, began)


def noisy_judge(network: FilmNetwork, val: Split, test: Split, noise: str, passes: int) -> Judge:
    """Return a judge of the network with noise on its activations. A candidate is (rate, seed)."""
    return Judge(_noisy(network, noise), _numbered(val, 0), _numbered(test, len(val)), passes)


@dataclass(frozen=True, eq=False, repr=False)
class _NoisyNetwork(FilmNetwork):
    """Its "modulation" is (rate, seed). A last input numbers the rows, to give each its noise."""

    noise: str

    @cached_property
    def identity(self) -> np.ndarray:
        return np.zeros(2, np.float32)

    def prefix(self, inputs: Sequence[Any], call: Call = infer) -> list[tuple[Any, Any]]:
        return [*super().prefix(inputs, call), (inputs[-1], None)]

    def suffix(
        self, hidden: Sequence[tuple[Any, Any]], modulation: Any, *args: Any, **kwargs: Any
    ) -> Any:
        *hidden, (row_numbers, _) = hidden
        return super().suffix(hidden, (modulation, row_numbers[0]), *args, **kwargs)

    def by_site(self, modulation: Any) -> dict[str, Any]:
        return dict.fromkeys(self.channels, modulation)

    def _at_site(self, site: Site, hidden: Any, part: Any) -> Any:
        draw, first_row = part
        stream = first_row * len(self.sites) + self.sites.index(site)
        seed = ops.stack([ops.cast(draw[1], "int32"), stream])
        if self.noise == "gaussian":
            factor = 1 + draw[0] * tf.random.stateless_normal(hidden.shape, seed=seed)
        else:
            kept = tf.random.stateless_uniform(hidden.shape, seed=seed) >= draw[0]
            factor = ops.cast(kept, "float32") / (1 - draw[0])
        return hidden * ops.cast(factor, hidden.dtype)


def _linear_steps(network: FilmNetwork) -> list[Step]:
    steps = network.graph.behind([network.head.scores])
    return [step for step in steps if is_linear_layer(step.op) and not step.shared]


def _noisy(network: FilmNetwork, noise: str) -> _NoisyNetwork:
    names = [step.op.name for step in _linear_steps(network)]
    graph = network.graph
    parts = {field.name: getattr(network, field.name) for field in fields(network)}
    parts["sites"] = tuple(Site(f"{noise}_{name}", "noise", name, None, -1, 0) for name in names)
    parts["graph"] = replace(graph, inputs=[*graph.flat_inputs, Value((None,), "int32", "row")])
    return _NoisyNetwork(**parts, noise=noise)


def _numbered(split: Split, first: int) -> Split:
    return Split((*split.inputs, first + np.arange(len(split))), split.labels)


def _on_activations(judge: Judge, draws: np.ndarray) -> Iterator[Candidate]:
    engine, val = judge.engine, judge.validate()
    for first in range(0, len(draws), _DRAWS_AT_ONCE):
        group = draws[first : first + _DRAWS_AT_ONCE]
        scores = engine.score(val, group.astype(np.float32))
        for draw, loss, accuracy in zip(group, scores.loss, scores.accuracy, strict=True):
            facts = {"rate": draw[0], "seed": int(draw[1])}
            facts |= {"val_loss": loss, "val_accuracy": accuracy}
            yield Candidate(facts, partial(_replay, judge, draw))


def _replay(judge: Judge, draw: np.ndarray) -> np.ndarray:
    return judge.engine.predict(judge.test.inputs, draw[None].astype(np.float32))[0]


def _on_weights(judge: Judge, draws: np.ndarray, noise: str) -> Iterator[Candidate]:
    kernels = [w for step in _linear_steps(judge.network) for w in step.weights if w.ndim > 1]
    originals = [kernel.numpy() for kernel in kernels]
    for rate, seed in draws.tolist():
        rng = np.random.default_rng(int(seed))
        for kernel, original in zip(kernels, originals, strict=True):
            if noise == "gaussian":
                factor = 1 + rate * rng.standard_normal(original.shape, np.float32)
            else:
                factor = (rng.random(original.shape, np.float32) >= rate) / (1 - rate)
            kernel.assign(original * factor)
        yield judge.candidate(rate=rate, seed=int(seed))
