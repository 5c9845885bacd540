"""`forecast`: which decisions the next retraining will change."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import keras

from diverse_tf.data.files.spill import check_size
from diverse_tf.data.prepare import Data, prepare
from diverse_tf.data.roles import Roles
from diverse_tf.data.weights import class_weights
from diverse_tf.errors import DiverseError, noting, options_of
from diverse_tf.film.graph.head import HeadOptions
from diverse_tf.film.network import FilmNetwork
from diverse_tf.film.rebuild import without_sites
from diverse_tf.models.keras.engine.plan import measure_row
from diverse_tf.models.keras.model import KerasReader
from diverse_tf.models.keras.training.learner import Learner, check_trainable
from diverse_tf.models.keras.training.recipe import RECIPE_NUMBERS, Recipe
from diverse_tf.ranking.features import Groups
from diverse_tf.ranking.members import FeatureOptions
from diverse_tf.retraining.budget import Budget, usual_retrainings
from diverse_tf.retraining.runs import Retraining, compilers_for
from diverse_tf.search.settings import Settings
from diverse_tf.workflows import clock
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.sources.measure import measure
from diverse_tf.workflows.sources.retraining import Retrained
from diverse_tf.workflows.sources.search import features_of

MAX_WEIGHT_BYTES = 2**32
MAX_ROW_BYTES = 2**33

_RECIPE = (*RECIPE_NUMBERS, "resample")


def forecast(
    model: keras.Model,
    train: Any,
    val: Any = None,
    test: Any = None,
    *,
    retrainings: float | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    patience: int | None = None,
    learning_rate: float | None = None,
    resample: bool = False,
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
    output_kind: str = "auto",
    task: str = "auto",
    loss: str | None = None,
    rank_features: bool | None = None,
    feature_names: Sequence[str] | None = None,
    feature_groups: Groups | None = None,
    patch_size: int | None = None,
    exhaustive_ranking: bool = False,
    compile: str = "auto",
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Audit:
    """Train `model` again by its own recipe, and forecast which test decisions that changes.

    It is an error if the model does not look like one more of the runs.

    `samples` gains `flip_probability`, and the summary and the groups `expected_churn`. The options
    that are not listed here are those of `audit`.

    Args:
        model: a trained Keras model, compiled as it was for training. It is not changed.
        train: the rows that it was trained on, with their weights.
        val: the rows for early stopping, and on which the runs are compared with the model.
        retrainings: the budget, in full trainings. Below 4 it goes to shortened runs. Default:
            about half a minute's worth, from 4 to 32.
        epochs: as for `fit`. It may be left out only where the model records it.
        batch_size: likewise.
        patience: that of early stopping on the validation loss, with the best weights restored.
        learning_rate: the one at the start, if it is not the optimizer's.
        resample: whether each run also draws the training rows anew, with replacement.
        epsilon: only marks the runs that fit as well as the model. Every run counts.
        rank_features: whether to rank the features across the runs. Default: only if they are
            described.
    """
    options, began = dict(locals()), clock.start()
    with noting():
        return measure(retrained(options), out, progress, began)


def retrained(options: Mapping[str, Any]) -> Retrained:
    """From the arguments of `forecast`, checked."""
    check_trainable(model := options["model"])
    settings = Settings.of({**options, "method": "rays", "candidates": None, "latent_dim": None})
    if options["retrainings"] is not None:
        Budget.of(options["retrainings"])
    given = {split: options[split] for split in ("train", "val", "test")}
    reader, roles = options_of(_Reader, options), options_of(Roles, options)
    keeps_train = options["patience"] is None
    data, plain = prepare(reader, given, roles, options["seed"], keeps_train=keeps_train)
    learner = Learner.of(model, plain)
    network = learner.network(plain)
    retraining = _planned(learner, network, data, options)
    ranking = options_of(FeatureOptions, options)
    ranked = features_of(ranking, data, network) if ranking.asked else None
    settings = replace(settings, search=retraining, method="retraining")
    return Retrained(data, ranked, network, settings, retraining)


class _Reader(KerasReader):
    def network(self, split: str, example: Any) -> FilmNetwork:
        asked = options_of(HeadOptions, vars(self))
        return without_sites(self.model, asked, example, f"{split} x")


def _planned(
    learner: Learner, network: FilmNetwork, data: Data, options: Mapping[str, Any]
) -> Retraining:
    train, size = data.splits["train"], network.identity.nbytes
    recipe = Recipe.of(learner.model, len(train), **{name: options[name] for name in _RECIPE})
    cost = measure_row(network, train.inputs)
    if (retrainings := options["retrainings"]) is None:
        xla = compilers_for(learner, options["compile"])[0] == "xla"
        batch, steps = min(recipe.batch_size, len(train)), recipe.usual_steps(len(train))
        retrainings = usual_retrainings(cost, network.identity.size, batch, steps, xla)
    budget = Budget.of(retrainings)
    for what, needed, most in (
        (f"The weights of {budget.runs:,} runs", budget.runs * size, MAX_WEIGHT_BYTES),
        ("The training rows", 4 * cost.hidden * len(train), MAX_ROW_BYTES),
    ):
        if needed > most:
            raise DiverseError(
                f"{what} need {needed / 2**30:,.1f} GiB; the limit is {most // 2**30} GiB. Use "
                "fewer, or retrain the model yourself and pass the models to dv.compare."
            )
    check_size(budget.runs, len(data.splits["test"]), network.task.width)
    budget.note_shortening()
    return Retraining(
        candidates=budget.runs,
        seed=int(options["seed"]),
        learner=learner,
        recipe=recipe,
        budget=budget,
        compile=options["compile"],
        by_class=class_weights(options["class_weight"], network.task, data.annotations.classes),
    )
