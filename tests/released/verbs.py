"""What each verb finds at a fixed seed, for a network, a booster and a module.

`python -m tests.released.verbs` records it in verbs.json.
"""

import json
import warnings
from pathlib import Path

import keras
import numpy as np
import torch
from lightgbm import LGBMClassifier

import diverse_tf as dv
from tests import loans, torch_zoo

RECORD = Path(__file__).with_name("verbs.json")
LIBRARIES = ("keras", "lightgbm", "torch")
VERBS = ("review", "forecast", "improve", "compare")

DATA = {**loans.TABLES, "target": "approved", "groups": "sex", "features": loans.NUMBERS}
COMMON = {"seed": 7, "progress": False}
FIGURES = ("members", "ambiguity", "discrepancy", "vpr", "expected_churn", "withdrawn")


def network(rows):
    """Return a network that is trained on so many rows, and the options that retrain it."""
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(8, "tanh"), keras.layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input((3,)), *layers])
    model.compile(keras.optimizers.Adam(0.03), "binary_crossentropy")
    x, y = loans.arrays("train")
    model.fit(x[:rows], y[:rows], batch_size=50, epochs=8, verbose=0)
    return model, {"batch_size": 50}


def booster(rows):
    train = loans.TABLES["train"][:rows]
    model = LGBMClassifier(n_estimators=30, num_leaves=4, verbose=-1, n_jobs=1)
    return model.fit(train[loans.NUMBERS], train["approved"]), {"resample": True}


def module(rows):
    with torch.random.fork_rng():
        model = torch_zoo.refit(loans.TABLES["train"][:rows], None, 0)
    return model, {"refit": torch_zoo.refit}


TRAININGS = dict(zip(LIBRARIES, (network, booster, module), strict=True))


def figures(library, verb):
    """Return the figures that are pinned, by name."""
    model, retraining = TRAININGS[library](400)
    with warnings.catch_warnings(action="ignore", category=dv.DiverseWarning):
        if verb == "compare":
            older, _ = TRAININGS[library](200)
            data = {name: value for name, value in DATA.items() if name != "train"}
            return _of_a_run(dv.compare({"old": older, "new": model}, **data, progress=False))
        if verb == "forecast":
            return _of_a_run(dv.forecast(model, **DATA, **COMMON, **retraining, retrainings=4))
        if verb == "improve":
            options = {"goal": "selection_gap", "at_most": 0.1}
            return _of_a_better_model(dv.improve(model, **DATA, **COMMON, **options))
        review = dv.review(model, **DATA, **COMMON, **retraining, retrainings=4, candidates=8)
    pinned = _of_a_run(review)
    pinned["limits"] = [line["value"] for line in review.summary["limits"]["lines"]]
    pinned["importance"] = review.importances.mean().tolist()
    for name, step in review.steps.items():
        if name != "forecast":
            pinned |= {f"{name}.{key}": value for key, value in _of_a_better_model(step).items()}
    return pinned


def _of_a_run(result):
    pinned = {name: result.summary[name] for name in FIGURES}
    pinned["mean_scores"] = result.rashomon_set.predictions[:, :, 1].mean(axis=1).tolist()
    pinned["selection_rates"] = result.groups["selection_rate"].tolist()
    if changes := result.summary["changes"]:
        pinned["changed"] = changes["changed"]
    return pinned


def _of_a_better_model(result):
    table = result.table.select_dtypes("number")
    return {"found": result.found, "table": np.nan_to_num(table.to_numpy(float)).ravel().tolist()}


if __name__ == "__main__":
    lines = []
    for name in (f"{library} {verb}" for library in LIBRARIES for verb in VERBS):
        text = json.dumps(figures(*name.split()))
        rounded = json.loads(text, parse_float=lambda number: round(float(number), 6))
        lines.append(f"{json.dumps(name)}: {json.dumps(rounded)}")
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
