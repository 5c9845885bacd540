"""The forms of rows and of outputs."""

from collections import UserDict
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

import diverse_tf as dv
from tests import loans
from tests import torch_zoo as zoo

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

NAMES = ("train", "val", "test")
QUICK = {"method": "aimed", "candidates": 2, "rank_features": False, "epsilon": 0.05}


def audited(module, form=lambda x, y: (x, y), **options):
    return dv.audit(module, *(form(*zoo.tensors(name)) for name in NAMES), **QUICK | options)


class Ending(nn.Module):
    def __init__(self, end):
        super().__init__()
        self.body, self.end = zoo.trained("mlp"), end

    def forward(self, x):
        return self.end(self.body(x))


class Named(Ending):
    def forward(self, first, rest):
        return super().forward(torch.cat([first, rest], dim=1))


class Batchwise(Ending):
    def forward(self, batch):
        return super().forward(batch["x"])


class Rows(Dataset):
    """It has no IndexError to end it."""

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.y)

    def __getitem__(self, row):
        return {"x": self.x[row % len(self)], "label": int(self.y[row % len(self)])}


class Stream(IterableDataset):
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __iter__(self):
        return zip(self.x, self.y, strict=True)


def same(x):
    return x


FORMS = {
    "tensors with gradients": (Ending, lambda x, y: (x.requires_grad_(), y)),
    "doubles": (Ending, lambda x, y: (x.double().numpy(), y.numpy())),
    "a frame": (Ending, lambda x, y: (pd.DataFrame(x.numpy()), y)),
    "a data set": (Ending, TensorDataset),
    "a stream": (Ending, Stream),
    "a loader": (Ending, lambda x, y: DataLoader(TensorDataset(x, y), 64)),
    "a tuple": (Named, lambda x, y: ((x[:, :1], x[:, 1:]), y)),
    "by name": (Named, lambda x, y: (UserDict(rest=x[:, 1:], first=x[:, :1]), y)),
    "three tensors": (Named, lambda x, y: TensorDataset(x[:, :1], x[:, 1:], y)),
    "dicts": (Ending, Rows),
    "under another name": (Ending, lambda x, y: ({"image": x}, y)),
    "a whole batch": (Batchwise, lambda x, y: DataLoader(Rows(x, y), 50)),
}
ENDINGS = {
    "probabilities": lambda z: z.softmax(1),
    "by hand": lambda z: z.exp() / z.exp().sum(1, keepdim=True),
    "log-probabilities": lambda z: z.log_softmax(1),
    "one logit": lambda z: (z[:, 1:] - z[:, :1]).squeeze(),
    "one sigmoid": lambda z: torch.sigmoid(z[:, 1:] - z[:, :1]),
    "an object": lambda z: SimpleNamespace(logits=z, loss=None, hidden=z + 1),
    "a dict": lambda z: {"features": z.exp(), "logits": z},
    "a tuple": lambda z: (z[:, None].expand(-1, 3, -1), z),
}


@pytest.fixture(scope="module")
def plain():
    return audited(Ending(same)).rashomon_set


@pytest.mark.parametrize("name", FORMS)
def test_each_form_of_rows_gives_the_same_set(name, plain):
    kind, form = FORMS[name]
    found = audited(kind(same), form).rashomon_set
    np.testing.assert_array_equal(found.labels, plain.labels)
    np.testing.assert_allclose(found.probabilities, plain.probabilities, atol=1e-5)


@pytest.mark.parametrize("name", ENDINGS)
def test_each_form_of_output_gives_the_same_members(name):
    options = {"method": "diverse", "sigma0": 0.1, "epsilon": 1}
    ends = ENDINGS[name], same
    found, expected = (audited(Ending(end), **options).rashomon_set for end in ends)
    assert len(found) == 2
    np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=1e-5)


def test_a_sigmoid_that_has_rounded_to_one_keeps_its_loss():
    steep = (lambda z: 20 * (z[:, 1] - z[:, 0]), lambda z: (20 * (z[:, 1] - z[:, 0])).sigmoid())
    first, second = (audited(Ending(end)).summary["reference_loss"] for end in steep)
    assert first == second


def test_the_labels_tell_the_task():
    x = zoo.tensors("train")[0]
    torch.manual_seed(0)
    regressor = zoo.fitted(zoo.mlp(1), x, x[:, :1], functional.mse_loss)
    assert audited(regressor, lambda x, _: (x, x[:, 0])).summary["task"] == "regression"
    tagger = zoo.fitted(zoo.mlp(3), x, 1.0 * (x > 0), functional.binary_cross_entropy_with_logits)
    found = audited(tagger, lambda x, _: (x, x > 0))
    with torch.no_grad():
        expected = found.export(0)(zoo.tensors("test")[0]).sigmoid()
    np.testing.assert_allclose(found.rashomon_set.probabilities[0], expected, atol=1e-5)


class Reader(nn.Module):
    config = SimpleNamespace(id2label={0: "YES", 1: "NO"})

    def __init__(self):
        super().__init__()
        self.words, self.rnn = nn.Embedding(9, 6), nn.GRU(6, 6, batch_first=True)
        self.out = nn.Linear(6, 2)

    def forward(self, input_ids, attention_mask):
        states = self.rnn(self.words(input_ids))[0] * attention_mask[..., None]
        return self.out(states.sum(1))


def test_text_comes_through_a_tokenizer_at_any_length_and_under_the_modules_own_classes():
    def tokens(table):
        rows = [torch.tensor([len(word) for word in own.split()]) for own in table["text"]]
        ids = nn.utils.rnn.pad_sequence(rows, batch_first=True)
        return UserDict(input_ids=ids, attention_mask=1 * (ids > 0))

    tables = [
        pd.DataFrame({"text": ["a " * k + own for own in t["approved"]], "y": t["approved"]})
        for k, t in enumerate(loans.TABLES.values())
    ]
    torch.manual_seed(0)
    module = zoo.fitted(Reader(), dict(tokens(tables[2])), 1 - zoo.tensors("test")[1])
    result = dv.audit(module, *tables, target="y", preprocess=tokens, **QUICK)
    assert result.summary["reference_accuracy"]["test"] == 1
    assert result.summary["unseen_layers"] == ["rnn"]
    assert result.score(pd.DataFrame({"text": ["a a no"]}))["decision"].tolist() == ["NO"]


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (Ending(lambda z: functional.dropout(z, 0.5)), "changes from call to call"),
        (Ending(lambda z: z.softmax(0)), "rest of its batch"),
        (Ending(lambda z: (z, z)), "output="),
        (Ending(lambda z: z.argmax(1)), "one row of scores"),
        (Ending(lambda z: z / 0 * 0), "NaN"),
        (Ending(lambda z: z[:, :1].softmax(1)), "softmax of one unit"),
        (nn.Linear(5, 2), r"fails on train x, of shape \(400, 3\)"),
    ],
)
def test_a_module_that_cannot_be_audited_is_refused_with_the_cause(module, cause):
    with pytest.raises(dv.DiverseError, match=cause):
        audited(module)


def test_wrappers_and_other_types_of_float(plain):
    found = audited(nn.DataParallel(Ending(same))).rashomon_set
    np.testing.assert_array_equal(found.probabilities, plain.probabilities)
    for dtype, allowed in ((torch.float64, 1e-6), (torch.bfloat16, 0.03)):
        module = zoo.mlp()
        module.load_state_dict(zoo.trained("mlp").state_dict())
        result = audited(module.to(dtype))
        np.testing.assert_allclose(result.rashomon_set.reference, plain.reference, atol=allowed)
        assert result.export(0)[0].weight.dtype == dtype
