"""`diverse review` from the start of its process to its page, and the page with many rows."""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import click
import keras
import numpy as np
import pandas as pd
import tensorflow as tf

import diverse_tf as dv
from experiments import results
from experiments.benchmarks import command
from experiments.networks import tables
from experiments.networks.experiment import hardware

_GROUPS = ["sex", "race"]
_EPOCHS = 8
_BATCH = 64
_REPEATS = 3


@click.group(help=__doc__)
def main() -> None:
    pass


@command("The whole command, by sex and race, with no option but the data and the recipe.")
@click.option("--repeats", default=_REPEATS, show_default=True)
@click.option("--keep", type=click.Path(path_type=Path), help="A folder for the models and runs.")
def whole(repeats: int, keep: Path | None) -> None:
    lines = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("compas", "adult"):
            (folder := (keep or Path(scratch)) / name).mkdir(parents=True, exist_ok=True)
            flags = written(name, folder)
            for _ in range(repeats):
                shutil.rmtree(folder / "model-review", ignore_errors=True)
                began = time.perf_counter()
                called = [sys.executable, "-m", "diverse_tf", "review", "model.keras", *flags]
                subprocess.run(called, cwd=folder, check=True)
                seconds, summary = (
                    time.perf_counter() - began,
                    dv.load(folder / "model-review").summary,
                )
                steps = " ".join(summary["review"]["steps"])
                lines.append({"data": name, "seconds": seconds, "steps": steps, **summary["rows"]})
    _saved("whole", lines)


@command("The size of the page for made-up predictions, and the time that Chromium takes for it.")
@click.option("--rows", default=100_000, show_default=True)
def page(rows: int) -> None:
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        _compared(rows).report(path := Path(folder, "report.html"))
        browser, lines = playwright.chromium.launch(executable_path=shutil.which("chromium")), []
        for _ in range(_REPEATS):
            tab, began = browser.new_page(), time.perf_counter()
            tab.goto(path.as_uri())
            tab.locator(".case").first.click()
            opened = time.perf_counter()
            tab.fill("#find", f"C-{rows - 1:07}")
            tab.wait_for_selector("#found:not(:empty)")
            line = {"rows": rows, "megabytes": path.stat().st_size / 1e6, "to_open": opened - began}
            lines.append(line | {"to_look_up": time.perf_counter() - opened})
    _saved("page", lines)


def written(name: str, folder: Path) -> list[str]:
    """A model that encodes the table's own columns, and the table. It returns their flags."""
    source, table = tables.TABLES[name], tables.read_table(name)
    y = source.is_positive(table[source.target]).to_numpy(int)
    x = table.drop(columns=[source.target, *source.left_out])
    places = np.arange(len(table)) / len(table)
    split = np.where(places < 0.6, "train", np.where(places < 0.75, "val", "test"))
    columns = {str(k): np.array(v[split == "train"].tolist())[:, None] for k, v in x.items()}
    columns = {
        k: v.astype(object if v.dtype.kind == "U" else "float32") for k, v in columns.items()
    }
    keras.utils.set_random_seed(0)
    model = _model(columns)
    rows = tf.data.Dataset.from_tensor_slices((columns, y[split == "train"]))
    model.fit(rows.shuffle(len(y)).batch(_BATCH), epochs=_EPOCHS, shuffle=False, verbose=0)
    model.save(folder / "model.keras")
    kept = table[[*dict.fromkeys([*x, *_GROUPS, source.target])]]
    kept.assign(id=table.index, part=split).to_csv(folder / "data.csv", index=False)
    roles = {"split": "part", "target": source.target, "id": "id", "group": ",".join(_GROUPS)}
    roles |= {"epochs": str(_EPOCHS), "batch-size": str(_BATCH)}
    return ["data.csv", *(f"--{flag}={value}" for flag, value in roles.items())]


def _model(columns: dict[str, np.ndarray]) -> keras.Model:
    inputs, encoded = {}, []
    for name, values in columns.items():
        is_text = values.dtype == object
        inputs[name] = keras.Input((1,), name=name, dtype="string" if is_text else "float32")
        if is_text:
            layer = keras.layers.StringLookup(
                vocabulary=sorted({*values.flat}), output_mode="one_hot"
            )
        else:
            layer = keras.layers.Normalization(mean=values.mean(), variance=values.var())
        encoded.append(keras.ops.cast(layer(inputs[name]), "float32"))
    hidden = keras.layers.Concatenate()(encoded)
    for units, activation in ((64, "relu"), (32, "relu"), (1, "sigmoid")):
        hidden = keras.layers.Dense(units, activation)(hidden)
    model = keras.Model(inputs, hidden)
    model.compile("adam", "binary_crossentropy")
    return model


def _compared(rows: int) -> dv.Audit:
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, rows)
    models = {f"m{k}": 1 / (1 + np.exp(rng.normal(0, 0.3, rows) - logits)) for k in range(10)}
    ids = [f"C-{row:07}" for row in range(rows)]
    groups = {"sex": rng.choice(["female", "male"], rows), "region": rng.choice([*"ABCDEF"], rows)}
    labels = (logits + rng.logistic(size=rows) > 0).astype(int)
    return dv.compare(models, test=(None, labels), ids=ids, groups=groups)


def _saved(name: str, lines: list[dict[str, Any]]) -> None:
    table = pd.DataFrame(lines).assign(hardware=hardware())
    results.write_table(results.folder("review") / f"{name}.csv", table)
    click.echo(table.round(2).to_string(index=False))


for own in (whole, page):
    main.add_command(own)

if __name__ == "__main__":
    main()
