"""The search's options, checked before any work starts."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from diverse_tf.errors import MAX_SEED, DiverseError, check_choice, check_integer, check_number

METHODS = ("diverse", "rays", "aimed")
COMPILERS = ("auto", "xla", "graph")
PRECISIONS = ("float32", "bfloat16")
COVARIANCES = ("full", "dd", "diagonal")
STARTS = ("zeros", "ones", *(f"seed_{number}" for number in range(8)))
MAX_CANDIDATES = 1_000_000

_EVALUATIONS_PER_DIMENSION = 80
_START_NOISE = 0.1


@dataclass(frozen=True)
class Settings:
    """Plain JSON values, as a run folder records them. Make one with `checked_settings`."""

    method: str
    epsilon: float
    latent_dim: int
    sigma0: float | str
    z0: list[float]
    lam: float
    candidates: int
    seed: int
    compile: str
    search_rows: int | None
    precision: str
    covariance: str


def population_size(latent_dim: int) -> int:
    return 4 + math.floor(3 * math.log(latent_dim))


def paper_budget(latent_dim: int) -> int:
    """80 evaluations per dimension, rounded up to whole generations."""
    size = population_size(latent_dim)
    return size * math.ceil(_EVALUATIONS_PER_DIMENSION * latent_dim / size)


def checked_settings(
    *,
    method: Any,
    epsilon: Any,
    latent_dim: int,
    sigma0: Any,
    z0: Any,
    lam: Any,
    candidates: Any,
    seed: Any,
    compile: Any,
    search_rows: Any,
    precision: Any,
    covariance: Any,
) -> Settings:
    if not (isinstance(sigma0, str) and sigma0 == "auto"):
        sigma0 = check_number("sigma0, unless 'auto',", sigma0, 1e-12, 100)
    if search_rows is not None:
        search_rows = check_integer("search_rows", search_rows, 1, 10**12)
    if candidates is None:
        candidates = paper_budget(latent_dim if method == "diverse" else 2)
    return Settings(
        method=check_choice("method", method, METHODS),
        epsilon=check_number("epsilon", epsilon, 0),
        latent_dim=latent_dim,
        sigma0=sigma0,
        z0=_start(z0, latent_dim).tolist(),
        lam=check_number("lam (λ)", lam, 0, 1),
        candidates=check_integer("candidates", candidates, 1, MAX_CANDIDATES),
        seed=check_integer("seed", seed, 0, MAX_SEED),
        compile=check_choice("compile", compile, COMPILERS),
        search_rows=search_rows,
        precision=check_choice("precision", precision, PRECISIONS),
        covariance=check_choice("covariance", covariance, COVARIANCES),
    )


def _start(z0: Any, latent_dim: int) -> np.ndarray:
    """One of the paper's ten starts, with or without its `z0_` prefix, or the user's own."""
    if isinstance(z0, str):
        name = check_choice("z0", z0.removeprefix("z0_"), STARTS)
        if not name.startswith("seed_"):
            return np.full(latent_dim, float(name == "ones"))
        number = int(name.removeprefix("seed_"))
        return np.random.default_rng(number).normal(1 - number % 2, _START_NOISE, latent_dim)
    start = np.asarray(z0)
    if (
        start.shape != (latent_dim,)
        or start.dtype.kind not in "iuf"
        or not np.isfinite(start).all()
    ):
        raise DiverseError(f"z0 must be a name or {latent_dim} finite numbers, not {z0!r}.")
    return start.astype(float)
