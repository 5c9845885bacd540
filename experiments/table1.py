"""Tables 1 and 2: the time to obtain m candidates, beside the paper's. It resumes if stopped."""

from collections.abc import Iterator, Mapping
from typing import Any

import click
import pandas as pd

import diverse_tf as dv
from experiments import results
from experiments.networks.experiment import Experiment
from experiments.networks.references import NETWORKS
from experiments.timings import AS_THE_PAPER, COMPILED, LATENT_DIMS, methods, timing

# As printed in the paper for m = 162 and 640, on an RTX 4090.
PAPER = {
    "mnist": {
        "Retrain": ("0:29:39", "1:57:36"),
        "Dropout": ("0:00:30", "0:01:57"),
        "DIVERSE": ("0:00:50", "0:03:16"),
    },
    "pneumoniamnist": {
        "Retrain": ("2:09:00", "8:16:00"),
        "Dropout": ("0:01:32", "0:05:47"),
        "DIVERSE": ("0:01:49", "0:07:15"),
    },
    "cifar10": {
        "Retrain": ("3:17:26", "12:37:27"),
        "Dropout": ("0:01:58", "0:06:30"),
        "DIVERSE": ("0:02:11", "0:08:42"),
    },
    "vit": {"DIVERSE": ("0:02:16", "0:08:52")},
}
_TIMES = ("seconds", "paper")
_NOTES = (
    "Times are h:mm:ss to make and validate m candidates, with compilation and without "
    "predicting test rows. DIVERSE runs "
    "at σ0 = 0.1, ε = 0.05, z0 = zeros, and d = 2 or 8.",
    "Retrain is `model.fit` on the whole network, as the paper ran it. The compiled trainer "
    "follows the same recipe, and runs a frozen front once for all epochs and models.",
    "Rays and aimed are this project's searches, at the same ε; they are not in the paper.",
    "`~T [n]` is extrapolated from n timed candidates. Fixed costs, such as compiling, count once; "
    "for dropout and the searches, a run of one candidate tells them apart.",
    "All times are for all the validation rows. Where DIVERSE was timed on the fewer search rows "
    "given below, it is scaled up to all the training rows. Rays and aimed pass over those once.",
    "`~T [n epochs]` is one `fit` of n epochs in each stage, scaled to the mean epochs of the "
    "compiled retrainings, and then to m.",
    "The paper's times are at full scale on an RTX 4090.",
)


def cells(experiment: Experiment, failures: dict[str, str]) -> Iterator[dict[str, Any]]:
    """A network that cannot be had has cells without times, and its cause in `failures`."""
    try:
        experiment.about  # noqa: B018 (reads the data and trains the reference)
    except dv.DiverseError as error:
        failures[experiment.name] = str(error)
    printed = PAPER[experiment.name]
    for method in methods(experiment.recipe) if experiment.name != "vit" else printed:
        for m, paper in zip(LATENT_DIMS, printed.get(method, (None, None)), strict=True):
            cell = {"network": experiment.name, "method": method, "m": m, "paper": paper}
            if experiment.name not in failures:
                found = timing(experiment, method, m)
                cell |= {"seconds": found.scaled_to(m), "timed": found.timed}
                cell |= {"timed_epochs": found.epochs, "hardware": found.hardware}
            yield cell


def clock(cell: Mapping[Any, Any]) -> str:
    if pd.isna(cell.get("seconds")):
        return ""
    minutes, seconds = divmod(round(cell["seconds"]), 60)
    text = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if pd.notna(cell["timed_epochs"]):
        return f"~{text} [{cell['timed_epochs']:.0f} epochs]"
    return text if cell["timed"] == cell["m"] else f"~{text} [{cell['timed']:.0f}]"


def markdown(table: pd.DataFrame) -> str:
    lines: dict[str, dict[str, str]] = {}
    for cell in table.to_dict("records"):
        column = f"{NETWORKS[cell['network']].title}, m = {cell['m']}"
        lines.setdefault(cell["method"], {})[column] = clock(cell)
        if pd.notna(cell["paper"]):
            lines.setdefault(f"{cell['method']} (paper)", {})[column] = cell["paper"]
    return pd.DataFrame(lines).T.fillna("").rename_axis("Method").to_markdown()


def advantages(table: pd.DataFrame) -> str:
    """How many times faster DIVERSE is than retraining, at m = 162."""
    first = table[table["m"] == min(LATENT_DIMS)]
    first = first.assign(paper=pd.to_timedelta(first["paper"]).dt.total_seconds())
    ours, theirs = (first.pivot(index="network", columns="method", values=v) for v in _TIMES)
    ratios = {
        "In the paper": theirs[AS_THE_PAPER] / theirs["DIVERSE"],
        "Here, against `fit`": ours[AS_THE_PAPER] / ours["DIVERSE"],
        "Here, against the compiled trainer": ours[COMPILED] / ours["DIVERSE"],
    }
    shown = pd.DataFrame(ratios).reindex(list(PAPER)).dropna().T
    shown = shown.rename(columns=lambda name: NETWORKS[name].title)
    return shown.rename_axis("Times faster than retraining, m = 162").to_markdown(floatfmt=".1f")


@click.command(help=__doc__)
@results.scale_option
def main(scale: str) -> None:
    records, abouts, failures = list[dict[str, Any]](), [], dict[str, str]()
    for name in PAPER:
        experiment = Experiment(name, scale)
        records += cells(experiment, failures)
        if name not in failures:
            abouts.append(experiment.about)
    empty = [f"{NETWORKS[name].title} is empty. {cause}" for name, cause in failures.items()]
    if not abouts:
        raise click.ClickException("\n".join([*empty, "Nothing was measured or saved."]))
    write(pd.DataFrame(records), abouts, empty, scale)


def processors(table: pd.DataFrame) -> list[str]:
    """A run may be resumed on another machine."""
    methods = table.groupby("hardware")["method"].unique()
    return [f"Timed on {name}: {'; '.join(own)}." for name, own in methods.items()]


def write(table: pd.DataFrame, abouts: list[Any], empty: list[str], scale: str) -> None:
    notes = *_NOTES, *processors(table), *results.provenance(abouts, "compared_rows"), *empty
    text = "\n\n".join(
        [
            f"# Table 1, at {scale} scale",
            markdown(table[table["network"] != "vit"]),
            advantages(table),
            f"# Table 2, at {scale} scale",
            markdown(table[table["network"] == "vit"]),
            "\n".join(f"- {note}" for note in notes),
        ]
    )
    click.echo(text)
    results.write_text(results.folder(scale, "table1.md"), text)
    results.write_table(results.folder(scale, "table1.csv"), table)
    click.echo(f"\nSaved as {results.folder(scale, 'table1.md')} and table1.csv.")


if __name__ == "__main__":
    main()
