"""Reading the stored results."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from diverse_tf.report.figures import captioned
from experiments import results

_ON_VALIDATION = ["rashomon_ratio", "val_ambiguity", "val_discrepancy", "val_vpr"]
_ON_VALIDATION += ["val_capacity_bits"]


@dataclass(frozen=True)
class Stored:
    """The results of some networks at one scale. Those that have none are left out."""

    scale: str
    names: Sequence[str]

    @cached_property
    def abouts(self) -> dict[str, dict[str, Any]]:
        return results.read_abouts(self.scale, self.names)

    def table(self, kind: str) -> pd.DataFrame:
        parts = [
            pd.read_csv(results.folder(self.scale, name, f"{kind}.csv")).assign(network=a["title"])
            for name, a in self.abouts.items()
        ]
        return pd.concat(parts, ignore_index=True)

    def grid(self, varied: str) -> pd.DataFrame:
        table = self.table("sweep")
        return table[table["grids"].str.split().map(lambda grids: varied in grids)]

    def finished(self, figure: Figure, title: str, *notes: str) -> Figure:
        return captioned(figure, title, [*notes, *results.provenance(self.abouts.values())])


def best_settings(sweep: pd.DataFrame) -> pd.DataFrame:
    """For each network and ε, the run with the best mean of five metrics on validation rows.

    Each metric is divided by its largest value, or the ratio would outweigh the rest.
    """
    runs = sweep[sweep["grids"] != "lam"].reset_index(drop=True)
    groups = [runs["network"], runs["epsilon"]]
    metrics = runs[_ON_VALIDATION]
    score = (metrics / metrics.groupby(groups).transform("max")).fillna(0).mean(axis=1)
    return runs.loc[score.groupby(groups, sort=False).idxmax()]
