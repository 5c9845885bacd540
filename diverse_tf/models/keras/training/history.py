"""Infer the callbacks of a model's last `fit` from its `history`.

A model from a file has no `history`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from diverse_tf.errors import PASS_REFIT, DiverseError

# Keras adds its batches up in float32.
_LOSS_TOLERANCE = 5e-6
_COMMON_SPLITS = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.33, 1 / 3, 0.35, 0.4, 0.5)

# The model's loss as `fit` reports it, on these rows of "train" or "val".
LossOn = Callable[[str, range], float]


class Watched(NamedTuple):
    """Holds the epoch whose weights the model has, from 0, and the `validation_split` of `fit`."""

    epoch: int | None = None
    split: float | None = None


class Ending(NamedTuple):
    """Says when a run ends. The fields mean the same as in `Recipe`."""

    epochs: int | None = None
    patience: int | None = None
    keeps_last: bool | None = None


def trained_rows(rows: int, validation_split: float | None) -> int:
    """Return how many rows `fit` trains on under a `validation_split`. They are the first ones."""
    return math.floor(rows * (1.0 - (validation_split or 0)))


@dataclass(frozen=True)
class History:
    """Holds what `fit` logged.

    `epochs` are the numbers of the epochs that ran, out of so many `planned`.
    """

    planned: int | None = None
    steps: int | None = None
    epochs: Sequence[int] = ()
    rates: Sequence[float] = ()
    val_losses: Sequence[float] = ()

    @classmethod
    def of(cls, history: Any) -> "History":
        """Read a Keras `History`. None gives an empty one."""
        params = getattr(history, "params", None) or {}
        logs = getattr(history, "history", None) or {}
        logged = (tuple(logs.get(name, ())) for name in ("learning_rate", "val_loss"))
        return cls(
            params.get("epochs"), params.get("steps"), getattr(history, "epoch", ()), *logged
        )

    @property
    def has_stopped_early(self) -> bool:
        return bool(self.planned and self.epochs and self.epochs[-1] + 1 < self.planned)

    def watched(self, loss_on: LossOn, rows: dict[str, int], split: float | None) -> Watched:
        """Find the epoch whose weights the model has, and the `validation_split` of `fit`.

        On the rows that `fit` validated on, the model's loss equals the logged loss of that epoch.
        If the user gave no `split`, the validation rows are tried, and then common shares at the
        end of the training rows. `rows` has the size of each split. The epoch is None if nothing
        matches.
        """
        if not self.val_losses or len(self.val_losses) != len(self.epochs):
            return Watched(None, split)
        candidates: Sequence[int] = range(len(self.epochs))
        if split is None:
            epoch = self._epoch_with_loss(loss_on("val", range(rows["val"])), candidates)
            if epoch is not None:
                return Watched(epoch)
            # Try only the best and the last epoch on each split, so that none matches by chance.
            candidates = [int(np.argmin(self.val_losses)), candidates[-1]]
        # Each larger share extends the one before, so only its new rows are evaluated.
        total = 0.0
        end = rows["train"]
        for share in _COMMON_SPLITS if split is None else [split]:
            if (start := trained_rows(rows["train"], share)) < end:
                total = total + (end - start) * loss_on("train", range(start, end))
                end = start
                epoch = self._epoch_with_loss(total / (rows["train"] - start), candidates)
                if epoch is not None:
                    return Watched(epoch, share)
        return Watched(None, split)

    def ending(self, kept: int | None, patience: int | None) -> Ending:
        """Return the rule that ends a refit, given the epoch whose weights the model `kept`.

        It is early stopping where that explains both the last epoch and the kept one. Under any
        other rule, the refits end at the kept epoch. `patience` is the user's option, which comes
        first. An empty `Ending` means that the history shows nothing special.
        """
        last = len(self.epochs) - 1
        best = int(np.argmin(self.val_losses or [0]))
        if patience is not None:
            return Ending(None, patience, (kept == last != best) or None)
        if not self.has_stopped_early:
            if kept is None or kept == last:
                return Ending()
            # A patience of all the epochs never stops, but does restore the best one.
            return Ending(self.planned, self.planned) if kept == best else Ending(kept + 1)
        if kept is None:
            raise DiverseError(
                f"Training stopped early, after {self.epochs[-1] + 1:,} of {self.planned:,} "
                "epochs, and these rows do not show which epoch it kept. Pass the validation rows "
                f"that it watched, or --epochs and --patience (epochs=, patience=). {PASS_REFIT}"
            )
        # The patience was `last - best`, unless an earlier wait that long would have stopped it.
        if kept in (best, last) and self._longest_wait(best) < last - best:
            return Ending(self.planned, last - best, kept == last or None)
        return Ending(kept + 1)

    def _epoch_with_loss(self, loss: float, epochs: Sequence[int]) -> int | None:
        """Return the one of `epochs` that logged this validation loss, if any did."""
        epoch = min(reversed(epochs), key=lambda candidate: abs(self.val_losses[candidate] - loss))
        return (
            epoch if math.isclose(self.val_losses[epoch], loss, rel_tol=_LOSS_TOLERANCE) else None
        )

    def _longest_wait(self, best: int) -> int:
        """Return the most epochs in a row without an improvement, before the `best` one."""
        best_so_far = np.minimum.accumulate(self.val_losses[: best + 1])
        return int(np.unique(best_so_far, return_counts=True)[1].max()) - 1
