"""`NetworkTraits` is the optional interface of an adapter for neural networks."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from diverse_tf.data.readers.folders import no_images
from diverse_tf.models.model import Model


class NetworkTraits:
    """Tells what only a network has: sites, several inputs, and images.

    An adapter may inherit from it. The defaults are those of a model that has none of these.
    """

    def named_sites(self, sites: Any, val: Sequence[np.ndarray]) -> Any:
        """Return the `sites` to pass to `Model.knobs`.

        If the user asked for an automatic choice, make it on the validation inputs `val`.
        """
        return sites

    def exportable_sites(self, sites: Sequence[str] | None) -> Sequence[str] | None:
        """Return those of the `sites` with which a member can be exported."""
        return sites

    @property
    def trained_sites(self) -> list[str] | None:
        """The `sites` that retraining would change, or None for the default sites."""
        return None

    @property
    def latent_dim(self) -> int:
        """The default length of the latent vector z in the paper's search."""
        return 8

    @property
    def input_names(self) -> list[str]:
        """The name of each array of `inputs`, in order."""
        return ["x"]

    @property
    def channels_first(self) -> bool:
        """Whether the model takes an image with its channels before its height and width."""
        return False

    def read_images(self, folder: Path, size: Any) -> tuple[np.ndarray, list[str]]:
        """Return the images in `folder`, at this `size`, and their names. The default refuses."""
        return no_images(folder, size)


def network_traits(model: Model) -> NetworkTraits:
    """Return the model's `NetworkTraits`, or the defaults if it is no network."""
    return model if isinstance(model, NetworkTraits) else NetworkTraits()
