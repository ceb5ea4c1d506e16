"""The folder of exported models, feeds and references, and the work that fills it.

Several runs may share one folder. A file appears only when it is whole, and one run makes it.
"""

import fcntl
import hashlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np

from bench.cases import Case, Feed
from bench.workers import Worker, WorkerError, progress

_TIMEOUT = 1800


@dataclass(frozen=True)
class Store:
    folder: Path

    @classmethod
    def under(cls, root: Path) -> Self:
        """Changing a model or its inputs leads to a new folder."""
        here = Path(__file__).parent
        sources = [here / "cases.py", here / "oracle.py", *sorted(here.glob("zoo/*.py"))]
        digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources))
        folder = root.absolute() / digest.hexdigest()[:12]
        folder.mkdir(parents=True, exist_ok=True)
        return cls(folder)

    def model(self, model: str) -> Path:
        return self.folder / f"{model}.onnx"

    def arrays(self, case: Case, what: str) -> Path:
        """The file of a case's "feed", or of its outputs.

        Those are "reference", from ONNX Runtime on the CPU; "unquantised", the same before the
        model was quantised; and "float64", from PyTorch.
        """
        return self.folder / f"{case.name}.{what}.npz"

    def load(self, case: Case, what: str) -> Feed:
        with np.load(self.arrays(case, what)) as arrays:
            return dict(arrays)

    def feed(self, case: Case) -> Feed:
        return self.load(case, "feed") if case.recipe else {"input": case.input()}

    @contextmanager
    def turn(self, resource: str, *, alone: bool) -> Iterator[None]:
        """Waits for a resource, against every thread and process that uses this folder.

        A search for the fastest kernel needs the "gpu" alone, and a timing the "host".
        """
        with (self.folder / f"{resource}.lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
            yield


def fill(
    store: Store, cases: list[Case], what: Literal["model", "reference", "float64"], jobs: int
) -> dict[str, str]:
    """Makes the cases' models and `what` else is asked for, unless the store has them.

    Returns the reason for each case that could not be made, by its name.
    """
    failures: dict[str, str] = {}

    def steps_left(case: Case) -> list[str]:
        steps = [] if store.model(case.model).exists() else ["model"]
        return steps if what == "model" or store.arrays(case, what).exists() else [*steps, what]

    def make(model: str) -> None:
        oracle = Worker("bench.oracle", "Oracle", timeout=_TIMEOUT, forked=True)
        with store.turn(f"{model}.onnx", alone=True), store.turn("host", alone=False), oracle:
            for case in (case for case in cases if case.model == model):
                try:
                    for step in steps_left(case):
                        oracle.call(step, store, case)
                        progress(f"{case.name}: made the {step} file")
                except WorkerError as error:
                    failures[case.name] = f"not exported: {error}"
                    progress(f"{case.name}: {failures[case.name]}")

    # The later cases take longest, so they start first.
    models = dict.fromkeys(case.model for case in reversed(cases) if steps_left(case))
    with ThreadPoolExecutor(jobs) as pool:
        list(pool.map(make, models))
    return failures
