"""A `Subject` holds the adapted model and the prepared data that a `Study`'s steps share."""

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
    """A subject caches what is derived from a model and its data. Call its methods in `noting`."""

    def __init__(self, model: Any, given: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        """Adapt the model and read the splits. `options` must hold all the `StudyOptions`."""
        unread = adapted(model, filled(DecisionOptions, options) | filled(OutputOptions, options))
        self.seed = options["seed"]
        self._given = given
        self._cache: dict[Any, tuple[Any, list[Caveat]]] = {}
        with noting():
            self.parts = Parts.of(given, Roles(**options), unread.read_images)
            self._data, self.model = prepare_parts(unread, self.parts, self.seed)
            self.model.note_caveats()
            self.caveats = noted()

    def data(self, keeps_train: bool = False) -> Data:
        """Return the data with a validation split. `Data.with_val` describes `keeps_train`."""
        return self._cached(keeps_train, lambda: self._data.with_val(self.seed, keeps_train))

    def groups(self) -> dict[str, pd.DataFrame]:
        """Return the group columns of each split."""
        return self._cached("groups", lambda: self.parts.groups(self.data()))

    def as_given(self, data: Data) -> tuple[AsGiven, AsGiven]:
        """Return the training and validation rows in the form that the user passed."""
        return train_and_val(self._given, self.parts.roles.split, data)

    def knobs(self, sites: Sequence[str] | None, seed: int, latent_dim: int | None = None) -> Knobs:
        """Return the model's knobs at `sites`. They are cached, so nothing is compiled again."""
        val_inputs = self.data().splits["val"].inputs
        site_names = self._cached(
            f"sites {sites}", lambda: self.model.named_sites(sites, val_inputs)
        )
        knob_options = KnobOptions(site_names, seed, latent_dim)
        return self._cached(repr(knob_options), lambda: self.model.knobs(knob_options))

    def why_no_knobs(self, sites: Sequence[str] | None, seed: int) -> str | None:
        """Return why the model has no knobs at `sites`, or None if it has some."""
        try:
            self.knobs(sites, seed)
        except NoKnobsError as error:
            return str(error)
        return None

    def refits(self, options: Mapping[str, Any]) -> tuple[Refits, Settings]:
        """Return the refits and settings that replace knobs and their search.

        The refits are cached, so each is made once.
        """
        settings = of_refits(options)
        data = self.data()
        search = cast(NearRefits, settings.search)
        if isinstance(search, NoRefits):
            return Refits(self.model, data.annotations, data.splits["val"].inputs), settings

        def make_retrainer() -> Any:
            try:
                retrainer: Any = self.model.retrainer(data, filled(ForecastOptions, options))
            except DiverseError as error:
                why_no_knobs = self.why_no_knobs(options["sites"], options["seed"])
                message = f"{why_no_knobs} {error}"
                if "refit" not in options:
                    message = message.replace(WAY_OUT, _WAY_OUT_OF_AN_AUDIT)
                raise DiverseError(message) from error
            retrainer.how = search.how
            return retrainer

        return self._cached(search.how, make_retrainer), settings

    def features(self, options: Mapping[str, Any]) -> Features | None:
        """Return the features to rank, or None if there is to be no ranking."""
        model = self.model
        data = self._data
        inputs = data.splits.get("val", data.splits["train"]).as_given.inputs
        input_layout = model.input_names, data.annotations.columns, model.channels_first
        return features_to_rank(options, inputs, *input_layout)

    def _cached(self, key: Any, make: Callable[[], Any]) -> Any:
        """Return the cached result of `make`, and note its caveats again for each use."""
        if key not in self._cache:
            earlier_caveats = noted()
            result = make()
            self._cache[key] = result, [entry for entry in noted() if entry not in earlier_caveats]
        result, caveats = self._cache[key]
        for entry in caveats:
            caveat(*entry, is_warned=True)
        return result
