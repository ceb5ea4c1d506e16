"""What every scenario is given, and what it reports."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import hotloop
from bench.cases import CORE, Array
from bench.store import Store
from bench.timing import microseconds


@dataclass(frozen=True)
class Result:
    """A figure beside its target. One with no target is there for comparison."""

    what: str
    value: float
    at_most: float | None = None
    at_least: float | None = None
    note: str = ""

    def is_met(self) -> bool:
        is_over = self.at_most is not None and not self.value <= self.at_most
        is_under = self.at_least is not None and not self.value >= self.at_least
        return not is_over and not is_under

    def row(self) -> str:
        target = f"at most {self.at_most:g}" if self.at_most is not None else ""
        target += f"at least {self.at_least:g}" if self.at_least is not None else ""
        target += "" if self.is_met() else ", MISSED"
        return f"| {self.what} | {self.value:.3g} | {target} | {self.note} |"


@dataclass(frozen=True)
class Stage:
    store: Store
    seconds: float
    public_models: Path | None

    def session(self, model: str) -> hotloop.Session:
        return hotloop.Session(self.store.model(model), device="cuda")

    def median(self, call: Callable[[], object]) -> float:
        """Microseconds, after a warm-up."""
        microseconds(call, self.seconds / 7)
        return median(microseconds(call, self.seconds))

    def from_cpp(self, model: str, *options: object) -> dict[str, Any]:
        """The report of `hotloop bench`, which calls from C++."""
        words = [
            "hotloop",
            "bench",
            self.store.model(model),
            "--device",
            "cuda",
            "--json",
            *options,
        ]
        report: dict[str, Any] = json.loads(subprocess.check_output(list(map(str, words))))
        return report


def feed_of(case: str) -> dict[str, Array]:
    return {"input": next(each for each in CORE if each.name == case).input()}


def once(call: Callable[[], object]) -> float:
    """Microseconds."""
    return microseconds(call, 0, least=1)[0]
