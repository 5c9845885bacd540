"""The one rewriter: from a user's model to a `FilmNetwork` that is proved equal at z = 0."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from diverse_tf.data.readers.datasets import dataset_parts, is_dataset
from diverse_tf.errors import (
    MAX_LATENT_DIM,
    MAX_SEED,
    DiverseError,
    check_integer,
    listing,
)
from diverse_tf.film.graph.as_trained import as_trained
from diverse_tf.film.graph.head import HeadOptions, find_head
from diverse_tf.film.graph.probe import agree, probe_original
from diverse_tf.film.graph.trace import trace
from diverse_tf.film.network import FilmNetwork, sha256
from diverse_tf.film.placement import find_sites
from diverse_tf.film.sites import draw_projections, select_sites


def rebuild(
    model: keras.Model,
    *,
    latent_dim: int,
    seed: int,
    sites: str | Iterable[str] | None = None,
    embedding: bool = True,
    example: Any = None,
    **head: Any,
) -> FilmNetwork:
    """`head` are the `HeadOptions`."""
    latent_dim = check_integer("latent_dim", latent_dim, 1, MAX_LATENT_DIM)
    seed = check_integer("seed", seed, 0, MAX_SEED)
    plain = without_sites(model, HeadOptions(**head), example, "example")
    return with_sites(plain, sites, latent_dim, seed, embedding)


def with_sites(
    plain: FilmNetwork, sites: Any, latent_dim: int, seed: int, embedding: bool = True
) -> FilmNetwork:
    chosen = select_sites(find_sites(plain.graph, plain.head.scores, embedding=embedding), sites)
    network = replace(plain, sites=chosen, projections=draw_projections(chosen, latent_dim, seed))
    return proved(network, plain.probe_outputs(plain.identity))


def without_sites(model: keras.Model, asked: HeadOptions, example: Any, name: str) -> FilmNetwork:
    example = dataset_parts(example, name)[0] if is_dataset(example) else example
    graph = trace(model, example)
    probe, outputs = probe_original(model, graph, example, name)
    head = find_head(graph, probe, outputs, as_trained(model, graph, outputs, asked))
    none = np.zeros((2, 1, 0), np.float32)
    return proved(FilmNetwork(graph, head, head.task, (), none, probe, sha256(graph)), outputs)


def proved(network: FilmNetwork, outputs: Sequence[np.ndarray]) -> FilmNetwork:
    if not agree(network.graph, outputs, network.probe_outputs(network.identity)):
        suspects = [s.op.name for s in network.graph.steps if s.shared or s.kwargs.get("training")]
        raise DiverseError(
            f"At z = 0 the rebuilt model differs from the original (suspects: {listing(suspects)})"
            ". Its predictions must follow from its layers alone, with training=False."
        )
    return network
