"""Describe a network for a stored run, and restore it from that description."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import keras
import numpy as np
from keras import tree

from diverse_tf.errors import DiverseError, options_of
from diverse_tf.film.graph.head import HeadOptions, find_head
from diverse_tf.film.graph.probe import probe_original
from diverse_tf.film.graph.trace import trace
from diverse_tf.film.network import FilmNetwork, sha256
from diverse_tf.film.rebuild import proved
from diverse_tf.film.sites import Site
from diverse_tf.models.keras.training.network import RetrainedNetwork


def describe(network: FilmNetwork) -> dict[str, Any]:
    """Return what `restore` needs besides the model and the projections, as JSON."""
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
    """Return a stored network, with its sites as stored, whatever today's placement would be.

    `model` is the stored reference. With `original_sha256` it is the user's original instead,
    whose layers Keras may have named anew, so they are found by position.
    """
    graph = trace(model, inputs[0] if len(inputs) == 1 else list(inputs))
    digest = sha256(graph)
    if original_sha256 not in (None, digest):
        raise DiverseError("This is not the model that was audited: its layers or weights differ.")
    sites = []
    for stored_site in description["sites"]:
        site = options_of(Site, stored_site)
        if original_sha256:
            site = replace(site, layer=graph.steps[stored_site["position"]].key)
        sites.append(site)
    example = tree.pack_sequence_as(graph.inputs, list(inputs))
    probe, outputs = probe_original(model, graph, example, "the stored validation data")
    head = find_head(graph, probe, outputs, options_of(HeadOptions, description))
    task = head.task.deciding_at(description["threshold"], description.get("top_k"))
    network = FilmNetwork(graph, head, task, tuple(sites), projections, probe, digest)
    if "changing" in description:
        network = RetrainedNetwork.restored(network, description, bool(original_sha256))
    return proved(network, outputs)
