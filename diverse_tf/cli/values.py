"""Parse lists, mappings and numbers, as they are typed after a flag."""

import csv
from collections.abc import Callable
from typing import Any

from diverse_tf.errors import DiverseError


def listed(text: str, number: Callable[[str], Any] = str) -> list[Any]:
    """Parse a list that is separated by commas. An item that holds one goes in double quotes."""
    [items] = csv.reader([text.replace("\n", " ")], skipinitialspace=True)
    return [number_or_name(item.strip(), number) for item in items if item.strip()]


def number_or_name(text: str | None, number: Callable[[str], Any]) -> Any:
    """Return the text as parsed by `number`, or unchanged if it is not a number."""
    try:
        return text if text is None else number(text)
    except ValueError:
        return text


def mapping(
    text: str | None, flag: str, bare: Any, number: Callable[[str], Any] = float
) -> dict[str, Any] | None:
    """Parse A=1,B=2 into a dict, with each value read by `number` if it can be.

    A name alone has the value `bare`, or is refused if that is None. `flag` is named in the error.
    """
    if text is None:
        return None
    by_name = {}
    for item in listed(text):
        parts = item.rpartition("=") if "=" in item else (item, "", "")
        name, _, value = map(str.strip, parts)
        # Digits alone are refused as a name, since a decimal comma makes them: A=0,02.
        if name in by_name or not (value or bare) or (bare and name.isdigit()):
            raise DiverseError(
                f"{flag} takes NAME=NUMBER once for each name, with commas between and a decimal "
                f"point, not {text!r}."
            )
        by_name[name] = number_or_name(value, number) if value else bare
    return by_name


def bins_of(text: str) -> tuple[str, Any]:
    """Parse age=25,45 into a group's name and its edges, which are None for age=none."""
    name, separator, edges = text.rpartition("=")
    if not separator:
        raise DiverseError(f"--bins takes a group and its edges, as in age=25,45, not {text!r}.")
    return name, None if edges.strip().lower() == "none" else listed(edges, float)


def limits_of(text: str) -> dict[str, Any]:
    """Parse how each column may change, from income:up,debt:0..500,years:1..:up,job:clerk|nurse.

    A range becomes (low, high) and any direction, with None for an open end. Categories, or a
    direction alone, become a list. A column without limits gets None.
    """
    limits: dict[str, Any] = {}
    for item in listed(text):
        name, *rules = map(str.strip, item.split(":"))
        if rules and ".." in rules[0]:
            bounds = (
                number_or_name(bound.strip() or None, float) for bound in rules[0].split("..")
            )
            limits[name] = (*bounds, *rules[1:])
        elif rules:
            limits[name] = [category.strip() for category in ":".join(rules).split("|")]
        else:
            limits[name] = None
    return limits


def number_or_share(text: str) -> float:
    """Parse a number, or a percentage such as 5% into a share."""
    return float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)


def count_or_share(text: str) -> Any:
    """Parse digits alone as a count, and any other number as a share. Other text is kept."""
    return number_or_name(text, int if text.strip().isdigit() else number_or_share)


def _guards(text: str) -> Any:
    if text in ("auto", "strict", "none"):
        return None if text == "none" else text
    return mapping(text, "--guards", "auto")


def _numbers(text: str) -> list[Any]:
    return listed(text, lambda item: int(item) if item.isdigit() else float(item))


def _sides(text: str) -> Any:
    sides = listed(text, int)
    if len(sides) == 1:
        return sides[0]
    return sides or None


# How to read each form that an `Option` may be `typed` in. Any other stays text. One that ends in
# dots may be repeated.
FORMS: dict[str, Callable[[Any], Any]] = {
    "A,B": listed,
    "NUMBERS": _numbers,
    "NUMBER|auto": lambda text: number_or_name(text, float),
    "NAME|INDEX": lambda text: number_or_name(text, int),
    "FIGURE=LIMIT...": lambda texts: (
        mapping(",".join(texts), "A limit", None, number_or_share) or None
    ),
    "SHARE": lambda text: number_or_name(text, number_or_share),
    "COUNT|SHARE": count_or_share,
    "SIDE|H,W": _sides,
    "NO=1,YES=8": lambda text: mapping(text, "--class-weight", None),
    "AGE=25,45...": lambda texts: dict(map(bins_of, texts)) or None,
    "auto|strict|none|A=0.02,B": _guards,
}
