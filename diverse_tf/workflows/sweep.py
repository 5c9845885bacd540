"""One audit for each combination of settings, in this process or on a cluster."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import pandas as pd

from diverse_tf.data.options import checked
from diverse_tf.data.tables import write_table
from diverse_tf.errors import DiverseError, as_names, check_number, checked_path, noted, warn
from diverse_tf.runs import sweep_folder
from diverse_tf.search.registry import SEARCHES
from diverse_tf.search.settings import Settings
from diverse_tf.tasks.classification import Classification
from diverse_tf.workflows.options import AuditOptions
from diverse_tf.workflows.progress import progress_bar
from diverse_tf.workflows.subject import Subject
from diverse_tf.workflows.sweep_jobs import Job, Lines, attempt, on_cluster

MAX_RUNS = 100_000
_AXES = ("method", "latent_dim", "sigma0", "z0", "lam", "seed", "epsilon")
_FIXED = ("search_rows", "precision", "covariance", "compile", "guards")


def swept(subject: Subject, options: Mapping[str, Any], began: float) -> pd.DataFrame:
    folder = None if options["out"] is None else checked_path(options["out"]).resolve()
    if (scheduler := options["scheduler"]) and not folder:
        raise DiverseError("A sweep on a cluster needs out=, a folder that every worker reaches.")
    grid, model, data = _grid(options), subject.model, subject.data()
    levels = sorted({check_number("tighter", level, 0) for level in as_names(options["tighter"])})
    own = model.provenance(subject.knobs(options["sites"], 0), data.splits["val"].inputs)
    data.note_doubts()
    data = replace(data, caveats=noted())
    fixed = {"sites": options["sites"], **own["settings"], **{k: options[k] for k in _FIXED}}
    if folder:
        identity = {"model": own["sha256"]["model"], **data.sha256, **fixed, "tighter": levels}
        identity["annotations"] = data.annotations.sha256()
        provenance = {"settings": identity, "sha256": {}, "fingerprint": own["fingerprint"]}
        # The first sweeps recorded neither.
        earlier = {"annotations": identity["annotations"], "task": Classification.kind}
        with sweep_folder.SweepClaim(folder, provenance, earlier).held():
            pass
    jobs = [Job(settings, fixed, levels, folder, options["keep_runs"]) for settings in grid]
    done = {job.name: sweep_folder.read_rows(folder, job.name) for job in jobs if folder}
    waiting = [job for job in jobs if not done.get(job.name)]
    if scheduler and folder and waiting:
        finishing = on_cluster(waiting, scheduler, folder, model, data, own["network"])
    else:
        finishing = (attempt(job, model, data) for job in waiting)
    with progress_bar("Sweeping", len(waiting), options["progress"], unit="runs") as advance:
        for lines in finishing:
            done[lines[0]["run"]] = lines
            advance(1)
    lines = [line for job in jobs for line in done[job.name] or []]
    table = sweep_folder.table_of(lines, data.task.metrics)
    if len(errors := table.drop_duplicates("run")["error"].dropna()):
        warn(f"{len(errors)} of {len(jobs)} runs failed. The first: {errors.iloc[0]}.")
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
        recorded = Settings.of({**options, **checked(AuditOptions, given)}).recorded()
        if not isinstance(given["z0"], str):
            raise DiverseError(f"A sweep takes z0 by name, such as 'zeros', not {given['z0']!r}.")
        settings = {name: recorded[name] for name in (*given, "candidates")}
        settings["z0"] = given["z0"]
        # A search runs once for all the values of a setting that it does not have.
        own = {"method", "epsilon", *(field.name for field in fields(SEARCHES[recorded["method"]]))}
        grid.setdefault(tuple(value for name, value in settings.items() if name in own), settings)
    return list(grid.values())
