"""Describe one of scikit-learn's linear models, alone or in a pipeline, as a `LinearForm`."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from diverse_tf.errors import DiverseError
from diverse_tf.models.estimators.copying import fitted_copy
from diverse_tf.models.estimators.libraries import core_of
from diverse_tf.models.estimators.libraries.linear_core import Linear
from diverse_tf.models.estimators.links import Curved, Link
from diverse_tf.models.estimators.wrappers import Inner, inside
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.models.linear_form import LinearForm


def linear_form_of(model: FittedModel, link: Link) -> LinearForm:
    """Return the form of a model whose raw scores go through `link`, or say why it has none."""
    inner = inside(model.wrapped)[0]
    core = core_of(inner.model)
    if not isinstance(core, Linear):
        raise DiverseError(f"a {type(inner.model).__name__} is not linear in a few coefficients")
    if getattr(inner.model, "positive", False):
        raise DiverseError("its coefficients are held positive")
    if isinstance(link, Curved) and model.task.shape:
        raise DiverseError("its probabilities are calibrated, or fitted one class against the rest")
    terms = core.terms
    first = 0 if getattr(inner.model, "fit_intercept", True) else 1

    def design(inputs: Sequence[np.ndarray]) -> np.ndarray:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")
            x = inner.fed(model.taken(inputs))
        x = np.asarray(x.toarray() if sparse.issparse(x) else x, float)
        return np.insert(x, 0, 1, axis=1)[:, first:]

    def shifted(change: np.ndarray) -> Any:
        changes = np.zeros_like(terms)
        changes[-len(change) :, first:] = change
        exported = fitted_copy(model.wrapped)
        core.shifted(inside(exported)[0].model, changes)
        return exported

    coefficients = terms if len(terms) == 1 else terms[1:] - terms[0]
    names = ["intercept", *_column_names(inner, terms.shape[1] - 1)]
    of_a_quantity = "log" if isinstance(link, Curved) else "identity"
    link_name = "logit" if model.task.shape else of_a_quantity
    return LinearForm(coefficients[:, first:], names[first:], link_name, design, shifted)


def _column_names(inner: Inner, count: int) -> list[str]:
    """Return the names of the columns that the last step reads, or x0, x1 and so on."""
    names = getattr(inner.model, "feature_names_in_", None)
    if names is None and inner.steps:
        with suppress(AttributeError, ValueError):  # a step need not name its output
            passed_on = None
            for step in inner.steps:
                passed_on = step.get_feature_names_out(passed_on)
            names = passed_on
    if names is None or len(names) != count:
        return [f"x{index}" for index in range(count)]
    return [*map(str, names)]
