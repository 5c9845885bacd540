"""Join two of scikit-learn's HistGradientBoosting models.

scikit-learn has no public way to their trees, so this reads its private attributes.
"""

from copy import deepcopy
from typing import Any, NamedTuple, Self

import numpy as np

from diverse_tf.errors import DiverseError
from diverse_tf.models.estimators.column_map import ColumnMap, Encoded
from diverse_tf.models.estimators.copying import fitted_copy
from diverse_tf.models.estimators.joinable import (
    Joinable,
    bitset,
    codes_in,
    scikit_learn_constraints,
    signs_of,
)


class Rounds(NamedTuple):
    """Holds the raw scores that a model starts from, and each round's tree for each output."""

    baseline: np.ndarray
    predictors: list[list[Any]]


class JoinableHistogramBoosting(Joinable):
    """Appends the previous model's trees, and scales the leaves of both."""

    def encoded(self, x: Any) -> Encoded:
        """Return the rows as the trees get them, with the categorical columns first."""
        values = self.model._preprocess_X(x, reset=False)
        return Encoded(values, range(self._is_categorical.sum()))

    @property
    def monotone_signs(self) -> dict[int, int]:
        order = np.argsort(~self._is_categorical, kind="stable")
        return signs_of(scikit_learn_constraints(self.model)[order])

    def translated(self, previous: Self, columns: ColumnMap) -> Rounds:
        if previous.model.n_trees_per_iteration_ != self.model.n_trees_per_iteration_:
            raise DiverseError("The two models differ in their numbers of outputs.")
        predictors = [
            [_translated(tree, columns) for tree in trees] for trees in previous.model._predictors
        ]
        return Rounds(previous.model._baseline_prediction, predictors)

    def joined(self, parts: Rounds, share: float) -> Any:
        model = fitted_copy(self.model)
        added = deepcopy(parts.predictors)
        for predictors, weight in ((model._predictors, 1 - share), (added, share)):
            for trees in predictors:
                for tree in trees:
                    tree.nodes["value"] *= weight
        model._predictors += added
        model._baseline_prediction = (1 - share) * model._baseline_prediction
        model._baseline_prediction += share * parts.baseline
        return model

    def tree_count(self) -> int:
        return self.model.n_iter_ * self.model.n_trees_per_iteration_

    @property
    def _is_categorical(self) -> np.ndarray:
        mask = self.model.is_categorical_
        return np.zeros(self.model.n_features_in_, bool) if mask is None else mask


def _translated(tree: Any, columns: ColumnMap) -> Any:
    """Return a copy of the tree, with its splits moved to the new model's columns."""
    tree = deepcopy(tree)
    nodes = tree.nodes
    for split in np.flatnonzero(nodes["is_leaf"] == 0):
        node = nodes[split]  # a view
        if node["is_categorical"]:
            category = columns.category(int(node["feature_idx"]))
            going_left = tree.raw_left_cat_bitsets[node["bitset_idx"]]
            # A category that the previous model does not know goes where a missing one does.
            codes = category.recoded(codes_in(going_left), bool(node["missing_go_to_left"]))
            going_left[:] = bitset(codes, len(going_left))
            node["feature_idx"] = category.position
        else:
            match = columns.number(int(node["feature_idx"]))
            node["num_threshold"] = match.threshold(node["num_threshold"])
            node["feature_idx"] = match.position
    return tree
