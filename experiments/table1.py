"""Tables 1 and 2: the time to obtain m candidates, beside the paper's. It resumes if stopped."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import click
import pandas as pd

import diverse_tf as dv
from experiments import results
from experiments.networks.experiment import Experiment, hardware
from experiments.networks.references import NETWORKS
from experiments.scales import STRONGER

LATENT_DIMS = {162: 2, 640: 8}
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
_NOTES = (
    "Times are h:mm:ss to make and validate m candidates, with compilation and without "
    "predicting test rows. DIVERSE runs at σ0 = 0.1, ε = 0.05, z0 = zeros, and d = 2 or 8.",
    "Rays and aimed are this project's searches, at the same ε; they are not in the paper.",
    "`~T [n]` is extrapolated from n timed candidates.",
    "The paper's times are at full scale on an RTX 4090.",
    "Retraining uses all training rows; the other methods use only the rows given below.",
)


def measure(experiment: Experiment, method: str, m: int) -> dict[str, Any]:
    """One cell. Each timed sample is stored, so cells that share one measure it once."""
    recipe = experiment.recipe
    samples = {"Retrain": recipe.timed_retrainings, **dict.fromkeys(STRONGER, recipe.stronger)}
    timed = min(m, samples.get(method, recipe.timed) or m)
    sample = f"{method}_{timed}" + (f"_d{LATENT_DIMS[m]}" if method == "DIVERSE" else "")
    path = experiment.folder / "timings" / f"{sample}.json"
    if not path.exists():
        click.echo(f"{experiment.network.title}: timing {method}, {timed} of m = {m}", err=True)
        if method in STRONGER:
            result = experiment.stronger(STRONGER[method], timed)
            found, seconds = result.rashomon_set, result.summary["search_seconds"]
        elif method == "DIVERSE":
            result = experiment.audit(LATENT_DIMS[m])
            found, seconds = result.rashomon_set, result.summary["search_seconds"]
        else:
            found = (experiment.retraining if method == "Retrain" else experiment.dropout)(timed)
            seconds = float(found.candidates["seconds"].sum())
        facts = {name: found.metrics()[name] for name in ("members", "ambiguity")}
        timing = {"timed": timed, "timed_seconds": seconds, "hardware": hardware()}
        results.write_text(path, json.dumps(timing | facts))
    cell = json.loads(path.read_bytes())
    moved = cell["hardware"] != experiment.about["hardware"]
    return {"seconds": cell["timed_seconds"] * m / timed, **cell, "other_hardware": moved}


def cells(experiment: Experiment, failures: dict[str, str]) -> Iterator[dict[str, Any]]:
    """A network that cannot be had has cells without times, and its cause in `failures`."""
    try:
        experiment.about  # noqa: B018 (reads the data and trains the reference)
    except dv.DiverseError as error:
        failures[experiment.name] = str(error)
    ours = dict.fromkeys(STRONGER if experiment.name != "vit" else (), (None, None))
    for method, printed in (PAPER[experiment.name] | ours).items():
        for m, paper in zip(LATENT_DIMS, printed, strict=True):
            cell = {"network": experiment.name, "method": method, "m": m, "paper": paper}
            yield cell if experiment.name in failures else cell | measure(experiment, method, m)


def clock(cell: Mapping[Any, Any]) -> str:
    if pd.isna(cell.get("seconds")):
        return ""
    minutes, seconds = divmod(round(cell["seconds"]), 60)
    text = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    if cell["timed"] != cell["m"]:
        text = f"~{text} [{cell['timed']:.0f}]"
    return text + " †" * bool(cell["other_hardware"])


def markdown(table: pd.DataFrame) -> str:
    lines: dict[str, dict[str, str]] = {}
    for cell in table.to_dict("records"):
        column = f"{NETWORKS[cell['network']].title}, m = {cell['m']}"
        lines.setdefault(cell["method"], {})[column] = clock(cell)
        if pd.notna(cell["paper"]):
            lines.setdefault(f"{cell['method']} (paper)", {})[column] = cell["paper"]
    return pd.DataFrame(lines).T.rename_axis("Method").to_markdown()


@click.command(help=__doc__)
@results.scale_option
def main(scale: str) -> None:
    records, abouts, failures = list[dict[str, Any]](), [], dict[str, str]()
    for name in PAPER:
        experiment = Experiment(name, scale)
        records += cells(experiment, failures)
        if name not in failures:
            abouts.append(experiment.about)
    table = pd.DataFrame(records)
    empty = [f"{NETWORKS[name].title} is empty. {cause}" for name, cause in failures.items()]
    others = sorted({cell["hardware"] for cell in records if cell.get("other_hardware")})
    moved = [f"† was timed on other hardware: {name}." for name in others]
    notes = *_NOTES, *moved, *results.provenance(abouts), *empty
    text = "\n\n".join(
        [
            f"# Table 1, at {scale} scale",
            markdown(table[table["network"] != "vit"]),
            f"# Table 2, at {scale} scale",
            markdown(table[table["network"] == "vit"]),
            "\n".join(f"- {note}" for note in notes),
        ]
    )
    click.echo(text)
    if not abouts:
        raise click.ClickException("Nothing could be measured, so nothing was saved.")
    results.write_text(results.folder(scale, "table1.md"), text)
    results.write_table(results.folder(scale, "table1.csv"), table)
    click.echo(f"\nSaved as {results.folder(scale, 'table1.md')} and table1.csv.")


if __name__ == "__main__":
    main()
