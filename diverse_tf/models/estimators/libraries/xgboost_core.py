"""XGBoost, as an estimator or a `Booster`."""

import json
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from scipy.special import softmax

from diverse_tf.errors import DiverseError
from diverse_tf.models.estimators.core import (
    Core,
    Fitting,
    Reach,
    as_categories,
    leaf_reach,
    numbered,
    tied_below,
)
from diverse_tf.models.retrainer import WAY_OUT

_TELLING_SPLITS = 5


class XgBoost(Core):
    """It numbers a tree's leaves among all its nodes, so here every node is a term."""

    suffixes = (".ubj", ".json")

    def reach(self, x: Any) -> Reach:
        rows, rounds = self._matrix(x), {"iteration_range": (0, self._rounds)}
        leaves = self.booster.predict(rows, pred_leaf=True, **rounds).reshape(rows.num_row(), -1)
        raw = self.booster.predict(rows, output_margin=True, **rounds)
        return leaf_reach(raw, leaves[:, self._by_output])

    @cached_property
    def offsets(self) -> np.ndarray:
        return np.cumsum([0, *(len(tree["parents"]) for tree in self._trees)])[self._by_output]

    @cached_property
    def ties(self) -> np.ndarray:
        constrained, heads = self._constrained(), []
        for tree in self._trees:
            children = _children(tree)
            own = tied_below(children, tree["split_indices"], constrained)
            is_leaf = np.array([not pair for pair in children])
            heads.append(np.where(is_leaf, own, own[is_leaf][0]))  # no row ends at a split
        return numbered(heads)

    def shifted(self, model: Any, changes: np.ndarray) -> Any:
        content, waiting = json.loads(self.booster.save_raw("json")), iter(changes.tolist())
        for tree in _model(content)["trees"][: len(self._trees)]:
            for node, (left, change) in enumerate(
                zip(tree["left_children"], waiting, strict=False)
            ):
                tree["split_conditions"][node] += change * (left < 0)
        booster = model if self.is_native else model.get_booster()
        booster.load_model(bytearray(json.dumps(content), "utf-8"))
        return model

    def taking(self, frame: pd.DataFrame) -> pd.DataFrame:
        kinds = self.booster.feature_types or ()
        return as_categories(frame, [at for at, kind in enumerate(kinds) if kind == "c"])

    def output(self, x: Any) -> Any:
        if self._config["objective"]["name"] == "multi:softmax":  # it would give only the classes
            return softmax(self.booster.predict(self._matrix(x), output_margin=True), axis=1)
        return self.booster.predict(self._matrix(x))

    @property
    def watches_rows(self) -> bool:
        return self.booster.attr("best_iteration") is not None

    def check_recipe(self) -> None:
        if self.is_native:
            raise DiverseError(f"An XGBoost Booster does not keep how it was trained. {WAY_OUT}")

    def refitted(self, fresh: Any, train: Fitting, val: Fitting | None, seed: int) -> Any:
        asked = val and {"eval_set": [(val.x, val.y)], "sample_weight_eval_set": [val.weights]}
        return fresh.fit(
            train.x, train.y, sample_weight=train.weights, verbose=False, **asked or {}
        )

    @classmethod
    def read(cls, path: Path) -> xgboost.Booster:
        return xgboost.Booster(model_file=bytearray(path.read_bytes()))

    @property
    def booster(self) -> xgboost.Booster:
        return self.model if self.is_native else self.model.get_booster()

    def _matrix(self, x: Any) -> xgboost.DMatrix:
        names = None if hasattr(x, "columns") else self.booster.feature_names
        missing = getattr(self.model, "missing", np.nan)
        return xgboost.DMatrix(x, missing=missing, feature_names=names, enable_categorical=True)

    @property
    def _rounds(self) -> int:
        """Only an estimator stops at the best one."""
        if self.watches_rows and not self.is_native:
            return self.booster.best_iteration + 1
        return self.booster.num_boosted_rounds()

    @cached_property
    def _config(self) -> dict[str, Any]:
        return json.loads(self.booster.save_config())["learner"]

    @cached_property
    def _model(self) -> dict[str, Any]:
        return _model(json.loads(self.booster.save_raw("json")))

    @cached_property
    def _trees(self) -> list[dict[str, Any]]:
        return self._model["trees"][: self._model["iteration_indptr"][self._rounds]]

    @cached_property
    def _by_output(self) -> np.ndarray:
        outputs = np.array(self._model["tree_info"][: len(self._trees)])
        return np.argsort(outputs, kind="stable").reshape(outputs.max() + 1, -1)

    def _constrained(self) -> set[int]:
        """A model from a file has forgotten them. There, a feature counts if every one of its
        splits has all the leaves of one side below those of the other."""
        told = self._config["gradient_booster"]["tree_train_param"]["monotone_constraints"]
        if signs := re.findall(r"-?\d+", told):
            return {feature for feature, sign in enumerate(signs) if int(sign)}
        seen = defaultdict(list)
        for tree in self._trees:
            spans: dict[int, tuple[float, float]] = {}
            for node, pair in reversed(list(enumerate(_children(tree)))):
                spans[node] = (tree["split_conditions"][node],) * 2
                if pair:
                    (low, high), (other_low, other_high) = map(spans.__getitem__, pair)
                    spans[node] = min(low, other_low), max(high, other_high)
                    seen[tree["split_indices"][node]].append((high <= other_low, other_high <= low))
        return {
            k for k, own in seen.items() if len(own) >= _TELLING_SPLITS and np.all(own, 0).any()
        }


def _model(content: dict[str, Any]) -> dict[str, Any]:
    if (booster := content["learner"]["gradient_booster"])["name"] != "gbtree":
        raise DiverseError(f"its booster is {booster['name']!r}")
    return booster["model"]


def _children(tree: dict[str, Any]) -> list[tuple[int, ...]]:
    pairs = zip(tree["left_children"], tree["right_children"], strict=True)
    return [pair if pair[0] >= 0 else () for pair in pairs]
