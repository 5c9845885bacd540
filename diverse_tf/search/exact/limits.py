"""Say which models and sizes the exact solver takes, before it does any work."""

from diverse_tf.errors import DiverseError
from diverse_tf.models.knobs import Knobs
from diverse_tf.models.linear_form import HasLinearForm, LinearForm
from diverse_tf.search.exact.losses import ConvexLoss, convex_loss

MOST_COEFFICIENTS = 500
MOST_VALIDATION_CELLS = 20_000_000  # rows × coefficients; the solver needs about 50 bytes for each
# Rows × validation rows × terms × rival classes². All of Adult is about 10¹⁰.
MOST_WORK = 1e11
MOST_WORK_UNASKED = 2e10  # where the user has not named the method
# Below these, a row's time is mostly in the exponentials and in the solver's own steps.
_LEAST_TERMS = 50
_LEAST_VALIDATION_ROWS = 2000


class TooLargeError(DiverseError):
    """The model's set could be solved, but it is past a limit. The message is a clause."""


def solvable_form(knobs: Knobs | None) -> tuple[LinearForm, ConvexLoss]:
    """Return the model as a linear form with its loss, or raise a clause that says why not."""
    if knobs is None or not isinstance(knobs, HasLinearForm):
        raise DiverseError("it is not a linear model of scikit-learn or statsmodels")
    form = knobs.linear_form()
    if knobs.task.top_share is not None:
        raise DiverseError("under top_k a row's decision depends on all the other rows")
    return form, convex_loss(knobs.task, form.link)


def check_size(form: LinearForm, rows: int, val_rows: int, most_work: float) -> None:
    """Raise a `TooLargeError` if solving these `rows` would take too long or too much memory."""
    coefficients = form.coefficients.size
    rivals = len(form.coefficients)
    if coefficients > MOST_COEFFICIENTS:
        raise TooLargeError(
            f"it has {coefficients:,} coefficients, and the limit is {MOST_COEFFICIENTS}"
        )
    if val_rows * coefficients > MOST_VALIDATION_CELLS:
        raise TooLargeError(
            f"with {coefficients:,} coefficients the limit is "
            f"{MOST_VALIDATION_CELLS // coefficients:,} validation rows, and there are {val_rows:,}"
        )
    terms = max(coefficients // rivals, _LEAST_TERMS)
    most_rows = int(most_work // (max(val_rows, _LEAST_VALIDATION_ROWS) * terms * rivals**2))
    if rows > most_rows:
        classes = f" for {rivals + 1} classes" if rivals > 1 else ""
        raise TooLargeError(
            f"with {coefficients:,} coefficients{classes} and {val_rows:,} validation rows the "
            f"limit is {most_rows:,} test rows, and there are {rows:,}"
        )
