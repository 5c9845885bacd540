"""`Model` is all that the package asks of a user's model.

docs/reference/architecture.md shows an adapter. A *plain* model is an object of the user's own
library, without an adapter. `inputs` hold one array for each input of the model, rows first.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import pandas as pd

from diverse_tf.data.classes import check_class_count, encoded
from diverse_tf.data.columns import ColumnRoles, Feed, Slot, choose_columns
from diverse_tf.data.prepare import Settled
from diverse_tf.data.prepared import Data
from diverse_tf.data.splits import Split
from diverse_tf.data.tables import Table
from diverse_tf.errors import PASS_REFIT, DiverseError, NoKnobsError
from diverse_tf.models.files import Loading, ModelFiles
from diverse_tf.models.knobs import KnobOptions, Knobs
from diverse_tf.models.variants import Variants
from diverse_tf.tasks import Task
from diverse_tf.tasks.multilabel import MultiLabel
from diverse_tf.tasks.regression import Regression

REFERENCE = "reference"
_FINGERPRINT_ROWS = 4


Predict = Callable[[], np.ndarray]


class Described(Protocol):
    """Is a source of other versions of a model, such as its `Knobs` or its `Retrainer`."""

    def described(self) -> dict[str, Any]:
        """Return the JSON that a run records, so that those versions can be opened again."""


class Stored(NamedTuple):
    """Holds what a saved run has of its model, and the `inputs` of its validation rows.

    `is_original` is whether the model is the user's own object, and not loaded from the run's file.
    """

    provenance: Mapping[str, Any]
    arrays: Mapping[str, np.ndarray]
    inputs: Sequence[np.ndarray]
    is_original: bool

    @classmethod
    def for_a_worker(
        cls, settings: Mapping[str, Any], network: Any, inputs: Sequence[np.ndarray]
    ) -> Self:
        """Return what a worker is sent in place of a run: two parts of `Model.provenance`."""
        return cls({"settings": settings, "network": network}, {}, inputs, is_original=False)

    @property
    def is_a_run(self) -> bool:
        """Whether this comes from a run's folder, and was not sent to a worker."""
        return "fingerprint" in self.provenance


@dataclass(frozen=True, eq=False)
class Model(ABC):
    """Adapts the models of one library to the package.

    An adapter sets `kind` and `files`, and implements the abstract methods. It overrides `knobs`
    to support searches, and `retrainer` to support forecasts, and may inherit from `Averaging` and
    `NetworkTraits` too. By default, the model reads one matrix of numbers. An instance is frozen,
    so methods return changed copies.

    Attributes:
        wrapped: the plain model, which is never changed.
        options: the user's options that say what its output is, and how decisions follow from that.
        feeds: the columns that it reads of a table, once `for_table` has chosen them.
        task: what it predicts, once `infer_task` has inferred that.
    """

    wrapped: Any
    options: Mapping[str, Any] = field(default_factory=dict)
    feeds: list[Feed] | None = None
    task: Task = field(default_factory=Regression)

    kind: ClassVar[str]  # a unique name, by which a stored run finds the adapter again
    files: ClassVar[ModelFiles]  # saves and loads the library's plain models

    @classmethod
    @abstractmethod
    def takes(cls, candidate: Any) -> bool:
        """Tell whether this adapter handles `candidate`, which may be an object of any type."""

    @abstractmethod
    def infer_task(self, x: Any, name: str) -> Self:
        """Return a copy whose `task` is inferred from the model, `options` and the rows `x`.

        `x` is as the user passed it, and `name` is what an error message calls it.
        """

    @abstractmethod
    def predict(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Return the predictions, (rows, ...), in the form that `task.predict` gives.

        They are probabilities for a classifier, and not logits or decisions.
        """

    def own_decisions(self, inputs: Sequence[np.ndarray]) -> np.ndarray | None:
        """Return each row's decision by the model's own rule, such as a tuned threshold.

        Return None if it has no such rule, or if the user has overridden it.
        """
        return None

    def twin(self, plain: Any, inputs: Sequence[np.ndarray]) -> Self:
        """Return a copy that wraps `plain`, another model of this library.

        It keeps the task and the options. `inputs` are sample rows that both models take.
        """
        return replace(self, wrapped=plain)

    def knobs(self, options: KnobOptions) -> Knobs:
        """Return the parameters that a search may vary, or raise `NoKnobsError` if none."""
        raise NoKnobsError.of(self.wrapped)

    def retrainer(self, data: Data, options: Mapping[str, Any]) -> Any:
        """Return a `Retrainer` that trains this model again on `data`, or refuse.

        `options` are those of `forecast`. The type is not named here, since it depends on this one.
        """
        raise DiverseError(f"{described_by_type(self)} cannot be trained again here. {PASS_REFIT}")

    def note_caveats(self) -> None:  # noqa: B027
        """Record, with `caveat`, any problems of the model that its fit may not reveal."""

    # Reading data: `prepare` calls these.

    def for_table(self, table: Table, roles: ColumnRoles) -> Self:
        """Return a copy whose `feeds` say which columns of `table` go to each input."""
        return replace(self, feeds=choose_columns([Slot("", None, is_text=False)], table, roles))

    def read(self, table: Table, quiet: bool) -> Any:
        """Return the model's x from a table: the columns of `feeds`, or else all of them.

        If `quiet`, do not warn about the table.
        """
        return self.feeds[0].read(table) if self.feeds else table.numbers(table.cells).to_numpy()

    def inputs_of(self, x: Any, name: str = "x") -> tuple[np.ndarray, ...]:
        """Check the user's `x`, and return it as one array for each input.

        `name` is what an error message calls it.
        """
        if np.ndim(x) != 2 or not np.size(x):
            raise DiverseError(f"{name} must be a matrix of numbers, not of shape {np.shape(x)}.")
        table = Table.of(pd.DataFrame(x), name)
        return (table.numbers(table.cells).to_numpy(),)

    def x_of(self, inputs: Sequence[np.ndarray]) -> Any:
        """Return the x for these `inputs`, as a model that was loaded from a file takes it.

        This is the reverse of `inputs_of`.
        """
        return inputs[0]

    def settle(
        self, x: Mapping[str, Any], y: Mapping[str, Any], classes: Sequence[Any] | None
    ) -> Settled[Self]:
        """Infer the task and the decision rule, and convert each split to inputs and labels.

        `x` and `y` are keyed by the name of the split, and "test" must be among them. The task is
        inferred on the first split. `classes` are the user's class names, if any.
        """
        y, class_names = encoded(y, classes)
        first_split = next(iter(x))
        model = self.infer_task(x[first_split], f"{first_split} x")
        if isinstance(model.task, MultiLabel) and class_names is None:
            class_names = [*map(str, getattr(y[first_split], "columns", ()))] or None
        check_class_count(class_names, model.task)
        splits = {
            split: Split(model.inputs_of(x[split], f"{split} x"), model._labels_of(y[split], split))
            for split in x
        }
        model = with_users_rule(model, len(splits["test"]))
        return Settled(model, model.task, splits, class_names, inputs_of=model.inputs_of)

    # Saving to a run's folder, and restoring from it.

    def provenance(
        self, variants: Described, inputs: Sequence[np.ndarray], predict: Predict | None = None
    ) -> dict[str, Any]:
        """Return the model's part of run.json.

        The model is identified by its predictions on the validation `inputs`. If the caller keeps
        those, `predict` returns them.
        """
        predictions = predict() if predict else self.predict(inputs)
        rounded = predictions.astype(np.float32)  # threads may add up in any order
        return {
            "settings": {"threshold": self.task.threshold, "top_k": self.task.top_share},
            "sha256": {"model": hashlib.sha256(rounded.tobytes()).hexdigest()},
            "versions": {},
            "devices": ["CPU"],
            "model_name": type(self.wrapped).__name__,
            "fingerprint": self._fingerprint(inputs),
            "network": variants.described(),
        }

    def storable(self) -> Any:
        """Return the plain model that a run saves, or None if it cannot be saved."""
        return self.wrapped

    @property
    def loading(self) -> Loading:
        """The options for loading the file of a `twin` of this model."""
        return Loading()

    @classmethod
    def restored(cls, plain: Any, stored: Stored) -> Self:
        """Wrap `plain` with the task and the settings that it had. Refuse any other model."""
        model = cls._reopened(plain, stored)
        if stored.is_a_run and not same_outputs(
            stored.provenance["fingerprint"], model._fingerprint(stored.inputs)
        ):
            raise DiverseError("This is not the model that was audited: its predictions differ.")
        return model

    def restored_variants(self, stored: Stored) -> Variants:
        """Rebuild the knobs of a stored run, under which its modulations give its members."""
        settings = stored.provenance["settings"]
        sites = stored.provenance["asked"]["sites"]
        return self.knobs(KnobOptions(sites, settings["seed"], settings["latent_dim"]))

    # The steps of the methods above that an adapter may override.

    def _labels_of(self, y: Any, split: str) -> np.ndarray | None:
        """Return `y` as the task's targets, or None if the split has no labels."""
        return None if y is None else self.task.targets(y, f"{split} y")

    def _fingerprint(self, inputs: Sequence[np.ndarray]) -> dict[str, Any]:
        """Return a few outputs that identify the model, up to another machine's rounding."""
        outputs = self.predict([array[:_FINGERPRINT_ROWS] for array in inputs])
        return {"logits": outputs.ravel().tolist(), "tolerance": 1e-4}

    @classmethod
    def _reopened(cls, plain: Any, stored: Stored) -> Self:
        """Wrap a model from a file, as it was once it had seen the stored rows.

        Its task is inferred again, and the run's stored settings serve as the user's options.
        """
        model = cls(plain, stored.provenance["settings"])
        model = model.infer_task(model.x_of(stored.inputs), "the stored rows")
        return with_users_rule(model, None)


AnyModel = TypeVar("AnyModel", bound=Model)


def has_users_rule(model: Model) -> bool:
    """Return whether the user has set a `threshold` or a `top_k`."""
    return any(model.options.get(name) is not None for name in ("threshold", "top_k"))


def with_users_rule(model: AnyModel, test_rows: int | None) -> AnyModel:
    """Return a copy whose task decides by the user's `threshold` or `top_k`, if any.

    `test_rows` is the size of the test split, of which a `top_k` is taken.
    """
    rule = model.options.get("threshold"), model.options.get("top_k")
    return replace(model, task=model.task.deciding_at(*rule, test_rows))


def described_by_type(model: Model) -> str:
    """Return the words by which a message begins to speak of the model."""
    return f"A model of the type {type(model.wrapped).__name__}"


def same_outputs(first: Mapping[str, Any] | None, second: Mapping[str, Any] | None) -> bool:
    """Return whether two fingerprints agree, up to the rounding of another machine."""
    if first is None or second is None:
        return first is second
    first_logits = np.array(first["logits"])
    second_logits = np.array(second["logits"])
    tolerance = 10 * first["tolerance"] * max(1.0, np.abs(first_logits).max())
    return first_logits.shape == second_logits.shape and np.allclose(
        first_logits, second_logits, rtol=0, atol=tolerance
    )
