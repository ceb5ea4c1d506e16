"""Sizes that a session has not seen."""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import hotloop
from bench import decoder
from bench.accuracy import relative_error
from bench.cases import Array, sized
from bench.scenarios.stage import Result, Stage, feed_of, once


def _images() -> list[Array]:
    sizes = np.random.default_rng(0).integers(320, 1281, (50, 2))
    return [np.zeros((1, 3, *size), np.float32) + 0.5 for size in sizes]


def _compiles(session: hotloop.Session) -> int:
    return session.stats()["compiles"] + session.stats()["kernel_compiles"]


def new_sizes(stage: Stage) -> Iterator[Result]:
    lengths = np.random.default_rng(0).choice(np.setdiff1d(np.arange(8, 513), 128), 50, False)
    texts = [sized("bert", 1, int(length)).input() for length in lengths]
    for model, case, inputs in [("craft", "craft", _images()), ("bert", "bert_b1", texts)]:
        with tempfile.TemporaryDirectory() as cache:
            usual, os.environ["HOTLOOP_CACHE_DIR"] = os.environ["HOTLOOP_CACHE_DIR"], cache
            session = stage.session(model)
            os.environ["HOTLOOP_CACHE_DIR"] = usual
            session.run(feed_of(case))
            extras, quiet = [], 0
            for x in inputs:
                call, before = partial(session.run, {"input": x}), _compiles(session)
                extras.append(once(call) - median(once(call) for _ in range(3)))
                quiet += _compiles(session) == before
        yield Result(f"`{model}`: what a new size adds to a call, ms", median(extras) / 1e3, 1.5)
        yield Result(f"`{model}`: of 50 new sizes, those that compile nothing", quiet, at_least=45)


def growing_cache(stage: Stage) -> Iterator[Result]:
    def decode(device: str) -> tuple[hotloop.Session, dict[str, Any], Array, list[float], int]:
        session = hotloop.Session(decoder.model(), device=device)
        feed: dict[str, Any] = decoder.first_feed()
        times, early = [], 0
        for step in range(256):
            start = time.perf_counter()
            results = session.run(feed, output_device=device)
            times.append((time.perf_counter() - start) * 1e6)
            feed = {"token": np.array([step])} | {n: results[f"new_{n}"] for n in decoder.CACHES}
            early = _compiles(session) if step < 3 else early
        return session, feed, np.asarray(results["logits"]), times[3:], _compiles(session) - early

    session, feed, logits, times, late = decode("cuda")
    repeated = stage.median(partial(session.run, feed))
    note = f"{median(times):.0f} against {repeated:.0f} us"
    yield Result(
        "Decoder: a step at a new length over a repeated one",
        median(times) / repeated,
        2,
        note=note,
    )
    yield Result("Decoder: compilations after the third of 256 steps", late, 0)
    yield Result("Decoder: error against the CPU", relative_error(logits, decode("cpu")[2]), 1e-2)


def cycling(stage: Stage) -> Iterator[Result]:
    session = stage.session("bert")
    calls = [
        partial(session.run, {"input": sized("bert", 1, n).input()}) for n in range(64, 200, 32)
    ]
    alone = sum(stage.median(call) for call in calls)
    together = stage.median(lambda: [call() for call in calls])
    yield Result("`bert`: five lengths in turn over each alone", together / alone, 1.05)


def _megabytes() -> Any:
    """This process's on the host, and all that is used on the GPU."""
    status = Path("/proc/self/status").read_text()
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits", "--id=0"]
    return np.array(
        [int(status.split("VmRSS:")[1].split()[0]) / 1024, float(subprocess.check_output(query))]
    )


def many_shapes(stage: Stage) -> Iterator[Result]:
    session = stage.session("preprocess")
    pixels = np.zeros(3 * 20_000**2, np.uint8)

    def run(height: int, width: int) -> None:
        session.run({"input": pixels[: 3 * height * width].reshape(1, height, width, 3)})

    shapes = [(height, width) for height in range(200, 100, -1) for width in range(100, 200)]
    for shape in shapes[:1000]:
        run(*shape)
    before = _megabytes()
    for shape in shapes[1000:]:
        run(*shape)
    host, gpu = _megabytes() - before
    yield Result("Growth from the 1,000th to the 10,000th shape, host MB", host, 16)
    yield Result("The same, GPU MB", gpu, 16)
    run(20_000, 20_000)
    taken = (_megabytes() - before)[1]
    session.trim()
    left = (_megabytes() - before)[1]
    yield Result("GPU MB that `trim` leaves of a huge input's", left, 16, note=f"of {taken:.0f}")
