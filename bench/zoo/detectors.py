"""Detectors with their suppression inside, whose sizes so depend on data.

Each gives a sorted number for each detection. Rounding moves those little, even if it swaps boxes.
"""

from pathlib import Path

import torch
import torchvision
from torch import Tensor, nn

from bench.cases import Feed
from bench.zoo.core import calibrated
from bench.zoo.tracing import Call, export
from bench.zoo.vision import Yolo


def _scores(net: nn.Module, image: Tensor) -> Tensor:
    return net([image])[0]["scores"]


def _export(path: Path, name: str, size: int, gains: dict[str, float], call: Call) -> Feed:
    """`gains` scale the weights whose names hold these words, which spreads the scores."""
    net = torchvision.models.get_model(name, weights_backbone=None).eval()
    image = torch.rand(3, size, size)
    for part in net.modules():
        if isinstance(part, nn.BatchNorm2d):
            part.train().momentum = 1.0
            part.weight.data.uniform_(0.2, 0.6)
            part.bias.data.uniform_(0.0, 0.6)
    for title, weight in net.named_parameters():
        for word, gain in gains.items():
            if weight.dim() > 1 and word in title:
                weight.data *= gain
    with torch.no_grad():
        net([image, torch.rand_like(image)])  # Fits the batch norms' statistics.
    return export(path, net.eval(), {"input": image}, None, call)


def faster_rcnn(path: Path, size: int) -> Feed:
    return _export(path, "fasterrcnn_resnet50_fpn", size, {"cls_score": 10}, _scores)


def mask_rcnn(path: Path, size: int) -> Feed:
    def areas(net: nn.Module, image: Tensor) -> Tensor:
        return net([image])[0]["masks"].sum((1, 2, 3)).sort(descending=True)[0]

    return _export(path, "maskrcnn_resnet50_fpn", size, {"cls_score": 10}, areas)


def retinanet(path: Path, size: int) -> Feed:
    return _export(path, "retinanet_resnet50_fpn", size, {"classification_head": 2.2}, _scores)


def ssd(path: Path, size: int) -> Feed:
    return _export(path, "ssd300_vgg16", size, {"classification_head": 2}, _scores)


def yolo(path: Path) -> Feed:
    """The boxes of a 640x640 image that score best, suppressed class by class."""
    net, image = calibrated(Yolo()).eval(), torch.randn(1, 3, 640, 640)
    cells = [torch.arange(0.5, 640 / stride) for stride in (8, 16, 32)]
    centres = torch.cat([torch.cartesian_prod(line, line).flip(1) for line in cells])
    strides = torch.cat([torch.full((len(line) ** 2, 1), 640 / len(line)) for line in cells])
    with torch.no_grad():
        least = net(image)[0, 4:].amax(0).quantile(0.9).item()

    def detect(net: nn.Module, x: Tensor) -> Tensor:
        rows = net(x)[0].T
        boxes = torch.cat([centres - rows[:, :2], centres + rows[:, 2:4]], 1) * strides
        scores, classes = rows[:, 4:].max(1)
        passing = scores > least
        boxes, scores, classes = boxes[passing], scores[passing], classes[passing]
        return scores[torchvision.ops.nms(boxes + 4096 * classes[:, None], scores, 0.45)[:100]]

    return export(path, net, {"input": image}, None, detect)
