"""Retraining: the reference's recipe, with new seeds."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from baselines.judging import Candidate, Judge, Pair, prepared, timed_set
from diverse_tf.data.files.storage import write_arrays
from diverse_tf.sets.rashomon_set import RashomonSet


def retrain(
    model: keras.Model,
    train: Callable[[int], keras.Model],
    val: Pair,
    test: Pair,
    *,
    seeds: Iterable[int],
    epsilon: float = 0.01,
    cache: Path | None = None,
) -> RashomonSet:
    """`train(seed)` returns a trained model.

    `cache` keeps each seed's results, so that a pool resumes or grows. Use one folder for each
    recipe and data set.
    """

    def judged(seeds: Sequence[int]) -> Iterator[dict[str, Any]]:
        for seed in seeds:
            began = time.perf_counter()
            facts, predict = Judge(*prepared(train(seed), val, test), 1).candidate(seed=seed)
            yield {**facts, "seconds": time.perf_counter() - began, "test": predict()}

    return pooled(model, judged, val, test, list(seeds), epsilon, cache)


def pooled(
    model: keras.Model,
    judged: Callable[[Sequence[int]], Iterable[Mapping[str, Any]]],
    val: Pair,
    test: Pair,
    seeds: Sequence[int],
    epsilon: float,
    cache: Path | None,
) -> RashomonSet:
    """`judged` trains the seeds that are not in `cache`. It gives each one's line in the candidate
    table, with its probabilities as "test"."""
    paths = {seed: cache / f"seed_{seed}.npz" for seed in seeds if cache}
    found = {seed: dict(np.load(path)) for seed, path in paths.items() if path.exists()}
    missing = [seed for seed in seeds if seed not in found]

    def candidates() -> Iterator[Candidate]:
        for seed, own in zip(missing, judged(missing) if missing else (), strict=True):
            found[seed] = {name: np.asarray(value) for name, value in own.items()}
            if cache:
                write_arrays(paths[seed], found[seed])
        for seed in seeds:
            facts = {name: x.item() for name, x in found[seed].items() if name != "test"}
            yield Candidate(facts, partial(np.asarray, found[seed]["test"]))

    return timed_set(
        Judge(*prepared(model, val, test), 1), candidates(), epsilon, time.perf_counter()
    )
