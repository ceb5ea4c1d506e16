"""Loops that the host does not wait for: those that data end, and those whose state grows."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from text_models import compare, load, normal, parse

import hotloop

HALVING = parse("""g (float[n, 4] x, int64 most) => (float[n, 4] y, int64 steps, int64 sum)
    <bool yes = {1}, float half = {0.5}, float small = {0.01}, int64 zero = {0}, int64 two = {2}> {
    start = Sin(x)
    last, steps, sum = Loop(most, yes, start, zero, zero) <body = b (int64 i, bool go,
        float[n, 4] s, int64 k, int64 t) => (bool on, float[n, 4] r, int64 l, int64 u) {
        r = Mul(s, half) l = Add(k, two) u = Add(t, i)
        sizes = Abs(r) largest = ReduceMax<keepdims = 0>(sizes) on = Greater(largest, small)
    }>
    y = Add(last, start)
}""")

# It follows `links` from entry 0 until it meets a 0.
WALK = parse("""g (int64[n] links) => (int64 length)
    <bool yes = {1}, int64 zero = {0}, int64 one = {1}> {
    last, length = Loop("", yes, zero, zero) <body = b (int64 i, bool go, int64 at, int64 k)
        => (bool on, int64 next, int64 l) {
        next = Gather(links, at) l = Add(k, one) on = Greater(next, zero)
    }>
}""")


def growing(step):
    return parse(f"""g (float[n, 40] x, int64[1] row, int64 steps) => (float[?, 40] y)
        <bool yes = {{1}}, int64[1] rows = {{0}}> {{
        y = Loop(steps, yes, x) <body = b (int64 i, bool go, float[?, 40] s)
            => (bool on, float[?, 40] t) {{
            on = Identity(go)
            seen = {step}
            mean = ReduceMean(seen, rows) picked = Gather(s, row) sum = Add(mean, picked)
            new = Sin(sum) t = Concat<axis = 0>(s, new)
        }}>
    }}""")


# A GPU pads the state of the first. Trilu needs its true size, so the host runs the second.
BOTH_WAYS = pytest.mark.parametrize(
    "model", [growing("Abs(s)"), growing("Trilu(s)")], ids=["padded", "by the host"]
)

# It appends the likeliest word until that is word 0, and starts with an empty cache.
GENERATOR = parse("""g (int64[1] first, float[20, 8] words, int64 most)
    => (int64[?] text, float[?, 8] cache, float[?, 1, 20] odds)
    <bool yes = {1}, int64[1] zero = {0}, int64[1] last = {-1}> {
    empty = Slice(words, zero, zero)
    text, cache, odds = Loop(most, yes, first, empty) <body = b (int64 i, bool go, int64[?] so_far,
        float[?, 8] past) => (bool on, int64[?] longer, float[?, 8] present, float[1, 20] logits) {
        word = Gather(so_far, last) meaning = Gather(words, word)
        length = Shape(so_far) place = Cast<to = 1>(length) placed = Add(meaning, place)
        query = Sin(placed) present = Concat<axis = 0>(past, query) keys = Transpose(present)
        scores = MatMul(query, keys) weights = Softmax(scores) mixed = MatMul(weights, present)
        all = Transpose(words) logits = MatMul(mixed, all)
        next = ArgMax<axis = 1, keepdims = 0>(logits) longer = Concat<axis = 0>(so_far, next)
        goes_on = Greater(next, zero) on = Squeeze(goes_on)
    }>
}""")


def growing_feed(steps, row=1):
    return {"x": normal(2, 40), "row": np.array([row]), "steps": np.array(steps)}


@pytest.mark.simulated
def test_data_or_the_trip_count_ends_one_program(device):
    feeds = [
        {"x": normal(rows, 4) * np.float32(scale), "most": np.array(most)}
        for rows, scale, most in [(3, 1, 100), (3, 1, 4), (5, 1e-3, 100), (70, 0.1, 2**40)]
    ]
    assert compare(HALVING, feeds, device).stats()["compiles"] == 1


@pytest.mark.simulated
@pytest.mark.parametrize("switch", ["", "sync", "guard"])
def test_no_iteration_runs_past_the_last_and_a_bad_index_ends_it(switch, device, monkeypatch):
    monkeypatch.setenv("HOTLOOP_CUDA", switch)
    session = load(WALK, device)
    with pytest.raises(hotloop.InputError, match="out of range"):
        session.run({"links": np.array([1, 2, 9, 9])})
    assert session.run({"links": np.array([2, 9, 3, -9])})["length"] == 3


@pytest.mark.simulated
@BOTH_WAYS
def test_a_state_grows_for_longer_than_the_host_runs_ahead(model, device):
    compare(model, [growing_feed(steps) for steps in (3, 300, 12)], device)


@pytest.mark.simulated
def test_a_generator_stops_on_data_with_no_wait(device):
    feeds = [
        {"first": np.array([1]), "words": normal(20, 8, seed=seed), "most": most}
        for seed in range(6)
        for most in (30, 2, 1)
    ]
    session = compare(GENERATOR, feeds, device)
    lengths = {len(session.run(feed | {"most": np.array(30)})["text"]) for feed in feeds}
    assert 31 in lengths
    assert min(lengths) < 31
    before = session.stats()["host_waits"]
    session.run(feeds[0] | {"most": np.array(30)})
    assert session.stats()["host_waits"] - before == (device == "cuda")


@pytest.mark.simulated
@BOTH_WAYS
def test_a_bad_index_in_a_growing_loop_is_reported_and_spares_the_session(model, device):
    session = load(model, device)
    right = session.run(growing_feed(6))["y"]
    with pytest.raises(hotloop.InputError, match="out of range"):
        session.run(growing_feed(6, row=3))
    assert_array_equal(session.run(growing_feed(6))["y"], right)


@pytest.mark.simulated
@BOTH_WAYS
def test_more_threads_than_execution_contexts_run_growing_loops(model, device):
    session, feeds = load(model, device), [growing_feed(5 + n) for n in range(12)]
    with ThreadPoolExecutor(len(feeds)) as pool:
        results = list(pool.map(session.run, feeds))
    longest = load(model, "cpu").run(feeds[-1])["y"]
    for steps, result in enumerate(results, 5):
        assert_allclose(result["y"], longest[: 2 + steps], atol=1e-5)


def test_a_signal_ends_an_endless_loop_and_spares_the_session(device):
    session, ending = load(WALK, device), {"links": np.array([1, 0])}
    session.run(ending)
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            session.run({"links": np.array([1, 1])})
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert session.run(ending)["length"] == 2
