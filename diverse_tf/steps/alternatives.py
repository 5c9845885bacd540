"""Look for a model that is as good overall as the user's, and better in one respect."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

from diverse_tf.data.files.atomic import writing
from diverse_tf.errors import DiverseError, UnsavableError, noted, noting, warn
from diverse_tf.improving.goal_rows import Goal
from diverse_tf.improving.goals import OF_THE_PREVIOUS, STABILITY
from diverse_tf.improving.record import Record, record_of
from diverse_tf.models.files import Loading
from diverse_tf.models.model import Model
from diverse_tf.models.registry import adapter_for, adapter_named
from diverse_tf.models.retrainer import RECIPE_OPTIONS
from diverse_tf.retraining.digests import digest_of_each, digests
from diverse_tf.runs.record import RecordClaim, read_record, write_record
from diverse_tf.runs.run import FORECAST
from diverse_tf.runs.stored_models import stored_model
from diverse_tf.steps.context import Context
from diverse_tf.steps.goal_limits import limit_for
from diverse_tf.steps.measured import versions
from diverse_tf.steps.step import ResultStep, Work
from diverse_tf.steps.strategies.choice import strategy_for
from diverse_tf.steps.strategies.strategy import PlanForecast

_RECORDED_OPTIONS = (
    *("goal", "strengths", "seed", "epsilon", "guards", "compile"),
    *("retrainings", "resample", "size", "at_most"),
)


@dataclass(frozen=True, eq=False)
class BetterModel:
    """Holds the record of a search for a better model. An `Improvement` is the user's view of one.

    `candidate` returns a model that is handed over, by its row of the record's `trade_off`, after
    opening its file if need be.
    """

    record: Record
    candidate: Callable[[int], Any]

    earlier_seconds = 0.0  # it has nothing to resume from but its refits

    @property
    def summary(self) -> dict[str, Any]:
        """The record's summary."""
        return self.record.summary

    def model(self) -> Any:
        """Return the chosen model, or None if there is none."""
        chosen = self.record.chosen
        return None if chosen is None else self.candidate(chosen)

    @classmethod
    def stored(cls, folder: Path, record: Record, loading: Loading) -> Self:
        """Return the result whose `record` was read from `folder`.

        A model's file is opened, with the options `loading`, only when it is first asked for.
        """
        folder = folder.resolve()

        @cache
        def candidate(number: int) -> Any:
            if not (name := record.model_files.get(number)):
                raise DiverseError(
                    "This model would have been a pickle. Improve again, without out=."
                )
            sha256 = record.provenance.get("file_sha256", {}).get(name)
            adapter = _adapter_of(record, number)
            return stored_model(adapter, folder / name, loading, "improve again", sha256)

        return cls(record, candidate)


class AlternativesStep(ResultStep[BetterModel]):
    """Makes candidates for one goal, chooses among them on val, and reports them on test."""

    def __init__(
        self,
        context: Context,
        options: Mapping[str, Any],
        plan_forecast: PlanForecast,
        review: Mapping[str, Any] | None = None,
    ) -> None:
        """Set the goal up on the data, and choose the strategy that will make the candidates.

        `plan_forecast` returns the step that retrains the model, and is called only by a strategy
        that wants refits. Caveats are kept in `caveats`, for the result. As a part of a review, it
        gets that review's options too, and goes by its limits.
        """
        self.name = options["goal"]
        self.context = context
        self.options = options
        with noting():
            data = context.data()
            data.note_shared_rows()
            goal = Goal.of(
                self.name, options["previous"], context.parts, data, context.groups(), context.seed
            )
            limit = limit_for(self.name, data, options["at_most"], review or {})
            # A goal that nobody asked for, and that no limit calls for, gets a short search.
            is_brief = review is not None and review["goals"] is None and limit is None
            self.goal = replace(goal, limit=limit, is_brief=is_brief)
            self.strategy = strategy_for(self.goal, context, options, plan_forecast)
            self.caveats = noted()
        if self.strategy.forecast:
            self.uses = (FORECAST,)

    def provenance(self) -> dict[str, Any]:
        """Return the settings and hashes by which a folder is recognised as this same search."""
        options = self.options
        model = self.context.model
        data = self.context.data()
        of_the_model = self.context.model_provenance(self.strategy.source, data)
        settings = {name: options[name] for name in _RECORDED_OPTIONS}
        settings["distil"] = options["distil"] or None
        forecast = self.strategy.forecast
        settings["new_rows"] = forecast and forecast.row_settings["new_rows"]
        settings["favourable"] = data.annotations.favourable
        # These goals build their candidates by training, so its settings count too.
        if self.name == STABILITY and forecast:
            settings |= forecast.retrainer.recipe()
        elif self.name in OF_THE_PREVIOUS:
            settings |= {name: options[name] for name in RECIPE_OPTIONS if name != "start_from"}
        hashes = {
            "model": of_the_model["sha256"]["model"],
            **data.sha256,
            "groups_and_previous": self.goal.sha256(),
        }
        if options["refit"] is not None:
            hashes["refit"] = digests(refit=options["refit"])["refit"]
        if self.name == STABILITY:
            hashes["alternatives"] = digest_of_each(options["alternatives"])
        return {
            "settings": settings | of_the_model["settings"],
            "sha256": hashes,
            "members": {"kind": model.kind, "suffix": model.files.suffix_of(model.wrapped)},
            "versions": versions() | of_the_model["versions"],
            "devices": of_the_model["devices"],
        }

    def claim(self, folder: Path, provenance: Mapping[str, Any]) -> RecordClaim:
        return RecordClaim(folder, provenance)

    def check(self) -> None:
        if not self.context.data().is_cross_validated:
            self.strategy.admission().check_validation_rows()

    def expected_fits(self) -> float:
        return self.strategy.expected_fits()

    def run(self, work: Work) -> BetterModel:
        """Make the candidates, record how they compare, and export the chosen one, if any."""
        options = self.options
        alternatives = self.strategy.alternatives(work)
        provenance = dict(work.provenance)
        record = record_of(alternatives, self.goal, options["at_most"], options["seed"], provenance)
        export = cache(alternatives.export)
        models = {number: export(number) for number in _handed_over(record)}
        _name_files(record, models)
        return BetterModel(record, models.__getitem__)

    @classmethod
    def save(cls, value: BetterModel, folder: Path) -> None:
        """Write the record and the model. An unsavable model is left out, with a warning."""
        try:
            _write(folder, value)
        except UnsavableError as error:
            warn(f"{error} Only the record is saved, so keep the result's `model` yourself.")
            # An empty suffix marks a record that has no model file.
            value.record.provenance["members"]["suffix"] = ""
            for other in value.record.others.values():
                other["file"] = ""
            _write(folder, value)

    def load(self, folder: Path) -> BetterModel:
        return BetterModel.stored(folder, read_record(folder), self.context.model.loading)


def _handed_over(record: Record) -> list[int]:
    """Return the rows of `trade_off` whose models the user gets."""
    chosen = [] if record.chosen is None else [record.chosen]
    return [*chosen, *(other["candidate"] for other in record.others.values())]


def _name_files(record: Record, models: Mapping[int, Any]) -> None:
    """Write the kind and the file of each of these models into the record.

    They may be of another kind than the user's. A model with several roles has one file.
    """
    files = {}
    if record.chosen is not None:
        model = models[record.chosen]
        adapter = adapter_for(model)
        suffix = adapter.files.suffix_of(model)
        record.provenance["members"] = {"kind": adapter.kind, "suffix": suffix}
        files[record.chosen] = record.model_file
    for role, other in record.others.items():
        model = models[other["candidate"]]
        adapter = adapter_for(model)
        suffix = adapter.files.suffix_of(model)
        other["kind"] = adapter.kind
        other["file"] = files.setdefault(other["candidate"], suffix and role + suffix)


def _adapter_of(record: Record, candidate: int) -> type[Model]:
    kinds = {other["candidate"]: other["kind"] for other in record.others.values()}
    return adapter_named(kinds.get(candidate, record.provenance["members"]["kind"]))


def _write(folder: Path, result: BetterModel) -> None:
    """Write the record, and the file of each model that has one.

    A model is saved under a temporary name, which gives the record its hash. It gets its real
    name only after the record is written, since the record marks the folder's files as its own.
    """
    record = result.record
    with ExitStack() as unfinished:
        hashes = {}
        for candidate, name in record.model_files.items():
            path = unfinished.enter_context(writing(folder / name))
            _adapter_of(record, candidate).files.save(result.candidate(candidate), path)
            hashes[name] = hashlib.sha256(path.read_bytes()).hexdigest()
        record.provenance["file_sha256"] = hashes
        write_record(folder, record)
