"""Turn a `FilmNetwork` into Keras models: with FiLM layers, or with a modulation folded in."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import keras
import numpy as np
from keras import layers, tree

from diverse_tf.errors import DiverseError, warn
from diverse_tf.film.folding import folded, folds
from diverse_tf.film.graph.copies import call_copy, copy_config, leaving_no_trace
from diverse_tf.film.graph.probe import agree, run_model
from diverse_tf.film.graph.steps import Call, Graph, Step, replay, unique_name
from diverse_tf.film.layer import FiLM, InnerFiLM, Latent, ModulatedBlock
from diverse_tf.film.network import FilmNetwork
from diverse_tf.film.reloading import reloaded
from diverse_tf.film.sites import Site

LATENT_LAYER = "latent_z"


def with_film_layers(network: FilmNetwork) -> keras.Model:
    """The original's inputs and outputs, with a `FiLM` layer at every site."""
    films = {site: _film_layer(site) for site in network.sites}

    def wire(inputs: list[Any], attach: Call) -> Call:
        z = Latent(network.latent_dim, name=LATENT_LAYER)(inputs[0])

        def call(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if isinstance(step.op, Site):
                return films[step.op](args[0], z)
            if not (sites := network.blocks.get(step)):
                return attach(step, args, kwargs)
            alone, tensors = _alone(step, args, kwargs)
            block = ModulatedBlock(alone, [cast(int, site.inner) for site in sites])
            return block(tensors, [films[site](z) for site in sites])

        return call

    model = _assemble(network.modulated, wire, reserved={LATENT_LAYER, *network.channels})
    for site, film in films.items():
        w_gamma, w_beta = network.projections[..., network.channels[site.name]]
        film.w_gamma.assign(w_gamma)
        film.w_beta.assign(w_beta)
    return model


def _film_layer(site: Site) -> FiLM:
    if site.inner is None:
        return FiLM(site.axis, name=site.name)
    return InnerFiLM(site.channels, name=site.name)


def storable_reference(network: FilmNetwork) -> keras.Model | None:
    """The unmodulated network as one flat model, whose layer names are those that the sites use.

    None, with a warning, if Keras could not load it again.
    """
    network.check_unchanged()
    model = folded_model(
        network.graph, lambda site: network.identity[:, network.channels[site.name]]
    )
    if network.graph.has_user_code:
        try:
            reloaded(model, network)
        except DiverseError as error:
            warn(
                f"{error} The run is saved without the model: to export members from it later, "
                "use dv.load(folder, model=model)."
            )
            return None
    return model


def export(network: FilmNetwork, modulation: np.ndarray) -> keras.Model:
    """A model that needs nothing from this package, checked against the modulated network."""
    network.check_unchanged()
    graph, weights = network.modulated, network.weights_of(modulation)
    model = folded_model(graph, lambda site: modulation[:, network.channels[site.name]], weights)
    if changed := {step: own for step, own in weights.items() if step.shared}:
        places = {id(weight): place for place, weight in enumerate(model.weights)}
        model = reloaded(model, network)  # so that the user's layers keep their weights
        for step, own in changed.items():
            for weight, values in zip(step.weights, own, strict=True):
                model.weights[places[id(weight)]].assign(values)
    if not agree(graph, network.probe_outputs(modulation), run_model(model, graph, network.probe)):
        raise DiverseError(
            "Saved and reloaded, the model's custom layers take other weights."
            if changed
            else "Folding this modulation into the weights changes the predictions beyond "
            "rounding. Export a member with a smaller modulation, or hold the model in float32."
        )
    if not changed and any(s.shared and s.op.trainable_weights for s in graph.steps if s.weights):
        try:
            return reloaded(model, network)
        except DiverseError as error:
            warn(f"{error} The exported model shares those layers: training it changes yours.")
    return model


def _alone(
    step: Step, args: tuple[Any, ...], kwargs: dict[str, Any], name: str | None = None
) -> tuple[keras.Model, list[Any]]:
    """A model of this one step, and the tensors among the arguments as it takes them."""
    inner = {x: keras.Input(batch_shape=x.shape, dtype=x.dtype) for x in step.inputs}
    outputs = replay([step], inner, step.outputs, lambda s, a, k: s.op(*a, **k))
    given = [x for x in tree.flatten((args, kwargs)) if isinstance(x, keras.KerasTensor)]
    tensors = dict(zip(step.inputs, given, strict=True))
    return keras.Model([*inner.values()], outputs, name=name), [*tensors.values()]


def _assemble(
    graph: Graph, wire: Callable[[list[Any], Call], Call], reserved: set[str]
) -> keras.Model:
    """Replay `graph` on symbolic inputs. `wire` makes the call for each step.

    It is handed `attach`, which calls a step's existing layer. Such a layer cannot be renamed,
    so one whose name is taken goes into a small nested model.
    """
    owners: dict[str, Any] = dict.fromkeys([*reserved, *(x.name for x in graph.flat_inputs)])
    for step in graph.steps:
        if not step.shared:
            owners.setdefault(step.op.name, step.op)

    def attach(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if owners.setdefault(step.op.name, step.op) is step.op:
            return step.op(*args, **kwargs)
        name = unique_name(step.op.name, set(owners))
        owners[name] = None
        alone, tensors = _alone(step, args, kwargs, name)
        return alone(tensors)

    with leaving_no_trace():
        inputs = [keras.Input(x.shape[1:], dtype=x.dtype, name=x.name) for x in graph.flat_inputs]
        known = dict(zip(graph.flat_inputs, inputs, strict=True))
        outputs = replay(graph.steps, known, graph.flat_outputs, wire(inputs, attach))
        return keras.Model(
            tree.pack_sequence_as(graph.inputs, inputs),
            tree.pack_sequence_as(graph.outputs, outputs),
            name=graph.name,
        )


def folded_model(
    graph: Graph, modulation_of: Callable[[Site], np.ndarray], given: Mapping[Step, list[Any]] = {}
) -> keras.Model:
    """Fresh copies of the layers, each taking in the site and the activation that follow it.

    A step gets its own weights, unless others are `given`.
    """
    absorbed: set[Step] = set()
    carriers: set[str] = set()
    copied: set[str] = set()

    def wire(inputs: list[Any], attach: Call) -> Call:
        def call(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if step in absorbed:
                return args[0]
            if isinstance(step.op, Site):
                name = unique_name(f"{step.op.layer}.affine", carriers)
                return _affine_layer(name, step.op.axis, args[0], *modulation_of(step.op))
            if (config := None if step.shared else copy_config(step.op)) is None:
                return attach(step, args, kwargs)
            weights: Sequence[Any] = given.get(step) or (
                step.op.get_weights() if step.weights else []
            )
            follower = graph.sole_consumer(step.outputs[0])
            site = follower.op if follower and isinstance(follower.op, Site) else None
            if follower and site and site.operand is None and folds(step.op):
                switches, weights = folded(step.op, *modulation_of(site))
                config.update(switches)
                absorbed.add(follower)
                follower = graph.sole_consumer(follower.outputs[0])
            if follower and follower.unfused and "activation" in config:
                config["activation"] = follower.op.activation
                absorbed.add(follower)
            config["name"] = unique_name(config["name"], copied)  # an ensemble repeats a layer
            copy, outputs = call_copy(step.op, config, args, kwargs)
            if weights:
                copy.set_weights(weights)
            return outputs

        return call

    return _assemble(graph, wire, reserved=set())


def _affine_layer(name: str, axis: int, hidden: Any, gamma: np.ndarray, beta: np.ndarray) -> Any:
    """Where there are no weights to fold into, a frozen BatchNormalization carries γ and β.

    Unlike Rescaling it keeps masks, takes any channel axis and stores its values as weights.
    """
    policy = f"mixed_{hidden.dtype}" if hidden.dtype in ("float16", "bfloat16") else hidden.dtype
    epsilon = 2**-10  # exact in binary, so that variance + epsilon is exactly 1
    layer = layers.BatchNormalization(
        axis, epsilon=epsilon, trainable=False, dtype=policy, name=name
    )
    outputs = layer(hidden)
    layer.set_weights([gamma, beta, np.zeros_like(beta), np.full_like(beta, 1 - epsilon)])
    return outputs
