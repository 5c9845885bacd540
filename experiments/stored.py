"""Reading the stored results."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from diverse_tf.report.figures import captioned
from experiments import results

SETTING = ["latent_dim", "sigma0", "z0"]
SHORT, DRAWN = "DIVERSE", "DIVERSE, from a longer search"  # its two forms in Figure 4
SHARED, SHORT_STEP = "shared projections", "short step"  # the variants in causes.csv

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

    def finished(self, figure: Figure, title: str, *notes: str, rows: str = "swept_rows") -> Figure:
        return captioned(figure, title, [*notes, *results.provenance(self.abouts.values(), rows)])


def best_settings(sweep: pd.DataFrame) -> pd.DataFrame:
    """For each network and ε, the setting with the best mean of five metrics on validation rows.

    Each metric is divided by its largest value, or the ratio would outweigh the rest. An empty set
    scores 0, and a setting has the mean of its seeds.
    """
    runs, groups = sweep[sweep["grids"] != "lam"].reset_index(drop=True), ["network", "epsilon"]
    largest = runs.groupby(groups)[_ON_VALIDATION].transform("max")
    runs["score"] = (runs[_ON_VALIDATION] / largest).astype(float).fillna(0).mean(axis=1)
    means = runs.groupby([*groups, *SETTING], sort=False, as_index=False)["score"].mean()
    return means.loc[means.groupby(groups, sort=False)["score"].idxmax()]
