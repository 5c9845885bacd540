"""Ordinary modules are read as PyTorch itself runs them, and are left as they were."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.utils import checkpoint

import diverse_tf as dv
from diverse_tf.models.registry import adapted
from tests import loans
from tests.cli.test_commands import diverse
from tests.models.torch.ordinary import (
    HABITS,
    HEADS,
    Base,
    Case,
    Checkpointed,
    Heads,
    both,
    numbers,
)
from tests.models.torch.test_running import knobs_of

pytestmark = [
    pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning", "ignore:Sparse"),
    pytest.mark.filterwarnings("ignore:None of the inputs", "ignore:torch.quantize"),
    pytest.mark.usefixtures("undrawn"),
]

TABLES = {name: table[:150] for name, table in loans.TABLES.items()}
TRAIN, TEST = TABLES["train"], TABLES["test"]
GIVEN = TABLES | {"target": "approved", "ids": "id", "features": loans.NUMBERS}
QUICK = {"method": "aimed", "candidates": 2, "epsilon": 0.05, "rank_features": False}


def fitted(case, seed=0):
    return case.refit(TRAIN, None, seed)


def weights(module):
    return {name: tensor.to_dense().tolist() for name, tensor in module.state_dict().items()}


def assert_serves(case, module, probabilities):
    np.testing.assert_allclose(probabilities[:, 1], case.served(module, TEST), atol=1e-5)


@pytest.mark.parametrize("name", HEADS)
def test_the_audited_head_is_the_one_that_is_served(name):
    case = HEADS[name]
    result = dv.audit(fitted(case), **GIVEN, **QUICK, output=case.output)
    assert_serves(case, fitted(case), result.rashomon_set.reference)
    assert_serves(case, result.export(0), result.rashomon_set.probabilities[0])


@pytest.mark.parametrize("name", HABITS)
def test_an_audit_changes_nothing_and_its_folder_scores_files_as_it_does(name, tmp_path):
    case, out = HABITS[name], tmp_path / "run"
    module = fitted(case)
    before = weights(module)
    result = dv.audit(module, **GIVEN, **QUICK, output=case.output, sites="foldable", out=out)
    found = result.rashomon_set
    assert_serves(case, fitted(case), found.reference)
    assert_serves(case, result.export(0), found.probabilities[0])
    assert np.abs(found.probabilities[0] - found.reference).max() > 1e-3

    source = tmp_path / "net.py"
    source.write_text(f"from {Case.__module__} import HABITS\nnet = HABITS[{name!r}].build()\n")
    TEST.to_csv(tmp_path / "rows.csv", index=False)
    pl.DataFrame(TEST.to_dict("list")).write_parquet(tmp_path / "rows.parquet")
    result.score(TEST).to_csv(tmp_path / "live.csv", index=False)
    live = pd.read_csv(tmp_path / "live.csv")
    for file in ("rows.csv", "rows.parquet"):
        scores = tmp_path / f"{file}-scores.csv"
        done = diverse("score", out, tmp_path / file, "--model", f"{source}:net", "--out", scores)
        assert done.exit_code == 0, done.output
        pd.testing.assert_frame_equal(pd.read_csv(scores), live, atol=1e-5)

    assert weights(module) == before
    for key, tensor in load_file(out / "reference.safetensors").items():
        assert key not in before or tensor.tolist() == before[key]


@pytest.mark.parametrize("name", HABITS)
def test_a_forecast_holds_the_modules_that_refit_makes(name, tmp_path):
    case = HABITS[name]
    options = {"refit": case.refit, "retrainings": 4, "output": case.output, "out": tmp_path}
    result = dv.forecast(fitted(case), **GIVEN, **options)
    seed = int(result.candidates["seed"][1])
    loaded = dv.load(tmp_path, model=case.build()).export(1)
    assert weights(result.export(1)) == weights(loaded) == weights(fitted(case, seed))
    assert_serves(case, fitted(case, seed), result.rashomon_set.probabilities[1])


@pytest.mark.parametrize("sites", ["hidden", "input"])
@pytest.mark.parametrize("form", [torch.clone, torch.Tensor.numpy])
def test_a_forward_that_works_in_place_leaves_the_users_rows_alone(form, sites):
    case = HABITS["in place"]
    splits = [(form(numbers(rows)), 1 * (rows["approved"] == "yes")) for rows in TABLES.values()]
    result = dv.audit(fitted(case), *splits, **QUICK, sites=sites)
    assert_serves(case, result.export(0), result.rashomon_set.probabilities[0])
    for (x, _), table in zip(splits, TABLES.values(), strict=True):
        np.testing.assert_array_equal(x, numbers(table))


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpoint_changes_no_gradient_and_works_again_afterwards(use_reentrant):
    class Plain(Checkpointed):
        def features(self, x):
            return self.block(self.hidden(x).tanh())

    def gradients(build):
        torch.manual_seed(0)
        knobs = knobs_of(build(use_reentrant))
        hidden = knobs.prefix([numbers(TEST).numpy()], np.arange(9))
        return knobs.logit_gradients(hidden, knobs.identity[None], lambda logits: (logits, None))[0]

    before = dict(vars(checkpoint))
    assert gradients(Plain).all()
    np.testing.assert_array_equal(gradients(Checkpointed), gradients(Plain))
    assert all(vars(checkpoint)[name] is value for name, value in before.items())


def test_a_weight_that_a_pass_constrains_takes_no_site_in():
    knobs = knobs_of(fitted(HABITS["max_norm"]), ["all", "embedding"])
    holders = {site.layer: site.holder for site in knobs.sites}
    assert holders["bands"] is None and holders["hidden"] == "hidden"


def test_a_module_under_autocast_is_held_to_the_precision_of_that():
    class Mixed(Base):
        def forward(self, x):
            with torch.autocast("cpu"):
                return super().forward(x)

    module = Mixed()
    found = dv.audit(module, **GIVEN, **QUICK).rashomon_set.reference
    np.testing.assert_allclose(found[:, 1], Case(Mixed).served(module, TEST).float(), atol=0.01)


def test_a_clamp_in_place_is_not_undone():
    case = HEADS["a clamp"]
    module = fitted(case)
    module.pack = lambda a, b: a.sigmoid_().clamp_(0.3, 0.7)
    result = dv.audit(module, **GIVEN, **QUICK | {"method": "rays"})
    assert_serves(case, fitted(case), result.rashomon_set.reference)


@pytest.mark.parametrize(
    ("pack", "cause"),
    [
        (lambda a, b: 100 * a.sigmoid(), "come from a sigmoid, but they range from"),
        (lambda a, b: both(a, b).softmax(1) / 2, "come from a softmax, but .* sum to 0.5"),
        (lambda a, b: nn.functional.logsigmoid(a), "logarithm of a label's probability"),
        (lambda a, b: both(a, b).log_softmax(1)[:, 1], "logarithm of a label's probability"),
    ],
)
def test_scores_that_are_neither_logits_nor_probabilities_are_refused(pack, cause):
    with pytest.raises(dv.DiverseError, match=cause):
        dv.audit(Heads(pack), **GIVEN, **QUICK)


def test_every_row_is_checked_and_not_only_the_first_few():
    x = numbers(TEST).numpy()
    module = nn.Sequential(nn.Linear(3, 1), nn.Softplus())
    module[0].weight.data.fill_(0.01)
    module[0].bias.data.zero_()
    model = adapted(module, {}).infer_task(x, "x")
    assert model.predict([x]).max() < 1
    with pytest.raises(dv.DiverseError, match="began as probabilities, but they range from"):
        model.predict([1000 * x])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_quantised_module_is_not_taken_for_one_that_the_training_changed():
    def refit(train, val, seed):
        return torch.ao.quantization.quantize_dynamic(fitted(Case(Base), seed))

    result = dv.forecast(refit(None, None, 0), **GIVEN, refit=refit, retrainings=4)
    assert_serves(Case(Base), refit(None, None, 0), result.rashomon_set.reference)


def test_each_refit_is_checked():
    scaled = Case(partial(Heads, lambda a, b: 100 * a.sigmoid()), lambda output: output[:, 0] / 100)
    with pytest.raises(dv.DiverseError, match=r"with the seed \d+.*come from a sigmoid"):
        dv.forecast(fitted(HEADS["a clamp"]), **GIVEN, refit=scaled.refit, retrainings=4)
