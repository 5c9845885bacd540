"""Make a forecast's candidates by training the model again with its own recipe."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from diverse_tf.models.retrainer import LEAST_FULL_RUNS, Retrainer, Training
from diverse_tf.models.rows import Columns
from diverse_tf.retraining.budget import Budget
from diverse_tf.retraining.likeness import distances, stands_apart
from diverse_tf.search.base import Search, SearchData
from diverse_tf.sets.rules import Rule

IN_FIT_ORDER = "in_fit_order"
TRIAL_RUNS = LEAST_FULL_RUNS


@dataclass(frozen=True, kw_only=True, eq=False)
class Retraining(Search):
    """This search retrains the model. It needs a `Retrainer`, so no `method=` names it."""

    budget: Budget
    resample: bool = False
    reshuffles: bool = False  # without a trial of the order of `fit`
    first: int = 0  # the number of its first run

    scores_on_train = True

    def run(self, knobs: Retrainer, data: SearchData, rule: Rule) -> Iterator[Columns]:
        """Yield one run per generation.

        The first few see the rows in the order that `fit` gives arrays. If the model stands apart
        from them, all are made anew, and reshuffled.
        """
        done = len(data.done.get("generation", ()))
        yield from (
            {IN_FIT_ORDER: np.zeros(1, bool)} | data.stored(generation)
            for generation in range(done)
        )
        if done == self.candidates:
            return
        runs = partial(self.runs, knobs, data)
        may_use_fit_order = self.budget.share == 1 and not (self.resample or self.reshuffles)
        has_used_fit_order = not done or data.done.get(IN_FIT_ORDER, [False])[0]
        in_fit_order = bool(may_use_fit_order and has_used_fit_order and knobs.has_fit_order())
        if in_fit_order and not done:
            trial_runs = list(runs(range(TRIAL_RUNS), in_fit_order))
            models = np.array([knobs.identity, *(run["modulation"][0] for run in trial_runs)])
            in_fit_order = not stands_apart(distances(knobs, data.judge.val, models))
            if in_fit_order:
                yield from trial_runs
                done = TRIAL_RUNS
        yield from runs(range(done, self.candidates), in_fit_order)

    def how(self, in_fit_order: bool = False) -> Training:
        """Return the training settings of each run."""
        budget = self.budget
        return Training(self.seed, self.resample, budget.share, budget.continued, in_fit_order)

    def runs(
        self, retrainer: Retrainer, data: SearchData, numbers: range, in_fit_order: bool
    ) -> Iterator[Columns]:
        """Yield the runs with these `numbers`, counted from `first`, and their training scores."""
        numbers = range(self.first + numbers.start, self.first + numbers.stop)
        for run in retrainer.runs(data.train, data.judge.val, numbers, self.how(in_fit_order)):
            on_train = retrainer.score(data.train, run["modulation"])
            yield run | {
                "train_loss": on_train.loss,
                IN_FIT_ORDER: np.array([in_fit_order]),
                "train_accuracy": on_train.accuracy,
            }
