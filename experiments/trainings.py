"""Ways in which people train, each with what they would then tell a forecast.

For a wrong recipe they tell only the length and the first rate of a model from a file.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import callbacks

from experiments.data import Pair
from experiments.retrainings import BATCH_SIZE, EPOCHS, Case, reshuffled

_MOST_ROWS = 4000
_PATIENCE, _LONGER = 3, 4
_NOISE = 0.5
_QUICKLY = {"steps_per_execution": 64}  # which changes only the time


@dataclass(frozen=True)
class Training:
    """One model, on a sample of a case's rows. Each way returns the forecast's options."""

    case: Case
    model: keras.Model

    @property
    def rows(self) -> Pair:
        x, y = self.case.data.train
        count = min(_MOST_ROWS, 2 * len(y) // 3)  # the others are for pretraining
        return x[:count], y[:count]

    def plain(self) -> dict[str, Any]:
        return self._fit()

    def on_arrays(self) -> dict[str, Any]:
        self.model.fit(*self.rows, epochs=self._epochs, verbose=0)
        return {"epochs": self._epochs}

    def seeded_initialisers(self) -> dict[str, Any]:
        """Each layer names its seed, so every training starts from the same weights."""
        for seed, layer in enumerate(self.model.layers):
            if hasattr(layer, "kernel"):
                layer.kernel_initializer = keras.initializers.GlorotUniform(seed)
                layer.kernel.assign(layer.kernel_initializer(layer.kernel.shape))
        return self._fit()

    def early_stopping(self, *more: Any) -> dict[str, Any]:
        stop = callbacks.EarlyStopping(patience=_PATIENCE, restore_best_weights=True)
        watching: dict[str, Any] = {
            "validation_data": self.case.data.val,
            "validation_batch_size": 1024,
        }
        told = self._fit(epochs=_LONGER * self._epochs, callbacks=[stop, *more], **watching)
        return told | {"patience": _PATIENCE}

    def class_weights(self) -> dict[str, Any]:
        weights = dict.fromkeys(np.unique(self.rows[1]).tolist(), 1.0) | {1: 3.0}
        return self._fit(class_weight=weights) | {"class_weight": weights}

    def untold_class_weights(self) -> dict[str, Any]:
        return {"epochs": self.class_weights()["epochs"]}

    def lowered_on_a_plateau(self) -> dict[str, Any]:
        return self.early_stopping(callbacks.ReduceLROnPlateau(factor=0.2, patience=1))

    def lowered_each_epoch(self) -> dict[str, Any]:
        factor = 0.02 ** (1 / self._epochs)
        lower = callbacks.LearningRateScheduler(lambda epoch, _: 0.003 * factor**epoch)
        return self._fit(callbacks=[lower]) | {"learning_rate": 0.003}

    def fine_tuned(self) -> dict[str, Any]:
        """Every seed starts from the same body, with a head of its own."""
        body, head = _pretrained(self)[:-2], self.model.get_weights()[-2:]
        self.model.set_weights(body + head)
        return self._fit()

    def augmented(self) -> dict[str, Any]:
        x, y = self.rows
        noise = _NOISE * float(x.std())
        batches = reshuffled((x, y), BATCH_SIZE)
        noisy = batches.map(lambda x, y: (x + tf.random.normal(tf.shape(x), 0, noise), y))
        self.model.fit(noisy, epochs=self._epochs, shuffle=False, verbose=0)
        return {"epochs": self._epochs}

    def in_two_stages(self) -> dict[str, Any]:
        self._fit()
        self.model.compile(keras.optimizers.Adam(1e-4), self.model.loss, **_QUICKLY)
        return self._fit()

    def on_more_rows(self) -> dict[str, Any]:
        """The validation rows were trained on too, for as many steps."""
        rows = [np.concatenate(own) for own in zip(self.rows, self.case.data.val, strict=True)]
        epochs = max(round(self._epochs * len(self.rows[1]) / len(rows[1])), 1)
        self._fit((rows[0], rows[1]), epochs=epochs)
        return {"epochs": self._epochs}

    @property
    def _epochs(self) -> int:
        return EPOCHS[self.case.name]

    def _fit(self, rows: Pair | None = None, **options: Any) -> dict[str, Any]:
        options = {"epochs": self._epochs, "shuffle": False, "verbose": 0} | options
        self.model.fit(reshuffled(rows or self.rows, BATCH_SIZE), **options)
        return {"epochs": options["epochs"]}


Way = Callable[[Training], dict[str, Any]]
TRUE: list[Way] = [Training.plain, Training.on_arrays, Training.early_stopping]
TRUE += [Training.class_weights, Training.seeded_initialisers]
WRONG: list[Way] = [Training.untold_class_weights, Training.lowered_on_a_plateau]
WRONG += [Training.lowered_each_epoch, Training.fine_tuned, Training.augmented]
WRONG += [Training.in_two_stages, Training.on_more_rows]

_bodies: dict[str, list[np.ndarray]] = {}


def trained(case: Case, way: Way, seed: int) -> tuple[Training, dict[str, Any]]:
    """As from a file: the model has no `history`."""
    training = Training(case, case.untrained(seed, **_QUICKLY))
    told = way(training) | {"batch_size": BATCH_SIZE}
    training.model.history = None
    return training, told


def _pretrained(like: Training) -> list[np.ndarray]:
    if (name := like.case.name) not in _bodies:
        others = tuple(own[len(like.rows[1]) :][:_MOST_ROWS] for own in like.case.data.train)
        body = Training(like.case, like.case.untrained(999, **_QUICKLY))
        body._fit((others[0], others[1]), epochs=2 * like._epochs)
        _bodies[name] = body.model.get_weights()
    return _bodies[name]
