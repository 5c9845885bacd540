import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, Ridge

import diverse_tf as dv
from tests import made
from tests.loans import codes

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

METHODS = ["diverse", "rays", "aimed"]
QUICK = {"candidates": 16, "rank_features": False}


def test_friedmans_five_true_features_rank_first_and_rows_get_their_range(tmp_path):
    model, train, val, (x, y) = made.friedman()
    options = {"groups": x[:, 0] > 0, "val_groups": val[0][:, 0] > 0, "out": tmp_path}
    dv.audit(model, train, val, (x, y), method="rays", candidates=8, epsilon=0.05, **options)
    samples, summary = (result := dv.load(tmp_path)).samples, result.summary
    assert sorted(result.features["feature"][:5]) == list(result.importances.columns[:5])
    members = [result.export(member) for member in range(8)]
    errors = [np.mean((made.outputs(m, val[0]) - val[1]) ** 2) for m in (model, *members)]
    assert summary["reference_loss"]["val"] == pytest.approx(errors[0], rel=1e-5)
    assert 1 < max(errors) / errors[0] <= 1.05
    values = np.array([made.outputs(member, x) for member in members])
    np.testing.assert_allclose(samples["prediction_range"], np.ptp(values, axis=0), atol=1e-4)
    assert summary["prediction_range"] == pytest.approx(np.ptp(values, axis=0).mean(), rel=1e-4)
    assert summary["ambiguity"] is None and "val_accuracy" not in result.candidates
    by_group = samples["prediction_range"].groupby(x[:, 0] > 0).mean()
    assert result.groups["prediction_range"].tolist() == pytest.approx(by_group.tolist())
    np.testing.assert_allclose(result.score(x)["highest"], samples["highest"], rtol=1e-5)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "at most 5% above" in page and "Which cases" in page and "ccuracy" not in page
    assert "Prediction range" in result._repr_html_() and len(result.sensitivity()) == 1
    with pytest.raises(dv.DiverseError, match="no decision to flip"):
        result.flip([0])


@pytest.mark.parametrize("method", METHODS)
def test_with_a_linear_hidden_layer_members_lie_in_the_linear_sets_ellipsoid(method):
    _, train, (x, y), test = made.friedman()
    best, mix = LinearRegression().fit(x, y), np.random.default_rng(0).normal(size=(10, 10))
    weights = [mix, np.linalg.solve(mix, best.coef_)[:, None]]
    model = made.as_keras(
        weights, [np.zeros(10), np.array([best.intercept_])], loss="mse", hidden=None
    )
    result = dv.audit(model, train, (x, y), test, method=method, epsilon=0.05, **QUICK)
    exact = dv.ranking.linear_set(x, y, epsilon=0.05)
    assert result.summary["members"] > 3
    layers = (result.export(k).get_weights() for k in range(result.summary["members"]))
    slopes = np.array([(first @ second)[:, 0] for first, _, second, _ in layers])
    assert exact.contains(slopes).all()
    assert exact.mse(slopes).max() > 1.005 * exact.best_mse


@pytest.mark.parametrize("method", METHODS)
def test_the_units_of_the_target_change_nothing(method):
    model, *parts = made.friedman()
    *first, kernel, bias = model.get_weights()
    in_cents = made.as_keras([first[0], 1024 * kernel], [first[1], 1024 * bias], loss="mse")
    one, other = (
        dv.audit(m, *[(x, k * y) for x, y in parts], threshold=k * 15, method=method, **QUICK)
        for m, k in ((model, 1), (in_cents, 1024))
    )
    assert one.summary["ambiguity"] == other.summary["ambiguity"] > 0
    assert other.summary["prediction_range"] == pytest.approx(
        1024 * one.summary["prediction_range"], rel=1e-3
    )


@pytest.mark.parametrize("rule", [{"threshold": 15}, {"top_k": 30}])
def test_a_threshold_or_top_k_makes_decisions_that_flip(rule, tmp_path, undrawn):
    model, train, val, (x, y) = made.friedman()

    def decided(values):
        return values > rule.get("threshold", np.sort(values)[-31])

    options = {"guards": "auto", "loss": "mae", "groups": x[:, 0] > 0, "out": tmp_path}
    dv.audit(model, train, val, (x, y), method="rays", epsilon=0.05, **rule, **options, **QUICK)
    result, own = dv.load(tmp_path), made.outputs(model, x)
    assert result.summary["reference_loss"]["test"] == pytest.approx(np.abs(own - y).mean())
    assert result.summary["reference_accuracy"]["test"] == np.mean(decided(own) == decided(y))
    flips = np.array(
        [decided(values) != decided(own) for values in result.rashomon_set.predictions]
    )
    assert result.summary["ambiguity"] == flips.any(axis=0).mean() > 0
    row = int(result.samples["disagreement"].idxmax())
    flipped = result.flip([row])
    assert flipped.table["flipped"].all()
    assert decided(made.outputs(flipped.export(row), x))[row] != decided(own)[row]


def test_aimed_spreads_the_predictions_wider_than_rays():
    rays, aimed = (
        dv.audit(*made.friedman(), method=method, epsilon=0.1, **QUICK) for method in METHODS[1:]
    )
    assert aimed.summary["prediction_range"] > rays.summary["prediction_range"]


def test_regressors_and_their_predictions_are_compared(tmp_path, undrawn):
    _, train, val, (x, y) = made.friedman()
    models = {f"ridge {alpha}": Ridge(alpha).fit(*train) for alpha in (1, 30, 3000)}
    result = dv.compare(models, (x, y), val, epsilon=0.1, out=tmp_path)
    assert result.candidates["member"].tolist() == [True, True, False]
    predictions = {name: models[name].predict(x) for name in ("ridge 1", "ridge 30")}
    alone = dv.compare(predictions, (None, y), task="regression")
    expected = np.ptp(list(predictions.values()), axis=0).mean()
    for summary in (dv.load(tmp_path).summary, alone.summary):
        assert summary["prediction_range"] == pytest.approx(expected)


def test_squared_error_on_labels_of_0_and_1_decides_at_a_half():
    model, *parts = made.friedman()
    *first, kernel, bias = model.get_weights()
    scaled = made.as_keras([first[0], kernel / 30], [first[1], bias / 30], loss="mse")
    result = dv.audit(scaled, *[(x, y > 15) for x, y in parts], candidates=1, rank_features=False)
    own = np.mean((made.outputs(scaled, parts[1][0]) > 0.5) == (parts[1][1] > 15))
    assert result.summary["reference_accuracy"]["val"] == own and "two_values" in codes(result)


def test_labels_in_other_units_get_a_caveat():
    model, *parts = made.friedman()
    result = dv.audit(model, *[(x, y / 10) for x, y in parts], candidates=1, rank_features=False)
    assert "near_chance" in codes(result)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"guards": {"accuracy": 0.01}}, "Pass a threshold or top_k"),
        ({"class_weight": {0: 1}}, "one class per row"),
        ({"loss": "huber"}, "Unknown loss"),
        ({"task": "multilabel"}, "not several labels"),
        ({"classes": ["low", "high"]}, "predicts a quantity"),
        ({"task": "classification"}, "task='regression'"),
    ],
)
def test_what_a_regression_lacks_is_refused(options, cause):
    with pytest.raises(dv.DiverseError, match=cause):
        dv.audit(*made.friedman(), **options)
