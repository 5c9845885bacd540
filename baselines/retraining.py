"""Retraining: the reference's recipe, with new seeds."""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import keras
import numpy as np

from baselines.judging import Candidate, Judge, Pair, prepared, timed_set
from diverse_tf.runs.storage import write_arrays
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

    def trained(seed: int) -> dict[str, np.ndarray]:
        began = time.perf_counter()
        facts, predict = Judge(*prepared(train(seed), val, test), 1).candidate(seed=seed)
        return {**facts, "seconds": np.array(time.perf_counter() - began), "test": predict()}

    def cached(seed: int, path: Path) -> dict[str, np.ndarray]:
        if not path.exists():
            write_arrays(path, trained(seed))
        with np.load(path) as stored:
            return dict(stored)

    def candidates() -> Iterator[Candidate]:
        for seed in seeds:
            found = cached(seed, cache / f"seed_{seed}.npz") if cache else trained(seed)
            predict = partial(np.asarray, found.pop("test"))
            yield Candidate({name: np.asarray(x).item() for name, x in found.items()}, predict)

    return timed_set(
        Judge(*prepared(model, val, test), 1), candidates(), epsilon, time.perf_counter()
    )
