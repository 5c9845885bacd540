"""One audit for each combination of settings, in this process or on a cluster."""

import itertools
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import keras
import pandas as pd

from diverse_tf.data.prepare import prepare
from diverse_tf.data.roles import Roles
from diverse_tf.data.tables import write_table
from diverse_tf.errors import (
    DiverseError,
    check_number,
    checked_path,
    noted,
    noting,
    options_of,
    warn,
)
from diverse_tf.film.sites import as_names
from diverse_tf.models.keras.model import KerasReader
from diverse_tf.runs import sweep_folder
from diverse_tf.search.registry import SEARCHES
from diverse_tf.search.settings import Settings
from diverse_tf.sets.guards import checked_guards
from diverse_tf.tasks import Task
from diverse_tf.workflows.progress import progress_bar
from diverse_tf.workflows.sweep_jobs import Job, Lines, attempt, on_cluster

MAX_RUNS = 100_000

_AXES = ("method", "latent_dim", "sigma0", "z0", "lam", "seed", "epsilon")
_FIXED = ("search_rows", "precision", "covariance", "compile")
_SETTINGS = (
    *("run", "method", "latent_dim", "sigma0", "z0", "lam", "seed", "search_epsilon", "epsilon"),
    "candidates",
)


def sweep(
    model: keras.Model,
    train: Any,
    val: Any = None,
    test: Any = None,
    *,
    epsilon: float | Iterable[float] = 0.01,
    method: str | Iterable[str] = "diverse",
    latent_dim: int | Iterable[int] = 8,
    sigma0: float | str | Iterable[float | str] = "auto",
    z0: str | Iterable[str] = "zeros",
    lam: float | Iterable[float] = 0.5,
    seed: int | Iterable[int] = 0,
    candidates: int | None = None,
    tighter: Iterable[float] = (),
    threshold: float | None = None,
    top_k: float | None = None,
    guards: str | Mapping[str, Any] | None = None,
    sites: str | Iterable[str] | None = None,
    output: str | int | None = None,
    output_kind: str = "auto",
    task: str = "auto",
    loss: str | None = None,
    compile: str = "auto",
    search_rows: int | None = None,
    precision: str = "float32",
    covariance: str = "full",
    out: str | os.PathLike[str] | None = None,
    keep_runs: bool = True,
    scheduler: str | None = None,
    progress: bool | None = None,
    **roles: Any,
) -> pd.DataFrame:
    """`audit` for every combination of the settings that are given as lists.

    Returns a line per run and ε. A run that fails has its cause in `error`, and is tried again
    by the next call.

    Args:
        tighter: smaller ε at which each run's set is reported too, without searching again.
        out: a folder in which finished runs are kept, and skipped by later calls.
        keep_runs: whether to keep each whole run, in `out/runs`, or only its lines of the table.
        scheduler: the address of a Dask scheduler, whose workers can all reach `out`.
        roles: `target`, `features`, `split`, `classes`, `preprocess`, `image_size`, `divide_by`
            and the weights, as for `audit`.
    """
    options = dict(locals())
    folder = None if out is None else checked_path(out).resolve()
    if scheduler and not folder:
        raise DiverseError("A sweep on a cluster needs out=, a folder that every worker reaches.")
    grid = _grid(options)
    levels = sorted({check_number("tighter", level, 0) for level in as_names(tighter)})
    reader = options_of(KerasReader, options | {"latent_dim": 1, "seed": 0})
    with noting():
        given = {"train": train, "val": val, "test": test}
        data, network = prepare(reader, given, Roles.named(roles))
        data.note_doubts()
        data = replace(data, caveats=noted())
    fixed = network.options | {name: options[name] for name in _FIXED}
    fixed["guards"] = checked_guards(guards)
    fixed["search_rows"] = search_rows and int(search_rows)
    if folder:
        identity = {"model": network.sha256, **data.sha256, **fixed, "tighter": levels}
        identity["annotations"] = data.annotations.sha256()
        sweep_folder.claim(folder, identity, network.fingerprint(data.splits["val"].inputs))

    jobs = [Job(settings, fixed, levels, folder, keep_runs) for settings in grid]
    done = {job.name: sweep_folder.read_rows(folder, job.name) for job in jobs if folder}
    waiting = [job for job in jobs if not done.get(job.name)]
    if scheduler and folder and waiting:
        finishing = on_cluster(waiting, scheduler, folder, network, data)
    else:
        finishing = (attempt(job, model, network.graph.inputs, data) for job in waiting)
    with progress_bar("Sweeping", len(waiting), progress, unit="runs") as advance:
        for lines in finishing:
            done[lines[0]["run"]] = lines
            advance(1)
    lines = [line for job in jobs for line in done[job.name] or []]
    return _table(lines, len(jobs), network.task, folder)


def _table(lines: Lines, runs: int, task: Task, folder: Path | None) -> pd.DataFrame:
    metrics = [*task.metrics, *(f"val_{name}" for name in task.metrics)]
    measured = dict.fromkeys(["members", "rashomon_ratio", *metrics, "search_seconds"], float)
    table = pd.DataFrame(lines, columns=[*_SETTINGS, *measured, "error"]).astype(measured)
    table = table.astype({"members": "Int64", "error": "string"})
    if len(errors := table.drop_duplicates("run")["error"].dropna()):
        warn(f"{len(errors)} of {runs} runs failed. The first: {errors.iloc[0]}.")
    if folder:
        write_table(folder / sweep_folder.TABLE, table)
    return table


def _grid(options: Mapping[str, Any]) -> Lines:
    axes = {name: options[name] for name in _AXES}
    values = {name: x if isinstance(x, range) else as_names(x) for name, x in axes.items()}
    if not 0 < (count := math.prod(map(len, values.values()))) <= MAX_RUNS:
        raise DiverseError(f"These lists give {count:,} runs; a sweep takes 1 to {MAX_RUNS:,}.")
    grid: dict[Any, dict[str, Any]] = {}
    for combination in itertools.product(*values.values()):
        given = dict(zip(values, combination, strict=True))
        check_number("epsilon", given["epsilon"], 0)  # a run's name needs the number
        checked = Settings.of({**options, **given}).recorded()
        if not isinstance(given["z0"], str):
            raise DiverseError(f"A sweep takes z0 by name, such as 'zeros', not {given['z0']!r}.")
        settings = {name: checked[name] for name in (*given, "candidates")}
        settings["z0"] = given["z0"].removeprefix("z0_")
        # A search runs once for all the values of a setting that it does not have.
        own = {"method", "epsilon", *(field.name for field in fields(SEARCHES[checked["method"]]))}
        grid.setdefault(tuple(value for name, value in settings.items() if name in own), settings)
    return list(grid.values())
