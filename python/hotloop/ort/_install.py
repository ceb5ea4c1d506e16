"""Makes hotloop.ort answer to the name onnxruntime."""

import importlib.metadata
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from hotloop.ort._tools import TOOLS, find_tool, real_modules, take_runtime

API_VERSION = "1.22.0"

_NAME = "onnxruntime"


class _Distribution(importlib.metadata.Distribution):
    """For libraries that look the package's version up before they import it."""

    def read_text(self, filename: str) -> str | None:
        metadata = f"Metadata-Version: 2.1\nName: {_NAME}\nVersion: {API_VERSION}\n"
        return metadata if filename == "METADATA" else None

    def locate_file(self, path: str | os.PathLike[str]) -> Path:
        return Path(__file__).parent / path


class _Finder(importlib.metadata.DistributionFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return find_tool(name, path)

    def find_distributions(
        self, context: importlib.metadata.DistributionFinder.Context | None = None
    ) -> list[importlib.metadata.Distribution]:
        return [_Distribution()] if context and context.name == _NAME else []


def install() -> None:
    """Makes every later `import onnxruntime` in this process give hotloop.ort."""
    package = sys.modules["hotloop.ort"]
    if sys.modules.get(_NAME) is package:
        return
    if sys.modules.get(_NAME) is not None:
        warnings.warn(
            f"{_NAME} has already been imported, and the modules that hold it go on using it; "
            "call hotloop.ort.install() before importing them",
            stacklevel=2,
        )
    real_modules.update(take_runtime())
    for name, module in list(sys.modules.items()):
        if f"{name}.".startswith(f"{package.__name__}."):
            sys.modules[name.replace(package.__name__, _NAME, 1)] = module
    for tool in TOOLS:
        if imported := sys.modules.get(f"{_NAME}.{tool}"):
            setattr(package, tool, imported)
    sys.meta_path.insert(0, _Finder())
