"""The truth for a forecast: a model, and what 40 retrainings by plain `model.fit` decide."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from diverse_tf.data.files.atomic import writing
from diverse_tf.data.files.storage import write_arrays
from experiments.data import Data, Pair, load_images
from experiments.networks.tables import load_table, table_mlp

EPOCHS = {"bank": 10, "wine": 30, "compas": 10, "adult": 5, "mnist": 10, "cnn": 8}
BATCH_SIZE = 32  # as `fit` has it
RETRAININGS = 40

_FIRST_SEED = 1000  # of the retrainings; the models' own count from 0
_STEPS_PER_EXECUTION = 64  # which changes only the time


@dataclass(frozen=True)
class Case:
    """Each epoch has a new order of the rows. With `same_order`, `fit` is given the arrays, which
    Keras 3.16 on TensorFlow puts in one order for every epoch and seed."""

    name: str
    same_order: bool = False

    @cached_property
    def data(self) -> Data:
        if self.name == "mnist":
            return load_images("mnist").sample(10_000, None, None)
        return load_images("pneumoniamnist") if self.name == "cnn" else load_table(self.name)

    @property
    def folder(self) -> Path:
        return Path("runs", "retrainings" + "_same_order" * self.same_order, self.name)

    def untrained(self, seed: int, **compiling: Any) -> keras.Model:
        keras.utils.set_random_seed(seed)
        start, loss = keras.Input(self.data.train[0].shape[1:]), "binary_crossentropy"
        if self.name == "mnist":
            hidden = [layers.Flatten(), layers.Dense(64, "relu"), layers.Dense(64, "relu")]
            model = keras.Sequential([start, *hidden, layers.Dense(10, "softmax")])
            loss = "sparse_categorical_crossentropy"
        elif self.name == "cnn":
            blocks = [(layers.Conv2D(n, 3, activation="relu"), layers.MaxPool2D()) for n in (8, 16)]
            head = [layers.Flatten(), layers.Dense(32, "relu"), layers.Dense(1, "sigmoid")]
            model = keras.Sequential([start, *(part for block in blocks for part in block), *head])
        else:
            model = table_mlp(self.data, seed)
        model.compile("adam", loss, **compiling)
        return model

    def trained(self, seed: int, **compiling: Any) -> keras.Model:
        model = self.untrained(seed, **compiling)
        given = self.data.train if self.same_order else [reshuffled(self.data.train, BATCH_SIZE)]
        model.fit(*given, epochs=EPOCHS[self.name], shuffle=self.same_order, verbose=0)
        return model

    def model(self, seed: int) -> keras.Model:
        if not (path := self.folder / f"model_{seed}.keras").exists():
            with writing(path) as file:
                self.trained(seed, steps_per_execution=_STEPS_PER_EXECUTION).save(file)
        return keras.saving.load_model(path)

    def truth(self, split: str) -> np.ndarray:
        """The retrainings' decisions, (retrainings, rows). Each is trained once, and kept."""
        paths = [self.folder / f"retraining_{number}.npz" for number in range(RETRAININGS)]
        for number, path in enumerate(paths):
            if not path.exists():
                model = self.trained(_FIRST_SEED + number, steps_per_execution=_STEPS_PER_EXECUTION)
                splits = {"val": self.data.val, "test": self.data.test}
                write_arrays(path, {k: decisions(model(x)) for k, (x, _) in splits.items()})
        return np.array([np.load(path)[split] for path in paths])


def reshuffled(pair: Pair, batch_size: int) -> tf.data.Dataset:
    """Batches for `fit`, in a new order each epoch, under the global seed."""
    (x, y), rows = map(tf.constant, pair), len(pair[1])
    batches = tf.data.Dataset.range(rows).shuffle(rows).batch(batch_size)
    return batches.map(lambda chosen: (tf.gather(x, chosen), tf.gather(y, chosen))).prefetch(8)


def decisions(outputs: Any) -> np.ndarray:
    outputs = np.asarray(outputs)
    return (outputs[:, 0] > 0.5 if outputs.shape[1] == 1 else outputs.argmax(1)).astype(np.uint8)
