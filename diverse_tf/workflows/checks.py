"""The checks that options name. Those that need a slow import make it when they are called."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from diverse_tf.errors import DiverseError, as_names, check_choice, check_integer, check_number

Check = Callable[[str, Any], Any]


def whole(low: int, high: int) -> Check:
    return lambda name, value: check_integer(name, value, low, high)


def number(low: float, high: float) -> Check:
    return lambda name, value: check_number(name, value, low, high)


def one_of(*choices: str) -> Check:
    return lambda name, value: check_choice(name, value, choices)


def truth(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise DiverseError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def jobs(name: str, value: Any) -> int:
    return -1 if value == -1 else check_integer(name, value, 1, 10_000)


def refit(name: str, value: Any) -> Any:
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


def names(_: str, value: Any) -> list[str]:
    return [*map(str, as_names(value))]


def epsilon(name: str, value: Any) -> float | str:
    return value if isinstance(value, str) and value == "auto" else check_number(name, value, 0)


def guards(_: str, value: Any) -> Any:
    from diverse_tf.sets.guards import checked_guards

    return checked_guards(value)


def goal(name: str, value: Any) -> str:
    from diverse_tf.improving.goals import GOALS

    return check_choice(name, value, GOALS)


def goals(_: str, value: Any) -> list[str]:
    from diverse_tf.improving.goals import GOALS, OF_THE_PREVIOUS

    known = [name for name in GOALS if name not in OF_THE_PREVIOUS]
    return [check_choice("goal", own, known) for own in as_names(value)]


def limits(side: str, value: Any) -> dict[str, float] | None:
    from diverse_tf.runs.limits import limits_in
    from diverse_tf.runs.named_figures import OfAnyReview

    return {own.figure: own.limit for own in limits_in({side: value}, OfAnyReview())} or None


def method(name: str, value: Any) -> str:
    from diverse_tf.search import SEARCHES

    return check_choice(name, value, SEARCHES)


def settings_of(method: str) -> list[str]:
    from diverse_tf.search import SEARCHES

    return [field.name for field in fields(SEARCHES[method])]
