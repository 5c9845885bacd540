"""What a Keras model was trained for, as far as the loss that it was compiled with tells."""

from typing import Any

_OF_QUANTITIES = ("mse", "mae", "mape", "msle", "meansquared", "meanabsolute", "huber", "logcosh")


def loss_name(loss: Any, output: int = 0, output_name: str = "") -> str:
    """That of one output, from `model.loss` or from its form in a file; "" if there is none."""
    if isinstance(loss, dict) and "class_name" in loss:
        is_function = loss["class_name"] == "function"
        return loss_name(loss.get("config") if is_function else loss["class_name"])
    if isinstance(loss, dict):
        return loss_name(
            loss.get(output_name) if len(loss) > 1 else next(iter(loss.values()), None)
        )
    if isinstance(loss, list | tuple):
        return loss_name(loss[min(output, len(loss) - 1)]) if loss else ""
    if loss is None or isinstance(loss, str):
        return loss or ""
    return getattr(loss, "__name__", type(loss).__name__)


def is_for_quantities(name: str) -> bool:
    return name.lower().replace("_", "").startswith(_OF_QUANTITIES)


def regression_error(name: str) -> str | None:
    """Its name in `Regression`, if it has one there."""
    errors = {"mse": "mse", "meansquarederror": "mse", "mae": "mae", "meanabsoluteerror": "mae"}
    return errors.get(name.lower().replace("_", ""))


def is_for_one_class_per_row(name: str) -> bool:
    return "categorical" in name.lower()
