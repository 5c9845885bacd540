"""The sites of FiLM: choosing among them, and putting them into a graph."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from keras import layers, tree

from diverse_tf.errors import DiverseError, as_names, caveat, check_choice, listing
from diverse_tf.film.graph.steps import Graph, Step, Value

PAPER_KINDS = ("dense", "conv", "res")
_FURTHER_KINDS = ("embedding", "recurrent", "attention", "norm", "inner", "block", "input")
SENSITIVE = "sensitive"
PREFIXES = {kind: f"film_{kind}" for kind in PAPER_KINDS + _FURTHER_KINDS} | {"dense": "film"}


@dataclass(frozen=True)
class Site:
    """FiLM over `channels` along `axis`, on the output of a layer or on one of its operands.

    Attributes:
        layer: the `key` of its step.
        inner: or it is on this one of that step's `inner_layers`.
        shown: the name that the user knows the layer by.
        is_trained: whether training would change that layer.
    """

    name: str
    kind: str
    layer: str
    operand: int | None
    axis: int
    channels: int
    inner: int | None = None
    shown: str = ""
    is_trained: bool = True


def unseen_layers(graph: Graph, scores: Value, sites: Iterable[Site]) -> tuple[str, ...]:
    """Custom layers and wrappers that hold weight matrices, and none of the `sites`."""
    reached = {site.layer for site in sites if site.operand is None}
    steps = (s for s in graph.behind([scores]) if s.mixes_channels and s.key not in reached)
    closed = (s for s in steps if s.shared or isinstance(s.op, layers.TimeDistributed))
    return tuple(dict.fromkeys(step.op.name for step in closed))


def select_sites(sites: Sequence[Site], wanted: str | Iterable[str] | None) -> tuple[Site, ...]:
    """They keep the names they have among all sites. `modulate` says what may be `wanted`."""
    if not sites:
        raise DiverseError(
            "The model has no FiLM site: it needs a layer with a weight matrix that reads numbers."
        )
    if wanted is None:
        return _usual(sites)
    if SENSITIVE in as_names(wanted):
        raise DiverseError(
            "sites='sensitive' is measured on validation rows. Pass it to audit or review, with "
            "the Keras model itself."
        )
    groups: dict[str, list[Site]] = defaultdict(list)
    for site in sites:
        path = site.shown.split("/")
        for depth in range(len(path)):
            groups["/".join(path[: depth + 1])].append(site)
    # Where a layer has one of these names, they come first.
    own = {"all": _hidden(sites), "trainable": _hidden([s for s in sites if s.is_trained])}
    own |= {kind: [site for site in sites if site.kind == kind] for kind in PREFIXES}
    own |= {site.name: [site] for site in sites}
    choices = own | groups | own
    names = [check_choice("site", name, choices) for name in as_names(wanted)]
    if chosen := {site for name in names for site in choices[name]}:
        return tuple(site for site in sites if site in chosen)
    if "trainable" in names:
        raise DiverseError("Every layer that has a site is frozen. Leave out sites='trainable'.")
    raise DiverseError(
        f"The model has no site of kind {listing(names)}. "
        f"Its sites are {listing(site.name for site in sites)}."
    )


def _usual(sites: Sequence[Site]) -> tuple[Site, ...]:
    """The paper's if there are any, with a caveat where another choice may serve better."""
    chosen = [site for site in sites if site.kind in PAPER_KINDS] or _hidden(sites)
    left_out = [s for s in _hidden(sites) if s not in chosen and s.kind != "norm"]
    if left_out:
        names = dict.fromkeys(site.shown.partition("/")[0] for site in left_out)
        caveat(
            "unseen_layers",
            f"By default the search leaves {listing(names)} unchanged, so it may find less "
            "multiplicity than there is. --sites all (sites='all') adds them.",
        )
    frozen = sum(not site.is_trained for site in chosen)
    if frozen and any(site.is_trained for site in sites):
        caveat(
            "frozen_backbone",
            f"{frozen} of the {len(chosen)} sites are in frozen layers, which retraining would "
            "not change. --sites trainable (sites='trainable') searches only the part that you "
            "trained, and runs a frozen front only once.",
        )
    return tuple(chosen)


def _hidden(sites: Sequence[Site]) -> list[Site]:
    """What the output layer reads serves only where there is nothing else."""
    return [site for site in sites if site.kind != "input"] or list(sites)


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
