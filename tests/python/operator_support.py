"""For the tests of operators: models of one node, and comparisons with ONNX Runtime."""

from dataclasses import dataclass, field

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

import hotloop


@dataclass
class Node:
    """`inputs` holds None for one that is left out. The first `fed` are the model's inputs, with
    sizes that are names if `dynamic`, and the others are its constants."""

    op_type: str
    inputs: list
    attributes: dict = field(default_factory=dict)
    opset: int = 19
    domain: str = ""
    outputs: int = 1
    fed: int = 1
    dynamic: bool = False
    ml_opset: int = 3

    def arrays(self):
        return {f"x{i}": np.asarray(x) for i, x in enumerate(self.inputs) if x is not None}

    def feed(self):
        return {name: x for name, x in self.arrays().items() if int(name[1:]) < self.fed}

    def model(self):
        names = ["" if x is None else f"x{i}" for i, x in enumerate(self.inputs)]
        results = [f"y{i}" for i in range(self.outputs)]
        feed = self.feed()
        graph = helper.make_graph(
            [helper.make_node(self.op_type, names, results, domain=self.domain, **self.attributes)],
            self.op_type,
            [
                helper.make_tensor_value_info(
                    name,
                    helper.np_dtype_to_tensor_dtype(x.dtype),
                    [f"{name}_{axis}" for axis in range(x.ndim)] if self.dynamic else x.shape,
                )
                for name, x in feed.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in results],
            [numpy_helper.from_array(x, n) for n, x in self.arrays().items() if n not in feed],
        )
        versions = {"": self.opset, "com.microsoft": 1, "ai.onnx.ml": self.ml_opset}
        imports = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
        return helper.make_model(graph, opset_imports=imports, ir_version=10).SerializeToString()

    def session(self, device):
        return hotloop.Session(self.model(), device=device, precision="fp32")

    def run(self, device):
        return list(self.session(device).run(self.feed()).values())

    def run_onnxruntime(self):
        return onnxruntime_session(self.model()).run(None, self.feed())


def onnxruntime_session(model, entries=None):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    for key, value in (entries or {}).items():
        options.add_session_config_entry(key, value)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def assert_close(actual, expected, tolerance=1e-5):
    expected = np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def relative_error(actual, expected):
    expected = np.asarray(expected, float)
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-30)


def runners(path, device, precision="fp32"):
    """Functions from a feed to the outputs by name: hotloop's, and ONNX Runtime's."""
    session = hotloop.Session(path, device=device, precision=precision)
    peer = onnxruntime_session(path)
    names = [output.name for output in peer.get_outputs()]
    return session.run, lambda feed: dict(zip(names, peer.run(None, feed), strict=True))


def assert_matches_onnxruntime(ours, theirs, feed, tolerance=1e-4, nudge=1e-6):
    """Each output is within `tolerance`. Where ONNX Runtime's own moves by more than that when the
    input is nudged, as a quantised model's does, it is within five times that movement."""
    rng = np.random.default_rng(0)
    nudged = {
        name: (x * (1 + nudge * normal(rng, *x.shape))).astype(x.dtype)
        if x.dtype.kind == "f"
        else x
        for name, x in feed.items()
    }
    actual, expected, moved = ours(feed), theirs(feed), theirs(nudged)
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape), name
        movement = relative_error(moved[name], wanted)
        limit = 5 * movement if movement > tolerance else tolerance
        assert relative_error(actual[name], wanted) <= limit, name
