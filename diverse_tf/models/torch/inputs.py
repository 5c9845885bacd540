"""How rows become the arguments of a module's `forward`."""

from collections.abc import Iterator, Mapping, Sequence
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
_FLOAT, _WHOLE = "float32", "int64"
_IN_ORDER, _BY_NAME, _AS_ONE = "in order", "by name", "as one argument"


@dataclass(frozen=True)
class Signature:
    """For each input, its dtype, and its name if the rows came as a dict. `float32` stands for the
    module's own type of float. Last, how they are `passed`."""

    names: list[str] | None
    dtypes: list[str]
    passed: str

    @classmethod
    def of(cls, original: nn.Module, x: Any, name: str) -> Self:
        """A module declares no inputs, so a few rows are tried: in their own types, as floats,
        and as indices."""
        (names, arrays), module = _parts(x, name), copied(original)
        few, failures = [np.asarray(own[:_TRIAL_ROWS]) for own in arrays], []
        given = [_FLOAT if own.dtype.kind == "f" else own.dtype.name for own in few]
        whole = [_FLOAT if (np.nan_to_num(own) % 1).any() else _WHOLE for own in few]
        ways = [_BY_NAME if names else _IN_ORDER, *[_AS_ONE] * bool(names or len(few) > 1)]
        ways += [_IN_ORDER] * (len(names or ()) == 1)
        for dtypes, passed in product((given, [_FLOAT] * len(few), whole), ways):
            own = cls(names, dtypes, passed)
            try:
                with torch.no_grad(), Sealed(original):
                    own.call(module, own.tensors(module, few))
            except UnsealedError:
                raise
            except DiverseError as error:
                failures.append(error.__cause__ or error)
            else:
                return own
        shapes = ", ".join(str(own.shape) for own in arrays)
        raise DiverseError(
            f"The module fails on {name}, of shape {shapes} ({brief(failures[0])}). Pass the rows "
            "as its forward takes them: several inputs as a tuple, or as a dict by name."
        ) from failures[0]

    def arrays(self, x: Any, name: str) -> tuple[np.ndarray, ...]:
        """Checked. Large ones are not copied."""
        names, arrays = _parts(x, name)
        if names and self.names:
            if missing := [own for own in self.names if own not in names]:
                raise DiverseError(f"{name} lacks {listing(missing)}; it has {listing(names)}.")
            arrays = [arrays[names.index(own)] for own in self.names]
        if len(arrays) != len(self.dtypes):
            raise DiverseError(f"{name} has {len(arrays)} inputs, not {len(self.dtypes)}.")
        for array, dtype in zip(arrays, self.dtypes, strict=True):
            check_values(array, np.dtype(dtype), name)
        return tuple(arrays)

    def x_of(self, arrays: Sequence[Any]) -> Any:
        if self.names:
            return dict(zip(self.names, arrays, strict=True))
        return tuple(arrays) if len(arrays) > 1 else arrays[0]

    def tensors(self, module: nn.Module, arrays: Sequence[np.ndarray]) -> list[torch.Tensor]:
        """On the module's device. They are copies, since a `forward` may write to them."""
        device, floats = device_of(module), float_type(module)
        exact = "float64" if floats == torch.float64 else _FLOAT
        made = (
            torch.from_numpy(np.array(own, exact if dtype == _FLOAT else dtype, order="C"))
            for own, dtype in zip(arrays, self.dtypes, strict=True)
        )
        return [own.to(device, floats if own.is_floating_point() else None) for own in made]

    def call(self, module: nn.Module, tensors: Sequence[torch.Tensor]) -> Any:
        try:
            with without_checkpoints():
                if self.passed == _AS_ONE:
                    return module(self.x_of(tensors))
                return module(**self.x_of(tensors)) if self.passed == _BY_NAME else module(*tensors)
        except DiverseError:
            raise
        except Exception as error:
            shapes = ", ".join(str(tuple(own.shape[1:])) for own in tensors)
            raise DiverseError(
                f"The module fails on rows of shape {shapes} ({brief(error)})."
            ) from error


def feeds_of(module: nn.Module, table: Table, roles: ColumnRoles) -> list[Feed]:
    """The group columns count only if the module needs them for its width."""
    free = free_columns(table, roles)
    without = len([name for name in free if name not in roles.groups])
    more = sum(name in roles.groups and table.is_numeric(name) for name in free)
    first = next((own for own in module.modules() if isinstance(own, nn.Linear)), None)
    widths = [len(free)] if roles.features is not None else [without, without + more]
    width = next(_fitting(module, widths + ([first.in_features] if first else [])), None)
    return choose_columns([Slot("", width, is_text=False)], table, roles)


def _fitting(module: nn.Module, widths: Sequence[int]) -> Iterator[int]:
    for width in widths:
        with suppress(DiverseError):
            Signature.of(module, np.zeros((2, width)), "x")
            yield width


def _parts(x: Any, name: str) -> tuple[list[str] | None, list[np.ndarray]]:
    x = without_tensors(rows_of(x, name))
    is_several = isinstance(x, tuple | list) and all(len(getattr(k, "shape", ())) for k in x)
    is_several = is_several and (isinstance(x, tuple) or len(x) < min(map(len, x), default=0))
    parts = x.values() if isinstance(x, Mapping) else x if is_several else [x]
    arrays = [_numbers(part, name) for part in parts]
    if len(rows := {len(own) for own in arrays}) != 1:
        raise DiverseError(f"The inputs of {name} differ in rows: {sorted(rows)}.")
    return [*map(str, x)] if isinstance(x, Mapping) else None, arrays


def _numbers(part: Any, name: str) -> Any:
    if isinstance(table := as_table(part, name), Table):
        return table.exact_numbers([*table.cells])
    try:
        array = part if isinstance(part := dense(part), RowView) else np.asarray(part)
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
