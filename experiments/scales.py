"""The scales. Everything else in `experiments` is the same code for all of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from diverse_tf.search.cma_es import STARTS

EPSILONS = (0.01, 0.02, 0.03, 0.04, 0.05)
STRONGER = {"Rays (ours)": "rays", "Aimed (ours)": "aimed"}
LATENT_DIMS = (2, 4, 8, 16, 32, 64)
SIGMAS = (0.1, 0.2, 0.3, 0.4, 0.5)
LAMBDAS = (0.0, 0.25, 0.5, 0.75, 1.0)
# The setting that the paper gives for its timings; a grid keeps what it does not vary.
BASE: dict[str, Any] = {"latent_dim": 2, "sigma0": 0.1, "z0": "zeros", "epsilon": 0.05}
# Where the paper has each network's strongest sites, as shares of its depth.
SITE_DEPTHS = {"mnist": (0, 0.5), "pneumoniamnist": (0, 2 / 3), "cifar10": (0.25, 0.75)}

Grids = Mapping[str, Mapping[str, Sequence[Any]]]
Counts = tuple[int | None, int | None, int | None]  # of the training, validation and test rows

_ALL: Counts = None, None, None


def is_where_claimed(network: str, sites: int) -> np.ndarray:
    """Return for each site whether it lies at the depth that the paper finds strongest."""
    first, last = SITE_DEPTHS[network]
    depth = (np.arange(sites) + 0.5) / sites
    return (depth > first) & (depth < last)


@dataclass(frozen=True)
class Trials:
    """The runs of one seed in `experiments.trials`. All validation rows admit their candidates.

    Attributes:
        m: the candidates of every method. Those of a search are drawn at random from all of its.
        searches: by name, the options of `audit` that differ from `BASE`.
    """

    m: int
    searches: Mapping[str, Mapping[str, Any]]
    search_rows: int | None = None
    test_rows: int | None = None

    def cut(self, m: int, candidates: int, **changes: Any) -> "Trials":
        """Return these trials with a smaller `m`, and each search cut at `candidates`."""
        searches = {name: {**s, "candidates": candidates} for name, s in self.searches.items()}
        return replace(self, m=m, searches=searches, **changes)


@dataclass(frozen=True)
class Recipe:
    """One network at one scale. None means all, or the paper's number.

    Attributes:
        data: the name of a file in the data folder, or of a bundled set.
        epochs: the most in each stage of training.
        grids: for each setting that a figure varies, its runs.
        weights: "keras" for its network with ImageNet weights, or "keras_random" without. Or
            timm's network, with the weights of this repository on Hugging Face, or with None.
        width: a factor on the number of channels.
        blocks: the most blocks in a stage of the ResNet, and in the ViT.
        rows: what is read of the data. Training uses it all.
        compared_rows: what Figure 4 searches, admits and measures on. Table 1 times those.
        swept_rows: the same for the other figures.
        seeds: the runs of each method in Figure 4, and of each site in Figure 8.
        compared: m in Figure 4, for every method.
        swept: the most candidates in a run of a sweep.
        timed: candidates timed for a cell of Table 1, past which it is extrapolated.
        timed_stronger: the same for rays and aimed. With 0 they are left out, of Figure 4 too.
        timed_retrainings: the same for retraining.
        timed_epochs: those of each stage that are timed of `fit`, in place of whole trainings.
        ablated: members of each run in Figure 8.
        trials: the paired runs on which the claims are judged.
    """

    data: str
    pixels: int
    epochs: int
    grids: Grids
    weights: str | None = None
    width: float = 1.0
    blocks: int | None = None
    rows: Counts = _ALL
    compared_rows: Counts = _ALL
    swept_rows: Counts = _ALL
    seeds: int = 3
    compared: int = 162
    swept: int | None = None
    timed: int | None = None
    timed_stronger: int | None = None
    timed_retrainings: int | None = None
    timed_epochs: int | None = None
    ablated: int | None = None
    trials: Trials = Trials(0, {})

    @property
    def stronger(self) -> Mapping[str, str]:
        return {} if self.timed_stronger == 0 else STRONGER


_FULL: dict[str, Sequence[Any]] = {
    "latent_dim": LATENT_DIMS,
    "sigma0": SIGMAS,
    "z0": STARTS,
    "epsilon": EPSILONS,
}
_PAPER_GRIDS: Grids = {
    **dict.fromkeys(("latent_dim", "sigma0", "z0"), _FULL),
    "lam": {"lam": LAMBDAS, "z0": STARTS},
}
# "DIVERSE" is the setting of the paper's Table 3 at ε = 0.05. On MNIST, the effect of ε is taken in
# the middle of the paper's grid, by a search at each ε.
_MIDDLE = {"latent_dim": 8, "sigma0": 0.3}
_MLP_TRIALS = Trials(
    162,
    {
        "DIVERSE": {"latent_dim": 64, "sigma0": 0.2},
        "loose": _MIDDLE,
        "tight": {**_MIDDLE, "epsilon": EPSILONS[0]},
    },
)
_BY_D = {f"d={d}": {"latent_dim": d} for d in (4, 16)}
_RESNET_TRIALS = Trials(162, {"DIVERSE": {"latent_dim": 4, "z0": "seed_5"}, **_BY_D})
_VGG_TRIALS = Trials(162, {"DIVERSE": {"latent_dim": 8, "z0": "seed_5"}, **_BY_D})
PAPER = {
    "mnist": Recipe("mnist", 28, 50, _PAPER_GRIDS, trials=_MLP_TRIALS),
    "pneumoniamnist": Recipe(
        "pneumoniamnist_224", 224, 25, _PAPER_GRIDS, weights="keras", trials=_RESNET_TRIALS
    ),
    "cifar10": Recipe("cifar10", 32, 30, _PAPER_GRIDS, weights="keras", trials=_VGG_TRIALS),
    "vit": Recipe("cifar10", 72, 75, {"z0": {**_FULL, "latent_dim": [2]}}),
}


def _one_at_a_time(seeds: int, **varied: Sequence[Any]) -> Grids:
    return {name: {name: values, "seed": range(seeds)} for name, values in varied.items()}


_ENDS = {"sigma0": (0.1, 0.5), "z0": ("zeros", "ones"), "lam": (0.0, 0.5, 1.0)}
_DEEP = Recipe(
    "cifar10_subset",
    pixels=32,
    epochs=30,
    grids=_one_at_a_time(3, latent_dim=(2, 4, 16), **_ENDS),
    weights="timm/vgg16.tv_in1k",
    compared_rows=(256, None, 1000),
    swept_rows=(256, 256, 256),
    compared=8,
    swept=48,
    timed=12,
    timed_stronger=12,
    timed_retrainings=2,
    timed_epochs=2,
    ablated=2,
)


def _deep_trials(latent_dim: int) -> Trials:
    """A search of 48 candidates is too short for the paper's best d, so take our Table 3's."""
    guide = {"precision": "bfloat16"}
    searches = {name: {**options, "candidates": 96, **guide} for name, options in _BY_D.items()}
    best = {"latent_dim": latent_dim, "candidates": 48, **guide}
    return Trials(16, {"DIVERSE": best, **searches}, search_rows=256, test_rows=1000)


LAPTOP = {
    "mnist": replace(
        PAPER["mnist"],
        grids=_one_at_a_time(3, latent_dim=LATENT_DIMS, **_ENDS),
        swept=320,
        timed_stronger=162,
        timed_retrainings=4,
        ablated=32,
        trials=_MLP_TRIALS.cut(16, 320, search_rows=6000),
    ),
    "pneumoniamnist": replace(
        _DEEP,
        data="pneumoniamnist",
        pixels=64,
        epochs=25,
        weights="timm/resnet50.tv_in1k",
        trials=_deep_trials(2),
    ),
    "cifar10": replace(_DEEP, trials=_deep_trials(4)),
    "vit": replace(
        _DEEP, pixels=24, epochs=18, weights=None, grids={"z0": _DEEP.grids["z0"]}, swept=None
    ),
}

_FEW: dict[str, Any] = {
    "grids": _one_at_a_time(1, latent_dim=[2, 4], sigma0=[0.1], z0=["zeros"], lam=[0.5]),
    "seeds": 1,
    **dict.fromkeys(("compared", "timed_stronger"), 2),
    **dict.fromkeys(("swept", "timed"), 6),
    **dict.fromkeys(("timed_retrainings", "ablated"), 1),
}
_TINY = Recipe(
    "digits", 8, 2, width=1 / 8, blocks=1, rows=(512, 64, 64), trials=_VGG_TRIALS.cut(2, 6), **_FEW
)
SMOKE = {
    "mnist": replace(_TINY, epochs=10, width=1.0, trials=_MLP_TRIALS.cut(2, 6)),
    "pneumoniamnist": replace(_TINY, data="digits_parity", epochs=4, timed_stronger=0),
    "cifar10": replace(_TINY, epochs=12, timed_stronger=0),
    "vit": replace(_TINY, pixels=12, grids={"z0": _TINY.grids["z0"]}),
}

# The paper's networks at their full size, on a few rows of the laptop's data.
REHEARSAL = {
    name: replace(
        recipe,
        **dict[str, Any](_FEW, grids=SMOKE[name].grids, timed_stronger=SMOKE[name].timed_stronger),
        data=LAPTOP[name].data,
        weights=recipe.weights and "keras_random",
        epochs=1,
        trials=SMOKE[name].trials,
        rows=(64, 8, 8),
        compared_rows=(8, None, None),
        swept_rows=(8, None, None),
    )
    for name, recipe in PAPER.items()
}

SCALES = {"paper": PAPER, "laptop": LAPTOP, "smoke": SMOKE, "rehearsal": REHEARSAL}
