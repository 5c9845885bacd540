"""The search and the forecast for boosted trees and a linear model."""

import time
import warnings
from typing import Any

import click
import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit

import diverse_tf as dv
from diverse_tf.search.edge import STANDARD_ERRORS
from experiments import results
from experiments.benchmarks import command
from experiments.benchmarks.forecast import judged
from experiments.networks.experiment import hardware
from experiments.table_models import LIBRARIES, Frames

_EPSILON = 0.01
_REFITS, _TRUE_REFITS = 24, 40
_NEWTON_STEPS = 12
_AIMED: dict[str, Any] = {"method": "aimed", "epsilon": _EPSILON, "rank_features": False}


@click.group(help=__doc__)
def main() -> None:
    warnings.simplefilter("ignore", dv.DiverseWarning)


@command("Aimed under the guards on Adult, against refits on resampled rows.")
def search() -> None:
    frames, lines = Frames.of("adult"), []
    for library in LIBRARIES:
        model, began = frames.fitted(library), time.perf_counter()
        summary = dv.audit(model, **frames.arguments, **_AIMED, guards="auto").summary
        line = {"library": library, "seconds": time.perf_counter() - began}
        line |= {k: summary[k] for k in ("members", "ambiguity", "discrepancy", "holding_on_test")}
        of_refits = _changes(frames, library, model, _REFITS).any(axis=0).mean()
        lines.append(line | {"of_refits": of_refits, "ratio": summary["ambiguity"] / of_refits})
    _saved("search", lines)


@command("Aimed for a logistic regression on COMPAS, against the exact ambiguity.")
def exact() -> None:
    model = (frames := Frames.of("compas")).fitted("logistic")
    found = dv.audit(model, **frames.arguments, **_AIMED).summary["ambiguity"]
    val, test = (
        np.insert(model[0].transform(own[frames.columns]), 0, 1, axis=1)
        for own in (frames.val, frames.test)
    )
    y, own = frames.val["y"].to_numpy(), np.r_[model[1].intercept_, model[1].coef_[0]]
    rows, counts = np.unique(test, axis=0, return_counts=True)
    best = _least_loss(val, y, own, np.zeros((0, len(own))))
    # The set is convex, so it flips a row if it reaches that row's boundary.
    least = np.array([_loss(val, y, _least_loss(val, y, best, row[None])) for row in rows])
    truth = np.average(least <= _loss(val, y, own) + _EPSILON, weights=counts)
    # The search stops short of epsilon, so that its members hold on new rows.
    within = np.average([_flips_with_a_margin(val, y, own, row) for row in rows], weights=counts)
    lines = {"the rule": truth, "the rule less the search's margin": within}
    _saved(
        "exact",
        [{"under": k, "aimed": found, "exact": v, "share": found / v} for k, v in lines.items()],
    )


@command("A forecast for LightGBM, against independent refits.")
def forecast() -> None:
    lines = []
    for name in ("bank", "wine", "compas", "adult"):
        model = (frames := Frames.of(name)).fitted("lightgbm")
        result = dv.forecast(model, **frames.arguments, resample=True)
        flips = _changes(frames, "lightgbm", model, _TRUE_REFITS)
        doubt = 1 - model.predict_proba(frames.test[frames.columns]).max(axis=1)
        line = {"data": name, "runs": result.summary["members"]}
        line |= judged(result.samples["flip_probability"].to_numpy(), flips)
        lines.append(line | {"of_confidence": judged(doubt, flips)["average_precision"]})
    _saved("forecast", lines)


def _changes(frames: Frames, library: str, model: Any, count: int) -> np.ndarray:
    x = frames.test[frames.columns]
    refits = (frames.fitted(library, seed) for seed in range(1, 1 + count))
    return np.array([refit.predict(x) for refit in refits]) != model.predict(x)


def _loss(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
    return float(np.mean(np.logaddexp(0, -(2 * y - 1) * (x @ weights))))


def _least_loss(x: np.ndarray, y: np.ndarray, weights: np.ndarray, on: np.ndarray) -> np.ndarray:
    """Newton's method, among the weights under which the rows `on` have a logit of 0."""
    free = np.eye(len(weights)) - np.linalg.pinv(on) @ on
    weights, reduced = free @ weights, x @ free
    for _ in range(_NEWTON_STEPS):
        chances = expit(x @ weights)
        curvature = reduced.T @ (reduced * (chances * (1 - chances))[:, None])
        step = free @ np.linalg.lstsq(curvature, reduced.T @ (chances - y), 1e-10)[0]
        tried = (weights - step / 2**halvings for halvings in range(6))
        weights = min(tried, key=lambda own: _loss(x, y, own))
    return weights


def _flips_with_a_margin(x: np.ndarray, y: np.ndarray, own: np.ndarray, row: np.ndarray) -> bool:
    signed = x * (1 - 2 * y)[:, None]
    before, free = (
        np.logaddexp(0, signed @ own),
        np.eye(len(row)) - np.outer(row, row) / (row @ row),
    )

    def used(weights: np.ndarray) -> tuple[float, np.ndarray]:
        rise = np.logaddexp(0, logits := signed @ (free @ weights)) - before
        margin = STANDARD_ERRORS / np.sqrt(len(y))
        pulls = (1 + margin * (rise - rise.mean()) / rise.std()) * expit(logits) / len(y)
        return rise.mean() + margin * rise.std(), free @ (pulls @ signed)

    return bool(minimize(used, own, jac=True).fun <= _EPSILON)


def _saved(name: str, lines: list[dict[str, Any]]) -> None:
    click.echo((table := pd.DataFrame(lines)).round(3).to_string(index=False))
    path = results.folder("estimators", f"{name}.csv")
    results.write_table(path, table.assign(hardware=hardware()))


for _command in (search, exact, forecast):
    main.add_command(_command)

if __name__ == "__main__":
    main()
