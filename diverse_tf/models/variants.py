"""`Variants` is what `Knobs` and `Retrainer` share. Both give many versions of one model."""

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
    """Runs, scores and exports versions of one model, which is called the reference.

    A *modulation* is an array that stands for one version, and `modulations` are a stack of them.
    An adapter sets `task` and `identity`, and has to write only the abstract methods. The others
    are plain NumPy, and an adapter that compiles overrides them for speed.

    Attributes:
        task: what the model predicts.
        identity: the modulation that stands for the model itself.
        compiler: the name of the compiler in use, for the summary of a run.
        may_have_own_rules: whether `own_decisions` can give anything but None.
        most_ranked: across how many members features are ranked, or None for all.
    """

    task: Task
    identity: np.ndarray
    compiler = "none"
    may_have_own_rules = False
    most_ranked: int | None = None

    @abstractmethod
    def predict(self, inputs: Sequence[np.ndarray], modulations: np.ndarray) -> np.ndarray:
        """Return the task's predictions of each version on all rows, (modulations, rows, ...)."""

    @abstractmethod
    def export(self, modulation: np.ndarray) -> Any:
        """Return one version as a plain model of the user's library, leaving theirs unchanged."""

    def own_decisions(
        self, inputs: Sequence[np.ndarray], modulations: np.ndarray
    ) -> list[np.ndarray | None]:
        """Return each version's decisions by its own rule, or None where the task's applies."""
        return [None] * len(modulations)

    def on(self, rows: Rows, modulation: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return one version's float32 predictions on `rows`, and its `own_decisions`."""
        [decisions] = self.own_decisions(rows.inputs, modulation[None])
        return self.predict(rows.inputs, modulation[None])[0].astype(np.float32), decisions

    def on_each(self, rows: Rows, modulations: np.ndarray) -> Iterator[tuple[np.ndarray, Any]]:
        """Yield the result of `on` for each modulation. Override this to run them in batches."""
        return (self.on(rows, modulation) for modulation in modulations)

    def rules_on(self, rows: Rows, modulations: Iterable[np.ndarray]) -> list[np.ndarray | None]:
        """Return the `own_decisions` of the reference and then of each of these versions.

        The list is empty if no version can have a rule of its own.
        """
        if not self.may_have_own_rules:
            return []
        return [rows.decisions, *(self.on(rows, modulation)[1] for modulation in modulations)]

    def planned(self, inputs: Sequence[Sequence[np.ndarray]], passes: int, compiler: str) -> Self:
        """Return variants that are set up for about `passes` passes over these splits.

        `inputs` has the inputs of each split, and `compiler` is the one requested. An adapter can
        choose its batch size and compile here.
        """
        return self

    def beside(self, inputs: Sequence[np.ndarray]) -> Self:
        """Return variants that suit `inputs` which `planned` did not see, such as test rows."""
        return self

    def shortened(self, splits: Sequence[Split]) -> tuple[Self, Sequence[Split]]:
        """Return variants without a costly front that no modulation affects, and their splits.

        The new splits hold the outputs of that front, so that it runs only once.
        """
        return self, splits

    def load(
        self, inputs: Any, labels: Any, name: str, precision: str = "float32", **hints: Any
    ) -> Rows:
        """Run the reference on a split, and return the `Rows` on which versions are scored.

        `labels` may be None, and `name` is that of the split. The `hints` are those that
        `load_split` passes on: `weights`, `origin` and `cached`. This implementation keeps the
        reference's row losses and decisions in `Rows.chunks`, for `scores_of`.
        """
        task = self.task
        count = len(inputs[0])
        weights = hints.get("weights")
        labels = task.blank_targets(count) if labels is None else labels
        mean_weight = 1.0 if weights is None else weights.mean()
        weights = normalised(weights, count)
        reference = self.predict(inputs, self.identity[None])[0].astype(np.float32)
        if not np.isfinite(reference).all():
            raise DiverseError(f"The model predicts NaN or infinity on {name}.")
        [own_decisions] = self.own_decisions(inputs, self.identity[None])
        losses = task.row_losses(labels, reference)
        decisions = task.decide(reference) if own_decisions is None else own_decisions
        weighted_losses = weights * losses
        accuracy = float(np.mean(decisions == task.truth(labels)))
        return Rows(
            inputs=inputs,
            labels=labels,
            weights=weights,
            mean_weight=mean_weight,
            reference=reference,
            loss=weighted_losses.mean(),
            accuracy=accuracy,
            loss_error=_error(weighted_losses, weights),
            precision=precision,
            chunks=(losses, decisions),
            name=name,
            decisions=own_decisions,
        )

    def load_split(
        self, split: Split, name: str, precision: str = "float32", *, cached: bool = True
    ) -> Rows:
        """Call `load` on a `Split`. `cached` says that its rows will be passed over many times."""
        options: dict[str, Any] = {"origin": split.origin, "weights": split.weights}
        return self.load(split.inputs, split.labels, name, precision, cached=cached, **options)

    def probabilities(
        self, rows: Rows, modulations: Iterable[np.ndarray]
    ) -> Iterator[tuple[Scores, np.ndarray]]:
        """Yield the scores and the predictions of a few members at a time, to bound memory."""
        remaining = iter(modulations)
        batch_size = int(np.clip(_PASS_FLOATS // rows.reference.size, 1, _PASS_MEMBERS))
        while batch := list(islice(remaining, batch_size)):
            probs = np.empty((len(batch), *rows.reference.shape), np.float32)
            yield self.score(rows, np.array(batch), out=probs), probs

    def score(self, rows: Rows, modulations: np.ndarray, out: np.ndarray | None = None) -> Scores:
        """Return each version's `Scores` on `rows`, which must come from `load`.

        If `out` (modulations, rows, ...) is given, also write the predictions into it.
        """
        scores = []
        for index, (predictions, decisions) in enumerate(self.on_each(rows, modulations)):
            if out is not None:
                out[index] = predictions
            scores.append(self.scores_of(rows, predictions, decisions))
        return Scores(*np.reshape(scores, (-1, len(Scores._fields))).T)

    def scores_of(
        self, rows: Rows, predictions: np.ndarray, decisions: np.ndarray | None
    ) -> np.ndarray:
        """Return one version's value for each field of `Scores`, from what `on` returns."""
        task = self.task
        reference_losses, reference_decisions = rows.chunks
        rise = rows.weights * (task.row_losses(rows.labels, predictions) - reference_losses)
        decisions = task.decide(predictions) if decisions is None else decisions
        tvd = task.distances(predictions, rows.reference, np).mean()
        disagreement = differing(decisions, reference_decisions).mean()
        loss = rows.loss + rise.mean()
        accuracy = np.mean(decisions == task.truth(rows.labels))
        return np.array([loss, accuracy, tvd, disagreement, _error(rise, rows.weights)], float)

    def row_losses(self, split: Split, modulations: np.ndarray) -> np.ndarray:
        """Return the unweighted losses, (modulations, rows), on rows that are seen only once."""
        all_predictions = self.predict(split.inputs, modulations)
        return np.array(
            [
                self.task.row_losses(np.asarray(split.labels), predictions)
                for predictions in all_predictions
            ]
        )

    def facts(self) -> dict[str, Any]:
        """Return any entries to add to the summary of a run."""
        return {}

    def described(self) -> dict[str, Any]:
        """Return the JSON that a run records, so that `Model.restored` can rebuild these."""
        return {}

    def stored(self, modulations: np.ndarray) -> dict[str, np.ndarray]:
        """Return, by name, the arrays that a run keeps for these members."""
        return {"modulations": modulations}

    def save(self, folder: Path, modulations: np.ndarray) -> None:  # noqa: B027
        """Write into the run's `folder` whatever these members need besides `stored` arrays."""


def _error(weighted: np.ndarray, weights: np.ndarray) -> float:
    """Return the standard error of a weighted mean, from values already times their weights."""
    means = weighted.mean(), np.mean(weights * weighted), np.mean(weighted**2)
    return float(error_of_mean(*means, weights))
