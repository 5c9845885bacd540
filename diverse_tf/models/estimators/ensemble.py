"""Fitted estimators as one of scikit-learn's, which averages their predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.preprocessing import LabelEncoder
from sklearn.utils import Bunch

from diverse_tf.errors import DiverseError


def voting(plains: Sequence[Any], classes: Any, threshold: float | None) -> Any:
    """`fit` would train them all again, on the same rows, so it is given what `fit` leaves."""
    named = {f"run_{number}": own for number, own in enumerate(plains)}
    if classes is None:
        whole = VotingRegressor([*named.items()])
    else:
        if not all(np.array_equal(own.classes_, classes) for own in plains):
            raise DiverseError("A run lacks one of the classes, so the runs cannot be averaged.")
        whole = VotingClassifier([*named.items()], voting="soft")
        whole.le_ = LabelEncoder()
        whole.le_.classes_ = whole.classes_ = np.asarray(classes)
    whole.estimators_, whole.named_estimators_ = [*plains], Bunch(**named)
    if hasattr(plains[0], "feature_names_in_"):
        whole.feature_names_in_ = np.asarray(plains[0].feature_names_in_, object)
    if threshold is None:
        return whole
    ruled = FixedThresholdClassifier(whole, threshold=threshold, response_method="predict_proba")
    ruled.estimator_ = whole
    vars(ruled).update({k: v for k, v in vars(whole).items() if k == "feature_names_in_"})
    return ruled
