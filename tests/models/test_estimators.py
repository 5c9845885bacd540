import pickle
import subprocess
import sys
from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import skops.io
import xgboost
from scipy import sparse
from scipy.stats import loguniform
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import RandomizedSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import diverse_tf as dv
from tests.cli.test_commands import diverse
from tests.estimators import (
    COLUMNS,
    FULL,
    KINDS,
    WITH_KNOBS,
    WITHOUT_KNOBS,
    cat,
    data_of,
    encoded,
    extreme,
    fitted,
    light,
    own_predictions,
)
from tests.loans import NUMBERS, codes

pytestmark = [
    pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning"),
    pytest.mark.usefixtures("undrawn"),
]

QUICK = {"candidates": 4, "epsilon": 0.05, "rank_features": False, "method": "rays"}
TRAIN, VAL, TEST = FULL.values()
BINARY = {**FULL, "target": "is_approved"}


def rows_of(kind):
    return KINDS[kind][0]["test"][COLUMNS]


@pytest.mark.parametrize("kind", WITH_KNOBS)
def test_a_member_is_a_plain_model_that_predicts_what_was_measured(kind, tmp_path):
    model, x = fitted(kind), rows_of(kind)
    before = own_predictions(model, x)
    result = dv.audit(model, **data_of(kind), **QUICK, out=tmp_path)
    found = result.rashomon_set
    np.testing.assert_allclose(found.reference, before, rtol=1e-5, atol=1e-5)
    for own in (result, dv.load(tmp_path)):
        member = own.export(1)
        assert type(member) is type(model)
        np.testing.assert_allclose(own_predictions(member, x), found.predictions[1], 1e-4, 1e-5)
        spread = "disagreement" if found.task.decides else "prediction_range"
        np.testing.assert_allclose(
            own.score(KINDS[kind][0]["test"])[spread], result.samples[spread], 1e-3, 1e-5
        )
    assert not np.allclose(found.predictions[1], before, 1e-3, 1e-3)
    np.testing.assert_array_equal(own_predictions(model, x), before)
    if hasattr(model, "predict_proba"):
        decided = model.classes_[found.decide(found.predictions[1])]
        np.testing.assert_array_equal(np.ravel(member.predict(x)), decided)


@pytest.mark.parametrize("kind", [own for own in KINDS if own != "xgboost booster"])
def test_a_forecast_refits_the_whole_model_for_new_rows(kind):
    result, x = dv.forecast(fitted(kind), **data_of(kind), retrainings=4), rows_of(kind)
    runs = [result.export(number) for number in range(4)]
    assert result.summary["forecast"]["new_rows"] == 0.1 and type(runs[0]) is type(fitted(kind))
    if kind.endswith("booster") or not result.rashomon_set.task.decides:
        np.testing.assert_allclose(
            result.rashomon_set.predictions[2], own_predictions(runs[2], x), 1e-5
        )
    else:
        churn = np.mean([run.predict(x) != fitted(kind).predict(x) for run in runs])
        assert 0 < churn == pytest.approx(result.summary["expected_churn"])


@pytest.mark.parametrize(
    "make",
    [
        lambda signs: light(monotone_constraints=signs),
        lambda signs: extreme(monotone_constraints=tuple(signs)),
        lambda signs: cat(monotone_constraints=signs),
        lambda signs: extreme(monotone_constraints=tuple(signs), n_estimators=20, base_score=0.5),
    ],
)
def test_members_keep_monotone_constraints(make):
    model = make([1, -1, 0]).fit(TRAIN[NUMBERS], TRAIN["is_approved"])
    if getattr(model, "base_score", None):  # a file does not keep them
        booster, model = model.get_booster().save_raw(), xgboost.XGBClassifier()
        model.load_model(booster)
    result = dv.audit(model, **BINARY, **QUICK | {"epsilon": 0.3})
    for member in map(result.export, range(4)):
        for name, sign in {"income": 1, "debt": -1}.items():
            grid = pd.concat(
                TEST[NUMBERS][:30].assign(**{name: at}) for at in np.arange(-3, 3, 0.2)
            )
            chances = member.predict_proba(grid)[:, 1].reshape(-1, 30)
            assert (sign * np.diff(chances, axis=0)).min() > -1e-6
    assert result.summary["vpr"] > 0.02


def test_positive_coefficients_and_a_missing_intercept_stay_so():
    model = LinearRegression(positive=True, fit_intercept=False).fit(
        TRAIN[NUMBERS], TRAIN["amount"]
    )
    result = dv.audit(model, **FULL, target="amount", **QUICK | {"epsilon": 5})
    members = [*map(result.export, range(4))]
    assert min(m.coef_.min() for m in members) >= 0 == max(abs(m.intercept_) for m in members)


WATCHED = {"eval_set": [(VAL[NUMBERS], VAL["is_approved"])]}


@pytest.mark.filterwarnings("ignore:.*eval_set")
@pytest.mark.parametrize(
    ("model", "fitting", "rounds"),
    [
        (
            light(n_estimators=300, learning_rate=0.3),
            {"callbacks": [lightgbm.early_stopping(4, verbose=False)], "eval_metric": "auc"},
            lambda model: model.best_iteration_,
        ),
        (
            extreme(n_estimators=300, early_stopping_rounds=4),
            {"verbose": False},
            lambda model: model.best_iteration,
        ),
        (cat(iterations=300), {"early_stopping_rounds": 4}, lambda model: model.tree_count_),
    ],
)
def test_early_stopping_is_followed_or_refused_by_name(model, fitting, rounds):
    model.fit(TRAIN[NUMBERS], TRAIN["is_approved"], **WATCHED, **fitting)
    result = dv.forecast(model, **BINARY, retrainings=4)
    counts = {rounds(result.export(number)) for number in range(4)}
    assert len(counts) > 1 and max(counts) < 100
    assert dv.audit(model, **BINARY, **QUICK).summary["source"] == "search"
    with pytest.raises(dv.DiverseError, match=r"stopped early, on rows that were not given.*refit"):
        dv.forecast(model, **BINARY | {"val": None})


def test_sample_weights_are_followed_and_a_model_that_had_untold_ones_is_refused():
    tables = {
        name: table.assign(weight=1 + 7 * table["is_approved"]) for name, table in FULL.items()
    }
    model = encoded(LogisticRegression())
    model.fit(
        TRAIN[COLUMNS],
        TRAIN["is_approved"],
        logisticregression__sample_weight=tables["train"]["weight"],
    )
    options = {**tables, "target": "is_approved", "retrainings": 4}
    assert dv.forecast(model, **options, weights="weight").summary["expected_churn"] < 0.05
    with pytest.raises(dv.DiverseError, match=r"did not reproduce.*--weights"):
        dv.forecast(model, **options)
    (balanced := encoded(LogisticRegression(class_weight={0: 1, 1: 8}))).fit(
        TRAIN[COLUMNS], TRAIN["is_approved"]
    )
    assert (
        dv.forecast(balanced, **options, class_weight={0: 1, 1: 8}).summary["expected_churn"] < 0.05
    )


def test_what_cannot_be_refitted_is_handed_to_refit():
    freeze = pytest.importorskip("sklearn.frozen").FrozenEstimator
    frozen = CalibratedClassifierCV(freeze(fitted("logistic"))).fit(VAL[COLUMNS], VAL["approved"])
    for model, data, cause in [
        (fitted("xgboost booster"), data_of("xgboost booster"), "does not keep how it was trained"),
        (frozen, data_of("logistic"), "fitted to different rows"),
    ]:
        with pytest.raises(dv.DiverseError, match=f"{cause}.*refit="):
            dv.forecast(model, **data)
        assert dv.audit(model, **data, **QUICK).summary["members"]
    with pytest.raises(dv.DiverseError, match=r"same model under 3 different seeds.*--new-rows"):
        dv.forecast(fitted("lightgbm"), **data_of("lightgbm"), resample=False)


def test_a_refit_may_choose_columns_that_the_model_left_out():
    noise = np.random.default_rng(0).normal(size=(1100, 4))
    tables = {
        k: t.assign(**{f"noise_{at}": noise[t.index, at] for at in range(4)})
        for k, t in FULL.items()
    }
    columns = ["income", *(f"noise_{at}" for at in range(4))]
    model = make_pipeline(SelectKBest(k=2), LogisticRegression())
    model.fit(tables["train"][columns], TRAIN["approved"])
    result = dv.forecast(model, **tables, target="approved", retrainings=6, resample=True)
    runs = [*map(result.export, range(6))]
    assert len({tuple(run[0].get_support()) for run in runs}) > 1
    own = [run.predict_proba(tables["test"][columns]) for run in runs]
    np.testing.assert_allclose(result.rashomon_set.predictions, own, atol=1e-6)


def test_a_column_that_a_pipeline_drops_is_not_stored(tmp_path):
    tables = {k: t.assign(name=[f"secret {n}" for n in t.index]) for k, t in FULL.items()}
    tables = {k: t.assign(town=t["name"].astype("category")) for k, t in tables.items()}
    model = encoded(LogisticRegression()).fit(
        tables["train"][[*COLUMNS, "name", "town"]], TRAIN["approved"]
    )
    dv.audit(model, **tables, target="approved", **QUICK, out=tmp_path)
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.iterdir())
    assert dv.load(tmp_path).flip([3]).export(3).predict(tables["test"][3:4]) != model.predict(
        tables["test"][3:4]
    )


@pytest.mark.parametrize("kind", ["lightgbm", "tuned", *WITHOUT_KNOBS])
def test_the_whole_review(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("diverse_tf.improving.search._EFFORTS", {np.inf: (10, 128)})
    options = {"candidates": 6, "retrainings": 6, "epsilon": 0.05, "goals": "selection_gap"}
    result = dv.review(fitted(kind), **data_of(kind), **options, out=tmp_path)
    found, x, is_searched = result.rashomon_set, rows_of(kind), kind in WITH_KNOBS
    assert (
        list(result.steps) == ["forecast", "selection_gap"]
        and result.features["feature"][0] == "income"
    )
    assert (result.summary["source"] == "search") == is_searched
    assert 0 < len(found.retrainings) < len(found)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert ("your model fitted again" in page) != is_searched
    assert ("only_margins" in codes(result)) == (kind == "svm")
    loaded = dv.load(tmp_path)
    changed = [loaded.export(k).predict(x) != fitted(kind).predict(x) for k in range(len(found))]
    assert result.summary["ambiguity"] == pytest.approx(np.any(changed, axis=0).mean())
    scores = loaded.score(KINDS[kind][0]["test"])
    np.testing.assert_allclose(scores["disagreement"], np.mean(changed, axis=0))
    assert "00712" in str(loaded.explain("00712"))


def test_an_audit_of_a_forest_counts_its_refits():
    result = dv.audit(fitted("forest"), **data_of("forest"), **QUICK)
    assert (result.summary["source"], result.summary["candidates"]) == ("refits", 4)
    assert result.export(0)[0].named_transformers_["standardscaler"].n_samples_seen_ == 380
    with pytest.raises(dv.DiverseError, match="cannot vary this RandomForestClassifier"):
        dv.flip(fitted("forest"), TEST[:2], TRAIN, VAL, target="approved")


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, pl.from_dict, np.ndarray.tolist])
def test_arrays_sparse_rows_and_polars(form, tmp_path):
    def x(table):
        own = table[NUMBERS].where(table[NUMBERS].abs() > 0.5, 0)
        return form(own.to_dict("list") if form is pl.from_dict else own.to_numpy())

    splits = {name: (x(table), table["is_approved"].to_numpy()) for name, table in FULL.items()}
    # To XGBoost, a sparse row's zeros are missing values.
    model = (extreme() if form is sparse.csr_matrix else LogisticRegression()).fit(*splits["train"])
    result = dv.review(model, **splits, candidates=2, retrainings=4, epsilon=0.05, out=tmp_path)
    chances = dv.load(tmp_path).export(0).predict_proba(x(TEST))
    np.testing.assert_allclose(chances, result.rashomon_set.predictions[0], atol=1e-5)
    np.testing.assert_allclose(
        dv.load(tmp_path).score(x(TEST))["vpr"], result.samples["vpr"], atol=1e-5
    )


def test_classes_that_are_encoded_differently_are_matched_or_named(tmp_path):
    named, numbered = fitted("lightgbm"), fitted("xgboost")
    test, x = KINDS["lightgbm"][0]["test"], rows_of("lightgbm")
    options = {"target": "approved", "rank_features": False}
    result = dv.compare({"a": numbered, "b": named}, test, **options, out=tmp_path)
    changed = (named.predict(x) == "yes") != numbered.predict(x)
    assert result.summary["changes"]["changed"] == changed.sum() > 0
    assert (dv.load(tmp_path).score(test)["disagreement"] > 0).tolist() == changed.tolist()
    other = clone(named).fit(x, test["approved"].map({"yes": "good", "no": "bad"}))
    with pytest.raises(
        dv.DiverseError, match=r"'a' has the classes 'no', 'yes', and 'b' has 'bad'"
    ):
        dv.compare({"a": named, "b": other}, test, **options)


def written(kind):
    for name, table in KINDS[kind][0].items():
        table.to_csv(f"{name}.csv", index=False)
    return f"--train train.csv --val val.csv --test test.csv --target {KINDS[kind][1]} --id id"


@pytest.mark.parametrize(
    ("kind", "file", "write", "read"),
    [
        (
            "lightgbm booster",
            "m.txt",
            lightgbm.Booster.save_model,
            lambda f: lightgbm.Booster(model_file=f),
        ),
        (
            "xgboost booster",
            "m.json",
            xgboost.Booster.save_model,
            lambda f: xgboost.Booster(model_file=f),
        ),
        (
            "catboost",
            "m.cbm",
            catboost.CatBoost.save_model,
            lambda f: catboost.CatBoostClassifier().load_model(f),
        ),
        (
            "calibrated",
            "m.skops",
            skops.io.dump,
            lambda f: skops.io.load(f, skops.io.get_untrusted_types(file=f)),
        ),
    ],
)
def test_the_command_gives_the_same_from_each_librarys_file(
    kind, file, write, read, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write(fitted(kind), file)
    flags = f"{written(kind)} --candidates 4 --epsilon 0.05 --retrainings 4 --guards none"
    flags += " --no-rank-features"
    for line in (f"review {file} {flags} --out run", f"export run --member 1 --out new_{file}"):
        done = diverse(*line.split())
        assert done.exit_code == 0, done.output
    found = (result := dv.load("run")).rashomon_set
    assert ("forecast" in result.steps) == (kind != "xgboost booster")
    for model, ours in (
        (fitted(kind), found.reference),
        (read(f"new_{file}"), found.predictions[1]),
    ):
        np.testing.assert_allclose(own_predictions(model, rows_of(kind)), ours, atol=1e-5)


def test_no_file_runs_code_unless_that_is_allowed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = f"{written('logistic')} --out run".split()
    Path("m.pkl").write_bytes(pickle.dumps(fitted("logistic")))
    skops.io.dump(make_pipeline(FunctionTransformer(print), fitted("logistic")), "m.skops")
    Path("m.txt").write_text("tree\nversion=v4\n")
    for file, cause in [
        ("m.pkl", "is a pickle"),
        ("m.skops", "refers to 'builtins.print'"),
        ("m.txt", "no whole lightgbm model"),
    ]:
        done = diverse("audit", file, *flags)
        assert done.exit_code == 2 and cause in done.output


def test_a_model_that_no_file_can_hold_is_passed_in_again(tmp_path):
    model = make_pipeline(FunctionTransformer(lambda x: 2 * x), LogisticRegression())
    model.fit(TRAIN[NUMBERS], TRAIN["is_approved"])
    with pytest.warns(dv.DiverseWarning, match=r"<lambda>.*model=model"):
        result = dv.audit(model, **BINARY, **QUICK, out=tmp_path)
    assert not list(tmp_path.glob("*.skops"))
    np.testing.assert_array_equal(
        dv.load(tmp_path, model=model).export(0)[1].coef_, result.export(0)[1].coef_
    )


MODELS = """
import pandas as pd, sys
from sklearn.linear_model import LogisticRegression
train = pd.read_csv("train.csv")
model = LogisticRegression().fit(train[["income", "debt"]], train["approved"])
"""
RUN = """
import sys
from diverse_tf.cli import main
for line in sys.argv[1:]:
    main(line.split(), standalone_mode=False)
assert not {"keras", "tensorflow", "torch", "lightgbm", "xgboost", "catboost"} & sys.modules.keys()
"""


@pytest.mark.slow
def test_no_other_library_is_imported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models.py").write_text(MODELS)
    review = (
        f"review models.py:model {written('logistic')} --group sex --candidates 4 --retrainings 4"
    )
    lines = review, "score model-review test.csv", "explain model-review --row 3"
    subprocess.run([sys.executable, "-c", RUN, *lines], check=True, capture_output=True)
    assert Path("test-scores.csv").exists()


def test_text_is_read_as_categories_even_where_a_few_rows_have_none():
    tables = {
        k: t.assign(job=t["job"].astype(object).where(t["debt"] > 1)) for k, t in FULL.items()
    }
    x = tables["train"][COLUMNS].astype({"job": "category"})
    model = extreme().fit(x, TRAIN["is_approved"])
    result = dv.audit(model, **tables, target="is_approved", **QUICK)
    assert len(result.score(tables["test"][tables["test"]["job"].isna()][:1])) == 1


def test_the_run_of_a_random_search_opens_in_safe_mode(tmp_path):
    model = RandomizedSearchCV(LogisticRegression(), {"C": loguniform(0.1, 1)}, n_iter=2, cv=2)
    result = dv.audit(
        model.fit(TRAIN[NUMBERS], TRAIN["is_approved"]), **BINARY, **QUICK, out=tmp_path
    )
    np.testing.assert_allclose(
        dv.load(tmp_path).score(TEST)["vpr"], result.samples["vpr"], atol=1e-6
    )
    assert hasattr(model.param_distributions["C"], "rvs")


@pytest.mark.parametrize("make", [light, lambda: encoded(LogisticRegression())])
def test_codes_that_a_model_learnt_as_text_are_read_so_from_a_file(make, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tables = {
        k: t.assign(job=t["grade"].map("00{}".format).astype("category")) for k, t in FULL.items()
    }
    skops.io.dump(model := make().fit(tables["train"][COLUMNS], TRAIN["approved"]), "m.skops")
    pd.concat(t.assign(part=k) for k, t in tables.items()).to_csv("d.csv", index=False)
    flags = "--split part --target approved --method rays --candidates 2 --out run"
    assert diverse("audit", "m.skops", "d.csv", *flags.split()).exit_code == 0
    own = model.predict_proba(tables["test"][COLUMNS])
    np.testing.assert_allclose(dv.load("run").rashomon_set.reference, own, atol=1e-6)
