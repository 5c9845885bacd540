"""CatBoost. Its native class has scikit-learn's interface too."""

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

_OF_CLASSES = ("Logloss", "CrossEntropy", "MultiClass", "Focal")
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
    """A leaf has a term for each output."""

    suffixes = (".cbm",)

    def reach(self, x: Any) -> Reach:
        rows = catboost.Pool(x, **self._kinds)
        raw = catboost.CatBoost.predict(self.model, rows, prediction_type="RawFormulaVal")
        return leaf_reach(raw, self.model.calc_leaf_indexes(rows)[:, None] * len(self.offsets))

    @cached_property
    def offsets(self) -> np.ndarray:
        counts = self.model.get_tree_leaf_counts().astype(int)
        outputs = len(self.model.get_leaf_values()) // counts.sum()
        return (counts.cumsum() - counts) * outputs + np.arange(outputs)[:, None]

    @cached_property
    def ties(self) -> np.ndarray:
        """Under constraints the trees are symmetric, and each split is a bit of a leaf's number."""
        outputs, counts = len(self.offsets), self.model.get_tree_leaf_counts()
        if not (signs := self.model.get_all_params().get("monotone_constraints")):
            return np.arange(counts.sum() * outputs, dtype=int)
        signs = signs if isinstance(signs, dict) else dict(enumerate(signs))
        with tempfile.TemporaryDirectory() as folder:
            self.model.save_model(str(path := Path(folder, "model.json")), format="json")
            content = json.loads(path.read_bytes())
        constrained = {
            own["feature_index"]
            for own in content["features_info"]["float_features"]
            if signs.get(own["flat_feature_index"]) or signs.get(str(own["flat_feature_index"]))
        }
        heads = []
        for tree, count in zip(content["oblivious_trees"], counts, strict=True):
            features = (split.get("float_feature_index") for split in tree["splits"] or ())
            bits = sum(2**bit for bit, feature in enumerate(features) if feature in constrained)
            leaves = np.arange(int(count)) & ~bits
            heads.append((leaves[:, None] * outputs + np.arange(outputs)).ravel())
        return numbered(heads)

    def shifted(self, model: Any, changes: np.ndarray) -> Any:
        with tempfile.TemporaryDirectory() as folder:  # a plain copy has leaves that cannot be set
            self.write(path := Path(folder, "model.cbm"))
            model.load_model(str(path))
        model.set_leaf_values(model.get_leaf_values() + changes / model.get_scale_and_bias()[0])
        return model

    def taking(self, frame: pd.DataFrame) -> pd.DataFrame:
        """It refuses a category that is a float, as whole numbers become beside a missing one."""
        names = frame.columns[[at for at in self._kinds["cat_features"] if at < frame.shape[1]]]
        return frame.assign(**{k: as_texts(frame[k]) for k in names if frame[k].dtype.kind == "f"})

    @property
    def categories(self) -> list[Learnt]:
        """It keeps only their hashes. It takes no gap, so a word such as NA is a category."""
        return [Learnt(at, GAP_WORDS, are_all=False) for at in self._kinds["cat_features"]]

    @cached_property
    def objective(self) -> Objective:
        loss = self.model.get_all_params()["loss_function"]
        name, _, written = loss.partition(":")
        if name.startswith(_OF_CLASSES):
            is_raw = not hasattr(self.model, "predict_proba")
            usual = ONE_VS_REST if name == "MultiClassOneVsAll" else None
            return Objective(name, LOGITS if is_raw else usual)
        settings = {"alpha": "0.5"} | dict(re.findall(r"(\w+)=([^;]+)", written))
        kind, key = _LOSSES.get(name, (name, None))
        if type(self.model) is catboost.CatBoost and name in ("Poisson", "Tweedie"):
            return Objective(name, VALUES)  # this class predicts their logarithms
        return Objective(name, VALUES, loss_named(kind, key and settings.get(key)))

    def offset_argument(self, labels: np.ndarray, weights: np.ndarray | None) -> str | None:
        """For some losses it starts from the labels' average, unless it has a baseline."""
        is_by_default = "boost_from_average" not in self.model.get_params()
        was_turned_off = not self.model.get_all_params().get("boost_from_average", True)
        has_no_start = not np.any(self.model.get_scale_and_bias()[1])
        is_shown = is_by_default and was_turned_off and has_no_start
        return "baseline" if is_shown and self.objective.name in _FROM_THE_AVERAGE else None

    @property
    def fit_arguments(self) -> dict[str, Any]:
        return {name: columns for name, columns in self._kinds.items() if columns}

    @property
    def watches_rows(self) -> bool:
        used = self.model.get_all_params()
        return bool(used.get("use_best_model") or "od_type" in used)

    def refitted(self, fresh: Any, train: Fitting, val: Fitting | None, seed: int) -> Any:
        """`fit` takes some settings too, and only the model's own list has those."""
        used, told = self.model.get_all_params(), fresh.get_params()
        params = {
            k: v for k, v in told.items() if k not in (*_LOGGING, "random_state", *self._kinds)
        }
        params |= {"random_seed": seed, "logging_level": "Silent", "allow_writing_files": False}
        if "od_wait" in used and not told.keys() & {"early_stopping_rounds", "od_wait"}:
            params |= {name: used[name] for name in ("od_type", "od_wait")}
        rows, watched = (
            own and catboost.Pool(own.x, own.y, weight=own.weights, **self._kinds)
            for own in (train, val)
        )
        kind = type(self.model)
        refit = kind(params) if kind is catboost.CatBoost else kind(**params)
        refit.fit(rows, eval_set=watched)
        if (threshold := dict(self.model.get_metadata()).get(_THRESHOLD)) is not None:
            refit.get_metadata()[_THRESHOLD] = threshold
        return refit

    @classmethod
    def read(cls, path: Path) -> catboost.CatBoost:
        loss = catboost.CatBoost().load_model(str(path)).get_all_params()["loss_function"]
        classifies = loss.startswith(_OF_CLASSES)
        return (
            catboost.CatBoostClassifier if classifies else catboost.CatBoostRegressor
        )().load_model(str(path))

    @cached_property
    def _kinds(self) -> dict[str, list[int]]:
        own = self.model
        return {
            "cat_features": own.get_cat_feature_indices(),
            "text_features": own.get_text_feature_indices(),
        }
