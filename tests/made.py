"""Made-up data and small networks for each kind of task. scikit-learn fits them, which is quick."""

import warnings
from functools import cache

import keras
import numpy as np
from sklearn.datasets import make_friedman1
from sklearn.neural_network import MLPClassifier, MLPRegressor


def as_keras(coefs, intercepts, last=None, loss=None, hidden="relu"):
    activations = [hidden] * (len(coefs) - 1) + [last]
    layers = map(keras.layers.Dense, map(len, intercepts), activations)
    model = keras.Sequential([keras.Input((len(coefs[0]),)), *layers])
    model.set_weights([part for pair in zip(coefs, intercepts, strict=True) for part in pair])
    if loss:
        model.compile(loss=loss)
    return model


def fitted(kind, x, y, sizes, steps, last=None, loss=None, **options):
    options = {"learning_rate_init": 0.02, "random_state": 0, "n_iter_no_change": steps} | options
    with warnings.catch_warnings(action="ignore"):
        mlp = kind(hidden_layer_sizes=sizes, max_iter=steps, **options).fit(x, y)
    return as_keras(mlp.coefs_, mlp.intercepts_, last, loss)


def splits(x, y, *cuts):
    return list(zip(np.split(x.astype("float32"), cuts), np.split(y, cuts), strict=True))


def outputs(model, x):
    return np.asarray(model(x), float).squeeze()


def noisy_table(rows, width, shift, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, width))
    return x, (1.2 * x[:, 0] - x[:, 1] + shift + rng.logistic(size=rows) > 0).astype(int)


def overconfident(train):
    return fitted(MLPClassifier, *train, (64, 32), 60, "sigmoid", alpha=0, learning_rate_init=0.01)


@cache
def imbalanced(repeats=1):
    """One row in ten is positive. `repeats` of those stand for class weights in training."""
    parts = splits(*noisy_table(2720, 4, -3), 800, 1600)
    x, y = parts[0]
    rows = np.repeat(np.arange(len(y)), np.where(y, repeats, 1))
    return fitted(MLPClassifier, x[rows], y[rows], (12,), 15, "sigmoid"), *parts


@cache
def friedman():
    parts = splits(*make_friedman1(1800, noise=1, random_state=0), 1000, 1500)
    parts = [(3 * x - 1.5, y) for x, y in parts]
    return fitted(MLPRegressor, *parts[0], (32,), 120, loss="mse"), *parts


@cache
def tagged():
    """Three labels that are common, even and rare."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1300, 4))
    y = (2 * x[:, :3] + x[:, 3:] + [1, 0, -2] + rng.logistic(size=(1300, 3)) > 0).astype(int)
    parts = splits(x, y, 600, 1000)
    return fitted(MLPClassifier, *parts[0], (12,), 30, "sigmoid", "binary_crossentropy"), *parts
