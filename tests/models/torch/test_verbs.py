"""Each verb on a module, and its run's folder."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import diverse_tf as dv
from tests import loans
from tests import torch_zoo as zoo

pytestmark = pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")

GIVEN = loans.TABLES | loans.ROLES | {"groups": "sex", "features": loans.NUMBERS}
REVIEW = {"refit": zoo.refit, "retrainings": 8, "candidates": 8, "epsilon": 0.03}


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory):
    out = tmp_path_factory.mktemp("torch") / "run"
    return dv.review(zoo.trained("mlp"), **GIVEN, **REVIEW, out=out), out


def test_a_review_has_every_step_and_stores_no_pickle(reviewed):
    result, out = reviewed
    assert [*result.steps] == ["forecast", "stability", "selection_gap", "equalized_odds"]
    assert result.summary["expected_churn"] > 0 and result.summary["ambiguity"] > 0
    assert result.explain("00700").data["reasons"]
    kinds = {path.suffix for path in out.rglob("[!.]*") if path.is_file()}
    assert kinds <= {".safetensors", ".npz", ".npy", ".json", ".csv", ".html", ".png", ".md"}


def test_a_stored_run_goes_into_any_module_of_the_same_build(reviewed):
    result, out = reviewed
    with pytest.raises(
        dv.DiverseError, match=r"weights of a Sequential, but not its code.*--model"
    ):
        dv.load(out).export(0)
    (other := zoo.mlp())[4] = nn.ReLU()
    with pytest.raises(dv.DiverseError, match="built like"):
        dv.load(out, model=other).export(0)
    stored = dv.load(out, model=zoo.mlp())
    for own, expected in ((stored, result), (stored.steps["forecast"], result.steps["forecast"])):
        probabilities = expected.rashomon_set.probabilities[0, :, 1]
        np.testing.assert_allclose(zoo.chances(own.export(0)), probabilities, atol=1e-5)


def test_a_steered_module_is_what_its_record_says_and_fits_the_users_class(tmp_path):
    asked = {"goal": "churn", "previous": zoo.trained("mlp"), "strengths": 2, "out": tmp_path}
    asked |= {"sites": ["res", "4.conv2"], "guards": None, "epsilon": 0.1}
    first, again = (dv.improve(zoo.trained("residual"), **GIVEN, **asked) for _ in range(2))
    for step in (first, again, dv.load(tmp_path, model=zoo.residual())):
        accuracy = np.mean((zoo.chances(step.model) > 0.5) == loans.arrays("test")[1])
        assert accuracy == pytest.approx(step._record.line("accuracy")["after"])
    zoo.residual().load_state_dict(load_file(tmp_path / "improved.safetensors"))


def test_the_ensemble_is_the_mean_of_its_runs_logits(reviewed, tmp_path):
    forecast, model = reviewed[0].steps["forecast"], reviewed[0]._all_models.model
    runs = [forecast.export(number) for number in range(3)]
    inputs = [loans.arrays("val")[0]]
    model.files.save(model.merged(runs, inputs), path := tmp_path / "all")
    with torch.no_grad():
        expected = sum(own.eval()(zoo.tensors("val")[0]) for own in runs).div(3).softmax(1)
    found = model.twin(model.files.load(path, model.loading), inputs).predict(inputs)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("name", ["cnn", "transformer"])
def test_a_flip_exports_a_module_that_decides_otherwise(name):
    module, x = zoo.trained(name), loans.arrays("test")[0]
    row = np.abs(zoo.chances(module) - 0.5).argmin()
    flips = dv.flip(module, x[[row]], *map(loans.arrays, ("train", "val")), epsilon=0.03)
    assert (zoo.chances(flips.export(0))[row] > 0.5) != (zoo.chances(module)[row] > 0.5)


def test_sensitive_sites_and_a_blocks_name_choose_among_them():
    study = dv.Study(zoo.trained("transformer"), **GIVEN)
    for sites, count in (("sensitive", 2), ("blocks.layers.1", 5)):
        result = study.audit(sites=sites, method="rays", candidates=2, rank_features=False)
        assert len(result.sensitivity()) == result.summary["sites"] == count


def test_modules_are_compared_with_each_other_and_with_other_libraries(tmp_path):
    modules, roles = {k: zoo.trained(k) for k in ("mlp", "cnn", "transformer")}, loans.ROLES
    mixed = dv.compare(modules | loans.fitted_models(), GIVEN["test"], **roles, rank_features=False)
    expected = [*map(zoo.chances, modules.values())]
    np.testing.assert_allclose(mixed.rashomon_set.probabilities[:3, :, 1], expected, atol=1e-6)
    result = dv.compare(modules, GIVEN["test"], **roles, out=tmp_path, rank_features=False)
    stored = dv.load(tmp_path, model=[zoo.Transformer(), zoo.mlp(), zoo.Cnn()])
    assert stored.score(GIVEN["val"]).equals(result.score(GIVEN["val"]))


MODULE = """
import torch
torch.manual_seed(0)
net = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
"""
COMMANDS = """
import sys
from diverse_tf.cli import main
for line in (
    "review net.py:net --train train.csv --val val.csv --test test.csv --target approved --id id "
    "--group sex --goals selection_gap --candidates 4 --no-rank-features --out run",
    "score run val.csv --model net.py:net",
    "export run --member 0 --model net.py:net",
):
    assert not main(line.split(), standalone_mode=False)
assert not {"keras", "tensorflow", "jax"} & {*sys.modules}
"""


@pytest.mark.slow
def test_the_commands_take_a_module_from_a_file_and_need_no_other_framework(tmp_path):
    for name, table in loans.TABLES.items():
        table.drop(columns="region").to_csv(tmp_path / f"{name}.csv", index=False)
    Path(tmp_path, "net.py").write_text(MODULE)
    subprocess.run([sys.executable, "-c", COMMANDS], cwd=tmp_path, check=True)
    assert [*load_file(tmp_path / "run" / "member_0.safetensors")] == [
        *("0.bias", "0.weight", "2.bias", "2.weight")
    ]
    assert len(Path(tmp_path, "val-scores.csv").read_text().splitlines()) == 301
