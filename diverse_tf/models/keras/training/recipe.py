"""Work out how a model was trained, from the user's options and the model's own records.

Nothing is guessed.
"""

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
from diverse_tf.errors import PASS_REFIT, DiverseError
from diverse_tf.models.keras.backends.chosen import backend
from diverse_tf.models.keras.training.history import History, Watched, trained_rows
from diverse_tf.models.keras.training.optimizer import unwrapped
from diverse_tf.tasks.trained_loss import loss_name

# A few more rows, or a dropped last batch, change the count of steps by less than this factor.
_STEPS_FACTOR = 1.25
_PASS_BOTH = "Pass --epochs and --batch-size (epochs=, batch_size=)"


@dataclass(frozen=True)
class Recipe:
    """Holds the settings of a training. `forecast` describes those that are options.

    Attributes:
        derived: the names of the settings that came from the model.
        stopped_after: the model's steps until early stopping ended its training, if that is known.
        keeps_last: whether early stopping leaves the last weights, and not the best.
        rates: each epoch's learning rate, if a callback changed it. The last one stays in force.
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
        cls,
        optimizer: Any,
        history: History,
        watched: Watched,
        rows: int,
        options: Mapping[str, Any],
    ) -> "Recipe":
        """Derive the recipe, and refuse options that contradict the model's records.

        Those records are the `history` of its last `fit`, and the `optimizer`'s count of steps.
        `watched` has the epoch that `fit` kept and its `validation_split`. `rows` is the number of
        training rows, and `options` are those of `forecast`.
        """
        optimizer = unwrapped(optimizer)
        _check_optimizer(optimizer)
        n_steps = int(ops.convert_to_numpy(batches_counted(optimizer)))
        rows = trained_rows(rows, watched.split)
        # `epochs` is None here unless the history shows an early stop, or an earlier epoch kept.
        epochs, patience, keeps_last = history.ending(watched.epoch, options["patience"])
        if epochs and options["epochs"] not in (None, history.planned):
            raise DiverseError(
                f"The model's last fit had epochs={history.planned}, not {options['epochs']}. "
                "Leave that option out."
            )
        rate, rates = _rates(optimizer, history, options["learning_rate"])
        batch_size = options["batch_size"] or _batch_size(
            rows, history.steps or _steps_per_epoch(n_steps, options["epochs"], patience)
        )
        is_from_the_history = bool(epochs or rates)
        epochs = epochs or options["epochs"] or _epochs(n_steps, rows, batch_size)
        settings: dict[str, Any] = {
            "epochs": epochs,
            "batch_size": batch_size,
            "patience": patience,
            "validation_split": watched.split,
        }
        recipe = cls(
            **settings,
            learning_rate=rate,
            derived=tuple(
                name for name in settings if settings[name] is not None and options[name] is None
            ),
            stopped_after=None if patience is None else n_steps or None,
            keeps_last=keeps_last,
            rates=rates,
        )
        if is_from_the_history:
            _check_one_fit(history, n_steps, math.ceil(rows / batch_size))
        else:
            recipe._check_against(n_steps, rows)
        return recipe

    def steps(self, rows: int) -> int:
        """Return the most steps that a run takes."""
        return self.epochs * math.ceil(rows / self.batch_size)

    def usual_steps(self, rows: int) -> int:
        """Return the number of steps that a budget counts as one training."""
        return min(self.steps(rows), self.stopped_after or self.steps(rows))

    def factors(self, epochs: np.ndarray) -> np.ndarray:
        """Return the factor on `learning_rate` in each of these epochs."""
        rates = np.array(self.rates or [1.0])
        return np.take(rates / rates.max(), epochs, mode="clip")

    def _check_against(self, n_steps: int, rows: int) -> None:
        """Refuse a recipe that contradicts the optimizer's count of steps.

        A model that was compiled anew has counted no steps, and contradicts nothing.
        """
        steps = self.steps(rows)
        is_short = self.patience is None and n_steps * _STEPS_FACTOR < steps
        if n_steps and (is_short or n_steps > _STEPS_FACTOR * steps):
            hint = " If training stopped early, pass --patience (patience=)." if is_short else ""
            raise DiverseError(
                f"The model's optimizer has counted {n_steps:,} steps, but {self.epochs:,} epochs "
                f"of {rows:,} rows in batches of {self.batch_size:,} are {steps:,}. Check "
                "--epochs, --batch-size, --validation-split and the training rows."
                + hint
                + f" {PASS_REFIT}"
            )


def compiled_as(model: keras.Model) -> dict[str, Any]:
    """Return the model's optimizer and loss, as JSON for a run's record."""
    optimizer = unwrapped(model.optimizer)
    loss = model.loss
    parts = {
        "optimizer": {**optimizer.get_config(), "name": type(optimizer).__name__},
        "trained_loss": {**getattr(loss, "get_config", dict)(), "name": loss_name(loss)},
    }
    parts["trained_loss"].pop("fn", None)
    return json.loads(json.dumps(parts, default=lambda value: type(value).__name__))


def _check_optimizer(optimizer: Any) -> None:
    """Refuse an optimizer with a setting that the compiled loop cannot follow on this backend."""
    for name in backend.NOT_STATELESS:
        if getattr(optimizer, name, None):
            raise DiverseError(
                f"On this backend a forecast cannot follow the optimizer's {name}, though it can "
                f"with KERAS_BACKEND=jax. {PASS_REFIT}"
            )


def _rates(
    optimizer: Any, history: History, requested_rate: float | None
) -> tuple[float | None, tuple[float, ...] | None]:
    """Return a recipe's `learning_rate` and `rates`, from the rates that `fit` logged.

    They are the highest logged rate, and each epoch's if they differ. A `requested_rate` that is
    not the first logged one is refused. It is returned as it is if nothing was logged, or if the
    optimizer has its own schedule, which the log then only repeats.
    """
    logged = history.rates
    if not logged or isinstance(rate_or_schedule(optimizer), Schedule):
        return requested_rate, None
    if requested_rate is not None and not math.isclose(requested_rate, logged[0], rel_tol=1e-3):
        raise DiverseError(
            f"The model's last fit began at a learning rate of {logged[0]:.3g}, not "
            f"{requested_rate:.3g}. Leave that option out."
        )
    return max(logged), tuple(logged) if len(set(logged)) > 1 else None


def _check_one_fit(history: History, n_steps: int, epoch_steps: int) -> None:
    """Refuse a model whose steps are not explained by its last `fit` on these rows."""
    # A first epoch above 0 means that this `fit` went on from an `initial_epoch`.
    if history.epochs[0] or n_steps > _STEPS_FACTOR * epoch_steps * len(history.epochs):
        raise DiverseError(
            f"The model's optimizer has counted {n_steps:,} steps, which is more than its last fit "
            f"took on these rows. The callbacks of an earlier fit are not known. {PASS_REFIT}"
        )
    if history.steps and not 1 / _STEPS_FACTOR <= history.steps / epoch_steps <= _STEPS_FACTOR:
        raise DiverseError(
            f"The model had {history.steps:,} steps in each epoch, but this recipe has "
            f"{epoch_steps:,}. Check --batch-size and the training rows."
        )


def _steps_per_epoch(n_steps: int, epochs: int | None, patience: int | None) -> int:
    """Divide the optimizer's `n_steps` among the `epochs`, or refuse if that cannot be done.

    With a `patience`, training may have stopped early, so the number of epochs is not known.
    """
    if not (n_steps and epochs) or patience is not None or n_steps % epochs:
        raise DiverseError(
            f"The model does not record how it was trained. {_PASS_BOTH}, and any --patience and "
            f"--class-weight, as they were for `fit`. {PASS_REFIT}"
        )
    return n_steps // epochs


def _batch_size(rows: int, steps: int) -> int:
    """Return a batch size that gives an epoch of `rows` so many `steps`, or refuse if none does.

    Such sizes differ only in how full the last batch is. The roundest is chosen, such as 32 or 100:
    the one that shares the largest divisor with a power of ten.
    """
    smallest = math.ceil(rows / steps)
    largest = math.ceil(rows / (steps - 1)) - 1 if steps > 1 else smallest
    if smallest > largest:
        raise DiverseError(
            f"The model had {steps:,} steps in each epoch, which no batch size gives on these "
            f"{rows:,} rows. {_PASS_BOTH}, or the rows that it was trained on. " + PASS_REFIT
        )
    return max(range(smallest, largest + 1), key=lambda size: math.gcd(size, 10**12))


def _epochs(n_steps: int, rows: int, batch_size: int) -> int:
    """Return how many epochs the optimizer's `n_steps` make. Refuse 0, or a part of an epoch."""
    epochs, remainder = divmod(n_steps, math.ceil(rows / batch_size))
    if remainder or not n_steps:
        cause = "has counted no steps"
        if n_steps:
            cause = f"has counted {n_steps:,} steps, which are no whole epochs of {rows:,} rows in "
            cause += f"batches of {batch_size:,}"
        raise DiverseError(f"The model's optimizer {cause}. {_PASS_BOTH}. {PASS_REFIT}")
    return epochs
