"""Fit a clone of a binary classifier to soft labels, perhaps without some of its inputs."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
import sklearn
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier

from diverse_tf.data.row_views import defensive_copy
from diverse_tf.models.estimators.clone_fit import (
    CloneFit,
    Labelled,
    class_weight_settings,
    original_labels,
    set_seed,
    takes_weights,
)
from diverse_tf.models.estimators.copying import unfitted_copy
from diverse_tf.models.estimators.core import Fitting
from diverse_tf.models.estimators.wrappers import is_a, layers_of, parts_of
from diverse_tf.models.fitted.model import FittedModel

_LEAST_WEIGHT = 0.01  # of a row's second label, below which it is not worth a row
_MOST_ROWS = 50_000  # for one fit of `held_out_chances`


@dataclass(frozen=True, eq=False)
class SoftLabelFit:
    """Fits clones of `model`, an estimator with the two `classes`.

    Attributes:
        uses_weights: whether a row is given once for each class, weighted by its soft label.
            Otherwise its label is drawn, which suits any learner but adds noise.
        shuffled: all the training rows, with the inputs that a clone must not read shuffled.
    """

    model: Any
    classes: np.ndarray
    uses_weights: bool
    shuffled: Any = None
    _latest: list[Any] = field(default_factory=list)

    @classmethod
    def of(cls, model: FittedModel, shuffled_inputs: Any, threshold: float) -> Self:
        """Prepare the fits. Class weights may go by counts of rows, which copies would change."""
        layers = list(layers_of(model.wrapped))
        uses_weights = takes_weights(layers) and not class_weight_settings(layers[-1])
        uses_weights &= not any(map(_resamples, layers))
        if threshold != 0.5 and _bootstraps_without_weights(layers[-1]):
            uses_weights = False
        shuffled = shuffled_inputs and model.taken(shuffled_inputs)
        return cls(model.wrapped, original_labels(model, np.arange(2)), uses_weights, shuffled)

    def __call__(
        self, train: Labelled, val: Fitting | None, seed: int, soft_labels: np.ndarray | None
    ) -> Any:
        """Return a new model. `soft_labels` are the rows' shares of class 1, or None for y."""
        shuffled = self.shuffled
        if shuffled is not None and train.numbers is not None:
            shuffled = _rows_of(shuffled, train.numbers)
        return self._fitted(self.model, train, shuffled, val, seed, soft_labels)

    def _fitted(
        self,
        model: Any,
        train: Labelled,
        shuffled: Any,
        val: Fitting | None,
        seed: int,
        soft_labels: np.ndarray | None,
    ) -> Any:
        """Fit a clone of `model`. A pipeline's transformers get the real rows and labels."""
        x, y, weights = train.whole
        if is_a(model, "Pipeline") and len(model) > 1 and not _resamples(model):
            transformers, encoded = self._encoded(model, train, shuffled, seed)
            val = val and val._replace(x=transformers.transform(defensive_copy(val.x)))
            rows = Labelled(Fitting(encoded, y, weights), train.numbers)
            last = self._fitted(model[-1], rows, None, val, seed, soft_labels)
            clone = unfitted_copy(model)
            clone.steps = [*transformers.steps, (clone.steps[-1][0], last)]
            return clone
        if shuffled is not None:
            x = _without(model, x, x, shuffled)
        train = Labelled(Fitting(x, y, weights), train.numbers)
        if soft_labels is not None:
            train = self._relabelled(train, soft_labels, seed)
        return CloneFit(model)(train, val, seed)

    def _encoded(self, pipeline: Any, train: Labelled, shuffled: Any, seed: int) -> tuple[Any, Any]:
        """Return a pipeline's transformers, fitted anew, and the rows that they make.

        One search fits many models to the same rows under one seed, so the latest result is kept.
        """
        for (known_pipeline, known_train, known_seed), known in self._latest:
            if known_pipeline is pipeline and known_train is train and known_seed == seed:
                return known
        x, y, _ = train.whole
        transformers = unfitted_copy(pipeline)[:-1]
        set_seed(transformers, seed)
        encoded = transformers.fit_transform(defensive_copy(x), y)
        if shuffled is not None:
            # A target encoder's `fit_transform` differs from its `transform` in every column.
            plain, shuffled = (transformers.transform(defensive_copy(z)) for z in (x, shuffled))
            encoded = _without(pipeline[-1], encoded, plain, shuffled)
        self._latest[:] = [((pipeline, train, seed), (transformers, encoded))]
        return transformers, encoded

    def _relabelled(self, train: Labelled, soft_labels: np.ndarray, seed: int) -> Labelled:
        """Return rows with hard labels, and perhaps weights, that stand for the soft labels."""
        x, _, weights = train.whole
        if not self.uses_weights:
            drawn = np.random.default_rng(seed).random(len(soft_labels)) < soft_labels
            return Labelled(Fitting(x, self.classes[drawn.astype(int)], weights), train.numbers)
        shares = np.column_stack([1 - soft_labels, soft_labels])
        rows, labels = np.nonzero(shares >= _LEAST_WEIGHT)
        row_weights = shares[rows, labels] * (1 if weights is None else weights[rows])
        numbers = rows if train.numbers is None else train.numbers[rows]
        return Labelled(Fitting(_rows_of(x, rows), self.classes[labels], row_weights), numbers)


def held_out_chances(
    features: np.ndarray, is_categorical: np.ndarray, labels: np.ndarray, halves: np.ndarray
) -> np.ndarray:
    """Return each row's probability of a true label, from boosted trees fitted to the other half.

    `halves` is true for the rows of one half.
    """
    chances = np.empty(len(labels))
    for is_held_out in (halves, ~halves):
        rows = np.flatnonzero(~is_held_out)
        rows = rows[:: len(rows) // _MOST_ROWS + 1]
        # A column that is constant or empty says nothing, and some versions refuse the latter.
        varies = (pd.DataFrame(features[rows]).nunique() > 1).to_numpy()
        if labels[rows].all() or not labels[rows].any() or not varies.any():
            chances[is_held_out] = labels[rows].mean()
            continue
        trees = HistGradientBoostingClassifier(
            learning_rate=0.2,
            # Fewer rows bear fewer trees.
            max_iter=int(np.clip(np.sqrt(len(rows)) / 2, 10, 60)),
            max_leaf_nodes=8,
            l2_regularization=5,
            early_stopping=False,
            categorical_features=is_categorical[varies],
            random_state=0,
        ).fit(features[rows][:, varies], labels[rows])
        chances[is_held_out] = trees.predict_proba(features[is_held_out][:, varies])[:, 1]
    return chances


def _resamples(model: Any) -> bool:
    return is_a(model, "Pipeline") and any(hasattr(step, "fit_resample") for _, step in model.steps)


def _bootstraps_without_weights(estimator: Any) -> bool:
    """Return whether it is a forest that draws rows whatever their weights, as before version 1.9.

    It would often draw only a row's unlikely label, which pulls its scores toward one half.
    That shifts its decisions at any other threshold.
    """
    version = tuple(int(number) for number in sklearn.__version__.split(".")[:2])
    return is_a(estimator, "BaseForest") and estimator.bootstrap and version < (1, 9)


def _rows_of(x: Any, rows: np.ndarray) -> Any:
    if sparse.issparse(x):
        return x.tocsr()[rows]
    return x.iloc[rows] if hasattr(x, "iloc") else x[rows]


def _without(model: Any, x: Any, plain: Any, shuffled: Any) -> Any:
    """Return `x` with those columns made constant in which `plain` and `shuffled` differ.

    No tree splits on a constant, and a column of 0 gets a coefficient of 0. Where that cannot be
    done, `shuffled` is returned, from which `model` can learn only noise of those columns.
    """
    if sparse.issparse(x):
        differs = (plain != shuffled).getnnz(axis=0) > 0
    else:
        before, after = (pd.DataFrame(rows).reset_index(drop=True) for rows in (plain, shuffled))
        differs = np.array([not before[name].equals(after[name]) for name in before])
    # An encoder further inside would refuse the categories that it has not seen.
    if differs.all() or any(is_a(part, "Pipeline") for part in parts_of(model)):
        return shuffled
    if sparse.issparse(x):
        return (x @ sparse.diags(1.0 * ~differs)).tocsr()
    frame = pd.DataFrame(x).copy()
    for position in np.flatnonzero(differs):
        column = frame.iloc[:, position]
        if column.dtype.kind in "biuf":
            constant = pd.Series(0, column.index).astype(column.dtype)
        else:
            constant = column.dropna().iloc[np.zeros(len(column), int)].set_axis(column.index)
        frame.isetitem(position, constant)
    return frame if isinstance(x, pd.DataFrame) else frame.to_numpy()
