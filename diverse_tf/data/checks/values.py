"""Check for numbers that a network's input cannot hold."""

import numpy as np

from diverse_tf.errors import DiverseError

_CHECK_ELEMENTS = 2**22


def check_values(array: np.ndarray, dtype: np.dtype, name: str) -> None:
    """Refuse an array with NaN, infinity or a value that an input of `dtype` cannot hold."""
    if array.dtype.kind != "f" and np.can_cast(array.dtype, dtype):
        return
    block_rows = max(1, _CHECK_ELEMENTS // array[:1].size)
    for start in range(0, len(array), block_rows):
        rows = array[start : start + block_rows]
        with np.errstate(all="ignore"):
            cast = rows.astype(dtype, copy=False)
        is_valid = cast == rows if dtype.kind in "biu" else np.isfinite(cast)
        if not is_valid.all():
            index = tuple(np.argwhere(~is_valid)[0])
            cause = f"the model's {dtype} input cannot hold that"
            if not np.isfinite(rows[index]):
                cause = "fill in or drop rows with NaN or infinite values"
            raise DiverseError(f"{name}: row {start + index[0]} holds {rows[index]:g}; {cause}.")
