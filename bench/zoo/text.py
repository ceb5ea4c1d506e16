"""Text encoders."""

from pathlib import Path

import torch
from torch import Tensor, nn

from bench.cases import Feed
from bench.zoo.tracing import BATCH_AND_LENGTH, export, transformer


def _first_token(net: nn.Module, ids: Tensor, mask: Tensor) -> Tensor:
    return net(ids, attention_mask=(1.0 - mask[:, None, None].float()) * -1e4)[0][:, 0]


def minilm(path: Path, batch: int, length: int) -> Feed:
    """A sentence encoder of MiniLM-L6's shape. Nine tokens of each row are padding."""
    inputs = {
        "ids": torch.randint(5, 30000, (1, length)),
        "mask": (torch.arange(length) < length - 9).long()[None],
    }
    net = transformer("BertModel", hidden_size=384, num_hidden_layers=6, intermediate_size=1536)
    return export(path, net, inputs, BATCH_AND_LENGTH, _first_token, batch)
