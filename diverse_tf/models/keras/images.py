"""Read a folder of images in the form that a model takes, with Keras's own loader."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import keras
import numpy as np

from diverse_tf.data.readers.datasets import MAX_BYTES
from diverse_tf.errors import DiverseError, brief, caveat, check_integer, listing
from diverse_tf.film.graph.trace import trace

_COLOURS = {1: "grayscale", 3: "rgb", 4: "rgba"}
_LONGEST_SIDE = 8192
_PART_BYTES = 2**27
_SYSTEM_FILES = ("thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class ImageForm:
    """This reads images for a model. `shape` is one image's, with or without a channel axis."""

    shape: tuple[int, ...]
    channels_first: bool = False

    @classmethod
    def of(cls, shapes: Sequence[Sequence[int | None]], size: Any = None) -> "ImageForm":
        """Return the form for a model with these input `shapes`, which must be those of one image.

        `size` is the user's `image_size`: one side, or the height and the width. It fills in the
        sides that the model leaves open, and must agree with those that it declares.
        """
        shape = list(shapes[0][1:]) if len(shapes) == 1 else []
        channels_first = len(shape) == 3 and shape[2] not in _COLOURS
        channel_axis = 0 if channels_first else 2
        # An image with no channel axis counts as having 1 channel.
        if len(shape) not in (2, 3) or [*shape, 1][channel_axis] not in _COLOURS:
            raise DiverseError(
                f"The model takes {listing(tuple(dims[1:]) for dims in shapes)}, not one image "
                "with 1, 3 or 4 channels. Pass arrays."
            )
        side_axes = slice(channels_first, channels_first + 2)
        if size is not None:
            requested = [*size] if isinstance(size, list | tuple) else [size] * 2
            requested = [check_integer("image_size", side, 1, _LONGEST_SIDE) for side in requested]
            pairs = zip(shape[side_axes], requested, strict=False)
            if len(requested) != 2 or any(declared not in (None, side) for declared, side in pairs):
                raise DiverseError(f"image_size is {size}, but the model takes {tuple(shape)}.")
            shape[side_axes] = requested
        if None in shape:
            raise DiverseError(
                "The model takes images of any size. Name the one that it was trained on, as in "
                "--image-size 224 or 160,240 (image_size=)."
            )
        return cls(tuple(filter(None, shape)), channels_first)

    def whole(self, folder: Path) -> tuple[np.ndarray, list[str]]:
        """Return all the images, and their paths within the folder."""
        images, files = self._opened(folder)
        size = 4 * len(files) * np.prod(self.shape)
        if size > MAX_BYTES:
            raise DiverseError(
                f"The {len(files):,} images of {folder} take {size / 2**30:,.1f} GiB at this size; "
                f"the limit is {MAX_BYTES // 2**30} GiB. Use fewer, or memory-mapped arrays."
            )
        return self._stacked(images, len(files)), files

    def parts(self, folder: Path) -> Iterator[tuple[np.ndarray, list[str]]]:
        """Yield the images and their paths a batch at a time, with no limit on their total size."""
        images, files = self._opened(folder)
        batch_size = max(_PART_BYTES // (4 * int(np.prod(self.shape))), 1)
        for start in range(0, len(files), batch_size):
            batch_files = files[start : start + batch_size]
            yield self._stacked(images, len(batch_files)), batch_files

    def _stacked(self, images: Iterator[np.ndarray], count: int) -> np.ndarray:
        return np.fromiter(islice(images, count), np.dtype((np.float32, self.shape)), count)

    def _opened(self, folder: Path) -> tuple[Iterator[np.ndarray], list[str]]:
        """Return an iterator over the folder's visible images, and their paths within it.

        The images are resized to this form. A caveat names the files that Keras's loader skips.
        """
        shape = (*self.shape, 1)
        height, width, channels = (*shape[1:3], shape[0]) if self.channels_first else shape[:3]
        try:
            dataset = keras.utils.image_dataset_from_directory(
                f"{folder.resolve()}",
                labels=None,
                color_mode=_COLOURS[channels],
                batch_size=None,
                image_size=(height, width),
                shuffle=False,
                seed=0,  # or it draws one from NumPy's global generator
                follow_links=True,
                data_format="channels_first" if self.channels_first else "channels_last",
                verbose=False,
            )
        except ValueError as error:
            raise DiverseError(f"Keras cannot read {folder} ({brief(error)}).") from error
        paths = [Path(path).relative_to(folder.resolve()) for path in dataset.file_paths]
        visible = [path for path in paths if not _is_hidden(path)]
        _note_unread(folder, visible)
        if not visible:
            raise DiverseError(f"The only images in {folder} are hidden files.")
        # Hidden files, such as the `._` twins from macOS, may be no images at all.
        numbered = dataset.enumerate().ignore_errors().as_numpy_iterator()
        return self._decoded(folder, paths, numbered), [path.as_posix() for path in visible]

    def _decoded(self, folder: Path, paths: list[Path], numbered: Any) -> Iterator[np.ndarray]:
        """Yield the visible images, and refuse one that Keras could not decode.

        `numbered` yields each decoded image with its index in `paths`, so a gap is a file that
        failed.
        """
        decoded_index = -1
        image = np.empty(0)
        for index, path in enumerate(paths):
            if decoded_index < index:
                decoded_index, image = next(numbered, (len(paths), image))
            if _is_hidden(path):
                continue
            if decoded_index != index:
                raise DiverseError(
                    f"Keras cannot read {folder / path} as a PNG, JPEG, BMP or GIF image with the "
                    "model's channels. Save it again, or take it out."
                )
            yield np.reshape(image, self.shape)


def input_shapes(model: keras.Model) -> list[Any]:
    """Return the model's input shapes. A subclassed model declares none, so it is traced."""
    return [spec.shape for spec in getattr(model, "inputs", None) or trace(model).flat_inputs]


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts) or path.name.lower() in _SYSTEM_FILES


def _note_unread(folder: Path, read: list[Path]) -> None:
    """Note a caveat that names the visible files in `folder` that are not among those `read`."""
    present = {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}
    if skipped := sorted(path.as_posix() for path in present - {*read} if not _is_hidden(path)):
        caveat(
            "skipped_files",
            f"Keras's loader takes only PNG, JPEG, BMP and GIF files, so in {folder} it skipped "
            f"{listing(skipped, 4)}.",
        )
