"""Race other ways to train the model, for the one that retraining changes least.

Every *entrant* is refitted on the very rows that the forecast's refits had, so its churn is paired
with that of the user's model. Only the validation rows decide which entrants go on.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from diverse_tf.errors import DiverseError, FileError
from diverse_tf.improving.alternatives import RACED, RULED_OUT, Alternatives
from diverse_tf.improving.builds import Rebuilt, paired_churn
from diverse_tf.models.retrainer import Refit, Retrainer, Training
from diverse_tf.models.rows import Advance, Predicted, Scored
from diverse_tf.retraining.store import RefitStore
from diverse_tf.sets.admission import Admission, Candidates, validation_columns
from diverse_tf.sets.rules import Everyone, admitted

LEAST_GAIN = 0.2  # of the churn. Less is not worth a new model.
ACCURACY_SLACK = 0.003

BEHIND = "stopped early, behind steadier ones"
LESS_ACCURATE = "less accurate than yours"
LITTLE_GAIN = "removes under a fifth of the churn"

_ROUNDS = (2, 4, 8)  # the refits that an entrant has after each round
_KEPT_SHARE = 1 / 3
_AMPLE_DECISIONS = 12_000  # refits times validation rows, after which no round is added
_ON_ALL_ROWS = 50_000  # the number of an entrant's fit on all the training rows


@dataclass(frozen=True, eq=False)
class Entrant:
    """Holds one way to train: its `retrainer`, and a `training` that names its recipe.

    Attributes:
        differs: says in words how it differs from the user's model.
        code: makes it from the user's model, if it is a change of settings.
        is_users: whether the user asked for it. Then it runs to the end, and must not fail.
    """

    retrainer: Retrainer
    training: Training
    differs: str
    code: str | None = None
    is_users: bool = False


@dataclass(eq=False)
class _Runner:
    """Holds what one entrant has done so far. `ruled_out` says why it cannot win, once it cannot."""

    entrant: Entrant
    store: RefitStore
    model: Refit
    refits: list[Refit] = field(default_factory=list)
    ruled_out: str | None = None


@dataclass(frozen=True, eq=False)
class Race:
    """Races `entrants` against the `refits` that the forecast's `retrainer` has made.

    With a `folder`, an interrupted race finds its fits there again.
    """

    entrants: Sequence[Entrant]
    retrainer: Retrainer
    refits: Sequence[Refit]
    admission: Admission
    folder: Path | None

    @property
    def most_fits(self) -> int:
        """The number of fits that the race takes if every entrant is as good as the user's model."""
        users = sum(entrant.is_users for entrant in self.entrants)
        ours = len(self.entrants) - users
        fits = len(self.entrants)
        for added in np.diff([0, *self._rounds]).tolist():
            fits += added * (users + ours)
            ours = math.ceil(_KEPT_SHARE * ours)
        return fits

    def run(self, advance: Advance) -> Alternatives | None:
        """Return the entrants as candidates, or None if none could be fitted.

        One whose fit on all the rows is not as good as the user's model gets only the first round.
        """
        runners = [*filter(None, (self._start(entrant, advance) for entrant in self.entrants))]
        if not runners:
            return None
        candidates = self._candidates(runners)
        is_admitted = admitted(self.admission.rule, candidates.table)
        running = runners
        for count in self._rounds:
            for runner in running:
                self._refit(runner, count, advance)
            for runner, is_as_good in zip(runners, is_admitted, strict=True):
                if runner in running and is_as_good:
                    runner.ruled_out = self._fault_of(runner)
            in_the_race = [runners[index] for index in np.flatnonzero(is_admitted)]
            if count != self._rounds[-1]:
                running = self._leaders([each for each in in_the_race if each in running])
        table = candidates.table.assign(
            **{RULED_OUT: [runner.ruled_out for runner in runners]},
            refits=[len(runner.refits) for runner in runners],
        )
        candidates = replace(candidates, table=table)
        return Alternatives(
            RACED,
            self.admission,
            table,
            on=lambda split: candidates.set_on(split, Everyone()),
            export=lambda index: _plain_model(runners[index]),
            rebuilt=lambda split: [self._rebuilt(runner, split) for runner in runners],
        )

    @property
    def _rounds(self) -> list[int]:
        """The refits after each round. Many validation rows settle the race in fewer."""
        enough = _AMPLE_DECISIONS / len(self.admission.data.splits["val"])
        rounds = [count for count in _ROUNDS if count <= len(self.refits)]
        return [count for count in rounds if count <= _ROUNDS[1] or count / 2 < enough]

    def _start(self, entrant: Entrant, advance: Advance) -> _Runner | None:
        """Fit an entrant on all the rows. Return None for settings that the library refuses."""
        store = RefitStore(entrant.retrainer, self.folder)
        training = entrant.training.on_the_same_rows()
        try:
            [model] = store.refits([_ON_ALL_ROWS], training, advance, saves_models=False)
        except FileError:
            raise
        except DiverseError as error:
            if entrant.is_users:
                raise type(error)(f"The alternative {entrant.differs} failed. {error}") from error
            return None
        return _Runner(entrant, store, model)

    def _refit(self, runner: _Runner, count: int, advance: Advance) -> None:
        """Bring a runner up to `count` refits, on the rows of the forecast's first ones."""
        numbers = [refit.number for refit in self.refits[len(runner.refits) : count]]
        for refit in runner.store.refits(
            numbers, runner.entrant.training, advance, saves_models=False
        ):
            refit.model = None  # only its predictions are needed, and a forest is large
            runner.refits.append(refit)

    def _candidates(self, runners: Sequence[_Runner]) -> Candidates:
        """Return the runners' fits on all the rows, scored on the validation rows."""

        def evaluate(split: str, chosen: Any) -> Iterator[Scored]:
            for runner in (runners[index] for index in chosen):
                yield from runner.entrant.retrainer.evaluate(split, [runner.model])

        on_val = evaluate("val", range(len(runners)))
        columns = {
            "differs": [runner.entrant.differs for runner in runners],
            "code": [runner.entrant.code for runner in runners],
            "bytes": [runner.model.details.get("bytes", np.nan) for runner in runners],
            "model": 0,
            **validation_columns(self.admission.reference_metrics, on_val),
        }
        return Candidates(self.admission, self.admission.table(columns, False), evaluate)

    def _fault_of(self, runner: _Runner) -> str | None:
        """Return why a runner that meets the rule is still no better choice, if it is not.

        The rule allows a point of accuracy, which is more than a steadier model should cost. Single
        fits vary by as much, so this compares the means of the paired refits.
        """
        ours = [*runner.entrant.retrainer.evaluate("val", runner.refits)]
        yours = [*self.retrainer.evaluate("val", self.refits[: len(ours)])]
        loss_rise, accuracy_rise = np.mean(
            [np.subtract(a.scores[:2], b.scores[:2]) for a, b in zip(ours, yours, strict=True)], 0
        )
        # A lower loss suggests that a small dip in accuracy is chance.
        slack = ACCURACY_SLACK + (self._accuracy_error(ours, yours) if loss_rise < 0 else 0)
        if accuracy_rise < -slack:
            return LESS_ACCURATE
        churn = self._rebuilt(runner, "val").paired
        return LITTLE_GAIN if churn.after > (1 - LEAST_GAIN) * churn.before > 0 else None

    def _accuracy_error(self, ours: Sequence[Scored], yours: Sequence[Scored]) -> float:
        """Return the standard error of the difference in accuracy between two lists of refits."""
        truth = self.admission.data.task.truth(self.admission.rows["val"].labels)
        right = [np.mean([self._decide(each) == truth for each in fits], 0) for fits in (ours, yours)]
        return float(np.std(right[0] - right[1]) / math.sqrt(len(truth)))

    def _leaders(self, runners: Sequence[_Runner]) -> list[_Runner]:
        """Return the runners that go on: the user's own, and the steadiest third of the others."""
        ours = [runner for runner in runners if not (runner.entrant.is_users or runner.ruled_out)]
        ours.sort(key=lambda runner: self._rebuilt(runner, "val").paired.after)
        kept = math.ceil(_KEPT_SHARE * len(ours))
        for runner in ours[kept:]:
            runner.ruled_out = BEHIND
        return [runner for runner in runners if runner.entrant.is_users] + ours[:kept]

    def _rebuilt(self, runner: _Runner, split: str) -> Rebuilt:
        """Return what a runner's refits change of its fit on all the rows, and so for the user's."""
        model, *refits = map(
            self._decide, runner.entrant.retrainer.evaluate(split, [runner.model, *runner.refits])
        )
        rows = self.admission.rows[split]
        yours = self._decide(Predicted(rows.reference, rows.decisions))
        your_refits = self.retrainer.evaluate(split, self.refits[: len(refits)])
        before = np.array([*map(self._decide, your_refits)]) != yours
        clusters = self.admission.data.splits[split].clusters
        return paired_churn(before, np.array(refits) != model, clusters)

    def _decide(self, scored: Scored | Predicted) -> np.ndarray:
        if scored.decisions is not None:
            return scored.decisions
        return self.admission.data.task.decide(scored.predictions)


def _plain_model(runner: _Runner) -> Any:
    """Return a runner's fit on all the rows. It is made again if only its predictions are left."""
    if runner.model.model is not None:
        return runner.model.model.wrapped
    return runner.entrant.retrainer.deliverable(runner.entrant.training, _ON_ALL_ROWS)
