"""IOBinding: inputs and outputs that stay attached to a session from call to call."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hotloop import GpuArray, _core
from hotloop.ort._types import ElementType
from hotloop.ort._values import OrtValue, is_gpu, value_at

if TYPE_CHECKING:
    from hotloop.ort._session import InferenceSession


class IOBinding:
    """Inputs are read at each call, and outputs written after it, so one buffer may be both."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue] = {}
        self._preallocated: set[str] = set()
        self._on_gpu: dict[str, bool] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self.bind_ortvalue_input(name, value_at(buffer_ptr, device_type, element_type, shape))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        if name not in self._session._declared_inputs:
            names = list(self._session._declared_inputs)
            raise RuntimeError(f'the model has no input "{name}"; it takes {names}')
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, each call gives the output new memory of the right size."""
        if buffer_ptr is None:
            self._on_gpu[name] = is_gpu(device_type)
            self._outputs[name] = OrtValue(None)
            self._preallocated.discard(name)
        elif element_type is None or shape is None:
            raise ValueError(f'output "{name}" has a buffer_ptr; give its element_type and shape')
        else:
            self.bind_ortvalue_output(name, value_at(buffer_ptr, device_type, element_type, shape))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue
        self._preallocated.add(name)
        self._on_gpu[name] = ortvalue.device_name() != "cpu"

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        return list(self._outputs.values())

    def copy_outputs_to_cpu(self) -> list[Any]:
        """No later call changes the results."""
        return [
            np.array(value._data)
            if name in self._preallocated or (self._on_gpu[name] and value.is_tensor())
            else value._data
            for name, value in self._outputs.items()
        ]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._preallocated.clear()
        self._on_gpu.clear()

    def synchronize_inputs(self) -> None:
        """Waits for all streams. Without it, a call waits for the default one, or the session's."""
        if self._session._gpu is not None:
            _core.wait_for_all(self._session._gpu)

    def synchronize_outputs(self) -> None:
        """A call returns only once its outputs are complete."""

    def _buffers(self) -> dict[str, Any]:
        return {name: self._outputs[name]._tensor() for name in sorted(self._preallocated)}

    def _store(self, results: Mapping[str, OrtValue]) -> None:
        """Writes nothing unless every result fits."""
        for name in self._preallocated:
            made, bound = results[name]._tensor(), self._outputs[name]._tensor()
            if (made.dtype, made.shape) != (bound.dtype, bound.shape):
                raise RuntimeError(
                    f'output "{name}" is {made.dtype} {list(made.shape)}, but is bound to '
                    f"{bound.dtype} {list(bound.shape)}; bind such a buffer, or only the name"
                )
        for name, value in self._outputs.items():
            if name in self._preallocated:
                if value.data_ptr() != results[name].data_ptr():  # Or it was updated in place.
                    value.update_inplace(results[name])
            else:
                data = results[name]._data
                stays = self._on_gpu[name] or not isinstance(data, GpuArray)
                value._data = data if stays else results[name].numpy()
                value._declared = results[name]._declared
