"""Join two XGBoost models, by rewriting the JSON of their trees."""

import json
import math
import re
from typing import Any, NamedTuple, Self

import numpy as np
import xgboost
from scipy import sparse

from diverse_tf.errors import DiverseError
from diverse_tf.models.estimators.column_map import ColumnMap, Encoded
from diverse_tf.models.estimators.copying import fitted_copy
from diverse_tf.models.estimators.joinable import Joinable, signs_of
from diverse_tf.models.estimators.libraries.xgboost_core import XgBoost


class Trees(NamedTuple):
    """Holds a booster's trees, the output of each, and the index at which each round ends."""

    trees: list[dict[str, Any]]
    outputs: list[int]
    ends: list[int]


class JoinableXgBoost(Joinable, XgBoost):
    """Appends the previous model's trees, and scales the leaves of both."""

    def encoded(self, x: Any) -> Encoded:
        learnt = self.categories
        known = {column: values for column, values, *_ in learnt if len(values)}
        return Encoded.of(x, [column for column, *_ in learnt], known)

    @property
    def monotone_signs(self) -> dict[int, int]:
        recorded = self._config["gradient_booster"]["tree_train_param"]["monotone_constraints"]
        return dict.fromkeys(self._constrained(), 0) | signs_of(re.findall(r"-?\d+", recorded))

    def translated(self, previous: Self, columns: ColumnMap) -> Trees:
        """Return the previous model's trees on this one's columns, and from this one's base score.

        The difference of the two base scores is added to the first tree of each output.
        """
        for core in (self, previous):
            if (name := core._config["gradient_booster"]["name"]) != "gbtree":
                raise DiverseError(f"Only XGBoost's gbtree can be joined, and not its {name}.")
            if int(core._trees[0]["tree_param"]["size_leaf_vector"]) > 1:
                raise DiverseError("XGBoost's trees with several outputs cannot be joined.")
        if len(previous._by_output) != len(self._by_output):
            raise DiverseError("The two models differ in their numbers of outputs.")
        parts = previous._parts
        trees = [_translated(tree, columns) for tree in parts.trees]
        shifts = previous._base_margins() - self._base_margins()
        for first, shift in zip(previous._by_output[:, 0], shifts, strict=True):
            trees[first] = _with_leaves(trees[first], 1.0, shift)
        return parts._replace(trees=trees)

    def joined(self, parts: Trees, share: float) -> Any:
        new_parts = self._parts
        trees = [_with_leaves(tree, 1 - share) for tree in new_parts.trees]
        trees += [_with_leaves(tree, share) for tree in parts.trees]
        ends = new_parts.ends + [len(new_parts.trees) + end for end in parts.ends]
        content = json.loads(self.booster.save_raw("json"))
        ensemble = content["learner"]["gradient_booster"]["model"]
        ensemble["trees"] = [tree | {"id": number} for number, tree in enumerate(trees)]
        ensemble["tree_info"] = new_parts.outputs + parts.outputs
        ensemble["iteration_indptr"] = [0, *ends]
        ensemble["gbtree_model_param"]["num_trees"] = str(len(trees))
        if self.stops_early:  # an estimator predicts up to its best round, which is now the last
            content["learner"]["attributes"]["best_iteration"] = str(len(ends) - 1)
        model = fitted_copy(self.model)
        XgBoost(model).booster.load_model(bytearray(json.dumps(content), "utf-8"))
        return model

    def tree_count(self) -> int:
        return len(self._trees)

    @property
    def _parts(self) -> Trees:
        """The trees that the model predicts with."""
        outputs = self._model["tree_info"][: len(self._trees)]
        return Trees(self._trees, outputs, self._model["iteration_indptr"][1 : self._rounds + 1])

    def _base_margins(self) -> np.ndarray:
        """Return the raw score from which each output starts.

        The booster records it through its objective's link. So it is measured, as what a row loses
        when it is told to start from 0.
        """
        row = np.full((1, self.booster.num_features()), np.nan)
        options: dict[str, Any] = {"output_margin": True, "validate_features": False}
        usual, from_zero = (
            self.booster.predict(xgboost.DMatrix(row, base_margin=start), **options)
            for start in (None, np.zeros((1, len(self._by_output))))
        )
        return np.ravel(usual - from_zero).astype(float)


def _with_leaves(tree: dict[str, Any], factor: float, shift: float = 0.0) -> dict[str, Any]:
    """Return a copy of the tree, with its leaves multiplied by `factor` and then shifted."""
    # A leaf has no left child, and keeps its value where a split has its threshold.
    is_leaf = np.array(tree["left_children"]) < 0
    conditions = np.array(tree["split_conditions"], float)
    return tree | {
        "split_conditions": np.where(is_leaf, conditions * factor + shift, conditions).tolist(),
        "base_weights": (np.array(tree["base_weights"], float) * factor).tolist(),
    }


def _translated(tree: dict[str, Any], columns: ColumnMap) -> dict[str, Any]:
    """Return a copy of the tree, with its splits moved to the new model's columns."""
    features, conditions = [*tree["split_indices"]], [*tree["split_conditions"]]
    defaults = [*tree["default_left"]]
    for node, left in enumerate(tree["left_children"]):
        if left >= 0 and not tree["split_type"][node]:
            match = columns.number(features[node])
            threshold = float(np.float32(conditions[node]))
            conditions[node] = match.threshold(threshold, np.float32, is_strict=True)
            features[node] = match.position
            if not len(match.new):  # all rows go one way, also where the new column is missing
                is_missing = sparse.issparse(columns.old.values) and not match.old[0]
                if not is_missing:
                    defaults[node] = int(conditions[node] > 0)
                conditions[node] = math.copysign(conditions[node], defaults[node] - 0.5)
    # Each categorical split has a segment of the categories, which go right.
    sets = []
    segments = (tree[f"categories_{name}"] for name in ("nodes", "segments", "sizes"))
    for node, start, size in zip(*segments, strict=True):
        category = columns.category(features[node])
        chosen = set(tree["categories"][start : start + size])
        codes = category.recoded(chosen, has_unknown=not tree["default_left"][node])
        # The library refuses an empty set, so that gets a code that no row has.
        sets.append(codes or [max(category.old_codes) + 1])
        features[node] = category.position
    return tree | {
        "split_indices": features,
        "split_conditions": conditions,
        "default_left": defaults,
        "categories": [code for codes in sets for code in codes],
        "categories_segments": np.cumsum([0, *map(len, sets)])[:-1].tolist(),
        "categories_sizes": [*map(len, sets)],
        "tree_param": tree["tree_param"] | {"num_feature": str(columns.new.width)},
    }
