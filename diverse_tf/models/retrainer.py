"""`Retrainer`: a model, trained again."""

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
    """How the runs of one forecast are made.

    Attributes:
        resample: whether each draws the training rows anew.
        share: of the steps of a full training.
        continued: whether they start from the model.
        in_fit_order: whether they take the rows in the order that `has_fit_order` speaks of.
        share_of_rows: that each draws without replacement. Only refits can.
        world: the number of a resample that they take in place of the training rows.
    """

    seed: int
    resample: bool = False
    share: float = 1.0
    continued: bool = False
    in_fit_order: bool = False
    share_of_rows: float = 1.0
    world: int | None = None

    def stream(self, run: int) -> np.random.Generator:
        """Each run has its own, so that it is the same whenever it is made."""
        return np.random.default_rng([self.seed, _STREAM, run])

    def pool(self, count: int) -> np.ndarray:
        """Of so many training rows, those that its runs draw from."""
        if self.world is None:
            return np.arange(count)
        return np.random.default_rng([self.seed, _STREAM, 0, 1 + self.world]).choice(count, count)


class Lesson(NamedTuple):
    """The `scores` that a model is to give on some `inputs`. If it can, it begins at the
    modulation `start`. The `number` is that of a run, and no other's."""

    inputs: Sequence[np.ndarray]
    scores: np.ndarray
    start: np.ndarray
    number: int


class Retrainer(Variants):
    """Its modulations are fitted models, in whatever form it runs them fastest.

    Attributes:
        seconds, most_runs: what the runs take, unless the user says how many.
        check_runs: how many runs on the rows as they are tell whether the model is like its runs,
            where the forecast's own are resampled.
        is_the_users: whether the user has supplied this training. Its runs then count even if the
            model is not like them.
        if_unlike: what the user should check otherwise.
    """

    seconds = 30.0
    most_runs = MOST_UNASKED
    check_runs = 8
    is_the_users = False
    if_unlike = "Check the training rows and their weights."

    @abstractmethod
    def runs(self, train: Rows, val: Rows, numbers: range, how: Training) -> Iterator[Columns]:
        """One after another. Each has its "modulation", and whatever else it can tell."""

    def recipe(self) -> dict[str, Any]:
        """The settings of the training, as JSON."""
        return {}

    def resamples(self, options: Mapping[str, Any]) -> bool:
        return bool(options["resample"])

    def run_seconds(self) -> float | None:
        """Those of a full run; or None, if only the time of the first can tell."""
        return None

    def usual_runs(self) -> int | None:
        if (each := self.run_seconds()) is None:
            return None
        if LEAST_FULL_RUNS * each > max(self.seconds, _MOST_SECONDS_UNASKED):
            raise DiverseError(
                f"{LEAST_FULL_RUNS} retrainings of this model are about "
                f"{LEAST_FULL_RUNS * each / 60:,.0f} minutes of arithmetic on two cores. To spend "
                f"that, pass --retrainings {LEAST_FULL_RUNS} (retrainings={LEAST_FULL_RUNS})."
            )
        return int(np.clip(self.seconds // each, LEAST_FULL_RUNS, self.most_runs))

    def check_folder(self, folder: Path) -> None:
        """Refuse one that holds the runs of another training, in more than its `recipe` shows."""

    def keep_runs_in(self, folder: Path | None) -> None:
        """Told before the first one. Modulations are kept anyway."""

    def has_kept_runs(self) -> bool:
        return False

    def finish(self, modulations: np.ndarray) -> None:
        """Delete what was kept only for an interruption. These are the forecast's runs."""

    def check_budget(self, runs: int, share: float) -> None:
        """Refuse what it cannot make or hold."""
        if share < 1:
            raise DiverseError(
                f"These runs cannot be shortened. Pass {LEAST_FULL_RUNS} retrainings or more."
            )

    def check_merging(self) -> None:
        """Refuse if its runs cannot be `merged`."""
        raise DiverseError(_UNMERGED)

    def merged(self, modulations: np.ndarray) -> Any:
        """One plain model that averages these runs."""
        raise DiverseError(_UNMERGED)

    @property
    def averages_logits(self) -> bool:
        """Whether a `merged` model does that, or else averages the predictions."""
        return False

    def cost_of(self, runs: int) -> float:
        """That of a prediction by so many `merged` runs, where the model's own is 1."""
        return runs

    def check_teaching(self) -> None:
        """Refuse if no model can be `taught`."""
        raise DiverseError(_UNTAUGHT)

    def practice_rows(self) -> int:
        """How many rows a lesson should have besides the training rows."""
        return 0

    def taught(self, lessons: Sequence[Lesson], seed: int) -> Iterator[np.ndarray]:
        """For each lesson, the modulation of a model that has learnt it. All have as many rows."""
        raise DiverseError(_UNTAUGHT)

    def as_trained(self, modulation: np.ndarray) -> Any:
        """As `export`, but with all that the library needs to go on training it."""
        return self.export(modulation)

    def modulation_of(self, plain: Any) -> np.ndarray:
        """Where to start from another model. Unless it has the same shape, at the model itself."""
        return self.identity

    def has_fit_order(self) -> bool:
        """Whether the library takes the training rows in one order under every seed."""
        return False

    def sizes(self, modulations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `Traits` of these models' matrices and vectors, if they have any."""
        return np.zeros((len(modulations), 0)), np.zeros((len(modulations), 0))
