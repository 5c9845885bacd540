"""How many of a review's members the test rows show to be less accurate, by its guards."""

import warnings
from typing import Any

import click
import pandas as pd

import diverse_tf as dv
from diverse_tf.analysis.reference_metrics import less_accurate
from experiments import results
from experiments.benchmarks import command
from experiments.networks.tables import RECIPE, load_table, train_until_best


def figures(result: dv.Audit) -> dict[str, Any]:
    found, summary = result.rashomon_set, result.summary
    accuracy = found.candidates["test_accuracy"].iloc[found.members].mean()
    return {
        "members": len(found),
        "retrainings": len(found.retrainings),
        "less_accurate": less_accurate(found) / len(found),
        "fall_in_points": 100 * (summary["reference_accuracy"]["test"] - accuracy),
        **{name: summary[name] for name in ("ambiguity", "discrepancy", "expected_churn")},
    }


@command(__doc__)
@click.option("--seeds", default=3, show_default=True)
def main(seeds: int) -> None:
    warnings.simplefilter("ignore", dv.DiverseWarning)
    lines = []
    for name in ("adult", "bank", "compas", "wine"):
        data = load_table(name)
        for seed in range(seeds):
            model = train_until_best(data, seed)
            for guards in ("auto", "strict"):
                result = dv.review(
                    model, **vars(data), **RECIPE, guards=guards, rank_features=False
                )
                lines.append({"data": name, "guards": guards, "seed": seed, **figures(result)})
                click.echo(lines[-1])
    table = pd.DataFrame(lines)
    results.write_table(results.folder("review", "guards.csv"), table)
    click.echo(table.drop(columns="seed").groupby(["data", "guards"]).mean().round(3).to_string())


if __name__ == "__main__":
    main()
