"""Rebuild a user's model as a `FilmNetwork` that is checked to equal it at z = 0.

FiLM scales and shifts the channels at chosen *sites*. The scales and shifts are random projections
of one latent vector z, and change nothing at z = 0. This is the only place where a model is
rewritten in that way.
"""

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
    """Return `model` as a network with FiLM at the chosen `sites`. `head` are `HeadOptions`."""
    latent_dim = check_integer("latent_dim", latent_dim, 1, MAX_LATENT_DIM)
    seed = check_integer("seed", seed, 0, MAX_SEED)
    bare_network = without_sites(model, HeadOptions(**head), example, "example")
    return with_sites(bare_network, sites, latent_dim, seed, embedding)


def with_sites(
    bare_network: FilmNetwork, sites: Any, latent_dim: int, seed: int, embedding: bool = True
) -> FilmNetwork:
    """Add the chosen `sites` and their random projections to a network that has none.

    The result is checked to predict the same at z = 0. `embedding=False` leaves out the linear
    layers that are the first to weigh the input.
    """
    selected_sites = select_sites(
        find_sites(bare_network.graph, bare_network.head.scores, embedding=embedding), sites
    )
    network = replace(
        bare_network,
        sites=selected_sites,
        projections=draw_projections(selected_sites, latent_dim, seed),
    )
    return proved(network, bare_network.probe_outputs(bare_network.identity))


def without_sites(
    model: keras.Model, head_options: HeadOptions, example: Any, name: str
) -> FilmNetwork:
    """Trace `model` into a network with no sites yet, and check that it predicts the same.

    `example` is a batch of inputs or a data set to check on, or None for made-up inputs. Errors
    call it by `name`.
    """
    example = dataset_parts(example, name)[0] if is_dataset(example) else example
    graph = trace(model, example)
    probe, outputs = probe_original(model, graph, example, name)
    head = find_head(graph, probe, outputs, as_trained(model, graph, outputs, head_options))
    no_projections = np.zeros((2, 1, 0), np.float32)
    return proved(
        FilmNetwork(graph, head, head.task, (), no_projections, probe, sha256(graph)), outputs
    )


def proved(network: FilmNetwork, outputs: Sequence[np.ndarray]) -> FilmNetwork:
    """Return `network`, or refuse it if at z = 0 it does not give `outputs` on its probe rows."""
    if not agree(network.graph, outputs, network.probe_outputs(network.identity)):
        suspects = [
            step.op.name
            for step in network.graph.steps
            if step.shared or step.kwargs.get("training")
        ]
        raise DiverseError(
            f"At z = 0 the rebuilt model differs from the original (suspects: {listing(suspects)})"
            ". Its predictions must follow from its layers alone, with training=False."
        )
    return network
