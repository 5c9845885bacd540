"""A job makes one run of a sweep, in this process or on a Dask worker."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from diverse_tf.data.files.atomic import writing
from diverse_tf.data.prepared import Data
from diverse_tf.errors import Caveat, DiverseError, brief, noting, options_of
from diverse_tf.models.files import Loading
from diverse_tf.models.knobs import KnobOptions
from diverse_tf.models.model import Model, Stored
from diverse_tf.models.workers import dask_client, share_the_accelerator
from diverse_tf.runs import sweep_folder
from diverse_tf.search.settings import Settings
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.steps.context import Context
from diverse_tf.steps.search import KnobSearch, knob_plan
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.runner import Plan, run_plan

Lines = list[dict[str, Any]]


@dataclass(frozen=True)
class Job:
    """A job is all that a worker is sent. `settings` are swept, and all jobs share `options`."""

    settings: dict[str, Any]
    options: dict[str, Any]
    tighter: list[float]
    folder: Path | None
    keep_run: bool

    @property
    def name(self) -> str:
        """The run's name, which spells out its settings."""
        template = "{method}_d{latent_dim}_sigma{sigma0}_{z0}_eps{epsilon}_lam{lam}_m{candidates}"
        return f"{template}_seed{{seed}}".format(**self.settings)

    def lines(self) -> Lines:
        """Return the job's lines of the table, one for each ε, before anything is measured.

        The search runs once, at its own ε. Each of the `tighter` values below it narrows that set.
        """
        search_epsilon = self.settings["epsilon"]
        return [
            {
                "run": self.name,
                **self.settings,
                "search_epsilon": search_epsilon,
                "epsilon": epsilon,
            }
            for epsilon in [
                *(tighter for tighter in self.tighter if tighter < search_epsilon),
                search_epsilon,
            ]
        ]

    def failed(self, error: BaseException) -> Lines:
        """Return the job's lines of the table, with `error` as the cause of failure."""
        return [
            {**line, "error": f"{type(error).__name__}: {brief(error)}"} for line in self.lines()
        ]


def attempt(job: Job, model: Model, data: Data) -> Lines:
    """Run the job's audit, and return its lines of the table with their test and val metrics.

    The lines are also saved in the sweep's folder, so that a later call skips this job. An error is
    not raised or saved, but returned in the lines.
    """
    out = job.folder / "runs" / job.name if job.folder and job.keep_run else None
    try:
        with noting(data.caveats):
            result = _audit(job, model, data, out)
        lines = job.lines()
        epsilons = [line["epsilon"] for line in lines]
        test_set = result.rashomon_set
        val_set = result.on_validation()
        on_test = _metrics(test_set, epsilons)
        on_val = _metrics(val_set, epsilons)
        for line, test, val in zip(lines, on_test, on_val, strict=True):
            line |= test | {f"val_{name}": val[name] for name in result.rashomon_set.task.metrics}
            line["search_seconds"] = result.summary["search_seconds"]
        if job.folder:
            sweep_folder.write_rows(job.folder, job.name, lines)
    except Exception as error:
        return job.failed(error)
    return lines


def _audit(job: Job, model: Model, data: Data, out: Path | None) -> Audit:
    """Run the job's search, without a ranking or progress bars, and save it in any `out`."""
    began = time.perf_counter()
    options = job.settings | job.options
    knobs = model.knobs(options_of(KnobOptions, options))
    if out:
        sweep_folder.annotate(out, data.annotations)
    settings = Settings.of(options)
    search = KnobSearch(Context(model, data), knob_plan(knobs, settings, out), settings)
    return Audit(run_plan(Plan(search), out, False, began))


def _metrics(rashomon_set: RashomonSet, epsilons: Sequence[float]) -> Lines:
    return [rashomon_set.within(epsilon).metrics() for epsilon in epsilons]


def _on_worker(
    job: Job, folder: Path, adapter: type[Model], caveats: tuple[Caveat, ...], network: Any
) -> Lines:
    """Load the model and the data from the sweep's folder, and run the job on a Dask worker.

    `adapter` is the class that wraps the model, `caveats` are those of the data, and `network` is
    that entry of the model's provenance, which the adapter needs to restore it.
    """
    share_the_accelerator()
    # The client has just written this file from the model that it holds.
    [path] = folder.glob(f"{sweep_folder.MODEL}.*")
    native_model = adapter.files.load(path, Loading(safe_mode=False))
    splits, annotations = sweep_folder.read_data(folder)
    stored = Stored.for_a_worker(job.options, network, splits["train"].inputs)
    model = adapter.restored(native_model, stored)
    return attempt(job, model, Data(splits, annotations, caveats, model.task))


def on_cluster(
    jobs: Sequence[Job],
    scheduler: str,
    folder: Path,
    model: Model,
    data: Data,
    network: Any,
) -> Iterator[Lines]:
    """Run the jobs on a Dask cluster, and yield each one's lines as it finishes.

    The model and the data are first written to `folder`, where the workers read them. `network` is
    that entry of the model's provenance. A job that fails yields lines with its error.
    """
    with dask_client(scheduler) as client:
        from distributed import as_completed

        native_model = model.storable()
        if native_model is None or not model.files.stores_code:
            raise DiverseError(
                "Workers need a model that can be saved whole. Sweep in one process."
            )
        with writing(folder / (sweep_folder.MODEL + model.files.suffix_of(native_model))) as path:
            model.files.store(native_model, path)
        sweep_folder.write_data(folder, data)
        futures = {
            client.submit(
                _on_worker, job, folder, type(model), data.caveats, network, pure=False
            ): job
            for job in jobs
        }
        for future in as_completed(futures, loop=client.loop):
            try:
                yield future.result()
            except Exception as error:
                yield futures[future].failed(error)
