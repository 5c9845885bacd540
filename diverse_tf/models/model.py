"""`Model`: all that the package asks of a user's model. docs/architecture.md shows an adapter."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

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


class Loading(NamedTuple):
    """`dv.load` describes these. A file of weights alone goes into a copy of a model `like` it,
    and any file may name the types that such a model holds."""

    custom_objects: Mapping[str, Any] | None = None
    safe_mode: bool = True
    like: Any = None


class Stored(NamedTuple):
    """What a run holds of its model, and the `inputs` of its validation rows. `is_original` is
    whether the model is the user's own object, and not the run's file."""

    provenance: Mapping[str, Any]
    arrays: Mapping[str, np.ndarray]
    inputs: Sequence[np.ndarray]
    is_original: bool


@dataclass(frozen=True, eq=False)
class Model(ABC):
    """Unless an adapter says otherwise, it reads one matrix of numbers.

    Attributes:
        given: the user's own model, which is never changed.
        asked: the options that say what its output is, and what is decided with that.
        feeds: the columns that it reads of a table, once `for_table` has chosen them.
        task: what it predicts, once it has seen some rows.
    """

    given: Any
    asked: Mapping[str, Any] = field(default_factory=dict)
    feeds: list[Feed] | None = None
    task: Task = field(default_factory=Regression)

    kind: ClassVar[str]  # by which a stored run finds the adapter again
    suffix: ClassVar[str]  # of its files
    stores_code: ClassVar[bool] = True  # or else they hold only its weights

    @classmethod
    @abstractmethod
    def takes(cls, given: Any) -> bool: ...

    @abstractmethod
    def seeing(self, x: Any, name: str) -> Self:
        """With its `task`, which these rows may help to tell."""

    @abstractmethod
    def predict(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        """The task's predictions."""

    @classmethod
    @abstractmethod
    def save(cls, plain: Any, path: Path) -> None:
        """Write a model of its library, without a pickle."""

    @classmethod
    @abstractmethod
    def load(cls, path: Path, loading: Loading) -> Any: ...

    def own_decisions(self, inputs: Sequence[np.ndarray]) -> np.ndarray | None:
        """If it has a rule of its own, which the user has not overridden."""
        return None

    def decide(self, inputs: Sequence[np.ndarray]) -> np.ndarray:
        own = self.own_decisions(inputs)
        return self.task.decide(self.predict(inputs)) if own is None else own

    @property
    def has_a_rule_of_the_users(self) -> bool:
        return any(self.asked.get(name) is not None for name in ("threshold", "top_k"))

    @classmethod
    def suffix_of(cls, plain: Any) -> str:
        return cls.suffix

    def twin(self, plain: Any, inputs: Sequence[np.ndarray]) -> Self:
        """Another model of its library, which takes these `inputs` too."""
        return replace(self, given=plain)

    @classmethod
    def packed(cls, plain: Any) -> Callable[[], Any]:
        """What gives it again in another process of the same program."""
        return lambda: plain

    @property
    def loading(self) -> Loading:
        """How to load a file that holds its twin."""
        return Loading()

    def knobs(self, asked: KnobOptions) -> Knobs:
        raise NoKnobsError.of(self.given)

    def named_sites(self, sites: Any, val: Sequence[np.ndarray]) -> Any:
        """The `sites` for `knobs`, where the user has left their choice to these rows."""
        return sites

    def exportable_sites(self, sites: Sequence[str] | None) -> Sequence[str] | None:
        """Those of the `sites` with which a member can be exported."""
        return sites

    def retrainer(self, data: Data, options: Mapping[str, Any]) -> Retrainer:
        """`options` are those of `forecast`."""
        raise DiverseError(f"{self._named} cannot be trained again here. {WAY_OUT}")

    def check_merging(self) -> None:
        """Refuse if models like this one cannot be `merged`."""
        raise DiverseError(_UNMERGED.format(self._named))

    def merged(self, plains: Sequence[Any], inputs: Sequence[np.ndarray]) -> Any:
        """One plain model that averages these, which all take the `inputs`."""
        raise DiverseError(_UNMERGED.format(self._named))

    @property
    def averages_logits(self) -> bool:
        """Whether a `merged` model does that, or else averages the predictions."""
        return False

    @property
    def latent_dim(self) -> int:
        """For the paper's search, unless the user names one."""
        return 8

    @property
    def trained_sites(self) -> list[str] | None:
        """The `sites` that retraining would change."""
        return None

    @property
    def input_names(self) -> list[str]:
        return ["x"]

    @property
    def channels_first(self) -> bool:
        """Of an image."""
        return False

    def note_doubts(self) -> None:  # noqa: B027
        """Those that its fit need not show."""

    # Reading data: `prepare` calls these.

    def for_table(self, table: Table, roles: ColumnRoles) -> Self:
        return replace(self, feeds=choose_columns([Slot("", None, is_text=False)], table, roles))

    def read(self, table: Table, quiet: bool) -> Any:
        return self.feeds[0].read(table) if self.feeds else table.numbers(table.cells).to_numpy()

    def read_images(self, folder: Path, size: Any) -> tuple[np.ndarray, list[str]]:
        return no_images(folder, size)

    def inputs_of(self, x: Any, name: str = "x") -> tuple[np.ndarray, ...]:
        """The user's x, checked, as an array for each input."""
        if np.ndim(x) != 2 or not np.size(x):
            raise DiverseError(f"{name} must be a matrix of numbers, not of shape {np.shape(x)}.")
        table = Table.of(pd.DataFrame(x), name)
        return (table.numbers(table.cells).to_numpy(),)

    def x_of(self, inputs: Sequence[np.ndarray]) -> Any:
        """The reverse, for a model that was loaded from a file."""
        return inputs[0]

    def settle(
        self, x: Mapping[str, Any], y: Mapping[str, Any], classes: Sequence[Any] | None
    ) -> Settled[Self]:
        (y, names), first = encoded(y, classes), next(iter(x))
        model = self.seeing(x[first], f"{first} x")
        if isinstance(model.task, MultiLabel) and names is None:
            names = [*map(str, getattr(y[first], "columns", ()))] or None
        check_class_count(names, model.task)
        splits = {k: Split(model.inputs_of(x[k], f"{k} x"), model.labels_of(y[k], k)) for k in x}
        model = model.deciding_as_asked(len(splits["test"]))
        return Settled(model, model.task, splits, names, inputs_of=model.inputs_of)

    def labels_of(self, y: Any, split: str) -> np.ndarray | None:
        return None if y is None else self.task.targets(y, f"{split} y")

    def deciding_as_asked(self, test_rows: int | None) -> Self:
        rule = self.asked.get("threshold"), self.asked.get("top_k")
        return replace(self, task=self.task.deciding_at(*rule, test_rows))

    # In a run's folder.

    def provenance(self, variants: Variants, inputs: Sequence[np.ndarray]) -> dict[str, Any]:
        """Its part of run.json. It is known by what it makes of these validation `inputs`."""
        rounded = self.predict(inputs).astype(np.float32)  # threads may add up in any order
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
        """A few outputs, by which it is known again up to the rounding of another machine."""
        few = self.predict([array[:_FINGERPRINT_ROWS] for array in inputs])
        return {"logits": few.ravel().tolist(), "tolerance": 1e-4}

    @classmethod
    def store(cls, plain: Any, path: Path, like: Any = None) -> None:
        """Save a model for a run's own use. `load` will be given the model `like` it, if any."""
        cls.save(plain, path)

    def storable(self) -> Any:
        """What a run saves as the model itself, or None if that cannot be saved."""
        return self.given

    @classmethod
    def reopened(cls, plain: Any, asked: Mapping[str, Any], inputs: Sequence[np.ndarray]) -> Self:
        """A model from a file, as it was once it had seen these `inputs`. `asked` has the
        "settings" of its `provenance`, and its "network"."""
        model = cls(plain, asked)
        return model.seeing(model.x_of(inputs), "the stored rows").deciding_as_asked(None)

    @classmethod
    def restored(cls, plain: Any, stored: Stored) -> Self:
        return cls.reopened(
            plain,
            stored.provenance["settings"] | {"network": stored.provenance["network"]},
            stored.inputs,
        )

    def restored_variants(self, stored: Stored) -> Variants:
        settings, sites = stored.provenance["settings"], stored.provenance["asked"]["sites"]
        return self.knobs(KnobOptions(sites, settings["seed"], settings["latent_dim"]))

    @property
    def _named(self) -> str:
        return f"A model of the type {type(self.given).__name__}"
