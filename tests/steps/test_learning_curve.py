"""Whether more data would help: the refits on fewer rows, their extrapolation, and its words."""

import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.stats import linregress
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import diverse_tf as dv
from diverse_tf.analysis.extrapolation import Point, learning_curve, slope_ahead
from diverse_tf.models.keras.training.trainer import Trainer
from diverse_tf.models.refitting import Refitting
from diverse_tf.models.retrainer import Retrainer
from diverse_tf.retraining import fewer_rows
from tests import loans

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

FEATURES = [*"abcdef"]
QUICK = {"candidates": 4, "goals": [], "rank_features": False}


def _table(rows=2400):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, len(FEATURES))), columns=FEATURES)
    amount = table["a"] - table["b"] + rng.logistic(size=rows)
    return table.assign(amount=amount, y=(amount > 0).astype(int))


TABLE = _table()
TRAIN = TABLE[:800]
HELD_OUT = TABLE[800:1000], TABLE[1000:]


def run(verb, model=None, train=TRAIN, held_out=HELD_OUT, target="y", features=FEATURES, **options):
    model = (LogisticRegression() if model is None else model).fit(train[features], train[target])
    options = {"retrainings": 8, "features": features, "progress": False, **options}
    return verb(model, train, *held_out, target=target, **options)


def curve_of(*arguments, **options):
    return run(dv.forecast, *arguments, learning_curve=True, **options).summary["learning_curve"]


def text_of(result):
    return " ".join(repr(result).split())


@pytest.mark.parametrize("seed", range(20))
def test_the_line_steepens_that_of_least_squares_within_its_bounds(seed):
    rng = np.random.default_rng(seed)
    power = rng.uniform(-0.8, 0.3)
    moves = {rows: 0.05 * rows**power * rng.lognormal(0, 0.1) for rows in (100, 200, 400)}
    behind = linregress(np.log([*moves]), np.log([*moves.values()])).slope
    slope = slope_ahead(moves)
    assert slope == pytest.approx(np.clip(1.5 * behind, -0.5, 0))
    by_subset = {rows: moves[rows] * rng.lognormal(0, 0.2, 4) for rows in (100, 200)}
    now = moves[400]
    curve = learning_curve(by_subset, Point(400, now, 0.9 * now, 1.1 * now), slope, 500)
    beyond = pd.DataFrame(curve["extrapolated"])
    assert beyond["rows"].tolist() == [1000, 2000]
    np.testing.assert_allclose(beyond["value"], now * np.array([2.5, 5]) ** slope)
    assert curve["hardly_falls"] == (5**slope > 0.8)
    for point in curve["measured"] + curve["extrapolated"]:
        assert 0 < point["low"] < point["value"] < point["high"]


def test_the_intervals_of_the_measured_points_hold_the_truth():
    rng = np.random.default_rng(0)
    holds = []
    for _ in range(400):
        by_subset = {100: rng.normal(0.1, 0.02, 4), 200: rng.normal(0.05, 0.01, 2)}
        curve = learning_curve(by_subset, Point(400, 0.03, 0.02, 0.04), -0.5, 400)
        quarter, half, _ = curve["measured"]
        holds += [quarter["low"] < 0.1 < quarter["high"], half["low"] < 0.05 < half["high"]]
    assert 0.92 < np.mean(holds) < 0.98


def test_least_squares_moves_as_theory_says():
    curve = curve_of(LinearRegression(), target="amount", retrainings=64)
    assert curve["metric"] == "expected_change"
    # Leaving out a sixth adds a fifth of a fit's variance, which is the noise's times terms / rows.
    for point in curve["measured"] + curve["extrapolated"]:
        variance = np.pi**2 / 3 * (1 + len(FEATURES)) / point["rows"] / 5
        assert point["value"] == pytest.approx(np.sqrt(2 / np.pi * variance), rel=0.3)


def test_it_says_where_the_churn_will_hardly_fall():
    # A row's nearest neighbour is left out just as often, however many rows there are.
    result = run(dv.forecast, KNeighborsClassifier(1), learning_curve=True)
    assert result.summary["learning_curve"]["hardly_falls"]
    assert "not make the model much steadier: extrapolated" in text_of(result)


def test_a_review_prints_stores_and_plots_it(tmp_path):
    result = run(dv.review, retrainings=16, out=tmp_path, **QUICK)
    curve = result.summary["learning_curve"]
    points = pd.DataFrame(curve["measured"] + curve["extrapolated"])
    assert points["rows"].tolist() == [200, 400, 800, 1600, 3200]
    assert points["value"][2] == result.summary["expected_churn"]
    [sentence] = re.findall(r"More data would probably make .*? as many\.", text_of(result))
    assert all(f"{value:.1%}" in sentence for value in points["value"][2:])
    page = (tmp_path / "report.html").read_text("utf-8")
    assert sentence in page and 'alt="Learning curve plot"' in page
    stored = pd.read_csv(tmp_path / "learning_curve.csv")
    np.testing.assert_allclose(stored["expected_churn"], points["value"])
    assert stored["extrapolated"].tolist() == [False] * 3 + [True] * 2
    assert not [*tmp_path.rglob("retrained_500*")]

    axes = dv.load(tmp_path).plot("learning_curve", Figure().subplots())
    assert axes.get_xscale() == axes.get_yscale() == "log"
    lines = {line.get_label(): line for line in axes.lines}
    np.testing.assert_allclose(lines["Measured"].get_xydata(), points[["rows", "value"]][:3])
    np.testing.assert_allclose(lines["Extrapolated"].get_xydata(), points[["rows", "value"]][2:])
    assert lines["Extrapolated"].get_linestyle() == "--"

    # It is the same from the other verb, and after a cut between the forecast and the curve.
    assert curve_of(retrainings=16) == curve
    (tmp_path / "summary.json").unlink()
    assert run(dv.review, retrainings=16, out=tmp_path, **QUICK).summary["learning_curve"] == curve


def test_with_one_table_no_fit_is_judged_on_a_cluster_that_it_saw(monkeypatch):
    visits = TABLE[:600].assign(patient=np.arange(600) // 2)
    visits.loc[:3, "y"] = 2  # a class of two patients
    fits = []
    trial_fits = Refitting.trial_fits

    def recording(retrainer, trials):
        fits.extend((retrainer.row_draw.rows(t.training, t.number), t.test_rows) for t in trials)
        return trial_fits(retrainer, trials)

    monkeypatch.setattr(Refitting, "trial_fits", recording)
    curve = curve_of(train=visits, held_out=(), clusters="patient")
    assert curve["measured"][-1]["rows"] == 480 and curve["extrapolated"][-1]["rows"] == 2400
    assert len(fits) == 12
    for seen, judging in fits:
        assert len(judging) > 250 and not {*seen // 2} & {*judging // 2}
        assert visits["y"][seen].nunique() == 3
    for (of_the_model, _), (of_the_retraining, _) in zip(fits[::2], fits[1::2], strict=True):
        assert {*of_the_retraining} < {*of_the_model}
        assert len(of_the_retraining) / len(of_the_model) == pytest.approx(5 / 6, abs=0.02)


def test_predicting_only_a_sample_gives_what_whole_refits_do(monkeypatch):
    monkeypatch.setattr(fewer_rows, "_MOST_JUDGING_ROWS", 700)
    curve = curve_of()
    monkeypatch.setattr(Refitting, "trial_fits", Retrainer.trial_fits)
    assert curve_of() == curve


def test_a_fit_that_needs_every_category_gets_them():
    table = TABLE.assign(ward=[f"w{row % 400 if row % 400 < 8 else 0}" for row in TABLE.index])
    encoder = make_column_transformer((OneHotEncoder(), ["ward"]), remainder="passthrough")
    model = make_pipeline(encoder, LogisticRegression())
    held_out = table[800:1000], table[1000:]
    curve = curve_of(model, table[:800], held_out, features=[*FEATURES, "ward"])
    assert 200 < curve["measured"][0]["rows"] < 208


def test_a_network_on_fewer_rows_takes_fewer_steps(monkeypatch):
    rows_of_epochs = []
    one_pass = Trainer._pass

    def recording(trainer, state, epoch):
        rows_of_epochs.append(len(epoch.rows))
        return one_pass(trainer, state, epoch)

    monkeypatch.setattr(Trainer, "_pass", recording)
    options = {"retrainings": 4, "learning_curve": True}
    summary = dv.forecast(
        loans.compiled_lender(),
        **loans.TABLES,
        target="approved",
        features=loans.NUMBERS,
        **options,
    ).summary
    assert [point["rows"] for point in summary["learning_curve"]["measured"]] == [100, 200, 400]
    assert rows_of_epochs[-12 * 8 :] == [100] * 8 * 8 + [200] * 4 * 8  # 8 epochs each


def refit(train, val, seed):
    return LogisticRegression().fit(train[FEATURES], train["y"])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({}, "add 12 fits on fewer rows to only 8 retrainings. To run it, pass --learning-curve"),
        ({"refit": refit, "new_rows": 0.1}, "call your refit function 12 more times"),
        ({"train": TRAIN[:199]}, "needs 200 training rows or more, and there are 199"),
    ],
)
@pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")
def test_a_review_skips_it_with_the_reason(options, reason):
    result = run(dv.review, **QUICK, **options)
    assert reason in result.summary["review"]["skipped"]["learning_curve"]
    assert result.summary["learning_curve"] is None and "More data" not in text_of(result)
    with pytest.raises(dv.DiverseError, match=reason):
        result.plot("learning_curve")


def test_it_can_be_asked_for_and_turned_off(tmp_path):
    assert curve_of(refit=refit, new_rows=0.1)["slope"] < 0
    summary = run(dv.review, retrainings=16, learning_curve=False, **QUICK).summary
    assert not summary["learning_curve"] and "learning_curve" not in summary["review"]["skipped"]
    with pytest.raises(dv.DiverseError, match="pass learning_curve=True"):
        run(dv.forecast, retrainings=16, out=tmp_path).plot("learning_curve")
    with pytest.raises(dv.DiverseError, match="differs in 'learning_curve'"):
        curve_of(retrainings=16, out=tmp_path)
    with pytest.raises(dv.DiverseError, match="needs 200 training rows"):
        curve_of(train=TRAIN[:199])


def test_a_forecast_outlives_a_training_that_fails_on_fewer_rows():
    with pytest.warns(dv.DiverseWarning, match="learning curve was skipped.*n_neighbors"):
        summary = run(dv.forecast, KNeighborsClassifier(250), learning_curve=True).summary
    assert summary["expected_churn"] > 0 and summary["learning_curve"] is None
