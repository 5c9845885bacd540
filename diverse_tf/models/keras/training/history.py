"""What a model's last `fit` shows of its callbacks. A model from a file has no `history`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from diverse_tf.errors import DiverseError
from diverse_tf.models.retrainer import WAY_OUT

# Keras adds its batches up in float32.
_SAME_LOSS = 5e-6
_SPLITS = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.33, 1 / 3, 0.35, 0.4, 0.5)

# The model's loss as `fit` reports it, on these rows of "train" or "val".
LossOn = Callable[[str, range], float]


class Watched(NamedTuple):
    """The epoch whose weights the model has, from 0, and the `validation_split` of `fit`."""

    epoch: int | None = None
    split: float | None = None


class Ending(NamedTuple):
    """As `Recipe` has them."""

    epochs: int | None = None
    patience: int | None = None
    keeps_last: bool | None = None


def trained_rows(rows: int, validation_split: float | None) -> int:
    """They are the first ones."""
    return math.floor(rows * (1.0 - (validation_split or 0)))


@dataclass(frozen=True)
class History:
    """`epochs` are the numbers of those that ran, out of so many `planned`."""

    planned: int | None = None
    steps: int | None = None
    epochs: Sequence[int] = ()
    rates: Sequence[float] = ()
    val_losses: Sequence[float] = ()

    @classmethod
    def of(cls, history: Any) -> "History":
        params, logs = (getattr(history, name, None) or {} for name in ("params", "history"))
        known = (tuple(logs.get(name, ())) for name in ("learning_rate", "val_loss"))
        return cls(params.get("epochs"), params.get("steps"), getattr(history, "epoch", ()), *known)

    @property
    def has_stopped_early(self) -> bool:
        return bool(self.planned and self.epochs and self.epochs[-1] + 1 < self.planned)

    def watched(self, loss_on: LossOn, rows: dict[str, int], split: float | None) -> Watched:
        """Found by the model's loss, which is that of one epoch on the rows that `fit` watched."""
        if not self.val_losses or len(self.val_losses) != len(self.epochs):
            return Watched(None, split)
        every: Sequence[int] = range(len(self.epochs))
        if split is None:
            if (epoch := self._with(loss_on("val", range(rows["val"])), every)) is not None:
                return Watched(epoch)
            every = [int(np.argmin(self.val_losses)), every[-1]]  # few, so none fits by chance
        total, end = 0.0, rows["train"]
        for share in _SPLITS if split is None else [split]:
            if (start := trained_rows(rows["train"], share)) < end:
                total, end = total + (end - start) * loss_on("train", range(start, end)), start
                if (epoch := self._with(total / (rows["train"] - start), every)) is not None:
                    return Watched(epoch, share)
        return Watched(None, split)

    def ending(self, kept: int | None, patience: int | None) -> Ending:
        """Early stopping, where that explains both the last epoch and the `kept` one. Under any
        other rule, the runs end at the kept epoch."""
        last, best = len(self.epochs) - 1, int(np.argmin(self.val_losses or [0]))
        if patience is not None:
            return Ending(None, patience, (kept == last != best) or None)
        if not self.has_stopped_early:
            if kept is None or kept == last:
                return Ending()
            return Ending(self.planned, self.planned) if kept == best else Ending(kept + 1)
        if kept is None:
            raise DiverseError(
                f"Training stopped early, after {self.epochs[-1] + 1:,} of {self.planned:,} "
                "epochs, and these rows do not show which epoch it kept. Pass the validation rows "
                f"that it watched, or --epochs and --patience (epochs=, patience=). {WAY_OUT}"
            )
        if kept in (best, last) and self._longest_wait(best) < last - best:
            return Ending(self.planned, last - best, kept == last or None)
        return Ending(kept + 1)

    def _with(self, loss: float, epochs: Sequence[int]) -> int | None:
        epoch = min(reversed(epochs), key=lambda own: abs(self.val_losses[own] - loss))
        return epoch if math.isclose(self.val_losses[epoch], loss, rel_tol=_SAME_LOSS) else None

    def _longest_wait(self, best: int) -> int:
        """In epochs without a gain, ahead of the best one."""
        lows = np.minimum.accumulate(self.val_losses[: best + 1])
        return int(np.unique(lows, return_counts=True)[1].max()) - 1
