"""Exports PyTorch modules, those of the transformers library among them."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bench.cases import Feed
from bench.zoo.core import BATCH

Call = Callable[..., Any]  # Takes a network and its inputs, and gives the outputs to export.
BATCH_AND_LENGTH = {0: "batch", 1: "length"}


class Calling(nn.Module):
    def __init__(self, net: nn.Module, call: Call) -> None:
        super().__init__()
        self.net, self.call = net, call

    def forward(self, *inputs: Tensor) -> Any:
        return self.call(self.net, *inputs)


def first_output(net: nn.Module, x: Tensor) -> Tensor:
    return net(x)[0]


def export(
    path: Path,
    net: nn.Module,
    inputs: dict[str, Tensor],
    axes: dict[int, str] | None = BATCH,
    call: Call = lambda net, *inputs: net(*inputs),
    batch: int = 1,
) -> Feed:
    """Traces at the inputs' size, and returns a feed of `batch` times as many rows.

    `axes` names the axes of every input whose size is left free.
    """
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Calling(net, call).eval(),
            tuple(inputs.values()),
            str(path),
            input_names=list(inputs),
            dynamic_axes=dict.fromkeys(inputs, axes) if axes else None,
            opset_version=17,
            dynamo=False,
        )
    return {
        name: torch.cat([x.roll(row, -1) for row in range(batch)]).numpy()
        for name, x in inputs.items()
    }


def transformer(name: str, **options: object) -> nn.Module:
    """The transformers class of this name, with these changes to its default configuration."""
    import transformers  # noqa: PLC0415 (it takes seconds, and most recipes do without it)

    kind = getattr(transformers, name)
    return kind(kind.config_class(attn_implementation="eager", **options)).eval()
