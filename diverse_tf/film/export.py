"""Turn a `FilmNetwork` into Keras models: with FiLM layers, or with a modulation folded in.

A *modulation* holds a scale γ and a shift β for each channel of each site. A *shared* step runs the
user's own layer, which could not be copied.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import keras
import numpy as np
from keras import layers, tree

from diverse_tf.errors import DiverseError, warn
from diverse_tf.film.folding import folded, folds
from diverse_tf.film.graph.copies import call_copy, copy_config, preserving_random_state
from diverse_tf.film.graph.probe import agree, run_model
from diverse_tf.film.graph.steps import Call, Graph, Step, replay, unique_name
from diverse_tf.film.layer import FiLM, InnerFiLM, Latent, ModulatedBlock
from diverse_tf.film.network import FilmNetwork
from diverse_tf.film.reloading import reloaded
from diverse_tf.film.sites import Site

LATENT_LAYER = "latent_z"


def with_film_layers(network: FilmNetwork) -> keras.Model:
    """Return a model with the original's inputs and outputs, and a `FiLM` layer at every site."""
    films = {site: _film_layer(site) for site in network.sites}

    def wire(inputs: list[Any], attach: Call) -> Call:
        z = Latent(network.latent_dim, name=LATENT_LAYER)(inputs[0])

        def call(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if isinstance(step.op, Site):
                return films[step.op](args[0], z)
            if not (sites := network.blocks.get(step)):
                return attach(step, args, kwargs)
            # This step has sites inside it, so a wrapper applies them through its weights.
            step_model, tensors = _single_step_model(step, args, kwargs)
            block = ModulatedBlock(step_model, [cast(int, site.inner) for site in sites])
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
    """Return the unmodulated network as one flat model, with the layer names that the sites use.

    Warn and return None if Keras could not load it again.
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
    """Return a model with `modulation` folded in, which needs nothing from this package.

    It is refused unless it predicts as the modulated network does. Custom layers with weights to
    change or to train are copied by saving and reloading the model. If that fails for layers that
    the modulation leaves alone, they stay shared with the user's model, with a warning.
    """
    network.check_unchanged()
    graph = network.modulated
    weights = network.weights_of(modulation)
    model = folded_model(graph, lambda site: modulation[:, network.channels[site.name]], weights)
    changed_custom = {step: new_weights for step, new_weights in weights.items() if step.shared}
    if changed_custom:
        # The reloaded model has new variables, which are found again by their position.
        weight_index = {id(weight): index for index, weight in enumerate(model.weights)}
        model = reloaded(model, network)  # so that the user's layers keep their weights
        for step, new_weights in changed_custom.items():
            for weight, values in zip(step.weights, new_weights, strict=True):
                model.weights[weight_index[id(weight)]].assign(values)
    if not agree(graph, network.probe_outputs(modulation), run_model(model, graph, network.probe)):
        raise DiverseError(
            "Saved and reloaded, the model's custom layers take other weights."
            if changed_custom
            else "Folding this modulation into the weights changes the predictions beyond "
            "rounding. Export a member with a smaller modulation, or hold the model in float32."
        )
    if not changed_custom and any(
        step.shared and step.op.trainable_weights for step in graph.steps if step.weights
    ):
        try:
            return reloaded(model, network)
        except DiverseError as error:
            warn(f"{error} The exported model shares those layers: training it changes yours.")
    return model


def _single_step_model(
    step: Step, args: tuple[Any, ...], kwargs: dict[str, Any], name: str | None = None
) -> tuple[keras.Model, list[Any]]:
    """Return a model of this one step, and the arguments' tensors in the order it takes them."""
    inputs = {x: keras.Input(batch_shape=x.shape, dtype=x.dtype) for x in step.inputs}
    outputs = replay(
        [step],
        inputs,
        step.outputs,
        lambda called, call_args, call_kwargs: called.op(*call_args, **call_kwargs),
    )
    argument_tensors = [x for x in tree.flatten((args, kwargs)) if isinstance(x, keras.KerasTensor)]
    tensors = dict(zip(step.inputs, argument_tensors, strict=True))
    return keras.Model([*inputs.values()], outputs, name=name), [*tensors.values()]


def _assemble(
    graph: Graph, wire: Callable[[list[Any], Call], Call], reserved: set[str]
) -> keras.Model:
    """Build a Keras model by replaying `graph` on symbolic inputs.

    `wire(inputs, attach)` returns the function that runs each step. It may pass a step on to
    `attach`, which calls the step's existing layer. Such a layer cannot be renamed, so one whose
    name is taken goes into a small nested model. `reserved` are the names of layers that `wire`
    adds.
    """
    # Which layer has each name. None marks a name that no step's layer may have.
    owners: dict[str, Any] = dict.fromkeys([*reserved, *(x.name for x in graph.flat_inputs)])
    for step in graph.steps:
        if not step.shared:
            owners.setdefault(step.op.name, step.op)

    def attach(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if owners.setdefault(step.op.name, step.op) is step.op:
            return step.op(*args, **kwargs)
        name = unique_name(step.op.name, set(owners))
        owners[name] = None
        step_model, tensors = _single_step_model(step, args, kwargs, name)
        return step_model(tensors)

    with preserving_random_state():
        inputs = [keras.Input(x.shape[1:], dtype=x.dtype, name=x.name) for x in graph.flat_inputs]
        input_tensors = dict(zip(graph.flat_inputs, inputs, strict=True))
        outputs = replay(graph.steps, input_tensors, graph.flat_outputs, wire(inputs, attach))
        return keras.Model(
            tree.pack_sequence_as(graph.inputs, inputs),
            tree.pack_sequence_as(graph.outputs, outputs),
            name=graph.name,
        )


def folded_model(
    graph: Graph,
    modulation_of: Callable[[Site], np.ndarray],
    new_weights: Mapping[Step, list[Any]] = {},
) -> keras.Model:
    """Build a model of fresh layer copies, each absorbing the site and activation that follow it.

    `modulation_of(site)` gives that site's γ and β. A site that no layer can absorb becomes a layer
    of its own. A step keeps its weights, unless `new_weights` has others for it.
    """
    absorbed: set[Step] = set()
    affine_names: set[str] = set()
    copy_names: set[str] = set()

    def wire(inputs: list[Any], attach: Call) -> Call:
        def call(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if step in absorbed:
                # The copy of an earlier layer has already done this step's work.
                return args[0]
            if isinstance(step.op, Site):
                name = unique_name(f"{step.op.layer}.affine", affine_names)
                return _affine_layer(name, step.op.axis, args[0], *modulation_of(step.op))
            config = None if step.shared else copy_config(step.op)
            if config is None:
                return attach(step, args, kwargs)
            weights: Sequence[Any] = new_weights.get(step) or (
                step.op.get_weights() if step.weights else []
            )
            follower = graph.sole_consumer(step.outputs[0])
            site = follower.op if follower and isinstance(follower.op, Site) else None
            if follower and site and site.operand is None and folds(step.op):
                config_changes, weights = folded(step.op, *modulation_of(site))
                config.update(config_changes)
                absorbed.add(follower)
                follower = graph.sole_consumer(follower.outputs[0])
            if follower and follower.unfused and "activation" in config:
                config["activation"] = follower.op.activation
                absorbed.add(follower)
            config["name"] = unique_name(config["name"], copy_names)  # an ensemble repeats a layer
            copy, outputs = call_copy(step.op, config, args, kwargs)
            if weights:
                copy.set_weights(weights)
            return outputs

        return call

    return _assemble(graph, wire, reserved=set())


def _affine_layer(name: str, axis: int, hidden: Any, gamma: np.ndarray, beta: np.ndarray) -> Any:
    """Apply γ and β with a frozen BatchNormalization, where there are no weights to fold into.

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
