"""Retrain fitted results on rows of a design matrix that is built once."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from diverse_tf.data.prepared import Data
from diverse_tf.data.splits import Split
from diverse_tf.errors import PASS_REFIT, DiverseError, listing
from diverse_tf.models.model import Model
from diverse_tf.models.refitting import Refitting
from diverse_tf.models.retrainer import RECIPE_OPTIONS
from diverse_tf.models.rows import Predicted
from diverse_tf.models.statsmodels.fitting import SpecificationFit
from diverse_tf.models.statsmodels.results import is_constrained, is_regularized, weight_arguments
from diverse_tf.models.workers import Workers


class SpecificationRefitting(Refitting):
    """Fits the model's own terms, family and link again, in this process."""

    default_seconds = 8
    default_new_rows = 0.1  # nothing in a fit is random
    mismatch_advice = (
        "They had the model's own terms and the rows of train. Pass the rows, the target and any "
        "weights that it was fitted to, and check that its fit converged."
    )

    def __init__(self, model: Any, data: Data, options: Mapping[str, Any]) -> None:
        """Build each split's design matrix for the refits. Refuse a fit that cannot be repeated.

        `model` is a `StatsmodelsModel`. `options` are the forecast's, of which those that set a
        network's training are refused.
        """
        if keras_options := [name for name in RECIPE_OPTIONS if options[name] is not None]:
            raise DiverseError(
                f"This model keeps its own settings, so leave out {listing(keras_options)}."
            )
        train = data.splits["train"]
        _check_recipe(model.wrapped, train)
        self._with_designs = model.with_known_designs(data.splits.values())
        design = self._with_designs.design_matrix(train.inputs)
        # Weights that the fit did not have are only for judging it.
        weights = train.weights if weight_arguments(model.wrapped.model) else None
        rows = Split((design,), train.labels, weights)
        super().__init__(model, data, options, SpecificationFit(model.wrapped), (rows, None))
        self.workers = Workers(jobs=1)  # a formula's functions may not reach another process

    def cost_of(self, count: int) -> float:
        return 1  # their average is one set of coefficients

    def _adapted(self, fitted: Any) -> Model:
        return replace(self._with_designs, wrapped=fitted, _on_sample={})

    def _adapted_and_predicted(self, fitted: Any) -> tuple[Model, Predicted]:
        model = self._adapted(fitted)
        return model, self._shared["val"].predicted(model)


def _check_recipe(results: Any, train: Split) -> None:
    """Refuse results whose fit had more to it than these rows can give again."""
    if is_regularized(results):
        raise DiverseError(
            "Its coefficients are from fit_regularized, or were exported, and such a fit is not "
            f"followed. {PASS_REFIT}"
        )
    if is_constrained(results):
        raise DiverseError(f"It is from fit_constrained, which is not followed. {PASS_REFIT}")
    if (arguments := weight_arguments(results.model)) and train.weights is None:
        raise DiverseError(
            f"It was fitted with {' times '.join(arguments)}. Pass that as --weights (weights=)."
        )
