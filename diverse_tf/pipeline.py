"""One audit: check, rebuild, search on train, admit on validation, measure on test."""

import hashlib
import math
import os
import platform
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from diverse_tf import __version__
from diverse_tf.engine import tensorflow_backend as backend
from diverse_tf.engine.evaluation import Engine, Rows
from diverse_tf.engine.modulated import ModulatedModel
from diverse_tf.engine.plan import engine_for
from diverse_tf.errors import MAX_LATENT_DIM, DiverseError, check_integer, warn
from diverse_tf.files import runs
from diverse_tf.files.splits import Split
from diverse_tf.film.data import checked_splits, unpack
from diverse_tf.film.network import FilmNetwork
from diverse_tf.film.rebuild import describe, rebuild
from diverse_tf.film.sites import unseen_layers
from diverse_tf.multiplicity.rashomon_set import RashomonSet, Rule
from diverse_tf.report.progress import progress_bar
from diverse_tf.report.words import empty_set_advice, headline
from diverse_tf.result import Audit, latent_columns, save_reference
from diverse_tf.search import cma_es
from diverse_tf.search.checkpoint import Checkpoint, collect, read_checkpoint
from diverse_tf.search.settings import Settings, checked_settings
from diverse_tf.search.step_size import find_step_size

MAX_PROBABILITY_BYTES = 8 * 2**30

_DEFAULT_LATENT_DIM = 8
_MEMBERS_PER_PASS = 32


def audit(
    model: keras.Model | ModulatedModel,
    train: tuple[Any, Any],
    val: tuple[Any, Any] | None = None,
    test: tuple[Any, Any] | None = None,
    *,
    epsilon: float = 0.01,
    method: str = "diverse",
    latent_dim: int | None = None,
    sigma0: float | str = "auto",
    z0: str | ArrayLike = "zeros",
    lam: float = 0.5,
    candidates: int | None = None,
    seed: int = 0,
    sites: str | Iterable[str] | None = None,
    output: str | int | None = None,
    output_kind: str = "auto",
    compile: str = "auto",
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Audit:
    """Find models that fit as well as `model`, and measure how differently they decide.

    Args:
        model: a trained Keras classifier, which is not changed, or a `ModulatedModel`.
        train: (x, y) that guides the search. y is integers, a column of them, or one-hot.
        val: (x, y) that decides membership. Default: 10% of `train`, with a warning.
        test: (x, y) on which multiplicity is measured. Required; y may be None.
        epsilon: how far a member's validation cross-entropy may exceed the model's.
        method: "diverse", the paper's CMA-ES search.
        latent_dim: the size of z. Default: 8, or that of the `ModulatedModel`.
        sigma0: CMA-ES's first step size, or "auto" to find one.
        z0: where it starts: "zeros", "ones", "seed_0" to "seed_7", or a vector.
        lam: λ, the weight of TVD against hard disagreement in the fitness.
        candidates: how many models to try. Default: the paper's, about 80 * latent_dim.
        seed: draws the projections, the candidates and any held-out rows.
        sites, output, output_kind: as for `modulate`.
        compile: "xla", "graph", or "auto" for XLA only where it runs and is faster.
        out: a folder for the run. The same call resumes an interrupted run there.
        progress: whether to draw progress bars. Default: only on a terminal.
    """
    began = time.perf_counter()
    if test is None:
        raise DiverseError("Pass test=(x, y) or (x, None): multiplicity is measured on those rows.")
    wrapped = model._network if isinstance(model, ModulatedModel) else None
    if latent_dim is None:
        latent_dim = wrapped.latent_dim if wrapped else _DEFAULT_LATENT_DIM
    settings = checked_settings(
        method=method,
        epsilon=epsilon,
        latent_dim=check_integer("latent_dim", latent_dim, 1, MAX_LATENT_DIM),
        sigma0=sigma0,
        z0=z0,
        lam=lam,
        candidates=candidates,
        seed=seed,
        compile=compile,
    )
    if wrapped and (latent_dim, sites, output, output_kind) != (
        wrapped.latent_dim,
        None,
        None,
        "auto",
    ):
        raise DiverseError(
            "A ModulatedModel has its latent_dim, sites and output already. "
            "Pass them to modulate, or pass the Keras model here."
        )
    network = wrapped or rebuild(
        model,
        latent_dim=latent_dim,
        seed=seed,
        sites=sites,
        output=output,
        output_kind=output_kind,
        example=unpack(train, "train")[0],
        example_name="train x",
    )
    network.check_unchanged()
    splits = checked_splits(network, train, val, test, settings.seed)
    _check_size(settings.candidates, len(splits["test"]), network.head.classes)
    provenance = _provenance(network, splits, settings)
    if provenance["sha256"]["val"] == provenance["sha256"]["test"]:
        warn("val and test are the same rows, so the results on test are not held out.")

    folder = None if out is None else Path(out).expanduser()
    if folder and runs.is_finished(folder, provenance):
        return Audit(runs.read_run(folder), network)
    resumed = read_checkpoint(folder)
    search_began = time.perf_counter()
    compiler = resumed.compiler if resumed else settings.compile
    engine = engine_for(network, [s.inputs for s in splits.values()], settings.candidates, compiler)
    # This first pass finds the last faults in the data, so nothing is written before it.
    rows = {name: engine.load(split.inputs, split.labels, name) for name, split in splits.items()}
    _warn_near_chance(rows["val"], splits["val"])
    start = resumed or Checkpoint(engine.compiler, settings.sigma0)
    earlier_seconds = start.seconds
    start = replace(start, seconds=earlier_seconds + time.perf_counter() - search_began)

    with runs.claiming(folder, provenance) if folder else nullcontext(False) as finished:
        if folder and finished:
            return Audit(runs.read_run(folder), network)
        if folder:
            save_reference(network, folder)
        found = _search(engine, rows, settings, start, folder, progress)
        rashomon_set = _admit(engine, rows, splits["test"], found, settings.epsilon, progress)
        summary = _summary(rashomon_set, network, rows, settings, found)
        summary["seconds"] = earlier_seconds + time.perf_counter() - began
        validation = splits["val"].take(np.arange(len(splits["val"])))  # a copy, safe from edits
        run = runs.Run(provenance, summary, rashomon_set, validation, network.projections)
        if folder:
            runs.write_run(folder, run)
    return Audit(run, network)


def _search(
    engine: Engine,
    rows: Mapping[str, Rows],
    settings: Settings,
    start: Checkpoint,
    folder: Path | None,
    progress: bool | None,
) -> Checkpoint:
    began = time.perf_counter()
    with progress_bar("Searching", settings.candidates, progress) as bar:
        sigma0 = start.sigma0
        if isinstance(sigma0, str):
            sigma0 = find_step_size(engine, rows["val"], settings.epsilon, settings.seed)
        start = replace(start, sigma0=sigma0, seconds=start.seconds + time.perf_counter() - began)
        search = cma_es.generations(
            engine, rows["train"], rows["val"], settings, sigma0, start.columns
        )

        def counted() -> Iterator[cma_es.Columns]:
            for generation in search:
                yield generation
                bar.update(len(generation["z"]))

        return collect(counted(), start, folder)


def _admit(
    engine: Engine,
    rows: Mapping[str, Rows],
    test: Split,
    found: Checkpoint,
    epsilon: float,
    progress: bool | None,
) -> RashomonSet:
    """Decide membership on validation rows; only then do the members see the test rows."""
    columns = dict(found.columns)
    z = columns.pop("z")
    rule = Rule(rows["val"].loss, epsilon)
    members = np.flatnonzero(rule.admits(columns["val_loss"]))
    probabilities = np.empty((len(members), *rows["test"].reference.shape), np.float32)
    test_loss, test_accuracy = np.full((2, len(z)), np.nan)
    with progress_bar("Predicting test rows", len(members), progress) as bar:
        for first in range(0, len(members), _MEMBERS_PER_PASS):
            part = slice(first, first + _MEMBERS_PER_PASS)
            modulations = engine.network.modulations(z[members[part]])
            scores = engine.score(rows["test"], modulations, out=probabilities[part])
            if test.labels is not None:
                test_loss[members[part]], test_accuracy[members[part]] = scores[:2]
            bar.update(len(modulations))
    columns |= {
        "val_loss_increase": columns["val_loss"] - rule.reference_loss,
        "test_loss": test_loss,
        "test_accuracy": test_accuracy,
        **dict(zip(latent_columns(z.shape[1]), z.T, strict=True)),
    }
    return RashomonSet(
        pd.DataFrame(columns), rule, rows["test"].reference, probabilities, test.labels
    )


def _summary(
    rashomon_set: RashomonSet,
    network: FilmNetwork,
    rows: Mapping[str, Rows],
    settings: Settings,
    found: Checkpoint,
) -> dict[str, Any]:
    table, labelled = rashomon_set.candidates, rashomon_set.labels is not None
    holding = None
    if len(rashomon_set) and labelled:
        test_losses = table["test_loss"].to_numpy()[rashomon_set.members]
        holding = float(Rule(rows["test"].loss, settings.epsilon).admits(test_losses).mean())
    scored = [name for name in rows if labelled or name != "test"]
    return {
        "message": headline(len(rashomon_set), len(table), settings.epsilon)
        if len(rashomon_set)
        else empty_set_advice(table["val_loss_increase"].min(), asdict(settings)),
        **rashomon_set.metrics(),
        "holding_on_test": holding,
        "method": settings.method,
        "epsilon": settings.epsilon,
        "latent_dim": settings.latent_dim,
        "sigma0": found.sigma0,
        "seed": settings.seed,
        "compiler": found.compiler,
        "sites": len(network.sites),
        "unseen_layers": list(unseen_layers(network.graph, network.head.scores)),
        "rows": {name: len(split) for name, split in rows.items()},
        "reference_loss": {name: rows[name].loss for name in scored},
        "reference_accuracy": {name: rows[name].accuracy for name in scored},
        "search_seconds": found.seconds,
    }


def _provenance(
    network: FilmNetwork, splits: Mapping[str, Split], settings: Settings
) -> dict[str, Any]:
    libraries = {name: version(name) for name in ("keras", "numpy", "cma")}
    return {
        "settings": {
            **asdict(settings),
            "sites": list(network.channels),
            "output": network.head.output,
            "output_kind": network.head.kind,
        },
        "sha256": {
            "model": network.sha256,
            "projections": hashlib.sha256(network.projections.tobytes()).hexdigest(),
            **{name: split.sha256() for name, split in splits.items()},
        },
        "versions": {
            "diverse_tf": __version__,
            "python": platform.python_version(),
            **backend.versions(),
            **libraries,
        },
        "fingerprint": network.fingerprint(splits["val"].inputs),
        "network": describe(network),
    }


def _check_size(candidates: int, rows: int, classes: int) -> None:
    needed = 4 * candidates * rows * classes
    if needed > MAX_PROBABILITY_BYTES:
        raise DiverseError(
            f"{candidates:,} candidates on {rows:,} test rows and {classes:,} classes could need "
            f"{needed / 2**30:,.1f} GiB of probabilities; the limit is "
            f"{MAX_PROBABILITY_BYTES // 2**30} GiB. Use fewer test rows or candidates."
        )


def _warn_near_chance(rows: Rows, val: Split) -> None:
    """Recall is averaged over classes, so that always guessing the commonest counts as chance."""
    chance = 1 / rows.reference.shape[1]
    correct = pd.Series(rows.reference.argmax(axis=1) == val.labels)
    recall = correct.groupby(val.labels).mean().mean()
    if recall < chance + 0.1 * (1 - chance) or rows.loss > -math.log(chance):
        warn(
            f"The model does little better than chance on the validation rows (accuracy "
            f"{rows.accuracy:.1%}, loss {rows.loss:.3g}; guessing gives {chance:.1%} and "
            f"{-math.log(chance):.3g}). Check that the data has the preprocessing and the class "
            "order of training, such as pixels divided by 255."
        )
