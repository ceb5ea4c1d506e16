"""Signals, forks, exits, threads and memory. Each case has a process of its own."""

import os
import subprocess
import sys
import textwrap

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from text_models import parse

PRELUDE = """
import os, signal, sys, threading, time
import numpy as np
import hotloop

def load(threads=2):
    return hotloop.Session(sys.argv[1], device="cpu", threads=threads)

def megabytes(field):
    line = next(line for line in open("/proc/self/status") if line.startswith(field))
    return int(line.split()[1]) / 1024

def run_for_ever(session):
    feed = {"x": [0, 0], "n": 2**40}
    threading.Thread(target=session.run, args=[feed], daemon=True).start()

def in_child(action):
    if os.fork() == 0:
        signal.alarm(60)
        action()
        os._exit(0)
    assert os.wait()[1] == 0
"""

LOOP = """g (float[2] x, int64 n) => (float[2] y) <float one = {{1}}, bool yes = {{1}}> {{
    y = Loop(n, yes, x) <body = b (int64 i, bool go, float[2] s) => (bool on, float[2] t) {{
        t = Add(s, one)
        {}
    }}>
}}"""

# Each takes time in proportion to n, and gives [3, 3] for x = [0, 0] and n = 3.
SLOW = {
    "counted loop": LOOP.format("on = Identity(go)"),
    "open loop": LOOP.format("m = ReduceMax<keepdims = 0>(t) on = Cast<to = 9>(m)"),
    "host loop": LOOP.format("p = NonZero(t) m = Size(p) on = Cast<to = 9>(m)"),
    "one kernel": """g (float[2] x, int64 n) => (float[2] y)
        <int64 zero = {0}, int64 one = {1}, int64[1] rows = {0}, int64[1] columns = {1}> {
        all = Range(zero, n, one)
        column = Unsqueeze(all, columns)
        numbers = Cast<to = 1>(column)
        sums = Add(numbers, x)
        y = ReduceSum<keepdims = 0>(sums, rows)
    }""",
}

PRODUCT = "g (float[n, n] x) => (float[n, n] y) { p = MatMul(x, x) y = Relu(p) }"


@pytest.fixture
def script(tmp_path):
    def run(model, code):
        onnx.save(parse(model) if isinstance(model, str) else model, tmp_path / "model.onnx")
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), tmp_path / "model.onnx"]
        environment = {name: value for name, value in os.environ.items() if "OMP_" not in name}
        environment["OPENBLAS_NUM_THREADS"] = "1"
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=environment)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


@pytest.mark.parametrize("kind", SLOW)
def test_ctrl_c_ends_a_call_and_spares_the_session(kind, script):
    code = """
        session = load()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            session.run({"x": [0, 0], "n": 2**40})
        except KeyboardInterrupt:
            print(session.run({"x": [0, 0], "n": 3})["y"])
    """
    assert script(SLOW[kind], code) == "[3. 3.]"


def test_ctrl_c_ends_a_long_compilation(script):
    layers = " ".join(f"t{n} = Tanh(s{n}) s{n + 1} = Softmax(t{n})" for n in range(20_000))
    code = """
        session = load()
        signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
        try:
            session.run({"s0": [0, 0]})
        except KeyboardInterrupt:
            print(session.stats()["compiles"])
    """
    assert script(f"g (float[n] s0) => (float[n] s20000) {{ {layers} }}", code) == "0"


def test_a_long_compilation_shows_on_a_terminal_until_it_ends(script, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    layers = " ".join(f"t{n} = Tanh(s{n}) s{n + 1} = Softmax(t{n})" for n in range(40_000))
    code = """
        ours, theirs = os.openpty()
        os.dup2(theirs, 2)
        shown = []
        def interrupt():
            shown.append(os.read(ours, 4))
            os.kill(os.getpid(), signal.SIGINT)
        session = load()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt, daemon=True).start()
        try:
            session.run({"s0": [0, 0]})
        except KeyboardInterrupt:
            os.write(2, b"end")
        while not shown[-1].endswith(b"end"):
            shown[0] += os.read(ours, 1000)
        print(shown[0])
    """
    shown = script(f"g (float[n] s0) => (float[n] s40000) {{ {layers} }}", code)
    assert "hotloop: compiling the model" in shown
    assert shown.endswith(r"\r\x1b[Kend'")


def test_the_interpreter_exits_with_calls_in_flight(script):
    code = """
        session = load()
        run_for_ever(session)
        def call_and_call():
            while True:
                session.run({"x": [0, 0], "n": 1000})
        threading.Thread(target=call_and_call, daemon=True).start()
        time.sleep(0.3)
        print("done")
    """
    assert script(SLOW["counted loop"], code) == "done"


def test_a_child_of_fork_runs_old_and_new_sessions(script):
    code = """
        def check(session):
            print((session.run({"x": np.ones((256, 256), "f")})["y"] == 256).all(), flush=True)
        session = load()
        check(session)
        in_child(lambda: [check(session), check(load())])
        check(session)
    """
    assert script(PRODUCT, code).split() == ["True"] * 4


def test_a_child_of_fork_is_refused_a_session_that_was_running(script):
    code = """
        session = load()
        run_for_ever(session)
        while session.stats()["binds"] == 0:
            time.sleep(0.01)
        def child():
            try:
                session.run({"x": [0, 0], "n": 3})
            except hotloop.DeviceError as error:
                print(error, load().run({"x": [0, 0], "n": 3})["y"], flush=True)
        in_child(child)
    """
    assert script(SLOW["counted loop"], code).endswith("make a new session in the child [3. 3.]")


def test_a_child_of_fork_makes_the_kernels_that_its_parent_was_making(script):
    model = "g (float[1, 8, n, n] x, float[8, 8, 3, 3] w) => (float[] y) { y = Conv(x, w) }"
    code = """
        def check(size):
            feed = {"x": np.ones((1, 8, size, size), "f"), "w": np.ones((8, 8, 3, 3), "f")}
            assert (load(1).run(feed)["y"] == 72).all()
        sizes = [4]
        def grow():
            while sizes[-1] < 60:
                check(sizes[-1])
                sizes.append(sizes[-1] + 1)
        check(3)
        grower = threading.Thread(target=grow)
        grower.start()
        while grower.is_alive():
            in_child(lambda: check(sizes[-1]))
        print(sizes[-1])
    """
    assert script(model, code) == "60"


def test_a_child_of_fork_can_submit(script):
    code = """
        session = load()
        feed = {"x": np.ones((2, 2), "f")}
        serving, forked = threading.Event(), threading.Event()

        def hold_up_the_server(future):
            if threading.current_thread() is not threading.main_thread():
                serving.set()
                forked.wait()

        while not serving.wait(0.01):
            session.submit(feed).add_done_callback(hold_up_the_server)
        in_child(lambda: print(session.submit(feed).result()["y"].sum(), flush=True))
        forked.set()
    """
    assert script(PRODUCT, code) == "8.0"


@pytest.mark.parametrize(("threads", "started"), [(0, 0), (1, 0), (3, 2)])
def test_threads_follow_the_option_or_else_the_affinity(threads, started, script):
    code = f"""
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        before = len(os.listdir("/proc/self/task"))
        load({threads}).run({{"x": np.ones((256, 256), "f")}})
        print(len(os.listdir("/proc/self/task")) - before)
    """
    assert int(script(PRODUCT, code)) == started


def test_idle_threads_go_to_sleep(script):
    code = """
        session = load()
        session.run({"x": np.ones((256, 256), "f")})
        others = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
        def states():
            return {open(f"/proc/self/task/{id}/stat").read().rsplit(")")[1][1] for id in others}
        while states() != {"S"}:
            time.sleep(0.01)
        print(time.process_time() - time.thread_time())
    """
    assert float(script(PRODUCT, code)) < 0.5  # Seconds of processor time, which load leaves alone.


def test_memory_stays_flat(script):
    code = """
        def work(sessions, calls):
            for _ in range(sessions):
                session = load(1)
                session.run(feed)
            for _ in range(calls):
                session.run(feed)
            return megabytes("RssAnon")
        feed = {"x": np.ones((2, 2), "f")}
        before = work(50, 1000)
        print(work(1000, 1_000_000) - before)
    """
    assert float(script(PRODUCT, code)) < 0.5


def test_new_lengths_of_audio_keep_no_memory(script):
    model = """g (float[1, 32, n] x, float[32, 32, 3] w) => (float[1, 32, n] y) {
        y = Conv <pads = [1, 1]> (x, w)
    }"""
    code = """
        session, x = load(), np.ones((1, 32, 40020), np.float32)
        w = np.ones((32, 32, 3), np.float32)
        session.run({"x": x, "w": w})
        before = megabytes("VmRSS")
        for length in range(40000, 40010):
            assert session.run({"x": x[..., :length], "w": w})["y"][0, 0, -2:].tolist() == [96, 64]
        print(megabytes("VmRSS") - before)
    """
    assert float(script(model, code)) < 50


def test_a_memory_cap_is_an_error_at_any_stage(script):
    nodes = " ".join(f"v{step + 1} = Add(v{step}, v0)" for step in range(10_000))
    code = """
        import resource
        def attempt(spare):
            resource.setrlimit(resource.RLIMIT_AS, [int(megabytes("VmSize") + spare) << 20, -1])
            try:
                return load(1).run({"v0": [1]})["v10000"].item()
            except hotloop.DeviceError as error:
                return "refused" if "memory" in str(error) else error
        for spare in (2, 4, 8, 12, 16, 24, 1000):
            in_child(lambda: print(attempt(spare), flush=True))
    """
    answers = script(f"g (float[1] v0) => (float[1] v10000) {{ {nodes} }}", code).split()
    assert list(dict.fromkeys(answers)) == ["refused", "10001.0"]


def test_weights_are_held_once(script):
    layers = 32  # Of 4 MiB each, at every alignment in the file.
    weights = [
        numpy_helper.from_array(np.eye(1024, dtype="f") * (1 + layer / 64), "w" * (layer + 1))
        for layer in range(layers)
    ]
    model = parse(f"g (float[4, 1024] v0) => (float[4, 1024] v{layers}) {{}}")
    model.graph.initializer.extend(weights)
    for layer, tensor in enumerate(weights):
        model.graph.node.append(
            helper.make_node("MatMul", [f"v{layer}", tensor.name], [f"v{layer + 1}"])
        )
    code = """
        before = megabytes("VmRSS")
        load().run({"v0": np.ones((4, 1024), "f")})
        print(megabytes("VmHWM") - before)
    """
    assert float(script(model, code)) < 1.4 * 4 * layers


@pytest.mark.parametrize("body", ["y = Tanh(x)", "y = MatMul(x, x)"])
def test_threads_that_the_system_refuses_are_an_error(body, script):
    code = """
        import resource
        x = np.zeros((1500, 1500), "f")
        resource.setrlimit(resource.RLIMIT_AS, [int(megabytes("VmSize") + 600) << 20, -1])
        try:
            load(1000).run({"x": x})
        except hotloop.DeviceError as error:
            print("refuses to start" in str(error), load(2).run({"x": x})["y"].max())
    """
    assert script(f"g (float[n, n] x) => (float[n, n] y) {{ {body} }}", code) == "True 0.0"


@pytest.mark.parametrize("cap", ["", "resource.setrlimit(resource.RLIMIT_AS, [room, -1])"])
def test_run_many_sizes_its_batches_by_their_working_memory(cap, script):
    # A request is 4 KB, and takes 4 MB on the way.
    model = """g (float[n, 1024, 1] x) => (float[] y) <int64[2] inner = {1, 2}> {
        t = Transpose<perm = [0, 2, 1]>(x)  p = Mul(x, t)  q = MatMul(p, x)  y = ReduceMax(q, inner)
    }"""
    code = f"""
        import resource
        session, feed = load(1), {{"x": np.ones((1, 1024, 1), "f")}}
        session.run(feed)
        before, room = megabytes("VmRSS"), int(megabytes("VmSize") + 50) << 20
        {cap}
        print({{each["y"].item() for each in session.run_many([feed] * 300)}})
        print(megabytes("VmHWM") - before < 600, session.stats()["kernels"] < 300)
    """
    assert script(model, code).split() == ["{1024.0}", "True", "True"]
