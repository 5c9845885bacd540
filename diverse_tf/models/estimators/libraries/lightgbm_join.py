"""Join two LightGBM models, by rewriting the text of their trees."""

from typing import Any, Self

import numpy as np
import pandas as pd

from diverse_tf.errors import DiverseError
from diverse_tf.models.estimators.column_map import ColumnMap, Encoded
from diverse_tf.models.estimators.copying import fitted_copy
from diverse_tf.models.estimators.joinable import Joinable, bitset, codes_in, signs_of
from diverse_tf.models.estimators.libraries.lightgbm_core import LightGbm, fields_in

_IS_CATEGORICAL = 1  # a bit of a split's decision type


class JoinableLightGbm(Joinable, LightGbm):
    """Appends the previous model's trees, and scales the leaves of both."""

    def encoded(self, x: Any) -> Encoded:
        categories = {}
        if isinstance(x, pd.DataFrame):
            positions = [position for position, dtype in enumerate(x.dtypes) if dtype == "category"]
            categories = dict(zip(positions, self.booster.pandas_categorical or (), strict=False))
        return Encoded.of(x, self._categorical_positions, categories)

    @property
    def monotone_signs(self) -> dict[int, int]:
        return signs_of(self._header.get("monotone_constraints", ()))

    def translated(self, previous: Self, columns: ColumnMap) -> list[str]:
        if any("\naverage_output" in core._short_text for core in (self, previous)):
            raise DiverseError("LightGBM cannot add to the trees of its random forest mode.")
        if previous.booster.num_model_per_iteration() != self.booster.num_model_per_iteration():
            raise DiverseError("The two models differ in their numbers of outputs.")
        return [_translated(tree, columns) for tree in previous._tree_texts]

    def joined(self, parts: list[str], share: float) -> Any:
        booster = self._summed([(self._tree_texts, 1 - share), (parts, share)])
        booster.params = {**self.booster.params}
        # A model that stopped early predicts up to its best round, which is now the last.
        booster.best_iteration = (
            booster.current_iteration() if self.booster.best_iteration > 0 else 0
        )
        model = fitted_copy(self.model, replacing=(self.booster, booster))
        if not self.is_native:
            model._best_iteration = booster.best_iteration
        return model

    def tree_count(self) -> int:
        return len(self._tree_texts)


def _translated(tree: str, columns: ColumnMap) -> str:
    """Return a tree's text with its splits moved to the new model's columns."""
    fields = fields_in(tree)
    if fields.get("is_linear") == ["1"] and not columns.is_identity:
        raise DiverseError(
            "Trees with linear leaves can be joined only if the encodings are equal."
        )
    features, thresholds = fields["split_feature"], fields["threshold"]
    # A categorical split's threshold numbers its set of categories, which go left.
    ends = [*map(int, fields.get("cat_boundaries", ()))]
    words = [*map(int, fields.get("cat_threshold", ()))]
    sets = {}
    for split, decision_type in enumerate(fields["decision_type"]):
        if int(decision_type) & _IS_CATEGORICAL:
            category = columns.category(int(features[split]))
            number = int(float(thresholds[split]))
            chosen = codes_in(words[ends[number] : ends[number + 1]])
            codes = category.recoded(chosen, has_unknown=False)
            sets[number] = bitset(codes, max(codes, default=0) // 32 + 1)
            features[split] = str(category.position)
        else:
            match = columns.number(int(features[split]))
            thresholds[split] = repr(match.threshold(float(thresholds[split])))
            features[split] = str(match.position)
    if sets:
        ordered = [sets[number] for number in sorted(sets)]
        fields["cat_boundaries"] = [*map(str, np.cumsum([0, *map(len, ordered)]))]
        fields["cat_threshold"] = [*map(str, np.concatenate(ordered))]
    return "".join(f"{name}={' '.join(values)}\n" for name, values in fields.items()) + "\n"
