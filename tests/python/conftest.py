"""Fixtures for every Python test. HOTLOOP_REQUIRE_GPU=1 makes a missing GPU a failure."""

import functools
import os
import shutil
from collections import Counter

import pytest
from onnx import TensorProto, helper

import hotloop

os.environ.setdefault("HOTLOOP_VERIFY", "1")


@functools.cache
def reason_for_no_gpu():
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "probe", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    try:
        hotloop.Session(model.SerializeToString(), device="cuda")
    except hotloop.DeviceError as error:
        return str(error)
    return None


def require_gpu():
    if reason := reason_for_no_gpu():
        stop = pytest.fail if os.environ.get("HOTLOOP_REQUIRE_GPU") else pytest.skip
        stop(f"no GPU: {reason}")


@pytest.fixture(scope="session", autouse=True)
def private_disk_cache(tmp_path_factory):
    os.environ.setdefault("HOTLOOP_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    """Runs a test on each back end. Select one with `-k cpu` or `-k cuda`."""
    if request.param == "cuda":
        require_gpu()
    return request.param


@pytest.fixture(scope="session", params=["cuda"])
def gpu(request):
    """For a test that has no form on the CPU."""
    require_gpu()
    return request.param


@pytest.fixture
def no_gpu():
    """For tests of what happens on a machine without one."""
    if not reason_for_no_gpu():
        pytest.skip("this machine has a GPU")


@pytest.fixture
def browser():
    """HOTLOOP_REQUIRE_BROWSER=1 makes a missing Chromium a failure."""
    if not shutil.which("chromium"):
        stop = pytest.fail if os.environ.get("HOTLOOP_REQUIRE_BROWSER") else pytest.skip
        stop("no browser; install chromium")


def pytest_terminal_summary(terminalreporter):
    """Says why tests skipped, with one line for each reason."""
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"{count} skipped: {reason.removeprefix('Skipped: ')}")
