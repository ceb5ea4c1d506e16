"""ONNX Runtime's quantiser, optimiser and tools, from the real package, after `install()`.

They write models with ONNX Runtime's own graph optimiser and native functions. So inside their
modules, and nowhere else, `import onnxruntime` still gives the real runtime.
"""

import builtins
import sys
import threading
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

TOOLS = ("quantization", "tools", "transformers")

# The real runtime's modules, while hotloop's have their names in sys.modules.
real_modules: dict[str, ModuleType] = {}

_NAME = "onnxruntime"
_swapping = threading.RLock()


def _is_tool(name: str) -> bool:
    return any(f"{name}.".startswith(f"{_NAME}.{tool}.") for tool in TOOLS)


def _is_runtime(name: str) -> bool:
    return f"{name}.".startswith(f"{_NAME}.") and not _is_tool(name)


def take_runtime() -> dict[str, ModuleType]:
    """Removes whichever runtime answers to the name from sys.modules, and returns its modules."""
    taken = {name: sys.modules.pop(name) for name in list(sys.modules) if _is_runtime(name)}
    return {name: module for name, module in taken.items() if module is not None}


def _import_in_tool(
    name: str,
    globals: Mapping[str, object] | None = None,
    locals: Mapping[str, object] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    if level or not _is_runtime(name):
        return builtins.__import__(name, globals, locals, fromlist, level)
    with _swapping:
        ours = take_runtime()
        sys.modules.update(real_modules)
        try:
            return builtins.__import__(name, globals, locals, fromlist)
        finally:
            real_modules.update(take_runtime())
            sys.modules.update(ours)


class _ToolLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": _import_in_tool}
        super().exec_module(module)


def find_tool(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """Gives None for any other module, and if ONNX Runtime is not installed."""
    real = PathFinder.find_spec(_NAME) if _is_tool(name) else None
    if real is None:
        return None
    is_top = name.count(".") == 1
    spec = PathFinder.find_spec(name, real.submodule_search_locations if is_top else path)
    if spec and isinstance(spec.loader, SourceFileLoader):
        spec.loader = _ToolLoader(name, spec.loader.path)
    return spec
