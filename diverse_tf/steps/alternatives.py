"""Look for a model that is as good overall as the user's, and better in one respect."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

from diverse_tf.data.files.atomic import writing
from diverse_tf.errors import DiverseError, UnsavableError, noted, noting, warn
from diverse_tf.improving.goal_rows import Goal
from diverse_tf.improving.goals import OF_THE_PREVIOUS, STABILITY
from diverse_tf.improving.record import Record, record_of
from diverse_tf.models.files import Loading
from diverse_tf.models.registry import adapter_for, adapter_named
from diverse_tf.models.retrainer import RECIPE_OPTIONS
from diverse_tf.retraining.digests import digests
from diverse_tf.runs.record import RecordClaim, read_record, write_record
from diverse_tf.runs.run import FORECAST
from diverse_tf.runs.stored_models import stored_model
from diverse_tf.steps.context import Context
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

    `model` returns the chosen model, after opening its file if need be, or None if there is none.
    """

    record: Record
    model: Callable[[], Any]

    earlier_seconds = 0.0  # it has nothing to resume from but its forecast

    @property
    def summary(self) -> dict[str, Any]:
        """The record's summary."""
        return self.record.summary

    @classmethod
    def stored(cls, folder: Path, record: Record, loading: Loading) -> Self:
        """Return the result whose `record` was read from `folder`.

        The model's file is opened, with the options `loading`, only when `model` is first called.
        """
        provenance = record.provenance
        path = folder.resolve() / record.model_file

        @cache
        def model() -> Any:
            if not record.summary["found"]:
                return None
            if not record.model_file:
                raise DiverseError(
                    "This model would have been a pickle. Improve again, without out=."
                )
            adapter = adapter_named(provenance["members"]["kind"])
            sha256 = provenance.get("file_sha256", {}).get(path.name)
            return stored_model(adapter, path, loading, "improve again", sha256)

        return cls(record, model)


class AlternativesStep(ResultStep[BetterModel]):
    """Makes candidates for one goal, chooses among them on val, and reports them on test."""

    def __init__(
        self, context: Context, options: Mapping[str, Any], plan_forecast: PlanForecast
    ) -> None:
        """Set the goal up on the data, and choose the strategy that will make the candidates.

        `plan_forecast` returns the step that retrains the model, and is called only by a strategy
        that wants refits. Caveats are kept in `caveats`, for the result.
        """
        self.name = options["goal"]
        self.context = context
        self.options = options
        with noting():
            data = context.data()
            data.note_shared_rows()
            self.goal = Goal.of(
                self.name, options["previous"], context.parts, data, context.groups(), context.seed
            )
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
        if not self.context.data().is_one_table:
            self.strategy.admission().check_validation_rows()

    def run(self, work: Work) -> BetterModel:
        """Make the candidates, record how they compare, and export the chosen one, if any."""
        options = self.options
        alternatives = self.strategy.alternatives(work)
        provenance = dict(work.provenance)
        record = record_of(alternatives, self.goal, options["at_most"], options["seed"], provenance)
        if record.chosen is None:
            return BetterModel(record, lambda: None)
        model = alternatives.export(record.chosen)
        adapter = adapter_for(model)
        # The record holds this same dict. The chosen model may be of another kind than the user's.
        provenance["members"] = {"kind": adapter.kind, "suffix": adapter.files.suffix_of(model)}
        return BetterModel(record, lambda: model)

    @classmethod
    def save(cls, value: BetterModel, folder: Path) -> None:
        """Write the record and the model. An unsavable model is left out, with a warning."""
        try:
            _write(folder, value)
        except UnsavableError as error:
            warn(f"{error} Only the record is saved, so keep the result's `model` yourself.")
            # An empty suffix marks a record that has no model file.
            value.record.provenance["members"]["suffix"] = ""
            _write(folder, value)

    def load(self, folder: Path) -> BetterModel:
        return BetterModel.stored(folder, read_record(folder), self.context.model.loading)


def _write(folder: Path, result: BetterModel) -> None:
    """Write the record, and the chosen model's file if it has one.

    The model is saved under a temporary name, which gives the record its hash. It gets its real
    name only after the record is written, since the record marks the folder's files as its own.
    """
    record = result.record
    has_file = record.summary["found"] and record.model_file
    with writing(folder / record.model_file) if has_file else nullcontext() as path:
        hashes = {}
        if path:
            adapter_named(record.provenance["members"]["kind"]).files.save(result.model(), path)
            hashes[record.model_file] = hashlib.sha256(path.read_bytes()).hexdigest()
        record.provenance["file_sha256"] = hashes
        write_record(folder, record)
