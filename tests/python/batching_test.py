"""run_many and submit give each request the answer that it would get alone."""

import pickle
import sys
import threading
import time

import numpy as np
import pytest
from text_models import assert_same, load, normal, parse

import hotloop

SIXTEENTHS = ", ".join(str(value / 16) for value in range(-8, 8))
WEIGHTS = f"float[4, 2] w = {{1, -2, 3, 0.5, -1, 2, 0.25, 1}}, float[1, 4, 4] r = {{{SIXTEENTHS}}}"
CONSTANTS = f"<{WEIGHTS}, int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[2] flat = {{-1, 4}}>"

INDEPENDENT = {
    "dense": "h = MatMul (x, w)  y = Softmax (h)",
    "within a row": "h = ReduceMean (x, one)  y = Sub (x, h)",
    "several entries a row": "y = Reshape (x, flat)",
    "recurrent": """
        t = Transpose <perm = [1, 0, 2]> (x)
        all, last = RNN <hidden_size = 4> (t, r, r)
        y = Squeeze (last, zero)""",
}

DEPENDENT = {
    "mean of the rows": "h = ReduceMean (x, zero)  y = Sub (x, h)",
    "softmax of the rows": "y = Softmax <axis = 0> (x)",
    "running sum": "axis = Squeeze (zero)  y = CumSum (x, axis)",
    "number of rows": "n = Shape <end = 1> (x)  f = Cast <to = 1> (n)  y = Div (x, f)",
    "reversal": """
        back = Neg (one)  far = Constant <value_ints = [-1000000]> ()
        y = Slice (x, back, far, zero, back)""",
    "interleaved rows": "t = Transpose <perm = [1, 0, 2]> (x)  y = Reshape (t, flat)",
    "scrambled rows": "t = Transpose <perm = [1, 0, 2]> (x)  s = Shape (x)  y = Reshape (t, s)",
    "recurrence over the rows": "y = RNN <hidden_size = 4> (x, r, r)",
    "branch on the batch": """
        n = Shape <end = 1> (x)  alone = Equal (n, one)
        y = If (alone) <then_branch = a () => (float[] p) { p = Neg (x) },
                        else_branch = b () => (float[] q) { q = Abs (x) }>""",
}


def session_of(body, device):
    return load(parse(f"g (float[n, 3, 4] x) => (float[] y) {CONSTANTS} {{ {body} }}"), device)


def kernels_of(session, call):
    before = session.stats()["kernels"]
    return call(), session.stats()["kernels"] - before


@pytest.mark.parametrize("name", [*INDEPENDENT, *DEPENDENT])
def test_requests_are_merged_only_if_their_rows_are_independent(name, device):
    session = session_of({**INDEPENDENT, **DEPENDENT}[name], device)
    feeds = [{"x": normal(1, 3, 4, seed=seed)} for seed in range(6)]
    alone, lone_kernels = kernels_of(session, lambda: [session.run(feed) for feed in feeds])
    together, kernels = kernels_of(session, lambda: session.run_many(feeds))
    assert_same([each["y"] for each in together], [each["y"] for each in alone])
    assert (kernels < lone_kernels) == (name in INDEPENDENT)


def test_requests_of_mixed_sizes_keep_their_order(device):
    session = session_of(INDEPENDENT["dense"], device)
    feeds = [
        {"x": normal(rows, 3, 4, seed=seed)} for seed, rows in enumerate([2, 1, 2, 0, 1, 5, 2])
    ]
    assert_same(
        [each["y"] for each in session.run_many(feeds)], [session.run(f)["y"] for f in feeds]
    )
    assert session.run_many([]) == []


def test_one_bad_request_fails_alone(device):
    session = session_of(INDEPENDENT["dense"], device)
    feeds = [{"x": normal(1, 3, 4, seed=seed)} for seed in range(40)]
    feeds[17] = {"x": np.zeros((1, 3, 4))}
    futures = [session.submit(feed) for feed in feeds]
    with pytest.raises(hotloop.InputError, match="float64"):
        futures.pop(17).result()
    del feeds[17]
    assert_same([each.result()["y"] for each in futures], [session.run(f)["y"] for f in feeds])


def test_a_session_that_has_served_requests_still_pickles():
    session = session_of(INDEPENDENT["dense"], "cpu")
    feed = {"x": normal(1, 3, 4)}
    expected = session.submit(feed).result()["y"]
    assert_same(pickle.loads(pickle.dumps(session)).submit(feed).result()["y"], expected)


@pytest.mark.parametrize("as_value", [np.asarray, np.ndarray.tolist, memoryview])
def test_a_generator_may_reuse_its_feed_and_its_array(as_value):
    def feeds():
        feed, x = {}, np.empty((1, 3, 4), np.float32)
        for number in range(1500):
            x[...] = number
            feed["x"] = as_value(x)
            yield feed

    results = session_of("y = Abs (x)", "cpu").run_many(feeds())
    assert [each["y"].max() for each in results] == list(range(1500))


# Its working memory is about a megabyte for each row, whose input is two kilobytes.
OUTER = """g (float[n, 512, 1] x) => (float[] y) <int64[2] inner = {1, 2}> {
    t = Transpose <perm = [0, 2, 1]> (x)  p = Mul (x, t)  q = MatMul (p, x)
    y = ReduceMax (q, inner)
}"""


def test_a_batch_that_runs_out_of_memory_is_halved(gpu):
    session = hotloop.Session(
        parse(OUTER).SerializeToString(), device=gpu, gpu_memory_limit=5 << 20
    )
    feeds = [{"x": normal(1, 512, 1, seed=seed)} for seed in range(16)]
    for result, feed in zip(session.run_many(feeds), feeds, strict=True):
        np.testing.assert_allclose(result["y"], session.run(feed)["y"], 1e-2)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_nothing_that_one_holder_of_a_future_does_strands_the_others():
    session = session_of("y = Abs (x)", "cpu")
    opened = threading.Event()

    class Late:
        def __array__(self, dtype=None, copy=None):
            opened.wait()
            return normal(1, 3, 4)

    first = session.submit({"x": Late()})
    while not first.running():
        time.sleep(0.001)
    exiting, settled, last = (session.submit({"x": normal(1, 3, 4)}) for _ in range(3))
    for future in (first, exiting):
        future.add_done_callback(lambda _: sys.exit())
    settled.set_result({})
    opened.set()
    assert last.result(60)["y"].min() >= 0
    assert session.submit({"x": normal(1, 3, 4)}).result(60)["y"].min() >= 0
