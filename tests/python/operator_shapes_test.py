"""An input of the wrong shape is refused, even where it would broadcast."""

import numpy as np
import pytest
from operator_support import Node

import hotloop

MICROSOFT = "com.microsoft"


def floats(*shapes):
    return [np.ones(shape, np.float32) for shape in shapes]


IDS = np.zeros((2, 3), np.int32)

# Every input after the first has no axis that may be 1, but those in LENIENT.
NODES = [
    Node("BiasGelu", floats((2, 4), 4), domain=MICROSOFT),
    Node("FastGelu", floats((2, 4), 4), domain=MICROSOFT),
    Node("BiasSplitGelu", floats((2, 3, 4), 4), domain=MICROSOFT),
    Node("BiasAdd", floats((2, 3, 4), 4, (2, 3, 4)), domain=MICROSOFT),
    Node("NhwcConv", floats((2, 3, 2), (4, 1, 2), 4), domain=MICROSOFT),
    Node(
        "SkipGroupNorm",
        floats((2, 3, 3, 4), 4, 4, (2, 3, 3, 4), 4),
        {"groups": 2, "activation": 0},
        domain=MICROSOFT,
    ),
    Node("FusedConv", floats((2, 2, 3), (4, 2, 1), 4, (2, 4, 3)), domain=MICROSOFT),
    Node("SkipLayerNormalization", floats((2, 3, 4), (3, 4), 4, 4, 4), domain=MICROSOFT),
    Node("SkipSimplifiedLayerNormalization", floats((3, 4), (3, 4), 4, 4), domain=MICROSOFT),
    Node(
        "EmbedLayerNormalization",
        [IDS, IDS, *floats((5, 4), (3, 4), (2, 4), 4, 4), IDS, IDS],
        domain=MICROSOFT,
    ),
    Node("BatchNormalization", floats((2, 4, 3), 4, 4, 4, 4)),
    Node("InstanceNormalization", floats((2, 4, 3), 4, 4)),
    Node("GroupNormalization", floats((2, 4, 3), 4, 4), {"num_groups": 2}, opset=21),
    Node("ConvTranspose", floats((2, 2, 3), (2, 4, 1), 4)),
    Node("ReverseSequence", [*floats((3, 2)), [1, 1]]),
    Node("RoiAlign", [*floats((1, 1, 4, 4), (2, 4)), [0, 0]]),
]

# Pairs of an input and an axis: tables may be short, and one row of positions serves a batch.
LENIENT = {"EmbedLayerNormalization": {(2, 0), (4, 0), (8, 0), (3, 0)}}


@pytest.mark.parametrize("node", NODES, ids=lambda node: node.op_type)
def test_an_axis_cut_down_to_one_is_refused(node):
    assert node.run("cpu")[0].size > 0
    right = [np.asarray(x) for x in node.inputs]
    for index, x in list(enumerate(right))[1:]:
        for axis in range(x.ndim):
            if x.shape[axis] == 1 or (index, axis) in LENIENT.get(node.op_type, ()):
                continue
            inputs = [*right[:index], x.take([0], axis), *right[index + 1 :]]
            with pytest.raises(hotloop.ModelError, match=node.op_type):
                Node(node.op_type, inputs, node.attributes, node.opset, node.domain).run("cpu")


@pytest.mark.parametrize(
    "node",
    [
        Node("BiasGelu", floats((1, 4), (2, 4)), domain=MICROSOFT),
        Node("SkipLayerNormalization", floats((1, 3, 4), (2, 3, 4), 4), domain=MICROSOFT),
        Node("FusedMatMul", floats((2, 2), (2, 2)), {"transBatchA": 1}, domain=MICROSOFT),
        Node("LayerNormalization", floats((1, 4), (2, 4))),
        Node("STFT", [*floats((1, 8, 1)), 2, *floats(1), 4]),
    ],
    ids=lambda node: node.op_type,
)
def test_other_misfits_are_refused(node):
    with pytest.raises(hotloop.ModelError, match=node.op_type):
        node.run("cpu")
