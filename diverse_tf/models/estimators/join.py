"""Join an estimator with a previous one of its library, inside the estimator's own pipeline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from diverse_tf.data.splits import evenly_spaced
from diverse_tf.errors import DiverseError, brief
from diverse_tf.models.estimators.column_map import ColumnMap
from diverse_tf.models.estimators.copying import fitted_copy
from diverse_tf.models.estimators.joinable import Joinable
from diverse_tf.models.estimators.libraries import joinable_of
from diverse_tf.models.estimators.wrappers import Inner, inside, params_of
from diverse_tf.models.fitted.model import FittedModel
from diverse_tf.models.joining import Join
from diverse_tf.models.peers import AdaptedModel, AlignedModel

_CHECKED_ROWS = 4096
_TOLERANCE = 1e-4  # of the largest prediction
_MOST_DIFFERING = 0.005
_INTERACTION_SETTINGS = ("interaction_constraints", "interaction_cst")


@dataclass(frozen=True, eq=False)
class EstimatorJoin(Join):
    """Holds the user's `plain` model, the model `inside` it, and the previous one's `parts`."""

    plain: Any
    inside: Joinable
    parts: Any

    def at(self, share: float) -> Any:
        joined = self.inside.joined(self.parts, share)
        return fitted_copy(self.plain, replacing=(self.inside.model, joined))

    def nearest_share(self, share: float) -> float:
        return self.inside.nearest_share(self.parts, share)

    def trees(self, share: float | None) -> int | None:
        model = self.inside.model if share is None else self.inside.joined(self.parts, share)
        return type(self.inside)(model).tree_count()


def join_of(model: FittedModel, previous: AdaptedModel, inputs: Sequence[np.ndarray]) -> Join:
    """Return the join of the two models, or refuse with the reason why there can be none.

    The previous model is translated to the columns that the user's encoders give on `inputs`. The
    translation must then predict as the previous model does, whatever else the two differ in.
    """
    new_inner, new = _unwrapped(model.wrapped, "Your model")
    old_inner, old = _unwrapped(previous.wrapped, "The previous model")
    if type(old) is not type(new) or not isinstance(previous, AlignedModel):
        raise DiverseError(
            f"The previous model is a {type(old.model).__name__}, and yours a "
            f"{type(new.model).__name__}."
        )
    try:
        x = model.x_of(inputs)
        columns = ColumnMap(
            old.encoded(old_inner.fed(previous.fitted.as_taken(x))),
            new.encoded(new_inner.fed(model.as_taken(x))),
        )
        join = EstimatorJoin(model.wrapped, new, new.translated(old, columns))
        copy_of_previous = join.at(1.0)
    except DiverseError:
        raise
    except Exception as error:  # the libraries have no common error class
        raise DiverseError(f"Their library cannot add the two models ({brief(error)}).") from error
    _check_constraints(new, old, columns)
    sample = [array[evenly_spaced(len(array), _CHECKED_ROWS)] for array in inputs]
    _check_same(model.twin(copy_of_previous, sample).predict(sample), previous.predict(sample))
    return join


def _unwrapped(plain: Any, whose: str) -> tuple[Inner, Joinable]:
    """Return the model inside any pipeline or search, or refuse one that cannot be joined."""
    inner = inside(plain)[0]
    if inner.calibrator is not None:
        raise DiverseError(f"{whose} is calibrated, and its calibration would not fit the two.")
    if (joinable := joinable_of(inner.model)) is None:
        raise DiverseError(
            f"{whose} is a {type(inner.model).__name__}, and only LightGBM, XGBoost, CatBoost, "
            "HistGradientBoosting, forests and linear models can be joined."
        )
    return inner, joinable


def _check_constraints(new: Joinable, old: Joinable, columns: ColumnMap) -> None:
    """Refuse a previous model that would break a constraint of the new one."""
    new_signs = new.monotone_signs
    old_signs = old.monotone_signs if new_signs else {}
    for position, match in columns.numbers.items():
        if match.position not in new_signs or not len(match.new):
            continue
        if position not in old_signs or old_signs[position] * new_signs[match.position] < 0:
            raise DiverseError("Your model has a monotone constraint that the previous one lacks.")
    new_settings, old_settings = (
        params_of(joinable.model) or getattr(joinable.model, "params", {})
        for joinable in (new, old)
    )
    for name in _INTERACTION_SETTINGS:
        if new_settings.get(name) and new_settings[name] != old_settings.get(name):
            raise DiverseError(f"The previous model does not have the {name} of yours.")


def _check_same(translated: np.ndarray, previous: np.ndarray) -> None:
    """Refuse unless the translated model's predictions are the previous model's."""
    is_close = np.abs(translated - previous) <= _TOLERANCE * np.abs(previous).max()
    if 1 - is_close.reshape(len(previous), -1).all(axis=1).mean() > _MOST_DIFFERING:
        raise DiverseError(
            "Inside your model, the previous one does not give its own predictions. The two may "
            "differ in their objective, their classes or their encoding."
        )
