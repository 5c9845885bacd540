"""How a model was trained: what the user says, and what the model records. Nothing is guessed."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops
from keras.optimizers.schedules import LearningRateSchedule as Schedule

from diverse_tf.data.internals import batches_counted, rate_or_schedule
from diverse_tf.errors import DiverseError
from diverse_tf.models.keras.backends.chosen import backend
from diverse_tf.models.keras.training.history import History, Watched, trained_rows
from diverse_tf.models.keras.training.optimizer import unwrapped
from diverse_tf.models.retrainer import WAY_OUT
from diverse_tf.tasks.trained_loss import loss_name

# A few more rows, or a dropped last batch, change the count of steps by less than this factor.
_STEPS_FACTOR = 1.25
_PASS_BOTH = "Pass --epochs and --batch-size (epochs=, batch_size=)"


@dataclass(frozen=True)
class Recipe:
    """`forecast` describes the options.

    Attributes:
        derived: the names of those that came from the model.
        stopped_after: the steps that early stopping left it, if that is known.
        keeps_last: whether early stopping leaves the last weights, and not the best.
        rates: each epoch's learning rate, if a callback changed it. The last one holds on.
    """

    epochs: int
    batch_size: int
    patience: int | None = None
    learning_rate: float | None = None
    validation_split: float | None = None
    derived: tuple[str, ...] = ()
    stopped_after: int | None = None
    keeps_last: bool | None = None
    rates: tuple[float, ...] | None = None

    @classmethod
    def of(
        cls, optimizer: Any, history: History, watched: Watched, rows: int, told: Mapping[str, Any]
    ) -> "Recipe":
        """`rows` are those of train, and `told` the options of `forecast`."""
        _check_optimizer(optimizer := unwrapped(optimizer))
        done = int(ops.convert_to_numpy(batches_counted(optimizer)))
        rows = trained_rows(rows, watched.split)
        epochs, patience, keeps_last = history.ending(watched.epoch, told["patience"])
        if epochs and told["epochs"] not in (None, history.planned):
            raise DiverseError(
                f"The model's last fit had epochs={history.planned}, not {told['epochs']}. Leave "
                "that option out."
            )
        rate, rates = _rates(optimizer, history, told["learning_rate"])
        batch_size = told["batch_size"] or _batch_size(
            rows, history.steps or _steps_in_each(done, told["epochs"], patience)
        )
        is_from_the_history = bool(epochs or rates)
        epochs = epochs or told["epochs"] or _epochs(done, rows, batch_size)
        own: dict[str, Any] = {"epochs": epochs, "batch_size": batch_size, "patience": patience}
        own |= {"validation_split": watched.split}
        recipe = cls(
            **own,
            learning_rate=rate,
            derived=tuple(name for name in own if own[name] is not None and told[name] is None),
            stopped_after=None if patience is None else done or None,
            keeps_last=keeps_last,
            rates=rates,
        )
        if is_from_the_history:
            _check_one_fit(history, done, math.ceil(rows / batch_size))
        else:
            recipe._check_against(done, rows)
        return recipe

    def steps(self, rows: int) -> int:
        """The most that a run takes."""
        return self.epochs * math.ceil(rows / self.batch_size)

    def usual_steps(self, rows: int) -> int:
        """What a budget counts as one training."""
        return min(self.steps(rows), self.stopped_after or self.steps(rows))

    def factors(self, epochs: np.ndarray) -> np.ndarray:
        """On the `learning_rate`, in each of these epochs."""
        rates = np.array(self.rates or [1.0])
        return np.take(rates / rates.max(), epochs, mode="clip")

    def _check_against(self, done: int, rows: int) -> None:
        """A model that was compiled anew has counted no steps, and contradicts nothing."""
        steps = self.steps(rows)
        is_short = self.patience is None and done * _STEPS_FACTOR < steps
        if done and (is_short or done > _STEPS_FACTOR * steps):
            raise DiverseError(
                f"The model's optimizer has counted {done:,} steps, but {self.epochs:,} epochs of "
                f"{rows:,} rows in batches of {self.batch_size:,} are {steps:,}. Check --epochs, "
                "--batch-size, --validation-split and the training rows."
                + " If training stopped early, pass --patience (patience=)." * is_short
                + f" {WAY_OUT}"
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
                f"On this backend a forecast cannot follow the optimizer's {name}, though it can "
                f"with KERAS_BACKEND=jax. {WAY_OUT}"
            )


def _rates(
    optimizer: Any, history: History, told: float | None
) -> tuple[float | None, tuple[float, ...] | None]:
    """The `learning_rate` and the `rates`. A callback may also log the optimizer's own schedule."""
    if not (logged := history.rates) or isinstance(rate_or_schedule(optimizer), Schedule):
        return told, None
    if told is not None and not math.isclose(told, logged[0], rel_tol=1e-3):
        raise DiverseError(
            f"The model's last fit began at a learning rate of {logged[0]:.3g}, not {told:.3g}. "
            "Leave that option out."
        )
    return max(logged), tuple(logged) if len(set(logged)) > 1 else None


def _check_one_fit(history: History, done: int, each: int) -> None:
    """`each` are the steps of an epoch."""
    if history.epochs[0] or done > _STEPS_FACTOR * each * len(history.epochs):
        raise DiverseError(
            f"The model's optimizer has counted {done:,} steps, which is more than its last fit "
            f"took on these rows. The callbacks of an earlier fit are not known. {WAY_OUT}"
        )
    if history.steps and not 1 / _STEPS_FACTOR <= history.steps / each <= _STEPS_FACTOR:
        raise DiverseError(
            f"The model had {history.steps:,} steps in each epoch, but this recipe has {each:,}. "
            "Check --batch-size and the training rows."
        )


def _steps_in_each(done: int, epochs: int | None, patience: int | None) -> int:
    if not (done and epochs) or patience is not None or done % epochs:
        raise DiverseError(
            f"The model does not record how it was trained. {_PASS_BOTH}, and any --patience and "
            f"--class-weight, as they were for `fit`. {WAY_OUT}"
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
            f"{rows:,} rows. {_PASS_BOTH}, or the rows that it was trained on. " + WAY_OUT
        )
    return max(range(least, most + 1), key=lambda size: math.gcd(size, 10**12))


def _epochs(done: int, rows: int, batch_size: int) -> int:
    epochs, left = divmod(done, math.ceil(rows / batch_size))
    if left or not done:
        cause = "has counted no steps"
        if done:
            cause = f"has counted {done:,} steps, which are no whole epochs of {rows:,} rows in "
            cause += f"batches of {batch_size:,}"
        raise DiverseError(f"The model's optimizer {cause}. {_PASS_BOTH}. {WAY_OUT}")
    return epochs
