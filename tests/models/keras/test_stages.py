import numpy as np
import pandas as pd
import pytest

import diverse_tf as dv
from diverse_tf.data.splits import Split
from diverse_tf.film.graph.inputs import flat_inputs
from diverse_tf.models.keras.engine.stages import Stages
from diverse_tf.models.keras.knobs import FilmKnobs
from tests import block_zoo, more_zoo, zoo  # noqa: F401


@pytest.mark.parametrize(
    "name",
    [
        "residual",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("vit", "own_transformer")),
        pytest.param("masked_sequence", marks=pytest.mark.slow),
    ],
)
def test_reusing_a_members_activations_changes_no_figure(name, monkeypatch):
    model, x, y = zoo.MODELS[name]()
    network = dv.modulate(model, sites="all")._network
    knobs = FilmKnobs(network, 8, "graph")
    rows = knobs.evaluator.load(Split(tuple(flat_inputs(network.graph, x)), y), "rows")
    members = network.modulations(np.random.default_rng(0).normal(size=(2, network.latent_dim)))
    plain = knobs.sensitivity(rows, members, 2, lambda _: None)
    monkeypatch.setattr("diverse_tf.models.keras.knobs._LEAST_FOR_STAGES", 0)
    monkeypatch.setattr(knobs.evaluator, "score", None)
    staged = knobs.sensitivity(rows, members, 2, lambda _: None)
    pd.testing.assert_frame_equal(staged, plain, atol=1e-5)
    assert plain["delta_tvd"].abs().max() > 1e-3
    assert len({*Stages(knobs.evaluator).first.values()}) > 1
