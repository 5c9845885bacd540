"""A model without knobs cannot be searched, so its refits on nearly all the rows are the set."""

import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from diverse_tf.data.files.spill import check_size
from diverse_tf.errors import DiverseError, NoKnobsError
from diverse_tf.models.model_set import ModelSet
from diverse_tf.models.refits import REFITTED, Refits, stored_refits
from diverse_tf.models.retrainer import Refit, Training
from diverse_tf.retraining.budget import usual_count
from diverse_tf.retraining.candidates import refit_candidates
from diverse_tf.retraining.store import RefitStore
from diverse_tf.runs.folder import read_run
from diverse_tf.runs.run import FORECAST
from diverse_tf.sets.admission import Admission, Candidates
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.sets.rules import Rule
from diverse_tf.steps.context import Context
from diverse_tf.steps.measured import MeasuredSet, provenance_around
from diverse_tf.steps.progress import progress_bar, tell_refit_time
from diverse_tf.steps.search import Proposed, SearchStep
from diverse_tf.steps.step import Work

REFITS = "refits"

# This leaves out a twentieth of the rows. Without more, refits are often worse than the model.
_NEW_ROWS = 1 / 38


class NearRefits:
    """Refits the model, each time with a new seed and nearly all the rows.

    With `refit` it makes none: the user's own training is run only for the forecast, whose refits
    join the candidates.

    Attributes:
        store: holds them for all the verbs of a `Study`, so that each is made once.
    """

    def __init__(self, context: Context, options: Mapping[str, Any], cause: NoKnobsError) -> None:
        """`options` hold those of a forecast and `guards`. `cause` says why there are no knobs."""
        self.context = context
        usual = 0 if options["refit"] else usual_count(context.data().splits["train"], False)
        self.count = int(options.get("candidates") or options["retrainings"] or usual)
        self.epsilon = options["epsilon"]
        # Strict guards add only a test by the model's own scores, which is no judge of a refit.
        self.guards = "auto" if options["guards"] == "strict" else options["guards"]
        self.training = Training(options["seed"], new_rows=_NEW_ROWS)

        def new_store() -> RefitStore:
            try:
                return RefitStore(context.model.retrainer(context.data(), options))
            except DiverseError as error:
                raise DiverseError(f"{cause} {error}") from error

        self.store = None if options["refit"] else context.memo.get(self.training, new_store)

    def described(self) -> dict[str, Any]:
        """Return the JSON that a run records of such a set."""
        return {REFITTED: True}

    def admission(self) -> Admission:
        """Return the model's results, and the rule that they set."""
        data = self.context.data()
        rows = self.context.reference_rows(data)
        return self.context.admission(data, rows, self.epsilon, self.guards)

    def candidates(
        self, progress: bool | None, notes_guards: bool, tells_time: bool = True
    ) -> tuple[Candidates, ModelSet]:
        """Train the refits, and return them scored on the validation rows and as models.

        With the user's `refit` there is no store, and both are empty. With `notes_guards`, a caveat
        says how many members would fail guards that are not applied.
        """
        admission = self.admission()
        if self.store is None:
            return Candidates.none(admission, notes_guards), self.models([])
        retrainer = self.store.retrainer
        self.context.load_retrainer(retrainer, admission.data, self.count)
        with progress_bar("Refitting", self.count, progress) as advance:
            if tells_time:  # from a first one, which is trained alone. The store then reuses it.
                [first] = self.store.refits([0], self.training)
                tell_refit_time(first.seconds, self.count, "candidates", progress)
            refits = self.store.refits(range(self.count), self.training, advance)
        lines = [{"generation": refit.number, **refit.details} for refit in refits]
        candidates = refit_candidates(retrainer, refits, lines, admission, notes_guards)
        return candidates, self.models(refits)

    def models(self, refits: list[Refit]) -> ModelSet:
        """Return the refits as a set of models."""
        if self.store:
            return self.store.retrainer.models(refits)
        model = self.context.model
        data = self.context.data()
        return Refits(model, data.annotations, data.splits["val"].inputs, model.loading)


class RefitSearch(SearchStep):
    """Admits the `NearRefits` that are as good as the model."""

    def __init__(self, context: Context, options: Mapping[str, Any], cause: NoKnobsError) -> None:
        self.refits = NearRefits(context, options, cause)
        self.options = options
        super().__init__(context)

    def load(self, folder: Path) -> MeasuredSet:
        run = read_run(folder)
        stored = stored_refits(run.member_arrays, folder.resolve())
        refits = [replace(refit, training=self.refits.training) for refit in stored]
        return MeasuredSet.of(run, self.refits.models(refits))

    def _set_provenance(self) -> dict[str, Any]:
        refits = self.refits
        check_size(refits.count, len(self.data.splits["test"]), self.data.task.width)
        settings = {"method": REFITS, "candidates": refits.count, "guards": refits.guards}
        settings |= {name: self.options[name] for name in ("epsilon", "compile", "seed")}
        return provenance_around(self.context, self.data, refits, settings)

    def expected_fits(self) -> float:
        return self.refits.count

    def _admission(self) -> Admission:
        return self.refits.admission()

    def _propose(self, work: Work) -> Proposed:
        began = time.perf_counter()
        is_announced = FORECAST in work.results
        candidates, models = self.refits.candidates(work.progress, True, not is_announced)
        facts: dict[str, Any] = {"source": REFITS, "method": REFITS, "compiler": "none"}
        return Proposed(candidates, models, facts | {"search_seconds": time.perf_counter() - began})

    def _why_empty(self, members: RashomonSet, rule: Rule) -> str:
        option = "candidates" if self.refits.store else "retrainings"
        return (
            "The set is empty: no refit meets the rule. Raise --epsilon (epsilon=), loosen "
            f"--guards (guards=), or try more refits with --{option} ({option}=)."
        )
