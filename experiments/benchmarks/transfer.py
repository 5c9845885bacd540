"""An audit of the head on a frozen ImageNet ResNet50, from PNG files, against `model.predict`."""

import tempfile
import timeit
from dataclasses import replace
from pathlib import Path

import click
import keras
import numpy as np
from keras import layers

import diverse_tf as dv
from diverse_tf.models.keras.images import ImageForm
from experiments.benchmarks import command
from experiments.data import Data, load_images
from experiments.networks import architectures
from experiments.networks.experiment import hardware
from experiments.scales import LAPTOP

_CLASSES = ("normal", "pneumonia")
_MEMBERS = 162


@command(__doc__)
@click.option("--pixels", default=224, show_default=True)
@click.option("--train-rows", default=1000, show_default=True)
def main(pixels: int, train_rows: int) -> None:
    data, form = load_images("pneumoniamnist").sample(train_rows, None, None), (pixels, pixels, 1)
    with tempfile.TemporaryDirectory() as name:
        write_files(root := Path(name), data)
        read = {split: ImageForm(form).whole(root / split) for split in vars(data)}
        x, files = read["train"]
        model = with_a_trained_head(x, np.array([f.startswith(_CLASSES[1]) for f in files]))
        every = np.concatenate([images for images, _ in read.values()])
        plain = timeit.timeit(lambda: model.predict(every, verbose=0), number=1)
        result = dv.audit(model, root, sites="trainable", method="aimed", candidates=_MEMBERS)
    seconds = result.summary["seconds"]
    click.echo(
        f"{result}\n\n{len(every):,} files at {pixels} px: the audit takes {seconds:.0f} s, "
        f"{seconds / plain:.2f} times one predict ({plain:.0f} s). On {hardware()}."
    )


def write_files(root: Path, data: Data) -> None:
    for split, (x, y) in vars(data).items():
        for row, (image, label) in enumerate(zip(x, y, strict=True)):
            (folder := root / split / _CLASSES[label]).mkdir(parents=True, exist_ok=True)
            keras.utils.save_img(folder / f"{row}.png", (255 * image).round(), scale=False)


def with_a_trained_head(x: np.ndarray, y: np.ndarray) -> keras.Model:
    keras.utils.set_random_seed(0)
    recipe = replace(LAPTOP["pneumoniamnist"], pixels=x.shape[1])
    whole = architectures.resnet50(x.shape[1:], len(_CLASSES), recipe)
    pooled = keras.Model(whole.input, whole.layers[-2].output)
    front = keras.Sequential([keras.Input(x.shape[1:]), layers.Rescaling(1 / 255), pooled])
    front.trainable = False
    head = keras.Sequential([layers.Dense(64, "relu"), layers.Dense(1, "sigmoid")])
    head.compile("adam", "binary_crossentropy")
    head.fit(front.predict(x, verbose=0), y, epochs=10, verbose=0)
    return keras.Sequential([keras.Input(x.shape[1:]), front, head])


if __name__ == "__main__":
    main()
