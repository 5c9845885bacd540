import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import diverse_tf as dv
from diverse_tf.search.cma_es import paper_budget
from diverse_tf.search.fitness import log_fitness
from tests import naive
from tests.digits import SETTINGS, TEST, TRAIN, VAL, small_audit


def test_budgets_are_the_papers():
    assert [paper_budget(2**n) for n in range(1, 7)] == [162, 320, 640, 1284, 2562, 5120]


def test_fitness_membership_and_predictions_match_numpy(mlp):
    m, epsilon, lam = dv.modulate(mlp, latent_dim=2), 0.05, 0.3
    result = small_audit(m, epsilon=epsilon, lam=lam)
    table = result.candidates
    latents = table[["z_0", "z_1"]].to_numpy()
    train, val, test = (
        np.array([naive.forward(mlp, m, x, z) for z in [np.zeros(2), *latents]])
        for x, _ in (TRAIN, VAL, TEST)
    )
    fitness = [naive.fitness(p, train[0], TRAIN[1], epsilon, lam) for p in train[1:]]
    assert max(fitness) > 1e-3
    np.testing.assert_allclose(np.exp(table["log_fitness"]), fitness, rtol=2e-3, atol=1e-12)
    member = [naive.loss(p, VAL[1]) <= naive.loss(val[0], VAL[1]) + epsilon for p in val[1:]]
    assert table["member"].tolist() == member
    assert 0 < sum(member) < len(member) == 27
    np.testing.assert_allclose(result.rashomon_set.probabilities, test[1:][member], atol=1e-5)
    holding = [naive.loss(p, TEST[1]) <= naive.loss(test[0], TEST[1]) + epsilon for p in test[1:]]
    assert result.summary["holding_on_test"] == pytest.approx(np.mean(np.array(holding)[member]))


def test_the_seed_decides_the_members_and_test_rows_do_not(mlp, result):
    pd.testing.assert_frame_equal(small_audit(mlp).candidates, result.candidates, check_exact=True)
    assert not small_audit(mlp, seed=1).candidates["z_0"].equals(result.candidates["z_0"])
    relabelled = small_audit(mlp, test=(TEST[0], TEST[1][::-1])).candidates
    assert relabelled[["z_0", "member"]].equals(result.candidates[["z_0", "member"]])


def test_the_search_climbs_from_where_the_papers_fitness_is_flat(mlp, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = small_audit(mlp, z0="ones", sigma0=0.1, epsilon=0.005, candidates=None).candidates
    assert len(table) == 162
    assert not np.exp(table["log_fitness"][:6]).any()
    assert table["member"][-30:].any()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("latent_dim", [1, 64])
def test_the_budget_is_spent_exactly_in_any_dimension(mlp, latent_dim):
    first, second = (small_audit(mlp, latent_dim=latent_dim, candidates=41) for _ in range(2))
    assert len(first.candidates) == 41
    assert first.candidates.equals(second.candidates)


def test_auto_finds_a_step_for_an_oddly_scaled_network(mlp):
    odd = keras.models.clone_model(mlp)
    k1, b1, k2, *rest = mlp.get_weights()
    odd.set_weights([k1 / 1000, b1 / 1000, k2 * 1000, *rest])
    stuck, found = small_audit(odd), small_audit(odd, sigma0="auto")
    assert stuck.summary["members"] == 0
    assert found.summary["rashomon_ratio"] > 0.3
    assert found.summary["sigma0"] < SETTINGS["sigma0"] / 100


@given(st.floats(allow_nan=True), st.floats(0, 1), st.floats(0, 10))
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_fitness_is_always_finite(loss, diversity, epsilon):
    arrays = np.array([[loss], [diversity], [diversity]])
    assert np.isfinite(log_fitness(*arrays, reference_loss=0.1, epsilon=epsilon, lam=0.5)).all()
