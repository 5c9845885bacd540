"""A `Context` holds the model and the data, and what all steps need to know of them."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from diverse_tf.data.as_given import AsGiven, train_and_val
from diverse_tf.data.prepare import Parts, prepare_parts
from diverse_tf.data.prepared import Data
from diverse_tf.data.roles import Roles
from diverse_tf.errors import Caveat, caveat, noted
from diverse_tf.models.knobs import KnobOptions, Knobs
from diverse_tf.models.model import Described, Model
from diverse_tf.models.networks import network_traits
from diverse_tf.models.refitting import Refitting
from diverse_tf.models.retrainer import Retrainer
from diverse_tf.models.rows import Predicted, Rows, scored_rows
from diverse_tf.models.sited import SitedKnobs
from diverse_tf.ranking.members import Features, features_to_rank
from diverse_tf.search.loaded import KnobPlan, LoadedKnobs
from diverse_tf.sets.admission import Admission
from diverse_tf.sets.fit_checks import diagnostic_loss, note_misfit

_Value = TypeVar("_Value")


class Memo:
    """Computes each value once, whichever thread asks first."""

    def __init__(self) -> None:
        self._values: dict[Hashable, tuple[Any, list[Caveat]]] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def get(self, key: Hashable, make: Callable[[], _Value]) -> _Value:
        """Return the value for `key`, calling `make` only the first time.

        Every call notes the caveats that making it gave, so that each result that uses it has them.
        """
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._values:
                earlier = noted()
                value = make()
                self._values[key] = value, [entry for entry in noted() if entry not in earlier]
        value, caveats = self._values[key]
        for entry in caveats:
            caveat(*entry, is_warned=True)
        return value


@dataclass(frozen=True, eq=False)
class Context:
    """Gives the steps the adapted model, the data, and the model's predictions on each split.

    It never changes. What follows from it is computed when it is first needed, and then kept.

    Attributes:
        user_data: the splits as the user made them, perhaps without validation rows.
        seed: draws those validation rows.
        user_splits, parts: the splits as they were passed, and as they were read.
        search_plan: how the verb's search sets up its knobs. Other steps share that set-up.
        memo: what a `Study` keeps for all its verbs.
        verb_memo: what is too large to keep after one verb.
    """

    model: Model
    user_data: Data
    seed: int = 0
    user_splits: Mapping[str, Any] = field(default_factory=dict)
    parts: Any = None
    search_plan: KnobPlan | None = None
    memo: Memo = field(default_factory=Memo)
    verb_memo: Memo = field(default_factory=Memo)

    @classmethod
    def read(cls, model: Model, splits: Mapping[str, Any], roles: Roles, seed: int) -> Self:
        """Read and check the splits, as the model takes them."""
        parts = Parts.of(splits, roles, network_traits(model).read_images)
        data, model = prepare_parts(model, parts, seed)
        model.note_caveats()
        return cls(model, data, seed, splits, parts)

    def for_a_verb(self, search_plan: KnobPlan | None = None) -> Self:
        """Return a copy for one call of a verb."""
        return replace(self, search_plan=search_plan, verb_memo=Memo())

    def cross_validated(self) -> Self:
        """Return a copy, for data without val, in which all the training rows are val too."""

        def make() -> Data:
            data = self.parts.with_val_groups(self.user_data, slice(None))
            return replace(data, is_cross_validated=True)

        return replace(self, user_data=self.memo.get(("cross-validated", self.user_data), make))

    def with_unseen_rows(self, rows: np.ndarray) -> Self:
        """Return a copy whose val is these training `rows`, which the model was not fitted to."""
        data = self.parts.with_val_groups(self.user_data, rows)
        return replace(self, user_data=replace(data, is_cross_validated=False, unseen_rows=rows))

    def with_drawn_val(self, why: str) -> Self:
        """Return a copy whose caveat on drawing val from train says `why` it has to be drawn."""
        return replace(self, user_data=replace(self.user_data, why_drawn=why))

    def around(self, refit: Model, unseen_rows: np.ndarray) -> Self:
        """Return the context of a `refit` of the model, whose val is the rows that it lacked."""
        data = replace(self.with_unseen_rows(unseen_rows).user_data, predictions={})
        return type(self)(refit, data, self.seed, self.user_splits, self.parts)

    def data(self, keeps_train: bool = False) -> Data:
        """Return the data with a validation split. `Data.with_val` describes `keeps_train`."""
        key = "data", self.user_data, keeps_train
        return self.memo.get(key, lambda: self.user_data.with_val(self.seed, keeps_train))

    def groups(self) -> dict[str, pd.DataFrame]:
        """Return the group columns of each split."""
        return self.memo.get(("groups", self.user_data), lambda: self.parts.groups(self.data()))

    def as_given(self, data: Data) -> tuple[AsGiven, AsGiven]:
        """Return the training and validation rows in the form that the user passed."""
        return train_and_val(self.user_splits, self.parts.roles.split, data)

    def features(self, options: Mapping[str, Any]) -> Features | None:
        """Return the features to rank, or None if there is to be no ranking."""
        traits = network_traits(self.model)
        data = self.user_data
        inputs = data.splits.get("val", data.splits["train"]).as_given.inputs
        input_layout = traits.input_names, data.annotations.columns, traits.channels_first
        return features_to_rank(options, inputs, *input_layout)

    def knobs(self, sites: Sequence[str] | None, seed: int, latent_dim: int | None = None) -> Knobs:
        """Return the parameters by which a search can vary the model, or raise a `NoKnobsError`.

        `sites` name the places in a network that get them, or are None for the default. Equal
        requests get the same object.
        """
        val_inputs = self.data().splits["val"].inputs
        traits = network_traits(self.model)
        names = self.memo.get(f"sites {sites}", lambda: traits.named_sites(sites, val_inputs))
        options = KnobOptions(names, seed, latent_dim)
        return self.memo.get(repr(options), lambda: self.model.knobs(options))

    def model_provenance(self, versions: Described, data: Data) -> dict[str, Any]:
        """Return the model's part of run.json, for a step that makes these `versions` of it."""
        val = data.splits["val"]
        source, rows = val.origin or ("val", slice(None))
        return self.model.provenance(versions, val.inputs, lambda: self._predictions(source)[rows])

    def load_knobs(self, plan: KnobPlan) -> LoadedKnobs:
        """Set the knobs up on every split, once for each verb, and note if the model fits badly.

        If the verb's search has the same knobs, its plan replaces `plan`, so that both share a
        set-up.
        """
        if self.search_plan and self.search_plan.knobs is plan.knobs:
            plan = self.search_plan

        def load() -> LoadedKnobs:
            loaded = plan.load(self.data())
            _note_misfit(self.data(), loaded.rows)
            return loaded

        return self.verb_memo.get(plan, load)

    def load_retrainer(self, retrainer: Retrainer, data: Data, count: int) -> dict[str, Rows]:
        """Get the retrainer ready for `count` refits, and return the model's results by split."""

        def load() -> dict[str, Rows]:
            # The compiled trainer runs the model as it loads, so it is given the results only where
            # a network's search computes them anyway. A `Refitting` gets the shared ones.
            is_known = self._searches_a_network or isinstance(retrainer, Refitting)
            rows = retrainer.load(self.reference_rows(data) if is_known else None, count)
            _note_misfit(data, rows)
            return rows

        return self.verb_memo.get(retrainer, load)

    def reference_rows(self, data: Data) -> dict[str, Rows]:
        """Return the model's results on each split of `data`, from its one pass over those rows."""

        def score(name: str) -> Rows:
            split = data.splits[name]
            # A split that was drawn from one of the user's takes its rows of those predictions.
            source, rows = split.origin or (name, slice(None))
            decisions = self._own_decisions(source)
            predicted = Predicted(
                self._predictions(source)[rows], None if decisions is None else decisions[rows]
            )
            return scored_rows(data.task, split, name, predicted)

        def score_all() -> dict[str, Rows]:
            rows = {name: score(name) for name in data.splits}
            _note_misfit(data, rows)
            return rows

        return self.verb_memo.get(data, score_all)

    def admission(
        self, data: Data, rows: Mapping[str, Rows], epsilon: float | str, guards: Any
    ) -> Admission:
        """Return the rule that the model's results, `rows`, set under this ε and these guards."""
        key = "rule", id(rows), epsilon, repr(guards)
        return self.verb_memo.get(key, lambda: Admission.of(data, rows, epsilon, guards))

    @property
    def _searches_a_network(self) -> bool:
        return bool(self.search_plan and isinstance(self.search_plan.knobs, SitedKnobs))

    def _predictions(self, user_split: str) -> np.ndarray:
        """Return the model's predictions on one of the user's splits, without running it twice."""
        split = self.user_data.splits[user_split]
        if user_split in self.user_data.predictions:
            return self.user_data.predictions[user_split]
        if not (self.search_plan and self._searches_a_network):
            key = "predictions", user_split
            return self.memo.get(key, lambda: self.model.predict(split.inputs))
        # A network's knobs have run it already, as they were set up. Their validation rows may have
        # been drawn from the user's training split, so each part is put back in its place.
        predictions = np.empty((len(split), *self.user_data.task.shape), np.float32)
        for name, loaded in self.load_knobs(self.search_plan).rows.items():
            source, rows = self.data().splits[name].origin or (name, slice(None))
            if source == user_split:
                predictions[rows] = loaded.reference
        return predictions

    def _own_decisions(self, user_split: str) -> np.ndarray | None:
        inputs = self.user_data.splits[user_split].inputs
        return self.memo.get(("decisions", user_split), lambda: self.model.own_decisions(inputs))


def _note_misfit(data: Data, rows: Mapping[str, Rows]) -> None:
    loss = diagnostic_loss(data.task, rows["train"], rows["val"])
    note_misfit(data.task, data, "val", rows["val"].reference, loss=loss)
