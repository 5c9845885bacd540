"""The sites of FiLM in a network of any library: their names, and choosing among them."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from diverse_tf.errors import DiverseError, as_names, caveat, check_choice, listing

PAPER_KINDS = ("dense", "conv", "res")
_FURTHER_KINDS = ("embedding", "recurrent", "attention", "norm", "inner", "block", "input")
SENSITIVE = "sensitive"
PROJECTION_STD = 0.5
PREFIXES = {kind: f"film_{kind}" for kind in PAPER_KINDS + _FURTHER_KINDS} | {"dense": "film"}


@dataclass(frozen=True)
class Site:
    """FiLM over `channels` along `axis`, on the output of a layer or on one of its operands.

    Attributes:
        layer: the `key` of its step.
        inner: or it is on this one of that step's `inner_layers`.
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
    """With their names, by kind and in this order."""
    named, counts = [], Counter[str]()
    for site in (site for site in sites if site.channels):
        counts[site.kind] += 1
        named.append(replace(site, name=f"{PREFIXES[site.kind]}_{counts[site.kind]}"))
    return named


def channels_of(sites: Sequence[Site]) -> dict[str, slice]:
    """Each one's part of a modulation."""
    ends = np.cumsum([site.channels for site in sites]).tolist()
    return {s.name: slice(end - s.channels, end) for s, end in zip(sites, ends, strict=True)}


def draw_projections(sites: Sequence[Site], latent_dim: int, seed: int) -> np.ndarray:
    """Each site has its own stream, so its projections do not depend on which others are chosen."""
    draws = [
        np.random.default_rng([seed, zlib.crc32(site.name.encode())]).normal(
            0, PROJECTION_STD, (2, latent_dim, site.channels)
        )
        for site in sites
    ]
    return np.concatenate(draws, axis=2).astype(np.float32)


def select_sites(sites: Sequence[S], wanted: str | Iterable[str] | None) -> tuple[S, ...]:
    """They keep the names they have among all sites. `modulate` says what may be `wanted`."""
    if not sites:
        raise DiverseError(
            "The model has no FiLM site: it needs a layer with a weight matrix that reads numbers."
        )
    if wanted is None:
        return _usual(sites)
    if SENSITIVE in as_names(wanted):
        raise DiverseError(
            "sites='sensitive' is measured on validation rows. Pass it to audit or review, with "
            "the model itself."
        )
    groups: dict[str, list[S]] = defaultdict(list)
    for site in sites:
        for part in re.finditer(r"[^/.]+", site.shown):
            groups[site.shown[: part.end()]].append(site)
    # Where a layer has one of these names, they come first.
    own = {"all": _hidden(sites), "trainable": _hidden([s for s in sites if s.is_trained])}
    own |= {kind: [site for site in sites if site.kind == kind] for kind in PREFIXES}
    own |= {site.name: [site] for site in sites}
    choices = own | groups | own
    names = [check_choice("site", name, choices) for name in as_names(wanted)]
    if chosen := {site for name in names for site in choices[name]}:
        return tuple(site for site in sites if site in chosen)
    if "trainable" in names:
        raise DiverseError("Every layer that has a site is frozen. Leave out sites='trainable'.")
    raise DiverseError(
        f"The model has no site of kind {listing(names)}. "
        f"Its sites are {listing(site.name for site in sites)}."
    )


def _usual(sites: Sequence[S]) -> tuple[S, ...]:
    """The paper's if there are any, with a caveat where another choice may serve better."""
    chosen = [site for site in sites if site.kind in PAPER_KINDS] or _hidden(sites)
    left_out = [s for s in _hidden(sites) if s not in chosen and s.kind != "norm"]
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


def _hidden(sites: Sequence[S]) -> list[S]:
    """What the output layer reads serves only where there is nothing else."""
    return [site for site in sites if site.kind != "input"] or list(sites)
