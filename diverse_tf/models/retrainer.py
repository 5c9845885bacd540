"""`Retrainer` is the interface for training a model again. Each training is called a run."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from diverse_tf.errors import DiverseError
from diverse_tf.models.rows import Columns, Rows
from diverse_tf.models.variants import Variants

WAY_OUT = "To run your own training, pass --refit FILE.py:NAME (refit=)."
LEAST_FULL_RUNS = 4
MOST_UNASKED = 32
_MOST_SECONDS_UNASKED = 300
_STREAM = 10
_UNMERGED = "The runs of this training cannot be made into one model."
_UNTAUGHT = "This training takes labels, and cannot learn from scores."


class Training(NamedTuple):
    """Says how the runs of one forecast are made.

    Attributes:
        seed: the seed from which every run's randomness follows.
        resample: whether each run draws the training rows anew, with replacement.
        share: the share of the steps of a full training that a run takes.
        continued: whether runs start from the user's model.
        in_fit_order: whether runs take the rows in the order that `has_fit_order` speaks of.
        share_of_rows: the share of rows that a run draws without replacement. Only refits can.
        world: the number of a resample that runs take in place of the training rows.
    """

    seed: int
    resample: bool = False
    share: float = 1.0
    continued: bool = False
    in_fit_order: bool = False
    share_of_rows: float = 1.0
    world: int | None = None

    def stream(self, run: int) -> np.random.Generator:
        """Return a run's own random generator, so that it is the same whenever it is made."""
        return np.random.default_rng([self.seed, _STREAM, run])

    def pool(self, count: int) -> np.ndarray:
        """Return the indices, among `count` training rows, that the runs draw from."""
        if self.world is None:
            return np.arange(count)
        return np.random.default_rng([self.seed, _STREAM, 0, 1 + self.world]).choice(count, count)


class SoftTargets(NamedTuple):
    """Holds the soft targets, `scores`, that a student model is to give on some `inputs`.

    If it can, the student begins at the modulation `start`. `number` is its run number, which no
    other run has.
    """

    inputs: Sequence[np.ndarray]
    scores: np.ndarray
    start: np.ndarray
    number: int


class Retrainer(Variants):
    """Trains a model again, many times, and runs the models that result.

    Its modulations are fitted models, in whatever form it runs them fastest. An adapter implements
    `runs`, `predict` and `export`. Merging runs and distilling them are optional.

    Attributes:
        seconds, most_runs: the budget in time and in runs, unless the user says how many runs.
        check_runs: how many runs on the unchanged training rows check that the training reproduces
            the model, where the forecast's own runs are resampled.
        is_the_users: whether the user has supplied this training. Its runs then count even if they
            do not reproduce the model.
        if_unlike: what the user should check if a training of ours does not reproduce the model.
    """

    seconds = 30.0
    most_runs = MOST_UNASKED
    check_runs = 8
    is_the_users = False
    if_unlike = "Check the training rows and their weights."

    @abstractmethod
    def runs(self, train: Rows, val: Rows, numbers: range, how: Training) -> Iterator[Columns]:
        """Train the runs with these `numbers` as `how` says, and yield their columns in order.

        Each result has a "modulation", and whatever else is known, such as a "seed". Every array
        has the runs on its first axis. Draw randomness from `how.stream`, so that an interrupted
        forecast resumes with the same runs.
        """

    def recipe(self) -> dict[str, Any]:
        """Return the settings of the training, as JSON."""
        return {}

    def resamples(self, options: Mapping[str, Any]) -> bool:
        """Tell whether each run draws the training rows anew, given `forecast`'s `options`."""
        return bool(options["resample"])

    def run_seconds(self) -> float | None:
        """Estimate the seconds of a full run, or return None if the first has to be timed."""
        return None

    def usual_runs(self) -> int | None:
        """Return the default number of runs, or None if the first has to be timed.

        Refuse if even the fewest runs would take too long to start without the user asking.
        """
        if (run_seconds := self.run_seconds()) is None:
            return None
        if LEAST_FULL_RUNS * run_seconds > max(self.seconds, _MOST_SECONDS_UNASKED):
            raise DiverseError(
                f"{LEAST_FULL_RUNS} retrainings of this model are about "
                f"{LEAST_FULL_RUNS * run_seconds / 60:,.0f} minutes of arithmetic on two cores. "
                f"To spend that, pass --retrainings {LEAST_FULL_RUNS} "
                f"(retrainings={LEAST_FULL_RUNS})."
            )
        return int(np.clip(self.seconds // run_seconds, LEAST_FULL_RUNS, self.most_runs))

    def check_folder(self, folder: Path) -> None:
        """Refuse a folder with the runs of a training that differs in ways `recipe` omits."""

    def keep_runs_in(self, folder: Path | None) -> None:
        """Note the folder, if any, in which to keep runs so that a forecast can resume.

        This is called before the first run. The caller keeps the modulations anyway.
        """

    def has_kept_runs(self) -> bool:
        """Tell whether the folder of `keep_runs_in` holds runs from which to resume."""
        return False

    def finish(self, modulations: np.ndarray) -> None:
        """Delete what was kept only in case of an interruption.

        `modulations` are the forecast's runs, which must stay usable. A failed forecast has none.
        """

    def check_budget(self, runs: int, share: float) -> None:
        """Refuse if it cannot make or hold `runs` runs, each a `share` of a full training."""
        if share < 1:
            raise DiverseError(
                f"These runs cannot be shortened. Pass {LEAST_FULL_RUNS} retrainings or more."
            )

    def check_merging(self) -> None:
        """Raise a `DiverseError` if its runs cannot be `merged`."""
        raise DiverseError(_UNMERGED)

    def merged(self, modulations: np.ndarray) -> Any:
        """Return one plain model of the user's library that averages these runs."""
        raise DiverseError(_UNMERGED)

    @property
    def averages_logits(self) -> bool:
        """Whether a `merged` model averages logits, as opposed to predictions."""
        return False

    def cost_of(self, runs: int) -> float:
        """Return the cost of a prediction by `runs` merged runs, where the model's own is 1."""
        return runs

    def check_distillation(self) -> None:
        """Raise a `DiverseError` if `distil` cannot distil a model from soft targets."""
        raise DiverseError(_UNTAUGHT)

    def distillation_rows(self) -> int:
        """Return how many rows a `SoftTargets` should have besides the training rows."""
        return 0

    def distil(self, lessons: Sequence[SoftTargets], seed: int) -> Iterator[np.ndarray]:
        """Train a student on each lesson's soft targets, and yield its modulation, in order.

        All the lessons have the same number of rows.
        """
        raise DiverseError(_UNTAUGHT)

    def as_trained(self, modulation: np.ndarray) -> Any:
        """Return what `export` does, but with all that the library needs to resume training."""
        return self.export(modulation)

    def modulation_of(self, plain: Any) -> np.ndarray:
        """Return the modulation at which to start training from another model, `plain`.

        This is `identity` unless `plain` has the same shape as the user's model.
        """
        return self.identity

    def has_fit_order(self) -> bool:
        """Tell whether the library takes the training rows in one order under every seed."""
        return False

    def sizes(self, modulations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the size of each weight matrix and of each weight vector, for `Traits`.

        Both arrays are (modulations, weights). They have no columns if the model has no weights.
        """
        return np.zeros((len(modulations), 0)), np.zeros((len(modulations), 0))
