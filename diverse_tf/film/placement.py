"""Find where FiLM can go: the paper's places (its Fig. 1), and wherever else there are channels.

The paper's sites follow a dense layer ("dense"), follow a convolution or its BatchNorm ("conv"), or
lie on the skip of a residual sum ("res"). A step *mixes* channels if it holds a weight matrix. It
is *hidden* if such a step comes after it, and *shared* if it is the user's own layer and no copy.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from keras import layers

from diverse_tf.film.folding import channels_of
from diverse_tf.film.graph.copies import CONVOLUTIONS, DENSE, is_linear_layer
from diverse_tf.film.graph.steps import Graph, Step, Value
from diverse_tf.film.inner import inner_layers
from diverse_tf.film.sites import Site, numbered

_NORMS = (layers.LayerNormalization, layers.GroupNormalization, layers.RMSNormalization)
_KINDS = {
    "embedding": (layers.Embedding,),
    "recurrent": (layers.RNN, layers.Bidirectional),
    "attention": (layers.MultiHeadAttention, layers.GroupQueryAttention),
    "norm": _NORMS,
}


def find_sites(graph: Graph, scores: Value, *, embedding: bool = True) -> list[Site]:
    """Return every site that can move `scores`, numbered by kind in order of execution.

    `embedding=False` leaves out the linear layers that are the first to weigh the input.
    """
    steps = graph.behind([scores])
    mixing = [step for step in steps if step.mixes_channels]
    # What no weight matrix reads belongs to the output layer.
    hidden = set(graph.behind(value for step in mixing for value in step.inputs))
    step_by_layer = {id(step.op): step for step in steps}
    holder_counts = Counter(
        id(weight) for step in step_by_layer.values() for weight in step.weights
    )
    # The ids of the weights that several layers hold.
    tied = {weight for weight, count in holder_counts.items() if count > 1}

    placed: dict[Any, Site] = {}  # the paper's sites are keyed by their step and operand
    for step in steps:
        if step not in hidden or step.shared:
            # Such a step has none of the paper's sites, but may have extra ones.
            pass
        elif is_linear_layer(step.op):
            if embedding or _mixing_behind(graph, step.inputs):
                kind = "dense" if type(step.op) in DENSE else "conv"
                anchor = (_batch_norm_after(graph, step) if kind == "conv" else None) or step
                placed[anchor, None] = _site_at(
                    anchor, kind, _channel_axis(step.op), [step, anchor]
                )
        elif skip := _residual_skip(graph, step):
            operand, last_mixing = skip
            source = graph.producer.get(step.inputs[operand])
            # A skip that already ends in a site gets no second one.
            if source is None or (source, None) not in placed:
                placed[step, operand] = _site_at(
                    step, "res", _channel_axis(last_mixing.op), [last_mixing], operand
                )
            elif graph.sole_consumer(step.inputs[operand]):  # a projection shortcut
                placed[source, None] = replace(placed.pop((source, None)), kind="res")
        for site in _extra_sites(graph, step, scores, step in hidden, tied):
            placed.setdefault((site.layer, site.operand, site.inner), site)
    return numbered(placed.values())


def _extra_sites(
    graph: Graph, step: Step, scores: Value, is_hidden: bool, tied: set[int]
) -> Iterator[Site]:
    """Yield the sites of `step` that are not of the paper's kinds.

    They lie on the input of the output layer, on the linear layers inside a block, or else on the
    output of a hidden step such as an embedding, attention or normalisation. `scores` is the
    audited output, and `tied` has the ids of the weights that several layers hold.
    """
    if not step.mixes_channels and not isinstance(step.op, _NORMS):
        return
    if step.mixes_channels and not is_hidden and _has_channels(first_input := step.inputs[0]):
        axis = _channel_axis(step.op)
        yield replace(
            _site_at(step, "input", axis, [step], 0), channels=first_input.shape[axis] or 0
        )
    if is_linear_layer(step.op) and not step.shared:
        return
    kind = next((kind for kind, types in _KINDS.items() if isinstance(step.op, types)), "block")
    inner_sites = [*_inner_sites(step, tied)] if kind == "block" else []
    # In a block that gives the scores, a layer as wide as they are is taken for the output layer.
    yield from (site for site in inner_sites if is_hidden or site.channels != scores.shape[-1])
    if is_hidden and not inner_sites and _has_channels(output := graph.main_output(step)):
        axis = step.op.axis if isinstance(step.op, layers.GroupNormalization) else -1
        yield replace(_site_at(step, kind, axis, [step]), channels=output.shape[axis] or 0)


def _inner_sites(step: Step, tied: set[int]) -> Iterator[Site]:
    """Yield a site for each linear layer inside `step` that has no `tied` weight.

    A weight that another layer holds too could not be exported for this one alone.
    """
    # An output whose first axis has a fixed size does not hold rows.
    if any(value.shape and value.shape[0] for value in step.outputs):
        return
    # A copy keeps the order of its layers, but not always their names.
    pairs = zip(inner_layers(step.op), inner_layers(step.original), strict=True)
    for index, ((_, layer), (path, original)) in enumerate(pairs):
        if tied.isdisjoint(map(id, layer.weights)):
            shown = f"{step.original.name}/{path}"
            is_trained = bool(original.trainable_weights)
            yield Site(
                "", "inner", step.key, None, -1, channels_of(layer), index, shown, is_trained
            )


def _site_at(
    step: Step, kind: str, axis: int, owners: list[Step], operand: int | None = None
) -> Site:
    """Return a site on the output of `step`, or on its input number `operand`, as yet unnamed.

    `owners` are the steps whose output it modulates. It counts as trained if any of them is.
    """
    is_trained = any(owner.original.trainable_weights for owner in owners)
    shape = step.outputs[0].shape
    channels = (shape and shape[axis]) or 0
    return Site("", kind, step.key, operand, axis, channels, None, step.original.name, is_trained)


def _has_channels(value: Value) -> bool:
    return len(value.shape) > 1 and value.shape[0] is None and "float" in value.dtype


def _channel_axis(op: Any) -> int:
    return 1 if type(op) in CONVOLUTIONS and op.data_format == "channels_first" else -1


def _batch_norm_after(graph: Graph, conv: Step) -> Step | None:
    """Return the BatchNorm that alone reads `conv` and normalises its channels, or None."""
    step = graph.sole_consumer(conv.outputs[0])
    if step is None or step.shared or type(step.op) is not layers.BatchNormalization:
        return None
    rank = len(conv.outputs[0].shape)
    return step if step.op.axis % rank == _channel_axis(conv.op) % rank else None


def _mixing_behind(graph: Graph, values: Iterable[Value]) -> list[Step]:
    return [step for step in graph.behind(values) if step.mixes_channels]


def _residual_skip(graph: Graph, step: Step) -> tuple[int, Step] | None:
    """Return a residual sum's skip position and the other branch's last matrix step, or else None.

    The operands of such a sum fork from one tensor, and one of them, the skip, passes fewer weight
    matrices than the others: none, or a single projection.
    """
    if type(step.op).__name__ != "Add" or len(step.inputs) < 2:  # layers.Add, or `a + b`
        return None
    if len({len(value.shape) for value in step.inputs}) > 1:
        return None
    branches = [graph.behind([value]) for value in step.inputs]
    tensors = [
        {value, *(x for earlier in branch for x in earlier.inputs)}
        for value, branch in zip(step.inputs, branches, strict=True)
    ]
    if not set.intersection(*tensors):
        return None
    # The steps before the fork are behind every operand, and count for none of the branches.
    trunk = set.intersection(*map(set, branches))
    mixing = [
        [earlier for earlier in branch if earlier.mixes_channels and earlier not in trunk]
        for branch in branches
    ]
    skip, residual = sorted(range(len(mixing)), key=lambda operand: len(mixing[operand]))[:2]
    if len(mixing[skip]) > 1 or len(mixing[skip]) == len(mixing[residual]):
        return None
    axis = _channel_axis(mixing[residual][-1].op)
    broadcasts = step.inputs[skip].shape[axis] != step.outputs[0].shape[axis]
    return None if broadcasts else (skip, mixing[residual][-1])
