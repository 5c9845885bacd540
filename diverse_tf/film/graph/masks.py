"""Read and set the mask that Keras attaches to a tensor, which a cut in the graph would drop.

Only a layer can read or set one on every backend.
"""

from typing import Any

import keras


class _MaskAccess(keras.Layer):
    """This identity layer records the mask that it receives, and can attach a new one."""

    def __init__(self, new_mask: Any = None) -> None:
        super().__init__(name="mask_access", autocast=False)
        self.new_mask = new_mask
        self.seen_mask = None

    def call(self, tensor: Any, mask: Any = None) -> Any:
        self.seen_mask = mask
        return tensor

    def compute_mask(self, tensor: Any, mask: Any = None) -> Any:
        return mask if self.new_mask is None else self.new_mask


def mask_of(tensor: Any) -> Any:
    """Return the Keras mask of `tensor`, or None."""
    access = _MaskAccess()
    access(tensor)
    return access.seen_mask


def masked(tensor: Any, mask: Any) -> Any:
    """Return `tensor` with `mask` attached, if there is one."""
    return tensor if mask is None else _MaskAccess(mask)(tensor)
