"""Forecasts for ten ordinary recipes, from memory and from a file, against 16 real retrainings."""

import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import keras
import numpy as np
import pandas as pd

import diverse_tf as dv
from diverse_tf.data.files.storage import read_arrays, write_arrays
from diverse_tf.retraining.chances import BANDS
from experiments import results
from experiments.benchmarks import command
from experiments.recipe_zoo import RECIPES, Recipe
from experiments.retrainings import decisions

_RETRAININGS = 16
_FIRST_SEED = 100  # clear of the model's and of a forecast's


@command(__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(RECIPES)))
@click.option("--seed", default=0, show_default=True, help="That of the models.")
@click.option("--refit/--no-refit", default=True, show_default=True)
def main(names: tuple[str, ...], seed: int, refit: bool) -> None:
    warnings.simplefilter("ignore", dv.DiverseWarning)
    lines, rows = [], []
    for name in names or RECIPES:
        recipe = RECIPES[name]
        model = recipe.refit((data := recipe.data).train, data.val, seed)
        changed = (_truth(name, recipe) != decisions(model(data.test[0]))).mean(axis=0)
        for way, given, options in _ways(recipe, model, refit):
            line = {"recipe": name, "way": way, "true_churn": changed.mean()}
            try:
                result = dv.forecast(given, data.train, data.val, data.test, **options)
            except dv.DiverseError as error:
                click.echo(f"{name}, {way}: {error}")
            else:
                facts, churn = result.summary["forecast"], result.summary["expected_churn"]
                line |= {"churn": churn, "error": churn / changed.mean() - 1, "runs": facts["runs"]}
                line |= {"called_another": bool(facts["unlike"])}
                chances = result.samples["flip_probability"]
                rows.append(pd.DataFrame({"way": way, "forecast": chances, "changed": changed}))
            lines.append(line)
            click.echo(line)
    table, pooled = pd.DataFrame(lines), pd.concat(rows)
    pooled["band"] = pd.cut(pooled["forecast"], BANDS, include_lowest=True).astype(str)
    means = {name: (name, "mean") for name in ("forecast", "changed")}
    bands = pooled.groupby(["way", "band"]).agg(rows=("changed", "size"), **means).reset_index()
    for name, own in {"zoo": table, "bands": bands}.items():
        click.echo(own.round(3).to_string(index=False))
        if refit and not names:
            results.write_table(results.folder("forecast", f"{name}.csv"), own)


def _ways(recipe: Recipe, model: keras.Model, refit: bool) -> Iterator[tuple[str, Any, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.keras"))
        loaded = keras.saving.load_model(path)
    yield "from memory", model, recipe.told()
    yield "from a file", loaded, recipe.told() | recipe.from_a_file
    if refit:  # it reads no record, so a file does as well as memory
        yield "refit", loaded, {"refit": recipe.refit}


def _truth(name: str, recipe: Recipe) -> np.ndarray:
    """The retrainings' test decisions. They are made once, and kept."""
    if not (path := Path("runs", "zoo", f"{name}.npz")).exists():
        data, seeds = recipe.data, range(_FIRST_SEED, _FIRST_SEED + _RETRAININGS)
        made = (recipe.refit(data.train, data.val, seed)(data.test[0]) for seed in seeds)
        write_arrays(path, {"decisions": np.array([*map(decisions, made)])})
    return read_arrays(path)["decisions"]


if __name__ == "__main__":
    main()
