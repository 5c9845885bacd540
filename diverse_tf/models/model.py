"""`Model` is all that the package asks of a user's model.

docs/architecture.md shows an adapter. A *plain* model is an object of the user's own library,
without an adapter around it. `inputs` hold one array for each input of the model, rows first.
"""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from diverse_tf.data.classes import check_class_count, encoded
from diverse_tf.data.columns import ColumnRoles, Feed, Slot, choose_columns
from diverse_tf.data.prepare import Settled
from diverse_tf.data.prepared import Data
from diverse_tf.data.readers.folders import no_images
from diverse_tf.data.splits import Split
from diverse_tf.data.tables import Table
from diverse_tf.errors import DiverseError, NoKnobsError
from diverse_tf.models.knobs import KnobOptions, Knobs
from diverse_tf.models.retrainer import WAY_OUT, Retrainer
from diverse_tf.models.variants import Variants
from diverse_tf.tasks import Task
from diverse_tf.tasks.multilabel import MultiLabel
from diverse_tf.tasks.regression import Regression

REFERENCE = "reference"
_FINGERPRINT_ROWS = 4
_UNMERGED = "{} has no form that averages several."


Predict = Callable[[], np.ndarray]


class Described(Protocol):
    """Is a source of other versions of a model, such as its `Knobs` or its `Retrainer`."""

    def described(self) -> dict[str, Any]:
        """Return the JSON that a run records, so that those versions can be opened again."""


class Loading(NamedTuple):
    """Holds the options for loading a model's file, which `dv.load` describes.

    A file of weights alone is loaded into a copy of the model `like`, and any file may name the
    types that this model holds.
    """

    custom_objects: Mapping[str, Any] | None = None
    safe_mode: bool = True
    like: Any = None


class Stored(NamedTuple):
    """Holds what a saved run has of its model, and the `inputs` of its validation rows.

    `is_original` is whether the model is the user's own object, and not loaded from the run's file.
    """

    provenance: Mapping[str, Any]
    arrays: Mapping[str, np.ndarray]
    inputs: Sequence[np.ndarray]
    is_original: bool


@dataclass(frozen=True, eq=False)
class Model(ABC):
    """Adapts the models of one library to the package.

    An adapter sets `kind` and `suffix`, and implements the abstract methods. It overrides `knobs`
    to support searches, and `retrainer` to support forecasts. By default, the model reads one
    matrix of numbers. An instance is frozen, so methods return changed copies.

    Attributes:
        given: the user's own model, which is never changed.
        asked: the user's options that say what its output is, and how decisions follow from that.
        feeds: the columns that it reads of a table, once `for_table` has chosen them.
        task: what it predicts, once `infer_task` has inferred that.
    """

    given: Any
    asked: Mapping[str, Any] = field(default_factory=dict)
    feeds: list[Feed] | None = None
    task: Task = field(default_factory=Regression)

    kind: ClassVar[str]  # a unique name, by which a stored run finds the adapter again
    suffix: ClassVar[str]  # of its model files, with the dot; empty if it cannot save any
    stores_code: ClassVar[bool] = True  # False if those files hold only weights

    @classmethod
    @abstractmethod
    def takes(cls, given: Any) -> bool:
        """Tell whether this adapter handles `given`, which may be an object of any type."""

    @abstractmethod
    def infer_task(self, x: Any, name: str) -> Self:
        """Return a copy whose `task` is inferred from the model, `asked` and the rows `x`.

        `x` is as the user passed it, and `name` is what an error message calls it.
        """

    @abstractmethod
    def predict(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Return the predictions, (rows, ...), in the form that `task.predict` gives.

        They are probabilities for a classifier, and not logits or decisions.
        """

    @classmethod
    @abstractmethod
    def save(cls, plain: Any, path: Path) -> None:
        """Write a plain model of this library to `path`, without a pickle."""

    @classmethod
    @abstractmethod
    def load(cls, path: Path, loading: Loading) -> Any:
        """Return the plain model that `save` or `store` wrote to `path`."""

    def own_decisions(self, inputs: Sequence[np.ndarray]) -> np.ndarray | None:
        """Return each row's decision by the model's own rule, such as a tuned threshold.

        Return None if it has no such rule, or if the user has overridden it.
        """
        return None

    def decide(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """Return each row's decision, by the model's own rule or else by the task's."""
        decisions = self.own_decisions(inputs)
        return self.task.decide(self.predict(inputs)) if decisions is None else decisions

    @property
    def has_a_rule_of_the_users(self) -> bool:
        """Whether the user has set a `threshold` or a `top_k`."""
        return any(self.asked.get(name) is not None for name in ("threshold", "top_k"))

    @classmethod
    def suffix_of(cls, plain: Any) -> str:
        """Return the suffix, with its dot, of the file to which `plain` is saved."""
        return cls.suffix

    def twin(self, plain: Any, inputs: Sequence[np.ndarray]) -> Self:
        """Return a copy that wraps `plain`, another model of this library.

        It keeps the task and the options. `inputs` are sample rows that both models take.
        """
        return replace(self, given=plain)

    @classmethod
    def packed(cls, plain: Any) -> Callable[[], Any]:
        """Return a function that gives `plain` back in another process of this program.

        The function is pickled, so override this if the library's models do not survive that.
        """
        return lambda: plain

    @property
    def loading(self) -> Loading:
        """The options for loading the file of a `twin` of this model."""
        return Loading()

    def knobs(self, asked: KnobOptions) -> Knobs:
        """Return the parameters that a search may vary, or raise `NoKnobsError` if none."""
        raise NoKnobsError.of(self.given)

    def named_sites(self, sites: Any, val: Sequence[np.ndarray]) -> Any:
        """Return the `sites` to pass to `knobs`.

        If the user asked for an automatic choice, make it on the validation inputs `val`.
        """
        return sites

    def exportable_sites(self, sites: Sequence[str] | None) -> Sequence[str] | None:
        """Return those of the `sites` with which a member can be exported."""
        return sites

    def retrainer(self, data: Data, options: Mapping[str, Any]) -> Retrainer:
        """Return a `Retrainer` that trains this model again on `data`, or refuse.

        `options` are those of `forecast`.
        """
        raise DiverseError(f"{self._named} cannot be trained again here. {WAY_OUT}")

    def check_merging(self) -> None:
        """Raise a `DiverseError` if models like this one cannot be `merged`."""
        raise DiverseError(_UNMERGED.format(self._named))

    def merged(self, plains: Sequence[Any], inputs: Sequence[np.ndarray]) -> Any:
        """Return one plain model that averages `plains`, which all take the `inputs`."""
        raise DiverseError(_UNMERGED.format(self._named))

    @property
    def averages_logits(self) -> bool:
        """Whether a `merged` model averages logits, as opposed to predictions."""
        return False

    @property
    def latent_dim(self) -> int:
        """The default length of the latent vector z in the paper's search."""
        return 8

    @property
    def trained_sites(self) -> list[str] | None:
        """The `sites` that retraining would change, or None for the default sites."""
        return None

    @property
    def input_names(self) -> list[str]:
        """The name of each array of `inputs`, in order."""
        return ["x"]

    @property
    def channels_first(self) -> bool:
        """Whether the model takes an image with its channels before its height and width."""
        return False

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

    def read_images(self, folder: Path, size: Any) -> tuple[np.ndarray, list[str]]:
        """Return the images in `folder`, at this `size`, and their names.

        The default refuses, for a model that takes no images.
        """
        return no_images(folder, size)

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
            split: Split(model.inputs_of(x[split], f"{split} x"), model.labels_of(y[split], split))
            for split in x
        }
        model = model.deciding_as_asked(len(splits["test"]))
        return Settled(model, model.task, splits, class_names, inputs_of=model.inputs_of)

    def labels_of(self, y: Any, split: str) -> np.ndarray | None:
        """Return `y` as the task's targets, or None if the split has no labels."""
        return None if y is None else self.task.targets(y, f"{split} y")

    def deciding_as_asked(self, test_rows: int | None) -> Self:
        """Return a copy whose task decides by the user's `threshold` or `top_k`, if any.

        `test_rows` is the size of the test split, of which a `top_k` is taken.
        """
        rule = self.asked.get("threshold"), self.asked.get("top_k")
        return replace(self, task=self.task.deciding_at(*rule, test_rows))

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
            "model_name": type(self.given).__name__,
            "fingerprint": self.fingerprint(inputs),
            "network": variants.described(),
        }

    def fingerprint(self, inputs: Sequence[np.ndarray]) -> dict[str, Any]:
        """Return a few outputs that identify the model, up to another machine's rounding."""
        outputs = self.predict([array[:_FINGERPRINT_ROWS] for array in inputs])
        return {"logits": outputs.ravel().tolist(), "tolerance": 1e-4}

    @classmethod
    def store(cls, plain: Any, path: Path, like: Any = None) -> None:
        """Save `plain` in a run's folder, where only this package has to read it.

        `load` will be given the model `like`, if any, so the file may leave out what that holds.
        """
        cls.save(plain, path)

    def storable(self) -> Any:
        """Return the plain model that a run saves, or None if it cannot be saved."""
        return self.given

    @classmethod
    def reopened(cls, plain: Any, asked: Mapping[str, Any], inputs: Sequence[np.ndarray]) -> Self:
        """Wrap a model from a file, as it was after `infer_task` these `inputs`.

        `asked` holds the "settings" of its `provenance`, and the key "network".
        """
        model = cls(plain, asked)
        return model.infer_task(model.x_of(inputs), "the stored rows").deciding_as_asked(None)

    @classmethod
    def restored(cls, plain: Any, stored: Stored) -> Self:
        """Wrap `plain` with the task and the settings that it had in a stored run."""
        return cls.reopened(
            plain,
            stored.provenance["settings"] | {"network": stored.provenance["network"]},
            stored.inputs,
        )

    def restored_variants(self, stored: Stored) -> Variants:
        """Return the `Variants` under which a stored run's modulations give its members."""
        settings = stored.provenance["settings"]
        sites = stored.provenance["asked"]["sites"]
        return self.knobs(KnobOptions(sites, settings["seed"], settings["latent_dim"]))

    @property
    def _named(self) -> str:
        return f"A model of the type {type(self.given).__name__}"
