"""Use refits as the candidates, in place of a search, for a model without knobs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from diverse_tf.models.refitting import Refitting
from diverse_tf.models.retrainer import Training
from diverse_tf.models.rows import Columns
from diverse_tf.search.base import Search, SearchData
from diverse_tf.search.settings import Settings
from diverse_tf.sets.rules import Rule

REFITS = "refits"

# A forecast's resample holds under two thirds of the distinct rows, so its runs are often
# worse than the model.
_SHARE_OF_ROWS = 0.95
_EMPTY = (
    "The set is empty: no refit meets the rule. Raise --epsilon (epsilon=), loosen --guards "
    "(guards=), or try more refits with --{0} ({0}=)."
)


@dataclass(frozen=True, kw_only=True)
class NearRefits(Search):
    """This search refits the model, each time with a new seed and nearly all the rows.

    Without `candidates`, the time that refits take decides their number.
    """

    if_guards_fail = _EMPTY.format("candidates")

    @property
    def how(self) -> Training:
        """The training settings of each refit."""
        return Training(self.seed, share_of_rows=_SHARE_OF_ROWS)

    def run(self, knobs: Refitting, data: SearchData, rule: Rule) -> Iterator[Columns]:
        train, val = data.train, data.judge.val
        count = self.candidates or knobs.timed_runs(train, val, self.how)
        yield from knobs.runs(train, val, range(count), self.how)

    def facts(self) -> dict[str, Any]:
        return {"source": REFITS}

    def advice(self, closest: float, rule: Rule) -> str:
        return self.if_guards_fail


class NoRefits(NearRefits):
    """The user's own training is run only for the forecast, whose runs join the candidates."""

    if_guards_fail = _EMPTY.format("retrainings")

    def run(self, knobs: Any, data: SearchData, rule: Rule) -> Iterator[Columns]:
        no_modulations = np.zeros((0, *knobs.identity.shape), int)
        yield {"modulation": no_modulations, **dict.fromkeys(sorted(data.judge.names), np.zeros(0))}


def of_refits(options: Mapping[str, Any]) -> Settings:
    """Return the settings of a search by refits, from the `options` of any verb."""
    count = int(options.get("candidates") or options.get("retrainings") or 0)
    search_class = NoRefits if options.get("refit") else NearRefits
    # All that strict guards add is a test by the model's own scores, which is no judge of a refit.
    guards = "auto" if options["guards"] == "strict" else options["guards"]
    settings = Settings.of({**options, "method": "rays", "guards": guards})
    return replace(
        settings, search=search_class(candidates=count, seed=options["seed"]), method=REFITS
    )
