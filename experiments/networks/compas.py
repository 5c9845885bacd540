"""A small network on ProPublica's COMPAS table: who reoffends within two years."""

import keras
import numpy as np
import pandas as pd

from diverse_tf.errors import DiverseError
from experiments.data import Data, data_folder

_TARGET = "two_year_recid"


def load_compas() -> Data:
    """One-hot and standardised, split 60 / 20 / 20."""
    path = data_folder() / "tables" / "compas.csv"
    if not path.is_file():
        raise DiverseError(f"There is no {path}; docs/searches.md says what it must hold.")
    table = pd.read_csv(path).sample(frac=1, random_state=0)
    y = table.pop(_TARGET).to_numpy()
    x = pd.get_dummies(table).to_numpy("float32")
    cuts = [round(0.6 * len(y)), round(0.8 * len(y))]
    x = (x - x[: cuts[0]].mean(axis=0)) / x[: cuts[0]].std(axis=0)
    return Data(*zip(np.split(x, cuts), np.split(y, cuts), strict=True))


def train_compas(data: Data, seed: int) -> keras.Model:
    keras.utils.set_random_seed(seed)
    hidden = [keras.layers.Dense(units, "relu") for units in (64, 32)]
    model = keras.Sequential(
        [keras.Input(data.train[0].shape[1:]), *hidden, keras.layers.Dense(1, "sigmoid")]
    )
    model.compile("adam", "binary_crossentropy")
    stop = keras.callbacks.EarlyStopping(patience=3, restore_best_weights=True)
    model.fit(
        *data.train, validation_data=data.val, batch_size=64, epochs=50, callbacks=[stop], verbose=0
    )
    return model
