"""List the entrants of a race: other settings of the user's estimator, and their own recipes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from diverse_tf.data.as_given import AsGiven
from diverse_tf.data.prepared import Data
from diverse_tf.data.splits import evenly_spaced
from diverse_tf.errors import DiverseError, brief
from diverse_tf.models.model import Model
from diverse_tf.models.retrainer import Recipe, Retrainer, Training
from diverse_tf.retraining.own_training import OnCopies

_TRIAL_ROWS = 300


@dataclass(frozen=True, eq=False)
class Entrant:
    """Holds one way to train a model.

    Attributes:
        fit, rows: as in a `Recipe`.
        differs: says in words how it differs from the user's model.
        code: makes it from the user's model, if it is a change of settings.
        is_users: whether the user asked for it. Then it runs to the end, and must not fail.
    """

    fit: Callable[[Any, Any, int], Any]
    differs: str
    code: str | None = None
    rows: tuple[Any, Any] | None = None
    is_users: bool = False

    def training(self, like: Training, key: str) -> Training:
        """Return the training that draws the rows and seeds of `like`, and fits this entrant."""
        recipe = Recipe(key, self.fit, self.rows, self.is_users)
        return like._replace(recipe=recipe, in_fit_order=False)


def other_settings_of(
    model: Model, data: Data, retrainer: Retrainer, training: Training
) -> list[Entrant]:
    """Return our settings to try. There are none unless an estimator is retrained by cloning it."""
    if model.kind != "estimator" or retrainer.is_user_supplied:
        return []
    # This imports scikit-learn, which only an estimator's user is made to wait for.
    from diverse_tf.models.estimators.recipes import other_settings

    rows = len(data.splits["train"])
    return [Entrant(*settings) for settings in other_settings(model.wrapped, training, rows)]


def is_a_linear_model(model: Model) -> bool:
    """Tell whether an estimator's scores come from a linear model of scikit-learn."""
    from diverse_tf.models.estimators.wrappers import is_linear, layers_of

    *_, last = layers_of(model.wrapped)
    return is_linear(last)


def users_entrants(
    alternatives: Mapping[str, Any], model: Model, data: Data, as_given: Callable[[], Any]
) -> Iterator[Entrant]:
    """Yield an entrant for each of the user's `alternatives`, and refuse an estimator that fails.

    `as_given` returns the training and validation rows as the user passed them, for a function.
    """
    for name, alternative in alternatives.items():
        differs = f"your alternative {name!r}"
        if not hasattr(alternative, "fit"):
            rows: tuple[AsGiven, AsGiven] = as_given()
            yield Entrant(OnCopies(alternative), differs, rows=rows, is_users=True)
            continue
        from diverse_tf.models.estimators.recipes import AnotherEstimator

        fit = AnotherEstimator(alternative)
        train = fit.rows_of(model, data)
        trial = train.take(evenly_spaced(len(data.splits["train"]), _TRIAL_ROWS))
        try:
            fit(trial, None, 0)
        except Exception:
            # A sample may lack what the estimator needs, so only all the rows can show a fault.
            _fit_or_refuse(fit, train, differs)
        yield Entrant(fit, differs, rows=(train, None), is_users=True)


def _fit_or_refuse(fit: Callable[[Any, Any, int], Any], train: Any, differs: str) -> None:
    try:
        fit(train, None, 0)
    except Exception as error:
        raise DiverseError(
            f"Fitting {differs} failed ({brief(error)}). It gets the same columns as your model, "
            "so it needs any encoding that yours has, as steps of a Pipeline."
        ) from error
