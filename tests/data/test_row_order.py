"""Labels, ids and groups stay with their rows, and splits that share rows are noticed."""

import warnings

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import diverse_tf as dv
from diverse_tf.data.checks.overlap import note_shared_rows
from diverse_tf.data.splits import Split
from diverse_tf.errors import noted, noting
from tests.loans import NUMBERS, TABLES, arrays, codes, fitted_models, prepared

TEST, (X, Y) = TABLES["test"], arrays("test")
SHUFFLED = TEST.sample(frac=1, random_state=0)
slices = tf.data.Dataset.from_tensor_slices


@pytest.mark.parametrize(
    "roles",
    [
        {"groups": TEST["sex"], "ids": TEST["id"]},
        {"groups": TEST[["sex"]], "ids": TEST[["id"]]},
        {"groups": {"sex": TEST["sex"][::-1]}, "ids": pd.concat(TABLES.values())["id"]},
    ],
)
@pytest.mark.parametrize("x", [SHUFFLED[NUMBERS], SHUFFLED[NUMBERS].to_numpy()])
def test_pandas_objects_are_matched_by_their_index(network, x, roles):
    labels = TEST["approved"] if isinstance(x, pd.DataFrame) else SHUFFLED["approved"]
    data = prepared(network, test=(x, labels == "yes"), **roles)
    assert data.annotations.groups == {"sex": SHUFFLED["sex"].tolist()}
    assert data.annotations.ids == {"id": SHUFFLED["id"].tolist()}
    assert data.splits["test"].labels.tolist() == (SHUFFLED["approved"] == "yes").tolist()


def test_so_are_predictions_and_the_labels_of_an_importance():
    scores = {
        k: pd.Series(m.predict_proba(TEST[NUMBERS])[:, 1], TEST.index)
        for k, m in fitted_models().items()
    }
    mixed = {
        name: p.sample(frac=1, random_state=seed) for seed, (name, p) in enumerate(scores.items())
    }
    with warnings.catch_warnings(action="ignore"):
        expected = dv.compare(scores, (None, Y)).summary
        for predictions in (mixed, pd.DataFrame(mixed)):
            found = dv.compare(predictions, (None, SHUFFLED["approved"])).summary
            assert found["ambiguity"] == expected["ambiguity"]
            assert found["reference_accuracy"] == expected["reference_accuracy"]
    importances = [
        dv.ranking.permutation_importance(
            fitted_models(), TEST[NUMBERS], table["approved"], repeats=1
        )
        for table in (TEST, SHUFFLED)
    ]
    pd.testing.assert_frame_equal(*importances)


def test_an_index_that_was_made_anew_goes_by_position_unless_that_is_in_doubt(network):
    fresh = SHUFFLED.reset_index(drop=True)
    data = prepared(
        network, test=(fresh[NUMBERS], SHUFFLED["approved"] == "yes"), groups=SHUFFLED["sex"]
    )
    assert data.annotations.groups["sex"] == SHUFFLED["sex"].tolist() and not data.caveats
    with pytest.raises(dv.DiverseError, match=r"index of groups.*\.loc.*\.to_numpy"):
        prepared(network, test=(fresh[NUMBERS][::-1], None), groups=fresh["sex"])
    shifted = TEST["sex"].set_axis(TEST.index + 9)
    with pytest.raises(dv.DiverseError, match="only 391 of the 400"):
        prepared(network, test=(TEST[NUMBERS], None), groups=shifted)


class Shuffling(keras.utils.PyDataset):
    def __len__(self):
        return 1

    def __getitem__(self, _):
        order = np.random.default_rng().permutation(len(X))
        return X[order], Y[order]


@pytest.mark.parametrize(
    "make",
    [
        lambda: slices((X, Y)).shuffle(400).batch(32),
        lambda: slices((X, Y)).batch(8).shuffle(50, seed=0).prefetch(1),
        lambda: slices(X).shuffle(3).batch(32),
        Shuffling,
    ],
)
def test_rows_that_reshuffle_are_refused_where_their_order_matters(network, loans, make):
    for use in (
        lambda: prepared(network, test=make(), groups=TEST["sex"].to_numpy()),
        lambda: prepared(network, test=(make(), Y)),
        lambda: loans.score(make()),
    ):
        with pytest.raises(dv.DiverseError, match=r"another order.*without shuffling"):
            use()
    assert len(prepared(network, test=make()).splits["test"]) == 400


def test_a_fixed_shuffle_gets_a_caveat_and_random_noise_none(network):
    fixed = slices((X, Y)).shuffle(400, reshuffle_each_iteration=False).batch(32)
    noisy = slices((X, Y)).batch(32).map(lambda x, y: (x + tf.random.normal((), dtype=x.dtype), y))
    ids = TEST["id"].to_numpy()
    assert codes(prepared(network, test=fixed, ids=ids)) == ["shuffled_rows"]
    assert codes(prepared(network, test=noisy, ids=ids)) == []


def shared(**splits):
    with noting(), warnings.catch_warnings(action="ignore"):
        note_shared_rows({name: Split((x,), None) for name, x in splits.items()})
        return noted()


def test_a_leak_between_splits_is_counted():
    train = arrays("train")[0]
    [leak] = shared(train=train, test=np.vstack([X[:180], train[:20].astype("float32")]))
    assert leak.message.startswith("20 of the 200 test rows are in train too")
    words = np.array([f"text {number}" for number in range(300)], object)
    assert shared(val=words[:200], test=words[150:].astype(str))[0].code == "shared_rows"
    assert shared(val=X, test=X[::-1])[0].code == "shared_rows"


@given(st.integers(0, 10**6), st.integers(2, 5000), st.integers(30, 2000), st.integers(30, 2000))
def test_duplicates_in_the_data_are_no_leak(seed, distinct, first, second):
    rows = np.random.default_rng(seed).zipf(1.3, (first + second, 1)) % distinct
    assert not shared(train=rows[:first], test=rows[first:])
