"""Changes that survive retraining, beside the nearest change and DiCE."""

import time
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from typing import Any

import click
import numpy as np
import pandas as pd

import diverse_tf as dv
from diverse_tf.reasons.cells import taken
from diverse_tf.workflows.results.score import read_parts
from experiments import results
from experiments.benchmarks import command
from experiments.data import Data
from experiments.networks.experiment import hardware
from experiments.networks.tables import table_mlp
from experiments.table_models import Frames

# The class that is a refusal, the epochs, and the columns that may change.
_CASES = {
    "german": (
        1,
        20,
        ["duration", "credit_amount", "installment_rate", "savings", "checking_status"],
    ),
    "adult": (0, 5, ["education_num", "hours_per_week", "capital_gain", "occupation"]),
    "wine": (0, 30, ["alcohol", "volatile acidity", "residual sugar", "sulphates", "pH"]),
}
_UNSEEN = 40


@command(__doc__)
@click.argument("library", type=click.Choice(["keras", "lightgbm"]))
@click.argument("names", nargs=-1, type=click.Choice(list(_CASES)))
@click.option("--rows", default=100, show_default=True)
@click.option("--dice", "dice_rows", default=20, show_default=True, help="The rows for DiCE.")
def main(library: str, names: tuple[str, ...], rows: int, dice_rows: int) -> None:
    for name in names or _CASES:
        frames, (refusal, _, free) = Frames.of(name), _CASES[name]
        study, chances = _study(library, name, frames)
        result, unseen = study.forecast(retrainings=32), study.forecast(retrainings=_UNSEEN, seed=1)
        declined = frames.test[result.samples["reference_class"].to_numpy() == refusal][:rows]
        declined, lines = declined[frames.columns].reset_index(drop=True), []
        ways = {"dv": _ours(result, declined, free, refusal, True)}
        ways["the nearest"] = _ours(result, declined, free, refusal, False)
        ways |= {"DiCE": _dice(frames, chances, declined, free)} if dice_rows else {}
        for method, change in ways.items():
            count, began = (
                min(len(declined), dice_rows if method == "DiCE" else rows),
                time.perf_counter(),
            )
            found = {row: values for row in range(count) if (values := change(row))}
            seconds, before = (time.perf_counter() - began) / count, declined.loc[[*found]]
            after = pd.DataFrame([{**before.loc[row], **found[row]} for row in found], before.index)
            scored = unseen.score(after.astype(before.dtypes, errors="ignore"))
            holds = np.where(scored["reference_class"] != refusal, 1 - scored["disagreement"], 0)
            line = {
                "method": method,
                "rows": count,
                "row": [*found],
                "holds": holds,
                "seconds": seconds,
            }
            lines.append(pd.DataFrame(line | _distances(before[free], after[free], frames.train)))
        _save(f"changes_{library}_{name}", _summary(pd.concat(lines)))


def _study(library: str, name: str, frames: Frames) -> tuple[dv.Study, Callable[[Any], np.ndarray]]:
    """With the model's probability of class 1."""
    pipeline = frames.fitted("linear" if library == "keras" else library)
    if library != "keras":
        return dv.Study(pipeline, **frames.arguments), lambda x: pipeline.predict_proba(x)[:, 1]
    encode = pipeline[0]
    train = encode.transform(frames.train).astype("float32"), frames.train["y"].to_numpy()
    model = table_mlp(Data(train, train, train), 0)
    model.compile("adam", "binary_crossentropy", steps_per_execution=64)
    model.fit(*train, epochs=_CASES[name][1], verbose=0)
    study = dv.Study(model, **frames.arguments, preprocess=encode)
    return study, lambda x: np.ravel(model(encode.transform(x)))


def _ours(
    result: dv.Audit, rows: pd.DataFrame, free: list[str], refusal: int, holding: bool
) -> Any:
    explainer = result._explainer
    [(x, _)] = read_parts(result._run, result._all_models, [rows], None, explainer.preprocess)
    cells, limits = explainer.of_new_rows(x, rows), explainer.changeables(free)
    return lambda row: (explainer.change(taken(cells, [row]), refusal, limits, holding) or {}).get(
        "values"
    )


def _dice(frames: Frames, chances: Any, rows: pd.DataFrame, free: list[str]) -> Any:
    """Its default method for a model that it can only call, which samples at random."""
    import dice_ml
    from raiutils.exceptions import UserConfigValidationException

    numbers = [*rows.select_dtypes("number")]
    as_objects = dict.fromkeys(rows.columns.difference(numbers), object)

    class Called:
        def predict_proba(self, x: pd.DataFrame) -> np.ndarray:
            own = chances(x.astype(as_objects | dict.fromkeys(numbers, float)))
            return np.column_stack([1 - own, own])

    train = frames.train[[*frames.columns, "y"]].astype(as_objects)
    data = dice_ml.Data(dataframe=train, continuous_features=numbers, outcome_name="y")
    dice = dice_ml.Dice(data, dice_ml.Model(Called(), backend="sklearn"), method="random")

    def change(row: int) -> dict[str, Any]:
        try:
            with (
                redirect_stdout(StringIO()),
                redirect_stderr(StringIO()),
                warnings.catch_warnings(action="ignore"),
            ):
                found = dice.generate_counterfactuals(
                    rows[row : row + 1].astype(as_objects), 1, features_to_vary=free, random_seed=0
                )
        except UserConfigValidationException:
            return {}
        [own] = found.cf_examples_list
        best = own.final_cfs_df if own.final_cfs_df_sparse is None else own.final_cfs_df_sparse
        return {k: float(v) if k in numbers else v for k, v in best[free].iloc[0].items()}

    return change


def _distances(before: pd.DataFrame, after: pd.DataFrame, train: pd.DataFrame) -> dict[str, Any]:
    steps = (before != after).astype(float)
    for name in before.select_dtypes("number"):
        steps[name] = (after[name] - before[name]).abs() / train[name].std()
    return {
        "distance": steps.sum(axis=1).to_numpy(),
        "columns": (steps > 1e-6).sum(axis=1).to_numpy(),
    }


def _summary(lines: pd.DataFrame) -> pd.DataFrame:
    """Against the nearest change, on the rows where both have one."""
    nearest = lines[lines["method"] == "the nearest"].set_index("row")["distance"]

    def of(own: pd.DataFrame) -> pd.Series:
        both = own.set_index("row").join(nearest.rename("nearest"), how="inner")
        figures = {
            "rows": (rows := own["rows"].iloc[0]),
            "found": len(both) / (nearest.index < rows).sum(),
        }
        figures |= {"times_the_nearest": both["distance"].mean() / both["nearest"].mean()}
        return pd.Series(figures | own[["holds", "columns", "seconds"]].mean().to_dict())

    return lines.groupby("method", sort=False).apply(of, include_groups=False).reset_index()


def _save(file: str, table: pd.DataFrame) -> None:
    click.echo(f"{file}\n{table.round(3).to_string(index=False)}")
    results.write_table(results.folder("reasons", f"{file}.csv"), table.assign(hardware=hardware()))


if __name__ == "__main__":
    main()
