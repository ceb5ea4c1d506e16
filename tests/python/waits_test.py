"""Each row of the tables in docs/control-flow.md, against the waits that `stats()` counts."""

import numpy as np
import pytest
from text_models import normal, parse

import hotloop

pytestmark = pytest.mark.simulated

X = {"x": normal(6, 3)}
ON_DATA = "total = ReduceSum<keepdims = 0>(x) is_large = Greater(total, limit)"
LIMIT = "<float limit = {0}>"


def extra_waits(text, feed, gpu):
    """Those of a warm call, beyond the one that ends every call."""
    session = hotloop.Session(parse(text).SerializeToString(), device=gpu)
    session.run(feed)
    before = session.stats()["host_waits"]
    session.run(feed)
    return session.stats()["host_waits"] - before - 1


def branches(then, otherwise):
    return f"""If(is_large) <then_branch = t () => (float[?, 3] a) {{ a = {then} }},
        else_branch = e () => (float[?, 3] b) {{ b = {otherwise} }}>"""


def loop(next_state, go_on="Identity(go)", more=""):
    return f"""g (float[n, 3] x) => (float[?, 3] y)
        <int64 trips = {{4}}, bool yes = {{1}}, float limit = {{1e9}}> {{
        last = Loop(trips, yes, x) <body = b (int64 i, bool go, float[?, 3] s)
            => (bool go_on, float[?, 3] t) {{ t = {next_state} {more} go_on = {go_on} }}>
        y = Neg(last)
    }}"""


UNTIL_LARGE = {"go_on": "Less(total, limit)", "more": "total = ReduceSum<keepdims = 0>(t)"}

ONE_PROGRAM = {
    "an If on sizes": f"""g (float[n, 3] x) => (float[?, 3] y) <int64 limit = {{5}}> {{
        total = Size(x) is_large = Greater(total, limit)
        y = {branches("Concat<axis = 0>(x, x)", "Neg(x)")} }}""",
    "a small If on data": f"""g (float[n, 3] x) => (float[?, 3] y) {LIMIT} {{
        {ON_DATA} y = {branches("Abs(x)", "Neg(x)")} }}""",
    "a counted Loop": loop("Sin(s)"),
    "a Loop that ends on data": loop("Sin(s)", **UNTIL_LARGE),
    "a Scan": """g (float[n, 3] x) => (float[3] y) <float[3] zeros = {0, 0, 0}> {
        y = Scan(zeros, x) <num_scan_inputs = 1,
            body = b (float[3] s, float[3] row) => (float[3] t) { t = Add(s, row) }> }""",
    "NonZero": "g (float[n, 3] x) => (int64[2, ?] y) { y = NonZero(x) }",
    "Compress": f"""g (float[n, 3] x) => (float[?] y) {LIMIT} {{
        column = ReduceMax<axes = [1], keepdims = 0>(x)
        wanted = Greater(column, limit) y = Compress(column, wanted) }}""",
}

ONE_WAIT = {
    "the triangle of a list": """g (float[n, 3] x) => (int64[2, ?] y) {
        found = NonZero(x) y = Trilu(found) }""",
    "Unique": "g (float[n, 3] x) => (float[?] y) { y = Unique(x) }",
    "a shape from data": """g (float[n, 3] x) => (float[?] y) {
        top = ArgMax<axis = 0, keepdims = 0>(x) sizes = ReduceMax(top)
        y = ConstantOfShape(sizes) }""",
    "an If that ends the model": f"""g (float[n, 3] x) => (float[?, 3] y) {LIMIT} {{
        {ON_DATA} y = {branches("Concat<axis = 0>(x, x)", "Neg(x)")} }}""",
}


@pytest.mark.parametrize("name", ONE_PROGRAM)
def test_one_program_has_only_the_last_wait(name, gpu):
    assert extra_waits(ONE_PROGRAM[name], X, gpu) == 0


@pytest.mark.parametrize("name", ONE_WAIT)
def test_a_value_from_the_device_is_one_wait(name, gpu):
    assert extra_waits(ONE_WAIT[name], X, gpu) == 1


def test_what_follows_an_if_on_data_shares_the_branch_s_program(gpu):
    text = f"""g (float[n, 3] x) => (float[?, 3] y) {LIMIT} {{
        {ON_DATA} z = {branches("Concat<axis = 0>(x, x)", "Neg(x)")} y = Sin(z) }}"""
    assert extra_waits(text, X, gpu) == 1


@pytest.mark.parametrize("state", ["Concat<axis = 0>(s, x)", "Concat<axis = 0>(s, s)"])
def test_the_host_does_not_wait_for_the_iterations_of_a_growing_state(state, gpu):
    assert extra_waits(loop(state), X, gpu) == 0


@pytest.mark.parametrize(("added", "waits"), [("x", 0), ("s", 4)])
def test_a_condition_on_data_waits_only_if_the_state_grows_unevenly(added, waits, gpu):
    assert extra_waits(loop(f"Concat<axis = 0>(s, {added})", **UNTIL_LARGE), X, gpu) == waits


@pytest.mark.parametrize("boxes", [10, 300])
@pytest.mark.parametrize(("then", "waits"), [("", 0), ("y = Neg(kept)", 0), ("y = Trilu(kept)", 1)])
def test_suppression_waits_only_for_what_needs_its_count(boxes, then, waits, gpu):
    text = f"""g (float[1, n, 4] boxes, float[1, 1, n] scores) => (int64[?, 3] y)
        <int64 most = {{100}}> {{
        {"kept" if then else "y"} = NonMaxSuppression(boxes, scores, most) {then} }}"""
    apart = np.arange(boxes, dtype=np.float32)[None, :, None] * 2 + np.float32([0, 0, 1, 1])
    assert extra_waits(text, {"boxes": apart, "scores": normal(1, 1, boxes)}, gpu) == waits


@pytest.mark.parametrize(("rows", "waits"), [(6, 0), (30000, 1)])
def test_only_long_lists_wait_and_they_do_so_together(rows, waits, gpu):
    text = f"""g (float[n, 3] x) => (int64[2, ?] y) {LIMIT} {{
        high = Greater(x, limit) first = NonZero(high) shifted = Neg(first)
        low = Less(x, limit) second = NonZero(low) y = Concat<axis = 1>(shifted, second) }}"""
    x = np.zeros((rows, 3), np.float32)
    x[:6] = X["x"]
    assert extra_waits(text, {"x": x}, gpu) == waits


def test_a_long_result_is_fetched_once_its_count_is_known(gpu):
    text = "g (float[n, 3] x) => (int64[2, ?] y) { y = NonZero(x) }"
    assert extra_waits(text, {"x": normal(10000, 3)}, gpu) == 1


def test_a_count_inside_a_branch_that_sizes_choose_is_one_wait(gpu):
    text = f"""g (float[n, 3] x) => (float[?, 3] y) <int64 limit = {{5}}, float zero = {{0}}> {{
        waves = Sin(x) total = Size(x) is_large = Greater(total, limit)
        column = ReduceMax<axes = [1], keepdims = 0>(x) wanted = Greater(column, zero)
        z = {branches("Compress<axis = 0>(waves, wanted)", "Neg(x)")} y = Trilu(z) }}"""
    assert extra_waits(text, X, gpu) == 1
