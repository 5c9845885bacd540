"""Read the stored results as the sides of comparisons. What was not run gives an empty side."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from experiments import results
from experiments.scales import BASE, SCALES, is_where_claimed
from experiments.stored import DRAWN, SHORT, Stored, best_settings
from experiments.verdicts import LEAST_SEEDS, Above, Found, Part, Side

NAMES = {"mnist": "MLP", "pneumoniamnist": "ResNet50", "cifar10": "VGG16", "vit": "ViT"}
TRIALS, STUDY, COSTS = "trials", "study", "costs"

# The most that each metric of the test rows can be on one row. No data set has over ten classes.
_CEILINGS = {"ambiguity": 1, "discrepancy": 1, "vpr": 1, "capacity_bits": math.log2(10)}
_NOTHING = pd.Series(dtype=float)


@dataclass(frozen=True)
class Evidence:
    """The results of one network at one scale."""

    scale: str
    network: str

    @property
    def name(self) -> str:
        return NAMES[self.network]

    def table(self, kind: str) -> pd.DataFrame:
        """Return the stored table of this `kind`, or an empty one."""
        path = results.folder(self.scale, self.network, f"{kind}.csv")
        return pd.read_csv(path) if path.exists() else pd.DataFrame()

    def trial(self, name: str, run: str, metric: str) -> Side:
        """Return a metric of one run of the trials, with its folds if it is a mean over rows."""
        costs = {needed: self._cost(needed) for needed in _needed_for(run)}
        table = self.table("trials")
        if table.empty:
            return Side(name, _NOTHING, source=TRIALS, costs=costs)
        lines = table[(table["run"] == run) & (table["metric"] == metric)].set_index("seed")
        if metric == "vpr":  # or a search that finds nothing would have the lowest
            members = self.trial(name, run, "members").values
            lines = lines.loc[members.index[members > 1]]
        folds = lines.filter(like="without_").dropna(axis=1)
        return Side(name, lines["value"], None if folds.empty else folds, 0, TRIALS, costs)

    def grid(self, varied: str, where: str, epsilon: float = BASE["epsilon"]) -> pd.DataFrame:
        """Return those runs of the figure on `varied` that meet the condition `where`."""
        if self.table("sweep").empty:
            return pd.DataFrame()
        runs = Stored(self.scale, [self.network]).grid(varied)
        return runs[runs["epsilon"] == epsilon].query(where)

    def swept(self, name: str, metric: str, runs: pd.DataFrame) -> Side:
        """Return the mean of a metric over the `runs` of each seed. Another z0 counts as a seed."""
        if runs.empty:
            return Side(name, _NOTHING, source=STUDY)
        means = runs[metric].fillna(0).groupby([runs["seed"], runs["z0"]]).mean()
        return self._of_totals(name, metric, means.reset_index(drop=True), "swept_rows")

    def members(self, runs: pd.DataFrame) -> Side:
        """Return the size of the set in each of a sweep's `runs`."""
        return Side("members", runs.get("members", _NOTHING), source=STUDY)

    def compared(self, method: str, metric: str) -> Side:
        """Return a metric of Figure 4 at the largest ε. DIVERSE is drawn from its longer search."""
        table = self.table("comparison")
        if table.empty:
            return Side(method, _NOTHING, source=STUDY)
        is_drawn = method == SHORT and DRAWN in set(table["method"])
        runs = table[table["method"] == (DRAWN if is_drawn else method)]
        runs = runs[runs["epsilon"] == BASE["epsilon"]].set_index("seed")
        if metric == "vpr":
            runs = runs[runs["members"] > 1]
        name = f"{method} at {self._best_setting()}" if method == SHORT else method
        return self._of_totals(name, metric, runs[metric].fillna(0), "compared_rows")

    def strongest_site(self, name: str, *, is_there: bool) -> Side:
        """Return Figure 8's largest ΔTVD where the paper has it, or elsewhere."""
        effects = self.table("sensitivity").filter(like="seed_")
        chosen = effects[is_where_claimed(self.network, len(effects)) == is_there]
        return Side(name, chosen.max(), source=STUDY)

    def seconds(self, name: str, column: str) -> Side:
        """Return the CPU seconds of one candidate, in each repeat."""
        return Side(name, self.table("costs").get(column, _NOTHING), source=COSTS)

    def _best_setting(self) -> str:
        """Return the d and σ0 that Table 3 has at the largest ε, in words."""
        best = best_settings(Stored(self.scale, [self.network]).table("sweep"))
        setting = best[best["epsilon"] == BASE["epsilon"]].iloc[0]
        return f"d = {setting['latent_dim']}, σ0 = {setting['sigma0']}"

    def _cost(self, run: str) -> float:
        """Return the mean CPU seconds of a run of the trials, or else an estimate of them."""
        table = self.table("trials")
        seconds = _NOTHING
        if not table.empty:
            seconds = table.loc[(table["run"] == run) & (table["metric"] == "cpu_seconds"), "value"]
        return self._estimated_cost(run) if seconds.empty else float(seconds.mean())

    def _estimated_cost(self, run: str) -> float:
        """Return a run's CPU seconds from the stored costs of a row, or NaN if there are none.

        It leaves out compiling, and takes every candidate to be a member.
        """
        recipe = SCALES[self.scale][self.network]
        plan = recipe.trials
        about = results.read_abouts(self.scale, [self.network]).get(self.network)
        if about is None:
            return math.nan
        rows = about["rows"]
        costs = self.table("costs").mean(numeric_only=True)
        a_row = costs.get("DIVERSE", math.nan) / (rows["train"] + rows["val"])
        judged_rows = plan.m * (rows["val"] + min(rows["test"], plan.test_rows or math.inf))
        if run == "Retraining":
            return plan.m * costs.get("compiled", math.nan)
        if run == "Dropout":
            return judged_rows * costs.get("Dropout", math.nan) / rows["val"]
        if run == "sites":
            passes = (recipe.ablated or plan.m) * (1 + len(self.table("sensitivity")))
            return a_row * passes * about["swept_rows"]["val"]
        candidates = plan.searches.get(run, {}).get("candidates", math.nan)
        return a_row * (judged_rows + candidates * (plan.search_rows or rows["train"]))

    def _of_totals(self, name: str, metric: str, values: pd.Series, rows: str) -> Side:
        """Return a side for which no folds were kept.

        Two figures in [0, c] differ on a row with a variance of at most c times their means' sum.
        """
        about = results.read_abouts(self.scale, [self.network])[self.network]
        worst = _CEILINGS.get(metric, 0) * values.mean() / about[rows]["test"]
        return Side(name, values, worst_variance=worst, source=STUDY)


def _needed_for(run: str) -> Sequence[str]:
    return ("DIVERSE", run) if run == "sites" else (run,)


def preferred(trials: Part, study: Part) -> Part:
    """Return the comparison from the trials if they have enough seeds, and otherwise the study's.

    The choice does not depend on what either shows. More seeds would be trials, at their cost.
    """
    if trials.seeds >= (1 if isinstance(trials, Found) else LEAST_SEEDS):
        return trials
    costs = {run: seconds for side in trials.sides for run, seconds in side.costs.items()}
    if isinstance(study, Above):
        return replace(study, high=replace(study.sides[0], costs=costs))
    return replace(study, members=replace(study.members, costs=costs))
