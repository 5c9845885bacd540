"""The three scales. Everything else in `experiments` is the same code for all of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from diverse_tf.search.cma_es import STARTS

EPSILONS = (0.01, 0.02, 0.03, 0.04, 0.05)
STRONGER = {"Rays (ours)": "rays", "Aimed (ours)": "aimed"}
LATENT_DIMS = (2, 4, 8, 16, 32, 64)
SIGMAS = (0.1, 0.2, 0.3, 0.4, 0.5)
LAMBDAS = (0.0, 0.25, 0.5, 0.75, 1.0)
# The setting that the paper gives for its timings; a grid keeps what it does not vary.
BASE: dict[str, Any] = {"latent_dim": 2, "sigma0": 0.1, "z0": "zeros", "epsilon": 0.05}

Grids = Mapping[str, Mapping[str, Sequence[Any]]]


@dataclass(frozen=True)
class Recipe:
    """One network at one scale. None means all, or the paper's number.

    Attributes:
        data: the name of a file in the data folder, or of a bundled set.
        weights: "keras" or "timm" for ImageNet weights, or None to train from scratch.
        width: a factor on the number of channels.
        blocks: the most blocks in a stage of the ResNet, and in the ViT.
        search_rows, val_rows, test_rows: what the methods see. Training always uses every row.
        timed: candidates timed for a cell of Table 1, past which it is extrapolated.
        timed_retrainings: the same for retraining.
        retrainings: the pool of Figure 4.
        swept: candidates in a run of a sweep, and of dropout in Figure 4.
        stronger: candidates of rays and of aimed, timed for Table 1 and drawn in Figure 4.
        ablated: members in Figure 8.
        grids: for each setting that a figure varies, its runs.
    """

    data: str
    pixels: int
    epochs: int
    grids: Grids
    weights: str | None = None
    width: float = 1.0
    blocks: int | None = None
    search_rows: int | None = None
    val_rows: int | None = None
    test_rows: int | None = None
    timed: int | None = None
    timed_retrainings: int | None = None
    retrainings: int = 640
    swept: int | None = None
    stronger: int | None = None
    ablated: int | None = None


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
PAPER = {
    "mnist": Recipe("mnist", 28, 50, _PAPER_GRIDS),
    "pneumoniamnist": Recipe("pneumoniamnist_224", 224, 25, _PAPER_GRIDS, weights="keras"),
    "cifar10": Recipe("cifar10", 32, 30, _PAPER_GRIDS, weights="keras"),
    "vit": Recipe("cifar10", 72, 75, {"z0": {**_FULL, "latent_dim": [2]}}),
}

_LAPTOP_GRIDS: Grids = {
    "latent_dim": {"latent_dim": LATENT_DIMS, "z0": ["zeros", "seed_1"]},
    "sigma0": {"sigma0": SIGMAS, "z0": ["zeros", "seed_1"]},
    "z0": {"z0": ["zeros", "ones", "seed_0", "seed_1"], "sigma0": [0.1, 0.3]},
    "lam": {"lam": LAMBDAS},
}
_DEEP = Recipe(
    "cifar10_subset",
    pixels=16,
    epochs=4,
    grids=_LAPTOP_GRIDS,
    search_rows=256,
    val_rows=256,
    test_rows=384,
    timed=162,
    timed_retrainings=1,
    retrainings=3,
    swept=60,
    stronger=16,
    ablated=8,
)
LAPTOP = {
    "mnist": Recipe(
        "mnist", 28, 50, _LAPTOP_GRIDS, timed_retrainings=5, retrainings=20, swept=320, stronger=162
    ),
    "pneumoniamnist": replace(_DEEP, data="pneumoniamnist", pixels=28, epochs=4, weights="timm"),
    "cifar10": _DEEP,
    "vit": replace(_DEEP, pixels=24, epochs=18, grids={"z0": _LAPTOP_GRIDS["z0"]}, timed=None),
}

_TINY = Recipe(
    "digits",
    pixels=8,
    epochs=2,
    grids={
        "latent_dim": {"latent_dim": [2, 4]},
        "sigma0": {"sigma0": [0.1, 0.3]},
        "z0": {"z0": ["zeros", "seed_1"]},
        "lam": {"lam": [0.0, 0.5]},
    },
    width=1 / 8,
    blocks=1,
    search_rows=64,
    val_rows=64,
    test_rows=64,
    timed=12,
    timed_retrainings=1,
    retrainings=2,
    swept=12,
    stronger=2,
    ablated=2,
)
SMOKE = {
    "mnist": replace(_TINY, epochs=10, width=1.0, timed=None),
    "pneumoniamnist": replace(_TINY, data="digits_parity", epochs=3),
    "cifar10": replace(_TINY, epochs=6),
    "vit": replace(_TINY, pixels=12, grids={"z0": _TINY.grids["z0"]}),
}

SCALES = {"paper": PAPER, "laptop": LAPTOP, "smoke": SMOKE}
