"""Measures on a GPU what a plain loop meets beside a warm call, each figure beside its target.

The exit status is 1 if a target is missed.

examples:
  python -m bench.scenarios
  python -m bench.scenarios new_sizes threads
"""

import argparse
import os
import sys
import traceback
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from bench import command
from bench.cases import CORE, sized
from bench.scenarios import calls, copies, first_calls, sizes
from bench.scenarios.stage import Result, Stage
from bench.store import fill
from bench.workers import cores, progress

SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        first_calls.first_call,
        *(sizes.new_sizes, sizes.growing_cache, sizes.cycling, sizes.many_shapes),
        *(copies.pinned, copies.chained, copies.auto),
        *(calls.batching, calls.threads, calls.tail, calls.verdicts),
    )
}


def results_of(name: str, stage: Stage) -> Iterator[Result]:
    """A scenario that fails misses a target, and the others still run."""
    try:
        yield from SCENARIOS[name](stage)
    except Exception as error:
        traceback.print_exc()
        yield Result(f"Failures of `{name}`", 1, at_most=0, note=type(error).__name__)


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m bench.scenarios",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    add("--seconds", type=float, default=0.2, help="spent on each median (0.2)")
    add("--models", type=Path, default=os.getenv("HOTLOOP_TEST_MODELS"), help="more for `auto`")
    add("--store", type=Path, default=Path("build/bench"), help="for the exported models")
    add("--json", type=Path, metavar="FILE", help="write the results here too, as they come")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SCENARIOS):
        parser.error(f"no scenario is called {unknown.pop()}; choose from {', '.join(SCENARIOS)}")
    machine = command.machine()
    if "card" not in machine:
        parser.error("the scenarios need a GPU")

    results: list[Result] = []
    with command.opened_store(options.store) as store:
        cases = [*CORE, *first_calls.CASES, sized("resnet50_any_size", 1, 3, 640, 640)]
        fill(store, cases, "model", cores())
        command.say(f"{machine['card']}\n\n| Scenario | Measured | Target | |\n|---|--:|---|---|")
        for name in options.names or SCENARIOS:
            for result in results_of(name, Stage(store, options.seconds, options.models)):
                results.append(result)
                command.say(result.row())
                command.write_json(options.json, machine | {"results": list(map(asdict, results))})
            progress(f"{name} done")
    return 0 if all(result.is_met() for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
