"""Networks as ONNX Runtime's quantisers leave them: their results, and the products they get."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, reference
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from operator_support import Node, assert_close, normal, onnxruntime_session, relative_error

import hotloop
from bench.zoo.graphs import Graph

RNG = np.random.default_rng(0)


def saved(g, path, x):
    g.save(path, {"x": x}, {"y": TensorProto.FLOAT}, {"x": {0: "batch"}})
    return path


def convolutional(path):
    g, x = Graph(), normal(RNG, 2, 3, 18, 21)

    def conv(image, filters, channels, taps, **attributes):
        weights = normal(RNG, filters, channels, taps, taps) / (channels * taps**2) ** 0.5
        return g("Conv", image, weights, normal(RNG, filters), pads=[taps // 2] * 4, **attributes)

    stem = g("Relu", conv("x", 32, 3, 3, strides=[2, 2]))
    wide = g("Relu", conv(conv(stem, 32, 1, 3, group=32), 72, 32, 1))
    g("Add", conv(wide, 32, 72, 3), stem, outputs=["y"])
    return saved(g, path, x), x


def dense(path):
    g, x = Graph(), normal(RNG, 3, 11, 96)
    hidden = g("Relu", g("Add", g("MatMul", "x", normal(RNG, 96, 130) / 10), normal(RNG, 130)))
    g("MatMul", hidden, normal(RNG, 130, 40) / 10, outputs=["y"])
    return saved(g, path, x), x


class Samples(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.left = [{"x": x}]

    def get_next(self):
        return self.left.pop() if self.left else None


def static(**options):
    return lambda path, to, x: quantization.quantize_static(path, to, Samples(x), **options)


QUANTISERS = {
    "pairs of int8": static(per_channel=True),
    "pairs of uint8": static(activation_type=QuantType.QUInt8, weight_type=QuantType.QUInt8),
    "operators": static(quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8),
    "dynamic": lambda path, to, _: quantization.quantize_dynamic(
        path, to, weight_type=QuantType.QUInt8
    ),
}


def products_of(session, feed):
    steps = session.explain(feed, seconds=0).to_dict()["kernels"]
    return [step for step in steps if step.get("operands")]


@pytest.mark.parametrize("network", [convolutional, dense])
@pytest.mark.parametrize("quantiser", QUANTISERS)
def test_bytes_are_multiplied_as_bytes(network, quantiser, device, tmp_path):
    (path, x), quantised = network(tmp_path / "float.onnx"), tmp_path / "bytes.onnx"
    QUANTISERS[quantiser](path, quantised, x)
    session = hotloop.Session(quantised, device=device)
    # ONNX Runtime's own products of bytes saturate without VNNI, unless it is told otherwise.
    (expected,) = onnxruntime_session(quantised, {"session.x64quantprecision": "1"}).run(
        None, {"x": x}
    )
    (floats,) = onnxruntime_session(path).run(None, {"x": x})
    assert (
        relative_error(session.run({"x": x})["y"], expected) < relative_error(floats, expected) / 2
    )
    products = products_of(session, {"x": x})
    assert len(products) >= 2
    for product in products:
        assert "int8" in product["operands"] or "depthwise" in product["float_reason"]


def through(g, x, scale, zero):
    return g("DequantizeLinear", g("QuantizeLinear", x, scale, zero), scale, zero)


@pytest.mark.simulated
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_layer_rounds_ties_to_even_and_saturates(dtype, device, tmp_path):
    """With scales that are powers of two, every step of the plain formula is exact."""
    g, x = Graph(), RNG.integers(-300, 300, (70, 77)).astype(np.float32) / 4
    codes, zero = RNG.integers(-3, 4, (77, 45)).astype(np.int8), dtype(100)
    weights = g("DequantizeLinear", codes, np.float32(0.25), np.int8(0))
    product = g("MatMul", through(g, "x", np.float32(0.5), zero), weights)
    g("Identity", through(g, product, np.float32(1), zero), outputs=["y"])
    path = saved(g, tmp_path / "layer.onnx", x)
    (expected,) = reference.ReferenceEvaluator(onnx.load(path)).run(None, {"x": x})
    assert expected.max() == np.iinfo(dtype).max - 100
    np.testing.assert_array_equal(hotloop.Session(path, device=device).run({"x": x})["y"], expected)


@pytest.mark.simulated
@pytest.mark.parametrize("zero", [np.int8(0), np.int8(-20), np.uint8(3)], ids=repr)
def test_quantisers_in_a_row_and_around_a_concat_round_as_written(zero, device, tmp_path):
    g, x = Graph(), RNG.integers(-900, 900, (9, 32)).astype(np.float32) / 4
    x[0, :2] = np.inf, -np.inf
    first = through(g, "x", np.float32(1), zero)
    finer = through(g, g("Relu", first), np.float32(0.5), zero)
    coarser = through(g, g("Neg", first), np.float32(4), zero)
    halves = g("Slice", first, np.array([8]), np.array([24]), np.array([1]))
    rectified = through(g, g("Relu", first), np.float32(1), zero)
    joined = g("Concat", through(g, halves, np.float32(1), zero), finer, coarser, rectified, axis=1)
    g("Identity", through(g, joined, np.float32(1), zero), outputs=["y"])

    def rounded(values, scale):
        ends = np.iinfo(zero).min - int(zero), np.iinfo(zero).max - int(zero)
        return np.clip(np.rint(values / scale), *ends) * scale

    codes = rounded(x, 1)
    parts = codes[:, 8:24], rounded(np.maximum(codes, 0), 0.5), rounded(-codes, 4)
    parts += (np.maximum(codes, 0),)
    session = hotloop.Session(saved(g, tmp_path / "row.onnx", x), device=device)
    np.testing.assert_array_equal(session.run({"x": x})["y"], rounded(np.hstack(parts), 1))


@pytest.mark.simulated
def test_float8_pairs_run_on_float8_tensor_cores(device, tmp_path):
    g, x, float8 = Graph(), normal(RNG, 70, 160), ml_dtypes.float8_e4m3fn
    weights = g("DequantizeLinear", normal(RNG, 160, 48).astype(float8), np.float32(0.1))
    g("MatMul", through(g, "x", np.float32(0.02), np.zeros((), float8)), weights, outputs=["y"])
    path = saved(g, tmp_path / "float8.onnx", x)
    (expected,) = reference.ReferenceEvaluator(onnx.load(path)).run(None, {"x": x})
    session = hotloop.Session(path, device=device)
    assert relative_error(session.run({"x": x})["y"], expected) < 1e-3
    (product,) = products_of(session, {"x": x})
    assert "float8" in product["operands"] or "sm_89" in product["float_reason"]


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8], ids=str)
@pytest.mark.parametrize("rows", [1, 40])
def test_blocked_weights_stay_packed(dtype, rows, device, tmp_path):
    g, x = Graph(), normal(RNG, rows, 192)
    codes, zeros = RNG.integers(0, 8, (192, 50)), RNG.integers(0, 8, (6, 50))
    scales = normal(RNG, 6, 50)
    weights = g(
        "DequantizeLinear", codes.astype(dtype), scales, zeros.astype(dtype), axis=0, block_size=32
    )
    g("MatMul", "x", weights, outputs=["y"])
    session = hotloop.Session(
        saved(g, tmp_path / "blocks.onnx", x), device=device, precision="fp32"
    )
    expected = x @ ((codes - zeros.repeat(32, 0)) * scales.repeat(32, 0))
    assert relative_error(session.run({"x": x})["y"], expected) < 1e-6
    if rows == 1:
        (product,) = products_of(session, {"x": x})
        assert "packed uint4" in product["operands"]


GROUPS = {
    "in order": np.arange(200) // 32,
    "shuffled": RNG.permutation(200) // 32,
    "unequal": RNG.integers(0, 7, 200),
}


@pytest.mark.simulated
@pytest.mark.parametrize("groups", GROUPS)
@pytest.mark.parametrize(("bits", "rows"), [(2, 1), (4, 1), (4, 40), (8, 3)])
def test_weights_that_name_their_blocks_stay_packed(groups, bits, rows, device):
    x, scales, blocks = normal(RNG, rows, 200), normal(RNG, 24, 7), GROUPS[groups]
    codes, zeros = RNG.integers(0, 2**bits, (24, 7 * 32)), normal(RNG, 24, 7)
    packed = (codes.reshape(24, 7, -1, 8 // bits) << np.arange(0, 8, bits)).sum(-1)
    inputs = [x, packed.astype(np.uint8), scales, zeros, blocks.astype(np.int32)]
    attributes = {"K": 200, "N": 24, "bits": bits, "block_size": 32}
    node = Node("MatMulNBits", inputs, attributes, domain="com.microsoft")
    session = node.session(device)
    expected = x @ ((codes[:, :200] - zeros[:, blocks]) * scales[:, blocks]).T
    assert relative_error(session.run(node.feed())["y0"], expected) < 1e-6
    if bits == 4:
        assert relative_error(node.run_onnxruntime()[0], expected) < 1e-6
    if rows == 1:
        operands = [product["operands"] for product in products_of(session, node.feed())]
        assert any("packed" in types for types in operands) == (groups != "unequal")


def test_naming_the_usual_blocks_changes_nothing(device):
    """ONNX Runtime is not given the names, since it would then ignore packed zero points."""
    codes, zeros = (RNG.integers(0, 256, shape, np.uint8) for shape in [(24, 7, 16), (24, 4)])
    inputs = [normal(RNG, 2, 200), codes, normal(RNG, 24, 7), zeros]
    attributes = {"K": 200, "N": 24, "bits": 4, "block_size": 32}
    node = Node("MatMulNBits", inputs, attributes, domain="com.microsoft")
    (expected,) = node.run_onnxruntime()
    inputs.append(GROUPS["in order"].astype(np.int32))
    assert relative_error(node.run(device)[0], expected) < 1e-6


def test_a_quantized_lstm_is_the_lstm_of_its_weights(device):
    """ONNX Runtime also rounds the input and each state to bytes, which hotloop does without."""
    x, bias = normal(RNG, 4, 2, 6), normal(RNG, 2, 40)
    codes = [RNG.integers(0, 100, (2, depth, 20), np.uint8) for depth in (6, 5)]
    scale, zero = np.float32([0.004, 0.006]), np.uint8([50, 45])
    weights = [((each.T - np.float32(zero)) * scale).transpose(2, 0, 1) for each in codes]
    options = {"attributes": {"hidden_size": 5, "direction": "bidirectional"}, "outputs": 3}
    inputs = [x, *codes, bias, *[None] * 4, scale, zero, scale, zero]
    node = Node("DynamicQuantizeLSTM", inputs, domain="com.microsoft", **options)
    exact = Node("LSTM", [x, *weights, bias], **options).run_onnxruntime()
    for ours, theirs, wanted in zip(node.run(device), node.run_onnxruntime(), exact, strict=True):
        assert_close(ours, wanted, 2e-5)
        assert relative_error(theirs, wanted) < 0.01  # So both read the weights alike.
