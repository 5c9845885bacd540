"""`Refitting` is the `Retrainer` for any training that is a function."""

import os
import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from diverse_tf.data.prepared import Data
from diverse_tf.data.splits import evenly_spaced
from diverse_tf.errors import PASS_REFIT, DiverseError, brief, options_of
from diverse_tf.models.averaging import averaging_of
from diverse_tf.models.model import Model
from diverse_tf.models.peers import AdaptedModel, AlignedModel, SharedRows
from diverse_tf.models.refits import FEW_ROWS, REFITTED, Refits, kept_predictions, stored_refits
from diverse_tf.models.registry import adapter_for
from diverse_tf.models.retrainer import (
    SIZE,
    Averager,
    Refit,
    Retrainer,
    Training,
    Trial,
    UnusableRefitsError,
)
from diverse_tf.models.row_draws import RowDraw
from diverse_tf.models.rows import Predicted, Rows, Scored, scored_rows, scores_of
from diverse_tf.models.sizes import size_of
from diverse_tf.models.user_code import is_user_file
from diverse_tf.models.workers import Parcel, Workers, share_the_accelerator

# Maps the training rows, the validation rows and a seed to a plain model.
Fit = Callable[[Any, Any, int], Any]

_SEEDS = (1000, 10**6)  # clear of those that people type, and small enough to be multiplied
_SHOWN_FRAMES = 3


@dataclass(frozen=True)
class Job:
    """Holds all that a worker is sent for one run.

    `drawn` are the indices of its training rows, or None for all. `sender` is the id of the process
    that made the job. `is_users` says whether its recipe is the user's, and `is_a_check` whether it
    repeats the model's own training on all the rows.
    """

    fit: Fit
    train: Any
    val: Any
    number: int
    seed: int
    drawn: np.ndarray | None
    sender: int
    is_users: bool
    is_a_check: bool


class Result(NamedTuple):
    """Holds what a worker sends back: a job's number, its model or its error, and its seconds."""

    number: int
    outcome: Parcel | DiverseError
    seconds: float


class Refitting(Retrainer, Averager):
    """Retrains by calling `function(train, val, seed)`, in this process or in workers.

    The function gets two `Split`s, or else the pair `rows`, the first of which must have a `take`.
    """

    def __init__(
        self,
        model: Model,
        data: Data,
        options: Mapping[str, Any],
        function: Fit,
        rows: tuple[Any, Any] | None = None,
    ) -> None:
        self.model = model
        self.data = data
        self.function = function
        self.rows = rows or (data.splits["train"], data.splits["val"])
        self.row_draw = RowDraw.of(data)
        self.workers = options_of(Workers, options)
        self._reference: dict[str, Rows] = {}
        self._shared = {
            name: SharedRows(model, data.annotations, split.inputs)
            for name, split in data.splits.items()
        }

    def load(self, known: Mapping[str, Rows] | None, count: int) -> dict[str, Rows]:
        """Run the user's model on each split that is not `known`, and return its results by split.

        They are kept, since the refits are scored against them. The `count` of refits is not used.
        """
        self._reference = dict(known or {})
        for name, split in self.data.splits.items():
            if name not in self._reference:
                predicted = _predict(self.model, split.inputs)
                self._reference[name] = scored_rows(self.model.task, split, name, predicted)
        return self._reference

    def fit(self, numbers: Sequence[int], training: Training) -> Iterator[Refit]:
        """Train the refits with these numbers, and yield each, measured, as it finishes."""
        # Each job holds its rows' numbers, so it is made only when a worker is about to take it.
        jobs = (self._job(number, training) for number in numbers)
        with closing(self.workers.results(_run, jobs)) as finishing:
            for result, worker_count in finishing:
                began = perf_counter()
                refit = self._finished(result, training)
                # The workers train side by side, but this process measures one refit at a time.
                refit.seconds = result.seconds / worker_count + perf_counter() - began
                yield refit

    def evaluate(self, split: str, refits: Sequence[Refit]) -> Iterator[Scored]:
        """Yield each refit's scores and predictions on a split, reusing any that it kept."""
        rows = self._reference[split]
        models = self.models(refits)
        for member, refit in enumerate(refits):
            if split in refit.arrays:
                predicted = kept_predictions(refit, split)
            else:
                [predictions] = models.predict(rows.inputs, [member]).astype(np.float32)
                predicted = Predicted(predictions, *models.own_decisions(rows.inputs, [member]))
            yield Scored(scores_of(self.model.task, rows, predicted), *predicted)

    def trial_fits(self, trials: Sequence[Trial]) -> Iterator[tuple[int, Predicted]]:
        """Make each trial's fit, and predict only its rows. One that fails is not tried again."""
        test_rows = {trial.number: trial.test_rows for trial in trials}
        jobs = (self._job(trial.number, trial.training, trial.is_careful) for trial in trials)
        with closing(self.workers.results(_run, jobs)) as finishing:
            for result, _ in finishing:
                model = self._adapted(self._model_in(result))
                inputs = self.data.splits["test"].take(test_rows[result.number]).inputs
                yield result.number, _predict(model, inputs)

    def models(self, refits: Sequence[Refit]) -> Refits:
        model = self.model
        annotations = self.data.annotations
        return Refits(model, annotations, self._val_inputs, model.loading, refits, self._fit_again)

    def restore(self, arrays: Mapping[str, np.ndarray], folder: Path) -> list[Refit]:
        return stored_refits(arrays, folder)

    def described(self) -> dict[str, Any]:
        return {REFITTED: True}

    def check_averaging(self) -> None:
        averaging_of(self.model).check_merging()

    def averaged(self, refits: Sequence[Refit]) -> Any:
        """Return one plain model that averages the refits. Refuse refits of another library."""
        models = [*map(self.models(refits).export, range(len(refits)))]
        if other := next((model for model in models if not self.model.takes(model)), None):
            raise DiverseError(
                f"The training returns a {type(other).__name__}, which is not of your model's "
                "library. So its runs cannot be made into one model like yours."
            )
        return averaging_of(self.model).merged(models, self._val_inputs)

    @property
    def averages_logits(self) -> bool:
        return averaging_of(self.model).averages_logits

    @property
    def _val_inputs(self) -> Sequence[np.ndarray]:
        return self.data.splits["val"].inputs

    @cached_property
    def _few_rows(self) -> SharedRows:
        """Enough of the validation rows to show what a model's output is."""
        val = self.data.splits["val"]
        few = val.take(evenly_spaced(len(val), FEW_ROWS))
        return SharedRows(self.model, self.data.annotations, few.inputs)

    def _adapted(self, fitted: Any) -> AdaptedModel:
        return self._few_rows.adapt_and_predict(fitted, with_decisions=False)[0]

    def _adapted_and_predicted(self, fitted: Any) -> tuple[AdaptedModel, Predicted]:
        """Return a fitted model as `_adapted` does, and its predictions on the validation rows."""
        return self._shared["val"].adapt_and_predict(fitted)

    def _seed(self, number: int, training: Training) -> int:
        return int(training.stream(0).integers(*_SEEDS)) + number

    def _job(self, number: int, training: Training, is_careful: bool = False) -> Job:
        """Return the job that trains the refit with this number, with its seed and its rows.

        If it `is_careful`, the rows keep every category and several rows of each class.
        """
        drawn = self.row_draw.rows(training, number, is_careful)
        train, val = (training.recipe and training.recipe.rows) or self.rows
        seed = self._seed(number, training)
        fit = training.recipe.fit if training.recipe else self._function_for(training)
        is_users = bool(training.recipe and training.recipe.is_users)
        is_a_check = drawn is None and training.recipe is None
        return Job(fit, train, val, number, seed, drawn, os.getpid(), is_users, is_a_check)

    def _function_for(self, training: Training) -> Fit:
        """Return the function that repeats the model's own training."""
        return self.function

    def _finished(self, result: Result, training: Training) -> Refit:
        """Return a job's result as a measured refit.

        A training may fail because its rows lack a rare class or category. So one that failed is
        run once more on a *careful* draw, which keeps those, unless that draw gives the same rows.
        """
        number = result.number
        try:
            return self._measured(number, training, self._model_in(result))
        except UnusableRefitsError:
            raise
        except DiverseError:
            careful = self._job(number, training, is_careful=True)
            drawn = self.row_draw.rows(training, number)
            if drawn is None or np.array_equal(drawn, np.asarray(careful.drawn)):
                raise
        [(result, _)] = self.workers.results(_run, [careful])
        return self._measured(number, training, self._model_in(result))

    def _model_in(self, result: Result) -> Any:
        """Return the model that a job has fitted, or raise the error that it met.

        If the training is ours, the error also advises the user to pass their own.
        """
        if isinstance(result.outcome, Parcel):
            return result.outcome.opened()
        if self.is_user_supplied:
            raise result.outcome
        raise DiverseError(f"{result.outcome}\n{PASS_REFIT}") from result.outcome

    def _measured(self, number: int, training: Training, fitted: Any) -> Refit:
        """Return a fitted model as a `Refit`, with its predictions and its training scores.

        Refuse one that does not take the same input, or predict the same thing, as the user's
        model.
        """
        seed = self._seed(number, training)
        adapter = adapter_for(fitted)
        arrays = {"kind": np.array(adapter.kind if adapter.files.suffix else "")}
        try:
            model, on_val = self._adapted_and_predicted(fitted)
            on_test = on_val
            if not self.data.is_one_table:
                on_test = self._shared["test"].predicted(model)
            for name, (predictions, decisions) in {"val": on_val, "test": on_test}.items():
                arrays[name] = predictions.astype(np.float32)
                if decisions is not None:
                    arrays[f"{name}_decisions"] = decisions
            refit = Refit(number, training, arrays, {"seed": seed}, model=model)
            if training.recipe and not training.changes_rows:
                refit.details[SIZE] = size_of(fitted)
            if not (training.within or training.fold or training.recipe):
                self._try_on_train(refit, training)
        except DiverseError as error:
            raise DiverseError(
                f"The model that was fitted with the seed {seed} must take the same input as "
                f"yours, after any preprocess, and predict the same thing. {error}"
            ) from error
        return refit

    def _try_on_train(self, refit: Refit, training: Training) -> None:
        """Give a forecast's refit its training scores, if the recipe check may read them.

        One with rows of its own is run only on the categories that it has not seen, on which it
        may fail.
        """
        drawn = self.row_draw.rows(training, refit.number)
        if drawn is None:
            refit.train_loss, refit.train_accuracy, *_ = self._train_scores(refit)
        elif len(unknown := self.row_draw.unknown_to(drawn)):
            refit.model.predict(self.data.splits["train"].take(unknown).inputs)

    def _train_scores(self, refit: Refit) -> np.ndarray:
        """Return a refit's value for each field of `Scores` on the training rows.

        Its own decision rule is run on them only if that differs from the task's on the validation
        rows.
        """
        task = self.model.task
        train = self._reference["train"]
        on_val, val_decisions = kept_predictions(refit, "val")
        if self.data.is_one_table:
            # With one table, the validation rows are the training rows.
            return scores_of(task, train, Predicted(on_val, val_decisions))
        has_a_rule = val_decisions is not None and bool(
            np.any(val_decisions != task.decide(on_val))
        )
        return scores_of(task, train, self._shared["train"].predicted(refit.model, has_a_rule))

    def _fit_again(self, refit: Refit) -> Any:
        """Return a refit's model by training it again, since the same seed gives the same model."""
        assert refit.training, "a refit is given its training when it is restored"
        [again] = self.fit([refit.number], refit.training)
        return self.models([again]).export(0)


def _predict(model: AdaptedModel, inputs: Sequence[np.ndarray]) -> Predicted:
    if isinstance(model, AlignedModel):
        predictions, decisions = SharedRows(model.model, model.annotations, inputs).predicted(model)
    else:
        predictions, decisions = model.predict(inputs), model.own_decisions(inputs)
    return Predicted(predictions.astype(np.float32), decisions)


def _run(job: Job) -> Result:
    """Fit one model, perhaps in a worker. A `DiverseError` is returned, and not raised."""
    if os.getpid() != job.sender:
        share_the_accelerator()
    began = perf_counter()
    try:
        fitted = _fitted_model(job)
    except DiverseError as error:
        return Result(job.number, error, 0.0)
    return Result(job.number, Parcel(lambda: fitted), perf_counter() - began)


def _fitted_model(job: Job) -> Any:
    """Call the job's function, and refuse what is no fitted model."""
    train = job.train if job.drawn is None else job.train.take(job.drawn)
    try:
        fitted = job.fit(train, job.val, job.seed)
    except (Exception, SystemExit) as error:
        raise DiverseError(
            f"The training failed with the seed {job.seed}:{_described(error)}"
        ) from error
    try:
        adapter_for(fitted)
    except DiverseError:
        hint = ""
        if hasattr(fitted, "history"):
            hint = " That is what fit returns: return the model itself."
        raise DiverseError(
            f"The training must return a fitted model, not {type(fitted).__name__}.{hint}"
        ) from None
    return fitted


def _described(error: BaseException) -> str:
    """Return the last frames of the user's own code, if any, and the error's type and message."""
    frames = traceback.extract_tb(error.__traceback__)
    # The code that libraries generate is named "<string>".
    user_frames = [
        frame for frame in frames if frame.filename != "<string>" and is_user_file(frame.filename)
    ]
    cause = f"{type(error).__name__}: {_message(error)}"
    if not user_frames:
        return f" {cause}"
    return f"\n{''.join(traceback.format_list(user_frames[-_SHOWN_FRAMES:]))}{cause}"


def _message(error: BaseException) -> str:
    """Return the telling part of an error's message."""
    text = str(error).strip()
    # A search of scikit-learn and a DataLoader quote the traceback of the error that they met.
    quoted = text.partition("Traceback (most recent call last):")[2]
    if error_line := re.search(r"^\w.*", quoted, flags=re.MULTILINE):
        return error_line[0]
    first, *rest = [line.strip() for line in text.splitlines() if line.strip()] or [""]
    return f"{first} {rest[0]}" if first.endswith(":") and rest else brief(error)
