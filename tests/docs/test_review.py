import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import skops.io
from sklearn.linear_model import LogisticRegression

import diverse_tf as dv
from tests import loans
from tests.cli.test_commands import diverse
from tests.docs.examples import ROOT, run_examples

pytestmark = pytest.mark.usefixtures("undrawn")


@pytest.fixture
def tables(monkeypatch):
    """Write the three splits as files, and keep the searches short."""
    monkeypatch.setattr("diverse_tf.improving.search._EFFORTS", {np.inf: (10, 128)})
    monkeypatch.setattr("diverse_tf.workflows.review_time.Search.candidates", 4)
    tables = {name: table.drop(columns="region") for name, table in loans.TABLES.items()}
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    return tables


@pytest.fixture
def estimator(tables):
    model = LogisticRegression().fit(tables["train"][loans.NUMBERS], tables["train"]["approved"])
    skops.io.dump(model, "model.skops")
    return model


@pytest.mark.slow
def test_the_readme(tables, estimator):
    shutil.copy("train.csv", "table.csv")
    result = run_examples("README.md", {"model": estimator, "table": tables["train"]})["result"]
    assert result.summary["folds"] == 5
    assert Path("review.html").exists() and Path("model-review/report.html").exists()


@pytest.mark.slow
def test_the_tutorial_ends_with_a_model_that_passes(tables, monkeypatch):
    monkeypatch.setattr("diverse_tf.steps.forecast.MOST_UNASKED", 16)
    loans.compiled_lender().save("model.keras")
    run_examples("docs/tutorials/review-your-model.md", {})
    first, second = (dv.load(name).summary for name in ("model-review", "steadier-review"))
    assert (first["review"]["action"], second["review"]["action"]) == ("replace", "release")
    assert first["review"]["recommended"]["file"] == "stability/improved.skops"
    assert diverse("check", "model-review").exit_code == 1


@pytest.mark.slow
def test_review_a_model_and_read_the_report(tables, monkeypatch):
    (lender := loans.compiled_lender()).save("model.keras")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Path("tracked").resolve().as_uri())
    for name in ("MLFLOW_ALLOW_FILE_STORE", "MLFLOW_DISABLE_TELEMETRY"):
        monkeypatch.setenv(name, "true")
    named = run_examples("docs/tasks/review.md", {"model": lender, **tables})
    logged = named["mlflow"].last_active_run().data.metrics["expected_churn"]
    assert len(named["result"].steps) == 4 and logged == named["result"].summary["expected_churn"]
    run_examples("docs/tasks/read-the-page.md", {})
    assert "00712" not in Path("shared.html").read_text("utf-8")


@pytest.mark.usefixtures("estimator")
def test_gate_a_release():
    job = (ROOT / "docs/tasks/gate-a-release.md").read_text("utf-8").partition("```yaml")[2]
    commands = re.findall(r"^ +diverse (.*)", job.replace("\\\n", ""), re.MULTILINE)
    exit_codes = [diverse(*shlex.split(command)).exit_code for command in commands]
    # These few test rows do not meet the default limits, so the job's check fails.
    assert exit_codes == [0, 1, 0]
    assert "<failure" in Path("review.xml").read_text("utf-8")
    assert "00712" not in Path("shared.html").read_text("utf-8")
    shutil.copytree("review", "released/review")
    assert run_examples("docs/tasks/gate-a-release.md", {})["checks"].passed
