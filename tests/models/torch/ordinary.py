"""Modules with the habits of everyday PyTorch code. Each reads the loans' three numbers."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from tests import loans


class Base(nn.Module):
    """A hidden layer and two heads. Unless a subclass says otherwise, it serves the first."""

    def __init__(self) -> None:
        super().__init__()
        self.hidden = nn.Linear(3, 8)
        self.first = nn.Linear(8, 1)
        self.second = nn.Linear(8, 1)

    def features(self, x: torch.Tensor) -> torch.Tensor:
        return self.hidden(x).tanh()

    def forward(self, x: torch.Tensor) -> Any:
        return self.first(self.features(x)).sigmoid()


class Heads(Base):
    """It returns what `pack` makes of the logits of its two heads."""

    def __init__(self, pack: Callable[[torch.Tensor, torch.Tensor], Any]) -> None:
        super().__init__()
        self.pack = pack

    def forward(self, x: torch.Tensor) -> Any:
        features = self.features(x)
        return self.pack(self.first(features), self.second(features))


@dataclass(slots=True)
class Risks:
    default: torch.Tensor
    fraud: torch.Tensor


class WithLoss(NamedTuple):
    loss: None
    default: torch.Tensor
    fraud: torch.Tensor


class InPlace(Base):
    def features(self, x: torch.Tensor) -> torch.Tensor:
        x -= 0.5
        x[:, 1].relu_()
        return super().features(x)


class MaxNorm(Base):
    def __init__(self) -> None:
        super().__init__()
        self.bands = nn.Embedding(50, 8, max_norm=0.5)

    def features(self, x: torch.Tensor) -> torch.Tensor:
        band = (4 * x[:, 0] + 25).clamp(0, 49).long()
        return super().features(x) + self.bands(band)


class Constrained(Base):
    def features(self, x: torch.Tensor) -> torch.Tensor:
        self.first.weight.data.clamp_(-0.2, 0.2)
        return super().features(x)


class RunningMean(Base):
    """Every pass moves its centre, also in evaluation mode."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(3))

    def features(self, x: torch.Tensor) -> torch.Tensor:
        centred = x - self.centre
        self.centre.lerp_(x.mean(0), 0.2)
        return super().features(centred)


class Checkpointed(Base):
    def __init__(self, use_reentrant: bool) -> None:
        super().__init__()
        self.block = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
        self.use_reentrant = use_reentrant

    def features(self, x: torch.Tensor) -> torch.Tensor:
        features = super().features(x)
        return checkpoint(self.block, features, use_reentrant=self.use_reentrant)


class Graph(Base):
    """Its edges are drawn at random, so two of its kind differ in their number."""

    def __init__(self, layout: torch.layout) -> None:
        super().__init__()
        edges = torch.eye(8) + (torch.rand(8, 8) < 0.2)
        self.register_buffer("edges", edges.to_sparse(layout=layout))

    def features(self, x: torch.Tensor) -> torch.Tensor:
        return torch.sparse.mm(self.edges, super().features(x).T).T


class Keeping(Base):
    """It keeps parts of its training's graphs, and a lock, none of which `deepcopy` takes."""

    def __init__(self) -> None:
        super().__init__()
        self.history = SimpleNamespace(means=[], latest={})
        self.lock = threading.Lock()

    def features(self, x: torch.Tensor) -> torch.Tensor:
        features = super().features(x)
        with self.lock:
            self.history.means.append(features.mean())
            self.history.latest["features"] = (features,)
        return features


class Hooked(Base):
    """A lambda runs its hidden layer, and a hook collects what that gives."""

    def __init__(self) -> None:
        super().__init__()
        self.collected: dict[str, torch.Tensor] = {}
        self.squash = nn.Tanh()
        self.squash.register_forward_hook(lambda *call: self.collected.update(features=call[2]))
        self.step = lambda x: self.squash(self.hidden(x))

    def features(self, x: torch.Tensor) -> torch.Tensor:
        self.step(x)
        return self.collected["features"]


class Case(NamedTuple):
    """How a module is built and audited, and the chance of approval in what it returns."""

    build: Callable[[], nn.Module]
    chance: Callable[[Any], torch.Tensor] = lambda output: output[:, 0]
    output: str | int | None = None

    def refit(self, train: pd.DataFrame, val: Any, seed: int) -> nn.Module:
        torch.manual_seed(seed)
        module = self.build()
        approved = torch.tensor((train["approved"] == "yes").to_numpy("float32"))
        optimizer = torch.optim.SGD(module.parameters(), 1.0)
        for _ in range(8):
            optimizer.zero_grad()
            chances = self.chance(module(numbers(train)))
            functional.binary_cross_entropy(chances, approved).backward()
            optimizer.step()
        return module

    def served(self, module: nn.Module, table: pd.DataFrame) -> torch.Tensor:
        """Return the chances by PyTorch alone. The pass may change the module."""
        with torch.no_grad():
            return self.chance(module.eval()(numbers(table)))


def numbers(table: pd.DataFrame) -> torch.Tensor:
    return torch.tensor(table[loans.NUMBERS].to_numpy("float32"))


def heads(pack: Callable[[torch.Tensor, torch.Tensor], Any]) -> Callable[[], nn.Module]:
    return partial(Heads, pack)


def both(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return torch.cat([first, second], dim=1)


# These differ only in how their output is read.
HEADS = {
    "two sigmoids in a dict": Case(
        heads(lambda a, b: {"default": a.sigmoid(), "fraud": b.sigmoid()}),
        lambda output: output["default"][:, 0],
        "default",
    ),
    "two softmaxes in a tuple": Case(
        heads(lambda a, b: (both(a, b).softmax(1), both(b, a).softmax(1))),
        lambda output: output[0][:, 1],
        0,
    ),
    "a logit beside a sigmoid": Case(
        heads(lambda a, b: Risks(a, b.sigmoid())),
        lambda output: output.default[:, 0].sigmoid(),
        "default",
    ),
    "a position after a None": Case(
        heads(lambda a, b: WithLoss(None, a.sigmoid(), b.sigmoid())),
        lambda output: output[1][:, 0],
        1,
    ),
    "numbers as keys": Case(
        heads(lambda a, b: {1: a.sigmoid(), 2: b.sigmoid()}), lambda output: output[1][:, 0], 1
    ),
    "a later sigmoid that is not returned": Case(heads(lambda a, b: [a.sigmoid(), b.sigmoid()][0])),
    "one column of two sigmoids": Case(heads(lambda a, b: both(a, b).sigmoid()[:, :1])),
    "a clamp": Case(heads(lambda a, b: a.sigmoid().clamp(0.3, 0.7))),
    "a temperature after the sigmoid": Case(heads(lambda a, b: a.sigmoid() / 1.25)),
    "a temperature after the softmax": Case(
        heads(lambda a, b: functional.normalize(both(a, b).softmax(1) ** 2, p=1)),
        lambda output: output[:, 1],
    ),
    "a product of sigmoids": Case(heads(lambda a, b: a.sigmoid() * b.sigmoid())),
    "both sides of a sigmoid": Case(
        heads(lambda a, b: both(1 - a.sigmoid(), a.sigmoid())), lambda output: output[:, 1]
    ),
    "logits between 0 and 1": Case(
        heads(lambda a, b: a / 20 + 0.5), lambda output: output[:, 0].sigmoid()
    ),
}
HABITS = {
    "two heads": HEADS["two sigmoids in a dict"],
    "a clamp": HEADS["a clamp"],
    "in place": Case(InPlace),
    "max_norm": Case(MaxNorm),
    "a constraint": Case(Constrained),
    "a running mean": Case(RunningMean),
    "a checkpoint": Case(partial(Checkpointed, use_reentrant=False)),
    "a reentrant checkpoint": Case(partial(Checkpointed, use_reentrant=True)),
    "sparse": Case(partial(Graph, torch.sparse_coo)),
    "compressed sparse": Case(partial(Graph, torch.sparse_csr)),
    "kept tensors": Case(Keeping),
    "a hook and a lambda": Case(Hooked),
}
