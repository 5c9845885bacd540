"""Find the caveats that keep a run's figures from meaning what they seem to."""

from collections.abc import Collection, Iterator

import numpy as np

from diverse_tf.errors import Caveat
from diverse_tf.improving.record import Record
from diverse_tf.runs.limits import Line
from diverse_tf.runs.names import decision_name
from diverse_tf.runs.run import Run, other_members
from diverse_tf.runs.sources import source_of
from diverse_tf.sets.fit_checks import misfit_on_test
from diverse_tf.sets.rules import Rule

NARROW = "narrow_set"
# With any of these, the figures are not those of the model on new rows.
INVALIDATING = (
    *("near_chance", "class_order", "same_rows", "shared_rows", "missing_classes"),
    *("shuffled_rows", "untrained", "constant_model"),
    *("unfitted_preprocess", "wrong_recipe", "assumed_recipe"),  # stored runs may have these
)
FAILING = (*INVALIDATING, "unchecked_val", NARROW)

_EMPTY = Caveat(NARROW, "It admitted no other model, so shows nothing.")
_MIN_SLACK = 1e-3
_MIN_DISTANCE = 1e-5
_FEW_ROWS = 10  # which may all be decided alike by chance


def invalidating_caveats(run: Run) -> list[dict[str, str]]:
    """Return the run's caveats that undo its figures."""
    return [caveat for caveat in run.summary["caveats"] if caveat["code"] in INVALIDATING]


def faults_of(run: Run, allowed: Collection[str]) -> list[Caveat]:
    """Return all that keeps the run from passing any limit."""
    faults = _failing_caveats(run, allowed)
    return faults if other_members(run.summary) else [*faults, _EMPTY]


def validity(
    run: Run | Record, allowed: Collection[str], whose: str = "the audit"
) -> Iterator[Line]:
    """Yield the lines of a check on whether the run can be held to limits at all.

    One line fails if the run has a caveat that undoes its figures, unless its code is `allowed`.
    Another tells if no model was found, or no member admitted. `whose` is what the lines call the
    run.
    """
    causes = [
        f"{message} To accept that, pass --allow {code} (allow=)."
        for code, message in _failing_caveats(run, allowed)
    ]
    yield Line.of(f"{whose} is valid", not causes, " ".join(causes) or "No caveat invalidates it.")
    if isinstance(run, Record):
        yield Line.of("a model was found", run.summary["found"], run.summary["message"])
    elif not other_members(run.summary):
        yield Line.of(f"{whose} has members", False, _EMPTY.message)


def caveats_of_test_rows(run: Run, known: Collection[str]) -> list[Caveat]:
    """Return the caveat, if any, that only the model's predictions on the test rows show.

    It is that the model treats all rows alike or, in a review, that it does not fit their labels.
    The latter is left out if one of the `known` codes of caveats invalidates the run already.
    """
    rashomon_set = run.rashomon_set
    if constant := constant_model(run):
        return [constant]
    if not run.summary["review"] or rashomon_set.labels is None or {*known} & {*INVALIDATING}:
        return []
    misfit = misfit_on_test(rashomon_set.task, rashomon_set.labels, rashomon_set.reference)
    return [misfit] if misfit else []


def constant_model(run: Run) -> Caveat | None:
    """Return a caveat if the model treats all the test rows alike. It would meet any limit.

    A comparison of two versions gets none, since the changes between them still matter.
    """
    rashomon_set = run.rashomon_set
    rows = len(rashomon_set.reference)
    if rows < _FEW_ROWS or run.summary["changes"]:
        return None
    if rashomon_set.task.decides and _is_constant(rashomon_set.reference_decisions):
        first = rashomon_set.reference_decisions[0]
        outcome = "the same labels" if np.ndim(first) else repr(decision_name(run, first))
    elif _is_constant(rashomon_set.reference):
        outcome = "the same prediction"
    else:
        return None
    return Caveat(
        "constant_model",
        f"The model gives {outcome} to all {rows:,} test rows, so it looks steady and fair without "
        "telling any case from another. Check that the rows are scaled and encoded as in training, "
        "and that the model decides at the threshold that you use.",
    )


def _is_constant(values: np.ndarray) -> bool:
    return bool((values == values[0]).all())


def _failing_caveats(run: Run | Record, allowed: Collection[str]) -> list[Caveat]:
    """Return the caveats that fail a check, with any of too narrow a set, unless `allowed`."""
    caveats = [Caveat(**caveat) for caveat in run.summary["caveats"]]
    if isinstance(run, Run):
        caveats += _too_narrow(run)
    return [caveat for caveat in caveats if caveat.code in FAILING and caveat.code not in allowed]


def _too_narrow(run: Run) -> Iterator[Caveat]:
    """Yield a caveat if the set can hold only near copies of the model, which pass any limit.

    That is so if the user's ε allows next to no rise in the loss, or if even the farthest member of
    a search or a review predicts almost as the model does on the validation rows.
    """
    rashomon_set = run.rashomon_set
    rule = run.rashomon_set.rule
    is_user_epsilon = run.provenance["settings"].get("epsilon") != "auto"
    if isinstance(rule, Rule) and is_user_epsilon and rule.slack < _MIN_SLACK * rule.reference_loss:
        yield Caveat(
            NARROW,
            f"Its epsilon, {rule.epsilon:g}, is under {_MIN_SLACK:.1%} of the loss, which leaves "
            "out models that are as good. Raise it with --epsilon (epsilon=).",
        )
    elif (source_of(run.summary).is_searched or run.summary["review"]) and len(rashomon_set):
        largest_distance = rashomon_set.candidates["val_tvd"].iloc[rashomon_set.members].max()
        unit = rashomon_set.task.unit(run.summary["reference_loss"]["val"], rashomon_set.reference)
        if largest_distance < _MIN_DISTANCE * unit:
            yield Caveat(NARROW, "Its members are all but copies of the model, so show nothing.")
