"""Define `Section`, the part of the page that shows what one step has found."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import jinja2

from diverse_tf.report.templating import template
from diverse_tf.runs.run import Run


class Section(ABC):
    """Turns a part of a run into HTML.

    Attributes:
        anchor: the id of its heading, and by default the name of its template.
        title: what the page's table of contents calls it.
    """

    anchor: str
    title: str

    @abstractmethod
    def values(self, run: Run, with_rows: bool) -> dict[str, Any] | None:
        """Return what its template shows, or None if this run has no such section.

        Without `with_rows`, it must show nothing of single rows or of small groups.
        """

    def template(self) -> jinja2.Template:
        """Return its template, which also gets the values that the whole page has."""
        return template(f"{self.anchor}.html")

    def links(self, values: Mapping[str, Any]) -> dict[str, str]:
        """Return its entries in the table of contents, by anchor."""
        return {self.anchor: self.title}
