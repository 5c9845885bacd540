"""The churn between two builds of a network's ensemble, and of the model distilled from it."""

import time
from collections.abc import Callable
from itertools import combinations
from typing import Any

import click
import numpy as np
import pandas as pd

import diverse_tf as dv
from experiments import results
from experiments.benchmarks import command
from experiments.benchmarks.updates import Bench
from experiments.networks.experiment import hardware

_TABLES = ("bank", "wine", "compas", "adult")
_SEEDS = 3
_FORMS = {"ensemble": False, "distilled": True}


@command("The churn between builds: as reported, and among the models of the three seeds.")
@click.argument("names", nargs=-1, type=click.Choice(_TABLES))
def main(names: tuple[str, ...]) -> None:
    for name in names or _TABLES:
        bench, lines = Bench.of_a_network(name), []
        decided: dict[str, list[np.ndarray]] = {form: [] for form in _FORMS}
        for seed in range(_SEEDS):
            model, fit_seconds = _timed(bench.fit, seed, False)
            plain = np.mean((bench.scores(model) > 0.5) == bench.labels)
            for form, distil in _FORMS.items():
                options = {"goal": "stability", "distil": distil, "seed": seed}
                better, seconds = _timed(dv.improve, model, **bench.arguments, **options)
                tried, reported = better.trade_off.iloc[-1], _on_test(better, "stability")
                if better.found:
                    decided[form].append(bench.scores(better.model) > 0.5)
                line = {"form": form, "seed": seed, "found": better.found, "runs": tried["runs"]}
                line |= {"plain_churn": reported["before"], "churn": tried["test_stability"]}
                line |= {end: tried[f"test_stability_{end}"] for end in ("low", "high")}
                line |= {"plain_accuracy": plain, "accuracy": tried["test_accuracy"]}
                lines.append(line | {"fits": seconds / fit_seconds})
        table = pd.DataFrame(lines)
        apart = {
            form: [np.mean(a != b) for a, b in combinations(own, 2)]
            for form, own in decided.items()
        }
        table["among_seeds"] = table["form"].map({k: pd.Series(v).mean() for k, v in apart.items()})
        _save("stability_keras", name, table, "form")


def _on_test(better: dv.Improvement, figure: str) -> pd.Series:
    table = better.table
    return table[(table["split"] == "test") & (table["figure"] == figure)].iloc[0]


def _timed(call: Callable[..., Any], *args: Any, **options: Any) -> tuple[Any, float]:
    began = time.perf_counter()
    return call(*args, **options), time.perf_counter() - began


def _save(file: str, name: str, table: pd.DataFrame, by: str) -> None:
    """Beside those of the other data sets."""
    means = table.drop(columns="seed").groupby(by, sort=False).mean()
    click.echo(f"{name}\n{means.round(4).to_string()}")
    table, path = (
        table.assign(data=name, hardware=hardware()),
        results.folder("improve", f"{file}.csv"),
    )
    others = [pd.read_csv(path).query("data != @name")] if path.exists() else []
    results.write_table(path, pd.concat([*others, table]))


if __name__ == "__main__":
    main()
