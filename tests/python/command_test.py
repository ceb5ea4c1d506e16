"""The `hotloop` command, as installed beside this Python or found on PATH."""

import json
import os
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from commands import command, program
from numpy.testing import assert_array_equal
from onnx import numpy_helper
from small_models import AFFINE, UNKNOWN_OPERATORS, parse, single_node

import hotloop

pytestmark = pytest.mark.simulated

X, SCALE = np.float32([[1, 2, 3], [4, 5, 6]]), np.float32([1, 10, 100])
PUBLIC_MODELS = os.environ.get("HOTLOOP_TEST_MODELS")


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("affine.onnx").write_bytes(parse(AFFINE))
    Path("unknown.onnx").write_bytes(parse(UNKNOWN_OPERATORS))
    np.save("x.npy", X)
    np.save("scale.npy", SCALE)


def bench(model, *words):
    return json.loads(command(["bench", model, "--seconds", "0", "--json", *words]))


def test_version_and_help():
    assert command("--version") == f"hotloop {hotloop.__version__}\n"
    for name in ("run", "bench", "explain", "profile", "check", "tune"):
        assert f"hotloop {name} model.onnx" in command(f"{name} --help")


def test_info_says_whether_the_gpu_is_usable(device):
    verdict = command("info").splitlines()[-1]
    assert verdict.startswith("GPU")
    assert verdict.endswith("ready") or (device == "cpu" and "not usable: " in verdict)


@pytest.mark.parametrize("inputs", ["x.npy scale.npy", "scale=scale.npy x.npy"])
def test_run_prints_the_outputs(inputs, device):
    assert command(f"run affine.onnx {inputs} --device {device}").splitlines() == [
        "y: float32 [2, 3] = 1 20 300 4 50 600",
        "total: float32 [2] = 321 654",
    ]


def test_run_writes_a_file_for_each_output():
    command("run affine.onnx x.npy scale.npy -o out/put")
    assert_array_equal(np.load("out/put/y.npy"), X * SCALE, strict=True)
    assert_array_equal(np.load("out/put/total.npy"), X @ SCALE, strict=True)


def test_output_names_neither_escape_the_folder_nor_drive_the_terminal():
    model = parse(AFFINE).replace(b"total", b"../\x1by")
    Path("odd.onnx").write_bytes(model)
    assert "../\\x1by" in command("run odd.onnx x.npy scale.npy -o out")
    assert sorted(path.name for path in Path("out").iterdir()) == ["____y.npy", "y.npy"]


@pytest.mark.parametrize(
    "array",
    [
        np.asfortranarray(np.arange(24, dtype=np.int16).reshape(2, 3, 4)),
        np.arange(3, dtype=">f8"),
        np.array(True),
        np.zeros((0, 2), np.uint64),
        np.float16([0.5]),
        np.array([1.5, -2], ml_dtypes.bfloat16),
        np.array([1.5, -2], ml_dtypes.float8_e5m2),
    ],
    ids=lambda array: array.dtype.name,
)
def test_npy_files_survive_a_round_trip(array):
    clean = array.astype(array.dtype.newbyteorder("="), order="C")
    Path("same.onnx").write_bytes(single_node("Identity", clean.dtype))
    np.save("in.npy", array)
    command("run same.onnx in.npy -o out.npy")
    result = np.load("out.npy")
    assert (result.shape, result.tobytes()) == (clean.shape, clean.tobytes())
    assert result.dtype == clean.dtype or result.dtype.kind == "V"


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda content: content[:-1], "ends too soon"),
        (lambda content: content[:20], "ends too soon"),
        (
            lambda content: content.replace(b"(2, 3), }" + b" " * 12, b"(2222222222222, 3), }"),
            "soon",
        ),
        (lambda content: content.replace(b"(2, 3)", b"(-2,3)"), "damaged"),
        (lambda content: content.replace(b"descr", b"other"), "damaged"),
        (lambda content: content.replace(b"<f4", b"<c8"), '"c8"'),
        (lambda _: b"1, 2, 3, 4, 5, 6", "not a .npy file"),
    ],
)
def test_a_damaged_npy_file_is_refused(damage, words):
    Path("bad.npy").write_bytes(damage(Path("x.npy").read_bytes()))
    message = command("run affine.onnx bad.npy scale.npy", status=5)
    assert "bad.npy" in message
    assert words in message


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_run_reads_and_writes_npz_files(save):
    save("named.npz", scale=SCALE, x=X)
    save("nameless.npz", X, SCALE)
    for inputs in ("named.npz", "nameless.npz", "x=named.npz scale.npy"):
        command(f"run affine.onnx {inputs} -o out.npz")
        with np.load("out.npz") as results:
            assert list(results) == ["y", "total"]
            assert_array_equal(results["y"], X * SCALE, strict=True)


@pytest.mark.parametrize("names", [("", ""), ("x", "scale"), ("other", "names")])
def test_run_reads_onnx_tensors(names):
    for file, array, name in zip(("x.pb", "scale.pb"), (X, SCALE), names, strict=True):
        Path(file).write_bytes(numpy_helper.from_array(array, name).SerializeToString())
    files = "scale.pb x.pb" if names[0] == "x" else "x.pb scale.pb"
    assert command(f"run affine.onnx {files}").endswith("= 321 654\n")


@pytest.mark.parametrize("name", ["bad.npz", "bad.pb"])
def test_a_damaged_archive_or_tensor_is_refused(name):
    np.savez("bad.npz", x=X)
    Path("bad.pb").write_bytes(numpy_helper.from_array(X).SerializeToString())
    whole = Path(name).read_bytes()
    changed = whole.replace(X.tobytes(), X[::-1].tobytes()) if name == "bad.npz" else b"\xff" * 9
    for contents in (whole[:-9], b"", changed):
        Path(name).write_bytes(contents)
        assert name in command(f"run affine.onnx {name} scale.npy", status=5)


def test_bench_sweeps_a_size_and_compares_devices(device):
    words = ["--device", device, "--sweep", "batch=1,8", "--compare", "cpu"]
    reports = bench("affine.onnx", *words, "--latencies")
    assert [report["inputs"]["x"] for report in reports] == [[1, 3], [8, 3]]
    for report in reports:
        assert report["compared"]["p50_us"] > 0
        assert max(report["latencies_us"]) == report["max_us"]
    rows = command(["bench", "affine.onnx", "-t", "0", *words]).splitlines()
    assert [row.split()[0] for row in rows] == ["size", "batch=1", "batch=8"]


def test_resident_inputs_are_never_copied(device):
    line = f"explain affine.onnx --seconds 0 --json --resident --device {device}"
    if device == "cpu":
        assert "needs a GPU" in command(line, status=5)
    else:
        report = json.loads(command(line))
        assert (report["bytes_in"], report["bytes_out"]) == (0, 0)


def test_cache_shows_and_clears_only_its_own_files(device, monkeypatch):
    monkeypatch.setenv("HOTLOOP_CACHE_DIR", "cache")
    command(f"run affine.onnx x.npy scale.npy --device {device}")
    assert ("kernels-1" in command("cache")) == (device == "cuda")
    Path("cache/kernels-1").mkdir(parents=True, exist_ok=True)
    Path("cache/kernels-1/notes.txt").touch()
    Path("cache/kernels-1", "0" * 32).touch()
    assert "removed" in command("cache --clear")
    assert [path.name for path in Path("cache/kernels-1").iterdir()] == ["notes.txt"]
    assert command("cache").endswith("empty\n")


def test_bench_needs_only_the_model():
    labels = [line[:12].strip() for line in command("bench affine.onnx").splitlines()]
    assert labels[-5:] == ["load", "first call", "warm call", "phases", "each call"]


def test_bench_reports_as_json(device):
    report = bench("affine.onnx", "--device", device)
    assert report["device"].startswith(device)
    assert report["inputs"] == {"x": [1, 3], "scale": [3]}
    assert 0 < report["p50_us"] <= report["p90_us"] <= report["p99_us"] <= report["max_us"]
    assert min(report["load_s"], report["first_call_s"], report["compute_us"]) > 0
    assert (report["graph_launches"], report["allocations"]) == (device == "cuda", 0)


def test_bench_takes_the_flags_of_onnxruntime_perf_test(device):
    words = f"-I -S 1 -e {device} -x 1 -c 3 -r 50 -f batch:4 -p profile.json -s"
    report = json.loads(command(f"bench --json {words} affine.onnx"))
    assert report["device"].startswith(device)
    assert (report["calls"], report["inputs"]["x"]) == (50, [4, 3])
    events = json.loads(Path("profile.json").read_text())
    calls = [event["dur"] for event in events if event["name"] == "model_run"]
    assert len(calls) == 50
    assert max(calls) <= report["max_us"]


@pytest.mark.parametrize(
    ("words", "calls"),
    [("-m times", 1000), ("-m times -r 7", 7), ("-m duration -r 7", 3), ("-c 2", 6)],
)
def test_the_mode_decides_how_many_calls_are_timed(words, calls):
    assert json.loads(command(f"bench --json -e cpu -t 0 {words} affine.onnx"))["calls"] == calls


@pytest.mark.parametrize("words", ["-f batch:2", "--dim batch=2", "--shape x=2x3", "x=x.npy"])
def test_a_size_given_for_one_input_holds_for_the_others(words):
    model = parse("sum (float[batch, 3] x, float[batch, 3] z) => (float[] y) { y = Add (x, z) }")
    Path("sum.onnx").write_bytes(model)
    assert bench("sum.onnx", *words.split())["inputs"] == {"x": [2, 3], "z": [2, 3]}


def test_bench_guesses_again_when_the_model_refuses_a_size():
    model = parse("""
        square (float[n] x) => (float[] y) {
            shape = Constant <value_ints = [8, 4]> ()
            y = Reshape (x, shape)
        }
    """)
    Path("square.onnx").write_bytes(model)
    assert bench("square.onnx")["inputs"] == {"x": [32]}


@pytest.mark.skipif(not PUBLIC_MODELS, reason="HOTLOOP_TEST_MODELS is not set")
def test_bench_finds_inputs_for_the_public_models():
    models = sorted(Path(PUBLIC_MODELS).glob("*.onnx"))
    assert models
    for model in models:
        assert bench(model, "--device", "cpu")["calls"] >= 3


def test_tune_times_before_and_after(device):
    lines = command(f"tune affine.onnx --dim batch=4 --device {device}").splitlines()
    if device == "cpu":
        assert lines[-1].endswith("nothing to do on the CPU")
    else:
        assert [line.split()[0] for line in lines[-3:]] == ["before", "tuning", "after"]


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("", 2, "bench"),
        ("bench", 2, "model"),
        ("bench affine.onnx --precision fp8", 2, "tf32"),
        ("bench affine.onnx -r 0", 2, "-r"),
        ("bench affine.onnx -t 0 -p absent/trace.json", 1, "cannot write"),
        ("bench absent.onnx", 3, "absent.onnx"),
        ("bench x.npy", 3, "ONNX"),
        ("bench unknown.onnx", 4, "Frobnicate"),
        ("bench affine.onnx --dim rows=2", 5, '"batch"'),
        ("bench affine.onnx --shape x=2by3", 5, "1x3x64x64"),
        ("bench affine.onnx --shape x=2x4", 5, "[batch, 3]"),
        ("run affine.onnx x.npy", 5, '"scale"'),
        ("run affine.onnx absent.npy", 5, "absent.npy"),
        ("run affine.onnx x.npy scale.npy x.npy", 5, "takes 2"),
        ("run affine.onnx x.npy scale.npy -o both.npy", 5, "or a folder"),
        ("run affine.onnx x.npy scale.npy --device cuda:99", 6, "hotloop: "),
    ],
)
def test_each_kind_of_failure_has_its_exit_code(line, status, words):
    assert words in command(line, status)


@pytest.mark.parametrize(
    "line",
    ["--version", "info", "bench affine.onnx -t 0 --json", "run affine.onnx x.npy scale.npy"],
)
def test_results_that_do_not_fit_on_the_disk_are_a_failure(line):
    with Path("/dev/full").open("w") as full:
        result = subprocess.run([program(), *line.split()], stdout=full, stderr=subprocess.PIPE)
    assert (result.returncode, b"cannot write" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("run same.onnx x.npy -o", "full.npy"),
        ("run same.onnx x.npy -o", "full.npz"),
        ("profile affine.onnx --calls 2 -o", "full.json"),
        ("explain affine.onnx --seconds 0 --html", "full.html"),
    ],
)
def test_files_that_do_not_fit_on_the_disk_are_a_failure(line, name):
    Path("same.onnx").write_bytes(single_node("Identity", X.dtype))
    Path(name).symlink_to("/dev/full")
    assert f"cannot write {name}" in command(f"{line} {name} --device cpu", status=1)
