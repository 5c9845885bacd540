"""Identify the result that a folder holds, and lock the folder while one is written."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import filelock

from diverse_tf.errors import FileError, listing
from diverse_tf.models.model import same_outputs

_IN_WORDS = {"annotations": "groups, ids or favourable"}


@dataclass(frozen=True)
class Claim(ABC):
    """A claim reserves a `folder` for one result.

    Two results are the same if the "settings", "sha256" and "fingerprint" of their `provenance`
    agree. A setting that a stored result lacks did not exist then, and takes its value from
    `defaults`. `other_files` are those that further steps write into the folder.
    """

    folder: Path
    provenance: Mapping[str, Any]
    defaults: Mapping[str, Any] = field(default_factory=dict)
    other_files: Sequence[str] = ()

    noun: ClassVar[str]
    marker: ClassVar[str]  # the file that says which result the folder belongs to
    seconds_to_wait: ClassVar[float] = 0

    @abstractmethod
    def own_files(self) -> list[str]:
        """Return the file names that the result may write to."""

    @abstractmethod
    def stored(self) -> Mapping[str, Any]:
        """Return the provenance that is stored in the `marker`."""

    @abstractmethod
    def is_complete(self) -> bool:
        """Return whether the folder's result was written to the end."""

    def mark(self) -> None:  # noqa: B027
        """Write the `marker`, if there will be unfinished work to resume."""

    def release_if_unstarted(self) -> None:  # noqa: B027
        """After an error, free the folder for another call, unless it holds work to resume."""

    def is_finished(self) -> bool:
        """Return whether this result is complete in the folder. Refuse a folder in other use.

        That is one which holds another result, or which has no `marker` but files that this result
        would overwrite.
        """
        folder = self.folder
        # Through JSON, so that it compares with what was stored: tuples become lists.
        current = json.loads(json.dumps(self.provenance))
        if folder.exists() and not folder.is_dir():
            raise FileError(f"{folder} is a file. A {self.noun} needs a folder.")
        if file := next((parent for parent in folder.parents if parent.is_file()), None):
            raise FileError(f"Cannot write to {folder}: {file} is a file.")
        if not (folder / self.marker).exists():
            names = [*self.own_files(), *self.other_files]
            if clashing := [name for name in names if (folder / name).exists()]:
                raise FileError(
                    f"{folder} already holds {listing(clashing)}, which the {self.noun} would "
                    "overwrite. Choose another folder."
                )
            return False
        stored = self.stored()
        previous = {"settings": {**self.defaults, **stored["settings"]}, "sha256": stored["sha256"]}
        differing = [
            key
            for part, old_values in previous.items()
            for key in current[part]
            if old_values.get(key) != current[part][key]
        ]
        if differing or not same_outputs(stored.get("fingerprint"), current.get("fingerprint")):
            descriptions = [_IN_WORDS.get(name, name) for name in differing]
            raise FileError(
                f"{folder} holds another {self.noun}, which differs in "
                f"{listing(descriptions or ['model'])}. Choose another folder, or delete that one."
            )
        return self.is_complete()

    @contextmanager
    def acquired(self) -> Iterator[bool]:
        """Lock the folder against other writers, and yield whether the result `is_finished`."""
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
            finished = self.is_finished()  # again: another process may have just finished
            # An interrupted run keeps its record to the end: it may need the versions named there.
            if not (self.folder / self.marker).exists():
                self.mark()
            yield finished
        finally:
            lock.release()
