"""One operator or a few, at sizes where a plain lowering costs far more than the job does."""

from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from bench.cases import Array, Feed
from bench.zoo.families import FAMILIES, Indices, Weights
from bench.zoo.graphs import Graph, model_of


def _save(path: Path, graph: str, **weights: object) -> None:
    """Writes a graph in ONNX's text syntax, with `weights` as its initialisers."""
    proto = onnx.parser.parse_graph(f"g {graph}")
    for name, weight in weights.items():
        proto.initializer.append(numpy_helper.from_array(np.asarray(weight), name))
    onnx.save(model_of(proto), path)


def _normal(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def family(path: Path, name: str) -> Feed:
    nodes, inputs = FAMILIES[name]
    feed: Feed = {}
    weights: Feed = {}
    for seed, (key, kind) in enumerate(inputs.items()):
        if isinstance(kind, tuple):
            feed[key] = _normal(*kind, seed=seed)
        elif isinstance(kind, Indices):
            feed[key] = np.random.default_rng(seed).choice(kind.below, kind.shape, kind.repeat)
        elif isinstance(kind, Weights):
            weights[key] = _normal(*kind.shape, seed=seed) / 16
        else:
            values = np.asarray(kind)
            weights[key] = values.astype(np.float32) if values.dtype.kind == "f" else values
    types = {"float32": "float", "int64": "int64"}
    ends = ", ".join(f"{types[x.dtype.name]}{list(x.shape)} {key}" for key, x in feed.items())
    _save(path, f"({ends}) => (float[] y) {{ {nodes} }}", **weights)
    return feed


def suppression(path: Path) -> Feed:
    """The end of a detector: 8,400 boxes and 80 classes, of which a few hundred score enough."""
    g, random = Graph(), np.random.default_rng(0)
    limits = np.array([100]), np.array([0.5], np.float32), np.array([0.25], np.float32)
    g("NonMaxSuppression", "boxes", "scores", *limits, outputs=["kept"], center_point_box=1)
    scores = random.random((1, 80, 8400), np.float32) * 0.2
    high = random.uniform(0.3, 1, 600)
    scores[0, random.integers(0, 4, 600), random.integers(0, 8400, 600)] = high
    centres, sides = random.uniform(0, 640, (1, 8400, 2)), random.uniform(30, 200, (1, 8400, 2))
    feed = {"boxes": np.concatenate([centres, sides], 2).astype(np.float32), "scores": scores}
    g.save(path, feed, {"kept": onnx.TensorProto.INT64}, {})
    return feed


def top_five_words(path: Path) -> Feed:
    _save(path, "(float[1,N] x) => (float[] best, int64[] at) { best, at = TopK(x, k) }", k=[5])
    return {"x": _normal(1, 150000)}


def boxes_of_many_classes(path: Path) -> Feed:
    graph = """(float[1,N,4] boxes, float[1,C,N] scores) => (int64[] kept) {
        kept = NonMaxSuppression(boxes, scores, most, overlap, least)
    }"""
    _save(path, graph, most=[100], overlap=[np.float32(0.5)], least=[np.float32(0.25)])
    random = np.random.default_rng(0)
    corners = random.random((1, 8400, 2), np.float32) * 600
    scores = random.random((1, 80, 8400), np.float32) / 20
    scores[0, 0, :420] += 0.5
    far_corners = corners + 20 + random.random((1, 8400, 2), np.float32) * 30
    return {"boxes": np.concatenate([corners, far_corners], 2), "scores": scores}


def places_of_a_mask(path: Path) -> Feed:
    _save(path, "(bool[N,M] x) => (int64[] y) { y = NonZero(x) }")
    return {"x": _normal(3000, 3000) > 2}


def rows_added_by_index(path: Path) -> Feed:
    graph = """(float[E,80] updates, int64[E,1] rows) => (float[] y) {
        zeros = ConstantOfShape(size)
        shape = Shape(updates)
        indices = Expand(rows, shape)
        sums = ScatterElements<axis=0, reduction="add">(zeros, indices, updates)
        y = ReduceMax(sums, axis)
    }"""
    _save(path, graph, size=[100000, 80], axis=[1])
    rows = np.random.default_rng(1).integers(0, 100000, (100000, 1))
    return {"updates": _normal(100000, 80), "rows": rows}


def loop_with_a_growing_cache(path: Path) -> Feed:
    graph = """(float[3,1,256] x, int64 steps) => (float[] history) {
        last, history = Loop(steps, yes, x, x) <
            body = body (int64 i, bool go, float[3,1,256] h, float[3,T,256] cache)
                => (bool more, float[3,1,256] next, float[3,U,256] longer) {
            more = Identity(go)
            query = MatMul(h, wq)
            keys = Transpose<perm=[0,2,1]>(cache)
            scores = MatMul(query, keys)
            weights = Softmax(scores)
            context = MatMul(weights, cache)
            mixed = MatMul(context, wo)
            next = Tanh(mixed)
            longer = Concat<axis=1>(cache, next)
        }>
    }"""
    wq, wo = _normal(256, 256, seed=1) / 256, _normal(256, 256, seed=2) / 8
    _save(path, graph, yes=True, wq=wq, wo=wo)
    return {"x": _normal(3, 1, 256), "steps": np.array(128)}


def loop_until_it_settles(path: Path) -> Feed:
    graph = """(float[8,128] x) => (float[] y) {
        y = Loop(most, yes, x) <
            body = body (int64 i, bool go, float[8,128] h) => (bool more, float[8,128] next) {
            mixed = MatMul(h, w)
            next = Tanh(mixed)
            sizes = Abs(next)
            largest = ReduceMax<keepdims=0>(sizes)
            more = Greater(largest, small)
        }>
    }"""
    rotation = np.linalg.qr(_normal(128, 128, seed=1))[0]
    _save(path, graph, most=1000, yes=True, small=np.float32(1e-3), w=rotation * np.float32(0.97))
    return {"x": _normal(8, 128)}


def padded_pool(path: Path) -> Feed:
    graph = """(float[1,64,H,W] x) => (float[] y) {
        y = MaxPool<kernel_shape=[5,5], pads=[2,2,2,2]>(x)
    }"""
    _save(path, graph)
    return {"x": _normal(1, 64, 80, 80)}


def wide_pool(path: Path) -> Feed:
    graph = "(float[B,C,T] x) => (float[] y) { y = MaxPool<kernel_shape=[241], pads=[120,120]>(x) }"
    _save(path, graph)
    return {"x": _normal(8, 64, 4096)}


def fourier_of_any_length(path: Path) -> Feed:
    _save(path, "(float[B,N,1] x) => (float[] y) { y = DFT(x) }")
    return {"x": _normal(4, 4006, 1)}


def _spectrum(feed: Feed) -> Feed:
    y = np.fft.fft(feed["x"][..., 0].astype(np.float64))
    return {"y": np.stack([y.real, y.imag], -1).astype(np.float32)}


# By case, where ONNX Runtime on the CPU is too far from the truth to be the reference.
EXACT_ANSWERS = {"fourier_of_any_length": _spectrum}


def product_of_doubles(path: Path) -> Feed:
    _save(path, "(double[N,N] x) => (double[] y) { y = MatMul(x, x) }")
    return {"x": _normal(500, 500).astype(np.float64)}


def product_of_bytes(path: Path) -> Feed:
    random = np.random.default_rng(0)
    graph = "(uint8[N,3072] x) => (int32[] y) { y = MatMulInteger(x, w, zero) }"
    _save(path, graph, w=random.integers(-63, 64, (3072, 768), np.int8), zero=np.uint8(3))
    return {"x": random.integers(0, 256, (128, 3072), np.uint8)}


def network_in_halves(path: Path) -> Feed:
    graph = """(float16[1,16,H,W] x) => (float16[] y) {
        wide = Conv(x, widen)
        active = Relu(wide)
        mixed = Conv<group=64, pads=[1,1,1,1]>(active, taps)
        again = Relu(mixed)
        narrowed = Conv(again, narrow)
        y = Add(narrowed, x)
    }"""
    weights = {
        "widen": _normal(64, 16, 1, 1, seed=1) / 4,
        "taps": _normal(64, 1, 3, 3, seed=2) / 3,
        "narrow": _normal(16, 64, 1, 1, seed=3) / 8,
    }
    _save(path, graph, **{name: weight.astype(np.float16) for name, weight in weights.items()})
    return {"x": _normal(1, 16, 96, 96).astype(np.float16)}


def linear_upscaling(path: Path) -> Feed:
    graph = '(float[1,3,H,W] x) => (float[] y) { y = Resize<mode="linear">(x, , , size) }'
    _save(path, graph, size=[1, 3, 2000, 2000])
    return {"x": _normal(1, 3, 500, 500)}
