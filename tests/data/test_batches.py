"""Whatever `model.fit` takes gives the rows that it holds."""

from itertools import cycle

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy import sparse

import diverse_tf as dv
from diverse_tf.data import row_views
from diverse_tf.data.readers.datasets import dataset_parts
from tests.loans import SETTINGS, arrays, prepared

X, Y = arrays("test")
X = X.astype("float32")
slices = tf.data.Dataset.from_tensor_slices


def batches(x=X, y=Y):
    return ((x[start : start + 64], y[start : start + 64]) for start in range(0, len(y), 64))


class Batches(keras.utils.PyDataset):
    def __init__(self, x=X, y=Y):
        super().__init__()
        self.parts = list(batches(x, y))

    def __len__(self):
        return len(self.parts)

    def __getitem__(self, index):
        return self.parts[index]


def without_shapes(x, y):
    return tuple(tf.numpy_function(lambda *pair: pair, [x, y], [x.dtype, y.dtype]))


FORMS = {
    "one-hot rows": lambda: slices((X, np.eye(2)[Y])),
    "rows with a column of labels": lambda: slices((X, Y[:, None])),
    "whole batches": lambda: slices((X, Y)).batch(50, drop_remainder=True),
    "a dropped remainder": lambda: slices((X, Y)).batch(64, drop_remainder=True).prefetch(1),
    "one batch": lambda: tf.data.Dataset.from_tensors((X, Y)),
    "unbatched again": lambda: slices((X, np.eye(2)[Y])).batch(7).unbatch(),
    "cached, filtered": lambda: slices((X, Y)).filter(lambda *_: True).cache().batch(9).prefetch(2),
    "cut from an endless one": lambda: slices((X, Y)).repeat().filter(lambda *_: True).take(400),
    "buckets": lambda: slices((X, Y)).bucket_by_sequence_length(lambda x, _: 1, [9], [64, 64]),
    "zipped": lambda: tf.data.Dataset.zip(slices(X).batch(64), slices(Y).batch(64)),
    "no shapes": lambda: slices((X, Y)).batch(64).map(without_shapes),
    "rows with no shapes": lambda: slices((X, Y)).map(without_shapes),
    "sparse tensors": lambda: (
        slices((X, Y)).batch(64).map(lambda x, y: (tf.sparse.from_dense(x), y))
    ),
    "x alone": lambda: (slices(X), Y),
    "PyDataset": Batches,
    "PyDataset of sparse batches": lambda: Batches(sparse.csr_matrix(X)),
    "generator": batches,
    "generator of lists": lambda: ([x, y] for x, y in batches()),
    "csr": lambda: (sparse.csr_matrix(X), Y),
    "coo": lambda: (sparse.coo_array(X), Y),
    "tensors": lambda: (tf.constant(X), tf.constant(Y)),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_rows(network, form):
    test = prepared(network, test=FORMS[form]()).splits["test"]
    np.testing.assert_array_equal(test.inputs[0], X)
    np.testing.assert_array_equal(test.labels, Y)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: slices((X, Y)).filter(lambda *_: True).repeat().batch(8), "repeats for ever"),
        (lambda: cycle(batches()), "starts again"),
        (type("Endless", (keras.utils.PyDataset,), {"num_batches": None}), "no end"),
        (lambda: (1 / n for n in (1, 0)), r"fails after 1 batches \(division by zero"),
        (lambda: (X, Y, Y, Y), r"or \(x, y, weights\)"),
    ],
)
def test_what_cannot_be_read_is_refused(network, make, cause):
    with pytest.raises(dv.DiverseError, match=cause):
        prepared(network, test=make())


def test_a_remainder_that_cannot_be_read_is_counted_in_a_warning():
    dataset = slices((X, Y)).batch(64, drop_remainder=True).map(lambda x, y: (2 * x, y))
    with pytest.warns(dv.DiverseWarning, match="test leaves out 16 of its rows"):
        assert len(dataset_parts(dataset, "test")[0]) == 384


@pytest.mark.parametrize("form", ["PyDataset", "csr"])
def test_the_other_functions_take_them_too(lender, loans, form):
    def x():
        return Batches() if form == "PyDataset" else sparse.csr_matrix(X)

    assert loans.score(x())["disagreement"].equals(loans.samples["disagreement"])
    modulated = dv.modulate(lender, 2, example=x())
    np.testing.assert_allclose(modulated.predict(x(), [0, 0])[:, 1:], lender(X), atol=1e-6)
    found = dv.from_models([lender], FORMS[form](), alpha=0)
    np.testing.assert_allclose(found.reference[:, 1:], lender(X), atol=1e-6)
    for measure in (
        lambda x: dv.ranking.permutation_importance([lambda a: lender(a)], x, Y, repeats=1),
        lambda x: dv.ranking.wasserstein_index(x, found).index,
    ):
        np.testing.assert_allclose(measure(x()), measure(X), atol=1e-6)


def test_large_sparse_rows_for_a_sparse_input_are_made_dense_in_parts(lender, loans, monkeypatch):
    monkeypatch.setattr(row_views, "LARGEST_COPY_BYTES", 1000)
    model = keras.Sequential([keras.Input((3,), sparse=True), *lender.layers[1:]])
    splits = [(sparse.csr_matrix(4 * x), y) for x, y in map(arrays, ("train", "val", "test"))]
    result = dv.audit(model, *splits, **SETTINGS, divide_by=4)
    assert isinstance(result._run.rows["test_rows"].inputs[0], row_views.RowView)
    assert result.summary["ambiguity"] == loans.summary["ambiguity"]
    np.testing.assert_allclose(result.importances, loans.importances, atol=1e-6)
