"""What a forecast measures of the model and of each run, to see whether they are of one kind."""

import math

import numpy as np

from diverse_tf.data.splits import evenly_spaced
from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.models.keras.training.learner import Learner
from diverse_tf.models.rows import Rows
from diverse_tf.retraining.likeness import Traits

_MOST_FLOATS = 2**16  # of one model's predictions


def traits_of(
    learner: Learner, engine: Engine, train: Rows, val: Rows, weights: np.ndarray
) -> Traits:
    """Of the models that have these changing `weights`, (models, 1, size)."""
    on_train, on_val = (engine.score(rows, weights).loss for rows in (train, val))
    sizes = _sizes(learner, weights[:, 0])
    return Traits(on_train, on_val, distances(engine, val, weights), *sizes)


def distances(engine: Engine, val: Rows, weights: np.ndarray) -> np.ndarray:
    """`Traits.apart`."""
    rows = evenly_spaced(len(val), max(_MOST_FLOATS // engine.task.width, 1))
    every = np.concatenate([own[:, rows] for _, own in engine.probabilities(val, weights)])
    return np.array([[engine.task.distances(a, b, np).mean() for a in every] for b in every], float)


def _sizes(learner: Learner, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For the matrices and for the vectors that are trained: each one's root mean square, around
    the mean of its initialiser."""
    fresh, _ = learner.start(np.random.default_rng(0))
    ends = np.cumsum([math.prod(own.shape) for own in fresh])
    sizes: dict[bool, list[np.ndarray]] = {True: [], False: []}
    for start, own in zip(fresh, np.split(weights, ends, axis=1), strict=False):
        size = np.sqrt(np.square(own - np.mean(np.asarray(start, float))).mean(axis=1))
        sizes[len(start.shape) > 1].append(size)
    matrices, vectors = (np.reshape(own, (-1, len(weights))).T for own in sizes.values())
    return matrices, vectors
