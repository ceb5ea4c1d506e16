"""hotloop compiles an ONNX model into one GPU program and replays it."""

import importlib
from types import ModuleType

from hotloop._core import GpuArray
from hotloop._core import version as __version__
from hotloop._errors import DeviceError, Error, InputError, ModelError, UnsupportedError
from hotloop._gpu import pinned_empty, to_gpu
from hotloop._reports import Explanation, Profile
from hotloop._session import Metadata, Session, TensorInfo, available_devices, chain
from hotloop._state import State

__all__ = [
    "DeviceError",
    "Error",
    "Explanation",
    "GpuArray",
    "InputError",
    "Metadata",
    "ModelError",
    "Profile",
    "Session",
    "State",
    "TensorInfo",
    "UnsupportedError",
    "__version__",
    "available_devices",
    "chain",
    "pinned_empty",
    "to_gpu",
]


def __getattr__(name: str) -> ModuleType:
    """Imports the other interfaces on first use. `hotloop.backend` needs the onnx package."""
    if name in ("backend", "ort", "plugin"):
        return importlib.import_module(f"hotloop.{name}")
    raise AttributeError(f"module 'hotloop' has no attribute {name!r}")
