"""What `search_rows`, `precision` and `covariance` save, and cost in diversity: medians."""

from collections.abc import Mapping
from typing import Any

import click
import pandas as pd

import diverse_tf as dv
from diverse_tf.search.cma_es import COVARIANCES
from experiments.benchmarks import command
from experiments.data import Data
from experiments.networks.experiment import Experiment
from experiments.scales import BASE

_COLUMNS = ["members", "ambiguity", "discrepancy", "search_seconds"]


def compare(
    experiment: Experiment, data: Data, ways: Mapping[str, dict[str, Any]], seeds: int, **same: Any
) -> str:
    """Each way's time and ambiguity also as a share of the first's."""
    model, sites = experiment.reference, experiment.network.sites
    lines = [
        dv.audit(model, **vars(data), sites=sites, seed=seed, **same, **way).summary | {"way": name}
        for seed in range(seeds)
        for name, way in ways.items()
    ]
    table = pd.DataFrame(lines).astype(dict.fromkeys(_COLUMNS, float))
    table = table.groupby("way", sort=False)[_COLUMNS].median()
    for column in ("search_seconds", "ambiguity"):
        table[f"{column}_share"] = table[column] / table[column].iloc[0]
    title = f"{experiment.network.title}, rows {data.rows()}, {same}, seeds: {seeds}"
    return f"{title}\n{table.to_string(float_format='{:.4g}'.format)}"


@command(__doc__)
@click.argument("study", type=click.Choice(["rows", "covariance"]))
@click.option("--seeds", default=1, show_default=True)
def main(study: str, seeds: int) -> None:
    ways: dict[str, dict[str, Any]]
    if study == "rows":
        experiment = Experiment("cifar10")
        ways = {
            "all rows": {},
            "search_rows=250": {"search_rows": 250},
            "bfloat16": {"precision": "bfloat16"},
        }
        data = experiment.data.sample(2500, 256, 512)
        click.echo(compare(experiment, data, ways, seeds, **BASE, candidates=24))
    else:
        experiment = Experiment("mnist")
        ways = {name: {"covariance": name} for name in COVARIANCES}
        same = {"latent_dim": 256, "candidates": 2000, "search_rows": 5000}
        click.echo(compare(experiment, experiment.data, ways, seeds, **same))


if __name__ == "__main__":
    main()
