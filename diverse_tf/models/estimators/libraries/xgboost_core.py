"""Adapt XGBoost models, both estimators and `Booster`s."""

import json
import re
from collections import defaultdict
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from scipy.special import softmax

from diverse_tf.data.schema import Learnt
from diverse_tf.errors import PASS_REFIT, DiverseError
from diverse_tf.models.estimators.core import (
    Core,
    Fitting,
    Reach,
    as_categories,
    leaf_reach,
    numbered,
    tied_below,
)
from diverse_tf.models.estimators.objectives import LOGITS, VALUES, Objective
from diverse_tf.tasks.regression_losses import RegressionLoss, loss_named

_LEAST_MONOTONE_SPLITS = 5
_ESTIMATORS = {"classifier": xgboost.XGBClassifier, "regressor": xgboost.XGBRegressor}
# For an objective: our kind of loss, and the parameter that has its setting.
_LOSSES = {
    "reg:squarederror": ("mse", None),
    "reg:absoluteerror": ("mae", None),
    "count:poisson": ("poisson", None),
    "reg:gamma": ("gamma", None),
    "reg:quantileerror": ("pinball", "quantile_alpha"),
    "reg:tweedie": ("tweedie", "tweedie_variance_power"),
    "reg:pseudohubererror": ("pseudo_huber", "huber_slope"),
}
_FROM_THE_MEAN = (
    *("reg:squarederror", "count:poisson", "reg:gamma", "reg:tweedie"),
    *("binary:logistic", "reg:logistic"),
)
_ROUNDING = 1e-5
_ERRORS_ON_ALL_ROWS, _ERRORS_ON_A_SAMPLE = 0.1, 5


class XgBoost(Core):
    """Exposes an XGBoost model's leaf values.

    XGBoost numbers a tree's leaves among all its nodes, so here every node is a term.
    """

    suffixes = (".ubj", ".json")

    def reach(self, x: Any) -> Reach:
        rows = self._dmatrix(x)
        rounds = {"iteration_range": (0, self._rounds)}
        leaves = self.booster.predict(rows, pred_leaf=True, **rounds).reshape(rows.num_row(), -1)
        raw = self.booster.predict(rows, output_margin=True, **rounds)
        return leaf_reach(raw, leaves[:, self._by_output])

    @cached_property
    def offsets(self) -> np.ndarray:
        return np.cumsum([0, *(len(tree["parents"]) for tree in self._trees)])[self._by_output]

    @cached_property
    def ties(self) -> np.ndarray:
        return self._ties_under(self._constrained())

    def ties_of_a_run(self, knobs: int) -> np.ndarray:
        """Return the ties, under recorded or inferred constraints, that have this many knobs.

        Up to format 3, constraints were inferred for a model that recorded having none.
        """
        candidates = self.ties, self._ties_under(self._seemingly_monotone())
        return next((ties for ties in candidates if ties.max() + 1 == knobs), self.ties)

    def _ties_under(self, constrained: set[int]) -> np.ndarray:
        """Return each node's knob, such that the model stays monotone in these features.

        The leaves below a split on a `constrained` feature share one. Any other has its own.
        """
        tie_labels = []
        for tree in self._trees:
            children = _children(tree)
            node_labels = tied_below(children, tree["split_indices"], constrained)
            is_leaf = np.array([not pair for pair in children])
            # No row ends at a split, so splits share a leaf's label and get no knob of their own.
            tie_labels.append(np.where(is_leaf, node_labels, node_labels[is_leaf][0]))
        return numbered(tie_labels)

    def shifted(self, model: Any, changes: np.ndarray) -> Any:
        """Add `changes` to the leaves of `model`, a copy of this core's model, and return it.

        There is a change for each node, tree after tree. Those of splits are ignored.
        """
        content = json.loads(self.booster.save_raw("json"))
        remaining_changes = iter(changes.tolist())
        for tree in _model(content)["trees"][: len(self._trees)]:
            for node, (left, change) in enumerate(
                zip(tree["left_children"], remaining_changes, strict=False)
            ):
                # A leaf has no left child, and keeps its value where a split has its threshold.
                tree["split_conditions"][node] += change * (left < 0)
        booster = model if self.is_native else model.get_booster()
        booster.load_model(bytearray(json.dumps(content), "utf-8"))
        return model

    def taking(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the frame with the columns that were categorical in training as categories."""
        feature_types = self.booster.feature_types or ()
        return as_categories(
            frame,
            [
                position
                for position, feature_type in enumerate(feature_types)
                if feature_type == "c"
            ],
        )

    @property
    def categories(self) -> list[Learnt]:
        """The categories of each categorical column, as far as the booster records them."""
        feature_types = self.booster.feature_types or ()
        encodings = self._model.get("cats", {}).get("enc") or [{}] * len(feature_types)
        return [
            _categories_in(position, encodings[position])
            for position, feature_type in enumerate(feature_types)
            if feature_type == "c"
        ]

    @cached_property
    def objective(self) -> Objective:
        """What the model was trained for, read from the booster's configuration.

        A classifier's has a form only if its scores are logits. A regressor's has this package's
        name for the loss, with its setting, such as the quantile.
        """
        recorded = self._config["objective"]
        name = recorded["name"]
        if name.startswith(("binary:", "multi:")) or name == "reg:logistic":
            return Objective(name, {"binary:logitraw": LOGITS}.get(name))
        if self._has_own_objective:
            return Objective("custom", VALUES if not self.is_native else None)
        kind, key = _LOSSES.get(name, (name, None))
        settings = {
            setting: value
            for part in recorded.values()
            if isinstance(part, dict)
            for setting, value in part.items()
        }
        return Objective(name, VALUES, loss_named(kind, key and settings[key].strip("[]")))

    def offset_argument(self, labels: np.ndarray, weights: np.ndarray | None) -> str | None:
        """Return "base_margin" if the model shows that it was fitted with that offset, else None.

        Without one, XGBoost starts from the mean of the training `labels`, where their gradients
        add up to 0. So it shows where the first tree's root has a sum that is too far from 0 for
        chance. A model for which that test does not hold gives None.
        """
        name = self._config["objective"]["name"]
        has_equal_class_weights = (
            self._config["objective"].get("reg_loss_param", {}).get("scale_pos_weight", "1") == "1"
        )
        if name not in _FROM_THE_MEAN or not has_equal_class_weights or self._has_own_objective:
            return None
        start = float(self._config["learner_model_param"]["base_score"].strip("[]").split(",")[0])
        booster = self._config["gradient_booster"]
        mean = np.average(labels, weights=weights)
        if booster["name"] != "gbtree" or abs(start - mean) > _ROUNDING * labels.std():
            return None
        # The root's weight times its Hessian is about minus the sum of all the gradients.
        first_tree = self._trees[0]
        total = first_tree["base_weights"][0] * first_tree["sum_hessian"][0]
        # The size of a row's gradient at the mean depends on the loss's Tweedie power.
        power = RegressionLoss.named(self.objective.loss or "mse").power
        gradients = (
            (labels - mean) * (1 if weights is None else weights) * mean ** min(1 - power, 0)
        )
        uses_all_rows = self._keeps_settings and booster["tree_train_param"]["subsample"] == "1"
        standard_errors = _ERRORS_ON_ALL_ROWS if uses_all_rows else _ERRORS_ON_A_SAMPLE
        return "base_margin" if abs(total) > standard_errors * np.linalg.norm(gradients) else None

    def output(self, x: Any) -> Any:
        if self._config["objective"]["name"] == "multi:softmax":  # it would give only the classes
            return softmax(self.booster.predict(self._dmatrix(x), output_margin=True), axis=1)
        return self.booster.predict(self._dmatrix(x))

    @property
    def stops_early(self) -> bool:
        return self.booster.attr("best_iteration") is not None

    def check_recipe(self) -> None:
        if self.is_native:
            raise DiverseError(f"An XGBoost Booster does not keep how it was trained. {PASS_REFIT}")
        if not self._keeps_settings:
            raise DiverseError(f"An XGBoost file does not keep how it was trained. {PASS_REFIT}")

    def refitted(self, fresh: Any, train: Fitting, val: Fitting | None, seed: int) -> Any:
        """Fit `fresh`, an unfitted and seeded clone, and return it. It stops early on any `val`.

        Its callbacks were copied from a finished training, so they are reset first.
        """
        arguments: dict[str, Any] = {"sample_weight": train.weights, "verbose": False}
        if val:  # a callback may name any of the sets that the model watched
            count = len(getattr(self.model, "evals_result_", ())) or 1
            arguments |= {"eval_set": [(val.x, val.y)] * count}
            arguments |= {"sample_weight_eval_set": [val.weights] * count}
        callbacks = fresh.callbacks and [*filter(None, map(_reset_callback, fresh.callbacks))]
        return fresh.set_params(callbacks=callbacks).fit(train.x, train.y, **arguments)

    @classmethod
    def read(cls, path: Path) -> xgboost.Booster:
        return xgboost.Booster(model_file=bytearray(path.read_bytes()))

    @classmethod
    def read_as_served(cls, path: Path) -> Any:
        """Load a user's file, as an estimator if one that stopped early wrote it.

        Such an estimator predicts at its best round, and a booster does not.
        """
        booster = cls.read(path)
        written_by = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
        if written_by not in _ESTIMATORS or booster.attr("best_iteration") is None:
            return booster
        estimator = _ESTIMATORS[written_by](enable_categorical=True)
        estimator.load_model(bytearray(path.read_bytes()))
        return estimator

    @property
    def booster(self) -> xgboost.Booster:
        return self.model if self.is_native else self.model.get_booster()

    def _dmatrix(self, x: Any) -> xgboost.DMatrix:
        names = None if hasattr(x, "columns") else self.booster.feature_names
        missing = getattr(self.model, "missing", np.nan)
        return xgboost.DMatrix(x, missing=missing, feature_names=names, enable_categorical=True)

    @property
    def _rounds(self) -> int:
        """The number of rounds that predict. Only an estimator stops at the best one."""
        if self.stops_early and not self.is_native:
            return self.booster.best_iteration + 1
        return self.booster.num_boosted_rounds()

    @cached_property
    def _config(self) -> dict[str, Any]:
        return json.loads(self.booster.save_config())["learner"]

    @property
    def _keeps_settings(self) -> bool:
        """Whether the model still has its training settings.

        A model from a file has lost them, even the metric that all training has.
        """
        is_unmeasured = self._config["learner_train_param"]["disable_default_eval_metric"] == "1"
        return bool(self._config["metrics"]) or is_unmeasured

    @property
    def _has_own_objective(self) -> bool:
        return callable(getattr(self.model, "objective", None))

    @cached_property
    def _model(self) -> dict[str, Any]:
        return _model(json.loads(self.booster.save_raw("json")))

    @cached_property
    def _trees(self) -> list[dict[str, Any]]:
        return self._model["trees"][: self._model["iteration_indptr"][self._rounds]]

    @cached_property
    def _by_output(self) -> np.ndarray:
        """The indices of each output's trees, as (outputs, trees)."""
        outputs = np.array(self._model["tree_info"][: len(self._trees)])
        return np.argsort(outputs, kind="stable").reshape(outputs.max() + 1, -1)

    def _constrained(self) -> set[int]:
        """Return the features with a monotone constraint. A file does not record them."""
        recorded = self._config["gradient_booster"]["tree_train_param"]["monotone_constraints"]
        signs = re.findall(r"-?\d+", recorded)
        if signs or self._keeps_settings:
            return {feature for feature, sign in enumerate(signs) if int(sign)}
        return self._seemingly_monotone()

    def _seemingly_monotone(self) -> set[int]:
        """Return the features whose every split has one side's leaves all below the other's.

        That is how a monotone constraint shows in a model that no longer records it. The lower side
        must be the same at every split, and a feature with few splits does not count.
        """
        directions = defaultdict(list)
        for tree in self._trees:
            # Each node's lowest and highest leaf value. Going backwards, children come first.
            spans: dict[int, tuple[float, float]] = {}
            for node, pair in reversed(list(enumerate(_children(tree)))):
                spans[node] = (tree["split_conditions"][node],) * 2
                if pair:
                    (low, high), (other_low, other_high) = map(spans.__getitem__, pair)
                    spans[node] = min(low, other_low), max(high, other_high)
                    directions[tree["split_indices"][node]].append(
                        (high <= other_low, other_high <= low)
                    )
        return {
            feature
            for feature, splits in directions.items()
            if len(splits) >= _LEAST_MONOTONE_SPLITS and np.all(splits, 0).any()
        }


def _model(content: dict[str, Any]) -> dict[str, Any]:
    """Return the part of a booster's JSON that has the trees, or refuse any booster but gbtree."""
    booster = content["learner"]["gradient_booster"]
    if booster["name"] != "gbtree":
        raise DiverseError(f"its booster is {booster['name']!r}")
    return booster["model"]


def _reset_callback(callback: Any) -> Any:
    """Return a copied callback as it was before training, or None for one that only writes."""
    writers = xgboost.callback.TrainingCheckPoint, xgboost.callback.EvaluationMonitor
    if isinstance(callback, xgboost.callback.EarlyStopping):
        callback.stopping_history, callback.best_scores = {}, {}
        callback.current_rounds = callback.starting_round = 0
    return None if isinstance(callback, writers) else callback


def _categories_in(column: int, encoded: dict[str, Any]) -> Learnt:
    """Return the categories of the column at this position, from the booster's JSON for it.

    Numbers are held as they are. Text is held as its bytes, with the offset at which each category
    starts. The result claims to have all of them only for ASCII text that is whole.
    """
    if "offsets" not in encoded:
        return Learnt(column, encoded.get("values", []), are_all=False)
    # XGBoost counts characters where it should count bytes, so non-ASCII text loses its end.
    text = bytes(value % 256 for value in encoded["values"]).decode(errors="ignore")
    categories = [
        text[start:end] for start, end in pairwise(encoded["offsets"]) if end <= len(text)
    ]
    return Learnt(
        column, categories, are_all=text.isascii() and len(text) == encoded["offsets"][-1]
    )


def _children(tree: dict[str, Any]) -> list[tuple[int, ...]]:
    pairs = zip(tree["left_children"], tree["right_children"], strict=True)
    return [pair if pair[0] >= 0 else () for pair in pairs]
