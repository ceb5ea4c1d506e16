"""Runs engines on cases: each in a process of its own, loaded side by side and timed in turn."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.cases import Case
from bench.report import RIVALS
from bench.timing import Job, Measurement
from bench.workers import Worker, WorkerError, progress

CPU_ENGINES = ("hotloop", "ort_cpu", "eager")
_PYTORCH_TIMEOUT = 600  # torch.compile takes minutes.
_GPU_TIMING_LIMIT = 30  # Seconds beyond those asked for. The slowest call on a GPU takes about one.


@dataclass(frozen=True)
class Rules:
    peers: list[str]
    tune: bool = False
    explain: Path | None = None  # A folder for hotloop's reports.
    timeout: float = 120
    peer_timeout: float | None = None

    def engines(self, case: Case | None = None) -> list[str]:
        """Those that run the case, or any case. Not all have PyTorch modules."""
        absent = RIVALS["PyTorch"] if case and not case.core() else ()
        peers = [peer for peer in self.peers if peer not in absent]
        return [*(["untuned"] if self.tune else []), "hotloop", *peers]


class Entrant:
    """One engine on one case. A failure, a crash or a hang becomes its result."""

    def __init__(self, job: Job, engine: str, rules: Rules) -> None:
        self._job, self._engine, self._rules = job, engine, rules
        self._settled: Measurement | None = None
        if engine == "hotloop":
            host, timeout = ("bench.subject", "Subject"), rules.timeout
        elif engine in RIVALS["PyTorch"]:
            host = ("bench.torch_peers", "TorchPeer")
            timeout = rules.peer_timeout or _PYTORCH_TIMEOUT
        else:
            host, timeout = ("bench.ort_peers", "OrtPeer"), rules.peer_timeout or rules.timeout
        on_gpu = job.device != "cpu" and engine != "ort_cpu"
        # On the CPU an engine starts clean, so that PyTorch's OpenMP does not take its own's place.
        self._worker = Worker(*host, timeout=timeout, forked=on_gpu or engine == "eager")
        self._limit = _GPU_TIMING_LIMIT + 2 * job.seconds if on_gpu else math.inf

    def prepare(self) -> None:
        if self._job.device == "cpu" and self._engine not in CPU_ENGINES:
            self._settled = Measurement("missing", "it runs only on a GPU")
            return
        try:
            if reason := self._worker.call("prepare", self._job, self._engine):
                self._settled = Measurement("missing", reason)
                self.close()
            elif self._engine in ("hotloop", "compile"):
                progress(f"{self._job.case.name}: {self._engine} ready")
        except WorkerError as error:
            self._fail(error)

    def results(self) -> dict[str, Measurement]:
        """Times the engine, and then ends its process."""
        results = {self._engine: self._measure()}
        if self._engine == "hotloop":
            if self._rules.tune:
                results = {"untuned": results["hotloop"], "hotloop": self._measure(tune=True)}
            if not self._settled:
                self._inspect(results)
        self.close()
        return results

    def close(self) -> None:
        self._worker.close()

    def _measure(self, tune: bool = False) -> Measurement:
        if self._settled:
            return self._settled
        try:
            if tune:
                self._worker.call("tune", self._job)
            result: Measurement = self._worker.call("measure", self._job, limit=self._limit)
        except WorkerError as error:
            return self._fail(error)
        return result

    def _inspect(self, results: dict[str, Measurement]) -> None:
        """Adds to a timing of hotloop, which still stands if this fails."""
        job, call, result = self._job, self._worker.call, results["hotloop"]
        try:
            results |= call("other_ways", job, limit=self._limit)
            result.details |= call("phases", job, result.p50_us, limit=self._limit)
            if folder := self._rules.explain:
                call("explain", job, folder / f"{job.case.name}.txt", limit=self._limit)
        except WorkerError as error:
            result.note = "; ".join(filter(None, [result.note, f"not explained: {error}"]))
            progress(f"{job.case.name}: hotloop was timed, but not explained: {error}")

    def _fail(self, error: WorkerError) -> Measurement:
        self.close()
        progress(f"{self._job.case.name}: {self._engine} failed: {str(error)[:300]}")
        self._settled = Measurement("failed", str(error))
        return self._settled


def race(jobs: list[Job], rules: Rules) -> Iterator[tuple[Case, dict[str, Measurement]]]:
    """Prepares these cases side by side, and then times them with nothing else running."""
    fields = {
        job: [Entrant(job, name, rules) for name in rules.engines(job.case) if name != "untuned"]
        for job in jobs
    }
    everyone, store = [entrant for field in fields.values() for entrant in field], jobs[0].store
    with ThreadPoolExecutor(len(everyone)) as pool:
        try:
            with store.turn("host", alone=False):
                list(pool.map(Entrant.prepare, everyone))
            progress("timing starts once no other run is busy with this store")
            with store.turn("host", alone=True):
                for job, field in fields.items():
                    results = [entrant.results() for entrant in field]
                    yield job.case, {name: one for each in results for name, one in each.items()}
        finally:
            list(pool.map(Entrant.close, everyone))
