"""The goals of `improve` that train."""

from functools import cache

import keras
import lightgbm
import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import diverse_tf as dv
from diverse_tf.models.keras.ensemble import Part, ensemble
from diverse_tf.models.keras.model import KerasModel
from diverse_tf.models.keras.training.learner import Learner
from diverse_tf.models.refitting import Refitting
from tests import made

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

TRAIN, VAL, TEST = SPLITS = made.splits(*made.noisy_table(4600, 12, 0), 600, 2600)
LOOSE = {"epsilon": 0.05, "guards": None}


@pytest.fixture(autouse=True)
def short_lessons(monkeypatch):
    monkeypatch.setattr("diverse_tf.models.keras.training.retrainer._DISTIL_STEPS", (300, 300))


@cache
def network(rows=600):
    keras.utils.set_random_seed(rows)
    layers = [keras.layers.Dense(16, "relu"), keras.layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input((12,)), *layers])
    model.compile(keras.optimizers.Adam(0.01), "binary_crossentropy")
    model.fit(*(own[:rows] for own in TRAIN), batch_size=100, epochs=15, verbose=0)
    return model


def scores(model):
    if isinstance(model, keras.Model):
        return made.outputs(model, TEST[0])
    return model.predict_proba(TEST[0])[:, 1] if hasattr(model, "fit") else model.predict(TEST[0])


def line(better, figure):
    return better.table.query("split == 'test' and figure == @figure").iloc[0]


def assert_reported(better, decisions):
    assert line(better, "accuracy")["after"] == pytest.approx(
        np.mean(decisions == TEST[1]), abs=1e-3
    )
    assert line(better, "selection_rate")["after"] == pytest.approx(decisions.mean(), abs=1e-3)


def test_the_ensemble_is_the_mean_of_the_runs_in_one_compiled_file_that_can_be_gated(tmp_path):
    better = dv.improve(network(), *SPLITS, goal="stability", size=6, out=tmp_path, **LOOSE)
    model, runs = (
        keras.saving.load_model(tmp_path / "improved.keras"),
        dv.load(tmp_path / "forecast"),
    )
    of_runs = runs.rashomon_set.predictions[..., 1]
    np.testing.assert_allclose(scores(model), expit(logit(of_runs[:6]).mean(axis=0)), atol=1e-4)
    assert_reported(better, scores(model) > 0.5)
    assert model.compiled and better.trade_off["cost"].tolist() == [2, 4, 6]
    churn = line(better, "stability")
    assert churn["before"] == pytest.approx(runs.rashomon_set.pairwise_disagreement(), rel=0.08)
    assert churn["after"] < 0.55 * churn["before"] and "ensemble of 6" in better._repr_html_()
    stored = dv.load(tmp_path)
    assert stored.check(
        max={"stability.after_high": churn["before"]}, min={"accuracy.change": -0.02}
    )
    assert not stored.check(max={"stability": churn["after"] / 2})
    assert dv.audit(model, *SPLITS, method="rays", candidates=2).summary["members"]


def test_a_distilled_model_has_your_shape_and_is_nearer_the_ensemble_than_a_run(tmp_path):
    options = {"goal": "stability", "distil": True, "retrainings": 12, "out": tmp_path}
    better = dv.improve(network(), *SPLITS, **options, **LOOSE)
    assert better.model.count_params() == network().count_params() and better.model.compiled
    assert_reported(better, (own := scores(better.model)) > 0.5)
    runs = dv.load(tmp_path / "forecast").rashomon_set.predictions[:6, :, 1]
    teacher = expit(logit(runs).mean(axis=0))
    assert np.abs(own - teacher).mean() < 0.5 * np.abs(runs - teacher).mean()


def test_negative_flips_are_those_of_the_new_model_and_halve():
    old = network(300)
    was_right = (scores(old) > 0.5) == TEST[1]
    options = {"previous": old, "retrainings": 4, "strengths": 6}
    better = dv.improve(network(), *SPLITS, goal="negative_flips", **options, **LOOSE)
    flips = line(better, "negative_flips")
    for when, model in (("before", network()), ("after", better.model)):
        assert flips[when] == pytest.approx(
            np.mean(was_right & ((scores(model) > 0.5) != TEST[1])), abs=1e-3
        )
    assert better.summary["way"] == "distil" and flips["after"] < flips["before"] / 2
    losses = [log_loss(TEST[1], scores(model)) for model in (old, network())]
    gain = better.summary["retraining_gain"]["test"]["gain"]
    assert gain == pytest.approx(losses[0] - losses[1], abs=1e-3)
    assert better.summary["least_gain_kept"] is None


class Scaled(keras.layers.Layer):
    def build(self, shape):
        self.factor = self.add_weight(shape=shape[-1:], initializer="ones")

    def call(self, x):
        return x * self.factor


def test_an_ensemble_runs_a_frozen_front_once_and_leaves_custom_layers_alone():
    layers = keras.layers
    front = layers.Dense(8, "relu", trainable=False)
    hidden = [front, Scaled(), layers.BatchNormalization(), layers.Dense(3, "softmax")]
    model = keras.Sequential([keras.Input((12,)), *hidden])
    before, plain = model.get_weights(), KerasModel(model).infer_task(VAL[0], "x").network
    network = Learner.of(model, plain).network(plain)
    runs = network.identity + np.random.default_rng(0).uniform(0, 1, (3, *network.identity.shape))
    runs = runs.astype("float32")
    whole = ensemble(
        model, network, [Part(network, network.changed_by(k)) for k in runs], network.front
    )
    mean = np.mean([np.log(network.probe_outputs(own)[0]) for own in runs], axis=0)
    np.testing.assert_allclose(whole(network.probe[0]), keras.ops.softmax(mean), atol=1e-4)
    assert whole.count_params() == front.count_params() + 3 * network.identity.size
    assert all(map(np.array_equal, before, model.get_weights()))


def booster(train, val=None, seed=0):
    params = {"objective": "binary", "bagging_fraction": 0.4, "bagging_freq": 1, "seed": seed}
    return lightgbm.train(params | {"verbosity": -1}, lightgbm.Dataset(*train), 15)


def forest(train, val=None, seed=0):
    trees = RandomForestClassifier(4, min_samples_leaf=10, random_state=seed)
    return FixedThresholdClassifier(trees, threshold=0.4).fit(*train)


@pytest.mark.parametrize("refit", [booster, forest])
def test_the_users_own_runs_become_one_model_of_their_library(refit, tmp_path):
    options = {"goal": "stability", "refit": refit, "size": 4, "out": tmp_path}
    dv.improve(refit(TRAIN), *SPLITS, **options, **LOOSE)
    better, runs = dv.load(tmp_path), dv.load(tmp_path / "forecast")
    each = np.array([scores(runs.export(run)) for run in range(4)])
    model = better.model
    assert type(model) is type(runs.export(0))
    mean = expit(logit(each).mean(axis=0)) if refit is booster else each.mean(axis=0)
    np.testing.assert_allclose(scores(model), mean, atol=1e-6)
    assert_reported(better, mean > 0.5 if refit is booster else model.predict(TEST[0]))


def test_builds_of_resampled_runs_differ_as_those_on_new_data_do():
    """Averaging refits of one table steadies nothing in a learner that is stable already."""
    better = dv.improve(LogisticRegression().fit(*TRAIN), *SPLITS, goal="stability", size=8)
    churn = better.trade_off["test_stability"].iloc[-1]
    assert not better.found and churn > 0.65 * line(better, "stability")["before"]


def test_boosted_trees_learn_from_scores_and_count_class_weights_once():
    def fitted(rows):
        own = lightgbm.LGBMClassifier(n_estimators=20, class_weight={0: 1, 1: 3}, verbose=-1)
        return own.fit(*(part[:rows] for part in TRAIN))

    old = fitted(500)

    def previous(x):  # a function has no trees that could be joined
        return old.predict_proba(x)

    options = {"goal": "churn", "previous": previous, "retrainings": 4, "strengths": 6}
    better = dv.improve(fitted(600), *SPLITS, **options, **LOOSE)
    assert better.summary["way"] == "distil" and line(better, "churn")["change_high"] < 0
    assert_reported(better, better.model.predict(TEST[0]))
    assert scores(better.model).mean() == pytest.approx(scores(old).mean(), abs=0.02)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (DecisionTreeClassifier(max_depth=3), {"distil": True}, "cannot learn from scores"),
        (DecisionTreeClassifier(max_depth=3), {"goal": "negative_flips"}, "cannot learn from"),
        (LogisticRegression(), {"distil": True, "refit": forest}, "takes labels"),
        (LinearSVC(), {"size": 2}, "no probabilities"),
        (TunedThresholdClassifierCV(LogisticRegression(), cv=2), {"size": 2}, "--threshold"),
        (LogisticRegression(), {"size": 8, "retrainings": 8}, "needs 16 retrainings"),
        (LogisticRegression(), {"goal": "churn", "distil": True}, "no use for 'distil'"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_training(model, options, message, monkeypatch):
    monkeypatch.setattr(Refitting, "fit", None)
    with pytest.raises(dv.DiverseError, match=message):
        dv.improve(model.fit(*TRAIN), *SPLITS, **{"goal": "stability", "previous": model} | options)
