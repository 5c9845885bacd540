"""The files that the benchmark of whole commands runs on: made-up tables and their models."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import layers

import diverse_tf as dv

_ROWS, _NEW_ROWS = 20_000, 100_000
_USUAL_FEATURES, _WIDE_FEATURES = 20, 100


def write(folder: Path) -> None:
    (wide := _table(_ROWS, _WIDE_FEATURES)).to_csv(folder / "wide.csv", index=False)
    _trained(wide, 0).save(folder / "wide.keras")
    usual = _table(_ROWS, _USUAL_FEATURES)
    tables = {
        "usual": usual,
        "tenfold": _table(10 * _ROWS, _USUAL_FEATURES),
        "new_usual": _table(_NEW_ROWS, _USUAL_FEATURES).drop(columns=["y", "part"]),
        "new_tenfold": _table(10 * _NEW_ROWS, _USUAL_FEATURES).drop(columns=["y", "part"]),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    _trained(usual, 1).save(folder / "b.keras")
    (model := _trained(usual, 0)).save(folder / "a.keras")
    roles: dict[str, Any] = {"split": "part", "target": "y", "ids": "id", "rank_features": False}
    # With few members, reading is a large part of scoring.
    dv.audit(model, usual, **roles, candidates=32, out=folder / "audited")


def _table(rows: int, features: int) -> pd.DataFrame:
    """Each feature counts a tenth less than the one before. The first is of 0 and 1."""
    rng = np.random.default_rng([rows, features])
    x = rng.normal(size=(rows, features)).round(4)
    x[:, 0] = x[:, 0] > 0
    scores = (x + np.sin(2 * x) / 2) @ 0.9 ** np.arange(features) + x[:, 1] * x[:, 2]
    return pd.DataFrame(x, columns=["sex", *(f"x{k}" for k in range(1, features))]).assign(
        id=[f"C-{row:07}" for row in range(rows)],
        y=(scores + rng.logistic(size=rows) > 0.5).astype(int),
        part=np.resize(["train"] * 3 + ["val", "test"], rows),
    )


def _trained(table: pd.DataFrame, seed: int) -> keras.Model:
    train = table[table["part"] == "train"]
    x = train.drop(columns=["id", "y", "part"]).to_numpy()
    keras.utils.set_random_seed(seed)
    stack = [layers.Dense(128, "relu"), layers.Dense(64, "relu"), layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input(x.shape[1:]), *stack])
    model.compile("adam", "binary_crossentropy")
    model.fit(x, train["y"].to_numpy(), batch_size=64, epochs=5, verbose=0)
    return model
