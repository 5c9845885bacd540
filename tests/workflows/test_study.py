"""The data is bound once, and each verb gives what its function gives."""

import keras
import numpy as np
import pandas as pd
import pytest

import diverse_tf as dv
from diverse_tf.data.splits import Split
from tests import loans
from tests.cli.test_commands import diverse
from tests.loans import NUMBERS, ROLES, SETTINGS, TABLES

pytestmark = [
    pytest.mark.usefixtures("undrawn"),
    pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning"),
]


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr("diverse_tf.improving.search._EFFORTS", {np.inf: (10, 128)})


def test_a_verb_is_a_study_and_one_call(lender, loans):
    study = dv.Study(lender, **TABLES, **ROLES, epsilon=SETTINGS["epsilon"])
    own = {name: value for name, value in SETTINGS.items() if name != "epsilon"}
    pd.testing.assert_frame_equal(study.audit(**own).samples, loans.samples)
    assert study.audit(**own, epsilon=0.5, rank_features=False).summary["epsilon"] == 0.5
    with pytest.raises(dv.DiverseError, match="Unknown option 'target'"):
        study.audit(target="approved")


def test_a_review_encodes_and_hashes_each_split_once(monkeypatch):
    encoded, hashed, sha256 = [], [], Split.sha256.func
    monkeypatch.setattr(Split.sha256, "func", lambda own: hashed.append(len(own)) or sha256(own))

    def encode(table):
        encoded.append(table.index.equals(TABLES["train"].index))
        return table[NUMBERS].to_numpy()

    options = {"preprocess": encode, "features": NUMBERS, "groups": "sex", "candidates": 2}
    assert len(loans.small_review(**options, rank_features=False).steps) == 4
    assert sum(encoded) == 1 and hashed == [400, 300, 400]


def test_each_result_has_its_own_caveats():
    study = dv.Study(loans.compiled_lender(), TABLES["train"], None, TABLES["test"], **ROLES)
    quick = {"method": "rays", "candidates": 2, "guards": "auto", "rank_features": False}
    audits = [
        study.audit(**quick),
        study.forecast(retrainings=4, compile="graph"),
        study.audit(**quick),
    ]
    assert [*map(loans.codes, audits)] == [["held_out_val"], [], ["held_out_val"]]
    assert [own.summary["rows"]["train"] for own in audits] == [360, 400, 360]


def test_a_model_that_was_trained_further_is_not_forecast():
    model = keras.models.clone_model(loans.compiled_lender())
    model.compile("adam", "binary_crossentropy")
    study = dv.Study(model, **TABLES, **ROLES)
    model.fit(*loans.arrays("train"), verbose=0)
    with pytest.raises(dv.DiverseError, match="changed since this Study"):
        study.forecast()


def test_it_flips_new_rows_under_their_ids(lender):
    scaled = {name: table.assign(**2 * table[NUMBERS]) for name, table in TABLES.items()}
    row = int(np.abs(lender(loans.arrays("test")[0]) - 0.5).argmin())
    flips = dv.Study(lender, **scaled, **ROLES, divide_by=2).flip(scaled["test"].iloc[[row], ::-1])
    assert flips.table[["id", "flipped"]].iloc[0].tolist() == [TABLES["test"]["id"].iloc[row], True]
    x = loans.arrays("test")[0][[row]]
    assert (flips.export(0)(x)[0, 0] > 0.5) != (lender(x)[0, 0] > 0.5)


def test_previous_predictions_are_not_matched_to_a_data_set_that_was_not_checked(lender):
    splits = {name: loans.arrays(name) for name in TABLES}
    study = dv.Study(lender, **splits | {"train": iter([splits["train"]])})
    with pytest.raises(dv.DiverseError, match=r"Pass previous= to dv\.Study"):
        study.improve(goal="churn", previous={name: y for name, (_, y) in splits.items()})


def test_load_opens_a_better_model_and_a_sweep(lender, tmp_path, monkeypatch):
    monkeypatch.setattr("diverse_tf.improving.search._EFFORTS", {np.inf: (60, 256)})
    roles = {"target": "approved", "features": NUMBERS, "groups": "income", "bins": {"income": [0]}}
    study, x = dv.Study(lender, **TABLES, **roles, epsilon=0.1, guards=None), loans.arrays("val")[0]
    better = study.improve(goal="selection_gap", out=tmp_path / "better")
    monkeypatch.setattr("diverse_tf.improving.search.Improving.run", None)
    (tmp_path / "better/table.csv").unlink()
    for again in (
        dv.load(tmp_path / "better"),
        study.improve(goal="selection_gap", out=tmp_path / "better"),
    ):
        assert repr(again) == repr(better) and again.found
        np.testing.assert_array_equal(again.model(x), better.model(x))
    assert (tmp_path / "better/table.csv").exists()
    table = study.sweep(method="rays", seed=[0, 1], candidates=2, out=tmp_path / "sweep")
    pd.testing.assert_frame_equal(dv.load(tmp_path / "sweep"), table)
    for name in ("better", "sweep"):
        done = diverse("report", tmp_path / name)
        assert done.exit_code == 2 and "this command needs a run" in done.stderr


def test_polars_frames_give_what_pandas_gives(lender, loans):
    pl = pytest.importorskip("polars")
    frames = {name: pl.DataFrame(table.to_dict("list")) for name, table in TABLES.items()}
    frames["val"] = frames["val"].with_columns(pl.col("sex").cast(pl.Categorical)).lazy()
    result = dv.audit(lender, **frames, **ROLES, **SETTINGS)
    for name in ("samples", "groups", "features"):
        pd.testing.assert_frame_equal(getattr(result, name), getattr(loans, name))
    pd.testing.assert_frame_equal(result.score(frames["test"]), loans.score(TABLES["test"]))
    test, keys = frames["test"], pl.Series("key", [2**53 + 1, None, *range(398)])
    pairs = [(own[NUMBERS], own["approved"]) for own in (frames["train"], test)]
    apart = dv.audit(
        lender, pairs[0], None, pairs[1], ids=keys, groups=test["sex", "region"], candidates=2
    )
    assert apart.samples["key"][:3].tolist() == [str(2**53 + 1), "", "0"]
    assert apart.samples["region"].tolist() == test["region"].to_list()
