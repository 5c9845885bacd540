"""The one rewriter: from a user's model to a `FilmNetwork` that is proved equal at z = 0."""

import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import keras
import numpy as np
from keras import tree

from diverse_tf.data.readers.datasets import dataset_parts, is_dataset
from diverse_tf.errors import (
    MAX_LATENT_DIM,
    MAX_SEED,
    DiverseError,
    check_integer,
    listing,
    options_of,
)
from diverse_tf.film.graph.as_trained import as_trained
from diverse_tf.film.graph.head import HeadOptions, find_head
from diverse_tf.film.graph.probe import agree, probe_original
from diverse_tf.film.graph.trace import trace
from diverse_tf.film.network import FilmNetwork, sha256
from diverse_tf.film.placement import find_sites
from diverse_tf.film.sites import Site, select_sites
from diverse_tf.models.keras.training.network import RetrainedNetwork

PROJECTION_STD = 0.5


def rebuild(
    model: keras.Model,
    *,
    latent_dim: int,
    seed: int,
    sites: str | Iterable[str] | None = None,
    embedding: bool = True,
    output: str | int | None = None,
    output_kind: str = "auto",
    task: str = "auto",
    loss: str | None = None,
    example: Any = None,
    example_name: str = "example",
) -> FilmNetwork:
    latent_dim = check_integer("latent_dim", latent_dim, 1, MAX_LATENT_DIM)
    seed = check_integer("seed", seed, 0, MAX_SEED)
    asked = HeadOptions(output, output_kind, task, loss)
    plain = without_sites(model, asked, example, example_name)
    chosen = select_sites(find_sites(plain.graph, plain.head.scores, embedding=embedding), sites)
    network = replace(plain, sites=chosen, projections=_draw_projections(chosen, latent_dim, seed))
    return _proved(network, plain.probe_outputs(plain.identity))


def without_sites(model: keras.Model, asked: HeadOptions, example: Any, name: str) -> FilmNetwork:
    example = dataset_parts(example, name)[0] if is_dataset(example) else example
    graph = trace(model, example)
    probe, outputs = probe_original(model, graph, example, name)
    head = find_head(graph, probe, outputs, as_trained(model, graph, outputs, asked))
    none = np.zeros((2, 1, 0), np.float32)
    return _proved(FilmNetwork(graph, head, head.task, (), none, probe, sha256(graph)), outputs)


def describe(network: FilmNetwork) -> dict[str, Any]:
    """What `restore` needs besides the model and the projections, as JSON."""
    position = {step.key: index for index, step in enumerate(network.graph.steps)}
    return {
        **network.options,
        **({"changing": network.places()} if isinstance(network, RetrainedNetwork) else {}),
        "sites": [{**asdict(site), "position": position[site.layer]} for site in network.sites],
    }


def restore(
    model: keras.Model,
    description: Mapping[str, Any],
    projections: np.ndarray,
    inputs: Sequence[np.ndarray],
    original_sha256: str | None,
) -> FilmNetwork:
    """A stored network, with its sites as stored, whatever today's placement would be.

    `model` is the stored reference. With `original_sha256` it is the user's original instead,
    whose layers Keras may have named anew, so they are found by position.
    """
    graph = trace(model, inputs[0] if len(inputs) == 1 else list(inputs))
    digest = sha256(graph)
    if original_sha256 not in (None, digest):
        raise DiverseError("This is not the model that was audited: its layers or weights differ.")
    sites = []
    for stored in description["sites"]:
        site = options_of(Site, stored)
        if original_sha256:
            site = replace(site, layer=graph.steps[stored["position"]].key)
        sites.append(site)
    example = tree.pack_sequence_as(graph.inputs, list(inputs))
    probe, outputs = probe_original(model, graph, example, "the stored validation data")
    head = find_head(graph, probe, outputs, options_of(HeadOptions, description))
    task = head.task.deciding_at(description["threshold"], description.get("top_k"))
    network = FilmNetwork(graph, head, task, tuple(sites), projections, probe, digest)
    if "changing" in description:
        network = RetrainedNetwork.restored(network, description, bool(original_sha256))
    return _proved(network, outputs)


def _draw_projections(sites: Sequence[Site], latent_dim: int, seed: int) -> np.ndarray:
    """Each site has its own stream, so its projections do not depend on which others are chosen."""
    draws = [
        np.random.default_rng([seed, zlib.crc32(site.name.encode())]).normal(
            0, PROJECTION_STD, (2, latent_dim, site.channels)
        )
        for site in sites
    ]
    return np.concatenate(draws, axis=2).astype(np.float32)


def _proved(network: FilmNetwork, outputs: Sequence[np.ndarray]) -> FilmNetwork:
    if not agree(network.graph, outputs, network.probe_outputs(network.identity)):
        suspects = [s.op.name for s in network.graph.steps if s.shared or s.kwargs.get("training")]
        raise DiverseError(
            f"At z = 0 the rebuilt model differs from the original (suspects: {listing(suspects)})"
            ". Its predictions must follow from its layers alone, with training=False."
        )
    return network
