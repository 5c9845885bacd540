"""How a model was trained: what the user says, what the model can tell, and what is assumed."""

import json
import math
from dataclasses import dataclass
from typing import Any

import keras
from keras import ops

from diverse_tf.engine.backend import backend
from diverse_tf.engine.optimizer import unwrapped
from diverse_tf.errors import DiverseError, caveat, check_integer, check_number
from diverse_tf.tasks.trained_loss import loss_name

MAX_EPOCHS = 100_000
RECIPE_NUMBERS = ("epochs", "batch_size", "patience", "learning_rate")

_USUAL_BATCH = 32  # that of `fit`
_BATCHES = (_USUAL_BATCH, 64, 128, 256, 16, 512, 1024, 8, 100, 50, 200, 500, 1000, 10, 20)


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
        epochs, batch_size, patience, learning_rate = checked_recipe(
            epochs, batch_size, patience, learning_rate
        )
        if resample not in (True, False):
            raise DiverseError(f"resample must be True or False, not {resample!r}.")
        given = {"epochs": epochs, "batch_size": batch_size}
        derived = tuple(name for name, value in given.items() if value is None)
        if derived:
            epochs, batch_size = _completed(model, rows, epochs, batch_size, patience is not None)
        stopped_after = None if patience is None else _steps_done(model) or None
        given_too = patience, learning_rate, bool(resample)
        return cls(epochs, batch_size, *given_too, derived, stopped_after)

    def steps(self, rows: int) -> int:
        """The most that a run takes."""
        return self.epochs * math.ceil(rows / self.batch_size)

    def usual_steps(self, rows: int) -> int:
        """What a budget counts as one training."""
        return min(self.steps(rows), self.stopped_after or self.steps(rows))


def checked_recipe(epochs: Any, batch_size: Any, patience: Any, learning_rate: Any) -> Any:
    """The `RECIPE_NUMBERS`, of which any may be None."""
    if epochs is not None:
        epochs = check_integer("epochs", epochs, 1, MAX_EPOCHS)
    if batch_size is not None:
        batch_size = check_integer("batch_size", batch_size, 1, 10**9)
    if patience is not None:
        patience = check_integer("patience", patience, 0, MAX_EPOCHS)
    if learning_rate is not None:
        learning_rate = check_number("learning_rate", learning_rate, 1e-30, 1e6)
    if patience is not None and epochs is None:
        raise DiverseError("With patience, pass epochs too: the most that training may take.")
    return epochs, batch_size, patience, learning_rate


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


def _steps_done(model: keras.Model) -> int:
    return int(ops.convert_to_numpy(unwrapped(model.optimizer).iterations))


def _completed(
    model: keras.Model, rows: int, epochs: int | None, batch_size: int | None, stops_early: bool
) -> tuple[int, int]:
    """From the steps that the optimizer has counted, and the `history` of the last `fit`."""
    done = _steps_done(model)
    each = getattr(getattr(model, "history", None), "params", {}).get("steps")
    fitting = {}
    for size in [batch_size] if batch_size else _BATCHES:
        count, left = divmod(done, steps := math.ceil(rows / size))
        is_as_given = epochs in (None, count) or (stops_early and count < (epochs or 0))
        if done and not left and is_as_given and each in (None, steps):
            fitting[size] = epochs or count
    if not fitting and epochs is None:
        cause = "Its optimizer has counted no steps"
        if done:
            sizes = f"batches of {batch_size:,}" if batch_size else "any usual batch size"
            cause = (
                f"Its optimizer's {done:,} steps are no whole epochs of {rows:,} rows in {sizes}"
            )
        raise DiverseError(
            f"The model does not tell how long it was trained. {cause}. Pass --epochs and "
            "--batch-size (epochs=, batch_size=)."
        )
    size, count = next(iter(fitting.items()), (_USUAL_BATCH, epochs or 0))
    others = [f"{e:,} in batches of {b:,}" for b, e in fitting.items() if e != count]
    if others or not fitting or not (epochs or batch_size or each):
        doubt = "as its optimizer's steps suggest" if fitting else "which its steps do not confirm"
        doubt += f", though {others[0]} would fit them too" if others else ""
        caveat(
            "assumed_recipe",
            f"The model is taken to have had {count:,} epochs in batches of {size:,}, {doubt}. "
            "Pass --epochs and --batch-size (epochs=, batch_size=) if that is wrong.",
        )
    return count, size
