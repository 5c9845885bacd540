"""`Network`: a copy of the user's module, with how it takes rows and what its output is."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from diverse_tf.data.splits import evenly_spaced
from diverse_tf.errors import DiverseError
from diverse_tf.models.torch.copies import copied, device_of, float_type, frozen
from diverse_tf.models.torch.head import Head, is_row_of_scores, scores_in
from diverse_tf.models.torch.inputs import Signature
from diverse_tf.models.torch.running import Pass
from diverse_tf.models.torch.trace import ROWS, Trace, traced

_PROBE_ROWS = 16
_CALL_FLOATS, _ACCELERATOR_ROOM = 2**20, 64
_CALL_ROWS = (16, 8192)


@dataclass(frozen=True, eq=False)
class Network:
    """`probe` are a few rows, on which all that is derived from the module is checked."""

    module: nn.Module
    signature: Signature
    probe: Sequence[np.ndarray]
    output: str | int | None
    _traces: dict[Any, Trace] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        original: nn.Module,
        x: Any,
        name: str,
        output: Any,
        *,
        shares_weights: bool = True,
        signature: Signature | None = None,
    ) -> Self:
        """Unless it `shares_weights`, further training of the `original` does not reach it."""
        signature = signature or Signature.of(original, x, name)
        module = copied(original, shares_weights=shares_weights)
        arrays = signature.arrays(x, name)
        rows = np.resize(evenly_spaced(len(arrays[0]), _PROBE_ROWS), _PROBE_ROWS)
        network = cls(module, signature, [np.asarray(own[rows]) for own in arrays], output)
        network._check_rows_apart()
        return network

    @cached_property
    def device(self) -> torch.device:
        return device_of(self.module)

    @cached_property
    def tolerance(self) -> float:
        """As a share of the largest logit. A GPU rounds its convolutions to ten bits."""
        is_coarse = torch.finfo(float_type(self.module)).bits < 32
        return 5e-2 if is_coarse else 2e-4 if self.device.type == "cpu" else 1e-2

    def agree(self, first: np.ndarray, second: np.ndarray) -> bool:
        allowed = self.tolerance * max(1.0, np.abs(first).max())
        return first.shape == second.shape and np.allclose(first, second, 0, allowed)

    def tensors(self, arrays: Sequence[np.ndarray], rows: Any) -> list[torch.Tensor]:
        return self.signature.tensors(self.module, [own[rows] for own in arrays])

    def trace(self, arrays: Sequence[np.ndarray]) -> Trace:
        """For rows of this shape."""
        if (shapes := tuple(own.shape[1:] for own in arrays)) not in self._traces:
            copy, rows = frozen(self.module), np.arange(ROWS) % len(arrays[0])
            self._traces[shapes] = traced(
                copy, lambda given: self.signature.call(copy, given), self.tensors(arrays, rows)
            )
        return self._traces[shapes]

    def batches(self, count: int, widest: int) -> Iterator[np.ndarray]:
        """Rows whose `widest` activation stays in a CPU's cache. None is alone, since a `forward`
        may squeeze the axis of the rows away."""
        room = 1 if self.device.type == "cpu" else _ACCELERATOR_ROOM
        most = int(np.clip(room * _CALL_FLOATS // widest, *_CALL_ROWS))
        return iter(np.array_split(np.arange(max(count, 2)) % count, -(-count // most)))

    def scores(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """As the module gives them, (rows, width)."""
        return self._joined(arrays, lambda given: scores_in(self._run(given), self.output))

    def logits(self, head: Head, arrays: Sequence[np.ndarray]) -> np.ndarray:
        def of_a_batch(given: Sequence[torch.Tensor]) -> torch.Tensor:
            if not head.squashed_by:
                return head.logits(self._run(given), None)
            with Pass(head.squashed_by) as watched:
                outputs = self._run(given)
            return head.logits(outputs, watched.unsquashed)

        return self._joined(arrays, of_a_batch)

    def head(self, asked: Mapping[str, Any]) -> Head:
        return Head.of(self.trace(self.probe), self.scores(self.probe), asked)

    def _check_rows_apart(self) -> None:
        scores = self.scores(self.probe)
        if not np.isfinite(scores).all():
            raise DiverseError("The module predicts NaN or infinity. Check its weights and inputs.")
        if not self.agree(scores[1:], self.scores([own[1:] for own in self.probe])):
            raise DiverseError(
                "In evaluation mode, the module's output for a row changes from call to call, or "
                "with the rest of its batch. Look for F.dropout without training=self.training, "
                "and for a softmax or a normalisation across the rows."
            )

    def _run(self, given: Sequence[torch.Tensor]) -> Any:
        outputs = self.signature.call(self.module, given)
        scores = scores_in(outputs, self.output)
        if not is_row_of_scores(scores) or len(scores) != len(given[0]):
            raise DiverseError(
                f"For {len(given[0])} rows the module gives {scores.dtype} of shape "
                f"{tuple(scores.shape)}, but an audit needs one row of scores for each. Labels per "
                "pixel or per token cannot be audited."
            )
        return outputs

    def _joined(self, arrays: Sequence[np.ndarray], of_a_batch: Any) -> np.ndarray:
        count, parts = len(arrays[0]), []
        with torch.no_grad():
            for rows in self.batches(count, self.trace(arrays).widest()):
                own = of_a_batch(self.tensors(arrays, rows))
                parts.append(own.reshape(len(rows), -1).float().cpu().numpy())
        return np.concatenate(parts)[:count]
