"""Classifiers, a detector's network, and networks that turn an image or a volume into another."""

from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench.cases import Feed
from bench.zoo.core import IMAGE, SIZE, calibrated, vision
from bench.zoo.tracing import export, first_output, transformer


def classifier(path: Path, name: str, batch: int) -> Feed:
    return export(path, vision(name), {"input": torch.randn(IMAGE)}, batch=batch)


def dinov2(path: Path) -> Feed:
    net = transformer("Dinov2Model", image_size=518)
    return export(path, net, {"input": torch.randn(1, 3, 518, 518)}, None, first_output)


def conv_bn_silu(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.SiLU())


class CrossStage(nn.Module):
    """Splits the channels, refines one half in a chain, and joins every stage."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1) -> None:
        super().__init__()
        half = outputs // 2
        self.enter = conv_bn_silu(inputs, outputs, 1)
        self.leave = conv_bn_silu((2 + depth) * half, outputs, 1)
        self.chain = nn.ModuleList(
            nn.Sequential(conv_bn_silu(half, half), conv_bn_silu(half, half)) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Tensor:
        parts = list(self.enter(x).chunk(2, 1))
        for link in self.chain:
            parts.append(parts[-1] + link(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class Yolo(nn.Module):
    """A one-stage detector of YOLO's small size. Gives each place 4 box values and 80 scores."""

    def __init__(self) -> None:
        super().__init__()
        conv = conv_bn_silu
        self.stem = nn.Sequential(conv(3, 32, 3, 2), conv(32, 64, 3, 2), CrossStage(64, 64))
        self.stages = nn.ModuleList(
            nn.Sequential(conv(width, 2 * width, 3, 2), CrossStage(2 * width, 2 * width, depth))
            for width, depth in ((64, 2), (128, 2), (256, 1))
        )
        self.narrow, self.widen = conv(512, 256, 1), conv(1024, 512, 1)
        self.neck = nn.ModuleList(
            CrossStage(a, b) for a, b in ((768, 256), (384, 128), (384, 256), (768, 512))
        )
        self.down = nn.ModuleList(conv(width, width, 3, 2) for width in (128, 256))
        self.heads = nn.ModuleList(
            nn.Sequential(conv(width, inner), conv(inner, inner), nn.Conv2d(inner, outputs, 1))
            for width in (128, 256, 512)
            for inner, outputs in ((64, 64), (128, 80))
        )

    def forward(self, x: Tensor) -> Tensor:
        up = partial(F.interpolate, scale_factor=2.0)
        fine = self.stages[0](self.stem(x))
        middle = self.stages[1](fine)
        pools = [self.narrow(self.stages[2](middle))]
        for _ in range(3):
            pools.append(F.max_pool2d(pools[-1], 5, 1, 2))
        coarse = self.widen(torch.cat(pools, 1))
        middle = self.neck[0](torch.cat([up(coarse), middle], 1))
        fine = self.neck[1](torch.cat([up(middle), fine], 1))
        middle = self.neck[2](torch.cat([self.down[0](fine), middle], 1))
        coarse = self.neck[3](torch.cat([self.down[1](middle), coarse], 1))
        maps = (fine, middle, coarse)
        sides, scores = (
            torch.cat([self.heads[2 * i + head](m).flatten(2) for i, m in enumerate(maps)], 2)
            for head in (0, 1)
        )
        odds = sides.reshape(x.shape[0], 4, 16, -1).softmax(2)
        sides = (odds * torch.arange(16, dtype=x.dtype, device=x.device)[:, None]).sum(2)
        return torch.cat([sides, scores.sigmoid()], 1)


def yolo(path: Path, batch: int) -> Feed:
    return export(path, calibrated(Yolo()), {"input": torch.randn(1, 3, 640, 640)}, batch=batch)


class Upscaler(nn.Module):
    """Densely connected residual blocks, as in ESRGAN."""

    def __init__(self) -> None:
        super().__init__()
        conv = partial(nn.Conv2d, kernel_size=3, padding=1)
        self.first = conv(3, 64)
        self.up = nn.ModuleList([conv(64, 64), conv(64, 64)])
        self.last = conv(64, 3)
        self.blocks = nn.ModuleList(
            nn.ModuleList(conv(64 + 32 * i, 64 if i == 4 else 32) for i in range(5))
            for _ in range(18)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x)
        for block in self.blocks:
            seen = [x]
            for layer in block[:4]:
                seen.append(F.leaky_relu(layer(torch.cat(seen, 1)), 0.2))
            x = x + 0.2 * block[4](torch.cat(seen, 1))
        for layer in self.up:
            x = F.leaky_relu(layer(F.interpolate(x, scale_factor=2.0)), 0.2)
        return self.last(x)


def upscaler(path: Path, size: int) -> Feed:
    return export(path, Upscaler(), {"input": torch.rand(1, 3, size, size)}, SIZE)


class ImageDecoder(nn.Module):
    """A latent diffusion model's decoder: group norms, an attention head of 512, 8x upsampling."""

    def __init__(self) -> None:
        super().__init__()
        conv = partial(nn.Conv2d, kernel_size=3, padding=1)

        def unit(inputs: int, outputs: int) -> nn.Module:
            return nn.Sequential(nn.GroupNorm(32, inputs), nn.SiLU(), conv(inputs, outputs))

        self.first, self.last = conv(4, 512), unit(128, 3)
        self.norm, self.project = nn.GroupNorm(32, 512), nn.Linear(512, 3 * 512)
        self.blocks = nn.ModuleList(
            nn.Sequential(unit(width, width), unit(width, width)) for width in (512, 512, 256, 128)
        )
        self.ups = nn.ModuleList(conv(a, b) for a, b in ((512, 512), (512, 256), (256, 128)))

    def forward(self, x: Tensor) -> Tensor:
        x = self.first(x)
        q, k, v = self.project(self.norm(x).flatten(2).transpose(1, 2))[:, None].chunk(3, -1)
        x = x + F.scaled_dot_product_attention(q, k, v)[:, 0].transpose(1, 2).reshape(x.shape)
        for level, block in enumerate(self.blocks):
            x = x + block(x)
            if level < len(self.ups):
                x = self.ups[level](F.interpolate(x, scale_factor=2.0))
        return self.last(x)


def image_decoder(path: Path, size: int) -> Feed:
    return export(path, ImageDecoder(), {"input": torch.randn(1, 4, size, size)}, SIZE)


class Unet3d(nn.Module):
    """A four-level U-net over a volume, with instance norms."""

    def __init__(self) -> None:
        super().__init__()

        def unit(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
            conv = nn.Conv3d(inputs, outputs, 3, stride, 1)
            return nn.Sequential(conv, nn.InstanceNorm3d(outputs, affine=True), nn.LeakyReLU())

        self.downs = nn.ModuleList(
            nn.Sequential(unit(a, b, 1 if a == 1 else 2), unit(b, b))
            for a, b in pairwise((1, 32, 64, 128, 256))
        )
        rising = (128, 64, 32)
        self.ups = nn.ModuleList(nn.ConvTranspose3d(2 * width, width, 2, 2) for width in rising)
        self.joins = nn.ModuleList(unit(2 * width, width) for width in rising)
        self.last = nn.Conv3d(32, 3, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = [x := down(x) for down in self.downs][:-1]
        for up, join in zip(self.ups, self.joins, strict=True):
            x = join(torch.cat([up(x), skips.pop()], 1))
        return self.last(x)


def unet3d(path: Path, size: int) -> Feed:
    return export(path, Unet3d(), {"input": torch.randn(1, 1, size, size, size)})
