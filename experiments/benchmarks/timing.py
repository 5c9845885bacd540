"""Time a process from its start to its end, and store such times."""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import pandas as pd

from experiments import results
from experiments.benchmarks.memory import in_own_process

ROOT = Path(__file__).parents[2]


def timed(arguments: Sequence[str], folder: Path, checkout: Path = ROOT) -> dict[str, Any]:
    """Run Python in the folder, and return its seconds, those that it announced, and its memory."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    with (folder / "log.txt").open("w+") as log:
        began = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *arguments], cwd=folder, env=environment, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        log.seek(0)
        printed = log.read()
    if status:
        raise click.ClickException(f"{' '.join(arguments)} failed:\n{printed}")
    announced = None
    if expected := re.search(r"[Ee]xpect about ([\d.]+) (seconds|minutes)", printed):
        announced = float(expected[1]) * (60 if expected[2] == "minutes" else 1)
    return {"seconds": seconds, "announced": announced, "gigabytes": usage.ru_maxrss / 2**20}


def save_times(name: str, table: pd.DataFrame, shows: bool = True) -> None:
    """Write the table to results/speed, with the name of the processor."""
    if shows:
        click.echo(table.round(3).to_string(index=False))
    table = table.round(4).assign(hardware=in_own_process(_hardware))
    results.write_table(results.folder("speed") / f"{name}.csv", table)


def _hardware() -> str:
    # This imports TensorFlow, whose memory would count toward each later child's peak.
    from experiments.networks.experiment import hardware

    return hardware()
