"""Build better models from a forecast's runs: their ensemble, and students distilled from it.

A *build* is one such model, and its stability is the churn between two builds that share no run.
Where retraining changes the rows, that is measured on *twins*: two more builds, each trained on its
own draw of the rows. `advance` is a progress callback.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from diverse_tf.errors import DiverseError
from diverse_tf.improving.alternatives import AVERAGED, DISTILLED, Alternatives
from diverse_tf.improving.builds import Averaged, Churn, Rebuilt
from diverse_tf.improving.mixtures import with_mixtures
from diverse_tf.models.peers import AdaptedModel
from diverse_tf.models.retrainer import Refit, SoftTargets, Training
from diverse_tf.models.row_draws import RowDraw
from diverse_tf.models.rows import Advance
from diverse_tf.retraining.store import RefitStore
from diverse_tf.sets.admission import Admission

# These run numbers lie beyond those of any forecast.
FIRST_STUDENT = 20_000
_FIRST_TWIN = 30_000
_FIRST_TWIN_ROWS = 40_000
_STREAM = 13


def usual_size(runs: int, has_twins: bool) -> int:
    """Return the default number of runs in an ensemble.

    Two builds must share no run. Where rows change, twins are trained too, so builds are smaller.
    """
    return max(runs // (4 if has_twins else 2), 2)


class Twins(NamedTuple):
    """Holds a plain fit, and the refits of one more build, on each of two sets of rows."""

    plain_fits: list[Refit]
    builds: list[list[Refit]]


@dataclass(frozen=True, eq=False)
class Builder:
    """Builds candidates from a forecast's `refits`, which the `retrainer` made by `training`.

    Averaging needs the retrainer to be an `Averager`, and distilling a `Distiller` too.
    """

    retrainer: Any
    refits: Sequence[Refit]
    training: Training
    admission: Admission

    def averaged(self, size: int, advance: Advance) -> Alternatives:
        """Return ensembles of the first 2, 4, 8, ... and `size` refits as candidates.

        If retraining changes the rows, this also trains the twins that measure their churn.
        """
        sizes = sorted({size, *(2**power for power in range(1, size.bit_length()))})
        twins = self._twins(size, advance)

        def predict(split: str) -> np.ndarray:
            return np.array([self._on(split).predictions(range(count)) for count in sizes])

        def rebuilt(split: str) -> list[Rebuilt]:
            """Return each ensemble's churn between builds, paired with that of single refits."""
            rng = self._rng()
            if twins:
                of_twins = self._averaged(split, [*chain(*twins.builds)])
                pairs = (of_twins.differing(count, True, rng) for count in sizes)
                return self._between_twins(split, twins.plain_fits, pairs)
            _, before = self._plain_churn(split)
            pairs = (self._on(split).differing(count, False, rng) for count in sizes)
            disjoint_pairs = (len(self.refits) // (2 * count) for count in sizes)
            return [
                before.to(after, self._clusters(split))
                for after in map(Churn.among, pairs, disjoint_pairs)
            ]

        def export(candidate: int) -> Any:
            return self.retrainer.averaged(self.refits[: sizes[candidate]])

        columns = {
            "runs": sizes,
            "cost": [*map(self.retrainer.cost_of, sizes)],
            "differs": [f"an ensemble of {count} retrainings" for count in sizes],
        }
        ensembles = Alternatives.predicting(AVERAGED, self.admission, columns, predict, export)
        return replace(ensembles, rebuilt=rebuilt, facts=self.facts)

    def distilled(self, size: int, advance: Advance) -> Alternatives:
        """Train a student on the ensemble of `size` refits, and return it as the only candidate.

        Further students measure the churn between builds: one for each twin, or else a second one
        from the next `size` refits. The two that are compared share no start or teachers.
        """
        # Each student's teachers, and the twin whose rows it learns on, or None for all the rows.
        builds: list[tuple[Sequence[Refit], int | None]] = [(self.refits[:size], None)]
        if twins := self._twins(size, advance):
            builds += zip(twins.builds, range(2), strict=True)
        else:
            builds.append((self.refits[size : 2 * size], None))
        targets = []
        for number, (teachers, twin) in enumerate(builds, FIRST_STUDENT):
            inputs = self.distillation_inputs(number, twin)
            targets.append(SoftTargets(inputs, self.scores(inputs, teachers), teachers[0], number))
        students = self.students(targets, advance)

        def rebuilt(split: str) -> list[Rebuilt]:
            # The twins' students, or else the candidate and the second student.
            differing = self._differing(split, students[-2:])
            if twins:
                return self._between_twins(split, twins.plain_fits, [differing])
            baseline_pairs, before = self._plain_churn(split)
            return [before.to(Churn.of_one_pair(differing, baseline_pairs), self._clusters(split))]

        differs = f"distilled from an ensemble of {size} retrainings"
        columns = {"runs": [size], "cost": [1.0], "differs": [differs]}
        return replace(self.of_students(DISTILLED, students[:1], columns), rebuilt=rebuilt)

    @property
    def facts(self) -> dict[str, Any]:
        """The summary's entries on the retraining that the churn is measured for."""
        return {
            "retrainings": len(self.refits),
            "resample": self.training.resample,
            "new_rows": self.training.new_rows or None,
        }

    def of_students(
        self,
        strategy: str,
        students: list[Refit],
        columns: dict[str, Any],
        last: AdaptedModel | None = None,
    ) -> Alternatives:
        """Return the students, and any `last` model, as candidates with these `columns`."""

        def predict(split: str) -> np.ndarray:
            predictions = [*self._predict(split, students)]
            if last is not None:
                predictions.append(last.predict(self.admission.data.splits[split].inputs))
            return np.array(predictions, np.float32)

        def export(candidate: int) -> Any:
            if last is not None and candidate == len(students):
                return last.wrapped
            return self.retrainer.export_student(students[candidate])

        candidates = Alternatives.predicting(strategy, self.admission, columns, predict, export)
        return replace(candidates, facts=self.facts)

    def _twins(self, size: int, advance: Advance) -> Twins | None:
        """Train a plain fit and then `size` refits on each of two sets of rows, if rows change.

        The next build will have other rows, but a forecast's ensembles all come from the same.
        """
        if not self.training.changes_rows:
            return None
        store = RefitStore(self.retrainer)
        twins = Twins([], [])
        for twin in range(2):
            first = _FIRST_TWIN + twin * (1 + size)
            training = self.training._replace(within=self._twin_rows(twin))
            plain = training.on_the_same_rows()
            twins.plain_fits.extend(store.refits([first], plain, advance))
            twins.builds.append(store.refits(range(first + 1, first + 1 + size), training, advance))
        return twins

    def _twin_rows(self, twin: int) -> tuple[Training, int]:
        """Return the draw of a twin's rows. With half the new rows each, two differ by them all."""
        return self.training._replace(new_rows=self.training.new_rows / 2), _FIRST_TWIN_ROWS + twin

    def _between_twins(
        self, split: str, plain_fits: Sequence[Refit], pairs: Iterable[np.ndarray]
    ) -> list[Rebuilt]:
        """Compare the twins' churn with that of the plain fits on the same two sets of rows.

        `pairs` has, for each candidate, where its two twins disagree. Two such sets of rows may be
        close by luck, and the plain fits share that luck.
        """
        spread, _ = self._plain_churn(split)
        before = Churn.of_one_pair(self._differing(split, plain_fits), spread)
        return [
            before.to(
                Churn.of_one_pair(differing, spread), self._clusters(split), shares_its_luck=True
            )
            for differing in pairs
        ]

    def _clusters(self, split: str) -> np.ndarray | None:
        return self.admission.data.splits[split].clusters

    def _differing(self, split: str, pair: Sequence[Refit]) -> np.ndarray:
        """Return where two refits decide differently, shaped (1, rows)."""
        first, second = map(self.admission.data.task.decide, self._predict(split, pair))
        return np.not_equal(first, second)[None]

    def distillation_inputs(self, number: int, twin: int | None) -> Sequence[np.ndarray]:
        """Return the rows that a student learns on: the training rows, and mixtures of them.

        With a `twin`, 0 or 1, only that twin's rows are used. The student's `number` seeds the
        mixtures.
        """
        train = self.admission.data.splits["train"]
        if twin is not None:
            train = train.take(RowDraw.of(self.admission.data).rows(*self._twin_rows(twin)))
        return with_mixtures(train, self.retrainer.distillation_rows(), self._rng(number))

    def scores(self, inputs: Sequence[np.ndarray], teachers: Sequence[Refit]) -> np.ndarray:
        """Return the predictions of the teachers' ensemble, or without any the user's model's."""
        predictions = self.retrainer.teacher_scores(inputs, teachers)
        if not np.isfinite(predictions).all():
            raise DiverseError("The runs predict NaN or infinity on mixtures of the training rows.")
        return self._as_averaged(predictions).predictions(range(len(predictions)))

    def students(self, targets: Sequence[SoftTargets], advance: Advance) -> list[Refit]:
        """Train a student for each of the soft `targets`, and report each to `advance`."""
        students = []
        for student in self.retrainer.distil(targets, self.training.seed):
            students.append(student)
            advance(1)
        return students

    def _plain_churn(self, split: str) -> tuple[np.ndarray, Churn]:
        """Return where pairs of single refits disagree, and their churn."""
        pairs = self._on(split).differing(1, False, self._rng())
        return pairs, Churn.among(pairs, len(self.refits) // 2)

    @cached_property
    def _on(self) -> Callable[[str], Averaged]:
        """A function from a split's name to the forecast's predictions there, made once."""
        return cache(lambda split: self._averaged(split, self.refits))

    def _averaged(self, split: str, refits: Sequence[Refit]) -> Averaged:
        return self._as_averaged(self._predict(split, refits))

    def _as_averaged(self, predictions: np.ndarray) -> Averaged:
        return Averaged.of(self.admission.data.task, predictions, self.retrainer.averages_logits)

    def _predict(self, split: str, refits: Sequence[Refit]) -> np.ndarray:
        return np.array([scored.predictions for scored in self.retrainer.evaluate(split, refits)])

    def _rng(self, number: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.training.seed, _STREAM, number])
