"""Where FiLM can go in a module: the paper's places (its Fig. 1), and a few more."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from diverse_tf.film.sites import Site, numbered
from diverse_tf.models.torch.trace import ROWS, Call, Op, Trace

FOLDABLE = "foldable"

_CONVOLUTIONS = ("conv1d", "conv2d", "conv3d")
_ATTENTION = "multi_head_attention_forward"
# By the operation that gives a layer's output: the kind of its site, and the axis of its channels.
_KINDS = {
    **dict.fromkeys(("linear", "addmm", _ATTENTION), ("dense", -1)),
    **dict.fromkeys(_CONVOLUTIONS, ("conv", 1)),
    "embedding": ("embedding", -1),
    "layer_norm": ("norm", -1),
    "group_norm": ("norm", 1),
}


@dataclass(frozen=True)
class ModuleSite(Site):
    """`layer` is a path in the module. The site is on that layer's output; or for the kind "input"
    on what it reads; or, if it has an `inner`, on an `operand` of that one of the sums after it.

    Attributes:
        row_axis: that of the rows, which a sequence may have second.
        holder: the path of the layer whose weights can take it in, if any.
        shifts: whether it has a β. Where the holder has no bias, that could not be folded.
    """

    row_axis: int = 0
    holder: str | None = None
    shifts: bool = True


def find_sites(
    trace: Trace, module: nn.Module, scores: int, trained: set[str], written: Collection[str]
) -> list[ModuleSite]:
    """Return every site that can move the value `scores`.

    `trained` names the weights that the user trained, and `written` those that a pass writes to.
    """
    finder = _Finder(trace, module, scores, trained, written)
    placed: dict[int, ModuleSite] = {}
    for call in trace.calls:
        for place, site in finder.of_a_layer(call):
            if all(
                (own.layer, own.operand) != (site.layer, site.operand) for own in placed.values()
            ):
                placed[place] = site
    for place, operand, last in finder.skips():
        source = trace.maker.get(skip := trace.ops[place].reads[operand], -1)
        if source not in placed:
            placed |= finder.on_a_skip(place, operand, last)
        elif trace.readers(skip) == [place]:  # a projection shortcut
            placed[place] = replace(placed.pop(source), kind="res")
    return numbered(placed[place] for place in sorted(placed))


def is_transposed(layer: nn.Module) -> bool:
    """The linear layer of Hugging Face's GPT-2 has a column of weights for each output."""
    return type(layer).__name__ == "Conv1D"


def unseen_layers(trace: Trace, module: nn.Module) -> list[str]:
    """Those that mix channels in a way that has no site, such as an LSTM."""
    found = []
    for op in (op for op in trace.ops if op.reads and op.name != _ATTENTION):
        paths = (k.rpartition(".")[0] for k in op.weights if module.get_parameter(k).ndim == 2)
        found += [own for own in paths if op.name not in _KINDS or not trace.times_called[own]]
    return [*dict.fromkeys(filter(None, found))]


class _Finder:
    def __init__(
        self,
        trace: Trace,
        module: nn.Module,
        scores: int,
        trained: set[str],
        written: Collection[str],
    ) -> None:
        self.trace, self.module, self.trained = trace, module, trained
        self.written = written
        self.used = trace.behind([scores])
        # A layer that computes its weight on each pass still mixes channels.
        self.mixing = {
            place
            for place in self.used
            if (op := trace.ops[place]).reads
            and (op.matrices or op.name in ("linear", *_CONVOLUTIONS))
        }
        # What no weight matrix reads belongs to the output layer.
        self.hidden = trace.behind(v for place in self.mixing for v in trace.ops[place].reads)
        self.uses = Counter(name for op in trace.ops for name in op.weights)

    def of_a_layer(self, call: Call) -> Iterator[tuple[int, ModuleSite]]:
        if (place := self._own_step(call)) not in self.used:
            return
        op = self.trace.ops[place]
        kind, axis = _KINDS.get(op.name, ("", 0))
        if kind and place in self.hidden:
            anchor = (kind == "conv" and self._batch_norm_after(call)) or call
            owners = [op, self.trace.ops[place := self._own_step(anchor)]]
            yield place, self._at(anchor, kind, axis, anchor.values[0], owners)
        elif op.name == "linear" and call.reads:
            yield place, replace(self._at(call, "input", axis, call.reads[0], [op]), operand=0)

    def skips(self) -> Iterator[tuple[int, int, int]]:
        """For each residual sum: its place, the operand that is the skip, and the place of the
        other branch's last matrix. The skip passes fewer matrices: none, or one projection."""
        trace = self.trace
        for place in sorted(self.hidden):
            op = trace.ops[place]
            if op.name != "add" or len(op.reads) != 2:
                continue
            if len({trace.tensors[value].shape for value in op.reads}) > 1:
                continue
            branches = [trace.behind([value]) for value in op.reads]
            first, second = (
                {value, *(own for step in branch for own in trace.ops[step].reads)}
                for value, branch in zip(op.reads, branches, strict=True)
            )
            own = [
                sorted((branch & self.mixing) - set.intersection(*branches)) for branch in branches
            ]
            skip = int(len(own[1]) < len(own[0]))
            if first & second and len(own[skip]) < min(len(own[1 - skip]), 2):
                last = trace.ops[own[1 - skip][-1]]
                # A transformer's sites are the linear layers of its blocks.
                if last.name in _CONVOLUTIONS or trace.tensors[op.reads[0]].ndim == 2:
                    yield place, skip, own[1 - skip][-1]

    def on_a_skip(self, place: int, operand: int, last: int) -> dict[int, ModuleSite]:
        """It is found again by counting the sums after the last layer with weights."""
        trace, op = self.trace, self.trace.ops[place]
        earlier = (call for call in reversed(trace.calls) if call.ops.stop <= place)
        anchor = next((call for call in earlier if self._own_step(call) >= 0), None)
        if not anchor or trace.times_called[anchor.path] > 1 or (op.is_in_place and not operand):
            return {}
        sums = sum(own.name == "add" for own in trace.ops[anchor.ops.stop : place])
        axis = 1 if trace.ops[last].name in _CONVOLUTIONS else -1
        site = self._at(anchor, "res", axis, op.reads[operand], [trace.ops[last]])
        around = next(call.path for call in trace.calls if place in call.ops)
        known: dict[str, Any] = {"shown": around or anchor.path, "holder": None, "shifts": True}
        return {place: replace(site, operand=operand, inner=sums, **known)}

    def _own_step(self, call: Call) -> int:
        """The place of the one operation that gives the output of a layer with weights, or -1."""
        layer = self.module.get_submodule(call.path)
        if isinstance(layer, nn.MultiheadAttention) or is_transposed(layer):
            return next((k for k in call.ops if self.trace.ops[k].matrices), -1)
        if getattr(layer, "weight", None) is None or len(call.values) != 1:
            return -1
        return place if (place := self.trace.maker.get(call.values[0], -1)) in call.ops else -1

    def _batch_norm_after(self, conv: Call) -> Call | None:
        readers = self.trace.readers(conv.values[0])
        if len(readers) != 1 or self.trace.ops[readers[0]].name != "batch_norm":
            return None
        return next((call for call in self.trace.calls if self._own_step(call) == readers[0]), None)

    def _at(self, call: Call, kind: str, axis: int, value: int, owners: list[Op]) -> ModuleSite:
        """Still without a name. It counts as trained if its layer or any of the `owners` is."""
        shape, inside = self.trace.tensors[value].shape, f"{call.path}."
        names = {name for op in owners for name in op.weights}
        is_trained = any(name in names or name.startswith(inside) for name in self.trained)
        is_trained &= all(op.has_gradient for op in owners)
        known = call.path, None, axis, shape[axis], None, call.path, is_trained
        row_axis = shape.index(ROWS) if ROWS in shape[:-1] else 0
        return ModuleSite("", kind, *known, row_axis, *self._folding(call.path, kind))

    def _folding(self, path: str, kind: str) -> tuple[str | None, bool]:
        """A site's `holder`, whose weights must serve no other layer, and whether it `shifts`."""
        times = self.trace.times_called[path]
        if isinstance(self.module.get_submodule(path), nn.MultiheadAttention):
            path += ".out_proj"
        held = dict(self.module.get_submodule(path).named_parameters(recurse=False))
        names = [f"{path}.{name}".lstrip(".") for name in held]
        # A pass that constrains a weight would undo what was folded into it.
        is_alone = all(self.uses[name] == times and name not in self.written for name in names)
        if not is_alone or "weight" not in held or (kind == "norm" and held["weight"].ndim > 1):
            return None, True
        return path, kind == "embedding" or "bias" in held
