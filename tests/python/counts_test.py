"""Lists whose lengths stay on the device, so that one program serves any of them, 0 included."""

import itertools

import numpy as np
import pytest
from text_models import assert_same, compare, compiles, load, normal, parse

import hotloop

pytestmark = pytest.mark.simulated

ROWS = 40
CONSTANTS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] five = {5},
    int64[1] last = {-1}, int64[1] far = {9999}, int64 start = {0}, int64 step = {1},
    float level = {0}, int64[2] pairs = {-1, 2}>"""


def with_lists(nodes, result="float"):
    """`a` and `b` are some rows of x, and `both` has the one after the other."""
    return parse(f"""g (float[n, 4] x, bool[n] first, bool[n] second) => ({result}[] y) {CONSTANTS}
    {{
        a = Compress<axis = 0>(x, first)
        b = Compress<axis = 0>(x, second)
        both = Concat<axis = 0>(a, b)
        length = Shape<end = 1>(both)
        {nodes}
    }}""")


def mask(count, length=ROWS, seed=0):
    return np.random.default_rng(seed).permutation(length) < count


def feeds_of(x, counts):
    return [
        {"x": x, "first": mask(one, len(x)), "second": mask(other, len(x), seed=1)}
        for one, other in counts
    ]


ALL_COUNTS = list(itertools.product((0, 1, 7, ROWS), repeat=2))

ON_THE_DEVICE = {
    "arithmetic": "e = Exp(both) s = ReduceSum(both, one) y = Mul(e, s)",
    "a sum": "y = ReduceSum(both, zero)",
    "a softmax": "y = Softmax<axis = 0>(both)",
    "a transpose": "y = Transpose(both)",
    "a flattened transpose": "t = Transpose(both) y = Reshape(t, last)",
    "other rows": "y = Reshape(both, pairs)",
    "its own shape": "s = Shape(both) f = Reshape(both, last) y = Reshape<allowzero = 1>(f, s)",
    "a fixed part between": "y = Concat<axis = 0>(a, x, b)",
    "columns": "c, d = Split<axis = 1, num_outputs = 2>(both) y = Concat<axis = 1>(d, c)",
    "the first rows": "y = Slice(both, zero, five)",
    "every other row": "y = Slice(both, one, far, zero, two)",
    "the first half": "half = Div(length, two) y = Slice(both, zero, half)",
    "the length": "y = Cast<to = 1>(length)",
    "a range": "end = Squeeze(length) r = Range(start, end, step) y = Cast<to = 1>(r)",
    "a second filter": """high = Greater(both, level) found = NonZero(high) at = Transpose(found)
        y = GatherND(both, at)""",
    "the best": "k = Min(length, five) best, at = TopK<axis = 0>(both, k) "
    "y = GatherElements(both, at)",
    "the worst": "k = Min(length, five) y, at = TopK<axis = 0, largest = 0>(both, k)",
    "a product": "t = Transpose(x) y = MatMul(both, t)",
    "a product over the list": "t = Transpose(both) y = MatMul(t, both)",
    "a norm": "scale = ReduceMax<keepdims = 0>(x, zero) y = LayerNormalization(both, scale)",
    "a scatter": """found = NonZero(first) at = Transpose(found) s = ReduceSum(b, zero)
        updates = Add(a, s) y = ScatterND(x, at, updates)""",
}

AFTER_A_WAIT = {
    "a triangle": "y = Trilu(both)",
    "the last rows": "back = Neg(five) y = Slice(both, back, far)",
    "a running sum": "y = CumSum(both, start)",
}


@pytest.mark.parametrize("name", ON_THE_DEVICE)
def test_one_program_serves_all_counts(name, device):
    model = with_lists(ON_THE_DEVICE[name])
    session = compare(model, feeds_of(normal(ROWS, 4), ALL_COUNTS), device)
    assert compiles(session) == session.stats()["binds"] == 1


@pytest.mark.parametrize("name", AFTER_A_WAIT)
def test_joined_lists_reach_the_next_program_as_one(name, device):
    counts = [(0, 9), (9, 0), (1, 8), (ROWS, ROWS)]
    session = compare(with_lists(AFTER_A_WAIT[name]), feeds_of(normal(ROWS, 4), counts), device)
    assert compiles(session) == 2


def test_a_reversed_list_may_be_empty(device):
    model = with_lists("end = Neg(far) y = Slice(both, last, end, zero, last)")
    compare(model, feeds_of(normal(ROWS, 4), [(0, 0), (2, 3)]), device)


def test_long_lists_are_counted_first_and_then_share_a_program(device):
    model = with_lists(ON_THE_DEVICE["the best"])
    counts = [(0, 0), (0, 3), (5000, 0), (1, 1), (70000, 4097)]
    assert compiles(compare(model, feeds_of(normal(70000, 4), counts), device)) == 2


def test_the_padding_reaches_no_result(device):
    x = normal(ROWS, 4)
    x[0] = np.nan  # A list's padding repeats the first row.
    some = np.arange(ROWS) % 9 == 1
    for name in (
        "a sum",
        "a product over the list",
        "a softmax",
        "the best",
        "the worst",
        "a second filter",
    ):
        compare(with_lists(ON_THE_DEVICE[name]), [{"x": x, "first": some, "second": some}], device)


def test_only_true_indices_are_checked(device):
    model = with_lists("at = Cast<to = 7>(a) y = Gather(b, at)")
    x = np.full((ROWS, 4), 2, np.float32)
    x[0] = 1e6
    rows = np.arange(ROWS)
    compare(model, [{"x": x, "first": rows == row, "second": rows < 3} for row in (1, -1)], device)
    session = load(model, device)
    for count in (2, 0):
        with pytest.raises(hotloop.InputError, match="out of range"):
            session.run({"x": x, "first": rows == 1, "second": rows < count})


def test_a_branch_that_guards_an_index_does_not_run_unless_taken(device):
    model = with_lists("""is_empty = Equal(length, zero) y = If(is_empty) <
        then_branch = t () => (float[] none) { none = Slice(x, zero, zero) },
        else_branch = e () => (float[] some) { top = Gather(both, zero) some = Sub(both, top) }>""")
    compare(model, feeds_of(normal(ROWS, 4), [(0, 0), (2, 3)]), device)


def detector(classes):
    """The end of torchvision's SSD: the best boxes of each class, and one suppression of all."""
    each = "".join(
        f"""class{i} = Constant<value_int = {i}>() s{i} = Gather(scores, class{i})
        high{i} = Greater(s{i}, level) f{i} = NonZero(high{i}) at{i} = Transpose(f{i})
        again{i} = NonZero(high{i}) at_again{i} = Transpose(again{i})
        some{i} = GatherND(s{i}, at{i}) near{i} = GatherND(boxes, at_again{i})
        n{i} = Shape(some{i}) k{i} = Min(n{i}, five) best{i}, order{i} = TopK(some{i}, k{i})
        boxes{i} = Gather(near{i}, order{i}) """
        for i in range(classes)
    )
    return parse(f"""g (float[n, 4] boxes, float[{classes}, n] scores) => (float[?, 4] y)
        {CONSTANTS} {{ {each}
        all_boxes = Concat<axis = 0>({", ".join(f"boxes{i}" for i in range(classes))})
        all_scores = Concat<axis = 0>({", ".join(f"best{i}" for i in range(classes))})
        count = Size(all_boxes) is_empty = Equal(count, start)
        kept = If(is_empty) <
            then_branch = t () => (int64[] none) {{ none = Slice(zero, zero, zero) }},
            else_branch = e () => (int64[] some) {{
                axes = Concat<axis = 0>(zero, one) overlap = Constant<value_floats = [0.3]>()
                b = Unsqueeze(all_boxes, zero) s = Unsqueeze(all_scores, axes)
                rows = NonMaxSuppression(b, s, far, overlap)
                column = Gather<axis = 1>(rows, two) some = Squeeze(column, one) }}>
        y = Gather(all_boxes, kept) }}""")


def test_a_detector_is_one_program_whichever_classes_it_finds(device):
    feeds = [
        {"boxes": normal(ROWS, 4), "scores": normal(6, ROWS, seed=seed) - bar}
        for seed, bar in enumerate((9, 2, 2, 2.5, 0, -9))
    ]
    session = compare(detector(6), feeds, device)
    assert compiles(session) == session.stats()["binds"] == 1


def test_hundreds_of_long_lists_share_one_wait():
    boxes, scores = normal(66000, 4), normal(100, 66000)
    feeds = [{"boxes": boxes, "scores": scores - bar} for bar in (9, 4.5, 4)]
    assert compiles(compare(detector(100), feeds, "cpu")) == 2


def test_suppression_without_a_threshold_keeps_the_lowest_scores(device):
    model = with_lists(
        """b4 = Unsqueeze(both, zero) column = Slice(b4, zero, one, two) held = Log(column)
        s = Transpose<perm = [0, 2, 1]>(held) y = NonMaxSuppression(b4, s, far)""",
        "int64",
    )
    x = np.float32([[0, 2 * row, 1, 2 * row + 1] for row in range(ROWS)])
    session = load(model, device)
    (kept,) = session.run(feeds_of(x, [(3, 0)])[0]).values()
    assert_same(kept, np.int64([[0, 0, 0], [0, 0, 1], [0, 0, 2]]))


def test_regions_on_any_levels_share_a_program(device):
    level = """on{0} = Equal(levels, level{0}) found{0} = NonZero(on{0}) at{0} = Transpose(found{0})
        boxes{0} = GatherND(boxes, at{0}) images{0} = GatherND(images, at{0})
        pooled{0} = RoiAlign<output_height = 7, output_width = 7, sampling_ratio = 2>(
            map{0}, boxes{0}, images{0})
        y{1} = ScatterND(y{0}, at{0}, pooled{0}) """
    model = parse(f"""g (float[1, 32, 9, 9] map0, float[1, 32, 5, 5] map1, float[200, 4] boxes,
        int64[200] images, int64[200] levels) => (float[] y2)
        <int64 level0 = {{0}}, int64 level1 = {{1}}, int64[4] shape = {{200, 32, 7, 7}}> {{
        y0 = ConstantOfShape(shape) {level.format(0, 1)} {level.format(1, 2)} }}""")
    corners = np.abs(normal(200, 2))
    feed = {
        "map0": normal(1, 32, 9, 9),
        "map1": normal(1, 32, 5, 5),
        "boxes": np.hstack([corners, corners + 3]),
        "images": np.zeros(200, np.int64),
    }
    feeds = [feed | {"levels": np.int64(mask(count, 200))} for count in (0, 1, 90, 200)]
    assert compiles(compare(model, feeds, device)) == 2


@pytest.mark.parametrize("rows", [ROWS, 20000])
def test_a_list_can_stay_on_the_gpu(rows, gpu):
    (feed,) = feeds_of(normal(rows, 4), [(3, 5)])
    session = load(with_lists("y = Neg(both)"), gpu)
    negated = session.run(feed, output_device="cuda")["y"]
    assert negated.shape == (8, 4)
    identity = load(parse("g (float[n, 4] x) => (float[n, 4] y) { y = Neg(x) }"), gpu)
    expected = np.vstack([feed["x"][feed["first"]], feed["x"][feed["second"]]])
    assert_same(identity.run({"x": negated})["y"], expected)
    assert_same(session.run(feed)["y"], -expected)
