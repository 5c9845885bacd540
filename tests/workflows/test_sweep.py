import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import diverse_tf as dv
from diverse_tf.data.annotations import Annotations
from diverse_tf.data.files.storage import read_json, write_json
from diverse_tf.workflows import sweep_jobs
from tests.digits import SETTINGS, TEST, TRAIN, VAL


def small_sweep(model, **options):
    return dv.sweep(model, TRAIN, VAL, TEST, **{**SETTINGS, **options})


@pytest.mark.usefixtures("undrawn")
def test_each_line_is_what_an_audit_gives(mlp, result, tmp_path):
    table = small_sweep(mlp, lam=[0.5, 1], z0=["zeros", "zeros"], tighter=[0.01], out=tmp_path)
    assert table[["lam", "epsilon"]].to_numpy().tolist() == [
        [0.5, 0.01],
        [0.5, 0.03],
        [1, 0.01],
        [1, 0.03],
    ]
    tight, line = table.iloc[0], table.iloc[1]
    expected = result.rashomon_set.metrics()
    assert {name: line[name] for name in expected} == expected
    assert tight["members"] == (result.candidates["val_loss_increase"] <= 0.01).sum()
    assert tight["members"] < line["members"]

    latents = result.candidates.query("member")[["z_0", "z_1"]].to_numpy()
    on_val = dv.modulate(mlp, 2).predict(VAL[0], latents)
    assert line["val_ambiguity"] == dv.metrics.ambiguity(on_val, np.asarray(mlp(VAL[0])))
    assert dv.load(tmp_path / "runs" / line["run"]).summary["members"] == line["members"]
    assert pd.read_csv(tmp_path / "sweep.csv")["run"].tolist() == table["run"].tolist()


@pytest.mark.usefixtures("undrawn")
def test_a_failed_run_stops_nothing_and_alone_is_repeated(mlp, tmp_path, monkeypatch):
    seeds = []

    run_plan = sweep_jobs.run_plan

    def failing_once(plan, *args):
        seeds.append(plan.main.settings.search.seed)
        if seeds == [0, 1]:
            raise MemoryError("out of memory")
        return run_plan(plan, *args)

    monkeypatch.setattr(sweep_jobs, "run_plan", failing_once)
    options = {"seed": range(3), "candidates": 6, "out": tmp_path, "keep_runs": False}
    with pytest.warns(dv.DiverseWarning, match="1 of 3 runs failed.*out of memory"):
        assert small_sweep(mlp, **options)["error"].notna().tolist() == [False, True, False]
    assert small_sweep(mlp, **options)["error"].isna().all()
    assert seeds == [0, 1, 2, 1]
    assert not (tmp_path / "runs").exists()
    with pytest.raises(dv.DiverseError, match=r"another sweep.*sites"):
        small_sweep(mlp, sites="film_1", **options)


@pytest.mark.usefixtures("undrawn")
def test_a_kept_run_scores_new_rows_as_they_were_given(mlp, result, tmp_path):
    splits = [(16 * x, y) for x, y in (TRAIN, VAL, TEST)]
    options = {**SETTINGS, "divide_by": 16, "out": tmp_path}
    run = tmp_path / "runs" / dv.sweep(mlp, *splits, **options)["run"][0]
    assert dv.load(run).score(splits[2][0])["disagreement"].equals(result.samples["disagreement"])

    # As the first release left a sweep that it had not finished.
    record, sweep = (read_json(path) for path in (run / "run.json", tmp_path / "sweep.json"))
    record["sha256"]["annotations"] = Annotations().sha256()
    write_json(run / "run.json", record | {"format": 1})
    write_json(tmp_path / "sweep.json", {k: v for k, v in sweep.items() if k != "annotations"})
    shutil.rmtree(tmp_path / "rows")
    assert dv.sweep(mlp, *splits, **options)["error"].isna().all()
    assert dv.load(run).provenance["sha256"]["annotations"] != Annotations().sha256()


def test_a_search_runs_once_for_the_settings_that_it_lacks(mlp):
    grid = {"method": ["diverse", "rays"], "latent_dim": [2, 3], "candidates": 2}
    assert small_sweep(mlp, **grid)["method"].tolist() == ["diverse", "diverse", "rays"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"epsilon": [0.01, -1]}, "epsilon"),
        ({"latent_dim": []}, "0 runs"),
        ({"seed": range(10**12)}, "1 to 100,000"),
        ({"z0": [[0.0, 1.0]]}, "by name"),
        ({"scheduler": "tcp://127.0.0.1:1", "out": None}, "needs out="),
    ],
)
def test_a_bad_setting_is_refused_before_any_run(mlp, tmp_path, options, cause):
    with pytest.raises(dv.DiverseError, match=cause):
        small_sweep(mlp, **{"out": tmp_path, **options})
    assert not list(tmp_path.iterdir())


@pytest.mark.long
def test_a_cluster_that_loses_a_worker_gives_the_same_table(mlp, tmp_path):
    grid = {"sigma0": [0.2, 0.4], "seed": range(3), "compile": "graph"}
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, **local) as cluster,
        Client(cluster, set_as_default=False) as client,
        ThreadPoolExecutor() as pool,
    ):
        pids = client.run(os.getpid)
        address = cluster.scheduler_address
        running = pool.submit(small_sweep, mlp, **grid, out=tmp_path, scheduler=address)
        while not (running.done() or list(tmp_path.glob("rows/[!.]*.json"))):
            time.sleep(0.01)
        busy = next(worker for worker, tasks in client.processing().items() if tasks)
        os.kill(pids[busy], signal.SIGKILL)
        assert len(list(tmp_path.glob("rows/[!.]*.json"))) < 6
        on_cluster = running.result(timeout=300)
        growth = client.run(os.getenv, "TF_FORCE_GPU_ALLOW_GROWTH")
    assert "true" in growth.values()
    timeless = (t.drop(columns="search_seconds") for t in (on_cluster, small_sweep(mlp, **grid)))
    pd.testing.assert_frame_equal(*timeless)
    assert on_cluster["members"].sum() > 0
