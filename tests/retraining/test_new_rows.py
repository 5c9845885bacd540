"""Which rows a refit gets, which retraining a forecast means, and how many refits it makes."""

import re
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit, ShuffleSplit, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, TargetEncoder
from sklearn.tree import DecisionTreeClassifier

import diverse_tf as dv
from diverse_tf.models.retrainer import Training
from diverse_tf.models.row_draws import RowDraw
from tests.cli.test_commands import diverse
from tests.released.verbs import DATA, TRAININGS

pytestmark = [
    pytest.mark.usefixtures("undrawn"),
    pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning"),
]


def table(count, seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(count, 4)), columns=[*"abcd"])
    return x.assign(y=(x["a"] - x["b"] + rng.logistic(size=count) > 0) * 1)


def inputs(rows):
    return rows.drop(columns="y")


TRAIN, VAL, TEST = table(400, 0), table(300, 1), table(2000, 2)


def forecast(model, train=TRAIN, val=VAL, test=TEST, **options):
    return dv.forecast(model, train, val, test, target="y", progress=False, **options)


def fitted(model, train=TRAIN):
    return model.fit(inputs(train), train["y"])


@given(st.integers(0, 99), st.floats(0.01, 1), st.booleans(), st.booleans(), st.booleans())
def test_a_draw_keeps_clusters_whole_and_every_class(seed, share, resample, is_careful, by_cluster):
    rng = np.random.default_rng(seed)
    clusters = rng.integers(150, size=400) if by_cluster else None
    classes = np.r_[2, rng.integers(2, size=399)]
    categories = np.r_[rng.integers(3, size=397), 7, 8, 9]
    draw = RowDraw(400, clusters, classes, (categories, rng.normal(size=400)))
    training = Training(seed, resample, 0 if resample else share)
    rows = draw.rows(training, 3, is_careful)
    np.testing.assert_array_equal(rows, draw.rows(training, 3, is_careful))
    times = pd.Series(np.bincount(rows, minlength=400))
    by_unit = times.groupby(np.arange(400) if clusters is None else clusters)
    assert (np.diff(rows) >= 0).all() and (by_unit.nunique() == 1).all() and 0 in rows
    assert not is_careful or {*categories[rows]} == {*categories}
    if not resample:
        left_out = (by_unit.first() == 0).mean()
        assert times.max() == 1 and left_out == pytest.approx(2 * share / (1 + 2 * share), abs=0.01)


@pytest.mark.parametrize("share", [0.1, 0.3])
def test_leaving_rows_out_changes_as_much_as_new_rows_do(share):
    model = fitted(LogisticRegression())
    count = round(share * len(TRAIN))
    real = [
        pd.concat([TRAIN.sample(len(TRAIN) - count, random_state=seed), table(count, 10 + seed)])
        for seed in range(100)
    ]
    x = inputs(TEST)
    truth = np.mean([fitted(clone(model), rows).predict(x) != model.predict(x) for rows in real])
    result = forecast(model, retrainings=100, **{} if share == 0.1 else {"new_rows": share})
    assert result.summary["expected_churn"] == pytest.approx(truth, rel=0.15)


@pytest.mark.parametrize(
    ("options", "words", "examples"),
    [
        ({}, "with 10% new rows", ", with 10% of the past cases"),
        ({"new_rows": 0.025}, "with 2.5% new rows", ", with 2.5% of the past cases"),
        ({"resample": True}, "on a fresh random draw of the rows", " from a new random draw"),
        ({"resample": False}, "on the same rows", " from the same past cases"),
        ({"new_rows": 0}, "on the same rows", " from the same past cases"),
    ],
)
def test_the_first_sentence_says_which_retraining_is_meant(options, words, examples, tmp_path):
    model = fitted(DecisionTreeClassifier(max_features=1, max_depth=5, random_state=0))
    result = forecast(model, retrainings=8, **options)
    for text in (result.summary["verdict"], result.summary["message"], repr(result)):
        assert " ".join(text.split()).startswith(f"Retraining {words} will change")
    sizes = {"retrainings": 8, "goals": [], "out": tmp_path, "progress": False}
    review = dv.review(model, TRAIN, VAL, TEST, target="y", **sizes, **options)
    page, brief = ((tmp_path / name).read_text("utf-8") for name in ("report.html", "summary.md"))
    assert f"Retraining {words} will change" in review.summary["verdict"]
    meaning = f"Retraining means building the model again{examples}"
    assert meaning in page.partition("<nav")[0] and meaning in brief


def test_the_two_kinds_of_retraining_exclude_each_other():
    with pytest.raises(dv.DiverseError, match="Pass one of them"):
        forecast(fitted(LogisticRegression()), new_rows=0.1, resample=True)


def test_a_baseline_of_another_retraining_is_not_comparable():
    model = fitted(LogisticRegression())
    usual, more = (forecast(model, retrainings=4, new_rows=share) for share in (0.1, 0.3))
    assert "new_rows is 0.3 and was 0.1" in repr(more.check(max={"withdrawn": 1}, baseline=usual))


def test_a_network_takes_new_rows_and_by_default_a_new_seed():
    model, recipe = TRAININGS["keras"](400)
    options = {**DATA, **recipe, "retrainings": 8}
    seed, rows = (dv.forecast(model, **options, new_rows=share).summary for share in (None, 0.5))
    assert (seed["forecast"]["new_rows"], rows["forecast"]["new_rows"]) == (None, 0.5)
    assert rows["expected_churn"] > 1.3 * seed["expected_churn"]


@pytest.mark.parametrize("options", [{}, {"resample": True}, {"new_rows": 0.5, "jobs": 2}])
def test_a_refit_does_not_fail_for_a_rare_category(options):
    def with_jobs(rows, *rare):
        jobs = np.resize(np.array(["clerk", "smith"], object), len(rows))
        jobs[: len(rare)] = rare
        return rows.assign(job=jobs)

    train = with_jobs(TRAIN, *"pqrstu")
    encoder = make_column_transformer((OneHotEncoder(), ["job"]), remainder="passthrough")
    model = fitted(make_pipeline(encoder, LogisticRegression()), train)
    result = forecast(model, train, with_jobs(VAL), with_jobs(TEST), retrainings=6, **options)
    assert 0 < result.summary["expected_churn"] < 0.1
    assert len(result.score(inputs(train))) == len(train)


def test_a_refit_does_not_fail_for_a_rare_class():
    train = TRAIN.assign(y=np.r_[[2] * 5, TRAIN["y"][5:]])
    model = fitted(CalibratedClassifierCV(LogisticRegression(), cv=5), train)
    result = forecast(model, train, retrainings=6, new_rows=0.3)
    assert result.rashomon_set.predictions.shape == (6, len(TEST), 3)


def grid(folds):
    return GridSearchCV(DecisionTreeClassifier(random_state=0), {"max_depth": [2, None]}, cv=folds)


def listed_folds():
    return list(StratifiedKFold(3, shuffle=True, random_state=0).split(TRAIN, TRAIN["y"]))


@pytest.mark.parametrize("resample", [True, None])
@pytest.mark.parametrize(
    "folds",
    [
        3,
        StratifiedKFold(3, shuffle=True, random_state=0),
        listed_folds(),
        PredefinedSplit(np.arange(len(TRAIN)) % 3),
    ],
)
def test_no_copy_of_a_row_leaks_across_a_searchs_folds(folds, resample):
    result = forecast(fitted(grid(folds)), retrainings=6, resample=resample)
    # With a leak, the tree that has memorised the rows scores far higher than on new ones.
    deep_scores = [result.export(k).cv_results_["mean_test_score"][1] for k in range(6)]
    assert np.mean(deep_scores) < 0.71


@pytest.mark.filterwarnings("ignore:`TargetEncoder.shuffle`")
def test_a_target_encoder_that_does_not_shuffle_is_retrained():
    encoder = make_column_transformer((TargetEncoder(shuffle=False), [0]), remainder="passthrough")
    model = fitted(make_pipeline(encoder, LogisticRegression()))
    assert forecast(model, retrainings=4).summary["expected_churn"] > 0


def test_no_copy_of_a_row_leaks_into_its_target_encoding():
    def with_postcodes(rows):
        return rows.assign(code=np.random.default_rng(0).integers(150, size=len(rows)).astype(str))

    train, val, test = map(with_postcodes, (TRAIN, VAL, TEST))
    encoder = make_column_transformer((TargetEncoder(), ["code"]), remainder="passthrough")
    model = fitted(make_pipeline(encoder, LogisticRegression()), train)
    result = forecast(model, train, val, test, retrainings=8, resample=True)
    assert np.mean([result.export(k)[-1].coef_[0, 0] for k in range(8)]) < 0.8  # it means nothing


@pytest.mark.parametrize(
    ("model", "options", "name"),
    [
        (grid(ShuffleSplit(2, random_state=0)), {}, "GridSearchCV .* its ShuffleSplit"),
        (HistGradientBoostingClassifier(early_stopping=True), {}, "its early stopping"),
        (grid(StratifiedKFold(shuffle=True)), {"refit": lambda *_: 1 / 0}, "its shuffled folds"),
    ],
)
def test_a_bootstrap_that_would_leak_is_refused_by_name(model, options, name):
    with pytest.raises(dv.DiverseError, match=f"{name}.*new_rows=0.3"):
        forecast(fitted(model), resample=True, **options)


class Slow(LogisticRegression):
    """Its fits seem to take `seconds` each."""

    seconds = 0.0
    elapsed = 0.0

    def fit(self, x, y):
        Slow.elapsed += Slow.seconds
        return super().fit(x, y)


def test_only_explicit_minutes_go_by_the_clock(monkeypatch, capsys):
    def clock():
        return time.perf_counter() + Slow.elapsed

    monkeypatch.setattr("diverse_tf.models.refitting.perf_counter", clock)
    monkeypatch.setattr("diverse_tf.steps.progress.time", SimpleNamespace(perf_counter=clock))
    model = fitted(Slow())

    def review(seconds, **options):
        monkeypatch.setattr(Slow, "seconds", seconds)
        sizes = {"candidates": 4, "goals": [], "rank_features": False}
        result = dv.review(model, TRAIN, VAL, TEST[:300], target="y", **sizes, **options)
        return result.steps["forecast"].summary["members"], result.summary["verdict"]

    idle = review(0)
    assert idle[0] == 32
    capsys.readouterr()
    assert review(60) == idle
    [minutes] = re.findall(r"Expect about (\d+) minutes in all", capsys.readouterr().err)
    assert 32 <= int(minutes) <= 48
    assert review(2, minutes=1)[0] == 4


def test_the_command_takes_new_rows_and_clusters(tmp_path, monkeypatch):
    import skops.io

    monkeypatch.chdir(tmp_path)
    skops.io.dump(fitted(LogisticRegression()), "model.skops")
    for name, rows in {"train": TRAIN, "val": VAL, "test": TEST}.items():
        rows.assign(ward=np.arange(len(rows)) // 4).to_csv(f"{name}.csv", index=False)
    flags = "--train=train.csv", "--val=val.csv", "--test=test.csv", "--target=y", "--out=run"
    done = diverse("forecast", "model.skops", *flags, "--new-rows=0.2", "--clusters=ward")
    printed = " ".join(done.stdout.split())
    assert "Retraining with 20% new rows will change" in printed
    assert "without a random 29% of the training rows (rows with the same 'ward' go" in printed
