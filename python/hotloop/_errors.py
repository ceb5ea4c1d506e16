"""The exceptions that hotloop raises. Each message says what was wrong, where, and what to do."""


class Error(Exception):
    """The base of hotloop's exceptions."""

    __module__ = "hotloop"
    _ort_code = 1  # The OrtErrorCode that stands for it. The engine sets it on what it raises.


class ModelError(Error):
    """The file is missing, is not ONNX, or breaks the specification."""

    __module__ = "hotloop"


class UnsupportedError(Error):
    """The model is valid, but uses something that hotloop cannot run."""

    __module__ = "hotloop"


class InputError(Error):
    """An input or an option does not suit the model."""

    __module__ = "hotloop"
    _ort_code = 2


class DeviceError(Error):
    """The device or one of its libraries is absent, out of memory, or has failed."""

    __module__ = "hotloop"
