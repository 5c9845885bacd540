"""Define `ModulatedModel`, and the functions that make one."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import keras
import numpy as np
from numpy.typing import ArrayLike

from diverse_tf.errors import Caveat, DiverseError, noted, noting
from diverse_tf.film.export import LATENT_LAYER, export, with_film_layers
from diverse_tf.film.graph.inputs import flat_inputs
from diverse_tf.film.network import FilmNetwork
from diverse_tf.film.rebuild import rebuild
from diverse_tf.models.keras.engine.evaluation import Engine
from diverse_tf.models.keras.engine.plan import measure_row

# `predict` pads every call to one chunk size, so a large one would tax calls on a few rows.
_PREDICT_CHUNK_ROWS = 1024


@dataclass(frozen=True, eq=False, repr=False)
class ModulatedModel:
    """This is a frozen network with named FiLM sites. Make one with `modulate`."""

    _network: FilmNetwork
    _caveats: tuple[Caveat, ...] = ()  # raised by `modulate`, and repeated in each audit
    _engines: dict[Any, Engine] = field(default_factory=dict)

    def __repr__(self) -> str:
        name = self._network.graph.name
        count = len(self.sites)
        return f"<ModulatedModel of {name!r}: {count} sites, latent_dim={self.latent_dim}>"

    @property
    def sites(self) -> tuple[str, ...]:
        """The sites' names, in order of execution."""
        return tuple(self._network.channels)

    @property
    def site_layers(self) -> dict[str, str]:
        """For each site, your own name for its layer."""
        return self._network.site_layers

    @property
    def latent_dim(self) -> int:
        """The size of z."""
        return self._network.latent_dim

    @property
    def unseen_layers(self) -> tuple[str, ...]:
        """Custom layers and wrappers that hold weight matrices, and none of the sites."""
        return self._network.unseen_layers

    @cached_property
    def model(self) -> keras.Model:
        """A Keras model with the original's inputs and outputs, and a FiLM layer per site."""
        return with_film_layers(self._network)

    @property
    def z(self) -> keras.Variable:
        """The variable, (latent_dim,), that every FiLM layer of `model` reads."""
        return self.model.get_layer(LATENT_LAYER).z

    def predict(self, x: Any, z: ArrayLike, disabled: str | Iterable[str] = ()) -> np.ndarray:
        """Return probabilities: (rows, classes), or (candidates, rows, classes) for a 2-D `z`.

        A regression's values have no last axis.
        The sites named in `disabled` are switched off. `model`'s variables play no part.
        """
        latents = self._latents(z, ranks=(1, 2))
        modulations = self._network.modulations(np.atleast_2d(latents))
        modulations = self._network.without(modulations, disabled)
        inputs = flat_inputs(self._network.graph, x)
        shapes = tuple(array.shape[1:] for array in inputs)
        if shapes not in self._engines:
            rows = min(measure_row(self._network, inputs).largest_chunk, _PREDICT_CHUNK_ROWS)
            self._engines[shapes] = Engine(self._network, rows, "graph")
        probs = self._engines[shapes].predict(inputs, modulations)
        return probs if latents.ndim == 2 else probs[0]

    def export(self, z: ArrayLike) -> keras.Model:
        """Return the model for one `z`, with FiLM folded in, so it loads without this package."""
        latent = self._latents(z, (1,))
        return export(self._network, self._network.modulations(latent[None])[0])

    def _latents(self, z: ArrayLike, ranks: tuple[int, ...]) -> np.ndarray:
        """Return `z` as an array. Refuse it unless it is finite and has one of these `ranks`."""
        latents = np.asarray(z)
        fits = latents.ndim in ranks and latents.size and latents.shape[-1] == self.latent_dim
        if not fits or latents.dtype.kind not in "iuf" or not np.isfinite(latents).all():
            shapes = [f"({self.latent_dim},)", f"(candidates, {self.latent_dim})"][: len(ranks)]
            raise DiverseError(
                f"z must be finite numbers of shape {' or '.join(shapes)}, "
                f"not {latents.dtype} of shape {latents.shape}."
            )
        return latents


def modulate(
    model: keras.Model,
    latent_dim: int = 8,
    seed: int = 0,
    *,
    sites: str | Iterable[str] | None = None,
    output: str | int | None = None,
    output_kind: str = "auto",
    task: str = "auto",
    loss: str | None = None,
    example: Any = None,
) -> ModulatedModel:
    """Put FiLM sites on a trained model, and check that z = 0 predicts as it does.

    Args:
        model: a Keras model. It is not changed.
        latent_dim: the size of z.
        seed: draws the projections.
        sites: "all"; "trainable", for those in layers that are not frozen; or kinds, names of
            sites or names of your layers. Default: the paper's kinds ("dense", "conv" and
            "res"), or all if the model has none of those.
        output: the name or position of the audited output, if the model has several.
        output_kind: "logits" or "probabilities", if the last layer does not tell.
        task: "classification", "regression" or "multilabel", if the last layer and the loss that
            the model was compiled with do not tell.
        loss: for a regression, "mse" or "mae". Default: the model's own, or else "mse".
        example: a batch of inputs for the check. Default: made-up inputs.
    """
    with noting():
        network = rebuild(
            model,
            latent_dim=latent_dim,
            seed=seed,
            sites=sites,
            output=output,
            output_kind=output_kind,
            task=task,
            loss=loss,
            example=example,
        )
        return ModulatedModel(network, noted())


def rebuild_mlp(model: keras.Model, latent_dim: int = 8, seed: int = 0) -> ModulatedModel:
    """Place sites as the paper does in its MLP: after each hidden Dense layer (3 sites)."""
    return modulate(model, latent_dim, seed, sites="dense")


def rebuild_vgg16(model: keras.Model, latent_dim: int = 8, seed: int = 0) -> ModulatedModel:
    """Place sites as the paper does in VGG16: at the convolutions and the head's Dense (13 + 1)."""
    return modulate(model, latent_dim, seed, sites=("conv", "dense"))


def rebuild_resnet50(model: keras.Model, latent_dim: int = 8, seed: int = 0) -> ModulatedModel:
    """Place sites as the paper does in ResNet50: after BatchNorm and on each skip (49 + 16)."""
    return modulate(model, latent_dim, seed, sites=("conv", "res", "dense"))


def rebuild_vit(model: keras.Model, latent_dim: int = 8, seed: int = 0) -> ModulatedModel:
    """Place sites as the paper does in its ViT: in the MLP blocks and the head (16 + 2).

    Attention, the patch embedding and the skips stay as they are.
    """
    network = rebuild(model, latent_dim=latent_dim, seed=seed, sites="dense", embedding=False)
    return ModulatedModel(network)
