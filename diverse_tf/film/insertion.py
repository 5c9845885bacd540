"""Sites as steps of a Keras model's graph."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from keras import layers, tree

from diverse_tf.errors import DiverseError, listing
from diverse_tf.film.graph.steps import Graph, Step, Value
from diverse_tf.film.sites import Site


def unseen_layers(graph: Graph, scores: Value, sites: Iterable[Site]) -> tuple[str, ...]:
    """Custom layers and wrappers that hold weight matrices, and none of the `sites`."""
    reached = {site.layer for site in sites if site.operand is None}
    steps = (s for s in graph.behind([scores]) if s.mixes_channels and s.key not in reached)
    closed = (s for s in steps if s.shared or isinstance(s.op, layers.TimeDistributed))
    return tuple(dict.fromkeys(step.op.name for step in closed))


def insert_sites(graph: Graph, sites: Sequence[Site]) -> Graph:
    """The graph with a step for each site on a tensor, whose `op` is the `Site` itself."""
    if missing := {site.layer for site in sites} - {step.key for step in graph.steps}:
        raise DiverseError(f"The model lacks the layers {listing(missing)} that its sites name.")
    at_layer = {site.layer: site for site in sites if site.inner is None}
    steps: list[Step] = []
    for step in graph.steps:
        if (site := at_layer.get(step.key)) is None:
            steps.append(step)
        elif site.operand is None:
            inner = replace(output := graph.main_output(step))
            outputs = tuple(inner if value is output else value for value in step.outputs)
            steps += [replace(step, outputs=outputs), Step(site, (inner,), {}, (output,))]
        else:
            skip = step.inputs[site.operand]
            modulated = replace(skip)
            steps += [Step(site, (skip,), {}, (modulated,)), _reading(step, skip, modulated)]
    return replace(graph, steps=tuple(steps))


def _reading(step: Step, old: Value, new: Value) -> Step:
    args, kwargs = tree.map_structure(lambda x: new if x is old else x, (step.args, step.kwargs))
    return replace(step, args=args, kwargs=kwargs)
