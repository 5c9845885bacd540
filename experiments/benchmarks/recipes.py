"""How often a forecast turns away a true recipe, and how often it lets a wrong one through.

Each way of training makes a few models by `model.fit`. They are all held against the runs of the
first one's recipe, and against each other for the churn that is true.
"""

import warnings
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any, cast

import click
import numpy as np
import pandas as pd

import diverse_tf as dv
from diverse_tf.data.files.storage import read_arrays, write_arrays
from diverse_tf.data.options import declared, filled
from diverse_tf.models.keras.training.network import joined
from diverse_tf.models.keras.training.retrainer import KerasRetrainer
from diverse_tf.models.retrainer import LEAST_FULL_RUNS, Refit
from diverse_tf.retraining.traits import Traits, stands_apart, traits_of, unlike
from diverse_tf.steps.forecast import ForecastStep
from diverse_tf.workflows.options import ForecastOptions, StudyOptions
from experiments import results
from experiments.benchmarks import command
from experiments.retrainings import EPOCHS, Case
from experiments.trainings import TRUE, WRONG, Way, trained

_MODELS = 6
_USUAL = ("bank", "wine", "compas", "adult", "mnist")  # those that get 32 runs by default
_FAR = 1.4  # as a factor on the true churn, either way


def measured(case: Case, way: Way) -> dict[str, np.ndarray]:
    """The traits and test decisions of the models, the runs in the order of `fit`, and the
    reshuffled runs. They are kept."""
    if not (path := Path("runs", "recipes", case.name, f"{way.__name__}.npz")).exists():
        trainings = [trained(case, way, seed) for seed in range(_MODELS)]
        (first, told), data = trainings[0], case.data
        bound = {name: value for name, value in told.items() if name in declared(StudyOptions)}
        study = dv.Study(first.model, first.rows, data.val, data.test, **bound)
        options = filled(ForecastOptions, told)
        step = ForecastStep(study._context, options, None)
        rows = step.rows()
        runs = step.budget.runs
        retrainer = cast(KerasRetrainer, step.retrainer)
        refits = [
            retrainer.measured(Refit(0, arrays={"weights": joined(fit.model.trainable_weights)}))
            for fit, _ in trainings
        ]
        for in_fit_order in (retrainer.has_fit_order(), False):
            refits += retrainer.fit(range(runs), step.training._replace(in_fit_order=in_fit_order))
        task = step.data.task
        on_test = retrainer.evaluate("test", refits)
        decisions = np.array([task.compact_decisions(scored.predictions) for scored in on_test])
        traits = traits_of(retrainer, task, rows, refits).take(1 + np.arange(len(refits)))
        write_arrays(path, traits._asdict() | {"decisions": decisions})
    return read_arrays(path)


def verdicts(kept: dict[str, np.ndarray], count: int) -> Iterator[dict[str, Any]]:
    """For each model against `count` runs: whether it is turned away, and the forecast's error."""
    traits, decisions = Traits(*(kept[name] for name in Traits._fields)), kept["decisions"]
    pairs = combinations(decisions[:_MODELS], 2)
    truth = np.mean([first != second for first, second in pairs])
    pools = np.arange(_MODELS, len(decisions)).reshape(2, -1, count)
    for model in range(_MODELS):
        in_order, reshuffled = pools[:, model % pools.shape[1]]
        tried = traits.take(np.r_[model, in_order[:LEAST_FULL_RUNS]])
        is_other = stands_apart(tried.apart) or any(unlike(traits.take(np.r_[model, in_order])))
        runs = reshuffled if is_other else in_order
        factor = np.mean(decisions[runs] != decisions[model]) / truth
        yield {"turned_away": any(unlike(traits.take(np.r_[model, runs]))), "factor": factor}


@command(__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(EPOCHS)))
def main(names: tuple[str, ...]) -> None:
    warnings.simplefilter("ignore", dv.DiverseWarning)
    lines = []
    for case in map(Case, names or _USUAL):
        for way in TRUE + WRONG:
            kept = measured(case, way)
            about = {"data": case.name, "training": way.__name__, "is_true": way in TRUE}
            for count in (own for own in (4, 8, 32) if 2 * own <= len(kept["decisions"]) - _MODELS):
                lines += [about | {"runs": count} | line for line in verdicts(kept, count)]
    table = pd.DataFrame(lines)
    table["let_through"] = ~table.pop("turned_away")
    table["and_far_off"] = table["let_through"] & (np.abs(np.log(table["factor"])) > np.log(_FAR))
    counts = {"models": ("factor", "size"), "median_factor": ("factor", "median")}
    counts |= {name: (name, "sum") for name in ("let_through", "and_far_off")}
    click.echo(table.groupby(["is_true", "runs"]).agg(**counts).to_string())
    if not names:
        by_case = table.groupby(["data", "training", "is_true", "runs"], sort=False).agg(**counts)
        results.write_table(results.folder("forecast", "recipes.csv"), by_case.reset_index())


if __name__ == "__main__":
    main()
