"""The `Retrainer` for any training that is a function."""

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
from diverse_tf.models.peers import Peer, peer_of
from diverse_tf.models.refits import RUN_FILE, Refits
from diverse_tf.models.registry import adapter_for
from diverse_tf.models.retrainer import LEAST_FULL_RUNS, WAY_OUT, Retrainer, Training
from diverse_tf.models.rows import Columns, Rows, Scores
from diverse_tf.models.user_code import is_user_file
from diverse_tf.models.workers import Parcel, WorkerError, Workers, share_the_accelerator

# From the training rows, the validation rows and a seed to a plain model.
Fit = Callable[[Any, Any, int], Any]

_SEEDS = (1000, 10**6)  # clear of those that people type, and small enough to be multiplied
_TELLING_RUNS = 3
_CHECKED_ROWS = 64
_SHOWN_FRAMES = 3
_MEASURED = "{}.measured.npz"


@dataclass(frozen=True)
class Job:
    """All that a worker is sent."""

    fit: Fit
    train: Any
    val: Any
    number: int
    seed: int
    drawn: np.ndarray | None
    sender: int


class Refitting(Refits, Retrainer):
    """`fit` gets two `Split`s, or else the `rows`. The first of those must have a `take`."""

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
        self.fit, self.rows = fit, rows or (splits["train"], splits["val"])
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
        """The first run keeps the answer, so that it is the same after an interruption."""
        list(self.runs(train, val, range(1), how))
        return int(self.kept[0]["budget"])

    def runs(self, train: Rows, val: Rows, numbers: range, how: Training) -> Iterator[Columns]:
        waiting = [self._job(number, how) for number in numbers if not self._is_kept(number)]
        with closing(self._fitted(waiting)) as finishing:
            for number in numbers:
                while number not in self.kept:
                    job, plain, seconds = next(finishing)
                    self._keep(job, plain, seconds, train, how)
                if number == _TELLING_RUNS - 1:
                    self._check_variety(how)
                seed = self._seed(number, how)
                yield {"seed": np.array([seed]), "modulation": np.array([[[number]]])}

    def score(self, rows: Rows, modulations: np.ndarray, out: np.ndarray | None = None) -> Scores:
        numbers = modulations.ravel()
        if rows.name != "train" or out is not None:
            return super().score(rows, modulations, out)
        own = rows.loss, rows.accuracy, 0, 0, 0
        return Scores(*np.transpose([self.kept[k]["scores"] if k >= 0 else own for k in numbers]))

    def check_merging(self) -> None:
        self.model.check_merging()

    def merged(self, modulations: np.ndarray) -> Any:
        plains = [*map(self.export, modulations)]
        if other := next((own for own in plains if not self.model.takes(own)), None):
            raise DiverseError(
                f"The training returns a {type(other).__name__}, which is not of your model's "
                "library. So its runs cannot be made into one model like yours."
            )
        return self.model.merged(plains, self.val)

    @property
    def averages_logits(self) -> bool:
        return self.model.averages_logits

    def has_kept_runs(self) -> bool:
        return bool(self.folder and any(self._measured(k).exists() for k in self.kept))

    def finish(self, modulations: np.ndarray) -> None:
        for number in self.kept if self.folder else ():
            self._measured(number).unlink(missing_ok=True)
            if number not in modulations and (path := self._file(number)):
                path.unlink()

    def _seed(self, number: int, how: Training) -> int:
        return int(how.stream(0).integers(*_SEEDS)) + number

    def _job(self, number: int, how: Training) -> Job:
        count, drawn = len(self.splits["train"]), None
        if how.resample or how.share_of_rows < 1 or how.world is not None:
            size = round(how.share_of_rows * count)
            # In their order, the copies of a row fall on one side of a split that does not shuffle.
            drawn = np.sort(how.stream(number).choice(how.pool(count), size, how.resample))
        train, val = self.rows
        return Job(self.fit, train, val, number, self._seed(number, how), drawn, os.getpid())

    def _fitted(self, jobs: list[Job]) -> Any:
        """Each run's job, its model, and its share of the workers' time, as it finishes."""
        by_number = {job.number: job for job in jobs}
        try:
            for (number, parcel, seconds), count in self.workers.results(_run, jobs):
                yield by_number[number], parcel.opened(), seconds / count
        except DiverseError as error:
            if self.is_the_users or isinstance(error, WorkerError):
                raise
            raise DiverseError(f"{error}\n{WAY_OUT}") from error

    def _keep(self, job: Job, plain: Any, seconds: float, train: Rows, how: Training) -> None:
        if self.is_the_users and len(self._peers) <= 2:
            self._check_untouched()
        number, began, adapter = job.number, perf_counter(), adapter_for(plain)
        try:
            peer = self._peers[number] = peer_of(plain, self.model, self.notes, self.val)
            kept = self._measure(peer, train)
        except DiverseError as error:
            raise DiverseError(
                f"The model that was fitted with the seed {job.seed} must take the same input as "
                f"yours, after any preprocess, and predict the same thing. {error}"
            ) from error
        if self.is_the_users and len(self._peers) <= 2:
            self._watch(number, plain)
        affordable = self.seconds // max(seconds + perf_counter() - began, 1e-3)
        kept["budget"] = np.clip(affordable, LEAST_FULL_RUNS, self.most_runs)
        kept["kind"] = np.array(adapter.kind if adapter.suffix else "")
        if self.folder:
            if adapter.suffix and how == self.how:  # else it is only a check
                self._write(self.folder, number, adapter.kind)
            write_arrays(self._measured(number), kept)
        self.kept[number] = kept

    def _watch(self, number: int, plain: Any) -> None:
        """Note what a model predicts before a training that might change it."""
        self._before = number, plain, self._few_predictions(plain)

    def _few_predictions(self, plain: Any) -> np.ndarray:
        inputs = [array[:_CHECKED_ROWS] for array in self.val]
        return peer_of(plain, self.model, self.notes, inputs).predict(inputs)

    def _check_untouched(self) -> None:
        """Refuse a training that has changed the user's model, or the run before it."""
        number, plain, then = self._before
        now = self._few_predictions(plain)
        if not np.allclose(now, then, 1e-3, 1e-4):
            self.finish(np.zeros(0))
            raise DiverseError(
                f"The training has changed {'your model' if number < 0 else 'an earlier run'}. It "
                "must build a new model each time, and load any pretrained layers anew."
            )

    def _measure(self, peer: Peer, train: Rows) -> dict[str, Any]:
        kept: dict[str, Any] = {}
        for name in ("val", "test"):
            kept[name] = peer.predict(inputs := self.splits[name].inputs).astype(np.float32)
            if (decisions := peer.own_decisions(inputs)) is not None:
                kept[f"{name}_decisions"] = decisions
        own = kept.get("val_decisions")
        has_a_rule = own is not None and (own != self.task.decide(kept["val"])).any()
        decided = peer.own_decisions(train.inputs) if has_a_rule else None
        return kept | {"scores": self.scores_of(train, peer.predict(train.inputs), decided)}

    def _is_kept(self, number: int) -> bool:
        if number not in self.kept and self.folder and self._measured(number).exists():
            self.kept[number] = read_arrays(self._measured(number), "Delete it.")
        return number in self.kept

    def _measured(self, number: int) -> Path:
        assert self.folder
        return self.folder / _MEASURED.format(RUN_FILE.format(number))

    def _check_variety(self, how: Training) -> None:
        first, *others = (self.kept[k]["val"] for k in range(_TELLING_RUNS) if self._is_kept(k))
        if all(np.allclose(first, other, rtol=1e-5, atol=1e-6) for other in others):
            self.finish(np.zeros(0))
            way_out = (
                "It does not seem to use the training rows that it is given."
                if how.resample or how.share_of_rows < 1
                else "Have it use the seed that it is given. If nothing in it is random, pass "
                "--resample (resample=True), which draws the training rows anew for each run."
            )
            raise DiverseError(
                f"The training made the same model under {_TELLING_RUNS} different seeds, so its "
                f"runs say nothing about churn. {way_out}"
            )

    def _without_a_file(self, number: int) -> Any:
        """The same seed makes it again."""
        return _run(self._job(number, self.how))[1].opened()


def _run(job: Job) -> tuple[int, Parcel, float]:
    if os.getpid() != job.sender:
        share_the_accelerator()
    began = perf_counter()
    train = job.train if job.drawn is None else job.train.take(job.drawn)
    try:
        plain = job.fit(train, job.val, job.seed)
    except (Exception, SystemExit) as error:
        raise DiverseError(
            f"The training failed with the seed {job.seed}:{_described(error)}"
        ) from error
    try:
        adapter_for(plain)
    except DiverseError:
        hint = " That is what fit returns: return the model itself." * hasattr(plain, "history")
        raise DiverseError(
            f"The training must return a fitted model, not {type(plain).__name__}.{hint}"
        ) from None
    return job.number, Parcel(lambda: plain), perf_counter() - began


def _described(error: BaseException) -> str:
    """Return the last frames of the user's own code, if any, and the error's type and message."""
    frames = traceback.extract_tb(error.__traceback__)
    # The code that libraries generate is named "<string>".
    theirs = [
        frame for frame in frames if frame.filename != "<string>" and is_user_file(frame.filename)
    ]
    cause = f"{type(error).__name__}: {_message(error)}"
    if not theirs:
        return f" {cause}"
    return f"\n{''.join(traceback.format_list(theirs[-_SHOWN_FRAMES:]))}{cause}"


def _message(error: BaseException) -> str:
    """Return the telling part of an error's message."""
    text = str(error).strip()
    # A search of scikit-learn and a DataLoader quote the traceback of the error that they met.
    quoted = text.partition("Traceback (most recent call last):")[2]
    if met := re.search(r"^\w.*", quoted, flags=re.MULTILINE):
        return met[0]
    first, *rest = [line.strip() for line in text.splitlines() if line.strip()] or [""]
    return f"{first} {rest[0]}" if first.endswith(":") and rest else brief(error)
