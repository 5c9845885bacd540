"""Hold the forecast of a retraining with new rows against real ones, on Adult.

Each model has 3,000 training rows. The truth replaces a share of them by rows that it has never
seen, and trains again with a new seed.
"""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import diverse_tf as dv
from diverse_tf.data.files.storage import read_json, write_json
from experiments import results
from experiments.benchmarks import command
from experiments.data import Data
from experiments.networks.tables import read_table, table_mlp
from experiments.retrainings import BATCH_SIZE, reshuffled
from experiments.table_models import Frames

_TRAIN_ROWS = 3000
_VAL_ROWS = 1000
_TEST_ROWS = 6000
# Each table is another draw of the training rows. The method was developed on tables 0 and 1.
_TABLES = range(2, 5)
_TABLES_FOR_A_GRID = range(2, 14)  # its churn jumps with the depth that wins, so it needs more
_TRUE_RETRAININGS = 16
_VISITS = 4
_EPOCHS = 10
_TEXT = make_column_selector(dtype_exclude="number")


def _encoded(last: Any, encoder: Any = None) -> Any:
    encoder = encoder or OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_pipeline(
        make_column_transformer((encoder, _TEXT), remainder=StandardScaler()), last
    )


def _lightgbm(seed: int) -> Any:
    return LGBMClassifier(random_state=seed, verbose=-1, n_jobs=1)


def _grid_search(seed: int) -> Any:
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    tree = DecisionTreeClassifier(random_state=seed)
    return GridSearchCV(tree, {"max_depth": [3, 6, None]}, cv=folds)


LEARNERS: dict[str, Callable[[int], Any]] = {
    "logistic": lambda _: _encoded(LogisticRegression(max_iter=1000)),
    "lightgbm": lambda seed: _encoded(_lightgbm(seed)),
    "xgboost": lambda seed: _encoded(XGBClassifier(random_state=seed, n_jobs=1)),
    "forest": lambda seed: _encoded(RandomForestClassifier(random_state=seed)),
    "target_encoder": lambda seed: _encoded(_lightgbm(seed), TargetEncoder()),
    "grid_search": lambda seed: _encoded(_grid_search(seed)),
}


class Case(NamedTuple):
    """Names a learner, what its training rows are like, and the share of them that is new."""

    learner: str
    rows: str
    share: float


CASES = [
    *(Case(name, "plain", share) for name in (*LEARNERS, "keras") for share in (0.1, 0.25)),
    *(
        Case(name, rows, 0.1)
        for rows in ("visits", "oversampled")
        for name in ("logistic", "lightgbm", "forest")
    ),
    *(Case(name, "added", 0.25) for name in ("logistic", "lightgbm")),
]


def adult_rows(as_numbers: bool) -> pd.DataFrame:
    table = read_table("adult").reset_index(drop=True)
    y = (table["income"] == ">50K").astype(int)
    x = table.drop(columns=["income", "fnlwgt", "split"]).fillna("?")
    if as_numbers:
        x = pd.get_dummies(x.drop(columns="native_country"), dtype=float)
        x = ((x - x.mean()) / x.std()).astype("float32")
    return x.assign(y=y, id=table.index)


def _as_trained(people: pd.DataFrame, rows: str, seed: int) -> pd.DataFrame:
    """Return the training rows of these people. Each one's visits are always the same."""
    if rows == "visits":
        visits = people.loc[people.index.repeat(_VISITS)]
        shift = np.tile(np.arange(_VISITS), len(people))
        return visits.assign(
            age=visits["age"] + shift, hours_per_week=visits["hours_per_week"] - shift
        )
    if rows == "oversampled":
        rare = people[people["y"] == 1]
        copies = rare.sample(len(people) - 2 * len(rare), replace=True, random_state=seed)
        # The copies get ids of their own, so the forecast has to find them.
        return pd.concat([people, copies]).assign(id=lambda table: -np.arange(len(table)))
    return people


def fitted(learner: str, train: pd.DataFrame, seed: int) -> Any:
    x, y = train.drop(columns=["y", "id"]), train["y"]
    if learner != "keras":
        return LEARNERS[learner](seed).fit(x, y)
    pair = x.to_numpy(), y.to_numpy()
    model = table_mlp(Data(pair, pair, pair), seed)
    model.compile("adam", "binary_crossentropy", steps_per_execution=64)
    model.fit(reshuffled(pair, BATCH_SIZE), epochs=_EPOCHS, shuffle=False, verbose=0)
    return model


def decisions_of(model: Any, test: pd.DataFrame) -> np.ndarray:
    x = test.drop(columns=["y", "id"])
    return model.predict(x) if hasattr(model, "classes_") else np.ravel(model(x.to_numpy())) > 0.5


def measured(case: Case, table: int) -> dict[str, float]:
    """Return the forecast and the truth for one draw of the training rows. They are kept."""
    path = Path("runs", "new_rows", f"{'_'.join(map(str, case))}_{table}.json")
    if path.exists():
        return read_json(path)
    adult = adult_rows(as_numbers=case.learner == "keras")
    test, val = adult[:_TEST_ROWS], adult[_TEST_ROWS : _TEST_ROWS + _VAL_ROWS]
    others = adult[_TEST_ROWS + _VAL_ROWS :].sample(frac=1, random_state=table)
    count = _TRAIN_ROWS // _VISITS if case.rows == "visits" else _TRAIN_ROWS
    people, unseen = others[:count], others[count:]
    train = _as_trained(people, case.rows, 0)
    model = fitted(case.learner, train, 0)
    before = decisions_of(model, test)
    changed = []
    for seed in range(1, 1 + _TRUE_RETRAININGS):
        new = unseen.sample(round(case.share * count), random_state=seed)
        kept = (
            people if case.rows == "added" else people.sample(count - len(new), random_state=seed)
        )
        retrained = fitted(case.learner, _as_trained(pd.concat([kept, new]), case.rows, seed), seed)
        changed.append(decisions_of(retrained, test) != before)
    new_rows = case.share / (2 + 2 * case.share) if case.rows == "added" else case.share
    result = dv.forecast(model, train, val, test, target="y", ids="id", new_rows=new_rows)
    chances = result.samples["flip_probability"].to_numpy()
    is_likely = chances > 0.5
    line = {
        "forecast": result.summary["expected_churn"],
        "truth": np.mean(changed),
        "likely_rows": is_likely.sum(),
        "likely_forecast": chances[is_likely].sum(),
        "likely_changed": np.mean(changed, axis=0)[is_likely].sum(),
    }
    write_json(path, line := {name: float(value) for name, value in line.items()})
    return line


@click.group(help=__doc__)
def main() -> None:
    warnings.simplefilter("ignore", dv.DiverseWarning)


@command("The forecast against real retrainings with new rows.")
def truth() -> None:
    lines = [
        case._asdict() | measured(case, table)
        for case in CASES
        for table in (_TABLES_FOR_A_GRID if case.learner == "grid_search" else _TABLES)
    ]
    table = pd.DataFrame(lines)
    table["error"] = table["forecast"] / table["truth"] - 1
    by_case = table.groupby([*Case._fields], sort=False)
    means = by_case[["forecast", "truth"]].mean()
    means["error"] = means["forecast"] / means["truth"] - 1
    means["worst_table"] = by_case["error"].agg(lambda errors: max(errors, key=abs))
    means = means.join(by_case[["likely_rows", "likely_forecast", "likely_changed"]].sum())
    click.echo(means.round(3).to_string())
    likely = table[table["rows"] == "plain"].filter(like="likely").sum()
    click.echo(f"Rows forecast above 0.5: {(likely / likely['likely_rows']).round(3).to_dict()}")
    results.write_table(results.folder("forecast", "new_rows.csv"), means.reset_index())


@command("The figures behind the default limits, for ordinary models of four tables.")
def limits() -> None:
    lines = []
    for name in ("bank", "wine", "compas", "adult"):
        frames = Frames.of(name)
        for library in ("logistic", "lightgbm"):
            summary = dv.forecast(frames.fitted(library), **frames.arguments).summary
            figures = {key: summary[key] for key in ("expected_churn", "withdrawn")}
            lines.append({"data": name, "rows": len(frames.train), "library": library} | figures)
    click.echo((table := pd.DataFrame(lines)).round(3).to_string(index=False))
    results.write_table(results.folder("forecast", "limits.csv"), table)


for _command in (truth, limits):
    main.add_command(_command)

if __name__ == "__main__":
    main()
