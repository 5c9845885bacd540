"""In place of a search, for a model without knobs. Only its refits are then candidates."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from diverse_tf.models.rows import Columns
from diverse_tf.search.base import Search, SearchData
from diverse_tf.search.settings import Settings
from diverse_tf.sets.rules import Rule

REFITS = "refits"


class NoSearch(Search):
    def run(self, knobs: Any, data: SearchData, rule: Rule) -> Iterator[Columns]:
        none = np.zeros((0, *knobs.identity.shape), int)
        yield {"modulation": none, **dict.fromkeys(sorted(data.judge.names), np.zeros(0))}

    def facts(self) -> dict[str, Any]:
        return {"source": REFITS}

    def advice(self, closest: float, rule: Rule) -> str:
        return "The set is empty: no refit meets the rule. Raise epsilon, or pass more retrainings."


def without_a_search(settings: Settings) -> Settings:
    return replace(
        settings, search=NoSearch(candidates=0, seed=settings.search.seed), method=REFITS
    )
