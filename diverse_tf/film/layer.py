"""These serialisable Keras layers implement FiLM (Eq. 7)."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from diverse_tf.errors import MAX_LATENT_DIM, DiverseError, check_integer
from diverse_tf.film.inner import holding


def scale_and_shift(hidden: Any, gamma: Any, beta: Any, axis: int) -> Any:
    """Return `gamma * hidden + beta` along `axis` (Eq. 3), in the dtype of `hidden`.

    `gamma` and `beta` are (channels,), or (members, channels) for a batch in equal parts.
    """
    rank = len(hidden.shape)
    shape = [-1 if position == axis % rank else 1 for position in range(rank)]
    stacked = hidden
    if len(gamma.shape) == 2:
        shape = [gamma.shape[0], *shape]
        stacked = ops.reshape(hidden, (gamma.shape[0], -1, *ops.shape(hidden)[1:]))
    gamma, beta = (ops.reshape(ops.cast(vector, hidden.dtype), shape) for vector in (gamma, beta))
    modulated = stacked * gamma + beta
    return modulated if stacked is hidden else ops.reshape(modulated, ops.shape(hidden))


@keras.saving.register_keras_serializable("diverse_tf")
class Latent(keras.Layer):
    """This layer holds z as a node of the graph, so all FiLM layers share it after a reload."""

    def __init__(self, latent_dim: int, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs}, autocast=False)
        self.latent_dim = check_integer("latent_dim", latent_dim, 1, MAX_LATENT_DIM)
        self.supports_masking = True
        self.z = self.add_weight(
            name="z", shape=(self.latent_dim,), initializer="zeros", trainable=False
        )

    def call(self, ignored: Any) -> Any:
        return ops.convert_to_tensor(self.z) + 0.0

    def compute_output_shape(self, ignored_shape: Any) -> tuple[int]:
        return (self.latent_dim,)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "latent_dim": self.latent_dim}


@keras.saving.register_keras_serializable("diverse_tf")
class FiLM(keras.Layer):
    """`layer(hidden, z)` is γ(z) * hidden + β(z), per channel along `axis` (Eq. 7).

    Attributes:
        w_gamma: the frozen projection for γ, (latent_dim, channels). `modulate` fills it.
        w_beta: the same for β.
        gate: 1 applies the modulation, 0 switches it off.
    """

    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs}, autocast=False)
        self.axis = axis
        self.supports_masking = True

    def build(self, hidden_shape: tuple[int | None, ...], z_shape: tuple[int, ...]) -> None:
        if hidden_shape[self.axis] is None or len(z_shape) != 1:
            raise DiverseError(
                f"FiLM needs a known size on axis {self.axis} and a z of shape (latent_dim,); "
                f"it got {hidden_shape} and {z_shape}."
            )
        weight_options = {"shape": (z_shape[0], hidden_shape[self.axis]), "trainable": False}
        self.w_gamma = self.add_weight(name="w_gamma", initializer="zeros", **weight_options)
        self.w_beta = self.add_weight(name="w_beta", initializer="zeros", **weight_options)
        self.gate = self.add_weight(name="gate", shape=(), initializer="ones", trainable=False)

    def call(self, hidden: Any, z: Any) -> Any:
        return scale_and_shift(hidden, *self._gamma_and_beta(z), self.axis)

    def _gamma_and_beta(self, z: Any) -> tuple[Any, Any]:
        z = ops.expand_dims(ops.cast(z, self.variable_dtype), 0)
        gamma = 1 + self.gate * ops.tanh(ops.matmul(z, self.w_gamma))  # Eq. 7
        beta = self.gate * ops.tanh(ops.matmul(z, self.w_beta))
        return gamma[0], beta[0]

    def compute_output_spec(self, hidden: Any, z: Any) -> keras.KerasTensor:
        return keras.KerasTensor(hidden.shape, dtype=hidden.dtype)

    def compute_output_shape(self, hidden_shape: Any, z_shape: Any) -> Any:
        return hidden_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "axis": self.axis}


@keras.saving.register_keras_serializable("diverse_tf")
class InnerFiLM(FiLM):
    """`layer(z)` is γ(z) and β(z), (2, channels), for a `ModulatedBlock` to apply."""

    def __init__(self, channels: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.channels = channels

    def build(self, z_shape: tuple[int, ...]) -> None:  # type: ignore[override]
        super().build((self.channels,), z_shape)

    def call(self, z: Any) -> Any:  # type: ignore[override]
        return ops.stack(self._gamma_and_beta(z))

    def compute_output_spec(self, z: Any) -> keras.KerasTensor:  # type: ignore[override]
        return keras.KerasTensor((2, self.channels), dtype=self.variable_dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "channels": self.channels}


@keras.saving.register_keras_serializable("diverse_tf")
class ModulatedBlock(keras.Layer):
    """`layer(inputs, parts)` runs `block` with a γ and β for each inner layer in `places`."""

    def __init__(self, block: keras.Model, places: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**{"dtype": "float32", **kwargs}, autocast=False)
        self.block = keras.saving.deserialize_keras_object(block) if type(block) is dict else block
        self.places = tuple(places)
        self.built = True

    def call(self, inputs: Any, parts: Any, training: bool | None = None) -> Any:
        with holding(self.block, zip(self.places, parts, strict=True)):
            return self.block(inputs, training=training)

    def compute_output_spec(self, inputs: Any, *_: Any, **__: Any) -> Any:
        return self.block.compute_output_spec(inputs)

    def compute_mask(self, *_: Any) -> None:
        """Return no mask, since the block has already set those of its outputs."""

    def get_config(self) -> dict[str, Any]:
        block = keras.saving.serialize_keras_object(self.block)
        return {**super().get_config(), "block": block, "places": self.places}
