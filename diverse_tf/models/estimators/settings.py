"""List, for each family of estimators, the settings that tend to make retraining change less.

They only ever make the user's model simpler or more regularised, and leave all else as it is, such
as its objective and monotone constraints. docs/reference/improve.md has a summary.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from diverse_tf.models.estimators.wrappers import is_a, is_linear


class Change(NamedTuple):
    """Holds a parameter's new value, and says that in words."""

    parameter: str
    value: Any
    words: str


class _Setting(NamedTuple):
    """Holds a library's `names` for a setting, and its default. The first that is set holds.

    A model that has none of them gets the last.
    """

    names: Sequence[str]
    default: Any = None


class _Boosting(NamedTuple):
    """Describes boosted trees in no library's terms. `columns` and `rows` are a tree's shares."""

    leaves: int
    trees: int
    rate: float
    l2: float
    l1: float = 0
    columns: float = 1
    is_randomised: bool = False


class _Forest(NamedTuple):
    """Describes a forest. `columns` is the share that a split looks at, and `rows` a tree's."""

    leaf_rows: int
    trees: int
    columns: float | None = None
    rows: float | None = None


_BOOSTINGS = (
    _Boosting(leaves=2, trees=500, rate=0.5, l2=10),
    _Boosting(leaves=3, trees=500, rate=0.15, l2=10, columns=0.3),
    _Boosting(leaves=4, trees=300, rate=0.1, l2=30, columns=0.5),
    _Boosting(leaves=8, trees=200, rate=0.06, l2=30, l1=2, columns=0.3),
    _Boosting(leaves=12, trees=300, rate=0.06, l2=10, columns=0.5, is_randomised=True),
)
# Many rows support more boosting, and the settings above then fit too little.
_MANY_ROWS = 10_000
_BOOSTINGS_OF_MANY_ROWS = (
    _Boosting(leaves=2, trees=1000, rate=0.5, l2=5),
    _Boosting(leaves=3, trees=600, rate=0.12, l2=10),
    _Boosting(leaves=8, trees=300, rate=0.1, l2=10, l1=5, columns=0.3),
)
_FORESTS = (
    _Forest(leaf_rows=1, trees=300, rows=0.5),
    _Forest(leaf_rows=3, trees=200),
    _Forest(leaf_rows=4, trees=200, columns=0.25),
    _Forest(leaf_rows=10, trees=100),
)
_TREE_LEAF_ROWS = (5, 20, 80)
_PENALTY_FACTORS = (4, 16, 64)

_LIGHTGBM = {
    "leaves": _Setting(("num_leaf", "max_leaves", "max_leaf", "max_leaf_nodes", "num_leaves"), 31),
    "trees": _Setting(
        ("num_iterations", "num_boost_round", "num_trees", "num_round", "n_estimators"), 100
    ),
    "rate": _Setting(("eta", "shrinkage_rate", "learning_rate"), 0.1),
    "l2": _Setting(("lambda_l2", "lambda", "l2_regularization", "reg_lambda"), 0),
    "l1": _Setting(("lambda_l1", "l1_regularization", "reg_alpha"), 0),
    "columns": _Setting(("feature_fraction", "sub_feature", "colsample_bytree"), 1),
    "random_splits": _Setting(("extra_tree", "extra_trees"), False),
}
_XGBOOST = {
    "depth": _Setting(("max_depth",), 6),
    "trees": _Setting(("n_estimators",), 100),
    "rate": _Setting(("eta", "learning_rate"), 0.3),
    "l2": _Setting(("lambda", "reg_lambda"), 1),
    "l1": _Setting(("alpha", "reg_alpha"), 0),
    "columns": _Setting(("colsample_bytree",), 1),
    "rows": _Setting(("subsample",), 1),
}
_CATBOOST = {
    "depth": _Setting(("max_depth", "depth"), 6),
    "trees": _Setting(("n_estimators", "num_boost_round", "num_trees", "iterations"), 1000),
    "rate": _Setting(("eta", "learning_rate")),
    "l2": _Setting(("reg_lambda", "l2_leaf_reg"), 3),
    "columns": _Setting(("colsample_bylevel", "rsm"), 1),
}
_HISTOGRAM = {
    "leaves": _Setting(("max_leaf_nodes",), math.inf),
    "trees": _Setting(("max_iter",)),
    "rate": _Setting(("learning_rate",)),
    "l2": _Setting(("l2_regularization",)),
    "columns": _Setting(("max_features",)),
}
_FOREST = {
    "leaf_rows": _Setting(("min_samples_leaf",)),
    "trees": _Setting(("n_estimators",)),
    "columns": _Setting(("max_features",)),
    "rows": _Setting(("max_samples",), 1.0),
}
# By the name of a class or of one of its bases.
_BOOSTERS = {
    "LGBMModel": _LIGHTGBM,
    "Booster": _LIGHTGBM,  # XGBoost's keeps no recipe, so it is never retrained
    "XGBModel": _XGBOOST,
    "CatBoost": _CATBOOST,
    "BaseHistGradientBoosting": _HISTOGRAM,
}

_WORDS = {
    "leaves": "{} leaves a tree",
    "depth": "trees of depth {}",
    "trees": "{} trees",
    "rate": "a learning rate of {}",
    "l2": "an L2 penalty of {}",
    "l1": "an L1 penalty of {}",
    "columns": "{:.0%} of the columns at a time",
    "rows": "{:.0%} of the rows for each tree",
    "random_splits": "random splits",
    "leaf_rows": "at least {} rows in a leaf",
}


def steadier_settings(estimator: Any, rows: int) -> list[list[Change]]:
    """Return the changes that make each setting to try, for so many training `rows`.

    The `estimator` is fitted, and wraps no other.
    """
    params = estimator.get_params() if hasattr(estimator, "get_params") else estimator.params
    family = next((_BOOSTERS[name] for name in _BOOSTERS if is_a(estimator, name)), None)
    if family and _boosts_trees(estimator, params):
        classifies = hasattr(estimator, "classes_") or _has_classes(params)
        shapes = _BOOSTINGS if rows < _MANY_ROWS else _BOOSTINGS_OF_MANY_ROWS
        tried = [_boosted(shape, _Params(family, params), classifies) for shape in shapes]
    elif is_a(estimator, "BaseForest"):
        tried = [_grown(shape, _Params(_FOREST, params)) for shape in _FORESTS]
    elif is_a(estimator, "BaseDecisionTree"):
        settings = _Params(_FOREST, params)
        tried = [settings.at_least("leaf_rows", least) for least in _TREE_LEAF_ROWS]
    elif is_linear(estimator) or is_a(estimator, "LinearSVC"):
        tried = [_penalised(params, factor) for factor in _PENALTY_FACTORS]
    else:
        return []
    distinct = dict.fromkeys(tuple(changes) for changes in tried)
    return [list(changes) for changes in distinct if changes]


class _Params:
    """Reads and changes a model's `params` by the settings of its `family`.

    Each change is a list, which is empty if the family lacks the setting or it would stay as it is.
    """

    def __init__(self, family: Mapping[str, _Setting], params: Mapping[str, Any]) -> None:
        self.family = family
        self.params = params

    def value(self, setting: str) -> Any:
        """Return the model's value of a setting."""
        names, default = self.family[setting]
        return next((self.params[name] for name in self._set(names)), default)

    def to(self, setting: str, value: Any) -> list[Change]:
        """Change a setting, under each name by which the model has it."""
        if setting not in self.family or self.value(setting) == value:
            return []
        names = self.family[setting].names
        first, *aliases = self._set(names) or names[-1:]
        words = _WORDS[setting].format(value)
        return [Change(first, value, words), *(Change(name, value, "") for name in aliases)]

    def at_least(self, setting: str, value: float) -> list[Change]:
        """Raise a setting to this value, unless it is higher, or a share where this is a count."""
        if setting not in self.family:
            return []
        is_a_share = setting == "leaf_rows" and isinstance(self.value(setting), float)
        return [] if is_a_share else self.to(setting, max(self.value(setting), value))

    def at_most(self, setting: str, value: float) -> list[Change]:
        """Lower a setting to this value, unless it is lower. A limit of 0 or less is none."""
        if setting not in self.family:
            return []
        current = self.value(setting)
        return self.to(setting, min(current, value) if current > 0 else value)

    def _set(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if self.params.get(name) is not None]


def _boosted(shape: _Boosting, params: _Params, classifies: bool) -> list[Change]:
    """Return the changes that give boosted trees this shape."""
    # A model with more trees keeps them, at a rate that is lower in proportion.
    trees = max(params.value("trees"), shape.trees)
    changes = [
        *params.at_most("leaves", shape.leaves),
        *params.at_most("depth", math.ceil(math.log2(shape.leaves))),
        *params.to("trees", trees),
        *params.to("rate", float(f"{shape.rate * shape.trees / trees:.2g}")),
        *params.at_least("l2", shape.l2),
        *params.at_most("columns", shape.columns),
    ]
    if classifies:  # otherwise the penalty is in the target's units
        changes += params.at_least("l1", shape.l1)
    if shape.is_randomised:
        changes += [*params.to("random_splits", True), *params.at_most("rows", 0.5)]
    # Its own early stopping draws other rows under each seed, which adds to the churn.
    if params.family is _HISTOGRAM and params.params["early_stopping"] is not False:
        changes.append(Change("early_stopping", False, "no early stopping"))
    return changes


def _grown(shape: _Forest, params: _Params) -> list[Change]:
    """Return the changes that give a forest this shape."""
    changes = [
        *params.at_least("leaf_rows", shape.leaf_rows),
        *params.at_least("trees", shape.trees),
    ]
    if shape.columns:
        changes += params.to("columns", shape.columns)
    if shape.rows and params.params["bootstrap"]:
        changes += params.to("rows", shape.rows)
    return changes


def _penalised(params: Mapping[str, Any], factor: int) -> list[Change]:
    """Return the changes that make a linear model's penalty stronger by this factor."""
    if isinstance(alpha := params.get("alpha"), int | float) and alpha > 0:
        return [Change("alpha", alpha * factor, f"a penalty {factor} times as strong")]
    if "C" not in params:
        return []
    has_penalty = params.get("penalty", "l2") is not None
    if has_penalty and math.isfinite(params["C"]):
        return [Change("C", params["C"] / factor, f"a penalty {factor} times as strong")]
    strength = _PENALTY_FACTORS[0] / factor
    changes = [Change("C", strength, f"a penalty with C = {strength:g}")]
    return changes if has_penalty else [*changes, Change("penalty", "l2", "")]


def _boosts_trees(estimator: Any, params: Mapping[str, Any]) -> bool:
    """Tell whether a model of a boosting library is boosted trees, and no forest or linear one."""
    kinds = {params.get(name) for name in ("booster", "boosting", "boosting_type")}
    is_a_forest = is_a(estimator, "XGBRFClassifier") or is_a(estimator, "XGBRFRegressor")
    return not (kinds & {"gblinear", "rf", "random_forest"} or is_a_forest)


def _has_classes(params: Mapping[str, Any]) -> bool:
    return str(params.get("objective")).startswith(("binary", "multiclass"))
