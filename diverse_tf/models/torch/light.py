"""Adapt a PyTorch module that only has to predict, as in a comparison."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from diverse_tf.data.columns import ColumnRoles, Feed
from diverse_tf.data.tables import Table
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.models.torch.inputs import feeds_of
from diverse_tf.models.torch.network import Network
from diverse_tf.models.torch.state import sha256


@dataclass(frozen=True, eq=False)
class LightTorchModel(FittedModel):
    """Runs a module for its raw scores, and leaves it to `FittedModel` to read those."""

    @classmethod
    def takes(cls, candidate: Any) -> bool:
        return hasattr(candidate, "named_parameters")

    def choose_feeds(self, table: Table, roles: ColumnRoles) -> list[Feed]:
        return feeds_of(self.wrapped, table, roles)

    def call(self, x: Any) -> np.ndarray:
        network = Network.of(self.wrapped, x, "x", None)
        return network.scores(network.signature.arrays(x, "x"))

    @property
    def _decides_too(self) -> bool:
        return False  # only a module's `forward` is ever run

    @property
    def reads_all(self) -> bool:
        return True

    def weight_bytes(self) -> list[bytes]:
        return [sha256(self.wrapped).encode()]
