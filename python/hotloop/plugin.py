"""hotloop as an execution provider inside ONNX Runtime 1.24 or later."""

from pathlib import Path

from hotloop._errors import Error

__all__ = ["get_ep_name", "get_library_path"]


def get_library_path() -> str:
    """Returns the path for `onnxruntime.register_execution_provider_library`."""
    library = Path(__file__).with_name("libhotloop_plugin.so")
    if not library.exists():
        raise Error(
            "this build of hotloop has no plug-in, since ONNX Runtime's headers were not found; "
            "set ORT_PREFIX to an unpacked release of ONNX Runtime 1.24 or later, and install "
            "hotloop again"
        )
    return str(library)


def get_ep_name() -> str:
    """Returns the `ep_name` of the plug-in's devices: each usable GPU, or else the CPU."""
    return "HotloopExecutionProvider"
