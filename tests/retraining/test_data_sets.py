"""`new_rows` with the user's own training, on a data set in place of arrays."""

import keras
import numpy as np
import pytest
import torch
from torch.utils import data

import diverse_tf as dv
from diverse_tf.data.readers.datasets import dataset_parts
from tests import loans
from tests.toy_adapter import Logistic

X, Y = loans.arrays("train")
TENSORS = data.TensorDataset(torch.tensor(X), torch.tensor(Y))


class Rows(data.Dataset):
    def __len__(self):
        return len(X)

    def __getitem__(self, row):
        return TENSORS[row]


class Stream(data.IterableDataset):
    def __iter__(self):
        return iter(TENSORS)


def pipeline():
    if keras.backend.backend() != "tensorflow":
        pytest.skip("tf.data needs TensorFlow")
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices((X, Y))


DATA_SETS = {
    "tensors": lambda: TENSORS,
    "dataset": Rows,
    "loader": lambda: data.DataLoader(Rows(), 32),
    "shuffled loader": lambda: data.DataLoader(TENSORS, 32, shuffle=True),
    "loader of a subset": lambda: data.DataLoader(
        data.ConcatDataset([TENSORS, TENSORS]),
        32,
        sampler=data.SubsetRandomSampler(range(400, 800)),
    ),
    "tf.data": lambda: pipeline().batch(32),
    "shuffled tf.data": lambda: pipeline().shuffle(400).batch(32).prefetch(1),
}


def forecast(train, seen):
    def refit(rows, val, seed):
        x, y, _ = dataset_parts(rows, "train")
        seen.append((type(rows), x))
        return Logistic.fit(x, y, seed)

    splits = train, loans.arrays("val"), loans.arrays("test")
    return dv.forecast(Logistic.fit(X, Y, 0), *splits, refit=refit, new_rows=0.1, retrainings=4)


@pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")
@pytest.mark.parametrize("name", DATA_SETS)
def test_each_refit_gets_a_data_set_without_a_sixth_of_the_rows(name):
    train, seen = DATA_SETS[name](), []
    forecast(train, seen)
    refits = [{*map(tuple, x)} for _, x in seen[-4:]]
    assert [len(x) for _, x in seen[-4:]] == [*map(len, refits)] == [333] * 4
    assert refits[0] != refits[1] and refits[0] < {*map(tuple, X)}
    assert issubclass(seen[-1][0], data.DataLoader) == isinstance(train, data.DataLoader)
    assert len(dataset_parts(train, "train")[0]) == 400


def test_a_weighted_sampler_keeps_each_rows_weight():
    sampler = data.WeightedRandomSampler(torch.tensor(Y * 1.0 + 1e-9), 400)
    from diverse_tf.data.readers.subsets import with_rows

    x, y, _ = dataset_parts(
        with_rows(data.DataLoader(TENSORS, 32, sampler=sampler), np.arange(200)), "x"
    )
    assert len(x) == 200 and y.all() and {*map(tuple, x)} <= {*map(tuple, X[:200])}


def test_rows_that_cannot_be_told_apart_are_refused_before_any_training():
    seen = []
    with pytest.raises(dv.DiverseError, match="rows of an IterableDataset cannot be left out"):
        forecast(Stream(), seen)
    noisy = (
        pipeline()
        .batch(32)
        .map(lambda x, y: (x + keras.random.normal((), dtype=x.dtype, seed=SEEDS), y))
    )
    with pytest.raises(dv.DiverseError, match="other values on each pass"):
        forecast(noisy, seen)
    assert not seen


SEEDS = keras.random.SeedGenerator(0)
