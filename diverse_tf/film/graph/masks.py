"""Keras attaches a mask to its tensor, so a cut in the graph would drop it.

Only a layer can read or set one on every backend.
"""

from typing import Any

import keras


class _MaskAccess(keras.Layer):
    def __init__(self, given: Any = None) -> None:
        super().__init__(name="mask_access", autocast=False)
        self.given, self.seen = given, None

    def call(self, tensor: Any, mask: Any = None) -> Any:
        self.seen = mask
        return tensor

    def compute_mask(self, tensor: Any, mask: Any = None) -> Any:
        return mask if self.given is None else self.given


def mask_of(tensor: Any) -> Any:
    access = _MaskAccess()
    access(tensor)
    return access.seen


def masked(tensor: Any, mask: Any) -> Any:
    return tensor if mask is None else _MaskAccess(mask)(tensor)
