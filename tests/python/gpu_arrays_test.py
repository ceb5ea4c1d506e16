"""Inputs and results in GPU memory, pinned arrays, and the device that "auto" picks for a call."""

import gc
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from small_models import AFFINE, CONTAINERS, parse, single_node

import hotloop

pytestmark = pytest.mark.simulated

X, SCALE = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([1, 10, 100])


class ThroughDlpack:
    """Another library's tensor, as far as hotloop can tell."""

    def __init__(self, array):
        self.array, self.streams = array, []

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        return self.array.__dlpack__()


class ThroughInterface:
    """The view of a GPU copy of `base` that `view` is of `base`."""

    def __init__(self, base, view, version=3):
        self.array = hotloop.to_gpu(base)
        address = self.array.data_ptr() + view.ctypes.data - base.ctypes.data
        self.__cuda_array_interface__ = {
            "version": version,
            "shape": view.shape,
            "strides": view.strides,
            "typestr": view.dtype.str,
            "data": (address, False),
            "stream": 1,
        }


@pytest.fixture
def session(gpu):
    return hotloop.Session(parse(AFFINE), device=gpu)


def test_gpu_inputs_give_gpu_results_and_nothing_crosses_the_bus(session):
    x = ThroughDlpack(hotloop.to_gpu(X))
    results = session.run({"x": x, "scale": hotloop.to_gpu(SCALE)})
    assert x.streams == [1]
    assert (session.stats()["bytes_in"], session.stats()["bytes_out"]) == (0, 0)
    assert repr(results["y"]) == "GpuArray(shape=(2, 3), dtype=float32, device='cuda:0')"
    assert_array_equal(results["y"].numpy(), X * SCALE, strict=True)


@pytest.mark.parametrize(
    ("to_gpu", "output_device", "kind"),
    [(False, None, np.ndarray), (False, "cuda", hotloop.GpuArray), (True, "cpu", np.ndarray)],
)
def test_output_device_overrides_where_results_land(session, to_gpu, output_device, kind):
    feed = {"x": hotloop.to_gpu(X) if to_gpu else X, "scale": SCALE}
    total = session.run(feed, output_device=output_device)["total"]
    assert type(total) is kind
    assert_array_equal(np.asarray(total), X @ SCALE)
    with pytest.raises(hotloop.InputError, match="output_device"):
        session.run(feed, output_device="cuda:7")


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.int64])
@pytest.mark.parametrize(
    "pick",
    [
        lambda x: x.transpose(2, 0, 1),
        lambda x: x[::-1, 1:, ::3],
        lambda x: x[1:, :, :4],
        lambda x: np.broadcast_to(x[:1, :, 2:3], (5, 4, 3)),
        lambda x: x[:, :0],
    ],
)
def test_strided_inputs(gpu, dtype, pick):
    base = np.arange(96).astype(dtype).reshape(3, 4, 8)
    assert_array_equal(hotloop.to_gpu(ThroughInterface(base, pick(base))).numpy(), pick(base))


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, ml_dtypes.bfloat16, np.float64])
def test_each_dtype_survives_dlpack(gpu, dtype):
    array = np.array([[1, 0, 1]], dtype)
    session = hotloop.Session(single_node("Identity", array.dtype), device=gpu)
    result = session.run({"x": ThroughDlpack(hotloop.to_gpu(array))})["y"]
    assert_array_equal(result.numpy(), array, strict=True)


@pytest.mark.parametrize("copy", [False, True])
@pytest.mark.parametrize(("newest", "name"), [(None, "dltensor"), ((1, 3), "dltensor_versioned")])
def test_a_capsule_has_a_version_if_its_consumer_knows_one(gpu, newest, name, copy):
    array = hotloop.to_gpu(X)
    capsule = array.__dlpack__(max_version=newest, copy=copy)
    assert f'"{name}"' in repr(capsule)
    value = hotloop.ort.OrtValue.from_dlpack(capsule)
    assert f'"used_{name}"' in repr(capsule)
    assert (value.device_name(), value.data_ptr() == array.data_ptr()) == ("cuda", not copy)
    del array, capsule
    assert_array_equal(value.numpy(), X)


@pytest.mark.parametrize(
    "program", ["to_gpu([1], 'cuda:1'); pinned_empty(9)", "pinned_empty(9, device='cuda:1')"]
)
def test_pinning_opens_no_gpu_that_the_program_does_not_use(gpu, program):
    lines = f"""from hotloop import *; from hotloop import _core
if 'cuda:1' in available_devices(): {program}; print(_core.ordinal_in_use())"""
    variables = os.environ | {"FAKE_CUDA_CARDS": "90,90"}
    first_open = subprocess.check_output([sys.executable, "-c", lines], env=variables, text=True)
    if not first_open:
        pytest.skip("there is only one GPU")
    assert first_open == "1\n"


def test_a_result_belongs_to_its_caller_and_outlives_its_session(gpu):
    session = hotloop.Session(parse(AFFINE), device=gpu)
    results = [session.run({"x": X * n, "scale": SCALE}, output_device=gpu)["y"] for n in range(40)]
    views = [hotloop.to_gpu(ThroughDlpack(result)) for result in results[::2]]
    del results
    for _ in range(40):
        session.run({"x": X, "scale": SCALE}, output_device=gpu)["y"].data_ptr()
    del session
    gc.collect()
    assert [view.numpy()[0, 0] for view in views] == list(range(0, 40, 2))


def test_an_input_on_the_gpu_may_decide_a_shape(gpu):
    model = parse("g (float[6] x, int64[2] shape) => (float[] y) { y = Reshape (x, shape) }")
    session = hotloop.Session(model, device=gpu)
    for shape in ([2, 3], [6, 1]):
        feed = {"x": X.ravel(), "shape": hotloop.to_gpu(np.int64(shape))}
        assert_array_equal(session.run(feed)["y"].numpy(), X.reshape(shape))


def test_sequences_take_gpu_tensors_and_land_on_the_host(gpu):
    feed = {"items": [hotloop.to_gpu(SCALE), SCALE[:2]], "maybe": SCALE[:2]}
    results = hotloop.Session(parse(CONTAINERS), device=gpu).run(feed)
    assert [item.tolist() for item in results["same"]] == [[1, 10, 100], [1, 10]]
    assert results["still"].numpy().tolist() == [1, 10]


def test_a_cpu_session_copies_gpu_inputs_and_has_no_gpu_results(gpu):
    session = hotloop.Session(parse(AFFINE), device="cpu")
    feed = {"x": ThroughInterface(X, X, version=2), "scale": SCALE}
    assert session.run(feed)["total"].tolist() == [321, 654]
    with pytest.raises(hotloop.InputError, match='device="cuda"'):
        session.run(feed, output_device=gpu)


def test_wrong_gpu_inputs_are_refused_by_name(session):
    with pytest.raises(hotloop.InputError, match=r'"x".*float64'):
        session.run({"x": hotloop.to_gpu(np.float64(X)), "scale": SCALE})
    on_host = ThroughInterface(X, X)
    on_host.__cuda_array_interface__["data"] = (X.ctypes.data, False)
    with pytest.raises(hotloop.InputError, match=r'"x".*not in GPU memory'):
        session.run({"x": on_host, "scale": SCALE})


def test_many_gpu_requests(session):
    feeds = [{"x": ThroughDlpack(hotloop.to_gpu(X * n)), "scale": SCALE} for n in range(20)]
    submitted = [session.submit(feed) for feed in feeds]
    for results in (session.run_many(feeds), [future.result() for future in submitted]):
        assert [result["total"].numpy()[0] for result in results] == [321 * n for n in range(20)]


def test_to_gpu_goes_to_the_gpu_that_it_names(gpu):
    there = hotloop.to_gpu(X)
    assert hotloop.to_gpu(there, "cuda:0") is there
    with pytest.raises(hotloop.DeviceError, match="no GPU 99"):
        hotloop.to_gpu(there, "cuda:99")


def test_pinned_arrays_are_ordinary_arrays_that_need_no_staging(device):
    count = 300_000
    session = hotloop.Session(single_node("ReduceMax", np.dtype("f")), device=device, threads=2)
    pinned = hotloop.pinned_empty(count, np.float32)
    pinned[:] = np.arange(count)
    assert session.run({"x": pinned})["y"] == count - 1
    before = session.stats()["allocations"]
    session.run({"x": pinned.copy()})
    assert session.stats()["allocations"] - before == (device == "cuda")
    with pytest.raises(hotloop.InputError, match="-1"):
        hotloop.pinned_empty((2, -1))


def test_auto_gives_only_small_host_calls_to_the_cpu(gpu):
    session = hotloop.Session(parse(AFFINE))
    assert session.run({"x": X, "scale": SCALE})["total"].tolist() == [321, 654]
    assert (session.device, session.stats()["graph_launches"]) == ("cpu", 0)
    assert "small" in session.device_reason
    for x in (hotloop.to_gpu(X), np.ones((100_000, 3), np.float32)):
        session.run({"x": X, "scale": SCALE})
        session.run({"x": x, "scale": SCALE})
        assert (session.device, session.device_reason) == ("cuda:0", "")


@pytest.mark.parametrize(("linear_before_reset", "expected"), [(1, "cuda:0"), (0, "cpu")])
def test_auto_knows_which_loops_are_one_kernel(gpu, linear_before_reset, expected):
    """With the reset before it, a GRU's second product waits for its first at every step."""
    rng = np.random.default_rng(0)
    model = onnx.load_from_string(
        parse(f"""g (float[64, 1, 8] x) => (float[] y) {{
            all, y = GRU <hidden_size = 32, linear_before_reset = {linear_before_reset}> (x, w, r)
        }}""")
    )
    for name, depth in [("w", 8), ("r", 32)]:
        weights = rng.standard_normal((1, 96, depth), np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    session = hotloop.Session(model.SerializeToString())
    session.run({"x": np.ones((64, 1, 8), np.float32)})
    assert session.device == expected
