import html
import re
from pathlib import Path

import numpy as np
import pytest

import diverse_tf as dv
from tests import zoo
from tests.cli.test_commands import FLAGS, diverse
from tests.digits import TEST, TRAIN, VAL, small_audit

ROOT = Path(__file__).parents[2]


def test_each_is_warned_once_and_reaches_whoever_reads_the_run(mlp, tmp_path):
    unscaled, groups = (255 * VAL[0], VAL[1]), ["few"] * 3 + ["many"] * 200
    with pytest.warns(dv.DiverseWarning) as warned:
        small_audit(mlp, val=unscaled, test=unscaled, groups=groups, candidates=2, out=tmp_path)
    stored = dv.load(tmp_path)
    caveats = {caveat["code"]: caveat["message"] for caveat in stored.summary["caveats"]}
    assert list(caveats) == ["same_rows", "small_groups", "near_chance"]
    assert [str(w.message) for w in warned if w.category is dv.DiverseWarning] == [
        *caveats.values()
    ]
    for text in ((tmp_path / "report.html").read_text("utf-8"), stored._repr_html_(), repr(stored)):
        assert all(m in " ".join(html.unescape(text).split()) for m in caveats.values())
    assert small_audit(mlp, candidates=2).summary["caveats"] == []


@pytest.mark.filterwarnings("ignore::diverse_tf.DiverseWarning")
def test_one_from_wrapping_the_model_reaches_its_audit():
    model, *pair = zoo.MODELS["hidden_in_layers"]()
    summary = dv.audit(dv.modulate(model), *[pair] * 3, candidates=1, rank_features=False).summary
    assert summary["caveats"][0]["code"] == "unseen_layers"


@pytest.mark.usefixtures("undrawn")
def test_those_from_reading_files_reach_each_run_of_a_sweep(mlp, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mlp.save("model.keras")
    np.savez("d.npz", x_train=TRAIN[0], y_train=TRAIN[1], x_test=TEST[0], w_train=TRAIN[1])
    done = diverse(
        "sweep",
        "model.keras",
        "d.npz",
        "--out",
        "swept",
        *FLAGS,
        "--seed",
        "0,1",
        "--guards",
        "auto",
    )
    assert done.stderr.count("Warning") == 2 + 2  # the last is each run's own
    found = [dv.load(run).summary["caveats"] for run in Path("swept/runs").iterdir()]
    expected = ["unused_arrays", "held_out_val", "unchecked_val"]
    assert [[c["code"] for c in run] for run in found] == [expected] * 2


def test_the_docs_list_every_code():
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("diverse_tf/**/*.py"))
    section = (ROOT / "docs/reference/results.md").read_text("utf-8").partition("## Caveats")[2]
    listed = re.findall(r"^\| `(\w+)`", section.partition("\n## ")[0], re.MULTILINE)
    assert set(listed) == set(re.findall(r'[cC]aveat\(\s*"(\w+)"', source))
