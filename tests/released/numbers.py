"""What each search finds at a fixed seed. The weights are drawn, so no training can shift them.

`python -m tests.released.numbers` records it in numbers.json.
"""

import json
from importlib.metadata import version
from pathlib import Path

import keras
import numpy as np
import pytest
from packaging.version import Version

import diverse_tf as dv

RECORD = Path(__file__).with_name("numbers.json")
METHODS = ("diverse", "rays", "aimed")


def model_and_splits():
    rng, dense = np.random.default_rng(0), keras.layers.Dense
    model = keras.Sequential([keras.Input((5,)), dense(12, "elu"), dense(8, "elu"), dense(3)])
    model.set_weights([rng.normal(0, 0.5, weight.shape) for weight in model.get_weights()])
    x = rng.normal(size=(900, 5)).astype("float32")
    y = np.argmax(np.asarray(model(x)) + rng.gumbel(size=(900, 3)), axis=1)
    return model, list(zip(np.split(x, 3), np.split(y, 3), strict=True))


def figures(method, **out):
    model, splits = model_and_splits()
    options = {"epsilon": 0.02, "latent_dim": 3, "candidates": 16, "seed": 7}
    result = dv.audit(model, *splits, method=method, **options, **out)
    kept = ("members", "ambiguity", "discrepancy", "vpr", "capacity_bits", "holding_on_test")
    return {
        **{name: result.summary[name] for name in kept},
        "val_loss_increase": result.candidates["val_loss_increase"].round(7).tolist(),
        "importance": result.importances.mean().round(7).tolist(),
    }


def check(method, **out):
    found = figures(method, **out)
    for name, released in json.loads(RECORD.read_bytes())[method].items():
        # Processors round differently, and older versions of cma take slightly other steps.
        is_old = method == "diverse" and Version(version("cma")) < Version("4.6")
        assert found[name] == pytest.approx(released, abs=2e-3 if is_old else 1e-4), name


if __name__ == "__main__":
    lines = (f"{json.dumps(method)}: {json.dumps(figures(method))}" for method in METHODS)
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")
