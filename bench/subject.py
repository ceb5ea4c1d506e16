"""hotloop, as the benchmark times it and as the check tests it."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, cast

import numpy as np

import hotloop
from bench.accuracy import TOLERANCE, relative_error
from bench.cases import Array, is_cache
from bench.timing import Call, Job, Measurement, measure
from bench.token_loops import TokenLoops, held

_WARM_CALL = {"compiles": 0, "binds": 0, "allocations": 0}
_WARM_GPU_CALL = _WARM_CALL | {"graph_launches": 1, "host_waits": 1}


class Subject:
    """Keeps one session, so that later sizes of a model meet what earlier ones left behind."""

    def __init__(self) -> None:
        self._session: hotloop.Session | None = None
        self._seconds: dict[str, float] = {}
        self._loops: TokenLoops | None = None

    def prepare(self, job: Job, _engine: str) -> None:
        self._feed = job.store.feed(job.case)
        self._timed("load_s", lambda: self._open(job))
        session, is_decoder = self._open(job), any(map(is_cache, self._feed))
        self._call: Call = (
            held(session, self._feed) if is_decoder else partial(session.run, self._feed)
        )
        self._timed("first_call_s", self._call)
        if is_decoder and self._feed["ids"].shape[1] == 1:
            self._loops = TokenLoops(session, job, self._feed)

    def other_ways(self, job: Job) -> dict[str, Measurement]:
        """Of making a decoder's tokens. Other cases have none."""
        return self._loops.measure(_precision(job)) if self._loops else {}

    def measure(self, job: Job) -> Measurement:
        result = measure(job, self._call, _precision(job))
        result.details = self._seconds | self._counted(job, self._call)[1]
        return result

    def phases(self, job: Job, p50_us: float) -> dict[str, float]:
        """The microseconds that a call spends copying in, computing and copying out."""
        if any(map(is_cache, self._feed)):  # A state's calls cannot be timed so.
            return {}
        count = min(50, max(1, int(job.seconds / 7 / (p50_us * 1e-6))))
        calls = [self._open(job).time(self._feed) for _ in range(count)]
        return {f"{name}_us": median(call[name] for call in calls) * 1e6 for name in calls[0]}

    def explain(self, job: Job, path: Path) -> None:
        path.write_text(f"{self._open(job).explain(self._feed, seconds=0.05)}\n")

    def tune(self, job: Job) -> None:
        self._timed("tune_s", lambda: self._open(job).tune(self._feed))

    def check(self, job: Job) -> Measurement:
        """Checks the first call's answer, and that a warm call repeats it at the promised cost."""
        x, wanted = job.case.input(), job.store.load(job.case, "float64")["output"]
        first = self._run(job, x).copy()
        error, tolerance = relative_error(first, wanted), TOLERANCE[_precision(job)]
        faults = []
        if not error <= tolerance:
            faults.append(f"error is over {tolerance:.0e}, in an output of {first.shape}")
        if np.array_equal(self._run(job, np.flip(x, axis=1)), first):
            faults.append("another input gave the same output")
        warm, counts = self._counted(job, partial(self._run, job, x))
        if not np.array_equal(warm, first, equal_nan=True):
            faults.append(f"a warm call differs, with error {relative_error(warm, wanted):.1e}")
        promised = _WARM_CALL if job.device == "cpu" else _WARM_GPU_CALL
        faults += [
            f"a warm call has {counts[name]} {name}"
            for name, count in promised.items()
            if counts[name] != count
        ]
        status, note = "wrong" if faults else "ok", "; ".join(faults)
        return Measurement(status, note, error=error, tolerance=tolerance, details={**counts})

    def _open(self, job: Job) -> hotloop.Session:
        if self._session is None:
            self._session = hotloop.Session(
                job.store.model(job.case.model),
                device=job.device,
                precision=cast(Any, job.precision),
                threads=job.threads,
            )
        return self._session

    def _run(self, job: Job, x: Array) -> Array:
        output: Array = self._open(job).run({"input": x})["output"]
        return output

    def _counted(self, job: Job, call: Callable[[], object]) -> tuple[Any, dict[str, int]]:
        before = self._open(job).stats()
        result = call()
        return result, {name: n - before[name] for name, n in self._open(job).stats().items()}

    def _timed(self, name: str, action: Callable[[], object]) -> None:
        start = time.perf_counter()
        action()
        self._seconds[name] = time.perf_counter() - start


def _precision(job: Job) -> str:
    return "fp32" if job.device == "cpu" else job.precision
