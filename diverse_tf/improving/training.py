"""Build better models from a forecast's runs: their ensemble, and students distilled from it."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, cast

import numpy as np

from diverse_tf.errors import DiverseError
from diverse_tf.improving.builds import Averaged, Churn
from diverse_tf.improving.goals import CHURN, NEGATIVE_FLIPS, Paired
from diverse_tf.improving.mixtures import with_mixtures
from diverse_tf.improving.offers import AVERAGED, DISTILLED, TAUGHT, UNTAUGHT, Offers
from diverse_tf.models.members import Advance
from diverse_tf.models.peers import AdaptedModel
from diverse_tf.models.retrainer import Retrainer, SoftTargets, Training
from diverse_tf.search.trial import Trial

# The share of the previous model in a student's soft targets, at the least and most strength.
SHARES = {CHURN: (0.4, 1.0), NEGATIVE_FLIPS: (0.35, 0.65)}
# These run numbers lie beyond those of any forecast.
_FIRST_STUDENT, _FIRST_TWIN = 20_000, 30_000
_RUNS, _MODEL = "the retrainings", "your model"
_STREAM = 13


def usual_size(runs: int, resample: bool) -> int:
    """Return the default number of runs in an ensemble.

    Two builds must share no run. Resampled builds need twins of their own, so they are smaller.
    """
    return max(runs // (4 if resample else 2), 2)


@dataclass(frozen=True, eq=False)
class Runs:
    """This builds candidates from the runs of a forecast.

    `modulations` are the runs, `how` is how they were trained, and `trial` is of their retrainer.
    """

    trial: Trial
    modulations: np.ndarray
    how: Training

    def averaged(self, size: int, advance: Advance) -> Offers:
        """Return ensembles of up to `size` runs as candidates."""
        sizes = sorted({size, *(2**power for power in range(1, size.bit_length()))})
        twins = self._twins(size, advance)

        def predict(split: str) -> np.ndarray:
            return np.array(
                [self._on(split).predictions(range(ensemble_size)) for ensemble_size in sizes]
            )

        def rebuilt(split: str) -> list[Paired]:
            rng = self._rng()
            count = len(self.modulations)
            if self.how.resample:
                of_twins = self._averaged(split, np.concatenate(twins[:, 1:]))
                pairs = (of_twins.differing(ensemble_size, True, rng) for ensemble_size in sizes)
                return self._on_two_resamples(split, twins[:, 0], pairs)
            before = self._plain(split)[1]
            pairs = (
                self._on(split).differing(ensemble_size, False, rng) for ensemble_size in sizes
            )
            disjoint_pairs = (count // (2 * ensemble_size) for ensemble_size in sizes)
            return [*map(before.to, map(Churn.among, pairs, disjoint_pairs))]

        def export(candidate: int) -> Any:
            return self._retrainer.merged(self.modulations[: sizes[candidate]])

        columns = {"runs": sizes, "cost": [*map(self._retrainer.cost_of, sizes)]}
        offers = Offers.predicting(AVERAGED, self.trial, columns, predict, export)
        return replace(offers, rebuilt=rebuilt, facts=self._facts)

    def distilled(self, size: int, advance: Advance) -> Offers:
        """Return a student distilled from `size` runs as the only candidate.

        Its twins measure the churn between builds. They share no start, training rows or teachers.
        """
        builds: list[tuple[np.ndarray, int | None]] = [(self.modulations[:size], None)]
        if len(twins := self._twins(size, advance)):
            builds += zip(twins[:, 1:], range(2), strict=True)
        else:
            builds.append((self.modulations[size : 2 * size], None))
        lessons = []
        for number, (runs, world) in enumerate(builds, _FIRST_STUDENT):
            inputs = self._practice(number, world)
            lessons.append(SoftTargets(inputs, self._scores(inputs, runs), runs[0], number))
        students = self._taught(lessons, advance)

        def rebuilt(split: str) -> list[Paired]:
            differing = self._differing(split, students[-2:])
            if self.how.resample:
                return self._on_two_resamples(split, twins[:, 0], [differing])
            baseline_pairs, before = self._plain(split)
            return [before.to(Churn.of_one_pair(differing, baseline_pairs))]

        offers = self._offering(DISTILLED, students[:1], {"runs": [size], "cost": [1.0]})
        return replace(offers, rebuilt=rebuilt)

    def distil(
        self,
        goal: str,
        previous: AdaptedModel,
        mean: AdaptedModel | None,
        count: int,
        advance: Advance,
    ) -> Offers:
        """Return students of the `previous` model and of the runs as candidates.

        They start from the previous model if they can. Two more learn from the user's model in
        place of the runs, since the rule is set around it. The last candidate is any plain `mean`
        of that model and the previous one.
        """
        inputs = self._practice(_FIRST_STUDENT, None)
        shares = np.linspace(*SHARES[goal], count)
        previous_scores = previous.predict(inputs)
        start = self._retrainer.modulation_of(previous.given)
        teachers = {_RUNS: self.modulations, _MODEL: self._retrainer.identity[None]}
        teacher_scores = {name: self._scores(inputs, runs) for name, runs in teachers.items()}
        names = [_RUNS] * count + [_MODEL] * 2
        shares = np.append(shares, [shares[0], shares.mean()])
        lessons = [
            SoftTargets(
                inputs,
                ((1 - share) * teacher_scores[name] + share * previous_scores).astype(np.float32),
                start,
                number,
            )
            for number, (name, share) in enumerate(zip(names, shares, strict=True), _FIRST_STUDENT)
        ]
        columns = {"strength": shares, "teacher": names}
        students = self._taught(lessons, advance)
        splits = self.trial.data.splits
        if mean is None:
            return self._offering(TAUGHT, students, columns)

        def predict(split: str) -> np.ndarray:
            mean_predictions = mean.predict(splits[split].inputs)[None]
            return np.concatenate(
                [self._predict(split, students), mean_predictions], dtype=np.float32
            )

        def export(candidate: int) -> Any:
            if candidate == len(students):
                return mean.given
            return self._retrainer.as_trained(students[candidate])

        columns = {"strength": np.append(shares, 0.5), "teacher": [*names, UNTAUGHT]}
        return replace(
            Offers.predicting(TAUGHT, self.trial, columns, predict, export), facts=self._facts
        )

    @property
    def _retrainer(self) -> Retrainer:
        return cast(Retrainer, self.trial.variants)

    @property
    def _facts(self) -> dict[str, Any]:
        return {"retrainings": len(self.modulations), "resample": self.how.resample}

    def _offering(self, way: str, students: np.ndarray, columns: dict[str, Any]) -> Offers:
        """Return distilled models as the candidates from which `improve` chooses one.

        `way` names the strategy that made them, and `columns` go into the table of candidates.
        """

        def export(candidate: int) -> Any:
            return self._retrainer.as_trained(students[candidate])

        offers = Offers.predicting(
            way, self.trial, columns, lambda split: self._predict(split, students), export
        )
        return replace(offers, facts=self._facts)

    def _twins(self, size: int, advance: Advance) -> np.ndarray:
        """Train a plain fit and then `size` runs on each of two more resamples, if runs resample.

        Resampled runs stand for new data, but a forecast's ensembles all have the same data.
        """
        retrainer = copy(self._retrainer)
        rows = self.trial.rows
        modulations = []
        retrainer.keep_runs_in(None)
        for world in range(2 if self.how.resample else 0):
            first = _FIRST_TWIN + world * (1 + size)
            numbers = range(first, first + 1 + size)
            for run_numbers, resample in ((numbers[:1], False), (numbers[1:], True)):
                how = self.how._replace(world=world, resample=resample)
                for run in retrainer.runs(rows["train"], rows["val"], run_numbers, how):
                    modulations.append(run["modulation"][0])
                    advance(1)
        return np.reshape(modulations, (-1, 1 + size, *retrainer.identity.shape))

    def _on_two_resamples(
        self, split: str, plain_fits: np.ndarray, pairs: Iterable[np.ndarray]
    ) -> list[Paired]:
        """Compare each pair's churn with that of the plain fits on the same two resamples.

        Two resamples may be close by luck, and the plain fits share that luck.
        """
        spread = self._plain(split)[0]
        before = Churn.of_one_pair(self._differing(split, plain_fits), spread)
        return [
            before.to(Churn.of_one_pair(differing, spread), shares_its_luck=True)
            for differing in pairs
        ]

    def _differing(self, split: str, pair: np.ndarray) -> np.ndarray:
        return np.not_equal(*map(self._retrainer.task.decide, self._predict(split, pair)))[None]

    def _practice(self, number: int, world: int | None) -> Sequence[np.ndarray]:
        train = self.trial.data.splits["train"]
        count = self._retrainer.distillation_rows()
        if world is not None:
            train = train.take(self.how._replace(world=world).pool(len(train)))
        return with_mixtures(train, count, self._rng(number))

    def _scores(self, inputs: Sequence[np.ndarray], runs: np.ndarray) -> np.ndarray:
        predictions = self._retrainer.predict(inputs, runs)
        if not np.isfinite(predictions).all():
            raise DiverseError("The runs predict NaN or infinity on mixtures of the training rows.")
        return self._as_averaged(predictions).predictions(range(len(runs)))

    def _taught(self, lessons: Sequence[SoftTargets], advance: Advance) -> np.ndarray:
        students = []
        for student in self._retrainer.distil(lessons, self.how.seed):
            students.append(student)
            advance(1)
        return np.array(students)

    def _plain(self, split: str) -> tuple[np.ndarray, Churn]:
        pairs = self._on(split).differing(1, False, self._rng())
        return pairs, Churn.among(pairs, len(self.modulations) // 2)

    @cached_property
    def _on(self) -> Callable[[str], Averaged]:
        return cache(lambda split: self._averaged(split, self.modulations))

    def _averaged(self, split: str, runs: np.ndarray) -> Averaged:
        return self._as_averaged(self._predict(split, runs))

    def _as_averaged(self, predictions: np.ndarray) -> Averaged:
        return Averaged.of(self._retrainer.task, predictions, self._retrainer.averages_logits)

    def _predict(self, split: str, modulations: np.ndarray) -> np.ndarray:
        variants = self.trial.tester if split == "test" else self._retrainer
        parts = variants.probabilities(self.trial.rows[split], modulations)
        return np.concatenate([predictions for _, predictions in parts])

    def _rng(self, number: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.how.seed, _STREAM, number])
