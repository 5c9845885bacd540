"""An adapter in one file gets every verb."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import diverse_tf as dv
from tests.loans import NUMBERS, TABLES, arrays
from tests.toy_adapter import Logistic

pytestmark = pytest.mark.usefixtures("undrawn")

MODEL, (X, _) = Logistic.fit(*arrays("train"), 0), arrays("test")
ROLES = {"target": "approved", "ids": "id", "features": NUMBERS, "epsilon": 0.1}
ROLES |= {"groups": "income", "bins": {"income": [0]}}


@pytest.fixture(scope="module")
def study():
    return dv.Study(MODEL, **TABLES, **ROLES, guards=None)


def test_a_review_searches_forecasts_and_improves(study, tmp_path):
    options = {"candidates": 16, "goals": "selection_gap", "out": tmp_path}
    first = study.review(**options)
    for result in (first, dv.load(tmp_path), study.review(**options)):
        assert result.summary["review"]["steps"] == ["forecast", "selection_gap"]
        assert not result.summary["review"]["skipped"]
        members = [result.export(k).chance(X) > 0.5 for k in range(result.summary["members"])]
        flips = members != (MODEL.chance(X) > 0.5)
        assert len(flips) > 16 and result.summary["ambiguity"] == flips.any(axis=0).mean() > 0.1
        assert result.score(TABLES["test"])["disagreement"].equals(result.samples["disagreement"])
        selected = pd.Series(result.steps["selection_gap"].model.chance(X) > 0.5)
        line = result.steps["selection_gap"].table.query(
            "split == 'test' & figure == 'selection_gap'"
        )
        gap = np.ptp(selected.groupby(X[:, 0] >= 0).mean().to_numpy())
        assert line["after"].item() == pytest.approx(gap) and gap < line["before"].item() - 0.1
        assert result.features["feature"][0] == "income"
    refits = [Logistic.fit(*arrays("train"), seed).chance(X) > 0.5 for seed in range(1, 41)]
    low, high = first.summary["expected_churn_interval"]
    assert low < np.mean(refits != (MODEL.chance(X) > 0.5)) < high
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "selection_gap/improved.npy" in page and "FiLM" not in page and "Keras" not in page


def test_the_other_searches_flips_and_sweeps(study, tmp_path):
    assert study.audit(candidates=20, out=tmp_path / "run").summary["members"]
    stored = dv.load(tmp_path / "run")
    np.testing.assert_allclose(
        stored.export(0).chance(X), stored.rashomon_set.predictions[0, :, 1], atol=1e-6
    )
    row = int(np.abs(MODEL.chance(X) - 0.5).argmin())
    flipped = stored.flip([row]).export(row)
    assert (flipped.chance(X)[row] > 0.5) != (MODEL.chance(X)[row] > 0.5)
    assert study.sweep(method="rays", seed=[0, 1], candidates=4)["members"].tolist() == [4, 4]
    with pytest.raises(dv.DiverseError, match="cannot be shortened"):
        study.forecast(retrainings=1)


def test_no_deep_learning_library_is_imported():
    code = """import sys, numpy as np, diverse_tf as dv
from tests.toy_adapter import Logistic
x = np.random.default_rng(0).normal(size=(900, 2))
y = 1 * (x[:, 0] + np.random.default_rng(1).normal(size=900) > 0)
splits = list(zip(np.split(x, 3), np.split(y, 3)))
assert dv.review(Logistic.fit(*splits[0], 0), *splits, candidates=4).steps
assert not {"keras", "tensorflow", "jax"} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", code], check=True)
