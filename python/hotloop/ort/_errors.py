"""ONNX Runtime's exception classes, and which of them stands for each of hotloop's."""

import hotloop


class Fail(hotloop.Error):
    """A call failed while it ran."""


class InvalidArgument(hotloop.Error):
    """An input or an output name does not suit the model."""


class NoSuchFile(hotloop.Error):
    """The model's file does not exist."""


class InvalidProtobuf(hotloop.Error):
    """The file is not ONNX."""


class InvalidGraph(hotloop.Error):
    """The model breaks the specification."""


class NotImplemented(hotloop.Error):
    """The model uses something that hotloop cannot run."""


class RuntimeException(hotloop.Error):
    """Never raised. It is here for `except` clauses, as are the classes below."""


class NoModel(hotloop.Error):
    pass


class EngineError(hotloop.Error):
    pass


class ModelLoaded(hotloop.Error):
    pass


class EPFail(hotloop.Error):
    pass


_BY_CODE = {
    1: Fail,
    2: InvalidArgument,
    3: NoSuchFile,
    7: InvalidProtobuf,
    9: NotImplemented,
    10: InvalidGraph,
}


def translated(error: hotloop.Error) -> hotloop.Error:
    return _BY_CODE[error._ort_code](*error.args)
