"""The three searches at equal m and ε: medians over seeds."""

from functools import partial
from typing import Any

import click
import pandas as pd

import diverse_tf as dv
from diverse_tf.tasks import Classification
from experiments import results
from experiments.benchmarks import command
from experiments.networks import tables
from experiments.networks.experiment import Experiment, hardware

_COLUMNS = [
    "candidates",
    "members",
    *Classification(2).metrics,
    "holding_on_test",
    "search_seconds",
]
# The paper's search runs at each, and the one with the most ambiguity on validation rows counts.
_SETTINGS = [{"latent_dim": d, "sigma0": s} for d in (2, 8) for s in (0.1, "auto")]


@command(__doc__)
@click.argument("network", type=click.Choice(["mnist", "compas"]))
@click.option("--candidates", default=162, show_default=True)
@click.option("--epsilon", default=0.01, show_default=True)
@click.option("--seeds", default=3, show_default=True)
def main(network: str, epsilon: float, **options: int) -> None:
    table = compare(network, epsilon, **options)
    click.echo(table.to_string(index=False, float_format="{:.4g}".format))
    table = table.assign(epsilon=epsilon, hardware=hardware())
    results.write_table(results.folder("searches", f"{network}.csv"), table)


def compare(network: str, epsilon: float, *, candidates: int, seeds: int) -> pd.DataFrame:
    if network == "compas":
        data = tables.load_table(network, (0.6, 0.2))
        model = tables.train_until_best(data, 0)
    else:
        experiment = Experiment(network)
        data, model = experiment.data, experiment.reference
    audit = partial(dv.audit, model, val=data.val, test=data.test, epsilon=epsilon)
    audit = partial(audit, candidates=candidates, rank_features=False)

    def on_validation(result: dv.Audit) -> float:
        return result.on_validation().metrics()["ambiguity"] or 0

    lines: list[dict[str, Any]] = []
    for seed in range(seeds):
        papers = [audit(data.train, seed=seed, **setting) for setting in _SETTINGS]
        ours = [audit(data.train, seed=seed, method=method) for method in ("rays", "aimed")]
        lines += [result.summary for result in (max(papers, key=on_validation), *ours)]
    table = pd.DataFrame(lines).astype(dict.fromkeys(_COLUMNS, float))
    table = table.groupby("method", sort=False)[_COLUMNS].median().assign(seeds=seeds)
    return table.reset_index()


if __name__ == "__main__":
    main()
