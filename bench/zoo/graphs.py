"""Writes ONNX node by node, for what PyTorch's exporter does not produce."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench.cases import Array, Feed


def model_of(graph: onnx.GraphProto) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


class Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def __call__(
        self, op: str, *inputs: str | Array, outputs: list[str] | None = None, **attributes: Any
    ) -> str:
        """Adds a node, and returns its first output's name. `op` may start with "domain:"."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        outputs = outputs or [f"value{len(self.nodes)}"]
        domain, _, op = op.rpartition(":")
        title = f"{op}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, outputs, title, domain=domain, **attributes))
        return outputs[0]

    def constant(self, value: Array) -> str:
        name = f"weight{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def save(
        self, path: Path, feed: Feed, outputs: dict[str, int], free: dict[str, dict[int, str]]
    ) -> None:
        """The inputs are like `feed` but for their `free` axes. `outputs` has element types."""
        inputs = [
            helper.make_tensor_value_info(
                name,
                helper.np_dtype_to_tensor_dtype(x.dtype),
                [free.get(name, {}).get(axis, size) for axis, size in enumerate(x.shape)],
            )
            for name, x in feed.items()
        ]
        ends = [helper.make_tensor_value_info(name, dtype, None) for name, dtype in outputs.items()]
        model = model_of(helper.make_graph(self.nodes, path.stem, inputs, ends, self.weights))
        onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")
