"""Hold the figures from one table against those on unseen rows, and time a whole review."""

import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import click
import numpy as np
import pandas as pd
import skops.io
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

import diverse_tf as dv
from experiments import results
from experiments.benchmarks import command
from experiments.benchmarks.new_rows import adult_rows, decisions_of, fitted

_ROWS = 1500
_UNSEEN_ROWS = 6000
_TABLES = 5
_TRUE_RETRAININGS = 8
_NEW_ROWS = 150
_TURNS = 5
_REVIEW = "review model.skops rows.csv --target y --resample --retrainings 200 --out"


def measured(learner: str, table: int) -> dict[str, float]:
    """Return the churn and the accuracy from one table alone, and the true ones."""
    adult = adult_rows(as_numbers=False)
    unseen = adult[:_UNSEEN_ROWS]
    others = adult[_UNSEEN_ROWS:].sample(frac=1, random_state=table)
    rows, pool = others[:_ROWS], others[_ROWS:]
    model = fitted(learner, rows, 0)
    before = decisions_of(model, unseen)
    changed = []
    for seed in range(1, 1 + _TRUE_RETRAININGS):
        kept = rows.sample(_ROWS - _NEW_ROWS, random_state=seed)
        renewed = pd.concat([kept, pool.sample(_NEW_ROWS, random_state=seed)])
        changed.append(decisions_of(fitted(learner, renewed, seed), unseen) != before)
    summary = dv.forecast(model, rows, target="y", ids="id", progress=False).summary
    return {
        "churn": summary["expected_churn"],
        "true_churn": float(np.mean(changed)),
        "accuracy": summary["reference_accuracy"]["test"],
        "true_accuracy": float(np.mean(before == unseen["y"])),
    }


@click.group(help=__doc__)
def main() -> None:
    warnings.simplefilter("ignore", dv.DiverseWarning)


@command("The churn and the accuracy from 1,500 rows, against the truth.")
def truth() -> None:
    lines = [
        {"learner": learner} | measured(learner, table)
        for learner in ("logistic", "lightgbm", "forest")
        for table in range(_TABLES)
    ]
    means = pd.DataFrame(lines).groupby("learner", sort=False).mean().reset_index()
    click.echo(means.round(4).to_string(index=False))
    results.write_table(results.folder("forecast", "one_table.csv"), means)


@command("A review of a logistic model on 700 rows with 200 refits, against a bare import.")
def speed() -> None:
    x, y = make_classification(700, 10, flip_y=0.2, random_state=0)
    rows = pd.DataFrame(x).add_prefix("x")
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        skops.io.dump(LogisticRegression().fit(rows, y), Path(folder, "model.skops"))
        rows.assign(y=y).to_csv(Path(folder, "rows.csv"), index=False)
        for turn in range(_TURNS):
            review = _seconds(["-m", "diverse_tf", *_REVIEW.split(), f"run_{turn}"], folder)
            bare = _seconds(["-c", "import sklearn.linear_model"], folder)
            lines.append({"review": review, "import": bare, "ratio": review / bare})
    click.echo(pd.DataFrame(lines).median().round(2).to_string())


def _seconds(arguments: list[str], folder: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began


for _command in (truth, speed):
    main.add_command(_command)

if __name__ == "__main__":
    main()
