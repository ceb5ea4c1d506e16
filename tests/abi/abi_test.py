"""One binary, built against ONNX Runtime, on its library and on hotloop's: `make test-abi`.

ORT_PREFIX holds ONNX Runtime's include/ and lib/, and HOTLOOP_ORT_LIB is the folder of hotloop's.
"""

import json
import os
import re
import subprocess
from pathlib import Path

import onnx
import pytest

import hotloop
from tests.python.small_models import CONTAINERS, WEIGHTED, parse

HERE = Path(__file__).parent
PREFIX = Path(os.environ["ORT_PREFIX"]).resolve()
LIBRARIES = {"theirs": PREFIX / "lib", "ours": Path(os.environ["HOTLOOP_ORT_LIB"]).resolve()}
HEADER = next((PREFIX / "include").rglob("onnxruntime_c_api.h"))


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
    slots = (HERE.parents[1] / "src/ort/slots.hpp").read_text()
    assert re.search(r'R"\((.*)\)"', slots, re.DOTALL)[1].split() == theirs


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
