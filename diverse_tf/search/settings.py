"""Gather the settings of an audit: its search, and those that hold for any search."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

from diverse_tf.errors import DiverseError, check_choice, options_of
from diverse_tf.search.base import Search
from diverse_tf.search.cma_es import CmaEs
from diverse_tf.search.registry import SEARCHES

_LEFT_TO_THE_SEARCH = ("candidates", "latent_dim")  # where they are None


@dataclass(frozen=True)
class Settings:
    """Hold an audit's settings. Make one with `of`.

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
    def of(cls, options: Mapping[str, Any]) -> "Settings":
        """Return the settings in which each part takes its fields from the checked `options`."""
        set_options = {
            name: setting
            for name, setting in options.items()
            if setting is not None or name not in _LEFT_TO_THE_SEARCH
        }
        method = check_choice("method", options["method"], SEARCHES)
        search = options_of(SEARCHES[method], set_options).checked()
        paper = options_of(CmaEs, set_options).checked()
        return options_of(cls, set_options | {"search": search, "paper": paper})

    def recorded(self) -> dict[str, Any]:
        """Return the settings as run.json holds them."""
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
        """Return each setting's default, which is what it was in a run from before it existed."""
        return {field.name: field.default for part in (self, self.search) for field in fields(part)}
