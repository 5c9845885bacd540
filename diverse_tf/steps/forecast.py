"""The forecast retrains the model, and measures which decisions that changes."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from diverse_tf.data.files.spill import check_size
from diverse_tf.data.prepared import Data
from diverse_tf.errors import PASS_REFIT, DiverseError, caveat, listing, noted, noting
from diverse_tf.models.refitting import Refitting
from diverse_tf.models.retrainer import (
    RECIPE_OPTIONS,
    Refit,
    Retrainer,
    Training,
    UnusableRefitsError,
)
from diverse_tf.models.rows import Predicted, Rows
from diverse_tf.retraining.budget import MOST_UNASKED, Allowance, Budget, usual_count
from diverse_tf.retraining.candidates import refit_candidates
from diverse_tf.retraining.churn import churn_facts
from diverse_tf.retraining.own_training import OwnTraining
from diverse_tf.retraining.recipe_check import Checked, RecipeCheck
from diverse_tf.retraining.store import RefitStore, discard_refits
from diverse_tf.runs.folder import read_run
from diverse_tf.runs.run import FORECAST, Run
from diverse_tf.sets.admission import Admission, Candidates, on_other_rows
from diverse_tf.sets.guards import PASSES_GUARDS
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import Everyone
from diverse_tf.steps.context import Context
from diverse_tf.steps.measured import (
    MeasuredSet,
    SetStep,
    first_few,
    provenance_around,
    validation_copy,
)
from diverse_tf.steps.progress import pace_keeper, progress_bar, tell_refit_time
from diverse_tf.steps.step import Work

_WORKER_OPTIONS = ("jobs", "scheduler")


@dataclass(frozen=True, eq=False)
class Forecast(MeasuredSet):
    """Adds what later steps take: the refits, and their set on the validation rows."""

    refits: Sequence[Refit] = ()
    on_validation: Any = None  # a function, since few steps need that set


class ForecastStep(SetStep):
    """Makes refits of the model, checks that they are like it, and measures their churn.

    `on_pace`, if it is set, gets the seconds that a refit takes. The step then tells no time.
    """

    name = FORECAST
    decides_the_verdict = True
    recipe_tolerance = RecipeCheck.tolerance
    mismatch_hint = ""
    fits_per_refit = 1
    on_pace: Callable[[float], None] | None = None

    def __init__(
        self,
        context: Context,
        options: Mapping[str, Any],
        folder: Path | None,
        allow: Callable[[Allowance], Allowance] = lambda usual: usual,
    ) -> None:
        """Check the options of `forecast`, and choose the trainer and the number of refits.

        `folder` is where the step will run. `allow` may change the usual limits on the refits.
        """
        check_recipe(options)
        self.context = context
        self.options = options
        with noting():
            # Rows that are drawn for validation stay in train too, unless early stopping watches
            # them.
            data = context.data(options["patience"] is None or bool(options["validation_split"]))
            self.retrainer = _retrainer_for(context, data, options, folder)
            # The recipe check may need to fit as the user did, with the library's own threads.
            self.runs_alone = isinstance(self.retrainer, Refitting)
            self.data = data
            self.allowance = allow(Allowance(self.retrainer.default_seconds, MOST_UNASKED))
            retrainings = options["retrainings"] or self._usual_count()
            self.is_timed = not retrainings  # then the first refit's time sets their number
            self.budget = budget = Budget.of(retrainings or self.allowance.most_runs)
            self.training = Training(
                options["seed"],
                bool(options["resample"]),
                _new_rows(self.retrainer, options),
                budget.share,
                budget.continued,
            )
            self.retrainer.check_training(self.training, budget.runs)
            super().__init__(data)
            self.caveats = noted()

    @property
    def row_settings(self) -> dict[str, Any]:
        """Which retraining is meant, as a run records it."""
        return {"resample": self.training.resample, "new_rows": self.training.new_rows or None}

    @property
    def fitter(self) -> Retrainer:
        """The retrainer that fits the refits, without anything around it that only judges them."""
        return self.retrainer

    def rows(self) -> dict[str, Rows]:
        """Get the retrainer ready, and return the model's results on each split."""
        return self.context.load_retrainer(self.retrainer, self.data, self.budget.runs)

    def check(self) -> None:
        self.budget.note_shortening()
        self.rows()

    def expected_fits(self) -> float:
        return self.budget.runs * self.budget.share * self.fits_per_refit

    def run(self, work: Work) -> Forecast:
        """Train and check the refits, predict the test rows with them, and summarise their churn.

        Refits are kept in the folder so that an interrupted call can resume. If the training proves
        unusable, they are deleted.
        """
        began = time.perf_counter()
        after_a_refit = pace_keeper(self.on_pace or partial(self._tell_the_time, work.progress))
        store = RefitStore(self.fitter, work.folder, after_a_refit)
        try:
            refits, differences = self._checked_refits(store, work.progress)
        except UnusableRefitsError:
            if work.folder:
                discard_refits(work.folder)
            raise
        admission = self.context.admission(self.data, self.rows(), self.options["epsilon"], None)
        candidates = self._candidates(refits, admission)
        seconds = store.earlier_seconds + time.perf_counter() - began
        with progress_bar("Predicting test rows", len(refits), work.progress) as advance:
            members = candidates.set_on("test", Everyone(), work.folder, advance)
        facts = self._facts(members, admission, differences) | {"search_seconds": seconds}
        models = self.retrainer.models(refits)
        run = self._run_of(
            work,
            members,
            facts,
            {"validation": validation_copy(self.data)},
            member_arrays=models.arrays(),
            val_decisions=candidates.val_decisions(members.members),
        )
        return Forecast.of(
            run,
            models,
            to_rank=first_few(models),
            earlier_seconds=store.earlier_seconds,
            refits=refits,
            on_validation=partial(self._on_validation, members, refits),
        )

    def load(self, folder: Path) -> Forecast:
        run = read_run(folder)
        return self._stored(run, self.retrainer.restore(run.member_arrays, folder.resolve()))

    def _stored(self, run: Run, restored: Sequence[Refit]) -> Forecast:
        """Return a finished forecast, given its run and the refits that were read with it."""
        refits = [replace(refit, training=self.training) for refit in restored]
        on_validation = partial(self._on_validation, run.rashomon_set, refits)
        models = self.retrainer.models(refits)
        return Forecast.of(run, models, refits=refits, on_validation=on_validation)

    def _set_provenance(self) -> dict[str, Any]:
        """Return what identifies this forecast, or refuse one whose predictions are too large."""
        check_size(self.budget.runs, len(self.data.splits["test"]), self.data.task.width)
        settings = {
            "method": "retraining",
            **{name: self.options[name] for name in ("epsilon", "compile", "seed")},
            **asdict(self.budget),
            **self.row_settings,
            **self.retrainer.recipe(),
        }
        # A number that the clock sets may differ from call to call, so it identifies nothing.
        if self.is_timed:
            settings["runs"] = None
        return provenance_around(self.context, self.data, self.fitter, settings)

    def _former_settings(self) -> Mapping[str, Any]:
        return {"resample": False}

    def _usual_count(self) -> int | None:
        """Return the default number of refits, or None if the first has to be timed.

        If a refit's time can be estimated ahead, it refuses a training too slow to start unasked.
        """
        if (run_seconds := self.retrainer.run_seconds()) is not None:
            self.allowance.check(run_seconds)
            return self.allowance.runs(self.fits_per_refit * run_seconds)
        if self.allowance.goes_by_the_clock:
            return None
        usual = usual_count(self.data.splits["train"], self.retrainer.is_user_supplied)
        return min(usual, self.allowance.most_runs)

    def _tell_the_time(self, progress: bool | None, fit_seconds: float) -> None:
        if self.retrainer.run_seconds() is None:  # else it was known ahead
            seconds = self.fits_per_refit * fit_seconds
            count = self.allowance.runs(seconds) if self.is_timed else self.budget.runs
            tell_refit_time(seconds, count, "retrainings", progress)

    def _checked_refits(self, store: RefitStore, progress: bool | None) -> Checked:
        """Train the refits, and return them with the ways in which the model differs from them.

        Any difference means that the training does not reproduce the model. For the user's own
        `refit` function that is a caveat, and for a training of ours an `UnusableRefitsError`.
        """
        count = self.budget.runs
        if self.is_timed:
            with progress_bar("Timing a first retraining", 1, progress):
                [first] = store.refits([0], self.training)
            count = self.allowance.runs(self.fits_per_refit * first.seconds)
        bar = partial(progress_bar, "Retraining", shown=progress)
        rows = self.context.load_retrainer(self.fitter, self.data, self.budget.runs)
        check = RecipeCheck(store, self.data.task, rows, bar, self.recipe_tolerance)
        checked = check.checked_refits(count, self.training)
        if not (differences := "; ".join(checked.differences)):
            return checked
        if self.retrainer.is_user_supplied:
            caveat(
                "other_training",
                f"Your refit function did not reproduce your model: {differences}.",
            )
            return checked
        hint = self.mismatch_hint
        if self.budget.share < 1:
            hint = " Shortened runs may differ anyway: try --retrainings 8."
        raise UnusableRefitsError(
            "Retraining with these settings did not reproduce your model, so its churn is not "
            f"known: {differences}.{hint} {self.retrainer.mismatch_advice} {PASS_REFIT}"
        )

    def _candidates(self, refits: Sequence[Refit], admission: Admission) -> Candidates:
        """Return the refits with their scores. All count, and ε only marks those that fit well."""
        lines = [
            {
                Everyone.column: f"run {index}",
                **refit.details,
                "train_loss": refit.train_loss,
                "in_fit_order": bool(refit.training and refit.training.in_fit_order),
                "train_accuracy": refit.train_accuracy,
            }
            for index, refit in enumerate(refits)
        ]
        candidates = refit_candidates(self.retrainer, refits, lines, admission, notes_guards=False)
        table = candidates.table
        table["within_epsilon"] = admission.rule.admits(table["val_loss"])
        if PASSES_GUARDS in table:  # a refit must pass them to be offered as fairer
            table[PASSES_GUARDS] &= table["within_epsilon"]
        return candidates

    def _facts(
        self, members: RashomonSet, admission: Admission, differences: list[str]
    ) -> dict[str, Any]:
        """Return the forecast's part of the summary: its training, its sizes and its churn.

        `members` are the refits on the test rows. `differences` say in words how the user's model
        is unlike them; without any, it counts as one more refit in each row's chance of changing.
        """
        churn = churn_facts(members, counts_the_model=not differences)
        forecast = {
            **self.retrainer.facts(),
            **asdict(self.budget),
            "runs": len(members),
            "unlike": differences,
            **self.row_settings,
            "clustered_by": self.data.clustered_by if self.training.changes_rows else None,
            "within_epsilon": int(members.candidates["within_epsilon"].sum()),
            "in_fit_order": bool(members.candidates["in_fit_order"].all()),
            "calibration": churn.pop("calibration"),
            "bands": churn.pop("bands"),
        }
        source = {"source": "retraining", "method": "retraining", "epsilon": admission.rule.epsilon}
        return source | admission.facts() | {"forecast": forecast} | churn

    def _on_validation(self, members: RashomonSet, refits: Sequence[Refit]) -> RashomonSet:
        """Return the set `members` with its test predictions replaced by validation ones."""
        val = self.rows()["val"]
        of_refits = (
            Predicted(scored.predictions, scored.decisions)
            for scored in self.retrainer.evaluate("val", refits)
        )
        results = chain([Predicted(val.reference, val.decisions)], of_refits)
        return on_other_rows(members, results, val.labels)


def check_recipe(options: Mapping[str, Any]) -> None:
    """Refuse options that contradict each other, and `patience` without `epochs`."""
    passed = [name for name in RECIPE_OPTIONS if options[name] is not None]
    if options["refit"] is not None and passed:
        raise DiverseError(f"refit is the whole training, so leave out {listing(passed)}.")
    if options["resample"] and options["new_rows"] is not None:
        raise DiverseError("resample and new_rows are two kinds of retraining. Pass one of them.")
    if options["patience"] is not None and options["epochs"] is None:
        raise DiverseError("With patience, pass epochs too: the most that training may take.")


def _retrainer_for(
    context: Context, data: Data, options: Mapping[str, Any], folder: Path | None
) -> Retrainer:
    """Return the user's own training if there is one, or else that of the model's adapter."""
    if options["refit"] is not None:
        return OwnTraining(context.model, data, options, context.as_given(data), folder)
    retrainer = context.model.retrainer(data, options)
    if not isinstance(retrainer, Refitting) and any(options[name] for name in _WORKER_OPTIONS):
        raise DiverseError("jobs and scheduler are for refit. The compiled trainer needs neither.")
    return retrainer


def _new_rows(retrainer: Retrainer, options: Mapping[str, Any]) -> float:
    """Return the share of new rows that is meant. Passing `resample` at all rules out a default."""
    if options["new_rows"] is not None:
        return options["new_rows"]
    return retrainer.default_new_rows if options["resample"] is None else 0.0
