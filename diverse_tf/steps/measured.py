"""Hold what the steps that measure a set of models have in common: search, forecast, comparison."""

import platform
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import numpy as np

from diverse_tf import __version__
from diverse_tf.analysis.curves import most_contested
from diverse_tf.data.prepared import Data
from diverse_tf.data.splits import Split
from diverse_tf.models.files import Loading
from diverse_tf.models.model import Described
from diverse_tf.models.model_set import ModelSet, no_models
from diverse_tf.retraining.churn import with_forecast
from diverse_tf.runs.folder import RunClaim, write_run
from diverse_tf.runs.run import Run
from diverse_tf.runs.sources import source_of
from diverse_tf.runs.summary import summary_of
from diverse_tf.sets.rashomon_set import RashomonSet
from diverse_tf.steps.context import Context
from diverse_tf.steps.step import ResultStep, Work


@dataclass(frozen=True, eq=False)
class MeasuredSet:
    """Holds a run, and the models behind its set. An `Audit` is the user's view of one.

    Attributes:
        models: returns the members, after opening their files if need be.
        save_models: writes their files into a folder.
        to_rank: the members across which features may be ranked.
        earlier_seconds: the time that an interrupted call has spent on it.
        steps: the results that have folders inside its own, by name.
    """

    run: Run
    models: Callable[[], ModelSet] = no_models
    save_models: Callable[[Path], None] = lambda _: None
    to_rank: ModelSet | None = None
    earlier_seconds: float = 0.0
    steps: Mapping[str, Any] = field(default_factory=dict)

    @property
    def summary(self) -> dict[str, Any]:
        """The run's summary."""
        return self.run.summary

    @classmethod
    def of(cls, run: Run, models: ModelSet | None, **fields: Any) -> Self:
        """Return the result for models that are in memory, or for none."""
        if models is None:
            return cls(run, **fields)
        return cls(run, lambda: models, models.save, **fields)


class SetStep(ResultStep[MeasuredSet]):
    """Gets a set of models from somewhere, and measures it on the test rows of `data`."""

    def __init__(self, data: Data) -> None:
        self.data = data
        data.note_caveats()

    @abstractmethod
    def _set_provenance(self) -> dict[str, Any]:
        """Return what identifies the models, and how they were found."""

    def _former_settings(self) -> Mapping[str, Any]:
        """Return the value that each setting had in runs from before it existed."""
        return {}

    def provenance(self) -> dict[str, Any]:
        """Return the contents of run.json: the subclass's part, the data's hashes and versions."""
        provenance = self._set_provenance()
        # A ranking step, if there is one, fills in "features" and "patch_size".
        hashes = {"features": None, "annotations": self.data.annotations.sha256()}
        return provenance | {
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "weights": self.data.weights_sha256(),
            "patch_size": None,
            "sha256": provenance["sha256"] | hashes | self.data.sha256,
            "versions": versions() | provenance.get("versions", {}),
        }

    def claim(self, folder: Path, provenance: Mapping[str, Any]) -> RunClaim:
        return RunClaim(folder, provenance, self._former_settings())

    @classmethod
    def save(cls, value: MeasuredSet, folder: Path) -> None:
        value.save_models(folder)
        write_run(folder, value.run)

    @property
    def loading(self) -> Loading:
        """The options for opening the model files in the folders inside its own."""
        return Loading()

    def _run_of(
        self,
        work: Work,
        members: RashomonSet,
        facts: Mapping[str, Any],
        rows: Mapping[str, Split],
        **fields: Any,
    ) -> Run:
        """Return the run of a set, with its summary and the rows to store.

        `facts` go into the summary, and the `fields` are further ones of `Run`.
        """
        summary = summary_of(members, self.data, work.provenance["settings"]["seed"], facts)
        rows = dict(rows)
        # Where there are input rows, keep the most contested ones, and all if they are few enough.
        if source_of(summary).reads_rows:
            test = self.data.splits["test"]
            contested = most_contested(with_forecast(members.samples, members, summary))
            rows["examples"] = test.take(contested)
            if (test_rows := test.stored_copy()) is not None:
                rows["test_rows"] = test_rows
        return Run(work.provenance, summary, members, self.data.annotations, rows, **fields)


def provenance_around(
    context: Context, data: Data, source: Described, settings: Mapping[str, Any], sites: Any = None
) -> dict[str, Any]:
    """Return run.json's record of a set of versions of the user's model, to recognise it later.

    `source` makes the versions: it is the model's knobs, a retrainer or the like. `settings` are
    the step's own. `sites` are the places for a network's knobs, as the user asked for them.
    """
    model = context.model
    provenance = context.model_provenance(source, data)
    return provenance | {
        "settings": {**settings, **provenance["settings"]},
        "versions": provenance["versions"] | {"cma": version("cma")},
        "task": model.task.kind,
        "asked": {"sites": sites},
        "members": {"kind": model.kind, "suffix": model.files.suffix_of(model.wrapped)},
    }


def first_few(models: ModelSet) -> ModelSet:
    """Return as many of the models as a ranking may run."""
    return models.take(range(len(models))[: models.most_queried])


def validation_copy(data: Data) -> Split:
    """Return a copy of the validation rows, which later edits to the user's arrays do not reach."""
    val = data.splits["val"]
    return val.take(np.arange(len(val)))


def versions() -> dict[str, str]:
    """Return the versions of this package, Python and NumPy."""
    return {
        "diverse_tf": __version__,
        "python": platform.python_version(),
        "numpy": version("numpy"),
    }
