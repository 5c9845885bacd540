"""Forecasts of retraining, against 40 real ones and against `model.fit`."""

import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import click
import keras
import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

import diverse_tf as dv
from experiments import results
from experiments.benchmarks import command
from experiments.networks.experiment import hardware
from experiments.retrainings import BATCH_SIZE, EPOCHS, Case, decisions

_BUDGETS = (0.1, 1, 8)
_CANDIDATES = 64
_BINS = 10
_RUNS = {"mnist": 8, "cnn": 4}  # to time; a table has 32

Method = Callable[[], np.ndarray]  # for each test row, the chance that a retraining changes it


@click.group(help=__doc__)
def main() -> None:
    warnings.simplefilter("ignore", dv.DiverseWarning)


@command("How well each method names the decisions that change.")
@click.argument("names", nargs=-1, type=click.Choice(list(EPOCHS)))
@click.option("--seeds", default=3, show_default=True, help="Models of each data set.")
def quality(names: tuple[str, ...], seeds: int) -> None:
    for name in names or EPOCHS:
        case, lines = Case(name), []
        for seed in range(seeds):
            model = case.model(seed)
            flips = case.truth("test") != decisions(model(case.data.test[0]))
            for method, predict in methods(case, model, seed):
                try:
                    began, chances = time.perf_counter(), predict()
                except dv.DiverseError as error:  # even a true recipe is turned away now and then
                    click.echo(f"{name}, {method}, seed {seed}: {error}")
                    continue
                line = {"method": method, "seed": seed, "seconds": time.perf_counter() - began}
                lines.append(line | judged(chances, flips))
        table = pd.DataFrame(lines)
        shown = table.drop(columns="seed").groupby("method", sort=False).median()
        click.echo(f"{name}\n{shown.to_string(float_format='{:.3f}'.format)}")
        path = results.folder("forecast", f"{name}.csv")
        results.write_table(path, table.assign(hardware=hardware()))


@command("A whole forecast, compilation included, in calls of model.fit.")
@click.argument("names", nargs=-1, type=click.Choice(list(EPOCHS)))
@click.option("--rounds", default=3, show_default=True)
def speed(names: tuple[str, ...], rounds: int) -> None:
    lines = []
    for name in names or EPOCHS:
        case, runs = Case(name), _RUNS.get(name, 32)
        forecast = partial(_forecast, case, case.model(0), runs, 0)
        # On a CPU, XLA only slows a convolution down.
        tuned = [{"steps_per_execution": 128, "jit_compile": j} for j in {False, name != "cnn"}]
        turns = [
            [_seconds(forecast), _fit(case), min(_fit(case, **options) for options in tuned)]
            for _ in range(rounds)
        ]
        ours, plain, best = np.median(turns, axis=0)
        line = {"data": name, "runs": runs, "seconds": ours, "fit_seconds": plain}
        lines.append(
            line | {"fits": ours / plain, "best_fit_seconds": best, "best_fits": ours / best}
        )
        click.echo(lines[-1])
    table = pd.DataFrame(lines).assign(hardware=hardware())
    results.write_table(results.folder("forecast", "speed.csv"), table)


def methods(case: Case, model: keras.Model, seed: int) -> Iterator[tuple[str, Method]]:
    """To judge another method, yield it here."""
    data = case.data
    yield "confidence", partial(_doubt, model, data.test[0])
    for budget in _BUDGETS:
        yield f"forecast {budget}", partial(_forecast, case, model, budget, seed)

    def search() -> np.ndarray:
        options: dict[str, Any] = {
            "method": "aimed",
            "candidates": _CANDIDATES,
            "seed": seed,
            "rank_features": False,
        }
        result = dv.audit(model, data.train, data.val, data.test, **options)
        return result.samples["disagreement"].fillna(0).to_numpy()

    yield "aimed", search


def judged(chances: np.ndarray, flips: np.ndarray) -> dict[str, float]:
    """`flips` is (retrainings, rows). The calibration error is over ten bins of equal width."""
    bins = np.minimum((_BINS * chances).astype(int), _BINS - 1)
    errors = np.bincount(bins, chances - flips.mean(axis=0))
    return {
        "average_precision": average_precision_score(flips.ravel(), np.tile(chances, len(flips))),
        "calibration_error": np.abs(errors).sum() / len(chances),
        "churn": chances.mean(),
        "true_churn": flips.mean(),
        "churn_error": chances.mean() / flips.mean() - 1,
    }


def _forecast(case: Case, model: keras.Model, budget: float, seed: int) -> np.ndarray:
    recipe: dict[str, Any] = {
        "epochs": EPOCHS[case.name],
        "batch_size": BATCH_SIZE,
        "retrainings": budget,
    }
    result = dv.forecast(model, *vars(case.data).values(), **recipe, seed=seed)
    return result.samples["flip_probability"].to_numpy()


def _doubt(model: keras.Model, x: np.ndarray) -> np.ndarray:
    """One less the probability of the model's own decision."""
    outputs = np.asarray(model(x), float)
    return np.minimum(outputs, 1 - outputs)[:, 0] if outputs.shape[1] == 1 else 1 - outputs.max(1)


def _fit(case: Case, **compiling: Any) -> float:
    fit, recipe = case.untrained(0, **compiling).fit, {"epochs": EPOCHS[case.name]}
    return _seconds(partial(fit, *case.data.train, **recipe, batch_size=BATCH_SIZE, verbose=0))


def _seconds(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


main.add_command(quality)
main.add_command(speed)

if __name__ == "__main__":
    main()
