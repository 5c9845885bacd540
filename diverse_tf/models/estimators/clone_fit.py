"""Fit a clone of an estimator as its original was fitted: the rows, weights, folds and seeds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from diverse_tf.data.prepared import Data
from diverse_tf.data.row_views import defensive_copy
from diverse_tf.data.weights import without_class_weights
from diverse_tf.models.estimators.copying import unfitted_copy
from diverse_tf.models.estimators.core import Fitting
from diverse_tf.models.estimators.folds import adapt_folds
from diverse_tf.models.estimators.libraries import core_of
from diverse_tf.models.estimators.side_by_side import beside_others
from diverse_tf.models.estimators.wrappers import is_a, layers_of, params_of, parts_of
from diverse_tf.models.fitted.model import FittedModel

_SEED_SETTINGS = ("random_state", "seed", "random_seed")
_CLASS_WEIGHT_SETTINGS = (
    "class_weight",
    "class_weights",
    "scale_pos_weight",
    *("is_unbalance", "unbalance", "unbalanced_sets"),
    "auto_class_weights",
)


@dataclass(frozen=True)
class Labelled:
    """Holds labelled rows in the form that the model was fitted to.

    `numbers` say which of the training rows they are, unless they are all of those.
    """

    whole: Fitting
    numbers: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Labelled":
        """Return the rows at these indices."""
        x, y, weights = self.whole
        x = x.iloc[rows] if hasattr(x, "iloc") else x[rows]
        return Labelled(Fitting(x, y[rows], None if weights is None else weights[rows]), rows)


@dataclass(frozen=True)
class CloneFit:
    """Fits a clone of `model` under a seed. A student is fitted without class weights.

    `settings` are parameters to change, by the names that `set_params` takes.
    """

    model: Any
    is_student: bool = False
    is_bootstrap: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self, train: Labelled, val: Fitting | None, seed: int) -> Any:
        """Fit and return a new model like `model`. `val` are rows for early stopping, if any."""
        # Its steps may work in place, and the next refit reads these rows again.
        val = val and Fitting(*map(defensive_copy, val))
        core = core_of(self.model)
        # These cores build the new model themselves, from the fitted one's parameters.
        if core and (core.is_native or is_a(self.model, "CatBoost")):
            fresh = core.unfitted(self.settings)
            return core.refitted(fresh, Fitting(*map(defensive_copy, train.whole)), val, seed)
        clone = unfitted_copy(self.model).set_params(**self.settings)
        # The rows are a draw from the training rows, so any folds inside must be made to suit them.
        if train.numbers is not None:
            train = train.take(adapt_folds(clone, train.numbers, seed, self.is_bootstrap))
        rows = Fitting(*map(defensive_copy, train.whole))
        set_seed(clone, seed)
        if self.is_student:  # its scores have been through the class weights already
            weight_settings = (
                name
                for name in clone.get_params()
                if name.split("__")[-1] in _CLASS_WEIGHT_SETTINGS
            )
            clone.set_params(**dict.fromkeys(weight_settings))
        return _fit_clone(self.model, clone, rows, val, seed)


def set_seed(clone: Any, seed: int) -> None:
    """Seed an unfitted estimator and all its parts, in place."""
    clone.set_params(**dict.fromkeys(seed_settings(clone.get_params()), seed))
    for part in parts_of(clone):
        if is_a(part, "TargetEncoder") and part.shuffle is False:
            part.set_params(random_state=None)  # its folds refuse a seed that they would not use


def seed_settings(params: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of an estimator's parameters that seed it or any of its parts."""
    return {name: seed for name, seed in params.items() if name.split("__")[-1] in _SEED_SETTINGS}


def _fit_clone(model: Any, clone: Any, train: Fitting, val: Fitting | None, seed: int) -> Any:
    """Fit `clone` as `model` was fitted, and return it.

    A pipeline is fitted step by step, so that its last step gets the arguments of its original
    `fit`.
    """
    if core := core_of(model):
        with beside_others(clone):
            return core.refitted(clone, train, val, seed)
    if is_a(model, "Pipeline") and not any(
        hasattr(step, "fit_resample") for _, step in model.steps
    ):
        if len(clone) > 1:
            transformers = clone[:-1]
            train = train._replace(x=transformers.fit_transform(train.x, train.y))
            val = val and val._replace(x=transformers.transform(val.x))
            clone.steps[:-1] = transformers.steps
        clone.steps[-1] = clone.steps[-1][0], _fit_clone(model[-1], clone[-1], train, val, seed)
        return clone
    arguments = {} if train.weights is None else {"sample_weight": train.weights}
    *wrappers, last = layers_of(model)
    core = core_of(last)
    if core and not any(is_a(wrapper, "BaseThresholdClassifier") for wrapper in wrappers):
        arguments |= core.fit_arguments
    arguments = {routed(clone, name): value for name, value in arguments.items()}
    with beside_others(clone):
        return clone.fit(train.x, train.y, **arguments)


def routed(model: Any, argument: str) -> str:
    """Return the keyword under which the model's `fit` takes an `argument` for its last step.

    Each pipeline on the way adds its step's name, as in "model__sample_weight". A search passes the
    keyword on as it is, and so does a calibration, except for the weights, which it takes itself.
    """
    if is_a(model, "Pipeline"):
        return f"{model.steps[-1][0]}__{routed(model[-1], argument)}"
    is_passed_on = is_a(model, "BaseSearchCV") or (
        is_a(model, "CalibratedClassifierCV") and argument != "sample_weight"
    )
    return routed(model.estimator, argument) if is_passed_on else argument


def takes_weights(layers: list[Any]) -> bool:
    """Return whether sample weights can be passed through these layers to the last one's `fit`.

    `layers` are the model and what it wraps, from the outside in. The answer is no for a pipeline
    inside a calibration, and for a tuned threshold.
    """
    *wrappers, last = layers
    calibrator_positions = [
        position
        for position, wrapper in enumerate(wrappers)
        if is_a(wrapper, "CalibratedClassifierCV")
    ]
    if calibrator_positions and any(
        is_a(wrapper, "Pipeline") for wrapper in wrappers[calibrator_positions[0] :]
    ):
        return False
    last_takes_weights = not hasattr(last, "fit") or has_fit_parameter(last, "sample_weight")
    return last_takes_weights and not any(
        is_a(wrapper, "TunedThresholdClassifierCV") for wrapper in wrappers
    )


def labelled_rows(model: FittedModel, data: Data, name: str, last: Any) -> Labelled:
    """Return a split's rows as `fit` takes them.

    Class weights count once, so they are taken out if the estimator `last` applies its own. They do
    not count at all in rows for early stopping, for which `last` is None.
    """
    split = data.splits[name]
    labels: Any = split.labels
    weights = split.weights
    if weights is not None and (last is None or class_weight_settings(last)):
        weights = without_class_weights(weights, labels, data.by_class)
    is_unweighted = weights is None or (weights == 1).all()
    return Labelled(
        Fitting(
            model.taken(split.inputs),
            original_labels(model, labels),
            None if is_unweighted else weights,
        )
    )


def original_labels(model: FittedModel, labels: np.ndarray) -> np.ndarray:
    """Return class indices as the labels that the model's own `fit` was given."""
    classes = model.classes
    if classes is None or not hasattr(model.wrapped, "classes_"):
        return labels
    return np.array(classes.tolist())[labels]


def class_weight_settings(last: Any) -> list[str]:
    """Return the names of the settings by which the model weights its classes itself."""
    settings = params_of(last) or getattr(last, "params", {})
    active = []
    for name in _CLASS_WEIGHT_SETTINGS:
        value = settings.get(name)
        # Values are compared as text. `scale_pos_weight` is a factor, so it is off at 1.
        inactive_values = (
            ("None", "1", "1.0") if name == "scale_pos_weight" else ("None", "False", "false", "0")
        )
        if str(value) not in inactive_values:
            active.append(name)
    return active
