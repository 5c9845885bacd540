"""A made-up table of loans, and two small networks for it."""

import warnings
from functools import cache

import keras
import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier

import diverse_tf as dv
from diverse_tf.data.prepare import prepare
from diverse_tf.data.roles import Roles
from diverse_tf.errors import noting
from diverse_tf.models.keras.model import KerasModel

NUMBERS = ["income", "debt", "years"]
JOBS = ["clerk", "nurse", "café owner"]
ROLES = {"target": "approved", "ids": "id", "groups": ["sex", "region"]}
SETTINGS = {"epsilon": 0.03, "latent_dim": 2, "sigma0": 0.4, "candidates": 24}


def _table(rows=1100):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 3)).round(3)
    job, sex = rng.integers(3, size=rows), rng.choice(["F", "M"], rows)
    x[sex == "F", 0] -= 0.5
    score = 1.5 * x[:, 0] - x[:, 1] + 0.5 * job - 0.5 + rng.logistic(size=rows)
    columns = {
        "id": [f"{number:05}" for number in range(rows)],
        **dict(zip(NUMBERS, x.round(3).T, strict=True)),
        "job": np.array(JOBS)[job],
        "sex": sex,
        "region": rng.choice(["north", "south", "east"], rows),
        "approved": np.where(score > 0, "yes", "no"),
    }
    return pd.DataFrame(columns)


WITH_JOB = dict(
    zip(
        ("train", "val", "test"),
        (_table()[a:b] for a, b in ((0, 400), (400, 700), (700, 1100))),
        strict=True,
    )
)
TABLES = {name: table.drop(columns="job") for name, table in WITH_JOB.items()}


def _fitted(x, features):
    with warnings.catch_warnings(action="ignore"):
        fitted = MLPClassifier((8,), learning_rate_init=0.02, max_iter=40, random_state=0)
        fitted.fit(x, TABLES["train"]["approved"])
    hidden, last = keras.layers.Dense(8, "relu"), keras.layers.Dense(1, "sigmoid")
    output = last(hidden(features))
    for layer, *weights in zip((hidden, last), fitted.coefs_, fitted.intercepts_, strict=True):
        layer.set_weights(weights)
    return output


def matrix_model():
    features = keras.Input((3,))
    return keras.Model(features, _fitted(TABLES["train"][NUMBERS].to_numpy(), features))


@cache
def compiled_lender():
    """Trained by `fit`, so that its recipe is known."""
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(8, "relu"), keras.layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input((3,)), *layers])
    model.compile(keras.optimizers.Adam(0.03), "binary_crossentropy")
    model.fit(*arrays("train"), batch_size=50, epochs=8, verbose=0)
    return model


def dict_model():
    """An input for each column, with the encoding of `job` inside."""
    inputs = {name: keras.Input((1,), name=name) for name in NUMBERS}
    inputs["job"] = keras.Input((1,), dtype="string", name="job")
    lookup = keras.layers.StringLookup(vocabulary=JOBS, output_mode="one_hot")
    job = keras.ops.cast(lookup(inputs["job"]), "float32")
    features = keras.layers.Concatenate()([*(inputs[name] for name in NUMBERS), job])
    train = WITH_JOB["train"]
    x = np.column_stack([train[NUMBERS], *(train["job"] == word for word in ["?", *JOBS])])
    return keras.Model(inputs, _fitted(x, features))


def loan_audit(model, **options):
    return dv.audit(model, **{**TABLES, **ROLES, **SETTINGS, **options})


def small_review(model=None, **options):
    quick = {"candidates": 6, "retrainings": 4, "compile": "graph", "epsilon": 0.03}
    return dv.review(model or compiled_lender(), **{**TABLES, **ROLES, **quick, **options})


def arrays(name):
    return TABLES[name][NUMBERS].to_numpy(), (TABLES[name]["approved"] == "yes").to_numpy(int)


def prepared(network, train=None, val=None, test=None, **roles):
    """The `Data` alone, which needs no search. A split that is not given is the usual arrays."""
    given = {"train": train, "val": val, "test": test}
    given = {name: arrays(name) if split is None else split for name, split in given.items()}
    model = network if isinstance(network, keras.Model) else dv.ModulatedModel(network)
    with noting(), warnings.catch_warnings(action="ignore", category=dv.DiverseWarning):
        return prepare(KerasModel(model), given, Roles(**roles))[0]


def codes(result):
    """Of the caveats of an audit, or of `Data`."""
    if isinstance(result, dv.Audit):
        return [caveat["code"] for caveat in result.summary["caveats"]]
    return [caveat.code for caveat in result.caveats]


@cache
def fitted_models():
    kinds = {
        "linear": LogisticRegression(),
        "bayes": GaussianNB(),
        "forest": RandomForestClassifier(10, min_samples_leaf=8, random_state=0),
    }
    train = TABLES["train"]
    return {name: model.fit(train[NUMBERS], train["approved"]) for name, model in kinds.items()}


def versions(model, count=3):
    """`model`, and copies of it whose weights have moved."""
    models, rng = {"v0": model}, np.random.default_rng(0)
    for number in range(1, count):
        copy = models[f"v{number}"] = keras.models.clone_model(model)
        copy.set_weights([w + rng.normal(0, 0.1, w.shape) for w in model.get_weights()])
    return models
