"""Retrain an estimator by cloning it and fitting the whole clone."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from diverse_tf.data.prepared import Data
from diverse_tf.errors import PASS_REFIT, DiverseError, listing
from diverse_tf.models.estimators.clone_fit import (
    CloneFit,
    Labelled,
    class_weight_settings,
    labelled_rows,
    original_labels,
    seed_settings,
    takes_weights,
)
from diverse_tf.models.estimators.copying import fitted_copy, has_spent_folds
from diverse_tf.models.estimators.core import Fitting
from diverse_tf.models.estimators.folds import check_bootstrap
from diverse_tf.models.estimators.libraries import core_of
from diverse_tf.models.estimators.side_by_side import workers_for
from diverse_tf.models.estimators.wrappers import inside, is_a, layers_of, params_of, parts_of
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.models.model_set import THE_MODEL
from diverse_tf.models.refitting import Fit, Refitting, Result
from diverse_tf.models.registry import is_network
from diverse_tf.models.retrainer import (
    FIRST_CHECK,
    RECIPE_OPTIONS,
    Distiller,
    Refit,
    SoftTargets,
    Training,
)
from diverse_tf.models.shelf import Shelf
from diverse_tf.models.sizes import size_of

_TREE_ENSEMBLES = ("BaseHistGradientBoosting", "BaseGradientBoosting", "BaseForest")
_MOST_KEPT_BYTES = 2**24  # of one model, of which a review makes about 60
_MIXTURES_PER_ROW = 3
_MOST_MIXTURES = 50_000
_LEAST_PROBABILITY = 1e-3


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
        train = labelled_rows(model, data, "train", last)
        if train.whole.weights is not None and not takes_weights(layers):
            raise DiverseError(f"Weights cannot be passed on to this model's fit. {PASS_REFIT}")
        val = labelled_rows(model, data, "val", None).whole if stops_early else None
        super().__init__(model, data, options, CloneFit(model.wrapped), (train, val))
        self._early_stopping_rows = val
        self.workers = workers_for(model.wrapped, data.splits["train"], self.workers)

    def check_training(self, training: Training, count: int) -> None:
        super().check_training(training, count)
        if training.resample:
            check_bootstrap(self.model.wrapped, can_change_folds=True)

    def _finished(self, result: Result, training: Training) -> Refit:
        """Return the measured refit. A model as large as a forest then leaves the memory."""
        refit = super()._finished(result, training)
        is_users = training.recipe and training.recipe.is_users  # then it may hold anything
        if self._shelf and not is_users:
            refit.shelved = self._shelf.put(refit.model.wrapped)
            refit.model = None
        return refit

    @cached_property
    def _shelf(self) -> Shelf | None:
        return Shelf() if (size_of(self.model.wrapped) or 0) > _MOST_KEPT_BYTES else None

    def _function_for(self, training: Training) -> Fit:
        return CloneFit(self.model.wrapped, is_bootstrap=training.resample)

    def _seed(self, number: int, training: Training) -> int:
        """Return the seed of the refit with this `number`.

        The refit `FIRST_CHECK` tests the recipe, so it takes the model's own seed, if that has one,
        to reproduce it exactly.
        """
        model = self.model.wrapped
        if number == FIRST_CHECK and hasattr(model, "get_params"):
            seeds = seed_settings(model.get_params()).values()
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
        weight_settings = class_weight_settings(last)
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
        return self.models([student]).export(0)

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
                y = original_labels(model, labels)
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
        learnt = CloneFit(inner.model, is_student=True)(train, val, seed)
        return fitted_copy(like, replacing=(inner.model, learnt))
