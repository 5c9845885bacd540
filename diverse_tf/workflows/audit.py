"""`audit`: search around a Keras model on train, admit on validation, measure on test."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import keras
from numpy.typing import ArrayLike

from diverse_tf.data.files.spill import check_size
from diverse_tf.data.prepare import prepare
from diverse_tf.data.roles import Roles
from diverse_tf.errors import DiverseError, noting, options_of
from diverse_tf.film.graph.head import HeadOptions
from diverse_tf.models.keras.model import KerasReader
from diverse_tf.models.keras.modulated import ModulatedModel
from diverse_tf.ranking.features import Groups
from diverse_tf.ranking.members import FeatureOptions
from diverse_tf.search.settings import Settings
from diverse_tf.workflows import clock
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.sources.measure import measure
from diverse_tf.workflows.sources.search import Searched, features_of


def audit(
    model: keras.Model | ModulatedModel,
    train: Any,
    val: Any = None,
    test: Any = None,
    *,
    target: str | Sequence[str] | None = None,
    features: Sequence[str] | None = None,
    split: str | None = None,
    ids: Any = None,
    groups: Any = None,
    val_groups: Any = None,
    classes: Sequence[Any] | None = None,
    preprocess: Any = None,
    image_size: int | Sequence[int] | None = None,
    divide_by: float | None = None,
    weights: str | None = None,
    class_weight: Mapping[Any, float] | None = None,
    bins: Mapping[str, Any] | None = None,
    threshold: float | None = None,
    top_k: float | None = None,
    epsilon: float | str = 0.01,
    guards: str | Mapping[str, Any] | None = None,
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
    task: str = "auto",
    loss: str | None = None,
    rank_features: bool | None = None,
    feature_names: Sequence[str] | None = None,
    feature_groups: Groups | None = None,
    patch_size: int | None = None,
    exhaustive_ranking: bool = False,
    compile: str = "auto",
    search_rows: int | None = None,
    precision: str = "float32",
    covariance: str = "full",
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    **search_settings: Any,
) -> Audit:
    """Find models that fit as well as `model`, and measure how differently they decide.

    Args:
        model: a trained Keras model, which is not changed, or a `ModulatedModel`.
        train: the rows that guide the search: (x, y), (x, y, weights), a `tf.data` set, a
            DataFrame with `target`, or a folder of images with a folder for each class. y is
            class indices, one-hot rows or text; a quantity; or a column of 0 and 1 for each of
            several labels.
        val: the rows that decide membership. Default: 10% of `train`, with a caveat.
        test: the rows on which multiplicity is measured. Their labels are optional.
        target: the column of labels in the DataFrames, or a column for each of several labels.
        features: the columns of a model that takes one matrix. Default: the remaining ones.
        split: a column of `train` that says "train", "val" or "test", if that is the only table.
        ids: the column that names the test rows, or those names.
        groups: the columns to report by; or the test rows' groups, as one column or several.
        val_groups: the validation rows' groups, if `groups` holds values and not names.
        classes: the labels in the model's order. Default: text is sorted, and numbers are indices.
        preprocess: a fitted transformer, or a function from a DataFrame to the model's input. It
            is not stored: pass it to `load` again in order to score new rows.
        image_size: for folders of images, if the model takes any size: a side, or (height, width).
        divide_by: what to divide x by, such as 255 for pixels.
        weights: the column that says how much each row counts in the loss.
        class_weight: the same by class, as for `fit`: {0: 1, 1: 8}.
        bins: for numeric groups, edges or a number of bins: {"age": [25, 45]}. Default: quartiles.
        threshold: the probability of class 1, or the quantity, above which a model decides 1.
        top_k: or each model selects its highest scores: this many test rows, or this share.
        epsilon: how far a member's validation loss may exceed the model's, for a regression as a
            share of that loss; or "auto" for one standard error of it.
        guards: "auto" also holds accuracy, AUC and the selection rate near the model's, and
            "strict" the expected accuracy too. A mapping says how far each figure may fall:
            {"recall": 0.02, "accuracy": "auto"}.
        method: "diverse", the paper's CMA-ES search; "rays", random directions; or "aimed",
            which follows gradients and finds the most. The next four options are for "diverse".
        latent_dim: the size of z. Default: 8, or that of the `ModulatedModel`.
        sigma0: CMA-ES's first step size, or "auto" to find one.
        z0: where it starts: "zeros", "ones", "seed_0" to "seed_7", or a vector.
        lam: λ, the weight of TVD against hard disagreement in the fitness.
        candidates: how many models to try. Default: about 80 * latent_dim for "diverse", else 162.
        seed: draws the projections, the candidates and any held-out rows.
        sites: as for `modulate`, and so are `output`, `output_kind`, `task` and `loss`.
        rank_features: whether to rank the features across the members. Default: for a table of
            up to 100 columns, or if one of the next four is given.
        feature_names: a name for each input column. Default: those of a DataFrame or the inputs.
        feature_groups: columns that count as one feature: {"city": ["is_a", "is_b"]}.
        patch_size: rank an image's square patches of this many pixels a side.
        exhaustive_ranking: run every member on every row of every feature. Default: most members
            see a sample of the rows, where that saves half the work or more.
        compile: "xla", "graph", or "auto" for XLA only where it runs and is faster.
        search_rows: guide the search by a stratified sample of this many training rows.
        precision: "bfloat16" guides it in low precision. Under both options, membership and
            the metrics still use all rows, in float32.
        covariance: CMA-ES's: "full"; or, for a large latent_dim, "dd" or "diagonal".
        out: a folder for the run. The same call resumes an interrupted run there.
        progress: whether to draw progress bars. Default: only on a terminal.
        **search_settings: those of a search that was added with `diverse_tf.search.register`.
    """
    options, began = dict(locals()), clock.start()
    is_wrapped = isinstance(model, ModulatedModel)
    if is_wrapped:
        options |= _as_wrapped(model, options)
    settings = Settings.of(options, options.pop("search_settings"))
    options["sites"] = settings.sites  # an iterator can be read only once
    if is_wrapped:
        settings = replace(settings, sites=list(model.sites))
    reader = options_of(KerasReader, options | {"latent_dim": settings.paper.latent_dim})
    with noting(model._caveats if is_wrapped else ()):
        given = {"train": train, "val": val, "test": test}
        data, network = prepare(reader, given, options_of(Roles, options), settings.search.seed)
        check_size(settings.search.candidates, len(data.splits["test"]), network.task.width)
        ranked = features_of(options_of(FeatureOptions, options), data, network)
        return measure(Searched(data, ranked, network, settings), out, progress, began)


def _as_wrapped(model: ModulatedModel, options: Mapping[str, Any]) -> dict[str, Any]:
    is_default = options["sites"] is None and options_of(HeadOptions, options) == HeadOptions()
    if options["latent_dim"] not in (None, model.latent_dim) or not is_default:
        raise DiverseError(
            "A ModulatedModel has its latent_dim, sites, output and task already. "
            "Pass them to modulate, or pass the Keras model here."
        )
    return {"model": model._network, "latent_dim": model.latent_dim}
