"""The zoo's detectors against ONNX Runtime, finding nothing and finding very much.

They are slow, so they run only with HOTLOOP_TEST_EXPORTS=1. They need torch and torchvision.
"""

import os

import numpy as np
import onnx
import pytest
from operator_support import onnxruntime_session
from text_models import compiles

import hotloop

if not os.environ.get("HOTLOOP_TEST_EXPORTS"):
    pytest.skip("HOTLOOP_TEST_EXPORTS is not set", allow_module_level=True)

import torch

from bench.cases import ZOO
from bench.zoo import detectors

DETECTORS = {case.name: case for case in ZOO if case.kind == "detector"}


def with_threshold_as_input(path):
    """Returns the model, and the score that a detection had to pass."""
    model = onnx.load(path)
    constants = {
        node.output[0]: onnx.numpy_helper.to_array(node.attribute[0].t)
        for node in model.graph.node
        if node.op_type == "Constant"
    }
    for node in model.graph.node:
        if node.op_type == "Greater" and 0 < constants.get(node.input[1], 0) < 1:
            usual, node.input[1] = constants[node.input[1]], "threshold"
    threshold = onnx.helper.make_tensor_value_info("threshold", onnx.TensorProto.FLOAT, [])
    model.graph.input.append(threshold)
    return model.SerializeToString(), usual


@pytest.fixture(scope="module", params=DETECTORS)
def detector(request, tmp_path_factory):
    """A model, and its feeds and answers for no detections, very many, and the usual ones."""
    case, path = DETECTORS[request.param], tmp_path_factory.mktemp("detector") / "model.onnx"
    torch.manual_seed(0)
    image = getattr(detectors, case.recipe.split(".")[1])(path, *case.arguments)
    model, usual = with_threshold_as_input(path)
    feeds = [image | {"threshold": np.array(bar, np.float32)} for bar in (2, usual / 5, usual)]
    peer = onnxruntime_session(model)
    return model, feeds, [peer.run(None, feed)[0] for feed in feeds]


def test_any_count_is_right_and_compiles_nothing_after_the_extremes(detector, device):
    model, feeds, answers = detector
    assert answers[0].size == 0 < answers[1].size
    session = hotloop.Session(model, device=device, precision="fp32", gpu_memory_limit=2 << 30)
    counts = []
    for feed, answer in zip(feeds, answers, strict=True):
        (result,) = session.run(feed).values()
        np.testing.assert_allclose(result, answer, rtol=1e-3, strict=True)
        counts.append(compiles(session))
    assert counts[2] == counts[1]
