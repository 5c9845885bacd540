"""Adapt LightGBM models, both estimators and `Booster`s."""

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
from diverse_tf.errors import PASS_REFIT, DiverseError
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
from diverse_tf.tasks.regression_losses import loss_named

_ROUNDS = ("num_iterations", "n_estimators", "num_boost_round", "num_trees", "num_round")
_PATIENCE = ("early_stopping_round", "early_stopping_rounds", "early_stopping", "n_iter_no_change")
_CATEGORY_SETTINGS = ("categorical_column", "categorical_feature")
# The objectives whose raw scores are logits, or the quantity itself.
_MERGEABLE = ("binary", "multiclass", "cross_entropy", "regression", "regression_l1", "huber")
_CLASSIFICATION_FORMS = {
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
_BY_ORDER = ("regression_l1", "quantile")  # these start from a quantile of the labels
# The objectives that start from an average, each with the average whose raw score is 0.
_AT_RAW_ZERO = {
    **dict.fromkeys(("regression", *_BY_ORDER), 0.0),
    **dict.fromkeys(("binary", "cross_entropy"), 0.5),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), 1.0),
    "multiclass": -1.0,
}
_NO_STEP = 1e-5
_CLEAR_SHIFT = 0.25
_HIGHER_IS_BETTER = ("auc", "ndcg", "map@", "average_precision", "r2")
_VALUES = re.compile(r"^((?:leaf_value|internal_value|leaf_const|leaf_coeff)=)(.*)", re.MULTILINE)


class LightGbm(Core):
    """Exposes a LightGBM model's leaf values."""

    suffixes = (".txt", ".lgb")

    def reach(self, x: Any) -> Reach:
        leaves = np.asarray(self.booster.predict(x, pred_leaf=True))
        by_output = leaves.reshape(len(leaves), -1, len(self.offsets)).transpose(0, 2, 1)
        return leaf_reach(self.booster.predict(x, raw_score=True), by_output)

    @cached_property
    def offsets(self) -> np.ndarray:
        starts = np.cumsum([0, *(len(tree["leaf_value"]) for tree in self._trees)])[:-1]
        return starts.reshape(-1, self.booster.num_model_per_iteration()).T

    @cached_property
    def ties(self) -> np.ndarray:
        """For each leaf of all the trees, the knob that moves it.

        Leaves below a split on a feature with a monotone constraint share one, so that the model
        stays monotone. Any other leaf has its own.
        """
        signs = self._header.get("monotone_constraints", ())
        constrained = {feature for feature, sign in enumerate(signs) if int(sign)}
        tie_labels = []
        for tree in self._trees:
            splits = len(tree["split_feature"])
            leaves = len(tree["leaf_value"])
            # A child below 0 is a leaf. Here the leaves come after the splits.
            sides = zip(map(int, tree["left_child"]), map(int, tree["right_child"]), strict=True)
            children = [
                [child if child >= 0 else splits + ~child for child in pair] for pair in sides
            ]
            features = [*map(int, tree["split_feature"])]
            tie_labels.append(tied_below(children + [[]] * leaves, features, constrained)[splits:])
        return numbered(tie_labels)

    def shifted(self, model: Any, changes: np.ndarray) -> Any:
        """Add `changes` to the leaves of `model`, a copy of this core's model, and return it.

        There is a change for each leaf, tree after tree. The copy also gets the original's
        parameters and best round.
        """
        booster = getattr(model, "booster_", model)
        remaining_changes = iter(changes)
        booster.params = {**self.booster.params}
        booster.best_iteration = self.booster.best_iteration
        for number, tree in enumerate(self._trees):
            for leaf, value in enumerate(tree["leaf_value"]):
                booster.set_leaf_output(number, leaf, float(value) + float(next(remaining_changes)))
        return model

    def taking(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the frame with as many category columns as the model was fitted to.

        LightGBM counts those columns, and matches their values to the ones that it has learnt.
        """
        category_columns = len(self.booster.pandas_categorical or ())
        text_positions = [
            position for position, dtype in enumerate(frame.dtypes) if dtype.kind not in "biuf"
        ]
        declared = self._categorical_positions
        # Too few columns hold text, so some of the categories are numbers.
        if len(text_positions) < category_columns == len(declared):
            return as_categories(frame, declared)
        return as_categories(frame, text_positions[:category_columns])

    @property
    def categories(self) -> list[Learnt]:
        learnt = self.booster.pandas_categorical or []
        if len(learnt) != len(self._categorical_positions):
            return []
        return [*map(Learnt, self._categorical_positions, learnt)]

    @cached_property
    def objective(self) -> Objective:
        """What the model was trained for, read from the header of its text."""
        name = self._header.get("objective", ["custom"])[0]
        if name in _CLASSIFICATION_FORMS:
            return Objective(name, _CLASSIFICATION_FORMS[name])
        if name == "custom":  # its scores are raw, and only the estimator's class tells of what
            return Objective(name, LOGITS if hasattr(self.model, "classes_") else None)
        kind, setting = _LOSSES.get(name, (name, None))
        return Objective(name, VALUES, loss_named(kind, setting and self._settings.get(setting)))

    def offset_argument(self, labels: np.ndarray, weights: np.ndarray | None) -> str | None:
        """Return "init_score" if the model shows that it was fitted with that offset, else None.

        Without one, LightGBM starts from the average of the training `labels`. It adds that to its
        first trees and marks them with a shrinkage of 1, unless it is a raw score of exactly 0. So
        a missing mark shows an offset, wherever such an average can be ruled out.
        """
        settings = self._settings
        name = self.objective.name
        starts_from_average = settings.get("boost_from_average") == "1" and name in _AT_RAW_ZERO
        if not starts_from_average or settings["boosting"] != "gbdt":
            return None
        first_trees = self._trees[: self.booster.num_model_per_iteration()]
        if any(tree["shrinkage"] == ["1"] for tree in first_trees):
            return None
        # From a true average, the first step has a mean of 0 unless it is on a sample of the rows.
        if not _shifts_all_rows(first_trees[0]):
            return None
        uses_all_rows = (
            settings["bagging_freq"] == "0" and settings.get("data_sample_strategy") != "goss"
        )
        has_equal_class_weights = (
            settings["is_unbalance"] == "0" and settings["scale_pos_weight"] == "1"
        )
        if name in _BY_ORDER:
            may_start_at_zero = bool((labels == 0).any())
        else:
            is_weighted = weights is not None or getattr(self.model, "class_weight", None)
            is_centred = is_weighted or may_average(labels, _AT_RAW_ZERO[name])
            may_start_at_zero = bool(is_centred) and not (uses_all_rows and has_equal_class_weights)
        return None if may_start_at_zero else "init_score"

    @property
    def fit_arguments(self) -> dict[str, Any]:
        positions = self._categorical_positions
        return {"categorical_feature": positions} if positions else {}

    @property
    def stops_early(self) -> bool:
        return self.booster.best_iteration > 0 or self._patience is not None

    def check_recipe(self) -> None:
        if self.is_native and "objective" not in self.booster.params:
            raise DiverseError(f"This Booster does not keep its parameters. {PASS_REFIT}")

    def unfitted(self, settings: Mapping[str, Any]) -> Any:
        """Return a clone with these settings or, since a `Booster` has none, just the settings."""
        return settings if self.is_native else super().unfitted(settings)

    def refitted(self, fresh: Any, train: Fitting, val: Fitting | None, seed: int) -> Any:
        """Fit the model again and return the new one. `fresh` is an unfitted, seeded clone.

        With `val`, it stops early on those rows as the model did. An estimator does not keep the
        callback that stopped it, so its metrics and patience are inferred from its history.
        """
        if self.is_native:
            return self._train_booster(fresh, train, val, seed)
        arguments: dict[str, Any] = {"sample_weight": train.weights, **self.fit_arguments}
        if val:
            *_, history = self.model.evals_result_.values()
            rounds = len(next(iter(history.values())))
            best = self.model.best_iteration_
            # A patience that never ran out is not known, and made no difference.
            patience = self._patience or (rounds - best if rounds < fresh.n_estimators else rounds)
            arguments |= {"eval_set": [(val.x, val.y)], "eval_sample_weight": [val.weights]}
            arguments |= {"eval_metric": list(history)}
            first_only = _outlasted_another_metric(history, patience)
            arguments |= {
                "callbacks": [lightgbm.early_stopping(patience, first_only, verbose=False)]
            }
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*eval_set")  # older versions have no other way
            return fresh.set_params(verbose=-1).fit(train.x, train.y, **arguments)

    def check_merging(self) -> None:
        if "\naverage_output" in self._short_text or self.objective.name not in _MERGEABLE:
            super().check_merging()

    def merged(self, models: Sequence[Any]) -> lightgbm.Booster:
        """Return one booster of all the models' trees, with values scaled to give their mean."""
        return self._summed([(LightGbm(model)._tree_texts, 1 / len(models)) for model in models])

    def _summed(self, parts: Sequence[tuple[Sequence[str], float]]) -> lightgbm.Booster:
        """Return one booster of all the `parts`, each the texts of some trees and their weight.

        It is put together as text, from this model's header, the renumbered trees, and what follows
        the trees in this model's text.
        """
        trees = (_scaled(tree, weight) for texts, weight in parts for tree in texts)
        body = "".join(f"\nTree={number}\n{tree}" for number, tree in enumerate(trees))
        header = re.sub(r"tree_sizes=.*\n", "", self._text.partition("\nTree=")[0])
        tail = self.booster.model_to_string().partition("end of trees")[1:]
        return lightgbm.Booster(model_str="".join([header, body, *tail]))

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

    def _train_booster(
        self, settings: Mapping[str, Any], train: Fitting, val: Fitting | None, seed: int
    ) -> lightgbm.Booster:
        """Train and return a new `Booster` with the model's parameters and any other `settings`.

        It stops early on `val` if a patience is on record. Otherwise it trains for as many rounds
        as the model has.
        """
        recorded = self.booster.params | {**settings}
        left_out = (*_ROUNDS, *_PATIENCE, *_CATEGORY_SETTINGS, "random_state")
        params = {
            name: value
            for name, value in recorded.items()
            if name not in left_out and "seed" not in name and name != "verbose"
        }
        params |= {"seed": seed, "verbosity": -1}
        rows = lightgbm.Dataset(train.x, train.y, weight=train.weights, **self.fit_arguments)
        if not (val and self._patience):
            rounds = (settings[name] for name in _ROUNDS if name in settings)
            return lightgbm.train(params, rows, next(rounds, self.booster.current_iteration()))
        first_only = self._settings.get("first_metric_only") == "1"
        early_stopping = lightgbm.early_stopping(self._patience, first_only, verbose=False)
        most_rounds = next(recorded[name] for name in _ROUNDS if name in recorded)
        return lightgbm.train(
            params,
            rows,
            most_rounds,
            [rows.create_valid(val.x, val.y, val.weights)],
            callbacks=[early_stopping],
        )

    @cached_property
    def _header(self) -> dict[str, list[str]]:
        return fields_in(self._short_text.partition("\nTree=")[0])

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
    def _categorical_positions(self) -> list[int]:
        """The positions of the categorical features. Any other feature's range is in brackets."""
        infos = self._header["feature_infos"]
        declared = next(filter(None, map(self.booster.params.get, _CATEGORY_SETTINGS)), ())
        # An info is "[low:high]" for a number, "none" for an unused feature, or else categories.
        inferred = {position for position, info in enumerate(infos) if info[0] not in "[n"}
        return sorted(inferred | {position for position in declared if isinstance(position, int)})

    @cached_property
    def _text(self) -> str:
        """The model as text, up to the end of the trees that it predicts with."""
        return self.booster.model_to_string().partition("end of trees")[0]

    @cached_property
    def _tree_texts(self) -> list[str]:
        """The lines of each tree, without the one that numbers it."""
        return [tree.partition("\n")[2] for tree in self._text.split("\nTree=")[1:]]

    @cached_property
    def _trees(self) -> list[dict[str, list[str]]]:
        names = (
            "split_feature|left_child|right_child|leaf_value|leaf_weight|internal_value|shrinkage"
        )
        return [fields_in(tree, names) for tree in self._tree_texts]


def _scaled(tree: str, weight: float) -> str:
    """Return a tree's text with all its outputs multiplied by `weight`."""

    def scale(line: re.Match[str]) -> str:
        return line[1] + " ".join(repr(float(value) * float(weight)) for value in line[2].split())

    return _VALUES.sub(scale, tree)


def _shifts_all_rows(tree: Mapping[str, Sequence[str]]) -> bool:
    """Return whether a tree's mean output is other than 0.

    That mean is the value of its root. A tree with no split has none, and counts as no shift.
    """
    if not tree["internal_value"]:
        return False
    if root := float(tree["internal_value"][0]):
        return abs(root) > _NO_STEP
    # LightGBM 4.5 always writes 0 there. The leaves tell it too, though a penalty blurs that.
    steps = np.array(tree["leaf_value"], float) * np.array(tree["leaf_weight"], float)
    return bool(abs(steps.sum()) > _CLEAR_SHIFT * np.abs(steps).sum())


def _outlasted_another_metric(history: Mapping[str, Sequence[float]], patience: int) -> bool:
    """Return whether training went on after any metric but the first had run out of patience.

    If so, only the first metric could stop it. `history` has each metric's value in every round.
    """
    for name, values in list(history.items())[1:]:
        losses = np.multiply(values, -1 if name.startswith(_HIGHER_IS_BETTER) else 1)
        is_best = losses < np.append(np.inf, np.minimum.accumulate(losses)[:-1])
        rounds = np.arange(len(losses))
        # For each round, how many have passed since the last one that set a new best.
        waited = rounds - np.maximum.accumulate(rounds * is_best)
        if (waited[:-1] >= patience).any():
            return True
    return False


def fields_in(text: str, names: str = r"\w+") -> dict[str, list[str]]:
    """Parse the `name=values` lines of a model's text, for names that match the pattern `names`."""
    return {
        name: values.split() for name, values in re.findall(rf"^({names})=(.*)", text, re.MULTILINE)
    }
