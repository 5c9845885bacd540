import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from tests import loans
from tests.docs.examples import ROOT, run_examples

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("undrawn")]


@pytest.fixture(autouse=True)
def short_searches(folder, monkeypatch):
    monkeypatch.setattr("diverse_tf.search.cma_es._EVALUATIONS_PER_DIMENSION", 2)


def test_searching(lender):
    lender.save("model.keras")
    arrays = {}
    for split in loans.TABLES:
        arrays[f"x_{split}"], arrays[f"y_{split}"] = loans.arrays(split)
    np.savez("data.npz", **arrays)
    closest_call = np.argmin(abs(lender(arrays["x_test"]) - 0.5))
    given = {
        "model": lender,
        "linear": LogisticRegression().fit(*loans.arrays("train")),
        "x": arrays["x_test"][[closest_call]],
    }
    named = run_examples("docs/tasks/search.md", given | arrays)
    assert named["flips"].table["flipped"].all()
    assert len(named["table"]) == 6
    assert {"ambiguity", "val_ambiguity"} <= set(pd.read_csv("swept/sweep.csv"))
    for name in ("report.html", "member_3.keras", "sensitivity.csv", "flips/flips.csv"):
        assert Path("run", name).is_file()


def test_ranking_features(lender):
    renamed = {"debt": "is_a", "years": "is_b"}
    splits = {
        split: (table[loans.NUMBERS].rename(columns=renamed), loans.arrays(split)[1])
        for split, table in loans.TABLES.items()
    }
    models = dict(zip(("forest", "boost", "net"), loans.fitted_models().values(), strict=True))
    val = loans.TABLES["val"]
    page = (ROOT / "docs/tasks/rank-features.md").read_text("utf-8")
    [shown_file] = re.findall(r"```text\n(.*?)```", page, re.DOTALL)
    Path("importances.csv").write_text(shown_file, encoding="utf-8")
    given = {"model": lender, "x": val[loans.NUMBERS], "y": val["approved"]}
    named = run_examples("docs/tasks/rank-features.md", given | splits | models)
    assert set(named["result"].features["feature"]) == {"income", "city"}
    consensus = pd.read_csv("importances-consensus/consensus.csv")
    assert consensus["feature"].tolist() == ["income", "age", "debt"]
