"""Wrap a copy of the user's module, with how it takes rows and what its output is."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from diverse_tf.data.splits import evenly_spaced
from diverse_tf.errors import DiverseError
from diverse_tf.models.torch.copies import copied, device_of, float_type
from diverse_tf.models.torch.head import Head
from diverse_tf.models.torch.inputs import Signature
from diverse_tf.models.torch.outputs import is_row_of_scores, scores_in
from diverse_tf.models.torch.running import Pass
from diverse_tf.models.torch.trace import ROWS, Trace, traced
from diverse_tf.models.torch.working import WorkingCopy, written_by

_PROBE_ROWS = 16
_CALL_FLOATS = 2**20
_ACCELERATOR_ROOM = 64
_CALL_ROWS = (16, 8192)


@dataclass(frozen=True, eq=False)
class Network:
    """Runs a copy of the user's module on rows, in batches.

    Attributes:
        module: stays as the user gave it. Only its working copies are run.
        probe: a few rows, on which all that is derived from the module is checked.
        written: the names of the module's tensors that a pass writes to.
    """

    module: nn.Module
    signature: Signature
    probe: Sequence[np.ndarray]
    output: str | int | None
    written: frozenset[str]
    _traces: dict[Any, Trace] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        original: nn.Module,
        x: Any,
        name: str,
        output: Any,
        *,
        signature: Signature | None = None,
    ) -> Self:
        """Copy the `original`, learn how it takes the rows `x`, and check it on a few of them.

        Its further training does not reach the copy. `name` is what an error calls `x`, and
        `output` is the key or position of the scores among several outputs. Refuse a module whose
        scores are not finite, are random, or depend on the batch.
        """
        signature = signature or Signature.of(original, x, name)
        arrays = signature.arrays(x, name)
        rows = np.resize(evenly_spaced(len(arrays[0]), _PROBE_ROWS), _PROBE_ROWS)
        probe = [np.asarray(array[rows]) for array in arrays]
        written = written_by(
            lambda trial: signature.call(trial, signature.tensors(trial, probe)), original
        )
        network = cls(copied(original), signature, probe, output, written)
        network._check_row_independence()
        return network

    @cached_property
    def device(self) -> torch.device:
        """The device of the module's weights."""
        return device_of(self.module)

    @cached_property
    def tolerance(self) -> float:
        """The rounding error allowed, as a share of the largest logit."""
        # Under autocast, the activations are coarser than the weights.
        types = {tensor.dtype for tensor in self.trace(self.probe).tensors}
        types.add(float_type(self.module))
        is_coarse = not types.isdisjoint((torch.float16, torch.bfloat16))
        # Dynamic quantisation rounds each batch on a scale of its own.
        is_coarse |= any(".quantized." in type(layer).__module__ for layer in self.module.modules())
        if is_coarse:
            return 5e-2
        # A GPU rounds its convolutions to ten bits.
        return 2e-4 if self.device.type == "cpu" else 1e-2

    def agree(self, first: np.ndarray, second: np.ndarray) -> bool:
        """Return whether two outputs have one shape and are equal within the `tolerance`."""
        allowed = self.tolerance * max(1.0, np.abs(first).max())
        return first.shape == second.shape and np.allclose(first, second, 0, allowed)

    def working_copy(self) -> WorkingCopy:
        """Return a new copy of the module to run and to put hooks on."""
        return WorkingCopy(self.module, self.written)

    def tensors(self, arrays: Sequence[np.ndarray], rows: Any) -> list[torch.Tensor]:
        """Return these `rows` of the arrays as the tensors that the module takes."""
        return self.signature.tensors(self.module, [array[rows] for array in arrays])

    def trace(self, arrays: Sequence[np.ndarray]) -> Trace:
        """Return the trace of a pass on rows of this shape, which is made once for each shape."""
        shapes = tuple(array.shape[1:] for array in arrays)
        if shapes not in self._traces:
            copy = self.working_copy().module
            rows = np.arange(ROWS) % len(arrays[0])
            self._traces[shapes] = traced(
                copy, lambda tensors: self.signature.call(copy, tensors), self.tensors(arrays, rows)
            )
        return self._traces[shapes]

    def batches(self, count: int, widest: int) -> Iterator[np.ndarray]:
        """Split `count` rows into batches of indices whose activations stay in a CPU's cache.

        `widest` is the most numbers that one operation makes for a row. A `forward` may squeeze
        away the axis of a single row, so a lone row is given twice, and the caller drops the
        repeat.
        """
        room = 1 if self.device.type == "cpu" else _ACCELERATOR_ROOM
        batch_size = int(np.clip(room * _CALL_FLOATS // widest, *_CALL_ROWS))
        return iter(np.array_split(np.arange(max(count, 2)) % count, -(-count // batch_size)))

    def scores(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """Return the scores as the module gives them, (rows, width)."""
        return self._in_batches(arrays, lambda tensors: scores_in(self._run(tensors), self.output))

    def logits(self, head: Head, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """Return the logits of these rows, each checked against the score that the module gave.

        The `head` says how scores are read. If they come from a softmax or a sigmoid, the pass is
        watched to catch that activation's input.
        """

        def run_batch(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
            watched = Pass(head)
            with watched if head.squashed_by else nullcontext():
                outputs = self._run(tensors)
            logits = head.logits(outputs, watched.activations)
            scores = _as_rows(scores_in(outputs, self.output), len(logits))
            if not self._logits_match(head, _as_rows(logits, len(logits)), scores):
                raise DiverseError(
                    f"The module's {head.squashed_by} is not taken over the scores of one row."
                )
            return logits

        return self._in_batches(arrays, run_batch)

    def head(self, options: Mapping[str, Any]) -> Head:
        """Decide how the module's scores are read, and check that."""
        head = Head.of(self.trace(self.probe), self.scores(self.probe), options)
        self.check_reading(head)
        return head

    def check_reading(self, head: Head) -> None:
        """Refuse a `head` whose logits do not give what a plain pass of the module gives."""
        if not self._logits_match(head, self.logits(head, self.probe), self.scores(self.probe)):
            raise DiverseError(
                "The module predicts otherwise while its operations are watched, which turns off "
                "PyTorch's fused paths. If it has a TransformerEncoder, leave the padding out of "
                "the pooling, or make that with enable_nested_tensor=False."
            )

    def _logits_match(self, head: Head, logits: np.ndarray, scores: np.ndarray) -> bool:
        """Tell whether the `logits` stand for the `scores`, in the rows where those are numbers."""
        rows = np.isfinite(scores).all(axis=1)
        return not rows.any() or self.agree(head.served(scores[rows]), head.scores(logits[rows]))

    def _check_row_independence(self) -> None:
        """Refuse a module whose scores are not finite, are random, or depend on the batch."""
        scores = self.scores(self.probe)
        if not np.isfinite(scores).all():
            raise DiverseError("The module predicts NaN or infinity. Check its weights and inputs.")
        # Leaving the first row out of the batch must not change the others' scores.
        if self.agree(scores[1:], self.scores([array[1:] for array in self.probe])):
            return
        if self.agree(scores, self.scores(self.probe)):
            raise DiverseError(
                "In evaluation mode, the module's output for a row changes with the rest of its "
                "batch, so a row has no score of its own. Have it treat each row apart."
            )
        raise DiverseError(
            "In evaluation mode, the module's output for the same rows changes from call to call. "
            "Have it draw random numbers only in training, as F.dropout does with "
            "training=self.training."
        )

    @cached_property
    def _unhooked(self) -> WorkingCopy:
        """The copy that has no hooks."""
        return self.working_copy()

    def _run(self, tensors: Sequence[torch.Tensor]) -> Any:
        """Return the module's outputs on a batch. Refuse any but a row of scores for each."""
        outputs = self.signature.call(self._unhooked.reset(), tensors)
        scores = scores_in(outputs, self.output)
        if not is_row_of_scores(scores) or len(scores) != len(tensors[0]):
            raise DiverseError(
                f"For {len(tensors[0])} rows the module gives {scores.dtype} of shape "
                f"{tuple(scores.shape)}, but an audit needs one row of scores for each. Labels per "
                "pixel or per token cannot be audited."
            )
        return outputs

    def _in_batches(self, arrays: Sequence[np.ndarray], run_batch: Any) -> np.ndarray:
        """Apply `run_batch` to the rows as tensors, a batch at a time, and return (rows, width)."""
        count = len(arrays[0])
        parts = []
        with torch.no_grad():
            for rows in self.batches(count, self.trace(arrays).widest()):
                output = run_batch(self.tensors(arrays, rows))
                parts.append(_as_rows(output, len(rows)))
        # A lone row was run twice.
        return np.concatenate(parts)[:count]


def _as_rows(tensor: torch.Tensor, count: int) -> np.ndarray:
    return tensor.detach().reshape(count, -1).float().cpu().numpy()
