"""One binary, built against ONNX Runtime, on its library and on hotloop's: `make test-abi`.

ORT_PREFIX holds ONNX Runtime's include/ and lib/, and HOTLOOP_ORT_LIB is the folder of hotloop's.
"""

import ctypes
import json
import os
import re
import subprocess
import sys
from ctypes import c_int, c_void_p
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import hotloop
from tests.python.made_up_speech import three_utterances
from tests.python.small_models import CONTAINERS, WEIGHTED, parse

HERE = Path(__file__).parent
PREFIX = Path(os.environ["ORT_PREFIX"]).resolve()
LIBRARIES = {"theirs": PREFIX / "lib", "ours": Path(os.environ["HOTLOOP_ORT_LIB"]).resolve()}
HEADER = next((PREFIX / "include").rglob("onnxruntime_c_api.h"))
SLOTS = re.search(r'R"\((.*)\)"', (HERE.parents[1] / "src/ort/slots.hpp").read_text(), re.DOTALL)[
    1
].split()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("abi")
    model = onnx.load_from_string(parse(WEIGHTED))
    model.producer_name, model.domain, model.model_version = "maker", "org.example", 7
    model.doc_string, model.graph.doc_string = "Scales.", "Sums."
    onnx.helper.set_model_props(model, {"labels": "cat"})
    onnx.save(model, folder / "weighted.onnx")
    (folder / "containers.onnx").write_bytes(parse(CONTAINERS))
    return folder


def compiled(name, folder, *libraries):
    linking = [f"-L{LIBRARIES['theirs']}", "-lonnxruntime", "-Wl,--allow-shlib-undefined"]
    command = ["c++", "-std=c++20", f"-I{HEADER.parent}", HERE / f"{name}.cpp", *linking]
    subprocess.run([*command, *libraries, "-o", folder / name], check=True)
    return folder / name


@pytest.fixture(scope="module")
def program(folder):
    return compiled("program", folder)


def run(side, folder, *command):
    paths = os.pathsep.join(filter(None, [str(LIBRARIES[side]), os.getenv("LD_LIBRARY_PATH")]))
    environment = os.environ | {"LD_LIBRARY_PATH": paths}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert side == "theirs" or not done.stderr
    return done.stdout


def test_the_slots_are_those_of_the_header():
    header = subprocess.check_output(["c++", "-E", "-P", "-w", "-x", "c", HEADER], text=True)
    members = re.search(r"struct OrtApi \{(.*?)\n\};", header, re.DOTALL)[1].split(";")[:-1]
    theirs = [re.search(r"\(\s*\*\s*(\w+)\s*\)", member)[1] for member in members]
    assert len(theirs) > 400
    assert SLOTS[: len(theirs)] == theirs[: len(SLOTS)]


class Table:
    """Calls the entries of a library's OrtApi by the names that hotloop gives its slots."""

    def __init__(self, path):
        base = ctypes.CDLL(path).OrtGetApiBase
        base.restype = ctypes.POINTER(c_void_p)
        self.slots = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), ctypes.c_uint32)(base()[0])(28)

    def call(self, name, *arguments):
        return ctypes.CFUNCTYPE(c_void_p)(self.slots[SLOTS.index(name)])(*arguments)

    def get(self, name, *arguments, kind=c_void_p):
        result = kind()
        assert self.call(name, *arguments, ctypes.byref(result)) is None
        return result


@pytest.fixture(scope="module")
def newest():
    """PyPI has later releases than conda-forge, with their library but not their header."""
    (path,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    return Table(path)


@pytest.fixture(scope="module")
def ours():
    return Table(LIBRARIES["ours"] / "libonnxruntime.so")


def test_the_slots_past_the_header_are_those_of_the_newest_library(newest, ours):
    options = newest.get("CreateSessionOptions")
    newest.call("SetSessionExecutionMode", options, 1)
    newest.call("DisableMemPattern", options)
    assert newest.get("GetSessionExecutionMode", options, kind=c_int).value == 1
    assert newest.get("GetMemPatternEnabled", options, kind=c_int).value == 0
    for table in (newest, ours):
        assert table.call("GetExperimentalFunction", b"absent") is None


@pytest.mark.parametrize("kind", ["float8e8m0", "uint2", "int2", "uint4"])
def test_element_types_have_the_newest_librarys_numbers(newest, ours, kind):
    header = '<ir_version: 13, opset_import: ["" : 25]>'
    text = f"{header} g ({kind}[4] x) => (float[4] y) {{ y = Cast <to = 1> (x) }}"
    model = onnx.parser.parse_model(text).SerializeToString()

    def number_in(table):
        environment = table.get("CreateEnv", 3, b"test")
        size = ctypes.c_size_t(len(model))
        session = table.get("CreateSessionFromArray", environment, model, size, None)
        described = table.get("SessionGetInputTypeInfo", session, ctypes.c_size_t(0))
        tensor = table.get("CastTypeInfoToTensorInfo", described)
        return table.get("GetTensorElementType", tensor, kind=c_int).value

    assert number_in(ours) == number_in(newest)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_cpp_program_prints_the_same(program, folder, device):
    if device == "cuda" and hotloop.available_devices() == ["cpu"]:
        pytest.skip("no GPU")
    theirs, ours = (
        dict(line.split(":", 1) for line in run(side, folder, program, on).splitlines())
        for side, on in [("theirs", "cpu"), ("ours", device)]
    )
    assert "hotloop" in ours.pop("library")
    assert "hotloop" not in theirs.pop("library")
    assert ours == theirs
    failed = [name for name, text in ours.items() if " error " in text]
    assert failed == [name for name in ours if name.startswith("bad ")]
    events = [event["name"] for event in json.loads((folder / "trace.json").read_text())]
    assert events.count("model_run") == 2 + 4096


def test_new_gpu_buffers_for_each_call_stay_on_the_replay_path(folder, monkeypatch):
    if hotloop.available_devices() == ["cpu"]:
        pytest.skip("no GPU")
    monkeypatch.setenv("HOTLOOP_PROFILE", "binds.txt")  # It gets a table for each binding.
    answer = run("ours", folder, compiled("gpu_buffers", folder, "-ldl"))
    assert answer == "wrong 0, addresses vary 1\n"
    assert (folder / "binds.txt").read_text().count("alone us") == 1
    (trace,) = folder.glob("gpu_trace*.json")
    assert [event["name"] for event in json.loads(trace.read_text())].count("model_run") == 4096


def test_a_csharp_program_prints_the_same(folder):
    subprocess.run(["mcs", HERE / "Program.cs", f"-out:{folder / 'program.exe'}"], check=True)
    assert [run(side, folder, "mono", "program.exe") for side in LIBRARIES] == ["321\n"] * 2


def test_sherpa_onnx_finds_the_same_speech_with_the_library_preloaded(folder):
    """Its wheel has an RPATH to its own ONNX Runtime, which LD_LIBRARY_PATH does not override."""
    if not os.environ.get("HOTLOOP_TEST_MODELS"):
        pytest.skip("HOTLOOP_TEST_MODELS is not set")
    model = Path(os.environ["HOTLOOP_TEST_MODELS"], "silero_vad.onnx")
    np.save(folder / "speech.npy", three_utterances())
    command = [sys.executable, HERE / "speech.py", model, folder / "speech.npy"]

    def segments(dump, **variables):
        variables = os.environ | variables | {"HOTLOOP_DUMP": str(folder / dump)}
        output = subprocess.check_output(command, env=variables)
        return json.loads(output), (folder / dump).exists()

    expected, used_hotloop = segments("path", LD_LIBRARY_PATH=str(LIBRARIES["ours"]))
    assert len(expected) > 1
    assert not used_hotloop
    preloaded = str(LIBRARIES["ours"] / "libonnxruntime.so")
    assert segments("preloaded", LD_PRELOAD=preloaded) == (expected, True)
