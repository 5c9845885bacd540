"""FiLM on the linear layers inside a block, whose `call` cannot be cut: through their weights."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import keras
from keras import ops, tree

from diverse_tf.data.internals import layers_in
from diverse_tf.film.folding import has_plain_kernel, kernel_and_bias, scaled
from diverse_tf.film.graph.masks import mask_of, masked
from diverse_tf.film.graph.steps import Step, Value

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
    step: Step, given: Any, members: Any, call: Callable[[Any, Any], Any]
) -> list[Any]:
    """`call(member, share)` for each member's equal share of the rows in the step's arguments.

    Members differ in their weights here. A loop would put a copy of the block into the graph for
    each, which takes minutes to compile.
    """
    flat, wired = tree.flatten(given), tree.flatten((step.args, step.kwargs))
    are_rows = (isinstance(value, Value) and value.shape[:1] == (None,) for value in wired)
    rows = _apart([x if is_rows else None for x, is_rows in zip(flat, are_rows, strict=True)])

    def one(arguments: Any) -> Any:
        member, share = arguments
        return _apart(tree.flatten(call(member, tree.pack_sequence_as(given, _into(flat, share)))))

    def divided(x: Any) -> Any:
        return ops.reshape(x, (members.shape[0], -1, *ops.shape(x)[1:]))

    made = ops.vectorized_map(one, (members, tree.map_structure(divided, rows)))
    joined = tree.map_structure(lambda x: ops.reshape(x, (-1, *ops.shape(x)[2:])), made)
    return _into([None] * len(step.outputs), joined)


def _apart(tensors: Sequence[Any]) -> tuple[dict[int, Any], dict[int, Any]]:
    """The tensors and their masks by place, since a map passes neither None nor a mask on."""
    present = {place: x for place, x in enumerate(tensors) if x is not None}
    return present, {k: mask for k, x in present.items() if (mask := mask_of(x)) is not None}


def _into(others: Sequence[Any], parts: Any) -> list[Any]:
    tensors, masks = parts
    return [masked(tensors[k], masks.get(k)) if k in tensors else x for k, x in enumerate(others)]


def _descendants(layer: keras.Layer) -> Iterator[tuple[str, keras.Layer]]:
    for child in layers_in(layer, deep=False):
        yield child.name, child
        yield from ((f"{child.name}/{path}", inner) for path, inner in _descendants(child))
