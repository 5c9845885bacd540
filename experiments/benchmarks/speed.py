"""Time the verbs: on Adult, beside a plain loop, and at ten times the size."""

import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import click
import pandas as pd

from experiments import results
from experiments.benchmarks import command
from experiments.benchmarks.memory import in_own_process
from experiments.benchmarks.timing import ROOT, save_times, timed

_ROLES = ("--split=part", "--target=y", "--id=id", "--out=out")
_VERBS = {
    "review": [],
    "forecast": [],
    "audit": ["--method=aimed", "--candidates=32"],
    "improve": ["--goal=stability"],
}
_SIZES = (
    *("small", "usual", "rows", "columns", "text"),
    *("classes", "classes-logistic", "trees", "forest"),
)
_MODELS = ("lightgbm", "logistic", "keras")
_FIGURES = ("members", "ambiguity", "discrepancy", "expected_churn")
_REFITS = 32

_keep = click.option("--keep", type=click.Path(path_type=Path), help="A folder for the inputs.")


@click.group(help=__doc__)
def main() -> None:
    pass


@command("`diverse review` of Adult by sex and race, for three kinds of model.")
@click.option("--repeats", default=3, show_default=True)
@click.option(
    "--against",
    type=click.Path(exists=True, path_type=Path),
    help="Another checkout, to time in turns with this one. Its times are only printed.",
)
@_keep
def adult(repeats: int, against: Path | None, keep: Path | None) -> None:
    checkouts = {"this": ROOT}
    if against:
        checkouts["other"] = against.resolve()
    lines = []
    with _folder(keep) as inputs:
        for model in _MODELS:
            folder = inputs / f"adult-{model}"
            arguments = in_own_process(_arguments, folder)
            for _ in range(repeats):
                for name, checkout in checkouts.items():
                    line = timed(["-m", "diverse_tf", "review", *arguments], folder, checkout)
                    summary = pd.read_json(folder / "out/summary.json", typ="series")
                    line |= summary[[*_FIGURES]].to_dict()
                    lines.append({"model": model, "checkout": name, **line})
    table = pd.DataFrame(lines)
    save_times("adult", table[table["checkout"] == "this"].drop(columns="checkout"))
    click.echo(table.pivot_table("seconds", "model", "checkout", "median").round(1))


@command("Each verb on small and large inputs, with its announced time and its peak memory.")
@click.argument("cases", nargs=-1, type=click.Choice(_SIZES))
@click.option("--verb", "verbs", multiple=True, type=click.Choice([*_VERBS]), default=["review"])
@click.option("--python", is_flag=True, help="Call the function, and not the command.")
@_keep
def sizes(cases: Sequence[str], verbs: Sequence[str], python: bool, keep: Path | None) -> None:
    interface = "python" if python else "command"
    module = "experiments.benchmarks.speed_call" if python else "diverse_tf"
    path = results.folder("speed") / "sizes.csv"
    with _folder(keep) as inputs:
        for case in cases or _SIZES:
            arguments = in_own_process(_arguments, inputs / case)
            for verb in verbs:
                call = ["-m", module, verb, *arguments, *_VERBS[verb]]
                line = {"case": case, "verb": verb, "interface": interface}
                table = pd.DataFrame([line | timed(call, inputs / case)])
                click.echo(table.round(2).to_string(index=False, header=False))
                if path.exists():  # each line replaces only its own earlier one
                    table = pd.concat([pd.read_csv(path), table])
                save_times("sizes", table.drop_duplicates([*line], keep="last"), shows=False)


@command("A forecast of LightGBM on Adult, against a loop of clone, fit and predict.")
@click.option("--repeats", default=3, show_default=True)
@click.option("--virny", is_flag=True, help="Also time Virny, which must be installed.")
def loop(repeats: int, virny: bool) -> None:
    from sklearn.base import clone

    import diverse_tf as dv
    from experiments.table_models import Frames

    warnings.simplefilter("ignore", dv.DiverseWarning)
    frames = Frames.of("adult")
    model = frames.fitted("lightgbm")

    def plain_loop() -> None:
        for seed in range(_REFITS):
            rows = frames.train.sample(frac=1, replace=True, random_state=seed)
            refit = clone(model).fit(rows[frames.columns], rows["y"])
            refit.predict(frames.test[frames.columns])

    forecast = partial(dv.forecast, model, **frames.arguments, retrainings=_REFITS, progress=False)
    # The loop draws its rows with replacement, as the first forecast does.
    calls: dict[str, Any] = {"loop": plain_loop, "resample": partial(forecast, resample=True)}
    calls["default"] = forecast
    if virny:
        calls["virny"] = partial(_with_virny, model, frames)
    lines = []
    for _ in range(repeats):
        for name, call in calls.items():
            began = time.perf_counter()
            call()
            lines.append({"call": name, "seconds": time.perf_counter() - began})
    save_times("loop", pd.DataFrame(lines))


def _with_virny(model: Any, frames: Any) -> None:
    """Measure the stability as Virny does. It takes rows that were encoded once, for all refits."""
    analyzers = import_module("virny.analyzers.batch_overall_variance_analyzer")
    rows = []
    for table in (frames.train, frames.test):
        rows += [pd.DataFrame(model[0].transform(table), table.index).add_prefix("x"), table["y"]]
    analyzer = analyzers.BatchOverallVarianceAnalyzer(
        model[-1], "lightgbm", 1.0, *rows, "y", "adult", _REFITS, random_state=0
    )
    analyzer.compute_metrics(save_results=False)


@contextmanager
def _folder(keep: Path | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as scratch:
        yield (keep or Path(scratch)).resolve()


def _arguments(folder: Path) -> list[str]:
    """Write the inputs of the case that the folder is named for, and return a command's for it."""
    if folder.name == "adult-keras":
        from experiments.benchmarks.table_network import write_network

        folder.mkdir(parents=True, exist_ok=True)
        return ["model.keras", *write_network("adult", folder), "--out=out"]
    from experiments.benchmarks.speed_inputs import MODEL, TABLE, write_case

    groups = [f"--group={column}" for column in write_case(folder.name, folder)]
    return [MODEL, TABLE, *_ROLES, *groups]


for _command in (adult, sizes, loop):
    main.add_command(_command)

if __name__ == "__main__":
    main()
