"""Guards say what a member must keep besides its loss. See docs/reference/equally-good.md for why.

The *reference* is the model that candidates are compared with. A *tempered loss* is a model's loss
after temperature scaling. The *expected accuracy* scores a model's decisions by the reference's
calibrated probabilities, in place of the labels.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from diverse_tf.data.weights import error_of_mean, normalised
from diverse_tf.errors import DiverseError, caveat, check_choice, check_number
from diverse_tf.sets.calibration import calibrated
from diverse_tf.sets.guarded_figures import EXPECTED_ACCURACY, FIGURES, FOR_ANY_CLASSES, Outcome
from diverse_tf.tasks import Task

# Columns of the candidate table.
TEMPERED_LOSS = "val_tempered_loss"
PASSES_GUARDS = "passes_guards"

_SELECTION_RATE = "selection_rate"
_AUTOMATIC = dict.fromkeys(("accuracy", "auc", _SELECTION_RATE), "auto")
PRESETS = {"auto": _AUTOMATIC, "strict": _AUTOMATIC | {EXPECTED_ACCURACY: "auto"}}
_LEAST_FALL = 0.01
_EXPECTED_FALL = 0.001  # about what a retraining loses, on average
_MOST_FALL = 0.5
_SELECTION_CHANGE = 0.2
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Guard:
    """A guard lets a validation metric, `figure`, fall by `tolerance` from the `reference`'s.

    The selection rate may not rise by more either. `label` is set for a multi-label task.
    """

    figure: str
    reference: float
    tolerance: float
    label: int | None = None

    @classmethod
    def around(cls, figure: str, allowed: Any, outcome: Outcome, label: int | None) -> "Guard":
        """Return a guard on `figure` around its value in the reference's `outcome`.

        A number for `allowed` is the tolerance itself or, for the selection rate, a share of that
        rate. With "auto" the tolerance is one standard error, and at least `_LEAST_FALL`; the
        selection rate and the expected accuracy have defaults of their own.
        """
        value, error = map(float, FIGURES[figure](outcome))
        if figure == _SELECTION_RATE and allowed == "auto":
            # Of the rarer decision, so that it does not matter which class is called 1.
            allowed = _SELECTION_CHANGE * min(value, 1 - value)
        elif figure == _SELECTION_RATE:
            allowed = value * allowed
        elif figure == EXPECTED_ACCURACY and allowed == "auto":
            allowed = _EXPECTED_FALL
        tolerance = max(_LEAST_FALL, error) if allowed == "auto" else allowed
        return cls(figure, value, tolerance, label)

    @property
    def name(self) -> str:
        return self.figure if self.label is None else f"{self.figure}_{self.label}"

    @property
    def column(self) -> str:
        return f"val_{self.name}"

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and the highest value that pass."""
        highest = self.reference + self.tolerance if self.figure == _SELECTION_RATE else 1.0
        return max(self.reference - self.tolerance, 0.0), min(highest, 1.0)

    @property
    def judges_retrainings(self) -> bool:
        """Whether the guard applies to retrainings.

        All do but that on the expected accuracy, which scores a model's decisions as if the user's
        model's probabilities were the truth. That catches a member that a search has pushed too
        far. A retraining learnt from the labels, and may be right where the two differ.
        """
        return self.figure != EXPECTED_ACCURACY

    def used(self, values: ArrayLike) -> np.ndarray:
        """Return the share of the tolerance that each value uses. An undefined one stays NaN."""
        fall = self.reference - np.asarray(values)
        fall = np.abs(fall) if self.figure == _SELECTION_RATE else fall
        return fall / (self.tolerance + _ROUNDING)

    def holds(self, values: ArrayLike) -> np.ndarray:
        """Return whether each value is within the tolerance."""
        return self.used(values) <= 1


def checked_guards(option: Any) -> Any:
    """Validate the option, and return it as a run records it: None, a preset's name, or a dict."""
    if option is None or (isinstance(option, str) and option in PRESETS):
        return option
    if not isinstance(option, Mapping):
        raise DiverseError(
            "guards must be 'auto', 'strict', or a mapping such as {'recall': 0.02}, "
            f"not {option!r}."
        )
    checked: dict[str, Any] = {}
    for figure, allowed in option.items():
        check_choice("guard", figure, FIGURES)
        if not (isinstance(allowed, str) and allowed == "auto"):
            allowed = check_number(f"The guard {figure!r}, unless 'auto',", allowed, 0)
            if allowed >= _MOST_FALL and figure != _SELECTION_RATE:
                raise DiverseError(
                    f"A guard says how far {figure} may fall from the model's, such as 0.02, and "
                    f"not its least value. It must be below {_MOST_FALL}, unlike {allowed:g}."
                )
        checked[figure] = allowed
    return checked or None


def _by_figure(option: Any) -> Mapping[str, Any]:
    return option if isinstance(option, dict) else PRESETS[option or "auto"]


def guards_for(
    option: Any, outcome: Outcome, is_binary: bool, label: int | None
) -> Iterator[Guard]:
    """Yield the guards that `option` asks for, around the reference's `outcome`.

    `option` is None, a preset's name, or the user's dict of guards. A guard cannot apply if it
    needs two classes and there are more, or if its metric is undefined on these rows. A preset's
    guard is then skipped, and one that the user named is refused.
    """
    is_named = isinstance(option, dict)
    for figure, allowed in _by_figure(option).items():
        if not is_binary and figure not in FOR_ANY_CLASSES:
            cause = "it is for two classes"
        elif math.isnan((guard := Guard.around(figure, allowed, outcome, label)).reference):
            cause = "it is not defined on the validation rows, where a class is missing from "
            cause += "the model's decisions" if figure == "precision" else "the labels"
        else:
            yield guard
            continue
        if is_named:
            whose = "" if label is None else f" for label {label}"
            raise DiverseError(f"There can be no guard on {figure}{whose}: {cause}.")


@dataclass(frozen=True, eq=False)
class ReferenceMetrics:
    """Measures candidates on the validation rows for the `guards`.

    Attributes:
        is_enforced: if not, the guards are the automatic ones, and only watched.
        tempered: under guards, the reference's losses at its own best temperature.
        chances: by label, those of an `Outcome`, if a guard needs them.
    """

    task: Task
    labels: np.ndarray
    weights: np.ndarray
    guards: tuple[Guard, ...]
    is_enforced: bool
    tempered: np.ndarray | None
    chances: Mapping[int | None, np.ndarray]

    @classmethod
    def of(
        cls,
        task: Task,
        labels: np.ndarray,
        weights: Any,
        reference: np.ndarray,
        option: Any,
        decisions: Any = None,
    ) -> "ReferenceMetrics":
        """Build the guards that `option` asks for, around the `reference`'s predictions.

        `option` is the user's `guards`. If it is None, the automatic guards are measured but not
        enforced. Here and in `figures`, `decisions` are those of a model with a rule of its own;
        None means that they follow from its predictions.
        """
        option = checked_guards(option)
        weights = normalised(weights, len(labels))
        if isinstance(option, dict) and not task.decides:
            raise DiverseError("These guards are on decisions. Pass a threshold or top_k too.")
        chances = {
            label: calibrated(part, part_predictions, part.truth(y))
            for label, part, part_predictions, y in _deciding_parts(task, reference, labels)
            if EXPECTED_ACCURACY in _by_figure(option)
        }
        guards = tuple(
            guard
            for label, outcome in _outcomes(task, reference, labels, chances, decisions).items()
            for guard in guards_for(option, outcome, outcome.scores is not None, label)
        )
        tempered = task.tempered_losses(labels, reference, weights) if option else None
        return cls(task, labels, weights, guards, option is not None, tempered, chances)

    @property
    def tempered_loss(self) -> float | None:
        return None if self.tempered is None else float(np.mean(self.weights * self.tempered))

    @property
    def columns(self) -> list[str]:
        """The columns that `figures` adds to the candidate table."""
        losses = [] if self.tempered is None else [TEMPERED_LOSS, f"{TEMPERED_LOSS}_error"]
        return [guard.column for guard in self.guards] + losses

    def figures(
        self, predictions: np.ndarray, skip: Collection[str] = (), decisions: Any = None
    ) -> dict[str, float]:
        """Measure one candidate from its validation `predictions`, and return its `columns`.

        `skip` names the guards' columns that the caller already has. If any prediction is not
        finite, every value is NaN, which fails the guards.
        """
        names = [name for name in self.columns if name not in skip]
        if not np.isfinite(predictions).all():
            return dict.fromkeys(names, math.nan)
        wanted = [guard for guard in self.guards if guard.column in names]
        outcomes = {}
        if wanted:
            outcomes = _outcomes(self.task, predictions, self.labels, self.chances, decisions)
        values = [FIGURES[guard.figure](outcomes[guard.label])[0] for guard in wanted]
        if self.tempered is not None:
            losses = self.task.tempered_losses(self.labels, predictions, self.weights)
            # The error is that of the rise over the reference's loss, paired row by row.
            rise = self.weights * (losses - self.tempered)
            means = rise.mean(), np.mean(self.weights * rise), np.mean(rise**2)
            values += [np.mean(self.weights * losses), error_of_mean(*means, self.weights)]
        return dict(zip(names, map(float, values), strict=True))

    def with_guard_column(self, candidates: pd.DataFrame) -> pd.DataFrame:
        """Add a column that says whether each candidate passes all the guards."""
        if not self.guards:
            return candidates
        return candidates.assign(**{PASSES_GUARDS: self._holds(candidates).all(axis=0)})

    def note_failing_members(self, candidates: pd.DataFrame, is_member: np.ndarray) -> None:
        """Note a caveat if a member fails a guard, as it may where the loss alone admits it."""
        if not self.guards:
            return
        holds = self._holds(candidates)
        if failing := np.count_nonzero(is_member & ~holds.all(axis=0)):
            worst = [
                _worst(guard, candidates[guard.column].to_numpy()[is_member])
                for guard, passes in zip(self.guards, holds, strict=True)
                if not passes[is_member].all()
            ]
            caveat(
                "unguarded",
                f"{failing:,} of the {is_member.sum():,} members would fail the usual guards: on "
                f"the validation rows, {'; '.join(worst[:3])}. To leave such models out, pass "
                "--guards auto (guards='auto').",
            )

    def _holds(self, candidates: pd.DataFrame) -> np.ndarray:
        """Return whether each guard holds for each candidate, (guards, candidates)."""
        return np.array([guard.holds(candidates[guard.column]) for guard in self.guards])


def in_words(figure: str, label: Any = None) -> str:
    """Return a metric's name as a message spells it."""
    words = "AUC" if figure == "auc" else figure.replace("_", " ")
    return words if label is None else f"{words} for label {label}"


def _worst(guard: Guard, values: np.ndarray) -> str:
    """Say in words how far the worst of the members' `values` is from the reference's."""
    value = values[guard.used(values).argmax()]
    moves = "falls" if value < guard.reference else "rises"
    name = in_words(guard.figure, guard.label)
    if guard.figure == _SELECTION_RATE and guard.label is None:
        name = "the rate of class 1"  # which need not be the favourable one
    return f"{name} {moves} from {guard.reference:.1%} to {value:.1%}"


def _deciding_parts(
    task: Task, predictions: np.ndarray, labels: np.ndarray
) -> Iterator[tuple[int | None, Task, np.ndarray, np.ndarray]]:
    """Yield each part of the task that makes decisions, led by its label.

    The label is None for a task with one decision per row.
    """
    for label, (part, part_predictions, y) in enumerate(task.parts(predictions, labels)):
        if part.decides:
            yield None if part is task else label, part, part_predictions, y


def _outcomes(
    task: Task,
    predictions: np.ndarray,
    labels: np.ndarray,
    chances: Mapping[Any, np.ndarray],
    decisions: Any,
) -> dict[int | None, Outcome]:
    """Return one model's `Outcome` for each label, or under None with one decision per row.

    `labels` are the rows' targets. `decisions` replace those that the predictions imply, and
    `chances` are the reference's calibrated probabilities, if a guard needs them.
    """
    return {
        label: Outcome(
            part.decide(part_predictions) if decisions is None else decisions,
            part.truth(y),
            part.ranking_scores(part_predictions) if part.is_binary else None,
            chances.get(label),
        )
        for label, part, part_predictions, y in _deciding_parts(task, predictions, labels)
    }
