"""Arrays in GPU memory and in pinned host memory."""

import operator
import re
from collections.abc import Iterable, Mapping
from typing import Any, SupportsIndex, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

from hotloop import _core
from hotloop._core import GpuArray
from hotloop._errors import InputError

_DLPACK_GPUS = (2, 13)  # Plain and managed memory.
_DEFAULT_STREAM = 1


def _ordinal(device: str) -> int | None:
    if not (named := re.fullmatch(r"cuda(?::(\d{1,9}))?", device)):
        raise InputError(f'device is {device!r}; use "cuda" or "cuda:N"')
    return int(named[1]) if named[1] else None


def pinned_empty(
    shape: SupportsIndex | Iterable[SupportsIndex],
    dtype: DTypeLike = np.float32,
    device: str = "cuda",
) -> NDArray[Any]:
    """Returns an array that every GPU reads with no staging copy. With no GPU, it is a plain one.

    Pinning opens a GPU. "cuda" takes one that the process has open already, or else the first.
    """
    sizes = [operator.index(size) for size in (shape if isinstance(shape, Iterable) else [shape])]
    ordinal = _ordinal(device)
    if ordinal is None:
        ordinal = _core.ordinal_in_use()
    return _core.pinned_empty(sizes, np.dtype(dtype), ordinal)


def to_gpu(value: Any, device: str = "cuda") -> GpuArray:
    """Copies an array to a GPU. A row-major tensor that is there already is shared."""
    ordinal = _ordinal(device) or 0
    on_gpu = view_if_on_gpu(value)
    if on_gpu is not None and device in ("cuda", on_gpu.device):
        return on_gpu
    host = np.asarray(value) if on_gpu is None else on_gpu.numpy()
    host = np.require(host, host.dtype.newbyteorder("="), ["C_CONTIGUOUS", "ALIGNED"])
    array = _core.gpu_empty(host.shape, host.dtype, ordinal)
    array._assign(host)
    return array


def view_if_on_gpu(value: Any) -> GpuArray | None:
    """The result is complete once the default stream has been waited for."""
    if isinstance(value, GpuArray):
        return value
    if hasattr(value, "__dlpack_device__"):
        if value.__dlpack_device__()[0] not in _DLPACK_GPUS:
            return None
        # Inference has no use for PyTorch's gradients, which it will not export.
        plain = value.detach() if getattr(value, "requires_grad", False) else value
        return cast(GpuArray, _core.view_dlpack(_capsule_of(plain)))
    fields = getattr(value, "__cuda_array_interface__", None)
    return None if fields is None else _view_of_interface(fields, value)


def _capsule_of(value: Any) -> object:
    try:
        return value.__dlpack__(stream=_DEFAULT_STREAM, max_version=(1, 0))
    except TypeError:  # The library is from before DLPack had versions.
        return value.__dlpack__(stream=_DEFAULT_STREAM)


def _view_of_interface(fields: Mapping[str, Any], owner: object) -> GpuArray:
    address, dtype = fields["data"][0], np.dtype(fields["typestr"])
    if fields.get("mask") is not None or not dtype.isnative:
        raise InputError("a GPU array cannot be masked or byte-swapped")
    if address and fields["version"] < 3:  # It names no stream.
        _core.wait_for_all(_core.ordinal_of(address))
    elif address and fields.get("stream"):
        _core.wait_for_stream(_core.ordinal_of(address), fields["stream"])
    return _core.view_at(address, fields["shape"], dtype, fields.get("strides") or (), owner)
