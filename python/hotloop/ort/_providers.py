"""From a list of execution providers to a hotloop Session."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, get_args

import hotloop
from hotloop import _core
from hotloop._session import Precision
from hotloop.ort._options import SessionOptions

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]
ProviderOptions = Sequence[Mapping[Any, Any]]
OptionsByProvider = dict[str, dict[str, str]]

_CUDA_DEFAULTS = {"device_id": "0", "use_tf32": "1", "gpu_mem_limit": str(2**64 - 1)}


def get_all_providers() -> list[str]:
    return [CUDA, CPU]


def get_available_providers() -> list[str]:
    """Lists the CUDA provider only if there is a GPU that hotloop can use."""
    return _core.available_providers()


def get_device() -> str:
    return "GPU" if CUDA in get_available_providers() else "CPU"


def requested(providers: Providers | None, options: ProviderOptions | None) -> OptionsByProvider:
    """Brings the ways of listing providers to one form. Raises a ValueError if it is none."""
    if not providers:
        return {name: {} for name in get_available_providers()}
    entries: list[Any] = [providers] if isinstance(providers, str) else list(providers)
    if options:
        if len(options) != len(entries):
            raise ValueError(
                f"there are {len(entries)} providers but {len(options)} provider_options; give "
                "one dict for each"
            )
        entries = list(zip(entries, options, strict=True))
    result: OptionsByProvider = {}
    for entry in entries:
        match (entry, {}) if isinstance(entry, str) else entry:
            case (str(name), Mapping() as settings):
                result.setdefault(name, {str(key): str(value) for key, value in settings.items()})
            case _:
                raise ValueError(f"{entry!r} is no provider; give a name, or a name and a dict")
    return result


class _Engine(hotloop.Session):
    """Loads as ONNX Runtime would with these options. It keeps the arrays that they supply."""

    def __init__(self, model: str | bytes, options: SessionOptions, **given: Any) -> None:
        self._settings, self._initializers = options._settings(), dict(options._initializers)
        super().__init__(model, **given)

    def _load(self, sources: list[tuple[bytes, bool]]) -> _core.Session:
        model, is_path = sources[0]
        return _core.open_as_ort(model, is_path, self._settings, self._initializers, *self._options)


def open_session(
    model: str | bytes, providers: OptionsByProvider, options: SessionOptions
) -> tuple[hotloop.Session, OptionsByProvider, int | None, int]:
    """Takes the first provider that works.

    Returns the session, the providers to report, its GPU, and the stream that its calls come after.
    """
    tried: list[str] = []
    sessions: list[hotloop.Session] = []

    def load(device: str, precision: int, threads: int, limit: int) -> None:
        tried.append(device)
        on_gpu = {"precision": get_args(Precision)[precision], "gpu_memory_limit": limit}
        given = {} if device == "cpu" else on_gpu
        sessions.append(_Engine(model, options, device=device, threads=threads, **given))

    reported: OptionsByProvider = {CUDA: _CUDA_DEFAULTS | providers.get(CUDA, {}), CPU: {}}
    try:
        gpu, stream = _core.load_on_first(
            [(name, reported.get(name, {})) for name in providers],
            options.intra_op_num_threads,
            options._settings(),
            load,
            lambda reason: warnings.warn(reason, stacklevel=5),
        )
    except hotloop.Error as error:
        if not tried and error._ort_code == hotloop.InputError._ort_code:
            raise ValueError(*error.args) from None
        raise
    return sessions[0], {CPU: {}} if gpu is None else reported, gpu, stream
