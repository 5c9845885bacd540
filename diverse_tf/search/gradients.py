"""Compute the gradients of many members at once, and take a step of steering.

All of it is written in the arrays of the knobs' `backend`, which may compile a step whole.

A *member* is a variant of the model. Each has its own rows, which are stacked into one batch,
member after member. `hidden` is their output from the part of the model that no knob affects.
*Options* are the scores between which decision boundaries lie: the classes' logits, or else a 0 and
then each logit. Under top k, `drift` is the gradient of the score at the cut; otherwise it is 0.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from diverse_tf.models.knobs import Knobs, Weigh
from diverse_tf.models.rows import Rows
from diverse_tf.tasks.task import Boundaries

_ADAM = (0.9, 0.99, 1e-12)
_PENALTY_RATE = 0.15
_PAST_THE_BOUNDARY = 0.5
_ROWS_AT_THE_CUT = 64


class Aim(NamedTuple):
    """Hold the rows to flip, (members, rows), each across one of its `Boundaries`.

    Where `counting`, (members,), is 1, a row that is out of reach stops pulling.
    """

    hidden: Any
    source: Any
    target: Any
    offset: Any
    counting: Any


class Anchor(NamedTuple):
    """Hold the rows whose predictions all members should keep.

    `reference` holds the predictions to keep them at, `baseline` the divergence that the model
    itself has from those, and `weights` the rows' weights.
    """

    hidden: Any
    reference: Any
    baseline: Any
    weights: Any


class Whitening(NamedTuple):
    """Multiply each direction of an orthonormal `basis` by its gain, and all others by `rest`.

    `gains` and `rest` have a line for each member, or one for all.
    """

    basis: Any
    gains: Any
    rest: Any

    def applied(self, directions: Any, ops: Any) -> Any:
        """Return the whitened `directions`, in the arrays of `ops`."""
        flat = ops.reshape(directions, (directions.shape[0], -1))
        along = ops.matmul(flat, ops.transpose(self.basis)) * (self.gains - self.rest)
        return ops.reshape(self.rest * flat + ops.matmul(along, self.basis), directions.shape)


class Ascent(NamedTuple):
    """Hold Adam's state, and the logarithm of each member's penalty on leaving the reference."""

    directions: Any
    mean: Any
    square: Any
    steps: Any
    log_penalty: Any

    def moved(
        self, gradient: Any, rate: Any, ops: Any, whitening: Whitening | None = None
    ) -> "Ascent":
        """Return the state after one Adam step down the `gradient`, whitened if asked."""
        if whitening is not None:
            # A float64 gradient would have NumPy convert the whole basis for every product.
            gradient = whitening.applied(ops.cast(gradient, "float32"), ops)
        beta1, beta2, tiny = _ADAM
        steps = self.steps + 1
        mean = beta1 * self.mean + (1 - beta1) * gradient
        square = beta2 * self.square + (1 - beta2) * gradient**2
        move = mean / (1 - beta1**steps) / ops.sqrt(square / (1 - beta2**steps) + tiny)
        move = move if whitening is None else whitening.applied(move, ops)
        return Ascent(self.directions - rate * move, mean, square, steps, self.log_penalty)


class Gradients:
    """Compute gradients with respect to members' directions, and step along them.

    A member is a *direction* v, with θ = tanh(scales * v). Logits count in the task's `unit`.
    """

    def __init__(self, knobs: Knobs, scales: np.ndarray, train: Rows, unit: float) -> None:
        """Compile the functions. Under top k, also measure on `train` how the cut drifts."""
        self.knobs = knobs
        self.ops = knobs.backend.ops
        self.task = knobs.task
        self.scales = scales
        self.train = train
        self.unit = unit
        self._identity, self._scales = self.tensors(knobs.identity, scales)
        self._step = knobs.backend.compiled(self._ascend)
        self._differentiate = knobs.backend.compiled(self._value_and_gradient)
        self._options = knobs.backend.compiled(self._stacked_options)
        [self._drift] = self.tensors(np.zeros(scales.shape))
        if self.task.top_share is not None:
            [self._drift] = self.tensors(self._gradient_of_the_cut())

    def tensors(self, *arrays: Any) -> list[Any]:
        """Return the arrays as float32 tensors of the knobs' backend."""
        return [self.ops.convert_to_tensor(np.asarray(array, np.float32)) for array in arrays]

    def start(self, directions: np.ndarray) -> Ascent:
        """Return Adam's initial state at `directions`."""
        zeros = np.zeros_like(directions)
        return Ascent(*self.tensors(directions, zeros, zeros, 0.0, np.zeros(len(directions))))

    def reached(self, state: Ascent) -> np.ndarray:
        """Return the directions of `state` as a finite NumPy array."""
        return np.nan_to_num(self.ops.convert_to_numpy(state.directions))

    def aim(
        self, inputs: Sequence[np.ndarray], rows: np.ndarray, boundaries: Boundaries, counting: Any
    ) -> Aim:
        """Return the `Aim` that has each member push its `rows` across their boundaries.

        `rows`, (members, rows), index `inputs` and `boundaries`, which has one boundary for each
        input row. `counting` is 1 for a member that is to flip as many rows as it can.
        """
        hidden = self.knobs.prefix(inputs, rows.ravel())
        source, target = (
            self.ops.convert_to_tensor(option[rows], "int32") for option in boundaries[:2]
        )
        return Aim(hidden, source, target, *self.tensors(boundaries.offset[rows], counting))

    def anchor(self, chosen: np.ndarray, weights: np.ndarray, by_labels: float = 0) -> Anchor:
        """Return the `Anchor` that holds members to the model's predictions on some rows.

        `chosen` indexes the training rows, and `weights` are their weights in the divergence. The
        predictions to keep are moved the share `by_labels` of the way to the labels.
        """
        rows = self.train
        hidden = self._train_prefix(chosen)
        reference, model_divergence = self.task.toward(
            rows.reference[chosen], rows.labels[chosen], by_labels
        )
        return Anchor(hidden, *self.tensors(reference / self.unit, model_divergence, weights))

    def step(
        self,
        state: Ascent,
        aim: Aim,
        anchor: Anchor,
        whitening: Whitening,
        budget: float,
        rate: float,
    ) -> Ascent:
        """Take one step toward flipping `aim`, holding the divergence on `anchor` near `budget`."""
        return self._step(state, aim, anchor, whitening, *self.tensors(budget, rate), self._drift)

    def options(self, hidden: Any, directions: np.ndarray) -> np.ndarray:
        """Return the task's `options`, (members, options), for one row per member."""
        options = self._options(hidden, *self.tensors(directions), self._drift)
        return self.ops.convert_to_numpy(options)[:, 0]

    def logit_gradients(
        self, hidden: Any, directions: np.ndarray, mix: np.ndarray, *, against_the_cut: bool = True
    ) -> tuple[Any, Any]:
        """Return a weighted sum of each member's options on its one row, and that sum's gradient.

        `mix`, (members, options), holds the weights. Under top k, a score is taken relative to the
        moving cut, unless `against_the_cut` is false.
        """
        drift = self._drift * float(against_the_cut)
        values, gradients = self._differentiate(hidden, *self.tensors(directions, mix), drift)
        return self.ops.convert_to_numpy(values), self.ops.convert_to_numpy(gradients)

    def along(self, hidden: Any, directions: Any, weigh: Weigh) -> tuple[Any, Any]:
        """Return the gradient of a weighted sum of logits with respect to the `directions`.

        `weigh` maps the logits, in units, to their weights and an extra value, which is returned
        beside the gradient. This runs inside a compiled step.
        """

        def in_units(logits: Any) -> tuple[Any, Any]:
            weights, aux = weigh(logits / self.unit)
            return weights / self.unit, aux

        theta = self.ops.tanh(self._scales * directions)
        gradient, aux = self.knobs.logit_gradients(hidden, self._identity + theta, in_units)
        # The chain rule through θ = tanh(scales * v).
        return gradient * self._scales * (1 - theta**2), aux

    def on_anchor(self, anchor: Anchor, directions: Any, weigh: Weigh) -> tuple[Any, Any]:
        """Return what `along` does, on rows that all the members share."""
        return self.along(
            self.knobs.repeated(anchor.hidden, directions.shape[0]), directions, weigh
        )

    def divergence(self, anchor: Anchor, logits: Any) -> tuple[Any, Any]:
        """Return the gradient of each member's divergence in its logits, and that divergence."""
        rise = self.task.divergences(anchor.reference, logits, self.ops) - anchor.baseline
        return self.divergence_gradient(anchor, logits), self.ops.sum(rise * anchor.weights, 1)

    def divergence_gradient(self, anchor: Anchor, logits: Any) -> Any:
        """Return the gradient of each member's divergence in its logits."""
        gradients = self.task.divergence_gradients(anchor.reference, logits, self.ops)
        return gradients * anchor.weights[:, None]

    @cached_property
    def _train_prefix(self) -> Callable[[np.ndarray], Any]:
        return self.knobs.evaluator.prefix_lookup(self.train)

    def _gradient_of_the_cut(self) -> np.ndarray:
        """Return the mean gradient of the scores around the top-k cut.

        Under top k, raising all scores changes nothing. A score counts only as far as it moves more
        than those around the cut, whose mean is taken to be linear in the direction.
        """
        rows = np.argsort(-self.task.doubt(self.train.reference), kind="stable")[:_ROWS_AT_THE_CUT]
        at_reference = np.zeros((len(rows), *self.scales.shape))
        # Option 1 less option 0 is the score by which a row is ranked.
        mix = [[-1, 1]] * len(rows)
        hidden = self.knobs.prefix(self.train.inputs, rows)
        return self.logit_gradients(hidden, at_reference, np.array(mix))[1].mean(axis=0)

    def _options_of(self, logits: Any, directions: Any, drift: Any) -> Any:
        """Return the options for these logits. Under top k, subtract the cut's shift."""
        options = self.task.options(logits, self.ops)
        if self.task.top_share is None:
            return options
        cut_shift = self.ops.sum(directions * drift, axis=(1, 2))[:, None, None]
        return options - cut_shift * np.array([0, 1], np.float32)

    def _stacked_options(self, hidden: Any, directions: Any, drift: Any) -> Any:
        logits = self.knobs.logits(
            hidden, self._identity + self.ops.tanh(self._scales * directions)
        )
        return self._options_of(logits / self.unit, directions, drift)

    def _along_options(self, hidden: Any, directions: Any, drift: Any, weigh: Weigh) -> Any:
        """Return the gradient and extra of `along`, where `weigh` weighs options, not logits."""

        def of_logits(logits: Any) -> tuple[Any, Any]:
            mix, aux = weigh(self._options_of(logits, directions, drift))
            # The last `width` options are the logits. Option 1 also holds the cut's shift, so its
            # total weight is passed out for that part of the gradient.
            return mix[..., -self.task.width :], (self.ops.sum(mix[..., 1], axis=1), aux)

        gradient, (score_weight, aux) = self.along(hidden, directions, of_logits)
        return gradient - score_weight[:, None, None] * drift, aux

    def _value_and_gradient(self, hidden: Any, directions: Any, mix: Any, drift: Any) -> Any:
        def weigh(options: Any) -> tuple[Any, Any]:
            return mix[:, None], self.ops.sum(options[:, 0] * mix, axis=1)

        return self._along_options(hidden, directions, drift, weigh)[::-1]

    def _ascend(
        self,
        state: Ascent,
        aim: Aim,
        anchor: Anchor,
        whitening: Whitening,
        budget: Any,
        rate: Any,
        drift: Any,
    ) -> Ascent:
        """Take one Adam step, and adapt each member's penalty.

        The step lowers the rows' mean hinge, or 8 sigmoid(margin) where the member is `counting`,
        plus the penalty times the share of the budget that is spent.
        """
        ops = self.ops

        def pull(options: Any) -> tuple[Any, Any]:
            """Return the aim's loss differentiated in each option, and the rows' margins."""
            source, target = (
                ops.cast(ops.equal(option[..., None], ops.arange(options.shape[2])), "float32")
                for option in (aim.source, aim.target)
            )
            margin = ops.sum(options * (source - target), axis=2) + aim.offset
            hinge = ops.cast(margin > -_PAST_THE_BOUNDARY, "float32")
            unflipped = ops.sigmoid(margin)
            gradient = ops.where(aim.counting[:, None] > 0, 8 * unflipped * (1 - unflipped), hinge)
            return gradient[..., None] * (source - target) / aim.offset.shape[1], margin

        aim_gradient, _ = self._along_options(aim.hidden, state.directions, drift, pull)
        anchor_gradient, spent = self.on_anchor(
            anchor, state.directions, partial(self.divergence, anchor)
        )
        gradient = (
            aim_gradient + (ops.exp(state.log_penalty) / budget)[:, None, None] * anchor_gradient
        )
        # The penalty rises for a member that is over its budget, and falls for one below it.
        log_penalty = state.log_penalty + _PENALTY_RATE * ops.clip(spent / budget - 1, -1, 1)
        return state.moved(gradient, rate, ops, whitening)._replace(log_penalty=log_penalty)
