"""`dv.improve` beside fairlearn, and on groups that mean nothing."""

import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click
import keras
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

import diverse_tf as dv
from experiments import results
from experiments.benchmarks import command
from experiments.data import Data
from experiments.networks import tables
from experiments.networks.experiment import hardware

# The column, and the value that is set against the rest.
_GROUPS = {"adult": ("sex", "Female"), "compas": ("race", "African-American")}
# Adult's network does not read the group. That of COMPAS does, unless its name has this ending.
_BLIND = "-blind"
_NETWORKS = ("adult", "compas", f"compas{_BLIND}")
_GOALS = ("selection_gap", "tpr_gap")
_SEEDS = 3
_NEEDED = 0.03


@click.group(help=__doc__)
def main() -> None:
    pass


@command("Each method's gap, accuracy and time, on the test rows.")
@click.argument("names", nargs=-1)
@click.option("--only", default="", help="Run just the methods whose names start with this.")
def methods(names: tuple[str, ...], only: str) -> None:
    lines = []
    for name in names or _NETWORKS:
        data = _table(name)
        groups = _groups(name.removesuffix(_BLIND), data)
        for seed in range(_SEEDS):
            model = tables.train_until_best(data, seed)
            for goal in _GOALS:
                for method, needs_group, decide in _ways(model, data, groups, goal, seed):
                    if not method.startswith(only):
                        continue
                    began = time.perf_counter()
                    decisions, seconds = decide(), time.perf_counter() - began
                    line = {"data": name, "goal": goal, "method": method, "seed": seed}
                    line |= {"needs_group": needs_group, "seconds": seconds}
                    lines.append(line | _figures(decisions, data.test[1], groups[2], goal))
                    click.echo(lines[-1])
    # A run of some methods or tables replaces only their lines.
    table = saved("methods", lines, ["data", "goal", "method", "seed"]).drop(
        columns=["seed", "hardware"]
    )
    medians = table.groupby(["data", "goal", "method", "needs_group"]).median()
    click.echo(medians.round(3).to_string())


@command("How often a gain is claimed for groups that are shuffled at random.")
@click.option("--trials", default=20, show_default=True)
def shuffled(trials: int) -> None:
    data, lines = tables.load_table("adult"), []
    model, groups = tables.train_until_best(data, 0), _groups("adult", data)
    for trial in range(trials):
        drawn = [*map(np.random.default_rng(trial).permutation, groups)]
        found = {goal: _improved(model, data, drawn, goal, trial).found for goal in _GOALS}
        lines.append({"trial": trial, **found})
    click.echo(f"Found, in {trials} trials:\n{saved('shuffled', lines)[[*_GOALS]].sum()}")


def _table(name: str) -> Data:
    plain_name = name.removesuffix(_BLIND)
    data = tables.load_table(plain_name)
    if name == plain_name:
        return data
    source = tables.TABLES[plain_name]
    inputs = tables.read_table(plain_name).drop(columns=[source.target, *source.left_out])
    is_kept = ~pd.get_dummies(inputs).columns.str.startswith(f"{_GROUPS[plain_name][0]}_")
    return Data(*((x[:, is_kept], y) for x, y in (data.train, data.val, data.test)))


class _Trained(ClassifierMixin, BaseEstimator):
    """A Keras model, as fairlearn takes it."""

    def __init__(self, model: keras.Model) -> None:
        self.model = model

    def fit(self, *_: Any) -> "_Trained":
        self.classes_ = np.arange(2)
        return self

    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        scores = np.asarray(self.model(x), float)
        return np.hstack([1 - scores, scores])

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.predict_proba(x).argmax(axis=1)


def _ways(
    model: keras.Model, data: Data, groups: list[np.ndarray], goal: str, seed: int
) -> Iterator[tuple[str, bool, Callable[[], np.ndarray]]]:
    """Each method, whether it needs the group to decide, and its decisions on the test rows."""
    from fairlearn import postprocessing, reductions

    is_selection, x = goal == "selection_gap", data.test[0]

    def improved(at_most: float | None = None) -> np.ndarray:
        better = _improved(model, data, groups, goal, seed, at_most)
        if not better.found:
            return _decided(model, data)
        with tempfile.TemporaryDirectory() as folder:
            better.save(folder)
            decisions = _decided(keras.saving.load_model(Path(folder, "improved.keras")), data)
        reported = better.table.query("split == 'test'").set_index("figure")["after"]
        figures = _figures(decisions, data.test[1], groups[2], goal)
        np.testing.assert_allclose([*figures.values()], reported[[goal, *[*figures][1:]]])
        return decisions

    def thresholds() -> np.ndarray:
        parity = "demographic_parity" if is_selection else "true_positive_rate_parity"
        fitted = postprocessing.ThresholdOptimizer(
            estimator=_Trained(model).fit(), constraints=parity, prefit=True
        ).fit(*data.train, sensitive_features=groups[0])
        return fitted.predict(x, sensitive_features=groups[2], random_state=seed)

    def reduced() -> np.ndarray:
        parity = reductions.DemographicParity if is_selection else reductions.TruePositiveRateParity
        # The same layers in scikit-learn, which starts its many short trainings sooner than Keras.
        length = {"max_iter": 10, "batch_size": len(data.train[1]) // 100}
        mlp = MLPClassifier((64, 32), **length, random_state=seed)
        fitted = reductions.ExponentiatedGradient(mlp, parity())
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fitted.fit(*data.train, sensitive_features=groups[0])
        return fitted.predict(x, random_state=seed)

    yield "the model", False, partial(_decided, model, data)
    yield "dv.improve", False, improved
    if is_selection:
        yield f"dv.improve, at most {_NEEDED}", False, partial(improved, _NEEDED)
    yield "ThresholdOptimizer", True, thresholds
    yield "ExponentiatedGradient", False, reduced


def _groups(name: str, data: Data) -> list[np.ndarray]:
    column, value = _GROUPS[name]
    groups = np.where(tables.read_table(name)[column] == value, value, "other")
    return np.split(groups, np.cumsum([len(data.train[1]), len(data.val[1])]))


def _improved(
    model: keras.Model, data: Data, groups: Any, goal: str, seed: int, at_most: float | None = None
) -> dv.Improvement:
    given = dict(zip(("train_groups", "val_groups", "groups"), groups, strict=True))
    return dv.improve(
        model, data.train, data.val, data.test, goal=goal, seed=seed, at_most=at_most, **given
    )


def _decided(model: keras.Model, data: Data) -> np.ndarray:
    return (np.asarray(model(data.test[0]))[:, 0] > 0.5).astype(int)


def _figures(decisions: np.ndarray, y: np.ndarray, groups: np.ndarray, goal: str) -> dict[str, Any]:
    from fairlearn import metrics

    rate = metrics.selection_rate if goal == "selection_gap" else metrics.true_positive_rate
    frame = metrics.MetricFrame(metrics=rate, y_true=y, y_pred=decisions, sensitive_features=groups)
    return {
        "gap": frame.difference(),
        "accuracy": np.mean(decisions == y),
        "selection_rate": np.mean(decisions),
    }


def saved(name: str, lines: list[dict[str, Any]], key: list[str] | None = None) -> pd.DataFrame:
    """Write the lines, and return the file's table. With a `key`, its other lines are kept."""
    path = results.folder("improve", f"{name}.csv")
    table = pd.DataFrame(lines).assign(hardware=hardware())
    if key and path.exists():
        table = pd.concat([pd.read_csv(path), table]).drop_duplicates(key, keep="last")
    results.write_table(path, table)
    return table


for own in (methods, shuffled):
    main.add_command(own)

if __name__ == "__main__":
    main()
