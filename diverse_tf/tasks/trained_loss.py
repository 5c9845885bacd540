"""Infer what a Keras model was trained for from the loss that it was compiled with."""

from typing import Any

from diverse_tf.errors import caveat
from diverse_tf.tasks.regression_losses import loss_named

_REGRESSION_LOSS_PREFIXES = (
    *("mse", "mae", "mape", "msle", "meansquared", "meanabsolute"),
    *("huber", "logcosh", "poisson"),
)


def loss_of_output(loss: Any, output: int = 0, output_name: str = "") -> Any:
    """Return one output's loss, from `model.loss` or from its form in a file.

    Several losses come as a dict by `output_name`, or as a list by the index `output`. A dict with
    "class_name" is a single serialised loss.
    """
    if isinstance(loss, dict) and "class_name" not in loss:
        return loss.get(output_name) if len(loss) > 1 else next(iter(loss.values()), None)
    if isinstance(loss, list | tuple):
        return loss[min(output, len(loss) - 1)] if loss else None
    return loss


def loss_name(loss: Any, output: int = 0, output_name: str = "") -> str:
    """Return the name of one output's loss, or "" if there is none."""
    loss = loss_of_output(loss, output, output_name)
    if isinstance(loss, dict):
        is_function = loss.get("class_name") == "function"
        return loss_name(loss.get("config" if is_function else "class_name"))
    if loss is None or isinstance(loss, str):
        return loss or ""
    return getattr(loss, "__name__", type(loss).__name__)


def is_for_quantities(name: str) -> bool:
    """Return whether the Keras loss of this name is a regression loss."""
    return name.lower().replace("_", "").startswith(_REGRESSION_LOSS_PREFIXES)


def regression_error(loss: Any) -> str | None:
    """Return our name for a Keras regression loss, such as "mse" or "huber(1)", or else None.

    `loss` is a name, a function, a loss object or its serialised dict.
    """
    name = loss_name(loss).lower().replace("_", "")
    if name == "huber":
        settings = loss.get("config") if isinstance(loss, dict) else None
        settings = loss.get_config() if hasattr(loss, "get_config") else settings
        return loss_named("huber", settings.get("delta", 1) if isinstance(settings, dict) else 1)
    return {"meansquarederror": "mse", "meanabsoluteerror": "mae"}.get(name, loss_named(name))


def note_assumed_loss(trained_with: str) -> None:
    """Note that a regression is judged by its squared error, for want of its own loss."""
    description = f"was trained with {trained_with!r}" if trained_with else "names no loss"
    caveat(
        "assumed_loss",
        f"The model {description}, so it is judged by its mean squared error. For another, pass "
        "--loss (loss=), such as mae or pinball(0.9).",
    )


def is_for_one_class_per_row(name: str) -> bool:
    """Return whether the Keras loss of this name is categorical, with one class per row."""
    return "categorical" in name.lower()
