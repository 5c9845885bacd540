"""A `DataLoader` gives all of its rows, and keeps them as they are."""

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, Subset, TensorDataset

from diverse_tf.data.readers.datasets import dataset_parts, with_copied_rows
from tests.models.torch.test_forms import Rows, Stream

X, Y = torch.arange(46.0).reshape(23, 2), torch.arange(23)
ROWS = TensorDataset(X, Y)


def whole_batches():
    return BatchSampler(range(23), 5, drop_last=True)


LOADERS = {
    "drop_last": lambda: DataLoader(ROWS, 5, drop_last=True),
    "less than a batch": lambda: DataLoader(ROWS, 64, drop_last=True),
    "a batch sampler": lambda: DataLoader(ROWS, batch_sampler=whole_batches()),
    "a sampler of batches": lambda: DataLoader(ROWS, None, sampler=whole_batches()),
    "a stream": lambda: DataLoader(Stream(X, Y), 5, drop_last=True),
    "one replica": lambda: DataLoader(
        ROWS, 5, sampler=DistributedSampler(ROWS, 1, 0, False, drop_last=True), drop_last=True
    ),
}


@pytest.mark.parametrize("name", LOADERS)
def test_no_row_is_lost_and_the_loader_still_drops_its_last_batch(name):
    loader = LOADERS[name]()
    x, y, _ = dataset_parts(loader, "test", in_order=True)
    np.testing.assert_array_equal(x, X)
    np.testing.assert_array_equal(y, Y)
    assert sum(len(labels) for _, labels in loader) in (0, 20)


@pytest.mark.parametrize(
    ("wrap", "rows_in"),
    [
        (TensorDataset, lambda data: data.tensors[0]),
        (lambda x, y: Subset(Rows(x.numpy(), y), range(23)), lambda data: data.dataset.x),
        (lambda x, y: DataLoader([*zip(x, y, strict=True)], 5), lambda data: data.dataset[0][0]),
    ],
)
def test_a_copy_has_the_same_rows_in_its_own_memory(wrap, rows_in):
    original = wrap(x := X.clone(), Y)
    copy = with_copied_rows(original)
    assert type(copy) is type(original)
    np.testing.assert_equal(dataset_parts(copy, "copy"), dataset_parts(original, "original"))
    rows_in(copy)[:] = -1
    assert torch.equal(x, X)
