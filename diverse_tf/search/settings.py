"""The settings of an audit: its search, and those that hold for any search."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from diverse_tf.errors import DiverseError, check_choice, check_integer, check_number, options_of
from diverse_tf.film.sites import as_names
from diverse_tf.search.base import Search
from diverse_tf.search.cma_es import CmaEs
from diverse_tf.search.registry import SEARCHES
from diverse_tf.sets.guards import checked_guards

COMPILERS = ("auto", "xla", "graph")
PRECISIONS = ("float32", "bfloat16")


@dataclass(frozen=True)
class Settings:
    """Make one with `of`. `audit` describes the options.

    The `paper`'s settings are kept for every search, since `latent_dim` also shapes the network.
    """

    search: Search
    paper: CmaEs
    method: str = "diverse"
    epsilon: float | str = 0.01
    guards: str | Mapping[str, Any] | None = None
    compile: str = "auto"
    search_rows: int | None = None
    precision: str = "float32"
    sites: Any = None  # as they were asked for; a run's settings have those that were chosen

    @classmethod
    def of(cls, options: Mapping[str, Any], own: Mapping[str, Any] = {}) -> "Settings":
        """Each part takes its fields from `options`. `own` are those of a registered search."""
        kind = SEARCHES[check_choice("method", options["method"], SEARCHES)]
        for name in own:
            check_choice("option", name, [*options, *(field.name for field in fields(kind))])
        # These two are None where the search is to decide.
        unset = [name for name in ("candidates", "latent_dim") if options[name] is None]
        given = {name: value for name, value in {**options, **own}.items() if name not in unset}
        search, paper = options_of(kind, given).checked(), options_of(CmaEs, given).checked()
        return options_of(cls, given | {"search": search, "paper": paper})._checked()

    def recorded(self) -> dict[str, Any]:
        """As run.json holds them."""
        shared = {
            name: value for name, value in vars(self).items() if not isinstance(value, Search)
        }
        try:
            return json.loads(json.dumps(shared | asdict(self.paper) | asdict(self.search)))
        except TypeError as error:
            raise DiverseError(
                f"A run cannot record the settings of {self.method!r}: {error}."
            ) from error

    def defaults(self) -> dict[str, Any]:
        """What a setting was in a run from before it existed."""
        return {field.name: field.default for part in (self, self.search) for field in fields(part)}

    def _checked(self) -> "Settings":
        is_auto, rows = isinstance(self.epsilon, str) and self.epsilon == "auto", self.search_rows
        return replace(
            self,
            epsilon=self.epsilon if is_auto else check_number("epsilon", self.epsilon, 0),
            guards=checked_guards(self.guards),
            sites=None if self.sites is None else [*map(str, as_names(self.sites))],
            compile=check_choice("compile", self.compile, COMPILERS),
            search_rows=None if rows is None else check_integer("search_rows", rows, 1, 10**12),
            precision=check_choice("precision", self.precision, PRECISIONS),
        )
