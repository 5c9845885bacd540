"""Train the user's estimator with other settings, or another estimator in its place."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

from diverse_tf.data.prepared import Data
from diverse_tf.data.row_views import defensive_copy
from diverse_tf.models.estimators.clone_fit import (
    CloneFit,
    Labelled,
    labelled_rows,
    routed,
    set_seed,
)
from diverse_tf.models.estimators.copying import unfitted_copy
from diverse_tf.models.estimators.core import Fitting
from diverse_tf.models.estimators.folds import adapt_folds
from diverse_tf.models.estimators.libraries import core_of
from diverse_tf.models.estimators.settings import Change, steadier_settings
from diverse_tf.models.estimators.wrappers import is_a
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.models.model import Model
from diverse_tf.models.retrainer import Training


class OtherSettings(NamedTuple):
    """Holds the function that fits other settings, and those in words and as code."""

    fit: Callable[[Any, Any, int], Any]
    words: str
    code: str


@dataclass(frozen=True)
class AnotherEstimator:
    """Fits a clone of an `estimator` of the user's, which need not be fitted, under a seed."""

    estimator: Any

    def rows_of(self, model: Model, data: Data) -> Labelled:
        """Return the training rows as the user's `model` takes them, with their labels."""
        if isinstance(model, FittedModel):
            return labelled_rows(model, data, "train", _innermost_unfitted(self.estimator))
        train = data.splits["train"]
        assert train.labels is not None
        return Labelled(Fitting(model.x_of(train.inputs), train.labels, train.weights))

    def __call__(self, train: Labelled, val: Any, seed: int) -> Any:
        """Return the fitted clone. It gets no validation rows."""
        clone = unfitted_copy(self.estimator)
        if train.numbers is not None:
            has_copies = len(set(train.numbers.tolist())) < len(train.numbers)
            train = train.take(adapt_folds(clone, train.numbers, seed, has_copies))
        set_seed(clone, seed)
        x, y, weights = map(defensive_copy, train.whole)
        arguments = {} if weights is None else {routed(clone, "sample_weight"): weights}
        return clone.fit(x, y, **arguments)


def _innermost_unfitted(estimator: Any) -> Any:
    return _innermost_unfitted(estimator[-1]) if is_a(estimator, "Pipeline") else estimator


def other_settings(model: Any, training: Training, rows: int) -> Iterator[OtherSettings]:
    """Yield the settings to try for a model with so many training `rows`, if it has any.

    They change the estimator inside any pipeline, calibration or tuned threshold. A search is
    replaced by the estimator that it chose, since it would tune the settings back.
    """
    model, source = _without_search(model, "model")
    estimator, prefix = _innermost(model)
    for changes in steadier_settings(estimator, rows):
        settings = {prefix + change.parameter: change.value for change in changes}
        fit = CloneFit(model, is_bootstrap=training.resample, settings=settings)
        yield OtherSettings(fit, _in_words(changes), _as_code(model, source, settings))


def _without_search(model: Any, source: str) -> tuple[Any, str]:
    """Return the model with the best estimator in place of a search, and the code that gives it."""
    if is_a(model, "BaseSearchCV") and hasattr(model, "best_estimator_"):
        return _without_search(model.best_estimator_, f"{source}.best_estimator_")
    if is_a(model, "Pipeline") and is_a(model[-1], "BaseSearchCV"):
        name, search = model.steps[-1]
        best, of_the_best = _without_search(search, f"{source}[-1]")
        model = copy(model)
        model.steps = [*model.steps[:-1], (name, best)]
        return model, f"Pipeline([*{source}.steps[:-1], ({name!r}, {of_the_best})])"
    return model, source


def _innermost(model: Any) -> tuple[Any, str]:
    """Return the fitted estimator that makes the scores, and the prefix of its parameters."""
    if is_a(model, "Pipeline"):
        name, inner = model.steps[-1]
    elif is_a(model, "CalibratedClassifierCV") and model.estimator is not None:
        name, inner = "estimator", model.calibrated_classifiers_[0].estimator
    elif is_a(model, "BaseThresholdClassifier"):
        name, inner = "estimator", getattr(model, "estimator_", model.estimator)
    else:
        return model, ""
    estimator, prefix = _innermost(inner)
    return estimator, f"{name}__{prefix}"


def _in_words(changes: list[Change]) -> str:
    return ", ".join(change.words for change in changes if change.words)


def _as_code(model: Any, source: str, settings: dict[str, Any]) -> str:
    """Return an expression for the unfitted model or, for a native booster, for its parameters."""
    core = core_of(model)
    if core and core.is_native:
        return f"{source}.params | {settings!r}"
    if all(name.isidentifier() for name in settings):
        arguments = ", ".join(f"{name}={value!r}" for name, value in settings.items())
    else:
        arguments = f"**{settings!r}"
    return f"clone({source}).set_params({arguments})"
