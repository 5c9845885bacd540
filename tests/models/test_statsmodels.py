"""Fitted results of statsmodels, against their own `predict` and a plain loop of refits."""

import json
import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import diverse_tf as dv
from diverse_tf.data.options import filled
from diverse_tf.errors import noting
from diverse_tf.models.knobs import KnobOptions
from diverse_tf.models.retrainer import Training
from diverse_tf.workflows.options import ForecastOptions

pytestmark = [
    pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning"),
    pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning"),
]

NUMBERS = ["age", "dose"]
FORMULA = "sick ~ C(ward) * dose + np.log(age) + halved(Q('blood pressure'))"
SPLINE = "sick ~ bs(age, df=4, lower_bound=20, upper_bound=80) + dose"
QUICK = {"candidates": 12, "rank_features": False}
families = sm.families


def halved(values):
    return values / 2


def patients(rows=700):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": rng.uniform(20, 80, rows),
            "dose": rng.normal(size=rows),
            "blood pressure": rng.normal(120, 10, rows),
            "ward": rng.choice(["01", "02", "x"], rows),
            "note": [f"private {row}" for row in range(rows)],
            "weight": rng.integers(1, 5, rows),
        }
    )
    score = (table["age"] - 50) / 20 + table["dose"] + 0.5 * (table["ward"] == "x")
    return table.assign(
        sick=(score + rng.logistic(size=rows) > 0).astype(int),
        visits=rng.poisson(np.exp(score / 3)),
        cost=rng.gamma(5, np.exp(score / 4)),
    )


TABLE = patients()
TRAIN, VAL, TEST = TABLE[:400], TABLE[400:550], TABLE[550:]


def with_const(table):
    return sm.add_constant(table[NUMBERS])


def glm(formula, family):
    return lambda table: smf.glm(formula, table, family=family).fit()


# The target, the loss, and the fit to a table.
MODELS = {
    "logit": ("sick", None, lambda table: smf.logit(FORMULA, table).fit(disp=0)),
    "matrix": ("sick", None, lambda table: sm.Logit(table["sick"], with_const(table)).fit(disp=0)),
    "cloglog": ("sick", None, glm(FORMULA, families.Binomial(families.links.CLogLog()))),
    "ols": ("cost", "mse", lambda table: smf.ols("cost ~ age + ward", table).fit()),
    "poisson": ("visits", "poisson", glm("visits ~ age + dose", families.Poisson())),
    "gamma": ("cost", "gamma", glm("cost ~ age + dose", families.Gamma(families.links.Log()))),
    "tweedie": ("cost", "tweedie(1.5)", glm("cost ~ age + dose", families.Tweedie(var_power=1.5))),
}


@cache
def fitted(name):
    return MODELS[name][2](TRAIN)


def own_predictions(results, table=TEST):
    return results.predict(table if hasattr(results.model, "formula") else with_const(table))


def means(predictions):
    return predictions[:, 1] if predictions.ndim == 2 else predictions


def bound(results, train=TRAIN, val=VAL, test=TEST, target="sick", **options):
    with noting():
        context = dv.Study(results, train, val, test, target=target, **options)._context
        return context.model, context.data()


def refits_of(model, data, training, count=2):
    """Yield the rows and the exported model of each refit."""
    retrainer = model.retrainer(data, filled(ForecastOptions, {}))
    retrainer.load(None, count)
    for refit in retrainer.fit(range(count), training):
        yield retrainer.row_draw.rows(training, refit.number), refit.model.wrapped


@pytest.mark.parametrize("name", MODELS)
def test_predictions_and_the_loss_are_the_models_own(name):
    target, loss, _ = MODELS[name]
    model, data = bound(fitted(name), target=target)
    predictions = model.predict(data.splits["test"].inputs)
    np.testing.assert_allclose(means(predictions), own_predictions(fitted(name)), rtol=1e-12)
    assert getattr(model.task, "error", None) == loss


def test_only_the_columns_that_a_formula_names_are_read():
    _, data = bound(fitted("logit"))
    assert {*data.annotations.columns} == {"ward", "dose", "age", "blood pressure"}


@pytest.mark.parametrize("is_fitted_to_an_array", [False, True])
@pytest.mark.parametrize("has_const", [False, True])
@pytest.mark.parametrize("form", ["table", "pair", "array"])
def test_the_constant_may_be_passed_or_not(form, has_const, is_fitted_to_an_array):
    def split(table):
        x = sm.add_constant(table[NUMBERS], prepend=False) if has_const else table[NUMBERS]
        if form == "table":
            return x.assign(sick=table["sick"])
        return (x if form == "pair" else x.to_numpy()), table["sick"]

    design = sm.add_constant(TABLE[NUMBERS], prepend=False)
    design = design.to_numpy() if is_fitted_to_an_array else design
    results = sm.Logit(TRAIN["sick"], design[:400]).fit(disp=0)
    splits = map(split, (TRAIN, VAL, TEST))
    model, data = bound(results, *splits, target="sick" if form == "table" else None)
    predictions = model.predict(data.splits["test"].inputs)
    np.testing.assert_allclose(predictions[:, 1], results.predict(design[550:]))


@pytest.mark.parametrize("training", [Training(0, new_rows=0.1), Training(0, resample=True)])
@pytest.mark.parametrize("name", MODELS)
def test_a_refit_is_a_plain_fit_to_its_rows(name, training):
    target, _, fit = MODELS[name]
    for rows, refit in refits_of(*bound(fitted(name), target=target), training):
        expected = own_predictions(fit(TRAIN.iloc[rows]))
        np.testing.assert_allclose(own_predictions(refit), expected, rtol=1e-6)


def test_the_churn_is_that_of_a_plain_loop():
    results = fitted("matrix")
    forecast = dv.forecast(results, TRAIN, VAL, TEST, target="sick", retrainings=40)
    rng = np.random.default_rng(1)
    decisions = own_predictions(results) > 0.5
    refits = (MODELS["matrix"][2](TRAIN.sample(frac=5 / 6, random_state=rng)) for _ in range(40))
    churn = np.mean([(own_predictions(refit) > 0.5) != decisions for refit in refits])
    assert forecast.summary["forecast"]["new_rows"] == 0.1
    assert forecast.summary["expected_churn"] == pytest.approx(churn, rel=0.35)


@pytest.mark.parametrize("level", ["00", "rare"])  # the reference level, and another
def test_a_refit_without_a_level_is_a_plain_fit_on_the_other_levels(level):
    train = TRAIN.assign(ward=[level, level, *TRAIN["ward"][2:]], sick=[0, 1, *TRAIN["sick"][2:]])
    model, data = bound(smf.logit("sick ~ ward + dose", train).fit(disp=0), train)
    draws = [*refits_of(model, data, Training(0, resample=True), 24)]
    without_it = [(rows, refit) for rows, refit in draws if rows.min() > 1]
    assert without_it
    assert all(np.isfinite(refit.predict(train)).all() for _, refit in draws)
    for rows, refit in without_it:
        expected = smf.logit("sick ~ ward + dose", train.iloc[rows]).fit(disp=0)
        np.testing.assert_allclose(refit.predict(TEST), expected.predict(TEST), rtol=1e-6)


def test_a_refit_keeps_the_knots_of_a_spline():
    results = smf.logit(SPLINE, TRAIN).fit(disp=0)
    for rows, refit in refits_of(*bound(results), Training(0, new_rows=0.1)):
        expected = sm.Logit(results.model.endog[rows], results.model.exog[rows]).fit(disp=0)
        np.testing.assert_allclose(refit.params, expected.params, rtol=1e-6)


@pytest.mark.parametrize("argument", ["freq_weights", "var_weights", "weights"])
def test_weights_are_followed_once_they_are_passed(argument):
    def fit(table):
        make = smf.wls if argument == "weights" else smf.glm
        return make("cost ~ age + dose", table, **{argument: table["weight"]}).fit()

    with pytest.raises(dv.DiverseError, match=f"fitted with {argument}.*weights="):
        dv.forecast(fit(TRAIN), TRAIN, VAL, TEST, target="cost")
    model, data = bound(fit(TRAIN), target="cost", weights="weight")
    for rows, refit in refits_of(model, data, Training(0, new_rows=0.1)):
        np.testing.assert_allclose(refit.params, fit(TRAIN.iloc[rows]).params, rtol=1e-6)


def test_weights_that_the_fit_did_not_have_stay_out_of_refits():
    model, data = bound(fitted("ols"), target="cost", weights="weight")
    [(_, refit)] = refits_of(model, data, Training(0), 1)
    np.testing.assert_allclose(refit.params, fitted("ols").params)


@pytest.mark.parametrize("name", MODELS)
def test_knobs_have_the_predictions_of_their_export_and_the_right_gradients(name):
    model, data = bound(fitted(name), target=MODELS[name][0])
    knobs = model.knobs(KnobOptions())
    inputs = data.splits["test"].inputs
    theta, nudge = np.random.default_rng(0).normal(0, 0.05, (2, 1, *knobs.identity.shape))
    [predictions] = knobs.evaluator.predict(inputs, theta)
    exported = own_predictions(knobs.export(theta[0]))
    np.testing.assert_allclose(means(predictions), exported, atol=1e-6)
    assert not np.allclose(exported, own_predictions(fitted(name)))
    hidden = knobs.prefix(inputs, np.arange(5))
    gradients, _ = knobs.logit_gradients(hidden, theta, lambda logits: (1.0, None))
    rise = knobs.logits(hidden, theta + 1e-4 * nudge) - knobs.logits(hidden, theta - 1e-4 * nudge)
    assert (gradients * nudge).sum() == pytest.approx(rise.sum() / 2e-4, rel=1e-4)


@pytest.mark.parametrize("verb", ["audit", "forecast"])
def test_a_saved_run_has_no_stray_training_rows_and_is_completed_by_the_model(verb, tmp_path):
    results = smf.logit(f"{SPLINE} + ward", TRAIN).fit(disp=0)
    options = QUICK if verb == "audit" else {"retrainings": 4}
    run = getattr(dv, verb)(results, TRAIN, VAL, TEST, target="sick", out=tmp_path, **options)
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        assert b"private" not in path.read_bytes()
        if path.suffix == ".npz" and path.stem != "train_sample":  # every search keeps that
            with np.load(path, allow_pickle=False) as arrays:
                numbers = [array for array in arrays.values() if array.dtype.kind == "f"]
            assert not any(np.isin(TRAIN["age"], array).any() for array in numbers)
    stored = json.loads((tmp_path / "reference.params").read_text())
    assert stored["coefficients"] == results.params.tolist()
    with pytest.raises(dv.DiverseError, match=r"only coefficients.*model=results"):
        dv.load(tmp_path).export(0)
    other_knots = smf.logit(f"{SPLINE} + ward", VAL).fit(disp=0)
    with pytest.raises(dv.DiverseError, match="other terms, knots"):
        dv.load(tmp_path, model=other_knots).export(0)
    loaded = dv.load(tmp_path, model=results)
    np.testing.assert_allclose(loaded.export(0).predict(TEST), run.export(0).predict(TEST))
    pd.testing.assert_frame_equal(loaded.score(TEST), run.score(TEST))


def test_an_average_of_refits_has_their_mean_coefficients():
    model, data = bound(fitted("logit"))
    refits = [refit for _, refit in refits_of(model, data, Training(0, resample=True))]
    merged = model.merged(refits, data.splits["val"].inputs)
    np.testing.assert_allclose(merged.params, (refits[0].params + refits[1].params) / 2)
    with pytest.raises(dv.DiverseError, match="CLogLog link"):
        bound(fitted("cloglog"))[0].check_merging()


def test_models_with_other_columns_are_compared():
    models = {name: fitted(name) for name in ("logit", "matrix")}
    comparison = dv.compare(models, TEST, target="sick")
    np.testing.assert_allclose(
        comparison.rashomon_set.reference[:, 1], own_predictions(models["logit"]), atol=1e-6
    )


def test_a_model_whose_fit_dropped_rows_is_refitted_on_the_complete_ones():
    train = TRAIN.assign(dose=TRAIN["dose"].mask(TRAIN.index % 10 == 0))
    results = smf.logit(FORMULA, train).fit(disp=0)
    with pytest.raises(dv.DiverseError, match=r"40 of these 400 rows.*dropna\(subset=\['dose'\]\)"):
        bound(results, train)
    [(_, refit)] = refits_of(*bound(results, train.dropna()), Training(0), 1)
    np.testing.assert_allclose(refit.params, results.params)


def test_one_table_with_missing_text_is_refused_with_a_remedy_that_works():
    table = TRAIN.assign(ward=TRAIN["ward"].mask(TRAIN.index % 10 == 0))
    results = smf.logit(FORMULA, table).fit(disp=0)
    with pytest.raises(dv.DiverseError, match=r"40 of these 400 .* drops .*subset=\['ward'\]"):
        dv.forecast(results, table, target="sick")
    complete = table.dropna(subset=["ward"])
    samples = dv.forecast(results, complete, target="sick", retrainings=4).samples
    np.testing.assert_allclose(samples["score"], results.predict(), atol=1e-6)


def test_a_model_whose_data_was_removed_is_refitted():
    for name in ("logit", "matrix", "poisson"):
        target, _, fit = MODELS[name]
        results = fit(TRAIN)
        expected = results.params
        results.summary()
        results.remove_data()
        [(_, refit)] = refits_of(*bound(results, target=target), Training(0), 1)
        np.testing.assert_allclose(refit.params, expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: smf.logit(FORMULA, TRAIN), r"results that its fit\(\) returns"),
        (lambda: smf.logit(FORMULA, TRAIN, offset=TRAIN["dose"]).fit(disp=0), "an offset"),
        (
            lambda: smf.glm(
                "visits ~ age", TRAIN, family=families.Poisson(), exposure=TRAIN["weight"]
            ).fit(),
            "an exposure",
        ),
        (lambda: glm("C(sick) ~ age", families.Binomial())(TRAIN), "two columns"),
        (lambda: smf.ols("np.log(cost) ~ age", TRAIN).fit(), r"predicts np.log\(cost\)"),
        (lambda: smf.logit("sick ~ I(age - age.mean())", TRAIN).fit(disp=0), "other rows"),
        (lambda: smf.logit("sick ~ bs(age, df=4)", VAL[:50]).fit(disp=0), "lower_bound"),
        (lambda: smf.logit(FORMULA, TRAIN[TRAIN["ward"] != "x"]).fit(disp=0), "the level 'x'"),
    ],
)
def test_a_model_that_would_be_misread_is_refused(make, message):
    with pytest.raises(dv.DiverseError, match=message):
        bound(make())


@pytest.mark.parametrize(
    ("make", "method"),
    [
        (lambda: smf.logit(FORMULA, TRAIN).fit_regularized(alpha=5, disp=0), "fit_regularized"),
        (lambda: smf.ols(FORMULA, TRAIN).fit_regularized(alpha=0.01), "fit_regularized"),
        (lambda: smf.ols(FORMULA, TRAIN).fit_regularized(alpha=0.1, refit=True), "fit_regularized"),
        (lambda: smf.glm(FORMULA, TRAIN).fit_constrained("dose = 0.2"), "fit_constrained"),
    ],
)
def test_a_fit_that_is_not_followed_gets_no_forecast(make, method):
    with pytest.raises(dv.DiverseError, match=f"{method}.*refit="):
        dv.forecast(make(), TRAIN, VAL, TEST, target="sick")


def test_the_search_keeps_the_zeros_of_a_penalty():
    results = smf.logit(FORMULA, TRAIN).fit_regularized(alpha=10, disp=0)
    knobs = bound(results)[0].knobs(KnobOptions())
    exported = knobs.export(knobs.identity + 0.1)
    assert (results.params == 0).any()
    np.testing.assert_array_equal(exported.params == 0, results.params == 0)


def test_the_command_reads_a_files_levels_as_the_model_has_them(tmp_path):
    table = TABLE[TABLE["ward"] != "x"]  # so that pandas would read the wards as numbers
    table[:300].to_csv(tmp_path / "train.csv", index=False)
    table[300:].to_csv(tmp_path / "test.csv", index=False)
    (tmp_path / "models.py").write_text(
        "import pandas as pd, statsmodels.formula.api as smf\n"
        "def cubed(values): return values**3\n"
        f"train = pd.read_csv({str(tmp_path / 'train.csv')!r}, dtype={{'ward': str}})\n"
        "risk = smf.logit('sick ~ C(ward) + cubed(dose)', train).fit(disp=0)\n"
    )
    model = f"{tmp_path}/models.py:risk"
    splits = [f"--{name}={tmp_path / name}.csv" for name in ("train", "test")]
    for command in (
        ["forecast", model, *splits, "--target=sick", "--retrainings=4", f"--out={tmp_path}/run"],
        ["score", f"{tmp_path}/run", f"{tmp_path}/test.csv", f"--model={model}"],
    ):
        subprocess.run([sys.executable, "-m", "diverse_tf", *command], check=True)


def test_an_estimator_is_adapted_without_statsmodels():
    code = (
        "import sys, numpy as np, diverse_tf as dv\n"
        "from sklearn.linear_model import LogisticRegression\n"
        "x = np.random.default_rng(0).normal(size=(200, 2))\n"
        "rows = x, (x[:, 0] > x[::-1, 1]).astype(int)\n"
        "dv.review(LogisticRegression().fit(*rows), rows, rows, rows)\n"
        "assert not {'statsmodels', 'patsy'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-W", "ignore", "-c", code], check=True)


def test_a_better_model_is_saved_and_completed_by_the_model(tmp_path):
    table = patients(3000)
    train, val, test = table[:300], table[300:2500], table[2500:]
    results = smf.logit("sick ~ age + dose + ward", train).fit(disp=0)
    options = {"goal": "selection_gap", "groups": "ward", "epsilon": 0.03, "out": tmp_path}
    better = dv.improve(results, train, val, test, target="sick", **options).model

    def gap(model):
        return np.ptp((model.predict(val) > 0.5).groupby(val["ward"]).mean())

    assert gap(better) < gap(results)
    np.testing.assert_array_equal(dv.load(tmp_path, model=results).model.params, better.params)
