"""Models of tables, in the form that onnxmltools gives those of XGBoost and LightGBM."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from bench.cases import Feed

FEATURES = 32


def forest(path: Path, trees: int, depth: int, rows: int) -> Feed:
    """A boosted classifier of full trees, and rows that lack a tenth of their values."""
    random = np.random.default_rng(0)
    size = 2 ** (depth + 1) - 1
    tree, node = np.divmod(np.arange(trees * size), size)
    is_leaf = node >= size // 2
    # These add up exactly in any order, so every engine must give the same labels.
    weights = random.integers(-128, 129, is_leaf.sum()) / 1024
    classifier = helper.make_node(
        "TreeEnsembleClassifier",
        ["x"],
        ["label", "probabilities"],
        domain="ai.onnx.ml",
        nodes_treeids=tree.tolist(),
        nodes_nodeids=node.tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LT").tolist(),
        nodes_featureids=random.integers(0, FEATURES, node.size).tolist(),
        nodes_values=random.normal(0, 0.5, node.size).tolist(),
        nodes_missing_value_tracks_true=random.integers(0, 2, node.size).tolist(),
        nodes_truenodeids=np.where(is_leaf, 0, 2 * node + 1).tolist(),
        nodes_falsenodeids=np.where(is_leaf, 0, 2 * node + 2).tolist(),
        class_treeids=tree[is_leaf].tolist(),
        class_nodeids=node[is_leaf].tolist(),
        class_ids=[0] * weights.size,
        class_weights=weights.tolist(),
        classlabels_int64s=[0, 1],
        post_transform="LOGISTIC",
    )
    graph = helper.make_graph(
        [classifier],
        "forest",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", FEATURES])],
        [
            helper.make_tensor_value_info("label", TensorProto.INT64, ["rows"]),
            helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["rows", 2]),
        ],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 3)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    x = random.standard_normal((rows, FEATURES), np.float32)
    x[random.random(x.shape) < 0.1] = np.nan
    return {"x": x}
