"""Count how often an update is called beyond retraining: where it is ordinary, and where not.

The new model has 3,000 training rows. An ordinary previous model has another seed and older rows:
in turn a tenth of them are others, or it lacks the newest fifth. The other previous models are made
in the same way, but without one column. "one_table" is LightGBM, judged on its own training rows.
"""

import time
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import click
import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.metrics import log_loss, mean_squared_error

import diverse_tf as dv
from diverse_tf.analysis.versions import Version
from diverse_tf.runs.update import measured_update, reference_version
from experiments import results
from experiments.benchmarks import command
from experiments.benchmarks.new_rows import adult_rows, fitted
from experiments.networks.tables import read_table

_LEARNERS = ("logistic", "lightgbm", "forest", "keras", "regression", "one_table")
_TRAIN_ROWS = 3000
# Each table is another draw of the training rows, with a new model and its forecast.
# The rule was developed on tables 0 to 3.
_TABLES = range(4, 8)
_TRIALS = 10  # previous models of each kind, for each of those
_ORDINARY = "nothing"
_COUNTED = ["beyond_overall", "beyond_retraining", "undecided"]


class Bench(NamedTuple):
    """Holds a learner and its data. The `pool` has the rows that are not held out."""

    learner: str
    pool: pd.DataFrame
    val: pd.DataFrame
    test: pd.DataFrame
    groups: dict[str, Any]

    @classmethod
    def of(cls, learner: str) -> "Bench":
        """Return the bench of a learner: on Adult, or for the regression on the wines' quality."""
        if learner == "regression":
            wines = read_table("wine").sample(frac=1, random_state=0).reset_index(drop=True)
            rows = wines.rename(columns={"quality": "y"}).assign(id=wines.index)
            test, val, pool = rows[:1100], rows[1100:1500], rows[1500:]
            return cls(
                learner, pool, val, test, {"strength": pd.qcut(test["alcohol"], 4).astype(str)}
            )
        rows = adult_rows(as_numbers=learner == "keras")
        groups = dict(adult_rows(as_numbers=False)[:6000][["sex", "race"]])
        return cls(learner, rows[7000:], rows[6000:7000], rows[:6000], groups)

    def fitted(self, train: pd.DataFrame, seed: int) -> Any:
        if self.learner != "regression":
            return fitted("lightgbm" if self.learner == "one_table" else self.learner, train, seed)
        return LGBMRegressor(random_state=seed, verbose=-1, n_jobs=1).fit(_x(train), train["y"])

    def version(self, train: pd.DataFrame, seed: int, lacking: str) -> Version:
        """Fit a previous model without the `lacking` column, and run it on the test rows."""
        # A network has a column for each category.
        dropped = [column for column in train if column.startswith(lacking)]
        model = self.fitted(train.drop(columns=dropped), seed)
        x = _x(self.test).drop(columns=dropped)
        if self.learner == "regression":
            return Version(None, model.predict(x))
        if self.learner == "keras":
            return Version((np.ravel(model(x.to_numpy())) > 0.5).astype(int), None)
        return Version(model.predict(x), None)


def _x(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.drop(columns=["y", "id"])


def leading_column(is_regression: bool) -> str:
    """Return the column without which LightGBM's validation loss rises most."""
    bench = Bench.of("regression" if is_regression else "lightgbm")
    rows = pd.concat([bench.pool[:_TRAIN_ROWS], bench.val])
    x = _x(rows).apply(
        lambda cells: cells if cells.dtype.kind in "biuf" else cells.astype("category")
    )

    def loss_without(column: str) -> float:
        kept = x.drop(columns=column)
        model = (LGBMRegressor if is_regression else LGBMClassifier)(verbose=-1, n_jobs=1)
        model.fit(kept[:_TRAIN_ROWS], rows["y"][:_TRAIN_ROWS])
        if is_regression:
            return mean_squared_error(bench.val["y"], model.predict(kept[_TRAIN_ROWS:]))
        return log_loss(bench.val["y"], model.predict_proba(kept[_TRAIN_ROWS:]))

    return max(x, key=loss_without)


def _trials(bench: Bench, table: int, leading: str) -> Iterator[dict[str, Any]]:
    """Yield a line for each previous model that is set against one new model."""
    pool = bench.pool.sample(frac=1, random_state=100 + table)
    train, unseen = pool[:_TRAIN_ROWS], pool[_TRAIN_ROWS:]
    held_out: tuple[pd.DataFrame, ...] = (bench.val, bench.test)
    if bench.learner == "one_table":
        held_out = ()
        bench = bench._replace(test=train, groups=dict(train[[*bench.groups]]))
    # This is the forecast of a review with `previous`, which is made once for all the trials.
    forecast = dv.forecast(
        bench.fitted(train, 0),
        train,
        *held_out,
        target="y",
        ids="id",
        groups=bench.groups,
        new_rows=0.1,
    )._run.by_row
    new = reference_version(forecast.rashomon_set)
    for number, lacking in enumerate([_ORDINARY] * _TRIALS + [leading] * _TRIALS):
        seed = 1 + 2 * _TRIALS * table + number
        older = train.sample(frac=0.8, random_state=seed)
        if number % 2:
            others = unseen.sample(_TRAIN_ROWS // 10, random_state=seed)
            older = pd.concat([train.sample(frac=0.9, random_state=seed), others])
        old = bench.version(older, seed, lacking)
        facts = measured_update(forecast, {"old": old, "new": new}, forecast).facts
        figures = ("changed", "expected_from_retraining", "retraining_bound")
        yield {
            "learner": bench.learner,
            "lacking": lacking,
            "table": table,
            "retrainings": facts["retraining"]["runs"],
            **{name: facts[name] for name in figures},
            "beyond_overall": bool(facts["beyond_overall"]),
            "beyond_retraining": bool(facts["beyond_retraining"]),
            "undecided": facts["beyond_retraining"] is None,
        }


@command(__doc__)
@click.argument("learners", nargs=-1, type=click.Choice(_LEARNERS))
def main(learners: tuple[str, ...]) -> None:
    warnings.simplefilter("ignore", dv.DiverseWarning)
    path = results.folder("forecast", "beyond_retraining.csv")
    for learner in learners or _LEARNERS:
        began = time.process_time()
        bench = Bench.of(learner)
        leading = leading_column(learner == "regression")
        trials = pd.DataFrame(line for table in _TABLES for line in _trials(bench, table, leading))
        by_kind = trials.drop(columns="table").groupby(["learner", "lacking"], sort=False)
        summary = by_kind.mean().assign(**by_kind[_COUNTED].sum())
        click.echo(f"{summary.round(4).to_string()}\n{time.process_time() - began:.0f} s of CPU")
        # The file keeps the lines of the other learners.
        others = [pd.read_csv(path).query("learner != @learner")] if path.exists() else []
        results.write_table(path, pd.concat([*others, trials]))


if __name__ == "__main__":
    main()
