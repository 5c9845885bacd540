"""The stored figures that the claims compare."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from experiments import results
from experiments.scales import BASE
from experiments.stored import Stored, best_settings
from experiments.verdicts import Above, Side

NAMES = {"mnist": "MLP", "pneumoniamnist": "ResNet50", "cifar10": "VGG16", "vit": "ViT"}

METRICS = {"ambiguity": "ambiguity", "discrepancy": "discrepancy", "vpr": "VPR"}
METRICS |= {"capacity_bits": "capacity", "rashomon_ratio": "ratio"}
_FORMS = {"vpr": ".3f", "capacity_bits": ".3f", "rashomon_ratio": ".2f", "members": ".0f"}


@dataclass(frozen=True)
class Evidence:
    scale: str

    def table(self, network: str, kind: str) -> pd.DataFrame:
        return Stored(self.scale, [network]).table(kind)

    def runs(
        self, network: str, varied: str, where: str, metric: str, name: str, **at: float
    ) -> Side:
        """Of the figure on `varied`, at the largest ε unless another is named."""
        runs = Stored(self.scale, [network]).grid(varied).query(where)
        runs = runs[runs["epsilon"] == at.get("epsilon", BASE["epsilon"])]
        return Side.of(f"{NAMES[network]}, {name}:", runs[metric].fillna(0))

    def leads(self, network: str, metric: str, high: str, low: str) -> Above:
        """In Figure 4, at the largest ε."""
        best = best_settings(self.table(network, "sweep")).assign(method="DIVERSE")
        table = pd.concat([best, self.table(network, "baselines")])
        table = table[table["epsilon"] == BASE["epsilon"]]
        first, second = (table[table["method"] == method] for method in (high, low))
        counts = [int(part["candidates"].iloc[0]) for part in (first, second)]
        obstacle = "" if counts[0] == counts[1] else f"m = {counts[0]} against {counts[1]}"
        name = f"{NAMES[network]}, {METRICS[metric]}: {high}"
        sides = Side.of(name, first[metric].fillna(0)), Side.of(low, second[metric].fillna(0))
        return Above(*sides, _FORMS.get(metric, ".1%"), obstacle)

    @cached_property
    def _times(self) -> pd.DataFrame:
        return pd.read_csv(results.folder(self.scale, "table1.csv")).query("m == 162")

    def seconds(self, network: str, method: str, times: int = 1) -> Side:
        cells = self._times[self._times["network"] == network]
        name = f"{NAMES[network]}, {f'{times} × ' * (times > 1)}{method}:"
        return Side.of(name, times * cells.loc[cells["method"] == method, "seconds"].dropna())
