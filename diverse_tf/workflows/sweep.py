"""One audit for each combination of settings, in this process or on a Dask cluster."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import pandas as pd
from keras import tree

from diverse_tf.data.atomic import writing
from diverse_tf.data.splits import Split
from diverse_tf.data.tables import write_table
from diverse_tf.errors import MAX_LATENT_DIM, DiverseError, brief, check_integer, check_number, warn
from diverse_tf.film.data import checked_splits
from diverse_tf.film.export import storable_reference
from diverse_tf.film.model_files import load_model
from diverse_tf.film.network import FilmNetwork
from diverse_tf.film.rebuild import rebuild
from diverse_tf.film.sites import as_names
from diverse_tf.report.progress import progress_bar
from diverse_tf.runs import sweep_folder
from diverse_tf.search.settings import checked_settings
from diverse_tf.sets.rashomon_set import METRICS, RashomonSet
from diverse_tf.workflows.audit import audit
from diverse_tf.workflows.intake import Roles, check_classes, take_in

MAX_RUNS = 100_000

_SPLITS = ("train", "val", "test")
_COLUMNS = [
    *("run", "method", "latent_dim", "sigma0", "z0", "lam", "seed", "search_epsilon", "epsilon"),
    *("candidates", "members", "rashomon_ratio", *METRICS, *(f"val_{name}" for name in METRICS)),
    *("search_seconds", "error"),
]

Lines = list[dict[str, Any]]


@dataclass(frozen=True)
class _Job:
    """All that a worker is sent. `settings` are swept; `options` are the same for every job."""

    settings: dict[str, Any]
    options: dict[str, Any]
    tighter: list[float]
    folder: Path | None
    keep_run: bool

    @property
    def name(self) -> str:
        form = "{method}_d{latent_dim}_sigma{sigma0}_{z0}_eps{epsilon}_lam{lam}_m{candidates}"
        return f"{form}_seed{{seed}}".format(**self.settings)

    def lines(self) -> Lines:
        """Its lines of the table, before anything is measured."""
        own = self.settings["epsilon"]
        return [
            {"run": self.name, **self.settings, "search_epsilon": own, "epsilon": epsilon}
            for epsilon in [*(e for e in self.tighter if e < own), own]
        ]

    def failed(self, error: BaseException) -> Lines:
        return [
            {**line, "error": f"{type(error).__name__}: {brief(error)}"} for line in self.lines()
        ]


def sweep(
    model: keras.Model,
    train: tuple[Any, Any],
    val: tuple[Any, Any] | None = None,
    test: tuple[Any, Any] | None = None,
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
    sites: str | Iterable[str] | None = None,
    output: str | int | None = None,
    output_kind: str = "auto",
    compile: str = "auto",
    search_rows: int | None = None,
    precision: str = "float32",
    covariance: str = "full",
    out: str | os.PathLike[str] | None = None,
    keep_runs: bool = True,
    scheduler: str | None = None,
    progress: bool | None = None,
) -> pd.DataFrame:
    """`audit` for every combination of the settings that are given as lists.

    Returns a line per run and ε. A run that fails has its cause in `error`, and is tried again
    by the next call.

    Args:
        tighter: smaller ε at which each run's set is reported too, without searching again.
        out: a folder in which finished runs are kept, and skipped by later calls.
        keep_runs: whether to keep each whole run, in `out/runs`, or only its lines of the table.
        scheduler: the address of a Dask scheduler, whose workers can all reach `out`.
    """
    folder = None if out is None else Path(out).expanduser().resolve()
    if scheduler and not folder:
        raise DiverseError("A sweep on a cluster needs out=, a folder that every worker reaches.")
    axes = {"method": method, "latent_dim": latent_dim, "sigma0": sigma0, "z0": z0, "lam": lam}
    fixed = {"search_rows": search_rows, "precision": precision, "covariance": covariance}
    fixed["compile"] = compile
    grid = _grid(axes | {"seed": seed, "epsilon": epsilon}, candidates, fixed)
    levels = sorted({check_number("tighter", level, 0) for level in as_names(tighter)})
    head: dict[str, Any] = {"output": output, "output_kind": output_kind}
    pairs, notes = take_in(model, {"train": train, "val": val, "test": test}, Roles())
    example = pairs["train"][0]
    network = rebuild(
        model, latent_dim=1, seed=0, sites=sites, example=example, example_name="train x", **head
    ).deciding_at(threshold)
    check_classes(notes, network.head.classes)
    splits = checked_splits(network, pairs["train"], pairs.get("val"), pairs["test"], seed=0)
    head = {"output": network.head.output, "output_kind": network.head.kind}
    options = {"sites": list(network.channels), **head, **fixed}
    options["search_rows"] = search_rows and int(search_rows)
    options["threshold"] = network.head.threshold
    if folder:
        hashes = {"model": network.sha256} | {name: s.sha256() for name, s in splits.items()}
        identity = {**hashes, **options, "tighter": levels}
        sweep_folder.claim(folder, identity, network.fingerprint(splits["val"].inputs))

    jobs = [_Job(settings, options, levels, folder, keep_runs) for settings in grid]
    done = {job.name: sweep_folder.read_rows(folder, job.name) for job in jobs if folder}
    waiting = [job for job in jobs if not done.get(job.name)]
    if scheduler and folder and waiting:
        finishing = _on_cluster(waiting, scheduler, folder, network, splits)
    else:
        finishing = (_attempt(job, model, network.graph.inputs, splits) for job in waiting)
    with progress_bar("Sweeping", len(waiting), progress, finishing, unit="runs") as bar:
        done |= {lines[0]["run"]: lines for lines in bar}

    table = pd.DataFrame([line for job in jobs for line in done[job.name] or []], columns=_COLUMNS)
    table = table.astype(dict.fromkeys(_COLUMNS[_COLUMNS.index("members") : -1], float))
    table = table.astype({"members": "Int64", "error": "string"})
    if len(errors := table.drop_duplicates("run")["error"].dropna()):
        warn(f"{len(errors)} of {len(jobs)} runs failed. The first: {errors.iloc[0]}.")
    if folder:
        write_table(folder / sweep_folder.TABLE, table)
    return table


def _grid(axes: Mapping[str, Any], candidates: int | None, fixed: Mapping[str, Any]) -> Lines:
    values = {name: x if isinstance(x, range) else as_names(x) for name, x in axes.items()}
    if not 0 < (count := math.prod(map(len, values.values()))) <= MAX_RUNS:
        raise DiverseError(f"These lists give {count:,} runs; a sweep takes 1 to {MAX_RUNS:,}.")
    grid = {}
    for combination in itertools.product(*values.values()):
        given = dict(zip(values, combination, strict=True))
        given["latent_dim"] = check_integer("latent_dim", given["latent_dim"], 1, MAX_LATENT_DIM)
        checked = checked_settings(**given, **fixed, candidates=candidates)
        if not isinstance(given["z0"], str):
            raise DiverseError(f"A sweep takes z0 by name, such as 'zeros', not {given['z0']!r}.")
        settings = {name: getattr(checked, name) for name in (*given, "candidates")}
        settings["z0"] = given["z0"].removeprefix("z0_")
        grid[tuple(settings.values())] = settings
    return list(grid.values())


def _attempt(job: _Job, model: keras.Model, nesting: Any, splits: Mapping[str, Split]) -> Lines:
    pairs = {
        name: (tree.pack_sequence_as(nesting, list(split.inputs)), split.labels)
        for name, split in splits.items()
    }
    out = job.folder / "runs" / job.name if job.folder and job.keep_run else None
    try:
        arguments = {**pairs, **job.settings, **job.options}
        result = audit(model, **arguments, rank_features=False, out=out, progress=False)
        lines = job.lines()
        levels = [line["epsilon"] for line in lines]
        on_test, on_val = (
            _metrics(s, levels) for s in (result.rashomon_set, result.on_validation())
        )
        for line, test, val in zip(lines, on_test, on_val, strict=True):
            line |= test | {f"val_{name}": val[name] for name in METRICS}
            line["search_seconds"] = result.summary["search_seconds"]
        if job.folder:
            sweep_folder.write_rows(job.folder, job.name, lines)
    except Exception as error:
        return job.failed(error)
    return lines


def _metrics(rashomon_set: RashomonSet, levels: Sequence[float]) -> Lines:
    return [rashomon_set.within(epsilon).metrics() for epsilon in levels]


def _on_worker(job: _Job, folder: Path) -> Lines:
    # The client has just written this file from the model that it holds.
    model = load_model(folder / sweep_folder.MODEL, safe_mode=False)
    splits = {name: sweep_folder.read_split(folder, name) for name in _SPLITS}
    return _attempt(job, model, model.input, splits)


def _on_cluster(
    jobs: Sequence[_Job],
    scheduler: str,
    folder: Path,
    network: FilmNetwork,
    splits: Mapping[str, Split],
) -> Iterator[Lines]:
    try:
        import distributed
    except ImportError as error:
        raise DiverseError(
            "A scheduler needs Dask. In the clone: pip install '.[dask]'."
        ) from error
    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DiverseError(f"No Dask scheduler at {scheduler} ({brief(error)}).") from error
    with client:
        if (model := storable_reference(network)) is None:
            raise DiverseError("Workers need a model that Keras can save. Sweep in one process.")
        with writing(folder / sweep_folder.MODEL) as path:
            model.save(path)
        sweep_folder.write_splits(folder, splits)
        futures = {client.submit(_on_worker, job, folder, pure=False): job for job in jobs}
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                yield future.result()
            except Exception as error:
                yield futures[future].failed(error)
