"""What hotloop.ort does that onnxruntime on a CPU cannot vouch for."""

import gc
import pickle
import subprocess
import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from small_models import AFFINE, UNKNOWN_OPERATORS, WEIGHTED, parse

import hotloop
from hotloop import ort

pytestmark = pytest.mark.simulated

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
FEED = {"x": np.float32([[1, 2, 3]]), "scale": np.float32([1, 10, 100])}


def session_on(*providers, options=None):
    return ort.InferenceSession(parse(AFFINE), options, providers)


def test_a_gpu_is_reported_and_used_by_default_if_there_is_one():
    has_gpu = hotloop.Session(parse(AFFINE)).device != "cpu"
    expected = [CUDA, CPU] if has_gpu else [CPU]
    assert ort.get_available_providers() == session_on().get_providers() == expected
    assert ort.get_device() == ("GPU" if has_gpu else "CPU")


def test_a_missing_gpu_falls_to_the_next_provider_and_says_why():
    with pytest.raises(hotloop.DeviceError) as reason:
        hotloop.Session(parse(AFFINE), device="cuda:99")
    with pytest.warns(UserWarning, match=CUDA) as caught:
        session = session_on((CUDA, {"device_id": 99}), CPU)
    assert str(reason.value) in str(caught[0].message)
    assert caught[0].filename == __file__
    assert session.get_providers() == [CPU]
    assert_array_equal(session.run(["total"], FEED), [[321]])


def test_falling_to_the_cpu_can_be_forbidden():
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.warns(UserWarning, match=CUDA), pytest.raises(ort.Fail, match="forbids"):
        session_on((CUDA, {"device_id": 99}), options=options)


def test_options_reach_the_engine(monkeypatch):
    calls, real = [], hotloop.Session
    monkeypatch.setattr(
        ort._providers, "_Engine", lambda model, _, **given: calls.append(given) or real(model)
    )
    options = ort.SessionOptions()
    options.intra_op_num_threads = 3
    settings = {"device_id": "2", "use_tf32": False, "gpu_mem_limit": 1 << 30, "prefer_nhwc": 1}
    session = session_on((CUDA, settings), options=options)
    assert session.get_provider_options()[CUDA] == {key: str(x) for key, x in settings.items()}
    session.set_providers([CUDA])
    session.set_providers([CPU, CUDA])
    assert calls == [
        {"device": "cuda:2", "precision": "fp32", "threads": 3, "gpu_memory_limit": 1 << 30},
        {"device": "cuda:0", "precision": "tf32", "threads": 3, "gpu_memory_limit": 2**63 - 1},
        {"device": "cpu", "threads": 3},
    ]


@pytest.mark.parametrize("key", ["device_id", "use_tf32", "gpu_mem_limit"])
def test_a_bad_provider_option_is_named_and_changes_nothing(key):
    session = session_on(CPU)
    with pytest.raises(ValueError, match=key):
        session.set_providers([(CUDA, {key: -1})])
    assert session.get_providers() == [CPU]
    with pytest.warns(UserWarning, match=key):
        session_on((CUDA, {key: -1}))


@pytest.mark.parametrize(
    ("call", "remedy"),
    [
        (lambda: session_on(CPU).io_binding().bind_output("y", "dml"), "cuda"),
        (lambda: ort.OrtValue.ortvalue_from_shape_and_type([2], 22), "ml_dtypes"),
    ],
)
def test_what_cannot_be_served_is_refused_with_a_remedy(call, remedy):
    with pytest.raises(NotImplementedError, match=remedy):
        call()


def test_a_model_that_cannot_run_is_refused_at_load():
    with pytest.raises(ort.NotImplemented, match="Frobnicate"):
        ort.InferenceSession(parse(UNKNOWN_OPERATORS))
    with pytest.raises(ort.InvalidGraph, match="nowhere"):
        ort.InferenceSession(parse("broken (float[1] x) => (float[1] y) { y = Neg (nowhere) }"))


def test_values_share_memory_through_dlpack():
    x = np.float32([1, 2])
    value = ort.OrtValue.from_dlpack(x)
    assert np.shares_memory(np.from_dlpack(value), x)
    assert np.shares_memory(np.asarray(value), x)


def test_a_capsule_is_used_once_and_keeps_its_array_alive():
    x = np.float32([1, 2])
    array, capsule = weakref.ref(x), x.__dlpack__()
    value = ort.OrtValue.from_dlpack(capsule)
    with pytest.raises(TypeError, match="has been used"):
        ort.OrtValue.from_dlpack(capsule)
    del x, capsule
    assert_array_equal(array(), value.numpy())
    del value
    assert array() is None


def test_a_capsule_with_a_version_may_be_read_only():
    x = np.float32([1, 2])
    assert ort.OrtValue.from_dlpack(x.__dlpack__(max_version=(1, 0))).numpy().flags.writeable
    x.flags.writeable = False
    shared = ort.OrtValue.from_dlpack(x.__dlpack__(max_version=(1, 0))).numpy()
    assert np.shares_memory(shared, x)
    assert not shared.flags.writeable


def test_a_supplied_initialiser_must_fit_and_survives_pickling():
    def session_with(scale):
        options = ort.SessionOptions()
        options.add_initializer("scale", ort.OrtValue.ortvalue_from_numpy(scale))
        return ort.InferenceSession(parse(WEIGHTED), options, [CPU])

    with pytest.raises(ort.InvalidArgument, match=r'"scale" is float32 \[3\], but float32 \[2\]'):
        session_with(np.float32([1, 2]))
    copy = pickle.loads(pickle.dumps(session_with(np.float32([2, 0, 0]))))
    assert_array_equal(copy.run(["total"], {"x": FEED["x"]}), [[2]])


def test_a_session_pickles_and_writes_its_trace_when_it_goes(device, tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    session = session_on(CUDA if device == "cuda" else CPU, options=options)
    copy = pickle.loads(pickle.dumps(session))
    assert copy.get_providers() == session.get_providers()
    assert_array_equal(copy.run(["total"], FEED), [[321]])
    del session
    gc.collect()
    (trace,) = tmp_path.iterdir()
    assert "session_initialization" in trace.read_text()


PROGRAM = """
import importlib.metadata, importlib.util, sys
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
import neighbour

assert importlib.util.find_spec("onnxruntime")
assert not importlib.util.find_spec("onnxruntime.training")
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
print(__name__, sys.argv[1:], onnxruntime.__name__, InvalidArgument is onnxruntime.InvalidArgument)
sys.exit(7)
"""


def python(*arguments, folder=None):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("as_module", [False, True])
def test_runs_a_program_that_imports_onnxruntime(as_module, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "neighbour.py").touch()
    target = ["-m", "program"] if as_module else [tmp_path / "program.py"]
    done = python("-m", "hotloop.ort", *target, "-h", "b", folder=tmp_path if as_module else None)
    assert (done.stdout, done.stderr) == ("__main__ ['-h', 'b'] hotloop.ort True\n", "")
    assert done.returncode == 7


@pytest.mark.parametrize("arguments", [[], ["absent.py"]])
def test_the_launcher_says_how_to_use_it(arguments):
    done = python("-m", "hotloop.ort", *arguments)
    assert done.returncode == 1
    assert "usage:" in done.stderr


def test_installing_late_warns_once():
    done = python(
        "-c",
        "import onnxruntime, hotloop; hotloop.ort.install(); hotloop.ort.install()\n"
        "import onnxruntime.capi._pybind_state as state; print(state.Fail is hotloop.ort.Fail)",
    )
    assert done.stdout == "True\n"
    assert done.stderr.count("already been imported") == 1


TOOLS = """
import sys
import hotloop.ort
if sys.argv[1] == "late":
    import onnxruntime.quantization
hotloop.ort.install()
import onnx, onnxruntime.quantization, onnxruntime.transformers.optimizer
from onnxruntime.quantization import matmul_bnb4_quantizer  # It imports native functions.
from onnxruntime.tools.onnx_model_utils import optimize_model
from pathlib import Path

optimize_model(Path("model.onnx"), Path("optimised.onnx"))
onnxruntime.quantization.quantize_dynamic("optimised.onnx", "quantised.onnx")
for name in ("optimised.onnx", "quantised.onnx"):
    nodes = [node.op_type for node in onnx.load(name).graph.node]
    print("MatMulInteger" in nodes, "Neg" in nodes)
import onnxruntime
(y,) = onnxruntime.InferenceSession("quantised.onnx").run(None, {"x": [[1, 1]]})
print(onnxruntime.__name__, y.round())
"""


@pytest.mark.parametrize("installed", ["early", "late"])
def test_the_tools_come_from_the_real_package_and_use_its_optimiser(installed, tmp_path):
    model = """product (float[1, 2] x) => (float[1, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
        folded = Neg (w)
        y = MatMul (x, folded)
    }"""
    (tmp_path / "model.onnx").write_bytes(parse(model))
    done = python("-c", TOOLS, installed, folder=tmp_path)
    assert done.stdout == "False False\nTrue False\nhotloop.ort [[-4. -6.]]\n", done.stderr
