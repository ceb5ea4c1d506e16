"""The operators that change their algorithm at large sizes give the same results there."""

import numpy as np
import pytest
from operator_support import Node, assert_close, normal, relative_error
from text_models import load, parse

import hotloop


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_agrees(node, device, tolerance=1e-5):
    for actual, expected in zip(node.run(device), node.run_onnxruntime(), strict=True):
        assert_close(actual, expected, tolerance)


def stable_order(x, largest):
    """NaN is the largest value."""
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if largest else ranks, kind="stable")


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64, np.int64, np.uint8])
@pytest.mark.parametrize(("length", "k"), [(4096, 1), (5003, 7), (1600, 100), (2049, 33)])
def test_top_k_breaks_ties_as_a_stable_sort(device, rng, largest, dtype, length, k):
    x = rng.integers(1, 200, (4, length)).astype(dtype)
    x[1, -2:] = 255, 0  # The best of each kind lies beyond the last whole block.
    if x.dtype.kind == "f":
        x[2] = rng.choice([np.nan, np.inf, -np.inf, -0.0, 0.0], length, p=[0.96, *[0.01] * 4])
        x[3, rng.integers(0, length, 3)] = np.nan
    node = Node("TopK", [x.T, [k]], {"axis": 0, "largest": largest}, outputs=2, dynamic=True)
    values, positions = node.run(device)
    expected = stable_order(x, largest)[:, :k]
    np.testing.assert_array_equal(positions.T, expected)
    np.testing.assert_array_equal(values.T, np.take_along_axis(x, expected, 1))


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 3, 700), {"kernel_shape": [241], "pads": [120, 100]}),
        ((1, 2, 300), {"kernel_shape": [64]}),
        ((1, 2, 500), {"kernel_shape": [59], "strides": [2], "dilations": [3], "ceil_mode": 1}),
        ((1, 3, 20, 24), {"kernel_shape": [13, 13], "pads": [6] * 4}),
        ((1, 2, 50, 9), {"kernel_shape": [31, 3], "pads": [15, 1, 0, 2], "strides": [1, 2]}),
        ((1, 2, 30, 41), {"kernel_shape": [7, 19], "auto_pad": "SAME_LOWER"}),
        ((1, 2, 7, 8, 9), {"kernel_shape": [3, 4, 5], "pads": [1, 2, 2, 1, 1, 2]}),
        ((1, 48, 80, 70), {"kernel_shape": [5, 5], "pads": [2] * 4}),
    ],
    ids=str,
)
def test_wide_pools(device, rng, op_type, shape, attributes):
    # All below 0, so that padding with zeros would show in a maximum.
    node = Node(op_type, [-abs(normal(rng, *shape))], attributes, dynamic=True)
    assert_agrees(node, device)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("length", [65, 513, 1024, 1031, 2 * 1031])
@pytest.mark.parametrize("kind", ["complex", "inverse", "onesided"])
def test_fourier_transforms_of_any_length(device, rng, dynamic, length, kind):
    x = normal(rng, 2, length, 1 if kind == "onesided" else 2)
    attributes = {} if kind == "complex" else {kind: 1}
    (y,) = Node("DFT", [x], attributes, dynamic=dynamic).run(device)
    signal = x[..., 0].astype(float) if kind == "onesided" else x @ [1, 1j]
    expected = {"complex": np.fft.fft, "inverse": np.fft.ifft, "onesided": np.fft.rfft}[kind](
        signal
    )
    assert relative_error(y, np.stack([expected.real, expected.imag], -1)) < 2e-6


@pytest.mark.simulated
def test_transforms_and_tiny_products_are_not_rounded_to_tf32(device, rng):
    transform = Node("STFT", [normal(rng, 1, 4000, 1), np.array(40), normal(rng, 200)])
    product = Node("MatMul", [normal(rng, 33, 64), normal(rng, 64, 128)])
    for node in transform, product:
        (y,) = hotloop.Session(node.model(), device=device).run(node.feed()).values()
        assert relative_error(y, node.run("cpu")[0]) < 2e-6


def test_steps_of_a_slice_share_a_program(device):
    text = """g (float[n] x, int64[1] step) => (float[?] y)
        <int64[1] start = {1}, int64[1] end = {40}, int64[1] axis = {0}> {
        y = Slice(x, start, end, axis, step) }"""
    session, x = load(parse(text), device), np.arange(50, dtype=np.float32)
    for step in 2, 3, 7, 19:
        np.testing.assert_array_equal(session.run({"x": x, "step": [step]})["y"], x[1:40:step])
    assert session.stats()["compiles"] == 1


def test_lengths_of_a_transform_share_a_program(device, rng):
    session = Node("DFT", [normal(rng, 1, 300, 2)], dynamic=True).session(device)
    for length in 300, 257, 401, 512:
        x = normal(rng, 2, length, 2)
        assert_close(session.run({"x0": x})["y0"] @ [1, 1j], np.fft.fft(x @ [1, 1j]), 1e-4)
    assert session.stats()["compiles"] == 1


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_a_large_upscaling(device, rng, mode):
    node = Node("Resize", [normal(rng, 1, 2, 6, 7), None, None, [1, 2, 31, 20]], {"mode": mode})
    assert_agrees(node, device)


@pytest.mark.parametrize("shape", [(65536,), (257, 259), (3, 5, 4371)], ids=str)
def test_the_places_of_a_large_mask(device, rng, shape):
    session = Node("NonZero", [np.zeros(shape, np.float32)], dynamic=True).session(device)
    for share in 0.01, 0.6, 0, 1:
        x = (rng.random(shape) < share).astype(np.float32)
        assert_close(session.run({"x0": x})["y0"], np.nonzero(x), 0)
        x.flat[-1] = 1
        assert_close(session.run({"x0": x})["y0"], np.nonzero(x), 0)


def regions(rng, count):
    """Mostly small, with a huge one, a tall one, and some that are empty or outside the image."""
    corners = rng.uniform(-4, 34, (count, 2))
    sizes = rng.uniform(0, 9, (count, 2))
    corners[3], sizes[3], sizes[5], sizes[6] = -6, 50, (2, 28), 0
    return np.concatenate([corners, corners + sizes], 1).astype(np.float32)


@pytest.mark.simulated
@pytest.mark.parametrize("mode", ["avg", "max", "pixels"])
def test_regions_of_very_different_sizes(device, rng, mode):
    image = normal(rng, 2, 2, 30, 33)
    for count in (15, 16, 150) if device == "cpu" else (20,):
        boxes, images = regions(rng, count), rng.integers(0, 2, count)
        if mode == "pixels":
            inputs = [image, np.insert(boxes, 0, images, 1)]
            node = Node("MaxRoiPool", inputs, {"pooled_shape": [2, 3]}, fed=2, dynamic=True)
        else:
            attributes = {"mode": mode, "output_height": 2, "output_width": 3}
            node = Node("RoiAlign", [image, boxes, images], attributes, fed=3, dynamic=True)
        assert_agrees(node, device, 1e-4)


def suppression(boxes, scores, most, overlap, least=None):
    limits = [[most], np.float32([overlap]), *([] if least is None else [np.float32([least])])]
    inputs = [boxes.astype(np.float32), scores.astype(np.float32), *limits]
    return Node("NonMaxSuppression", inputs, fed=2, dynamic=True)


def scattered_boxes(rng, images, count, spread):
    corners = rng.uniform(0, spread, (images, count, 2))
    return np.concatenate([corners, corners + rng.uniform(20, 60, corners.shape)], 2)


@pytest.mark.parametrize(
    ("images", "classes", "count", "spread", "most", "least"),
    [
        pytest.param(1, 1, 2500, 900, 2**62, None, id="many kept"),
        pytest.param(1, 1, 2500, 900, 1100, None, id="the limit falls in a later round"),
        pytest.param(1, 2, 3000, 60, 2**62, 0.1, id="few kept"),
        pytest.param(3, 40, 256, 150, 30, None, id="many groups"),
        pytest.param(2, 9, 1001, 100, 50, 0.985, id="few pass"),
    ],
)
def test_suppression(device, rng, images, classes, count, spread, most, least):
    scores = rng.random((images, classes, count)).round(2)  # With ties.
    node = suppression(scattered_boxes(rng, images, count, spread), scores, most, 0.4, least)
    assert_agrees(node, device, 0)


@pytest.mark.simulated
def test_a_chain_of_boxes_that_each_overlap_the_next(device):
    boxes = np.arange(41)[None, :, None] * [0, 1, 0, 1] + [0, 0, 1, 3]
    scores = np.stack([-np.arange(41), np.arange(41) % 7])[None]
    node = suppression(boxes, scores, 17, 0.4)
    (kept,) = node.run(device)
    assert kept[:17, 2].tolist() == list(range(0, 34, 2))
    assert_close(kept, node.run_onnxruntime()[0], 0)


def test_other_counts_of_boxes_need_no_new_program(device, rng):
    nodes = [
        suppression(scattered_boxes(rng, 1, count, 99), rng.random((1, 3, count)), 999, 0.5, 0.3)
        for count in (2000, 1500, 2777, 3001)
    ]
    session = nodes[0].session(device)
    compiles = []
    for node in nodes:
        assert_close(session.run(node.feed())["y0"], node.run_onnxruntime()[0], 0)
        compiles.append(session.stats()["compiles"])
    assert compiles == compiles[:1] * 4


@pytest.mark.simulated
def test_a_hundred_columns_are_joined_by_a_few_kernels(device, rng):
    names = [f"x{n}" for n in range(100)]
    inputs = ", ".join(f"float[rows, 1] {name}" for name in names)
    model = f"g ({inputs}) => (float[rows, 100] y) {{ y = Concat<axis = 1>({', '.join(names)}) }}"
    table = rng.random((3, 100), np.float32)
    session = load(parse(model), device)
    y = session.run({name: table[:, [n]] for n, name in enumerate(names)})["y"]
    assert_close(y, table, 0)
    assert session.stats()["kernels"] < 20


@pytest.mark.parametrize(
    ("left", "right", "turns"),
    [
        ((131, 77), (77, 53), {}),
        ((77, 131), (53, 77), {"transA": 1, "transB": 1}),
        ((6, 300), (16, 300), {"transB": 1}),
        ((2, 1, 7, 19), (3, 19, 33), None),
    ],
)
def test_products_of_doubles(left, right, turns, device, rng):
    a, b = rng.normal(size=left), rng.normal(size=right)
    if turns is None:
        node, expected = Node("MatMul", [a, b]), a @ b
    else:
        product = (a.T if "transA" in turns else a) @ (b.T if "transB" in turns else b)
        bias = rng.normal(size=product.shape[1])
        node, expected = Node("Gemm", [a, b, bias], {"alpha": 0.5} | turns), 0.5 * product + bias
    assert relative_error(node.run(device)[0], expected) < 1e-14
