"""Run the user's own training function, `refit=`, once for each seed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from diverse_tf.data.as_given import AsGiven
from diverse_tf.data.files.storage import read_json, write_json
from diverse_tf.data.prepared import Data
from diverse_tf.errors import DiverseError, FileError, listing
from diverse_tf.models.estimators.folds import check_bootstrap
from diverse_tf.models.model import Model
from diverse_tf.models.peers import adapt_like
from diverse_tf.models.refitting import Refitting
from diverse_tf.models.retrainer import Refit, Training, UnusableRefitsError
from diverse_tf.models.row_draws import RowDraw
from diverse_tf.retraining.digests import digests

FUNCTION = "refit.json"

_CHECKED_ROWS = 64


@dataclass(frozen=True)
class OnCopies:
    """This wrapper gives the function copies of the rows, so it cannot change the originals."""

    function: Callable[..., Any]

    def __call__(self, train: AsGiven, val: AsGiven, seed: int) -> Any:
        return self.function(train.copy(), val.copy(), seed)


class OwnTraining(Refitting):
    """This retrainer calls the user's function, and refuses a `folder` of another one's refits."""

    is_user_supplied = True

    def __init__(
        self,
        model: Model,
        data: Data,
        options: Mapping[str, Any],
        rows: tuple[AsGiven, AsGiven],
        folder: Path | None,
    ) -> None:
        """Wrap the function `options["refit"]`, and hash it together with its rows.

        `rows` are the training and validation rows as the user passed them. If `folder` holds
        refits that were recorded under other hashes, this raises a `FileError`.
        """
        self._user_function = options["refit"]
        super().__init__(model, data, options, OnCopies(self._user_function), rows)
        self._train, _ = rows
        self._folder = folder
        self._fits = 0
        self._watch(model.wrapped)
        self._row_digests = digests(**{"the rows": [part.split for part in rows]})
        self._digests = digests(refit=self._user_function) | self._row_digests
        self._check_folder()

    def recipe(self) -> dict[str, Any]:
        function = self._user_function
        return {"refit": getattr(function, "__name__", type(function).__name__)}

    def check_training(self, training: Training, count: int) -> None:
        """Refuse a `training` whose rows cannot be drawn for the user's function.

        For a data set whose rows do not match ours by position, such as one that shuffles, this
        also sets `row_draw` to draw from that data set's own count of rows.
        """
        super().check_training(training, count)
        if training.resample:
            check_bootstrap(self.model.wrapped, can_change_folds=False)
        if training.fold and self._train.drawable_rows() is not None:
            raise DiverseError(
                "This data set gives its rows in another order each time, so it cannot be split "
                "into folds. Pass it without shuffling, or pass test rows too."
            )
        if training.changes_rows and (rows := self._train.drawable_rows()) is not None:
            self.row_draw = RowDraw(rows)

    def fit(self, numbers: Sequence[int], training: Training) -> Iterator[Refit]:
        """Yield the refits, and keep the folder's record of the function's hashes up to date.

        A call may change what the function reads. So the hashes are recorded before the first
        refit, again after it, and at the end, even after an error.
        """
        self._record()
        try:
            for count, refit in enumerate(super().fit(numbers, training)):
                if not count:
                    self._record()
                yield refit
        finally:
            self._record()

    def _measured(self, number: int, training: Training, fitted: Any) -> Refit:
        """Measure a newly `fitted` model, and refuse a function that changes an existing one.

        The first training must leave the user's model as it was, and the second the first's.
        """
        self._fits += 1
        if self._fits <= 2:
            self._check_untouched()
        refit = super()._measured(number, training, fitted)
        if self._fits == 1:
            self._watch(fitted)
        return refit

    def _watch(self, fitted: Any) -> None:
        """Note what a model predicts before a training that might change it."""
        self._watched = fitted, self._few_predictions(fitted)

    def _check_untouched(self) -> None:
        """Refuse the training if the watched model no longer predicts what it did before."""
        fitted, before = self._watched
        if not np.allclose(self._few_predictions(fitted), before, 1e-3, 1e-4):
            changed = "your model" if self._fits == 1 else "an earlier run"
            raise UnusableRefitsError(
                f"The training has changed {changed}. It must build a new model each time, and "
                "load any pretrained layers anew."
            )

    def _few_predictions(self, fitted: Any) -> np.ndarray:
        inputs = [array[:_CHECKED_ROWS] for array in self._val_inputs]
        return adapt_like(fitted, self.model, self.data.annotations, inputs).predict(inputs)

    def _check_folder(self) -> None:
        """Refuse a folder whose refits came from another function, other settings or other rows."""
        if self._folder and (self._folder / FUNCTION).exists():
            recorded = read_json(self._folder / FUNCTION)
            if changed := [name for name in recorded if self._digests.get(name) != recorded[name]]:
                raise FileError(
                    f"{self._folder} holds the runs of another training, which differs in "
                    f"{listing(changed)}. Choose another folder, or delete that one."
                )

    def _record(self) -> None:
        """Write the hashes by which a later call recognises this training, if there is a folder.

        A hash that has changed since it was first taken is dropped: what the function itself
        changes, such as a list of its results, is not a setting.
        """
        if self._folder:
            path = self._folder / FUNCTION
            current = digests(refit=self._user_function) | self._row_digests
            recorded = read_json(path) if path.exists() else self._digests
            write_json(
                path,
                {name: digest for name, digest in recorded.items() if current.get(name) == digest},
            )
