"""Tell what a new version of a model changes, and whether ordinary retraining explains that."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from diverse_tf.analysis.versions import Version
from diverse_tf.data.files.storage import (
    read_arrays,
    reading,
    table_arrays,
    table_from,
    write_arrays,
)
from diverse_tf.errors import DiverseError, FileError, caveat, noted, noting
from diverse_tf.improving.previous import previous_on_test
from diverse_tf.models.model import has_users_rule
from diverse_tf.runs.run import FORECAST, OWN_ROWS, Run
from diverse_tf.runs.update import (
    BY_GROUP_FILE,
    SWAPS_FILE,
    UPDATE,
    Update,
    measured_update,
    reference_version,
)
from diverse_tf.runs.validity import FAILING
from diverse_tf.steps.comparison import ComparisonStep
from diverse_tf.steps.context import Context
from diverse_tf.steps.search import SEARCH
from diverse_tf.steps.step import FindingStep, Work
from diverse_tf.tasks import MultiLabel

_FILE = "update.npz"
_GROUPS = "groups."
_VERSIONS = ("old", "new")


class UpdateStep(FindingStep[Update]):
    """Saves and loads an update. Its subclasses say where the two versions come from."""

    name = UPDATE
    decides_the_verdict = True
    files = (_FILE, BY_GROUP_FILE, SWAPS_FILE)

    def facts(self, value: Update) -> dict[str, Any]:
        return {UPDATE: value.facts}

    @classmethod
    def save(cls, value: Update, folder: Path) -> None:
        arrays = {
            f"{name}.{part}": array
            for name in _VERSIONS
            for part, array in getattr(value, name)._asdict().items()
        }
        write_arrays(folder / _FILE, arrays | table_arrays(value.groups, _GROUPS))

    @classmethod
    def load(cls, folder: Path, summary: Mapping[str, Any]) -> Update | None:
        if not summary.get(UPDATE):
            return None
        arrays = read_arrays(folder / _FILE)
        with reading(folder / _FILE):
            old, new = (
                Version(*(arrays.get(f"{name}.{part}") for part in Version._fields))
                for name in _VERSIONS
            )
            return Update(old, new, table_from(arrays, _GROUPS), summary[UPDATE])


class ReviewedUpdate(UpdateStep):
    """Sets the reviewed model against the `previous` one, and its forecast's refits."""

    needs = (SEARCH,)
    uses = (FORECAST, OWN_ROWS)

    def __init__(self, context: Context, previous: Any) -> None:
        """Run the previous model on the test rows, so that one which cannot is refused at once."""
        if isinstance(context.model.task, MultiLabel):
            raise DiverseError(
                "previous is for models with one decision per row. Compare one label at a time."
            )
        # Why the plan has no forecast, if it has none.
        self.why_no_forecast = ""
        earlier = noted()
        with noting():
            self.old = previous_on_test(
                previous,
                context.parts,
                context.data(),
                context.seed,
                has_users_rule(context.model),
            )
            doubts = [entry for entry in noted() if entry not in earlier]
        # What is wrong with the previous model must not undo the review of the new one.
        for code, message in doubts:
            caveat("previous_model" if code in FAILING else code, message, is_warned=True)

    def provenance(self) -> dict[str, Any]:
        """Identify the previous model by its results on the test rows."""
        digest = hashlib.sha256()
        for array in self.old:
            digest.update(b"-" if array is None else array.astype(np.float32).tobytes())
        return {"sha256": {"previous": digest.hexdigest()}}

    def run(self, work: Work) -> Update:
        """Measure the update. With one table, it is on the rows that the model was fitted to."""
        on_own_rows = OWN_ROWS in work.results
        run = work.results[OWN_ROWS if on_own_rows else SEARCH].run
        forecast: Run | str
        if on_own_rows:
            forecast = run
        elif FORECAST in work.results:
            forecast = work.results[FORECAST].run
        else:
            forecast = not_retrained(work.errors.get(FORECAST, self.why_no_forecast))
        versions = {"previous": self.old, "new": reference_version(run.rashomon_set)}
        return measured_update(run, versions, forecast, on_own_rows)


class ComparedUpdate(UpdateStep):
    """Sets the second of two compared models against the reference.

    Attributes:
        versions: the old and then the new one, by name.
        retrain: makes a forecast of the new one, or is the reason why there can be none.
    """

    needs = (ComparisonStep.name,)

    def __init__(
        self, versions: Mapping[str, Version], retrain: Callable[[Work], Run] | str
    ) -> None:
        self.versions = versions
        self.retrain = retrain

    def run(self, work: Work) -> Update:
        """Retrain the new version if possible, and measure the update either way."""
        try:
            forecast = self.retrain if isinstance(self.retrain, str) else self.retrain(work)
        except FileError:
            raise
        except DiverseError as error:
            forecast = not_retrained(error)
        return measured_update(work.results[ComparisonStep.name].run, self.versions, forecast)


def not_retrained(cause: object) -> str:
    """Return the sentences that say why an update is not set beside any retraining."""
    return f"The new model could not be retrained. {cause}"
