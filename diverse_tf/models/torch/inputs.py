"""Turn rows into the arguments of a module's `forward`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from diverse_tf.data.checks.values import check_values
from diverse_tf.data.columns import ColumnRoles, Feed, Slot, choose_columns, free_columns
from diverse_tf.data.readers.datasets import rows_of
from diverse_tf.data.row_views import RowView, dense
from diverse_tf.data.tables import Table, as_table, without_tensors
from diverse_tf.errors import DiverseError, brief, listing
from diverse_tf.models.torch.checkpoints import without_checkpoints
from diverse_tf.models.torch.copies import Sealed, UnsealedError, copied, device_of, float_type

_TRIAL_ROWS = 4
_FLOAT = "float32"
_INTEGER = "int64"
_IN_ORDER, _BY_NAME, _AS_ONE = "in order", "by name", "as one argument"


@dataclass(frozen=True)
class Signature:
    """Describes how a module takes its inputs.

    It has the `names` of the inputs if the rows came as a dict, their `dtypes`, and how they are
    `passed`. `float32` stands for the module's own type of float.
    """

    names: list[str] | None
    dtypes: list[str]
    passed: str

    @classmethod
    def of(cls, original: nn.Module, x: Any, name: str) -> Self:
        """Find a signature that works by trial, since a module declares no inputs.

        A copy of the module is run on a few rows of `x`: in their own dtypes, as floats, and as
        indices, each passed in every way that suits `x`. Refuse if all fail. `name` is what an
        error calls `x`.
        """
        names, arrays = _named_arrays(x, name)
        module = copied(original)
        samples = [np.asarray(array[:_TRIAL_ROWS]) for array in arrays]
        failures = []
        as_given = [_FLOAT if array.dtype.kind == "f" else array.dtype.name for array in samples]
        # An input that holds only whole numbers may be the indices of an embedding.
        as_indices = [_FLOAT if (np.nan_to_num(array) % 1).any() else _INTEGER for array in samples]
        conventions = [_BY_NAME if names else _IN_ORDER]
        if names or len(samples) > 1:
            conventions.append(_AS_ONE)
        if names and len(names) == 1:
            conventions.append(_IN_ORDER)
        for dtypes, passed in product((as_given, [_FLOAT] * len(samples), as_indices), conventions):
            signature = cls(names, dtypes, passed)
            try:
                with torch.no_grad(), Sealed(original):
                    signature.call(module, signature.tensors(module, samples))
            except UnsealedError:
                raise
            except DiverseError as error:
                failures.append(error.__cause__ or error)
            else:
                return signature
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise DiverseError(
            f"The module fails on {name}, of shape {shapes} ({brief(failures[0])}). Pass the rows "
            "as its forward takes them: several inputs as a tuple, or as a dict by name."
        ) from failures[0]

    def arrays(self, x: Any, name: str) -> tuple[np.ndarray, ...]:
        """Return `x` as a checked array for each input. Large ones are not copied."""
        names, arrays = _named_arrays(x, name)
        if names and self.names:
            if missing := [key for key in self.names if key not in names]:
                raise DiverseError(f"{name} lacks {listing(missing)}; it has {listing(names)}.")
            arrays = [arrays[names.index(key)] for key in self.names]
        if len(arrays) != len(self.dtypes):
            raise DiverseError(f"{name} has {len(arrays)} inputs, not {len(self.dtypes)}.")
        for array, dtype in zip(arrays, self.dtypes, strict=True):
            check_values(array, np.dtype(dtype), name)
        return tuple(arrays)

    def x_of(self, arrays: Sequence[Any]) -> Any:
        """Return the arrays in the form of the user's `x`: a dict, a tuple, or one array."""
        if self.names:
            return dict(zip(self.names, arrays, strict=True))
        return tuple(arrays) if len(arrays) > 1 else arrays[0]

    def tensors(self, module: nn.Module, arrays: Sequence[np.ndarray]) -> list[torch.Tensor]:
        """Return tensors on the module's device, as copies, since a `forward` may write to them."""
        device = device_of(module)
        float_dtype = float_type(module)
        numpy_float = "float64" if float_dtype == torch.float64 else _FLOAT
        on_cpu = (
            torch.from_numpy(np.array(array, numpy_float if dtype == _FLOAT else dtype, order="C"))
            for array, dtype in zip(arrays, self.dtypes, strict=True)
        )
        return [
            tensor.to(device, float_dtype if tensor.is_floating_point() else None)
            for tensor in on_cpu
        ]

    def call(self, module: nn.Module, tensors: Sequence[torch.Tensor]) -> Any:
        """Call the module on the tensors, and turn any failure into a `DiverseError`."""
        try:
            with without_checkpoints():
                if self.passed == _AS_ONE:
                    return module(self.x_of(tensors))
                if self.passed == _BY_NAME:
                    return module(**self.x_of(tensors))
                return module(*tensors)
        except DiverseError:
            raise
        except Exception as error:
            shapes = ", ".join(str(tuple(tensor.shape[1:])) for tensor in tensors)
            raise DiverseError(
                f"The module fails on rows of shape {shapes} ({brief(error)})."
            ) from error


def feeds_of(module: nn.Module, table: Table, roles: ColumnRoles) -> list[Feed]:
    """Choose the columns of the table that the module reads, as one matrix of numbers.

    A module declares no width, so it is run on zeros of a few widths and the first that works is
    taken. Those are the number of the features that the user named, or else of the columns without
    and then with the numeric group columns; and last, the width of its first linear layer.
    """
    free = free_columns(table, roles)
    ungrouped = len([name for name in free if name not in roles.groups])
    numeric_groups = sum(name in roles.groups and table.is_numeric(name) for name in free)
    first_linear = next((layer for layer in module.modules() if isinstance(layer, nn.Linear)), None)
    widths = [len(free)] if roles.features is not None else [ungrouped, ungrouped + numeric_groups]
    if first_linear:
        widths.append(first_linear.in_features)
    width = next(_accepted_widths(module, widths), None)
    return choose_columns([Slot("", width, is_text=False)], table, roles)


def _accepted_widths(module: nn.Module, widths: Sequence[int]) -> Iterator[int]:
    for width in widths:
        with suppress(DiverseError):
            Signature.of(module, np.zeros((2, width)), "x")
            yield width


def _named_arrays(x: Any, name: str) -> tuple[list[str] | None, list[np.ndarray]]:
    """Split `x` into an array for each input. Return their names first, if it is a dict."""
    x = without_tensors(rows_of(x, name))
    is_several = isinstance(x, tuple | list) and all(len(getattr(part, "shape", ())) for part in x)
    # A list of arrays may also be a list of rows. It counts as several inputs only if it is shorter
    # than each of them.
    is_several = is_several and (isinstance(x, tuple) or len(x) < min(map(len, x), default=0))
    parts: Iterable[Any]
    if isinstance(x, Mapping):
        parts = x.values()
    elif is_several:
        parts = x
    else:
        parts = [x]
    arrays = [_numeric_array(part, name) for part in parts]
    row_counts = {len(array) for array in arrays}
    if len(row_counts) != 1:
        raise DiverseError(f"The inputs of {name} differ in rows: {sorted(row_counts)}.")
    return [*map(str, x)] if isinstance(x, Mapping) else None, arrays


def _numeric_array(part: Any, name: str) -> Any:
    """Return one input as an array of numbers, and refuse one that is ragged, empty or text.

    A `RowView` is returned as it is. `name` is what an error calls the input.
    """
    if isinstance(table := as_table(part, name), Table):
        return table.exact_numbers([*table.cells])
    try:
        part = dense(part)
        array = part if isinstance(part, RowView) else np.asarray(part)
    except ValueError as error:
        raise DiverseError(f"The rows of {name} differ in length. Pad them.") from error
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise DiverseError(
            f"A module reads numbers, which {name} does not hold. For text, pass a table, and the "
            "tokenizer in preprocess=."
        )
    if not np.prod(array.shape):
        raise DiverseError(f"{name} is empty.")
    return array
