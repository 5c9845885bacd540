"""The size of the page for made-up predictions, and the time that Chromium takes for it."""

import shutil
import tempfile
import time
from pathlib import Path

import click
import numpy as np
import pandas as pd

import diverse_tf as dv
from experiments.benchmarks import command
from experiments.benchmarks.timing import save_times

_REPEATS = 3


@command(__doc__)
@click.option("--rows", default=100_000, show_default=True)
def main(rows: int) -> None:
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
    save_times("page", pd.DataFrame(lines))


def _compared(rows: int) -> dv.Audit:
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, rows)
    models = {f"m{k}": 1 / (1 + np.exp(rng.normal(0, 0.3, rows) - logits)) for k in range(10)}
    ids = [f"C-{row:07}" for row in range(rows)]
    groups = {"sex": rng.choice(["female", "male"], rows), "region": rng.choice([*"ABCDEF"], rows)}
    labels = (logits + rng.logistic(size=rows) > 0).astype(int)
    return dv.compare(models, test=(None, labels), ids=ids, groups=groups)


if __name__ == "__main__":
    main()
