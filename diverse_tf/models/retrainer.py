"""`Retrainer` is the interface for training a model again. Each training gives a `Refit`.

What only some trainers can do is in the small interfaces below it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from diverse_tf.errors import DiverseError
from diverse_tf.models.model_set import ModelSet
from diverse_tf.models.rows import Predicted, Rows, Scored

LEAST_FULL_RUNS = 4
FIRST_CHECK = 10_000  # the number of the first refit that only tests the recipe
# The options that only the compiled trainer takes.
RECIPE_OPTIONS = (
    *("epochs", "batch_size", "patience"),
    *("learning_rate", "validation_split", "start_from"),
)
SIZE = "bytes"  # among the `details` of a recipe's fit on all its rows
_STREAM = 10


class UnusableRefitsError(DiverseError):
    """Reports a fault of the training that makes all its refits so far worthless."""


@dataclass(frozen=True, eq=False)
class Fold:
    """Holds the positions of the training `rows` that one fold of a cross-validation keeps out.

    If it `follows_the_draw`, a refit gets the rows that it would have without folds, less these.
    Otherwise its rows are drawn among the others.
    """

    rows: np.ndarray
    follows_the_draw: bool = False


@dataclass(frozen=True, eq=False)
class Recipe:
    """Holds another way to train the user's model, such as with other settings.

    Attributes:
        key: tells it from all others, and is a part of its refits' file names.
        fit: maps the training rows, the validation rows and a seed to a plain model. The rows come
            as the retrainer's own function gets them. It is pickled to reach a worker.
        rows: the training and validation rows in another form, if `fit` needs that.
        is_users: whether `fit` may run code of the user's that their model does not have.
    """

    key: str
    fit: Callable[[Any, Any, int], Any]
    rows: tuple[Any, Any] | None = None
    is_users: bool = False


class Training(NamedTuple):
    """Says how some refits are trained.

    Attributes:
        seed: the seed from which every run's randomness follows.
        resample: whether each run draws the training rows anew, with replacement.
        new_rows: the share of the training rows that new ones will replace. Rows are left out to
            the same effect.
        share: the share of the steps of a full training that a run takes.
        continued: whether runs start from the user's model.
        in_fit_order: whether runs take the rows in the order that `NetworkTrainer` speaks of.
        within: the training and the number of another refit, whose rows are all that these have.
        fold: training rows that no run may see.
        row_share: the share of the rows in an epoch, for runs that stand for a model of fewer rows.
        recipe: what trains the runs in place of the model's own training. Only a retrainer that
            calls a function takes one.
    """

    seed: int
    resample: bool = False
    new_rows: float = 0.0
    share: float = 1.0
    continued: bool = False
    in_fit_order: bool = False
    within: "tuple[Training, int] | None" = None
    fold: Fold | None = None
    row_share: float = 1.0
    recipe: Recipe | None = None

    @property
    def changes_rows(self) -> bool:
        """Whether each refit has rows of its own, and not only a seed."""
        return self.resample or self.new_rows > 0

    def on_the_same_rows(self) -> "Training":
        """Return this training with nothing but the seed to vary."""
        return self._replace(resample=False, new_rows=0.0)

    def stream(self, run: int) -> np.random.Generator:
        """Return a run's own random generator, so that it is the same whenever it is made."""
        return np.random.default_rng([self.seed, _STREAM, run])


class Trial(NamedTuple):
    """Asks for one fit, of which nothing is kept but its predictions of some `test_rows`.

    If it `is_careful`, its training rows keep every category and several rows of each class.
    """

    number: int
    training: Training
    test_rows: np.ndarray
    is_careful: bool = False


@dataclass(eq=False)
class Refit:
    """Holds one retrained model, and what was measured when it was trained.

    Attributes:
        number: with the `training`, this determines its seed and its rows.
        arrays: what its trainer keeps of it, such as its weights or its predictions.
        details: its columns in the table of candidates, such as its seed.
        seconds: its share of the time that training took.
        model: the adapted model, if the trainer makes one and it is in memory.
        shelved: reads the plain model back, if it is too large to stay in memory.
        folder: where its model's file is, if it has been saved.
    """

    number: int
    training: Training | None = None
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)
    train_loss: float = np.nan
    train_accuracy: float = np.nan
    seconds: float = 0.0
    model: Any = None
    shelved: Callable[[], Any] | None = None
    folder: Path | None = None


class Retrainer(ABC):
    """Trains a model again, and runs the refits.

    Attributes:
        default_seconds: the time to spend on refits, where time sets their number.
        default_new_rows: the share of new rows that a forecast means, unless the user says.
        is_user_supplied: whether the user wrote the training. Its refits then count even if they
            do not reproduce the model.
        mismatch_advice: what to check if a training of ours does not reproduce the model.
    """

    default_seconds = 30.0
    default_new_rows = 0.0
    is_user_supplied = False
    mismatch_advice = "Check the training rows and their weights."

    @abstractmethod
    def load(self, known: Mapping[str, Rows] | None, count: int) -> dict[str, Rows]:
        """Get ready for about `count` refits, and return the user's model's results by split.

        `known` has those results if the model has been run already. Call this before `fit`.
        """

    @abstractmethod
    def fit(self, numbers: Sequence[int], training: Training) -> Iterator[Refit]:
        """Train the refits with these numbers, and yield each as it finishes.

        All randomness must come from `training.stream`, so that a forecast can resume.
        """

    @abstractmethod
    def evaluate(self, split: str, refits: Sequence[Refit]) -> Iterator[Scored]:
        """Yield each refit's scores and predictions on the split with this name."""

    @abstractmethod
    def models(self, refits: Sequence[Refit]) -> ModelSet:
        """Return the refits as a set that can predict new rows, export and be saved."""

    @abstractmethod
    def restore(self, arrays: Mapping[str, np.ndarray], folder: Path) -> list[Refit]:
        """Return the refits of a finished run, from its folder and its `ModelSet.arrays`."""

    def trial_fits(self, trials: Sequence[Trial]) -> Iterator[tuple[int, Predicted]]:
        """Make each trial's fit, and yield its number and its predictions, in any order."""
        for number, training, rows, _ in trials:
            refits = list(self.fit([number], training))
            [(_, predictions, decisions)] = self.evaluate("test", refits)
            yield (
                number,
                Predicted(predictions[rows], None if decisions is None else decisions[rows]),
            )

    def deliverable(self, training: Training, number: int = 0) -> Any:
        """Train a plain model on all the training rows, to be handed to the user."""
        [refit] = self.fit([number], training.on_the_same_rows())
        return self.models([refit]).export(0)

    @property
    def single(self) -> "Retrainer":
        """The retrainer that makes each single fit. Cross-validation wraps it."""
        return self

    def recipe(self) -> dict[str, Any]:
        """Return the settings that tell this training from another, as JSON."""
        return {}

    def facts(self) -> dict[str, Any]:
        """Return what a forecast's summary says of the training."""
        return self.recipe()

    def described(self) -> dict[str, Any]:
        """Return the JSON that a run records, so that its refits can be opened again."""
        return {}

    def run_seconds(self) -> float | None:
        """Estimate the seconds of a full training, or return None if that is not known ahead."""
        return None

    def check_training(self, training: Training, count: int) -> None:
        """Refuse if it cannot make or hold `count` refits by this training."""
        if training.share < 1:
            raise DiverseError(
                f"These runs cannot be shortened. Pass {LEAST_FULL_RUNS} retrainings or more."
            )


class NetworkTrainer(ABC):
    """A retrainer of networks gives the recipe check more to go by."""

    @abstractmethod
    def has_fit_order(self) -> bool:
        """Tell whether the library takes the training rows in one order under every seed."""

    @abstractmethod
    def weight_sizes(self, refits: Sequence[Refit]) -> tuple[np.ndarray, np.ndarray]:
        """Return the size of each weight matrix, and that of each weight vector.

        Both arrays are (1 + refits, weights), with the user's model first.
        """


class Averager(ABC):
    """A retrainer of this kind can make one model that averages its refits."""

    @abstractmethod
    def check_averaging(self) -> None:
        """Raise a `DiverseError` if the refits of this model cannot be `averaged`."""

    @abstractmethod
    def averaged(self, refits: Sequence[Refit]) -> Any:
        """Return one model of the user's library that averages the refits."""

    @property
    @abstractmethod
    def averages_logits(self) -> bool:
        """Whether an `averaged` model averages logits, as opposed to predictions."""

    def cost_of(self, count: int) -> float:
        """Return the cost of a prediction by `count` averaged refits, where the model's is 1."""
        return count


class SoftTargets(NamedTuple):
    """Holds the soft targets, `scores`, that a student model is to give on some `inputs`.

    If it can, the student starts from `start`: a `Refit`, or a model of the user's library.
    `number` is the student's own, which no other refit has.
    """

    inputs: Sequence[np.ndarray]
    scores: np.ndarray
    start: Any
    number: int


class Distiller(ABC):
    """A retrainer of this kind can train a student on another model's scores."""

    @abstractmethod
    def check_distillation(self) -> None:
        """Raise a `DiverseError` if this model cannot learn from soft targets."""

    @abstractmethod
    def distillation_rows(self) -> int:
        """Return how many rows a `SoftTargets` should have besides the training rows."""

    @abstractmethod
    def teacher_scores(self, inputs: Sequence[np.ndarray], refits: Sequence[Refit]) -> np.ndarray:
        """Return each refit's predictions on `inputs`, or without refits the user's model's."""

    @abstractmethod
    def distil(self, targets: Sequence[SoftTargets], seed: int) -> Iterator[Refit]:
        """Train and yield a student for each of the `targets`, which all have as many rows."""

    @abstractmethod
    def export_student(self, student: Refit) -> Any:
        """Return the student with all that its library needs to go on training it."""
