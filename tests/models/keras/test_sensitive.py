import keras
import numpy as np
import pytest
from keras import layers

import diverse_tf as dv
from diverse_tf.models.keras.engine.plan import operations_from_sites
from diverse_tf.models.keras.knobs import FilmKnobs
from diverse_tf.models.sensitive import best_for_their_cost, delta_tvd

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

X = np.random.default_rng(0).normal(size=(300, 6)).astype("float32")


@pytest.fixture(scope="module")
def branches():
    """The second and the fourth of its five branches have all but no say."""
    keras.utils.set_random_seed(0)
    x = keras.Input((6,))
    parts = [
        layers.Dense(8, "tanh", name=f"b{k}")(x) * w for k, w in enumerate((1, 0.02, 3, 0.02, 3))
    ]
    model = keras.Model(x, layers.Dense(2, "softmax")(layers.Concatenate()(parts)))
    return model, [(x, np.argmax(model(x), axis=1)) for x in np.split(X, 3)]


def test_slopes_give_the_effects_that_passes_of_the_network_do(branches, monkeypatch):
    knobs = FilmKnobs(dv.modulate(branches[0])._network)
    fast = delta_tvd(knobs, [X])
    monkeypatch.setattr(FilmKnobs, "has_gradients", lambda _: False)
    np.testing.assert_allclose(fast, delta_tvd(knobs, [X]), atol=0.03 * fast.max())


def test_an_audit_keeps_the_strongest_of_those_named_and_stores_them(branches, tmp_path):
    model, splits = branches
    layer_of = dv.modulate(model).site_layers
    for sites, expected in (("sensitive", "b2 b4"), (["sensitive", "b0", "b1", "b4"], "b0 b4")):
        dv.audit(model, *splits, sites=sites, candidates=4, out=(out := tmp_path / expected))
        stored = dv.load(out)
        assert sorted(map(layer_of.get, stored.provenance["settings"]["sites"])) == expected.split()
        np.testing.assert_allclose(
            stored.export(0)(X[200:]), stored.rashomon_set.probabilities[0], atol=1e-5
        )
    with pytest.raises(dv.DiverseError, match="measured on validation rows"):
        dv.modulate(model, sites="sensitive")


def test_late_sites_win_unless_early_ones_are_far_stronger():
    chain = [layers.Dense(8, "relu") for _ in range(4)]
    model = keras.Sequential([keras.Input((6,)), *chain, layers.Dense(2, "softmax")])
    costs = operations_from_sites(dv.modulate(model)._network, [X])
    assert np.ptp(np.diff(costs)) == 0 > costs[1] - costs[0]
    assert best_for_their_cost(np.array([1.2, 1.1, 1, 1]), costs, 2).tolist() == [2, 3]
    assert best_for_their_cost(np.array([9, 8, 1, 1]), costs, 2).tolist() == [0, 1]
