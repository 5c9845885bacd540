"""Detect a graph that oneDNN cannot run from two threads at once.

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
_PASS_THROUGH = ("Identity", "Reshape", "Cast", "Squeeze", "ExpandDims", "Transpose")


def needs_turns(graph: Any) -> bool:
    """Return whether calls of this graph must wait for each other."""
    if not uses_onednn():
        return False
    graph_def = graph.as_graph_def()
    # A loop's body is in the graph's library.
    bodies = (function.node_def for function in graph_def.library.function)
    return any(map(_adds_to_a_convolution, [graph_def.node, *bodies]))


def _adds_to_a_convolution(nodes: Sequence[Any]) -> bool:
    """Return whether a biased convolution is added to a tensor that something else may hold.

    The nodes are in the order in which they were made.
    """
    op_types = {node.name: node.op for node in nodes}
    inputs = {node.name: [name.partition(":")[0] for name in node.input] for node in nodes}
    readers = Counter(name for sources in inputs.values() for name in sources)

    def is_spare(name: str) -> bool:
        """Return whether this is a new sum that nothing else reads."""
        # A sum with a constant may be optimised away.
        has_constant = any(op_types.get(source) == "Const" for source in inputs.get(name, ()))
        return op_types.get(name) in _SUMS and readers[name] == 1 and not has_constant

    # Follow each convolution's output, first up to its bias, and then past it.
    convolved: set[str] = set()
    biased: set[str] = set()
    for name, op_type in op_types.items():
        operands = inputs[name]
        # For each operand that is a biased convolution, the node's other operands.
        summands = (
            operands[:i] + operands[i + 1 :]
            for i, source in enumerate(operands)
            if source in biased
        )
        if op_type in _SUMS and not all(map(is_spare, chain(*summands))):
            return True
        reads_convolved = not convolved.isdisjoint(operands)
        reads_biased = not biased.isdisjoint(operands)
        if op_type in _CONVOLUTIONS or (op_type in _PASS_THROUGH and reads_convolved):
            convolved.add(name)
        elif (op_type in _SUMS and reads_convolved) or (op_type in _PASS_THROUGH and reads_biased):
            biased.add(name)
    return False
