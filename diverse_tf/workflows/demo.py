"""`diverse demo` runs these examples, and saves their models and data to try other commands on."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

from diverse_tf.data.files.atomic import writing
from diverse_tf.data.tables import write_table
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.verbs import audit, review

PICTURE = "contested.png"

_APPLICANTS = {"train": 4000, "val": 2000, "test": 6000}
_FEATURES = ["income", "debt_ratio", "years_employed", "late_payments", "savings", "amount"]
_RECIPE = {"epochs": 15, "batch_size": 100}
_DIGITS_EPSILON = 0.03
_MAX_PIXEL = 16

Splits = dict[str, tuple[np.ndarray, np.ndarray]]


def review_loans(out: Path, progress: bool | None) -> Audit:
    """Train and review a model of synthetic loans. Save the model and its table in `out` too."""
    table = _applicants()
    train = table[table["split"] == "train"]
    x = train[_FEATURES].to_numpy("float32")
    y = (train["outcome"] == "repaid").to_numpy(int)
    scaling = keras.layers.Normalization(mean=x.mean(axis=0), variance=x.var(axis=0))
    model = _trained("loans", [scaling], 2, x, y)
    result = review(
        model,
        table,
        name="demo on synthetic loans",
        split="split",
        target="outcome",
        ids="id",
        groups=["sex", "age"],
        retrainings=8,
        learning_curve=True,
        epochs=_RECIPE["epochs"],
        batch_size=_RECIPE["batch_size"],
        favourable="repaid",
        out=out,
        progress=progress,
    )
    write_table(out / "loans.csv", table)
    _save(out, model)
    return result


def audit_digits(out: Path, progress: bool | None) -> Audit:
    """Train and audit a model of digits. Save it, its data and its contested images in `out`."""
    from diverse_tf.report.figures import contested_images, save_figure  # seaborn loads slowly

    model, splits = _digits()
    train, val, test = splits.values()
    result = audit(model, train, val, test, epsilon=_DIGITS_EPSILON, out=out, progress=progress)
    _save(out, model)
    # The keys are x_train, y_train, x_val and so on.
    arrays: dict[str, Any] = {
        f"{axis}_{name}": split["xy".index(axis)] for name, split in splits.items() for axis in "xy"
    }
    with writing(out / "digits.npz") as path:
        np.savez(path, **arrays)
    save_figure(contested_images(result.rashomon_set, test[0]), out / PICTURE)
    return result


def _applicants() -> pd.DataFrame:
    """Return synthetic applicants. The young have shorter records, and women lower incomes."""
    rng = np.random.default_rng(0)
    rows = sum(_APPLICANTS.values())
    is_woman = rng.random(rows) < 0.45
    is_young = rng.random(rows) < 0.3
    income = rng.lognormal(np.log(42) - 0.1 * is_woman - 0.15 * is_young, 0.35)
    years = rng.gamma(2, np.where(is_young, 1.5, 5))
    late = rng.poisson(0.7, rows)
    debt = rng.beta(2, 5, rows)
    savings = income * rng.gamma(1.5, 0.2, rows)
    amount = rng.gamma(4, 3, rows)
    merit = 2.5 * np.log(income / 38) - 6 * debt + 0.3 * np.log1p(years) - 0.8 * late + 2.7
    merit += 0.04 * savings - 2.5 * amount / income + rng.logistic(scale=0.7, size=rows)
    numbers = np.column_stack([income, debt, years, late, savings, amount]).round(2)
    return pd.DataFrame(
        {
            "id": [f"A-{number:05}" for number in range(rows)],
            **dict(zip(_FEATURES, numbers.T, strict=True)),
            "sex": np.where(is_woman, "female", "male"),
            "age": np.where(is_young, "under 30", "30 or over"),
            "outcome": np.where(merit > 0, "repaid", "defaulted"),
            "split": np.repeat([*_APPLICANTS], [*_APPLICANTS.values()]),
        }
    )


def _digits() -> tuple[keras.Model, Splits]:
    """Train a small network on scikit-learn's digits, and return it with its three splits."""
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    parts = zip(("train", "val", "test"), np.split(order, [1000, 1350]), strict=True)
    splits = {
        name: (digits.images[rows].astype("float32"), digits.target[rows]) for name, rows in parts
    }
    preprocessing = [keras.layers.Rescaling(1 / _MAX_PIXEL), keras.layers.Flatten()]
    return _trained("digits", preprocessing, 10, *splits["train"]), splits


def _trained(
    name: str, preprocessing: list[keras.Layer], classes: int, x: np.ndarray, y: np.ndarray
) -> keras.Model:
    """Build a small dense classifier behind `preprocessing`, and fit it the same way each time."""
    dense = [
        keras.layers.Dense(*spec) for spec in [(64, "relu"), (32, "relu"), (classes, "softmax")]
    ]
    model = keras.Sequential([keras.Input(x.shape[1:]), *preprocessing, *dense], name=name)
    for seed, layer in enumerate(dense, 1):  # a seed in the layer would hold for retrainings too
        layer.kernel.assign(keras.initializers.GlorotUniform(seed)(layer.kernel.shape))
    model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy")
    # Without shuffling the weights come out the same, so a second demo finds its own run.
    model.fit(x, y, **_RECIPE, shuffle=False, verbose=0)
    return model


def _save(out: Path, model: keras.Model) -> None:
    with writing(out / f"{model.name}.keras") as path:
        model.save(path)
