"""The search proposes models on train, admits them on validation and measures them on test."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from diverse_tf.data.files.spill import check_size
from diverse_tf.models.files import Loading
from diverse_tf.models.knobs import Knobs
from diverse_tf.models.model_set import ModelSet
from diverse_tf.models.variations import Variations
from diverse_tf.retraining.as_members import with_retrainings
from diverse_tf.runs.folder import read_run
from diverse_tf.runs.run import EXACT, FORECAST, all_decisions
from diverse_tf.runs.summary import OF_A_FORECAST
from diverse_tf.search.checkpoint import Checkpoint
from diverse_tf.search.loaded import KnobPlan
from diverse_tf.search.running import run_search
from diverse_tf.search.settings import Settings
from diverse_tf.sets.admission import Admission, Candidates
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import Rule, admitted
from diverse_tf.steps.context import Context
from diverse_tf.steps.forecast import Forecast
from diverse_tf.steps.measured import (
    MeasuredSet,
    SetStep,
    first_few,
    provenance_around,
    validation_copy,
)
from diverse_tf.steps.progress import progress_bar
from diverse_tf.steps.step import Work
from diverse_tf.tasks import Classification

SEARCH = "search"

_STORED_TRAIN_ROWS = 10_000


class Proposed(NamedTuple):
    """Holds all that a search has tried, as scored `candidates` and as `models`.

    `facts` go into the summary. `earlier_seconds` were spent by an interrupted call.
    """

    candidates: Candidates
    models: ModelSet
    facts: dict[str, Any]
    earlier_seconds: float = 0.0


class SearchStep(SetStep):
    """Finds the models that are as good as the user's. A forecast's refits are candidates too."""

    name = SEARCH
    decides_the_verdict = True
    uses: Sequence[str] = (FORECAST,)

    def __init__(self, context: Context) -> None:
        super().__init__(context.data())
        self.context = context

    @abstractmethod
    def _admission(self) -> Admission:
        """Return the model's results and the rule, running the model if that is not done yet."""

    @abstractmethod
    def _propose(self, work: Work) -> Proposed:
        """Make the candidates, and score them on the validation rows."""

    @abstractmethod
    def _why_empty(self, members: RashomonSet, rule: Rule) -> str:
        """Return the message for a set without members."""

    @property
    def loading(self) -> Loading:
        return self.context.model.loading

    def check(self) -> None:
        self._admission().check_validation_rows()

    def run(self, work: Work) -> MeasuredSet:
        """Search, admit the candidates that meet the rule, and measure that set on the test rows.

        If a forecast has run, those of its refits that meet the rule join the set after the
        search's members, and its churn figures join the summary.
        """
        candidates, tried, facts, earlier_seconds = self._propose(work)
        admission = candidates.admission
        chosen = np.flatnonzero(admitted(admission.rule, candidates.table))
        with progress_bar("Predicting test rows", len(chosen), work.progress) as advance:
            members = candidates.set_on("test", admission.rule, work.folder, advance)
        val_decisions = candidates.val_decisions(chosen)
        models = tried.take(chosen.tolist())
        to_rank = first_few(models)
        forecast: Forecast | None = work.results.get(FORECAST)
        if forecast:
            on_val = forecast.on_validation()
            refits = forecast.run.rashomon_set
            metrics = admission.reference_metrics
            members = with_retrainings(members, refits, on_val, metrics, work.folder)
            if val_decisions is not None:
                # The first line of decisions is the user's model's.
                of_refits = all_decisions(on_val)[1 + members.retrainings]
                val_decisions = np.concatenate([val_decisions, of_refits])
            # Where the search had no candidates, the admitted refits are the models to rank across.
            if not len(tried) and len(forecast.models()):
                to_rank = first_few(forecast.models().take(members.retrainings.tolist()))
            facts |= {name: forecast.run.summary[name] for name in OF_A_FORECAST}
        facts |= admission.facts() | {"holding_on_test": admission.holding_on_test(members)}
        if not len(members):
            facts["message"] = self._why_empty(members, admission.rule)
        rows = {
            "validation": validation_copy(self.data),
            "train_sample": self.data.splits["train"].stored_copy(_STORED_TRAIN_ROWS),
        }
        run = self._run_of(
            work,
            members,
            facts,
            {name: split for name, split in rows.items() if split is not None},
            member_arrays=models.arrays(),
            val_decisions=val_decisions,
            steps={FORECAST: forecast.run} if forecast else {},
        )
        return MeasuredSet.of(run, models, to_rank=to_rank, earlier_seconds=earlier_seconds)


class KnobSearch(SearchStep):
    """Searches the model's knobs, and goes on from the checkpoint of an interrupted call."""

    def __init__(self, context: Context, plan: KnobPlan, settings: Settings) -> None:
        super().__init__(context)
        self.plan = plan
        self.settings = settings

    def load(self, folder: Path) -> MeasuredSet:
        """Read a finished run, and rebuild its members from their stored settings of the knobs."""
        run = read_run(folder)
        members = run.rashomon_set.candidates.iloc[run.rashomon_set.members]
        models = Variations.restored(
            self.context.model, self.plan.knobs, run.member_arrays, members, self.settings.compile
        )
        return MeasuredSet.of(run, models)

    def _set_provenance(self) -> dict[str, Any]:
        settings = self.settings
        check_size(settings.search.candidates, len(self.data.splits["test"]), self.data.task.width)
        recorded = settings.recorded()
        return provenance_around(self.context, self.data, self.plan.knobs, recorded, settings.sites)

    def _former_settings(self) -> Mapping[str, Any]:
        return {**self.settings.defaults(), "task": Classification.kind}

    def _admission(self) -> Admission:
        rows = self.context.load_knobs(self.plan).rows
        return self.context.admission(self.data, rows, self.settings.epsilon, self.settings.guards)

    def _propose(self, work: Work) -> Proposed:
        """Run the search, from the folder's checkpoint if there is one, and return all it tried."""
        settings = self.settings
        loaded = self.context.load_knobs(self.plan)
        admission = self._admission()
        resumed = Checkpoint.read(work.folder)
        with progress_bar("Searching", settings.search.candidates, work.progress) as advance:
            finished = run_search(settings.search, loaded, admission, advance, work.folder, resumed)
        facts = {
            "source": "search",
            "method": settings.method,
            **finished.search.facts(),
            "compiler": finished.checkpoint.compiler,
            **loaded.knobs.facts(),
            "search_seconds": finished.checkpoint.seconds,
        }
        models = Variations(
            self.context.model,
            self.plan.knobs,
            finished.vectors,
            settings.compile,
            finished.are_latent,
        )
        # The caveat advises guards, which the exact set cannot take.
        candidates = finished.candidates(admission, notes_guards=settings.method != EXACT)
        return Proposed(candidates, models, facts, resumed.seconds if resumed else 0.0)

    def _why_empty(self, members: RashomonSet, rule: Rule) -> str:
        """Return advice for an empty set: about the guards if some loss was low enough to admit."""
        table = members.candidates
        if rule.admits(table["val_loss"]).any():
            return self.settings.search.if_guards_fail
        return self.settings.search.advice(table["val_loss_increase"].min(), rule)


def knob_plan(knobs: Knobs, settings: Settings, folder: Path | None) -> KnobPlan:
    """Return how a search sets up its knobs. One that resumes in `folder` keeps its compiler."""
    search = settings.search
    resumed = Checkpoint.read(folder)
    return KnobPlan(
        knobs,
        search.candidates,
        resumed.compiler if resumed else settings.compile,
        settings.search_rows,
        settings.precision,
        search.seed,
        search.scores_on_train,
    )
