"""The saved runs of `kinds.py` open whole."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import diverse_tf as dv
from tests import loans
from tests.runs.kinds import KINDS, TEST, TRAIN, logit

HERE = Path(__file__).with_name("format_4")
NAMES = [kind.__name__ for kind in KINDS]

pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.usefixtures("undrawn")
def test_its_summary_and_tables_are_those_that_it_wrote(name, tmp_path):
    stored = dv.load(HERE / name)
    summary = json.loads((HERE / name / "summary.json").read_bytes())
    assert summary.items() <= stored.summary.items()
    stored.save(tmp_path)
    for path in (HERE / name).glob("*.csv"):
        written = pd.read_csv(path)
        again = pd.read_csv(tmp_path / path.name)[written.columns]
        pd.testing.assert_frame_equal(again, written, atol=1e-4, check_dtype=False)


@pytest.mark.parametrize("name", ["without_val", "update", "two_versions", "exact", "statsmodels"])
def test_its_models_score_the_test_rows_as_they_did(name):
    stored = dv.load(HERE / name, model=logit() if name == "statsmodels" else None)
    columns = ["score", "disagreement"]
    np.testing.assert_allclose(stored.score(TEST)[columns], stored.samples[columns], atol=1e-5)


def test_a_review_of_one_table_keeps_the_model_of_the_whole_table():
    stored = dv.load(HERE / "one_table")
    scores = stored.score(TRAIN)["score"]
    assert stored.summary["folds"] == 5
    assert 0 < np.abs(scores - stored.samples["score"]).mean() < 0.05


def test_an_update_keeps_its_steadier_model():
    steadier = dv.load(HERE / "update").steps["stability"]
    selected = steadier.model.predict(TEST[loans.NUMBERS]).mean()
    assert selected == pytest.approx(steadier.groups["selection_rate_after"][0])
