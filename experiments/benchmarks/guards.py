"""What guards cost on MNIST, and whether members keep them once exported to plain Keras."""

from functools import partial
from typing import Any

import click
import keras
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import diverse_tf as dv
from diverse_tf.data.splits import evenly_spaced
from experiments import results
from experiments.benchmarks import command
from experiments.data import Data
from experiments.networks import tables
from experiments.networks.experiment import Experiment, hardware

_METHODS = ("diverse", "rays", "aimed")
_PAST_THE_BEST_EPOCH = 100


@click.group(help=__doc__)
def main() -> None:
    pass


@command("The MNIST search with guards and without, in turns.")
@click.option("--rounds", default=3, show_default=True)
def speed(rounds: int) -> None:
    model, data = _trained("mnist")
    audit = partial(dv.audit, model, data.train, data.val, (data.test[0][:100], None))
    for method in _METHODS:
        search = partial(audit, method=method, sigma0=0.2, candidates=160)
        seconds = [
            [search(guards=guards).summary["search_seconds"] for guards in (None, "auto")]
            for _ in range(rounds)
        ]
        plain, guarded = np.min(seconds, axis=0)
        click.echo(
            f"{method}: {plain:.1f} s, and {guarded:.1f} s with guards: {guarded / plain:.2f} times"
        )


@command("Each search under guards, with its members run in plain Keras.")
@click.argument("names", nargs=-1)
@click.option("--exported", default=162, show_default=True, help="Members of each set to run.")
def sets(names: tuple[str, ...], exported: int) -> None:
    lines = []
    for name in names or ("compas", "bank", "adult", "german", "mnist"):
        model, data = _trained(name)
        audit = partial(dv.audit, model, data.train, data.val, data.test, rank_features=False)
        for method in _METHODS:
            plain, guarded = (
                audit(method=method, candidates=162, guards=guards) for guards in (None, "auto")
            )
            chosen = evenly_spaced(guarded.summary["members"], exported)
            passing = [_passes(guarded.export(k), guarded.summary["guards"], data) for k in chosen]
            line = {
                "data": name,
                "method": method,
                **_figures(plain, ""),
                **_figures(guarded, "guarded_"),
            }
            line["accuracy"] = plain.summary["reference_accuracy"]["val"]
            lines.append(line | {"exported": len(passing), "passing": sum(passing)})
            click.echo(lines[-1])
    table = pd.DataFrame(lines).assign(hardware=hardware())
    results.write_table(results.folder("searches", "guards.csv"), table)


def _trained(name: str) -> tuple[keras.Model, Data]:
    if name == "mnist":
        return (experiment := Experiment(name)).reference, experiment.data
    data = tables.load_table(name)
    if name != "german":
        return tables.train_until_best(data, 0), data
    model = tables.table_mlp(data, 0)
    model.fit(*data.train, epochs=_PAST_THE_BEST_EPOCH, verbose=0)
    return model, data


def _figures(result: dv.Audit, prefix: str) -> dict[str, Any]:
    summary = result.summary
    figures = {name: summary[name] for name in ("members", "ambiguity")}
    figures["lowest_accuracy"] = (summary["val_accuracy_range"] or [None])[0]
    return {prefix + name: value for name, value in figures.items()}


def _passes(member: keras.Model, guards: list[dict[str, Any]], data: Data) -> bool:
    x, y = data.val
    scores = np.asarray(member(x))
    decisions = scores[:, 0] > 0.5 if scores.shape[1] == 1 else scores.argmax(axis=1)
    figures = {"accuracy": np.mean(decisions == y), "selection_rate": decisions.mean()}
    if scores.shape[1] == 1:
        figures["auc"] = roc_auc_score(y, scores[:, 0])
    return all(g["lowest"] - 1e-9 <= figures[g["figure"]] <= g["highest"] + 1e-9 for g in guards)


main.add_command(speed)
main.add_command(sets)

if __name__ == "__main__":
    main()
