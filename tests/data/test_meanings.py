"""Columns, classes, ids and groups that are not what they seem."""

import unicodedata

import keras
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier

import diverse_tf as dv
from diverse_tf.sets.class_order import better_order
from tests import digits
from tests.cli.test_commands import diverse
from tests.loans import JOBS, NUMBERS, ROLES, TABLES, WITH_JOB, arrays, codes, prepared

(X, Y), TEST = arrays("val"), TABLES["test"]
FRAME = TABLES["val"][NUMBERS]


def test_fitted_models_read_their_columns_in_any_order(lender):
    frame = FRAME.rename(columns={"debt": "total debt"})
    boosted = LGBMClassifier(verbose=-1, n_estimators=5, n_jobs=1).fit(frame, Y)
    models, other = [lender, boosted, lambda x: lender(x.to_numpy())], frame.iloc[:, ::-1]
    with pytest.warns(dv.DiverseWarning, match="same rows"):
        found = dv.from_models(models, (frame, Y), (other, Y), alpha=0)
    expected = [np.ravel(lender(X)), boosted.predict_proba(frame)[:, 1], np.ravel(lender(X))]
    np.testing.assert_allclose(found.probabilities[..., 1], expected, atol=1e-6)
    assert dv.from_models([boosted], (other, Y), alpha=0).reference[:, 1] == pytest.approx(
        expected[1]
    )
    ranked = dv.ranking.permutation_importance(found, other, Y, repeats=1)
    pd.testing.assert_frame_equal(
        ranked[frame.columns], dv.ranking.permutation_importance(found, frame, Y, repeats=1)
    )


def test_an_importance_needs_a_label_for_each_row():
    found = dv.from_models([LogisticRegression().fit(X, Y)], (X, Y), alpha=0)
    with pytest.raises(dv.DiverseError, match="300 rows, but there are 299 labels"):
        dv.ranking.permutation_importance(found, X, Y[1:])


def test_tables_beside_an_array_share_one_order(network):
    data = prepared(network, val=(FRAME, Y), test=(TEST[NUMBERS[::-1]], None))
    np.testing.assert_array_equal(data.splits["test"].inputs[0], arrays("test")[0])


@pytest.mark.parametrize(
    ("name", "ids"),
    [("id", lambda n: n), ("customer", lambda n: 5000 + 3 * n), ("loanId", lambda n: n**3)],
)
def test_an_id_does_not_take_the_place_of_a_feature_that_is_a_group(network, name, ids):
    tables = {
        split: t[["approved", *NUMBERS]].assign(years=(t["years"] > 0) * 1, **{name: ids(t.index)})
        for split, t in TABLES.items()
    }
    with pytest.raises(dv.DiverseError, match=f"'{name}' has another whole number.*not 'years'"):
        prepared(network, **tables, target="approved", groups="years")
    named = prepared(network, **tables, target="approved", groups="years", ids=name)
    assert named.annotations.columns == NUMBERS


@pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")
@pytest.mark.parametrize("learnt", [" {}", "{}"])
@pytest.mark.parametrize("encoder", ["lookup", "hashing"])
def test_a_files_text_keeps_its_spaces_if_the_model_learnt_them(
    encoder, learnt, tmp_path, monkeypatch, undrawn
):
    words = [learnt.format(job) for job in JOBS]
    layer = keras.layers.StringLookup(vocabulary=words, output_mode="one_hot")
    if encoder == "hashing":
        layer = keras.layers.Hashing(64, output_mode="one_hot")
    job, hidden = keras.Input((1,), dtype="string", name="job"), keras.layers.Dense(1, "tanh")
    model = keras.Model(job, keras.layers.Dense(1, "sigmoid")(hidden(layer(job))))
    of_words = np.asarray(layer(np.array(words)[:, None]), float)
    model.set_weights(
        [of_words.T @ [[2], [-2], [-2]], np.zeros(1), np.full((1, 1), 3), np.zeros(1)]
    )
    monkeypatch.chdir(tmp_path)
    model.save("model.keras")
    table = pd.concat(t[["job"]].assign(part=name) for name, t in WITH_JOB.items())
    table.assign(y=(table["job"] == JOBS[0]) * 1, job=" " + table["job"]).to_csv("t.csv")
    flags = [
        "--split",
        "part",
        "--target",
        "y",
        "--candidates",
        "2",
        "--no-rank-features",
        "--out",
        "run",
    ]
    assert diverse("audit", "model.keras", "t.csv", *flags).exit_code == 0
    result = dv.load("run")
    assert result.summary["reference_accuracy"]["val"] == 1
    assert ("kept_spaces" in codes(result)) == (learnt != "{}")
    diverse("score", "run", "t.csv")
    decided = pd.read_csv("t-scores.csv")["reference_class"]
    assert decided.tolist() == (table["job"] == JOBS[0]).tolist()


def test_labels_of_minus_one_and_one_are_classes(lender):
    linear = LogisticRegression().fit(X, Y)
    models = [
        lender,
        linear.decision_function,
        linear.predict_proba,
        lambda x: 2 * linear.predict(x) - 1,
    ]
    with pytest.warns(dv.DiverseWarning, match="only decisions"):
        found = dv.from_models(models, (X, 2 * Y - 1), alpha=0)
    own = np.mean((np.ravel(lender(X)) > 0.5) == Y)
    assert found.candidates["val_score"].tolist() == [own, *[linear.score(X, Y)] * 3]


def test_a_better_order_of_the_classes_is_named_and_mends_it(mlp):
    names = np.array(
        ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    )
    splits = {
        k: (x, names[y])
        for k, (x, y) in {"train": digits.TRAIN, "val": digits.VAL, "test": digits.TEST}.items()
    }
    with pytest.raises(dv.DiverseError, match=", ".join(map(repr, names.tolist()))):
        digits.small_audit(mlp, **splits, candidates=1)
    with pytest.warns(dv.DiverseWarning):
        insisted = digits.small_audit(mlp, **splits, classes=sorted(names), candidates=1)
    assert "class_order" in codes(insisted)
    assert not codes(digits.small_audit(mlp, **splits, classes=names, candidates=1))
    swapped = np.array([0, 1, 2, 3, 5, 4, 6, 7, 8, 9])[digits.VAL[1]]
    for use in (
        lambda: dv.from_models([mlp], (digits.VAL[0], swapped), alpha=0),
        lambda: dv.flip(mlp, digits.TEST[0][:1], digits.TRAIN, (digits.VAL[0], swapped)),
    ):
        with pytest.raises(dv.DiverseError, match="learnt them as 0, 1, 2, 3, 5, 4, 6"):
            use()


@given(st.integers(0, 10**6), st.integers(2, 60), st.integers(5, 2000), st.floats(0, 1))
def test_no_other_order_is_seen_in_a_model_that_is_merely_weak(seed, classes, rows, skill):
    rng = np.random.default_rng(seed)
    labels, guesses = rng.choice(classes, (2, rows), p=rng.dirichlet(np.ones(classes)))
    assert better_order(labels, np.where(rng.random(rows) < skill, labels, guesses)) is None


def test_validation_rows_that_lack_a_class_are_refused_unless_that_is_chance(network, mlp):
    with pytest.raises(dv.DiverseError, match="have only the class 1"):
        prepared(network, val=(X[Y == 1], Y[Y == 1]))
    assert codes(prepared(network, val=(X[Y == 1][:3], Y[Y == 1][:3]))) == ["missing_classes"]
    kept = digits.VAL[1] < 8
    with pytest.raises(dv.DiverseError, match="none of the class 8, 9"):
        digits.small_audit(mlp, val=(digits.VAL[0][kept], digits.VAL[1][kept]), candidates=1)


def test_repeated_ids_get_a_caveat(network):
    data = prepared(network, **TABLES | {"test": TEST.replace("00701", "00700")}, **ROLES)
    with pytest.warns(dv.DiverseWarning, match="same id: '00700'"):
        data.note_caveats()


def test_spellings_of_one_group_are_one_group(network):
    decomposed = unicodedata.normalize("NFD", "Zürich")
    cities = np.resize(["Zürich", decomposed, "Genève"], 400)
    data = prepared(network, groups=cities)
    assert set(data.annotations.groups["group"]) == {"Zürich", "Genève"} and not data.caveats
    data = prepared(
        network, groups=np.resize(["Male", "Male", "male", "MALE ", "Fe male", "fe  male"], 400)
    )
    assert pd.Series(data.annotations.groups["group"]).value_counts().to_dict() == {
        "Male": 268,
        "Fe male": 132,
    }
    assert "'male' as 'Male'" in data.caveats[0].message


def test_the_threshold_reaches_importances_and_the_wasserstein_index():
    linear = LogisticRegression().fit(X, Y)
    found = dv.from_models([linear], (X, Y), alpha=0, threshold=0.8)
    decisions = (linear.predict_proba(X)[:, 1] > 0.8) * 1
    index = dv.ranking.wasserstein_index
    pd.testing.assert_frame_equal(index(X, found).index, index(X, [decisions]).index)
    own = dv.ranking.permutation_importance(
        found.models[0], X, Y, loss=lambda y, p: np.mean((p[:, 1] > 0.8) != y)
    )
    pd.testing.assert_frame_equal(dv.ranking.permutation_importance(found, X, Y, loss="error"), own)
    strict = FixedThresholdClassifier(linear, threshold=0.8).fit(X, Y)
    found = dv.from_models([strict], (X, Y), alpha=0)
    pd.testing.assert_frame_equal(index(X, found).index, index(X, [decisions]).index)
    pd.testing.assert_frame_equal(dv.ranking.permutation_importance(found, X, Y, loss="error"), own)
