"""What ONNX Runtime's optimisers write for diffusion models, T5 and mixtures of experts. Most of
these have no kernel in its CPU package, and are compared with their formulas."""

import math

import numpy as np
import pytest
from operator_support import Node, assert_close, normal

import hotloop

erf = np.vectorize(math.erf)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def microsoft(op_type, *inputs, outputs=1, fed=1, **attributes):
    return Node(op_type, list(inputs), attributes, 19, "com.microsoft", outputs, fed, True)


def silu(x):
    return x / (1 + np.exp(-x))


def group_norm(x, gamma, beta, groups):
    """For channels last."""
    grouped = x.astype(float).reshape(len(x), -1, groups, x.shape[-1] // groups)
    centred = grouped - grouped.mean((1, 3), keepdims=True)
    y = centred / np.sqrt(centred.var((1, 3), keepdims=True) + 1e-5)
    return y.reshape(x.shape) * gamma + beta


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 1e-3)])
def test_group_norm(device, rng, channels_last, dtype, tolerance):
    x, gamma, beta = normal(rng, 2, 3, 5, 12).astype(dtype), normal(rng, 12), normal(rng, 12)
    order = (0, 1, 2, 3) if channels_last else (0, 3, 1, 2)
    attributes = {"groups": 4, "activation": 1, "channels_last": channels_last}
    (y,) = microsoft("GroupNorm", x.transpose(order), gamma, beta, **attributes).run(device)
    assert y.dtype == dtype
    assert_close(y, silu(group_norm(x, gamma, beta, 4)).transpose(order), tolerance)


@pytest.mark.parametrize("shape", [(2, 3, 5, 12), (2, 1, 1, 12), (2, 12)], ids=str)
def test_skip_group_norm(device, rng, shape):
    x, skip, (gamma, beta, bias) = normal(rng, 2, 3, 5, 12), normal(rng, *shape), normal(rng, 3, 12)
    node = microsoft("SkipGroupNorm", x, gamma, beta, skip, bias, outputs=2, groups=3, activation=0)
    y, total = node.run(device)
    expected = x + (skip[:, None, None] if skip.ndim == 2 else skip) + bias
    assert_close(total, expected)
    assert_close(y, group_norm(expected, gamma, beta, 3))


def test_bias_add_and_bias_split_gelu(device, rng):
    x, bias, skip = normal(rng, 2, 3, 10), normal(rng, 10), normal(rng, 2, 3, 10)
    assert_close(microsoft("BiasAdd", x, bias, skip).run(device)[0], x + bias + skip)
    left, right = np.split(x + bias, 2, -1)
    expected = left * right * (1 + erf(right / math.sqrt(2))) / 2
    assert_close(microsoft("BiasSplitGelu", x, bias).run(device)[0], expected)


@pytest.mark.parametrize("group", [1, 2])
def test_nhwc_conv(device, rng, group):
    x, w, bias = normal(rng, 2, 4, 7, 9), normal(rng, 6, 4 // group, 3, 2), normal(rng, 6)
    attributes = {"group": group, "strides": [2, 1], "pads": [1, 0, 1, 1], "kernel_shape": [3, 2]}
    (expected,) = Node("Conv", [x, w, bias], attributes).run_onnxruntime()
    last = [np.moveaxis(each, 1, -1) for each in (x, w)]
    (y,) = microsoft("NhwcConv", *last, bias, **attributes).run(device)
    assert_close(y, np.moveaxis(expected, 1, -1))


# The first distance of each of T5's buckets, for 32 buckets up to a distance of 128.
EDGES_ONE_WAY = [*range(17), 19, 21, 24, 27, 31, 35, 40, 46, 52, 59, 67, 77, 87, 99, 113]
EDGES_EACH_WAY = [*range(9), 12, 16, 23, 32, 46, 64, 91]


@pytest.mark.parametrize("is_bidirectional", [0, 1])
def test_relative_position_bias(device, rng, is_bidirectional):
    by_head = normal(rng, 3, 32)
    inputs = by_head.reshape(32, 3), np.int64(150), np.int64(140)
    attributes = {"max_distance": 128, "is_bidirectional": is_bidirectional}
    (y,) = microsoft("RelativePositionBias", *inputs, fed=3, **attributes).run(device)
    lag = np.arange(150)[:, None] - np.arange(140)
    if is_bidirectional:
        buckets = np.digitize(abs(lag), EDGES_EACH_WAY) - 1 + 16 * (lag < 0)
    else:
        buckets = np.digitize(np.maximum(lag, 0), EDGES_ONE_WAY) - 1
    assert_close(y, by_head[None][:, :, buckets], 0)


EXPERTS, WIDTH, INNER = 4, 32, 64
SWIGLU = {"swiglu_fusion": 1, "swiglu_limit": 1.5, "activation_alpha": 1.7, "activation_beta": 1.0}


def layer(rng, outputs, inputs):
    return normal(rng, EXPERTS, outputs, inputs) / 6, normal(rng, EXPERTS, outputs)


def tokens_and_scores(rng, count, lean=0):
    """With a large `lean`, every token picks the same expert."""
    return normal(rng, 1, count, WIDTH), normal(rng, count, EXPERTS) + np.float32([0, 0, lean, 0])


@pytest.mark.parametrize("activation", ["relu", "gelu", "silu", "identity", "swiglu"])
@pytest.mark.parametrize(
    ("count", "k", "lean", "normalize"), [(1, 2, 0, 1), (5, 1, 0, 0), (37, 2, 0, 0), (23, 1, 9, 1)]
)
def test_mixture_of_experts(device, rng, activation, count, k, lean, normalize):
    is_gated = activation == "swiglu"
    layers = *layer(rng, INNER * (1 + is_gated), WIDTH), *layer(rng, WIDTH, INNER)
    attributes = {"activation_type": activation, "k": k, "normalize_routing_weights": normalize}
    attributes |= SWIGLU if is_gated else {}
    node = microsoft("MoE", *tokens_and_scores(rng, count, lean), *layers, fed=2, **attributes)
    assert_close(node.run(device)[0], node.run_onnxruntime()[0], 1e-4)


@pytest.mark.simulated
@pytest.mark.parametrize("count", [2, 11])
@pytest.mark.parametrize("fusion", [0, 2])
def test_experts_whose_gate_is_apart(device, rng, count, fusion):
    x, scores = tokens_and_scores(rng, count)
    gate, up, down = layer(rng, INNER, WIDTH), layer(rng, INNER, WIDTH), layer(rng, WIDTH, INNER)
    if fusion == 0:
        inputs, attributes = (*gate, *down, *up), {"activation_type": "silu"}
    else:
        inputs = (*(np.concatenate(parts, 1) for parts in zip(gate, up, strict=True)), *down)
        attributes = {"activation_type": "swiglu", "swiglu_fusion": 2}
    (y,) = microsoft("MoE", x, scores, *inputs, fed=2, k=2, **attributes).run(device)

    def through(weights, bias, rows):
        return rows @ weights.transpose(0, 2, 1) + bias[:, None]

    every = through(*down, silu(through(*gate, x)) * through(*up, x))
    shares = np.exp(scores) / np.exp(scores).sum(1, keepdims=True)
    shares[scores < np.sort(scores)[:, -2:-1]] = 0
    assert_close(y[0], np.einsum("te,etw->tw", shares, every), 1e-4)


def packed(codes, bits):
    fields = codes.reshape(*codes.shape[:-1], -1, 8 // bits) << np.arange(0, 8, bits)
    return fields.sum(-1).astype(np.uint8)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("block", [None, 8])
@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("count", [2, 19])
def test_quantised_experts_are_their_dequantised_weights(
    device, rng, bits, block, has_zero_points, count
):
    plain, quantised, zero_points = [], [], []
    for outputs, inputs in (2 * INNER, WIDTH), (WIDTH, INNER):
        shape = (EXPERTS, outputs, inputs // block) if block else (EXPERTS, outputs)
        codes = rng.integers(0, 2**bits, (EXPERTS, outputs, inputs))
        scales, bias = normal(rng, *shape) / 2**bits, normal(rng, EXPERTS, outputs)
        zeros = rng.integers(0, 2**bits, shape) if has_zero_points else np.full(shape, 2**bits // 2)
        weights = (codes.reshape(*shape, -1) - zeros[..., None]) * scales[..., None]
        plain += [weights.reshape(codes.shape).astype(np.float32), bias]
        quantised += [packed(codes, bits), scales, bias]
        zero_points += [packed(zeros, bits)] if has_zero_points else []
    given = tokens_and_scores(rng, count)
    shared = {"activation_type": "swiglu", "k": 2, "normalize_routing_weights": 1, **SWIGLU}
    (expected,) = microsoft("MoE", *given, *plain, fed=2, **shared).run_onnxruntime()
    inputs = *given, *quantised, None, None, None, *zero_points
    node = microsoft("QMoE", *inputs, fed=2, expert_weight_bits=bits, block_size=block, **shared)
    assert_close(node.run(device)[0], expected, 1e-4)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_own_shares", [False, True])
def test_quantised_experts_against_onnxruntime(device, rng, bits, has_own_shares):
    inputs = list(tokens_and_scores(rng, 6))
    for outputs, depth in (2 * INNER, WIDTH), (WIDTH, INNER):
        codes = packed(rng.integers(0, 2**bits, (EXPERTS, outputs, depth)), bits)
        inputs += [codes, abs(normal(rng, EXPERTS, outputs)) / 2**bits, None]
    inputs += [None] * 6 + [abs(normal(rng, 6, EXPERTS))] if has_own_shares else []
    attributes = {"activation_type": "swiglu", "k": 2, "normalize_routing_weights": 1, **SWIGLU}
    node = microsoft("QMoE", *inputs, fed=2, expert_weight_bits=bits, **attributes)
    assert_close(node.run(device)[0], node.run_onnxruntime()[0], 1e-4)


def test_a_fused_activation_keeps_the_default_of_a_parameter_that_is_left_out(device, rng):
    a, b = normal(rng, 3, 4), normal(rng, 4, 5)
    node = microsoft("FusedGemm", a, b, activation="HardSigmoid", activation_beta=0.25)
    assert_close(node.run(device)[0], np.clip(0.2 * (a @ b) + 0.25, 0, 1))


def masked_attention(rng, mask, past):
    projection = normal(rng, 2, 3, 8), normal(rng, 8, 24) / 3, normal(rng, 24)
    cache = normal(rng, 2, 2, 2, past, 4)
    return microsoft("Attention", *projection, mask, cache, num_heads=2, outputs=2, fed=5)


@pytest.mark.parametrize("past", [1, 4, 6])
def test_a_square_mask_has_a_row_for_each_position(device, rng, past):
    """ONNX Runtime's CPU package is given the rows and columns that count, as three axes."""
    square = rng.integers(0, 2, (2, 1, 9, 9), np.int32)
    square[..., 0] = 1
    node = masked_attention(rng, square, past)
    actual = node.run(device)[0]
    node.inputs[3] = square[:, 0, past : past + 3, : past + 3].copy()
    assert_close(actual, node.run_onnxruntime()[0])


def test_a_square_mask_must_reach_the_last_key(rng):
    with pytest.raises(hotloop.Error, match=r"must be \[2, 1, n, n\], where n is at least 10"):
        masked_attention(rng, np.ones((2, 1, 9, 9), np.int32), 7).run("cpu")


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "words"),
    [
        ("MoE", 6, {"use_sparse_mixer": 1}, '"use_sparse_mixer"'),
        ("MoE", 6, {"activation_type": "mish"}, 'the activation "mish"'),
        ("FusedConv", 2, {"activation": "Mish"}, 'the activation "Mish"'),
        ("FusedGemm", 2, {"activation": "Mish"}, 'the activation "Mish"'),
        ("DynamicQuantizeLSTM", 12, {"activations": ["Tanh", "Mish"]}, 'the activation "Mish"'),
        ("QMoE", 8, {"quant_type": "fp4"}, "weights that are floats"),
        ("QMoE", 8, {"fc2_expert_weight_bits": 3}, "weights of 3 bits"),
        ("QMoE", 8, {"weights_prepacked": 1}, "prepacked weights"),
        ("QMoE", 16, {}, "input 15"),
        ("Attention", 3, {"do_rotary": 1}, '"do_rotary"'),
        ("QAttention", 5, {"past_present_share_buffer": 1}, '"past_present_share_buffer"'),
        ("MultiHeadAttention", 9, {}, "a cache that is updated in place"),
        ("GroupQueryAttention", 7, {"k_quant_type": "PER_TENSOR"}, "a quantised cache"),
        ("RotaryEmbedding", 4, {"scale": 2.0}, 'a "scale" other than 1'),
    ],
)
def test_an_unsupported_variant_is_refused_at_load(op_type, inputs, attributes, words):
    node = microsoft(op_type, *[np.float32([1])] * inputs, **attributes)
    with pytest.raises(hotloop.UnsupportedError, match=f"{op_type} with {words}"):
        node.session("cpu")
