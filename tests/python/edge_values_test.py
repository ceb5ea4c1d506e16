"""Infinities, NaN, signed zeros, overflow and the ends of the integers, where rewrites go wrong."""

import ml_dtypes
import numpy as np
import operator_oracles as oracles
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import numpy_helper
from operator_support import Node
from text_models import compare, load, normal, parse

import hotloop

INT32, INT64 = np.iinfo(np.int32), np.iinfo(np.int64)
CORNERS = np.float32([-np.inf, -3e38, -2, -1e-20, -0.0, 0, 1e-20, 2, 1e20, np.inf, np.nan])


def session_of(text, device, opset=18, **constants):
    model = parse(f"g {text}", opset)
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()
    )
    return load(model, device)


def assert_same_floats(actual, expected):
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-44)
    zeros = expected == 0
    assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]))


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 4, 0.5, -0.5, -1, -2, 1.5])
def test_known_powers_at_the_corners(exponent, device):
    (y,) = Node("Pow", [CORNERS, np.float32(exponent)]).run(device)
    with np.errstate(all="ignore"):
        expected = np.power(CORNERS.astype(float), np.full(CORNERS.shape, exponent))
        assert_same_floats(y, expected.astype(np.float32))


@pytest.mark.simulated
@pytest.mark.parametrize("divisor", [3, 6, 255, 2**0.5, 2**24 - 1, 1e12])
def test_a_quotient_by_a_constant_is_right_to_the_last_bit(divisor, device):
    x = np.concatenate([CORNERS, normal(4096), np.arange(4096) * divisor], dtype=np.float32)
    (y,) = Node("Div", [x, np.float32(divisor)]).run(device)
    assert_array_equal(y, x / np.float32(divisor))
    assert_same_floats(y, x / np.float32(divisor))


@pytest.mark.parametrize("fed", [1, 2])
def test_integer_exponents_keep_all_their_bits(fed, device):
    (y,) = Node("Pow", [np.float32([-1]), np.int64([2**24 + 1])], fed=fed).run(device)
    assert y.tolist() == [-1]
    (y,) = Node("Pow", [np.int32([0]), np.int64([2**32])], fed=fed).run(device)
    assert y.tolist() == [0]


@pytest.mark.parametrize("zero", [0.0, -0.0])
@pytest.mark.parametrize(("op_type", "function"), [("Add", np.add), ("Sub", np.subtract)])
def test_adding_a_zero_can_change_the_sign_of_one(op_type, function, zero, device):
    (y,) = Node(op_type, [CORNERS, np.float32(zero)]).run(device)
    assert_same_floats(y, function(CORNERS, np.float32(zero)))


def test_a_scale_stays_before_a_long_product(device):
    text = "(float[1,2,64] a, float[1,64,2] b) => (float[] y) { s = Mul(a, f) y = MatMul(s, b) }"
    feed = {"a": np.full((1, 2, 64), 1e30, "f4"), "b": np.full((1, 64, 2), 1e10, "f4")}
    assert_allclose(session_of(text, device, f=np.float32(1e-30)).run(feed)["y"], 64e10, 1e-5)


def test_cosines_of_long_vectors_neither_overflow_nor_hide_an_infinity(device):
    text = """(float[1,3,64] a, float[1,3,64] b) => (float[] y) {
        la = ReduceL2(a, last)  ca = Clip(la, least)  na = Div(a, ca)
        lb = ReduceL2(b, last)  cb = Clip(lb, least)  nb = Div(b, cb)
        t = Transpose<perm = [0, 2, 1]>(nb)
        y = MatMul(na, t)
    }"""
    a, b = normal(1, 3, 64), normal(1, 3, 64, seed=1)
    a[0, 1] *= 1e25
    b[0, 1] *= 1e25
    a[0, 2, 5] = np.inf
    b[0, 2] = 0
    session = session_of(text, device, last=[-1], least=np.float32(1e-12))
    with np.errstate(all="ignore"):
        na, nb = (x / np.maximum(np.sqrt((x * x).sum(-1, keepdims=True)), 1e-12) for x in (a, b))
        assert_allclose(session.run({"a": a, "b": b})["y"][0], na[0] @ nb[0].T, atol=1e-6)


@pytest.mark.parametrize("fed", [1, 5])
def test_batch_normalization_subtracts_a_huge_mean_first(fed, device):
    x, mean = np.float32([[[1e38]]]), np.float32([1e38])
    inputs = [x, np.float32([10]), np.float32([3]), mean, np.float32([1])]
    assert Node("BatchNormalization", inputs, fed=fed).run(device)[0].item() == 3


@pytest.mark.parametrize(
    ("taps", "attributes"),
    [
        ([3], {"strides": [2]}),
        ([2], {"strides": [3], "pads": [1, 0]}),
        ([3], {"strides": [3], "dilations": [2]}),
        ([3], {"strides": [4], "dilations": [6]}),
        ([3, 5], {"strides": [2, 3], "pads": [1, 2, 1, 0], "output_padding": [1, 0]}),
    ],
)
def test_an_infinity_stays_within_the_taps_of_a_transposed_convolution(taps, attributes, device):
    x, weights, bias = normal(1, 2, *[5] * len(taps)), abs(normal(2, 3, *taps)), normal(3)
    x[(0, 1, *[2] * len(taps))] = np.inf
    attributes = {"dilations": [1] * len(taps), "output_padding": [0] * len(taps)} | attributes
    (y,) = Node("ConvTranspose", [x, weights, bias], attributes).run(device)
    assert not np.isnan(y).any()
    assert_allclose(y, oracles.conv_transpose(x, weights, bias, group=1, **attributes), atol=1e-5)


def test_negative_pads_extend_a_transposed_convolution(device):
    inputs = [np.ones((1, 1, 3), "f4"), np.ones((1, 1, 3), "f4"), np.float32([10])]
    (y,) = Node("ConvTranspose", inputs, {"strides": [2], "pads": [-2, -1]}).run(device)
    assert y.ravel().tolist() == [10, 10, 11, 11, 12, 11, 12, 11, 11, 10]


def test_an_infinity_stays_within_an_antialiasing_filter(device):
    x = np.ones(12, "f4")
    x[4] = np.inf
    (y,) = Node("Resize", [x, None, None, [4]], {"mode": "linear", "antialias": 1}).run(device)
    assert_allclose(y, [1, np.inf, 1, 1], 1e-6)


def test_an_infinite_position_finds_the_border(device):
    x, grid = np.float32([[[[1, 2], [3, 4]]]]), np.float32([[[[np.inf, -np.inf]]]])
    assert Node("GridSample", [x, grid], {"padding_mode": "border"}).run(device)[0].item() == 2


@pytest.mark.simulated
def test_a_spelled_out_norm_of_halves_survives_an_outlier(device):
    text = """(float16[2,N] x) => (float16[] y) {
        mean = ReduceMean(x, last)  centred = Sub(x, mean)  squares = Mul(centred, centred)
        variance = ReduceMean(squares, last)  deviation = Sqrt(variance)
        y = Div(centred, deviation)
    }"""
    session = session_of(text, device, last=[-1])
    for size in (4, 64):
        x = normal(2, size).astype("f2")
        x[:, 0] = 400, 9000
        expected = (x - x.mean(1, float, keepdims=True)) / x.std(1, float, keepdims=True)
        assert_allclose(session.run({"x": x})["y"], expected, 4e-3)


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        ("t = Identity(s)", 1),
        ("t = Where(yes, s, x)", 1),
        ("t = Cast<to = 10>(s)", np.inf),
        ("f = Cast<to = 1>(s)  t = Cast<to = 10>(f)", np.inf),
        ("f = Cast<to = 1>(x)  g = Mul(f, f)  t = CastLike(g, x)", np.inf),
    ],
)
def test_only_a_cast_rounds_a_half_that_is_not_stored(between, expected, device):
    text = f"""(float16[N] x, bool[N] yes) => (float16[] y) {{
        s = Mul(x, x)  {between}  u = Div(t, x)  y = Div(u, x)
    }}"""
    y = session_of(text, device).run({"x": np.float16([300]), "yes": [True]})["y"]
    assert y.tolist() == [expected]


@pytest.mark.parametrize(
    ("name", "dtype"), [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)]
)
def test_comparisons_and_floors_see_rounded_halves(name, dtype, device):
    text = f"""({name}[4,50] x) => ({name}[] most, bool[] found, int64[] at, {name}[] whole) {{
        s = Mul(x, x)  most = ReduceMax(s, last)  found = Equal(s, most)
        at = ArgMax<axis = 1, keepdims = 0>(s)  whole = Floor(s)
    }}"""
    x = (normal(4, 50) * 20).astype(dtype)
    got, squares = session_of(text, device, last=[-1]).run({"x": x}), (x * x).astype(float)
    assert_array_equal(got["found"], squares == squares.max(1, keepdims=True))
    assert_array_equal(got["at"], squares.argmax(1))
    assert_array_equal(got["whole"].astype(float), np.floor(squares))


@pytest.mark.simulated
def test_true_is_any_byte_but_zero(device):
    text = """(bool[N] a, bool[N] b) => (int32[] i, bool[] no, bool[] both, bool[] same, bool[] c) {
        i = Cast<to = 6>(a)  no = Not(a)  both = And(a, b)  same = Equal(a, b)  c = Identity(a)
    }"""
    a, b = np.uint8([255, 2, 0, 1] * 8), np.uint8([1, 4, 128, 0] * 8)
    got = session_of(text, device).run({"a": a.view(bool), "b": b.view(bool)})
    a, b = a != 0, b != 0
    assert_array_equal(got.pop("i"), a)
    for actual, expected in zip(got.values(), [~a, a & b, a == b, a], strict=True):
        assert actual.tobytes() == expected.tobytes()


RANGES = [
    (-(2**62), 2**62, 2**61),
    (INT64.min, INT64.max, INT64.max),
    (INT64.max, INT64.min, INT64.min),
    (INT64.max - 3, INT64.max, 1),
    (INT64.min, INT64.min + 3, 1),
    (INT64.max, INT64.min, 1),
    (0, 5, 1),
    (0, 5, INT64.max),
    (2**40, 2**40 + 3, 1),
]


@pytest.mark.simulated
def test_ranges_at_the_ends_of_int64(device):
    fed = session_of("(int64 a, int64 b, int64 d) => (int64[] y) { y = Range(a, b, d) }", device)
    for ends in [*RANGES, *reversed(RANGES)]:
        assert fed.run(dict(zip("abd", ends, strict=True)))["y"].tolist() == [*range(*ends)]
    for ends in RANGES:
        assert Node("Range", ends, fed=0).run(device)[0].tolist() == [*range(*ends)]
    with pytest.raises(hotloop.ModelError, match="too many elements"):
        fed.run({"a": INT64.min, "b": INT64.max, "d": 1})


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32, np.int64, np.uint64])
def test_the_mean_of_integers_is_exact(dtype, device):
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    x = rng.integers(limits.min, limits.max, (6, 256), dtype)
    x[0], x[1], x[2], x[3] = limits.max, limits.min, 0, 0
    x[2, :2], x[3, :2] = (limits.max, limits.min), (limits.max - 1, limits.min + 1)
    (y,) = Node("ReduceMean", [x, [1]], {"keepdims": 0}).run(device)
    totals = [sum(row) for row in x.tolist()]
    assert y.tolist() == [total // 256 if total > 0 else -(-total // 256) for total in totals]


def test_the_scattered_mean_of_integers_is_exact(device):
    inputs = [[INT64.max, INT64.min], [0, 1, 1], [INT64.max - 3, INT64.min, 7]]
    (y,) = Node("ScatterElements", inputs, {"reduction": "mean"}, opset=29).run(device)
    assert y.tolist() == [(2 * INT64.max - 3) // 2, (2 * INT64.min + 7) // 3]


@pytest.mark.parametrize(
    ("op_type", "fine", "huge"), [("Tile", [2], [2**62]), ("Pad", [1, 1], [INT64.max] * 2)]
)
def test_a_size_that_wraps_around_is_refused(op_type, fine, huge, device):
    session = Node(op_type, [normal(4), fine], fed=2, dynamic=True).session(device)
    assert session.run({"x0": normal(4), "x1": fine})["y0"].size > 4
    with pytest.raises(hotloop.InputError, match="too"):
        session.run({"x0": normal(4), "x1": huge})


def test_a_scalar_may_come_as_one_element(device):
    model = parse("g (int64 x) => (int64[] y) { y = Neg(x) }")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    session = compare(model, [{"x": np.int64(x)} for x in (3, [4], [[5]])], device)
    assert [each["y"].tolist() for each in session.run_many([{"x": [1]}] * 2)] == [[-1]] * 2
    with pytest.raises(hotloop.InputError, match="reshape"):
        session.run({"x": [1, 2]})


@pytest.mark.parametrize("length", [15, 20, 1200])
def test_real_bins_have_the_phase_that_pytorch_gives(device, length):
    signal = np.random.default_rng(0).normal(size=(2, 30 * length, 1)).astype(np.float32)
    signal[1] = 0
    (spectra,) = Node("STFT", [signal, length, None, length]).run(device)
    real, imaginary = spectra[0][:, [0] if length % 2 else [0, -1]].T
    # As PyTorch exports `angle`.
    phase = np.arctan(imaginary / real) + (real < 0) * np.where(imaginary > 0, np.pi, -np.pi)
    np.testing.assert_allclose(phase, np.angle(real), atol=1e-3)
    assert not spectra[1].any()
