"""OrtValue: a tensor on the host or a GPU, or a sequence or absent optional from a call."""

import ctypes
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

import hotloop
from hotloop import GpuArray, _core
from hotloop._gpu import view_if_on_gpu
from hotloop.ort._types import ElementType, buffer_dtype, onnx_number, type_string

Array = NDArray[Any] | GpuArray


def is_gpu(device_type: str) -> bool:
    if device_type not in ("cpu", "cuda", "gpu"):
        raise NotImplementedError(f'hotloop has no device "{device_type}"; use "cpu" or "cuda"')
    return device_type != "cpu"


@contextmanager
def _as_runtime_errors() -> Iterator[None]:
    try:
        yield
    except hotloop.Error as error:
        raise RuntimeError(*error.args) from None


def _checked_shape(shape: Sequence[int]) -> tuple[int, ...]:
    if any(size < 0 for size in shape):
        raise RuntimeError(f"the shape {list(shape)} has a negative size; give the real sizes")
    return tuple(shape)


class OrtValue:
    """Made by the static methods, or returned by a session."""

    def __init__(self, data: Array | list[NDArray[Any]] | None, declared: str = "") -> None:
        self._data = data
        self._declared = declared

    @staticmethod
    def ortvalue_from_numpy(
        numpy_obj: NDArray[Any], device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        """On the CPU it shares the array's memory if that is row-major. Otherwise it copies."""
        if not isinstance(numpy_obj, np.ndarray):
            raise RuntimeError(f"got a {type(numpy_obj).__name__}; pass a NumPy array")
        onnx_number(numpy_obj.dtype)
        if is_gpu(device_type):
            with _as_runtime_errors():
                return OrtValue(hotloop.to_gpu(numpy_obj, f"cuda:{device_id}"))
        return OrtValue(np.asarray(numpy_obj, order="C"))

    @staticmethod
    def ortvalue_from_numpy_with_onnx_type(
        data: NDArray[Any], onnx_element_type: int
    ) -> "OrtValue":
        """Reads the array's bits as another type of the same size."""
        dtype = buffer_dtype(onnx_element_type)
        if dtype.itemsize != data.itemsize:
            raise RuntimeError(f"{data.dtype} cannot hold {dtype}; use uint{8 * dtype.itemsize}")
        return OrtValue.ortvalue_from_numpy(data.view(dtype))

    @staticmethod
    def ortvalue_from_shape_and_type(
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
    ) -> "OrtValue":
        sizes, dtype = _checked_shape(shape), buffer_dtype(element_type)
        if is_gpu(device_type):
            with _as_runtime_errors():
                return OrtValue(_core.gpu_empty(sizes, dtype, device_id))
        return OrtValue(np.zeros(sizes, dtype))

    @staticmethod
    def from_dlpack(data: Any, /) -> "OrtValue":
        """Shares the memory of an array of any library, or takes over a bare capsule."""
        if not hasattr(data, "__dlpack__") and not hasattr(data, "__cuda_array_interface__"):
            with _as_runtime_errors():
                return OrtValue(_core.view_dlpack(data))
        if (on_gpu := view_if_on_gpu(data)) is not None:
            return OrtValue(on_gpu)
        return OrtValue.ortvalue_from_numpy(np.from_dlpack(data))

    def _tensor(self) -> Array:
        if not isinstance(self._data, np.ndarray | GpuArray):
            raise RuntimeError("this OrtValue holds no tensor; ask is_tensor() and has_value()")
        return self._data

    def numpy(self) -> NDArray[Any]:
        """Returns an array that shares the tensor's memory, or a copy if that is on a GPU."""
        tensor = self._tensor()
        return tensor.numpy() if isinstance(tensor, GpuArray) else tensor.view()

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        source = data._tensor() if isinstance(data, OrtValue) else np.asarray(data, order="C")
        target = self._tensor()
        if (source.dtype, source.nbytes) != (target.dtype, target.nbytes):
            raise RuntimeError(
                f"got {source.dtype} {list(source.shape)}; pass {target.dtype} {self.shape()}"
            )
        if isinstance(target, GpuArray):
            target._assign(source)
        else:
            target[...] = np.asarray(source).reshape(target.shape)

    def data_ptr(self) -> int:
        tensor = self._tensor()
        return tensor.data_ptr() if isinstance(tensor, GpuArray) else tensor.ctypes.data

    def device_name(self) -> str:
        return "cuda" if isinstance(self._data, GpuArray) else "cpu"

    def shape(self) -> list[int]:
        return list(self._tensor().shape)

    def data_type(self) -> str:
        return type_string(self._tensor().dtype) if self.is_tensor() else self._declared

    def element_type(self) -> int:
        return onnx_number(self._tensor().dtype)

    def tensor_size_in_bytes(self) -> int:
        return self._tensor().nbytes

    def has_value(self) -> bool:
        return self._data is not None

    def is_tensor(self) -> bool:
        return isinstance(self._data, np.ndarray | GpuArray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._data, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor().__dlpack_device__()


def value_at(
    address: int, device_type: str, element_type: ElementType, shape: Sequence[int]
) -> OrtValue:
    """A view of memory that the caller keeps alive."""
    dtype, sizes = buffer_dtype(element_type), _checked_shape(shape)
    if math.prod(sizes) == 0:
        return OrtValue(np.empty(sizes, dtype))
    if not address:
        raise RuntimeError("buffer_ptr is null; give the address of the tensor's elements")
    if is_gpu(device_type):
        with _as_runtime_errors():
            return OrtValue(_core.view_at(address, sizes, dtype, (), address))
    memory = (ctypes.c_byte * (math.prod(sizes) * dtype.itemsize)).from_address(address)
    return OrtValue(np.frombuffer(memoryview(memory), dtype).reshape(sizes))
