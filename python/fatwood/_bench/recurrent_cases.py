"""Recurrent layers over whole sequences, in inference and with their backward."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

from fatwood._bench.inputs import Case, Extent, rand


@torch.no_grad()
def infer(layer: nn.RNNBase, x: Tensor) -> Tensor:
    output: Tensor = layer(x)[0]
    return output


def train(layer: nn.RNNBase, x: Tensor) -> Tensor:
    return torch.autograd.grad(layer(x)[0].square().sum(), list(layer.parameters()))[0]


def recurrent(n: Extent) -> Iterator[Case]:
    for kind in (nn.LSTM, nn.GRU, nn.RNN):
        for steps, batch, units, both in ((100, 1, 256, False), (50, 16, 128, True)):
            layer, x = kind(40, n(units), 2, bidirectional=both), rand(n(steps), batch, 40)
            name = f"{kind.__name__} {steps}x{batch}x{units}{' bidirectional' * both}"
            yield name, partial(infer, layer), (x,)
            yield f"{name} with backward", partial(train, layer), (x,)
