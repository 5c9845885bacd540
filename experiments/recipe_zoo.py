"""Ten ordinary ways to train a network on a table, each as a `refit` function."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import callbacks, layers

from experiments.data import Data, Pair
from experiments.networks.tables import load_table
from experiments.retrainings import reshuffled

_ROWS = 2400
_BINS = 12
_WEIGHTS = {0: 1.0, 1: 4.0}


@dataclass(frozen=True)
class Recipe:
    """`told` are the options that no model records, and `from_a_file` those that a file lacks."""

    table: str
    refit: Callable[[Pair, Pair, int], keras.Model]
    from_a_file: dict[str, Any]
    told: Callable[[], dict[str, Any]] = field(default=dict)

    @property
    def data(self) -> Data:
        whole = _table(self.table)
        return Data((whole.train[0][:_ROWS], whole.train[1][:_ROWS]), whole.val, whole.test)


_table = cache(load_table)


def _network(train: Pair, seed: int, optimizer: Any = "adam", *more: Any) -> keras.Model:
    keras.utils.set_random_seed(seed)
    hidden = layers.Dense(64, "relu", name="first"), layers.Dense(32, "relu", name="second")
    head = layers.Dense(1, "sigmoid", name="head")
    model = keras.Sequential(
        [keras.Input(train[0].shape[1:]), hidden[0], *(make() for make in more), hidden[1], head]
    )
    return _compiled(model, optimizer)


def _compiled(model: keras.Model, optimizer: Any) -> keras.Model:
    # The steps per execution change only the time.
    model.compile(optimizer, "binary_crossentropy", steps_per_execution=128, jit_compile=False)
    return model


def _fitted(model: keras.Model, *rows: Any, **options: Any) -> keras.Model:
    model.fit(*rows, **options, verbose=0)
    return model


def plain(train: Pair, val: Pair, seed: int) -> keras.Model:
    return _fitted(_network(train, seed), *train, epochs=12)


def early_stopping(train: Pair, val: Pair, seed: int) -> keras.Model:
    stop = callbacks.EarlyStopping(patience=4, restore_best_weights=True)
    model = _network(train, seed, "adam", lambda: layers.Dropout(0.2))
    return _fitted(model, *train, epochs=100, validation_data=val, callbacks=[stop])


def plateau(train: Pair, val: Pair, seed: int) -> keras.Model:
    stop = callbacks.EarlyStopping(patience=6, restore_best_weights=True)
    lower = callbacks.ReduceLROnPlateau(factor=0.3, patience=2)
    options = {"validation_data": val, "callbacks": [stop, lower], "class_weight": _WEIGHTS}
    return _fitted(
        _network(train, seed, keras.optimizers.Adam(0.003)), *train, epochs=60, **options
    )


def scheduled(train: Pair, val: Pair, seed: int) -> keras.Model:
    lower = callbacks.LearningRateScheduler(lambda epoch, _: 0.005 * 0.7**epoch)
    model = _network(train, seed)
    return _fitted(model, reshuffled(train, 32), epochs=12, callbacks=[lower], shuffle=False)


def class_weights(train: Pair, val: Pair, seed: int) -> keras.Model:
    rate = keras.optimizers.schedules.CosineDecay(0.003, 12 * len(train[1]) // 64)
    model = _network(train, seed, keras.optimizers.AdamW(rate), layers.BatchNormalization)
    return _fitted(model, *train, batch_size=64, epochs=12, class_weight=_WEIGHTS)


def validation_split(train: Pair, val: Pair, seed: int) -> keras.Model:
    options = {"validation_split": 0.2, "callbacks": [callbacks.EarlyStopping(patience=3)]}
    return _fitted(_network(train, seed), *train, epochs=60, **options)


def embeddings(train: Pair, val: Pair, seed: int) -> keras.Model:
    """Each column is binned, and each of its bins has a vector."""
    keras.utils.set_random_seed(seed)
    rows = keras.Input((width := train[0].shape[1],))
    bins = keras.ops.cast(keras.ops.clip(2 * rows + _BINS / 2, 0, _BINS - 1), "int32")
    vectors = layers.Embedding(width * _BINS, 4)(bins + np.arange(width, dtype="int32") * _BINS)
    hidden = layers.Dense(32, "relu")(layers.Flatten()(vectors))
    model = _compiled(keras.Model(rows, layers.Dense(1, "sigmoid")(hidden)), "adam")
    return _fitted(model, *train, epochs=12)


@cache
def pretrained() -> keras.Model:
    """A body, from other rows of Adult."""
    x, y = (own[_ROWS : 4 * _ROWS] for own in _table("adult").train)
    return keras.Sequential([keras.Input(x.shape[1:]), *plain((x, y), (x, y), 999).layers[:-1]])


def fine_tuned(train: Pair, val: Pair, seed: int) -> keras.Model:
    body = pretrained().get_weights()
    model = _network(train, seed, keras.optimizers.Adam(5e-4))
    model.set_weights(body + model.get_weights()[-2:])
    return _fitted(model, *train, epochs=8)


def augmented(train: Pair, val: Pair, seed: int) -> keras.Model:
    model, batches = _network(train, seed), reshuffled(train, 32)
    noisy = batches.map(lambda x, y: (x + tf.random.normal(tf.shape(x), 0, 0.4), y))
    return _fitted(model, noisy, epochs=15, shuffle=False)


def two_stages(train: Pair, val: Pair, seed: int) -> keras.Model:
    model = _fitted(_network(train, seed, keras.optimizers.Adam(0.003)), *train, epochs=8)
    return _fitted(_compiled(model, keras.optimizers.SGD(0.01, 0.9)), *train, epochs=4)


def _weighted() -> dict[str, Any]:
    return {"class_weight": _WEIGHTS}


def _told(epochs: int, batch_size: int = 32, **more: Any) -> dict[str, Any]:
    return {"epochs": epochs, "batch_size": batch_size, **more}


RECIPES = {
    recipe.refit.__name__: recipe
    for recipe in (
        Recipe("compas", plain, _told(12)),
        Recipe("wine", early_stopping, _told(100, patience=4)),
        Recipe("bank", plateau, _told(60, patience=6, learning_rate=0.003), _weighted),
        Recipe("wine", scheduled, _told(12, learning_rate=0.005)),
        Recipe("bank", class_weights, _told(12, 64), _weighted),
        Recipe("adult", validation_split, _told(60, patience=3, validation_split=0.2)),
        Recipe("wine", embeddings, _told(12)),
        Recipe("adult", fine_tuned, _told(8), lambda: {"start_from": pretrained()}),
        Recipe("wine", augmented, _told(15)),
        Recipe("compas", two_stages, _told(4)),
    )
}
