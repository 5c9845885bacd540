import re
from pathlib import Path

import numpy as np
import pytest
import skops.io

import diverse_tf as dv
from tests import estimators, loans, torch_zoo
from tests.docs.examples import ROOT, run_examples


@pytest.mark.usefixtures("undrawn")
def test_the_page_on_pytorch(monkeypatch):
    monkeypatch.setattr("diverse_tf.improving.search._EFFORTS", {np.inf: (10, 128)})
    monkeypatch.setattr("diverse_tf.workflows.review_time.Search.candidates", 4)
    for name, table in loans.TABLES.items():
        table.drop(columns="region").to_csv(f"{name}.csv", index=False)
    Path("net.py").write_text("from tests.torch_zoo import trained\nnet = trained('mlp')")
    named = run_examples(
        "docs/reference/pytorch.md", {"splits": map(torch_zoo.tensors, loans.TABLES)}
    )
    found = named["result"]
    assert found.summary["expected_churn"] and Path("reviewed/member_0.safetensors").exists()
    expected = found.rashomon_set.probabilities[0, :, 1]
    np.testing.assert_allclose(torch_zoo.chances(named["other"]), expected, atol=1e-5)


@pytest.mark.usefixtures("undrawn")
def test_the_page_on_statsmodels(monkeypatch):
    monkeypatch.setattr("diverse_tf.workflows.review_time.Search.candidates", 4)
    tables = {
        name: table.assign(
            defaulted=(table["approved"] == "no").astype(int),
            purpose=table["job"],
            amount=np.exp(table["debt"]),
            age=table["income"],
        )
        for name, table in loans.WITH_JOB.items()
    }
    for name, table in (*tables.items(), ("new", tables["test"])):
        table.to_csv(f"{name}.csv", index=False)
    Path("models.py").write_text(
        "import pandas as pd, statsmodels.formula.api as smf\n"
        "results = smf.logit('defaulted ~ purpose + age', pd.read_csv('train.csv')).fit()"
    )
    assert run_examples("docs/reference/statsmodels.md", tables)["review"].summary["expected_churn"]


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
def test_the_page_on_estimators(monkeypatch):
    monkeypatch.setattr("diverse_tf.improving.search._EFFORTS", {np.inf: (10, 128)})
    monkeypatch.setattr("diverse_tf.workflows.review_time.Search.candidates", 4)
    skops.io.dump(pipeline := estimators.fitted("logistic"), "model.skops")
    for name, table in estimators.FULL.items():
        table.to_csv(f"{name}.csv", index=False)
    result = run_examples(
        "docs/reference/estimators.md", {"pipeline": pipeline, **estimators.FULL}
    )["result"]
    assert result.summary["ambiguity"] == dv.load("model-review").summary["ambiguity"] > 0


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
def test_the_page_on_keras(monkeypatch):
    monkeypatch.setattr("diverse_tf.workflows.review_time.Search.candidates", 4)
    tables = {name: table.drop(columns=["sex", "region"]) for name, table in loans.TABLES.items()}
    x, _ = loans.arrays("test")
    names = {"model": loans.compiled_lender(), "x": x, "z": np.ones(8), **tables}
    named = run_examples("docs/reference/keras.md", names)
    assert named["result"].summary["expected_churn"] and named["m"].sites == ("film_1",)
    expected = named["result"].rashomon_set.probabilities[0, :, 1:]
    np.testing.assert_allclose(named["other"](x), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
def test_the_page_on_speed(monkeypatch):
    monkeypatch.setattr("diverse_tf.improving.search._EFFORTS", {np.inf: (10, 128)})
    skops.io.dump(model := estimators.fitted("logistic"), "model.skops")
    for name, table in estimators.FULL.items():
        table.to_csv(f"{name}.csv", index=False)
    result = run_examples("docs/tasks/go-faster.md", {"model": model, **estimators.FULL})["result"]
    for review in (result, dv.load("quick")):
        planned = review.summary["review"]["planned"]
        assert (planned["retrainings"], planned["candidates"]) == (8, 32)
        assert set(review.steps) == {"forecast", "stability"}


def test_the_files_that_the_architecture_cites_exist():
    text = (ROOT / "docs/reference/architecture.md").read_text("utf-8")
    cited = re.findall(r"`([a-z_][\w/]*(?:\.py|/))`", text)
    folders = ROOT, ROOT / "diverse_tf", ROOT / "diverse_tf/models"
    missing = [path for path in cited if not any((folder / path).exists() for folder in folders)]
    assert cited and not missing


def test_add_a_search(lender):
    names = {"model": lender, "__name__": __name__, **{n: loans.arrays(n) for n in loans.TABLES}}
    assert run_examples("docs/reference/architecture.md", names)["result"].summary["members"] > 0
