"""How often an audit's intervals cover the mean of audits with other seeds and other test rows."""

import warnings
from functools import partial

import click
import numpy as np
import pandas as pd

import diverse_tf as dv
from experiments import results
from experiments.benchmarks import command
from experiments.networks import tables

_METRICS = ("ambiguity", "discrepancy", "vpr", "capacity_bits")


@command(__doc__)
@click.option("--seeds", default=10, show_default=True)
def main(seeds: int) -> None:
    warnings.simplefilter("ignore", dv.DiverseWarning)
    data, lines = tables.load_table("adult"), []
    model, (x, y) = tables.train_until_best(data, 0), data.test
    audit = partial(dv.audit, model, data.train, data.val, candidates=162, rank_features=False)
    for method in ("diverse", "rays", "aimed"):
        summaries = []
        for seed in range(seeds):
            rows = np.random.default_rng(seed).integers(len(y), size=len(y))
            summaries.append(audit((x[rows], y[rows]), method=method, seed=seed).summary)
        found = pd.DataFrame(summaries)
        for metric in _METRICS:
            values, (low, high) = found[metric], np.array([*found[f"{metric}_interval"]]).T
            line = {"method": method, "metric": metric, "lowest": values.min()}
            line |= {"highest": values.max(), "width": np.mean(high - low), "audits": seeds}
            line["covering"] = np.sum((low <= values.mean()) & (values.mean() <= high))
            lines.append(line | {"levelled_off": found["levelled_off"].sum()})
    results.write_table(results.folder("searches", "intervals.csv"), table := pd.DataFrame(lines))
    click.echo(table.round(4).to_string(index=False))


if __name__ == "__main__":
    main()
