import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kstest, norm, qmc, wasserstein_distance

import diverse_tf as dv
from diverse_tf.ranking import linear_set, permutation_importance, wasserstein_index

CASES = json.loads(Path(__file__).with_name("importance_cases.json").read_bytes())
HOOKER, CORRELATED = CASES["hooker"], CASES["ellipsoid_correlated"]
X, Y = np.array(CORRELATED["X"]), np.array(CORRELATED["y"])


def close(found, expected, atol=1e-9):
    np.testing.assert_allclose(np.squeeze(found), expected, rtol=0, atol=atol)


def hooker_rows(noise_sd=HOOKER["noise_sd"]):
    """Rows whose moments are exactly the population's."""
    draws = np.random.default_rng(0).normal(size=(40, 11))
    white = np.linalg.qr(draws - draws.mean(axis=0))[0] * 40**0.5
    x = 0.5 + white[:, :10] / 12**0.5
    return x, x @ HOOKER["beta"] + noise_sd * white[:, 10]


def check_ranges(found, expected):
    ranges = found.ranges()
    close(ranges["coefficient_high"] - ranges["coefficient"], expected["delta"])
    close(ranges["coefficient"] - ranges["coefficient_low"], expected["delta"])
    close(ranges[["importance_low", "importance_high"]], expected["exact_range"])
    close(ranges[["proposition_2_low", "proposition_2_high"]], expected["slide_range"])


@pytest.mark.parametrize("expected", HOOKER["thresholds"], ids=lambda case: case["alpha"])
def test_hookers_ellipsoid(expected):
    x, y = hooker_rows()
    found = linear_set(x, y, alpha=expected["alpha"])
    close([found.epsilon, found.best_mse], [expected["epsilon"], HOOKER["best_mse"]])
    check_ranges(found, expected)
    table = found.proposition_1()
    close(table["importance"], HOOKER["permutation_importance"])
    close(table["total_index"], HOOKER["total_index"])
    close(table["total_share"] * HOOKER["var_y"], HOOKER["total_index"])
    close(table["src_squared"].sum(), HOOKER["best_r2"])


def test_a_model_on_the_edge_of_hookers_set():
    (x, y), model = hooker_rows(), HOOKER["off_optimum_model"]
    found, beta = linear_set(x, y, alpha=model["r2"]), np.array(model["beta"])
    assert found.contains([beta, beta + 1e-4 * np.eye(10)[0]]).tolist() == [True, False]
    close(found.intercepts(beta), model["intercept"])
    close(found.importance(beta), model["permutation_importance"])
    pool = dv.from_models([lambda x: x @ beta + model["intercept"]], (x, y), alpha=0.9)
    close(pool.candidates["val_score"], model["r2"])
    close(permutation_importance(pool, x, y, repeats="all"), model["permutation_importance"])


def test_proposition_1_holds_for_a_perfect_model():
    table = linear_set(*hooker_rows(noise_sd=0), epsilon=0).proposition_1()
    close(table["src_squared"], table["rho_squared"])
    close(table["src_squared"], table["total_share"])
    close(table["importance"], 2 * table["total_index"])


@pytest.mark.parametrize("expected", CORRELATED["by_epsilon"], ids=lambda case: case["epsilon"])
def test_correlated_ellipsoid(expected):
    found = linear_set(X, Y, epsilon=expected["epsilon"])
    close(found.centre, CORRELATED["beta_star"])
    close(found.intercepts(found.centre), CORRELATED["intercept"])
    close(found.best_mse, CORRELATED["best_mse"])
    check_ranges(found, expected)
    at_centre = CORRELATED["permutation_importance_at_beta_star"]
    close(found.importance(found.centre), at_centre)
    models = [lambda x: x @ found.centre + CORRELATED["intercept"]]
    close(permutation_importance(models, X, Y, repeats="all"), at_centre)


def test_samples_are_uniform_inside():
    found = linear_set(X, Y, epsilon=0.3)
    drawn = found.sample(3000).to_numpy()
    errors = ((Y[:, None] - X @ drawn.T - found.intercepts(drawn)) ** 2).mean(axis=0)
    close(found.mse(drawn), errors)
    volume = ((errors / found.best_mse - 1) / 0.3) ** (X.shape[1] / 2)
    assert kstest(volume, "uniform").pvalue > 0.01


def test_samples_on_the_surface_are_uniform_along_its_length():
    x, y = hooker_rows()
    found = linear_set(x[:, :2] * [1, 30], y, epsilon=0.1)
    drawn = found.sample(3000, surface=True)
    close(found.mse(drawn), 1.1 * found.best_mse)
    # So thin an ellipse is nearly two straight lines along its first axis.
    low, high = found.ranges().loc[0, ["coefficient_low", "coefficient_high"]]
    assert kstest(drawn[0], "uniform", (low, high - low)).pvalue > 0.01


@pytest.mark.parametrize(
    ("extra", "cause"),
    [("a - 1000 * c", "'a', 'c', 'e' are collinear"), ("0 * a", "'e' are constant")],
)
def test_collinear_columns_are_named(extra, cause):
    table = pd.DataFrame(X * [1000, 1, 1, 1], columns=list("abcd")).eval(f"e = {extra}")
    with pytest.raises(dv.DiverseError, match=cause):
        linear_set(table, Y, epsilon=0.1)


def test_models_share_permutations_and_a_group_moves_as_one():
    city = np.arange(40) % 2
    table = pd.DataFrame({"age": X[:, 0], "is_a": city, "is_b": 1 - city, "note": ["x", "y"] * 20})

    def model(rows):
        assert rows.dtypes.equals(table.dtypes)
        return rows["age"] * (rows["is_a"] + rows["is_b"])

    before = table.copy()
    single = permutation_importance([model, model], table, table["age"])
    grouped = permutation_importance(model, table, table["age"], groups={"city": ["is_a", "is_b"]})
    assert single.iloc[0].equals(single.iloc[1])
    assert single.loc[0, "is_a"] > 0
    assert grouped.iloc[0].to_dict() == {"age": single.loc[0, "age"], "city": 0, "note": 0}
    assert table.equals(before)


@pytest.mark.parametrize("case", CASES["wasserstein_given_data"], ids=lambda case: case["name"])
def test_wasserstein_on_given_data(case):
    close(wasserstein_index(case["X"], case["y"], bins=case["M"]).index, case["exact"])


@pytest.mark.parametrize("case", CASES["wasserstein_linear_gaussian"], ids=lambda c: c["name"])
def test_wasserstein_nears_its_closed_form(case):
    normal = norm.ppf(qmc.Sobol(len(case["beta"]) + 1, seed=0).random(2**16))
    x = normal[:, :-1] @ np.linalg.cholesky(case["cov"]).T
    y = x @ case["beta"] + case["noise_sd"] * normal[:, -1]
    close(wasserstein_index(x, y, bins=128).index, case["index"], atol=0.005)
    close(linear_set(x, y, epsilon=0).proposition_1()["rho_squared"], case["rho_squared"], 1e-3)


def test_wasserstein_on_friedmans_function_and_its_noise_floor():
    def labels(x, noise):
        signal = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2
        return signal + 10 * x[:, 3] + 5 * x[:, 4] + noise >= 15

    case, x = CASES["wasserstein_friedman"], qmc.Sobol(7, seed=0).random(2**18)
    found = wasserstein_index(x[:, :6], [labels(x, norm.ppf(x[:, 6])), labels(x, 0)], bins=40)
    close(found.index, [case["index"], case["bayes_classifier"]["index"]], atol=0.006)
    small = wasserstein_index(x[:5000, :6], labels(x, norm.ppf(x[:, 6]))[:5000])
    close(small.noise_floor, case["estimator_n5000_M20"]["mean"][5], atol=0.006)


def test_rows_sorted_by_the_outcome_do_not_fake_an_effect():
    y = np.arange(2000) >= 1000
    found = wasserstein_index(np.column_stack([np.ones(2000), y]), y, bins=2)
    close(found.index, [0, wasserstein_distance([0], y) / (2 * y.var())], atol=0.06)
