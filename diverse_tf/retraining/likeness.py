"""Whether a model looks like one more of a forecast's runs. docs/forecasting.md has the method."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from diverse_tf.data.splits import evenly_spaced
from diverse_tf.models.retrainer import Retrainer
from diverse_tf.models.rows import Rows

DISTANCE = "distance from the runs"
MOST_RUNS = 32  # more would add little
_LEVEL = 0.005  # for each of five traits
# On a scale of logarithms. Runs that agree more closely than this make no difference matter more.
_LEAST_DEVIATION = 0.01
# With few runs the test is weak, but a trait this far off needs none.
_GROSS, _GROSS_DEVIATIONS = 0.4, 4
_FARTHER = 1.2
_TINY = 1e-6
_ROUNDING = 1e-4  # of a distance
_MOST_FLOATS = 2**16  # of one model's predictions


class Traits(NamedTuple):
    """Of some models.

    Attributes:
        apart: how far each one's validation predictions are from each other's, (models, models).
        matrices, vectors: the size of each such weight around its initialiser's mean,
            (models, weights).
    """

    train_loss: np.ndarray
    val_loss: np.ndarray
    apart: np.ndarray
    matrices: np.ndarray
    vectors: np.ndarray

    def take(self, models: np.ndarray) -> "Traits":
        own = Traits(*(trait[models] for trait in self))
        return own._replace(apart=own.apart[:, models])

    def by_name(self) -> dict[str, np.ndarray]:
        """One number of each kind for each model. The first model is not among the runs."""
        others = len(self.apart) - 1 - (np.arange(len(self.apart)) > 0)
        found = {
            "training loss": self.train_loss,
            "validation loss": self.val_loss,
            DISTANCE: self.apart[:, 1:].sum(axis=1) / others + _ROUNDING,
        }
        if self.matrices.size:
            found["size of weights"] = np.exp(np.log(self.matrices + _TINY).mean(axis=1))
        if self.vectors.size:
            found["size of biases"] = np.sqrt(np.square(self.vectors).mean(axis=1))
        return found


def traits_of(retrainer: Retrainer, train: Rows, val: Rows, models: np.ndarray) -> Traits:
    on_train, on_val = (retrainer.score(rows, models).loss for rows in (train, val))
    return Traits(on_train, on_val, distances(retrainer, val, models), *retrainer.sizes(models))


def distances(retrainer: Retrainer, val: Rows, models: np.ndarray) -> np.ndarray:
    """`Traits.apart`."""
    task = retrainer.task
    rows = evenly_spaced(len(val), max(_MOST_FLOATS // task.width, 1))
    every = np.concatenate([own[:, rows] for _, own in retrainer.probabilities(val, models)])
    apart = np.zeros((len(every), len(every)))
    for a, b in combinations(range(len(every)), 2):
        apart[a, b] = apart[b, a] = task.distances(every[a], every[b], np).mean()
    return apart


def are_identical(apart: np.ndarray) -> bool:
    return bool(apart.max() < _ROUNDING)


def stands_apart(apart: np.ndarray) -> bool:
    """Whether the first model is clearly farther from the runs than they are from each other."""
    runs = len(apart) - 1
    return bool(apart[0, 1:].mean() > _FARTHER * apart[1:, 1:].sum() / (runs * (runs - 1)) + _TINY)


def unlike(traits: Traits, are_full: bool = True) -> Iterator[str]:
    """In words, each trait in which the first model is no draw from the others. Runs that are not
    full differ from it anyway, so there only a gross difference counts."""
    for name, values in traits.by_name().items():
        own, *runs = np.log(values + _TINY)
        gap, deviation = abs(own - np.mean(runs)), max(np.std(runs, ddof=1), _LEAST_DEVIATION)
        allowed = stdtrit(len(runs) - 1, 1 - _LEVEL / 2) * math.sqrt(1 + 1 / len(runs)) * deviation
        if (are_full and gap > allowed) or gap > max(_GROSS, _GROSS_DEVIATIONS * deviation):
            low, high = values[1:].min(), values[1:].max()
            yield f"its {name} is {values[0]:.3g}, and theirs {low:.3g} to {high:.3g}"
