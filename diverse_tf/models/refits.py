"""`Refits` holds the fitted runs of a forecast, each of which is a model of its own."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diverse_tf.data.annotations import Annotations
from diverse_tf.data.files.atomic import writing
from diverse_tf.errors import DiverseError, UnsavableError, brief, warn
from diverse_tf.models.model import Model
from diverse_tf.models.peers import AdaptedModel, adapt_like
from diverse_tf.models.registry import adapter_named
from diverse_tf.models.rows import Rows
from diverse_tf.models.variants import Variants

REFITTED = "refitted"
RUN_FILE = "retrained_{}"

_THE_MODEL = -1
_STORED = ("kind", "val", "val_decisions")
_AGAIN = "Repeat the call that made this forecast, and use its result."


class Refits(Variants):
    """Runs the refitted models, and loads each one when it is first needed.

    A modulation is the number of a run, in an array of shape (1, 1). The user's model is -1.

    Attributes:
        kept: for each run, the `kind` of its adapter if it has a file in the `folder`, and what was
            measured on it. So its figures need no model.
    """

    identity = np.array([[_THE_MODEL]])
    may_have_own_rules = True
    most_ranked = 8  # each predicts anew for every feature

    def __init__(self, model: Model, notes: Annotations, val: Sequence[np.ndarray]) -> None:
        """Start without any runs. `val` are the inputs of the validation rows."""
        self.model = model
        self.task = model.task
        self.notes = notes
        self.val = val
        self.folder: Path | None = None
        self.loading = model.loading
        self.kept: dict[int, Mapping[str, np.ndarray]] = {}
        self._peers: dict[int, AdaptedModel] = {_THE_MODEL: model}

    def restore(self, folder: Path, arrays: Mapping[str, np.ndarray]) -> None:
        """Take up the runs of a saved forecast, from the `arrays` that `stored` returned."""
        self.folder = folder
        names = [name for name in _STORED if name in arrays]
        for index, number in enumerate(arrays["modulations"].ravel()):
            self.kept.setdefault(int(number), {name: arrays[name][index] for name in names})

    def predict(self, inputs: Sequence[np.ndarray], modulations: np.ndarray) -> np.ndarray:
        return np.array([peer.predict(inputs) for peer in map(self._peer, modulations.ravel())])

    def own_decisions(
        self, inputs: Sequence[np.ndarray], modulations: np.ndarray
    ) -> list[np.ndarray | None]:
        return [peer.own_decisions(inputs) for peer in map(self._peer, modulations.ravel())]

    def on(self, rows: Rows, modulation: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        kept = self.kept.get(modulation.item(), {})
        if rows.name in kept:
            return kept[rows.name], kept.get(f"{rows.name}_decisions")
        return super().on(rows, modulation)

    def export(self, modulation: np.ndarray) -> Any:
        return self._peer(modulation.item()).given

    def described(self) -> dict[str, Any]:
        return {REFITTED: True}

    def stored(self, modulations: np.ndarray) -> dict[str, np.ndarray]:
        records = [self.kept[number] for number in modulations.ravel()]
        names = [name for name in _STORED if records and all(name in record for record in records)]
        return {"modulations": modulations} | {
            name: np.array([record[name] for record in records]) for name in names
        }

    def save(self, folder: Path, modulations: np.ndarray) -> None:
        for number in modulations.ravel():
            kind = str(self.kept[number]["kind"])
            if kind and folder.resolve() != self.folder:
                self._write(folder, number, kind)

    def _write(self, folder: Path, number: int, kind: str) -> None:
        """Save a run's model. One that cannot be saved leaves no file."""
        adapter = adapter_named(kind)
        if (fitted := self._peer(number).storable()) is not None:
            try:
                with writing(
                    folder / (RUN_FILE.format(number) + adapter.suffix_of(fitted))
                ) as path:
                    adapter.store(fitted, path, self.model.given)
            except (TypeError, NotImplementedError, UnsavableError) as error:
                warn(f"A retraining cannot be saved ({brief(error)}), so only its figures are.")

    def _peer(self, number: int) -> AdaptedModel:
        """Return a run's adapted model. On loading it, check that it predicts as it did."""
        if number not in self._peers:
            peer = adapt_like(self._load_model(number), self.model, self.notes, self.val)
            if not np.allclose(peer.predict(self.val), self.kept[number]["val"], 1e-3, 1e-3):
                raise DiverseError(
                    f"Retraining {number} does not predict what it did for the forecast. Restore "
                    "its file, or forecast again into a new folder."
                )
            self._peers[number] = peer
        return self._peers[number]

    def _load_model(self, number: int) -> Any:
        if path := self._file(number):
            return adapter_named(str(self.kept[number]["kind"])).load(path, self.loading)
        return self._without_a_file(number)

    def _file(self, number: int) -> Path | None:
        name = RUN_FILE.format(number)
        paths = self.folder.glob(f"{name}.*") if self.folder and self.kept[number]["kind"] else ()
        return next((path for path in paths if path.stem == name), None)

    def _without_a_file(self, number: int) -> Any:
        """Return the model of a run that has no file. Only a subclass that can refit has one."""
        raise DiverseError(
            f"The run has no file of retraining {number}: it was deleted, or would have been a "
            f"pickle. {_AGAIN}"
        )
