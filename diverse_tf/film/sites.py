"""Where FiLM goes (Fig. 1 of the DIVERSE paper)."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from keras import layers, tree

from diverse_tf.errors import DiverseError, check_choice, listing
from diverse_tf.film.copies import CONVOLUTIONS, DENSE, is_linear_layer
from diverse_tf.film.graph import Graph, Step, Value

PREFIXES = {"dense": "film", "conv": "film_conv", "res": "film_res"}


@dataclass(frozen=True)
class Site:
    """FiLM over `channels` along `axis`, on the output of `layer` or on one of its operands."""

    name: str
    kind: str
    layer: str
    operand: int | None
    axis: int
    channels: int


def find_sites(graph: Graph, scores: Value, *, embedding: bool = True) -> list[Site]:
    """Every site that can move `scores`, numbered by kind in order of execution.

    `embedding=False` leaves out the layers that are the first to weigh the input.
    """
    steps = graph.behind([scores])
    mixing = [step for step in steps if step.mixes_channels]
    # What no weight matrix reads belongs to the output layer.
    hidden = set(graph.behind(value for step in mixing for value in step.inputs))
    placed: dict[tuple[Step, int | None], tuple[str, int]] = {}
    for step in steps:
        if step.shared or step not in hidden:
            continue
        if is_linear_layer(step.op) and (embedding or _mixing_behind(graph, step.inputs)):
            kind = "dense" if type(step.op) in DENSE else "conv"
            anchor = _batch_norm_after(graph, step) if kind == "conv" else None
            placed[anchor or step, None] = kind, _channel_axis(step.op)
        elif (skip := _skip_operand(graph, step)) is not None:
            operand, axis = skip
            source = graph.producer.get(step.inputs[operand])
            if source is None or (source, None) not in placed:
                placed[step, operand] = "res", axis
            elif graph.sole_consumer(step.inputs[operand]):  # a projection shortcut
                placed[source, None] = "res", placed.pop((source, None))[1]

    sites, counts = [], Counter[str]()
    for (step, position), (kind, axis) in placed.items():
        if channels := step.outputs[0].shape[axis]:
            counts[kind] += 1
            name = f"{PREFIXES[kind]}_{counts[kind]}"
            sites.append(Site(name, kind, step.op.name, position, axis, channels))
    return sites


def unseen_layers(graph: Graph, scores: Value) -> tuple[str, ...]:
    """Layers whose inner Dense layers or convolutions are out of the graph's sight."""
    return tuple(
        dict.fromkeys(
            step.op.name
            for step in graph.behind([scores])
            if step.mixes_channels and (step.shared or isinstance(step.op, layers.TimeDistributed))
        )
    )


def select_sites(
    sites: Sequence[Site], wanted: str | Iterable[str] | None, unseen: Sequence[str]
) -> tuple[Site, ...]:
    """The sites whose kind or name is `wanted`. They keep the names they have among all sites."""
    if not sites:
        inside = f" The layers inside {listing(unseen)} cannot be reached." if unseen else ""
        raise DiverseError(
            "The model has no FiLM site: it needs a Dense layer or a convolution ahead of its "
            f"output layer.{inside} Build it with such a layer directly in its graph."
        )
    if wanted is None:
        return tuple(sites)
    choices = [*PREFIXES, *(site.name for site in sites)]
    names = [check_choice("site", name, choices) for name in as_names(wanted)]
    chosen = tuple(site for site in sites if site.kind in names or site.name in names)
    if not chosen:
        raise DiverseError(
            f"The model has no site of kind {listing(names)}. "
            f"Its sites are {listing(site.name for site in sites)}."
        )
    return chosen


def as_names(names: Any) -> list[Any]:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]


def insert_sites(graph: Graph, sites: Iterable[Site]) -> Graph:
    """The graph with a step for each site, whose `op` is the `Site` itself."""
    at_layer = {site.layer: site for site in sites}
    steps: list[Step] = []
    for step in graph.steps:
        site = None if step.shared else at_layer.pop(step.op.name, None)
        if site is None:
            steps.append(step)
        elif site.operand is None:
            inner = replace(step.outputs[0])
            steps += [replace(step, outputs=(inner,)), Step(site, (inner,), {}, step.outputs)]
        else:
            skip = step.inputs[site.operand]
            modulated = replace(skip)
            steps += [Step(site, (skip,), {}, (modulated,)), _reading(step, skip, modulated)]
    if at_layer:
        raise DiverseError(f"The model lacks the layers {listing(at_layer)} that its sites name.")
    return replace(graph, steps=tuple(steps))


def _reading(step: Step, old: Value, new: Value) -> Step:
    args, kwargs = tree.map_structure(lambda x: new if x is old else x, (step.args, step.kwargs))
    return replace(step, args=args, kwargs=kwargs)


def _channel_axis(op: Any) -> int:
    return 1 if type(op) in CONVOLUTIONS and op.data_format == "channels_first" else -1


def _batch_norm_after(graph: Graph, conv: Step) -> Step | None:
    step = graph.sole_consumer(conv.outputs[0])
    if step is None or step.shared or type(step.op) is not layers.BatchNormalization:
        return None
    rank = len(conv.outputs[0].shape)
    return step if step.op.axis % rank == _channel_axis(conv.op) % rank else None


def _mixing_behind(graph: Graph, values: Iterable[Value]) -> list[Step]:
    return [step for step in graph.behind(values) if step.mixes_channels]


def _skip_operand(graph: Graph, step: Step) -> tuple[int, int] | None:
    """The position and channel axis of the skip, if `step` is a residual sum.

    Its operands fork from one tensor, and one of them, the skip, passes fewer weight matrices
    than the others: none, or a single projection.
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
    trunk = set.intersection(*map(set, branches))
    own = [[s for s in branch if s.mixes_channels and s not in trunk] for branch in branches]
    skip, residual = sorted(range(len(own)), key=lambda operand: len(own[operand]))[:2]
    if len(own[skip]) > 1 or len(own[skip]) == len(own[residual]):
        return None
    axis = _channel_axis(own[residual][-1].op)
    broadcasts = step.inputs[skip].shape[axis] != step.outputs[0].shape[axis]
    return None if broadcasts else (skip, axis)
