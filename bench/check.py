"""Checks hotloop against PyTorch in float64, on the core cases and at other sizes of each model.

A warm call must repeat the first one's bits and allocate nothing. On a GPU it must also be one
graph launch and one wait. The exit status is 1 if anything fails.

examples:
  python -m bench.check                    the GPU at tf32 and fp32, if there is one, and the CPU
  python -m bench.check craft bert --on tf32,fp16
"""

import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

from bench import command
from bench.accuracy import TOLERANCE
from bench.cases import CORE, GPU_ONLY, OTHER_SIZES
from bench.command import say
from bench.store import fill
from bench.timing import Job, Measurement
from bench.workers import Worker, WorkerError, cores, progress


def check_in_one_session(
    jobs: list[Job], unmade: dict[str, str], timeout: float
) -> Iterator[tuple[Job, Measurement]]:
    with Worker("bench.subject", "Subject", timeout=timeout) as worker:
        for job in jobs:
            if job.case.name in unmade:
                yield job, Measurement("failed", unmade[job.case.name])
                continue
            try:
                yield job, worker.call("check", job)
            except WorkerError as error:
                worker.close()  # A GPU fault would fail every later size as well.
                yield job, Measurement("failed", str(error))


def main() -> int:
    machine = command.machine()
    parser = command.common_parser("python -m bench.check", __doc__)
    parser.add_argument(
        "--on",
        type=command.comma_list([*TOLERANCE, "cpu"]),
        default=["tf32", "fp32", "cpu"] if "card" in machine else ["cpu"],
        help="precisions of the GPU, and the CPU: tf32,fp32,fp16,cpu",
    )
    parser.add_argument(
        "--quick", action="store_true", help="only the other sizes, which are small"
    )
    options = parser.parse_intermixed_args()
    known = OTHER_SIZES if options.quick else OTHER_SIZES + CORE
    if set(options.on) - {"cpu"} and not options.quick:
        known = known + GPU_ONLY
    cases = command.chosen_cases(parser, known, options.cases)
    command.require_pytorch(parser)
    threads = options.threads or max(2, cores() // 4)
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # The sessions share the cores.

    results: list[dict[str, object]] = []
    printing = threading.Lock()

    def check(task: tuple[str, list[Job]]) -> None:
        on, jobs = task
        for job, result in check_in_one_session(jobs, unmade, options.timeout):
            error = "-" if result.status == "failed" else f"{result.error:.1e}"
            with printing:
                say(f"{result.status:<6} {on:<4} {job.case.name:<28} {error:>7}  {result.note}")
                results.append({"case": job.case.name, "on": on} | asdict(result))
                command.write_json(options.json, {"machine": machine, "results": results})

    with command.opened_store(options.store) as store:
        unmade = fill(store, cases, "float64", options.jobs)
        sessions: dict[tuple[str, str], list[Job]] = {}
        for on in options.on:
            device, precision = ("cpu", "fp32") if on == "cpu" else ("cuda", on)
            for case in cases:
                if on != "cpu" or case not in GPU_ONLY:
                    job = Job(store, case, device, precision, threads)
                    sessions.setdefault((on, case.model), []).append(job)
        with ThreadPoolExecutor(options.jobs) as pool:
            list(pool.map(check, [(on, jobs) for (on, _), jobs in sessions.items()]))
    passed = sum(result["status"] == "ok" for result in results)
    progress("done")
    say(f"{passed} passed, {len(results) - passed} failed")
    return 0 if results and passed == len(results) else 1


if __name__ == "__main__":
    sys.exit(main())
