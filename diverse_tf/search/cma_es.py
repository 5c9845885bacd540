"""The paper's search: CMA-ES over z, scored on training rows (section 3)."""

from collections.abc import Iterator, Mapping

import cma
import numpy as np

from diverse_tf.engine.evaluation import Engine, Rows
from diverse_tf.errors import DiverseError
from diverse_tf.search.checkpoint import Columns, stored_generation
from diverse_tf.search.fitness import log_fitness
from diverse_tf.search.settings import Settings, population_size

_COVARIANCES: dict[str, dict[str, int]] = {
    "full": {},
    "dd": {"CMA_diagonal_decoding": 1},  # Akimoto and Hansen's dd-CMA-ES
    "diagonal": {"CMA_diagonal": True},  # separable CMA-ES
}
_STREAM = 2


def generations(
    engine: Engine,
    train: Rows,
    val: Rows,
    settings: Settings,
    sigma0: float,
    done: Mapping[str, np.ndarray],
) -> Iterator[Columns]:
    """Each generation's candidates and their scores, until the budget is spent.

    `done` holds the generations of an interrupted run. Telling them to a fresh strategy brings
    it to the same state, so that no optimiser has to be stored.
    """
    size = population_size(settings.latent_dim)
    strategy = _strategy(settings, sigma0, size)
    for generation, first in enumerate(range(0, settings.candidates, size)):
        population = strategy.ask()
        z = np.array(population)[: settings.candidates - first]
        if columns := stored_generation(done, generation):
            if not np.allclose(columns["z"], z, rtol=1e-6, atol=0):
                raise DiverseError(
                    "The interrupted run cannot be continued: this version of cma or NumPy "
                    "draws other candidates. Use the versions in its run.json, or a new folder."
                )
        else:
            columns = {"generation": np.full(len(z), generation), "z": z}
            columns |= _evaluate(engine, train, val, z, settings)
        yield columns
        if len(z) == size:
            strategy.tell(population, (-columns["log_fitness"]).tolist())


def _evaluate(engine: Engine, train: Rows, val: Rows, z: np.ndarray, settings: Settings) -> Columns:
    modulations = engine.network.modulations(z)
    on_train, on_val = engine.score(train, modulations), engine.score(val, modulations)
    fitness = log_fitness(
        on_train.loss,
        on_train.tvd,
        on_train.disagreement,
        reference_loss=train.loss,
        epsilon=settings.epsilon,
        lam=settings.lam,
    )
    return {
        "log_fitness": fitness,
        **{f"train_{name}": column for name, column in on_train._asdict().items()},
        **{f"val_{name}": column for name, column in on_val._asdict().items()},
    }


def _strategy(settings: Settings, sigma0: float, size: int) -> cma.CMAEvolutionStrategy:
    rng = np.random.default_rng([settings.seed, _STREAM])
    options = {
        "popsize": size,
        # Any numeric seed would make pycma reseed NumPy's global generator.
        "seed": np.nan,
        "randn": lambda *shape: rng.standard_normal(shape),
        "verbose": -10,
        "verb_log": 0,
        "signals_filename": "",
        **_COVARIANCES[settings.covariance],
    }
    return cma.CMAEvolutionStrategy(settings.z0, sigma0, options)
