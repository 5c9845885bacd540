from pathlib import Path

import numpy as np
import pytest
import skops.io
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import diverse_tf as dv
from tests import loans
from tests.docs.examples import run_examples

pytestmark = pytest.mark.usefixtures("tables")


@pytest.fixture
def tables(folder):
    for name, table in loans.TABLES.items():
        table.to_csv(f"{name}.csv", index=False)


def save_fitted(estimator, file, rows=None):
    train = loans.TABLES["train"][:rows]
    skops.io.dump(estimator.fit(train[loans.NUMBERS], train["approved"]), file)


@pytest.mark.usefixtures("undrawn")
def test_the_page_on_steadier_models():
    save_fitted(DecisionTreeClassifier(max_depth=8, random_state=0), "tree.skops")
    given = {"model": loans.compiled_lender(), **loans.TABLES}
    named = run_examples("docs/tasks/steadier-model.md", given)
    assert dv.load("steadier").trade_off["code"].str.contains("min_samples_leaf").any()
    assert "your alternative 'linear'" in named["better"].trade_off["differs"].tolist()
    assert named["steady"].trade_off["runs"].tolist() == [2, 4]


@pytest.mark.usefixtures("undrawn")
def test_the_page_on_fairer_models(lender, monkeypatch):
    monkeypatch.setattr("diverse_tf.improving.search._EFFORTS", {np.inf: (10, 128)})
    lender.save("model.keras")
    named = run_examples("docs/tasks/fairer-model.md", {**loans.TABLES})
    limit = named["fairer"].summary["limit"]
    assert limit["is_ratio"] and limit["bound"] == 0.8
    assert Path("fairer/record.html").exists()


def test_the_page_on_updates():
    save_fitted(LogisticRegression(), "old.skops", rows=200)
    save_fitted(LogisticRegression(), "new.skops")
    named = run_examples("docs/tasks/update-with-few-flips.md", {**loans.TABLES})
    assert dv.load("update").summary["way"] == named["update"].summary["way"] == "joined"
    assert type(named["deployed"]) is type(named["new"])
