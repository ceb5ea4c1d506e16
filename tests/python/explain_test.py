"""`explain`, `profile` and `check`. No test depends on how long anything takes."""

import html
import json
import os
import pty
import re
import signal
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from commands import command, finished, program
from small_models import AFFINE, parse
from text_models import normal

import hotloop

pytestmark = pytest.mark.simulated

LAYER = """layer (float[n, 16] x, float[16, 64] w) => (float[n, 64] y) {
    [product] p = MatMul (x, w)
    [rectify] r = Relu (p)
    [spread] y = Softmax (r)
}"""
FEED = {"x": normal(4, 16), "w": normal(16, 64)}
HOSTILE = '</script><img src=x onerror="document.title=1"> & \x1b[2J'


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("layer.onnx").write_bytes(parse(LAYER))


def test_an_explanation_accounts_for_every_node_and_byte(device):
    explanation = hotloop.Session("layer.onnx", device=device).explain(FEED, seconds=0)
    report = explanation.to_dict()
    assert report["device"].startswith(device)
    assert (report["nodes"], report["waits"], len(report["latencies"])) == (3, [], 5)
    product, softmax = report["kernels"]
    assert (product["name"], product["flops"]) == ("matmul", 2 * 4 * 16 * 64)
    assert product["bytes"] == 4 * (4 * 16 + 16 * 64 + 4 * 64)
    assert {*product["nodes"], *softmax["nodes"]} == {"product", "rectify", "spread"}
    assert min(product["seconds"], product["share_of_ceiling"], report["parts"]["compute"]) > 0
    assert (report["bytes_in"], report["bytes_out"]) == (
        (4352, 1024) if device == "cuda" else (0, 0)
    )
    assert " ".join(str(explanation).split()).startswith(report["verdict"][0]["text"])


def test_a_kernel_names_the_nodes_that_are_fused_into_it(device):
    model = """g (float[n] x) => (float[n] y) {
        [first] a = Exp (x)
        [second] b = Add (a, x)
        [third] y = Sqrt (b)
    }"""
    report = hotloop.Session(parse(model), device=device).explain({"x": normal(99)}, 0).to_dict()
    assert [kernel["nodes"] for kernel in report["kernels"]] == [["third", "second", "first"]]


def test_a_wait_is_reported_with_its_node(gpu):
    model = """g (float[n] x) => (float[] y) {
        [positions] at = NonZero (x)
        picked = Gather (x, at)
        y = Trilu (picked)
    }"""
    report = hotloop.Session(parse(model), device=gpu).explain({"x": normal(99)}, 0).to_dict()
    assert report["waits"] == [{"node": "positions", "operator": "NonZero", "times": 1}]
    assert any('"positions" (NonZero)' in finding["text"] for finding in report["verdict"])


def test_explain_says_why_auto_chose_the_cpu(gpu):
    assert "cpu, because the call is so small" in command(
        "explain layer.onnx --dim n=1 --seconds 0"
    )


def test_the_page_draws_sorts_and_keeps_names_as_text(browser):
    model = onnx.load("layer.onnx")
    model.graph.node[0].name = HOSTILE
    onnx.save(model, "hostile.onnx")
    assert "\x1b" not in command("explain hostile.onnx --device cpu --seconds 0 --html page.html")
    probe = """<script>
        const rows = () => [...document.querySelectorAll("tbody tr")];
        const column = () => rows().map((row) => row.cells[1].textContent);
        const sorted = () => (document.querySelectorAll("th button")[1].click(), column());
        const count = (selector) => document.querySelectorAll(selector).length;
        document.body.textContent = JSON.stringify({
            title: document.title, orders: [sorted(), sorted()], images: count("img"),
            kernels: count("#timeline .memory, #timeline .arithmetic"),
            host: [...document.querySelectorAll("#timeline .host")].map((bar) => bar.textContent),
            bins: count("#latency rect"),
            verdict: count("#verdict p"), table: document.querySelector("tbody").textContent,
            fetched: performance.getEntriesByType("resource").length});
    </script>"""
    Path("probed.html").write_text(Path("page.html").read_text() + probe)
    browser = ["chromium", "--headless", "--no-sandbox", "--user-data-dir=profile"]
    browser += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    page = subprocess.run(
        [*browser, "--dump-dom", Path("probed.html").absolute().as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(\{.*\})", page)[1]))
    assert seen["orders"] == [["reduction", "matmul"], ["matmul", "reduction"]]
    assert (seen["title"], seen["images"], seen["fetched"]) == ("hotloop explain", 0, 0)
    assert (seen["kernels"], seen["bins"] > 0, seen["verdict"] > 0) == (2, True, True)
    assert [title.split(",")[0] for title in seen["host"]] == ["checks and look-ups"]
    assert HOSTILE.replace("\x1b", "\\x1b") in seen["table"]


def names_in(path):
    return Counter(event["name"] for event in json.loads(Path(path).read_text()))


def test_a_trace_has_the_phases_of_each_call_inside_it(device):
    session = hotloop.Session("layer.onnx", device=device)
    with session.profile("trace.json") as profile:
        for _ in range(3):
            session.run(FEED)
    session.run(FEED)
    phases = ["compute"] if device == "cpu" else ["copy_in", "launch", "wait", "copy_out"]
    once = {"process_name": 1, "compile": 1, "bind": 1 if device == "cpu" else 2}
    assert names_in("trace.json") == once | dict.fromkeys(["model_run", *phases], 3)
    events = json.loads(Path("trace.json").read_text())[1:]
    assert (profile.events, profile.dropped) == (len(events), 0)
    *_, phase, call = events
    assert (
        call["ts"] <= phase["ts"] <= phase["ts"] + phase["dur"] <= call["ts"] + call["dur"] + 0.002
    )


def test_a_full_ring_keeps_the_latest_events_and_counts_the_rest():
    session = hotloop.Session("layer.onnx", device="cpu")
    session.run(FEED)
    with session.profile("trace.json", capacity=10) as profile:
        for _ in range(100):
            session.run(FEED)
        with pytest.raises(hotloop.InputError, match="already"), session.profile("other.json"):
            pass
    assert (profile.events, profile.dropped) == (10, 190)
    assert json.loads(Path("trace.json").read_text())[0]["args"]["dropped_events"] == 190


def test_skipped_calls_are_neither_in_the_trace_nor_dropped():
    session = hotloop.Session("layer.onnx", device="cpu")
    with session.profile("trace.json", skip=2) as profile:
        for _ in range(5):
            session.run(FEED)
    assert (profile.events, profile.dropped) == (6, 0)
    assert (names_in("trace.json")["model_run"], names_in("trace.json")["compile"]) == (3, 0)
    with pytest.raises(hotloop.InputError, match="skip -1"), session.profile("no.json", skip=-1):
        pass


def test_the_command_traces_each_kernel_on_request(device):
    command(f"profile layer.onnx --dim n=4 --device {device} --calls 2 --kernels")
    names = names_in("trace.json")
    assert (names["model_run"], names["matmul"], names["reduction"]) == (2, 2, 2)


def test_check_prints_the_error_of_each_output(device):
    Path("affine.onnx").write_bytes(parse(AFFINE))
    lines = command(f"check affine.onnx --device {device}").splitlines()
    assert [line.split()[::2] for line in lines[2:]] == [["right", "y"], ["right", "total"]]


def test_check_names_the_node_at_which_results_part(device):
    """The evaluator sums in double. In float, 2**24 swallows each 1 that is added to it."""
    model = """g (float[8, 64] x, float[64, 8] w) => (float[8, 8] y, float[8, 64] fine) {
        a = Neg (x)
        fine = Abs (a)
        b = Neg (w)
        [cancels] c = MatMul (a, b)
        d = Relu (c)
        e = Sqrt (d)
        y = Neg (e)
    }"""
    Path("cancel.onnx").write_bytes(parse(model))
    x = np.ones((8, 64), np.float32)
    x[:, :16], x[:, -16:] = 2**24, -(2**24)
    np.savez("feed.npz", x=x, w=np.ones((64, 8), np.float32))
    result = finished(f"check cancel.onnx feed.npz --device {device} --precision fp32")
    assert result.returncode == 7
    wrong, right, parting = result.stdout.splitlines()[2:]
    assert (wrong.split()[::2], right.split()[::2]) == (["wrong", "y"], ["right", "fine"])
    assert parting.endswith('"cancels" (MatMul)')


def test_a_terminal_gets_progress_and_a_clean_stop_on_ctrl_c():
    ours, theirs = pty.openpty()
    words = [program(), "bench", "layer.onnx", "--device", "cpu", "--seconds", "100"]
    process = subprocess.Popen(words, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    shown = b""
    while b"timing" not in shown:
        shown += os.read(ours, 1000)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert os.read(ours, 1000).endswith(b"hotloop: interrupted\r\n")
    for descriptor in (ours, theirs):
        os.close(descriptor)
    piped = finished("bench layer.onnx --device cpu --seconds 0")
    assert (piped.stderr, "\x1b" in piped.stdout) == ("", False)
