"""Which result a folder holds, and holding it while one is written."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import filelock
import numpy as np

from diverse_tf.errors import FileError, listing

_IN_WORDS = {"annotations": "groups, ids or favourable"}


@dataclass(frozen=True)
class Claim(ABC):
    """That of one result on a `folder`. Two results are the same if the "settings", "sha256" and
    "fingerprint" of their `provenance` agree. A setting that a stored one lacks did not exist
    then, and counts as it is in `defaults`."""

    folder: Path
    provenance: Mapping[str, Any]
    defaults: Mapping[str, Any] = field(default_factory=dict)

    noun: ClassVar[str]
    marker: ClassVar[str]  # the file that says whose the folder is
    seconds_to_wait: ClassVar[float] = 0

    @abstractmethod
    def own_files(self) -> list[str]:
        """The names that it may write to."""

    @abstractmethod
    def stored(self) -> Mapping[str, Any]:
        """The provenance in the `marker`."""

    @abstractmethod
    def is_complete(self) -> bool: ...

    def mark(self) -> None:  # noqa: B027
        """Write the `marker`, if there will be unfinished work to resume."""

    def is_finished(self) -> bool:
        """Whether this very result is complete there. A folder in other use is refused."""
        folder, own = self.folder, json.loads(json.dumps(self.provenance))
        if folder.exists() and not folder.is_dir():
            raise FileError(f"{folder} is a file. A {self.noun} needs a folder.")
        if not (folder / self.marker).exists():
            if clashing := [name for name in self.own_files() if (folder / name).exists()]:
                raise FileError(
                    f"{folder} already holds {listing(clashing)}, which the {self.noun} would "
                    "overwrite. Choose another folder."
                )
            return False
        stored = self.stored()
        known = {"settings": {**self.defaults, **stored["settings"]}, "sha256": stored["sha256"]}
        differing = [
            k for part, old in known.items() for k in own[part] if old.get(k) != own[part][k]
        ]
        if differing or not same_outputs(stored.get("fingerprint"), own.get("fingerprint")):
            named = [_IN_WORDS.get(name, name) for name in differing]
            raise FileError(
                f"{folder} holds another {self.noun}, which differs in "
                f"{listing(named or ['model'])}. Choose another folder, or delete that one."
            )
        return self.is_complete()

    @contextmanager
    def held(self) -> Iterator[bool]:
        """Keep others from the folder, and yield whether the result `is_finished` there."""
        if self.is_finished():
            yield True
            return
        lock = filelock.FileLock(self.folder / ".lock", timeout=self.seconds_to_wait)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout as error:
            raise FileError(f"Another audit is writing to {self.folder} right now.") from error
        except OSError as error:
            raise FileError(f"Cannot write to {self.folder}: {error.strerror}.") from error
        try:
            finished = self.is_finished()  # again: a rival may have just left
            # An interrupted run keeps its record to the end: it may need the versions named there.
            if not (self.folder / self.marker).exists():
                self.mark()
            yield finished
        finally:
            lock.release()


def same_outputs(first: Mapping[str, Any] | None, second: Mapping[str, Any] | None) -> bool:
    """Whether two fingerprints agree, up to the rounding of another machine."""
    if first is None or second is None:
        return first is second
    a, b = np.array(first["logits"]), np.array(second["logits"])
    allowed = 10 * first["tolerance"] * max(1.0, np.abs(a).max())
    return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=allowed)
