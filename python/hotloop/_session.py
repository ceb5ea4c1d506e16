"""A loaded ONNX model, ready to run."""

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from hotloop import _core
from hotloop._errors import InputError, ModelError
from hotloop._feeds import in_lists
from hotloop._gpu import view_if_on_gpu
from hotloop._reports import Explanation, Profile, Progress, progress_line
from hotloop._state import State, whole_number

Precision = Literal["tf32", "fp32", "fp16"]  # In the order of the C++ enumeration.
Model = str | os.PathLike[str] | bytes | bytearray | memoryview
Feed = Mapping[str, Any]  # Arrays of any library, lists, numbers or None.
Links = Mapping[str, str]


@dataclass(frozen=True)
class TensorInfo:
    """An input or output as the model declares it.

    Each axis of `shape` is a fixed size, a name, or None. `shape` is None if the rank is unknown.

    An output of class labels that are strings has the dtype `object`, and `strings` lists what
    it may hold. An output of ZipMap is a list with a dict for each row, and `keys` are their keys.
    """

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str | None, ...] | None
    is_sequence: bool = False
    is_optional: bool = False
    strings: tuple[str, ...] = ()
    keys: tuple[int | str, ...] = ()


def _decoded(info: TensorInfo, numbers: Any) -> Any:
    """An output of strings or of dicts, from the numbers that stand for it on any device."""
    array = numbers if isinstance(numbers, np.ndarray) else numbers.numpy()
    if info.strings:
        return np.array(info.strings, object)[array.ravel()].reshape(array.shape)
    return [dict(zip(info.keys, row, strict=True)) for row in array.tolist()]


@dataclass(frozen=True)
class Metadata:
    """What a model's file says about it. A field that the file leaves out is empty, or None."""

    producer: str
    domain: str
    version: int | None
    description: str
    graph_name: str
    graph_description: str
    properties: dict[str, str]


def available_devices() -> list[str]:
    """Returns the devices that a Session can use: "cuda:N" for each usable GPU, then "cpu"."""
    return _core.available_devices()


def _source(model: Model) -> Path | bytes:
    if isinstance(model, str | os.PathLike):
        return Path(os.fsdecode(model))
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    raise InputError(
        f"the model is of type {type(model).__name__}; pass a path or bytes, "
        "such as those of SerializeToString()"
    )


@dataclass(frozen=True)
class _Chain:
    models: Sequence[Model]
    links: list[dict[str, str]]


class Session:
    """An ONNX model on one device. It is safe to share between threads.

    It pickles as its model and options, and is loaded anew where it is unpickled.

    Args:
        model: The path of an ONNX file, or its bytes.
        device: "auto", "cpu", "cuda" or "cuda:N". "auto" takes the CPU if there is no GPU, and for
            calls that are too small to gain from one.
        precision: The arithmetic of matmul and convolution on a GPU. The CPU always uses fp32.
        threads: Host threads; 0 picks a number.
        gpu_memory_limit: The most bytes for weights and working space together; 0 is no limit.
    """

    def __init__(
        self,
        model: Model | _Chain,
        *,
        device: str = "auto",
        precision: Precision = "tf32",
        threads: int = 0,
        gpu_memory_limit: int = 0,
    ) -> None:
        precisions = get_args(Precision)
        if precision not in precisions:
            raise InputError(f"precision is {precision!r}; use one of {', '.join(precisions)}")
        if not isinstance(threads, Integral) or not 0 <= threads < 2**31:
            raise InputError(f"threads is {threads!r}; use a positive count, or 0 to pick one")
        if not isinstance(gpu_memory_limit, Integral) or not 0 <= gpu_memory_limit < 2**63:
            raise InputError(
                f"gpu_memory_limit is {gpu_memory_limit!r}; use a count of bytes, or 0 for no limit"
            )
        self._options: tuple[str, int, int, int] = (
            str(device),
            precisions.index(precision),
            int(threads),
            int(gpu_memory_limit),
        )
        self._links: list[dict[str, str]] | None = (
            model.links if isinstance(model, _Chain) else None
        )
        self._open(
            [_source(each) for each in (model.models if isinstance(model, _Chain) else [model])]
        )

    def _open(self, models: list[Path | bytes]) -> None:
        sources = [(os.fsencode(model), isinstance(model, Path)) for model in models]
        self._native = self._load(sources)
        self._models = [model.absolute() if isinstance(model, Path) else model for model in models]
        self._queue = _core.RequestQueue()
        self._encoded_outputs = [info for info in self.outputs if info.strings or info.keys]

    def _load(self, sources: list[tuple[bytes, bool]]) -> _core.Session:
        return _core.Session.open(sources, self._links, *self._options)

    def __getstate__(self) -> tuple[dict[str, Any], list[bytes]]:
        """Takes the files' contents along, since another machine may not have the files."""
        contents = [each.read_bytes() if isinstance(each, Path) else each for each in self._models]
        kept = vars(self).keys() - {"_native", "_queue"}
        return {name: vars(self)[name] for name in kept}, contents

    def __setstate__(self, state: tuple[dict[str, Any], list[bytes]]) -> None:
        attributes, contents = state
        vars(self).update(attributes)
        try:
            self._open([*contents])
        except ModelError:
            self._open(self._models)  # External data can be found only beside the path.

    @property
    def inputs(self) -> list[TensorInfo]:
        """The inputs that a feed must hold."""
        return [TensorInfo(*fields) for fields in self._native.inputs()]

    @property
    def overridable_inputs(self) -> list[TensorInfo]:
        """The inputs that have an initialiser, which a feed may override."""
        return [TensorInfo(*fields) for fields in self._native.overridable_inputs()]

    @property
    def outputs(self) -> list[TensorInfo]:
        """The outputs, in the model's order."""
        infos = [TensorInfo(*fields) for fields in self._native.outputs()]
        return [replace(info, dtype=np.dtype(object)) if info.strings else info for info in infos]

    @property
    def metadata(self) -> Metadata:
        """What the model's file says about it."""
        return Metadata(*self._native.metadata())

    @property
    def device(self) -> str:
        """Where the model runs: "cpu" or "cuda:N". With "auto", it is the latest call's."""
        return self._native.device()

    @property
    def device_reason(self) -> str:
        """Why "auto" chose the CPU. Empty if it did not."""
        return self._native.device_reason()

    def run(self, feed: Feed, *, output_device: str | None = None) -> dict[str, Any]:
        """Returns the outputs by name, in the model's order. No later call changes them.

        An array must have the input's dtype. Lists and Python numbers are converted to it. In both
        directions a sequence is a list of arrays, and an absent optional is None.

        If any input is a GPU tensor, the results are `GpuArray`s. `output_device`, "cpu" or "cuda",
        overrides that. Strings and dicts are always on the host.
        """
        return self._call(self._native, feed, output_device)

    def state(
        self, links: Links | None = None, initial: Feed | None = None, capacity: int | None = None
    ) -> State:
        """Returns inputs that carry on from call to call, such as a decoder's cache.

        Args:
            links: For each of these inputs, the output that it takes in the next call. By default
                each input "past..." takes the output "present..." that matches it after the first
                ".", or else "_".
            initial: First values. The default is zeros, with the growing axis empty and the other
                free axes as the first feed implies.
            capacity: The room to reserve along the growing axis, which is the one that the model
                appends along. A state that outgrows it doubles.
        """
        if links is not None and not (
            isinstance(links, Mapping)
            and all(isinstance(n, str) for n in (*links, *links.values()))
        ):
            raise InputError(f"links is {links!r}; pass a dict from input names to output names")
        native = _core.State(
            self._native,
            None if links is None else dict(links),
            {} if initial is None else initial,
            0 if capacity is None else whole_number("capacity", capacity),
        )
        return State(native, self._call)

    def _call(
        self, native: _core.Session | _core.State, feed: Feed, output_device: str | None
    ) -> dict[str, Any]:
        if output_device not in (None, "cpu", "cuda") and output_device != self._gpu_name():
            raise InputError(
                f'output_device is {output_device!r}; use "cpu", or "cuda" for the session\'s GPU'
            )
        results = native.run(feed, None if output_device is None else output_device != "cpu")
        return self._decode(results) if self._encoded_outputs else results

    def _run_sharing(self, feed: Feed, buffers: Feed, to_gpu: bool) -> dict[str, Any]:
        """A cache whose output's buffer is its own input may be updated there."""
        return self._decode(self._native.run_sharing(feed, buffers, to_gpu))

    def _decode(self, results: dict[str, Any]) -> dict[str, Any]:
        return results | {
            info.name: _decoded(info, results[info.name])
            for info in self._encoded_outputs
            if info.name in results
        }

    def _gpu_name(self) -> str:
        return "cuda:0" if self._options[0] == "auto" else self.device

    def run_many(self, feeds: Iterable[Feed]) -> list[dict[str, Any]]:
        """Returns the results of each feed, in order. The first error ends the call.

        Feeds of equal shape run as one batch if the compiler can prove that rows do not affect
        each other. A generator may reuse its dict and its arrays from one feed to the next.
        """
        if isinstance(feeds, list | tuple):
            return self._run_many(list(feeds))
        return [result for some in in_lists(feeds) for result in self._run_many(some)]

    def _run_many(self, feeds: list[Any]) -> list[dict[str, Any]]:
        results = self._native.run_many(feeds)
        return [self._decode(each) for each in results] if self._encoded_outputs else results

    def submit(self, feed: Feed) -> Future[dict[str, Any]]:
        """Starts a call. Calls that wait together are batched as in `run_many`, but fail alone.

        The feed's arrays are read when the call runs: leave them unchanged until it is done.
        """
        request = dict(feed)
        for name, value in request.items():
            # Only this thread knows its stream. A value that is wrong fails in its call.
            with suppress(Exception):
                if (on_gpu := view_if_on_gpu(value)) is not None:
                    request[name] = on_gpu
        future: Future[dict[str, Any]] = Future()
        if self._queue.push(request, future):
            serve = partial(self._queue.serve, self._run_many)
            try:  # The thread lives while there is work, and the interpreter waits for it.
                threading.Thread(target=serve, name="hotloop", daemon=False).start()
            except RuntimeError:  # The system has no thread to give.
                serve()
        return future

    def time(self, feed: Feed) -> dict[str, float]:
        """Runs once, waiting after each phase. Returns seconds: copy_in, compute and copy_out."""
        return self._native.time(feed)

    def tune(self, feed: Feed, progress: Progress | None = None) -> None:
        """Races the candidate kernels for these sizes, and stores the winners in the disk cache.

        `progress` is told each stage, and how much of it is done. By default a terminal shows that.
        """
        with progress_line("tuning") as show:
            self._native.tune(feed, progress or show)

    def explain(self, feed: Feed, seconds: float = 0.5) -> Explanation:
        """Measures where the time of this call goes, with about `seconds` of warm calls."""
        return Explanation(*self._native.explain(feed, seconds))

    @contextmanager
    def profile(
        self,
        path: str | os.PathLike[str],
        *,
        kernels: bool = False,
        capacity: int = 2**18,
        skip: int = 0,
    ) -> Iterator[Profile]:
        """Records the calls of all threads, and then writes a Chrome trace that Perfetto opens.

        Args:
            path: The file to write.
            kernels: Also records each kernel. They then run one at a time, so calls are slower.
            capacity: The events to keep. Beyond these, the oldest are dropped.
            skip: Calls to leave out first, since the first after the start finds caches cold.
        """
        file, profile = os.fsencode(path), Profile()
        self._native.start_profile(bool(kernels), capacity, skip)
        try:
            yield profile
        finally:
            profile.events, profile.dropped = self._native.stop_profile(file)

    def trim(self) -> None:
        """Gives back the working memory that no call is using, as after one huge input."""
        self._native.trim()

    def stats(self) -> dict[str, int]:
        """Returns totals over the session's life.

        They are compiles, binds, kernels, graph_launches, host_waits, allocations, bytes_in,
        bytes_out and kernel_compiles.
        """
        return self._native.stats()


def chain(*models: Model, links: Links | Sequence[Links] = (), **options: Any) -> Session:
    """Compiles several models as one, so that what passes between them stays on the device.

    An input takes the earlier output of its name. If none of a model's inputs has such a name, they
    take the outputs of the model before, in order. What is not linked is an input or an output of
    the session.

    Args:
        models: Paths or bytes, in the order in which they run.
        links: In place of that matching, a map from inputs to earlier outputs. With more than two
            models, it is a list with one for each after the first.
        options: Those of `Session`.
    """
    maps = [links] if isinstance(links, Mapping) else list(links)
    if not all(isinstance(each, Mapping) for each in maps):
        raise InputError(f"links is {links!r}; pass a dict from input names to output names")
    return Session(_Chain(models, [dict(each) for each in maps]), **options)
