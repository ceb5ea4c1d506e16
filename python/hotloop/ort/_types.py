"""Element types and declarations, as ONNX Runtime spells them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

import hotloop
from hotloop._arrays import numpy_dtype

# NumPy's name for each type that hotloop has, with its number and its name in ONNX.
_TYPES = {
    "float32": (1, "float"),
    "uint8": (2, "uint8"),
    "int8": (3, "int8"),
    "uint16": (4, "uint16"),
    "int16": (5, "int16"),
    "int32": (6, "int32"),
    "int64": (7, "int64"),
    "bool": (9, "bool"),
    "float16": (10, "float16"),
    "float64": (11, "double"),
    "uint32": (12, "uint32"),
    "uint64": (13, "uint64"),
    "bfloat16": (16, "bfloat16"),
    "float8_e4m3fn": (17, "float8e4m3fn"),
    "float8_e4m3fnuz": (18, "float8e4m3fnuz"),
    "float8_e5m2": (19, "float8e5m2"),
    "float8_e5m2fnuz": (20, "float8e5m2fnuz"),
    "uint4": (21, "uint4"),
    "int4": (22, "int4"),
    "float4_e2m1fn": (23, "float4e2m1"),
    "float8_e8m0fnu": (24, "float8e8m0"),
    "uint2": (25, "uint2"),
    "int2": (26, "int2"),
}
_NAMES = {number: name for name, (number, _) in _TYPES.items()}
_PACKED = ("uint4", "int4", "float4_e2m1fn", "uint2", "int2")

ElementType = int | DTypeLike


def onnx_number(dtype: np.dtype[Any]) -> int:
    if dtype.name not in _TYPES:
        raise RuntimeError(f"hotloop has no tensors of {dtype}; use a type of numbers or booleans")
    return _TYPES[dtype.name][0]


def type_string(dtype: np.dtype[Any], is_sequence: bool = False, is_optional: bool = False) -> str:
    text = "tensor(string)" if dtype.kind == "O" else f"tensor({_TYPES[dtype.name][1]})"
    text = f"seq({text})" if is_sequence else text
    return f"optional({text})" if is_optional else text


def buffer_dtype(element_type: ElementType) -> np.dtype[Any]:
    """The dtype of a buffer, from a NumPy type or a number of TensorProto.DataType."""
    number = element_type if isinstance(element_type, int) else onnx_number(np.dtype(element_type))
    if number not in _NAMES:
        raise RuntimeError(f"hotloop has no element type {number}; use a NumPy type of numbers")
    if _NAMES[number] in _PACKED:
        raise NotImplementedError(
            f"hotloop cannot use packed buffers of {_NAMES[number]}; pass an ml_dtypes array"
        )
    return numpy_dtype(_NAMES[number])


@dataclass(frozen=True)
class NodeArg:
    """An input or output as the model declares it. An unknown rank gives an empty `shape`."""

    name: str
    type: str
    _shape: tuple[int | str | None, ...]

    @property
    def shape(self) -> list[int | str | None]:
        return list(self._shape)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"


def node_arg(info: hotloop.TensorInfo, sizes: Mapping[str, int]) -> NodeArg:
    """`sizes` replaces the names of axes."""
    if info.keys:
        key = "string" if isinstance(info.keys[0], str) else "int64"
        return NodeArg(info.name, f"seq(map({key},tensor(float)))", ())
    axes = () if info.is_sequence else info.shape or ()
    shape = tuple(sizes.get(axis, axis) if isinstance(axis, str) else axis for axis in axes)
    return NodeArg(info.name, type_string(info.dtype, info.is_sequence, info.is_optional), shape)


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]
