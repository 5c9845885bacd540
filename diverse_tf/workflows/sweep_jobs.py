"""One run of a sweep, in this process or on a Dask worker."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from diverse_tf.data.files.atomic import writing
from diverse_tf.data.prepared import Data
from diverse_tf.errors import Caveat, DiverseError, brief, noting, options_of
from diverse_tf.models.knobs import KnobOptions
from diverse_tf.models.model import Loading, Model
from diverse_tf.models.workers import dask_client, share_the_accelerator
from diverse_tf.runs import sweep_folder
from diverse_tf.search.settings import Settings
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.workflows.audit import Searched
from diverse_tf.workflows.measure import measure
from diverse_tf.workflows.results.audit import Audit

Lines = list[dict[str, Any]]


@dataclass(frozen=True)
class Job:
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


def attempt(job: Job, model: Model, data: Data) -> Lines:
    out = job.folder / "runs" / job.name if job.folder and job.keep_run else None
    try:
        with noting(data.caveats):
            result = _audit(job, model, data, out)
        lines = job.lines()
        levels = [line["epsilon"] for line in lines]
        on_test, on_val = (
            _metrics(s, levels) for s in (result.rashomon_set, result.on_validation())
        )
        for line, test, val in zip(lines, on_test, on_val, strict=True):
            line |= test | {f"val_{name}": val[name] for name in result.rashomon_set.task.metrics}
            line["search_seconds"] = result.summary["search_seconds"]
        if job.folder:
            sweep_folder.write_rows(job.folder, job.name, lines)
    except Exception as error:
        return job.failed(error)
    return lines


def _audit(job: Job, model: Model, data: Data, out: Path | None) -> Audit:
    began, options = time.perf_counter(), job.settings | job.options
    knobs = model.knobs(options_of(KnobOptions, options))
    if out:
        sweep_folder.annotate(out, data.annotations)
    return measure(Searched(data, None, model, knobs, Settings.of(options)), out, False, began)


def _metrics(rashomon_set: RashomonSet, levels: Sequence[float]) -> Lines:
    return [rashomon_set.within(epsilon).metrics() for epsilon in levels]


def _on_worker(
    job: Job, folder: Path, adapter: type[Model], caveats: tuple[Caveat, ...], network: Any
) -> Lines:
    share_the_accelerator()
    # The client has just written this file from the model that it holds.
    [path] = folder.glob(f"{sweep_folder.MODEL}.*")
    plain = adapter.load(path, Loading(safe_mode=False))
    splits, annotations = sweep_folder.read_data(folder)
    model = adapter.reopened(plain, job.options | {"network": network}, splits["train"].inputs)
    return attempt(job, model, Data(splits, annotations, caveats, model.task))


def on_cluster(
    jobs: Sequence[Job],
    scheduler: str,
    folder: Path,
    model: Model,
    data: Data,
    network: Any,
) -> Iterator[Lines]:
    with dask_client(scheduler) as client:
        from distributed import as_completed

        if (plain := model.storable()) is None or not model.stores_code:
            raise DiverseError(
                "Workers need a model that can be saved whole. Sweep in one process."
            )
        with writing(folder / (sweep_folder.MODEL + model.suffix_of(plain))) as path:
            model.store(plain, path)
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
