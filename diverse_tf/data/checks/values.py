"""Numbers that a network's input cannot hold."""

import numpy as np

from diverse_tf.errors import DiverseError

_CHECK_ELEMENTS = 2**22


def check_values(array: np.ndarray, dtype: np.dtype, name: str) -> None:
    if array.dtype.kind != "f" and np.can_cast(array.dtype, dtype):
        return
    block = max(1, _CHECK_ELEMENTS // array[:1].size)
    for start in range(0, len(array), block):
        given = array[start : start + block]
        with np.errstate(all="ignore"):
            cast = given.astype(dtype, copy=False)
        good = cast == given if dtype.kind in "biu" else np.isfinite(cast)
        if not good.all():
            where = tuple(np.argwhere(~good)[0])
            cause = f"the model's {dtype} input cannot hold that"
            if not np.isfinite(given[where]):
                cause = "fill in or drop rows with NaN or infinite values"
            raise DiverseError(f"{name}: row {start + where[0]} holds {given[where]:g}; {cause}.")
