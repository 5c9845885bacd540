"""`ModelSet` is the interface to several models: a search's members, refits, or compared ones."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from diverse_tf.data.annotations import Annotations
from diverse_tf.data.files.atomic import writing
from diverse_tf.data.prepare import TableReader
from diverse_tf.data.preprocess import Preprocess
from diverse_tf.data.row_views import divided
from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError, UnsavableError, warn
from diverse_tf.models.knobs import Knobs
from diverse_tf.models.model import REFERENCE, Model
from diverse_tf.models.rows import Predicted, RowLosses

THE_MODEL = -1  # the number that stands for the reference

_BATCH_FLOATS = 2**25
_BATCH_ROWS = 2**14


class ModelSet(ABC):
    """Runs, exports and saves several models, which are numbered from 0.

    They all take the inputs of one reference, `model`, which has the number `THE_MODEL`.

    Attributes:
        most_queried: how many of them a ranking or an explanation may run, or None for all.
        knobs: the knobs of which they are settings, if a search found them.
    """

    model: Model
    most_queried: ClassVar[int | None] = None

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of models, without the reference."""

    @abstractmethod
    def predict(self, inputs: Any, members: Sequence[int]) -> np.ndarray:
        """Return the predictions of the models with these numbers, (members, rows, ...)."""

    @abstractmethod
    def export(self, member: int) -> Any:
        """Return one of the models as an object of the user's library."""

    @abstractmethod
    def take(self, members: Sequence[int]) -> Self:
        """Return a set of only the models with these numbers."""

    def own_decisions(self, inputs: Any, members: Sequence[int]) -> list[np.ndarray | None]:
        """Return each model's decisions by its own rule, or None where the task's rule applies."""
        return [None] * len(members)

    @property
    def knobs(self) -> Knobs | None:
        return None

    def reader(self, annotations: Annotations) -> TableReader:
        """Return the reader that turns a table of new rows into the `x` of `batches`."""
        return replace(self.model, feeds=annotations.feeds)

    def batches(self, x: Any, divide_by: float | None) -> Iterator[Any]:
        """Yield the user's `x` as inputs, in batches whose predictions by all fit in memory.

        `divide_by` is a number by which the model's single input is divided first, if any.
        """
        inputs = self.model.inputs_of(x, "The new data")
        count = len(inputs[0])
        floats_per_row = (1 + len(self)) * self.model.task.width
        largest = int(np.clip(_BATCH_FLOATS // floats_per_row, 1, _BATCH_ROWS))
        size = math.ceil(count / math.ceil(count / largest))  # so that none is mostly padding
        for start in range(0, count, size):
            batch = [array[start : start + size] for array in inputs]
            yield batch if divide_by is None else [divided(batch[0], divide_by)]

    def for_many_calls(self) -> Self:
        """Return the same models, set up for many calls of `predict` on any number of rows."""
        return self

    def on_validation(self, val: Split) -> Iterator[Predicted]:
        """Yield the results of the reference, and then of each model, on the validation rows."""
        for member in range(THE_MODEL, len(self)):
            [predictions] = self.predict(val.inputs, [member])
            [decisions] = self.own_decisions(val.inputs, [member])
            yield Predicted(predictions.astype(np.float32), decisions)

    def losses_on(self, like: Split, passes: int) -> RowLosses:
        """Return a function from labelled rows and members to their losses, (members, rows).

        A subclass may set it up for about `passes` passes over rows that are `like` these.
        """

        def row_losses(rows: Split, members: np.ndarray) -> np.ndarray:
            labels = np.asarray(rows.labels)
            predictions = self.predict(rows.inputs, members.tolist())
            return np.array([self.model.task.row_losses(labels, each) for each in predictions])

        return row_losses

    def arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays that a run needs to rebuild the set, besides the files of `save`."""
        return {}

    def save(self, folder: Path) -> None:
        """Write the models' files into a run's folder, as far as none would be a pickle."""
        if (reference := self.model.storable()) is not None:
            files = self.model.files
            try:
                with writing(folder / f"{REFERENCE}{files.suffix_of(reference)}") as path:
                    files.store(reference, path)
            except UnsavableError as error:
                warn(f"{error} To score or export later, use dv.load(folder, model=model).")


@dataclass(frozen=True, eq=False)
class Union(ModelSet):
    """Holds the models of `first` and then those of `second`, which have one reference."""

    first: ModelSet
    second: ModelSet

    @property
    def model(self) -> Model:  # type: ignore[override]
        return self.first.model

    def __len__(self) -> int:
        return len(self.first) + len(self.second)

    def predict(self, inputs: Any, members: Sequence[int]) -> np.ndarray:
        parts = zip((self.first, self.second), self._split(members), strict=True)
        return np.concatenate([part.predict(inputs, chosen) for part, chosen in parts if chosen])

    def own_decisions(self, inputs: Any, members: Sequence[int]) -> list[np.ndarray | None]:
        """Return each model's decisions by its own rule, or None where the task's rule applies."""
        in_first, in_second = self._split(members)
        decisions = self.first.own_decisions(inputs, in_first)
        # A search does not ask the reference for its own rule, but refits do.
        if in_first[:1] == [THE_MODEL] and decisions[0] is None:
            decisions[:1] = self.second.own_decisions(inputs, [THE_MODEL])
        return decisions + self.second.own_decisions(inputs, in_second)

    def export(self, member: int) -> Any:
        if member < len(self.first):
            return self.first.export(member)
        return self.second.export(member - len(self.first))

    def take(self, members: Sequence[int]) -> Self:
        in_first, in_second = self._split(members)
        return replace(self, first=self.first.take(in_first), second=self.second.take(in_second))

    def on_validation(self, val: Split) -> Iterator[Predicted]:
        """Yield the results of the reference, and then of each model, on the validation rows."""
        of_first = self.first.on_validation(val)
        of_second = self.second.on_validation(val)
        # Both begin with the reference. Its own decisions come from `second`, since a search has
        # none.
        yield Predicted(next(of_first).predictions, next(of_second).decisions)
        yield from of_first
        yield from of_second

    def _split(self, members: Sequence[int]) -> tuple[list[int], list[int]]:
        """Return the members' numbers within each part. `members` must be in ascending order."""
        count = len(self.first)
        in_first = [member for member in members if member < count]
        return in_first, [member - count for member in islice(members, len(in_first), None)]


def reader_of(models: ModelSet, annotations: Annotations, preprocess: Any) -> TableReader:
    """Return the reader of new rows: the models' own, or the user's `preprocess`."""
    if not annotations.is_preprocessed:
        return models.reader(annotations)
    if preprocess is None:
        raise DiverseError(
            "This audit had a preprocess, which a run does not store. Give it again: "
            "--preprocess FILE.py:NAME, or dv.load(folder, preprocess=...)."
        )
    return Preprocess(preprocess, annotations.feeds, annotations.unread, annotations.schema)


def no_models() -> NoReturn:
    """Refuse to run the models of an audit that has only their predictions."""
    raise DiverseError(
        "This audit holds predictions, but no models to run: a run stores none that would be a "
        "pickle. Pass the models to dv.compare, and use its result."
    )


def not_searched(what: str) -> NoReturn:
    """Refuse `what`, a feature that needs the result of a search."""
    raise DiverseError(
        f"{what} needs the result of a search, and this run holds only fitted models. dv.audit and "
        "dv.review search a network, boosted trees or a linear model, but no other kind."
    )
