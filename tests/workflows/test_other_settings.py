"""Other settings and the user's own recipes, against plain clones and loops."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import diverse_tf as dv
from diverse_tf.improving import race
from diverse_tf.models.estimators import clone_fit, settings
from diverse_tf.models.estimators.recipes import other_settings
from diverse_tf.models.estimators.settings import steadier_settings
from diverse_tf.models.retrainer import Training
from tests.cli.test_commands import diverse

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

COLUMNS = ["a", "b", "c", "d"]


def noisy(rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 4)), columns=COLUMNS)
    table["y"] = (table["a"] + 0.7 * table["b"] + rng.logistic(size=rows) > 0).astype(int)
    return table.assign(sex=rng.choice(["f", "m"], rows))


TRAIN, VAL, TEST = noisy(700, 0), noisy(900, 1), noisy(900, 2)
DATA = {"train": TRAIN, "val": VAL, "test": TEST, "target": "y", "progress": False}
STABILITY = {"goal": "stability", "retrainings": 4, **DATA}


def fitted(estimator):
    return estimator.fit(TRAIN[COLUMNS], TRAIN["y"])


def booster(**settings):
    return lightgbm.LGBMClassifier(n_estimators=60, verbose=-1, n_jobs=1, **settings)


def plain_churn(model):
    """Replace a tenth of the rows by really new ones, and count the decisions that change."""
    before = model.predict(TEST[COLUMNS])
    changed = []
    for seed in range(6):
        rows = pd.concat([TRAIN.sample(630, random_state=seed), noisy(70, 10 + seed)])
        again = clone(model).fit(rows[COLUMNS], rows["y"])
        changed.append(again.predict(TEST[COLUMNS]) != before)
    return np.mean(changed)


@pytest.fixture(scope="module")
def yours():
    return fitted(make_pipeline(StandardScaler(), booster(monotone_constraints=[1, 0, 0, 0])))


@pytest.fixture(scope="module")
def steadier(yours):
    return dv.improve(yours, **STABILITY)


@pytest.fixture(scope="module")
def review(yours, tmp_path_factory):
    folder = tmp_path_factory.mktemp("review")
    options = {"groups": "sex", "favourable": 1, "retrainings": 4, "candidates": 8}
    return dv.review(yours, **DATA, **options, rank_features=False, out=folder), folder


def test_plain_clones_of_the_steadier_model_have_the_reported_churn(yours, steadier):
    [line] = steadier.table.query("split == 'test' and figure == 'stability'").itertuples()
    assert type(steadier.model) is Pipeline
    assert plain_churn(steadier.model) < 0.55 * plain_churn(yours)
    assert line.before == pytest.approx(plain_churn(yours), rel=0.35)
    assert line.after == pytest.approx(plain_churn(steadier.model), rel=0.5)


def test_the_code_gives_the_model_that_is_handed_over(yours, steadier):
    [line] = steadier.trade_off.query("outcome == 'chosen'").itertuples()
    assert line.code in " ".join(str(steadier).split())
    again = eval(line.code, {"clone": clone, "model": yours})
    again.set_params(lgbmclassifier__random_state=steadier.model[-1].random_state)
    scores = steadier.model.predict_proba(TEST[COLUMNS])
    np.testing.assert_allclose(fitted(again).predict_proba(TEST[COLUMNS]), scores)
    assert line.test_loss == pytest.approx(log_loss(TEST["y"], scores), abs=1e-5)
    assert line.test_auc == pytest.approx(roc_auc_score(TEST["y"], scores[:, 1]), abs=1e-4)


def test_it_keeps_monotone_constraints_and_leaves_the_model_alone(yours, steadier):
    rows = TEST[COLUMNS][:50]
    scores = [steadier.model.predict_proba(rows.assign(a=a))[:, 1] for a in np.linspace(-3, 3, 30)]
    assert (np.diff(scores, axis=0) >= 0).all()
    assert yours[-1].num_leaves == 31


def test_poor_entrants_stop_early(steadier):
    tried = steadier.trade_off
    assert tried["refits"].min() == 2
    assert tried.query("outcome == 'chosen'")["refits"].tolist() == [4]


def test_the_test_rows_have_no_say(yours, steadier):
    other = dv.improve(yours, **STABILITY | {"test": noisy(200, 9)})
    assert other.trade_off["outcome"].tolist() == steadier.trade_off["outcome"].tolist()


@pytest.mark.parametrize(
    "estimator",
    [
        XGBClassifier(n_estimators=20, n_jobs=1, eta=0.5),
        CatBoostClassifier(n_estimators=20, verbose=0, allow_writing_files=False, thread_count=1),
        HistGradientBoostingClassifier(max_iter=20),
        RandomForestClassifier(10),
        DecisionTreeClassifier(),
        LogisticRegression(),
        booster(lambda_l2=0.5),
        CalibratedClassifierCV(booster(), cv=2),
        GridSearchCV(booster(), {"num_leaves": [20, 31]}, cv=2),
        make_pipeline(StandardScaler(), GridSearchCV(LogisticRegression(), {"C": [1, 2]}, cv=2)),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_each_family_fits_its_settings_as_the_code_says(estimator, monkeypatch):
    few_trees = [shape._replace(trees=25) for shape in settings._BOOSTINGS]
    monkeypatch.setattr(settings, "_BOOSTINGS", few_trees)
    monkeypatch.setattr(
        settings, "_FORESTS", [shape._replace(trees=12) for shape in settings._FORESTS]
    )
    model = fitted(estimator)
    rows = clone_fit.Labelled(clone_fit.Fitting(TRAIN[COLUMNS], TRAIN["y"].to_numpy(), None))
    tried = list(other_settings(model, Training(0), len(TRAIN)))
    assert len(tried) >= 3
    for fit, words, _ in tried:
        scores = fit(rows, None, 1).predict_proba(TEST[COLUMNS])
        assert words and not np.allclose(scores, model.predict_proba(TEST[COLUMNS]))
    by_hand = eval(tried[-1].code, {"clone": clone, "model": model, "Pipeline": Pipeline})
    changed = {name: by_hand.get_params()[name] for name in fit.settings}
    assert changed == fit.settings
    by_hand.set_params(**dict.fromkeys(clone_fit.seed_settings(by_hand.get_params()), 1))
    if isinstance(model, CatBoostClassifier):
        by_hand.set_params(random_seed=1)
    np.testing.assert_allclose(fitted(by_hand).predict_proba(TEST[COLUMNS]), scores, atol=1e-6)


@pytest.mark.parametrize(
    "estimator", [LinearSVC(C=100), TunedThresholdClassifierCV(DecisionTreeClassifier(), cv=2)]
)
def test_a_model_that_cannot_be_averaged_is_still_raced(estimator):
    model = fitted(clone(estimator).set_params(random_state=0))
    tried = dv.improve(model, **STABILITY).trade_off
    assert len(tried) == 3 and tried["code"].notna().all()


def test_a_native_booster_gets_other_settings_too():
    params = {"objective": "binary", "verbose": -1, "num_threads": 1}
    model = lightgbm.train(params, lightgbm.Dataset(TRAIN[COLUMNS], TRAIN["y"]), 60)
    better = dv.improve(model, **STABILITY)
    [line] = better.trade_off.query("outcome == 'chosen'").itertuples()
    assert type(better.model) is lightgbm.Booster
    assert f"{better.model.params['num_leaves']} leaves" in line.differs
    assert f"{better.model.params['num_iterations']} trees" in line.differs


@pytest.mark.parametrize("seed", range(8))
def test_no_setting_loosens_the_users(seed):
    rng = np.random.default_rng(seed)
    own = {
        "num_leaves": int(rng.integers(2, 40)),
        "lambda_l2": float(rng.uniform(0, 60)),
        "feature_fraction": float(rng.uniform(0.1, 1)),
    }
    for changes in steadier_settings(booster(**own), 10 ** (3 + seed % 2)):
        new = own | {change.parameter: change.value for change in changes}
        assert new["num_leaves"] <= own["num_leaves"]
        assert new["lambda_l2"] >= own["lambda_l2"]
        assert new["feature_fraction"] <= own["feature_fraction"]


def logistic_training(train, val, seed):
    return LogisticRegression().fit(train[COLUMNS], train["y"])


def test_the_users_estimator_and_function_get_the_same_rows():
    alternatives = {"estimator": LogisticRegression(), "function": logistic_training}
    better = dv.improve(fitted(KNeighborsClassifier()), **STABILITY, alternatives=alternatives)
    tried = better.trade_off
    assert tried["differs"][:2].tolist() == [f"your alternative {name!r}" for name in alternatives]
    assert tried["test_stability"][0] == tried["test_stability"][1] > 0
    assert tried["runs"][2:].notna().all() and len(tried) > 2  # the ensembles
    np.testing.assert_allclose(better.model.coef_, fitted(LogisticRegression()).coef_, atol=1e-6)
    assert "your alternative 'estimator'" in " ".join(str(better).split())


@pytest.mark.parametrize(
    ("alternatives", "message"),
    [
        ([LogisticRegression()], "must be a dict"),
        ({"x": LogisticRegression}, "The alternative 'x'"),
        ({"x": LogisticRegression(C=-1)}, "Fitting your alternative 'x' failed"),
    ],
)
def test_a_bad_alternative_is_refused_before_any_work(yours, tmp_path, alternatives, message):
    with pytest.raises(dv.DiverseError, match=message):
        dv.review(yours, **DATA, alternatives=alternatives, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_folder_tells_other_alternatives_apart(tmp_path):
    model = fitted(DecisionTreeClassifier(max_depth=6))
    dv.improve(model, **STABILITY, alternatives={"x": LogisticRegression()}, out=tmp_path)
    dv.improve(model, **STABILITY, alternatives={"x": LogisticRegression()}, out=tmp_path)
    with pytest.raises(dv.DiverseError, match="differs in 'alternatives'"):
        dv.improve(model, **STABILITY, alternatives={"x": LogisticRegression(C=2)}, out=tmp_path)


def test_an_interrupted_race_goes_on_where_it_stopped(tmp_path, monkeypatch):
    model = fitted(DecisionTreeClassifier(max_depth=8))
    whole = dv.improve(model, **STABILITY)
    monkeypatch.setattr("diverse_tf.retraining.store._MOST_SECONDS_AT_RISK", 0)
    with monkeypatch.context() as patch:
        patch.setattr(race.Race, "_leaders", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            dv.improve(model, **STABILITY, out=tmp_path)
    fits = []
    fit = DecisionTreeClassifier.fit
    monkeypatch.setattr(DecisionTreeClassifier, "fit", lambda *args: fits.append(1) or fit(*args))
    resumed = dv.improve(model, **STABILITY, out=tmp_path)
    pd.testing.assert_frame_equal(resumed.trade_off, whole.trade_off)
    # The last round's refits, and the winner on all the rows.
    assert len(fits) == (whole.trade_off["refits"] - 2).sum() + 1
    assert not list(tmp_path.glob("retrained_*"))


@pytest.mark.parametrize("splits", [{}, {"test": TEST}], ids=["one table", "later rows"])
def test_without_validation_rows_it_is_chosen_by_cross_validation(splits):
    model = fitted(DecisionTreeClassifier(max_depth=8))
    options = {"target": "y", "goal": "stability", "retrainings": 4, "progress": False}
    better = dv.improve(model, TRAIN, **splits, **options, alternatives={"x": logistic_training})
    np.testing.assert_allclose(better.model.coef_, fitted(LogisticRegression()).coef_, atol=1e-6)
    on_its_own_rows = model.score(TRAIN[COLUMNS], TRAIN["y"])
    assert better.summary["yours"]["val_accuracy"] < on_its_own_rows - 0.1


def test_the_command_takes_alternatives_from_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRAIN.to_csv("train.csv", index=False)
    (tmp_path / "mine.py").write_text(
        "import pandas as pd\n"
        "from sklearn.linear_model import LogisticRegression\n"
        "from sklearn.tree import DecisionTreeClassifier\n"
        "rows = pd.read_csv('train.csv')\n"
        f"tree = DecisionTreeClassifier(max_depth=8).fit(rows[{COLUMNS}], rows['y'])\n"
        "linear = LogisticRegression()\n"
    )
    flags = "--target y --goal stability --retrainings 4 --alternatives mine.py:linear --out run"
    done = diverse("improve", "mine.py:tree", "train.csv", *flags.split())
    assert done.exit_code == 0, done.output
    assert type(dv.load("run").model) is LogisticRegression


def test_a_review_recommends_the_model_that_mends_its_limits(review):
    result, folder = review
    table = result.alternatives
    [best] = table[table["recommended"]].itertuples()
    assert "expected_churn" in table["fails"][0] and "expected_churn" in best.meets.split(", ")
    assert best.file == result.summary["review"]["recommended"]["file"]
    decisions = result.recommended.predict(TEST[COLUMNS])
    rates = pd.Series(decisions).groupby(TEST["sex"]).mean()
    assert best.accuracy == pytest.approx(np.mean(decisions == TEST["y"]))
    assert best.impact_ratio == pytest.approx(rates.min() / rates.max())
    assert len(table) == 1 + sum(len(step.trade_off) for step in improvements(result))
    first_step = " ".join(str(result).split()).partition("Next: ")[2]
    assert (
        first_step.startswith(f"Ask the model's builder to run this review on the file {best.file}")
        and (folder / best.file).exists()
    )


def improvements(result):
    return [step for step in result.steps.values() if isinstance(step, dv.Improvement)]


def test_a_saved_review_has_the_same_table_and_model(review):
    result, folder = review
    stored = dv.load(folder)
    pd.testing.assert_frame_equal(stored.alternatives, result.alternatives)
    scores = [each.recommended.predict_proba(TEST[COLUMNS]) for each in (stored, result)]
    np.testing.assert_array_equal(*scores)
    assert len(pd.read_csv(folder / "alternatives.csv")) == len(result.alternatives)
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert "We recommend stability/improved.skops" in page and "Each model's accuracy" in page


def test_a_model_that_is_steadiest_already_gets_no_recommendation():
    options = {"retrainings": 4, "candidates": 8, "rank_features": False}
    result = dv.review(fitted(LogisticRegression()), **DATA, **options, max={"expected_churn": 0})
    assert result.recommended is None and not result.alternatives["recommended"].any()
    assert "None of the 3 other models that this review tried" in " ".join(str(result).split())
