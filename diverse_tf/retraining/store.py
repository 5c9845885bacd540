"""Make each refit once. With a folder, an interrupted call finds its refits there again."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, cast

import numpy as np

from diverse_tf.data.files.storage import read_arrays, write_arrays
from diverse_tf.models.refits import RUN_FILE
from diverse_tf.models.refitting import Refitting
from diverse_tf.models.retrainer import Refit, Retrainer, Training, UnusableRefitsError
from diverse_tf.models.rows import Advance

MEASURED = f"{RUN_FILE.format('*')}.measured.npz"  # matches the files that a forecast resumes from

_TELLING_REFITS = 3  # so many that predict the same show that nothing varies
_MOST_SECONDS_AT_RISK = 3.0  # of our own quick refits, which take as long to write as to make
_FIELDS = ("details", "train_loss", "train_accuracy", "seconds")


class RefitStore:
    """Hands out a retrainer's refits, and trains only those that it does not have yet.

    Attributes:
        earlier_seconds: what the refits that were read from the folder took to train.
    """

    def __init__(
        self,
        retrainer: Retrainer,
        folder: Path | None = None,
        on_refit: Callable[[], None] = lambda: None,
        tag: str = "",
    ) -> None:
        """Start with no refits in memory. `on_refit` is called after each one that it trains.

        `tag` keeps its files apart from those of another store in the same folder.
        """
        self._tag = tag
        self._on_refit = on_refit
        self.retrainer = retrainer
        self.folder = folder and folder.resolve()
        self.earlier_seconds = 0.0
        self._refits: dict[tuple[int, Training], Refit] = {}
        self._unwritten: dict[Path, Refit] = {}
        self._lock = threading.Lock()

    def refits(
        self,
        numbers: Sequence[int],
        training: Training,
        advance: Advance = lambda _: None,
        saves_models: bool = True,
    ) -> list[Refit]:
        """Return the refits with these numbers, after training and storing those that are missing.

        `advance` is told how many more are done. Unless it `saves_models`, the folder gets their
        figures and arrays, but no model files. A training whose refits do not vary is refused.
        """
        with self._lock, self._writing_if_interrupted():
            missing = [number for number in numbers if not self._has(number, training)]
            advance(len(numbers) - len(missing))
            self._check_variety(training)
            with closing(cast(Any, self.retrainer.fit(missing, training))) as new_refits:
                for refit in new_refits:
                    self._keep(refit, training, saves_models)
                    self._check_variety(training)
                    advance(1)
                    self._on_refit()
            return [self._refits[number, training] for number in numbers]

    def _has(self, number: int, training: Training) -> bool:
        """Tell whether a refit is done, after reading it if the folder has it."""
        path = self._path(number, training)
        if (number, training) not in self._refits and path and path.exists():
            arrays = read_arrays(path, "Delete it.")
            if (fields := arrays.pop("fields", None)) is None:  # version 0.3 left this file
                return False
            refit = Refit(number, training, arrays, folder=self.folder, **json.loads(str(fields)))
            self._refits[number, training] = refit
            self.earlier_seconds += refit.seconds
        return (number, training) in self._refits

    def _keep(self, refit: Refit, training: Training, saves_model: bool) -> None:
        """Hold a new refit, and write it to the folder, if any, so that a later call can resume.

        Quick refits of our own are written only once they add up to some seconds, or on an error.
        """
        if path := self._path(refit.number, training):
            if saves_model and isinstance(self.retrainer, Refitting):
                self.retrainer.models([refit]).save_refits(path.parent)
                refit.folder = path.parent
            self._unwritten[path] = refit
            may_wait = isinstance(self.retrainer, Refitting) and not self.retrainer.is_user_supplied
            at_risk = sum(unwritten.seconds for unwritten in self._unwritten.values())
            if not may_wait or at_risk > _MOST_SECONDS_AT_RISK:
                self._write()
        self._refits[refit.number, training] = refit

    def _write(self) -> None:
        """Write the figures and arrays of the refits that the folder does not have yet."""
        while self._unwritten:
            path, refit = self._unwritten.popitem()
            fields = json.dumps({name: getattr(refit, name) for name in _FIELDS})
            write_arrays(path, {"fields": fields, **refit.arrays})

    @contextmanager
    def _writing_if_interrupted(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._write()
            raise

    def _path(self, number: int, training: Training) -> Path | None:
        # A forecast may make the same number twice: in the order of `fit`, and then reshuffled.
        name = f"{number}.in_fit_order" if training.in_fit_order else str(number)
        if training.recipe:
            name = f"{name}.{training.recipe.key}"
        return self.folder and self.folder / MEASURED.replace("*", name + self._tag)

    def _check_variety(self, training: Training) -> None:
        """Refuse a training function whose first refits all predict the same."""
        keys = [(number, training) for number in range(_TELLING_REFITS)]
        if training.recipe or not isinstance(self.retrainer, Refitting):
            return
        if not self._refits.keys() >= {*keys}:
            return
        first, *others = (self._refits[key].arrays["val"] for key in keys)
        if not all(np.allclose(first, other, rtol=1e-5, atol=1e-6) for other in others):
            return
        remedy = (
            "If nothing in it is random, pass --new-rows 0.1 (new_rows=0.1), for a retraining in "
            "which a tenth of the rows are new."
        )
        if self.retrainer.is_user_supplied:
            remedy = f"Have it use the seed that it is given. {remedy}"
        if training.changes_rows:
            remedy = "It does not seem to use the training rows that it is given."
        raise UnusableRefitsError(
            f"The training made the same model under {_TELLING_REFITS} different seeds, so its "
            f"runs say nothing about churn. {remedy}"
        )


def discard_refits(folder: Path) -> None:
    """Delete all that a store has written to the folder, its models too."""
    for path in folder.glob(RUN_FILE.format("[0-9]*.*")):
        path.unlink()
