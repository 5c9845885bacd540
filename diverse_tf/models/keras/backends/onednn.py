"""A graph that oneDNN cannot run from two threads at once.

TensorFlow fuses a convolution, its bias and a sum into one oneDNN kernel. Where that kernel cannot
write over the other summand, as with a skip that is read again, two calls of it at once give wrong
values or crash, even on separate tensors.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

from diverse_tf.data.internals import uses_onednn

_CONVOLUTIONS = ("Conv2D", "Conv3D", "DepthwiseConv2dNative")
_SUMS = ("BiasAdd", "Add", "AddV2", "AddN")
# The graph's optimiser may remove these.
_IDLE = ("Identity", "Reshape", "Cast", "Squeeze", "ExpandDims", "Transpose")


def needs_turns(graph: Any) -> bool:
    """Whether calls of this graph must wait for each other. A loop's body is in its library."""
    if not uses_onednn():
        return False
    whole = graph.as_graph_def()
    bodies = (function.node_def for function in whole.library.function)
    return any(map(_adds_to_a_convolution, [whole.node, *bodies]))


def _adds_to_a_convolution(nodes: Sequence[Any]) -> bool:
    """A summand that something else may hold. The nodes are in the order of their making."""
    kinds = {node.name: node.op for node in nodes}
    inputs = {node.name: [name.partition(":")[0] for name in node.input] for node in nodes}
    readers = Counter(name for own in inputs.values() for name in own)

    def is_spare(name: str) -> bool:
        """A new sum that nothing else reads. One with a constant may be optimised away."""
        has_constant = any(kinds.get(own) == "Const" for own in inputs.get(name, ()))
        return kinds.get(name) in _SUMS and readers[name] == 1 and not has_constant

    convolved: set[str] = set()
    biased: set[str] = set()
    for name, kind in kinds.items():
        own = inputs[name]
        summands = (own[:at] + own[at + 1 :] for at, first in enumerate(own) if first in biased)
        if kind in _SUMS and not all(map(is_spare, chain(*summands))):
            return True
        if kind in _CONVOLUTIONS or (kind in _IDLE and not convolved.isdisjoint(own)):
            convolved.add(name)
        elif (kind in _SUMS and not convolved.isdisjoint(own)) or (
            kind in _IDLE and not biased.isdisjoint(own)
        ):
            biased.add(name)
    return False
