"""Hold the churn that is extrapolated to four times the rows against the real one, on Adult.

The truth is that of a table four times as large, in which a tenth of the rows are really replaced.
"""

import warnings

import click
import numpy as np
import pandas as pd

import diverse_tf as dv
from experiments import results
from experiments.benchmarks import command
from experiments.benchmarks.new_rows import adult_rows, decisions_of, fitted

_LEARNERS = ("logistic", "lightgbm", "forest")
_ROWS = 1500
_MULTIPLE = 4
_VAL_ROWS = 500
_TEST_ROWS = 2000
_UNSEEN_ROWS = 6000
_TABLES = range(5, 10)  # the method was settled on other draws of the rows, 0 to 4 among them
_TRUE_RETRAININGS = 8


def true_churn(learner: str, rows: pd.DataFrame, pool: pd.DataFrame, unseen: pd.DataFrame) -> float:
    """Return the mean churn on `unseen`, if rows of the `pool` replace a tenth of the `rows`."""
    before = decisions_of(fitted(learner, rows, 0), unseen)
    new = len(rows) // 10
    changed = []
    for seed in range(1, 1 + _TRUE_RETRAININGS):
        kept = rows.sample(len(rows) - new, random_state=seed)
        renewed = pd.concat([kept, pool.sample(new, random_state=seed)])
        changed.append(decisions_of(fitted(learner, renewed, seed), unseen) != before)
    return float(np.mean(changed))


def measured(learner: str, table: int) -> list[dict[str, object]]:
    """Return the extrapolation and the truth, from three splits and from one table."""
    adult = adult_rows(as_numbers=False)
    unseen, val = adult[:_UNSEEN_ROWS], adult[_UNSEEN_ROWS : _UNSEEN_ROWS + _VAL_ROWS]
    others = adult[_UNSEEN_ROWS + _VAL_ROWS :].sample(frac=1, random_state=table)
    more_rows = _MULTIPLE * _ROWS
    truth = true_churn(learner, others[:more_rows], others[more_rows:], unseen)
    train = others[:_ROWS]
    model = fitted(learner, train, 0)
    lines = []
    for given, splits in {"three splits": (val, unseen[:_TEST_ROWS]), "one table": ()}.items():
        summary = dv.forecast(
            model, train, *splits, target="y", ids="id", learning_curve=True, progress=False
        ).summary
        point = summary["learning_curve"]["extrapolated"][-1]
        lines.append(
            {
                "given": given,
                "learner": learner,
                "churn_now": summary["expected_churn"],
                "extrapolated": point["value"],
                "truth": truth,
                "in_range": point["low"] <= truth <= point["high"],
                "hardly_falls": summary["learning_curve"]["hardly_falls"],
            }
        )
    return lines


@command(__doc__)
def main() -> None:
    warnings.simplefilter("ignore", dv.DiverseWarning)
    table = pd.DataFrame(
        line for learner in _LEARNERS for number in _TABLES for line in measured(learner, number)
    )
    table["error"] = table["extrapolated"] / table["truth"] - 1
    by_case = table.groupby(["given", "learner"], sort=False)
    means = by_case[["churn_now", "extrapolated", "truth"]].mean()
    means["error"] = means["extrapolated"] / means["truth"] - 1
    means["worst_table"] = by_case["error"].agg(lambda errors: max(errors, key=abs))
    means = means.join(by_case[["in_range", "hardly_falls"]].sum()).reset_index()
    click.echo(means.round(4).to_string(index=False))
    results.write_table(results.folder("forecast", "learning_curve.csv"), means)


if __name__ == "__main__":
    main()
