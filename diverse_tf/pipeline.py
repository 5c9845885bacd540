"""One audit: check, rebuild, search on train, admit on validation, measure on test."""

import math
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from diverse_tf.engine.evaluation import Engine, Rows
from diverse_tf.engine.importance import MOST_MEMBERS, Features, choose_features, member_importances
from diverse_tf.engine.modulated import ModulatedModel
from diverse_tf.engine.plan import engine_for
from diverse_tf.errors import MAX_LATENT_DIM, DiverseError, check_integer, warn
from diverse_tf.files import runs
from diverse_tf.files.splits import Split
from diverse_tf.film.data import checked_splits
from diverse_tf.film.rebuild import rebuild
from diverse_tf.multiplicity.labels import unpack
from diverse_tf.multiplicity.rashomon_set import RashomonSet, Rule
from diverse_tf.ranking.features import Groups
from diverse_tf.ranking.summary import FeatureRanking, summarise
from diverse_tf.records import provenance_of, summary_of
from diverse_tf.report.progress import progress_bar
from diverse_tf.result import Audit, finish, latent_columns, save_reference
from diverse_tf.search import aimed, cma_es, rays
from diverse_tf.search.checkpoint import Checkpoint, Columns, collect, read_checkpoint
from diverse_tf.search.settings import Settings, checked_settings
from diverse_tf.search.step_size import find_step_size

MAX_PROBABILITY_BYTES = 8 * 2**30

_DEFAULT_LATENT_DIM = 8
_MEMBERS_PER_PASS = 32
_STORED_TRAIN_ROWS = 10_000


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
    rank_features: bool | None = None,
    feature_names: Sequence[str] | None = None,
    feature_groups: Groups | None = None,
    patch_size: int | None = None,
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
        method: "diverse", the paper's CMA-ES search; "rays", random directions; or "aimed",
            which follows gradients and finds the most. The next four options are for "diverse".
        latent_dim: the size of z. Default: 8, or that of the `ModulatedModel`.
        sigma0: CMA-ES's first step size, or "auto" to find one.
        z0: where it starts: "zeros", "ones", "seed_0" to "seed_7", or a vector.
        lam: λ, the weight of TVD against hard disagreement in the fitness.
        candidates: how many models to try. Default: about 80 * latent_dim for "diverse", else 162.
        seed: draws the projections, the candidates and any held-out rows.
        sites, output, output_kind: as for `modulate`.
        rank_features: whether to rank the features across the members. Default: for a table of
            up to 100 columns, or if one of the next three is given.
        feature_names: a name for each input column. Default: those of a DataFrame or the inputs.
        feature_groups: columns that count as one feature: {"city": ["is_a", "is_b"]}.
        patch_size: rank an image's square patches of this many pixels a side.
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
    features = choose_features(
        network.graph,
        splits["val"].inputs,
        train[0],
        rank_features,
        feature_names,
        feature_groups,
        patch_size,
    )
    provenance = provenance_of(network, splits, settings, features)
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
        summary = summary_of(rashomon_set, network, rows, settings, found)
        ranking, summary["ranking"] = None, None
        if features and len(rashomon_set):
            ranking, summary["ranking"] = _rank(
                engine, splits["val"], found, rashomon_set, features, settings.seed, progress
            )
        summary["seconds"] = earlier_seconds + time.perf_counter() - began
        validation = splits["val"].take(np.arange(len(splits["val"])))  # a copy, safe from edits
        direct = found.columns.get("modulation")
        direct = None if direct is None else direct[rashomon_set.members]
        kept = splits["train"].stored_copy(_STORED_TRAIN_ROWS), splits["test"].stored_copy()
        run = runs.Run(
            provenance,
            summary,
            rashomon_set,
            validation,
            network.projections,
            direct,
            ranking,
            *kept,
        )
        if folder:
            finish(folder, run)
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
        train, val = rows["train"], rows["val"]
        if settings.method == "diverse":
            sigma0 = start.sigma0
            if isinstance(sigma0, str):
                sigma0 = find_step_size(engine, val, settings.epsilon, settings.seed)
            seconds = start.seconds + time.perf_counter() - began
            start = replace(start, sigma0=sigma0, seconds=seconds)
            search = cma_es.generations(engine, train, val, settings, sigma0, start.columns)
        else:
            method = {"rays": rays, "aimed": aimed}[settings.method]
            search = method.generations(engine, train, val, settings, start.columns)

        def counted() -> Iterator[Columns]:
            for generation in search:
                yield generation
                bar.update(len(generation["generation"]))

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
    columns = {name: column for name, column in found.columns.items() if column.ndim == 1}
    z = found.columns.get("z", np.zeros((len(columns["val_loss"]), 0)))
    rule = Rule(rows["val"].loss, epsilon)
    members = np.flatnonzero(rule.admits(columns["val_loss"]))
    probabilities = np.empty((len(members), *rows["test"].reference.shape), np.float32)
    test_loss, test_accuracy = np.full((2, len(z)), np.nan)
    with progress_bar("Predicting test rows", len(members), progress) as bar:
        for first in range(0, len(members), _MEMBERS_PER_PASS):
            part = slice(first, first + _MEMBERS_PER_PASS)
            modulations = found.modulations(engine.network, members[part])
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


def _rank(
    engine: Engine,
    val: Split,
    found: Checkpoint,
    rashomon_set: RashomonSet,
    features: Features,
    seed: int,
    progress: bool | None,
) -> tuple[FeatureRanking, dict[str, Any]]:
    count = len(rashomon_set)
    used = np.linspace(0, count - 1, min(count, MOST_MEMBERS)).round().astype(int)
    modulations = found.modulations(engine.network, rashomon_set.members[used])
    importances = member_importances(
        engine.network, val, modulations, features, engine.compiler, seed, progress
    )
    return summarise(importances.set_axis(pd.Index(used, name="member")), features.patch_grid)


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
