"""Times hotloop beside its peers, from NumPy inputs to NumPy outputs, and checks each output.

A PATTERN is a shell pattern of case names, a model's name, or a group: zoo, core (the part of the
zoo that has PyTorch peers) or operators. The exit status is 1 if an engine failed or was wrong.

examples:
  python -m bench                                         everything
  python -m bench zoo --peers ort_cuda,ort_tuned          beside ONNX Runtime's CUDA provider
  python -m bench 'llm_*' --peers none --explain reports  hotloop alone, and where its time goes
  python -m bench resnet50 --peers graph,compile --tune
  python -m bench zoo --resume                            only the cases that have no row yet
  python -m bench zoo --report                            the kept rows; runs nothing
"""

import argparse
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from bench import command, report, rows
from bench.accuracy import TOLERANCE
from bench.cases import OPERATORS, TIMED, Case
from bench.command import say
from bench.contest import Rules, race
from bench.rows import Row
from bench.store import Store, fill
from bench.timing import Job, Measurement
from bench.workers import progress

DEFAULT_PEERS = {
    "cuda": ["ort_cuda", "ort_tuned", "eager", "graph", "compile"],
    "cpu": ["ort_cpu", "eager"],
}
MOST_CASES_LOADED = 8  # Each engine on each of them holds GPU memory until it is timed.
TIMES_TITLE = "\nMedian microseconds a call, a rival's time over hotloop's, and relative errors:\n"


def parse(has_gpu: bool) -> tuple[argparse.Namespace, list[Case]]:
    parser = command.common_parser("python -m bench", __doc__)
    add, peers = parser.add_argument, list(report.PEERS)
    add("--peers", type=command.comma_list(peers), help=f"{','.join(peers)} or none")
    add("--device", choices=["cuda", "cpu"], default="cuda" if has_gpu else "cpu")
    add("--precision", choices=list(TOLERANCE), default="tf32", help="of hotloop (tf32)")
    add("--tune", action="store_true", help="time hotloop before and after tuning it")
    add("--seconds", type=float, default=0.25, help="spent timing each engine on each case (0.25)")
    add("--peer-timeout", type=float, help="for each step of a peer (as --timeout; PyTorch: 600)")
    add("--explain", type=Path, metavar="FOLDER", help="write hotloop's report on each case here")
    add("--rows", type=Path, metavar="FILE", help="each row is appended here (STORE/rows.jsonl)")
    add("--against", type=Path, metavar="FILE", help="compare hotloop with its rows in this file")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--export-only", action="store_true", help="only fill the store; needs no GPU")
    add("--resume", action="store_true", help="skip the cases that have a row with these settings")
    add("--report", action="store_true", help="only print the kept rows; needs no GPU")
    options = parser.parse_intermixed_args()
    options.rows = options.rows or options.store / "rows.jsonl"
    if options.peers is None:
        options.peers = DEFAULT_PEERS[options.device]
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    for path in (options.against, options.report and options.rows):
        if path and not path.is_file():
            parser.error(f"{path} does not exist; name the --rows file of an earlier run")
    cases = command.chosen_cases(parser, TIMED, options.cases)
    if not options.report and not set(cases) <= set(OPERATORS):
        command.require_pytorch(parser)
    return options, cases


def measure_cases(
    store: Store, cases: list[Case], rules: Rules, options: argparse.Namespace
) -> Iterator[tuple[Case, dict[str, Measurement]]]:
    unmade = fill(store, cases, "reference", options.jobs)
    jobs = []
    for case in cases:
        if reason := unmade.get(case.name):
            yield case, {"hotloop": Measurement("failed", reason)}
        else:
            settings = options.device, options.precision, options.threads, options.seconds
            jobs.append(Job(store, case, *settings))
    step = min(options.jobs, MOST_CASES_LOADED)
    for start in range(0, len(jobs), step):
        yield from race(jobs[start : start + step], rules)


def run(cases: list[Case], options: argparse.Namespace, machine: dict[str, str]) -> list[Row]:
    """Prints and keeps each row as it is measured."""
    rules = Rules(
        options.peers, options.tune, options.explain, options.timeout, options.peer_timeout
    )
    settings = {key: getattr(options, key) for key in ("device", "precision", "threads", "tune")}
    settings["card"] = machine.get("card") if options.device == "cuda" else None
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")  # Many compilers run at once.
    if options.explain:
        options.explain.mkdir(parents=True, exist_ok=True)

    kept = rows.read(options.rows) if options.resume and options.rows.exists() else []
    done = [
        row
        for case in cases
        for row in kept
        if (row.case, row.settings) == (case.name, settings)
        and row.results.keys() >= set(rules.engines(case))
    ]
    left = [case for case in cases if case.name not in {row.case for row in done}]
    say_setting(Row("", {}, settings, machine))
    say(f"{TIMES_TITLE}\n{report.times_header(rules.engines())}")
    for row in done:
        say(report.times_line(row, rules.engines()))
    with command.opened_store(options.store) as store:
        for case, results in measure_cases(store, left, rules, options):
            done.append(Row(case.name, results, settings, machine))
            rows.append(options.rows, done[-1])
            say(report.times_line(done[-1], rules.engines()))
            write_json(options.json, done)
    write_json(options.json, done)
    say_summary(done, options.against)
    progress(f"done; the rows are in {options.rows}")
    return done


def reprint(cases: list[Case], options: argparse.Namespace) -> list[Row]:
    """Prints the kept rows of these cases, in one table for each of their settings."""
    kept = rows.read(options.rows)
    chosen = [row for case in cases for row in kept if row.case == case.name]
    tables: dict[str, list[Row]] = {}
    for row in chosen:
        tables.setdefault(str(row.settings), []).append(row)
    for table in tables.values():
        say_setting(table[0])
        say("\n".join([TIMES_TITLE, *report.times_table(table)]))
        say_summary(table, options.against)
    if absent := [case.name for case in cases if all(row.case != case.name for row in chosen)]:
        say(f"No row for: {', '.join(absent)}.")
    write_json(options.json, chosen)
    return chosen


def say_setting(row: Row) -> None:
    facts = row.machine | row.settings
    say(", ".join(f"{key} {value}" for key, value in facts.items() if value is not None))


def say_summary(table: list[Row], against: Path | None) -> None:
    say("\n".join(["", *report.summary(table), ""]))
    if against:
        say("\n".join([*report.comparison(table, rows.read(against)), ""]))


def write_json(path: Path | None, table: list[Row]) -> None:
    if table:
        content = [asdict(row) | {"vs_best": row.ratio(report.PEERS)} for row in table]
        last = table[-1]
        command.write_json(path, last.settings | {"machine": last.machine, "rows": content})


def main() -> int:
    machine = command.machine()
    options, cases = parse(has_gpu="card" in machine)
    if options.export_only:
        with command.opened_store(options.store) as store:
            unmade = fill(store, cases, "reference", options.jobs)
        say(f"{len(cases) - len(unmade)} of {len(cases)} cases are ready in {store.folder}")
        return 1 if unmade else 0
    table = reprint(cases, options) if options.report else run(cases, options, machine)
    return 0 if table and all(row.passed() for row in table) else 1


if __name__ == "__main__":
    sys.exit(main())
