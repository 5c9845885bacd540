"""Find which of a module's outputs are its scores, and which operations made them."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Self

import torch

from diverse_tf.errors import DiverseError, listing
from diverse_tf.models.torch.trace import Op, Trace

SQUASHING = ("softmax", "sigmoid")

_MIXING = ("linear", "conv", "batch_norm", "matmul", "addmm", "mm", "bmm", "einsum")
_PASSING = {
    *("view", "reshape", "squeeze", "unsqueeze", "flatten", "contiguous", "clone", "to", "float"),
    *("dropout", "detach", "cpu", "double"),
}
_JOINING = {"getitem", "select", "unbind", "chunk", "split", "cat", "stack", "mean"}
_SCALING = {"add", "sub", "rsub", "neg", "mul", "div"}
_ADJUSTING = {"clamp", "clamp_min", "clamp_max", "clip", "pow"}


@dataclass(frozen=True)
class Ending:
    """Lists the operations that lead to a module's scores from its last activations or layers.

    Attributes:
        steps: their names from the last to the first, without those that only pass numbers on.
        sources: the names of those activations, or of the operations of those layers.
    """

    steps: tuple[str, ...]
    sources: tuple[str, ...]

    @classmethod
    def of(cls, trace: Trace, output: str | int | None) -> Self:
        """Walk back from the scores to the nearest activations or layers, and list the steps.

        `output` names the scores among the module's outputs. What does not depend on the rows is
        left out.
        """
        needed = set(trace.values(scores_in(trace.calls[-1].output, output)))
        # The tensors that no operation made are the module's inputs.
        inputs = set(range(len(trace.tensors))) - trace.maker.keys()
        steps, sources = [], []
        for index in sorted(trace.ahead(inputs), reverse=True):
            op = trace.ops[index]
            if needed.isdisjoint(op.writes):
                continue
            if _is_a_source(op):
                sources.append(op.name)
                continue
            needed.update(op.reads)
            if op.name not in _PASSING:
                steps.append(op.name)
        return cls(tuple(steps), tuple(sources))

    @property
    def last(self) -> str:
        """The name of the last operation that computes anything."""
        return next(iter(self.steps + self.sources), "")

    @property
    def activation(self) -> str | None:
        """The softmax or the sigmoid that the scores come from, even if scaled or clamped since."""
        is_squashed = bool(self.sources) and set(self.sources) <= set(SQUASHING)
        if is_squashed and set(self.steps) <= _JOINING | _SCALING | _ADJUSTING:
            return self.sources[0]
        return None

    @property
    def is_linear(self) -> bool:
        """Whether the scores are the outputs of layers, which nothing has bounded since."""
        is_mixed = bool(self.sources) and all(name.startswith(_MIXING) for name in self.sources)
        return is_mixed and set(self.steps) <= _JOINING | _SCALING

    @property
    def is_logarithm(self) -> bool:
        """Whether the scores are the logarithms of probabilities."""
        names = [name for name in self.steps if name not in _JOINING] + [*self.sources]
        if names[:1] == ["log"]:
            return set(names[1:]) <= {*SQUASHING, *_ADJUSTING} and bool(self.sources)
        return names[:1] in (["log_softmax"], ["log_sigmoid"])


def _is_a_source(op: Op) -> bool:
    return op.name in SQUASHING or op.name.startswith(_MIXING)


def scores_in(outputs: Any, output: str | int | None) -> torch.Tensor:
    """Return the tensor that `output` names, by its key or its position, among `outputs`.

    Without an `output`, take the part called "logits", or the only one that could be scores. Refuse
    if there is no such part.
    """
    if isinstance(outputs, torch.Tensor):
        return outputs
    parts = _by_name(outputs)
    if isinstance(output, int) and output not in parts and 0 <= output < len(parts):
        output = [*parts][output]
    usable = [name for name, part in parts.items() if is_row_of_scores(part)]
    if output is None and ("logits" in parts or len(usable) == 1):
        output = "logits" if "logits" in parts else usable[0]
    if not isinstance(parts.get(output), torch.Tensor):
        raise DiverseError(
            f"The module gives a {type(outputs).__name__} of {listing(parts)}. Name the scores "
            "among those with output=, or have it return them alone."
        )
    return parts[output]


def _by_name(outputs: Any) -> dict[Any, Any]:
    """Return the parts of a module's output, by their names or else by their positions.

    A part that is None is dropped, except in a sequence, where the others would change position.
    """
    if isinstance(outputs, tuple | list):
        names = getattr(outputs, "_fields", range(len(outputs)))
        return dict(zip(names, outputs, strict=True))
    if isinstance(outputs, Mapping):
        parts = dict(outputs)
    elif is_dataclass(outputs) and not hasattr(outputs, "__dict__"):
        parts = {field.name: getattr(outputs, field.name) for field in fields(outputs)}
    else:
        parts = getattr(outputs, "__dict__", {})
    return {name: part for name, part in parts.items() if part is not None}


def is_row_of_scores(output: Any) -> bool:
    """Return whether this is a float tensor with one vector of scores for each row."""
    is_float = isinstance(output, torch.Tensor) and output.is_floating_point() and output.ndim > 0
    return is_float and sum(size > 1 for size in output.shape[1:]) <= 1
