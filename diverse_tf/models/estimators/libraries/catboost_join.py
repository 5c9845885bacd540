"""Join two CatBoost models with the library's own `sum_models`."""

import json
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any, Self

import catboost
import numpy as np

from diverse_tf.errors import DiverseError
from diverse_tf.models.estimators.column_map import ColumnMap, Encoded
from diverse_tf.models.estimators.copying import fitted_copy
from diverse_tf.models.estimators.joinable import Joinable
from diverse_tf.models.estimators.libraries.catboost_core import CatBoost


class JoinableCatBoost(Joinable, CatBoost):
    """Sums the two models, after moving the previous one's borders to this one's columns."""

    def encoded(self, x: Any) -> Encoded:
        # `sum_models` either blends the two models' statistics of the categories, which changes
        # what both predict, or keeps them apart in a model that it then fails to save.
        if self.fit_arguments:
            raise DiverseError(
                "CatBoost cannot save an exact sum of models with categorical or text features."
            )
        return Encoded.of(x)

    @property
    def monotone_signs(self) -> dict[int, int]:
        signs = self.model.get_all_params().get("monotone_constraints") or {}
        pairs = signs.items() if isinstance(signs, dict) else enumerate(signs)
        return {int(position): sign for position, sign in pairs if sign}

    def translated(self, previous: Self, columns: ColumnMap) -> catboost.CatBoost:
        if columns.is_identity:
            for feature, borders in previous.model.get_borders().items():
                if borders:  # so that the map knows which columns the previous model uses
                    columns.number(feature)
            return previous.model
        content = _content_of(previous.model)
        if "oblivious_trees" not in content:
            raise DiverseError(
                "CatBoost's trees that are not symmetric can be joined only if the encodings are "
                "equal."
            )
        _move_splits(content, _content_of(self.model)["features_info"], columns)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.json")
            path.write_text(json.dumps(content), "utf-8")
            return catboost.CatBoost().load_model(str(path), format="json")

    def joined(self, parts: catboost.CatBoost, share: float) -> Any:
        summed = catboost.sum_models([self.model, parts], [1 - share, share])
        metadata = summed.get_metadata()
        for key in [*metadata]:
            del metadata[key]
        for key, value in self.model.get_metadata().items():  # its settings, classes and threshold
            metadata[key] = value
        model = fitted_copy(self.model)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.cbm")
            summed.save_model(str(path))
            model.load_model(str(path))
        return model

    def tree_count(self) -> int:
        return self.model.tree_count_


def _content_of(model: catboost.CatBoost) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        model.save_model(str(path), format="json")
        return json.loads(path.read_bytes())


def _move_splits(content: dict[str, Any], new_info: dict[str, Any], columns: ColumnMap) -> None:
    """Rewrite a model's JSON in place, to read the columns that `new_info` describes."""
    old_features = content["features_info"]["float_features"]
    features = [
        feature | {"has_nans": False, "nan_value_treatment": "AsIs"}
        for feature in new_info["float_features"]
    ]
    splits = [split for tree in content["oblivious_trees"] for split in tree["splits"] or ()]
    borders = defaultdict(set)
    for split in splits:
        old = split["float_feature_index"]
        match = columns.number(old)
        split["float_feature_index"] = match.position
        split["border"] = match.threshold(float(np.float32(split["border"])), np.float32)
        borders[match.position].add(split["border"])
        if len(match.new):
            for name in ("has_nans", "nan_value_treatment"):
                features[match.position][name] = old_features[old][name]
    # A split also has the index of its border among those of all the features, in their order.
    indices: dict[tuple[int, float], int] = {}
    for position, feature in enumerate(features):
        feature["borders"] = sorted(borders[position])
        for border in feature["borders"]:
            indices[position, border] = len(indices)
    for split in splits:
        split["split_index"] = indices[split["float_feature_index"], split["border"]]
    content["features_info"] = new_info | {"float_features": features}
