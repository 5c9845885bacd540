"""Aimed on costly networks, against plain passes of its members and against another version."""

import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path
from typing import Any

import click
import keras
import numpy as np
import pandas as pd
from keras import ops

import diverse_tf as dv
from diverse_tf.models.keras.backends.chosen import backend
from experiments import results
from experiments.benchmarks import command, review
from experiments.benchmarks.memory import in_own_process, peak_gigabytes
from experiments.data import Data
from experiments.networks.experiment import Experiment, hardware
from experiments.retrainings import BATCH_SIZE, EPOCHS, Case
from experiments.scales import BASE

_DEEP = ("pneumoniamnist", "cifar10")
_FIGURES = ("members", "ambiguity", "discrepancy", "holding_on_test")
_BATCHES = (32, 128)
_TIMED_ROWS = 512
_DEEP_CANDIDATES = 32
_WIDE = 16  # the d from which the paper finds no set


@click.group(help=__doc__)
def main() -> None:
    pass


@command("The search and its test rows, in plain passes over the validation and test rows.")
@click.argument("names", nargs=-1, type=click.Choice(["cnn", "mnist", *_DEEP]))
def passes(names: tuple[str, ...]) -> None:
    for name in names or ("cnn", "mnist", *_DEEP):
        _saved(f"passes_{name}", [in_own_process(_in_passes, name)])


def _in_passes(name: str) -> dict[str, Any]:
    options: dict[str, Any] = {"guards": "auto", "candidates": 162}
    if name == "cnn":
        model, data = _cnn()
    else:
        experiment = Experiment(name)
        model = experiment.reference
        data = Data(experiment.data.train, experiment.compared.val, experiment.compared.test)
    if name in _DEEP:
        options = {"candidates": _DEEP_CANDIDATES, "epsilon": BASE["epsilon"]}
    began = time.perf_counter()
    found = dv.audit(model, **vars(data), method="aimed", **options).summary
    line = {"network": name, "candidates": options["candidates"], **{k: found[k] for k in _FIGURES}}
    line |= {"seconds": time.perf_counter() - began, "gigabytes": peak_gigabytes()}
    rows = len(data.val[1]) + len(data.test[1])
    plain = options["candidates"] * rows * _row_seconds(model, data.val[0][:_TIMED_ROWS])
    return line | {"plain_passes": line["seconds"] / plain}


def _row_seconds(model: keras.Model, x: np.ndarray) -> float:
    """Of the compiled model itself, at its best batch size."""
    forward = backend.compiled(partial(model, training=False), model.weights, xla=False)

    def seconds(size: int) -> float:
        batches = [ops.convert_to_tensor(part) for part in np.split(x, len(x) // size)]
        forward(batches[0])
        return min(timeit.repeat(lambda: [forward(own) for own in batches], number=1, repeat=2))

    return min(map(seconds, _BATCHES)) / len(x)


@command("The paper's search with as many candidates as `passes` has, on the same test rows.")
def paper() -> None:
    lines = []
    for experiment in map(Experiment, _DEEP):
        found = experiment.search(experiment.compared, candidates=_DEEP_CANDIDATES).summary
        lines.append({"network": experiment.name, **{k: found[k] for k in _FIGURES}})
    _saved("paper", lines)


@command(f"The paper's search at d = {_WIDE} on the sensitive sites, as the sweeps run it on all.")
@click.option("--seeds", default=3, show_default=True)
def sensitive(seeds: int) -> None:
    lines = []
    for experiment in map(Experiment, _DEEP):
        study = dv.Study(experiment.reference, **vars(experiment.swept))
        options: Any = BASE | {"latent_dim": _WIDE, "candidates": experiment.recipe.swept}
        for seed in range(seeds):
            result = study.audit(sites="sensitive", seed=seed, **options)
            line = {"network": experiment.name, "seed": seed}
            line |= {k: result.summary[k] for k in ("candidates", *_FIGURES)}
            lines.append(line | {"sites": " ".join(result.provenance["settings"]["sites"])})
    _saved("sensitive", lines)


@command("`diverse review` here and in the checkout OTHER, in turns.")
@click.argument("other", type=click.Path(exists=True, path_type=Path))
@click.argument("name", type=click.Choice(["cnn", "adult"]))
@click.option("--repeats", default=1, show_default=True)
def against(other: Path, name: str, repeats: int) -> None:
    lines = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        flags = _written_cnn(folder) if name == "cnn" else review.written(name, folder)
        called = [sys.executable, "-m", "diverse_tf", "review", "model.keras", *flags]
        checkouts = {"other": other, "this": Path.cwd()}
        for checkout in checkouts.values():
            compileall.compile_dir(checkout / "diverse_tf", quiet=1)
        for version, checkout in [*checkouts.items()] * repeats:
            shutil.rmtree(folder / "model-review", ignore_errors=True)
            began, own = time.perf_counter(), os.environ | {"PYTHONPATH": str(checkout.resolve())}
            subprocess.run(called, cwd=folder, env=own, check=True, stdout=subprocess.DEVNULL)
            line = {"version": version, "seconds": time.perf_counter() - began}
            # As it was written: loading a run of format 2 would add its retrainings to the members.
            found = json.loads((folder / "model-review" / "summary.json").read_bytes())
            line |= {k: found[k] for k in (*_FIGURES, "expected_churn")}
            lines.append(line | {"expected": found["review"].get("planned", {}).get("seconds")})
    _saved(f"against_{name}", lines)


def _cnn() -> tuple[keras.Model, Data]:
    case = Case("cnn", same_order=True)
    return case.model(0), case.data


def _written_cnn(folder: Path) -> list[str]:
    model, data = _cnn()
    model.save(folder / "model.keras")
    pairs = vars(data).items()
    arrays: Any = {
        f"{k}_{name}": own for name, pair in pairs for k, own in zip("xy", pair, strict=True)
    }
    np.savez(folder / "data.npz", **arrays)
    return ["data.npz", f"--epochs={EPOCHS['cnn']}", f"--batch-size={BATCH_SIZE}"]


def _saved(name: str, lines: list[dict[str, Any]]) -> None:
    table = pd.DataFrame(lines).assign(hardware=hardware())
    results.write_table(results.folder("costly") / f"{name}.csv", table)
    click.echo(table.round(4).to_string(index=False))


for own in (passes, paper, sensitive, against):
    main.add_command(own)

if __name__ == "__main__":
    main()
