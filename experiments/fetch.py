"""Download data sets into the folder that DIVERSE_DATA names. Files already there are kept."""

from collections.abc import Callable, Mapping
from functools import partial
from hashlib import blake2b
from pathlib import Path
from typing import Any, cast

import click
import numpy as np

from diverse_tf.data.files.atomic import writing
from diverse_tf.errors import DiverseError, brief
from experiments.data import data_folder

Arrays = dict[str, np.ndarray]

# The digests of a class-balanced random draw, in its order.
SUBSET = Path(__file__).with_name("cifar10_subset_digests.npz")


def from_tfds(name: str) -> Arrays:
    import tensorflow_datasets as tfds

    loaded = tfds.load(
        name, data_dir=data_folder() / "downloads", as_supervised=True, batch_size=-1
    )
    arrays: Arrays = {}
    for split in ("train", "test"):
        x, y = tfds.as_numpy(loaded[split])
        arrays |= {f"x_{split}": x, f"y_{split}": y}
    return arrays


def from_medmnist(pixels: int) -> Arrays:
    import medmnist

    root = data_folder() / "downloads"
    root.mkdir(parents=True, exist_ok=True)
    arrays: Arrays = {}
    for split in ("train", "val", "test"):
        part = medmnist.PneumoniaMNIST(split, download=True, root=str(root), size=pixels)
        arrays |= {f"{split}_images": part.imgs, f"{split}_labels": part.labels}
    return arrays


def from_keras_mnist() -> Arrays:
    """In the published order, which decides the validation rows. tensorflow-datasets shuffles."""
    from keras.datasets import mnist

    (x_train, y_train), (x_test, y_test) = mnist.load_data()
    return {"x_train": x_train, "y_train": y_train, "x_test": x_test, "y_test": y_test}


def cifar10_subset() -> Arrays:
    with np.load(SUBSET) as wanted:
        return picked(from_tfds("cifar10"), wanted)


def picked(arrays: Arrays, wanted: Mapping[str, np.ndarray]) -> Arrays:
    """For each split, the rows with these `digests`, whatever order the source has."""
    chosen: Arrays = {}
    for split, own in wanted.items():
        x, y = arrays[f"x_{split}"], arrays[f"y_{split}"]
        places = {digest: row for row, digest in enumerate(digests(x, y).tolist())}
        if missing := set(own.tolist()) - places.keys():
            raise DiverseError(f"{len(missing):,} images of the subset are not in {split}")
        rows = [places[digest] for digest in own.tolist()]
        chosen |= {f"x_{split}": x[rows], f"y_{split}": y[rows]}
    return chosen


def digests(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    pairs = zip(images, labels.ravel().tolist(), strict=True)
    own = (blake2b(image.tobytes() + bytes([label]), digest_size=8) for image, label in pairs)
    return np.frombuffer(b"".join(digest.digest() for digest in own), "<u8")


SOURCES: dict[str, tuple[str, Callable[[], Arrays]]] = {
    "mnist": ("experiments", from_keras_mnist),
    "cifar10": ("tfds", partial(from_tfds, "cifar10")),
    "cifar10_subset": ("tfds", cifar10_subset),
    "pneumoniamnist": ("medmnist", partial(from_medmnist, 28)),
    "pneumoniamnist_224": ("medmnist", partial(from_medmnist, 224)),
}


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(SOURCES)))
@click.option("--extras", is_flag=True, help="Only print the extras that missing files need.")
def main(names: tuple[str, ...], extras: bool) -> None:
    missing = [name for name in names or SOURCES if not (data_folder() / f"{name}.npz").exists()]
    if extras:
        click.echo(",".join(sorted({"experiments", *(SOURCES[name][0] for name in missing)})))
        return
    failures = []
    for name in missing:
        extra, download = SOURCES[name]
        try:
            arrays = download()
        except ModuleNotFoundError as error:
            failures.append(f"{name}: {error}. Run: pip install '.[{extra}]'")
        except Exception as error:
            failures.append(f"{name}: the download failed ({brief(error)}).")
        else:
            with writing(data_folder() / f"{name}.npz") as path:
                np.savez_compressed(path, **cast(Any, arrays))
            click.echo(f"Wrote {data_folder() / name}.npz")
    if failures:
        raise click.ClickException("\n".join(failures))


if __name__ == "__main__":
    main()
