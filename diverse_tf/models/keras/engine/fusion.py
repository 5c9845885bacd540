"""Speed up `FilmNetwork.suffix` by fusing a bias, a BatchNorm and a site into one affine map.

The suffix is the part of the network that a modulation affects. A *site* scales and shifts each
channel by FiLM's γ and β, and `by_site` maps each site's name to that pair.
"""

import math
from dataclasses import dataclass
from typing import Any

from keras import layers, ops, tree
from keras.utils import standardize_dtype

from diverse_tf.film.graph import small_maps
from diverse_tf.film.graph.copies import is_keras
from diverse_tf.film.graph.masks import mask_of, masked
from diverse_tf.film.graph.steps import Call, Step, Value, infer
from diverse_tf.film.layer import scale_and_shift
from diverse_tf.film.network import FilmNetwork
from diverse_tf.film.sites import Site
from diverse_tf.models.keras.backends.chosen import backend


@dataclass(frozen=True)
class _Chain:
    """A linear layer, a BatchNorm and a site follow each other directly. Any may be missing."""

    linear: Any
    norm: Any
    site: Site | None


class Fused:
    """This runs a network's suffix with each chain of linear layer, BatchNorm and site fused."""

    def __init__(
        self, network: FilmNetwork, call: Call = infer, precision: str = "float32"
    ) -> None:
        """`call` runs the steps that are in no chain. The chains' products are in `precision`."""
        self.network = network
        self.call = call
        self.precision = precision
        self._chains: dict[Step, _Chain] = {}
        self._absorbed: set[Step] = set()
        for step in network.suffix_steps:
            if step not in self._absorbed and (_is_linear(step) or _is_norm(step)):
                self._chains[step] = self._chain_from(step)
        self._sites = {chain.site for chain in self._chains.values() if chain.site}

    def logits(self, hidden: Any, modulation: Any) -> Any:
        """Return the logits under a `modulation`, from the `hidden` output of the prefix."""
        return self.network.suffix(hidden, modulation, self._call(modulation), self._sites)

    def applying(self, modulation: Any) -> Call:
        """Return the function that `logits` calls at each step."""
        return self.network.applying(modulation, self._call(modulation), self._sites)

    def first_positions(self) -> dict[str, int]:
        """Map each site to the position of the first of the `suffix_steps` that it affects."""
        positions: dict[str, int] = {}
        for position, step in enumerate(self.network.suffix_steps):
            op = self._chains[step].site if step in self._chains else step.op
            for site in self.network.blocks.get(step, [op]):
                if isinstance(site, Site):
                    positions.setdefault(site.name, position)
        return positions

    def _call(self, modulation: Any) -> Call:
        """Return the function that runs one step of the suffix under this `modulation`.

        A chain is run whole at its first step, so the BatchNorm that it absorbed only passes its
        input on. In a lower precision, a step that cannot keep it gets its inputs cast back first.
        """
        by_site = self.network.by_site(modulation)

        def call(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if step in self._absorbed:
                return args[0]
            if step in self._chains:
                # Rounding the logits themselves would make ties of close decisions.
                is_last = step.outputs[0] is self.network.head.scores
                dtype = "float32" if is_last else self.precision
                return self._run(self._chains[step], args[0], by_site, dtype)
            if self.precision != "float32":
                if _keeps_precision(step) and mask_of(args[0]) is None:
                    return step.op.call(*args)  # calling the layer would cast back to float32
                args, kwargs = tree.map_structure(
                    _as_declared, (step.args, step.kwargs), (args, kwargs)
                )
            return self.call(step, args, kwargs)

        return call

    def _chain_from(self, step: Step) -> _Chain:
        """Return the chain that starts at `step`, and mark a BatchNorm after it as absorbed."""
        sole_consumer = self.network.modulated.sole_consumer
        linear, norm = (step.op, None) if _is_linear(step) else (None, step.op)
        follower = sole_consumer(step.outputs[0])
        if linear is not None and follower and _is_norm(follower):
            self._absorbed.add(follower)
            norm = follower.op
            follower = sole_consumer(follower.outputs[0])
        site = follower.op if follower and isinstance(follower.op, Site) else None
        rank = len(step.outputs[0].shape)
        is_on_last_axis = site and site.channels and site.axis % rank == rank - 1
        return _Chain(linear, norm, site if is_on_last_axis else None)

    def _run(self, chain: _Chain, x: Any, by_site: Any, dtype: str) -> Any:
        """Run a chain on `x` in `dtype`: the layer's product, if any, then one scale and shift."""
        linear = chain.linear
        mask = mask_of(x)
        scale, shift = self._affine(chain, by_site)
        x = ops.cast(x, dtype)
        if linear is None:
            return masked(scale_and_shift(x, scale, shift, -1), mask)
        kernel = ops.convert_to_tensor(linear.kernel)
        # Scale whichever is smaller, the weights or the result.
        # A scale with more axes differs between rows, so it cannot go into the weights.
        result_size = math.prod(size or 1 for size in x.shape[:-1]) * kernel.shape[-1]
        if len(scale.shape) == 1 and math.prod(kernel.shape) <= result_size:
            x = backend.add_bias(_product(linear, x, kernel * scale), ops.cast(shift, dtype))
        else:
            product = _product(linear, x, kernel, needs_gradients=len(scale.shape) > 1)
            x = scale_and_shift(product, scale, shift, -1)
        return masked(x, mask if linear.supports_masking else None)

    def _affine(self, chain: _Chain, by_site: Any) -> tuple[Any, Any]:
        """Return the one scale and shift that do the work of the bias, BatchNorm and site."""
        linear = chain.linear
        norm = chain.norm
        scale = ops.ones((norm.moving_mean if linear is None else linear.kernel).shape[-1:])
        shift = scale * (linear.bias if linear is not None and linear.use_bias else 0.0)
        if norm is not None:
            scale = ops.rsqrt(norm.moving_variance + norm.epsilon)
            scale *= norm.gamma if norm.scale else 1.0
            shift = (shift - norm.moving_mean) * scale + (norm.beta if norm.center else 0.0)
        if chain.site:
            gamma, beta = by_site[chain.site.name]
            scale, shift = gamma * scale, gamma * shift + beta  # Eq. 3
        return scale, shift


def _is_fusable(step: Step) -> bool:
    layer = step.op
    is_float32 = layer.dtype_policy.name == "float32" and not layer.quantization_mode
    return is_float32 and not step.shared and len(step.args) == 1


def _is_linear(step: Step) -> bool:
    layer = step.op
    if type(layer) is layers.Conv2D:
        return _is_fusable(step) and layer.data_format == "channels_last" and layer.groups == 1
    return type(layer) is layers.Dense and _is_fusable(step)


def _is_norm(step: Step) -> bool:
    if type(step.op) is not layers.BatchNormalization or not _is_fusable(step):
        return False
    rank = len(step.outputs[0].shape)
    return step.op.axis % rank == rank - 1


def _keeps_precision(step: Step) -> bool:
    if type(step.op) is layers.Activation:
        return is_keras(step.op.activation.__module__) and _is_fusable(step)
    return type(step.op) in (layers.ReLU, layers.MaxPool2D, layers.Dropout) and _is_fusable(step)


def _as_declared(declared: Any, argument: Any) -> Any:
    """Cast an argument back to the dtype that the graph declares for it."""
    if not isinstance(declared, Value) or standardize_dtype(argument.dtype) == declared.dtype:
        return argument
    return masked(ops.cast(argument, declared.dtype), mask_of(argument))


def _product(layer: Any, x: Any, kernel: Any, needs_gradients: bool = False) -> Any:
    """Apply a Dense or Conv2D layer with this `kernel`, and no bias.

    The layer's own convolution gets fused with its bias, unlike one that `needs_gradients`.
    """
    kernel = ops.cast(kernel, x.dtype)
    if type(layer) is layers.Dense:
        return ops.matmul(x, kernel)
    is_padded = layer.padding == "same" and max(layer.kernel_size) > max(layer.dilation_rate) == 1
    if is_padded and small_maps.is_small(x.shape):
        return small_maps.convolved(layer, x, kernel)
    if needs_gradients and max(layer.dilation_rate) == 1:
        return backend.convolved(x, kernel, layer.strides, layer.padding)
    return layer.convolution_op(x, kernel)
