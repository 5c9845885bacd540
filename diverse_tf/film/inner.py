"""Apply FiLM through the weights of the linear layers in a block whose `call` cannot be cut."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import keras
from keras import ops, tree

from diverse_tf.data.internals import layers_in
from diverse_tf.film.folding import has_plain_kernel, kernel_and_bias, scaled
from diverse_tf.film.graph.masks import mask_of, masked
from diverse_tf.film.graph.steps import Step, Value

# For each modulated inner layer, its index in `inner_layers` and its (γ, β).
Parts = Iterable[tuple[int, Any]]


def inner_layers(block: Any) -> list[tuple[str, keras.Layer]]:
    """Return each linear layer at any depth inside `block` once, with its path of names."""
    layers_by_id: dict[int, tuple[str, keras.Layer]] = {}
    for path, layer in _descendants(block) if isinstance(block, keras.Layer) else ():
        if has_plain_kernel(layer):
            layers_by_id.setdefault(id(layer), (path, layer))
    return list(layers_by_id.values())


def holding(block: keras.Layer, parts: Parts) -> keras.StatelessScope:
    """Return a scope in which the block computes with modulated weights. No variable is changed.

    `parts` pairs the index of a layer among the `inner_layers` with its γ and β, which scale and
    shift its output. A layer without a bias has nowhere to take β.
    """
    values = {id(variable): (variable, variable.value) for variable in block.variables}
    layers = inner_layers(block)
    for index, gamma_and_beta in parts:
        layer = layers[index][1]
        kernel, bias = kernel_and_bias(layer)
        gamma, beta = ops.unstack(ops.cast(gamma_and_beta, kernel.dtype), 2)
        values[id(kernel)] = kernel, scaled(layer, kernel.value, gamma)
        if bias is not None:
            values[id(bias)] = bias, gamma * bias.value + beta  # Eq. 3
    return keras.StatelessScope(list(values.values()))


def member_by_member(
    step: Step, arguments: Any, members: Any, call: Callable[[Any, Any], Any]
) -> list[Any]:
    """Run the block `step` for several modulations at once, and return its outputs for all rows.

    `members` holds one modulation for each member, and `arguments` is the step's (args, kwargs),
    whose batch has an equal share of rows for each member in turn. `call(member, arguments)` runs
    the block on one share.

    Members differ in their weights here, so the call is vectorised over them. A loop would put a
    copy of the block into the graph for each, which takes minutes to compile.
    """
    flat_arguments = tree.flatten(arguments)
    symbolic_arguments = tree.flatten((step.args, step.kwargs))
    are_batched = (
        isinstance(value, Value) and value.shape[:1] == (None,) for value in symbolic_arguments
    )
    # Only arguments with a batch axis are divided. Every member gets the others whole.
    rows = _split_masks(
        [
            x if is_batched else None
            for x, is_batched in zip(flat_arguments, are_batched, strict=True)
        ]
    )

    def call_member(member_and_share: Any) -> Any:
        member, share = member_and_share
        member_arguments = tree.pack_sequence_as(arguments, _merge_tensors(flat_arguments, share))
        return _split_masks(tree.flatten(call(member, member_arguments)))

    def split_by_member(x: Any) -> Any:
        return ops.reshape(x, (members.shape[0], -1, *ops.shape(x)[1:]))

    member_outputs = ops.vectorized_map(
        call_member, (members, tree.map_structure(split_by_member, rows))
    )
    joined = tree.map_structure(lambda x: ops.reshape(x, (-1, *ops.shape(x)[2:])), member_outputs)
    return _merge_tensors([None] * len(step.outputs), joined)


def _split_masks(tensors: Sequence[Any]) -> tuple[dict[int, Any], dict[int, Any]]:
    """Return the tensors and their masks by index, since a map passes on neither None nor masks."""
    present = {index: x for index, x in enumerate(tensors) if x is not None}
    masks = {index: mask for index, x in present.items() if (mask := mask_of(x)) is not None}
    return present, masks


def _merge_tensors(defaults: Sequence[Any], tensors_and_masks: Any) -> list[Any]:
    """Undo `_split_masks`, taking from `defaults` wherever an index has no tensor."""
    tensors, masks = tensors_and_masks
    return [
        masked(tensors[index], masks.get(index)) if index in tensors else default
        for index, default in enumerate(defaults)
    ]


def _descendants(layer: keras.Layer) -> Iterator[tuple[str, keras.Layer]]:
    for child in layers_in(layer, deep=False):
        yield child.name, child
        yield from ((f"{child.name}/{path}", inner) for path, inner in _descendants(child))
