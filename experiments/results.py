"""The small result files, in results/SCALE, from which every table and figure is made."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import click
import pandas as pd

from diverse_tf.data.files.atomic import writing
from experiments.scales import SCALES

scale_option = click.option(
    "--scale", type=click.Choice(list(SCALES)), default="laptop", show_default=True
)


def folder(scale: str, *parts: str) -> Path:
    return Path("results", scale, *parts)


def write_text(path: Path, text: str) -> None:
    with writing(path) as file:
        file.write_text(text.rstrip() + "\n", encoding="utf-8")


def write_table(path: Path, table: pd.DataFrame) -> None:
    write_text(path, table.to_csv(index=False, float_format="%.6g"))


def read_trials(path: Path) -> pd.DataFrame:
    """Return the table that `experiments.trials` keeps, which is empty before its first run."""
    if path.exists():
        return pd.read_csv(path)
    return pd.DataFrame(columns=["seed", "run", "reference", "metric", "value"])


def note_reference(path: Path, facts: Mapping[str, Any]) -> None:
    """Add a line on a reference model to the table at `path`, unless it has one."""
    known = pd.read_csv(path).to_dict("records") if path.exists() else []
    write_table(path, pd.DataFrame([*known, facts]).drop_duplicates("reference"))


def read_abouts(scale: str, names: Iterable[str]) -> dict[str, dict[str, Any]]:
    paths = {name: folder(scale, name, "about.json") for name in names}
    return {name: json.loads(path.read_bytes()) for name, path in paths.items() if path.exists()}


def provenance(abouts: Iterable[Mapping[str, Any]], rows: str = "rows") -> list[str]:
    """A line for each network, with its scale, reference accuracy, `rows` and hardware."""
    return [
        f"{about['title']}: {about['scale']} scale, {about['data']} at {about['pixels']} px. "
        f"Trained on {about['rows']['train']:,} rows, {about['accuracy']:.1%} accurate on "
        f"{about['rows']['test']:,}. Search / validation / test rows: "
        f"{' / '.join(format(count, ',') for count in about[rows].values())}. "
        f"On {about['hardware']}."
        for about in abouts
    ]
