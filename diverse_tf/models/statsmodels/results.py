"""Read what fitted results say of their model, and make results with other coefficients."""

from typing import Any

import numpy as np
from statsmodels.base.elastic_net import RegularizedResults, RegularizedResultsWrapper
from statsmodels.discrete.discrete_model import L1BinaryResults, Logit, Probit
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS, WLS

from diverse_tf.errors import DiverseError
from diverse_tf.models.estimators.objectives import PROBABILITIES, VALUES, Objective
from diverse_tf.tasks.regression_losses import loss_named

# Not their subclasses, such as GEE and GLMGam, which fit or predict in other ways.
MODELS = (Logit, Probit, OLS, WLS, GLM)

# The power of the Tweedie deviance that is each family's own.
_POWERS = {
    families.Gaussian: 0,
    families.Poisson: 1,
    families.Gamma: 2,
    families.InverseGaussian: 3,
}


def family_of(model: Any) -> families.Family:
    """Return the family, with its link, of the GLM that this model is or amounts to."""
    if isinstance(model, GLM):
        return model.family
    if isinstance(model, Logit):
        return families.Binomial()
    if isinstance(model, Probit):
        return families.Binomial(families.links.Probit())
    return families.Gaussian()


def is_binomial(model: Any) -> bool:
    """Tell whether the model predicts a probability."""
    return isinstance(family_of(model), families.Binomial)


def objective_of(model: Any) -> Objective:
    """Return what the model's family was fitted for."""
    family = family_of(model)
    name = type(family).__name__
    if is_binomial(model):
        return Objective(name, PROBABILITIES)
    power = family.var_power if isinstance(family, families.Tweedie) else _POWERS.get(type(family))
    return Objective(name, VALUES, None if power is None else loss_named("tweedie", power))


def coefficients_of(results: Any) -> np.ndarray:
    """Return a copy of the coefficients, in the order of the design matrix."""
    return np.array(results.params, float)


def with_coefficients(results: Any, coefficients: np.ndarray) -> Any:
    """Return results of the same model that have these coefficients.

    They are of the class that statsmodels has for coefficients without a covariance. A copy of
    `results` would go on showing standard errors and a likelihood that are not theirs.
    """
    return RegularizedResultsWrapper(RegularizedResults(results.model, coefficients))


def is_regularized(results: Any) -> bool:
    """Tell whether these results are from `fit_regularized`, or from `with_coefficients`."""
    unwrapped = getattr(results, "_results", results)
    was_refitted = getattr(results, "regularized", False)  # by `fit_regularized(refit=True)`
    return was_refitted or isinstance(unwrapped, RegularizedResults | L1BinaryResults)


def is_constrained(results: Any) -> bool:
    """Tell whether these results are from `fit_constrained`."""
    return hasattr(results, "results_constrained")


def weight_arguments(model: Any) -> list[str]:
    """Return the names of the arguments by which the model weighs some rows more than others."""
    if isinstance(model, GLM):
        given = [name for name in ("freq_weights", "var_weights") if getattr(model, f"_has_{name}")]
    else:
        given = ["weights"] if type(model) is WLS else []
    # After `remove_data` they are None, and nothing shows that they were all equal.
    return [name for name in given if getattr(model, name) is None or np.ptp(getattr(model, name))]


def check_supported(model: Any) -> None:
    """Refuse a model whose `predict` does not give the outcome of a row from that row alone."""
    if model.exog is None and not _has_names(model):
        raise DiverseError(
            "remove_data() has taken the names of the model's columns. Call its summary() before "
            "that, which keeps them, or leave its data in."
        )
    for argument in ("offset", "exposure"):
        if getattr(model, argument, None) is not None:
            raise DiverseError(
                f"The model was fitted with an {argument}, and its scores mean nothing without "
                f"that. Pass a function of the table that predicts with the {argument} as the "
                "model, and its training as --refit FILE.py:NAME (refit=)."
            )
    if not is_binomial(model):
        return
    if isinstance(names := model.endog_names, list):
        raise DiverseError(
            f"The model's outcome has the two columns {names[0]!r} and {names[1]!r}, as counts, "
            "text or booleans give it, and it predicts the first. Fit it to one column of 0 and 1."
        )
    if model.endog is not None and not np.isin(model.endog, (0, 1)).all():
        raise DiverseError("The model's outcome holds shares. Fit it to one column of 0 and 1.")


def _has_names(model: Any) -> bool:
    """Tell whether the model can name its columns, which it first does from their data."""
    try:
        return bool(model.endog_names and model.exog_names)
    except AttributeError:
        return False
