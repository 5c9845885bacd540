"""The stored figures that the claims compare."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from experiments import results
from experiments.scales import BASE
from experiments.stored import Stored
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

    def grid(self, network: str, varied: str, epsilon: float = BASE["epsilon"]) -> pd.DataFrame:
        """The runs of the figure on `varied`."""
        runs = Stored(self.scale, [network]).grid(varied)
        return runs[runs["epsilon"] == epsilon]

    def runs(
        self, network: str, varied: str, where: str, metric: str, name: str, **at: float
    ) -> Side:
        runs = self.grid(network, varied, **at).query(where)
        return Side.of(f"{NAMES[network]}, {name}:", runs[metric].fillna(0))

    def leads(self, network: str, metric: str, high: str, low: str) -> Above:
        """In Figure 4, at the largest ε. The range of DIVERSE covers both its forms."""
        table = self.table(network, "comparison")
        table = table[table["epsilon"] == BASE["epsilon"]]
        if metric == "vpr":  # or a search that finds nothing would have the lowest
            table = table[table["members"] > 1]
        methods = table["method"].str.partition(",")[0]
        first, second = (table.loc[methods == method, metric].fillna(0) for method in (high, low))
        name = f"{NAMES[network]}, {METRICS[metric]}: {high}"
        return Above(Side.of(name, first), Side.of(low, second), _FORMS.get(metric, ".1%"))

    @cached_property
    def _times(self) -> pd.DataFrame:
        return pd.read_csv(results.folder(self.scale, "table1.csv")).query("m == 162")

    def seconds(self, network: str, method: str, times: int = 1) -> Side:
        cells = self._times[self._times["network"] == network]
        name = f"{NAMES[network]}, {f'{times} × ' * (times > 1)}{method}:"
        return Side.of(name, times * cells.loc[cells["method"] == method, "seconds"].dropna())
