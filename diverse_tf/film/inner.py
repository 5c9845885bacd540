"""FiLM on the linear layers inside a block, whose `call` cannot be cut: through their weights."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import keras
from keras import ops, tree

from diverse_tf.film.folding import has_plain_kernel, kernel_and_bias, scaled
from diverse_tf.film.graph import Step, Value
from diverse_tf.film.masks import mask_of, masked

# For some inner layers, their places in `inner_layers` and their (γ, β).
Parts = Iterable[tuple[int, Any]]


def inner_layers(block: Any) -> list[tuple[str, keras.Layer]]:
    """The linear layers anywhere inside, each once, with its path of names."""
    found: dict[int, tuple[str, keras.Layer]] = {}
    for path, layer in _descendants(block) if isinstance(block, keras.Layer) else ():
        if has_plain_kernel(layer):
            found.setdefault(id(layer), (path, layer))
    return list(found.values())


def holding(block: keras.Layer, parts: Parts) -> keras.StatelessScope:
    """Inside, the block computes with modulated weights. No variable is changed.

    A layer without a bias has nowhere to take β.
    """
    values = {id(variable): (variable, variable.value) for variable in block.variables}
    layers = inner_layers(block)
    for place, part in parts:
        kernel, bias = kernel_and_bias(layer := layers[place][1])
        gamma, beta = ops.unstack(ops.cast(part, kernel.dtype), 2)
        values[id(kernel)] = kernel, scaled(layer, kernel.value, gamma)
        if bias is not None:
            values[id(bias)] = bias, gamma * bias.value + beta  # Eq. 3
    return keras.StatelessScope(list(values.values()))


def member_by_member(
    step: Step, given: Any, members: Sequence[Any], call: Callable[[Any, Any], Any]
) -> list[Any]:
    """`call(member, share)` for each member's equal share of the rows in the step's arguments.

    Members differ in their weights here, so they cannot share one product.
    """

    def shares(wired: Any, tensor: Any) -> list[Any]:
        if not isinstance(wired, Value) or wired.shape[:1] != (None,):
            return [tensor] * len(members)
        parts, mask = ops.split(tensor, len(members)), mask_of(tensor)
        return parts if mask is None else [*map(masked, parts, ops.split(mask, len(members)))]

    def joined(*parts: Any) -> Any:
        if parts[0] is None:
            return None
        masks = [mask_of(part) for part in parts]
        return masked(ops.concatenate(parts), None if masks[0] is None else ops.concatenate(masks))

    divided = map(shares, tree.flatten((step.args, step.kwargs)), tree.flatten(given))
    each = (tree.pack_sequence_as(given, list(share)) for share in zip(*divided, strict=True))
    return [*map(joined, *(tree.flatten(call(*pair)) for pair in zip(members, each, strict=True)))]


def _descendants(layer: keras.Layer) -> Iterator[tuple[str, keras.Layer]]:
    # Only a Model lists its layers publicly.
    for child in layer._flatten_layers(include_self=False, recursive=False):
        yield child.name, child
        yield from ((f"{child.name}/{path}", inner) for path, inner in _descendants(child))
