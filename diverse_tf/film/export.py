"""Turn a `FilmNetwork` into Keras models: with FiLM layers, or with a modulation folded in."""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
from keras import layers, tree

from diverse_tf.errors import DiverseError, warn
from diverse_tf.film.copies import call_copy, copy_config, is_linear_layer, leaving_no_trace
from diverse_tf.film.graph import Call, Graph, Step, replay, unique_name
from diverse_tf.film.layer import FiLM, Latent
from diverse_tf.film.model_files import reloaded
from diverse_tf.film.network import FilmNetwork
from diverse_tf.film.probe import agree, run_model
from diverse_tf.film.retrained import RetrainedNetwork
from diverse_tf.film.sites import Site

LATENT_LAYER = "latent_z"

_TRANSPOSED = (layers.Conv1DTranspose, layers.Conv2DTranspose, layers.Conv3DTranspose)
_DEPTHWISE = (layers.DepthwiseConv1D, layers.DepthwiseConv2D)


def with_film_layers(network: FilmNetwork) -> keras.Model:
    """The original's inputs and outputs, with a `FiLM` layer at every site."""

    def wire(inputs: list[Any], attach: Call) -> Call:
        z = Latent(network.latent_dim, name=LATENT_LAYER)(inputs[0])

        def call(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if not isinstance(step.op, Site):
                return attach(step, args, kwargs)
            film = FiLM(step.op.axis, name=step.op.name)
            hidden = film(args[0], z)
            w_gamma, w_beta = network.projections[..., network.channels[step.op.name]]
            film.w_gamma.assign(w_gamma)
            film.w_beta.assign(w_beta)
            return hidden

        return call

    return _assemble(network.modulated, wire, reserved={LATENT_LAYER, *network.channels})


def storable_reference(network: FilmNetwork) -> keras.Model | None:
    """The unmodulated network as one flat model, whose layer names are those that the sites use.

    None, with a warning, if Keras could not load it again.
    """
    network.check_unchanged()
    model = _folded(network.graph, lambda site: network.identity[:, network.channels[site.name]])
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
    if isinstance(network, RetrainedNetwork):
        return _with_weights(network, modulation)
    model = _folded(network.modulated, lambda site: modulation[:, network.channels[site.name]])
    expected = network.probe_outputs(modulation)
    if not agree(network.graph, expected, run_model(model, network.graph, network.probe)):
        raise DiverseError(
            "Folding this modulation into the weights changes the predictions beyond rounding. "
            "Export a member with a smaller modulation, or hold the model in float32."
        )
    if any(
        step.shared and step.op.trainable_weights for step in network.graph.steps if step.weights
    ):
        try:
            return reloaded(model, network)
        except DiverseError as error:
            warn(f"{error} The exported model shares those layers: training it changes yours.")
    return model


def _with_weights(network: RetrainedNetwork, modulation: np.ndarray) -> keras.Model:
    graph, weights = network.graph, network.weights_of(modulation)
    model = _folded(graph, lambda site: modulation, weights)
    if shared := [step for step in weights if step.shared and step not in network.front]:
        own = [id(weight) for weight in model.weights]
        model = reloaded(model, network)  # so that the user's layers keep their weights
        for step in shared:
            for weight, values in zip(step.weights, weights[step], strict=True):
                model.weights[own.index(id(weight))].assign(values)
    if not agree(graph, network.probe_outputs(modulation), run_model(model, graph, network.probe)):
        raise DiverseError("Saved and reloaded, the model's custom layers take other weights.")
    return model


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
        inner = {x: keras.Input(batch_shape=x.shape, dtype=x.dtype) for x in step.inputs}
        outputs = replay([step], inner, step.outputs, lambda s, a, k: s.op(*a, **k))
        given = [x for x in tree.flatten((args, kwargs)) if isinstance(x, keras.KerasTensor)]
        tensors = dict(zip(step.inputs, given, strict=True))
        return keras.Model([*inner.values()], outputs, name=name)([*tensors.values()])

    with leaving_no_trace():
        inputs = [keras.Input(x.shape[1:], dtype=x.dtype, name=x.name) for x in graph.flat_inputs]
        known = dict(zip(graph.flat_inputs, inputs, strict=True))
        outputs = replay(graph.steps, known, graph.flat_outputs, wire(inputs, attach))
        return keras.Model(
            tree.pack_sequence_as(graph.inputs, inputs),
            tree.pack_sequence_as(graph.outputs, outputs),
            name=graph.name,
        )


def _folded(
    graph: Graph, modulation_of: Callable[[Site], np.ndarray], given: Mapping[Step, list[Any]] = {}
) -> keras.Model:
    """Fresh copies of the layers, each taking in the site and the activation that follow it.

    A step gets its own weights, unless others are `given`.
    """
    absorbed: set[Step] = set()

    def wire(inputs: list[Any], attach: Call) -> Call:
        def call(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if step in absorbed:
                return args[0]
            if isinstance(step.op, Site):
                return _affine_layer(step.op, args[0], *modulation_of(step.op))
            if (config := None if step.shared else copy_config(step.op)) is None:
                return attach(step, args, kwargs)
            weights = given.get(step) or (step.op.get_weights() if step.weights else [])
            follower = graph.sole_consumer(step.outputs[0])
            if follower and isinstance(follower.op, Site) and _folds(step.op, follower.op):
                switches, weights = _fold(step.op, *modulation_of(follower.op))
                config.update(switches)
                absorbed.add(follower)
                follower = graph.sole_consumer(follower.outputs[0])
            if follower and follower.unfused:
                config["activation"] = follower.op.activation
                absorbed.add(follower)
            copy, outputs = call_copy(step.op, config, args, kwargs)
            if weights:
                copy.set_weights(weights)
            return outputs

        return call

    return _assemble(graph, wire, reserved=set())


def _folds(layer: Any, site: Site) -> bool:
    if site.operand is not None or layer.quantization_mode or getattr(layer, "lora_enabled", False):
        return False
    if type(layer) is layers.BatchNormalization:
        return not getattr(layer, "renorm", False)
    return is_linear_layer(layer) and type(layer) is not layers.EinsumDense


def _fold(layer: Any, gamma: np.ndarray, beta: np.ndarray) -> tuple[dict[str, bool], list[Any]]:
    """The config switches and the weights of a layer that computes γ * layer(x) + β."""
    weights = layer.get_weights()
    if type(layer) is layers.BatchNormalization:
        scale = layer.gamma.numpy() if layer.scale else 1
        centre = layer.beta.numpy() if layer.center else 0
        return {"scale": True, "center": True}, [
            gamma * scale,
            gamma * centre + beta,
            *weights[-2:],
        ]
    bias = weights.pop() if layer.use_bias else 0
    kernel = weights.pop()  # of a separable convolution, the pointwise one
    if type(layer) in _TRANSPOSED:  # (..., out, in)
        kernel = kernel * gamma[:, None]
    elif type(layer) in _DEPTHWISE:  # (..., in, multiplier)
        kernel = kernel * gamma.reshape(kernel.shape[-2:])
    else:
        kernel = kernel * gamma
    return {"use_bias": True}, [*weights, kernel, gamma * bias + beta]


def _affine_layer(site: Site, hidden: Any, gamma: np.ndarray, beta: np.ndarray) -> Any:
    """Where there are no weights to fold into, a frozen BatchNormalization carries γ and β.

    Unlike Rescaling it keeps masks, takes any channel axis and stores its values as weights.
    """
    policy = f"mixed_{hidden.dtype}" if hidden.dtype in ("float16", "bfloat16") else hidden.dtype
    epsilon = 2**-10  # exact in binary, so that variance + epsilon is exactly 1
    layer = layers.BatchNormalization(
        site.axis, epsilon=epsilon, trainable=False, dtype=policy, name=f"{site.layer}.affine"
    )
    outputs = layer(hidden)
    layer.set_weights([gamma, beta, np.zeros_like(beta), np.full_like(beta, 1 - epsilon)])
    return outputs
