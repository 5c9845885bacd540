"""Adapt CatBoost models. The native class has scikit-learn's interface too."""

import json
import re
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

import catboost
import numpy as np
import pandas as pd

from diverse_tf.data.column_types import GAP_WORDS
from diverse_tf.data.schema import Learnt
from diverse_tf.data.tables import as_texts
from diverse_tf.models.estimators.core import Core, Fitting, Reach, leaf_reach, numbered
from diverse_tf.models.estimators.objectives import LOGITS, ONE_VS_REST, VALUES, Objective
from diverse_tf.tasks.regression_losses import loss_named

_CLASSIFICATION_LOSSES = ("Logloss", "CrossEntropy", "MultiClass", "Focal")
# For an objective: our kind of loss, and the parameter that has its setting.
_LOSSES = {
    "RMSE": ("mse", None),
    "MAE": ("mae", None),
    "Poisson": ("poisson", None),
    "Quantile": ("pinball", "alpha"),
    "Tweedie": ("tweedie", "variance_power"),
    "Huber": ("huber", "delta"),
}
_FROM_THE_AVERAGE = ("RMSE", "MAE", "Quantile", "MAPE")
_THRESHOLD = "binclass_probability_threshold"
_LOGGING = ("verbose", "silent", "logging_level", "verbose_eval", "metric_period")


class CatBoost(Core):
    """Exposes a CatBoost model's leaf values. A leaf has a term for each output."""

    suffixes = (".cbm",)

    def reach(self, x: Any) -> Reach:
        rows = catboost.Pool(x, **self._special_features)
        raw = catboost.CatBoost.predict(self.model, rows, prediction_type="RawFormulaVal")
        return leaf_reach(raw, self.model.calc_leaf_indexes(rows)[:, None] * len(self.offsets))

    @cached_property
    def offsets(self) -> np.ndarray:
        counts = self.model.get_tree_leaf_counts().astype(int)
        outputs = len(self.model.get_leaf_values()) // counts.sum()
        return (counts.cumsum() - counts) * outputs + np.arange(outputs)[:, None]

    @cached_property
    def ties(self) -> np.ndarray:
        """For each term, the knob that moves it.

        Each term has its own, unless the model has monotone constraints. Then leaves that differ
        only in splits on a constrained feature share one, so that the model stays monotone. Such
        trees are symmetric, and each split is a bit of a leaf's index.
        """
        outputs = len(self.offsets)
        counts = self.model.get_tree_leaf_counts()
        signs = self.model.get_all_params().get("monotone_constraints")
        if not signs:
            return np.arange(counts.sum() * outputs, dtype=int)
        signs = signs if isinstance(signs, dict) else dict(enumerate(signs))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.json")
            self.model.save_model(str(path), format="json")
            content = json.loads(path.read_bytes())
        constrained = {
            feature["feature_index"]
            for feature in content["features_info"]["float_features"]
            if signs.get(feature["flat_feature_index"])
            or signs.get(str(feature["flat_feature_index"]))
        }
        tie_labels = []
        for tree, count in zip(content["oblivious_trees"], counts, strict=True):
            features = (split.get("float_feature_index") for split in tree["splits"] or ())
            constrained_bits = sum(
                2**bit for bit, feature in enumerate(features) if feature in constrained
            )
            # With those bits cleared, the leaves that must move together have the same index.
            leaves = np.arange(int(count)) & ~constrained_bits
            tie_labels.append((leaves[:, None] * outputs + np.arange(outputs)).ravel())
        return numbered(tie_labels)

    def shifted(self, model: Any, changes: np.ndarray) -> Any:
        """Add `changes` to the leaves of `model`, a copy of this core's model, and return it."""
        with tempfile.TemporaryDirectory() as folder:  # a plain copy has leaves that cannot be set
            path = Path(folder, "model.cbm")
            self.write(path)
            model.load_model(str(path))
        # The changes are to raw scores, in which the leaves are multiplied by the model's scale.
        model.set_leaf_values(model.get_leaf_values() + changes / model.get_scale_and_bias()[0])
        return model

    def taking(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the frame with its categorical columns of floats as text.

        CatBoost refuses a float category, which whole numbers become beside a missing value.
        """
        positions = self._special_features["cat_features"]
        names = frame.columns[[position for position in positions if position < frame.shape[1]]]
        return frame.assign(
            **{name: as_texts(frame[name]) for name in names if frame[name].dtype.kind == "f"}
        )

    @property
    def categories(self) -> list[Learnt]:
        """The words such as NA, which are categories since CatBoost takes no missing category.

        The others are not known, because it keeps only their hashes.
        """
        return [
            Learnt(position, GAP_WORDS, are_all=False)
            for position in self._special_features["cat_features"]
        ]

    @cached_property
    def objective(self) -> Objective:
        """What the model was trained for, read from a text such as "Quantile:alpha=0.9"."""
        loss = self.model.get_all_params()["loss_function"]
        name, _, loss_arguments = loss.partition(":")
        if name.startswith(_CLASSIFICATION_LOSSES):
            is_raw = not hasattr(self.model, "predict_proba")
            form = ONE_VS_REST if name == "MultiClassOneVsAll" else None
            return Objective(name, LOGITS if is_raw else form)
        # A quantile that the text leaves out is the median.
        settings = {"alpha": "0.5"} | dict(re.findall(r"(\w+)=([^;]+)", loss_arguments))
        kind, key = _LOSSES.get(name, (name, None))
        if type(self.model) is catboost.CatBoost and name in ("Poisson", "Tweedie"):
            return Objective(name, VALUES)  # this class predicts their logarithms
        return Objective(name, VALUES, loss_named(kind, key and settings.get(key)))

    def offset_argument(self, labels: np.ndarray, weights: np.ndarray | None) -> str | None:
        """Return "baseline" if the model seems fitted with that offset to its scores, else None.

        Without one, some losses start from the labels' average. So it shows where that start is
        turned off although the user did not ask for that.
        """
        is_by_default = "boost_from_average" not in self.model.get_params()
        was_turned_off = not self.model.get_all_params().get("boost_from_average", True)
        has_no_start = not np.any(self.model.get_scale_and_bias()[1])
        shows_baseline = is_by_default and was_turned_off and has_no_start
        return "baseline" if shows_baseline and self.objective.name in _FROM_THE_AVERAGE else None

    @property
    def fit_arguments(self) -> dict[str, Any]:
        return {name: columns for name, columns in self._special_features.items() if columns}

    @property
    def stops_early(self) -> bool:
        effective = self.model.get_all_params()
        return bool(effective.get("use_best_model") or "od_type" in effective)

    def refitted(self, fresh: Any, train: Fitting, val: Fitting | None, seed: int) -> Any:
        """Fit and return a new model with the parameters of `fresh`, under this seed.

        It also gets the decision threshold, and the early stopping that was passed to `fit`, which
        only the fitted model's full list of parameters has. `val` are the rows to stop on.
        """
        effective = self.model.get_all_params()
        explicit = fresh.get_params()
        params = {
            name: value
            for name, value in explicit.items()
            if name not in (*_LOGGING, "random_state", *self._special_features)
        }
        params |= {"random_seed": seed, "logging_level": "Silent", "allow_writing_files": False}
        if "od_wait" in effective and not explicit.keys() & {"early_stopping_rounds", "od_wait"}:
            params |= {name: effective[name] for name in ("od_type", "od_wait")}
        train_pool, val_pool = (
            split
            and catboost.Pool(split.x, split.y, weight=split.weights, **self._special_features)
            for split in (train, val)
        )
        model_class = type(self.model)
        refit = model_class(params) if model_class is catboost.CatBoost else model_class(**params)
        refit.fit(train_pool, eval_set=val_pool)
        threshold = dict(self.model.get_metadata()).get(_THRESHOLD)
        if threshold is not None:
            refit.get_metadata()[_THRESHOLD] = threshold
        return refit

    @classmethod
    def read(cls, path: Path) -> catboost.CatBoost:
        loss = catboost.CatBoost().load_model(str(path)).get_all_params()["loss_function"]
        classifies = loss.startswith(_CLASSIFICATION_LOSSES)
        model_class = catboost.CatBoostClassifier if classifies else catboost.CatBoostRegressor
        return model_class().load_model(str(path))

    @cached_property
    def _special_features(self) -> dict[str, list[int]]:
        """The positions of the categorical and text features, as arguments of `catboost.Pool`."""
        model = self.model
        return {
            "cat_features": model.get_cat_feature_indices(),
            "text_features": model.get_text_feature_indices(),
        }
