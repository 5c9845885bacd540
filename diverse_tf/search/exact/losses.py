"""Define the losses that are smooth and convex in a linear model's raw scores."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_ndtr, logit, ndtr, ndtri, softmax

from diverse_tf.errors import DiverseError
from diverse_tf.tasks import Regression, Task

_LEAST_POSITIVE = 1e-10


class ConvexLoss(ABC):
    """Joins a link and a loss. Raw `scores` are (models, outputs, rows).

    Attributes:
        saturation: the size of a raw score past which the prediction no longer changes visibly.
    """

    saturation = np.inf

    @abstractmethod
    def of_rows(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the losses, (models, rows), and their derivatives in the scores."""

    def prediction(self, scores: np.ndarray) -> np.ndarray:
        """Return the prediction that each raw score stands for."""
        return scores

    def raw_score(self, prediction: float) -> float:
        """Return the raw score that gives this prediction."""
        return prediction


class Logistic(ConvexLoss):
    """Is the log loss of two classes, whose raw score is the log-odds."""

    saturation = 16.0

    def of_rows(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        signs = 1.0 - 2 * y
        against = scores[:, 0] * signs
        # Past this size the loss is linear to within rounding, and the odds could overflow.
        clipped = against.clip(-40, 40)
        odds = np.exp(clipped)
        total = odds + 1
        losses = np.log(total)
        losses += np.maximum(against, clipped, out=against)
        losses -= clipped
        odds /= total
        odds *= signs
        return losses, odds[:, None]

    def prediction(self, scores: np.ndarray) -> np.ndarray:
        return expit(scores)

    def raw_score(self, prediction: float) -> float:
        return float(logit(prediction))


class Probit(ConvexLoss):
    """Is the log loss of two classes, whose raw score is a quantile of the normal distribution."""

    saturation = 6.0

    def of_rows(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        signs = 2.0 * y - 1
        margins = scores * signs
        logs = log_ndtr(margins)
        return -logs[:, 0], -signs * np.exp(-(margins**2) / 2 - logs) / np.sqrt(2 * np.pi)

    def prediction(self, scores: np.ndarray) -> np.ndarray:
        return ndtr(scores)

    def raw_score(self, prediction: float) -> float:
        return float(ndtri(prediction))


class Softmax(ConvexLoss):
    """Is the log loss of several classes, whose raw scores are log-odds against the first."""

    def of_rows(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logits = np.insert(scores, 0, 0, axis=1)
        logits -= logits.max(axis=1, keepdims=True)
        rows = np.arange(len(y))
        derivatives = softmax(logits, axis=1)
        # The likeliest class has the logit 0, so its probability is 1 over the normaliser.
        losses = -np.log(derivatives.max(axis=1)) - logits[:, y, rows]
        derivatives[:, y, rows] -= 1
        return losses, derivatives[:, 1:]


class Squared(ConvexLoss):
    """Is the squared error of a raw score that is itself the prediction."""

    def of_rows(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = scores - y
        return errors[:, 0] ** 2, 2 * errors


@dataclass(frozen=True)
class Deviance(ConvexLoss):
    """Is a Tweedie deviance under a log link, with a `power` from Poisson's 1 to Gamma's 2."""

    power: float

    def of_rows(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        power = self.power
        log_y = np.log(np.maximum(y, _LEAST_POSITIVE))
        rising = np.exp((2 - power) * scores)
        falling = y * np.exp(np.minimum((1 - power) * scores, 700))
        if power == 1:
            halves = y * (log_y - scores) - y + rising
        elif power == 2:
            halves = scores - log_y + falling - 1
        else:
            of_the_label = y ** (2 - power) / ((1 - power) * (2 - power))
            halves = of_the_label - falling / (1 - power) + rising / (2 - power)
        return 2 * halves[:, 0], 2 * (rising - falling)

    def prediction(self, scores: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.exp(scores)

    def raw_score(self, prediction: float) -> float:
        return float(np.log(prediction)) if prediction > 0 else -np.inf


def convex_loss(task: Task, link: str) -> ConvexLoss:
    """Return the task's loss under the link of this name, or refuse one that cannot be solved."""
    if not isinstance(task, Regression):
        if link == "logit":
            return Logistic() if task.is_binary else Softmax()
        if link == "probit":
            return Probit()
    elif link == "identity" and task.error == "mse":
        return Squared()
    elif link == "log" and 1 <= task.own_loss.power <= 2:
        return Deviance(task.own_loss.power)
    raise DiverseError(
        f"it does not solve the loss {task.loss_name!r} under the {link} link. It takes the log "
        "loss with a logit or probit link, the squared error with none, and a Poisson, Tweedie or "
        "Gamma deviance with a log link"
    )
