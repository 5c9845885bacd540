"""A faster form of `FilmNetwork.suffix`: a bias, a BatchNorm and a site become one affine map."""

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
    """Steps that follow each other directly. Any may be missing."""

    linear: Any
    norm: Any
    site: Site | None


class Fused:
    def __init__(
        self, network: FilmNetwork, call: Call = infer, precision: str = "float32"
    ) -> None:
        """`call` runs the steps that are in no chain. The chains' products are in `precision`."""
        self.network, self.call, self.precision = network, call, precision
        self._chains: dict[Step, _Chain] = {}
        self._absorbed: set[Step] = set()
        for step in network.suffix_steps:
            if step not in self._absorbed and (_is_linear(step) or _is_norm(step)):
                self._chains[step] = self._chain_from(step)
        self._sites = {chain.site for chain in self._chains.values() if chain.site}

    def logits(self, hidden: Any, modulation: Any) -> Any:
        return self.network.suffix(hidden, modulation, self._call(modulation), self._sites)

    def applying(self, modulation: Any) -> Call:
        """What `logits` does at each step."""
        return self.network.applying(modulation, self._call(modulation), self._sites)

    def first_positions(self) -> dict[str, int]:
        """By site, the first of the network's `suffix_steps` that its modulation reaches."""
        found: dict[str, int] = {}
        for position, step in enumerate(self.network.suffix_steps):
            own = self._chains[step].site if step in self._chains else step.op
            for site in self.network.blocks.get(step, [own]):
                if isinstance(site, Site):
                    found.setdefault(site.name, position)
        return found

    def _call(self, modulation: Any) -> Call:
        parts = self.network.by_site(modulation)

        def call(step: Step, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if step in self._absorbed:
                return args[0]
            if step in self._chains:
                # Rounding the logits themselves would make ties of close decisions.
                is_last = step.outputs[0] is self.network.head.scores
                dtype = "float32" if is_last else self.precision
                return self._run(self._chains[step], args[0], parts, dtype)
            if self.precision != "float32":
                if _keeps_precision(step) and mask_of(args[0]) is None:
                    return step.op.call(*args)  # calling the layer would cast back to float32
                args, kwargs = tree.map_structure(
                    _as_wired, (step.args, step.kwargs), (args, kwargs)
                )
            return self.call(step, args, kwargs)

        return call

    def _chain_from(self, step: Step) -> _Chain:
        after = self.network.modulated.sole_consumer
        linear, norm = (step.op, None) if _is_linear(step) else (None, step.op)
        follower = after(step.outputs[0])
        if linear is not None and follower and _is_norm(follower):
            self._absorbed.add(follower)
            norm, follower = follower.op, after(follower.outputs[0])
        site = follower.op if follower and isinstance(follower.op, Site) else None
        rank = len(step.outputs[0].shape)
        fits = site and site.channels and site.axis % rank == rank - 1
        return _Chain(linear, norm, site if fits else None)

    def _run(self, chain: _Chain, x: Any, parts: Any, dtype: str) -> Any:
        linear, mask = chain.linear, mask_of(x)
        scale, shift = self._affine(chain, parts)
        x = ops.cast(x, dtype)
        if linear is None:
            return masked(scale_and_shift(x, scale, shift, -1), mask)
        kernel = ops.convert_to_tensor(linear.kernel)
        # Scale whichever is smaller, the weights or the result.
        results = math.prod(size or 1 for size in x.shape[:-1]) * kernel.shape[-1]
        if len(scale.shape) == 1 and math.prod(kernel.shape) <= results:
            x = backend.add_bias(_product(linear, x, kernel * scale), ops.cast(shift, dtype))
        else:
            x = scale_and_shift(_product(linear, x, kernel, len(scale.shape) > 1), scale, shift, -1)
        return masked(x, mask if linear.supports_masking else None)

    def _affine(self, chain: _Chain, parts: Any) -> tuple[Any, Any]:
        linear, norm = chain.linear, chain.norm
        scale = ops.ones((norm.moving_mean if linear is None else linear.kernel).shape[-1:])
        shift = scale * (linear.bias if linear is not None and linear.use_bias else 0.0)
        if norm is not None:
            scale = ops.rsqrt(norm.moving_variance + norm.epsilon)
            scale *= norm.gamma if norm.scale else 1.0
            shift = (shift - norm.moving_mean) * scale + (norm.beta if norm.center else 0.0)
        if chain.site:
            gamma, beta = parts[chain.site.name]
            scale, shift = gamma * scale, gamma * shift + beta  # Eq. 3
        return scale, shift


def _is_plain(step: Step) -> bool:
    layer = step.op
    is_float32 = layer.dtype_policy.name == "float32" and not layer.quantization_mode
    return is_float32 and not step.shared and len(step.args) == 1


def _is_linear(step: Step) -> bool:
    layer = step.op
    if type(layer) is layers.Conv2D:
        return _is_plain(step) and layer.data_format == "channels_last" and layer.groups == 1
    return type(layer) is layers.Dense and _is_plain(step)


def _is_norm(step: Step) -> bool:
    if type(step.op) is not layers.BatchNormalization or not _is_plain(step):
        return False
    rank = len(step.outputs[0].shape)
    return step.op.axis % rank == rank - 1


def _keeps_precision(step: Step) -> bool:
    if type(step.op) is layers.Activation:
        return is_keras(step.op.activation.__module__) and _is_plain(step)
    return type(step.op) in (layers.ReLU, layers.MaxPool2D, layers.Dropout) and _is_plain(step)


def _as_wired(wired: Any, given: Any) -> Any:
    if not isinstance(wired, Value) or standardize_dtype(given.dtype) == wired.dtype:
        return given
    return masked(ops.cast(given, wired.dtype), mask_of(given))


def _product(layer: Any, x: Any, kernel: Any, has_slopes: bool = False) -> Any:
    """A plain convolution is fused with its bias, unlike one that `has_slopes`."""
    kernel = ops.cast(kernel, x.dtype)
    if type(layer) is layers.Dense:
        return ops.matmul(x, kernel)
    is_padded = layer.padding == "same" and max(layer.kernel_size) > max(layer.dilation_rate) == 1
    if is_padded and small_maps.is_small(x.shape):
        return small_maps.convolved(layer, x, kernel)
    if has_slopes and max(layer.dilation_rate) == 1:
        return backend.convolved(x, kernel, layer.strides, layer.padding)
    return layer.convolution_op(x, kernel)
