"""Exports the models, and computes their right answers.

PyTorch is imported only where it is used, since the operator cases need none.
"""

import importlib
import pkgutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bench.cases import Case, Feed, is_cache
from bench.ort_peers import open_session
from bench.store import Store
from bench.zoo.operators import EXACT_ANSWERS

_ELEMENTS_A_CHUNK = 2**21
_THREADS = 2  # Many exports run at once.


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a place to write `path`, so that an interrupted run leaves no half of a file.

    What is written beside it, such as a model's external weights, is moved into place before it.
    """
    with tempfile.TemporaryDirectory(prefix="partial", dir=path.parent) as folder:
        yield Path(folder, path.name)
        for file in sorted(Path(folder).iterdir(), key=lambda file: file.name == path.name):
            file.replace(path.with_name(file.name))


def _save(path: Path, arrays: dict[str, Any]) -> None:
    with replacing(path) as partial:
        np.savez(partial, **arrays)


def _on_the_cpu(path: Path, feed: Feed) -> Feed:
    session = open_session(path, ["CPUExecutionProvider"], _THREADS, exact_bytes=True)
    names = [end.name for end in session.get_outputs() if not is_cache(end.name)]
    return dict(zip(names, session.run(names, feed), strict=True))


class Oracle:
    def model(self, store: Store, case: Case) -> None:
        with replacing(store.model(case.model)) as path:
            if not case.recipe:
                importlib.import_module("bench.zoo.core").export(case.model, path)
                return
            recipe = pkgutil.resolve_name(f"bench.zoo.{case.recipe}")
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(_THREADS)
                torch.manual_seed(0)
            feed = recipe(path, *case.arguments)
            _save(store.arrays(case, "feed"), feed)
            if case.kind == "int8":
                _save(store.arrays(case, "unquantised"), _on_the_cpu(path, feed))
            if case.conversion:
                pkgutil.resolve_name(f"bench.zoo.precisions.{case.conversion}")(path, feed)

    def reference(self, store: Store, case: Case) -> None:
        feed = store.feed(case)
        exact = EXACT_ANSWERS.get(case.name)
        outputs = exact(feed) if exact else _on_the_cpu(store.model(case.model), feed)
        _save(store.arrays(case, "reference"), outputs)

    def float64(self, store: Store, case: Case) -> None:
        import torch  # noqa: PLC0415

        from bench.zoo import core  # noqa: PLC0415

        torch.set_grad_enabled(False)
        torch.backends.cudnn.enabled = False
        device = "cuda" if torch.cuda.is_available() else "cpu"
        net = core.build(case.model).to(device).double()
        x = torch.from_numpy(case.input()).to(device)
        x = x.double() if x.is_floating_point() else x
        # No model mixes the rows of a batch, so a large one can go in chunks.
        rows = max(1, _ELEMENTS_A_CHUNK // x[0].numel())
        with store.turn("gpu", alone=False):
            answer = torch.cat([net(chunk).cpu() for chunk in x.split(rows)])
        _save(store.arrays(case, "float64"), {"output": answer.numpy()})
