import json
import math
from fractions import Fraction
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import friedmanchisquare, kendalltau

import diverse_tf as dv
from diverse_tf.ranking import METHODS, compare_methods, rank_spread, to_ranks

CASES = json.loads(Path(__file__).with_name("aggregation_cases.json").read_bytes())["cases"]


@st.composite
def rankings(draw, most_features=6):
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    shape = draw(st.integers(1, 6)), draw(st.integers(1, most_features))
    return to_ranks(rng.integers(0, draw(st.sampled_from([3, 1000])), shape)).to_numpy()


@pytest.mark.parametrize(
    ("case", "name"),
    [pytest.param(c, n, id=f"{c['name']}-{n}") for c in CASES for n in c["expected"]],
)
def test_values_from_independent_implementations(case, name):
    expected = case["expected"][name]
    method = name.removesuffix("_a005").removesuffix("_rho")
    found = dv.consensus(case["ranks"], method, damping=0.05 if "a005" in name else 0.15)
    if "cost" in expected:
        assert (found.cost, found.optimal) == (expected["cost"], True)
        if "n_optima" in expected:
            assert bool(found.ties) == (expected["n_optima"] > 1)
    elif method == "rra":
        scores = np.exp(found.log_rho) if name == "rra_rho" else found.scores
        np.testing.assert_allclose(scores, expected["scores"], rtol=1e-9, atol=0)
    else:
        np.testing.assert_allclose(found.scores, expected["scores"], rtol=0, atol=1e-9)


def kemeny_cost(ranks, positions):
    later = positions[:, None] > positions
    signs = np.sign(ranks[:, None, :] - ranks[:, :, None])
    return ((signs[:, later] + 1) / 2).sum()


@pytest.mark.parametrize(
    ("method", "cost"),
    [("kemeny", kemeny_cost), ("footrule", lambda ranks, places: np.abs(ranks - places).sum())],
)
@given(ranks=rankings())
def test_optima_and_their_ties_match_brute_force(method, cost, ranks):
    size = ranks.shape[1]
    every = np.array(list(permutations(range(1, size + 1))))
    costs = np.array([cost(ranks, positions) for positions in every])
    optima = every[costs == costs.min()]
    cuts = [k for k in range(size + 1) if ((optima <= k) == (optima[0] <= k)).all()]
    blocks = np.searchsorted(cuts, optima[0])
    found = dv.consensus(ranks, method)
    assert found.cost == costs.min() == cost(ranks, np.argsort(found.order) + 1)
    np.testing.assert_array_equal(found.ranks, to_ranks([-blocks]).iloc[0])


@pytest.mark.parametrize("method", METHODS)
@given(ranks=rankings(most_features=8), random=st.randoms())
def test_labels_and_the_order_of_models_do_not_matter(method, ranks, random):
    models, features = (random.sample(range(size), size) for size in ranks.shape)
    found, shuffled = dv.consensus(ranks, method), dv.consensus(ranks[models][:, features], method)
    np.testing.assert_array_equal(shuffled.ranks, found.ranks[features])
    assert shuffled.cost == found.cost
    assert (np.diff(found.ranks[found.order]) >= 0).all()


@pytest.mark.parametrize("method", METHODS)
@given(ranks=rankings())
def test_unanimous_models_get_their_own_ranking(method, ranks):
    np.testing.assert_array_equal(dv.consensus(ranks[[0, 0, 0]], method).ranks, ranks[0])


def test_a_cycle_is_a_tie_under_the_features_names():
    ranks = pd.DataFrame([[1, 2, 3, 4], [2, 3, 1, 4], [3, 1, 2, 4]], columns=list("abcd"))
    found = dv.consensus(ranks)
    assert (found.ties, str(found)) == ([["a", "b", "c"]], "a = b = c > d")
    assert found.table["tied"].tolist() == [True, True, True, False]


def test_rra_still_ranks_where_rho_underflows():
    ranks = np.array([[1, 2, 3, 4]] * 1900 + [[4, 3, 2, 1]] * 100)
    found = dv.consensus(ranks, "rra")
    tail = (
        sum(math.comb(2000, k) * 3 ** (2000 - k) for k in range(1900, 2001)) / Fraction(4) ** 2000
    )
    assert found.log_rho[0] == pytest.approx(math.log(tail.numerator) - math.log(tail.denominator))
    assert found.scores[0] == found.scores[1] == 0
    assert found.ranks.tolist() == [1, 2, 3, 4]


def test_kemeny_out_of_time_says_so_and_is_no_worse_than_borda():
    ranks = to_ranks(np.random.default_rng(0).random((11, 60)))
    with pytest.warns(dv.DiverseWarning, match="not proved"):
        found = dv.consensus(ranks, time_limit=0)
    assert found.optimal is False
    assert sorted(found.order) == list(range(60))
    assert found.cost < dv.consensus(ranks, "borda").cost


@pytest.mark.parametrize(
    ("ranks", "cause"),
    [
        ([[0, 1, 2]], "run from 1 to 3"),
        ([[0.3, 0.2]], "to_ranks"),
        ([[1, 2], [2, np.nan]], "row 1, column 1 holds nan"),
        (pd.DataFrame({"a": [1], "b": ["two"]}), "column b holds two"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "named 'a'"),
        ([[1, 2], [1]], "one length"),
        ([1, 2, 3], "rows and columns"),
        (np.ones((1, 2001)), "limit"),
    ],
)
def test_bad_ranks(ranks, cause):
    with pytest.raises(dv.DiverseError, match=cause):
        dv.consensus(ranks)


def test_spread_and_agreement_match_scipy_and_a_count_by_hand():
    ranks = pd.DataFrame([[1, 2, 3, 4], [2, 1, 3.5, 3.5], [1, 2.5, 2.5, 4]], columns=list("abcd"))
    spread = rank_spread(ranks, top=2)
    assert spread.kendall_w == pytest.approx(friedmanchisquare(*ranks.T.to_numpy())[0] / 9)
    assert spread.table["top_share"].tolist() == pytest.approx([1, 2.5 / 3, 0.5 / 3, 0])
    assert spread.table.loc["b", ["best_rank", "worst_rank"]].tolist() == [1, 2.5]
    assert spread.agreed_pairs.sum(axis=1).tolist() == ["ac", "ad", "bd"]
    compared = compare_methods(ranks)
    tau = kendalltau(*(dv.consensus(ranks, name).ranks for name in ("comb_max", "borda")))[0]
    assert compared.agreement.loc["comb_max", "borda"] == pytest.approx(tau)
    assert tau < 1
