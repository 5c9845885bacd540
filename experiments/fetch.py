"""Download data sets into the folder that DIVERSE_DATA names. Files already there are kept."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import click
import numpy as np

from diverse_tf.data.atomic import writing
from diverse_tf.errors import brief
from experiments.data import data_folder

Arrays = dict[str, np.ndarray]

_SUBSET_ROWS_PER_CLASS = {"train": 1100, "test": 300}


def from_tfds(name: str) -> Arrays:
    import tensorflow_datasets as tfds

    loaded = tfds.load(
        name, data_dir=data_folder() / "downloads", as_supervised=True, batch_size=-1
    )
    arrays: Arrays = {}
    for split in ("train", "test"):
        x, y = tfds.as_numpy(loaded[split])
        arrays |= {f"x_{split}": x[..., 0] if x.shape[-1] == 1 else x, f"y_{split}": y}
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


def cifar10_subset() -> Arrays:
    """The first rows of each class."""
    arrays = from_tfds("cifar10")
    for split, count in _SUBSET_ROWS_PER_CLASS.items():
        y = arrays[f"y_{split}"]
        rows = np.sort(np.concatenate([np.flatnonzero(y == k)[:count] for k in np.unique(y)]))
        arrays |= {f"{part}_{split}": arrays[f"{part}_{split}"][rows] for part in "xy"}
    return arrays


SOURCES: dict[str, tuple[str, Callable[[], Arrays]]] = {
    "mnist": ("tfds", partial(from_tfds, "mnist")),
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
