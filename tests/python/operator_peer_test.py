"""Operators and versions that have no node cases in the onnx package, against ONNX Runtime."""

import numpy as np
import pytest
from operator_support import Node, assert_close, normal

RNG = np.random.default_rng(0)


def real(*shape):
    return normal(RNG, *shape)


def codes(*shape, dtype=np.uint8):
    """Small enough that no pair of products saturates in ONNX Runtime's 16-bit sums."""
    return RNG.integers(0, 100, shape).astype(dtype)


def coding(scale, zero_point, dtype=np.uint8):
    return np.array(scale, np.float32), np.array(zero_point, dtype)


def coded(*shape, dtype=np.uint8):
    return codes(*shape, dtype=dtype), *coding(RNG.uniform(0.02, 0.04), 47, dtype)


def ints(*values):
    return np.array(values, np.int32)


def microsoft(op_type, *inputs, outputs=1, fed=1, **attributes):
    return Node(op_type, list(inputs), attributes, 17, "com.microsoft", outputs, fed)


def standard(op_type, opset, *inputs, outputs=1, fed=1, **attributes):
    return Node(op_type, list(inputs), attributes, opset, "", outputs, fed)


def attention(*inputs, **attributes):
    return microsoft(
        "Attention", real(2, 3, 8), real(8, 24) / 3, real(24), *inputs, num_heads=2, **attributes
    )


def multi_head(*inputs, **attributes):
    return microsoft("MultiHeadAttention", real(2, 3, 8), *inputs, num_heads=2, fed=3, **attributes)


def group_query(query, key, value, past, lengths, *inputs, **attributes):
    caches = real(2, len(query), 2, past, 16)
    inputs = query, key, value, *caches, ints(*lengths) - 1, np.int32(max(lengths)), *inputs
    attributes |= {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, "fed": 7}
    return microsoft("GroupQueryAttention", *inputs, **attributes)


def n_bits(bits, zero_points):
    weights = RNG.integers(0, 256, (5, 3, 2 * bits)).astype(np.uint8)
    inputs = real(2, 3, 40), weights, real(5, 3) / 2**bits, zero_points, None, real(5)
    return microsoft("MatMulNBits", *inputs, K=40, N=5, bits=bits, block_size=16)


IMAGE = real(2, 4, 6, 7)
OUTPUT = coding(0.031, 100)
MASK = ints([1, 1, 0], [1, 0, 0])
REGIONS = np.array([[0.4, 1.2, 5.1, 4.3], [-3, -2, 9, 3], [2, 2, 2.2, 2.1]], np.float32)

NODES = [
    microsoft("Gelu", real(3, 5)),
    microsoft("BiasGelu", real(3, 5), real(5)),
    microsoft("FastGelu", real(3, 5), real(5)),
    microsoft("QuickGelu", real(3, 5), alpha=1.5),
    microsoft("FusedConv", IMAGE, real(3, 4, 3, 3), real(3), real(2, 3, 4, 5), activation="Relu"),
    *(
        microsoft("FusedConv", IMAGE, real(3, 4, 1, 1), activation=name, activation_params=values)
        for name, values in [
            ("Clip", [0.0, 1.0]),
            ("HardSigmoid", [0.3, 0.4]),
            ("LeakyRelu", [0.2]),
        ]
    ),
    microsoft("FusedGemm", real(3, 4), real(5, 4), real(5), transB=1, activation="Tanh"),
    microsoft("FusedGemm", real(3, 4), real(4, 5), activation="LeakyRelu", activation_alpha=0.3),
    *(
        microsoft("FusedGemm", real(3, 4), real(4, 5), activation=name, **parameters)
        for name, parameters in [
            ("ParametricSoftplus", {"activation_alpha": 0.7, "activation_beta": 1.6}),
            ("ScaledTanh", {"activation_alpha": 0.7, "activation_beta": 1.6}),
            ("Selu", {"activation_alpha": 0.7, "activation_gamma": 1.6}),
        ]
    ),
    microsoft("FusedMatMul", real(2, 4, 3), real(2, 5, 4), transA=1, transB=1, alpha=0.5),
    microsoft("FusedMatMul", real(4, 2, 6, 3), real(2, 6, 4, 5), transA=1, transBatchA=1),
    microsoft("SkipLayerNormalization", real(2, 3, 8), real(3, 8), real(8), real(8), real(8)),
    microsoft("SkipSimplifiedLayerNormalization", real(2, 3, 8), real(2, 3, 8), real(8), real(8)),
    standard("SimplifiedLayerNormalization", 17, real(2, 3, 8), real(8), outputs=2),
    microsoft(
        "EmbedLayerNormalization",
        *(ints([4, 0, 2], [1, 1, 3]), MASK, real(5, 8), real(6, 8), real(2, 8)),
        *(real(8), real(8), MASK),
        outputs=3,
    ),
    attention(),
    attention(MASK, None, real(1, 2, 3, 3), scale=0.3),
    attention(ints([0], [0])),
    attention(ints(2, 3)),
    attention(ints(2, 3, 0, 1)),
    attention(ints(*[[[1, 0, 1], [1, 1, 0], [0, 0, 1]]] * 2), mask_filter_value=-3.0),
    attention(None, real(2, 2, 2, 4, 4), unidirectional=1, outputs=2),
    attention(qkv_hidden_sizes=[6, 6, 12]),
    multi_head(real(2, 5, 8), real(2, 5, 6), real(22)),
    multi_head(real(2, 3, 8), real(2, 3, 8), None, MASK, real(2, 1, 3, 3), unidirectional=1),
    multi_head(real(2, 2, 5, 4), real(2, 2, 5, 4), None, ints(4, 2)),
    multi_head(
        *(real(2, 3, 8), real(2, 3, 8), real(24), None, None, real(2, 2, 4, 4), real(2, 2, 4, 4)),
        unidirectional=1,
        outputs=3,
    ),
    microsoft("RotaryEmbedding", real(2, 3, 8), [2], real(6, 2), real(6, 2), interleaved=1),
    microsoft(
        "RotaryEmbedding",
        *(real(1, 2, 3, 6), [[4, 0, 1]], real(6, 2), real(6, 2)),
        num_heads=2,
        rotary_embedding_dim=4,
    ),
    group_query(real(2, 3, 64), *real(2, 2, 3, 32), 0, [3, 3], softcap=2.0),
    group_query(real(2, 1, 64), *real(2, 2, 1, 32), 4, [5, 3], *real(2, 9, 8), do_rotary=1),
    *(
        group_query(
            *(real(2, tokens, 64), *real(2, 2, tokens, 32), past, [past + tokens] * 2),
            *(*real(2, 9, 8), np.array(positions)),
            do_rotary=1,
        )
        for tokens, past, positions in [(3, 0, [[2, 0, 5], [1, 1, 1]]), (1, 4, [[7], [2]])]
    ),
    group_query(real(1, 3, 128), None, None, 4, [7], local_window_size=3, scale=0.2),
    group_query(real(2, 1, 64), *real(2, 2, 1, 32), 4, [5, 3], *[None] * 3, real(2, 1, 1, 5)),
    group_query(real(1, 3, 64), *real(2, 1, 3, 32), 2, [5], *[None] * 4, real(4)),
    group_query(real(1, 3, 64), *real(2, 1, 3, 32), 2, [5], smooth_softmax=1),
    group_query(real(1, 3, 64), *real(2, 1, 3, 32), 2, [5], qk_output=0, smooth_softmax=-1),
    multi_head(real(2, 5, 8), real(2, 5, 8), unidirectional=1),
    *(
        microsoft(
            "MatMulBnb4",
            real(3, 40),
            codes(100) * 2,
            real(13),
            K=40,
            N=5,
            block_size=16,
            quant_type=kind,
        )
        for kind in (0, 1)
    ),
    *(
        microsoft(
            "GatherBlockQuantized",
            codes(7, 4 * bits) * 2,
            [[6, 0], [-2, 3]],
            real(7, 2),
            zeros,
            bits=bits,
            block_size=16,
            fed=0,
        )
        for bits, zeros in [(4, None), (4, codes(7, 1)), (8, codes(7, 2))]
    ),
    microsoft(
        "QEmbedLayerNormalization",
        *(
            ints([4, 0, 2], [1, 1, 3]),
            MASK,
            codes(5, 8),
            codes(6, 8),
            codes(2, 8),
            codes(8),
            codes(8),
            MASK,
        ),
        *np.float32([0.01, 0.02, 0.03, 0.02, 0.01]),
        *np.uint8([50, 40, 30, 20, 60]),
        outputs=2,
        epsilon=1e-5,
    ),
    n_bits(4, None),
    n_bits(4, codes(5, 2)),
    n_bits(4, real(5, 3)),
    n_bits(8, codes(5, 3)),
    microsoft("DynamicQuantizeMatMul", real(2, 3, 4), *coded(4, 5), real(5)),
    microsoft(
        "MatMulIntegerToFloat",
        *(codes(3, 4), codes(4, 5), np.float32(0.02), real(5), np.uint8(9), codes(5), real(5)),
    ),
    microsoft(
        "QAttention",
        *(codes(2, 3, 8), codes(8, 24), real(24), np.float32(0.01), np.float32(0.02), MASK),
        *(np.uint8(50), np.uint8(45)),
        num_heads=2,
    ),
    microsoft("QGemm", *coded(3, 4), *coded(5, 4), ints(1, -90, 3, 400, 5), *OUTPUT, transB=1),
    microsoft("QGemm", *coded(4, 3), *coded(4, 5), transA=1, alpha=0.5),
    microsoft("QLinearAdd", *coded(3, 4), *coded(4), *OUTPUT),
    microsoft("QLinearMul", *coded(3, 4, dtype="i1"), *coded(4, dtype="i1"), *coding(0.1, 3, "i1")),
    microsoft("QLinearSigmoid", *coded(3, 4), *coding(1 / 256, 0)),
    microsoft("QLinearLeakyRelu", *coded(3, 4), *OUTPUT, alpha=0.2),
    microsoft("QLinearSoftmax", *coded(2, 3, 4), *coding(1 / 256, 0), axis=1, opset=13),
    microsoft("QLinearSoftmax", *coded(2, 3, 4), *coding(1 / 256, 0), axis=1, opset=11),
    microsoft("QLinearGlobalAveragePool", *coded(2, 3, 4, 5), *OUTPUT, channels_last=1),
    microsoft("QLinearAveragePool", *coded(2, 3, 4, 5), *OUTPUT, kernel_shape=[2, 3]),
    microsoft("QLinearConcat", *OUTPUT, *coded(2, 3), *coded(2, 4), axis=1),
    microsoft("QLinearWhere", real(3, 4) > 0, *coded(3, 4), *coded(3, 4), *OUTPUT),
    microsoft("QLinearConv", *coded(1, 5, 5, 2), *coded(3, 2, 2, 2), *OUTPUT, channels_last=1),
    standard(
        "QLinearConv",
        10,
        *(*coded(1, 4, 5, 5), codes(2, 2, 3, 3), *coding([0.01, 0.02], [50, 50]), *OUTPUT),
        ints(300, -200),
        group=2,
        pads=[1, 0, 2, 1],
    ),
    standard("BatchNormalization", 7, IMAGE, *abs(real(4, 4, 6, 7)), spatial=0),
    standard("Clip", 7, IMAGE, min=-0.5, max=0.25),
    standard("Hardmax", 11, IMAGE, axis=2),
    standard("LogSoftmax", 11, IMAGE),
    standard("Softmax", 11, IMAGE, axis=-2),
    standard("Pad", 7, IMAGE, pads=[0, 0, 1, -1, 0, 0, 2, 3], value=2.0),
    standard("Slice", 9, IMAGE, starts=[1, -3], ends=[1000, -1], axes=[2, 3]),
    standard("Split", 11, IMAGE, split=[2, 5], axis=-1, outputs=2),
    standard("TopK", 9, IMAGE, k=3, axis=2, outputs=2),
    standard("Upsample", 7, IMAGE, scales=[1.0, 1.0, 2.0, 1.5], mode="linear"),
    standard("Resize", 10, IMAGE, np.float32([1, 1, 0.6, 2.5])),
    standard("Resize", 10, IMAGE, np.float32([1, 1, 0.6, 2.5]), mode="linear"),
    standard("MaxPool", 12, IMAGE, kernel_shape=[2, 3], pads=[1] * 4, storage_order=1, outputs=2),
    standard("MaxRoiPool", 9, IMAGE, np.insert(REGIONS, 0, [1, 0, 1], 1), pooled_shape=[2, 3]),
    standard("RoiAlign", 10, IMAGE, REGIONS, [1, 0, 1], output_height=2, output_width=3, fed=3),
    standard("RoiAlign", 16, IMAGE, REGIONS, [1, 0, 1], mode="max", spatial_scale=0.8, fed=3),
    *(
        standard(
            "GridSample",
            16,
            *(IMAGE, 2 * real(2, 3, 5, 2)),
            mode=mode,
            padding_mode=padding,
            align_corners=aligned,
            fed=2,
        )
        for mode in ("bilinear", "nearest", "bicubic")
        for padding, aligned in [("zeros", 1), ("border", 0), ("reflection", 0), ("reflection", 1)]
    ),
]


@pytest.mark.parametrize("node", NODES, ids=lambda node: f"{node.op_type}-")
def test_matches_onnxruntime(node, device):
    for actual, expected in zip(node.run(device), node.run_onnxruntime(), strict=True):
        assert actual.dtype == expected.dtype
        assert_close(actual, expected, 2e-5)
