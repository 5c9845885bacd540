"""Run the user's own training function, `refit=`, once for each seed."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from diverse_tf.data.as_given import AsGiven
from diverse_tf.data.files.storage import read_json, write_json
from diverse_tf.data.prepared import Data
from diverse_tf.errors import FileError, listing
from diverse_tf.models.model import Model
from diverse_tf.models.refitting import Refitting
from diverse_tf.models.retrainer import Training
from diverse_tf.models.rows import Columns, Rows
from diverse_tf.retraining.digests import digests

FUNCTION = "refit.json"


@dataclass(frozen=True)
class _OnCopies:
    """This wrapper gives the function copies of the rows, so it cannot change the originals."""

    function: Callable[..., Any]

    def __call__(self, train: AsGiven, val: AsGiven, seed: int) -> Any:
        return self.function(train.copy(), val.copy(), seed)


class OwnTraining(Refitting):
    """This retrainer calls the user's function, and refuses a folder of another one's runs."""

    is_the_users = True

    def __init__(
        self, model: Model, data: Data, options: Mapping[str, Any], rows: tuple[AsGiven, AsGiven]
    ) -> None:
        self.function = options["refit"]
        super().__init__(model, data, options, _OnCopies(self.function), rows)
        if self.resamples(options):
            rows[0].check_resampling()
        self._rows = digests(**{"the rows": [part.split for part in rows]})
        self._digests = digests(refit=self.function)
        self._name = getattr(self.function, "__name__", type(self.function).__name__)

    def recipe(self) -> dict[str, Any]:
        return {"refit": self._name}

    def facts(self) -> dict[str, Any]:
        return {"forecast": self.recipe()}

    def check_folder(self, folder: Path) -> None:
        if (folder / FUNCTION).exists():
            current = self._digests | self._rows
            recorded = read_json(folder / FUNCTION)
            if changed := [name for name in recorded if current.get(name) != recorded[name]]:
                raise FileError(
                    f"{folder} holds the runs of another training, which differs in "
                    f"{listing(changed)}. Choose another folder, or delete that one."
                )

    def runs(self, train: Rows, val: Rows, numbers: range, how: Training) -> Iterator[Columns]:
        self._record()
        try:
            for count, run in enumerate(super().runs(train, val, numbers, how)):
                if not count:
                    self._record()
                yield run
        finally:
            self._record()

    def _record(self) -> None:
        """Write the hashes that have not changed.

        What the function itself changes, such as a list of its results, is not a setting.
        """
        if self.folder:
            path = self.folder / FUNCTION
            current = digests(refit=self.function) | self._rows
            recorded = read_json(path) if path.exists() else self._digests | self._rows
            write_json(
                path,
                {name: digest for name, digest in recorded.items() if current.get(name) == digest},
            )
