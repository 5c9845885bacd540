"""These functions check the options' values. A check that needs a slow import makes it late.

Each check takes an option's name and value, and returns the value to use or raises an error.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from diverse_tf.errors import DiverseError, as_names, check_choice, check_integer, check_number

Check = Callable[[str, Any], Any]


def whole(low: int, high: int) -> Check:
    """Return a check for an integer from `low` to `high`."""
    return lambda name, value: check_integer(name, value, low, high)


def number(low: float, high: float) -> Check:
    """Return a check for a number from `low` to `high`."""
    return lambda name, value: check_number(name, value, low, high)


def one_of(*choices: str) -> Check:
    """Return a check for one of `choices`."""
    return lambda name, value: check_choice(name, value, choices)


def truth(name: str, value: Any) -> bool:
    """Return the value as a bool, and refuse anything but True or False."""
    if value not in (True, False):
        raise DiverseError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def jobs(name: str, value: Any) -> int:
    """Check a number of processes, where -1 means one on each core."""
    return -1 if value == -1 else check_integer(name, value, 1, 10_000)


def refit(name: str, value: Any) -> Any:
    """Accept only a function of (train, val, seed). A class or a model is refused."""
    try:
        inspect.signature(value).bind("train", "val", "seed")
        if not (inspect.isclass(value) or hasattr(value, "predict")):
            return value
    except (TypeError, ValueError):
        pass
    raise DiverseError(
        f"{name} must be a function of (train, val, seed) that returns the fitted model, not "
        f"{str(value)[:60]!r}."
    )


def alternatives(name: str, value: Any) -> dict[str, Any] | None:
    """Accept a mapping from names to estimators, or to functions like `refit`."""
    if not isinstance(value, Mapping):
        raise DiverseError(
            f"{name} must be a dict such as {{'forest': RandomForestClassifier()}}, not a "
            f"{type(value).__name__}."
        )
    for key, alternative in value.items():
        is_an_estimator = hasattr(alternative, "fit") and hasattr(alternative, "get_params")
        if not is_an_estimator or inspect.isclass(alternative):
            refit(f"The alternative {key!r}, unless it is an estimator like Ridge(),", alternative)
    return {str(key): alternative for key, alternative in value.items()} or None


def names(_: str, value: Any) -> list[str]:
    """Return one name or several as a list of strings."""
    return [*map(str, as_names(value))]


def epsilon(name: str, value: Any) -> float | str:
    """Check that the value is "auto" or a number that is not negative."""
    return value if isinstance(value, str) and value == "auto" else check_number(name, value, 0)


def guards(_: str, value: Any) -> Any:
    """Check the guards, which say what a member must keep besides its loss."""
    from diverse_tf.sets.guards import checked_guards

    return checked_guards(value)


def goal(name: str, value: Any) -> str:
    """Check the name of a goal of `improve`."""
    from diverse_tf.improving.goals import GOALS

    return check_choice(name, value, GOALS)


def goals(_: str, value: Any) -> list[str]:
    """Check a review's goals, which exclude those that need a previous model."""
    from diverse_tf.improving.goals import GOALS, OF_THE_PREVIOUS

    known = [name for name in GOALS if name not in OF_THE_PREVIOUS]
    return [check_choice("goal", goal_name, known) for goal_name in as_names(value)]


def limits(side: str, value: Any) -> dict[str, float] | None:
    """Return the "max" or "min" limits of a review by figure, or None if there are none."""
    from diverse_tf.runs.limits import limits_in
    from diverse_tf.runs.named_figures import ReviewFigures

    checked = limits_in({side: value}, ReviewFigures())
    return {limit.figure: limit.limit for limit in checked} or None


def method(name: str, value: Any) -> str:
    """Check the name of a registered search, or "exact"."""
    from diverse_tf.search import SEARCHES

    return check_choice(name, value, [*SEARCHES, "exact"])


def settings_of(method: str) -> list[str]:
    """Return the names of the settings that the search `method` takes."""
    from diverse_tf.search import SEARCHES

    return [field.name for field in fields(SEARCHES[method])] if method in SEARCHES else []
