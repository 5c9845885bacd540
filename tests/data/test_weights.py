import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import diverse_tf as dv
from diverse_tf.data.readers.npz import read_dataset
from diverse_tf.data.splits import Split
from diverse_tf.models.keras.engine.evaluation import Engine
from tests import made
from tests.loans import NUMBERS, TABLES, arrays, codes, fitted_models, prepared

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

X, Y = arrays("val")
W = np.arange(len(Y)) % 4
WEIGHTED = {name: t.assign(w=np.arange(len(t)) % 4) for name, t in TABLES.items()}
COLUMNS = {"target": "approved", "ids": "id", "groups": ["sex", "region"]}


@pytest.mark.parametrize("make", [made.imbalanced, made.friedman, made.tagged])
def test_whole_weights_give_the_losses_of_repeated_rows(make):
    model, _, (x, y), _ = make()
    network, weights = dv.modulate(model)._network, np.arange(len(y)) % 4
    engine, repeated = Engine(network, 256, "graph"), np.repeat(np.arange(len(y)), weights)
    modulations = network.modulations(np.random.default_rng(0).normal(0, 0.2, (3, 8)))
    rows = engine.load(Split((x,), y, weights), "val")
    scores = engine.score(rows, modulations, out := np.empty((3, *rows.reference.shape), "float32"))
    expected = engine.score(engine.load(Split((x[repeated],), y[repeated]), "val"), modulations)
    np.testing.assert_allclose(scores.loss, expected.loss, rtol=1e-5)
    assert rows.loss == pytest.approx(network.task.mean_loss(y, rows.reference, weights), rel=1e-5)
    assert (
        scores.accuracy.tolist()
        == engine.score(engine.load(Split((x,), y), ""), modulations)[1].tolist()
    )

    rise = network.task.row_losses(y, out[0]) - network.task.row_losses(y, rows.reference)
    draws = np.random.default_rng(0).integers(len(y), size=(2000, len(y)))
    spread = np.average(rise[draws], axis=1, weights=weights[draws]).std()
    assert scores.loss_error[0] == pytest.approx(spread, rel=0.08)


@pytest.mark.parametrize("method", ["diverse", "rays", "aimed"])
def test_members_hold_on_the_loss_that_the_model_was_trained_for(method, tmp_path, undrawn):
    model, *parts = made.imbalanced(repeats=8)
    (x, y), options = parts[1], {"method": method, "candidates": 16, "rank_features": False}

    def rises(result):
        probs = result.on_validation().probabilities.astype(float)[..., 1]
        losses = [log_loss(y, p, sample_weight=1 + 7 * y) for p in (made.outputs(model, x), *probs)]
        return np.array(losses[1:]) - losses[0]

    dv.audit(model, *parts, class_weight={0: 1, 1: 8}, **options, out=tmp_path)
    found = rises(stored := dv.load(tmp_path))
    assert len(found) > 3 and found.max() <= 0.01
    table = stored.candidates.query("member")
    np.testing.assert_allclose(table["val_loss_increase"], found, atol=1e-5)
    assert "validation weighted loss" in stored.summary["message"]
    if method == "rays":
        assert rises(dv.audit(model, *parts, **options)).max() > 0.03
        flips = stored.flip([row := int(stored.samples["disagreement"].idxmax())])
        cost = log_loss(y, made.outputs(flips.export(row), x), sample_weight=1 + 7 * y)
        own = stored.summary["reference_loss"]["val"]
        assert flips.table["loss_increase"][0] == pytest.approx(cost - own, abs=1e-4)


def shuffled_series():
    order = np.random.default_rng(0).permutation(len(Y)) + 1000
    frame = pd.DataFrame(X, order, NUMBERS)
    return frame, Y, pd.Series(W, order).sort_index()


def tf_data():
    tf = pytest.importorskip("tensorflow")
    return tf.data.Dataset.from_tensor_slices((X, Y, W)).batch(64)


class Batches(keras.utils.PyDataset):
    num_batches = 3

    def __getitem__(self, index):
        return tuple(part[100 * index : 100 * index + 100] for part in (X, Y, W))


@pytest.mark.parametrize(
    "make",
    [
        lambda: (X, Y, W),
        lambda: [X, Y, W[:, None].tolist()],
        lambda: (X, Y, {"out": W}),
        shuffled_series,
        tf_data,
        Batches,
    ],
)
def test_each_form_gives_the_same_weights(network, make):
    data = prepared(network, make(), make())
    assert data.splits["val"].weights.tolist() == W.tolist()
    assert "partly_weighted" not in codes(data)


def test_a_column_is_no_feature_and_class_weights_multiply_it(network):
    tables = WEIGHTED | {"test": TABLES["test"]}
    for class_weight in ({"YES": 8}, {1: 8}, {0: 1, True: 8}):
        data = prepared(network, **tables, **COLUMNS, weights="w", class_weight=class_weight)
        assert data.splits["val"].weights.tolist() == (W * (1 + 7 * Y)).tolist()
    assert data.annotations.columns == NUMBERS
    assert set(data.splits["test"].weights) == {1, 8}


def test_test_rows_need_be_no_table_for_a_column_of_weights(network):
    data = prepared(
        network,
        WEIGHTED["train"],
        WEIGHTED["val"],
        (X, None),
        target="approved",
        features=NUMBERS,
        weights="w",
    )
    assert data.splits["val"].weights.tolist() == W.tolist()


def test_held_out_rows_keep_their_weights(lender, tmp_path):
    np.savez(tmp_path / "d.npz", x_train=X, y_train=Y, sample_weight_train=1 + Y, x_test=X[:9])
    given = read_dataset(tmp_path / "d.npz")
    val = dv.audit(lender, **given, candidates=1, rank_features=False)._run.rows["validation"]
    assert val.weights.tolist() == (1 + val.labels).tolist()


def test_fitted_models_and_their_ranking_take_weights():
    models, val = fitted_models(), WEIGHTED["val"]
    result = dv.compare(models, WEIGHTED["test"], val, weights="w", epsilon=1, **COLUMNS)
    expected = [
        log_loss(Y, m.predict_proba(val[NUMBERS]), sample_weight=W) for m in models.values()
    ]
    assert result.candidates["val_loss"].tolist() == pytest.approx(expected)
    plain = dv.compare(models, TABLES["test"], TABLES["val"], epsilon=1, **COLUMNS)
    assert not np.allclose(result.importances, plain.importances)


def test_weights_on_one_split_alone_get_a_caveat(network):
    assert "partly_weighted" in codes(prepared(network, val=(X, Y, W)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"val": (X, Y, W[1:])}, r"300 rows, but weights of shape \(299,\)"),
        ({"val": (X, Y, W - 1)}, "weight of row 0 of val is -1"),
        ({"val": (X, Y, W * np.nan)}, "is nan"),
        ({"val": (X, Y, 0 * W)}, "all 0"),
        ({"val": (X, Y, ["a"] * 300)}, "one number per row"),
        ({"weights": W}, "names a column"),
        ({**TABLES, **COLUMNS, "weights": "w"}, "no column 'w'"),
        ({**TABLES, **COLUMNS, "weights": "debt", "features": ["income"] * 3}, "twice"),
        ({"class_weight": {2: 1}}, "by index from 0 to 1"),
        ({"class_weight": {0: 1, "0": 2}}, "each class once"),
        ({"class_weight": "balanced"}, "must be a mapping"),
        ({"class_weight": {0: 1, 1: 8}, "classes": [1, 0]}, "names or indices"),
    ],
)
def test_bad_weights_are_refused(network, options, cause):
    with pytest.raises(dv.DiverseError, match=cause):
        prepared(network, **options)
