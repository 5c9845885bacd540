"""Run a private copy of the user's optimizer as a pure function."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from diverse_tf.data.internals import is_spared_from_decay, rate_or_schedule
from diverse_tf.models.keras.backends.chosen import backend


class Optimizer:
    """Applies the user's optimizer to a state, which is the values of its variables.

    A `learning_rate` replaces the optimizer's own.
    """

    def __init__(
        self,
        optimizer: Any,
        variables: Sequence[keras.Variable],
        learning_rate: float | None = None,
    ) -> None:
        """Build a copy of `optimizer` for the `variables`, and keep its first state as `start`."""
        optimizer = unwrapped(optimizer)
        self._schedule = rate_or_schedule(optimizer) if learning_rate is None else learning_rate
        if not isinstance(self._schedule, keras.optimizers.schedules.LearningRateSchedule):
            self._schedule = float(learning_rate or ops.convert_to_numpy(optimizer.learning_rate))
        # A plain number makes the copy's rate a variable, which `step` sets each time.
        config = optimizer.get_config() | {"learning_rate": 1.0}
        self._copy = backend.stateless(type(optimizer)).from_config(config)
        # No config says which variables are excluded from weight decay.
        spared = [
            variable
            for variable in variables
            if optimizer.weight_decay and is_spared_from_decay(optimizer, variable)
        ]
        if spared:
            self._copy.exclude_from_weight_decay(spared)
        self._variables = list(variables)
        self._copy.build(self._variables)
        self.start = [ops.convert_to_tensor(variable) for variable in self._copy.variables]
        self._rate_index = [
            variable is rate_or_schedule(self._copy) for variable in self._copy.variables
        ].index(True)

    def rate(self, step: Any) -> Any:
        """Return the learning rate at a step of the full training."""
        rate = self._schedule if isinstance(self._schedule, float) else self._schedule(step)
        return ops.cast(rate, "float32")

    @property
    def highest_rate(self) -> float:
        """The learning rate past any warm-up."""
        return max(float(self.rate(step)) for step in (0, 10, 100, 1000, 10_000))

    @property
    def is_like_adam(self) -> bool:
        """Whether the learning rate sets the length of a step, whatever the gradient's size."""
        kinds = keras.optimizers.Adam, keras.optimizers.Nadam, keras.optimizers.RMSprop
        return isinstance(self._copy, kinds)

    def scaled(self, loss: Any) -> Any:
        """Return the loss, scaled as the optimizer expects for its gradients."""
        return self._copy.scale_loss(loss)

    def step(
        self, state: Sequence[Any], gradients: Any, weights: Any, rate: Any
    ) -> tuple[Any, Any]:
        """Apply the gradients, and return the new weights and the new state."""
        state = [rate if index == self._rate_index else value for index, value in enumerate(state)]
        return self._copy.stateless_apply(state, gradients, weights)

    def final(self, state: Sequence[Any], weights: Sequence[Any]) -> list[Any]:
        """Return the weights as `fit` leaves them: their moving average, if it keeps one."""
        if not self._copy.use_ema:
            return list(weights)
        variables = [*self._copy.variables, *self._variables]
        with keras.StatelessScope(list(zip(variables, [*state, *weights], strict=True))) as scope:
            self._copy.finalize_variable_values(self._variables)
            return [ops.copy(scope.get_current_value(variable)) for variable in self._variables]


def unwrapped(optimizer: Any) -> Any:
    """Return the optimizer without the loss-scaling wrapper of mixed precision."""
    return getattr(optimizer, "inner_optimizer", optimizer)
