"""`Refitting` is the `Retrainer` for any training that is a function."""

import os
import re
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from diverse_tf.data.files.storage import read_arrays, write_arrays
from diverse_tf.data.prepared import Data
from diverse_tf.errors import DiverseError, brief, options_of
from diverse_tf.models.model import Model
from diverse_tf.models.peers import AdaptedModel, adapt_like
from diverse_tf.models.refits import RUN_FILE, Refits
from diverse_tf.models.registry import adapter_for
from diverse_tf.models.retrainer import LEAST_FULL_RUNS, WAY_OUT, Retrainer, Training
from diverse_tf.models.rows import Columns, Rows, Scores
from diverse_tf.models.user_code import is_user_file
from diverse_tf.models.workers import Parcel, WorkerError, Workers, share_the_accelerator

# Maps the training rows, the validation rows and a seed to a plain model.
Fit = Callable[[Any, Any, int], Any]

_SEEDS = (1000, 10**6)  # clear of those that people type, and small enough to be multiplied
_TELLING_RUNS = 3
_CHECKED_ROWS = 64
_SHOWN_FRAMES = 3
_MEASURED = "{}.measured.npz"


@dataclass(frozen=True)
class Job:
    """Holds all that a worker is sent for one run.

    `drawn` are the indices of its training rows, or None for all. `sender` is the id of the process
    that made the job.
    """

    fit: Fit
    train: Any
    val: Any
    number: int
    seed: int
    drawn: np.ndarray | None
    sender: int


class Refitting(Refits, Retrainer):
    """Retrains by calling `fit(train, val, seed)`, in this process or in workers.

    `fit` gets two `Split`s, or else the pair `rows`, the first of which must have a `take`.
    """

    check_runs = LEAST_FULL_RUNS

    def __init__(
        self,
        model: Model,
        data: Data,
        options: Mapping[str, Any],
        fit: Fit,
        rows: tuple[Any, Any] | None = None,
    ) -> None:
        splits = self.splits = data.splits
        super().__init__(model, data.annotations, splits["val"].inputs)
        self.fit = fit
        self.rows = rows or (splits["train"], splits["val"])
        self.workers = options_of(Workers, options)
        self.how = Training(options["seed"], self.resamples(options))
        if self.is_the_users:
            self._watch(-1, model.given)

    def keep_runs_in(self, folder: Path | None) -> None:
        """Keep each run in this folder, and take up those that an interruption left there."""
        self.folder = folder
        for path in folder.glob(_MEASURED.format(RUN_FILE.format("*"))) if folder else ():
            self._is_kept(int(path.name.partition(".")[0].removeprefix(RUN_FILE.format(""))))

    def timed_runs(self, train: Rows, val: Rows, how: Training) -> int:
        """Make the first run, and return how many runs fit in the time budget.

        The answer is kept with that run, so that it is the same after an interruption.
        """
        list(self.runs(train, val, range(1), how))
        return int(self.kept[0]["budget"])

    def runs(self, train: Rows, val: Rows, numbers: range, how: Training) -> Iterator[Columns]:
        waiting = [self._job(number, how) for number in numbers if not self._is_kept(number)]
        with closing(self._fitted(waiting)) as finishing:
            for number in numbers:
                while number not in self.kept:
                    job, fitted, seconds = next(finishing)
                    self._keep(job, fitted, seconds, train, how)
                if number == _TELLING_RUNS - 1:
                    self._check_variety(how)
                seed = self._seed(number, how)
                yield {"seed": np.array([seed]), "modulation": np.array([[[number]]])}

    def score(self, rows: Rows, modulations: np.ndarray, out: np.ndarray | None = None) -> Scores:
        numbers = modulations.ravel()
        if rows.name != "train" or out is not None:
            return super().score(rows, modulations, out)
        reference_scores = rows.loss, rows.accuracy, 0, 0, 0
        scores: list[Any] = [
            self.kept[number]["scores"] if number >= 0 else reference_scores for number in numbers
        ]
        return Scores(*np.transpose(scores))

    def check_merging(self) -> None:
        self.model.check_merging()

    def merged(self, modulations: np.ndarray) -> Any:
        models = [*map(self.export, modulations)]
        if foreign := next((model for model in models if not self.model.takes(model)), None):
            raise DiverseError(
                f"The training returns a {type(foreign).__name__}, which is not of your model's "
                "library. So its runs cannot be made into one model like yours."
            )
        return self.model.merged(models, self.val)

    @property
    def averages_logits(self) -> bool:
        return self.model.averages_logits

    def has_kept_runs(self) -> bool:
        return bool(self.folder and any(self._measured(number).exists() for number in self.kept))

    def finish(self, modulations: np.ndarray) -> None:
        for number in self.kept if self.folder else ():
            self._measured(number).unlink(missing_ok=True)
            if number not in modulations and (path := self._file(number)):
                path.unlink()

    def _seed(self, number: int, how: Training) -> int:
        return int(how.stream(0).integers(*_SEEDS)) + number

    def _job(self, number: int, how: Training) -> Job:
        count = len(self.splits["train"])
        drawn = None
        if how.resample or how.share_of_rows < 1 or how.world is not None:
            size = round(how.share_of_rows * count)
            # Sorted, so that a row's copies fall on one side of a split that does not shuffle.
            drawn = np.sort(how.stream(number).choice(how.pool(count), size, how.resample))
        train, val = self.rows
        return Job(self.fit, train, val, number, self._seed(number, how), drawn, os.getpid())

    def _fitted(self, jobs: list[Job]) -> Any:
        """Yield each run's job, model and share of the workers' time, as it finishes."""
        by_number = {job.number: job for job in jobs}
        try:
            for (number, parcel, seconds), worker_count in self.workers.results(_run, jobs):
                yield by_number[number], parcel.opened(), seconds / worker_count
        except DiverseError as error:
            if self.is_the_users or isinstance(error, WorkerError):
                raise
            raise DiverseError(f"{error}\n{WAY_OUT}") from error

    def _keep(self, job: Job, fitted: Any, seconds: float, train: Rows, how: Training) -> None:
        """Check and measure a finished run, and save it if there is a folder.

        Its record's "budget" is how many such runs fit into `seconds`, for `timed_runs`.
        """
        if self.is_the_users and len(self._peers) <= 2:
            self._check_untouched()
        number = job.number
        began = perf_counter()
        adapter = adapter_for(fitted)
        try:
            peer = self._peers[number] = adapt_like(fitted, self.model, self.notes, self.val)
            record = self._measure(peer, train)
        except DiverseError as error:
            raise DiverseError(
                f"The model that was fitted with the seed {job.seed} must take the same input as "
                f"yours, after any preprocess, and predict the same thing. {error}"
            ) from error
        if self.is_the_users and len(self._peers) <= 2:
            self._watch(number, fitted)
        affordable = self.seconds // max(seconds + perf_counter() - began, 1e-3)
        record["budget"] = np.clip(affordable, LEAST_FULL_RUNS, self.most_runs)
        record["kind"] = np.array(adapter.kind if adapter.suffix else "")
        if self.folder:
            if adapter.suffix and how == self.how:  # else it is only a check
                self._write(self.folder, number, adapter.kind)
            write_arrays(self._measured(number), record)
        self.kept[number] = record

    def _watch(self, number: int, fitted: Any) -> None:
        """Note what a model predicts before a training that might change it."""
        self._before = number, fitted, self._few_predictions(fitted)

    def _few_predictions(self, fitted: Any) -> np.ndarray:
        inputs = [array[:_CHECKED_ROWS] for array in self.val]
        return adapt_like(fitted, self.model, self.notes, inputs).predict(inputs)

    def _check_untouched(self) -> None:
        """Refuse a training that has changed the user's model, or the run before it."""
        number, fitted, before = self._before
        after = self._few_predictions(fitted)
        if not np.allclose(after, before, 1e-3, 1e-4):
            self.finish(np.zeros(0))
            raise DiverseError(
                f"The training has changed {'your model' if number < 0 else 'an earlier run'}. It "
                "must build a new model each time, and load any pretrained layers anew."
            )

    def _measure(self, peer: AdaptedModel, train: Rows) -> dict[str, Any]:
        """Return a run's validation and test results, and its scores on the training rows."""
        record: dict[str, Any] = {}
        for name in ("val", "test"):
            inputs = self.splits[name].inputs
            record[name] = peer.predict(inputs).astype(np.float32)
            if (decisions := peer.own_decisions(inputs)) is not None:
                record[f"{name}_decisions"] = decisions
        val_decisions = record.get("val_decisions")
        has_a_rule = (
            val_decisions is not None and (val_decisions != self.task.decide(record["val"])).any()
        )
        train_decisions = peer.own_decisions(train.inputs) if has_a_rule else None
        scores = self.scores_of(train, peer.predict(train.inputs), train_decisions)
        return record | {"scores": scores}

    def _is_kept(self, number: int) -> bool:
        """Tell whether a run is done, after loading its measurements if the folder has them."""
        if number not in self.kept and self.folder and self._measured(number).exists():
            self.kept[number] = read_arrays(self._measured(number), "Delete it.")
        return number in self.kept

    def _measured(self, number: int) -> Path:
        assert self.folder
        return self.folder / _MEASURED.format(RUN_FILE.format(number))

    def _check_variety(self, how: Training) -> None:
        """Refuse a training whose first runs all predict the same."""
        first, *others = (
            self.kept[number]["val"] for number in range(_TELLING_RUNS) if self._is_kept(number)
        )
        if all(np.allclose(first, other, rtol=1e-5, atol=1e-6) for other in others):
            self.finish(np.zeros(0))
            remedy = (
                "It does not seem to use the training rows that it is given."
                if how.resample or how.share_of_rows < 1
                else "Have it use the seed that it is given. If nothing in it is random, pass "
                "--resample (resample=True), which draws the training rows anew for each run."
            )
            raise DiverseError(
                f"The training made the same model under {_TELLING_RUNS} different seeds, so its "
                f"runs say nothing about churn. {remedy}"
            )

    def _without_a_file(self, number: int) -> Any:
        """Fit the run again, since the same seed gives the same model."""
        return _run(self._job(number, self.how))[1].opened()


def _run(job: Job) -> tuple[int, Parcel, float]:
    """Fit one model, perhaps in a worker. Return the run's number, its model and its seconds."""
    if os.getpid() != job.sender:
        share_the_accelerator()
    began = perf_counter()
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
    return job.number, Parcel(lambda: fitted), perf_counter() - began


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
