"""How every engine is timed, from NumPy inputs to NumPy outputs."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from bench import accuracy
from bench.cases import Case, Feed
from bench.store import Store

Call = Callable[[], Feed]  # Runs an engine on its case's feed, and gives the outputs by name.


@dataclass(frozen=True)
class Job:
    """One case, and the settings that its engines share."""

    store: Store
    case: Case
    device: str
    precision: str = "tf32"
    threads: int = 0
    seconds: float = 0.7


@dataclass
class Measurement:
    """What one engine did on one case. A "wrong" result keeps its time and its error."""

    status: str  # "ok", "wrong", "failed" or "missing".
    note: str = ""
    p50_us: float = 0
    p99_us: float = 0
    error: float = 0
    tolerance: float = 0
    details: dict[str, float] = field(default_factory=dict)


def microseconds(call: Callable[[], object], seconds: float, least: int = 2) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < least or time.perf_counter() < deadline:
        start = time.perf_counter()
        call()
        times.append((time.perf_counter() - start) * 1e6)
    return times


def timed(call: Call, seconds: float) -> tuple[list[float], Feed]:
    """Each call's microseconds, after a warm-up that wakes the clocks, and the last outputs."""
    outputs: Feed = {}

    def keep() -> None:
        nonlocal outputs
        # Released first, as in a loop that uses each result and drops it. To hold one through the
        # next call would make an engine find memory for two.
        outputs = {}
        outputs = call()

    microseconds(keep, seconds / 7, least=1)
    return microseconds(keep, seconds), outputs


def measure(job: Job, call: Call, precision: str) -> Measurement:
    """Times an engine that computes float32 models at `precision`, and checks its last outputs."""
    times, outputs = timed(call, job.seconds)
    p50, p99 = np.percentile(times, [50, 99]).tolist()
    error, worst = accuracy.worst_error(outputs, job.store.load(job.case, "reference"))
    tolerance = accuracy.tolerance(job.store, job.case, precision)
    if error <= tolerance:
        return Measurement("ok", "", p50, p99, error, tolerance)
    note = f'"{worst}" has an error of {error:.1e}, which is over {tolerance:.1e}'
    return Measurement("wrong", note, p50, p99, error, tolerance)
