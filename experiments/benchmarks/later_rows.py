"""Hold the cross-validated figures of a forecast without validation rows against its test rows."""

import warnings

import click
import numpy as np
import pandas as pd

import diverse_tf as dv
from experiments import results
from experiments.benchmarks import command
from experiments.benchmarks.new_rows import adult_rows, fitted

_ROWS = 1500
_TEST_ROWS = 6000


def measured(learner: str) -> dict[str, float]:
    """Return the accuracy on each split, and the churn on the cross-validated and the test rows."""
    adult = adult_rows(as_numbers=False)
    train = adult[_TEST_ROWS:].sample(_ROWS, random_state=0)
    model = fitted(learner, train, 0)
    result = dv.forecast(
        model, train, test=adult[:_TEST_ROWS], target="y", ids="id", progress=False
    )
    accuracies = result.summary["reference_accuracy"]
    return {f"{split}_accuracy": accuracy for split, accuracy in accuracies.items()} | {
        "val_churn": float(np.mean(result.candidates["val_disagreement"])),
        "test_churn": result.summary["expected_churn"],
        "refits_within_epsilon": result.summary["forecast"]["within_epsilon"],
    }


@command(__doc__)
def main() -> None:
    warnings.simplefilter("ignore", dv.DiverseWarning)
    learners = "logistic", "lightgbm", "forest"
    table = pd.DataFrame([{"learner": learner} | measured(learner) for learner in learners])
    click.echo(table.round(4).to_string(index=False))
    results.write_table(results.folder("forecast", "later_rows.csv"), table)


if __name__ == "__main__":
    main()
