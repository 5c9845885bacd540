"""The search on PyTorch modules: against the Keras path, and on two pretrained networks.

Each measurement has a process of its own, which imports only the library that it measures.
"""

import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

import diverse_tf as dv
from experiments import results
from experiments.benchmarks import command
from experiments.benchmarks.memory import in_own_process, peak_gigabytes
from experiments.data import Data, data_folder, load_images

_FIGURES = ("sites", "candidates", "members", "ambiguity", "discrepancy", "holding_on_test")
_AIMED: dict[str, Any] = {"method": "aimed", "guards": "auto", "candidates": 162}
_SAME_Z: dict[str, Any] = {"latent_dim": 2, "sigma0": 0.1, "candidates": 12, "epsilon": 10}
_TIMED_ROWS, _BATCHES = 256, (32, 128)
_SIDE, _TOKENS = 112, 32
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SENTENCES = (2400, 2700)  # where the validation and the test rows begin

keep_option = click.option("--keep", type=click.Path(path_type=Path), help="A folder for the run.")


@click.group(help=__doc__)
def main() -> None:
    pass


@command("Aimed on the paper's MLP, with the same weights in both libraries, in turns.")
@click.option("--seeds", default=3, show_default=True)
def mnist(seeds: int) -> None:
    weights, data = in_own_process(_reference)
    lines, libraries = [], ("keras", "torch")
    for seed in range(seeds):
        (first, theirs), (second, ours) = (
            in_own_process(_aimed, library, weights, data, seed) for library in libraries
        )
        lines += [first, second | {"largest_difference": np.abs(ours - theirs).max()}]
    _saved("mnist", lines)


def _reference() -> tuple[list[np.ndarray], Data]:
    from experiments.networks.experiment import Experiment

    own = Experiment("mnist")
    return own.reference.get_weights(), Data(own.data.train, own.compared.val, own.compared.test)


def _aimed(library: str, weights: Any, data: Data, seed: int) -> tuple[dict[str, Any], np.ndarray]:
    """With the probabilities of the paper's search, whose z are the same for both."""
    model = _torch_mlp(weights) if library == "torch" else _keras_mlp(weights, data)
    began = time.perf_counter()
    found = dv.audit(model, **vars(data), **_AIMED, seed=seed).summary
    line = {"library": library, "seed": seed, "seconds": time.perf_counter() - began}
    line |= {"gigabytes": peak_gigabytes(), **{name: found[name] for name in _FIGURES}}
    few = vars(data.sample(500, 500, None))
    return line, np.array(dv.audit(model, **few, **_SAME_Z, seed=seed).rashomon_set.probabilities)


def _keras_mlp(weights: Any, data: Data) -> Any:
    from experiments.networks.architectures import mlp
    from experiments.networks.experiment import Experiment

    model = mlp(data.train[0].shape[1:], len(weights[-1]), Experiment("mnist").recipe)
    model.set_weights(weights)
    return model


def _torch_mlp(weights: Any) -> Any:
    import torch
    from torch import nn

    layers: list[nn.Module] = [nn.Flatten()]
    for kernel in weights[::2]:
        layers += [nn.Linear(*kernel.shape), nn.ELU(), nn.Dropout(0.2)]
    module = nn.Sequential(*layers[:-2])
    for own, value in zip(module.parameters(), weights, strict=True):
        own.data = torch.tensor(value.T.copy())
    return module


@command("A review of timm's ResNet-18, frozen, with a head that is trained on PneumoniaMNIST.")
@keep_option
def resnet(keep: Path | None) -> None:
    _saved("resnet", [in_own_process(_resnet, keep)])


def _resnet(keep: Path | None) -> dict[str, Any]:
    import timm
    import torch
    from torch import nn

    class Classifier(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.backbone = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
            self.backbone.requires_grad_(False).eval()
            self.head = nn.Sequential(nn.Linear(512, 64), nn.ReLU(), nn.Linear(64, 2))

        def features(self, x: torch.Tensor) -> torch.Tensor:
            x = nn.functional.interpolate(x, _SIDE, mode="bilinear")
            mean, deviation = (x.new_tensor(own)[:, None, None] for own in (_MEAN, _DEVIATION))
            return self.backbone((x - mean) / deviation)

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return self.head(self.features(x))

    splits = {
        name: (torch.tensor(x).permute(0, 3, 1, 2), torch.tensor(y).flatten().long())
        for name, (x, y) in vars(load_images("pneumoniamnist")).items()
    }
    torch.manual_seed(0)
    module, (x, y) = Classifier(), splits["train"]
    features = torch.cat([*map(module.features, x.split(_BATCHES[0]))])
    optimizer = torch.optim.Adam(module.head.parameters())
    for rows in (own for _ in range(10) for own in torch.randperm(len(y)).split(64)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module.head(features[rows]), y[rows]).backward()
        optimizer.step()
    return _reviewed(module, lambda rows: module(x[rows]), keep, **splits)


@command("A review of DistilBERT for SST-2 on the review sentences.")
@click.option("--sites", default="distilbert.transformer.layer.5,pre_classifier", show_default=True)
@keep_option
def distilbert(sites: str, keep: Path | None) -> None:
    line = in_own_process(_distilbert, sites.split(","), keep)
    _saved("distilbert" + "_all" * (sites == "all"), [line])


def _distilbert(sites: list[str], keep: Path | None) -> dict[str, Any]:
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    module = AutoModelForSequenceClassification.from_pretrained(name)
    tokenizer = AutoTokenizer.from_pretrained(name)

    def tokens(table: pd.DataFrame) -> Any:
        cut = {"padding": "max_length", "truncation": True, "max_length": _TOKENS}
        return tokenizer(table["text"].tolist(), **cut, return_tensors="pt")

    table = pd.read_csv(data_folder() / "tables" / "sentences.csv").sample(frac=1, random_state=0)
    bounds = (0, *_SENTENCES, len(table))
    splits = {
        k: table[bounds[at] : bounds[at + 1]] for at, k in enumerate(("train", "val", "test"))
    }
    x, options = tokens(table), {"target": "positive", "groups": "source", "sites": sites}

    def forward(rows: slice) -> Any:
        return module(**{name: own[rows] for name, own in x.items()})

    return _reviewed(module, forward, keep, **splits, **options, preprocess=tokens, goals=[])


def _reviewed(
    module: Any, forward: Callable[[slice], Any], keep: Path | None, **arguments: Any
) -> dict[str, Any]:
    """A plain pass is one of the module itself over the validation and the test rows."""
    import torch

    def seconds(size: int) -> float:
        batches = [slice(start, start + size) for start in range(0, _TIMED_ROWS, size)]
        with torch.no_grad():
            return min(timeit.repeat(lambda: [*map(forward, batches)], number=1, repeat=2))

    row_seconds = min(map(seconds, _BATCHES)) / _TIMED_ROWS
    with tempfile.TemporaryDirectory() as scratch:
        began = time.perf_counter()
        result = dv.review(module, **arguments, out=keep or scratch)
        line = {"seconds": time.perf_counter() - began, "gigabytes": peak_gigabytes()}
    click.echo(result)
    found, rows = result.summary, result.summary["rows"]
    plain = row_seconds * (rows["val"] + rows["test"])
    line |= {"expected": found["review"]["planned"]["seconds"], "plain_pass": plain}
    line |= {"passes_a_candidate": line["seconds"] / plain / found["candidates"]}
    line |= {"accuracy": found["reference_accuracy"]["test"]}
    return line | {name: found[name] for name in _FIGURES}


def _saved(name: str, lines: list[dict[str, Any]]) -> None:
    from experiments.networks.experiment import hardware

    table = pd.DataFrame(lines).assign(hardware=hardware())
    results.write_table(results.folder("pytorch") / f"{name}.csv", table)
    click.echo(table.to_string(index=False))


for own in (mnist, resnet, distilbert):
    main.add_command(own)

if __name__ == "__main__":
    main()
