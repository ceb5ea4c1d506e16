"""If, Loop and Scan: their results, and how many programs they take."""

import numpy as np
import pytest
from text_models import assert_same, compare, compiles, load, normal, parse

import hotloop

SIZES = [{"x": normal(n, 3)} for n in (5, 2, 9)]


def test_a_loop_over_an_axis_is_one_program_for_all_lengths(device):
    model = parse("""g (float[n, 3] x) => (float[3] total, float[n, 3] running)
        <float[3] zeros = {0, 0, 0}, bool yes = {1}> {
        shape = Shape<end = 1>(x)
        n = Squeeze(shape)
        total, running = Loop(n, yes, zeros) <body = b (int64 i, bool go, float[3] sum)
            => (bool go_on, float[3] next, float[3] seen) {
            row = Gather(x, i)
            next = Add(sum, row)
            seen = Tanh(next)
            go_on = Identity(go)
        }>
    }""")
    assert compiles(compare(model, SIZES, device)) == 1


@pytest.mark.parametrize(
    ("start", "update", "condition"),
    [
        (0, "Add(k, one)", "go_on = Less(next, limit)"),
        (0, "Add(two, k)", "go_on = LessOrEqual(next, limit)"),
        (20, "Sub(k, two)", "go_on = Greater(next, limit)"),
        (0, "Add(k, one)", "done = GreaterOrEqual(k, limit) go_on = Not(done)"),
        (0, "Add(k, two)", "a = Less(next, limit) b = Greater(limit, k) go_on = And(a, b)"),
        (0, "Add(k, one)", "a = Cast<to = 1>(next) b = Cast<to = 1>(limit) go_on = Less(a, b)"),
    ],
)
def test_a_condition_on_counters_gives_the_trip_count(start, update, condition, device):
    model = parse(f"""g (float[n, 3] x) => (int32 last, float[n, 3] y, int32[?] seen)
        <int32 start = {{{start}}}, int32 one = {{1}}, int32 two = {{2}}, bool yes = {{1}}> {{
        shape = Shape<end = 1>(x)
        n = Squeeze(shape)
        limit = Cast<to = 6>(n)
        last, y, seen = Loop("", yes, start, x) <body = b (int64 i, bool go, int32 k, float[n, 3] s)
            => (bool go_on, int32 next, float[n, 3] t, int32 copy) {{
            next = {update}
            {condition}
            t = Sin(s)
            copy = Identity(k)
        }}>
    }}""")
    assert compiles(compare(model, SIZES, device)) == 1


COUNTED = """g (float[n, 3] x, int64 trips, bool start) => (float[n, 3] y, float[?, n, 3] all) {
    y, all = Loop(trips, start, x) <body = b (int64 i, bool go, float[n, 3] s)
        => (bool go_on, float[n, 3] t, float[n, 3] u) {
        step = Cast<to = 1>(i)
        t = Add(s, step)
        u = Neg(t)
        go_on = Identity(go)
    }>
}"""


def test_a_trip_count_may_be_an_input(device):
    feeds = [{"x": normal(2, 3), "trips": n, "start": True} for n in (3, 1, 7)]
    assert compiles(compare(parse(COUNTED), feeds, device)) == 1


@pytest.mark.parametrize(("trips", "start"), [(0, True), (-2, True), (3, False)])
def test_a_loop_that_never_runs(trips, start, device):
    x = normal(2, 3)
    feed = {"x": x, "trips": np.array(trips), "start": np.array(start)}
    results = load(parse(COUNTED), device).run(feed)
    assert_same(list(results.values()), [x, np.zeros((0, 2, 3), np.float32)])


@pytest.mark.parametrize("start", ["yes", '""'])
def test_data_ends_a_loop_early(start, device):
    model = parse(f"""g (float[n, 3] x) => (float[n, 3] y, float[?] norms)
        <int64 most = {{{2**63 - 1}}}, bool yes = {{1}}, float half = {{0.5}}> {{
        y, norms = Loop(most, {start}, x) <body = b (int64 i, bool go, float[n, 3] s)
            => (bool go_on, float[n, 3] t, float norm) {{
            t = Mul(s, half)
            norm = ReduceL1<keepdims = 0>(t)
            go_on = Greater(norm, half)
        }}>
    }}""")
    assert compiles(compare(model, SIZES, device)) == 2


def test_a_state_that_grows_is_not_compiled_for_each_size(device):
    model = parse("""g (float[1, 3] x, int64 trips) => (float[?, 3] y) <bool yes = {1}> {
        y = Loop(trips, yes, x) <body = b (int64 i, bool go, float[?, 3] s)
            => (bool go_on, float[?, 3] t) <int64[1] rows = {0}> {
            mean = ReduceMean(s, rows)
            row = Cos(mean)
            t = Concat<axis = 0>(s, row)
            go_on = Identity(go)
        }>
    }""")
    feeds = [{"x": normal(1, 3), "trips": n} for n in (40, 3)]
    assert compiles(compare(model, feeds, device)) == {"cpu": 3, "cuda": 1}[device]


def test_states_may_swap_be_replaced_or_stay(device):
    model = parse("""g (float[n, 3] x, int64 trips) => (float[] p, float[] q, float[] r, float[] s)
        <bool yes = {1}> {
        y = Cos(x)
        p, q, r, s = Loop(trips, yes, x, y, y, x) <body = body (int64 i, bool go, float[] a,
            float[] b, float[] c, float[] d)
            => (bool go_on, float[] a2, float[] b2, float[] c2, float[] d2) {
            a2 = Identity(b)
            b2 = Sum(a, c, d)
            c2 = Identity(x)
            d2 = Identity(d)
            go_on = Identity(go)
        }>
    }""")
    feeds = [{"x": normal(2, 3), "trips": n} for n in (1, 2, 5)]
    assert compiles(compare(model, feeds, device)) == 1


def test_a_condition_on_the_size_of_a_growing_state(device):
    model = parse("""g (float[n, 3] x) => (float[?, 3] y) <bool yes = {1}, int64 most = {20}> {
        y = Loop(most, yes, x) <body = b (int64 i, bool go, float[?, 3] s)
            => (bool go_on, float[?, 3] t) {
            t = Concat<axis = 0>(s, x)
            size = Size(s)
            go_on = Less(size, most)
        }>
    }""")
    compare(model, SIZES, device)


def test_a_size_that_follows_the_counter(device):
    model = parse("""g (float[n, 3] x) => (float[n] sums) <bool yes = {1}, int64[1] zero = {0}> {
        shape = Shape<end = 1>(x)
        n = Squeeze(shape)
        sums = Loop(n, yes) <body = b (int64 i, bool go) => (bool go_on, float sum) {
            end = Unsqueeze(i, zero)
            part = Slice(x, zero, end)
            sum = ReduceSum<keepdims = 0>(part)
            go_on = Identity(go)
        }>
    }""")
    assert compiles(compare(model, SIZES, device)) <= 3


@pytest.mark.parametrize(("inner_trips", "programs"), [("two", 1), ("i", 3)])
def test_nested_loops_read_outer_values(inner_trips, programs, device):
    model = parse(f"""g (float[n, 3] x) => (float[n, 3] y)
        <int64 two = {{2}}, int64 four = {{4}}, bool yes = {{1}}> {{
        y = Loop(four, yes, x) <body = outer (int64 i, bool go, float[n, 3] s)
            => (bool go_on, float[n, 3] t) {{
            u = Sin(s)
            t = Loop({inner_trips}, yes, u) <body = inner (int64 j, bool go2, float[n, 3] v)
                => (bool go_on2, float[n, 3] w) {{
                both = Add(i, j)
                scale = Cast<to = 1>(both)
                scaled = Mul(x, scale)
                w = Sum(v, scaled, u)
                go_on2 = Identity(go2)
            }}>
            go_on = Identity(go)
        }}>
    }}""")
    assert compiles(compare(model, SIZES, device)) == programs


@pytest.mark.parametrize("new_axis", [0, 1])
@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("initial", ["SequenceEmpty()", "SequenceConstruct(x, x)"])
def test_appending_to_a_sequence_stays_in_one_program(initial, axis, new_axis, device):
    model = parse(f"""g (float[n, 3] x, int64 trips) => (float[] all, float[n, 3] last, int64 count)
        <bool yes = {{1}}, int64 end = {{-1}}> {{
        start = {initial}
        y, list = Loop(trips, yes, x, start) <body = b (int64 i, bool go, float[n, 3] s,
            seq(float[n, 3]) before) => (bool go_on, float[n, 3] t, seq(float[n, 3]) after) {{
            t = Cos(s)
            between = SequenceInsert(before, s)
            after = SequenceInsert(between, t)
            go_on = Identity(go)
        }}>
        all = ConcatFromSequence<axis = {axis}, new_axis = {new_axis}>(list)
        last = SequenceAt(list, end)
        count = SequenceLength(list)
    }}""")
    feeds = [{"x": normal(n, 3), "trips": n + 1} for n in (4, 2)]
    assert compiles(compare(model, feeds, device)) == 1


LONGER_AND_LONGER = """
    start = SequenceEmpty()
    y, list = Loop(trips, yes, x, start) <body = b (int64 i, bool go, float[?, 3] s,
        seq(float[?, 3]) before) => (bool go_on, float[?, 3] t, seq(float[?, 3]) after) {
        t = Concat<axis = 0>(s, x)
        after = SequenceInsert(before, t)
        go_on = Identity(go)
    }>
"""


def test_a_sequence_of_many_shapes_grows_without_new_programs(device):
    model = parse(f"""g (float[n, 3] x, int64 trips) => (seq(float[?, 3]) list)
        <bool yes = {{1}}> {{
        {LONGER_AND_LONGER}
    }}""")
    feeds = [{"x": normal(2, 3), "trips": trips} for trips in (12, 5)]
    assert compiles(compare(model, feeds, device)) == 1


def test_tensors_of_one_shape_share_a_program_at_any_length(device):
    model = parse("""g (seq(float[?]) xs, int64 at) => (float[?] all, float[?] one) {
        all = ConcatFromSequence<axis = 0>(xs)
        one = SequenceAt(xs, at)
    }""")
    feeds = [{"xs": list(normal(n, 4)), "at": at} for n, at in [(3, 2), (9, -4), (1, 0)]]
    assert compiles(compare(model, feeds, device)) == 1
    compare(model, [*feeds, {"xs": [normal(2), normal(5)], "at": 1}], device)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_ragged_tensors_are_joined_by_one_program(axis, device):
    model = parse(f"""g (seq(float[?, ?, ?]) xs, float[?, ?, ?] last) => (float[?, ?, ?] y) {{
        all = SequenceInsert(xs, last)
        y = ConcatFromSequence<axis = {axis}>(all)
    }}""")

    def part(length):
        shape = [2, 3, 4]
        shape[axis] = length
        return normal(*shape)

    lengths = [(2, 5), (3, 0, 1), (7,), [n % 7 for n in range(300)]]
    feeds = [{"xs": list(map(part, each)), "last": part(2)} for each in lengths]
    session = compare(model, feeds, device)
    assert compiles(session) == 1
    with pytest.raises(hotloop.InputError, match="ConcatFromSequence"):
        session.run({"xs": [part(2), normal(5, 5, 5)], "last": part(2)})


def test_the_ragged_pieces_of_a_long_loop_are_joined_by_one_program(device):
    model = parse(f"""g (float[n, 3] x, int64 trips) => (float[?, 3] all)
        <bool yes = {{1}}> {{
        {LONGER_AND_LONGER}
        all = ConcatFromSequence<axis = 0>(list)
    }}""")
    feeds = [{"x": normal(2, 3), "trips": trips} for trips in (20, 33, 17)]
    assert compiles(compare(model, feeds, device)) == 2
    compare(model, [{"x": normal(2, 3), "trips": trips} for trips in (3, 20, 16)], device)


def test_a_sequence_that_passes_through_is_copied(device):
    model = parse("g (seq(float[?]) xs) => (seq(float[?]) ys) { ys = Identity(xs) }")
    xs = [normal(2), normal(5)]
    ys = load(model, device).run({"xs": xs})["ys"]
    assert_same(ys, xs)
    assert not any(map(np.shares_memory, xs, ys))


def test_a_body_reads_the_sequence_that_it_extends(device):
    model = parse("""g (float[n, 3] x) => (seq(float[n, 3]) list)
        <bool yes = {1}, int64 four = {4}> {
        start = SequenceConstruct(x)
        list = Loop(four, yes, start) <body = b (int64 i, bool go, seq(float[n, 3]) before)
            => (bool go_on, seq(float[n, 3]) after) {
            last = SequenceAt(before, i)
            next = Cos(last)
            after = SequenceInsert(before, next)
            go_on = Identity(go)
        }>
    }""")
    compare(model, SIZES, device)


def test_an_input_picks_a_branch_and_only_that_one_is_built(device):
    model = parse("""g (float[n, 3] x, int64 rate) => (float[] y)
        <int64 usual = {16000}, int64[1] six = {6}> {
        is_usual = Equal(rate, usual)
        y = If(is_usual) <then_branch = a () => (float[] flat) { flat = Reshape(x, six) },
                          else_branch = b () => (float[] turned) { turned = Transpose(x) }>
    }""")
    feeds = [{"x": normal(5, 3), "rate": rate} for rate in (8000, 100, 7)]
    session = compare(model, feeds, device)
    assert (compiles(session), session.stats()["binds"]) == (1, 1)
    x = normal(2, 3)
    assert_same(session.run({"x": x, "rate": np.array(16000)})["y"], x.ravel())


BRANCHES = """g (float[n, 3] x, int64[1] at) => (float[] y) <float zero = {{0}}> {{
    total = ReduceSum<keepdims = 0>(x)
    positive = Greater(total, zero)
    y = If(positive) <then_branch = a () => (float[] p) {{ p = Sqrt(x) }},
                      else_branch = b () => (float[] q) {{ {} }}>
}}"""


@pytest.mark.parametrize(
    ("otherwise", "programs"),
    [
        ("q = Neg(x)", 1),
        ("q = Concat<axis = 1>(x, x)", 3),
        ("row = Gather(x, at) q = Add(x, row)", 3),
    ],
)
def test_data_picks_a_branch(otherwise, programs, device):
    x = np.abs(normal(4, 3))
    feeds = [{"x": x, "at": np.array([99])}, {"x": -x, "at": np.array([1])}]
    assert compiles(compare(parse(BRANCHES.format(otherwise)), feeds, device)) == programs


def test_a_branch_on_the_counter_keeps_the_loop_in_one_program(device):
    model = parse("""g (float[n, 3] x) => (float[n, 3] y)
        <int64 five = {5}, int64 two = {2}, bool yes = {1}> {
        y = Loop(five, yes, x) <body = b (int64 i, bool go, float[n, 3] s)
            => (bool go_on, float[n, 3] t) {
            parity = Mod(i, two)
            odd = Cast<to = 9>(parity)
            t = If(odd) <then_branch = c () => (float[n, 3] p) { p = Sin(s) },
                         else_branch = d () => (float[n, 3] q) { q = Add(s, x) }>
            go_on = Identity(go)
        }>
    }""")
    assert compiles(compare(model, SIZES, device)) == 1


@pytest.mark.parametrize(
    ("amount", "is_one_program"),
    [
        ("amount = Cos(a)", True),
        ("positive = Greater(a, b) some = Compress(a, positive) amount = ReduceSum(some)", False),
    ],
)
def test_scan_walks_any_axis_in_either_direction(amount, is_one_program, device):
    model = parse(f"""g (float[n, 3] x) => (float[3] last, float[3, n] p, float[n, 3] q)
        <float[3] zeros = {{0, 0, 0}}> {{
        turned = Transpose(x)
        last, p, q = Scan(zeros, x, turned) <num_scan_inputs = 2, scan_input_axes = [0, -1],
            scan_input_directions = [0, 1], scan_output_axes = [1, 0],
            scan_output_directions = [0, 1],
            body = body (float[3] s, float[3] a, float[3] b)
                => (float[3] t, float[3] u, float[3] v) {{
                {amount}
                t = Sum(s, amount, b)
                u = Neg(t)
                v = Mul(t, a)
            }}>
    }}""")
    assert (compiles(compare(model, SIZES, device)) == 1) == is_one_program


def test_sequence_map_with_sizes_from_data(device):
    model = parse("""g (seq(float[?]) xs, float limit) => (seq(float[?]) ys) {
        ys = SequenceMap(xs, limit) <body = b (float[?] x, float least) => (float[?] y) {
            large = Greater(x, least)
            y = Compress(x, large)
        }>
    }""")
    compare(model, [{"xs": [normal(9), normal(4), normal(70)], "limit": np.float32(0)}], device)


def test_an_error_in_a_body_names_both_nodes():
    model = parse("""g (float[n, 3] x) => (float[] y) <int64 two = {2}, bool yes = {1}> {
        [repeat] y = Loop(two, yes, x) <body = b (int64 i, bool go, float[] s)
            => (bool go_on, float[] t) {
            [square] t = MatMul(s, s)
            go_on = Identity(go)
        }>
    }""")
    with pytest.raises(hotloop.InputError, match=r'"repeat" \(Loop.*"square" \(MatMul.*\[5, 3\]'):
        load(model, "cpu").run(SIZES[0])
