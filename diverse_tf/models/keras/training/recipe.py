"""How a model was trained: what the user says, and what the model records. Nothing is guessed."""

import json
import math
from dataclasses import dataclass
from typing import Any

import keras
from keras import ops

from diverse_tf.data.internals import batches_counted
from diverse_tf.errors import DiverseError
from diverse_tf.models.keras.backends.chosen import backend
from diverse_tf.models.keras.training.optimizer import unwrapped
from diverse_tf.models.retrainer import WAY_OUT
from diverse_tf.tasks.trained_loss import loss_name

# A few more rows, or a dropped last batch, change the count of steps by less than this factor.
_STEPS_FACTOR = 1.25
_PASS_BOTH = "Pass --epochs and --batch-size (epochs=, batch_size=)"


@dataclass(frozen=True)
class Recipe:
    """`forecast` describes the options. `derived` names those that came from the model, and
    `stopped_after` is the steps that early stopping left it, if that is known."""

    epochs: int
    batch_size: int
    patience: int | None
    learning_rate: float | None
    resample: bool
    derived: tuple[str, ...] = ()
    stopped_after: int | None = None

    @classmethod
    def of(
        cls,
        model: keras.Model,
        rows: int,
        *,
        epochs: Any,
        batch_size: Any,
        patience: Any,
        learning_rate: Any,
        resample: Any,
    ) -> "Recipe":
        """`rows` are those of training."""
        _check_optimizer(unwrapped(model.optimizer))
        done = int(ops.convert_to_numpy(batches_counted(unwrapped(model.optimizer))))
        history = getattr(model, "history", None)
        _check_callbacks(history, patience)
        given = {"epochs": epochs, "batch_size": batch_size}
        derived = tuple(name for name, value in given.items() if value is None)
        if batch_size is None:
            each = getattr(history, "params", {}).get("steps")
            batch_size = _batch_size(rows, each or _steps_in_each(done, epochs, patience))
        epochs = epochs or _epochs(done, rows, batch_size)
        given_too = patience, learning_rate, bool(resample)
        recipe = cls(
            epochs, batch_size, *given_too, derived, None if patience is None else done or None
        )
        recipe._check_against(done, rows)
        return recipe

    def steps(self, rows: int) -> int:
        """The most that a run takes."""
        return self.epochs * math.ceil(rows / self.batch_size)

    def usual_steps(self, rows: int) -> int:
        """What a budget counts as one training."""
        return min(self.steps(rows), self.stopped_after or self.steps(rows))

    def _check_against(self, done: int, rows: int) -> None:
        """A model that was compiled anew has counted no steps, and contradicts nothing."""
        steps = self.steps(rows)
        is_short = self.patience is None and done * _STEPS_FACTOR < steps
        if done and (is_short or done > _STEPS_FACTOR * steps):
            raise DiverseError(
                f"The model's optimizer has counted {done:,} steps, but {self.epochs:,} epochs of "
                f"{rows:,} rows in batches of {self.batch_size:,} are {steps:,}. Check --epochs, "
                "--batch-size and the training rows."
                + " If training stopped early, pass --patience (patience=)."
                * is_short
            )


def compiled_as(model: keras.Model) -> dict[str, Any]:
    """The optimizer and the loss, as JSON for a run's record."""
    optimizer, loss = unwrapped(model.optimizer), model.loss
    parts = {
        "optimizer": {**optimizer.get_config(), "name": type(optimizer).__name__},
        "trained_loss": {**getattr(loss, "get_config", dict)(), "name": loss_name(loss)},
    }
    parts["trained_loss"].pop("fn", None)
    return json.loads(json.dumps(parts, default=lambda value: type(value).__name__))


def _check_optimizer(optimizer: Any) -> None:
    for name in backend.NOT_STATELESS:
        if getattr(optimizer, name, None):
            raise DiverseError(
                f"On this backend a forecast cannot follow the optimizer's {name}. Compile the "
                "model without it, or set KERAS_BACKEND=jax."
            )


def _check_callbacks(history: Any, patience: int | None) -> None:
    """What the last `fit` shows of them. A model from a file has no `history`."""
    planned, epochs = getattr(history, "params", {}).get("epochs"), getattr(history, "epoch", ())
    if len(set(rates := getattr(history, "history", {}).get("learning_rate", ()))) > 1:
        raise DiverseError(
            f"A callback took the learning rate from {rates[0]:.3g} to {rates[-1]:.3g}, which a "
            f"forecast cannot follow. It does follow a schedule inside the optimizer. {WAY_OUT}"
        )
    if patience is None and planned and epochs and epochs[-1] + 1 < planned:
        raise DiverseError(
            f"Training stopped early, after {epochs[-1] + 1:,} of {planned:,} epochs. Pass "
            "--epochs and --patience (epochs=, patience=)."
        )


def _steps_in_each(done: int, epochs: int | None, patience: int | None) -> int:
    if not (done and epochs) or patience is not None or done % epochs:
        raise DiverseError(
            f"The model does not record how it was trained. {_PASS_BOTH}, and any --patience and "
            "--class-weight, as they were for `fit`."
        )
    return done // epochs


def _batch_size(rows: int, steps: int) -> int:
    """Of the sizes that give an epoch so many steps, the one with the most factors of 2 and 5.
    They differ only in how full the last batch is."""
    least = math.ceil(rows / steps)
    most = math.ceil(rows / (steps - 1)) - 1 if steps > 1 else least
    if least > most:
        raise DiverseError(
            f"The model had {steps:,} steps in each epoch, which no batch size gives on these "
            f"{rows:,} rows. {_PASS_BOTH}, or the rows that it was trained on."
        )
    return max(range(least, most + 1), key=lambda size: math.gcd(size, 10**12))


def _epochs(done: int, rows: int, batch_size: int) -> int:
    epochs, left = divmod(done, math.ceil(rows / batch_size))
    if left or not done:
        cause = "has counted no steps"
        if done:
            cause = f"has counted {done:,} steps, which are no whole epochs of {rows:,} rows in "
            cause += f"batches of {batch_size:,}"
        raise DiverseError(f"The model's optimizer {cause}. {_PASS_BOTH}.")
    return epochs
