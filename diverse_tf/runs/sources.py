"""Describe each source of members, and what can be concluded from its figures."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class SourceKind(NamedTuple):
    """Describe one source of members, such as a search or a comparison.

    Attributes:
        other: what one of its members is called.
        page: its template.
        is_drawn: whether the members are a sample of the variants of the user's own model.
        is_searched: whether they were made to disagree, so that more of them would show more.
        reads_rows: whether there are models that read the rows' features.
    """

    other: str = "compared model"
    page: str = "compared.html"
    is_drawn: bool = False
    is_searched: bool = False
    reads_rows: bool = True


_SOURCES = {
    "search": SourceKind("equally good model", "searched.html", is_drawn=True, is_searched=True),
    "exact": SourceKind("equally good model", "solved.html", is_drawn=True, is_searched=True),
    "refits": SourceKind("equally good retraining", "refitted.html", is_drawn=True),
    "retraining": SourceKind("retraining", "retrained.html", is_drawn=True),
    "models": SourceKind(),
    "predictions": SourceKind(reads_rows=False),
    "set": SourceKind(reads_rows=False),
}


def source_of(summary: Mapping[str, Any]) -> SourceKind:
    """Return the kind of source that a run's members came from."""
    return _SOURCES[summary.get("source", "search")]  # format 1 had no other
