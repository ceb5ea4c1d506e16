"""The operators of ai.onnx.ml against ONNX Runtime. tests/libraries has converters' real models."""

import pickle

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from operator_support import Node, assert_close, normal, onnxruntime_session

import hotloop
import hotloop.ort

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
# Features and thresholds are both drawn from these, so that they are often equal.
EDGES = np.float32([-np.inf, -2.5, -1, -1e-40, -0.0, 0, 1e-40, 1, np.nextafter(1, 2, dtype="f"), 7])
FEATURES = 5


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def ml(op_type, *inputs, outputs=1, version=3, **attributes):
    return Node(op_type, list(inputs), attributes, 19, "ai.onnx.ml", outputs, 1, True, version)


def assert_agrees(node, device, tolerance=1e-5):
    for actual, expected in zip(node.run(device), node.run_onnxruntime(), strict=True):
        assert actual.dtype == expected.dtype
        assert_close(actual, expected, tolerance)


def edge_rows(rng, count=40):
    return rng.choice([*EDGES, np.inf, np.nan], (count, FEATURES)).astype(np.float32)


def trees(rng, prefix, targets_of, count=5, depth=4, modes=MODES, lowest=-64, bushy=True):
    """The attributes of uneven trees. `targets_of(tree)` lists what one of its leaves votes for."""
    nodes, votes = [], []

    def grow(tree, first, level):
        row = [tree, len(nodes) - first, "LEAF", 0, 0.0, 0, 0, 0]
        nodes.append(row)
        if level == depth or (bushy and rng.random() < 0.2):
            weights = rng.integers(lowest, 64, 64) / 256  # They add up exactly.
            votes.extend((tree, row[1], i, weights[i]) for i in targets_of(tree))
        else:
            row[2:6] = rng.choice(modes), rng.integers(FEATURES), rng.choice(EDGES), rng.integers(2)
            row[6:] = grow(tree, first, level + 1 if bushy else depth), grow(tree, first, level + 1)
        return row[1]

    for tree in range(count):
        grow(tree, len(nodes), 0)
    names = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids"
    names = [f"nodes_{name}" for name in [*names.split(), "falsenodeids"]]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    return {name: np.array(column).tolist() for name, column in zip(names, columns, strict=True)}


def regressor(x, attributes, targets=1, **more):
    return ml("TreeEnsembleRegressor", x, n_targets=targets, **attributes | more)


@pytest.mark.parametrize("modes", [*([mode] for mode in MODES), MODES], ids="+".join)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_comparison_at_its_edges_and_with_missing_values(device, rng, modes, dtype):
    attributes = trees(rng, "target", lambda _: [0], modes=modes)
    assert_agrees(regressor(edge_rows(rng).astype(dtype), attributes), device, 0)


def test_doubles_are_compared_as_doubles(device, rng):
    attributes = trees(rng, "target", lambda _: [0])
    thresholds = np.array(attributes.pop("nodes_values")) + 1e-12
    x = edge_rows(rng) + rng.choice([0, 1e-12, 2e-12], (40, FEATURES))
    node = regressor(x, attributes, nodes_values_as_tensor=numpy_helper.from_array(thresholds))
    assert_agrees(node, device, 0)


@pytest.mark.simulated
@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("votes", ["by tree", "by leaf"])
def test_several_targets(device, rng, aggregate, votes):
    def targets_of(tree):
        return [tree % 3] if votes == "by tree" else rng.permutation(3)[:2]

    attributes = trees(rng, "target", targets_of, 9, 2, modes=MODES[:4])
    more = {"aggregate_function": aggregate, "base_values": [1.0, 2.0, 3.0, 0.0]}
    assert_agrees(regressor(edge_rows(rng), attributes, 4, **more), device)


@pytest.mark.parametrize(
    ("count", "depth", "bushy"), [(3, 0, True), (70, 3, True), (3, 15, False), (2, 150, False)]
)
def test_forests_of_any_size_and_depth(device, rng, count, depth, bushy):
    attributes = trees(rng, "target", lambda _: [0], count, depth, MODES[:1], bushy=bushy)
    if not bushy:  # Each row leaves the chain at a depth of its own.
        attributes["nodes_values"] = [node / 2 for node in attributes["nodes_nodeids"]]
        attributes["nodes_featureids"] = [0] * len(attributes["nodes_values"])
    node = regressor(rng.uniform(0, depth + 2, (200, FEATURES)).astype(np.float32), attributes)
    assert_agrees(node, device, 0)


def test_many_rows_take_the_blocks_of_trees_in_turn(device, rng):
    attributes = trees(rng, "target", lambda _: [0, 1], 300, 1, MODES[:1])
    assert_agrees(regressor(edge_rows(rng, 60000), attributes, 2), device, 0)


@pytest.mark.parametrize("rows", [0, 1])
def test_few_rows(device, rng, rows):
    attributes = trees(rng, "class", lambda _: range(3))
    x = edge_rows(rng, rows)
    node = ml("TreeEnsembleClassifier", x, outputs=2, classlabels_int64s=[4, 5, 6], **attributes)
    labels, scores = node.run(device)
    assert (labels.shape, scores.shape) == ((rows,), (rows, 3))


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("base", [None, [0.125]])
@pytest.mark.parametrize("lowest", [0, -64], ids=["probabilities", "margins"])
def test_two_classes_from_one_score(device, rng, transform, base, lowest):
    attributes = trees(rng, "class", lambda _: [0], lowest=lowest)
    more = {"classlabels_int64s": [7, -9], "post_transform": transform, "base_values": base}
    node = ml("TreeEnsembleClassifier", edge_rows(rng), outputs=2, **attributes, **more)
    assert set(node.run(device)[0]) == {7, -9}
    assert_agrees(node, device)


@pytest.mark.parametrize("transform", [*TRANSFORMS, "PROBIT"])
def test_many_classes(device, rng, transform):
    attributes = trees(rng, "class", lambda _: range(4), 3, lowest=0)
    more = {"classlabels_int64s": [2**60 + 1, 5, 3, 1], "post_transform": transform}
    node = ml("TreeEnsembleClassifier", edge_rows(rng), outputs=2, **attributes, **more)
    assert_agrees(node, device, 1e-3 if transform == "PROBIT" else 1e-5)


def test_two_classes_that_both_have_votes_give_the_higher(device, rng):
    attributes = trees(rng, "class", lambda _: range(2), lowest=0)
    x = edge_rows(rng)
    node = ml("TreeEnsembleClassifier", x, outputs=2, classlabels_int64s=[7, 9], **attributes)
    labels, scores = node.run(device)
    assert_close(scores, node.run_onnxruntime()[1])
    assert labels.tolist() == np.array([7, 9])[scores.argmax(1)].tolist()


@pytest.mark.parametrize("missing_is_true", [0, 1])
def test_sets_of_categories(device, missing_is_true):
    x = np.float32([*np.arange(-1, 12, 0.5), np.nan])[:, None]
    members = [9, 1, 2, 3, 2, 7, np.nan, 0, 4, np.nan]
    node = ml(
        "TreeEnsemble",
        x,
        version=5,
        n_targets=1,
        tree_roots=[0],
        nodes_modes=numpy_helper.from_array(np.uint8([6, 6])),
        nodes_splits=numpy_helper.from_array(np.float32([0, 0])),
        membership_values=numpy_helper.from_array(np.float32(members)),
        nodes_featureids=[0, 0],
        nodes_missing_value_tracks_true=[0, missing_is_true],
        nodes_truenodeids=[0, 1],
        nodes_trueleafs=[1, 1],
        nodes_falsenodeids=[1, 2],
        nodes_falseleafs=[0, 1],
        leaf_targetids=[0, 0, 0],
        leaf_weights=numpy_helper.from_array(np.float32([10, 20, 30])),
    )
    second = np.isin(x, [0, 4]) | (np.isnan(x) & bool(missing_is_true))
    expected = np.where(np.isin(x, [1, 2, 3, 7, 9]), 10, np.where(second, 20, 30))
    assert_close(node.run(device)[0], expected, 0)


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("nodes_truenodeids", 0, "leads back to itself"),
        ("nodes_falsenodeids", 999, "tree 0 has no node 999"),
        ("nodes_nodeids", 1, "has node 1 twice"),
        ("nodes_featureids", FEATURES, "read feature 5, but a row has 5"),
        ("nodes_featureids", -1, "read feature -1"),
        ("nodes_modes", "BRANCH", '"BRANCH" is not a mode'),
        ("target_ids", 1, "no target 1"),
        ("target_nodeids", None, '"target_nodeids" has'),
    ],
)
def test_a_malformed_tree(rng, name, value, words):
    attributes = trees(rng, "target", lambda _: [0], bushy=False)
    attributes[name][:1] = [] if value is None else [value]
    with pytest.raises(hotloop.Error, match=words):
        regressor(edge_rows(rng), attributes).run("cpu")


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("targets", [1, 3])
def test_linear_models(device, rng, transform, targets):
    x = normal(rng, 20, 7) * 3
    shared = {
        "coefficients": normal(rng, targets * 7).tolist(),
        "intercepts": normal(rng, targets).tolist(),
        "post_transform": transform,
    }
    assert_agrees(ml("LinearRegressor", x, targets=targets, **shared), device)
    labels = [5, 3, 8][: max(targets, 2)]
    assert_agrees(ml("LinearClassifier", x, outputs=2, classlabels_ints=labels, **shared), device)


def support_vectors(rng, kernel, count, rivals):
    return {
        "kernel_type": kernel,
        "kernel_params": [0.2, 0.5, 3.0],
        "support_vectors": normal(rng, count * 6).tolist(),
        "coefficients": normal(rng, count * rivals).tolist(),
        "rho": normal(rng, rivals * (rivals + 1) // 2).tolist(),
    }


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("one_class", [0, 1])
def test_support_vector_regression(device, rng, kernel, one_class):
    attributes = support_vectors(rng, kernel, 11, 1) | {"n_supports": 11, "one_class": one_class}
    assert_agrees(ml("SVMRegressor", normal(rng, 20, 6), **attributes), device, 1e-4)


@pytest.mark.parametrize("counts", [[4, 7], [3, 9, 1], [2, 5, 3, 4, 6]], ids=str)
@pytest.mark.parametrize("probabilities", [False, True])
def test_support_vector_classification(device, rng, counts, probabilities):
    attributes = support_vectors(rng, "RBF", sum(counts), len(counts) - 1)
    if probabilities:
        pairs = len(attributes["rho"])
        attributes |= {"prob_a": [-3.0] * pairs, "prob_b": normal(rng, pairs).tolist()}
    labels = list(range(10, 10 + len(counts)))
    more = {"vectors_per_class": counts, "classlabels_ints": labels}
    assert_agrees(ml("SVMClassifier", normal(rng, 30, 6), outputs=2, **attributes, **more), device)


TABLE = np.float32([[1, -2, np.nan], [0, 0, 0], [3.5, 2, -0.0], [-1, -7, -3]])
WHOLE = np.int64([[1, 2**60, -4], [7, 2**60 + 1, 1]])
KEYS = {"keys_floats": [2.0, np.nan, 0.0, -7.0, 3.5], "values_int64s": [1, 2, 3, 4, 5]}
PREPROCESSORS = [
    ml("ArrayFeatureExtractor", TABLE, np.int64([2, 0])),
    ml("ArrayFeatureExtractor", WHOLE[0], np.int64([[2], [1]])),
    ml("Binarizer", TABLE[1:], threshold=1.0),
    ml("FeatureVectorizer", TABLE, TABLE, inputdimensions=[2, 5]),
    ml("Imputer", TABLE, imputed_value_floats=[4.0, 5.0, 6.0], replaced_value_float=np.nan),
    ml("Imputer", TABLE, imputed_value_floats=[4.0], replaced_value_float=0.0),
    ml("Imputer", WHOLE, imputed_value_int64s=[9], replaced_value_int64=2**60),
    ml("LabelEncoder", TABLE, **KEYS),
    ml("LabelEncoder", TABLE, version=4, default_int64=8, **KEYS),
    ml("LabelEncoder", WHOLE, keys_int64s=[2**60, 1, -4], values_floats=[0.5, 1.5, 2.5]),
    *(ml("Normalizer", TABLE[1:], norm=norm) for norm in ("MAX", "L1", "L2")),
    ml("OneHotEncoder", TABLE, cats_int64s=[3, 0, -7]),
    ml("OneHotEncoder", WHOLE, cats_int64s=[2**60, 1, -4, 7, 2**60 + 1], zeros=0),
    ml("Scaler", TABLE, offset=[1.0, 2.0, 3.0], scale=[0.5, 2.0, -1.0]),
    ml("Scaler", WHOLE, offset=[1.0], scale=[0.5]),
]


@pytest.mark.parametrize("node", PREPROCESSORS, ids=lambda node: node.op_type)
def test_preprocessors(device, node):
    assert_agrees(node, device)


def test_an_unknown_category_fails_if_the_model_says_so(device):
    with pytest.raises(hotloop.InputError):
        ml("OneHotEncoder", WHOLE, cats_int64s=[1, 7], zeros=0).run(device)


def parse(graph, **weights):
    header = '<ir_version: 10, opset_import: ["": 19, "ai.onnx.ml": 3]>'
    model = onnx.parser.parse_model(f"{header} g {graph}")
    for name, weight in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(weight), name))
    return model


def labelled(labels):
    """A classifier as skl2onnx writes it."""
    kind = "string" if isinstance(labels[0], str) else "int64"
    model = parse(
        f"""(float[N,2] x) => ({kind}[N] label, seq(map({kind}, float)) chances) {{
        best, scores = ai.onnx.ml.LinearClassifier<
            coefficients = [1.0, 0.0, 0.0, 1.0, -1.0, -1.0], intercepts = [0.0, 0.0, 0.0],
            post_transform = "SOFTMAX">(x)
        label = Identity(best)
        chances = ai.onnx.ml.ZipMap(scores)
    }}"""
    )
    classifier, _, zip_map = model.graph.node
    names = ("strings", "strings") if kind == "string" else ("ints", "int64s")
    for node, name in zip((classifier, zip_map), names, strict=True):
        node.attribute.append(helper.make_attribute(f"classlabels_{name}", labels))
    return model.SerializeToString()


POINTS = np.float32([[2, 0], [-1, -1], [0, 3], [5, 1]])
ANIMALS = ["cat", "", "żubr"]


@pytest.mark.simulated
@pytest.mark.parametrize("labels", [ANIMALS, [30, -1, 2**40]], ids=["strings", "integers"])
def test_labels_and_maps_come_out_as_in_onnxruntime(device, labels):
    model, feed = labelled(labels), {"x": POINTS}
    label, chances = onnxruntime_session(model).run(None, feed)
    session = hotloop.Session(model, device=device)
    for results in [
        session.run(feed),
        *session.run_many([feed, feed]),
        session.submit(feed).result(),
        pickle.loads(pickle.dumps(session)).run(feed),
    ]:
        assert (results["label"].dtype, results["label"].tolist()) == (label.dtype, label.tolist())
        assert results["chances"] == [pytest.approx(row, abs=1e-6) for row in chances]
    assert session.outputs[0].dtype == label.dtype
    assert session.outputs[1].keys == tuple(labels)


@pytest.mark.simulated
def test_strings_and_maps_land_on_the_host(gpu):
    results = hotloop.Session(labelled(ANIMALS), device=gpu).run({"x": POINTS}, output_device=gpu)
    assert results["label"].tolist() == ["cat", "żubr", "", "cat"]
    assert list(results["chances"][0]) == ANIMALS


@pytest.mark.parametrize("labels", [ANIMALS, [1, 2, 3]], ids=["strings", "integers"])
def test_the_drop_in_declares_labels_and_maps_as_onnxruntime_does(labels):
    model = labelled(labels)
    ours, theirs = hotloop.ort.InferenceSession(model), onnxruntime_session(model)
    declared = [[(end.type, end.shape) for end in each.get_outputs()] for each in (ours, theirs)]
    assert declared[0] == declared[1]
    assert ours.run(None, {"x": POINTS})[0].tolist() == theirs.run(None, {"x": POINTS})[0].tolist()


def test_a_chain_keeps_its_last_models_labels():
    negate = parse("(float[N,2] y) => (float[N,2] x) { x = Neg(y) }").SerializeToString()
    results = hotloop.chain(negate, labelled(ANIMALS), device="cpu").run({"y": -POINTS})
    assert results["label"].tolist() == ["cat", "żubr", "", "cat"]
    count = parse("(int64[N] label) => (int64[N] y) { y = Neg(label) }").SerializeToString()
    with pytest.raises(hotloop.InputError, match='"label" is string'):
        hotloop.chain(labelled(ANIMALS), count, device="cpu")


def test_labels_from_tables_and_encoders(device):
    model = parse(
        """(int64[N] x) => (string[N] picked, string[N] named, int64[N] legs, bool[N] same) {
        row = ai.onnx.ml.ArrayFeatureExtractor(classes, x)
        picked = Reshape(row, flat)
        named = ai.onnx.ml.LabelEncoder<keys_int64s = [2, 0], values_strings = ["hen", "cat"]>(x)
        legs = ai.onnx.ml.CategoryMapper<
            cats_strings = ["hen", "cat"], cats_int64s = [2, 4]>(picked)
        same = Equal(picked, named)
    }""",
        classes=np.array(["cat", "hen", "eel"], object),
        flat=[-1],
    ).SerializeToString()
    feed = {"x": np.int64([2, 1, 0, 0])}
    actual = hotloop.Session(model, device=device).run(feed).values()
    expected = onnxruntime_session(model).run(None, feed)
    assert [x.tolist() for x in actual] == [x.tolist() for x in expected]


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        ("(int64[N] x) => (float[N] y) { s = Gather(texts, x) y = Cast<to = 1>(s) }", "Cast on"),
        ("(int64[N] x) => (string[N] y) { y = Cast<to = 8>(x) }", '"y": tensors of strings'),
        (
            """(bool x) => (float[2] y) { y = If(x) <
                then_branch = a () => (float[2] p) { p = Cast<to = 1>(texts) },
                else_branch = b () => (float[2] q) { q = Cast<to = 1>(texts) }> }""",
            "If on strings",
        ),
        (
            """(string[N] x) => (float[N,1] y) {
                y = ai.onnx.ml.OneHotEncoder<cats_strings = ["a"]>(x) }""",
            '"x": tensors of strings',
        ),
    ],
)
def test_work_on_text_is_refused_at_load(graph, words):
    model = parse(graph, texts=np.array(["1.5", "2.5"], object)).SerializeToString()
    with pytest.raises(hotloop.UnsupportedError, match=f"(?s){words}.*plug-in"):
        hotloop.Session(model, device="cpu")
