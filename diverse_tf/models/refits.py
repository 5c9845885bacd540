"""`Refits` is the `ModelSet` of retrained models, each of which is a model of its own."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from diverse_tf.data.annotations import Annotations
from diverse_tf.data.files.atomic import writing
from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError, UnsavableError, brief, warn
from diverse_tf.models.files import Loading
from diverse_tf.models.model import Model
from diverse_tf.models.model_set import THE_MODEL, ModelSet
from diverse_tf.models.peers import AdaptedModel, adapt_like
from diverse_tf.models.registry import adapter_named
from diverse_tf.models.retrainer import Refit
from diverse_tf.models.rows import Predicted

REFITTED = "refitted"  # the mark of such a set in run.json
RUN_FILE = "retrained_{}"

FEW_ROWS = 512  # enough to show what a model's output is

_STORED = ("kind", "val", "val_decisions")


@dataclass(frozen=True, eq=False)
class Refits(ModelSet):
    """Runs refitted models, and loads each one when it is first needed.

    A refit's `arrays` hold the "kind" of its adapter if it can be saved, and its predictions by
    split. So its figures need no model.

    Attributes:
        val_inputs: the validation rows, on which a loaded model must predict as it did.
        fit_again: returns the model of a refit that has no file, if the training is at hand.
    """

    model: Model
    annotations: Annotations
    val_inputs: Sequence[np.ndarray]
    loading: Loading
    refits: Sequence[Refit] = ()
    fit_again: Callable[[Refit], Any] | None = None

    most_queried = 8  # each predicts anew for every feature

    def __len__(self) -> int:
        return len(self.refits)

    def predict(self, inputs: Sequence[np.ndarray], members: Sequence[int]) -> np.ndarray:
        return np.array([self._adapted(member).predict(inputs) for member in members])

    def own_decisions(
        self, inputs: Sequence[np.ndarray], members: Sequence[int]
    ) -> list[np.ndarray | None]:
        return [self._adapted(member).own_decisions(inputs) for member in members]

    def export(self, member: int) -> Any:
        return self._adapted(member).wrapped

    def take(self, members: Sequence[int]) -> Self:
        return replace(self, refits=[self.refits[member] for member in members])

    def on_validation(self, val: Split) -> Iterator[Predicted]:
        yield next(super().on_validation(val))
        for refit in self.refits:
            yield kept_predictions(refit, "val")

    def arrays(self) -> dict[str, np.ndarray]:
        """Return what a run stores of the refits: their numbers, kinds and validation results."""
        arrays = {"numbers": np.array([refit.number for refit in self.refits], int)}
        for name in _STORED:
            if self.refits and all(name in refit.arrays for refit in self.refits):
                arrays[name] = np.array([refit.arrays[name] for refit in self.refits])
        return arrays

    def save(self, folder: Path) -> None:
        super().save(folder)
        self.save_refits(folder)

    def save_refits(self, folder: Path) -> None:
        """Write each refit's model that is not there yet. One that cannot be saved has no file."""
        for member, refit in enumerate(self.refits):
            kind = str(refit.arrays["kind"])
            # An empty kind marks a model whose library has no format but a pickle.
            if not kind or refit.folder == folder.resolve():
                continue
            adapter = adapter_named(kind)
            if (fitted := self._adapted(member).storable()) is None:
                continue
            name = RUN_FILE.format(refit.number) + adapter.files.suffix_of(fitted)
            try:
                with writing(folder / name) as path:
                    adapter.files.store(fitted, path, self.model.wrapped)
            except (TypeError, NotImplementedError, UnsavableError) as error:
                warn(f"A retraining cannot be saved ({brief(error)}), so only its figures are.")

    def _adapted(self, member: int) -> AdaptedModel:
        """Return a member's adapted model. On loading it, check that it predicts as it did."""
        if member == THE_MODEL:
            return self.model
        refit = self.refits[member]
        if refit.shelved:
            few_rows = [array[:FEW_ROWS] for array in self.val_inputs]
            return adapt_like(refit.shelved(), self.model, self.annotations, few_rows)
        if refit.model is None:
            model = adapt_like(self._load(refit), self.model, self.annotations, self.val_inputs)
            if not np.allclose(model.predict(self.val_inputs), refit.arrays["val"], 1e-3, 1e-3):
                raise DiverseError(
                    f"Retraining {refit.number} does not predict what it did for the forecast. "
                    "Restore its file, or forecast again into a new folder."
                )
            refit.model = model
        return refit.model

    def _load(self, refit: Refit) -> Any:
        """Return a refit's plain model from its file, or else by training it again, or refuse."""
        name = RUN_FILE.format(refit.number)
        kind = str(refit.arrays["kind"])
        for path in refit.folder.glob(f"{name}.*") if refit.folder and kind else ():
            if path.stem == name:
                return adapter_named(kind).files.load(path, self.loading)
        if self.fit_again is None:
            raise DiverseError(
                f"The run has no file of retraining {refit.number}: it was deleted, or would have "
                "been a pickle. Repeat the call that made this forecast, and use its result."
            )
        return self.fit_again(refit)


def kept_predictions(refit: Refit, split: str) -> Predicted:
    """Return what the refit predicted on a split when it was trained."""
    return Predicted(refit.arrays[split], refit.arrays.get(f"{split}_decisions"))


def stored_refits(arrays: Mapping[str, np.ndarray], folder: Path) -> list[Refit]:
    """Return the refits of a finished run, from its folder and what `Refits.arrays` gave."""
    names = [name for name in _STORED if name in arrays]
    return [
        Refit(int(number), arrays={name: arrays[name][index] for name in names}, folder=folder)
        for index, number in enumerate(arrays["numbers"])
    ]
