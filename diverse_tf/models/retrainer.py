"""`Retrainer`: a model, trained again."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from diverse_tf.errors import DiverseError
from diverse_tf.models.rows import Columns, Rows
from diverse_tf.models.variants import Variants

WAY_OUT = "You can also retrain it yourself, and pass the models to dv.compare."
LEAST_FULL_RUNS = 4
_USUAL_RUNS = 8
_STREAM = 10


class Training(NamedTuple):
    """How the runs of one forecast are made.

    Attributes:
        resample: whether each draws the training rows anew.
        share: of the steps of a full training.
        continued: whether they start from the model.
        in_fit_order: whether they take the rows in the order that `has_fit_order` speaks of.
    """

    seed: int
    resample: bool = False
    share: float = 1.0
    continued: bool = False
    in_fit_order: bool = False

    def stream(self, run: int) -> np.random.Generator:
        """Each run has its own, so that it is the same whenever it is made."""
        return np.random.default_rng([self.seed, _STREAM, run])


class Retrainer(Variants):
    """Its modulations are fitted models, in whatever form it runs them fastest."""

    @abstractmethod
    def runs(self, train: Rows, val: Rows, numbers: range, how: Training) -> Iterator[Columns]:
        """One after another. Each has its "modulation", and whatever else it can tell."""

    def recipe(self) -> dict[str, Any]:
        """The settings of the training, as JSON."""
        return {}

    def usual_runs(self) -> float:
        return _USUAL_RUNS

    def check_budget(self, runs: int, share: float) -> None:
        """Refuse what it cannot make or hold."""
        if share < 1:
            raise DiverseError(
                f"These runs cannot be shortened. Pass {LEAST_FULL_RUNS} retrainings or more."
            )

    def has_fit_order(self) -> bool:
        """Whether the library takes the training rows in one order under every seed."""
        return False

    def sizes(self, modulations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `Traits` of these models' matrices and vectors, if they have any."""
        return np.zeros((len(modulations), 0)), np.zeros((len(modulations), 0))
