"""Retrain an estimator by cloning it and fitting the whole clone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from diverse_tf.data.prepared import Data
from diverse_tf.data.row_views import defensive_copy
from diverse_tf.data.weights import without_class_weights
from diverse_tf.errors import PASS_REFIT, DiverseError, listing
from diverse_tf.models.estimators.copying import fitted_copy, has_spent_folds, unfitted_copy
from diverse_tf.models.estimators.core import Fitting
from diverse_tf.models.estimators.folds import adapt_folds, check_bootstrap
from diverse_tf.models.estimators.libraries import core_of
from diverse_tf.models.estimators.side_by_side import beside_others, workers_for
from diverse_tf.models.estimators.wrappers import inside, is_a, layers_of, params_of, parts_of
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.models.model_set import THE_MODEL
from diverse_tf.models.refitting import Fit, Refitting
from diverse_tf.models.registry import is_network
from diverse_tf.models.retrainer import (
    FIRST_CHECK,
    RECIPE_OPTIONS,
    Distiller,
    Refit,
    SoftTargets,
    Training,
)

_SEED_SETTINGS = ("random_state", "seed", "random_seed")
_CLASS_WEIGHT_SETTINGS = (
    "class_weight",
    "class_weights",
    "scale_pos_weight",
    *("is_unbalance", "unbalance", "unbalanced_sets"),
    "auto_class_weights",
)
_TREE_ENSEMBLES = ("BaseHistGradientBoosting", "BaseGradientBoosting", "BaseForest")
_MIXTURES_PER_ROW = 3
_MOST_MIXTURES = 50_000
_LEAST_PROBABILITY = 1e-3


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


class Cloning(Refitting, Distiller):
    """Retrains an estimator by fitting clones of it, with its own settings and new seeds."""

    default_seconds = 8
    default_new_rows = 0.1  # many learners are deterministic, yet not stable
    mismatch_advice = (
        "They had the model's own settings and the rows of train. If its fit had weights too, pass "
        "them as --weights (weights=)."
    )

    def __init__(self, model: FittedModel, data: Data, options: Mapping[str, Any]) -> None:
        """Prepare the rows for the refits, or refuse a model whose fit a clone cannot repeat.

        `options` are the forecast's. The validation rows go to a refit only if the model stopped
        early on them.
        """
        if keras_options := [name for name in RECIPE_OPTIONS if options[name] is not None]:
            raise DiverseError(
                f"An estimator keeps its own settings, so leave out {listing(keras_options)}."
            )
        layers = list(layers_of(model.wrapped))
        *wrappers, last = layers
        if any(
            is_a(layer, "FrozenEstimator") or getattr(layer, "cv", None) == "prefit"
            for layer in layers
        ):
            raise DiverseError(
                f"Its parts were fitted to different rows, which are not known. {PASS_REFIT}"
            )
        if any(map(has_spent_folds, parts_of(model.wrapped))):
            raise DiverseError(
                "Its folds were a generator, which its own fit has used up. Fit it with a "
                f"splitter as cv instead. {PASS_REFIT}"
            )
        instances = [value for value in params_of(last).values() if not isinstance(value, type)]
        if any(map(is_network, instances)):
            raise DiverseError(
                "One of its settings is a network that is trained already, so a clone would go on "
                f"from those weights. Give it the network's class instead. {PASS_REFIT}"
            )
        if core := core_of(last):
            core.check_recipe()
        stops_early = bool(core and core.stops_early)
        # A split has an `origin` if it was made here, and not given by the user.
        if stops_early and (
            data.splits["val"].origin or not all(is_a(layer, "Pipeline") for layer in wrappers)
        ):
            cause = (
                "inside another estimator"
                if not data.splits["val"].origin
                else "on rows that were not given as val"
            )
            raise DiverseError(f"The model stopped early, {cause}. {PASS_REFIT}")
        train = _labelled(model, data, "train", last)
        if train.whole.weights is not None and not _takes_weights(layers):
            raise DiverseError(f"Weights cannot be passed on to this model's fit. {PASS_REFIT}")
        val = _labelled(model, data, "val", None).whole if stops_early else None
        super().__init__(model, data, options, _Refit(model.wrapped), (train, val))
        self._early_stopping_rows = val
        self.workers = workers_for(model.wrapped, data.splits["train"], self.workers)

    def check_training(self, training: Training, count: int) -> None:
        super().check_training(training, count)
        if training.resample:
            check_bootstrap(self.model.wrapped, can_change_folds=True)

    def _function_for(self, training: Training) -> Fit:
        return _Refit(self.model.wrapped, is_bootstrap=training.resample)

    def _seed(self, number: int, training: Training) -> int:
        """Return the seed of the refit with this `number`.

        The refit `FIRST_CHECK` tests the recipe, so it takes the model's own seed, if that has one,
        to reproduce it exactly.
        """
        model = self.model.wrapped
        if number == FIRST_CHECK and hasattr(model, "get_params"):
            seeds = _seed_settings(model.get_params()).values()
            if stated := [seed for seed in seeds if isinstance(seed, int) and seed >= 0]:
                return stated[-1]
        return super()._seed(number, training)

    def check_distillation(self) -> None:
        """Refuse a model of which `distil` cannot fit a clone to other models' scores.

        Those scores hold the effect of any class weights already, so the clone must be able to
        leave its own out.
        """
        model = self.model.wrapped
        *wrappers, last = layers_of(model)
        can_learn = core_of(last) or any(is_a(last, name) for name in _TREE_ENSEMBLES)
        if not can_learn or not all(is_a(wrapper, "Pipeline") for wrapper in wrappers):
            raise DiverseError(
                f"This {type(model).__name__} cannot learn from scores. Boosted trees, forests "
                "and linear models can, alone or in a Pipeline."
            )
        weight_settings = _class_weight_settings(last)
        if weight_settings and (not hasattr(last, "set_params") or is_a(last, "CatBoost")):
            raise DiverseError(
                f"Its {weight_settings[0]} would count twice if it learnt from scores."
            )
        if any(hasattr(step, "fit_resample") for wrapper in wrappers for _, step in wrapper.steps):
            raise DiverseError("A pipeline that resamples its rows cannot learn from scores.")

    def distillation_rows(self) -> int:
        return min(_MIXTURES_PER_ROW * len(self.data.splits["train"]), _MOST_MIXTURES)

    def teacher_scores(self, inputs: Sequence[np.ndarray], refits: Sequence[Refit]) -> np.ndarray:
        return self.models(refits).predict(inputs, range(len(refits)) or [THE_MODEL])

    def export_student(self, student: Refit) -> Any:
        return student.model.wrapped

    def distil(self, targets: Sequence[SoftTargets], seed: int) -> Iterator[Refit]:
        """Fit and yield a student for each of the `targets`: a clone that learns their scores.

        A regressor takes the scores as its labels. A classifier's `fit` takes no probabilities, so
        they become the weights of labelled rows.
        """
        model: Any = self.model
        for inputs, scores, start, number in targets:
            # In all they weigh as much as the training rows, so that a penalty means what it did.
            weights = np.full(len(scores), len(self.data.splits["train"]) / len(scores))
            rows = Labelled(Fitting(model.taken(inputs), scores, weights))
            if model.task.shape:  # a row is repeated for each class, weighted by its probability
                row_indices, labels = np.nonzero(scores >= _LEAST_PROBABILITY * scores.max(axis=0))
                x = rows.take(row_indices).whole.x
                y = _original_labels(model, labels)
                rows = Labelled(Fitting(x, y, weights[row_indices] * scores[row_indices, labels]))
            like = self.models([start]).export(0) if isinstance(start, Refit) else model.wrapped
            student = self._student(like, rows.whole, self._seed(number, Training(seed)))
            yield Refit(number, model=self._adapted(student))

    def _student(self, like: Any, rows: Fitting, seed: int) -> Any:
        """Return a copy of the fitted model `like`, whose last step has learnt the `rows` anew.

        Its encoders stay as they are. They take no weights, so a target encoder would learn nothing
        from rows that are repeated for each class.
        """
        [inner] = inside(like)
        val = self._early_stopping_rows
        val = val and val._replace(x=inner.fed(val.x))
        train = Labelled(rows._replace(x=inner.fed(rows.x)))
        learnt = _Refit(inner.model, is_student=True)(train, val, seed)
        return fitted_copy(like, replacing=(inner.model, learnt))


@dataclass(frozen=True)
class _Refit:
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
        clone.set_params(**dict.fromkeys(_seed_settings(clone.get_params()), seed))
        if self.is_student:  # its scores have been through the class weights already
            weight_settings = (
                name
                for name in clone.get_params()
                if name.split("__")[-1] in _CLASS_WEIGHT_SETTINGS
            )
            clone.set_params(**dict.fromkeys(weight_settings))
        return _fit_clone(self.model, clone, rows, val, seed)


def _seed_settings(params: Mapping[str, Any]) -> dict[str, Any]:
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
    return clone.fit(
        train.x, train.y, **{_routed(clone, name): value for name, value in arguments.items()}
    )


def _routed(model: Any, argument: str) -> str:
    """Return the keyword under which the model's `fit` takes an `argument` for its last step.

    Each pipeline on the way adds its step's name, as in "model__sample_weight". A search passes the
    keyword on as it is, and so does a calibration, except for the weights, which it takes itself.
    """
    if is_a(model, "Pipeline"):
        return f"{model.steps[-1][0]}__{_routed(model[-1], argument)}"
    is_passed_on = is_a(model, "BaseSearchCV") or (
        is_a(model, "CalibratedClassifierCV") and argument != "sample_weight"
    )
    return _routed(model.estimator, argument) if is_passed_on else argument


def _takes_weights(layers: list[Any]) -> bool:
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


def _labelled(model: FittedModel, data: Data, name: str, last: Any) -> Labelled:
    """Return a split's rows as `fit` takes them.

    Class weights count once, so they are taken out if the estimator `last` applies its own. They do
    not count at all in rows for early stopping, for which `last` is None.
    """
    split = data.splits[name]
    labels: Any = split.labels
    weights = split.weights
    if weights is not None and (last is None or _class_weight_settings(last)):
        weights = without_class_weights(weights, labels, data.by_class)
    is_unweighted = weights is None or (weights == 1).all()
    return Labelled(
        Fitting(
            model.taken(split.inputs),
            _original_labels(model, labels),
            None if is_unweighted else weights,
        )
    )


def _original_labels(model: FittedModel, labels: np.ndarray) -> np.ndarray:
    """Return class indices as the labels that the model's own `fit` was given."""
    classes = model.classes
    if classes is None or not hasattr(model.wrapped, "classes_"):
        return labels
    return np.array(classes.tolist())[labels]


def _class_weight_settings(last: Any) -> list[str]:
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
