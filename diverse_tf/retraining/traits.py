"""Compare a model with its refits by a few traits. docs/reference/forecast.md has the method."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from diverse_tf.data.splits import evenly_spaced
from diverse_tf.models.retrainer import NetworkTrainer, Refit, Retrainer
from diverse_tf.models.rows import Rows, Scored
from diverse_tf.tasks import Task

DISTANCE = "mean distance from the refits' predictions"
MOST_RUNS = 32  # more would add little
_WEIGHT_SIZE = "typical weight"
_BIAS_SIZE = "typical bias"
_LEVEL = 0.005  # for each of five traits
# Within these factors, a difference did not go with a wrong churn. A loss has no such factor: most
# of it may be noise that no recipe changes.
_HARMLESS_FACTORS = {DISTANCE: 1.2, _WEIGHT_SIZE: 1.1, _BIAS_SIZE: 1.35}
# On a scale of logarithms. Runs that agree more closely than this make no difference matter more.
_LEAST_DEVIATION = 0.01
# With few runs the test is weak, but a trait this far off needs none.
_GROSS_GAP = 0.4
_GROSS_DEVIATIONS = 4
_FARTHER = 1.2
_TINY = 1e-6
_ROUNDING = 1e-4  # of a distance
_MOST_FLOATS = 2**16  # of one model's predictions


class Traits(NamedTuple):
    """Traits are the statistics by which a model is compared with its retrainings.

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
        """Return the traits of only these models."""
        subset = Traits(*(trait[models] for trait in self))
        return subset._replace(apart=subset.apart[:, models])

    def by_name(self) -> dict[str, np.ndarray]:
        """Return each trait as one number per model, under the name that messages give it.

        The first model is the user's, and the others are the runs. A model's distance is its mean
        distance from the runs other than itself.
        """
        # The user's model is compared with every run, and a run with one fewer.
        others = len(self.apart) - 1 - (np.arange(len(self.apart)) > 0)
        traits = {
            "training loss": self.train_loss,
            "validation loss": self.val_loss,
            DISTANCE: self.apart[:, 1:].sum(axis=1) / others + _ROUNDING,
        }
        if self.matrices.size:
            traits[_WEIGHT_SIZE] = np.exp(np.log(self.matrices + _TINY).mean(axis=1))
        if self.vectors.size:
            traits[_BIAS_SIZE] = np.sqrt(np.square(self.vectors).mean(axis=1))
        return traits


def traits_of(
    retrainer: Retrainer, task: Task, rows: Mapping[str, Rows], refits: Sequence[Refit]
) -> Traits:
    """Measure the traits of the user's model, whose results are the `rows`, and of its refits."""
    val = rows["val"]
    train_loss = [rows["train"].loss, *(refit.train_loss for refit in refits)]
    val_loss = [val.loss]

    def on_val() -> Iterator[Scored]:
        for scored in retrainer.evaluate("val", refits):
            val_loss.append(scored.scores[0])
            yield scored

    apart = distances(task, val, on_val())
    matrices = vectors = np.zeros((len(apart), 0))
    if isinstance(retrainer, NetworkTrainer):
        matrices, vectors = retrainer.weight_sizes(refits)
    return Traits(np.array(train_loss), np.array(val_loss), apart, matrices, vectors)


def distances(task: Task, val: Rows, refits: Iterable[Scored]) -> np.ndarray:
    """Return the mean distance between each two models' validation predictions, as a matrix.

    The user's model, whose results are `val`, comes first. A large split is thinned to save memory.
    """
    rows = evenly_spaced(len(val), max(_MOST_FLOATS // task.width, 1))
    predictions = [val.reference[rows], *(refit.predictions[rows] for refit in refits)]
    apart = np.zeros((len(predictions), len(predictions)))
    for a, b in combinations(range(len(predictions)), 2):
        apart[a, b] = apart[b, a] = task.distances(predictions[a], predictions[b], np).mean()
    return apart


def are_identical(apart: np.ndarray) -> bool:
    """Return whether all the pairwise distances are within rounding error."""
    return bool(apart.max() < _ROUNDING)


def stands_apart(apart: np.ndarray) -> bool:
    """Return whether the first model is clearly farther from the runs than they are apart."""
    runs = len(apart) - 1
    # The second mean is over the pairs of different runs, without the diagonal's zeros.
    return bool(apart[0, 1:].mean() > _FARTHER * apart[1:, 1:].sum() / (runs * (runs - 1)) + _TINY)


def unlike(traits: Traits, are_full: bool = True) -> Iterator[str]:
    """Describe each trait in which the first model is an outlier, by enough to affect the churn.

    Shortened runs differ from it anyway, above all in their weights. So unless they `are_full`,
    only a gross difference in a loss or in the predictions counts.
    """
    for name, values in traits.by_name().items():
        if name in (_WEIGHT_SIZE, _BIAS_SIZE) and not are_full:
            continue
        model, *runs = np.log(values + _TINY)
        gap = abs(model - np.mean(runs))
        deviation = max(np.std(runs, ddof=1), _LEAST_DEVIATION)
        allowed = max(_GROSS_GAP, _GROSS_DEVIATIONS * deviation)
        if are_full:
            # Full runs also get a t-test: is the model within the interval for one more run?
            quantile = stdtrit(len(runs) - 1, 1 - _LEVEL / 2)
            by_chance = quantile * math.sqrt(1 + 1 / len(runs)) * deviation
            harmless = math.log(_HARMLESS_FACTORS.get(name, 1))
            allowed = min(allowed, max(by_chance, harmless))
        if gap > allowed:
            low, high = values[1:].min(), values[1:].max()
            yield f"its {name} is {values[0]:.3g}, and the refits' {low:.3g} to {high:.3g}"
