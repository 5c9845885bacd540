"""`sweep` runs one audit for each combination of settings, in this process or on a cluster."""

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
from diverse_tf.runs.run import EXACT
from diverse_tf.search.registry import SEARCHES
from diverse_tf.search.settings import Settings
from diverse_tf.steps.context import Context
from diverse_tf.steps.progress import progress_bar
from diverse_tf.tasks.classification import Classification
from diverse_tf.workflows.options import AuditOptions
from diverse_tf.workflows.sweep_jobs import Job, Lines, attempt, on_cluster

MAX_RUNS = 100_000
_AXES = ("method", "latent_dim", "sigma0", "z0", "lam", "seed", "epsilon")
_FIXED = ("search_rows", "precision", "covariance", "compile", "guards")


def swept(context: Context, options: Mapping[str, Any]) -> pd.DataFrame:
    """Run `sweep`: make the runs that `out` does not hold yet, and return the table of them all.

    A run is one audit. It has a line for its own ε, and one for each smaller ε in `tighter`, which
    only narrows its set. Runs that fail are noted in the table, with one warning.
    """
    folder = None if options["out"] is None else checked_path(options["out"]).resolve()
    scheduler = options["scheduler"]
    if scheduler and not folder:
        raise DiverseError("A sweep on a cluster needs out=, a folder that every worker reaches.")
    grid = _grid(options)
    model = context.model
    data = context.data()
    tighter_epsilons = sorted(
        {check_number("tighter", level, 0) for level in as_names(options["tighter"])}
    )
    model_provenance = context.model_provenance(context.knobs(options["sites"], 0), data)
    data.note_caveats()
    data = replace(data, caveats=noted())
    fixed = {
        "sites": options["sites"],
        **model_provenance["settings"],
        **{name: options[name] for name in _FIXED},
    }
    if folder:
        identity = {
            "model": model_provenance["sha256"]["model"],
            **data.sha256,
            **fixed,
            "tighter": tighter_epsilons,
        }
        identity["annotations"] = data.annotations.sha256()
        provenance = {
            "settings": identity,
            "sha256": {},
            "fingerprint": model_provenance["fingerprint"],
        }
        # The first sweeps recorded neither.
        defaults = {"annotations": identity["annotations"], "task": Classification.kind}
        # The claim records this sweep's identity, or refuses a folder that has another's.
        with sweep_folder.SweepClaim(folder, provenance, defaults).acquired():
            pass
    jobs = [
        Job(settings, fixed, tighter_epsilons, folder, options["keep_runs"]) for settings in grid
    ]
    done = {job.name: sweep_folder.read_rows(folder, job.name) for job in jobs if folder}
    waiting = [job for job in jobs if not done.get(job.name)]
    if scheduler and folder and waiting:
        results = on_cluster(waiting, scheduler, folder, model, data, model_provenance["network"])
    else:
        results = (attempt(job, model, data) for job in waiting)
    with progress_bar("Sweeping", len(waiting), options["progress"], unit="runs") as advance:
        for lines in results:
            done[lines[0]["run"]] = lines
            advance(1)
    lines = [line for job in jobs for line in done[job.name] or []]
    table = sweep_folder.table_of(lines, data.task.metrics)
    errors = table.drop_duplicates("run")["error"].dropna()
    if len(errors):
        warn(f"{len(errors)} of {len(jobs)} runs failed. The first: {errors.iloc[0]}.")
    if folder:
        write_table(folder / sweep_folder.TABLE, table)
    return table


def _grid(options: Mapping[str, Any]) -> Lines:
    """Return the checked settings of each distinct run.

    Each of the `_AXES` is one value or a list in `options`, and every combination is a run.
    """
    axes = {name: options[name] for name in _AXES}
    values = {
        name: axis if isinstance(axis, range) else as_names(axis) for name, axis in axes.items()
    }
    if EXACT in values["method"]:
        raise DiverseError(
            "A sweep does not take the method 'exact', which has no settings to tune. One audit "
            "gives the exact ambiguity at each smaller epsilon, in its table by_epsilon."
        )
    count = math.prod(map(len, values.values()))
    if not 0 < count <= MAX_RUNS:
        raise DiverseError(f"These lists give {count:,} runs; a sweep takes 1 to {MAX_RUNS:,}.")
    grid: dict[Any, dict[str, Any]] = {}
    for combination in itertools.product(*values.values()):
        point = dict(zip(values, combination, strict=True))
        check_number("epsilon", point["epsilon"], 0)  # a run's name needs the number
        recorded = Settings.of({**options, **checked(AuditOptions, point)}).recorded()
        if not isinstance(point["z0"], str):
            raise DiverseError(f"A sweep takes z0 by name, such as 'zeros', not {point['z0']!r}.")
        settings = {name: recorded[name] for name in (*point, "candidates")}
        settings["z0"] = point["z0"]
        # A search runs once for all the values of a setting that it does not have.
        search_fields = fields(SEARCHES[recorded["method"]])
        relevant = {"method", "epsilon", *(field.name for field in search_fields)}
        key = tuple(value for name, value in settings.items() if name in relevant)
        grid.setdefault(key, settings)
    return list(grid.values())
