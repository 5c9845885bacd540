"""Retrain by cross-validation, so that each row is predicted by a model that has not seen it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, cast

import numpy as np

from diverse_tf.data.prepared import Data
from diverse_tf.errors import DiverseError
from diverse_tf.models.model import Model
from diverse_tf.models.model_set import ModelSet
from diverse_tf.models.refits import Refits
from diverse_tf.models.retrainer import SIZE, Averager, Fold, Refit, Retrainer, Training
from diverse_tf.models.row_draws import RowDraw
from diverse_tf.models.rows import Predicted, Rows, Scored, scored_rows, scores_of
from diverse_tf.sets.rashomon_set import RashomonSet

FOLDS = 5

_LEAST_ROWS = 10 * FOLDS
_STAND_IN = -1  # the number of the refit that stands for the user's model
_FIRST_NUMBER = 100_000  # of the fits behind these refits, clear of all others


class _AroundARetrainer(Retrainer, Averager):
    """Leaves the single fits, and all that describes them, to another `retrainer`."""

    def __init__(self, retrainer: Retrainer) -> None:
        self.retrainer = retrainer
        self.is_user_supplied = retrainer.is_user_supplied
        self.mismatch_advice = retrainer.mismatch_advice

    @property
    def single(self) -> Retrainer:
        return self.retrainer.single

    def deliverable(self, training: Training, number: int = 0) -> Any:
        return self.retrainer.deliverable(training, number)

    def recipe(self) -> dict[str, Any]:
        return self.retrainer.recipe() | {"folds": FOLDS}

    def facts(self) -> dict[str, Any]:
        return self.retrainer.facts()

    def described(self) -> dict[str, Any]:
        return self.retrainer.described()

    def check_averaging(self) -> None:
        self._averager.check_averaging()

    @property
    def averages_logits(self) -> bool:
        return self._averager.averages_logits

    def cost_of(self, count: int) -> float:
        return self._averager.cost_of(count)

    @property
    def _averager(self) -> Averager:
        if not isinstance(self.retrainer, Averager):
            raise DiverseError("The runs of this training cannot be made into one model.")
        return self.retrainer


class CrossFitting(_AroundARetrainer):
    """Makes refits that are each one fit for every fold, with their held-out predictions joined.

    A *stand-in* takes the place of the user's model: for each fold, a fit on all the other rows.

    Attributes:
        retrainer: makes the single fits. It must have been loaded before any is asked for.
        stand_in: its predictions, once they have been made or read from a finished run.
    """

    def __init__(self, retrainer: Retrainer, model: Model, data: Data, training: Training) -> None:
        train = data.splits["train"]
        if len(train) < _LEAST_ROWS:
            raise DiverseError(
                f"Cross-validation needs {_LEAST_ROWS} rows or more, and there are {len(train)}."
            )
        super().__init__(retrainer)
        self.model = model
        self.data = data
        self.training = training
        self.stand_in: Predicted | None = None
        # Where a refit has a fit on all the folds too, a fold's fit is that one without the fold.
        self._has_whole_fits = not data.is_one_table
        self.folds = [
            Fold(fold.rows, follows_the_draw=self._has_whole_fits)
            for fold in RowDraw.of(data).folds(FOLDS, training.seed)
        ]
        self._rows: dict[str, Rows] = {}
        retrainer.check_training(training._replace(fold=self.folds[0]), FOLDS)

    def load(self, known: Mapping[str, Rows] | None, count: int) -> dict[str, Rows]:
        """Return the stand-in's results as "val" and "test", and the user's model's as "train".

        `known` has the user's model's results. The first call trains the stand-in, one fit for each
        fold, unless it has been restored.
        """
        assert known, "the model has been run for the retrainer of the single fits"
        if not self._rows:
            if self.stand_in is None:
                [refit] = self.fit([_STAND_IN], self.training.on_the_same_rows())
                self.stand_in = _predictions_of(refit)
            rows = scored_rows(self.data.task, self.data.splits["val"], "train", self.stand_in)
            self._rows = {"train": known["train"], "val": rows, "test": rows}
        return self._rows

    def fit(self, numbers: Sequence[int], training: Training) -> Iterator[Refit]:
        """Yield a refit for each number, which joins the held-out predictions of a fit per fold."""
        # One call for each fold lets the retrainer run several fits at once.
        for start in range(0, len(numbers), FOLDS):
            batch = numbers[start : start + FOLDS]
            refits = {number: Refit(number, training) for number in batch}
            for position in range(FOLDS):
                self._add_fold(refits, position, training)
            yield from refits.values()

    def evaluate(self, split: str, refits: Sequence[Refit]) -> Iterator[Scored]:
        for predicted in map(_predictions_of, refits):
            yield Scored(scores_of(self.data.task, self._rows[split], predicted), *predicted)

    def models(self, refits: Sequence[Refit]) -> Refits:
        """Return an empty set, since no single model made such a refit's predictions."""
        inputs = self.data.splits["val"].inputs
        return Refits(self.model, self.data.annotations, inputs, self.model.loading)

    def restore(self, arrays: Mapping[str, np.ndarray], folder: Path) -> list[Refit]:
        """Return a finished run's refits, and set `stand_in`, without training anything.

        `arrays` has "predictions" and perhaps "decisions": first the stand-in's, then each refit's.
        """
        refits = [
            Refit(number, arrays={name: array[1 + number] for name, array in arrays.items()})
            for number in range(_STAND_IN, len(arrays["predictions"]) - 1)
        ]
        self.stand_in = _predictions_of(refits[0])
        self._rows = {}
        return refits[1:]

    def run_seconds(self) -> float | None:
        seconds = self.retrainer.run_seconds()
        return seconds and FOLDS * seconds

    def averaged(self, refits: Sequence[Refit]) -> Any:
        """Train a model for each of the `refits`, with no fold held out, and return their average.

        The refits themselves hold only predictions, so they have no models to average.
        """
        numbers = [refit.number for refit in refits]
        training = refits[0].training or self.training
        fits = sorted(self.retrainer.fit(numbers, training), key=lambda fit: fit.number)
        return self._averager.averaged(fits)

    def fits_without_a_fold(self, numbers: Iterable[int] | None = None) -> list[Refit]:
        """Train again the first fold's fit of each of these refits, or else of the stand-in."""
        training = self.training._replace(fold=self.folds[0])
        if numbers is None:
            numbers = [_STAND_IN]
            training = training.on_the_same_rows()
        fits = self.retrainer.fit([self._fit_number(number, 0) for number in numbers], training)
        return sorted(fits, key=lambda fit: fit.number)

    def _fit_number(self, number: int, position: int) -> int:
        """Return the number, and so the seed, of a refit's fit without the fold at `position`."""
        if self._has_whole_fits and number != _STAND_IN:
            return number
        return _FIRST_NUMBER + FOLDS * number + position

    def _add_fold(self, refits: Mapping[int, Refit], position: int, training: Training) -> None:
        """Make each refit's fit without the fold at `position`, and fill in its predictions there.

        The `refits`, by number, are changed in place.
        """
        fold = self.folds[position]
        by_fit = {self._fit_number(number, position): refits[number] for number in refits}
        fits = self.retrainer.fit([*by_fit], training._replace(fold=fold))
        with closing(cast(Any, fits)):
            for fit in fits:
                refit = by_fit[fit.number]
                # "val" is the training rows, so the fold's positions hold there.
                [scored] = self.retrainer.evaluate("val", [fit])
                results = {"predictions": scored.predictions, "decisions": scored.decisions}
                for name, array in results.items():
                    if array is not None:
                        joined = refit.arrays.setdefault(name, np.empty_like(array))
                        joined[fold.rows] = array[fold.rows]
                refit.seconds += fit.seconds
                if SIZE in fit.details:
                    refit.details[SIZE] = fit.details[SIZE]


class CrossValidating(_AroundARetrainer):
    """Makes refits on all of train, which predict "test" and are cross-validated for "val".

    A refit's "val" is that of a `CrossFitting`: the same seed and rows, less each fold in turn.
    Those five further fits are made when its "val" is first asked for.
    """

    def __init__(self, folded: CrossFitting) -> None:
        super().__init__(folded.retrainer)
        self.folded = folded
        self._joined: dict[tuple[int, Training | None], Refit] = {}
        self._rows: dict[str, Rows] = {}

    def load(self, known: Mapping[str, Rows] | None, count: int) -> dict[str, Rows]:
        """Return the stand-in's results as "val", and the user's model's, `known`, for the rest."""
        val = self.folded.load(known, count)["val"]
        if known and self._rows.get("val") is not val:
            self._rows = {**known, "val": val}
        return self._rows

    def fit(self, numbers: Sequence[int], training: Training) -> Iterator[Refit]:
        return self.retrainer.fit(numbers, training)

    def evaluate(self, split: str, refits: Sequence[Refit]) -> Iterator[Scored]:
        if split != "val":
            return self.retrainer.evaluate(split, refits)
        keys = [(refit.number, refit.training) for refit in refits]
        missing = [key for key in dict.fromkeys(keys) if key not in self._joined]
        for training in dict.fromkeys(training for _, training in missing):
            assert training, "a refit is given its training when it is restored"
            numbers = [number for number, other in missing if other == training]
            self.keep(self.folded.fit(numbers, training))
        return self.folded.evaluate(split, [self._joined[key] for key in keys])

    def keep(self, joined: Iterable[Refit]) -> None:
        """Take refits of the `CrossFitting` as the "val" of those of their number and training."""
        self._joined |= {(refit.number, refit.training): refit for refit in joined}

    def models(self, refits: Sequence[Refit]) -> ModelSet:
        return self.retrainer.models(refits)

    def restore(self, arrays: Mapping[str, np.ndarray], folder: Path) -> list[Refit]:
        return self.retrainer.restore(arrays, folder)

    def run_seconds(self) -> float | None:
        seconds = self.retrainer.run_seconds()
        return seconds and (1 + FOLDS) * seconds

    def averaged(self, refits: Sequence[Refit]) -> Any:
        return self._averager.averaged(refits)


def stored_predictions(members: RashomonSet) -> dict[str, np.ndarray]:
    """Return a set of cross-validated predictions as the arrays of `CrossFitting.restore`."""
    arrays = {"predictions": np.concatenate([members.reference[None], members.predictions])}
    if members.own_decisions is not None:
        arrays["decisions"] = members.own_decisions
    return arrays


def _predictions_of(refit: Refit) -> Predicted:
    return Predicted(refit.arrays["predictions"], refit.arrays.get("decisions"))
