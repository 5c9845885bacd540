"""`diverse demo`: train a small network on scikit-learn's digits, audit it, draw the result."""

from pathlib import Path

import keras
import numpy as np
from sklearn.datasets import load_digits

from diverse_tf.data.atomic import writing
from diverse_tf.report.figures import contested_images, save_figure
from diverse_tf.workflows.audit import audit
from diverse_tf.workflows.result import Audit

PICTURE = "contested.png"

_EPSILON = 0.03
_MAX_PIXEL = 16


def run_demo(out: Path, progress: bool | None) -> Audit:
    """The model and the data are saved too, so that `diverse audit` can be tried on them."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    parts = dict(zip(("train", "val", "test"), np.split(order, [1000, 1350]), strict=True))
    splits = {
        name: (digits.images[rows].astype("float32"), digits.target[rows])
        for name, rows in parts.items()
    }
    model = _trained_model(*splits["train"])
    train, val, test = splits.values()
    result = audit(model, train, val, test, epsilon=_EPSILON, out=out, progress=progress)
    with writing(out / "digits.keras") as path:
        model.save(path)
    with writing(out / "digits.npz") as path:
        np.savez(
            path,
            **{
                f"{part}_{name}": a
                for name, pair in splits.items()
                for part, a in zip("xy", pair, strict=True)
            },
        )
    save_figure(contested_images(result.rashomon_set, test[0]), out / PICTURE)
    return result


def _trained_model(x: np.ndarray, y: np.ndarray) -> keras.Model:
    def dense(units: int, activation: str, seed: int) -> keras.Layer:
        initializer = keras.initializers.GlorotUniform(seed)
        return keras.layers.Dense(units, activation, kernel_initializer=initializer)

    model = keras.Sequential(
        [
            keras.Input(x.shape[1:]),
            keras.layers.Rescaling(1 / _MAX_PIXEL),
            keras.layers.Flatten(),
            dense(64, "relu", seed=1),
            dense(32, "relu", seed=2),
            dense(10, "softmax", seed=3),
        ],
        name="digits",
    )
    model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy")
    # Without shuffling the weights come out the same, so a second demo finds its own run.
    model.fit(x, y, batch_size=100, epochs=15, shuffle=False, verbose=0)
    return model
