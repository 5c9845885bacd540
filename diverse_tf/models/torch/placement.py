"""Find where FiLM can go in a module: the paper's places (its Fig. 1), and a few more."""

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
    """Locates a site in a PyTorch module, where `layer` is the path of a layer.

    The site is on that layer's output, or on its input for the kind "input". If it has an `inner`,
    it is on an `operand` of a sum after the layer, and `inner` counts the sums between them.

    Attributes:
        row_axis: the axis of the rows, which a sequence may have second.
        holder: the path of the layer whose weights it can be folded into, if any.
        shifts: whether it has a β. Where the holder has no bias, that could not be folded.
    """

    row_axis: int = 0
    holder: str | None = None
    shifts: bool = True


def find_sites(
    trace: Trace, module: nn.Module, scores: int, trained: set[str], written: Collection[str]
) -> list[ModuleSite]:
    """Return every site that can move the module's scores, named and in the order of the pass.

    `scores` is the index of their tensor in the `trace`. `trained` names the weights that the user
    trained, and `written` those that a pass writes to.
    """
    finder = _SiteFinder(trace, module, scores, trained, written)
    # The sites, by the index of their operation.
    placed: dict[int, ModuleSite] = {}
    for call in trace.calls:
        for index, site in finder.layer_sites(call):
            # A layer that is called several times gets its site once.
            if all(
                (other.layer, other.operand) != (site.layer, site.operand)
                for other in placed.values()
            ):
                placed[index] = site
    for index, operand, last_matrix in finder.skips():
        skip = trace.ops[index].reads[operand]
        source = trace.maker.get(skip, -1)
        if source not in placed:
            placed |= finder.skip_site(index, operand, last_matrix)
        elif trace.readers(skip) == [index]:  # a projection shortcut
            # Its layer has a site already, which becomes the skip's.
            placed[index] = replace(placed.pop(source), kind="res")
    return numbered(placed[index] for index in sorted(placed))


def is_transposed(layer: nn.Module) -> bool:
    """Return whether the layer has a column of weights per output, as Hugging Face's GPT-2 does."""
    return type(layer).__name__ == "Conv1D"


def unseen_layers(trace: Trace, module: nn.Module) -> list[str]:
    """Return the paths of the layers that mix channels but can have no site, such as an LSTM.

    Such a layer has a weight matrix that an unsupported operation reads, or that is used without a
    call of the layer, so that no hook would run. A run's summary lists them.
    """
    unseen = []
    for op in (op for op in trace.ops if op.reads and op.name != _ATTENTION):
        paths = (
            name.rpartition(".")[0] for name in op.weights if module.get_parameter(name).ndim == 2
        )
        unseen += [path for path in paths if op.name not in _KINDS or not trace.times_called[path]]
    return [*dict.fromkeys(filter(None, unseen))]


class _SiteFinder:
    """Finds the sites in a trace. Operations are known by their index in it."""

    def __init__(
        self,
        trace: Trace,
        module: nn.Module,
        scores: int,
        trained: set[str],
        written: Collection[str],
    ) -> None:
        """Find the operations `used` for the scores, and those that are `mixing` or `hidden`.

        A mixing one applies a weight matrix, and a hidden one feeds a mixing one. The parameters
        are those of `find_sites`.
        """
        self.trace = trace
        self.module = module
        self.trained = trained
        self.written = written
        self.used = trace.behind([scores])
        # A layer that computes its weight on each pass still mixes channels.
        self.mixing = {
            index
            for index in self.used
            if (op := trace.ops[index]).reads
            and (op.matrices or op.name in ("linear", *_CONVOLUTIONS))
        }
        # What no weight matrix reads belongs to the output layer.
        self.hidden = trace.behind(
            value for index in self.mixing for value in trace.ops[index].reads
        )
        self.uses = Counter(name for op in trace.ops for name in op.weights)

    def layer_sites(self, call: Call) -> Iterator[tuple[int, ModuleSite]]:
        """Yield the site of this call of a layer, if it has one, with its operation's index.

        A hidden layer has it on its output, or on that of the BatchNorm after a convolution. The
        linear output layer has it on its input.
        """
        if (index := self._output_op(call)) not in self.used:
            return
        op = self.trace.ops[index]
        kind, axis = _KINDS.get(op.name, ("", 0))
        if kind and index in self.hidden:
            batch_norm = self._batch_norm_after(call) if kind == "conv" else None
            anchor = batch_norm or call
            index = self._output_op(anchor)
            owners = [op, self.trace.ops[index]]
            yield index, self._site_at(anchor, kind, axis, anchor.values[0], owners)
        elif op.name == "linear" and call.reads:
            yield index, replace(self._site_at(call, "input", axis, call.reads[0], [op]), operand=0)

    def skips(self) -> Iterator[tuple[int, int, int]]:
        """Yield each residual sum's index, the operand that is its skip, and the index of the other
        branch's last matrix.

        The skip is the branch that passes fewer matrices: none, or one projection.
        """
        trace = self.trace
        for index in sorted(self.hidden):
            op = trace.ops[index]
            if op.name != "add" or len(op.reads) != 2:
                continue
            if len({trace.tensors[value].shape for value in op.reads}) > 1:
                continue
            branches = [trace.behind([value]) for value in op.reads]
            first_ancestors, second_ancestors = (
                {value, *(read for step in branch for read in trace.ops[step].reads)}
                for value, branch in zip(op.reads, branches, strict=True)
            )
            matrices = [
                sorted((branch & self.mixing) - set.intersection(*branches)) for branch in branches
            ]
            # The operand, 0 or 1, whose branch has fewer matrices of its own.
            skip = int(len(matrices[1]) < len(matrices[0]))
            shared_ancestors = first_ancestors & second_ancestors
            # The branches must fork from one tensor, and the skip have at most one matrix.
            if shared_ancestors and len(matrices[skip]) < min(len(matrices[1 - skip]), 2):
                last_matrix = trace.ops[matrices[1 - skip][-1]]
                # A transformer's sites are the linear layers of its blocks.
                if last_matrix.name in _CONVOLUTIONS or trace.tensors[op.reads[0]].ndim == 2:
                    yield index, skip, matrices[1 - skip][-1]

    def skip_site(self, index: int, operand: int, last_matrix: int) -> dict[int, ModuleSite]:
        """Return the site on a skip, by its sum's index, or nothing if it cannot be hooked.

        The parameters are what `skips` yields. A sum is no layer and takes no hook, so a pass finds
        it again by counting the sums after the `anchor`, the last layer with weights before it.
        """
        trace = self.trace
        op = trace.ops[index]
        earlier = (call for call in reversed(trace.calls) if call.ops.stop <= index)
        anchor = next((call for call in earlier if self._output_op(call) >= 0), None)
        # In `skip += branch`, FiLM would have the sum written to a new tensor, and not to the skip.
        if not anchor or trace.times_called[anchor.path] > 1 or (op.is_in_place and not operand):
            return {}
        sums = sum(earlier_op.name == "add" for earlier_op in trace.ops[anchor.ops.stop : index])
        axis = 1 if trace.ops[last_matrix].name in _CONVOLUTIONS else -1
        site = self._site_at(anchor, "res", axis, op.reads[operand], [trace.ops[last_matrix]])
        enclosing = next(call.path for call in trace.calls if index in call.ops)
        fields: dict[str, Any] = {"shown": enclosing or anchor.path, "holder": None, "shifts": True}
        return {index: replace(site, operand=operand, inner=sums, **fields)}

    def _output_op(self, call: Call) -> int:
        """Return the index of the one operation that gives a weighted layer's output, or -1."""
        layer = self.module.get_submodule(call.path)
        if isinstance(layer, nn.MultiheadAttention) or is_transposed(layer):
            return next((index for index in call.ops if self.trace.ops[index].matrices), -1)
        if getattr(layer, "weight", None) is None or len(call.values) != 1:
            return -1
        index = self.trace.maker.get(call.values[0], -1)
        return index if index in call.ops else -1

    def _batch_norm_after(self, conv: Call) -> Call | None:
        """Return the call of the BatchNorm that alone reads this convolution's output, or None."""
        readers = self.trace.readers(conv.values[0])
        if len(readers) != 1 or self.trace.ops[readers[0]].name != "batch_norm":
            return None
        return next(
            (call for call in self.trace.calls if self._output_op(call) == readers[0]), None
        )

    def _site_at(
        self, call: Call, kind: str, axis: int, value: int, owners: list[Op]
    ) -> ModuleSite:
        """Return an unnamed site at the layer of `call`, on `axis` of the traced tensor `value`.

        `owners` are the operations whose weights stand behind it. The site counts as trained if the
        user trained one of those weights or its layer's, and the owners ran with gradients on.
        """
        shape = self.trace.tensors[value].shape
        prefix = f"{call.path}."
        names = {name for op in owners for name in op.weights}
        is_trained = any(name in names or name.startswith(prefix) for name in self.trained)
        is_trained &= all(op.has_gradient for op in owners)
        channels = shape[axis]
        # The trace ran `ROWS` rows, so an axis of that length is taken for the rows.
        row_axis = shape.index(ROWS) if ROWS in shape[:-1] else 0
        holder, shifts = self._folding(call.path, kind)
        return ModuleSite(
            name="",
            kind=kind,
            layer=call.path,
            operand=None,
            axis=axis,
            channels=channels,
            inner=None,
            shown=call.path,
            is_trained=is_trained,
            row_axis=row_axis,
            holder=holder,
            shifts=shifts,
        )

    def _folding(self, path: str, kind: str) -> tuple[str | None, bool]:
        """Return the `holder` and the `shifts` of a site of this `kind`, at the layer `path`.

        The holder is the layer into whose weights γ and β can be folded. It is None if those
        weights are used elsewhere too, are changed or computed by a pass, or are a norm's over
        several axes. A site shifts unless its holder has nowhere to put β.
        """
        times = self.trace.times_called[path]
        if isinstance(self.module.get_submodule(path), nn.MultiheadAttention):
            path += ".out_proj"
        parameters = dict(self.module.get_submodule(path).named_parameters(recurse=False))
        names = [f"{path}.{name}".lstrip(".") for name in parameters]
        # A pass that constrains a weight would undo what was folded into it.
        is_unshared = all(self.uses[name] == times and name not in self.written for name in names)
        if (
            not is_unshared
            or "weight" not in parameters
            or (kind == "norm" and parameters["weight"].ndim > 1)
        ):
            return None, True
        return path, kind == "embedding" or "bias" in parameters
