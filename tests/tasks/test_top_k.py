import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata

import diverse_tf as dv
from diverse_tf.tasks import top_k
from tests import made
from tests.digits import small_audit

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")


def ranked(scores):
    return rankdata(-scores, method="ordinal", axis=-1)


@given(st.lists(st.integers(0, 4), min_size=2, max_size=30), st.data())
def test_exactly_k_are_selected_whatever_the_ties(scores, data):
    scores, k = np.array(scores, float), data.draw(st.integers(1, len(scores) - 1))
    assert top_k.ranks(scores).tolist() == ranked(scores).tolist()
    chosen = top_k.selected(scores, top_k.share_of(k, len(scores)))
    assert chosen.tolist() == (ranked(scores) <= k).tolist()


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    model, train, val, test = made.imbalanced()
    options = {"groups": test[0][:, 2] > 0, "out": (folder := tmp_path_factory.mktemp("calls"))}
    dv.audit(model, train, val, test, top_k=0.05, method="aimed", candidates=16, **options)
    return dv.load(folder), folder


def test_the_top_five_percent_are_counted_as_such(calls):
    (model, train, val, test), (result, folder) = made.imbalanced(), calls
    found, own = result.rashomon_set, made.outputs(model, test[0])
    places = ranked(np.vstack([own, found.probabilities[..., 1]]))
    assert (found.decide(found.probabilities).sum(axis=1) == 56).all()
    is_in, samples = places <= 56, result.samples
    drop_out, get_in = is_in[0] & ~is_in.all(axis=0), ~is_in[0] & is_in.any(axis=0)
    replaced = (is_in[0] & ~is_in).sum(axis=1).max()
    counts = {"drop_out": drop_out.sum(), "get_in": get_in.sum(), "most_replaced": replaced}
    assert result.summary["selection"] == {"selected": 56, **counts}
    assert result.summary["ambiguity"] == (drop_out | get_in).mean()
    assert samples["best_rank"].tolist() == places.min(axis=0).tolist()
    assert samples["worst_rank"].tolist() == places.max(axis=0).tolist()
    assert (samples["decision"] == "selected").tolist() == is_in[0].tolist()
    assert result.groups["get_in"].tolist() == np.bincount(test[0][:, 2] > 0, get_in).tolist()
    page = (folder / "report.html").read_text("utf-8")
    assert f"{drop_out.sum()} of the 56 selected rows drop out" in page

    # A threshold at the model's own cut also counts members that only shift every score.
    options = {"threshold": np.sort(own)[-57:-55].mean(), "rank_features": False}
    faked = dv.audit(model, train, val, test, method="aimed", candidates=16, **options)
    assert 0 < drop_out.sum() < (faked.samples["disagreement"][is_in[0]] > 0).sum()


def test_the_candidate_table_selects_the_same_share_of_the_validation_rows(calls):
    result, (x, y) = calls[0], made.imbalanced()[2]
    is_in = ranked(made.outputs(result.export(3), x)) <= 40
    assert result.candidates["val_accuracy"][3] == np.mean(is_in == y)


def test_a_flip_moves_its_row_past_the_others(calls):
    result, x = calls[0], made.imbalanced()[3][0]
    rows = result.samples.sort_values("rank")["row"].iloc[[40, 55, 56, 80]].tolist()
    table = (flips := result.flip(rows)).table
    assert table["flipped"].all()
    assert table["change"].tolist() == ["drops out"] * 2 + ["gets in"] * 2
    for row, to_class in zip(rows, table["to_class"], strict=True):
        assert (ranked(made.outputs(flips.export(row), x))[row] <= 56) == to_class


def test_new_rows_compete_with_each_other_in_however_many_parts(calls):
    result, x = calls[0], made.imbalanced()[3][0]
    [whole] = result._scored([x[:100], x[100:]], None)
    assert whole["worst_rank"].equals(result.samples["worst_rank"])
    assert result.score(x[:200])["reference_class"].sum() == 10


def test_predictions_are_compared_by_their_ranks():
    scores = np.linspace(0.1, 0.9, 50)
    swapped = scores[[*range(44), 45, 44, *range(46, 50)]]
    result = dv.compare({"a": scores, "lower": scores / 2, "swapped": swapped}, top_k=5)
    assert result.samples.query("disagreement > 0")["row"].tolist() == [44, 45]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"top_k": 5}, "one score per row"),
        ({"top_k": 1.0}, "share between 0 and 1"),
        ({"top_k": 297}, "below the 297 test rows"),
        ({"top_k": 5, "threshold": 0.5}, "not both"),
    ],
)
def test_a_bad_top_k_is_refused(mlp, options, cause):
    with pytest.raises(dv.DiverseError, match=cause):
        small_audit(mlp, **options)
