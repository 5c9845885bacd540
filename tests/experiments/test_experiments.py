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
from baselines.judging import Judge, prepared
from experiments import comparison, costs, fetch, figures, rehearsal, table1, timings, trials
from experiments.claims_page import claims_page
from experiments.data import load_images
from experiments.networks import references
from experiments.networks.experiment import Experiment
from experiments.scales import PAPER, SMOKE
from experiments.study import command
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
    monkeypatch.setattr(keras.applications, "VGG16", lambda **kw: vgg16(**kw | {"weights": None}))
    network = references.NETWORKS["cifar10"]
    model = network.build(x.shape[1:], 10, PAPER["cifar10"])
    fed = keras.Model(model.input, model.layers[1].output)(x)
    np.testing.assert_allclose(fed, keras.applications.vgg16.preprocess_input(255 * x), atol=1e-4)
    stages = network.stages(model, PAPER["cifar10"])
    assert [len(model.trainable_weights) for _ in stages] == [4, 4 + 6]


@pytest.fixture(scope="module")
def shared_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("experiments")


@pytest.fixture
def small_mlp(monkeypatch, shared_folder, undrawn):
    """The tests that use it train one reference between them."""
    monkeypatch.chdir(shared_folder)
    grids = {name: {name: grid[name][:1]} for name, grid in SMOKE["mnist"].grids.items()}
    small = replace(SMOKE["mnist"], width=1 / 4, grids=grids, timed_stronger=0, timed_epochs=2)
    monkeypatch.setitem(SMOKE, "mnist", small)


@pytest.mark.long
@pytest.mark.usefixtures("small_mlp")
def test_table_1_marks_what_is_extrapolated_or_missing_and_resumes(monkeypatch):
    for name in ("pneumoniamnist", "cifar10", "vit"):
        monkeypatch.setitem(SMOKE, name, replace(SMOKE[name], data=name))
    first = run(table1.main, "--scale", "smoke")
    assert "CIFAR-10 (VGG16) is empty. There is no data/cifar10.npz. Fetch it with" in first.stdout
    cells = pd.read_csv("results/smoke/table1.csv").dropna(subset="seconds")
    assert set(cells["network"]) == {"mnist"}
    assert cells["timed"].tolist() == [1, 1, 1, 1, 6, 6, 6, 6]
    assert [first.stdout.count(mark) for mark in ("[2 epochs]", "[1]", "[6]")] == [2, 2, 4]
    small, large = cells.groupby("m")["seconds"].apply(np.array)
    scales = large / small * 162 / 640
    assert scales[1:].max() < 0.999 < scales[0]  # only `fit` has no setup that counts once
    assert "MNIST (MLP): timing Dropout" in first.stderr
    again = run(table1.main, "--scale", "smoke")
    assert (again.stderr, again.stdout in first.stdout) == ("", True)


@pytest.mark.long
@pytest.mark.usefixtures("small_mlp")
def test_a_study_gives_every_figure_of_its_network(monkeypatch):
    drawn = []
    monkeypatch.setattr(figures, "save_figure", lambda figure, path: drawn.append(path.name))
    assert run(command("mnist", ""), "--scale", "smoke", "--study").exit_code == 0
    assert "vit has no results" in run(figures.main, "--scale", "smoke").stderr
    assert drawn == [f"figure{number}.png" for number in range(2, 9)]
    assert {"table3.md", "claims.md"} < {path.name for path in Path("results/smoke").iterdir()}
    compared = pd.read_csv("results/smoke/mnist/comparison.csv")
    assert (compared["method"].nunique(), set(compared["candidates"])) == (5, {2})


@pytest.mark.slow
@pytest.mark.usefixtures("small_mlp")
def test_drawn_candidates_are_judged_as_the_whole_search_judges_them():
    experiment, options = Experiment("mnist", "smoke"), {"seed": 1, "epsilon": 9.0}
    drawn = comparison.drawn_from(experiment, experiment.compared, 2, options | {"candidates": 12})
    whole = experiment.search(experiment.compared, candidates=12, **options).rashomon_set
    rows = whole.candidates.sample(2, random_state=1)
    np.testing.assert_allclose(drawn.candidates["val_loss"], rows["val_loss"], rtol=1e-5)
    np.testing.assert_allclose(drawn.probabilities, whole.probabilities[rows.index], atol=1e-5)


@pytest.mark.long
@pytest.mark.usefixtures("small_mlp")
def test_trials_resume_and_feed_the_claims():
    arguments = "mnist", "--scale", "smoke", "--seeds"
    assert "no run 'other'" in run(trials.main, *arguments, "1", "--only", "other").stderr
    run(trials.main, *arguments, "1", "--only", "sites")
    resumed = run(trials.main, *arguments, "1").stderr
    assert "Retraining, seed 0" in resumed and "sites" not in resumed
    run(trials.main, *arguments, "3", "--only", "DIVERSE", "--only", "Dropout")
    run(costs.main, "mnist", "--scale", "smoke", "--whole-retraining")
    assert (pd.read_csv("results/smoke/mnist/costs.csv")[["fit", "compiled"]] > 0).all(axis=None)
    page = claims_page("smoke")
    assert page.count("| 3, trials |") >= 3 and page.count("| 3, costs |") == 2


@pytest.mark.slow
@pytest.mark.usefixtures("small_mlp")
def test_the_effects_of_sites_by_row_average_to_an_audits_sensitivity():
    experiment = Experiment("mnist", "smoke")
    audit = experiment.search(experiment.swept, candidates=2, epsilon=9.0)
    val = experiment.swept.val
    judge = Judge(*prepared(experiment.reference, val, val, latent_dim=2), 2)
    effects = trials.site_effects(judge, audit.candidates.filter(regex="^z_").to_numpy())
    np.testing.assert_allclose(effects.mean(axis=1), audit.sensitivity()["delta_tvd"], atol=1e-6)


def test_a_short_sample_scales_only_what_grows_with_candidates_and_rows():
    found = timings._sampled(lambda candidates: 40 + 3 * (candidates + 1), 12, 162, growth=5)
    assert found.scaled_to(162) == pytest.approx(40 + 5 * 3 * 163)


def test_the_best_setting_is_chosen_on_validation_rows_by_the_mean_of_its_seeds():
    runs = pd.DataFrame({"latent_dim": [2, 2, 4, 4, 8], "grids": [*["z0"] * 4, "lam"]})
    runs = runs.assign(network="a", epsilon=0.01, sigma0=0.1, z0="zeros")
    runs = runs.assign(rashomon_ratio=[1, 0, 0.8, 0.8, 1], ambiguity=[0.9, None, 0.1, 0.1, 0.9])
    for name in ("ambiguity", "discrepancy", "vpr", "capacity_bits"):
        runs[f"val_{name}"] = [0.03, None, 0.02, 0.02, 0.04]
    assert figures.best_settings(runs)["latent_dim"].tolist() == [4]


def test_the_committed_table_3_follows_from_the_committed_results():
    shutil.copytree(ROOT / "results/laptop", "results/laptop")
    made = figures.table3(figures.Stored("laptop", figures.MAIN_NETWORKS))
    assert made == Path("results/laptop/table3.md").read_text(encoding="utf-8").rstrip()


def test_the_subset_is_the_same_rows_in_whatever_order_the_source_has():
    rng = np.random.default_rng(0)
    x, y = rng.integers(256, size=(50, 2, 2, 3), dtype=np.uint8), np.arange(50) % 10
    wanted, order = {"test": fetch.digests(x[[7, 3]], y[[7, 3], None])}, rng.permutation(50)
    found = fetch.picked({"x_test": x[order], "y_test": y[order]}, wanted)
    np.testing.assert_equal(found, {"x_test": x[[7, 3]], "y_test": [7, 3]})
    with pytest.raises(dv.DiverseError, match="1 images of the subset are not in test"):
        fetch.picked({"x_test": x[:5], "y_test": y[:5]}, wanted)
    sizes = {split: len(set(own)) for split, own in np.load(fetch.SUBSET).items()}
    assert sizes == {"train": 11_000, "test": 3_000}


def test_the_papers_sweep_has_its_budget():
    each = 162 + 320 + 640 + 1284 + 2562 + 5120
    assert rehearsal.swept_candidates(PAPER["mnist"]) == 5 * 10 * 5 * each + 4 * 10 * 162


def test_one_failed_download_leaves_the_others(monkeypatch):
    def unreachable():
        raise OSError("no route")

    images = {"x": np.full((20, 4, 4), 255, np.uint8), "y": np.arange(20) % 2}
    arrays = {f"{part}_{split}": a for part, a in images.items() for split in ("train", "test")}
    monkeypatch.setitem(fetch.SOURCES, "mnist", ("experiments", lambda: arrays))
    monkeypatch.setitem(fetch.SOURCES, "cifar10", ("tfds", unreachable))
    assert "cifar10: the download failed (no route)" in run(fetch.main, "cifar10", "mnist").stderr
    assert load_images("mnist").rows() == {"train": 18, "val": 2, "test": 20}


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.stem)
@pytest.mark.long
def test_notebooks_run_and_draw(path):
    notebook = read(path, as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": path.parent}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
