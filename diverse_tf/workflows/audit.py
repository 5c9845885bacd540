"""`audit` searches around a model on train, admits on validation and measures on test."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from diverse_tf.data.files.spill import check_size
from diverse_tf.data.prepared import Data
from diverse_tf.errors import NoKnobsError
from diverse_tf.models.members import Members
from diverse_tf.models.model import Model
from diverse_tf.models.refits import Refits
from diverse_tf.models.variants import Variants
from diverse_tf.models.varied import VariedMembers
from diverse_tf.ranking.members import Features
from diverse_tf.runs.run import Run
from diverse_tf.search.checkpoint import Checkpoint
from diverse_tf.search.settings import Settings
from diverse_tf.search.trial import Trial
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import AnyRule, admitted
from diverse_tf.tasks import Classification
from diverse_tf.workflows.measure import Found, Source, measure
from diverse_tf.workflows.progress import progress_bar
from diverse_tf.workflows.results.audit import Audit
from diverse_tf.workflows.results.stored import varied_members
from diverse_tf.workflows.subject import Subject

_STORED_TRAIN_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class Searched(Source):
    """This source finds its members by searching among the variants of one model."""

    data: Data
    features: Features | None
    model: Model
    variants: Variants
    settings: Settings

    doing: ClassVar[str] = "Searching"
    keeps_rows_for_flips: ClassVar[bool] = True
    admits: ClassVar[bool] = True  # whether the validation rows decide membership

    def provenance(self) -> dict[str, Any]:
        model = self.model
        test = self.data.splits["test"]
        check_size(self.settings.search.candidates, len(test), model.task.width)
        model_provenance = model.provenance(self.variants, self.data.splits["val"].inputs)
        return model_provenance | {
            "settings": self._recorded() | model_provenance["settings"],
            "versions": model_provenance["versions"] | {"cma": version("cma")},
            "task": model.task.kind,
            "asked": {"sites": self.settings.sites},
            "members": {"kind": model.kind, "suffix": model.suffix_of(model.given)},
        }

    def _recorded(self) -> dict[str, Any]:
        """Return the settings that run.json records."""
        return self.settings.recorded()

    def defaults(self) -> Mapping[str, Any]:
        return {**self.settings.defaults(), "task": Classification.kind}

    def begin(self, folder: Path | None, progress: bool | None) -> Callable[[], Found]:
        resumed = Checkpoint.read(folder)
        trial = Trial.load(self.variants, self.data, self.settings, resumed)
        if self.admits:
            trial.check_validation_rows()
        return partial(self._find, trial, resumed.seconds if resumed else 0.0, folder, progress)

    def members(self, run: Run, folder: Path) -> Members:
        if isinstance(self.variants, Refits):
            self.variants.restore(folder.resolve(), run.member_arrays)
        return varied_members(
            self.model, self.variants, run.rashomon_set, run.member_arrays, self.settings.compile
        )

    def _tried(self, trial: Trial, folder: Path | None, progress: bool | None) -> Checkpoint:
        """Run the search, and return the checkpoint that holds all its candidates."""
        with progress_bar(self.doing, trial.settings.search.candidates, progress) as advance:
            return trial.search(folder, advance)

    def _judged(self, trial: Trial, checkpoint: Checkpoint) -> tuple[pd.DataFrame, AnyRule]:
        """Return the table of candidates, and the rule that admits members from it."""
        return trial.candidates(checkpoint), trial.rule

    def _facts(
        self, trial: Trial, checkpoint: Checkpoint, rashomon_set: RashomonSet
    ) -> dict[str, Any]:
        """Return this source's part of the summary."""
        return trial.facts(checkpoint, rashomon_set)

    def _find(
        self, trial: Trial, earlier_seconds: float, folder: Path | None, progress: bool | None
    ) -> Found:
        """Search, admit the members, and predict the test rows with them."""
        checkpoint = self._tried(trial, folder, progress)
        table, rule = self._judged(trial, checkpoint)
        member_indices = np.flatnonzero(admitted(rule, table))
        with progress_bar("Predicting test rows", len(member_indices), progress) as advance:
            rashomon_set = trial.admit(checkpoint, table, rule, folder, advance)
        are_latent = "modulation" not in checkpoint.columns
        vectors = checkpoint.columns["z" if are_latent else "modulation"][member_indices]
        members = VariedMembers(
            self.model, self.variants, vectors, self.settings.compile, are_latent
        )
        train, val = self.data.splits["train"], self.data.splits["val"]
        # A copy, so that later edits to the user's arrays do not reach it.
        rows: dict[str, Any] = {"validation": val.take(np.arange(len(val)))}
        if self.keeps_rows_for_flips:
            rows["train_sample"] = train.stored_copy(_STORED_TRAIN_ROWS)
        has_groups = bool(self.data.annotations.val_groups) and self.model.task.decides
        return Found(
            rashomon_set,
            members,
            self._facts(trial, checkpoint, rashomon_set),
            replace(members, compiler=checkpoint.compiler).losses_on,
            earlier_seconds,
            rows,
            val_decisions=trial.val_decisions(checkpoint, member_indices) if has_groups else None,
            ranked=len(member_indices[: self.variants.most_ranked]),
        )


def searched(subject: Subject, options: Mapping[str, Any], began: float) -> Audit:
    """Run `audit`: search the model's knobs, or its refits if it has no knobs."""
    latent_dim = options["latent_dim"] or subject.model.latent_dim
    settings = Settings.of({**options, "latent_dim": latent_dim})
    data = subject.data()
    try:
        variants: Variants = subject.knobs(options["sites"], options["seed"], latent_dim)
    except NoKnobsError:
        variants, settings = subject.refits(options)
    source = Searched(data, subject.features(options), subject.model, variants, settings)
    return measure(source, options["out"], options["progress"], began)
