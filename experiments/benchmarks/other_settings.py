"""Hold the steadier settings of tree models against plain clones, on really new rows."""

import time
import warnings
from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn.base import clone

import diverse_tf as dv
from experiments import results
from experiments.benchmarks import command
from experiments.table_models import Frames

_TABLES = ("bank", "wine", "compas", "adult")
_LEARNERS = ("lightgbm", "xgboost", "histogram", "forest")
_SEEDS = 3
_CLONES = 3
_TRIALS = 20
_STABILITY: dict[str, Any] = {"goal": "stability", "retrainings": 8, "progress": False}


def _split(name: str, seed: int) -> tuple[Frames, pd.DataFrame]:
    """Return the table with a tenth fewer training rows, and those, which will be the new ones."""
    frames = Frames.of(name)
    rows = frames.train.sample(frac=1, random_state=seed)
    new_rows = len(rows) // 11
    return frames._replace(train=rows[new_rows:]), rows[:new_rows]


def _by_clones(model: Any, frames: Frames, new: pd.DataFrame) -> tuple[float, float]:
    """Return the churn when the `new` rows replace as many, and all the fits' mean accuracy."""
    test = frames.test[frames.columns]
    decisions = [model.predict(test)]
    for seed in range(_CLONES):
        kept = frames.train.sample(len(frames.train) - len(new), random_state=seed)
        rows = pd.concat([kept, new])
        again = clone(model)
        again[-1].set_params(random_state=100 + seed)
        decisions.append(again.fit(rows[frames.columns], rows["y"]).predict(test))
    first, *others = decisions
    return np.mean(others != first), np.mean(decisions == frames.test["y"].to_numpy())


def _measured(learner: str, name: str, seed: int) -> dict[str, Any]:
    frames, new = _split(name, seed)
    began = time.process_time()
    model = frames.fitted(learner, **({} if learner == "histogram" else {"n_jobs": 1}))
    fit_seconds = time.process_time() - began
    better = dv.improve(model, **frames.arguments, **_STABILITY, seed=seed)
    seconds = time.process_time() - began - fit_seconds
    before = after = _by_clones(model, frames, new)
    chosen = better.trade_off.query("outcome == 'chosen'")
    if is_plain := better.found and chosen["runs"].isna().all():
        after = _by_clones(better.model, frames, new)
    return {
        **{"learner": learner, "data": name, "seed": seed, "is_plain": is_plain},
        **{"churn_before": before[0], "churn": after[0]},
        **{"accuracy_before": before[1], "accuracy": after[1]},
        **{"fits": seconds / fit_seconds, "differs": "".join(chosen["differs"])},
    }


@click.group(help=__doc__)
def main() -> None:
    warnings.simplefilter("ignore", dv.DiverseWarning)


@command("The churn and the accuracy before and after. It goes on from the lines that it has.")
@click.argument("names", nargs=-1, type=click.Choice(_TABLES))
def clones(names: tuple[str, ...]) -> None:
    path = results.folder("improve", "other_settings.csv")
    lines = pd.read_csv(path).to_dict("records") if path.exists() else []
    done = {(line["learner"], line["data"], line["seed"]) for line in lines}
    for name in names or _TABLES:
        for learner in _LEARNERS:
            for seed in range(_SEEDS):
                if (learner, name, seed) not in done:
                    lines.append(_measured(learner, name, seed))
                    results.write_table(path, pd.DataFrame(lines))
    means = pd.DataFrame(lines).groupby(["learner", "data"]).mean(numeric_only=True)
    means["share"] = means["churn"] / means["churn_before"]
    means["points"] = 100 * (means["accuracy"] - means["accuracy_before"])
    click.echo(means[["is_plain", "churn_before", "share", "points", "fits"]].round(3).to_string())


@command("How often a model is offered in place of one that was the steadiest before.")
def steadiest() -> None:
    frames = Frames.of("compas")
    for learner in ("logistic", "lightgbm"):
        model = frames.fitted(learner, **({"n_jobs": 1} if learner == "lightgbm" else {}))
        while (better := dv.improve(model, **frames.arguments, **_STABILITY)).found:
            if better.trade_off.query("outcome == 'chosen'")["runs"].notna().any():
                break  # an ensemble has no settings
            model = better.model
        found = 0
        for trial in range(1, 1 + _TRIALS):
            rows = pd.concat([frames.train, frames.val]).sample(frac=1, random_state=trial)
            again = frames._replace(train=rows[: len(frames.train)], val=rows[len(frames.train) :])
            fitted = clone(model).fit(again.train[frames.columns], again.train["y"])
            found += dv.improve(fitted, **again.arguments, **_STABILITY, seed=trial).found
        click.echo(f"{learner}: a model was offered in {found} of {_TRIALS} trials. {model[-1]}")


for _command in (clones, steadiest):
    main.add_command(_command)

if __name__ == "__main__":
    main()
