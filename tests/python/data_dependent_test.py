"""Sizes that depend on data, and the programs that such a size divides a model into."""

import numpy as np
import pytest
from text_models import assert_same, compare, compiles, load, normal, parse


@pytest.mark.parametrize("shape", [(7,), (40, 30), (2, 3, 4, 5), (0, 3)])
def test_non_zero(shape, device):
    model = parse("g (float[] x) => (int64[] y) { y = NonZero(x) }")
    x = normal(*shape)
    compare(model, [{"x": x * (x > least)} for least in (0, 1, 99, -99)], device)


def test_other_counts_need_no_new_program(device):
    model = parse("""g (float[n] x) => (float[?] y) <float one = {1}, int64 first = {0}> {
        doubled = Add(x, x)
        large = Greater(doubled, one)
        found = NonZero(large)
        at = Gather(found, first)
        picked = Gather(doubled, at)
        y = Softmax(picked)
    }""")
    assert compiles(compare(model, [{"x": normal(n)} for n in (100, 200, 31)], device)) <= 2


@pytest.mark.parametrize(("start", "end"), [(0, 10), (-10, 9999), (3, -2)])
def test_a_slice_of_a_count_needs_no_new_program(start, end, device):
    model = parse(f"""g (float[200] x, bool[200] keep) => (float[?] y)
        <int64[1] start = {{{start}}}, int64[1] end = {{{end}}}> {{
        some = Compress(x, keep)
        y = Slice(some, start, end)
    }}""")
    feeds = [{"x": normal(200), "keep": np.arange(200) < count} for count in (150, 7, 10, 11)]
    assert compiles(compare(model, feeds, device)) <= 2
    compare(model, [{"x": normal(200), "keep": np.arange(200) < n} for n in range(7)], device)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("kind", ["float", "int64"])
def test_the_best_of_a_count_needs_no_new_program(kind, largest, device):
    model = parse(f"""g ({kind}[9000] x, bool[9000] keep) => ({kind}[?] y, int64[?] at)
        <int64[1] most = {{20}}> {{
        some = Compress(x, keep)
        count = Shape(some)
        k = Min(count, most)
        y, at = TopK<largest = {largest}>(some, k)
    }}""")
    x = np.random.default_rng(0).integers(-50, 50, 9000)
    x[[0, 5]], x[[2, 6]] = np.iinfo(np.int64).min, np.iinfo(np.int64).max  # As the padding is.
    if kind == "float":
        x = np.float32(np.where(np.abs(np.float64(x)) > 50, np.copysign(np.inf, x), x))
        x[[3, 7]] = np.nan
    session = load(model, device)
    for count in (9000, 8, 20, 21, 320, 4097, 2):
        ranks = np.unique(x[:count], return_inverse=True)[1]
        at = np.argsort(-ranks if largest else ranks, kind="stable")[:20]
        results = session.run({"x": x, "keep": np.arange(9000) < count})
        assert_same(list(results.values()), [x[at], at])
    assert compiles(session) <= 2


def test_weights_stay_constants_after_a_wait(device):
    model = parse("""g (float[n, 2] x, bool[n] keep) => (float[?, 2] y, float[n, 2] z)
        <float[2, 2] w = {1, 2, 3, 4}> {
        turned = Transpose(w)
        z = MatMul(x, turned)
        some = Compress<axis = 0>(z, keep)
        y = MatMul(some, turned)
    }""")
    compare(model, [{"x": normal(n, 2), "keep": normal(n) > 0} for n in (80, 5, 9)], device)


def test_a_shape_computed_from_data(device):
    model = parse("""g (float[n] x) => (float[?] y, int64[1] size) <int64[1] zero = {0}> {
        size = Shape(x)
        end = ArgMax(x)
        y = Slice(x, zero, end)
    }""")
    feeds = [{"x": np.roll(np.arange(100, dtype=np.float32), shift)} for shift in (5, 60, 17)]
    assert compiles(compare(model, feeds, device)) == 2


def test_a_constant_count_needs_no_wait(device):
    model = parse("""g (float[3] x) => (float[2] y) <bool[3] keep = {1, 0, 1}> {
        y = Compress(x, keep)
    }""")
    assert compiles(compare(model, [{"x": normal(3)}], device)) == 1


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique(axis, is_sorted, device):
    attributes = f"sorted = {is_sorted}" + ("" if axis is None else f", axis = {axis}")
    model = parse(f"""g (int64[] x) => (int64[] y, int64[] first, int64[] which, int64[] counts) {{
        y, first, which, counts = Unique<{attributes}>(x)
    }}""")
    session = load(model, device)
    rng = np.random.default_rng(0)
    for shape in [(30, 2), (2, 30), (1, 1), (9, 2, 2)]:
        x = rng.integers(-1, 2, shape)
        y, first, inverse, counts = np.unique(x, True, True, True, axis)
        order = np.arange(len(first)) if is_sorted else np.argsort(first)
        expected = [y.take(order, axis), first[order], np.argsort(order)[inverse.ravel()]]
        assert_same(list(session.run({"x": x}).values()), [*expected, counts[order]])


@pytest.mark.parametrize("centered", [0, 1])
def test_non_max_suppression(centered, device):
    model = parse(f"""g (float[b, n, 4] boxes, float[b, c, n] scores, int64 most, float overlap,
                        float least) => (int64[?, 3] kept) {{
        kept = NonMaxSuppression<center_point_box = {centered}>(boxes, scores, most, overlap, least)
    }}""")
    cases = [
        (2, 3, 200, 2**63 - 1, 0.3, 0.5),
        (2, 3, 200, 20, 0.5, -9),
        (1, 1, 70, 16, 0.0, 0),
        (1, 2, 5, 3, 0.5, 99),
        (1, 2, 5, 0, 0.5, 0),
    ]
    feeds = [
        {
            "boxes": np.abs(normal(images, count, 4)),
            "scores": normal(images, classes, count),
            "most": most,
            "overlap": np.float32(overlap),
            "least": np.float32(least),
        }
        for images, classes, count, most, overlap, least in cases
    ]
    compare(model, feeds, device)


@pytest.mark.parametrize(
    "then",
    [
        "y = Slice(kept, zero, five)",
        "y = Slice(kept, one, five, zero, two)",
        "c = Gather<axis = 1>(kept, two) s = Squeeze(c, one) y = Slice(s, zero, five)",
        "c = Slice(kept, one, five, one) y = Slice(c, zero, five)",
        "a = Slice(kept, zero, one) b = Slice(kept, zero, five) y = Concat<axis = 0>(a, b)",
        "a = Slice(kept, zero, one) y = Concat<axis = 0>(a, kept)",
        "y = Slice(kept, zero, last)",
        "y = Slice(kept, last, five, zero, last)",
        "y = Slice(kept, zero, two, last)",
        "c = Gather(kept, last) y = Slice(c, zero, five)",
        "a = Slice(kept, zero, one) n = Shape<end = 1>(kept) y = Add(a, n)",
    ],
)
def test_suppression_that_stops_at_the_rows_in_use_gives_the_same(then, device):
    model = parse(f"""g (float[1, 60, 4] boxes, float[1, 3, 60] scores) => (int64[] y)
        <int64[1] most = {{999}}, float[1] overlap = {{0.4}}, float[1] least = {{0}},
         int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] five = {{5}},
         int64[1] last = {{-1}}> {{
        kept = NonMaxSuppression(boxes, scores, most, overlap, least) {then} }}""")
    feeds = [{"boxes": normal(1, 60, 4), "scores": normal(1, 3, 60) - bar} for bar in (0, 1.7)]
    compare(model, feeds, device)
