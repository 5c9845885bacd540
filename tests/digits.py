"""A trained network and its data, made in a moment."""

import warnings

import keras
import numpy as np
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier

import diverse_tf as dv

_x, _y = load_digits(return_X_y=True)
_parts = np.split(np.random.default_rng(0).permutation(len(_y)), [600, 803, 1100])[:3]
TRAIN, VAL, TEST = (((_x[rows] / 16).astype("float32"), _y[rows]) for rows in _parts)
SETTINGS = {"epsilon": 0.03, "latent_dim": 2, "sigma0": 0.4, "candidates": 27}


def trained_mlp():
    """Fitted with ReLU by scikit-learn, which is quick, and run with the paper's ELU."""
    with warnings.catch_warnings(action="ignore"):
        fitted = MLPClassifier((24, 16), learning_rate_init=0.01, max_iter=30, random_state=0)
        fitted.fit(*TRAIN)
    dense = keras.layers.Dense
    stack = [dense(24, "elu"), keras.layers.Dropout(0.2), dense(16, "elu"), dense(10, "softmax")]
    model = keras.Sequential([keras.Input((64,)), *stack])
    pairs = zip(fitted.coefs_, fitted.intercepts_, strict=True)
    model.set_weights([array for pair in pairs for array in pair])
    return model


def small_audit(model, **options):
    return dv.audit(
        model,
        **{"train": TRAIN, "val": VAL, "test": TEST, "rank_features": False, **SETTINGS, **options},
    )
