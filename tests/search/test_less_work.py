"""`search_rows`, `precision` and `covariance` change the search, and never the admission."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import diverse_tf as dv
from diverse_tf.data.splits import Split, stratified_sample
from diverse_tf.film.graph.inputs import flat_inputs
from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.models.rows import Scores
from tests import more_zoo, naive, zoo  # noqa: F401
from tests.digits import TEST, TRAIN, VAL, small_audit


@given(st.lists(st.integers(0, 4), min_size=1, max_size=60), st.integers(1, 70), st.integers(0, 9))
def test_a_sample_keeps_each_class_to_within_a_row(labels, count, seed):
    sample = stratified_sample(Split((np.arange(len(labels)),), np.array(labels)), count, seed)
    assert len(set(sample.inputs[0])) == len(sample) == min(count, len(labels))
    shares = np.bincount(labels, minlength=5) / len(labels)
    assert np.abs(np.bincount(sample.labels, minlength=5) - len(sample) * shares).max() <= 1


@pytest.mark.parametrize(
    "options",
    [
        {"search_rows": 100},
        {"precision": "bfloat16"},
        {"search_rows": 100, "precision": "bfloat16", "method": "aimed", "candidates": 4},
    ],
)
def test_members_are_admitted_and_measured_on_all_rows_in_float32(mlp, result, options):
    found = small_audit(mlp, **options)
    member = found.export(0)
    first = found.candidates.query("member").iloc[0]
    assert first["val_loss"] == pytest.approx(naive.loss(np.array(member(VAL[0])), VAL[1]), 1e-5)
    np.testing.assert_allclose(found.rashomon_set.probabilities[0], member(TEST[0]), atol=1e-5)
    assert found.summary["reference_loss"] == pytest.approx(result.summary["reference_loss"], 1e-5)


def test_candidates_are_scored_on_the_sample(mlp):
    found = small_audit(mlp, search_rows=100)
    sample = stratified_sample(Split((TRAIN[0],), TRAIN[1]), 100, seed=0)
    expected = naive.loss(np.array(found.export(0)(sample.inputs[0])), sample.labels)
    assert found.candidates.query("member")["train_loss"].iloc[0] == pytest.approx(expected, 1e-4)


@pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")
@pytest.mark.parametrize("name", ["residual", "vit", "masked_sequence", "sums"])
def test_bfloat16_is_near_float32_and_its_rounding_is_no_disagreement(name):
    model, x, _ = zoo.MODELS[name]()
    network = dv.modulate(model, latent_dim=2)._network
    engine, inputs = Engine(network, 16, "graph"), flat_inputs(network.graph, x)
    modulations = network.modulations(np.array([[0, 0], [0.3, -0.2]]))
    probs = {}
    for precision in ("float32", "bfloat16"):
        rows = engine.load(Split(tuple(inputs), None), "x", precision)
        reference, member = engine.evaluate(rows, modulations)
        probs[precision] = np.array([reference.predictions, member.predictions])
        assert Scores(*reference.scores).tvd < 1e-6
    assert 0 < np.abs(probs["float32"] - probs["bfloat16"]).max() < 0.05


@pytest.mark.parametrize("covariance", ["dd", "diagonal"])
def test_a_diagonal_variant_differs_and_repeats(mlp, covariance):
    def z(**options):
        return small_audit(mlp, latent_dim=16, candidates=60, **options).candidates["z_0"]

    full, variant = z(), z(covariance=covariance)
    assert not np.allclose(variant[-12:], full[-12:])
    assert variant.equals(z(covariance=covariance))
