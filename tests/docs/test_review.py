from pathlib import Path

import numpy as np
import pytest
import skops.io
from sklearn.linear_model import LogisticRegression

from tests import loans
from tests.docs.examples import run_examples
from tests.retraining.test_refit import forest


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
def test_the_readme_and_the_page_on_reviews(monkeypatch):
    monkeypatch.setattr("diverse_tf.improving.search._EFFORTS", {np.inf: (10, 128)})
    monkeypatch.setattr("diverse_tf.workflows.review_time.Search.candidates", 4)
    (lender := loans.compiled_lender()).save("model.keras")
    tables = {name: table.drop(columns="region") for name, table in loans.TABLES.items()}
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    (table := tables["train"]).to_csv("table.csv", index=False)
    model = LogisticRegression().fit(table[loans.NUMBERS], table["approved"])
    skops.io.dump(model, "model.skops")
    own = {"model": model, "table": table, "network": lender, "build_and_fit": forest, **tables}
    result = run_examples("README.md", own)["result"]
    assert (len(result.features), len(result.steps)) == (3, 4) and Path("review.html").exists()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Path("tracked").resolve().as_uri())
    for name in ("MLFLOW_ALLOW_FILE_STORE", "MLFLOW_DISABLE_TELEMETRY"):
        monkeypatch.setenv(name, "true")
    named = run_examples("docs/tasks/review.md", {})
    logged = named["mlflow"].last_active_run().data.metrics["expected_churn"]
    assert len(named["result"].steps) == 4 and logged == named["result"].summary["expected_churn"]
    (new := tables["test"].drop(columns="approved")).to_csv("new.csv", index=False)
    assert run_examples("docs/tasks/explain-a-decision.md", {"new": new})["told"].data["change"][
        "values"
    ]
