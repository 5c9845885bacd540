import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from nbclient import NotebookClient
from nbformat import read

import diverse_tf as dv
from experiments import fetch, figures, table1
from experiments.claims import claims_table
from experiments.data import load_images
from experiments.networks import references
from experiments.scales import PAPER, SMOKE
from experiments.study import command
from experiments.verdicts import FAILS, HOLDS, OPEN, Above, Side, verdict_of
from tests import zoo

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DIVERSE_DATA", raising=False)


def run(main, *args):
    return CliRunner().invoke(main, args, catch_exceptions=False)


@pytest.mark.parametrize(
    ("name", "rebuild", "sites"),
    [
        ("mnist", dv.rebuild_mlp, {"film": 3}),
        ("cifar10", dv.rebuild_vgg16, {"film_conv": 13, "film": 1}),
        ("pneumoniamnist", dv.rebuild_resnet50, {"film_conv": 49, "film_res": 16}),
        ("vit", dv.rebuild_vit, {"film": 18}),
    ],
)
@pytest.mark.slow
def test_each_network_has_the_papers_sites(name, rebuild, sites):
    network = references.NETWORKS[name]
    found = rebuild(network.build((8, 8, 1), 3, replace(SMOKE[name], blocks=None)))._network.sites
    assert Counter(site.name.rpartition("_")[0] for site in found) == sites
    assert {site.kind for site in found} == set(network.sites)


def test_a_dense_patch_embedding_gets_no_site_in_the_papers_vit():
    model = zoo.vit()[0]
    assert (len(dv.rebuild_vit(model).sites), len(dv.modulate(model, sites="dense").sites)) == (
        2,
        3,
    )


@pytest.mark.slow
def test_the_paper_scale_feeds_keras_backbones_as_keras_does_and_thaws_block_5(monkeypatch):
    vgg16, x = keras.applications.VGG16, np.random.default_rng(0).random((2, 32, 32, 3), "float32")
    monkeypatch.setattr(keras.applications, "VGG16", lambda **kw: vgg16(weights=None, **kw))
    network = references.NETWORKS["cifar10"]
    model = network.build(x.shape[1:], 10, PAPER["cifar10"])
    fed = keras.Model(model.input, model.layers[1].output)(x)
    np.testing.assert_allclose(fed, keras.applications.vgg16.preprocess_input(255 * x), atol=1e-4)
    phases = network.phases(model, PAPER["cifar10"], 1)
    assert [len(model.trainable_weights) for _ in phases] == [4, 4 + 6]


@pytest.mark.slow
@pytest.mark.usefixtures("undrawn")
def test_table_1_marks_what_is_extrapolated_or_missing_and_resumes(monkeypatch):
    monkeypatch.setitem(SMOKE, "mnist", replace(SMOKE["mnist"], epochs=3, timed=162, width=1 / 4))
    for name in ("pneumoniamnist", "cifar10", "vit"):
        monkeypatch.setitem(SMOKE, name, replace(SMOKE[name], data=name))
    first = run(table1.main, "--scale", "smoke")
    assert "CIFAR-10 (VGG16) is empty. There is no data/cifar10.npz. Fetch it with" in first.stdout
    cells = pd.read_csv("results/smoke/table1.csv").dropna(subset="seconds")
    assert set(cells["network"]) == {"mnist"}
    assert cells["timed"].tolist() == [1, 1, 162, 162, 162, 162, 2, 2, 2, 2]
    assert first.stdout.count(" [1] ") == first.stdout.count(" [162] ") == 2
    again = run(table1.main, "--scale", "smoke")
    assert (again.stderr, again.stdout in first.stdout) == ("", True)


@pytest.mark.slow
def test_a_study_gives_every_figure_of_its_network(monkeypatch):
    monkeypatch.setitem(SMOKE, "mnist", replace(SMOKE["mnist"], timed=12, width=1 / 4))
    monkeypatch.setattr("diverse_tf.report.page.curves", lambda *_: "")  # the runs' own plots
    assert run(command("mnist", ""), "--scale", "smoke", "--study").exit_code == 0
    assert "vit has no results" in run(figures.main, "--scale", "smoke").stderr
    made = {path.name for path in Path("results/smoke").iterdir()}
    assert made == {
        "mnist",
        "table3.md",
        "claims.md",
        *(f"figure{number}.png" for number in range(2, 9)),
    }


def test_the_best_setting_is_chosen_on_validation_rows():
    runs = pd.DataFrame({"network": "a", "epsilon": 0.01, "grids": ["z0", "z0", "lam"]})
    runs = runs.assign(rashomon_ratio=[1, 0.8, 1], ambiguity=[0.9, 0.1, 0.1])
    for name in ("ambiguity", "discrepancy", "vpr", "capacity_bits"):
        runs[f"val_{name}"] = [0.01, 0.02, 0.03]
    assert figures.best_settings(runs)["ambiguity"].tolist() == [0.1]
    assert figures.best_settings(runs)["grids"].tolist() == ["z0"]


def test_the_committed_table_3_follows_from_the_committed_results():
    shutil.copytree(ROOT / "results/laptop", "results/laptop")
    made = figures.table3(figures.Stored("laptop", figures.MAIN_NETWORKS))
    assert made == Path("results/laptop/table3.md").read_text(encoding="utf-8").rstrip()


def test_the_committed_verdicts_follow_from_the_committed_results():
    shutil.copytree(ROOT / "results/laptop", "results/laptop")
    made = claims_table("laptop")
    assert made == Path("results/laptop/claims.md").read_text(encoding="utf-8").rstrip()
    assert all("Likely" in line for line in made.splitlines() if f"**{FAILS}" in line)


@pytest.mark.parametrize(
    ("high", "low", "options", "verdict"),
    [
        ([3, 4], [1, 2], {}, HOLDS),
        ([1, 2], [2, 4], {}, FAILS),
        ([2, 4], [1, 3], {}, OPEN),
        ([9], [1, 2], {}, OPEN),
        ([9], [1], {"is_one_run_enough": True}, HOLDS),
        ([3, 4], [1, 2], {"obstacle": "m = 3 against 60"}, OPEN),
    ],
)
def test_a_verdict_needs_ranges_that_lie_apart(high, low, options, verdict):
    part = Above(Side("a", high), Side("b", low), **options)
    assert verdict_of([part, Above(Side("c", [1, 2]), Side.bound(0))]) == verdict


def test_one_failed_download_leaves_the_others(monkeypatch):
    def unreachable():
        raise OSError("no route")

    images = {"x": np.full((20, 4, 4), 255, np.uint8), "y": np.arange(20) % 2}
    arrays = {f"{part}_{split}": a for part, a in images.items() for split in ("train", "test")}
    monkeypatch.setitem(fetch.SOURCES, "mnist", ("tfds", lambda: arrays))
    monkeypatch.setitem(fetch.SOURCES, "cifar10", ("tfds", unreachable))
    assert "cifar10: the download failed (no route)" in run(fetch.main, "cifar10", "mnist").stderr
    assert load_images("mnist").rows() == {"train": 18, "val": 2, "test": 20}


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem)
@pytest.mark.slow
def test_notebooks_run_and_draw(path):
    notebook = read(path, as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": path.parent}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
