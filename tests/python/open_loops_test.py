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

GROWING = parse("""g (float[n, 40] x, int64[1] row, int64 steps) => (float[?, 40] y)
    <bool yes = {1}, int64[1] rows = {0}> {
    y = Loop(steps, yes, x) <body = b (int64 i, bool go, float[?, 40] s)
        => (bool on, float[?, 40] t) {
        on = Identity(go)
        mean = ReduceMean(s, rows) picked = Gather(s, row) sum = Add(mean, picked)
        new = Sin(sum) t = Concat<axis = 0>(s, new)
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
def test_a_state_grows_for_longer_than_the_host_runs_ahead(device):
    compare(GROWING, [growing_feed(steps) for steps in (3, 300, 12)], device)


@pytest.mark.simulated
def test_a_bad_index_in_a_growing_loop_is_reported_and_spares_the_session(device):
    session = load(GROWING, device)
    right = session.run(growing_feed(6))["y"]
    with pytest.raises(hotloop.InputError, match="out of range"):
        session.run(growing_feed(6, row=3))
    assert_array_equal(session.run(growing_feed(6))["y"], right)


@pytest.mark.simulated
def test_more_threads_than_execution_contexts_run_growing_loops(device):
    session, feeds = load(GROWING, device), [growing_feed(5 + n) for n in range(12)]
    with ThreadPoolExecutor(len(feeds)) as pool:
        results = list(pool.map(session.run, feeds))
    longest = load(GROWING, "cpu").run(feeds[-1])["y"]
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
