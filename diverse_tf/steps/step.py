"""Define `Step`, one piece of a verb's work. `workflows/runner.py` runs a list of them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from diverse_tf.errors import Caveat, DiverseError
from diverse_tf.runs.claim import Claim

Value = TypeVar("Value")


class NothingToDoError(DiverseError):
    """Skips the step that raises it, even a required one. The message is the reason."""


@dataclass(frozen=True)
class Work:
    """Holds what the runner hands to a step.

    Attributes:
        results: the values of the steps that have run, by name.
        errors: why the others were skipped, by name.
        provenance: what identifies the result that is being made.
        folder: that result's folder, where a step may keep what it needs to resume.
        progress: whether to draw progress bars, or None to draw them on a terminal.
        rng: a generator that no other step draws from.
    """

    results: Mapping[str, Any]
    errors: Mapping[str, DiverseError]
    provenance: dict[str, Any]
    folder: Path | None
    progress: bool | None
    rng: np.random.Generator


class Step(ABC, Generic[Value]):
    """Computes one value. It changes nothing that another step reads.

    Attributes:
        needs: the steps without which it is left out.
        uses: the steps whose values it takes if they are there.
        is_required: whether its failure stops the verb. Otherwise it is skipped, with the reason.
        runs_alone: whether it must not run beside other steps, even where the model allows that.
        decides_the_verdict: whether a review's limits read its value.
    """

    name: str
    needs: Sequence[str] = ()
    uses: Sequence[str] = ()
    is_required = True
    runs_alone = False
    decides_the_verdict = False

    def provenance(self) -> dict[str, Any]:
        """Return the step's part of run.json. Its "settings" and "sha256" identify the result."""
        return {}

    def expected_fits(self) -> float:
        """Return about how much training the step does, in fits of the user's model."""
        return 0

    @abstractmethod
    def run(self, work: Work) -> Value:
        """Do the work, and return its value. The runner collects any caveat that this notes."""

    @classmethod
    @abstractmethod
    def save(cls, value: Value, folder: Path) -> None:
        """Write the value into the folder."""


class FindingStep(Step[Value]):
    """Adds a finding to another step's result, in `Run.findings` and in that result's folder.

    `files` are the names that it writes there.
    """

    files: Sequence[str] = ()

    def facts(self, value: Value) -> dict[str, Any]:
        """Return the entries that the value adds to the summary."""
        return {}

    @classmethod
    @abstractmethod
    def load(cls, folder: Path, summary: Mapping[str, Any]) -> Value | None:
        """Read what `save` wrote, or return None if the run with this summary has no such step."""


class ResultStep(Step[Value]):
    """Makes a result with a folder of its own. It is a whole verb, or a part of a larger one.

    `caveats` are those that were noted while it was planned.
    """

    caveats: Sequence[Caveat] = ()

    @abstractmethod
    def claim(self, folder: Path, provenance: Mapping[str, Any]) -> Claim:
        """Return the claim by which the runner reserves the folder, and tells if it is finished."""

    def check(self) -> None:
        """Make the last checks before the long work. Nothing has been written yet."""

    @abstractmethod
    def load(self, folder: Path) -> Value:
        """Read the value that an earlier call with the same settings has saved."""
