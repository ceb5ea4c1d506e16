"""The networks of the core cases, on which hotloop's kernels were tuned.

`build` gives each as a PyTorch module, for the PyTorch peers and for references in float64.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import onnx
import torch
import torch.nn.functional as F
import torchvision
from torch import Tensor, nn

from bench.cases import VOCABULARY, Case, Feed


class Preprocess(nn.Module):
    """A uint8 NHWC camera frame becomes a padded, normalised 640x640 NCHW tensor."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]).view(1, 3, 1, 1))

    def forward(self, image: Tensor) -> Tensor:
        x = image.permute(0, 3, 1, 2).to(self.mean.dtype)
        x = F.interpolate(x, size=(360, 640), mode="bilinear", align_corners=False)
        x = F.pad(x, (0, 0, 140, 140), value=114.0)
        return (x / 255.0 - self.mean) / self.std


class Lstm(nn.Module):
    """30 steps of one feature, two LSTM layers of 120, then dense layers of 30 and 2."""

    def __init__(self) -> None:
        super().__init__()
        self.rnn = nn.LSTM(1, 120, num_layers=2, batch_first=True)
        self.head = nn.Sequential(nn.Linear(120, 30), nn.ReLU(), nn.Linear(30, 2))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.rnn(x)[0][:, -1])


class LoopedLstmLayer(nn.Module):
    """An LSTM spelled as a loop over plain operators, as converters emit unmatched cells."""

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        self.hidden = hidden
        self.input = nn.Linear(features, 4 * hidden)
        self.recurrent = nn.Linear(hidden, 4 * hidden, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        h = torch.zeros(x.size(0), self.hidden, dtype=x.dtype, device=x.device)
        c = torch.zeros(x.size(0), self.hidden, dtype=x.dtype, device=x.device)
        steps: list[Tensor] = []
        for t in range(x.size(1)):
            i, f, g, o = (self.input(x[:, t]) + self.recurrent(h)).split(self.hidden, dim=1)
            c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
            h = torch.sigmoid(o) * torch.tanh(c)
            steps.append(h)
        return torch.stack(steps, dim=1)


class LoopedLstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = LoopedLstmLayer(1, 120)
        self.second = LoopedLstmLayer(120, 120)
        self.head = nn.Sequential(nn.Linear(120, 30), nn.ReLU(), nn.Linear(30, 2))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.second(self.first(x))[:, -1])


def conv_bn_relu(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


class TextDetector(nn.Module):
    """A VGG-16 U-net of CRAFT's shape: any image size in, two half-size score maps out."""

    def __init__(self) -> None:
        super().__init__()
        widths = [
            [3, 64, 64],
            [64, 128, 128],
            [128, 256, 256, 256],
            [256, 512, 512, 512],
            [512, 512, 512],
        ]
        self.down = nn.ModuleList(
            nn.Sequential(*(conv_bn_relu(a, b, 3) for a, b in pairwise(w))) for w in widths
        )
        self.bottom = nn.Sequential(
            nn.MaxPool2d(3, 1, 1),
            nn.Conv2d(512, 1024, 3, padding=6, dilation=6),
            nn.Conv2d(1024, 1024, 1),
        )
        self.up = nn.ModuleList(
            nn.Sequential(conv_bn_relu(a, b, 1), conv_bn_relu(b, b // 2, 3))
            for a, b in [(1536, 512), (768, 256), (384, 128), (192, 64)]
        )
        self.head = nn.Sequential(
            nn.Conv2d(32, 32, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(32, 32, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(32, 16, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 16, 1),
            nn.ReLU(),
            nn.Conv2d(16, 2, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for level, stage in enumerate(self.down):
            x = stage(F.max_pool2d(x, 2) if level else x)
            skips.append(x)
        x = self.bottom(x)
        for level, (stage, skip) in enumerate(zip(self.up, reversed(skips), strict=False)):
            if level:
                x = F.interpolate(x, size=skip.shape[2:], mode="bilinear", align_corners=False)
            x = stage(torch.cat([x, skip], dim=1))
        return self.head(x).permute(0, 2, 3, 1)


class ChannelNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(1, width, 1, 1))
        self.shift = nn.Parameter(torch.zeros(1, width, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        centred = x - x.mean(1, keepdim=True)
        variance = (centred * centred).mean(1, keepdim=True)
        return centred / torch.sqrt(variance + 1e-5) * self.scale + self.shift


class RestorationBlock(nn.Module):
    """Attention across channels, then a gated depthwise feed-forward layer."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        hidden = int(width * 2.66)
        self.heads = heads
        self.temperature = nn.Parameter(torch.ones(heads, 1, 1))
        self.qkv = nn.Sequential(
            ChannelNorm(width),
            nn.Conv2d(width, 3 * width, 1, bias=False),
            nn.Conv2d(3 * width, 3 * width, 3, padding=1, groups=3 * width, bias=False),
        )
        self.mix = nn.Conv2d(width, width, 1, bias=False)
        self.expand = nn.Sequential(
            ChannelNorm(width),
            nn.Conv2d(width, 2 * hidden, 1, bias=False),
            nn.Conv2d(2 * hidden, 2 * hidden, 3, padding=1, groups=2 * hidden, bias=False),
        )
        self.shrink = nn.Conv2d(hidden, width, 1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        n, c, h, w = x.shape
        q, k, v = self.qkv(x).reshape(n, 3 * self.heads, c // self.heads, h * w).chunk(3, dim=1)
        scores = F.normalize(q, dim=-1) @ F.normalize(k, dim=-1).transpose(2, 3)
        x = x + self.mix(((scores * self.temperature).softmax(-1) @ v).reshape(n, c, h, w))
        gate, value = self.expand(x).chunk(2, dim=1)
        return x + self.shrink(F.gelu(gate) * value)


class RestorationNet(nn.Module):
    """A three-level U-net of Restormer's shape, with two blocks a level."""

    def __init__(self) -> None:
        super().__init__()

        def blocks(width: int, heads: int) -> nn.Sequential:
            return nn.Sequential(RestorationBlock(width, heads), RestorationBlock(width, heads))

        def conv(inputs: int, outputs: int) -> nn.Conv2d:
            return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)

        self.top = nn.Sequential(conv(6, 48), blocks(48, 1))
        self.middle = nn.Sequential(conv(48, 24), nn.PixelUnshuffle(2), blocks(96, 2))
        self.bottom = nn.Sequential(
            conv(96, 48), nn.PixelUnshuffle(2), blocks(192, 4), conv(192, 384), nn.PixelShuffle(2)
        )
        self.rise = nn.Sequential(
            nn.Conv2d(192, 96, 1, bias=False), blocks(96, 2), conv(96, 192), nn.PixelShuffle(2)
        )
        self.out = nn.Sequential(blocks(96, 1), conv(96, 6))

    def forward(self, x: Tensor) -> Tensor:
        top = self.top(x)
        middle = self.middle(top)
        risen = self.rise(torch.cat([self.bottom(middle), middle], dim=1))
        return x + self.out(torch.cat([risen, top], dim=1))


class Normalised(nn.Module):
    """A network between a mean/std normalisation and its inverse."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, x: Tensor) -> Tensor:
        mean = x.mean((1, 2, 3), keepdim=True)
        std = x.std((1, 2, 3), keepdim=True)
        return self.net((x - mean) / std) * std + mean


class Cascade(nn.Module):
    """One step applied four times; its export is an ONNX Loop."""

    rounds = 4

    def __init__(self, step: nn.Module) -> None:
        super().__init__()
        self.step = step

    def forward(self, x: Tensor) -> Tensor:
        for _ in range(self.rounds):
            x = self.step(x)
        return x


class EncoderLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(768, 768) for _ in range(4))
        self.feed = nn.Sequential(nn.Linear(768, 3072), nn.GELU(), nn.Linear(3072, 768))
        self.attended, self.fed = nn.LayerNorm(768), nn.LayerNorm(768)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        n, length, _ = x.shape
        q, k, v = (p(x).view(n, length, 12, 64).transpose(1, 2) for p in (self.q, self.k, self.v))
        mixed = (
            F.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).reshape(n, length, 768)
        )
        x = self.attended(x + self.out(mixed))
        return self.fed(x + self.feed(x))


class Bert(nn.Module):
    """An encoder of BERT-base's shape; token 0 is padding."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, 768), nn.Embedding(512, 768)
        self.norm = nn.LayerNorm(768)
        self.layers = nn.ModuleList(EncoderLayer() for _ in range(12))

    def forward(self, ids: Tensor) -> Tensor:
        x = self.norm(
            self.tokens(ids) + self.positions(torch.arange(ids.shape[1], device=ids.device))
        )
        bias = (ids == 0)[:, None, None, :].to(x.dtype) * -1e4
        for layer in self.layers:
            x = layer(x, bias)
        return x.mean(1)


def sensitive(net: nn.Module) -> nn.Module:
    """Scales weights so that the output follows the input rather than the last bias."""
    for weight in net.parameters():
        if weight.dim() > 1:
            nn.init.kaiming_uniform_(weight)
    return net


def calibrated(net: nn.Module) -> nn.Module:
    """Fits batch-norm statistics to random images, so that outputs neither vanish nor blow up."""
    for layer in net.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
            nn.init.uniform_(layer.weight, 0.2, 0.6)
            nn.init.uniform_(layer.bias, 0.0, 0.6)
    with torch.no_grad():
        net.train()(torch.randn(4, 3, 224, 224))
    return net


def vision(name: str, **options: object) -> nn.Module:
    return calibrated(torchvision.models.get_model(name, **options))


@dataclass(frozen=True)
class Model:
    make: Callable[[], nn.Module]
    example: tuple[int, ...]
    dynamic: dict[int, str]


BATCH = {0: "batch"}
SIZE = {2: "height", 3: "width"}
IMAGE = (1, 3, 224, 224)
MODELS = {
    "preprocess": Model(Preprocess, (1, 1080, 1920, 3), {1: "height", 2: "width"}),
    "lstm": Model(lambda: sensitive(Lstm()), (1, 30, 1), BATCH),
    "lstm_loop": Model(lambda: sensitive(LoopedLstm()), (1, 30, 1), {0: "batch", 1: "steps"}),
    "craft": Model(lambda: calibrated(sensitive(TextDetector())), IMAGE, SIZE),
    "restormer_loop": Model(
        lambda: Cascade(Normalised(RestorationNet())), (1, 6, 32, 32), BATCH | SIZE
    ),
    "googlenet": Model(
        lambda: vision("googlenet", aux_logits=False, init_weights=False), IMAGE, BATCH
    ),
    "resnet50": Model(lambda: vision("resnet50"), IMAGE, BATCH),
    "resnet50_any_size": Model(lambda: vision("resnet50"), IMAGE, BATCH | SIZE),
    "mobilenet": Model(lambda: vision("mobilenet_v2"), IMAGE, BATCH),
    "bert": Model(Bert, (1, 128), {0: "batch", 1: "length"}),
}


def build(model: str) -> nn.Module:
    """The same weights in every process. Calibration's sums depend on the thread count too."""
    torch.set_num_threads(2)
    torch.manual_seed(0)
    return MODELS[model].make().eval()


def wrap_in_loop(path: Path, rounds: int) -> None:
    """Rewrites a one-input, one-output model as a Loop that feeds its output back."""
    model = onnx.load(path)
    step = onnx.compose.add_prefix_graph(model.graph, "step/")
    scalar = partial(onnx.helper.make_tensor_value_info, shape=[])
    body = onnx.helper.make_graph(
        [*step.node, onnx.helper.make_node("Identity", ["go"], ["go_on"])],
        "step",
        [scalar("round", onnx.TensorProto.INT64), scalar("go", onnx.TensorProto.BOOL), *step.input],
        [scalar("go_on", onnx.TensorProto.BOOL), *step.output],
    )
    constants = [
        onnx.helper.make_tensor("rounds", onnx.TensorProto.INT64, [], [rounds]),
        onnx.helper.make_tensor("always", onnx.TensorProto.BOOL, [], [True]),
    ]
    loop = onnx.helper.make_node("Loop", ["rounds", "always", "input"], ["output"], body=body)
    ends = model.graph.input, model.graph.output
    model.graph.CopyFrom(
        onnx.helper.make_graph([loop], "cascade", *ends, [*step.initializer, *constants])
    )
    onnx.save(model, path)


def export(model: str, path: Path) -> None:
    spec, net = MODELS[model], build(model)
    traced = net.step if isinstance(net, Cascade) else net
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            torch.jit.script(net) if isinstance(net, LoopedLstm) else traced,
            (torch.from_numpy(Case("example", model, spec.example).input()),),
            str(path),
            input_names=["input"],
            output_names=["output"],
            dynamic_axes={"input": spec.dynamic},
            opset_version=17,
            dynamo=False,
        )
    if isinstance(net, Cascade):
        wrap_in_loop(path, net.rounds)


def network(path: Path, case: Case) -> Feed:
    """A core case as a recipe, so that it can be converted to another precision."""
    export(case.model, path)
    return {"input": case.input()}
