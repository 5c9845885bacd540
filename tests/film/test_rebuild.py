import random

import keras
import numpy as np
import pytest
from keras import layers as L

import diverse_tf as dv
from diverse_tf.models.keras.files.loading import load_model
from tests import zoo
from tests.digits import TEST, small_audit


def stack(*layers, shape=(5,)):
    return keras.Sequential([keras.Input(shape), *layers])


class Unsavable(L.Layer):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def call(self, x):
        return self.factor(x)


def test_film_sits_after_batch_norm_and_on_the_skip_before_the_activation():
    model, *_ = zoo.residual()
    m = dv.modulate(model, latent_dim=2)

    def source(name):
        return type(m.model.get_layer(name).input[0]._keras_history.operation)

    assert {source(f"film_conv_{n}") for n in range(1, 6)} == {L.BatchNormalization}
    assert (source("film_res_1"), source("film_res_2")) == (L.ReLU, L.BatchNormalization)


def test_projections_are_normal_and_independent_of_other_sites():
    model = stack(L.Dense(200), L.Dense(200), L.Dense(3))
    every, one = dv.modulate(model), dv.modulate(model, sites="film_2")
    first, second = (every.model.get_layer(name) for name in every.sites)
    draws = [w.numpy().ravel() for f in (first, second) for w in (f.w_gamma, f.w_beta)]
    np.testing.assert_allclose(np.cov(draws), 0.25 * np.eye(4), atol=0.03)
    assert one.sites == ("film_2",)
    np.testing.assert_array_equal(one.model.get_layer("film_2").w_beta, second.w_beta)


def test_a_reloaded_film_model_still_shares_z_and_obeys_its_gates(mlp, tmp_path):
    m, z = dv.modulate(mlp, latent_dim=2), np.array([0.3, 0.7])
    m.model.save(tmp_path / "film.keras")
    copy = keras.saving.load_model(tmp_path / "film.keras")
    assert isinstance(copy.get_layer("film_1"), dv.FiLM)
    copy.get_layer("latent_z").z.assign(z)
    np.testing.assert_allclose(copy(TEST[0]), m.predict(TEST[0], z), atol=1e-5)
    copy.get_layer("film_1").gate.assign(0)
    np.testing.assert_allclose(copy(TEST[0]), m.predict(TEST[0], z, "film_1"), atol=1e-5)


def test_the_users_model_and_global_generators_are_left_alone(mlp):
    before = random.getstate(), np.random.get_state(), mlp.get_config()  # noqa: NPY002
    small_audit(mlp, epsilon=1, candidates=7).export(0)
    dv.modulate(mlp).model.trainable = False
    after = random.getstate(), np.random.get_state(), mlp.get_config()  # noqa: NPY002
    np.testing.assert_equal(after, before)


def test_hidden_layers_are_reported():
    with pytest.warns(dv.DiverseWarning, match="leaves.*time_distributed.*block.*--sites all"):
        assert len(dv.modulate(zoo.hidden_in_layers()[0]).unseen_layers) == 2


def compiled_regression():
    model = stack(L.Dense(4), L.Dense(2))
    model.compile(loss="mse")
    return model


def two_heads():
    i = keras.Input((5,))
    h = L.Dense(4)(i)
    return keras.Model(i, [L.Dense(n, "softmax", name=f"of_{n}")(h) for n in (2, 3)])


def stateful():
    i = keras.Input(batch_shape=(4, 3, 2))
    return keras.Model(i, L.Dense(3)(L.Dense(4)(L.LSTM(2, stateful=True)(i))))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (compiled_regression, "regression of 2 quantities"),
        (lambda: stack(L.Dense(4), L.Dense(1, "relu")), "regression"),
        (lambda: stack(L.Dense(4), L.Dense(3), shape=(2, 5)), "per token"),
        (lambda: keras.Sequential([L.Dense(4), L.Dense(3)]), "no weights"),
        (two_heads, "'of_2', 'of_3'.*output="),
        (stateful, "stateful=False"),
        (lambda: "model.keras", "load_model"),
    ],
)
def test_refusals(make, cause):
    with pytest.raises(dv.DiverseError, match=cause):
        dv.modulate(make())


def test_a_layer_that_cannot_be_compiled_is_refused_with_the_way_out():
    eager = L.Lambda(lambda x: x if keras.ops.max(x) < 1e9 else -x, output_shape=(4,))
    with pytest.raises(dv.DiverseError, match=r"only eagerly.*ops\.cond"):
        dv.modulate(stack(L.Dense(4), eager, L.Dense(3))).predict(zoo.floats(5), np.zeros(8))


def test_an_output_is_chosen_by_name():
    model, x = two_heads(), zoo.floats(5)
    probs = dv.modulate(model, output="of_3").predict(x, np.zeros(8))
    np.testing.assert_allclose(probs, model(x)[1], atol=1e-6)


def test_an_h5_file_gives_the_same_model(mlp, tmp_path):
    mlp.save(tmp_path / "old.h5")
    z = np.full(8, 0.1)
    from_file = dv.modulate(load_model(tmp_path / "old.h5")).predict(TEST[0], z)
    np.testing.assert_array_equal(from_file, dv.modulate(mlp).predict(TEST[0], z))


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_stored_code_runs_only_when_the_user_says_so(tmp_path, suffix):
    path = tmp_path / f"model{suffix}"
    stack(L.Dense(4), L.Lambda(lambda x: 2 * x, output_shape=(4,)), L.Dense(3)).save(path)
    with pytest.raises(dv.DiverseError, match="--unsafe"):
        load_model(path)
    assert dv.modulate(load_model(path, safe_mode=False)).sites == ("film_1",)


@pytest.mark.filterwarnings("ignore:.*(chance|same rows)")
def test_a_model_that_keras_cannot_save_is_audited_and_passed_in_later(tmp_path):
    model = stack(L.Dense(4), Unsavable(lambda x: 3 * x), L.Dense(3))
    pair = zoo.floats(5), zoo.labels()
    with pytest.warns(dv.DiverseWarning, match="saved without the model"):
        result = dv.audit(model, pair, pair, pair, epsilon=9, candidates=2, out=tmp_path)
    with pytest.raises(dv.DiverseError, match="model=model"):
        dv.load(tmp_path).export(0)
    member = dv.load(tmp_path, model=model).export(0)
    expected = result.rashomon_set.probabilities[0]
    np.testing.assert_allclose(keras.ops.softmax(member(pair[0])), expected, atol=1e-5)
    with pytest.raises(dv.DiverseError, match="not the model"):
        dv.load(tmp_path, model=stack(L.Dense(4), L.Dense(3))).export(0)
