import json
import re
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.linear_model import LogisticRegression

import diverse_tf as dv
from tests import digits, loans
from tests.data.test_folders import write_digits
from tests.docs.examples import ROOT, run_examples


@pytest.fixture
def names(undrawn):
    """Write the lender and its tables to files, and return them by the names that the pages use."""
    (lender := loans.compiled_lender()).save("model.keras")
    for name, table in loans.TABLES.items():
        table.to_csv(f"{name}.csv", index=False)
    return {"model": lender, **loans.TABLES}


def test_the_page_on_tables(names):
    pd.concat(t.assign(part=name) for name, t in loans.TABLES.items()).to_excel("loans.xlsx")
    Path("steps.py").write_text(f"encode = lambda table: table[{loans.NUMBERS}]")
    names["encode"] = lambda table: table[loans.NUMBERS]
    assert len(run_examples("docs/tasks/tables.md", names)["result"].features) == 3
    assert len(pd.read_csv("scores.csv")) == len(names["test"])


def test_the_page_on_options(names):
    page = (ROOT / "docs/reference/options.md").read_text("utf-8")
    Path("diverse.toml").write_text(*re.findall("```toml(.*?)```", page, re.DOTALL))
    run_examples("docs/reference/options.md", names)
    assert names["quick"].summary["threshold"] == 0.6 and len(names["flips"].table) == 2
    assert dv.load("configured").summary["method"] == "aimed"


def test_the_page_on_equally_good_models(names):
    result = run_examples("docs/reference/equally-good.md", names)["result"]
    assert result.summary["guards"] and dv.load("calls").summary["selection"]


@pytest.mark.usefixtures("undrawn")
def test_the_page_on_reviews_without_validation_rows():
    table = loans.TABLES["train"]
    model = LogisticRegression().fit(table[loans.NUMBERS], table["approved"])
    skops.io.dump(model, "model.skops")
    table.to_csv("table.csv", index=False)
    names = {"model": model, "table": table, "test": loans.TABLES["test"]}
    run_examples("docs/tasks/without-validation-rows.md", names)
    assert names["result"].summary["folds"] == dv.load("review").summary["folds"] == 5
    assert names["later"].summary["validation_folds"] == 5
    assert names["later"].summary["search_on_a_refit"]["members"]


def test_audit_an_image_model(mlp):
    model = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Flatten(), mlp])
    model.save("model.keras")
    names = {"model": model, "scanner": np.resize(["old", "new"], len(digits.TEST[1]))}
    for name, (x, y) in {"train": digits.TRAIN, "val": digits.VAL, "test": digits.TEST}.items():
        names |= {f"x_{name}": (255 * x).astype("uint8").reshape(-1, 8, 8), f"y_{name}": y}
    write_digits(Path("scans"))
    run_examples("docs/tasks/images-and-text.md", names, "Images")
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert '"image":[["data:image/png' in page and 'class="patches"' in page and "film_1" in page


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
def test_audit_a_text_model():
    words = np.random.default_rng(0).choice(["good", "poor", "<b>film", "a", "plot"], (160, 5))
    table = pd.DataFrame({"source": "made up", "text": [" ".join(own) for own in words]})
    table.assign(positive=(words == "good").any(axis=1) * 1).to_csv("sentences.csv", index=False)
    summary = run_examples("docs/tasks/images-and-text.md", {}, "Text")["result"].summary
    assert (summary["sites"], summary["ranking"]) == (2, None)
    [index] = re.findall('application/json">(.*)</script>', Path("run/report.html").read_text())
    quotes = json.loads(index)["columns"]["value 0"][0]
    assert quotes and {*quotes} <= {*table["text"]} and "<b>" not in index


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
def test_audit_transfer_learning(monkeypatch):
    layers = keras.layers.Conv2D(32, 28, 28), keras.layers.Flatten()
    monkeypatch.setattr(keras.applications, "ResNet50V2", lambda **_: keras.Sequential([*layers]))
    for folder in write_digits(Path("xrays"), 100).glob("*/[2-9]"):
        shutil.rmtree(folder)
    result = run_examples("docs/tasks/images-and-text.md", {}, "Transfer learning")["result"]
    assert result.summary["sites"] == 1 and result.samples["file"][0].startswith("0/")
