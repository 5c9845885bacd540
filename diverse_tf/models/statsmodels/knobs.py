"""Expose the coefficients of fitted results as `Knobs`."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import logit
from statsmodels.genmod.families import links

from diverse_tf.data.splits import Split
from diverse_tf.models.knobs import KnobOptions, Knobs, Weigh
from diverse_tf.models.linear_form import LinearForm
from diverse_tf.models.statsmodels.results import coefficients_of, family_of, with_coefficients
from diverse_tf.tasks import Task

SCALING = "scaling"

_LEAST_VARIANCE = 1e-12  # of the largest. Below it, columns are taken to be collinear.
_LEAST_PROBABILITY = 1e-12

# Maps a split's inputs to their design matrix.
DesignMatrix = Callable[[Sequence[np.ndarray]], np.ndarray]


class CoefficientKnobs(Knobs):
    """Adds θ times `scaling` to the coefficients. Its `hidden` is a list of one design matrix."""

    def __init__(
        self,
        results: Any,
        task: Task,
        design_matrix: DesignMatrix,
        scaling: np.ndarray,
        options: KnobOptions,
    ) -> None:
        """Make a knob for each line of `scaling`, which is (knobs, terms), as from `whitening`.

        `results` are the user's fitted results, and `design_matrix` makes their design matrix of a
        split's inputs.
        """
        super().__init__(task, np.zeros((1, len(scaling)), np.float32), options)
        self._results = results
        self._design_matrix = design_matrix
        self._scaling = scaling
        self._coefficients = coefficients_of(results)
        self._link = family_of(results.model).link

    def shortened(self, splits: Sequence[Split]) -> tuple[Self, Sequence[Split]]:
        """Return knobs that read a design matrix, and splits of those, as `CachesFront` asks."""
        shortened = copy(self)
        shortened._design_matrix = _only_input
        designs = [replace(split, inputs=(self._design_matrix(split.inputs),)) for split in splits]
        return shortened, designs

    def prefix(self, inputs: Sequence[np.ndarray], rows: np.ndarray) -> list[np.ndarray]:
        return [self._design_matrix([array[rows] for array in inputs])]

    def logits(self, hidden: Any, modulations: np.ndarray) -> np.ndarray:
        logits, _ = self._logits_and_derivatives(hidden, modulations)
        return logits

    def logit_gradients(
        self, hidden: Any, modulations: np.ndarray, weigh: Weigh
    ) -> tuple[Any, Any]:
        """Return the gradient in θ of each modulation's weighted sum of logits, and an extra.

        `weigh(logits)` gives the weights and the extra, which is passed on unchanged.
        """
        logits, derivatives = self._logits_and_derivatives(hidden, modulations)
        weights, extra = weigh(logits)
        # Only the last logit moves, since the first class's is always 0.
        row_weights = np.broadcast_to(weights, logits.shape)[..., -1] * derivatives
        # The axes are modulations, rows and terms.
        gradients = np.einsum("mr,mrt->mt", row_weights, _by_member(hidden, modulations))
        return (gradients @ self._scaling.T)[:, None].astype(np.float32), extra

    def export(self, modulation: np.ndarray) -> Any:
        return with_coefficients(self._results, self._coefficients + modulation[0] @ self._scaling)

    def linear_form(self) -> LinearForm:
        """Return the model as `HasLinearForm` asks. A coefficient of exactly 0 stays out of it."""
        is_free = self._coefficients != 0

        def shifted(change: np.ndarray) -> Any:
            coefficients = self._coefficients.copy()
            coefficients[is_free] += change[0]
            return with_coefficients(self._results, coefficients)

        return LinearForm(
            self._coefficients[None, is_free],
            np.array(self._results.model.exog_names, str)[is_free].tolist(),
            type(self._link).__name__.lower(),
            lambda inputs: self._design_matrix(inputs)[:, is_free],
            shifted,
        )

    def facts(self) -> dict[str, Any]:
        return {"varied": {"terms": "coefficients", "count": self.identity.size}}

    def stored(self, modulations: np.ndarray) -> dict[str, np.ndarray]:
        return {"modulations": modulations, SCALING: self._scaling}

    def _logits_and_derivatives(
        self, hidden: Any, modulations: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the task's logits, and the derivative of the last in the linear predictor.

        The logits are (modulations, rows, width). For a regression, whose task has no `shape`, they
        are the predicted means. For a classifier they are 0 and the log-odds, whatever the link.
        """
        coefficients = self._coefficients + modulations[:, 0] @ self._scaling
        linear = np.einsum("mrt,mt->mr", _by_member(hidden, modulations), coefficients)
        # The other links for probabilities are subclasses of this one.
        if self.task.shape and type(self._link) is links.Logit:
            return _with_first_class(linear), np.ones_like(linear)
        with np.errstate(all="ignore"):  # a candidate may lie far from the model
            means = self._link.inverse(linear)
            derivatives = self._link.inverse_deriv(linear)
        if not self.task.shape:
            return means[..., None], derivatives
        probs = means.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        derivatives = np.where(probs == means, derivatives / (probs * (1 - probs)), 0)
        return _with_first_class(logit(probs)), derivatives


def whitening(results: Any, task: Task, design: np.ndarray) -> np.ndarray:
    """Return a scaling, (knobs, terms), that gives the knobs equal, uncorrelated effects.

    That holds on the rows of `design`, whatever its columns' units. A coefficient of exactly 0 was
    set so by a penalty, and stays.
    """
    coefficients = coefficients_of(results)
    sizes = np.sqrt(np.mean(design**2, axis=0))
    is_free = (sizes > 0) & (coefficients != 0)
    spans = np.divide(1, sizes, out=np.zeros_like(sizes), where=is_free)
    scaled = design * spans
    variances, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
    has_variance = variances > _LEAST_VARIANCE * variances.max()
    kept_axes = axes[:, has_variance]
    inverse_root = (kept_axes / np.sqrt(variances[has_variance])) @ kept_axes.T
    # A knob's effect is 1 for a classifier, and else the spread of the linear predictor.
    unit = 1.0 if task.shape else np.std(design @ coefficients) or 1.0
    return unit * (inverse_root * spans)[is_free]


def _only_input(inputs: Sequence[np.ndarray]) -> np.ndarray:
    return inputs[0]


def _by_member(hidden: Any, modulations: np.ndarray) -> np.ndarray:
    """Return each modulation's own rows of the design matrix, (modulations, rows, terms)."""
    [design] = hidden
    return design.reshape(len(modulations), -1, design.shape[-1])


def _with_first_class(log_odds: np.ndarray) -> np.ndarray:
    return np.stack([np.zeros_like(log_odds), log_odds], axis=-1)
