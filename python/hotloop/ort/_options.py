"""SessionOptions, RunOptions and their enumerations."""

import operator
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotloop.ort._values import OrtValue


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _Options:
    """Refuses a misspelt attribute, or a value of another type than the default's."""

    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0

    def __init__(self) -> None:
        self._entries: dict[str, str] = {}

    def __setattr__(self, name: str, value: object) -> None:
        owner = type(self)
        if hasattr(owner, name):
            kind = type(getattr(owner, name))
            if kind in (int, bool) and hasattr(value, "__index__"):
                value = kind(operator.index(value))
            elif not isinstance(value, kind):
                raise TypeError(f"{name} is set to {value!r}; use a value of type {kind.__name__}")
        elif not name.startswith("_") and owner in (SessionOptions, RunOptions):
            raise AttributeError(f"{owner.__name__} has no attribute {name!r}")
        super().__setattr__(name, value)

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"{type(self).__name__} has no entry {key!r}; add it first")
        return self._entries[key]


class SessionOptions(_Options):
    """Settings for an InferenceSession. Those that hotloop has no need of are only stored."""

    intra_op_num_threads: int = 0
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""

    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    def __init__(self) -> None:
        super().__init__()
        self._sizes: dict[str, int] = {}
        self._initializers: dict[str, NDArray[Any]] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_initializers": {}} | state)  # Older pickles have none.

    def add_session_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str, /) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        """Fixes the size of every axis with this name."""
        self._sizes[name] = operator.index(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        """Does nothing: the axes stay free."""

    def register_custom_ops_library(self, path: str, /) -> None:
        """Does nothing. A model that needs the library's operators is refused at load, by name."""

    def add_initializer(self, name: str, value: OrtValue, /) -> None:
        """Replaces the initialiser of that name. Sessions share a host value with no copy."""
        if not isinstance(value, OrtValue):
            raise TypeError(
                f'the initialiser "{name}" is a {type(value).__name__}; pass an OrtValue'
            )
        if name in self._initializers:
            raise RuntimeError(f'the initialiser "{name}" is given twice; give it once')
        self._initializers[name] = np.require(value.numpy(), requirements=["C", "ALIGNED"])

    def add_external_initializers(self, names: list[str], values: list[OrtValue], /) -> None:
        """Gives copies of these values to the initialisers, whose files then need not exist."""
        if len(names) != len(values):
            raise RuntimeError(f"there are {len(names)} names but {len(values)} values")
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)
            self._initializers[name] = self._initializers[name].copy()

    def _settings(self) -> dict[str, str]:
        return {key: str(value) for key, value in self._entries.items()}


class RunOptions(_Options):
    """Settings for one call. `terminate` stops the calls that have not yet begun."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str, /) -> str:
        return self._entry(key)
