"""LightGBM, as an estimator or a `Booster`."""

import re
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

from diverse_tf.data.schema import Learnt
from diverse_tf.errors import DiverseError
from diverse_tf.models.estimators.core import (
    Core,
    Fitting,
    Reach,
    as_categories,
    leaf_reach,
    may_average,
    numbered,
    tied_below,
)
from diverse_tf.models.estimators.objectives import (
    LOGITS,
    ONE_VS_REST,
    PROBABILITIES,
    VALUES,
    Objective,
)
from diverse_tf.models.retrainer import WAY_OUT
from diverse_tf.tasks.regression_losses import loss_named

_ROUNDS = ("num_iterations", "n_estimators", "num_boost_round", "num_trees", "num_round")
_PATIENCE = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")
_OF_CATEGORIES = ("categorical_column", "categorical_feature")
# The objectives whose raw scores are logits, or the quantity itself.
_MERGED = ("binary", "multiclass", "cross_entropy", "regression", "regression_l1", "huber")
_OF_CLASSES = {
    **dict.fromkeys(("binary", "multiclass", "cross_entropy"), PROBABILITIES),
    "multiclassova": ONE_VS_REST,
}
# For an objective: our kind of loss, and the parameter that has its setting.
_LOSSES = {
    "regression": ("mse", None),
    "regression_l1": ("mae", None),
    "quantile": ("pinball", "alpha"),
    "huber": ("huber", "alpha"),
    "tweedie": ("tweedie", "tweedie_variance_power"),
}
# The objectives that start from an average, each with the one whose raw score is 0.
_BY_ORDER = ("regression_l1", "quantile")
_AT_RAW_ZERO = {
    **dict.fromkeys(("regression", *_BY_ORDER), 0.0),
    **dict.fromkeys(("binary", "cross_entropy"), 0.5),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), 1.0),
    "multiclass": -1.0,
}
_NO_STEP, _CLEAR_SHIFT = 1e-5, 0.25
_HIGHER_IS_BETTER = ("auc", "ndcg", "map@", "average_precision", "r2")
_VALUES = re.compile(r"^((?:leaf_value|internal_value|leaf_const|leaf_coeff)=)(.*)", re.MULTILINE)


class LightGbm(Core):
    suffixes = (".txt", ".lgb")

    def reach(self, x: Any) -> Reach:
        leaves = np.asarray(self.booster.predict(x, pred_leaf=True))
        by_output = leaves.reshape(len(leaves), -1, len(self.offsets)).transpose(0, 2, 1)
        return leaf_reach(self.booster.predict(x, raw_score=True), by_output)

    @cached_property
    def offsets(self) -> np.ndarray:
        firsts = np.cumsum([0, *(len(tree["leaf_value"]) for tree in self._trees)])[:-1]
        return firsts.reshape(-1, self.booster.num_model_per_iteration()).T

    @cached_property
    def ties(self) -> np.ndarray:
        signs = self._head.get("monotone_constraints", ())
        constrained = {feature for feature, sign in enumerate(signs) if int(sign)}
        heads = []
        for tree in self._trees:
            splits, leaves = len(tree["split_feature"]), len(tree["leaf_value"])
            # A child below 0 is a leaf. Here the leaves come after the splits.
            sides = zip(map(int, tree["left_child"]), map(int, tree["right_child"]), strict=True)
            children = [[k if k >= 0 else splits + ~k for k in pair] for pair in sides]
            features = [*map(int, tree["split_feature"])]
            heads.append(tied_below(children + [[]] * leaves, features, constrained)[splits:])
        return numbered(heads)

    def shifted(self, model: Any, changes: np.ndarray) -> Any:
        booster, waiting = getattr(model, "booster_", model), iter(changes)
        booster.params, booster.best_iteration = (
            {**self.booster.params},
            self.booster.best_iteration,
        )
        for number, tree in enumerate(self._trees):
            for leaf, value in enumerate(tree["leaf_value"]):
                booster.set_leaf_output(number, leaf, float(value) + float(next(waiting)))
        return model

    def taking(self, frame: pd.DataFrame) -> pd.DataFrame:
        """It counts the columns of categories, and matches their values to its own."""
        known = len(self.booster.pandas_categorical or ())
        are_text = [at for at, kind in enumerate(frame.dtypes) if kind.kind not in "biuf"]
        declared = self._categories
        return as_categories(
            frame, declared if len(are_text) < known == len(declared) else are_text[:known]
        )

    @property
    def categories(self) -> list[Learnt]:
        known = self.booster.pandas_categorical or []
        return (
            [*map(Learnt, self._categories, known)] if len(known) == len(self._categories) else []
        )

    @cached_property
    def objective(self) -> Objective:
        name = self._head.get("objective", ["custom"])[0]
        if name in _OF_CLASSES:
            return Objective(name, _OF_CLASSES[name])
        if name == "custom":  # its scores are raw, and only the estimator's class tells of what
            return Objective(name, LOGITS if hasattr(self.model, "classes_") else None)
        kind, setting = _LOSSES.get(name, (name, None))
        return Objective(name, VALUES, loss_named(kind, setting and self._settings.get(setting)))

    def offset_argument(self, labels: np.ndarray, weights: np.ndarray | None) -> str | None:
        """Without an offset it starts from the labels' average. It adds that to its first trees,
        and marks them with a shrinkage of 1, unless it is a raw score of exactly 0."""
        settings, name = self._settings, self.objective.name
        starts_from_average = settings.get("boost_from_average") == "1" and name in _AT_RAW_ZERO
        if not starts_from_average or settings["boosting"] != "gbdt":
            return None
        firsts = self._trees[: self.booster.num_model_per_iteration()]
        if any(tree["shrinkage"] == ["1"] for tree in firsts):
            return None
        # From a true average, the first step has a mean of 0 unless it is on a sample of the rows.
        if not _shifts_all_rows(firsts[0]):
            return None
        is_whole = (
            settings["bagging_freq"] == "0" and settings.get("data_sample_strategy") != "goss"
        )
        is_even = settings["is_unbalance"] == "0" and settings["scale_pos_weight"] == "1"
        if name in _BY_ORDER:
            may_be_zero = bool((labels == 0).any())
        else:
            is_weighted = weights is not None or getattr(self.model, "class_weight", None)
            is_centred = is_weighted or may_average(labels, _AT_RAW_ZERO[name])
            may_be_zero = bool(is_centred) and not (is_whole and is_even)
        return None if may_be_zero else "init_score"

    @property
    def fit_arguments(self) -> dict[str, Any]:
        return {"categorical_feature": self._categories} if self._categories else {}

    @property
    def watches_rows(self) -> bool:
        return self.booster.best_iteration > 0 or self._patience is not None

    def check_recipe(self) -> None:
        if self.is_native and "objective" not in self.booster.params:
            raise DiverseError(f"This Booster does not keep its parameters. {WAY_OUT}")

    def refitted(self, fresh: Any, train: Fitting, val: Fitting | None, seed: int) -> Any:
        if self.is_native:
            return self._trained(train, val, seed)
        asked: dict[str, Any] = {"sample_weight": train.weights, **self.fit_arguments}
        if val:
            *_, watched = self.model.evals_result_.values()
            rounds, best = len(next(iter(watched.values()))), self.model.best_iteration_
            # A patience that never ran out is not known, and made no difference.
            patience = self._patience or (rounds - best if rounds < fresh.n_estimators else rounds)
            asked |= {"eval_set": [(val.x, val.y)], "eval_sample_weight": [val.weights]}
            asked |= {"eval_metric": list(watched)}
            first_only = _outlasted_another_metric(watched, patience)
            asked |= {"callbacks": [lightgbm.early_stopping(patience, first_only, verbose=False)]}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*eval_set")  # older versions have no other way
            return fresh.set_params(verbose=-1).fit(train.x, train.y, **asked)

    def check_merging(self) -> None:
        if "\naverage_output" in self._short_text or self.objective.name not in _MERGED:
            super().check_merging()

    def merged(self, models: Sequence[Any]) -> lightgbm.Booster:
        """All their trees, each with its share of the values."""

        def shared(line: re.Match[str]) -> str:
            return line[1] + " ".join(repr(float(own) / len(models)) for own in line[2].split())

        texts = [LightGbm(model)._text.split("\nTree=")[1:] for model in models]
        trees = (tree.partition("\n")[2] for text in texts for tree in text)
        body = "".join(f"\nTree={number}\n{tree}" for number, tree in enumerate(trees))
        head = re.sub(r"tree_sizes=.*\n", "", self._text.partition("\nTree=")[0])
        tail = self.booster.model_to_string().partition("end of trees")[1:]
        return lightgbm.Booster(model_str="".join([head, _VALUES.sub(shared, body), *tail]))

    @classmethod
    def read(cls, path: Path) -> lightgbm.Booster:
        # Before version 4.7, only a booster that comes from a file gets its parameters back.
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "model.txt")
            copy.write_text(path.read_text("utf-8-sig"), "utf-8", newline="\n")
            return lightgbm.Booster(model_file=copy)

    @property
    def booster(self) -> lightgbm.Booster:
        return getattr(self.model, "booster_", self.model)

    def _trained(self, train: Fitting, val: Fitting | None, seed: int) -> lightgbm.Booster:
        """Without a patience on record, it takes as many rounds as the model has."""
        own, left_out = self.booster.params, (*_ROUNDS, *_PATIENCE, *_OF_CATEGORIES, "random_state")
        params = {
            k: v for k, v in own.items() if k not in left_out and "seed" not in k and k != "verbose"
        }
        params |= {"seed": seed, "verbosity": -1}
        rows = lightgbm.Dataset(train.x, train.y, weight=train.weights, **self.fit_arguments)
        if not (val and self._patience):
            return lightgbm.train(params, rows, self.booster.current_iteration())
        first_only = self._settings.get("first_metric_only") == "1"
        stop = lightgbm.early_stopping(self._patience, first_only, verbose=False)
        most = next(own[name] for name in _ROUNDS if name in own)
        return lightgbm.train(
            params, rows, most, [rows.create_valid(val.x, val.y, val.weights)], callbacks=[stop]
        )

    @cached_property
    def _head(self) -> dict[str, list[str]]:
        return _fields(self._short_text.partition("\nTree=")[0])

    @cached_property
    def _settings(self) -> dict[str, str]:
        """Every parameter under its main name, as the library wrote it."""
        return dict(re.findall(r"^\[(\w+): (.*)\]$", self._short_text, re.MULTILINE))

    @cached_property
    def _short_text(self) -> str:
        return self.booster.model_to_string(1)

    @property
    def _patience(self) -> int | None:
        return next(filter(None, map(self.booster.params.get, _PATIENCE)), None)

    @cached_property
    def _categories(self) -> list[int]:
        """The range of any other feature is in brackets."""
        infos = self._head["feature_infos"]
        told = next(filter(None, map(self.booster.params.get, _OF_CATEGORIES)), ())
        found = {at for at, info in enumerate(infos) if info[0] not in "[n"}
        return sorted(found | {at for at in told if isinstance(at, int)})

    @cached_property
    def _text(self) -> str:
        """Of the trees that predict."""
        return self.booster.model_to_string().partition("end of trees")[0]

    @cached_property
    def _trees(self) -> list[dict[str, list[str]]]:
        names = (
            "split_feature|left_child|right_child|leaf_value|leaf_weight|internal_value|shrinkage"
        )
        return [_fields(tree, names) for tree in self._text.split("\nTree=")[1:]]


def _shifts_all_rows(tree: Mapping[str, Sequence[str]]) -> bool:
    """Return whether a tree's mean output is other than 0."""
    if not tree["internal_value"]:
        return False
    if root := float(tree["internal_value"][0]):
        return abs(root) > _NO_STEP
    # LightGBM 4.5 always writes 0 there. The leaves tell it too, though a penalty blurs that.
    steps = np.array(tree["leaf_value"], float) * np.array(tree["leaf_weight"], float)
    return bool(abs(steps.sum()) > _CLEAR_SHIFT * np.abs(steps).sum())


def _outlasted_another_metric(watched: Mapping[str, Sequence[float]], patience: int) -> bool:
    """Return whether training went on after any metric but the first had run out of patience."""
    for name, values in list(watched.items())[1:]:
        losses = np.multiply(values, -1 if name.startswith(_HIGHER_IS_BETTER) else 1)
        is_best = losses < np.append(np.inf, np.minimum.accumulate(losses)[:-1])
        rounds = np.arange(len(losses))
        waited = rounds - np.maximum.accumulate(rounds * is_best)
        if (waited[:-1] >= patience).any():
            return True
    return False


def _fields(text: str, names: str = r"\w+") -> dict[str, list[str]]:
    return {name: own.split() for name, own in re.findall(rf"^({names})=(.*)", text, re.MULTILINE)}
