"""From the load to the first result in a new process, beside ONNX Runtime's CUDA provider."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import hotloop
from bench.cases import ZOO, Case, Feed, select
from bench.scenarios.stage import Result, Stage
from bench.workers import Worker, cores

CASES = select(ZOO, ["craft", "resnet50_b1", "bert_b1", "yolo_b1"])
_FEW_CORES = 4
_REPEATS = 3


def _first_result(load: Callable[[], Any], *arguments: object) -> float:
    start = time.perf_counter()
    session = load()
    session.run(*arguments)
    return time.perf_counter() - start


class Newcomer:
    """Runs in a new process, which has no CUDA context yet. The times are in seconds."""

    def keep_to(self, count: int) -> None:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])

    def hotloop(self, model: Path, feed: Feed, cache: str) -> float:
        os.environ["HOTLOOP_CACHE_DIR"] = cache
        return _first_result(lambda: hotloop.Session(model, device="cuda"), feed)

    def onnxruntime(self, model: Path, feed: Feed) -> float:
        from bench.ort_peers import open_session  # noqa: PLC0415 (not for hotloop's process)

        providers = ["CUDAExecutionProvider"]
        return _first_result(lambda: open_session(model, providers, cores()), None, feed)


def _seconds(stage: Stage, case: Case, count: int, engine: str, *cache: str) -> float:
    with Worker(__name__, "Newcomer", timeout=120, forked=engine != "hotloop") as process:
        process.call("keep_to", count)
        model, feed = stage.store.model(case.model), stage.store.feed(case)
        return float(process.call(engine, model, feed, *cache))


def _medians(stage: Stage, case: Case, count: int) -> tuple[float, ...]:
    """hotloop's with an empty disk cache and with a warm one, and ONNX Runtime's."""
    rounds = []
    for _ in range(_REPEATS):
        with tempfile.TemporaryDirectory() as cache:
            ours = [_seconds(stage, case, count, "hotloop", cache) for _ in ("empty", "warm")]
        rounds.append([*ours, _seconds(stage, case, count, "onnxruntime")])
    return tuple(map(median, zip(*rounds, strict=True)))


def first_call(stage: Stage) -> Iterator[Result]:
    for count, limit in [(cores(), 1.0), (_FEW_CORES, 1.5)]:
        is_all = count == cores()
        times = {case.name: _medians(stage, case, count) for case in CASES}
        times["geometric mean"] = tuple(map(geometric_mean, zip(*times.values(), strict=True)))
        for name, (empty, warm, theirs) in times.items():
            is_mean = name == "geometric mean"
            what = f"First result over ONNX Runtime's, {count} cores, {name}"
            target = limit if is_mean or (is_all and name == "craft") else None
            note = f"against {theirs:.2f} s"
            yield Result(f"{what}, empty cache", empty / theirs, target, note=f"{empty:.2f} {note}")
            target = 0.5 if is_mean and is_all else None
            yield Result(f"{what}, warm cache", warm / theirs, target, note=f"{warm:.2f} {note}")
