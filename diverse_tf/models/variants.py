"""`Variants`: what `Knobs` and `Retrainer` share. Both give many versions of one model."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from diverse_tf.data.splits import Split
from diverse_tf.data.weights import error_of_mean, normalised
from diverse_tf.errors import DiverseError
from diverse_tf.models.rows import Rows, Scores
from diverse_tf.tasks import Task
from diverse_tf.tasks.task import differing

_PASS_FLOATS = 2**25
_PASS_MEMBERS = 32


class Variants(ABC):
    """A *modulation* is an array that stands for one version, and `identity` for the model itself.

    An adapter has to write only the abstract methods. The others are plain NumPy, and one that
    compiles overrides them for speed.
    """

    task: Task
    identity: np.ndarray
    compiler = "none"
    may_have_own_rules = False
    most_ranked: int | None = None  # across how many members features are ranked, if not all

    @abstractmethod
    def predict(self, inputs: Sequence[np.ndarray], modulations: np.ndarray) -> np.ndarray:
        """The task's predictions, (modulations, rows, ...)."""

    @abstractmethod
    def export(self, modulation: np.ndarray) -> Any:
        """As a plain model of the user's own library."""

    def own_decisions(
        self, inputs: Sequence[np.ndarray], modulations: np.ndarray
    ) -> list[np.ndarray | None]:
        """For each one that decides by a rule of its own, and not by the task's."""
        return [None] * len(modulations)

    def on(self, rows: Rows, modulation: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Its predictions and its `own_decisions`."""
        [own] = self.own_decisions(rows.inputs, modulation[None])
        return self.predict(rows.inputs, modulation[None])[0].astype(np.float32), own

    def on_each(self, rows: Rows, modulations: np.ndarray) -> Iterator[tuple[np.ndarray, Any]]:
        return (self.on(rows, modulation) for modulation in modulations)

    def rules_on(self, rows: Rows, modulations: Iterable[np.ndarray]) -> list[np.ndarray | None]:
        """The `own_decisions` of the model and then of these; or none, if none can have any."""
        if not self.may_have_own_rules:
            return []
        return [rows.decisions, *(self.on(rows, own)[1] for own in modulations)]

    def planned(self, inputs: Sequence[Sequence[np.ndarray]], passes: int, compiler: str) -> Self:
        """Ready for so many passes over the inputs of these splits."""
        return self

    def beside(self, inputs: Sequence[np.ndarray]) -> Self:
        """Ready for rows that had no say in the plan."""
        return self

    def shortened(self, splits: Sequence[Split]) -> tuple[Self, Sequence[Split]]:
        """Without a costly front that no modulation affects, and the rows as they leave that."""
        return self, splits

    def load(
        self, inputs: Any, labels: Any, name: str, precision: str = "float32", **hints: Any
    ) -> Rows:
        """Run the model itself on a split. The `hints` are those that `load_split` passes on."""
        task, count, weights = self.task, len(inputs[0]), hints.get("weights")
        labels = task.blank_targets(count) if labels is None else labels
        scale, weights = 1.0 if weights is None else weights.mean(), normalised(weights, count)
        reference = self.predict(inputs, self.identity[None])[0].astype(np.float32)
        if not np.isfinite(reference).all():
            raise DiverseError(f"The model predicts NaN or infinity on {name}.")
        [own] = self.own_decisions(inputs, self.identity[None])
        kept = task.row_losses(labels, reference), task.decide(reference) if own is None else own
        losses, accuracy = weights * kept[0], float(np.mean(kept[1] == task.truth(labels)))
        measured = losses.mean(), accuracy, _error(losses, weights)
        return Rows(
            inputs, labels, weights, scale, reference, *measured, precision, kept, name, own
        )

    def load_split(
        self, split: Split, name: str, precision: str = "float32", *, cached: bool = True
    ) -> Rows:
        """If the rows are `cached`, they will be passed over many times."""
        options: dict[str, Any] = {"origin": split.origin, "weights": split.weights}
        return self.load(split.inputs, split.labels, name, precision, cached=cached, **options)

    def probabilities(
        self, rows: Rows, modulations: Iterable[np.ndarray]
    ) -> Iterator[tuple[Scores, np.ndarray]]:
        """The scores and probabilities of a few members at a time."""
        waiting = iter(modulations)
        together = int(np.clip(_PASS_FLOATS // rows.reference.size, 1, _PASS_MEMBERS))
        while part := list(islice(waiting, together)):
            probs = np.empty((len(part), *rows.reference.shape), np.float32)
            yield self.score(rows, np.array(part), out=probs), probs

    def score(self, rows: Rows, modulations: np.ndarray, out: np.ndarray | None = None) -> Scores:
        """`out`, (modulations, rows, ...), also receives the predictions."""
        lines = []
        for index, (own, decided) in enumerate(self.on_each(rows, modulations)):
            if out is not None:
                out[index] = own
            lines.append(self.scores_of(rows, own, decided))
        return Scores(*np.reshape(lines, (-1, len(Scores._fields))).T)

    def scores_of(self, rows: Rows, own: np.ndarray, decided: np.ndarray | None) -> np.ndarray:
        """One line of `Scores`, from what `on` gives."""
        task, (losses, before) = self.task, rows.chunks
        rise = rows.weights * (task.row_losses(rows.labels, own) - losses)
        decided = task.decide(own) if decided is None else decided
        moved = task.distances(own, rows.reference, np).mean(), differing(decided, before).mean()
        fit = rows.loss + rise.mean(), np.mean(decided == task.truth(rows.labels))
        return np.array([*fit, *moved, _error(rise, rows.weights)], float)

    def row_losses(self, split: Split, modulations: np.ndarray) -> np.ndarray:
        """(modulations, rows), on rows that are seen only once."""
        every = self.predict(split.inputs, modulations)
        return np.array([self.task.row_losses(np.asarray(split.labels), own) for own in every])

    def facts(self) -> dict[str, Any]:
        """For the summary of a run."""
        return {}

    def described(self) -> dict[str, Any]:
        """What a run records, so that `Model.restored` can make these again."""
        return {}

    def stored(self, modulations: np.ndarray) -> dict[str, np.ndarray]:
        """The arrays that a run keeps for these members."""
        return {"modulations": modulations}

    def save(self, folder: Path, modulations: np.ndarray) -> None:  # noqa: B027
        """Write whatever of these members is no array."""


def _error(weighted: np.ndarray, weights: np.ndarray) -> float:
    means = weighted.mean(), np.mean(weights * weighted), np.mean(weighted**2)
    return float(error_of_mean(*means, weights))
