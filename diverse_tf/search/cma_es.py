"""`method="diverse"` is the paper's search: CMA-ES over z, scored on training rows (section 3)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from diverse_tf.errors import (
    DiverseError,
    check_choice,
    check_number,
)
from diverse_tf.models.knobs import Knobs
from diverse_tf.models.rows import Columns
from diverse_tf.search.base import Search, SearchData
from diverse_tf.search.fitness import log_fitness
from diverse_tf.search.step_size import find_step_size

if TYPE_CHECKING:
    import cma
from diverse_tf.sets.rules import Rule

STARTS = ("zeros", "ones", *(f"seed_{number}" for number in range(8)))
COVARIANCES: dict[str, dict[str, int]] = {
    "full": {},
    "dd": {"CMA_diagonal_decoding": 1},  # Akimoto and Hansen's dd-CMA-ES
    "diagonal": {"CMA_diagonal": True},  # separable CMA-ES
}

_EVALUATIONS_PER_DIMENSION = 80
_START_NOISE = 0.1
_STREAM = 2


@dataclass(frozen=True, kw_only=True)
class CmaEs(Search):
    """Search the latent vector z with CMA-ES. `audit` describes the settings."""

    candidates: Any = None  # by default, the paper's budget for `latent_dim`
    latent_dim: int = 8
    sigma0: float | str = "auto"
    z0: Any = "zeros"
    lam: float = 0.5
    covariance: str = "full"

    scores_on_train = True

    def checked(self) -> Self:
        """Refuse bad settings, and fill in the default budget and the numbers of a named `z0`."""
        latent_dim = self.latent_dim
        sigma0 = self.sigma0
        if not (isinstance(sigma0, str) and sigma0 == "auto"):
            sigma0 = check_number("sigma0, unless 'auto',", sigma0, 1e-12, 100)
        return replace(
            self,
            candidates=paper_budget(latent_dim) if self.candidates is None else self.candidates,
            sigma0=sigma0,
            z0=_start(self.z0, latent_dim).tolist(),
            lam=check_number("lam (λ)", self.lam, 0, 1),
            covariance=check_choice("covariance", self.covariance, COVARIANCES),
        )

    def choose(self, knobs: Knobs, data: SearchData, rule: Rule) -> dict[str, Any]:
        if self.sigma0 != "auto":
            return {}
        return {"sigma0": find_step_size(data.judge, self.seed)}

    if_guards_fail = f"{Search.if_guards_fail} The methods 'rays' and 'aimed' stop short of them."

    def run(self, knobs: Knobs, data: SearchData, rule: Rule) -> Iterator[Columns]:
        """Yield the generations of CMA-ES.

        Telling an interrupted run's generations to a fresh strategy brings it to the same state, so
        that no optimiser has to be stored.
        """
        size = population_size(self.latent_dim)
        strategy = self._strategy(size)
        for generation, first in enumerate(range(0, self.candidates, size)):
            population = strategy.ask()
            z = np.array(population)[: self.candidates - first]
            columns = data.stored(generation) or _evaluate(knobs, data, z, rule, self.lam)
            if not np.allclose(columns["z"], z, rtol=1e-6, atol=0):
                raise DiverseError(
                    "The interrupted run cannot be continued: this version of cma or NumPy "
                    "draws other candidates. Use the versions in its run.json, or a new folder."
                )
            yield columns
            # Only the last generation can be cut short, and nothing is drawn after it.
            if len(z) == size:
                strategy.tell(population, (-columns["log_fitness"]).tolist())

    def facts(self) -> dict[str, Any]:
        return {"latent_dim": self.latent_dim, "sigma0": self.sigma0}

    def advice(self, closest: float, rule: Rule) -> str:
        """Return the message for an empty set. `closest` is the least rise in validation loss."""
        remedies = []
        if any(self.z0):
            remedies.append("start from z0='zeros'")
        remedies.append("try more candidates" if self.sigma0 == "auto" else "use sigma0='auto'")
        how_close = "all overflowed"
        if np.isfinite(closest):
            how_close = f"the closest was {closest:.3g} above"
        return (
            f"The set is empty: no candidate came within epsilon = {rule.epsilon:g} of the "
            f"model's validation loss ({how_close}). That does not show that its decisions are "
            f"stable. To find members, {', '.join(remedies)}, or raise epsilon."
        )

    def _strategy(self, size: int) -> "cma.CMAEvolutionStrategy":
        """Return a silent CMA-ES with `size` candidates a generation, and its own generator."""
        import cma  # it loads pyplot, which the other searches are spared

        rng = np.random.default_rng([self.seed, _STREAM])
        options = {
            "popsize": size,
            # Any numeric seed would make pycma reseed NumPy's global generator.
            "seed": np.nan,
            "randn": lambda *shape: rng.standard_normal(shape),
            "verbose": -10,
            "verb_log": 0,
            "signals_filename": "",
            **COVARIANCES[self.covariance],
        }
        return cma.CMAEvolutionStrategy(self.z0, self.sigma0, options)


def population_size(latent_dim: int) -> int:
    """Return the number of candidates in a generation, which is CMA-ES's default."""
    return 4 + math.floor(3 * math.log(latent_dim))


def paper_budget(latent_dim: int) -> int:
    """Return 80 evaluations per dimension, rounded up to whole generations."""
    size = population_size(latent_dim)
    return size * math.ceil(_EVALUATIONS_PER_DIMENSION * latent_dim / size)


def _evaluate(knobs: Knobs, data: SearchData, z: np.ndarray, rule: Rule, lam: float) -> Columns:
    """Return a generation's columns: z, its fitness, and its training and validation scores."""
    modulations = knobs.latent_space.modulations(z)
    on_train = knobs.evaluator.score(data.train, modulations)
    on_val = data.judge.columns(modulations)
    fitness = log_fitness(
        on_train.loss,
        on_train.tvd / data.judge.unit,
        on_train.disagreement,
        reference_loss=data.train.loss,
        epsilon=rule.epsilon,
        lam=lam,
    )
    return {"z": z, "log_fitness": fitness, **on_train.columns("train"), **on_val}


def _start(z0: Any, latent_dim: int) -> np.ndarray:
    """Return the starting z: one of the paper's ten, by name, or the user's own.

    "seed_N" is a little noise around ones if N is even, and around zeros if it is odd.
    """
    if isinstance(z0, str):
        name = check_choice("z0", z0, STARTS)
        if not name.startswith("seed_"):
            return np.full(latent_dim, float(name == "ones"))
        seed = int(name.removeprefix("seed_"))
        return np.random.default_rng(seed).normal(1 - seed % 2, _START_NOISE, latent_dim)
    start = np.asarray(z0)
    if (
        start.shape != (latent_dim,)
        or start.dtype.kind not in "iuf"
        or not np.isfinite(start).all()
    ):
        raise DiverseError(f"z0 must be a name or {latent_dim} finite numbers, not {z0!r}.")
    return start.astype(float)
