"""Define the package's errors and warnings, and the argument checks that every part shares."""

import dataclasses
import difflib
import math
import os
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

# CMA-ES keeps a full covariance matrix, whose updates grow with the cube of this.
MAX_LATENT_DIM = 1024
MAX_SEED = 2**63 - 1

PASS_REFIT = "To run your own training, pass --refit FILE.py:NAME (refit=)."

_LARGEST = 1e300
_Options = TypeVar("_Options")


class DiverseError(ValueError):
    """Reports a problem that the user can fix. The message says how."""


class FileError(DiverseError):
    """One of a run's own files cannot be read or written, or belongs to another run."""


class NoKnobsError(DiverseError):
    """Reports that a model has no parameters that the search can vary."""

    @classmethod
    def of(cls, model: Any, cause: str | None = None) -> "NoKnobsError":
        """Return the error for this model. Without a `cause`, it lists the supported models."""
        supported = (
            "it takes networks of Keras and PyTorch, LightGBM, XGBoost, CatBoost and linear models"
        )
        return cls(f"The search cannot vary this {type(model).__name__}: {cause or supported}.")


class UnsavableError(DiverseError):
    """A model could be stored only as a pickle."""


class DiverseWarning(UserWarning):
    """The work goes on, but its result may not mean what the user expects."""


class Caveat(NamedTuple):
    """Qualifies a result, and is stored with it. docs/reference/results.md lists the codes."""

    code: str
    message: str


# Caveats arise in every layer, so they are collected here and not in each function's result.
_caveats: ContextVar[list[Caveat] | None] = ContextVar("caveats", default=None)
_held_warnings: ContextVar[list[str] | None] = ContextVar("held_warnings", default=None)


@contextmanager
def noting(earlier: Iterable[Caveat] = ()) -> Iterator[None]:
    """Collect the caveats of one result, starting from those of any enclosing block and `earlier`.

    Read them with `noted` inside the block. They are not passed on to the enclosing block.
    """
    token = _caveats.set([*dict.fromkeys([*noted(), *earlier])])
    try:
        yield
    finally:
        _caveats.reset(token)


def noted() -> tuple[Caveat, ...]:
    """Return the caveats that the current `noting` block has collected."""
    return tuple(_caveats.get() or ())


def caveat(code: str, message: str, *, is_warned: bool = False) -> None:
    """Record a caveat for the current result, and warn of it once.

    `is_warned` records it without a warning, for one that the user is told of elsewhere. Outside a
    `noting` block nothing is recorded, so every call warns.
    """
    new_caveat = Caveat(code, message)
    if new_caveat not in noted():
        if not is_warned:
            warn(message)
        if (gathered := _caveats.get()) is not None:
            gathered.append(new_caveat)


def warn(message: str) -> None:
    """Issue a `DiverseWarning`, or add it to the list that `holding_warnings` was given."""
    if (held := _held_warnings.get()) is None:
        warnings.warn(message, DiverseWarning, stacklevel=2)
    else:
        held.append(message)


@contextmanager
def holding_warnings(held: list[str]) -> Iterator[None]:
    """Collect the block's warnings for later, since another thread may be ignoring all of them."""
    token = _held_warnings.set(held)
    try:
        yield
    finally:
        _held_warnings.reset(token)


def options_of(kind: type[_Options], options: Mapping[str, Any]) -> _Options:
    """Build the dataclass `kind` from those of a verb's arguments that it declares."""
    names = [field.name for field in dataclasses.fields(cast(Any, kind))]
    return kind(**{name: options[name] for name in names if name in options})


def listing(names: Iterable[object], limit: int = 8) -> str:
    """Return the names quoted and joined for a message. Those past `limit` are only counted."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + more if quoted else "nothing"


def and_list(parts: Sequence[str]) -> str:
    """Return the parts as a sentence lists them: "a, b and c"."""
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def brief(error: BaseException) -> str:
    """Return the most informative line of an error. Keras and TensorFlow bury it in long dumps."""
    text = str(error)
    # Look for text in terminal bold, then for a stated cause, then for the line above a graph node.
    highlighted = re.findall(r"\x1b\[1m(.+?)(?:\x1b|\n)", text)
    reasons = re.findall(r"Exception encountered: (.+)", text)
    located = re.findall(r"^(.+)\n\s*\[\[\{\{node", text, flags=re.MULTILINE)
    lines = (highlighted or reasons or located)[-1:] or text.strip().splitlines() or [repr(error)]
    return lines[0].strip()[:240].rstrip(".")


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Return `value` if it is one of the choices, or refuse it and suggest the closest."""
    if isinstance(value, str) and value in choices:
        return value
    close_matches = difflib.get_close_matches(str(value), list(choices), n=1)
    hint = f" Did you mean {close_matches[0]!r}?" if close_matches else ""
    raise DiverseError(f"Unknown {name} {value!r}: choose from {listing(choices, 12)}.{hint}")


def check_integer(name: str, value: Any, low: int, high: int) -> int:
    """Return `value` as an int, or refuse it unless it is a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise DiverseError(f"{name} must be a whole number from {low} to {high:,}, not {value!r}.")
    return int(value)


def check_number(name: str, value: Any, low: float, high: float = math.inf) -> float:
    """Return `value` as a float, or refuse it unless it is a finite number from `low` to `high`."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not is_number or not max(low, -_LARGEST) <= value <= min(high, _LARGEST):
        span = f"from {max(low, -_LARGEST):g} to {min(high, _LARGEST):g}"
        raise DiverseError(f"{name} must be a number {span}, not {value!r}.")
    return float(value)


def checked_path(raw_path: str | os.PathLike[str]) -> Path:
    """Return the path with `~` expanded, or refuse one that the system cannot look up.

    The path need not exist.
    """
    path = Path(raw_path).expanduser()
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise DiverseError(f"Cannot use the path {str(path)[:80]!r}: {cause}.") from error
    return path


def runs_only_eagerly(error: BaseException) -> DiverseError:
    """Return the error for a Keras model that cannot be traced into a graph."""
    return DiverseError(
        f"The model runs only eagerly ({brief(error)}). Write its custom layers in keras.ops, "
        "with ops.cond in place of an `if` on a tensor, and without NumPy."
    )


def as_names(names: Any) -> list[Any]:
    """Return one name, or an iterable of names, as a list."""
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
