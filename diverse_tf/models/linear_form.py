"""Some `Knobs` are the coefficients of a linear model, whose Rashomon set can be solved."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np


class LinearForm(NamedTuple):
    """Describes a model whose raw scores are `design(inputs) @ coefficients.T`.

    Attributes:
        coefficients: (outputs, terms). Of several classes, there is an output for each but the
            first, whose coefficients are subtracted.
        names: the name of each term.
        link: what a raw score is of the prediction, such as "logit", "log" or "identity".
        shifted: returns the plain model whose coefficients have changed by its argument.
    """

    coefficients: np.ndarray
    names: Sequence[str]
    link: str
    design: Callable[[Sequence[np.ndarray]], np.ndarray]
    shifted: Callable[[np.ndarray], Any]


@runtime_checkable
class HasLinearForm(Protocol):
    """These knobs may be the coefficients of a linear model."""

    def linear_form(self) -> LinearForm:
        """Return that model, or raise a `DiverseError` with a clause that says why it is none."""
