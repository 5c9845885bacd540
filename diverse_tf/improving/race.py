"""Race other ways to train the model, for the one that retraining changes least.

Every *entrant* is refitted on the very rows that the forecast's refits had, so its churn is paired
with that of the user's model. Only the validation rows decide which entrants go on.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np

from diverse_tf.errors import PASS_REFIT, DiverseError, FileError
from diverse_tf.improving.alternatives import RACED, RULED_OUT, Alternatives
from diverse_tf.improving.builds import Rebuilt, paired_churn
from diverse_tf.improving.entrants import Entrant
from diverse_tf.models.retrainer import Refit, Retrainer, Training
from diverse_tf.models.rows import Advance, Predicted, Scored, decided
from diverse_tf.models.sizes import relative_size
from diverse_tf.retraining.store import RefitStore
from diverse_tf.sets.admission import Admission, Candidates, validation_columns
from diverse_tf.sets.rules import Everyone, admitted

LEAST_GAIN = 0.2  # of the churn. Less is not worth a new model.
ACCURACY_SLACK = 0.003

BEHIND = "dropped, behind steadier ones"
LESS_ACCURATE = "retrains less accurately than yours"
LITTLE_GAIN = "removes under a fifth of the churn"

_ROUNDS = (2, 4, 8)  # the refits that an entrant has after each round
_KEPT_SHARE = 1 / 3
_MANY_ROWS = 3000  # so many validation rows settle the race without the last round
_ON_ALL_ROWS = 50_000  # the number of an entrant's fit on all the training rows


@dataclass(eq=False)
class _Runner:
    """Holds an entrant's fit on all the rows, its refits so far, and why it cannot win."""

    entrant: Entrant
    training: Training
    model: Refit
    refits: list[Refit] = field(default_factory=list)
    ruled_out: str | None = None


@dataclass(frozen=True, eq=False)
class Race:
    """Races `entrants` against the `refits` that the forecast's `retrainer` made by `training`.

    Attributes:
        store: makes the entrants' fits, and keeps them for a race that is interrupted.
        key: tells this race's fits from any others in the store's folder.
        size: the bytes of the user's model.
    """

    entrants: Sequence[Entrant]
    retrainer: Retrainer
    refits: Sequence[Refit]
    training: Training
    admission: Admission
    store: RefitStore
    key: str
    size: int | None

    def run(self, advance: Advance) -> Alternatives | None:
        """Return the entrants as candidates, or None if none could be fitted.

        One whose fit on all the rows is not as good as the user's model gets only the first round.
        """
        runners = [*filter(None, (self._start(entrant, advance) for entrant in self.entrants))]
        if not runners:
            return None
        candidates = self._candidates(runners)
        as_good = [*compress(runners, admitted(self.admission.rule, candidates.table))]
        running = runners
        for count in self.rounds:
            if count != self.rounds[0]:
                running = self._leaders(running)
            for runner in running:
                self._refit(runner, count, advance)
            running = [runner for runner in running if runner in as_good]
            for runner in running:
                runner.ruled_out = self._fault_of(runner)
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
            export=lambda index: self._plain_model(runners[index]),
            rebuilt=lambda split: [self._rebuilt(runner, split) for runner in runners],
        )

    @property
    def rounds(self) -> list[int]:
        """The refits that an entrant has after each round."""
        return rounds_for(len(self.admission.data.splits["val"]), len(self.refits))

    def _start(self, entrant: Entrant, advance: Advance) -> _Runner | None:
        """Fit an entrant on all the rows. Return None for settings that the library refuses."""
        training = entrant.training(self.training, f"{self.key}_{self.entrants.index(entrant)}")
        on_all_rows = training.on_the_same_rows()
        try:
            [model] = self.store.refits([_ON_ALL_ROWS], on_all_rows, advance, saves_models=False)
        except FileError:
            raise
        except DiverseError as error:
            if entrant.is_users:
                cause = str(error).removesuffix(PASS_REFIT).strip()
                raise DiverseError(f"No model came of {entrant.differs}. {cause}") from error
            return None
        return _Runner(entrant, training, model)

    def _refit(self, runner: _Runner, count: int, advance: Advance) -> None:
        """Bring a runner up to `count` refits, on the rows of the forecast's first ones."""
        numbers = [refit.number for refit in self.refits[len(runner.refits) : count]]
        for refit in self.store.refits(numbers, runner.training, advance, saves_models=False):
            refit.model = refit.shelved = (
                None  # only its predictions are needed, and a forest is large
            )
            runner.refits.append(refit)

    def _candidates(self, runners: Sequence[_Runner]) -> Candidates:
        """Return the runners' fits on all the rows, scored on the validation rows."""

        def evaluate(split: str, chosen: Any) -> Iterator[Scored]:
            for runner in (runners[index] for index in chosen):
                yield from self.store.retrainer.evaluate(split, [runner.model])

        on_val = evaluate("val", range(len(runners)))
        columns = {
            "differs": [runner.entrant.differs for runner in runners],
            "code": [runner.entrant.code for runner in runners],
            "size": [relative_size(runner.model, self.size) for runner in runners],
            "model": 0,
            **validation_columns(self.admission.reference_metrics, on_val),
        }
        return Candidates(self.admission, self.admission.table(columns, False), evaluate)

    def _fault_of(self, runner: _Runner) -> str | None:
        """Return why a runner that meets the rule is still no better choice, if it is not.

        The rule allows a point of accuracy, which is more than a steadier model should cost. Single
        fits vary by as much, so this compares the means of the paired refits.
        """
        ours = [*self.store.retrainer.evaluate("val", runner.refits)]
        yours = [*self.retrainer.evaluate("val", self.refits[: len(ours)])]
        loss_rise, accuracy_rise = np.mean(
            [np.subtract(a.scores[:2], b.scores[:2]) for a, b in zip(ours, yours, strict=True)], 0
        )
        # A lower loss suggests that a small dip in accuracy is chance.
        slack = ACCURACY_SLACK + (self._accuracy_error(ours, yours) if loss_rise < 0 else 0)
        if accuracy_rise < -slack:
            return LESS_ACCURATE
        return if_little_gain(self._rebuilt(runner, "val"))

    def _accuracy_error(self, ours: Sequence[Scored], yours: Sequence[Scored]) -> float:
        """Return the standard error of the difference in accuracy between two lists of refits."""
        truth = self.admission.data.task.truth(self.admission.rows["val"].labels)
        right = [
            np.mean([self._decide(each) == truth for each in fits], 0) for fits in (ours, yours)
        ]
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
        """Return the churn of a runner, paired with that of the user's model."""
        model, *refits = map(
            self._decide, self.store.retrainer.evaluate(split, [runner.model, *runner.refits])
        )
        rows = self.admission.rows[split]
        yours = self._decide(Predicted(rows.reference, rows.decisions))
        your_refits = self.retrainer.evaluate(split, self.refits[: len(refits)])
        before = np.array([*map(self._decide, your_refits)]) != yours
        clusters = self.admission.data.splits[split].clusters
        return paired_churn(before, np.array(refits) != model, clusters)

    def _plain_model(self, runner: _Runner) -> Any:
        """Return a runner's fit on all the rows. It is made again if only predictions were kept."""
        if runner.model.model is not None or runner.model.shelved:
            return self.store.retrainer.models([runner.model]).export(0)
        return self.store.retrainer.deliverable(runner.training, _ON_ALL_ROWS)

    def _decide(self, scored: Scored | Predicted) -> np.ndarray:
        return decided(self.admission.data.task, scored)


def rounds_for(val_rows: int, refits: int) -> list[int]:
    """Return the refits after each round. Many validation rows settle the race in fewer."""
    rounds = _ROUNDS[:-1] if val_rows >= _MANY_ROWS else _ROUNDS
    return [count for count in rounds if count <= refits]


def most_fits(entrants: Sequence[Entrant], rounds: Sequence[int]) -> int:
    """Return the number of fits that a race takes, if no entrant is ruled out."""
    users = sum(entrant.is_users for entrant in entrants)
    ours = len(entrants) - users
    fits = len(entrants)
    for added in np.diff([0, *rounds]).tolist():
        fits += added * (users + ours)
        ours = math.ceil(_KEPT_SHARE * ours)
    return fits


def if_little_gain(churn: Rebuilt) -> str | None:
    """Return `LITTLE_GAIN` if a candidate is not steadier by enough to be worth a change."""
    paired = churn.paired
    return LITTLE_GAIN if paired.after > (1 - LEAST_GAIN) * paired.before else None
