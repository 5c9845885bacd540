"""Small networks on public tables. docs/reference/experiments.md says what each file must hold."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
import pandas as pd

from diverse_tf.errors import DiverseError
from experiments.data import Data, data_folder


class Source(NamedTuple):
    file: str
    target: str
    is_positive: Callable[[pd.Series], Any]
    left_out: tuple[str, ...] = ()
    separator: str = ","


TABLES = {
    "compas": Source("compas.csv", "two_year_recid", lambda y: y == 1),
    "bank": Source("bank.csv", "y", lambda y: y == "yes", separator=";"),
    "wine": Source("winequality-white.csv", "quality", lambda y: y >= 6, separator=";"),
    "german": Source("german_credit.csv", "credit_risk", lambda y: y == 2),
    "adult": Source(
        "adult.csv.gz",
        "income",
        lambda y: y == ">50K",
        ("sex", "race", "fnlwgt", "education", "native_country", "split"),
    ),
}


RECIPE: dict[str, Any] = {"epochs": 50, "batch_size": 64, "patience": 3}


def read_table(name: str) -> pd.DataFrame:
    """In the order that `load_table` splits."""
    source = TABLES[name]
    if not (path := data_folder() / "tables" / source.file).is_file():
        raise DiverseError(
            f"There is no {path}; docs/reference/experiments.md says what it must hold."
        )
    return pd.read_csv(path, sep=source.separator).sample(frac=1, random_state=0)


def load_table(name: str, shares: tuple[float, float] = (0.6, 0.15)) -> Data:
    """One-hot and standardised. `shares` are those of train and val; the rest is test."""
    source, table = TABLES[name], read_table(name)
    y = source.is_positive(table.pop(source.target)).to_numpy(int)
    x = pd.get_dummies(table.drop(columns=list(source.left_out))).to_numpy("float32")
    cuts = [round(shares[0] * len(y)), round(sum(shares) * len(y))]
    spread = x[: cuts[0]].std(axis=0)
    x = (x - x[: cuts[0]].mean(axis=0)) / np.where(spread > 0, spread, 1)
    return Data(*zip(np.split(x, cuts), np.split(y, cuts), strict=True))


def table_mlp(data: Data, seed: int) -> keras.Model:
    """Compiled, and not yet trained."""
    keras.utils.set_random_seed(seed)
    hidden = [keras.layers.Dense(units, "relu") for units in (64, 32)]
    model = keras.Sequential(
        [keras.Input(data.train[0].shape[1:]), *hidden, keras.layers.Dense(1, "sigmoid")]
    )
    model.compile("adam", "binary_crossentropy")
    return model


def train_until_best(data: Data, seed: int) -> keras.Model:
    model = table_mlp(data, seed)
    stop = keras.callbacks.EarlyStopping(patience=RECIPE["patience"], restore_best_weights=True)
    length = RECIPE["batch_size"], RECIPE["epochs"]
    model.fit(*data.train, *length, validation_data=data.val, callbacks=[stop], verbose=0)
    return model
