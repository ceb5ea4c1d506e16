"""ONNX Runtime with hotloop's plug-in, against ONNX Runtime alone.

The plug-in offers the CPU only where there is no GPU, so one of `cpu` and `cuda` always skips.
HOTLOOP_REQUIRE_PLUGIN=1 makes a build without the plug-in a failure.
"""

import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from operator_support import assert_matches_onnxruntime, onnxruntime_session
from packaging.version import Version
from public_models_test import VARIANTS, folder, make_feed  # noqa: F401 (folder is a fixture)
from small_models import AFFINE, WEIGHTED

import hotloop
from hotloop import plugin

simulated = pytest.mark.simulated
NAME = plugin.get_ep_name()
X, SCALE = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([1, 10, 100])


def parse(text):
    header = '<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 2, "local" : 1]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


@pytest.fixture(scope="session")
def offers():
    try:
        ort.register_execution_provider_library("hotloop", plugin.get_library_path())
    except hotloop.Error as error:
        (pytest.fail if os.environ.get("HOTLOOP_REQUIRE_PLUGIN") else pytest.skip)(str(error))
    return {x.ep_metadata["device"]: x for x in ort.get_ep_devices() if x.ep_name == NAME}


def session_on(offer, model, options=None, **settings):
    options = options or ort.SessionOptions()
    options.log_severity_level = 3
    options.add_provider_for_devices([offer], {"precision": "fp32"} | settings)
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    source = parse(model) if isinstance(model, str) else model
    return ort.InferenceSession(source, options, enable_fallback=False)


@pytest.fixture
def offer(offers, device):
    if device == "cpu" and "cpu" not in offers:
        pytest.skip("the plug-in offers the GPU")
    return offers["cpu" if device == "cpu" else "cuda:0"]


def division(session):
    """The operators of each of hotloop's parts, and those that are left to ONNX Runtime."""
    parts, left = [], []
    for part in session.get_provider_graph_assignment_info():
        operators = sorted(node.op_type for node in part.get_nodes())
        (parts.append if part.ep_name == NAME else left.extend)(operators)
    return sorted(parts), sorted(left)


def check(offer, model, feed, **settings):
    session = session_on(offer, model, **settings)
    expected = onnxruntime_session(parse(model)).run(None, feed)
    for _ in range(2):
        for actual, wanted in zip(session.run(None, feed), expected, strict=True):
            assert_array_equal(actual, wanted, strict=True)
    return division(session)


@simulated
def test_offers_each_gpu_or_else_the_cpu(offers, device):
    *gpus, cpu = hotloop.available_devices()
    assert list(offers) == (gpus or [cpu])
    assert gpus or "no GPU can be used" in offers[cpu].ep_metadata["device_reason"]


@pytest.mark.parametrize("name", VARIANTS)
def test_published_models_run_whole_and_match(offer, folder, name):  # noqa: F811
    path = folder / f"{name}.onnx"
    session, peer = session_on(offer, path), onnxruntime_session(path)
    parts, left = division(session)
    assert (len(parts), left) == (1, []) or Version(ort.__version__) < PASSES_CAPTURES
    names = [output.name for output in peer.get_outputs()]
    ours, theirs = (
        lambda feed, each=each: dict(zip(names, each.run(None, feed), strict=True))
        for each in (session, peer)
    )
    rng = np.random.default_rng(0)
    for variant in [{}, *VARIANTS[name][:1]]:
        assert_matches_onnxruntime(ours, theirs, make_feed(folder, name, rng, variant))


@simulated
def test_a_string_operator_in_front_is_left_to_onnx_runtime(offer):
    model = """words (string[n] text) => (float[n] y) <float[3, 2] table = {1, 2, 3, 4, 5, 6}> {
        lower = StringNormalizer <case_change_action = "LOWER", locale = "C"> (text)
        ids = ai.onnx.ml.LabelEncoder
            <keys_strings = ["cat", "dog"], values_int64s = [1, 2], default_int64 = 0> (lower)
        rows = Gather (table, ids)
        y = ReduceMax <keepdims = 0> (rows, last)
        last = Constant <value_ints = [1]> ()
    }"""
    assert check(offer, model, {"text": np.array(["Dog", "emu", "CAT"], object)}) == (
        [["Gather", "ReduceMax"]],
        ["LabelEncoder", "StringNormalizer"],
    )


@simulated
def test_parts_are_as_large_as_the_nodes_between_them_allow(offer):
    model = """detour (float[n, 3] x) => (float[n, 3] y, float[n, 3] early) {
        early = Neg (x)
        text = Cast <to = 8> (early)
        back = Cast <to = 1> (text)
        beside = Abs (early)
        sum = Add (back, beside)
        y = Mul (sum, x)
    }"""
    expected = [["Abs", "Neg"], ["Add", "Mul"]], ["Cast", "Cast"]
    assert check(offer, model, {"x": X - 2}) == expected
    assert check(offer, model, {"x": X[:0]}) == expected


PASSES_CAPTURES = Version("1.27")
LOOP = """loop (float[n, 3] x, int64 turns) => (float[n, 3] y) <float[3] step = {1, 2, 3}> {
    start = Neg (x)
    y = Loop (turns, , start) <body = body (int64 i, bool go, float[n, 3] before)
                                    => (bool again, float[n, 3] after) {
        again = Identity (go)
        moved = Add (before, step)
        %s
    }>
}"""
TURNS = {"x": X, "turns": np.array(3)}


@simulated
def test_a_loop_is_claimed_whole(offer):
    assert check(offer, LOOP % "after = Sub (moved, x)", TURNS) == ([["Loop", "Neg"]], [])


@simulated
def test_a_loop_takes_what_only_its_body_reads(offer):
    model = LOOP.replace("turns)", "turns, float[3] extra)", 1) % "after = Sub (moved, extra)"
    parts, _ = check(offer, model, TURNS | {"extra": SCALE})
    assert parts == [["Loop", "Neg"] if Version(ort.__version__) >= PASSES_CAPTURES else ["Neg"]]


@simulated
def test_a_body_that_hotloop_cannot_run_has_parts_of_its_own(offer):
    lines = "text = Cast <to = 8> (moved)  back = Cast <to = 1> (text)  after = Sub (back, x)"
    parts, left = check(offer, LOOP % lines, TURNS)
    if Version(ort.__version__) < Version("1.25"):
        assert parts == [["Neg"]]
    else:
        assert left == ["Cast", "Cast", "Loop"]
        assert {"Add", "Sub", "Neg"} <= {operator for part in parts for operator in part}


@simulated
@pytest.mark.parametrize(
    ("outputs", "expected"),
    [
        ("", ([["ConcatFromSequence", "Neg", "SplitToSequence"]], [])),
        (", seq(float[1, 3]) rows", ([["Neg"]], ["ConcatFromSequence", "SplitToSequence"])),
    ],
)
def test_a_sequence_may_be_inside_a_part_but_not_at_its_border(offer, outputs, expected):
    model = f"""split (float[n, 3] x) => (float[1, m] y {outputs}) {{
        minus = Neg (x)
        rows = SplitToSequence (minus)
        y = ConcatFromSequence <axis = 1> (rows)
    }}"""
    session = session_on(offer, model)
    assert_array_equal(session.run(["y"], {"x": X}), [-X.reshape(1, 6)])
    assert division(session) == expected


@simulated
def test_weights_of_four_bits_are_unpacked(offer):
    model = onnx.load_from_string(
        parse("g (float s) => (float[5] y) { y = DequantizeLinear (w, s) }")
    )
    weights = onnx.helper.make_tensor("w", onnx.TensorProto.INT4, [5], [-8, -1, 0, 3, 7])
    model.graph.initializer.append(weights)
    session = session_on(offer, model.SerializeToString())
    assert_array_equal(session.run(None, {"s": np.array(2, "f")}), [[-16, -2, 0, 6, 14]])
    assert division(session) == ([["DequantizeLinear"]], [])


@simulated
def test_an_initialiser_can_be_overridden(offer):
    for feed in ({"x": X}, {"x": X, "scale": -SCALE}):
        assert check(offer, WEIGHTED, feed) == ([["Mul", "ReduceSum"]], [])


@simulated
def test_skipped_operators_are_left_and_the_log_says_why(offer, capfd):
    assert check(offer, WEIGHTED, {"x": X}, skip_operators="Conv, Mul") == (
        [["ReduceSum"]],
        ["Mul"],
    )
    options = ort.SessionOptions()
    options.log_severity_level = 1
    options.add_provider_for_devices([offer], {"skip_operators": "Mul"})
    ort.InferenceSession(parse(WEIGHTED), options)
    assert "is left to ONNX Runtime: skip_operators names Mul" in capfd.readouterr().err


@simulated
@pytest.mark.parametrize("key", ["precision", "device_id", "use_tf32", "threads"])
def test_a_bad_option_is_named(offer, key):
    with pytest.raises(Exception, match=f'{key} is "many"'):
        session_on(offer, AFFINE, **{key: "many"})


@simulated
def test_a_failed_call_says_why_and_spoils_no_later_one(offer):
    session = session_on(offer, "g (float[n] a, float[m] b) => (float[n] y) { y = Add (a, b) }")
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.Fail, match="sizes that the model"):
        session.run(None, {"a": SCALE, "b": SCALE[:2]})
    assert_array_equal(session.run(None, {"a": SCALE, "b": SCALE}), [2 * SCALE])


@simulated
@pytest.mark.parametrize("mode", ort.ExecutionMode.__members__.values())
def test_threads_share_a_session(offer, mode):
    options = ort.SessionOptions()
    options.execution_mode = mode
    session = session_on(offer, AFFINE, options)
    with ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda n: session.run(["total"], {"x": X * n, "scale": SCALE}), range(60))
    assert_array_equal(list(totals), [[n * X @ SCALE] for n in range(60)])


MEMORY = """
import ctypes, sys
import numpy as np, onnxruntime as ort, hotloop.plugin

def resident():
    ctypes.CDLL(None).malloc_trim(0)
    return int(open("/proc/self/statm").read().split()[1]) * 4096

ort.register_execution_provider_library("hotloop", hotloop.plugin.get_library_path())
options = ort.SessionOptions()
offers = [x for x in ort.get_ep_devices() if "Hotloop" in x.ep_name]
options.add_provider_for_devices(offers[:1], {})
feed = {"x": np.ones((1, 2048), "f")}
ort.InferenceSession("small.onnx", options).run(None, feed)
before = resident()
session = ort.InferenceSession("large.onnx", options)
print(session.run(None, feed)[0].max(), resident() - before)
del session
ort.unregister_execution_provider_library("hotloop")
"""


@pytest.mark.parametrize("external", [False, True])
def test_weights_are_held_once(offer, tmp_path, external):
    """On the CPU, that is in the back end's own order. On a GPU, none stay on the host."""
    for name, columns in {"small": 256, "large": 16384}.items():
        model = onnx.load_from_string(
            parse("g (float[1, 2048] x) => (float[1, n] y) { y = MatMul (x, w) }")
        )
        weights = np.ones((2048, columns), "f")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
        onnx.save(model, tmp_path / f"{name}.onnx", save_as_external_data=external)
    output = subprocess.check_output([sys.executable, "-c", MEMORY], cwd=tmp_path, text=True)
    total, growth = map(float, output.split())
    assert total == 2048
    assert growth < (1.5 if offer.ep_metadata["device"] == "cpu" else 0.5) * weights.nbytes


# What follows has no form on the CPU.


@pytest.fixture
def card(offers, gpu):
    return offers["cuda:0"]


def on_gpu(array):
    return ort.OrtValue.ortvalue_from_numpy(array, "gpu", 0, vendor_id=0x10DE)


def read_directly(value):
    """What another library finds at the value's address."""
    view = hotloop._core.view_at(value.data_ptr(), value.shape(), X.dtype, (), value)
    return view.numpy()


@simulated
def test_a_binding_keeps_a_state_on_the_gpu(card):
    session = session_on(card, AFFINE)
    state, total = on_gpu(X), on_gpu(np.zeros(2, "f"))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", state)
    binding.bind_cpu_input("scale", SCALE)
    binding.bind_ortvalue_output("y", state)
    binding.bind_ortvalue_output("total", total)
    for _ in range(2):
        session.run_with_iobinding(binding)
    assert_array_equal(read_directly(state), X * SCALE**2)
    assert_array_equal(read_directly(total), X @ SCALE**2)
    assert_array_equal(binding.copy_outputs_to_cpu()[1], X @ SCALE**2)


@simulated
def test_a_result_of_host_inputs_reaches_the_gpu_if_it_is_wanted_there(card):
    model = "g (float[n, 3] x) => (float[n, 3] y, float[n, 3] x) { y = Neg (x) }"
    feeds, fetches = (ort.capi._pybind_state.OrtValueVector() for _ in range(2))
    feeds.push_back(ort.OrtValue.ortvalue_from_numpy(X)._get_c_value())
    devices = [ort.OrtDevice.make("gpu", 0, 0x10DE)._get_c_device()] * 2
    session_on(card, model).run_with_ortvaluevector(
        ort.RunOptions(), ["x"], feeds, ["y", "x"], fetches, devices
    )
    assert_array_equal([read_directly(ort.OrtValue(fetches[i])) for i in range(2)], [-X, X])


@simulated
@pytest.mark.parametrize(
    ("settings", "precision"),
    [({}, "tf32"), ({"use_tf32": "0"}, "fp32"), ({"precision": "fp16"}, "fp16")],
)
def test_the_precision_is_that_of_a_session(card, settings, precision):
    rng = np.random.default_rng(0)
    model = onnx.load_from_string(
        parse("g (float[32, 80] x) => (float[32, 80] y) { h = MatMul (x, w)  y = MatMul (h, w) }")
    )
    weights, x = rng.random((80, 80), "f"), rng.random((32, 80), "f") / 1e6
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    options = ort.SessionOptions()
    options.add_provider_for_devices([card], settings)
    (actual,) = ort.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})
    assert_allclose(actual, x @ weights @ weights, rtol=0.1)
    for other in ("tf32", "fp32", "fp16"):
        session = hotloop.Session(model.SerializeToString(), device="cuda", precision=other)
        assert np.array_equal(actual, session.run({"x": x})["y"]) == (other == precision)


@simulated
def test_device_id_picks_the_gpu(card, offers):
    with pytest.raises(Exception, match="there is no GPU 99"):
        session_on(card, AFFINE, device_id="99")
    session = session_on(card, AFFINE, device_id=str(len(offers) - 1))
    (total,) = session.run_with_ort_values(["total"], {"x": on_gpu(X), "scale": on_gpu(SCALE)})
    assert_array_equal(total.numpy(), X @ SCALE)


@simulated
def test_a_call_on_host_arrays_waits_once(card):
    class Observations(ctypes.Structure):
        _fields_ = [("counts", ctypes.c_int64 * 64)]  # With room to spare.

    observe = getattr(ctypes.CDLL("libcuda.so.1"), "fake_cuda_observations", None)
    if observe is None:
        pytest.skip("only the simulated GPU counts the waits")
    observe.restype = Observations
    session = session_on(card, AFFINE)
    counts = []
    for _ in range(3):
        assert_array_equal(session.run(None, {"x": X, "scale": SCALE})[1], X @ SCALE)
        counts.append(observe().counts[:4])
    assert np.subtract(counts[2], counts[1]).tolist() == [0, 0, 0, 1]  # The fourth is the waits.
