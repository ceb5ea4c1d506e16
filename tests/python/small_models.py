"""Models of a few nodes, for tests of what surrounds the engine."""

import onnx

HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.example" : 1, "ai.onnx.ml" : 3]>'

AFFINE = """
    affine (float[batch, 3] x, float[3] scale) => (float[batch, 3] y, float[batch] total) {
        y = Mul (x, scale)
        axes = Constant <value_ints = [1]> ()
        total = ReduceSum <keepdims = 0> (y, axes)
    }
"""

WEIGHTED = """
    weighted (float[batch, 3] x, float[3] scale) => (float[batch, 3] y, float[batch] total)
    <float[3] scale = {1, 10, 100}, int64[1] axes = {1}> {
        y = Mul (x, scale)
        total = ReduceSum <keepdims = 0> (y, axes)
    }
"""

CONTAINERS = """
    containers (seq(float[n]) items, optional(float[2]) maybe)
        => (seq(float[n]) same, optional(float[2]) still) {
        same = Identity (items)
        still = Identity (maybe)
    }
"""

UNKNOWN_OPERATORS = """
    unknown (float[1] x) => (float[1] z) {
        y = com.example.Frobnicate (x)
        z = com.example.Twiddle (y)
    }
"""


def parse(text):
    return onnx.parser.parse_model(HEADER + text).SerializeToString()


def single_node(operator, dtype, shape=None, **attributes):
    """y = operator(x). The rank is left open unless `shape` is given."""
    kind = onnx.helper.np_dtype_to_tensor_dtype(dtype)
    x = onnx.helper.make_tensor_value_info("x", kind, shape)
    y = onnx.helper.make_tensor_value_info("y", kind, None)
    node = onnx.helper.make_node(operator, ["x"], ["y"], **attributes)
    graph = onnx.helper.make_graph([node], "single", [x], [y])
    opsets = [onnx.helper.make_opsetid("", 25)]
    return onnx.helper.make_model(graph, opset_imports=opsets).SerializeToString()
