"""Name the FiLM sites of a network of any library, and choose among them."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from diverse_tf.errors import DiverseError, as_names, caveat, check_choice, listing

PAPER_KINDS = ("dense", "conv", "res")
_EXTRA_KINDS = ("embedding", "recurrent", "attention", "norm", "inner", "block", "input")
SENSITIVE = "sensitive"
PROJECTION_STD = 0.5
PREFIXES = {kind: f"film_{kind}" for kind in PAPER_KINDS + _EXTRA_KINDS} | {"dense": "film"}


@dataclass(frozen=True)
class Site:
    """A site applies FiLM to `channels` along `axis` of a layer's output or of one operand.

    Attributes:
        layer: the `key` of its step.
        inner: for a site inside that step, the index of its layer among the `inner_layers`.
        shown: the name that the user knows the layer by.
        is_trained: whether training would change that layer.
    """

    name: str
    kind: str
    layer: str
    operand: int | None
    axis: int
    channels: int
    inner: int | None = None
    shown: str = ""
    is_trained: bool = True


S = TypeVar("S", bound=Site)


def numbered(sites: Iterable[S]) -> list[S]:
    """Return the sites that have channels, named by kind and numbered in the order given."""
    named = []
    counts = Counter[str]()
    for site in (site for site in sites if site.channels):
        counts[site.kind] += 1
        named.append(replace(site, name=f"{PREFIXES[site.kind]}_{counts[site.kind]}"))
    return named


def channels_of(sites: Sequence[Site]) -> dict[str, slice]:
    """Return the slice of a modulation's channels that belongs to each site, by name."""
    ends = np.cumsum([site.channels for site in sites]).tolist()
    return {
        site.name: slice(end - site.channels, end) for site, end in zip(sites, ends, strict=True)
    }


def draw_projections(sites: Sequence[Site], latent_dim: int, seed: int) -> np.ndarray:
    """Draw W_γ and W_β for all sites side by side, (2, latent_dim, channels).

    Each site has its own random stream, so its projections do not depend on which others are
    chosen.
    """
    draws = [
        np.random.default_rng([seed, zlib.crc32(site.name.encode())]).normal(
            0, PROJECTION_STD, (2, latent_dim, site.channels)
        )
        for site in sites
    ]
    return np.concatenate(draws, axis=2).astype(np.float32)


def select_sites(sites: Sequence[S], wanted: str | Iterable[str] | None) -> tuple[S, ...]:
    """Return the `wanted` sites, which keep the names that they have among all sites.

    `wanted` holds "all", "trainable", kinds, or names of sites or of the user's layers. None gives
    the default sites, perhaps with a caveat. A choice that matches no site is refused.
    """
    if not sites:
        raise DiverseError(
            "The model has no FiLM site: it needs a layer with a weight matrix that reads numbers."
        )
    if wanted is None:
        return _default_sites(sites)
    if SENSITIVE in as_names(wanted):
        raise DiverseError(
            "sites='sensitive' is measured on validation rows. Pass it to audit or review, with "
            "the model itself."
        )
    by_layer_path: dict[str, list[S]] = defaultdict(list)
    for site in sites:
        # A site in "encoder/dense" is found under "encoder" and under "encoder/dense".
        for part in re.finditer(r"[^/.]+", site.shown):
            by_layer_path[site.shown[: part.end()]].append(site)
    # These names take precedence over a layer that is called the same.
    built_in = {
        "all": _hidden_sites(sites),
        "trainable": _hidden_sites([site for site in sites if site.is_trained]),
    }
    built_in |= {kind: [site for site in sites if site.kind == kind] for kind in PREFIXES}
    built_in |= {site.name: [site] for site in sites}
    # `built_in` comes first to lead the list of choices, and last to win where names clash.
    choices = built_in | by_layer_path | built_in
    names = [check_choice("site", name, choices) for name in as_names(wanted)]
    if chosen := {site for name in names for site in choices[name]}:
        return tuple(site for site in sites if site in chosen)
    if "trainable" in names:
        raise DiverseError("Every layer that has a site is frozen. Leave out sites='trainable'.")
    raise DiverseError(
        f"The model has no site of kind {listing(names)}. "
        f"Its sites are {listing(site.name for site in sites)}."
    )


def _default_sites(sites: Sequence[S]) -> tuple[S, ...]:
    """Return the paper's sites if there are any, with a caveat where others may serve better."""
    chosen = [site for site in sites if site.kind in PAPER_KINDS] or _hidden_sites(sites)
    left_out = [site for site in _hidden_sites(sites) if site not in chosen and site.kind != "norm"]
    if left_out:
        names = dict.fromkeys(site.shown.partition("/")[0] for site in left_out)
        caveat(
            "unseen_layers",
            f"By default the search leaves {listing(names)} unchanged, so it may find less "
            "multiplicity than there is. --sites all (sites='all') adds them.",
        )
    frozen = sum(not site.is_trained for site in chosen)
    if frozen and any(site.is_trained for site in sites):
        caveat(
            "frozen_backbone",
            f"{frozen} of the {len(chosen)} sites are in frozen layers, which retraining would "
            "not change. --sites trainable (sites='trainable') searches only the part that you "
            "trained, and runs a frozen front only once.",
        )
    return tuple(chosen)


def _hidden_sites(sites: Sequence[S]) -> list[S]:
    """Leave out the sites on the output layer's input, unless there are no others."""
    return [site for site in sites if site.kind != "input"] or list(sites)
