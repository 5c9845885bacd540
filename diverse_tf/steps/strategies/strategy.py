"""Define `Strategy`, which makes the candidates for a better model."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from diverse_tf.errors import DiverseError
from diverse_tf.improving.alternatives import Alternatives
from diverse_tf.improving.training import Builder
from diverse_tf.models.model import Described
from diverse_tf.models.retrainer import LEAST_FULL_RUNS, Averager, Distiller
from diverse_tf.runs.run import FORECAST
from diverse_tf.sets.admission import Admission
from diverse_tf.steps.context import Context
from diverse_tf.steps.forecast import ForecastStep
from diverse_tf.steps.step import Work

# Returns the planned forecast, or raises the reason why there can be none.
PlanForecast = Callable[[], ForecastStep]


@dataclass(frozen=True, eq=False)
class Strategy(ABC):
    """Makes the candidates among which `improve` chooses.

    Attributes:
        source: what describes them in the provenance.
        forecast: the step whose refits it takes, if any.
    """

    context: Context
    options: Mapping[str, Any]
    source: Described
    forecast: ForecastStep | None

    @property
    def has_fallback(self) -> bool:
        """Whether it can do without the forecast's refits."""
        return False

    def expected_fits(self) -> float:
        """Return about how much it trains beyond the forecast, in fits of the user's model."""
        return 0

    @abstractmethod
    def admission(self) -> Admission:
        """Return the model's results and the rule, running the model if that is not done yet."""

    @abstractmethod
    def alternatives(self, work: Work) -> Alternatives:
        """Make the candidates."""


@dataclass(frozen=True, eq=False)
class Building(Strategy):
    """Builds models from the forecast's refits."""

    forecast: ForecastStep

    def admission(self) -> Admission:
        forecast = self.forecast
        rule_options = self.options["epsilon"], self.options["guards"]
        return self.context.admission(forecast.data, forecast.rows(), *rule_options)

    def _builder(self, work: Work) -> Builder:
        refits = work.results[FORECAST].refits
        return Builder(self.forecast.retrainer, refits, self.forecast.training, self.admission())


def with_full_refits(forecast: ForecastStep, distils: bool) -> ForecastStep:
    """Return the planned `forecast`, after checking that a model can be built from its refits.

    They must be full trainings. The retrainer must be able to distil if `distils`, and otherwise to
    average.
    """
    if forecast.budget.share < 1:
        raise DiverseError(
            f"Shortened runs are no models to ship. Pass {LEAST_FULL_RUNS} retrainings or more."
        )
    retrainer = forecast.retrainer
    if distils:
        if not isinstance(retrainer, Distiller):
            raise DiverseError("This training takes labels, and cannot learn from scores.")
        retrainer.check_distillation()
    else:
        if not isinstance(retrainer, Averager):
            raise DiverseError("The runs of this training cannot be made into one model.")
        retrainer.check_averaging()
    return forecast


def key_of_refits(work: Work) -> str:
    """Return a name that tells this search's refits from those that another left in its folder."""
    identity = json.dumps([work.provenance[part] for part in ("settings", "sha256")])
    return hashlib.sha256(identity.encode()).hexdigest()[:16]
