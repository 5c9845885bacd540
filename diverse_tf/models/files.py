"""`ModelFiles` says how the plain models of one library are written and read."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from diverse_tf.errors import DiverseError, UnsavableError


class Loading(NamedTuple):
    """Holds the options for loading a model's file, which `dv.load` describes.

    A file of weights alone is loaded into a copy of the model `like`, and any file may name the
    types that this model holds.
    """

    custom_objects: Mapping[str, Any] | None = None
    safe_mode: bool = True
    like: Any = None


class ModelFiles(ABC):
    """Saves and loads plain models, never as a pickle. An adapter names one as its `files`."""

    suffix: ClassVar[str]  # with the dot; empty if no model can be saved
    stores_code: ClassVar[bool] = True  # False if the files hold only weights

    @abstractmethod
    def save(self, plain: Any, path: Path) -> None:
        """Write the model to `path`, in a form that its own library can read."""

    @abstractmethod
    def load(self, path: Path, loading: Loading) -> Any:
        """Return the model that `save` or `store` wrote to `path`."""

    def suffix_of(self, plain: Any) -> str:
        """Return the suffix, with its dot, of the file to which this model is saved."""
        return self.suffix

    def store(self, plain: Any, path: Path, like: Any = None) -> None:
        """Save the model in a run's folder, where only this package has to read it.

        `load` will be given the model `like`, if any, so the file may leave out what that holds.
        """
        self.save(plain, path)

    def packed(self, plain: Any) -> Callable[[], Any]:
        """Return a function that gives the model back in another process of this program.

        The function is pickled, so override this if the library's models do not survive that.
        """
        return lambda: plain


class NoFiles(ModelFiles):
    """Refuses to save or load, for models that have no format but a pickle."""

    suffix = ""

    def save(self, plain: Any, path: Path) -> None:
        raise UnsavableError(f"A {type(plain).__name__} cannot be saved without a pickle.")

    def load(self, path: Path, loading: Loading) -> Any:
        raise DiverseError(f"{path} would be a pickle, which is never opened.")
