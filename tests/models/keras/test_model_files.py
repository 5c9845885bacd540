"""Model files from other versions of Keras, and outputs that are easy to misread."""

import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
from keras import layers as L
from scipy.special import log_softmax

import diverse_tf as dv
from diverse_tf.film.export import storable_reference
from diverse_tf.models.keras.files.loading import load_model
from diverse_tf.tasks import Regression
from tests.digits import TEST, TRAIN, VAL, small_audit

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

X = np.random.default_rng(0).normal(size=(5, 4, 4, 2)).astype("float32")


def around(*layers):
    return keras.Sequential([keras.Input(X.shape[1:]), *layers, L.Flatten(), L.Dense(3)])


def saved_as(model, path, version, edit):
    """As that version of Keras would have saved it. `edit` changes the first layer's record."""
    model.save(path)
    if path.suffix == ".h5":
        with h5py.File(path, "r+") as file:
            config = json.loads(file.attrs["model_config"])
            edit(config["config"]["layers"][1])
            file.attrs.update(model_config=json.dumps(config), keras_version=version)
        return path
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    edit((config := json.loads(parts["config.json"]))["config"]["layers"][1])
    parts["config.json"] = json.dumps(config)
    parts["metadata.json"] = json.dumps({"keras_version": version})
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return path


def setting(**keys):
    return lambda layer: layer["config"].update(keys)


@pytest.mark.parametrize(
    ("layer", "keys"),
    [
        (lambda: L.DepthwiseConv2D(2), {"groups": 1}),
        (lambda: L.Conv2DTranspose(2, 2), {"groups": 1}),
        (lambda: L.SeparableConv2D(2, 2), {"groups": 1, "kernel_initializer": "glorot_uniform"}),
        (lambda: L.TimeDistributed(L.GRU(2)), {"time_major": False}),
        (lambda: L.Conv2D(2, 2), {"name": "conv1/conv"}),
        (
            lambda: L.Dense(2),
            {"bias_initializer": {"class_name": "Zeros", "config": {"dtype": "float32"}}},
        ),
    ],
)
def test_a_keras_2_file_loads_without_the_keys_that_mean_nothing(layer, keys, tmp_path):
    model = around(layer())
    path = saved_as(model, tmp_path / "old.h5", "2.15.0", setting(**keys))
    before = path.read_bytes()
    np.testing.assert_array_equal(load_model(path)(X), model(X))
    assert path.read_bytes() == before
    np.testing.assert_array_equal(load_model(path.rename(tmp_path / "old.keras"))(X), model(X))


def test_so_does_one_around_a_pretrained_model(tmp_path):
    inner, inputs = keras.Input(X.shape[1:]), keras.Input(X.shape[1:])
    base = keras.Model(inner, L.BatchNormalization()(L.Conv2D(2, 2)(inner)), name="base")
    model = keras.Model(inputs, L.Dense(3)(L.Flatten()(L.SpatialDropout2D(0.1)(base(inputs)))))
    model.save(path := tmp_path / "old.h5")
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        layers = config["config"]["layers"]
        layers[1]["config"]["layers"][2]["config"]["axis"] = [3]
        layers[2]["config"]["trainable"] = True
        layers[2]["inbound_nodes"] = [[["base", 1, 0, {}]]]
        file.attrs.update(model_config=json.dumps(config), keras_version="2.15.0")
    np.testing.assert_array_equal(load_model(path)(X), model(X))


def test_a_newer_file_loads_if_its_new_settings_are_unset(tmp_path):
    model = around(L.Dense(2))
    path = saved_as(model, tmp_path / "new.keras", "3.99.0", setting(invented=None))
    np.testing.assert_array_equal(load_model(path)(X), model(X))


@pytest.mark.parametrize(
    ("name", "version", "edit", "cause"),
    [
        ("m.h5", "2.15.0", setting(time_major=True), "Keras 2 file.*time_major.*set_weights"),
        ("m.h5", "2.9.0", lambda layer: layer.update(class_name="TFOpLambda"), "Keras 2 file"),
        ("m.h5", "2.9.0", lambda layer: layer.update(class_name="Mine"), "--custom-objects"),
        ("m.keras", "3.99.0", setting(invented=3), r"saved by Keras 3\.99.*invented.*Upgrade"),
        ("m.keras", keras.__version__, setting(invented=3), "Keras cannot load.*invented"),
    ],
)
def test_a_sound_file_that_cannot_be_loaded_is_not_called_corrupt(
    name, version, edit, cause, tmp_path
):
    with pytest.raises(dv.DiverseError, match=cause) as refused:
        load_model(saved_as(around(L.Dense(2)), tmp_path / name, version, edit))
    assert "corrupt" not in str(refused.value)


@pytest.mark.parametrize("method", ["__init__", "build"])
def test_a_failure_in_the_users_own_layer_is_named(method, tmp_path, monkeypatch):
    class Mine(L.Layer):
        def build(self, shape):
            pass

        def call(self, x):
            return x

    around(Mine()).save(tmp_path / "m.keras")

    def failing(self, shape=None, **_):
        raise FileNotFoundError("no vocabulary.txt")

    monkeypatch.setattr(Mine, method, failing)
    cause = r"your own code fails: FileNotFoundError.*test_model_files\.py line \d+ \(no vocabulary"
    with pytest.raises(dv.DiverseError, match=cause):
        load_model(tmp_path / "m.keras", custom_objects={"Mine": Mine})


@pytest.mark.parametrize("suffix", ["keras", "h5"])
@pytest.mark.parametrize(
    ("loss", "error"),
    [
        ("mse", "mse"),
        # Keras 3.11 does not record the delta.
        (huber := keras.losses.Huber(2.0), f"huber({huber.get_config().get('delta', 1):g})"),
        (keras.losses.LogCosh(), "mse"),
        (keras.losses.mean_absolute_error, "mae"),
        (["mse"], "mse"),
        ({"out": "mae"}, "mae"),
    ],
)
def test_a_regression_is_known_from_its_file_as_in_python(loss, error, suffix, tmp_path):
    inputs = keras.Input((2,))
    model = keras.Model(inputs, L.Dense(1, name="out")(L.Dense(2)(inputs)))
    model.compile(loss=loss)
    model.save(tmp_path / f"m.{suffix}")
    for given in (model, load_model(tmp_path / f"m.{suffix}")):
        wrapped = dv.modulate(given)
        assert wrapped._network.task == Regression(error)
        assert bool(wrapped._caveats) == isinstance(loss, keras.losses.LogCosh)


def test_a_regression_on_labels_of_0_and_1_is_not_compared_as_logits():
    model = keras.Sequential([keras.Input((64,)), L.Dense(1, bias_initializer="ones")])
    model.compile(loss="mse")
    with pytest.warns(dv.DiverseWarning, match="labels are all 0 or 1"):
        result = dv.compare([model, model], (VAL[0], VAL[1] % 2), rank_features=False)
    assert result.summary["task"] == "regression"


def ending_in(mlp, activation):
    stack = [*mlp.layers[:-1], L.Dense(10, activation)]
    model = keras.Sequential([keras.Input((64,)), *stack])
    model.set_weights(mlp.get_weights())
    return model


@pytest.mark.parametrize(
    ("activation", "loss", "kind"),
    [
        ("sigmoid", "sparse_categorical_crossentropy", "auto"),
        ("sigmoid", None, "sigmoids"),
        ("sigmoid", None, "logits"),
        ("softmax", None, "logits"),
    ],
)
def test_a_squashed_output_is_never_taken_for_logits(
    mlp, activation, loss, kind, tmp_path, undrawn
):
    model = ending_in(mlp, activation)
    if loss:
        model.compile(loss=loss)
    small_audit(model, output_kind=kind, candidates=6, sigma0=0.1, out=tmp_path)
    stored, logits = dv.load(tmp_path), np.asarray(ending_in(mlp, None)(VAL[0]), float)
    expected = -log_softmax(logits, axis=1)[np.arange(len(logits)), VAL[1]].mean()
    assert stored.summary["reference_loss"]["val"] == pytest.approx(expected, rel=1e-5)
    assert ("sigmoids" in str(stored.summary["caveats"])) == (activation == "sigmoid")
    assert stored.score(TEST[0])["disagreement"].equals(stored.samples["disagreement"])


@pytest.mark.parametrize("kind", ["auto", "probabilities"])
def test_several_sigmoids_of_unknown_meaning_get_advice_that_is_right(mlp, kind):
    with pytest.raises(dv.DiverseError, match=r"independent sigmoids.*output_kind='sigmoids'"):
        dv.audit(ending_in(mlp, "sigmoid"), TRAIN, VAL, TEST, output_kind=kind)


def test_copies_of_layers_keep_their_choice_of_kernel():
    inputs = keras.Input((3, 2))
    hidden = L.Bidirectional(L.GRU(2, return_sequences=True, use_cudnn=False))(L.Dense(2)(inputs))
    hidden = (attention := L.MultiHeadAttention(1, 2, flash_attention=False))(hidden, hidden)
    attention._flash_attention = False  # the constructor follows the global setting instead
    model = keras.Model(inputs, L.Dense(2)(L.LSTM(2, use_cudnn=False)(hidden)))
    model.layers[2].backward_layer.use_cudnn = False  # an older Bidirectional drops it itself
    kinds = {type(layer): layer for layer in dv.modulate(model, 1).export([0]).layers}
    assert kinds[L.LSTM].use_cudnn is kinds[L.Bidirectional].backward_layer.use_cudnn is False
    assert kinds[L.MultiHeadAttention]._flash_attention is False


@pytest.mark.filterwarnings("ignore:Skipping")
@pytest.mark.skipif(keras.config.backend() == "jax", reason="JAX has no string tensors")
def test_a_vocabulary_that_keras_would_split_is_not_stored(tmp_path):
    words = keras.layers.TextVectorization(output_sequence_length=2)
    words.adapt(["a a", "is\x85was"])
    stack = [words, keras.layers.Embedding(9, 2), keras.layers.Flatten(), keras.layers.Dense(2)]
    (model := keras.Sequential([keras.Input((), dtype="string"), *stack])).save(
        tmp_path / "m.keras"
    )
    if "was" not in keras.saving.load_model(tmp_path / "m.keras").layers[0].get_vocabulary():
        pytest.skip("This Keras keeps the word whole.")
    network = dv.modulate(model)._network
    with pytest.warns(dv.DiverseWarning, match="was' in the vocabulary for a line break"):
        assert storable_reference(network) is None


@pytest.mark.parametrize("output_shape", [None, (4,)])
def test_a_lambda_that_lost_a_global_name_is_named(output_shape, tmp_path):
    scaled = keras.layers.Lambda(lambda x: x * np.float32(2), output_shape=output_shape)
    keras.Sequential([keras.Input((4,)), scaled]).save(tmp_path / "m.keras")
    with pytest.raises(dv.DiverseError, match=r"Lambda layer .* uses the name 'np'"):
        load_model(tmp_path / "m.keras", safe_mode=False)
