"""Llama-style decoders in fp16, with the contrib operators that published LLM files use."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import TensorProto

from bench.cases import Array, Feed
from bench.zoo.graphs import Graph

_BLOCK = 32  # The int4 weights that share a scale.
_POSITIONS = 4096


@dataclass(frozen=True)
class Size:
    width: int
    layers: int
    heads: int
    cached_heads: int
    inner: int
    words: int


SIZES = {
    "135m": Size(width=576, layers=30, heads=9, cached_heads=3, inner=1536, words=49152),
    "1b": Size(width=2048, layers=16, heads=32, cached_heads=8, inner=8192, words=128256),
}


def _ints(*values: int) -> Array:
    return np.array(values, np.int64)


def llama(path: Path, size_name: str, bits: int, new: int, past: int) -> Feed:
    """One step over `new` tokens after `past` cached ones, with weights of 16 or 4 `bits`."""
    size, g, random = SIZES[size_name], Graph(), np.random.default_rng(0)
    width, head_width = size.width, size.width // size.heads
    ones = np.ones(width, np.float16)

    def linear(x: str, k: int, n: int, outputs: list[str] | None = None) -> str:
        if bits == 16:
            weights = random.standard_normal((k, n), np.float32) / k**0.5
            return g("MatMul", x, weights.astype(np.float16), outputs=outputs)
        low, high = random.integers(1, 16, (2, n, k // _BLOCK, _BLOCK // 2), np.uint8)
        scales = np.full(n * k // _BLOCK, 0.23 / k**0.5, np.float16)
        op, codes = "com.microsoft:MatMulNBits", low | high << 4
        return g(op, x, codes, scales, outputs=outputs, K=k, N=n, bits=4, block_size=_BLOCK)

    def add_and_norm(x: str, change: str) -> tuple[str, str]:
        total, normed = f"sum{len(g.nodes)}", f"normed{len(g.nodes)}"
        op = "com.microsoft:SkipSimplifiedLayerNormalization"
        g(op, x, change, ones, outputs=[normed, "", "", total], epsilon=1e-5)
        return total, normed

    angles = np.arange(_POSITIONS)[:, None] * 1e4 ** (-np.arange(0, head_width, 2) / head_width)
    cos, sin = (g.constant(wave(angles).astype(np.float16)) for wave in (np.cos, np.sin))
    lengths = g("ReduceSum", "mask", _ints(1), keepdims=0)
    last = g("Cast", g("Sub", lengths, _ints(1)), to=TensorProto.INT32)
    total = g("Cast", g("Gather", g("Shape", "mask"), np.array(1)), to=TensorProto.INT32)
    embedding = random.standard_normal((size.words, width), np.float32).astype(np.float16)
    x = g("Gather", embedding, "ids")
    normed = g("SimplifiedLayerNormalization", x, ones, axis=-1, epsilon=1e-5)
    feed: Feed = {
        "ids": random.integers(0, size.words, (1, new)),
        "mask": np.ones((1, past + new), np.int64),
    }
    free = {"ids": {0: "batch", 1: "length"}, "mask": {0: "batch", 1: "total"}}
    outputs = ["logits"]

    for layer in range(size.layers):
        pasts = [f"past.{layer}.key", f"past.{layer}.value"]
        presents = [f"present.{layer}.key", f"present.{layer}.value"]
        for name in pasts:
            cache = random.standard_normal((1, size.cached_heads, past, head_width))
            feed[name], free[name] = cache.astype(np.float16), {0: "batch", 2: "past"}
        outputs += presents
        packed = linear(normed, width, width + 2 * size.cached_heads * head_width)
        mixed = g(
            "com.microsoft:GroupQueryAttention",
            *(packed, "", "", *pasts, last, total, cos, sin),
            outputs=[f"mixed{layer}", *presents],
            num_heads=size.heads,
            kv_num_heads=size.cached_heads,
            do_rotary=1,
        )
        x, normed = add_and_norm(x, linear(mixed, width, width))
        gate = linear(normed, width, size.inner)
        hidden = g("Mul", g("Mul", gate, g("Sigmoid", gate)), linear(normed, width, size.inner))
        x, normed = add_and_norm(x, linear(hidden, size.inner, width))
    last_token = g("Slice", normed, _ints(-1), _ints(2**31), _ints(1))
    linear(last_token, width, size.words, ["logits"])
    g.save(path, feed, dict.fromkeys(outputs, TensorProto.FLOAT16), free)
    return feed
