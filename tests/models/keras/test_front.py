import numpy as np
import pytest

import diverse_tf as dv
from diverse_tf.data.splits import Split
from diverse_tf.models.keras.engine import front
from tests import more_zoo, zoo

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")


def always(monkeypatch):
    for name, value in {"_LEAST_OPERATIONS": 0, "_LEAST_RATIO": 0, "_ROWS": 5}.items():
        monkeypatch.setattr(front, name, value)


@pytest.mark.parametrize(
    ("make", "sites"), [(zoo.nested_transfer, "trainable"), (more_zoo.masked_sequence, "dense")]
)
def test_running_the_front_once_changes_no_member(make, sites, monkeypatch):
    model, x, y = make()
    options = {"sites": sites, "epsilon": 9, "sigma0": 0.5, "candidates": 3, "rank_features": False}
    plain = dv.audit(model, *[(x, y)] * 3, **options)
    always(monkeypatch)
    network = dv.modulate(model, sites=sites)._network
    assert front.past_the_front(network, [Split((x,), y)])[1][0].inputs[0].shape != x.shape
    once = dv.audit(model, *[(x, y)] * 3, **options)
    expected = plain.rashomon_set.probabilities
    np.testing.assert_allclose(once.rashomon_set.probabilities, expected, atol=1e-5)
    assert once.score(x)["disagreement"].to_numpy() == pytest.approx(
        plain.samples["disagreement"], abs=1e-5
    )


def test_a_front_whose_results_would_not_fit_is_left_in_place(monkeypatch):
    model, x, y = zoo.nested_transfer()
    network = dv.modulate(model, sites="trainable")._network
    always(monkeypatch)
    monkeypatch.setattr(front, "MAX_BYTES", 100)
    assert front.past_the_front(network, [Split((x,), y)])[0] is network
