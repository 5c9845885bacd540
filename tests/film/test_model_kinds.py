"""Every kind of model, through every form that it takes."""

import keras
import numpy as np
import pytest
from keras import ops, tree
from scipy.special import expit, softmax

import diverse_tf as dv
from tests import block_zoo, more_zoo, zoo  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

LOGITS = {"deferred_logits", "vit", "subclassed", "user_code", "einsum_and_log_softmax"}
LOGITS |= {"lstm_only"}
FURTHER = {name for name, make in zoo.MODELS.items() if make.__module__ == block_zoo.__name__}
FURTHER |= {"vit", "hidden_in_layers", "lstm_only"}
ROUNDED = {"mixed_precision": 1e-2, "int8_quantized": 1e-2}
Z = np.array([0.5, -0.4])


def is_miscompiled(name, model, x):
    """TensorFlow 2.19 gets channels-first convolutions wrong on a CPU. That must be refused."""
    if name != "channels_first" or np.allclose(model.predict_on_batch(x), model(x), atol=1e-4):
        return False
    with pytest.raises(dv.DiverseError, match="Compiled, the model's predictions differ"):
        dv.modulate(model, latent_dim=2).predict(x, Z)
    return True


def probabilities(name, model, x):
    if name in ("string_input", "sentences"):
        x = ops.convert_to_tensor(x, "string")
    out = model(tree.map_structure(ops.convert_to_tensor, x), training=False)
    out = np.asarray(out["label"] if isinstance(out, dict) else out, float)
    if out.shape[1] == 1:
        p = expit(out) if name == "single_logit" else out
        return np.hstack([1 - p, p])
    return softmax(out, axis=1) if name in LOGITS else out


@pytest.mark.parametrize("name", sorted(zoo.MODELS.keys() - zoo.REFUSED.keys() - FURTHER))
@pytest.mark.slow
def test_the_papers_sites_in_every_form(name, tmp_path):
    assert_engine_film_layers_and_export_agree(name, tmp_path)


@pytest.mark.parametrize("name", sorted(FURTHER))
@pytest.mark.slow
def test_the_further_sites_in_every_form(name, tmp_path):
    assert_engine_film_layers_and_export_agree(name, tmp_path, sites="all")


def assert_engine_film_layers_and_export_agree(name, tmp_path, sites=None):
    model, x, _ = zoo.MODELS[name]()
    if is_miscompiled(name, model, x):
        return
    atol, weights = ROUNDED.get(name, 1e-5), model.get_weights()
    original = probabilities(name, model, x)

    m = dv.modulate(model, latent_dim=2, sites=sites)
    at_zero, at_z = m.predict(x, [np.zeros(2), Z])
    np.testing.assert_allclose(at_zero, original, atol=atol)
    assert np.abs(at_z - at_zero).max() > 0.01

    m.z.assign(Z)
    np.testing.assert_allclose(probabilities(name, m.model, x), at_z, atol=atol)

    m.export(Z).save(tmp_path / "member.keras")
    exported = keras.saving.load_model(tmp_path / "member.keras")
    assert not any(type(layer).__module__.startswith("diverse_tf") for layer in exported.layers)
    np.testing.assert_allclose(probabilities(name, exported, x), at_z, atol=atol)

    np.testing.assert_equal(model.get_weights(), weights)
    np.testing.assert_array_equal(probabilities(name, model, x), original)


@pytest.mark.parametrize(
    "name",
    [
        "bicubic_uint8",
        "dict_tabular",
        "hidden_in_layers",
        "masked_sequence",
        "multi_output",
        "own_transformer",
        "repeated_names",
        "sentences",
        "separate_softmax",
        "siamese",
        "single_logit",
        "single_sigmoid",
        "string_input",
        "subclassed",
        "sums",
        "user_code",
    ],
)
@pytest.mark.usefixtures("undrawn")
@pytest.mark.long
def test_a_stored_run_exports_the_member_that_was_measured(name, tmp_path):
    model, x, y = zoo.MODELS[name]()
    pair = x, y
    dv.audit(model, pair, pair, pair, epsilon=9, sigma0=0.5, candidates=2, out=tmp_path)
    stored = dv.load(tmp_path)
    exported = probabilities(name, stored.export(1), x)
    np.testing.assert_allclose(exported, stored.rashomon_set.probabilities[1], atol=1e-5)


@pytest.mark.parametrize("name", zoo.REFUSED)
def test_what_cannot_be_audited_is_refused_with_its_cause(name):
    model, x, _ = zoo.MODELS[name]()
    if name == "mc_dropout" and np.array_equal(*(model(x, training=False) for _ in range(2))):
        pytest.skip("In this Keras, training=False overrides the wiring, so the model is sound.")
    with pytest.raises(dv.DiverseError, match=zoo.REFUSED[name]):
        dv.modulate(model)


@pytest.mark.parametrize(
    ("name", "sites"),
    [
        ("sequential_mlp", "film_1 film_2"),
        ("siamese", "film_1 film_2"),
        ("relu_before_bn", "film_conv_1"),
        ("sums", "film_conv_1 film_conv_2 film_conv_3 film_res_1"),
        ("residual", " ".join(f"film_conv_{n}" for n in range(1, 6)) + " film_res_1 film_res_2"),
    ],
)
def test_sites(name, sites):
    assert sorted(dv.modulate(zoo.MODELS[name]()[0]).sites) == sites.split()


@pytest.mark.parametrize("name", ["masked_sequence", "bicubic_uint8", "channels_first"])
@pytest.mark.slow
def test_xla_gives_what_the_graph_gives(name):
    model, *pair = zoo.MODELS[name]()
    if is_miscompiled(name, model, pair[0]):
        return
    options = {"epsilon": 9, "sigma0": 0.5, "candidates": 2}
    xla, graph = (dv.audit(model, *[pair] * 3, compile=c, **options) for c in ("xla", "graph"))
    assert xla.summary["compiler"] == "xla"
    np.testing.assert_allclose(
        xla.rashomon_set.probabilities, graph.rashomon_set.probabilities, atol=1e-5
    )
