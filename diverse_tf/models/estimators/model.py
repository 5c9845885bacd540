"""Adapt an estimator or a booster to the `Model` interface."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from diverse_tf.data.prepared import Data
from diverse_tf.data.splits import Split
from diverse_tf.errors import DiverseError, NoKnobsError
from diverse_tf.models.averaging import Averaging
from diverse_tf.models.estimators.core import Core
from diverse_tf.models.estimators.ensemble import voting
from diverse_tf.models.estimators.files import EstimatorFiles
from diverse_tf.models.estimators.join import join_of
from diverse_tf.models.estimators.knobs import TermKnobs
from diverse_tf.models.estimators.libraries import core_of
from diverse_tf.models.estimators.refit import Cloning
from diverse_tf.models.estimators.threads import EstimatorThreads, is_safe_logistic, is_wholly_safe
from diverse_tf.models.estimators.wrappers import inside, is_a, layers_of
from diverse_tf.models.files import Loading
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.models.joining import Join, Joiner
from diverse_tf.models.knobs import KnobOptions
from diverse_tf.models.model import Described, Predict, Stored, described_by_type, has_users_rule
from diverse_tf.models.peers import AdaptedModel
from diverse_tf.models.threads import Threads


@dataclass(frozen=True, eq=False)
class EstimatorModel(FittedModel, Averaging, Joiner):
    """Wraps a scikit-learn estimator, or a model of LightGBM, XGBoost or CatBoost."""

    kind = "estimator"
    files = EstimatorFiles()

    @classmethod
    def takes(cls, candidate: Any) -> bool:
        is_estimator = hasattr(candidate, "get_params") and hasattr(candidate, "fit")
        return super().takes(candidate) and (is_estimator or core_of(candidate) is not None)

    def call(self, x: Any) -> Any:
        if self._native and not hasattr(self.wrapped, "predict_proba"):
            return self._native.output(x)
        return super().call(x)

    def _protected(self, x: Any) -> Any:
        """Return a copy of the rows, unless only a library's code, which just reads them, runs."""
        return x if core_of(self.wrapped) else super()._protected(x)

    def knobs(self, options: KnobOptions) -> TermKnobs:
        """Return the leaf values or coefficients as the knobs that a search may vary.

        Refuse a model whose own `predict` departs from the task's rule on over 0.1% of the sample,
        since its variants would be decided by that rule.
        """
        if options.sites is not None:
            raise DiverseError("sites are places in a Keras model. Leave that option out.")
        knobs = TermKnobs(self, options)
        if self._share_decided_otherwise > 1e-3:
            raise NoKnobsError.of(self.wrapped, "it does not decide by one threshold on its scores")
        return knobs

    def _check_training(self, train: Split) -> None:
        """Refuse a model that shows, on its training rows, that it was fitted with an offset."""
        core = core_of(inside(self.wrapped)[0].model)
        if not core or train.labels is None:
            return
        if argument := core.offset_argument(train.labels, train.weights):
            raise DiverseError(
                f"The model was fitted with an offset ({argument}), as for an exposure, and its "
                "scores mean nothing without that. Pass a function of the table that predicts with "
                "the offset as the model, and its training as --refit FILE.py:NAME (refit=)."
            )

    def retrainer(self, data: Data, options: Mapping[str, Any]) -> Cloning:
        return Cloning(self, data, options)

    def threads(self) -> Threads | None:
        """Return the set-up that `RunsInThreads` asks for, if no code of the user's is inside."""
        if not is_wholly_safe(self.wrapped):
            return None
        *_, last = layers_of(self.wrapped)
        return EstimatorThreads(gain_by_a_fork=is_safe_logistic(last))

    def check_merging(self) -> None:
        """Refuse if refits of this model cannot be `merged` into one that averages them.

        A native booster answers for itself. Any other classifier needs probabilities, and one rule
        to decide by that holds for all its refits.
        """
        if self._native:
            return self._native.check_merging()
        if self.task.shape and not hasattr(self.wrapped, "predict_proba"):
            raise DiverseError(f"{described_by_type(self)} gives no probabilities to average.")
        has_other_rule = self._share_decided_otherwise > 0
        is_tuned = any(
            is_a(layer, "TunedThresholdClassifierCV") for layer in layers_of(self.wrapped)
        )
        if self.sample_decisions is not None and self.task.shape and (has_other_rule or is_tuned):
            raise DiverseError(
                "Each fit of this model finds its own way to decide, and an ensemble needs one "
                "for all. Pass --threshold (threshold=)."
            )

    def merged(self, plains: Sequence[Any], inputs: Sequence[np.ndarray]) -> Any:
        if self._native:
            return self._native.merged(plains)
        threshold = None if has_users_rule(self) else self.task.threshold
        return voting(plains, self.wrapped.classes_ if self.task.shape else None, threshold)

    def join_with(self, other: AdaptedModel, inputs: Sequence[np.ndarray]) -> Join:
        if self._share_decided_otherwise > 1e-3:
            raise DiverseError("Your model does not decide by one threshold on its scores.")
        return join_of(self, other, inputs)

    @property
    def averages_logits(self) -> bool:
        return self._native is not None

    @property
    def _share_decided_otherwise(self) -> float:
        """The share of the sample that the model's own rule decides otherwise than the task's."""
        if (decisions := self.sample_decisions) is None:
            return 0.0
        return float(np.mean(decisions != self.task.decide(self.sample_predictions)))

    @property
    def _native(self) -> Core | None:
        """The model's core if the model is a native booster, or else None."""
        core = core_of(self.wrapped)
        return core if core and core.is_native else None

    def storable(self) -> Any:
        return self.wrapped

    @property
    def loading(self) -> Loading:
        """The options for loading its twins, which trust the types and functions that it holds."""
        return Loading(like=self.wrapped)

    def provenance(
        self, variants: Described, inputs: Sequence[np.ndarray], predict: Predict | None = None
    ) -> dict[str, Any]:
        """Return the model's part of run.json, with the versions of its layers' libraries."""
        libraries = {type(layer).__module__.partition(".")[0] for layer in layers_of(self.wrapped)}
        versions = {
            name: getattr(sys.modules.get(name), "__version__", None) for name in sorted(libraries)
        }
        known = {name: version for name, version in versions.items() if version}
        return super().provenance(variants, inputs, predict) | {"versions": known}

    def restored_variants(self, stored: Stored) -> TermKnobs:
        settings = stored.provenance["settings"]
        options = KnobOptions(None, settings["seed"], settings["latent_dim"])
        return TermKnobs(self, options, stored.arrays)
