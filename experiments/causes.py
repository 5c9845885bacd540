"""Runs that test why a larger d gains more on MNIST here than in the paper."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import diverse_tf as dv
from diverse_tf.film.rebuild import rebuild
from diverse_tf.search.cma_es import paper_budget
from experiments.networks.experiment import Experiment
from experiments.scales import BASE, LATENT_DIMS
from experiments.stored import SHARED, SHORT_STEP


def causes(experiment: Experiment) -> pd.DataFrame:
    """With one draw of the projections for all sites, as in the authors' code; and with a σ0 at
    which a step of the large z is as long as one of the small."""
    (small, *_, large), recipe = LATENT_DIMS, experiment.recipe
    settings = [(SHARED, small), (SHARED, large), (SHORT_STEP, large)]

    def run(variant: str, latent_dim: int, seed: int) -> dict[str, Any]:
        experiment.say(f"{variant}, d = {latent_dim}, seed {seed}")
        network = rebuild(experiment.reference, latent_dim=latent_dim, seed=seed)
        options: Any = BASE | {"latent_dim": latent_dim, "seed": seed}
        if variant == SHARED:
            first = network.projections[..., : network.sites[0].channels]
            network = replace(network, projections=np.tile(first, len(network.sites)))
        else:
            options["sigma0"] *= math.sqrt(small / latent_dim)
        count = min(budget := paper_budget(latent_dim), recipe.swept or budget)
        found = dv.audit(
            dv.ModulatedModel(network), **vars(experiment.swept), **options, candidates=count
        )
        return {"variant": variant, **options, "ambiguity": found.summary["ambiguity"]}

    return pd.DataFrame(
        experiment.kept(f"causes/{variant} {d} {seed}", partial(run, variant, d, seed))
        for variant, d in settings
        for seed in range(recipe.seeds)
    )
