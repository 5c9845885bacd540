"""The sites beyond the paper's, and the choice among them."""

import keras
import numpy as np
import pytest
from keras import layers as L
from scipy.special import softmax

import diverse_tf as dv
from tests import block_zoo, zoo

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

Z = np.array([0.5, -0.4])


def gamma_and_beta(m, site):
    film = m.model.get_layer(site)
    return 1 + np.tanh(Z @ film.w_gamma.numpy()), np.tanh(Z @ film.w_beta.numpy())


def kinds(m):
    return " ".join(site.kind for site in m._network.sites)


@pytest.mark.parametrize(
    ("make", "sites", "expected"),
    [
        (block_zoo.recurrent, None, "embedding recurrent recurrent"),
        (block_zoo.attention_and_norms, None, "attention norm norm"),
        (block_zoo.no_hidden_layer, None, "input"),
        (zoo.dict_tabular, None, "dense"),
        (zoo.dict_tabular, "all", "embedding dense"),
        (zoo.nested_transfer, "trainable", "dense"),
        (zoo.hidden_in_layers, "all", "inner inner inner dense"),
    ],
)
def test_which_sites_are_chosen(make, sites, expected):
    assert kinds(dv.modulate(make()[0], sites=sites)) == expected


def test_sites_are_shown_and_chosen_by_the_users_names():
    model = block_zoo.own_transformer()[0]
    parts = [f"attention/{part}" for part in ("query", "key", "value", "attention_output")]
    inside = [f"encoder/{part}" for part in (*parts, "wide", "narrow")]
    assert [*dv.modulate(model).site_layers.values()] == ["positions", *inside]
    assert [*dv.modulate(model, sites="encoder/attention").site_layers.values()] == inside[:4]
    with pytest.raises(dv.DiverseError, match="encoder/wide"):
        dv.modulate(model, sites="encoder/wid")


def test_a_site_inside_a_block_is_film_on_that_layers_output():
    block, last, x = zoo.Block(), L.Dense(3), zoo.floats(5)
    model = zoo.randomised(keras.Sequential([keras.Input((5,)), block, last]))
    m = dv.modulate(model, latent_dim=2)

    def naive(disabled=()):
        def through(h, layer, site):
            gamma, beta = (1, 0) if site in disabled else gamma_and_beta(m, site)
            return gamma * (h @ layer.kernel.numpy() + layer.bias.numpy()) + beta

        up = np.maximum(through(x, block.up, "film_inner_1"), 0)
        return softmax(last(x + through(up, block.down, "film_inner_2")), axis=1)

    np.testing.assert_allclose(m.predict(x, Z), naive(), atol=1e-5)
    np.testing.assert_allclose(m.predict(x, Z, "film_inner_1"), naive("film_inner_1"), atol=1e-5)


def test_padding_stays_masked_past_the_sites():
    model, x, _ = block_zoo.recurrent()
    shorter = keras.Input((2,), dtype="int32")
    unpadded = keras.models.clone_model(model, shorter, clone_function=lambda layer: layer)
    padded, plain = (dv.modulate(own, latent_dim=2) for own in (model, unpadded))
    np.testing.assert_allclose(padded.predict(x[:1], Z), plain.predict(x[:1, :2], Z), atol=1e-6)


def test_a_frozen_backbone_is_pointed_out():
    model = zoo.nested_transfer()[0]
    with pytest.warns(dv.DiverseWarning, match="of the . sites are in frozen.*trainable"):
        dv.modulate(model)
    model.trainable = False
    with pytest.raises(dv.DiverseError, match="is frozen"):
        dv.modulate(model, sites="trainable")


def test_a_head_of_one_layer_is_modulated_at_its_input():
    model = keras.Sequential([keras.Input((5,)), L.Dense(4, trainable=False), L.Dense(3)])
    assert kinds(dv.modulate(model, sites="trainable")) == "input"
