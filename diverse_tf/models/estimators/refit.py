"""An estimator, cloned and fitted again as a whole."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils.validation import has_fit_parameter

from diverse_tf.data.prepared import Data
from diverse_tf.data.row_views import disposable
from diverse_tf.data.weights import without_class_weights
from diverse_tf.errors import DiverseError, listing
from diverse_tf.models.estimators.copying import has_spent_folds, unfitted_copy
from diverse_tf.models.estimators.core import Fitting
from diverse_tf.models.estimators.libraries import core_of
from diverse_tf.models.estimators.wrappers import is_a, layers_of, params_of, parts_of
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.models.fitted.outputs import is_keras, is_torch
from diverse_tf.models.peers import peer_of
from diverse_tf.models.refitting import Refitting
from diverse_tf.models.retrainer import WAY_OUT, Lesson, Training

_SEEDS = ("random_state", "seed", "random_seed")
_OWN_WEIGHTS = (
    "class_weight",
    "class_weights",
    "scale_pos_weight",
    *("is_unbalance", "unbalance", "unbalanced_sets"),
    "auto_class_weights",
)
_PRACTICE, _MOST_PRACTICE = 3, 50_000  # rows for each training row, and in all
_LEAST_CHANCE = 1e-3
_FOR_KERAS = ("epochs", "batch_size", "patience", "learning_rate", "validation_split", "start_from")


@dataclass(frozen=True)
class Labelled:
    """Rows as the model was fitted to them."""

    whole: Fitting

    def take(self, rows: np.ndarray) -> "Labelled":
        x, y, weights = self.whole
        x = x.iloc[rows] if hasattr(x, "iloc") else x[rows]
        return replace(self, whole=Fitting(x, y[rows], None if weights is None else weights[rows]))


class Cloning(Refitting):
    seconds = 8
    if_unlike = (
        "So its fit was given more than these rows and its own settings. Of such things, only the "
        "rows' weights can be passed on: --weights (weights=)."
    )

    def __init__(self, model: FittedModel, data: Data, options: Mapping[str, Any]) -> None:
        if told := [name for name in _FOR_KERAS if options[name] is not None]:
            raise DiverseError(
                f"An estimator keeps its own settings, so leave out {listing(told)}."
            )
        *around, last = layers = list(layers_of(model.given))
        if any(
            is_a(own, "FrozenEstimator") or getattr(own, "cv", None) == "prefit" for own in layers
        ):
            raise DiverseError(
                f"Its parts were fitted to different rows, which are not known. {WAY_OUT}"
            )
        if any(map(has_spent_folds, parts_of(model.given))):
            raise DiverseError(
                "Its folds were a generator, which its own fit has used up. Fit it with a "
                f"splitter as cv instead. {WAY_OUT}"
            )
        if any(is_torch(own) or is_keras(own) for own in params_of(model.given).values()):
            raise DiverseError(
                "One of its settings is a network that is trained already, so a clone would go on "
                f"from those weights. Give it the network's class instead. {WAY_OUT}"
            )
        if core := core_of(last):
            core.check_recipe()
        watches = bool(core and core.watches_rows)
        if watches and (data.splits["val"].origin or not all(is_a(k, "Pipeline") for k in around)):
            cause = (
                "inside another estimator"
                if not data.splits["val"].origin
                else "on rows that were not given as val"
            )
            raise DiverseError(f"The model stopped early, {cause}. {WAY_OUT}")
        train = _labelled(model, data, "train", last)
        if train.whole.weights is not None and not _takes_weights(layers):
            raise DiverseError(f"Weights cannot be passed on to this model's fit. {WAY_OUT}")
        val = _labelled(model, data, "val", None).whole if watches else None
        super().__init__(model, data, options, _Refit(model.given), (train, val))
        self._watched = val

    def resamples(self, options: Mapping[str, Any]) -> bool:
        """Many learners have nothing random in them, and are not stable for that."""
        return options["resample"] is not False

    def check_teaching(self) -> None:
        *around, last = layers_of(given := self.model.given)
        if not core_of(last) or not all(is_a(own, "Pipeline") for own in around):
            raise DiverseError(
                f"This {type(given).__name__} cannot learn from scores. Boosted trees and linear "
                "models can, alone or in a Pipeline."
            )
        weighed = _weighing_settings(last)
        if weighed and (not hasattr(last, "set_params") or is_a(last, "CatBoost")):
            raise DiverseError(f"Its {weighed[0]} would count twice if it learnt from scores.")
        if any(hasattr(step, "fit_resample") for own in around for _, step in own.steps):
            raise DiverseError("A pipeline that resamples its rows cannot learn from scores.")

    def practice_rows(self) -> int:
        return min(_PRACTICE * len(self.splits["train"]), _MOST_PRACTICE)

    def taught(self, lessons: Sequence[Lesson], seed: int) -> Iterator[np.ndarray]:
        model: Any = self.model
        for inputs, scores, _, number in lessons:
            # In all they weigh as much as the training rows, so that a penalty means what it did.
            weights = np.full(len(scores), len(self.splits["train"]) / len(scores))
            rows = Labelled(Fitting(model.taken(inputs), scores, weights))
            if self.task.shape:  # a row counts for each class by its chance
                at, labels = np.nonzero(scores >= _LEAST_CHANCE * scores.max(axis=0))
                x, y = rows.take(at).whole.x, _named(model, labels)
                rows = Labelled(Fitting(x, y, weights[at] * scores[at, labels]))
            pupil = _Refit(model.given, is_pupil=True)
            plain = pupil(rows, self._watched, self._seed(number, Training(seed)))
            self._peers[number] = peer_of(plain, model, self.notes, self.val)
            yield np.array([[number]])


@dataclass(frozen=True)
class _Refit:
    model: Any
    is_pupil: bool = False

    def __call__(self, train: Labelled, val: Fitting | None, seed: int) -> Any:
        # Its steps may work in place, and the next refit reads these rows again.
        rows = Fitting(*map(disposable, train.whole))
        val = val and Fitting(*map(disposable, val))
        core = core_of(self.model)
        if core and (core.is_native or is_a(self.model, "CatBoost")):
            return core.refitted(self.model, rows, val, seed)
        fresh = unfitted_copy(self.model)
        seeds = [name for name in fresh.get_params() if name.rpartition("__")[2] in _SEEDS]
        fresh.set_params(**dict.fromkeys(seeds, seed))
        if self.is_pupil:  # its scores have been through the class weights already
            every = (name for name in fresh.get_params() if name.split("__")[-1] in _OWN_WEIGHTS)
            fresh.set_params(**dict.fromkeys(every))
        return _fitted(self.model, fresh, rows, val, seed)


def _fitted(model: Any, fresh: Any, train: Fitting, val: Fitting | None, seed: int) -> Any:
    """A pipeline is fitted step by step, so that its last one gets what its own `fit` was told."""
    if core := core_of(model):
        return core.refitted(fresh, train, val, seed)
    if is_a(model, "Pipeline") and not any(hasattr(own, "fit_resample") for _, own in model.steps):
        if len(fresh) > 1:
            train = train._replace(x=(front := fresh[:-1]).fit_transform(train.x, train.y))
            val, fresh.steps[:-1] = val and val._replace(x=front.transform(val.x)), front.steps
        fresh.steps[-1] = fresh.steps[-1][0], _fitted(model[-1], fresh[-1], train, val, seed)
        return fresh
    arguments = {} if train.weights is None else {"sample_weight": train.weights}
    *around, last = layers_of(model)
    if (core := core_of(last)) and not any(is_a(k, "BaseThresholdClassifier") for k in around):
        arguments |= core.fit_arguments
    return fresh.fit(train.x, train.y, **{_routed(fresh, k): v for k, v in arguments.items()})


def _routed(model: Any, argument: str) -> str:
    """Return the name by which the model's `fit` passes an argument on to its last step."""
    if is_a(model, "Pipeline"):
        return f"{model.steps[-1][0]}__{_routed(model[-1], argument)}"
    is_passed_on = is_a(model, "BaseSearchCV") or (
        is_a(model, "CalibratedClassifierCV") and argument != "sample_weight"
    )
    return _routed(model.estimator, argument) if is_passed_on else argument


def _takes_weights(layers: list[Any]) -> bool:
    *around, last = layers
    calibrated = [at for at, own in enumerate(around) if is_a(own, "CalibratedClassifierCV")]
    if calibrated and any(is_a(own, "Pipeline") for own in around[calibrated[0] :]):
        return False
    is_taken = not hasattr(last, "fit") or has_fit_parameter(last, "sample_weight")
    return is_taken and not any(is_a(own, "TunedThresholdClassifierCV") for own in around)


def _labelled(model: FittedModel, data: Data, name: str, last: Any) -> Labelled:
    """Class weights count once, and not at all in rows that are only watched."""
    split = data.splits[name]
    labels: Any = split.labels
    weights = split.weights
    if weights is not None and (last is None or _weighing_settings(last)):
        weights = without_class_weights(weights, labels, data.by_class)
    is_even = weights is None or (weights == 1).all()
    return Labelled(
        Fitting(model.taken(split.inputs), _named(model, labels), None if is_even else weights)
    )


def _named(model: FittedModel, labels: np.ndarray) -> np.ndarray:
    """As its own `fit` had them."""
    if (classes := model.pool.classes) is None or not hasattr(model.given, "classes_"):
        return labels
    return np.array(classes.tolist())[labels]


def _weighing_settings(last: Any) -> list[str]:
    """Return the settings by which the model weighs its classes itself."""
    settings = params_of(last) or getattr(last, "params", {})
    weighing = []
    for name in _OWN_WEIGHTS:
        value = settings.get(name)
        idle = (
            ("None", "1", "1.0") if name == "scale_pos_weight" else ("None", "False", "false", "0")
        )
        if str(value) not in idle:
            weighing.append(name)
    return weighing
