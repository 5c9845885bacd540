"""Read the objective that a fitted model records having been trained for."""

from typing import Any, NamedTuple

from diverse_tf.tasks.regression_losses import loss_named

# What a model's scores are.
PROBABILITIES, LOGITS, ONE_VS_REST, VALUES = "probabilities", "logits", "one_vs_rest", "values"

_BY_CLASS = {"PoissonRegressor": "poisson", "GammaRegressor": "gamma"}
_BY_SETTING = {
    **dict.fromkeys(("squared_error", "friedman_mse"), "mse"),
    "absolute_error": "mae",
    "poisson": "poisson",
    "gamma": "gamma",
}


class Objective(NamedTuple):
    """Describes what a model was trained for.

    Attributes:
        name: the library's name for the objective.
        form: what the model's scores are, or None if the objective does not tell.
        loss: for a regression, this package's name for the loss, if it has one.
    """

    name: str
    form: str | None = None
    loss: str | None = None


def scikit_learn_objective(model: Any) -> Objective | None:
    """Return the objective of one of scikit-learn's regressors, where its settings name one."""
    class_names = [
        base.__name__ for base in type(model).__mro__ if base.__module__[:8] == "sklearn."
    ]
    if "RegressorMixin" not in class_names:
        return None
    if class_name := next((name for name in class_names if name in _BY_CLASS), None):
        return Objective(class_name, VALUES, _BY_CLASS[class_name])
    if "TweedieRegressor" in class_names:
        return Objective("Tweedie", VALUES, loss_named("tweedie", model.power))
    if "QuantileRegressor" in class_names:
        return Objective("quantile", VALUES, loss_named("pinball", model.quantile))
    if "HuberRegressor" in class_names:
        return Objective("huber", VALUES, loss_named("huber", model.epsilon * model.scale_))
    name = getattr(model, "loss", None) or getattr(model, "criterion", None)
    # These two use the same words for other things.
    if not isinstance(name, str) or {"AdaBoostRegressor", "LassoLarsIC"} & {*class_names}:
        return None
    if name == "quantile":
        quantile = model.quantile if hasattr(model, "quantile") else model.alpha
        return Objective(name, VALUES, loss_named("pinball", quantile))
    if name == "huber":  # gradient boosting sets its delta as it goes
        delta = model.epsilon if hasattr(model, "epsilon") else model._loss.closs.delta
        return Objective(name, VALUES, loss_named("huber", delta))
    return Objective(name, VALUES, _BY_SETTING.get(name))
