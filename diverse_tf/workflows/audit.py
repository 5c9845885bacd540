"""One audit: check, rebuild, search on train, admit on validation, measure on test."""

import os
import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from diverse_tf.engine.importance import choose_features
from diverse_tf.engine.modulated import ModulatedModel
from diverse_tf.errors import MAX_LATENT_DIM, DiverseError, check_integer, warn
from diverse_tf.film.data import checked_splits
from diverse_tf.film.rebuild import rebuild
from diverse_tf.ranking.features import Groups
from diverse_tf.runs import folder as runs
from diverse_tf.search.checkpoint import Checkpoint, read_checkpoint
from diverse_tf.search.settings import checked_settings
from diverse_tf.sets.curves import most_contested
from diverse_tf.workflows import stages
from diverse_tf.workflows.intake import Roles, check_annotations, check_classes, take_in
from diverse_tf.workflows.records import provenance_of, summary_of, warn_of_small_groups
from diverse_tf.workflows.result import Audit, finish, read_audit, save_reference

_DEFAULT_LATENT_DIM = 8
_STORED_TRAIN_ROWS = 10_000


def audit(
    model: keras.Model | ModulatedModel,
    train: Any,
    val: Any = None,
    test: Any = None,
    *,
    target: str | None = None,
    features: Sequence[str] | None = None,
    split: str | None = None,
    ids: Any = None,
    groups: Any = None,
    val_groups: Any = None,
    classes: Sequence[Any] | None = None,
    divide_by: float | None = None,
    threshold: float | None = None,
    epsilon: float | str = 0.01,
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
    search_rows: int | None = None,
    precision: str = "float32",
    covariance: str = "full",
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Audit:
    """Find models that fit as well as `model`, and measure how differently they decide.

    Args:
        model: a trained Keras classifier, which is not changed, or a `ModulatedModel`.
        train: the rows that guide the search: (x, y), a `tf.data` set, or a DataFrame with
            `target`. y is class indices, one-hot rows or text.
        val: the rows that decide membership. Default: 10% of `train`, with a warning.
        test: the rows on which multiplicity is measured. Their labels are optional.
        target: the column of labels in the DataFrames.
        features: the columns of a model that takes one matrix. Default: the remaining ones.
        split: a column of `train` that says "train", "val" or "test", if that is the only table.
        ids: the column that names the test rows, or those names.
        groups: the columns to report by; or the test rows' groups, as one column or several.
        val_groups: the validation rows' groups, if `groups` holds values and not names.
        classes: the labels in the model's order. Default: text is sorted, and numbers are indices.
        divide_by: what to divide x by, such as 255 for pixels.
        threshold: for two classes, the probability above which a model decides 1.
        epsilon: how far a member's validation cross-entropy may exceed the model's; or "auto" for
            one standard error of it.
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
        search_rows: guide the search by a stratified sample of this many training rows.
        precision: "bfloat16" guides it in low precision. Under both options, membership and
            the metrics still use all rows, in float32.
        covariance: CMA-ES's: "full"; or, for a large latent_dim, "dd" or "diagonal".
        out: a folder for the run. The same call resumes an interrupted run there.
        progress: whether to draw progress bars. Default: only on a terminal.
    """
    began = time.perf_counter()
    is_auto = isinstance(epsilon, str) and epsilon == "auto"
    wrapped = model._network if isinstance(model, ModulatedModel) else None
    if latent_dim is None:
        latent_dim = wrapped.latent_dim if wrapped else _DEFAULT_LATENT_DIM
    settings = checked_settings(
        method=method,
        epsilon=0 if is_auto else epsilon,
        latent_dim=check_integer("latent_dim", latent_dim, 1, MAX_LATENT_DIM),
        sigma0=sigma0,
        z0=z0,
        lam=lam,
        candidates=candidates,
        seed=seed,
        compile=compile,
        search_rows=search_rows,
        precision=precision,
        covariance=covariance,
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
    roles = Roles(target, features, split, ids, groups, val_groups, classes, divide_by)
    given = {"train": train, "val": val, "test": test}
    pairs, notes = take_in(wrapped.graph if wrapped else model, given, roles, settings.seed)
    network = wrapped or rebuild(
        model,
        latent_dim=latent_dim,
        seed=seed,
        sites=sites,
        output=output,
        output_kind=output_kind,
        example=pairs["train"][0],
        example_name="train x",
    )
    network = network.deciding_at(threshold)
    network.check_unchanged()
    check_classes(notes, network.head.classes)
    splits = checked_splits(network, pairs["train"], pairs.get("val"), pairs["test"], settings.seed)
    check_annotations(notes, len(splits["val"]), len(splits["test"]))
    warn_of_small_groups(notes)
    stages.check_size(settings.candidates, len(splits["test"]), network.head.classes)
    ranked = choose_features(
        network.graph,
        splits["val"].inputs,
        notes.columns,
        rank_features,
        feature_names,
        feature_groups,
        patch_size,
    )
    provenance = provenance_of(network, splits, settings, ranked, notes)
    if is_auto:
        provenance["settings"]["epsilon"] = "auto"
    if provenance["sha256"]["val"] == provenance["sha256"]["test"]:
        warn("val and test are the same rows, so the results on test are not held out.")

    folder = None if out is None else Path(out).expanduser()
    if folder and runs.is_finished(folder, provenance):
        return read_audit(folder, network)
    resumed = read_checkpoint(folder)
    search_began = time.perf_counter()
    compiler = resumed.compiler if resumed else settings.compile
    # This first pass finds the last faults in the data, so nothing is written before it.
    engine, rows, guide = stages.load(network, splits, settings, compiler)
    stages.warn_near_chance(rows["val"], splits["val"])
    if is_auto:
        settings = replace(settings, epsilon=rows["val"].loss_error)
    start = resumed or Checkpoint(engine.compiler, settings.sigma0)
    earlier_seconds = start.seconds
    start = replace(start, seconds=earlier_seconds + time.perf_counter() - search_began)

    with runs.claiming(folder, provenance) if folder else nullcontext(False) as finished:
        if folder and finished:
            return read_audit(folder, network)
        if folder:
            save_reference(network, folder)
        found = stages.search(engine, guide, rows["val"], settings, start, folder, progress)
        rashomon_set = stages.admit(
            engine, rows, splits["test"], found, settings.epsilon, folder, progress
        )
        summary = summary_of(rashomon_set, network, rows, settings, found, notes)
        ranking, summary["ranking"] = None, None
        if ranked and len(rashomon_set):
            ranking, summary["ranking"] = stages.rank(
                engine, splits["val"], found, rashomon_set, ranked, settings.seed, progress
            )
        decisions = None
        if notes.val_groups:
            decisions = stages.val_decisions(engine, rows["val"], found, rashomon_set.members)
        summary["seconds"] = earlier_seconds + time.perf_counter() - began
        direct = found.columns.get("modulation")
        run = runs.Run(
            provenance,
            summary,
            rashomon_set,
            validation=splits["val"].take(np.arange(len(splits["val"]))),  # a copy, safe from edits
            projections=network.projections,
            modulations=None if direct is None else direct[rashomon_set.members],
            ranking=ranking,
            train_sample=splits["train"].stored_copy(_STORED_TRAIN_ROWS),
            test=splits["test"].stored_copy(),
            examples=splits["test"].take(most_contested(rashomon_set)),
            annotations=notes,
            val_decisions=decisions,
        )
        result = Audit(run, network)
        if folder:
            finish(folder, result)
    return result
