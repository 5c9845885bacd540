"""The stages of an audit, which `pipeline.audit` runs in order."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from diverse_tf.data.splits import Split, stratified_sample
from diverse_tf.engine.evaluation import Engine, Rows, Scores
from diverse_tf.engine.importance import MOST_MEMBERS, Features, member_importances
from diverse_tf.engine.plan import engine_for
from diverse_tf.errors import DiverseError, warn
from diverse_tf.film.network import FilmNetwork
from diverse_tf.ranking.summary import FeatureRanking, summarise
from diverse_tf.report.progress import progress_bar
from diverse_tf.search import aimed, cma_es, rays
from diverse_tf.search.checkpoint import Checkpoint, Columns, collect
from diverse_tf.search.settings import Settings
from diverse_tf.search.step_size import find_step_size
from diverse_tf.sets import spill
from diverse_tf.sets.rashomon_set import RashomonSet, Rule
from diverse_tf.tasks.classification import decide
from diverse_tf.workflows.result import latent_columns

MAX_PROBABILITY_BYTES = 8 * 2**30
MAX_CLASSES = 100_000


def load(
    network: FilmNetwork, splits: Mapping[str, Split], settings: Settings, compiler: str
) -> tuple[Engine, dict[str, Rows], Rows]:
    """The reference on every split, and the training rows that guide the search."""
    sample = stratified_sample(splits["train"], settings.search_rows, settings.seed)
    used = sample, splits["val"], splits["test"]
    engine = engine_for(network, [split.inputs for split in used], settings.candidates, compiler)
    is_whole = sample is splits["train"] and settings.precision == "float32"
    # The cache goes first to the rows that are passed over most.
    val = engine.load(splits["val"].inputs, splits["val"].labels, "val")
    whole = splits["train"].inputs, splits["train"].labels, "train"
    is_passed_over = settings.method == "diverse"
    train = guide = engine.load(*whole, cached=is_whole and is_passed_over)
    if not is_whole:
        part = sample.inputs, sample.labels, "train"
        guide = engine.load(*part, settings.precision, cached=is_passed_over)
    test = engine.load(splits["test"].inputs, splits["test"].labels, "test")
    return engine, {"train": train, "val": val, "test": test}, guide


def search(
    engine: Engine,
    train: Rows,
    val: Rows,
    settings: Settings,
    start: Checkpoint,
    folder: Path | None,
    progress: bool | None,
) -> Checkpoint:
    began = time.perf_counter()
    with progress_bar("Searching", settings.candidates, progress) as bar:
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


def admit(
    engine: Engine,
    rows: Mapping[str, Rows],
    test: Split,
    found: Checkpoint,
    epsilon: float,
    folder: Path | None,
    progress: bool | None,
) -> RashomonSet:
    """Decide membership on validation rows; only then do the members see the test rows."""
    columns = {name: column for name, column in found.columns.items() if column.ndim == 1}
    z = found.columns.get("z", np.zeros((len(columns["val_loss"]), 0)))
    rule = Rule(rows["val"].loss, epsilon)
    members = np.flatnonzero(rule.admits(columns["val_loss"]))
    test_loss, test_accuracy = np.full((2, len(z)), np.nan)

    def predicted() -> Iterator[np.ndarray]:
        done = 0
        with progress_bar("Predicting test rows", len(members), progress) as bar:
            for scores, probs in _predicted(engine, rows["test"], found, members):
                part = members[done : (done := done + len(probs))]
                if test.labels is not None:
                    test_loss[part], test_accuracy[part] = scores[:2]
                bar.update(len(part))
                yield probs

    shape = len(members), *rows["test"].reference.shape
    probabilities = spill.stacked(predicted(), shape, folder)
    columns |= {
        "val_loss_increase": columns["val_loss"] - rule.reference_loss,
        "test_loss": test_loss,
        "test_accuracy": test_accuracy,
        **dict(zip(latent_columns(z.shape[1]), z.T, strict=True)),
    }
    measured = rows["test"].reference, probabilities, test.labels
    return RashomonSet(pd.DataFrame(columns), rule, *measured, None, engine.network.head.threshold)


def val_decisions(engine: Engine, val: Rows, found: Checkpoint, members: np.ndarray) -> np.ndarray:
    """The reference's and then each member's, (1 + members, rows)."""
    head = engine.network.head
    parts = chain([val.reference[None]], (p for _, p in _predicted(engine, val, found, members)))
    kind = np.min_scalar_type(head.classes)
    return np.concatenate([decide(probs, head.threshold).astype(kind) for probs in parts])


def _predicted(
    engine: Engine, rows: Rows, found: Checkpoint, members: np.ndarray
) -> Iterator[tuple[Scores, np.ndarray]]:
    modulations = (found.modulations(engine.network, member[None])[0] for member in members)
    return engine.probabilities(rows, modulations)


def rank(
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


def check_size(candidates: int, rows: int, classes: int) -> None:
    if classes > MAX_CLASSES:
        raise DiverseError(f"{classes:,} classes are past the limit of {MAX_CLASSES:,}.")
    needed = 4 * candidates * rows * classes
    if needed > MAX_PROBABILITY_BYTES:
        raise DiverseError(
            f"{candidates:,} candidates on {rows:,} test rows and {classes:,} classes could need "
            f"{needed / 2**30:,.1f} GiB of probabilities; the limit is "
            f"{MAX_PROBABILITY_BYTES // 2**30} GiB. Use fewer test rows or candidates."
        )


def warn_near_chance(rows: Rows, val: Split) -> None:
    """Recall is averaged over classes, so that always guessing the commonest counts as chance."""
    chance = 1 / rows.reference.shape[1]
    correct = pd.Series(rows.reference.argmax(axis=1) == val.labels)
    recall = correct.groupby(val.labels).mean().mean()
    if recall < chance + 0.1 * (1 - chance) or rows.loss > -math.log(chance):
        warn(
            f"The model does little better than chance on the validation rows (accuracy "
            f"{rows.accuracy:.1%}, loss {rows.loss:.3g}; guessing gives {chance:.1%} and "
            f"{-math.log(chance):.3g}). Check that the data has the preprocessing and the class "
            "order of training: see --divide-by, --features and --classes."
        )
