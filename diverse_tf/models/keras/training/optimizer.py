"""A private copy of the user's optimizer, as a pure function."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from diverse_tf.data.internals import is_spared_from_decay, rate_or_schedule
from diverse_tf.models.keras.backends.chosen import backend


class Optimizer:
    """A state is the values of its variables. `learning_rate` takes the place of its own."""

    def __init__(
        self, given: Any, variables: Sequence[keras.Variable], learning_rate: float | None = None
    ) -> None:
        given = unwrapped(given)
        self._schedule = rate_or_schedule(given) if learning_rate is None else learning_rate
        if not isinstance(self._schedule, keras.optimizers.schedules.LearningRateSchedule):
            self._schedule = float(learning_rate or ops.convert_to_numpy(given.learning_rate))
        config = given.get_config() | {"learning_rate": 1.0}
        self._copy = backend.stateless(type(given)).from_config(config)
        # No config holds these.
        spared = [v for v in variables if given.weight_decay and is_spared_from_decay(given, v)]
        if spared:
            self._copy.exclude_from_weight_decay(spared)
        self._variables = list(variables)
        self._copy.build(self._variables)
        self.start = [ops.convert_to_tensor(variable) for variable in self._copy.variables]
        self._rate = [v is rate_or_schedule(self._copy) for v in self._copy.variables].index(True)

    def rate(self, step: Any) -> Any:
        """At a step of the full training."""
        own = self._schedule if isinstance(self._schedule, float) else self._schedule(step)
        return ops.cast(own, "float32")

    @property
    def highest_rate(self) -> float:
        """Past any warm-up."""
        return max(float(self.rate(step)) for step in (0, 10, 100, 1000, 10_000))

    @property
    def is_like_adam(self) -> bool:
        """Whether its rate is the length of a step, whatever the gradient's."""
        kinds = keras.optimizers.Adam, keras.optimizers.Nadam, keras.optimizers.RMSprop
        return isinstance(self._copy, kinds)

    def scaled(self, loss: Any) -> Any:
        return self._copy.scale_loss(loss)

    def step(self, state: Sequence[Any], slopes: Any, weights: Any, rate: Any) -> tuple[Any, Any]:
        """The weights and the state after it."""
        state = [rate if index == self._rate else value for index, value in enumerate(state)]
        return self._copy.stateless_apply(state, slopes, weights)

    def final(self, state: Sequence[Any], weights: Sequence[Any]) -> list[Any]:
        """The weights as `fit` leaves them: their moving average, if it keeps one."""
        if not self._copy.use_ema:
            return list(weights)
        variables = [*self._copy.variables, *self._variables]
        with keras.StatelessScope(list(zip(variables, [*state, *weights], strict=True))) as scope:
            self._copy.finalize_variable_values(self._variables)
            return [ops.copy(scope.get_current_value(variable)) for variable in self._variables]


def unwrapped(optimizer: Any) -> Any:
    """Under mixed precision, Keras wraps it to scale the loss."""
    return getattr(optimizer, "inner_optimizer", optimizer)
