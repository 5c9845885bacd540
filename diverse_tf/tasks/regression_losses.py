"""Define the losses by which a regression can be judged.

A loss with a setting has a name such as "pinball(0.9)".
"""

import math
import re
from typing import Any, NamedTuple, Self

from scipy.special import ndtri

from diverse_tf.errors import DiverseError

_DESCRIPTIONS = {
    "mse": "mean squared error",
    "mae": "mean absolute error",
    "poisson": "Poisson deviance",
    "gamma": "Gamma deviance",
    "pinball": "pinball loss for the quantile {:g}",
    "tweedie": "Tweedie deviance of power {:g}",
    "huber": "Huber loss with delta {:g}",
    "pseudo_huber": "pseudo-Huber loss with delta {:g}",
}
# The open range of each loss's setting.
_SETTING_RANGES = {
    "pinball": (0, 1),
    "tweedie": (1, math.inf),
    "huber": (0, math.inf),
    "pseudo_huber": (0, math.inf),
}
_BY_POWER = {0: "mse", 1: "poisson", 2: "gamma"}
_MIN_POSITIVE = 1e-10  # a deviance needs a prediction above 0
# A shift Δ raises the mean absolute error L by about Δ² / (2.5 L): between the figures for normal
# and for Laplace residuals.
_MAE_CURVATURE = 2.5


class RegressionLoss(NamedTuple):
    """A regression loss has a `kind`, and perhaps a `setting`: its quantile, power or delta."""

    kind: str
    setting: float = math.nan

    @classmethod
    def named(cls, name: Any) -> Self:
        """Return the loss of this name, or refuse the name."""
        match = re.fullmatch(r"(\w+)(?:\((\d*\.?\d+(?:e[-+]?\d+)?)\))?", str(name).strip())
        # The groups are the kind and the setting, which must be there just if the kind takes one.
        if match and match[1] in _DESCRIPTIONS and bool(match[2]) == (match[1] in _SETTING_RANGES):
            if not match[2]:
                return cls(match[1])
            setting = float(match[2])
            if match[1] == "tweedie" and setting in _BY_POWER:
                return cls(_BY_POWER[int(setting)])
            low, high = _SETTING_RANGES[match[1]]
            if low < setting < high:
                return cls(match[1], setting)
        raise DiverseError(
            f"Unknown loss {name!r}: choose from mse, mae, poisson, gamma, or one with its "
            "setting, as in pinball(0.9), tweedie(1.5) or huber(1)."
        )

    def __str__(self) -> str:
        return f"{self.kind}({self.setting:g})" if self.kind in _SETTING_RANGES else self.kind

    @property
    def words(self) -> str:
        """The name of the loss in words, for messages."""
        return _DESCRIPTIONS[self.kind].format(self.setting)

    @property
    def power(self) -> float:
        """The power p for a deviance whose variance is proportional to mean**p, or else 0."""
        return {"poisson": 1, "gamma": 2, "tweedie": self.setting}.get(self.kind, 0)

    def of_rows(self, predictions: Any, y: Any, ops: Any) -> Any:
        """Return each row's loss, in the arrays of `ops`."""
        if self.power:
            return _deviances(ops.maximum(predictions, _MIN_POSITIVE), y, self.power, ops)
        errors = predictions - y
        if self.kind == "mse":
            return ops.square(errors)
        if self.kind == "mae":
            return ops.abs(errors)
        if self.kind == "pinball":
            return ops.maximum(-self.setting * errors, (1 - self.setting) * errors)
        if self.kind == "pseudo_huber":
            return ops.square(errors) / (ops.sqrt(1 + ops.square(errors / self.setting)) + 1)
        # What remains is the Huber loss: half the squared error up to delta, and linear beyond.
        clipped = ops.minimum(ops.abs(errors), self.setting)
        return clipped * (ops.abs(errors) - clipped / 2)

    def doubling_shift(self, loss: float, level: float) -> float:
        """Return about how far all predictions may shift before their mean `loss` doubles.

        This gives a search the scale of the output. `level` is the mean size of the predictions, on
        which only a deviance depends.
        """
        if self.kind == "mae":
            return math.sqrt(_MAE_CURVATURE) * loss
        if self.kind == "pinball":  # for normal residuals
            density = math.exp(-(ndtri(self.setting) ** 2) / 2) / math.sqrt(2 * math.pi)
            return math.sqrt(2) * loss / density
        if self.kind in ("huber", "pseudo_huber"):  # squared up to delta, and absolute beyond
            return math.sqrt(2 * loss + _MAE_CURVATURE * (loss / self.setting) ** 2)
        return math.sqrt(loss * level**self.power)


def loss_named(kind: str, setting: Any = None) -> str | None:
    """Return the name of a model's own loss, or None if that is not one of these."""
    try:
        return str(RegressionLoss.named(kind if setting is None else f"{kind}({float(setting):g})"))
    except (DiverseError, TypeError, ValueError):
        return None


def _deviances(means: Any, y: Any, power: float, ops: Any) -> Any:
    """Return each row's Tweedie deviance, which is Poisson's at `power` 1 and Gamma's at 2."""
    positive_y = ops.maximum(y, _MIN_POSITIVE)
    if power == 1:
        return 2 * (y * ops.log(positive_y / means) - y + means)
    if power == 2:
        return 2 * (ops.log(means / positive_y) + y / means - 1)
    label_term = y * ops.power(positive_y, 1 - power) / ((1 - power) * (2 - power))
    cross_term = y * ops.power(means, 1 - power) / (1 - power)
    return 2 * (label_term - cross_term + ops.power(means, 2 - power) / (2 - power))
