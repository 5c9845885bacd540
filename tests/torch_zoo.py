"""Small PyTorch modules in the forms that people write. Each reads the loans' three numbers."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tests import loans


def fitted(module, x, y, loss=functional.cross_entropy, steps=25):
    """It is left as training leaves it: in training mode, and with gradients."""
    optimizer = torch.optim.Adam(module.parameters(), 0.02)
    for _ in range(steps):
        optimizer.zero_grad()
        output = module(**x) if isinstance(x, dict) else module(x)
        loss(getattr(output, "logits", output), y).backward()
        optimizer.step()
    return module


def tensors(name):
    x, y = loans.arrays(name)
    return torch.tensor(x, dtype=torch.float32), torch.tensor(y)


def mlp(width=2):
    hidden = nn.Linear(3, 16), nn.ReLU(inplace=True), nn.Dropout(0.1), nn.Linear(16, 8), nn.Tanh()
    return nn.Sequential(*hidden, nn.Linear(8, width))


class Picture(nn.Module):
    """The numbers as an image of 4 by 4."""

    def __init__(self):
        super().__init__()
        self.register_buffer("spread", torch.randn(3, 32), persistent=True)

    def forward(self, x):
        return (x @ self.spread).view(x.size(0), 2, 4, 4)


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.picture, self.pool = Picture(), nn.MaxPool2d(2)
        self.conv1, self.bn1 = nn.Conv2d(2, 6, 3, padding=1, bias=False), nn.BatchNorm2d(6)
        self.conv2, self.fc1, self.fc2 = nn.Conv2d(6, 4, 1), nn.Linear(16, 8), nn.Linear(8, 2)

    def forward(self, x):
        x = self.pool(functional.relu(self.bn1(self.conv1(self.picture(x)))))
        x = functional.relu(self.fc1(torch.flatten(self.conv2(x).relu_(), 1)))
        return functional.log_softmax(self.fc2(x), dim=1)


class Block(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.conv, self.bn = nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after)
        self.conv2, self.relu = nn.Conv2d(after, after, 1), nn.ReLU(inplace=True)
        self.shortcut = nn.Conv2d(before, after, 1) if before != after else nn.Identity()

    def forward(self, x):
        out = self.conv2(self.relu(self.bn(self.conv(x))))
        out += self.shortcut(x)
        return self.relu(out)


def residual():
    blocks = nn.Conv2d(2, 4, 1), nn.ReLU(), Block(4, 4), Block(4, 6)
    return nn.Sequential(Picture(), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 2))


@dataclass
class Output:
    logits: torch.Tensor
    pooled: torch.Tensor


class Transformer(nn.Module):
    def __init__(self, batch_first=True, length=5):
        super().__init__()
        self.token, self.places = nn.Linear(1, 8), nn.Parameter(torch.randn(length, 8))
        block = nn.TransformerEncoderLayer(8, 2, 16, 0.1, batch_first=batch_first)
        self.blocks = nn.TransformerEncoder(block, 2, enable_nested_tensor=False)
        self.head, self.axis = nn.Linear(8, 2), int(batch_first)

    def forward(self, x):
        x = functional.pad(x, (0, len(self.places) - 3))
        tokens = (self.token(x[..., None]) + self.places).movedim(1, self.axis)
        pooled = self.blocks(tokens).mean(self.axis)
        return Output(self.head(pooled), pooled)


class Branching(nn.Module):
    """No tracer could follow it, and it writes to its input."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(3, 8, bias=False), nn.Linear(8, 2)

    def forward(self, x):
        if x.abs().max().item() > 100:
            raise ValueError("Too large")
        x = x.clone() if self.training else x
        x /= 2
        self.kept = self.first(x).tanh()
        return self.last(self.kept).softmax(1)


MODULES = {
    "mlp": mlp,
    "cnn": Cnn,
    "residual": residual,
    "transformer": Transformer,
    "sequence_first": lambda: Transformer(batch_first=False),
    "three_tokens": lambda: Transformer(batch_first=False, length=3),
    "branching": Branching,
}


@cache
def trained(name):
    torch.manual_seed(0)
    return fitted(MODULES[name](), *tensors("train"), steps=12)


def chances(module, x=None):
    """Of class 1, by PyTorch alone."""
    was_training = module.training
    with torch.no_grad():
        output = module.eval()(tensors("test")[0] if x is None else x)
    module.train(was_training)
    output = getattr(output, "logits", output)
    return (output if np.allclose(output.sum(1), 1) else output.softmax(1))[:, 1].numpy()


def refit(train, val, seed):
    torch.manual_seed(seed)
    x = torch.tensor(train[loans.NUMBERS].to_numpy(), dtype=torch.float32)
    return fitted(mlp(), x, torch.tensor((train["approved"] == "yes").to_numpy(int)), steps=12)
