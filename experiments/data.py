"""The paper's data sets, read from NAME.npz in the folder that DIVERSE_DATA names."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from diverse_tf.data.readers.npz import read_dataset
from diverse_tf.errors import DiverseError

Pair = tuple[np.ndarray, np.ndarray]

_VALIDATION_SHARE = 0.1
_DIGITS_TEST_ROWS = 300


@dataclass(frozen=True)
class Data:
    train: Pair
    val: Pair
    test: Pair

    def rows(self) -> dict[str, int]:
        return {name: len(y) for name, (_, y) in vars(self).items()}

    def sample(self, train: int | None, val: int | None, test: int | None, seed: int = 1) -> "Data":
        """A fixed random sample of each split, or all of it for None."""
        counts = (self.train, train), (self.val, val), (self.test, test)
        return Data(*(_sample(pair, count, seed) for pair, count in counts))


def data_folder() -> Path:
    return Path(os.environ.get("DIVERSE_DATA") or "data").expanduser()


def load_images(name: str) -> Data:
    """(rows, height, width, channels) in [0, 1]. A fixed tenth of train stands in for no `val`."""
    splits = _digits(name) if name in ("digits", "digits_parity") else _from_file(name)
    if "val" not in splits:
        x, y = splits["train"]
        order = np.random.default_rng(0).permutation(len(y))
        held, kept = np.split(order, [round(_VALIDATION_SHARE * len(y))])
        splits |= {"train": (x[kept], y[kept]), "val": (x[held], y[held])}
    return Data(**{s: (x.reshape(*x.shape[:3], -1), y) for s, (x, y) in splits.items()})


def _from_file(name: str) -> dict[str, Pair]:
    path = data_folder() / f"{name}.npz"
    if not path.is_file():
        raise DiverseError(
            f"There is no {path}. Fetch it with `make data DATA={name}`, or set DIVERSE_DATA to "
            "the folder that holds it."
        )
    splits = {}
    for split, (x, y) in read_dataset(path).items():
        if y is None or isinstance(x, dict) or x.dtype != np.uint8 or x.ndim not in (3, 4):
            raise DiverseError(
                f"{path} must hold labelled uint8 images, as `make data` writes; {split} does not."
            )
        splits[split] = x.astype("float32") / 255, np.ravel(y)
    return splits


def _digits(name: str) -> dict[str, Pair]:
    digits = load_digits()
    x = (digits.images / digits.images.max()).astype("float32")
    y = digits.target % 2 if name == "digits_parity" else digits.target
    first = len(y) - _DIGITS_TEST_ROWS
    return {"train": (x[:first], y[:first]), "test": (x[first:], y[first:])}


def _sample(pair: Pair, count: int | None, seed: int) -> Pair:
    if count is None:
        return pair
    rows = np.sort(np.random.default_rng(seed).permutation(len(pair[1]))[:count])
    return pair[0][rows], pair[1][rows]
