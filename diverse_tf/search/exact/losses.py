"""Define the losses that are smooth and convex in a linear model's raw scores."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_ndtr, logit, ndtr, ndtri

from diverse_tf.errors import DiverseError
from diverse_tf.tasks import Classification, Regression, Task

_LEAST_POSITIVE = 1e-10
# Past this log-odds the loss is linear to within rounding, and the odds could leave float32.
_SURE = 40


class ConvexLoss(ABC):
    """Joins a link and a loss. Raw `scores` are (models, outputs, rows).

    Attributes:
        saturation: the size of a raw score past which the prediction no longer changes visibly.
        suits_float32: whether a row's loss is computed with no difference of large numbers.
    """

    saturation = np.inf
    suits_float32 = False

    def signs(self, y: np.ndarray) -> np.ndarray:
        """Return the sign by which `of_rows` expects each row's raw scores to be multiplied."""
        return np.ones(len(y))

    @abstractmethod
    def of_rows(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the losses, (models, rows), and their derivatives. It may overwrite `scores`."""

    def prediction(self, scores: np.ndarray) -> np.ndarray:
        """Return the prediction that each raw score stands for."""
        return scores

    def raw_score(self, prediction: float) -> float:
        """Return the raw score that gives this prediction."""
        return prediction


class Logistic(ConvexLoss):
    """Is the log loss of two classes, whose raw score is the log-odds."""

    saturation = 16.0
    suits_float32 = True

    def signs(self, y: np.ndarray) -> np.ndarray:
        return 1.0 - 2 * y

    def of_rows(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        against = scores[:, 0]
        excess = np.maximum(against - _SURE, 0) if against.max() > _SURE else None
        odds = np.exp(against.clip(-_SURE, _SURE, out=against), out=against)
        totals = odds + 1
        odds /= totals
        losses = np.log(totals, out=totals)
        return losses if excess is None else losses + excess, scores

    def prediction(self, scores: np.ndarray) -> np.ndarray:
        return expit(scores)

    def raw_score(self, prediction: float) -> float:
        return float(logit(prediction))


class Probit(ConvexLoss):
    """Is the log loss of two classes, whose raw score is a quantile of the normal distribution."""

    saturation = 6.0

    def signs(self, y: np.ndarray) -> np.ndarray:
        return 2.0 * y - 1

    def of_rows(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logs = log_ndtr(scores)
        return -logs[:, 0], -np.exp(-(scores**2) / 2 - logs) / np.sqrt(2 * np.pi)

    def prediction(self, scores: np.ndarray) -> np.ndarray:
        return ndtr(scores)

    def raw_score(self, prediction: float) -> float:
        return float(ndtri(prediction))


class Softmax(ConvexLoss):
    """Is the log loss of several classes, whose raw scores are log-odds against the first."""

    saturation = 16.0
    suits_float32 = True

    def of_rows(self, scores: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_label = (np.arange(1, scores.shape[1] + 1)[:, None] == y).astype(scores.dtype)
        highest = scores.max(axis=1, initial=0)
        losses = highest - np.einsum("mor,or->mr", scores, is_label)
        scores -= highest[:, None]
        odds = np.exp(scores.clip(-_SURE, 0, out=scores), out=scores)
        totals = odds.sum(axis=1) + np.exp(-highest.clip(0, _SURE))
        losses += np.log(totals)
        odds /= totals[:, None]
        odds -= is_label
        return losses, odds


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
    if isinstance(task, Classification):
        if link == "logit":
            return Logistic() if task.is_binary else Softmax()
        if link == "probit":
            return Probit()
    elif isinstance(task, Regression):
        if link == "identity" and task.error == "mse":
            return Squared()
        if link == "log" and 1 <= task.own_loss.power <= 2:
            return Deviance(task.own_loss.power)
    else:
        raise DiverseError("it gives a row several labels")
    raise DiverseError(
        f"it does not solve the loss {task.loss_name!r} under the {link} link. It takes the log "
        "loss with a logit or probit link, the squared error with none, and a Poisson, Tweedie or "
        "Gamma deviance with a log link"
    )
