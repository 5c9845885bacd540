"""Figure 4: every method with the same m, on the same rows, and for several seeds."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

import diverse_tf as dv
from baselines.judging import Candidate, Judge, prepared, timed_set
from diverse_tf.search.cma_es import paper_budget
from experiments.data import Data
from experiments.networks.experiment import Experiment
from experiments.scales import BASE, EPSILONS
from experiments.stored import DRAWN, SETTING, SHORT, best_settings

_FEW_ROWS = 8

Run = tuple[str, Sequence[float], Callable[[], dv.RashomonSet]]


def comparison(experiment: Experiment, sweep: pd.DataFrame) -> pd.DataFrame:
    """A line for each method, seed and ε."""
    best = best_settings(sweep.assign(network=experiment.name))
    m, lines = experiment.recipe.compared, []

    def measured(seed: int, method: str, levels: Sequence[float], make: Callable[[], Any]) -> Any:
        experiment.say(f"{method}, m = {m}, seed {seed}")
        found = make()
        facts = {"method": method, "seed": seed}
        return [facts | {"epsilon": level, **found.within(level).metrics()} for level in levels]

    for seed in range(experiment.recipe.seeds):
        for name, run in _runs(experiment, best, seed):
            lines += experiment.kept(f"comparison/{name}_{m}_{seed}", partial(measured, seed, *run))
    return pd.DataFrame(lines)


def _runs(experiment: Experiment, best: pd.DataFrame, seed: int) -> Iterator[tuple[str, Run]]:
    """Each under a name that says all its settings, with the ε at which it is read."""
    recipe, data, m = experiment.recipe, experiment.compared, experiment.recipe.compared

    def searched(**options: Any) -> dv.RashomonSet:
        return experiment.search(data, candidates=m, **options).rashomon_set

    for values, part in best.groupby(SETTING):
        levels = part["epsilon"].tolist()
        options = dict(zip(SETTING, values, strict=True)) | {"seed": seed, "epsilon": max(levels)}
        name = "_".join(map(str, [*values, *levels]))
        yield f"short_{name}", (SHORT, levels, partial(searched, **options))
        budget = paper_budget(options["latent_dim"])
        if (longer := min(budget, recipe.swept or budget)) > m:
            drawn = partial(drawn_from, experiment, data, m, options | {"candidates": longer})
            yield f"of_{longer}_{name}", (DRAWN, levels, drawn)
    yield "retraining", ("Retraining", EPSILONS, partial(experiment.retraining, m, seed))
    for title, on in (("Dropout", "activations"), ("Dropout on weights", "weights")):
        yield on, (title, EPSILONS, partial(experiment.dropout, data, m, on=on, seed=seed))
    # Their members lie at the edge of the set, so each ε would need a search of its own.
    for title, method in recipe.stronger.items():
        yield method, (title, [BASE["epsilon"]], partial(searched, method=method, seed=seed))


def drawn_from(
    experiment: Experiment, data: Data, m: int, options: Mapping[str, Any]
) -> dv.RashomonSet:
    """m candidates at random from a search that had time to adapt, as one of m has not.

    Only the training rows steer it, so the others can wait until the m are drawn.
    """
    seed = options["seed"]
    search = experiment.search(data.sample(None, _FEW_ROWS, _FEW_ROWS), **options)
    z = search.candidates.sample(m, random_state=seed).filter(regex="^z_")
    sites = {"latent_dim": z.shape[1], "seed": seed, "sites": experiment.network.sites}
    judge = Judge(*prepared(experiment.reference, data.val, data.test, **sites), len(z))
    modulations = judge.network.modulations(z.to_numpy())
    losses = judge.engine.score(judge.validate(), modulations).loss

    def predict(modulation: np.ndarray) -> np.ndarray:
        return judge.engine.predict(judge.test.inputs, modulation[None])[0]

    facts = z.assign(val_loss=losses).to_dict("records")
    candidates = (
        Candidate(cast(dict[str, Any], line), partial(predict, modulation))
        for line, modulation in zip(facts, modulations, strict=True)
    )
    return timed_set(judge, candidates, options["epsilon"], time.perf_counter())
