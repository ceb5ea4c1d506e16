"""Objects that live in processes of their own, so that a crash or a hang costs one result."""

import contextlib
import importlib
import math
import multiprocessing
import os
import signal
import sys
import time
import traceback
from multiprocessing.connection import Connection
from typing import Any, Self

_started = time.monotonic()


class WorkerError(Exception):
    """The call raised an exception, ran out of time, or its process died."""


def progress(message: str) -> None:
    sys.stderr.write(f"[{time.monotonic() - _started:5.1f} s] {message}\n")


def cores() -> int:
    return len(os.sched_getaffinity(0))


def _serve(pipe: Connection, module: str, name: str) -> None:
    os.setpgid(0, 0)  # So that the compilers which it starts are killed with it.
    instance = None
    while True:
        try:
            method, arguments = pipe.recv()
        except EOFError:
            return
        try:
            if instance is None:
                instance = getattr(importlib.import_module(module), name)()
            pipe.send((True, getattr(instance, method)(*arguments)))
        except Exception as error:
            pipe.send((False, "".join(traceback.format_exception_only(error)).strip()))


class Worker:
    """An instance of `module.name`, made by the first call, and made again after a crash.

    A `forked` worker comes from a server that has imported PyTorch once, which saves seconds and
    loads the CUDA libraries that ONNX Runtime needs. The others start clean.
    """

    def __init__(self, module: str, name: str, *, timeout: float, forked: bool = False) -> None:
        self._target = (module, name)
        self._timeout = timeout
        self._forked = forked
        self._process: multiprocessing.process.BaseProcess | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, method: str, *arguments: object, limit: float = math.inf) -> Any:
        """`limit` shortens the worker's timeout for this call."""
        timeout = min(self._timeout, limit)
        process = self._process or self._start()
        try:
            self._pipe.send((method, arguments))
            if not self._pipe.poll(timeout):
                self.close()
                raise WorkerError(f"no answer in {timeout:g} s")
            succeeded, value = self._pipe.recv()
        except (EOFError, OSError):
            self.close()
            code = process.exitcode or 0
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            raise WorkerError(f"the process died: {cause}") from None
        if not succeeded:
            raise WorkerError(value)
        return value

    def close(self) -> None:
        if process := self._process:
            self._process = None
            _kill(process)
            process.join(10)
            self._pipe.close()

    def _start(self) -> multiprocessing.process.BaseProcess:
        context: Any = multiprocessing.get_context("forkserver" if self._forked else "spawn")
        if self._forked:
            # Asking the driver whether there is a GPU would leave forked children unable to use it.
            os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
            context.set_forkserver_preload(["torch", "onnxruntime", "bench.zoo.core"])
        self._pipe, far_end = context.Pipe()
        process: multiprocessing.process.BaseProcess = context.Process(
            target=_serve, args=(far_end, *self._target)
        )
        process.start()
        far_end.close()
        self._process = process
        return process


def _kill(process: multiprocessing.process.BaseProcess) -> None:
    with contextlib.suppress(ProcessLookupError):
        if process.pid:
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()


def exit_on_interrupt() -> None:
    """Makes Ctrl-C stop every worker at once, whichever thread is waiting for it."""

    def stop(number: int, _: object) -> None:
        for process in multiprocessing.active_children():
            _kill(process)
        os._exit(128 + number)

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
