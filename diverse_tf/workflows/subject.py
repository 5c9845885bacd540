"""`Subject`: the adapted model and the prepared data, which all the steps of a `Study` share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import pandas as pd

from diverse_tf.data.as_given import AsGiven, train_and_val
from diverse_tf.data.options import filled
from diverse_tf.data.prepare import Parts, prepare_parts
from diverse_tf.data.prepared import Data
from diverse_tf.data.roles import Roles
from diverse_tf.errors import Caveat, DiverseError, NoKnobsError, caveat, noted, noting
from diverse_tf.models.knobs import KnobOptions, Knobs
from diverse_tf.models.refits import Refits
from diverse_tf.models.registry import adapted
from diverse_tf.models.retrainer import WAY_OUT
from diverse_tf.ranking.members import Features, features_to_rank
from diverse_tf.retraining.refit_search import NearRefits, NoRefits, of_refits
from diverse_tf.search.settings import Settings
from diverse_tf.workflows.options import DecisionOptions, ForecastOptions, OutputOptions

_WAY_OUT_OF_AN_AUDIT = "diverse review takes your own training as --refit FILE.py:NAME (refit=)."


class Subject:
    """Call its methods inside `noting`."""

    def __init__(self, model: Any, given: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        """`options` are the `StudyOptions`, all of them."""
        unread = adapted(model, filled(DecisionOptions, options) | filled(OutputOptions, options))
        self.seed, self._given = options["seed"], given
        self._made: dict[Any, tuple[Any, list[Caveat]]] = {}
        with noting():
            self.parts = Parts.of(given, Roles(**options), unread.read_images)
            self._data, self.model = prepare_parts(unread, self.parts, self.seed)
            self.model.note_doubts()
            self.caveats = noted()

    def data(self, keeps_train: bool = False) -> Data:
        """`Data.with_val` describes the option."""
        return self._once(keeps_train, lambda: self._data.with_val(self.seed, keeps_train))

    def groups(self) -> dict[str, pd.DataFrame]:
        """By split."""
        return self._once("groups", lambda: self.parts.groups(self.data()))

    def as_given(self, data: Data) -> tuple[AsGiven, AsGiven]:
        """The training and validation rows."""
        return train_and_val(self._given, self.parts.roles.split, data)

    def knobs(self, sites: Sequence[str] | None, seed: int, latent_dim: int | None = None) -> Knobs:
        """The same ones each time, so that nothing of them is compiled again."""
        val = self.data().splits["val"].inputs
        named = self._once(f"sites {sites}", lambda: self.model.named_sites(sites, val))
        asked = KnobOptions(named, seed, latent_dim)
        return self._once(repr(asked), lambda: self.model.knobs(asked))

    def why_no_knobs(self, sites: Sequence[str] | None, seed: int) -> str | None:
        try:
            self.knobs(sites, seed)
        except NoKnobsError as error:
            return str(error)
        return None

    def refits(self, options: Mapping[str, Any]) -> tuple[Refits, Settings]:
        """What stands in for the knobs and their search. Each refit is made once."""
        settings, data = of_refits(options), self.data()
        if isinstance(search := cast(NearRefits, settings.search), NoRefits):
            return Refits(self.model, data.annotations, data.splits["val"].inputs), settings

        def made() -> Any:
            try:
                retrainer: Any = self.model.retrainer(data, filled(ForecastOptions, options))
            except DiverseError as error:
                why = self.why_no_knobs(options["sites"], options["seed"])
                said = f"{why} {error}"
                if "refit" not in options:
                    said = said.replace(WAY_OUT, _WAY_OUT_OF_AN_AUDIT)
                raise DiverseError(said) from error
            retrainer.how = search.how
            return retrainer

        return self._once(search.how, made), settings

    def features(self, options: Mapping[str, Any]) -> Features | None:
        model, data = self.model, self._data
        inputs = data.splits.get("val", data.splits["train"]).as_given.inputs
        known = model.input_names, data.annotations.columns, model.channels_first
        return features_to_rank(options, inputs, *known)

    def _once(self, key: Any, make: Callable[[], Any]) -> Any:
        """Every result that uses it gets its caveats."""
        if key not in self._made:
            before, made = noted(), make()
            self._made[key] = made, [doubt for doubt in noted() if doubt not in before]
        made, doubts = self._made[key]
        for doubt in doubts:
            caveat(*doubt, is_warned=True)
        return made
