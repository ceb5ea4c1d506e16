"""An operator of each family, at a size that real models have, in ONNX's text syntax.

A tuple stands for a fed input of normal float32 numbers with that shape. `Indices` is a fed input
too, `Weights` is an initialiser, and anything else is an initialiser with those values.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Indices:
    below: int
    shape: tuple[int, ...]
    repeat: bool = True


@dataclass(frozen=True)
class Weights:
    shape: tuple[int, ...]


_IMAGE = (1, 64, 160, 160)
_TOKENS = (8, 256, 768)
_CHANNELS, _WIDTH = Weights((64,)), Weights((768,))

# By name: the nodes, which give the float32 `y`, and their inputs.
FAMILIES: dict[str, tuple[str, dict[str, object]]] = {
    "broadcast": ("y = Mul(x, s)", {"x": _IMAGE, "s": (64, 1, 1)}),
    "activation": ("y = Gelu(x)", {"x": _TOKENS}),
    "logarithm": ("e = Exp(x) y = Log(e)", {"x": _TOKENS}),
    "power": ("a = Abs(x) y = Pow(a, p)", {"x": _TOKENS, "p": [1.7]}),
    "sine": ("y = Sin(x)", {"x": _TOKENS}),
    "selection": ("c = Less(x, z) y = Where(c, x, z)", {"x": _TOKENS, "z": _TOKENS}),
    "row_sums": ("y = ReduceSum(x, axes)", {"x": _TOKENS, "axes": [2]}),
    "column_means": ("y = ReduceMean(x, axes)", {"x": _TOKENS, "axes": [1]}),
    "arg_max": ("at = ArgMax<axis=1>(x) y = Cast<to=1>(at)", {"x": (64, 32000)}),
    "softmax": ("y = Softmax(x)", {"x": (12, 512, 512)}),
    "layer_norm": ("y = LayerNormalization(x, s, s)", {"x": _TOKENS, "s": _WIDTH}),
    "instance_norm": ("y = InstanceNormalization(x, s, s)", {"x": _IMAGE, "s": _CHANNELS}),
    "local_norm": ("y = LRN<size=5>(x)", {"x": (1, 96, 55, 55)}),
    "long_cumulative_sum": ("y = CumSum(x, axis)", {"x": (2, 1000000), "axis": 1}),
    "leading_cumulative_sum": ("y = CumSum(x, axis)", {"x": (2000, 1000), "axis": 0}),
    "top_thousand": ("y, at = TopK(x, k)", {"x": (1, 120000), "k": [1000]}),
    "unique": ("r = Round(x) y = Unique(r)", {"x": (200000,)}),
    "compress": ("c = Less(x, z) y = Compress(x, c)", {"x": (1000000,), "z": [0.0]}),
    "transpose": ("y = Transpose<perm=[0,2,3,1]>(x)", {"x": _IMAGE}),
    "concat": ("y = Concat<axis=2>(x, z)", {"x": _TOKENS, "z": _TOKENS}),
    "tile": ("y = Tile(x, times)", {"x": (64, 1, 768), "times": [1, 32, 1]}),
    "mirrored_pad": ('y = Pad<mode="reflect">(x, by)', {"x": _IMAGE, "by": [0, 0, 3, 3] * 2}),
    "depth_to_space": ("y = DepthToSpace<blocksize=2>(x)", {"x": _IMAGE}),
    "triangle": ("y = Trilu(x)", {"x": (1024, 1024)}),
    "embedding": ("y = Gather(w, i)", {"w": Weights((30000, 768)), "i": Indices(30000, (8, 256))}),
    "gathered_elements": (
        "y = GatherElements<axis=1>(x, i)",
        {"x": (256, 4096), "i": Indices(4096, (256, 2048))},
    ),
    # Where rows repeat, ONNX Runtime's threads lose updates, so there would be no reference.
    "scattered_rows": (
        'y = ScatterND<reduction="max">(x, i, u)',
        {"x": (4096, 256), "i": Indices(4096, (2048, 1), repeat=False), "u": (2048, 256)},
    ),
    "one_hot": ("y = OneHot(i, n, v)", {"i": Indices(1000, (2048,)), "n": 1000, "v": [0.0, 1.0]}),
    "matmul": ("y = MatMul(x, w)", {"x": (512, 768), "w": Weights((768, 768))}),
    "einsum": ('y = Einsum<equation="hid,hjd->hij">(x, x)', {"x": (12, 256, 64)}),
    "convolution": ("y = Conv<pads=[1,1,1,1]>(x, w)", {"x": _IMAGE, "w": Weights((64, 64, 3, 3))}),
    "transposed_convolution": (
        "y = ConvTranspose<strides=[2,2], pads=[1,1,1,1]>(x, w)",
        {"x": (1, 64, 80, 80), "w": Weights((64, 32, 4, 4))},
    ),
    "volume_convolution": (
        "y = Conv<pads=[1,1,1,1,1,1]>(x, w)",
        {"x": (1, 32, 32, 32, 32), "w": Weights((32, 32, 3, 3, 3))},
    ),
    "average_pool": ("y = AveragePool<kernel_shape=[2,2], strides=[2,2]>(x)", {"x": _IMAGE}),
    "global_pool": ("y = GlobalAveragePool(x)", {"x": _IMAGE}),
    "nearest_resize": ("y = Resize(x, , by)", {"x": (1, 64, 80, 80), "by": [1.0, 1.0, 2.0, 2.0]}),
    "cubic_resize": (
        'y = Resize<mode="cubic">(x, , , size)',
        {"x": (1, 3, 720, 1280), "size": [1, 3, 384, 640]},
    ),
    "grid_sample": ("y = GridSample(x, grid)", {"x": (1, 32, 128, 128), "grid": (1, 128, 128, 2)}),
    "roi_align": (
        """near = Cast<to=1>(i) far = Add(near, side) boxes = Concat<axis=1>(near, far)
        y = RoiAlign<output_height=7, output_width=7, sampling_ratio=2>(x, boxes, images)""",
        {"x": (1, 256, 100, 100), "i": Indices(80, (300, 2)), "side": [17.3], "images": [0] * 300},
    ),
    "lstm": (
        "y = LSTM<hidden_size=256>(x, w, r)",
        {"x": (100, 4, 256), "w": Weights((1, 1024, 256)), "r": Weights((1, 1024, 256))},
    ),
    "spectrogram": (
        "y = STFT(x, hop, window)",
        {"x": (1, 160000, 1), "hop": 160, "window": Weights((400,))},
    ),
}
