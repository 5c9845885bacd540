import shutil
from pathlib import Path

import pandas as pd
import pytest
import skops.io
from sklearn.linear_model import LogisticRegression

import diverse_tf as dv
from tests import loans
from tests.cli.test_compare import predictions
from tests.docs.examples import run_examples


def write_tables():
    for name, table in loans.TABLES.items():
        table.to_csv(f"{name}.csv", index=False)


@pytest.mark.usefixtures("undrawn")
def test_the_page_on_forecasts():
    (lender := loans.compiled_lender()).save("model.keras")
    write_tables()
    named = run_examples("docs/tasks/forecast-retraining.md", {"model": lender, **loans.TABLES})
    assert named["result"].summary["expected_churn"] == dv.load("next").summary["expected_churn"]
    assert named["custom"].summary["expected_churn"] > 0
    assert "flip_probability" in pd.read_csv("test-scores.csv")


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
def test_the_page_on_explanations():
    loans.small_review(loans.fitted_models()["linear"], goals="stability", out="model-review")
    new = loans.TABLES["test"].drop(columns="approved").head(20)
    new.to_csv("new.csv", index=False)
    named = run_examples("docs/tasks/explain-a-decision.md", {"new": new})
    assert named["explanation"].data["change"]["values"]
    assert len(named["table"]) == len(pd.read_csv("new-reasons.csv")) == len(new)


def test_the_page_on_plots():
    tables = {name: table[[*loans.NUMBERS, "approved"]] for name, table in loans.TABLES.items()}
    model = LogisticRegression().fit(tables["train"][loans.NUMBERS], tables["train"]["approved"])
    named = run_examples("docs/tasks/plot-stability.md", {"model": model, **tables})
    named["plt"].close("all")
    assert Path("instability.png").exists()


@pytest.mark.usefixtures("loans")
def test_the_page_on_contested_cases(loan_folder):
    shutil.copytree(loan_folder, "run")
    new = loans.TABLES["test"].drop(columns="approved")
    new.to_csv("new.csv", index=False)
    assert len(run_examples("docs/tasks/handle-contested-cases.md", {"new": new})["to_review"])
    assert Path("run/member_3.keras").exists()


@pytest.mark.filterwarnings("ignore:There are no validation rows")
def test_compare_models(lender):
    (old, new), table = loans.versions(lender, 2).values(), predictions("test")
    old.save("old.keras"), new.save("new.keras")
    loans.TABLES["test"].to_csv("test.csv", index=False)
    table.to_csv("predictions.csv", index=False)
    names = {"old": old, "new": new, "test": loans.TABLES["test"], "predictions": table}
    names |= {"p_a": table["linear"], "p_b": table["bayes"], "p_c": table["forest"]}
    result = run_examples("docs/tasks/compare-models.md", names | {"y": table["approved"]})[
        "result"
    ]
    assert result.summary["ambiguity"] == dv.load("seeds").summary["ambiguity"] > 0
    assert len(dv.load("versions").changes) == 1 + 2 + 3 + 6


def test_the_page_on_replacing():
    train = loans.TABLES["train"]
    old, new = (
        LogisticRegression().fit(rows[loans.NUMBERS], rows["approved"])
        for rows in (train[:330], train)
    )
    skops.io.dump(old, "old.skops")
    skops.io.dump(new, "new.skops")
    write_tables()
    named = run_examples("docs/tasks/replace-a-model.md", {"old": old, "new": new, **loans.TABLES})
    assert named["update"]["changed"] == dv.load("update").summary["update"]["changed"] > 0
