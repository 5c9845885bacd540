"""Insert FiLM sites as steps into a Keras model's graph."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from keras import layers, tree

from diverse_tf.errors import DiverseError, listing
from diverse_tf.film.graph.steps import Graph, Step, Value
from diverse_tf.film.sites import Site


def unseen_layers(graph: Graph, scores: Value, sites: Iterable[Site]) -> tuple[str, ...]:
    """Name the custom layers and wrappers that hold weight matrices but none of the `sites`."""
    with_site = {site.layer for site in sites if site.operand is None}
    without_site = (
        step for step in graph.behind([scores]) if step.mixes_channels and step.key not in with_site
    )
    opaque = (
        step for step in without_site if step.shared or isinstance(step.op, layers.TimeDistributed)
    )
    return tuple(dict.fromkeys(step.op.name for step in opaque))


def insert_sites(graph: Graph, sites: Sequence[Site]) -> Graph:
    """Return the graph with a step for each site on a tensor, whose `op` is the `Site` itself.

    The step goes after its layer or, if the site names an `operand`, before that input of the
    layer. Sites inside a layer act through its weights, and get no step.
    """
    if missing := {site.layer for site in sites} - {step.key for step in graph.steps}:
        raise DiverseError(f"The model lacks the layers {listing(missing)} that its sites name.")
    site_by_layer = {site.layer: site for site in sites if site.inner is None}
    steps: list[Step] = []
    for step in graph.steps:
        if (site := site_by_layer.get(step.key)) is None:
            steps.append(step)
        elif site.operand is None:
            output = graph.main_output(step)
            # `replace` makes a distinct Value. The site takes over the old one, so later steps read
            # the modulated tensor without being rewired.
            unmodulated = replace(output)
            outputs = tuple(unmodulated if value is output else value for value in step.outputs)
            steps += [replace(step, outputs=outputs), Step(site, (unmodulated,), {}, (output,))]
        else:
            skip = step.inputs[site.operand]
            modulated = replace(skip)
            steps += [
                Step(site, (skip,), {}, (modulated,)),
                _with_input_replaced(step, skip, modulated),
            ]
    return replace(graph, steps=tuple(steps))


def _with_input_replaced(step: Step, old: Value, new: Value) -> Step:
    args, kwargs = tree.map_structure(lambda x: new if x is old else x, (step.args, step.kwargs))
    return replace(step, args=args, kwargs=kwargs)
