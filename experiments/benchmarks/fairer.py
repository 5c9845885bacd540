"""Fairer estimators: a review of LightGBM on Adult beside fairlearn, and on shuffled groups."""

import time
import warnings
from collections.abc import Iterator
from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier

import diverse_tf as dv
from experiments.benchmarks import command
from experiments.benchmarks.improve import saved
from experiments.table_models import Frames

_GROUPS = ["sex", "race"]
_SHUFFLED_ROWS = 4000


@click.group(help=__doc__)
def main() -> None:
    warnings.simplefilter("ignore", dv.DiverseWarning)


@command("What a default review by sex and race hands over, on the test rows.")
@click.option("--seeds", default=3, show_default=True)
@click.option("--quick", is_flag=True, help="Run only the review's step that finds these models.")
def adult(seeds: int, quick: bool) -> None:
    lines = []
    for seed in range(seeds):
        frames = _split(Frames.of("adult"), seed)
        for method, decisions, seconds in _methods(frames, seed, quick):
            figures = _figures(frames.test, decisions)
            lines.append({"method": method, "seed": seed, **figures, "cpu_seconds": seconds})
            click.echo(lines[-1])
    table = saved("fairer_adult", lines).drop(columns=["seed", "hardware"])
    click.echo(table.groupby("method", sort=False).median().round(3).to_string())


@command("How often a model is offered for groups that are shuffled at random.")
@click.option("--trials", default=20, show_default=True)
def shuffled(trials: int) -> None:
    lines = []
    for trial in range(trials):
        frames = _split(Frames.of("adult"), trial, _SHUFFLED_ROWS)
        rng = np.random.default_rng(trial)
        for table in frames[:3]:
            table[_GROUPS] = table[_GROUPS].to_numpy()[rng.permutation(len(table))]
        for library, model in _models(frames).items():
            study = dv.Study(model, **frames.arguments, groups=_GROUPS, seed=trial)
            # These are the goals of a review.
            steps = [study.improve(goal=goal) for goal in ("selection_gap", "equalized_odds")]
            line: dict[str, Any] = {"library": library, "trial": trial}
            line["found"] = any(step.found for step in steps)
            line["others"] = any(step.summary["others"] for step in steps)
            lines.append(line)
            click.echo(line)
    counts = saved("fairer_shuffled", lines).groupby("library")[["found", "others"]].sum()
    click.echo(f"In {trials} trials:\n{counts}")


def _split(frames: Frames, seed: int, rows: int | None = None) -> Frames:
    """Split the table anew for each seed but 0, since LightGBM at its defaults takes no chance."""
    table = pd.concat(frames[:3])
    table = (table.sample(frac=1, random_state=seed) if seed else table)[:rows]
    first, second = (round(share * len(table)) for share in (0.6, 0.75))
    parts = table[:first], table[first:second], table[second:]
    return Frames(*(part.copy() for part in parts), frames.columns)  # type: ignore[call-arg]


def _models(frames: Frames) -> dict[str, Any]:
    lightgbm = frames.fitted("lightgbm")
    forest = clone(lightgbm)
    forest.steps[-1] = "forest", RandomForestClassifier(30, random_state=0)
    forest.fit(frames.train[frames.columns], frames.train["y"])
    return {"lightgbm": lightgbm, "forest": forest}


def _methods(frames: Frames, seed: int, quick: bool) -> Iterator[tuple[str, np.ndarray, float]]:
    """Yield each method's name, its decisions on the test rows, and its seconds of CPU."""
    from fairlearn.reductions import DemographicParity, ExponentiatedGradient

    model = frames.fitted("lightgbm")
    train, x = frames.train, frames.test[frames.columns]
    yield "the model", model.predict(x), 0.0
    study = dv.Study(model, **frames.arguments, groups=_GROUPS, seed=seed, progress=False)
    goal = "selection_gap"
    fairer: Any = study.improve(goal=goal) if quick else study.review().steps[goal]
    handed_over = {"chosen": fairer.model} if fairer.found else {}
    for role, fitted in (handed_over | fairer.others).items():
        yield f"dv.review, {role}", fitted.predict(x), np.nan
    encoded, encoded_x = model[0].transform(train[frames.columns]), model[0].transform(x)
    is_black = (train["race"] == "Black").map(str)
    reductions = {
        "sex, a gap of about 0.08": (DemographicParity(difference_bound=0.05), train["sex"]),
        "sex × Black": (DemographicParity(difference_bound=0.02), train["sex"] + is_black),
    }
    for name, (constraint, groups) in reductions.items():
        began = time.process_time()
        reduced = ExponentiatedGradient(clone(model[-1]), constraint)
        reduced.fit(encoded, train["y"], sensitive_features=groups)
        decisions = reduced.predict(encoded_x, random_state=seed)
        yield f"ExponentiatedGradient, {name}", decisions, time.process_time() - began


def _figures(test: pd.DataFrame, decisions: np.ndarray) -> dict[str, float]:
    by_sex, by_race = (pd.Series(decisions, test.index).groupby(test[g]).mean() for g in _GROUPS)
    return {
        "accuracy": float(np.mean(decisions == test["y"])),
        "gap_by_sex": float(np.ptp(by_sex)),
        "women_over_men": float(by_sex["Female"] / by_sex["Male"]),
        "black_over_white": float(by_race["Black"] / by_race["White"]),
    }


main.add_command(adult)
main.add_command(shuffled)

if __name__ == "__main__":
    main()
