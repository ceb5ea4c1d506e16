"""Each way to install hotloop, used from outside the checkout. `make test-packages` runs these.

Builds lie as deep in their source tree as make's own, so that ccache serves them.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.python.small_models import parse

ROOT = Path(__file__).resolve().parents[2]
MODEL = """product (float[rows, 2] x) => (float[rows, 2] y)
    <float[2, 2] w = {1, 2, 3, 4}> { y = MatMul (x, w) }"""
RUN_MODEL = """import hotloop, hotloop.ort
print(hotloop.Session("model.onnx", device="cpu").run({"x": [[1, 10]]})["y"].tolist())"""

RUN_PLUGIN = """import onnxruntime as ort, sys
ort.register_execution_provider_library("hotloop", sys.argv[1])
options = ort.SessionOptions()
offers = [x for x in ort.get_ep_devices() if "Hotloop" in x.ep_name]
options.add_provider_for_devices(offers[:1], {})
options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
session = ort.InferenceSession("model.onnx", options, enable_fallback=False)
print(session.run(None, {"x": [[1, 10]]})[0].tolist())"""
FIND_PLUGIN = """import hotloop.plugin
try: print(hotloop.plugin.get_library_path(), end="")
except hotloop.Error as error: print(error)"""


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(parse(MODEL))


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(*arguments):
    output_of(sys.executable, "-m", "pip", *arguments)


@pytest.fixture
def environment(tmp_path):
    folder = tmp_path / "environment"
    output_of(sys.executable, "-m", "venv", "--without-pip", folder)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def wheel():
    tag = "cp312-abi3" if sys.version_info >= (3, 12) else "cp311-cp311"
    return max(ROOT.glob(f"dist/hotloop-*-{tag}-manylinux*.whl"), key=os.path.getmtime)


def check_installation(environment):
    assert output_of(environment / "bin/python", "-c", RUN_MODEL, env={}) == "[[31.0, 42.0]]\n"
    output_of(environment / "bin/hotloop", "bench", "model.onnx", "--device", "cpu", env={})
    (package,) = environment.glob("lib/*/site-packages/hotloop")
    assert {"py.typed", "_core.pyi", "ray"} <= {path.name for path in package.iterdir()}


def test_the_wheel_brings_its_libraries(environment, wheel):
    pip("--python", environment, "install", "--no-compile", wheel)
    check_installation(environment)
    everywhere = ("ld-linux", "libc.", "libm.", "libstdc++.", "libgcc_s.", "libz.")
    (module,) = environment.rglob("hotloop/_core*.so")
    (command,) = environment.rglob("hotloop.scripts/hotloop")
    plugin = output_of(environment / "bin/python", "-c", FIND_PLUGIN)
    assert output_of(sys.executable, "-c", RUN_PLUGIN, plugin) == "[[31.0, 42.0]]\n"
    for binary in (module, command, plugin):
        words = output_of("ldd", binary, env={}).split()
        paths = [Path(word) for word in words if word.startswith("/")]
        libraries = [path for path in paths if not path.name.startswith(everywhere)]
        assert any("dnnl" in path.name for path in libraries)
        assert all(path.resolve().is_relative_to(environment) for path in libraries)


def test_the_cuda_extra_is_found_with_no_variable(environment, wheel):
    pip("--python", environment, "install", "--no-compile", f"{wheel}[cuda]")
    lines = output_of(environment / "bin/hotloop", "info", env={}).splitlines()
    found = {line.split()[0] for line in lines if f"{environment}/" in line}
    assert found >= {"NVRTC", "cuBLASLt", "cuDNN"}


def test_cuda_12_has_all_that_hotloop_calls(environment, wheel):
    oldest = ["nvidia-cuda-nvrtc-cu12==12.4.*", "nvidia-cuda-runtime-cu12==12.4.*"]
    pip("--python", environment, "install", "--no-compile", wheel, *oldest)
    lines = output_of(environment / "bin/hotloop", "info", env={"HOTLOOP_CUDA_MAJOR": "12"})
    assert re.search(rf"NVRTC +12\.4, {re.escape(str(environment))}/", lines)

    (header,) = environment.rglob("cuda_runtime/include/cuda.h")
    toolkit = f"-I{os.environ.get('CUDA_HOME', '/usr/local/cuda')}/include"
    source = output_of(
        "c++",
        "-E",
        "-P",
        "-std=c++20",
        toolkit,
        f"-I{ROOT}/src",
        ROOT / "src/cuda/driver/driver.hpp",
    )
    imported = set(re.findall(r'library, "(cu\w+)"', source))
    assert len(imported) > 40
    assert imported <= set(re.findall(r"\bcu\w+", header.read_text()))


def source_archive():
    output_of(sys.executable, "-m", "build", "--sdist", "--outdir", ".", ROOT)
    return next(Path.cwd().glob("*.tar.gz"))


@pytest.mark.parametrize(
    "source", [source_archive, lambda: f"git+{ROOT.as_uri()}"], ids=["sdist", "git"]
)
def test_pip_builds_from_source_with_no_headers_of_onnx_runtime(source, environment, monkeypatch):
    for variable in ("ORT_PREFIX", "CONDA_PREFIX"):
        monkeypatch.delenv(variable, raising=False)
    settings = ["--config-settings=build-dir=build/pip"]
    settings += ["--config-settings=cmake.define.HOTLOOP_REQUIRE_CUDA=ON"]
    pip("--python", environment, "install", "--no-compile", *settings, source())
    check_installation(environment)
    assert "set ORT_PREFIX" in output_of(environment / "bin/python", "-c", FIND_PLUGIN)


def test_a_cmake_project_finds_the_installed_library(tmp_path):
    build = ROOT / "build/install"
    output_of("cmake", "-G", "Ninja", "-S", ROOT, "-B", build)
    output_of("cmake", "--build", build)
    output_of("cmake", "--install", build, "--prefix", "staged")
    prefix = Path("staged").rename(tmp_path / "moved")
    output_of(prefix / "bin/hotloop", "info")
    plugin = prefix / "lib/hotloop/libhotloop_plugin.so"
    assert output_of(sys.executable, "-c", RUN_PLUGIN, plugin) == "[[31.0, 42.0]]\n"

    output_of("cmake", "-S", ROOT / "examples/consumer", "-B", ".", f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", ".")
    assert output_of("./consumer", "model.onnx", "1", "10") == "y: 31 42\n"


def refusal_of(*options, **settings):
    command = [shutil.which("cmake"), "-S", ROOT, "-B", "build", *options]
    done = subprocess.run(command, capture_output=True, text=True, **settings)
    assert done.returncode != 0
    return done.stderr


def test_one_command_installs_all_that_is_missing(tmp_path):
    hidden = [f"-DCMAKE_FIND_ROOT_PATH_MODE_{kind}=ONLY" for kind in ("INCLUDE", "PACKAGE")]
    assert (
        "sudo apt-get install libboost-dev libcli11-dev libdnnl-dev libfmt-dev zlib1g-dev "
        "libprotozero-dev nlohmann-json3-dev\n"
    ) in refusal_of(f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", *hidden)


def test_a_missing_compiler_is_named():
    assert "sudo apt-get install g++\n" in refusal_of(env={"PATH": "/nowhere"})


def test_nvidias_wheels_stand_in_for_a_toolkit_that_is_too_old(tmp_path):
    for folder, version in [("usr/local/cuda", 12080), ("packages/nvidia/cu13", 13000)]:
        headers = tmp_path / folder / "include"
        headers.mkdir(parents=True)
        (headers / "nvrtc.h").touch()
        (headers / "cuda.h").write_text(f"#define CUDA_VERSION {version}\n")
    options = [
        f"-DCMAKE_PREFIX_PATH={tmp_path}/packages",
        "-DCMAKE_IGNORE_PATH=/usr/local/cuda/include;/usr/local/include",
    ]
    variables = {"PATH": os.defpath, "CUDA_HOME": f"{tmp_path}/usr/local/cuda"}
    cache = output_of(shutil.which("cmake"), "-L", "-S", ROOT, "-B", ".", *options, env=variables)
    assert f"HOTLOOP_CUDA_INCLUDE:PATH={headers}\n" in cache


def test_no_wheel_is_built_without_cuda():
    assert "CUDA_WHEELS=1" in refusal_of("-DHOTLOOP_REQUIRE_CUDA=ON", "-DHOTLOOP_CUDA=OFF")


def test_no_wheel_is_built_without_the_plugin():
    assert "ORT_PREFIX" in refusal_of("-DHOTLOOP_REQUIRE_PLUGIN=ON", env={"PATH": os.defpath})


def test_the_plugin_runs_in_the_oldest_onnx_runtime_that_it_names(tmp_path):
    pip("install", "--no-compile", "--no-deps", "--target", "oldest", "onnxruntime==1.24.1")
    variables = os.environ | {"PYTHONPATH": str(tmp_path / "oldest")}
    tests = ROOT / "tests/python/plugin_test.py"
    output_of(sys.executable, "-m", "pytest", "-m", "simulated", tests, env=variables)
