"""Join two of scikit-learn's forests, by taking trees from both."""

from copy import copy
from typing import Any, Self

import numpy as np

from diverse_tf.data.splits import evenly_spaced
from diverse_tf.errors import DiverseError
from diverse_tf.models.estimators.column_map import ColumnMap
from diverse_tf.models.estimators.copying import fitted_copy
from diverse_tf.models.estimators.joinable import Joinable, scikit_learn_constraints, signs_of

_OUT_OF_BAG = ("oob_score_", "oob_decision_function_", "oob_prediction_")


class JoinableForest(Joinable):
    """Gives the previous model its share by the number of its trees, since all count the same.

    Neither model brings more trees than the user's has, so updates do not make a forest grow on.
    """

    @property
    def monotone_signs(self) -> dict[int, int]:
        return signs_of(scikit_learn_constraints(self.model))

    def translated(self, previous: Self, columns: ColumnMap) -> list[Any]:
        if np.any(getattr(previous.model, "n_classes_", 1) != getattr(self.model, "n_classes_", 1)):
            raise DiverseError("The two models differ in their numbers of classes.")
        return [_translated(tree, columns) for tree in previous.model.estimators_]

    def joined(self, parts: list[Any], share: float) -> Any:
        new_trees = self.model.estimators_
        own_count, previous_count = self._counts(parts, share)
        # A previous forest that was joined itself has its trees in the order of their age.
        trees = new_trees[:own_count] + [
            parts[i] for i in evenly_spaced(len(parts), previous_count)
        ]
        model = fitted_copy(self.model, replacing=(new_trees, trees))
        for name in _OUT_OF_BAG:  # those were of the user's trees
            vars(model).pop(name, None)
        return model

    def nearest_share(self, parts: list[Any], share: float) -> float:
        own_count, previous_count = self._counts(parts, share)
        return previous_count / (own_count + previous_count)

    def tree_count(self) -> int:
        return len(self.model.estimators_)

    def _counts(self, parts: list[Any], share: float) -> tuple[int, int]:
        """Return how many trees to take of this model and of the previous one.

        A share of 1 takes all of the previous one's. Any other takes at least one tree of each.
        """
        if share == 1:
            return 0, len(parts)
        own_trees = self.tree_count()
        total = min(own_trees / (1 - share), min(own_trees, len(parts)) / share)
        return max(round(total * (1 - share)), 1), max(round(total * share), 1)


def _translated(estimator: Any, columns: ColumnMap) -> Any:
    """Return a copy of a tree's estimator, with its splits moved to the new model's columns."""
    tree_class, (_, classes, outputs), state = estimator.tree_.__reduce__()
    nodes = state["nodes"].copy()
    is_split = nodes["left_child"] >= 0
    for feature in np.unique(nodes["feature"][is_split]):
        match = columns.number(int(feature))
        on_feature = is_split & (state["nodes"]["feature"] == feature)
        nodes["threshold"][on_feature] = match.thresholds(
            nodes["threshold"][on_feature], np.float32
        )
        nodes["feature"][on_feature] = match.position
    translated = copy(estimator)
    translated.n_features_in_ = columns.new.width
    translated.tree_ = tree_class(columns.new.width, classes, outputs)
    translated.tree_.__setstate__(state | {"nodes": nodes})
    return translated
