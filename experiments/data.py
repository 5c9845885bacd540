"""The paper's data sets, read from NAME.npz in the folder that DIVERSE_DATA names."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from diverse_tf.errors import DiverseError
from diverse_tf.files.npz import read_dataset

Pair = tuple[np.ndarray, np.ndarray]

_VALIDATION_SHARE = 0.1


@dataclass(frozen=True)
class Data:
    train: Pair
    val: Pair
    test: Pair


def load_images(name: str) -> Data:
    """Pixels in [0, 1]. Without a validation split, a fixed tenth of train is held out."""
    path = Path(os.environ.get("DIVERSE_DATA", "data"), f"{name}.npz")
    if not path.is_file():
        raise DiverseError(
            f"There is no {path}. Set DIVERSE_DATA to the folder that holds {name}.npz; "
            "docs/performance.md says how to get it."
        )
    splits = {
        split: (x.astype("float32") / 255, np.ravel(np.asarray(y)))
        for split, (x, y) in read_dataset(path).items()
    }
    if "val" not in splits:
        x, y = splits["train"]
        order = np.random.default_rng(0).permutation(len(y))
        held, kept = np.split(order, [round(_VALIDATION_SHARE * len(y))])
        splits |= {"train": (x[kept], y[kept]), "val": (x[held], y[held])}
    return Data(**splits)
