"""InferenceSession over a hotloop Session."""

import dataclasses
import functools
import os
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import hotloop
from hotloop import _core
from hotloop.ort._binding import IOBinding
from hotloop.ort._errors import Fail, InvalidArgument, translated
from hotloop.ort._options import RunOptions, SessionOptions
from hotloop.ort._profile import Profile
from hotloop.ort._providers import (
    CPU,
    OptionsByProvider,
    ProviderOptions,
    Providers,
    open_session,
    requested,
)
from hotloop.ort._types import ModelMetadata, NodeArg, node_arg
from hotloop.ort._values import OrtValue

_NO_VERSION = 2**63 - 1


@functools.cache
def _workers(process: int) -> ThreadPoolExecutor:
    """One pool for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(thread_name_prefix=f"hotloop-{process}")


class InferenceSession:
    """An ONNX model on the first of `providers` that works; by default, on a GPU if there is one.

    Keywords that only ONNX Runtime has a use for are accepted.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"the model is a {type(path_or_bytes).__name__}; pass a path or bytes")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options is {sess_options!r}; pass a SessionOptions, or None")
        self._model = (
            path_or_bytes if isinstance(path_or_bytes, bytes) else os.fsdecode(path_or_bytes)
        )
        self._model_path = self._model if isinstance(self._model, str) else None
        self._model_bytes = self._model if isinstance(self._model, bytes) else None

        options = self._sess_options = sess_options or SessionOptions()
        self._profile = Profile(options.profile_file_prefix) if options.enable_profiling else None
        start = time.perf_counter_ns()
        try:
            self._load(requested(providers, provider_options))
        except ValueError as error:
            if not int(kwargs.get("enable_fallback", 1)):
                raise
            warnings.warn(f"the providers are wrong, so {CPU} is used: {error}", stacklevel=2)
            self._load({CPU: {}})
        if self._profile:
            self._profile.record("session_initialization", start)
        if options.optimized_model_filepath:
            self._save_model(Path(options.optimized_model_filepath))

    def _load(self, providers: OptionsByProvider) -> None:
        try:
            engine, self._provider_options, self._gpu, self._stream = open_session(
                self._model, providers, self._sess_options
            )
        except hotloop.Error as error:
            raise translated(error) from None
        self._engine = engine
        self._providers = list(self._provider_options)
        self._declared_inputs = {x.name: x for x in engine.inputs + engine.overridable_inputs}
        sizes = self._fixed_sizes = dict(self._sess_options._sizes)
        self._inputs_meta = [node_arg(info, sizes) for info in engine.inputs]
        self._outputs_meta = [node_arg(info, sizes) for info in engine.outputs]
        self._overridable_initializers = [node_arg(x, sizes) for x in engine.overridable_inputs]
        self._output_types = {output.name: output.type for output in self._outputs_meta}

    def _save_model(self, path: Path) -> None:
        """Programs load this file in later runs. hotloop's own optimised form is not ONNX."""
        if isinstance(self._model, bytes):
            path.write_bytes(self._model)
        elif not (path.exists() and path.samefile(self._model)):
            path.write_bytes(Path(self._model).read_bytes())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_profile": None}

    def get_inputs(self) -> list[NodeArg]:
        return list(self._inputs_meta)

    def get_outputs(self) -> list[NodeArg]:
        return list(self._outputs_meta)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return list(self._overridable_initializers)

    def get_modelmeta(self) -> ModelMetadata:
        metadata = self._engine.metadata
        if metadata.version is None:
            metadata = dataclasses.replace(metadata, version=_NO_VERSION)
        return ModelMetadata(*dataclasses.astuple(metadata))

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The whole model runs on the first."""
        return self._providers

    def get_provider_options(self) -> OptionsByProvider:
        return self._provider_options

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Loads the model again. If that fails, the session stays as it was."""
        self._load(requested(providers, provider_options))

    def disable_fallback(self) -> None:
        """Does nothing: a call that fails is never tried again on another provider."""

    def enable_fallback(self) -> None:
        """Does nothing, like `disable_fallback`."""

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Returns the named outputs, or all of them if none is named."""
        return self._run(self._checked_names(output_names), input_feed, run_options)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        names = self._checked_names(output_names)
        return list(self._values(names, input_dict_ort_values, run_options, "cpu"))

    def _values(
        self,
        names: Sequence[str],
        feed: Mapping[str, OrtValue],
        options: RunOptions | None,
        device: str,
        buffers: Mapping[str, Any] | None = None,
    ) -> Iterator[OrtValue]:
        results = self._run(names, feed, options, device, buffers)
        for name, result in zip(names, results, strict=True):
            yield OrtValue(result, self._output_types[name])

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(outputs, user_data, error)` on another thread. `error` is a string."""
        feed = dict(input_feed)
        self._require_inputs(feed)

        def report(call: Future[list[Any]]) -> None:
            error = call.exception()
            callback([] if error else call.result(), user_data, str(error or ""))

        call = _workers(os.getpid()).submit(
            InferenceSession.run, self, output_names, feed, run_options
        )
        call.add_done_callback(report)

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        names = list(iobinding._outputs)
        if not names:
            raise RuntimeError("no output is bound; call bind_output first")
        device = "cuda" if any(iobinding._on_gpu.values()) else "cpu"
        try:
            names, buffers = list(self._checked_names(names)), iobinding._buffers()
            results = list(self._values(names, iobinding._inputs, run_options, device, buffers))
        except (hotloop.Error, ValueError) as error:
            raise RuntimeError(*error.args) from None
        iobinding._store(dict(zip(names, results, strict=True)))

    def end_profiling(self) -> str:
        """Writes the trace and returns its path, or an empty string if profiling is off."""
        profile, self._profile = self._profile, None
        return profile.finish() if profile else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.start_ns if self._profile else 0

    def _checked_names(self, names: Sequence[str] | None) -> Sequence[str]:
        if not names:
            return list(self._output_types)
        if isinstance(names, str):
            raise TypeError(f'output_names is a string; pass the list ["{names}"]')
        for name in names:
            if name not in self._output_types:
                raise InvalidArgument(
                    f'the model has no output "{name}"; it gives {list(self._output_types)}'
                )
        return names

    def _run(
        self,
        names: Sequence[str],
        given: Mapping[str, Any],
        options: RunOptions | None,
        device: str = "cpu",
        buffers: Mapping[str, Any] | None = None,
    ) -> list[Any]:
        if options is not None and options.terminate:
            raise Fail("the call was stopped, since RunOptions.terminate is set")
        profile = self._profile
        start = time.perf_counter_ns() if profile else 0
        feed = {
            name: value if type(value) is np.ndarray else self._converted(name, value)
            for name, value in given.items()
            if value is not None
        }
        if self._fixed_sizes:
            self._check_fixed_sizes(feed)
        try:
            if self._gpu is not None and self._stream:
                _core.wait_for_stream(self._gpu, self._stream)
            if buffers:
                results = self._engine._run_sharing(feed, buffers, device != "cpu")
            else:
                results = self._engine.run(feed, output_device=device)
        except hotloop.Error as error:
            self._require_inputs(given)
            raise translated(error) from None
        if profile:
            profile.record("model_run", start)
        return [results[name] for name in names]

    def _converted(self, name: str, value: object) -> Any:
        if isinstance(value, OrtValue):
            return value._data
        info = self._declared_inputs.get(name)
        if info is None or isinstance(value, np.ndarray):
            return value
        if not isinstance(value, list):
            raise RuntimeError(
                f'input "{name}" is a {type(value).__name__}; pass an array, a list or an OrtValue'
            )
        try:
            return value if info.is_sequence else np.array(value, info.dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise RuntimeError(f'input "{name}": {error}; pass an array of {info.dtype}') from None

    def _require_inputs(self, feed: Mapping[str, Any]) -> None:
        missing = [x.name for x in self._engine.inputs if x.name not in feed and not x.is_optional]
        if missing:
            raise ValueError(f"the inputs {missing} are missing; add them to the feed") from None

    def _check_fixed_sizes(self, feed: Mapping[str, Any]) -> None:
        for name, info in self._declared_inputs.items():
            shape = getattr(feed.get(name), "shape", ())
            for axis, size in zip(info.shape or (), shape, strict=False):
                if isinstance(axis, str) and self._fixed_sizes.get(axis, size) != size:
                    raise InvalidArgument(
                        f'input "{name}" has the size {size} for "{axis}"; the session\'s options '
                        f"fix it at {self._fixed_sizes[axis]}"
                    )
