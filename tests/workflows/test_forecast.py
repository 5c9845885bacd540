import json

import keras
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from keras import layers as L
from scipy.special import expit

import diverse_tf as dv
from diverse_tf.cli import main
from diverse_tf.models.keras.training.effort import schedule
from diverse_tf.models.keras.training.fit_order import fit_orders
from diverse_tf.models.keras.training.trainer import Trainer
from diverse_tf.models.retrainer import Training
from diverse_tf.retraining.budget import Allowance, Budget
from diverse_tf.retraining.chances import Calibration
from diverse_tf.retraining.churn import expectations
from diverse_tf.sets.rules import Everyone
from diverse_tf.tasks.classification import both_classes
from tests import made
from tests.loans import ROLES, TABLES, WITH_JOB, arrays, codes, compiled_lender, dict_model

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

QUICK = {"compile": "graph", "retrainings": 4}


@pytest.fixture(scope="module")
def model():
    return compiled_lender()


def forecast(model, **options):
    return dv.forecast(model, **{**TABLES, **ROLES, **QUICK, "batch_size": 50, **options})


@pytest.fixture(scope="module")
def result(model, tmp_path_factory):
    return forecast(model, retrainings=6, out=tmp_path_factory.mktemp("forecast"))


def test_its_figures_are_those_of_its_exported_runs(model, result):
    (x, _), summary = arrays("test"), result.summary
    flips = np.array([made.outputs(result.export(k), x) > 0.5 for k in range(6)])
    flips = flips != (made.outputs(model, x) > 0.5)
    low, high = summary["expected_churn_interval"]
    assert low < summary["expected_churn"] == pytest.approx(flips.mean()) and flips.mean() < high
    assert result.samples["flip_probability"].mean() == pytest.approx(flips.mean())
    by_sex = pd.Series(flips.mean(axis=0)).groupby(TABLES["test"]["sex"].to_numpy()).mean()
    assert result.groups["expected_churn"][:2].tolist() == pytest.approx(by_sex.tolist())
    assert summary["members"] == 6 and summary["forecast"]["epochs"] == 8
    assert summary["forecast"]["derived"] == ["epochs"] and not codes(result)
    new = result.score(TABLES["test"][:50])["flip_probability"]
    np.testing.assert_allclose(new, result.samples["flip_probability"][:50], atol=1e-4)
    assert f"about {summary['expected_churn']:.1%} of the decisions" in repr(result)


def simulated(runs, rng, means):
    probs = both_classes(expit(means + 0.6 * rng.normal(size=(1 + runs, len(means)))))
    return dv.RashomonSet(pd.DataFrame({"model": range(runs)}), Everyone(), probs[0], probs[1:])


def test_the_probabilities_are_calibrated_and_the_interval_covers():
    rng = np.random.default_rng(0)
    found = simulated(8, rng, means := rng.normal(0, 2, 20_000))
    chances = Calibration.of(found).probabilities(found)
    flips = (means + 0.6 * rng.normal(size=(20, len(means))) > 0) != (found.reference[:, 1] > 0.5)
    table = (
        pd.DataFrame({"said": chances, "true": flips.mean(axis=0)})
        .groupby((5 * chances).astype(int))
        .mean()
    )
    np.testing.assert_allclose(table["said"], table["true"], atol=0.03)
    bands = pd.DataFrame(Calibration.of(found).bands(found))
    np.testing.assert_allclose(bands["forecast"], bands["changed"], atol=0.04)
    assert len(bands) == 5 and bands["share"].sum() == pytest.approx(1)
    lines = pd.concat(
        expectations(simulated(4, rng, rng.normal(0, 2, 500)), None) for _ in range(100)
    )
    low, high = lines["expected_churn_low"], lines["expected_churn_high"]
    assert ((low < flips.mean()) & (flips.mean() < high)).mean() >= 0.93


def test_an_interrupted_forecast_resumes_to_the_same_runs(
    model, result, tmp_path, monkeypatch, undrawn
):
    train, calls = Trainer.train, []

    def interrupted(*args):
        calls.append(None)
        if len(calls) == 6:
            raise KeyboardInterrupt
        return train(*args)

    monkeypatch.setattr(Trainer, "train", interrupted)
    with pytest.raises(KeyboardInterrupt):
        forecast(model, retrainings=6, out=tmp_path)
    before = len(calls)
    pd.testing.assert_frame_equal(
        forecast(model, retrainings=6, out=tmp_path).samples, result.samples
    )
    assert len(calls) - before < 6
    with pytest.raises(dv.DiverseError, match="differs in 'resample'"):
        forecast(model, retrainings=6, resample=True, out=tmp_path)


def lender_trained(seed=0, start=None, **fitting):
    keras.utils.set_random_seed(seed)
    model = keras.models.clone_model(compiled_lender())
    model.set_weights(start or model.get_weights())
    model.compile(keras.optimizers.Adam(0.03), "binary_crossentropy", steps_per_execution=8)
    model.fit(*arrays("train"), **{"batch_size": 50, "epochs": 8, "verbose": 0} | fitting)
    return model


def test_a_model_that_is_unlike_the_runs_gets_no_figure_until_its_recipe_is_told(tmp_path, undrawn):
    weighted = lender_trained(class_weight=(weights := {0: 1, 1: 5}))
    with pytest.raises(dv.DiverseError, match=r"did not reproduce your model.*training loss"):
        forecast(weighted, out=tmp_path)
    assert forecast(weighted, class_weight=weights, out=tmp_path).summary["expected_churn"] < 0.1


def test_a_fine_tuned_model_is_known_by_its_weights(model):
    """Its body is four times as large, and its head makes up for that."""
    *body, kernel, bias = model.get_weights()
    tuned = lender_trained(start=[*(4 * own for own in body), kernel / 4, bias])
    with pytest.raises(dv.DiverseError, match=r"its typical (weight|bias) is"):
        forecast(tuned)


def test_the_runs_take_the_rows_in_the_order_of_fit_only_if_the_model_did():
    """With seeded initialisers, nothing but that order is left to chance."""
    if fit_orders(400, 2) is None:
        pytest.skip("This Keras draws a new order for each fit")

    def trained(rows):
        seeded = keras.initializers.GlorotUniform(1)
        stack = [L.Dense(*own, kernel_initializer=seeded) for own in ((8, "relu"), (1, "sigmoid"))]
        model = keras.Sequential([keras.Input((3,)), *stack])
        model.compile(keras.optimizers.Adam(0.03), "binary_crossentropy")
        model.fit(*(own[rows] for own in arrays("train")), 50, 8, verbose=0)
        return model

    same, other = (forecast(trained(rows)) for rows in (np.r_[:400], np.r_[399:-1:-1]))
    np.testing.assert_allclose(
        *np.broadcast_arrays(same.rashomon_set.predictions, same.rashomon_set.reference), atol=1e-4
    )
    assert [own.summary["forecast"]["in_fit_order"] for own in (same, other)] == [True, False]
    assert same.summary["expected_churn"] == 0 < other.summary["expected_churn"]


def test_the_order_of_fit_does_not_depend_on_the_seed_that_happens_to_be_set():
    orders = []
    for seed in (1, 2):
        keras.utils.set_random_seed(seed)
        orders.append(fit_orders(20, 2))
    np.testing.assert_equal(*orders)


def test_reshuffled_runs_get_their_turn_if_the_model_is_unlike_the_others(
    model, result, monkeypatch
):
    verdicts = iter([["it differs"], []])
    monkeypatch.setattr("diverse_tf.retraining.recipe_check.unlike", lambda *_: next(verdicts))
    if not result.summary["forecast"]["in_fit_order"]:
        pytest.skip("This Keras draws a new order for each fit")
    again = forecast(model)
    assert len(again.candidates) == 4 and not again.candidates["in_fit_order"].any()


def test_early_stopping_leaves_out_the_class_weights_as_keras_does(monkeypatch, model):
    def stopping(_, val, *more):
        raise KeyboardInterrupt(val.weights * val.mean_weight)

    monkeypatch.setattr(Trainer, "stopping", stopping)
    with pytest.raises(KeyboardInterrupt) as stopped:
        forecast(model, epochs=9, patience=1, class_weight={0: 1, 1: 5})
    np.testing.assert_allclose(stopped.value.args[0], 1)


def test_new_rows_change_more_and_early_stopping_ends_the_runs(model, result):
    other = forecast(model, resample=True, epochs=50, patience=1)
    assert other.summary["expected_churn"] > result.summary["expected_churn"]
    assert other.candidates["epochs"].between(2, 49).all()
    short = forecast(model, epochs=500, patience=1, retrainings=1)
    assert short.candidates["epochs"].tolist() == [2] * 4  # a quarter of the model's own 8


@pytest.mark.parametrize(
    ("retrainings", "runs", "share", "continued"),
    [
        (8.5, 8, 1, False),
        (3, 4, 0.75, False),
        (1, 4, 0.25, False),
        (0.5, 2, 0.25, False),
        (0.1, 8, 0.0125, True),
    ],
)
def test_a_budget_is_never_overspent(retrainings, runs, share, continued):
    budget = Budget.of(retrainings)
    assert budget == Budget(runs, share, continued)
    places, boosts = schedule(Training(0, share=share, continued=continued), 8000)
    assert runs * len(places) <= retrainings * 8000 and places[-1] >= 7900
    assert boosts[-1] == pytest.approx(1, abs=0.02)
    assert continued or boosts.sum() == pytest.approx(8000)


@pytest.mark.parametrize("retrainings", [1, 0.4])
def test_a_small_budget_goes_to_shortened_runs_with_a_caveat(model, retrainings):
    result = forecast(model, retrainings=retrainings, val=None)
    assert codes(result) == ["no_held_out_val", "shortened_runs"]
    assert result.summary["rows"]["train"] == 400 and 0 < result.summary["expected_churn"] < 0.15


def test_the_default_budget_is_of_full_runs_or_none():
    def runs(each, seconds=30):
        allowance = Allowance(seconds, 32)
        allowance.check(each)
        return allowance.runs(each)

    assert [runs(0.1), runs(3), runs(60), runs(100, seconds=900)] == [32, 10, 4, 9]
    with pytest.raises(dv.DiverseError, match="pass --retrainings 4"):
        runs(100)


@pytest.mark.parametrize(
    ("make", "rule"),
    [
        (made.friedman, {}),
        (made.friedman, {"threshold": 15}),
        (made.tagged, {}),
        (made.imbalanced, {"top_k": 56}),
    ],
)
def test_every_task_and_decision_rule_is_forecast(make, rule, tmp_path, undrawn):
    own, *parts = make()
    keras.utils.set_random_seed(0)
    model, loss = keras.models.clone_model(own), getattr(own, "loss", None)
    model.compile(keras.optimizers.Adam(0.05), loss or "binary_crossentropy")
    model.fit(*parts[0], 200, 12, verbose=0)
    options = {"epochs": 12, "batch_size": 200, "groups": parts[2][0][:, 0] > 0, "out": tmp_path}
    dv.forecast(model, *parts, **QUICK, **rule, **options)
    found, samples = (result := dv.load(tmp_path)).rashomon_set, result.samples
    np.testing.assert_allclose(
        result.score(parts[2][0]).iloc[:, -1], samples.iloc[:, -1], atol=1e-3
    )
    assert "Retraining on the same rows will" in result._repr_html_()
    if not found.task.decides:
        change = np.abs(found.predictions - found.reference).mean()
        assert result.summary["expected_change"] == pytest.approx(change)
        return
    flips = found.decide(found.predictions) != found.decide(found.reference)
    flips = flips.reshape(4, len(samples), -1).any(axis=2)
    assert samples["flip_probability"].mean() == pytest.approx(flips.mean())
    assert np.corrcoef(samples["flip_probability"], flips.mean(axis=0))[0, 1] > 0.8


@keras.saving.register_keras_serializable("tests")
class Gate(L.Layer):
    def build(self, shape):
        self.slope = self.add_weight(shape=shape[-1:], initializer="ones")

    def call(self, x):
        return x * self.slope


@pytest.mark.slow
@pytest.mark.skipif(keras.config.backend() == "jax", reason="Text needs TensorFlow")
def test_text_inputs_a_custom_layer_and_no_hidden_layer_are_retrained(
    tmp_path, undrawn, monkeypatch
):
    text = dict_model()
    gated = keras.Model(text.input, L.Dense(1, "sigmoid")((gate := Gate())(text.layers[-3].output)))
    gated.compile(keras.optimizers.Adam(0.05), "binary_crossentropy")
    options = {"epochs": 3, "batch_size": 50, "retrainings": 4, "out": tmp_path}
    monkeypatch.setattr(
        "diverse_tf.retraining.recipe_check.unlike", lambda *_: ()
    )  # it is untrained
    result = dv.forecast(gated, **WITH_JOB, **ROLES, **options, classes=["no", "yes"])
    x = {k: WITH_JOB["test"][[k]].to_numpy(object if k == "job" else float) for k in text.input}
    for audit in (result, dv.load(tmp_path), dv.load(tmp_path, model=gated)):
        given = audit.export(2).predict_on_batch(x)[:, 0]
        np.testing.assert_allclose(given, result.rashomon_set.probabilities[2, :, 1], atol=1e-5)
    assert (gate.slope.numpy() == 1).all()


class Distilled(keras.Sequential):
    def train_step(self, *data):
        return super().train_step(*data)


def test_what_cannot_be_followed_is_refused_before_anything_is_written(model, lender, tmp_path):
    untrained = keras.models.clone_model(lender)
    untrained.compile("adam", "binary_crossentropy")
    for given, options, cause in [
        (
            Distilled([keras.Input((3,)), L.Dense(1, "sigmoid")]),
            {},
            r"Distilled has its own train_step\(\).*refit=",
        ),
        (lender, {}, "not compiled"),
        (untrained, {}, "counted no steps. Pass --epochs"),
        (model, {"batch_size": 90}, "no whole epochs of 400 rows in batches of 90"),
        (model, {"patience": 3}, "pass epochs too"),
        (model, {"retrainings": 0}, "retrainings must be"),
        (model, {"epochs": 2.5}, "epochs must be"),
    ]:
        with pytest.raises(dv.DiverseError, match=cause):
            forecast(given, **options, out=tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_run_that_diverges_is_an_error(model):
    linear = made.as_keras(*(model.get_weights()[part::2] for part in (0, 1)))
    linear.compile(keras.optimizers.SGD(1e6), "mse")
    with pytest.raises(dv.DiverseError, match="diverged"):
        forecast(
            linear,
            **{name: arrays(name) for name in TABLES},
            target=None,
            ids=None,
            groups=None,
            epochs=3,
            batch_size=32,
        )


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_the_command_gives_the_same_from_a_file(model, result, suffix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save(f"m.{suffix}")
    pd.concat(t.assign(part=name) for name, t in TABLES.items()).to_csv("d.csv", index=False)
    flags = "--split part --target approved --id id --group sex,region --compile graph --json "
    flags += "--retrainings 6 --batch-size 50 --epochs 8"
    done = CliRunner().invoke(main, ["forecast", f"m.{suffix}", "d.csv", *flags.split()])
    assert done.exit_code == 0, done.output
    assert json.loads(done.stdout)["expected_churn"] == result.summary["expected_churn"]
