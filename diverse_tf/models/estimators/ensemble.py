"""Combine fitted estimators into one scikit-learn estimator that averages their predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.preprocessing import LabelEncoder
from sklearn.utils import Bunch

from diverse_tf.errors import DiverseError


def voting(estimators: Sequence[Any], classes: Any, threshold: float | None) -> Any:
    """Return a fitted voting ensemble: a regressor if `classes` is None, or else a classifier.

    With a `threshold`, it decides at that probability. Its fitted attributes are set directly,
    because `fit` would train all the estimators again on the same rows.
    """
    named = {f"run_{number}": estimator for number, estimator in enumerate(estimators)}
    if classes is None:
        ensemble = VotingRegressor([*named.items()])
    else:
        if not all(np.array_equal(estimator.classes_, classes) for estimator in estimators):
            raise DiverseError("A run lacks one of the classes, so the runs cannot be averaged.")
        ensemble = VotingClassifier([*named.items()], voting="soft")
        ensemble.le_ = LabelEncoder()
        ensemble.le_.classes_ = ensemble.classes_ = np.asarray(classes)
    ensemble.estimators_ = [*estimators]
    ensemble.named_estimators_ = Bunch(**named)
    if hasattr(estimators[0], "feature_names_in_"):
        ensemble.feature_names_in_ = np.asarray(estimators[0].feature_names_in_, object)
    if threshold is None:
        return ensemble
    thresholded = FixedThresholdClassifier(
        ensemble, threshold=threshold, response_method="predict_proba"
    )
    thresholded.estimator_ = ensemble
    vars(thresholded).update(
        {name: value for name, value in vars(ensemble).items() if name == "feature_names_in_"}
    )
    return thresholded
