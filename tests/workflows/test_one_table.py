"""A model that comes with only the rows that it was fitted to."""

import keras
import numpy as np
import pandas as pd
import pytest
import skops.io
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import diverse_tf as dv
from diverse_tf.models.retrainer import Training
from diverse_tf.models.row_draws import RowDraw
from diverse_tf.retraining.cross_fitting import CrossFitting
from tests.cli.test_commands import diverse
from tests.retraining.test_new_rows import table

pytestmark = [
    pytest.mark.usefixtures("undrawn"),
    pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning"),
]

FEATURES = [*"abcd"]
TABLE = table(400, 0).assign(sex=["F", "M"] * 200)
UNSEEN = table(3000, 1)


def fitted(model, rows=TABLE):
    return model.fit(rows[FEATURES], rows["y"])


def forecast(model, rows=TABLE, **options):
    return dv.forecast(model, rows, target="y", progress=False, **{"retrainings": 8} | options)


@given(st.integers(0, 99), st.booleans(), st.booleans())
def test_folds_part_the_rows_and_no_refit_sees_its_own(seed, by_cluster, resample):
    rng = np.random.default_rng(seed)
    clusters = rng.integers(60, size=200) if by_cluster else None
    draw = RowDraw(200, clusters, rng.integers(2, size=200))
    folds = draw.folds(5, seed)
    assert sorted(np.concatenate([fold.rows for fold in folds])) == [*range(200)]
    training = Training(seed, resample, 0 if resample else 0.1)
    for fold in folds:
        for each in (
            training,
            training.on_the_same_rows(),
            training._replace(within=(training, 9)),
        ):
            drawn = draw.rows(each._replace(fold=fold), 3)
            units = np.arange(200) if clusters is None else clusters
            assert not np.isin(units[drawn], units[fold.rows]).any()


def test_the_figures_are_those_of_a_plain_cross_validation():
    model = fitted(KNeighborsClassifier(3))
    result = forecast(model)
    x, y = TABLE[FEATURES], TABLE["y"].to_numpy()
    draw = RowDraw(len(y), None, y)
    before = np.zeros(len(y))
    after = np.zeros((4, len(y)))
    for position, fold in enumerate(draw.folds(5, 0)):
        others = np.setdiff1d(np.arange(len(y)), fold.rows)
        before[fold.rows] = clone(model).fit(x.iloc[others], y[others]).predict(x.iloc[fold.rows])
        for run in range(4):
            rows = draw.rows(Training(0, new_rows=0.1, fold=fold), 100_000 + 5 * run + position)
            refit = clone(model).fit(x.iloc[rows], y[rows])
            after[run, fold.rows] = refit.predict(x.iloc[fold.rows])
    assert result.summary["expected_churn"] == pytest.approx(np.mean(after != before))
    assert result.summary["reference_accuracy"]["test"] == pytest.approx(np.mean(before == y))
    assert "5-fold cross-validation" in result.summary["verdict"]


def test_a_model_that_has_memorised_its_rows_is_judged_as_on_unseen_ones():
    model = fitted(RandomForestClassifier(15, random_state=0))
    accuracy = forecast(model, retrainings=4).summary["reference_accuracy"]
    assert accuracy["train"] > 0.97
    assert accuracy["test"] == pytest.approx(model.score(UNSEEN[FEATURES], UNSEEN["y"]), abs=0.06)


@pytest.mark.parametrize("ids", [True, False], ids=["by their ids", "as copies"])
def test_repeated_rows_stay_in_one_fold(ids):
    repeated = pd.concat([TABLE[:150].reset_index(names="id")] * 3, ignore_index=True)
    model = fitted(KNeighborsClassifier(1), repeated)
    summary = forecast(model, repeated, retrainings=4, ids="id" if ids else None).summary
    assert summary["reference_accuracy"]["test"] < 0.8


def test_a_review_gives_each_row_the_models_own_figures_and_opens_again(tmp_path):
    model = fitted(LogisticRegression())
    options = {"target": "y", "groups": "sex", "retrainings": 8, "out": tmp_path, "progress": False}
    result = dv.review(model, TABLE, **options)
    scores = model.predict_proba(TABLE[FEATURES])[:, 1]
    assert not result.summary["caveats"]
    assert result.summary["expected_churn"] == result.steps["forecast"].summary["expected_churn"]
    assert {*result.summary["review"]["skipped"]} == {"search", "ranking"}
    assert "5-fold cross-validation" in (tmp_path / "report.html").read_text()
    assert not (tmp_path / "own_rows" / "report.html").exists()
    np.testing.assert_allclose(pd.read_csv(tmp_path / "samples.csv")["score"], scores, atol=1e-6)
    result.save(tmp_path / "copy")
    for each in (result, dv.load(tmp_path / "copy"), dv.review(model, TABLE, **options)):
        np.testing.assert_allclose(each.samples["score"], scores, atol=1e-6)
        np.testing.assert_allclose(each.score(TABLE[:3])["score"], scores[:3], atol=1e-6)
        assert f"{scores[7]:.3f}" in str(each.explain(row=7))
        dots = each.plot("mape").lines[0].get_xdata()
        np.testing.assert_allclose(np.sort(dots), np.sort(scores), atol=1e-6)
        assert isinstance(each.export(0), LogisticRegression)
        with pytest.raises(dv.DiverseError, match="cross-validated figures, and no models"):
            each.steps["forecast"].score(TABLE[:3])


@pytest.mark.parametrize("stop", [3, 6, 9])
def test_an_interrupted_review_resumes_to_the_same_figures(tmp_path, monkeypatch, stop):
    model = fitted(LogisticRegression())
    options = {"target": "y", "retrainings": 4, "progress": False}
    whole = dv.review(model, TABLE, **options)
    add_fold, calls = CrossFitting._add_fold, []

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 2 * stop:
            raise KeyboardInterrupt
        add_fold(*arguments)

    monkeypatch.setattr(CrossFitting, "_add_fold", interrupted)
    with pytest.raises(KeyboardInterrupt):
        dv.review(model, TABLE, out=tmp_path, **options)
    resumed = dv.review(model, TABLE, out=tmp_path, **options)
    assert resumed.summary["verdict"] == whole.summary["verdict"]
    assert resumed.steps["stability"].table.equals(whole.steps["stability"].table)


def test_the_steadier_model_draws_on_all_the_rows():
    model = fitted(RandomForestClassifier(3, random_state=0))
    steadier = dv.improve(model, TABLE, target="y", goal="stability", size=4, new_rows=0)
    assert "by cross-validation" in repr(steadier).replace("\n", " ")
    assert {forest._n_samples for forest in steadier.model.estimators_} == {len(TABLE)}


def test_a_category_that_only_one_fold_has_breaks_no_refit():
    rows = TABLE.assign(job=["rare"] + ["a", "b", "c"] * 133)
    encoder = make_column_transformer((OneHotEncoder(), ["job"]), remainder="passthrough")
    model = make_pipeline(encoder, LogisticRegression()).fit(rows[[*FEATURES, "job"]], rows["y"])
    assert 0 < forecast(model, rows, retrainings=4).summary["expected_churn"] < 0.1


def test_arrays_a_regression_and_the_users_own_training():
    x, y = TABLE[["b", "c"]].to_numpy(), (TABLE["a"] + TABLE["b"]).to_numpy()
    sizes = []

    def refit(train, val, seed):
        assert val is None
        sizes.append(len(train[1]))
        return LinearRegression().fit(*train)

    result = dv.review(
        LinearRegression().fit(x, y), (x, y), refit=refit, new_rows=0.1, groups=TABLE["sex"]
    )
    assert {400, 333, 320, 267} <= {*sizes}
    assert 0 < result.summary["expected_change"] < 0.1
    assert [*result.groups["group"]] == ["F", "M"]


def test_a_network_is_cross_validated_by_the_compiled_trainer():
    x, y = TABLE[FEATURES].to_numpy("float32"), TABLE["y"].to_numpy()
    keras.utils.set_random_seed(0)
    layers = keras.layers.Dense(8, "relu"), keras.layers.Dense(1, "sigmoid")
    model = keras.Sequential([keras.Input((4,)), *layers])
    model.compile(keras.optimizers.Adam(0.03), "binary_crossentropy", steps_per_execution=8)
    model.fit(x, y, batch_size=50, epochs=8, verbose=0)
    summary = dv.forecast(model, (x, y), retrainings=8).summary
    unseen = np.mean((np.ravel(model(UNSEEN[FEATURES].to_numpy())) > 0.5) == UNSEEN["y"])
    assert summary["reference_accuracy"]["test"] == pytest.approx(unseen, abs=0.06)
    assert 0 < summary["expected_churn"] < 0.15


def test_the_command_takes_one_table(tmp_path):
    skops.io.dump(fitted(LogisticRegression()), tmp_path / "model.skops")
    TABLE.to_csv(tmp_path / "rows.csv", index=False)
    flags = "--target", "y", "--retrainings", 4, "--out", tmp_path / "run"
    result = diverse("review", tmp_path / "model.skops", tmp_path / "rows.csv", *flags)
    assert "cross-validation" in result.output


@pytest.mark.parametrize(
    ("verb", "rows", "options", "message"),
    [
        (dv.audit, TABLE, {}, "An audit needs rows that the model was not fitted to"),
        (dv.improve, TABLE, {"goal": "worst_group_error", "groups": "sex"}, "not fitted to"),
        (dv.review, TABLE, {"rank_features": True}, "Ranking the features needs rows"),
        (dv.review, TABLE, {"target": None}, "they need labels"),
        (dv.review, TABLE.assign(part=["Train", "test"] * 200), {}, "column 'part'.*--split"),
        (dv.review, TABLE[:30], {}, "needs 50 rows or more"),
        (dv.review, UNSEEN[:400], {}, "did not reproduce your model.*Is this the table"),
        (dv.forecast, TABLE[:300], {"clusters": np.arange(300) // 6}, "Is this the table"),
    ],
)
def test_what_one_table_cannot_serve_is_refused(verb, rows, options, message):
    with pytest.raises(dv.DiverseError, match=message):
        verb(fitted(LogisticRegression()), rows, **{"target": "y"} | options)
