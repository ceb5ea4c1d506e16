"""Every case by name: its model, its input, and the group that it is in. Needs no PyTorch."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from bench.zoo.families import FAMILIES

Array = NDArray[Any]
Feed = dict[str, Array]
VOCABULARY = 30522


@dataclass(frozen=True)
class Case:
    """A network of bench.zoo.core at one `shape`, or else a model that a `recipe` writes."""

    name: str
    model: str  # Cases with the same model share its file.
    shape: tuple[int, ...] = ()
    recipe: str = ""  # "module.function" in bench.zoo.
    arguments: tuple[object, ...] = ()
    conversion: str = ""  # A function of bench.zoo.precisions, applied after the recipe.
    kind: str = "float"  # Or "fp16", "int8" or "detector". It decides the tolerance.

    def core(self) -> "Case | None":
        """The case whose PyTorch module computes this one, at most in another precision."""
        if not self.recipe:
            return self
        is_halved = self.recipe == "core.network" and self.kind == "fp16"
        return cast("Case", self.arguments[0]) if is_halved else None

    def input(self) -> Array:
        """The same random array of `shape` in every process."""
        random = np.random.default_rng(zlib.crc32(self.name.encode()))
        if self.model == "preprocess":
            return random.integers(0, 256, self.shape, dtype=np.uint8)
        if self.model == "bert":
            tokens = random.integers(1, VOCABULARY, self.shape, dtype=np.int64)
            tokens[-1, self.shape[1] * 3 // 4 :] = 0  # Padding, so that the mask matters.
            return tokens
        return random.standard_normal(self.shape, dtype=np.float32)


def is_cache(name: str) -> bool:
    """Whether this input or output is a decoder's keys or values, which stay on the GPU."""
    return name.startswith(("past", "present"))


def sized(model: str, *shape: int) -> Case:
    return Case(f"{model}_{'x'.join(map(str, shape))}", model, shape)


def made(name: str, recipe: str, *arguments: object, kind: str = "float") -> Case:
    return Case(name, name, recipe=recipe, arguments=arguments, kind=kind)


# These have PyTorch modules, and so PyTorch peers and references in float64.
CORE = [
    Case("preprocess", "preprocess", (1, 1080, 1920, 3)),
    Case("lstm_b1", "lstm", (1, 30, 1)),
    Case("lstm_b500", "lstm", (500, 30, 1)),
    Case("lstm_loop_b1", "lstm_loop", (1, 30, 1)),
    Case("craft", "craft", (1, 3, 736, 1280)),
    Case("restormer_loop", "restormer_loop", (1, 6, 512, 352)),
    Case("googlenet_b1", "googlenet", (1, 3, 224, 224)),
    Case("googlenet_b32", "googlenet", (32, 3, 224, 224)),
    Case("resnet50_b1", "resnet50", (1, 3, 224, 224)),
    Case("resnet50_b32", "resnet50", (32, 3, 224, 224)),
    Case("mobilenet_b1", "mobilenet", (1, 3, 224, 224)),
    Case("bert_b1", "bert", (1, 128)),
    Case("bert_b32", "bert", (32, 128)),
]

# Checked by bench.check, but not timed.
OTHER_SIZES = [
    sized("preprocess", 1, 720, 1280, 3),
    sized("preprocess", 1, 301, 533, 3),
    sized("lstm", 7, 30, 1),
    sized("lstm", 130, 30, 1),
    sized("lstm_loop", 5, 11, 1),
    sized("lstm_loop", 64, 47, 1),
    sized("craft", 1, 3, 256, 320),
    sized("craft", 1, 3, 150, 205),
    sized("restormer_loop", 2, 6, 64, 48),
    sized("restormer_loop", 3, 6, 36, 44),
    sized("googlenet", 2, 3, 224, 224),
    sized("googlenet", 5, 3, 224, 224),
    sized("resnet50", 2, 3, 224, 224),
    sized("resnet50", 5, 3, 224, 224),
    sized("mobilenet", 3, 3, 224, 224),
    sized("mobilenet", 16, 3, 224, 224),
    sized("bert", 3, 37),
    sized("bert", 2, 384),
]

GPU_ONLY = [sized("restormer_loop", 20, 6, 512, 352)]

_AS_WRITTEN = [
    *CORE,
    made("yolo_b1", "vision.yolo", 1),
    made("yolo_b8", "vision.yolo", 8),
    made("nms", "operators.suppression"),
    made("yolo_nms", "detectors.yolo", kind="detector"),
    made("faster_rcnn", "detectors.faster_rcnn", 800, kind="detector"),
    made("mask_rcnn", "detectors.mask_rcnn", 800, kind="detector"),
    made("retinanet", "detectors.retinanet", 800, kind="detector"),
    made("ssd", "detectors.ssd", 300, kind="detector"),
    made("resnext_b8", "vision.classifier", "resnext50_32x4d", 8),
    made("swin_b1", "vision.classifier", "swin_t", 1),
    made("dinov2", "vision.dinov2"),
    made("upscaler", "vision.upscaler", 256),
    made("image_decoder", "vision.image_decoder", 64),
    made("unet3d", "vision.unet3d", 96),
    made("minilm_b1", "text.minilm", 1, 24),
    made("minilm_b64", "text.minilm", 64, 200),
    made("whisper_encoder", "audio.whisper_encoder"),
    made("wav2vec2", "audio.wav2vec2", 160000),
    made("vocoder", "audio.vocoder", 400),
    made("lstm_wide", "audio.wide_lstm", 1),
    made("lstm_wide_b32", "audio.wide_lstm", 32),
    made("forest", "tabular.forest", 500, 10, 100000),
    made("llm_135m_fp16", "decoders.llama", "135m", 16, 1, 511, kind="fp16"),
    made("llm_135m_int4", "decoders.llama", "135m", 4, 1, 511, kind="fp16"),
    made("llm_1b_fp16", "decoders.llama", "1b", 16, 1, 2047, kind="fp16"),
    made("llm_1b_int4", "decoders.llama", "1b", 4, 1, 2047, kind="fp16"),
    made("llm_1b_int4_prompt", "decoders.llama", "1b", 4, 1024, 0, kind="fp16"),
]


def _converted(conversion: str, kind: str, *names: str) -> list[Case]:
    originals = {case.name: case for case in _AS_WRITTEN}
    cases = []
    for name in names:
        case = originals[name]
        case = case if case.recipe else made(name, "core.network", case)
        title = f"{name}_{kind}"
        cases.append(replace(case, name=title, model=title, conversion=conversion, kind=kind))
    return cases


ZOO = [
    *_AS_WRITTEN,
    *_converted("fp16", "fp16", "resnet50_b1", "resnet50_b32", "bert_b1", "bert_b32"),
    *_converted("fp16", "fp16", "yolo_b1", "yolo_b8", "dinov2", "upscaler", "image_decoder"),
    *_converted("fp16", "fp16", "minilm_b64", "whisper_encoder"),
    *_converted("static_int8", "int8", "resnet50_b1", "resnet50_b32", "yolo_b8"),
    *_converted("dynamic_int8", "int8", "minilm_b1", "minilm_b64"),
]


def _operator(name: str, kind: str = "float") -> Case:
    return made(name, f"operators.{name}", kind=kind)


OPERATORS = [
    _operator("top_five_words"),
    _operator("boxes_of_many_classes"),
    _operator("places_of_a_mask"),
    _operator("rows_added_by_index"),
    _operator("loop_with_a_growing_cache"),
    _operator("loop_until_it_settles"),
    _operator("padded_pool"),
    _operator("wide_pool"),
    _operator("fourier_of_any_length"),
    _operator("product_of_doubles"),
    _operator("product_of_bytes"),
    _operator("network_in_halves", "fp16"),
    _operator("linear_upscaling"),
    *(made(f"op_{name}", "operators.family", name) for name in FAMILIES),
]

TIMED = ZOO + OPERATORS
GROUPS = {"core": CORE, "zoo": ZOO, "operators": OPERATORS}


def select(cases: list[Case], patterns: Iterable[str]) -> list[Case]:
    """The cases that match a shell pattern, or whose model or group it names. None means all."""
    wanted: set[Case] = set()
    for pattern in patterns:
        group = GROUPS.get(pattern, [])
        found = {
            case
            for case in cases
            if fnmatchcase(case.name, pattern) or case.model == pattern or case in group
        }
        if not found:
            choices = ", ".join(case.name for case in cases)
            raise ValueError(f"no case is called {pattern}; choose from {choices}")
        wanted |= found
    return [case for case in cases if not wanted or case in wanted]
