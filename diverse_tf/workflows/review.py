"""`review`: the strongest search under guards, a forecast, better models and the ranking."""

import hashlib
import inspect
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import keras
import pandas as pd

from diverse_tf.data.files.spill import check_size
from diverse_tf.data.goal_roles import GoalRoles
from diverse_tf.data.prepare import Data, Parts, prepare_parts
from diverse_tf.data.readers.datasets import dataset_parts, is_dataset
from diverse_tf.errors import DiverseError, check_choice, noting, options_of
from diverse_tf.film.network import FilmNetwork
from diverse_tf.film.sites import as_names
from diverse_tf.improving.goals import GOALS
from diverse_tf.models.keras.engine.plan import measure_row
from diverse_tf.models.keras.model import KerasReader
from diverse_tf.models.keras.training.learner import check_trainable
from diverse_tf.models.keras.training.recipe import (
    RECIPE_NUMBERS,
    Recipe,
    checked_recipe,
    compiled_as,
)
from diverse_tf.ranking.features import Groups
from diverse_tf.ranking.members import FeatureOptions
from diverse_tf.retraining.budget import Budget
from diverse_tf.runs.run import FORECAST
from diverse_tf.search.gradients import has_gradient
from diverse_tf.search.settings import Settings
from diverse_tf.search.steering import COSTLY_ROW
from diverse_tf.workflows import clock
from diverse_tf.workflows.forecast import forecast
from diverse_tf.workflows.improve import improve
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.sources.measure import measure
from diverse_tf.workflows.sources.search import features_of
from diverse_tf.workflows.sources.steps import Plan, Reviewed

_COSTLY_CANDIDATES = 32
_NO_GRADIENT = "The model has no gradient, so the search took random directions, which find less."
_NO_GROUPS = "No groups were named: pass --group (groups=)."
_NO_RANKING = (
    "Unasked, only a table of up to 100 columns is ranked. Pass --rank-features "
    "(rank_features=True), or for images --patch-size (patch_size=)."
)


def review(
    model: keras.Model,
    train: Any,
    val: Any = None,
    test: Any = None,
    *,
    name: str | None = None,
    goals: str | Iterable[str] | None = None,
    retrainings: float | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    patience: int | None = None,
    learning_rate: float | None = None,
    candidates: int | None = None,
    guards: str | Mapping[str, Any] | None = "strict",
    sites: str | Iterable[str] | None = None,
    target: str | Sequence[str] | None = None,
    features: Sequence[str] | None = None,
    split: str | None = None,
    ids: Any = None,
    groups: Any = None,
    val_groups: Any = None,
    train_groups: Any = None,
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
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Audit:
    """Learn which decisions of `model` are arbitrary, for whom, what retraining will change, and
    whether a fairer model is as good.

    A step that cannot run is skipped, and `summary["review"]["skipped"]` says why. The options that
    are not listed here are those of `audit`, `forecast` and `improve`.

    Args:
        model: a trained Keras model, compiled as it was for training if it is to be forecast.
        name: what the page calls the model. Default: its Keras name.
        goals: for `improve`, where there are groups. Default: "selection_gap" and "equalized_odds"
            for two classes, else "worst_group_error".
        candidates: how many models to try. Default: 162, or 32 for a deep network.
        guards: as for `audit`, but "strict" by default. The goals then take "auto".
        sites: as for `audit`. Default: "trainable", or "all" if every layer is frozen.
        out: a folder for the page and the tables. The same call resumes there.
    """
    options, began = dict(locals()), clock.start()
    options = _checked(options)
    with noting():
        given = {split: options[split] for split in ("train", "val", "test")}
        reader = options_of(KerasReader, options)
        parts = Parts.of(given, roles := options_of(GoalRoles, options), reader.read_images)
        data, network = prepare_parts(reader, parts, seed)
        ranked = features_of(options_of(FeatureOptions, options), data, network)
        settings = _strongest(network, data, options)
        check_size(settings.search.candidates, len(data.splits["test"]), network.task.width)
        groups = roles.groups_by_split(parts.x, data).get("train")
        plan = _plan(options, data, network, settings.method, ranked is not None, groups)
        return measure(Reviewed(data, ranked, network, settings, plan), out, progress, began)


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    """A mistyped option is an error at once, and no reason to skip a step later."""
    Settings.of(options | {"method": "aimed", "latent_dim": None})
    own = dict(zip(RECIPE_NUMBERS, checked_recipe(*map(options.get, RECIPE_NUMBERS)), strict=True))
    if options["retrainings"] is not None:
        Budget.of(options["retrainings"])
        own["retrainings"] = float(options["retrainings"])
    if options["goals"] is not None:
        known = [goal for goal, figure in GOALS.items() if figure.across]
        own["goals"] = [check_choice("goal", goal, known) for goal in as_names(options["goals"])]
    if options["sites"] is None:
        own["sites"] = "trainable" if getattr(options["model"], "trainable_weights", 0) else "all"
    for split in ("train", "val", "test"):
        if is_dataset(options[split]):  # each step must see the same rows, in the same order
            beside = options_of(GoalRoles, options).beside(split)
            in_order = any(part is not None for part in beside)
            x, y, weights = dataset_parts(options[split], split, in_order=in_order)
            own[split] = (x, y) if weights is None else (x, y, weights)
    return options | own


def _strongest(network: FilmNetwork, data: Data, options: Mapping[str, Any]) -> Settings:
    chosen = {"method": "aimed" if has_gradient(network) else "rays", "latent_dim": None}
    is_costly = measure_row(network, data.splits["val"].inputs).operations > COSTLY_ROW
    fewer = {"candidates": _COSTLY_CANDIDATES} if is_costly and not options["candidates"] else {}
    return Settings.of({**options, **chosen, **fewer})


def _plan(
    options: Mapping[str, Any],
    data: Data,
    network: FilmNetwork,
    method: str,
    is_ranked: bool,
    train_groups: pd.DataFrame | None,
) -> Plan:
    def call(verb: Any, **own: Any) -> Any:
        shared = inspect.signature(verb).parameters.keys() & options.keys() - {"out"}
        return partial(verb, **{name: options[name] for name in shared} | own)

    goals = options["goals"]
    if goals is None:
        is_binary = network.task.is_binary
        goals = ["selection_gap", "equalized_odds"] if is_binary else ["worst_group_error"]
    calls = {FORECAST: call(forecast, rank_features=False)}
    steered = goals if data.annotations.groups else ()
    # With the search's own network, nothing of it is rebuilt or traced again.
    # A goal is worth some accuracy, and its record says how much.
    guards = "auto" if options["guards"] == "strict" else options["guards"]
    calls |= {goal: call(improve, goal=goal, model=network, guards=guards) for goal in steered}
    reasons = {
        "aimed": method != "aimed" and _NO_GRADIENT,
        "improve": not data.annotations.groups and _NO_GROUPS,
        "ranking": not is_ranked and options["rank_features"] is None and _NO_RANKING,
    }
    settings = {name: options[name] for name in ("retrainings", *RECIPE_NUMBERS)} | {
        "steps": [*calls]
    }
    name = None if options["name"] is None else str(options["name"])
    skipped = {step: why for step, why in reasons.items() if why}
    groups = None if train_groups is None else _sha256(train_groups.to_dict("list"))
    sha256 = {"recipe": _recipe_sha256(options, data), "train_groups": groups}
    return Plan(calls, skipped, settings, sha256, name)


def _recipe_sha256(options: Mapping[str, Any], data: Data) -> str | None:
    """None if there is no recipe. The forecast then says why."""
    model, val = options["model"], data.splits["val"]
    rows = len(data.splits["train"]) + len(val) * bool(val.origin and options["patience"] is None)
    try:
        check_trainable(model)
        recipe = Recipe.of(model, rows, resample=False, **{k: options[k] for k in RECIPE_NUMBERS})
    except DiverseError:
        return None
    return _sha256([recipe.epochs, recipe.batch_size, compiled_as(model)])


def _sha256(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
