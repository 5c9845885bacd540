"""Better models that are made of a forecast's runs: their ensemble, and pupils of that."""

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
from diverse_tf.models.peers import Peer
from diverse_tf.models.retrainer import Lesson, Retrainer, Training
from diverse_tf.search.trial import Trial

# The share of the previous model in what a pupil learns, at the least and the most strength.
SHARES = {CHURN: (0.4, 1.0), NEGATIVE_FLIPS: (0.35, 0.65)}
# The numbers of runs that no forecast has.
_FIRST_PUPIL, _FIRST_TWIN = 20_000, 30_000
_RUNS, _MODEL = "the retrainings", "your model"
_STREAM = 13


def usual_size(runs: int, resample: bool) -> int:
    """Two builds must share no run. Resampled ones need twins of their own, so they are smaller."""
    return max(runs // (4 if resample else 2), 2)


@dataclass(frozen=True, eq=False)
class Runs:
    """The `modulations` of a forecast, which were made `how`, and a `trial` of their retrainer."""

    trial: Trial
    modulations: np.ndarray
    how: Training

    def averaged(self, size: int, advance: Advance) -> Offers:
        """Ensembles of up to `size` runs."""
        sizes = sorted({size, *(2**power for power in range(1, size.bit_length()))})
        twins = self._twins(size, advance)

        def predict(split: str) -> np.ndarray:
            return np.array([self._on(split).predictions(range(own)) for own in sizes])

        def rebuilt(split: str) -> list[Paired]:
            rng, count = self._rng(), len(self.modulations)
            if self.how.resample:
                of_twins = self._averaged(split, np.concatenate(twins[:, 1:]))
                pairs = (of_twins.differing(own, True, rng) for own in sizes)
                return self._on_two_resamples(split, twins[:, 0], pairs)
            before = self._plain(split)[1]
            pairs = (self._on(split).differing(own, False, rng) for own in sizes)
            return [*map(before.to, map(Churn.among, pairs, (count // (2 * k) for k in sizes)))]

        def export(offer: int) -> Any:
            return self._retrainer.merged(self.modulations[: sizes[offer]])

        columns = {"runs": sizes, "cost": [*map(self._retrainer.cost_of, sizes)]}
        offers = Offers.predicting(AVERAGED, self.trial, columns, predict, export)
        return replace(offers, rebuilt=rebuilt, facts=self._facts)

    def distilled(self, size: int, advance: Advance) -> Offers:
        """A pupil of `size` runs. Its twins start, practise and learn apart from each other."""
        builds: list[tuple[np.ndarray, int | None]] = [(self.modulations[:size], None)]
        if len(twins := self._twins(size, advance)):
            builds += zip(twins[:, 1:], range(2), strict=True)
        else:
            builds.append((self.modulations[size : 2 * size], None))
        lessons = []
        for number, (runs, world) in enumerate(builds, _FIRST_PUPIL):
            inputs = self._practice(number, world)
            lessons.append(Lesson(inputs, self._scores(inputs, runs), runs[0], number))
        pupils = self._taught(lessons, advance)

        def rebuilt(split: str) -> list[Paired]:
            differing = self._differing(split, pupils[-2:])
            if self.how.resample:
                return self._on_two_resamples(split, twins[:, 0], [differing])
            plain, before = self._plain(split)
            return [before.to(Churn.of_one_pair(differing, plain))]

        offers = self._offering(DISTILLED, pupils[:1], {"runs": [size], "cost": [1.0]})
        return replace(offers, rebuilt=rebuilt)

    def taught(
        self, goal: str, previous: Peer, mean: Peer | None, count: int, advance: Advance
    ) -> Offers:
        """Pupils of the `previous` model and of the runs, who start from that one if they can. Two
        more learn from the user's model in place of the runs, since the rule is set around it.
        The last on offer is any plain `mean` of that model and the previous one."""
        inputs, shares = self._practice(_FIRST_PUPIL, None), np.linspace(*SHARES[goal], count)
        old, start = previous.predict(inputs), self._retrainer.modulation_of(previous.given)
        teachers = {_RUNS: self.modulations, _MODEL: self._retrainer.identity[None]}
        new = {name: self._scores(inputs, own) for name, own in teachers.items()}
        names = [_RUNS] * count + [_MODEL] * 2
        shares = np.append(shares, [shares[0], shares.mean()])
        lessons = [
            Lesson(
                inputs, ((1 - share) * new[name] + share * old).astype(np.float32), start, number
            )
            for number, (name, share) in enumerate(zip(names, shares, strict=True), _FIRST_PUPIL)
        ]
        columns = {"strength": shares, "teacher": names}
        pupils, splits = self._taught(lessons, advance), self.trial.data.splits
        if mean is None:
            return self._offering(TAUGHT, pupils, columns)

        def predict(split: str) -> np.ndarray:
            own = mean.predict(splits[split].inputs)[None]
            return np.concatenate([self._predict(split, pupils), own], dtype=np.float32)

        def export(offer: int) -> Any:
            return mean.given if offer == len(pupils) else self._retrainer.as_trained(pupils[offer])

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

    def _offering(self, way: str, pupils: np.ndarray, columns: dict[str, Any]) -> Offers:
        def export(offer: int) -> Any:
            return self._retrainer.as_trained(pupils[offer])

        offers = Offers.predicting(
            way, self.trial, columns, lambda k: self._predict(k, pupils), export
        )
        return replace(offers, facts=self._facts)

    def _twins(self, size: int, advance: Advance) -> np.ndarray:
        """Resampled runs stand for new data, but the ensembles of a forecast all have the same
        data. So two more resamples each get a plain fit and then `size` runs of their own."""
        apart, rows, found = copy(self._retrainer), self.trial.rows, []
        apart.keep_runs_in(None)
        for world in range(2 * self.how.resample):
            numbers = range(first := _FIRST_TWIN + world * (1 + size), first + 1 + size)
            for own, resample in ((numbers[:1], False), (numbers[1:], True)):
                how = self.how._replace(world=world, resample=resample)
                for run in apart.runs(rows["train"], rows["val"], own, how):
                    found.append(run["modulation"][0])
                    advance(1)
        return np.reshape(found, (-1, 1 + size, *apart.identity.shape))

    def _on_two_resamples(
        self, split: str, plains: np.ndarray, pairs: Iterable[np.ndarray]
    ) -> list[Paired]:
        """Two resamples may be close by luck, so the plain fits to compare with are theirs too."""
        spread = self._plain(split)[0]
        before = Churn.of_one_pair(self._differing(split, plains), spread)
        return [before.to(Churn.of_one_pair(own, spread), shares_its_luck=True) for own in pairs]

    def _differing(self, split: str, pair: np.ndarray) -> np.ndarray:
        return np.not_equal(*map(self._retrainer.task.decide, self._predict(split, pair)))[None]

    def _practice(self, number: int, world: int | None) -> Sequence[np.ndarray]:
        train, count = self.trial.data.splits["train"], self._retrainer.practice_rows()
        if world is not None:
            train = train.take(self.how._replace(world=world).pool(len(train)))
        return with_mixtures(train, count, self._rng(number))

    def _scores(self, inputs: Sequence[np.ndarray], runs: np.ndarray) -> np.ndarray:
        predictions = self._retrainer.predict(inputs, runs)
        if not np.isfinite(predictions).all():
            raise DiverseError("The runs predict NaN or infinity on mixtures of the training rows.")
        return self._as_averaged(predictions).predictions(range(len(runs)))

    def _taught(self, lessons: Sequence[Lesson], advance: Advance) -> np.ndarray:
        pupils = []
        for pupil in self._retrainer.taught(lessons, self.how.seed):
            pupils.append(pupil)
            advance(1)
        return np.array(pupils)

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
