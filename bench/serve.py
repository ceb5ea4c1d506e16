"""Times `hotloop serve` on the loopback: one client beside a call in process, and many clients.

`hotloop` must be on the PATH, and for many clients `perf_analyzer` too. The exit status is 1 if a
reply is wrong.
"""

import argparse
import contextlib
import csv
import json
import socket
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import hotloop
from bench import command
from bench.accuracy import TOLERANCE, worst_error
from bench.cases import ZOO, Feed
from bench.store import Store, fill
from bench.timing import microseconds
from bench.workers import cores

DATATYPES = {"float32": "FP32", "float16": "FP16", "int64": "INT64", "uint8": "UINT8"}
DTYPES = {datatype: name for name, datatype in DATATYPES.items()}
JSON_LENGTH = "Inference-Header-Content-Length"
ROUNDS = 7


@contextlib.contextmanager
def server(path: Path, feed: Feed) -> Iterator[int]:
    """The port of a server that has the model warm, under the name "model"."""
    line = ["hotloop", "serve", f"model={path}", "--port=0"]
    line += [f"--shape={name}={'x'.join(map(str, array.shape))}" for name, array in feed.items()]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            listening, ready = process.stderr.readline(), process.stderr.readline()
            if "is ready" not in ready:
                raise RuntimeError(listening + ready)
            yield int(listening.rsplit(":", 1)[1])
        finally:
            process.terminate()


def client(connection: socket.socket, feed: Feed) -> Callable[[], Feed]:
    """A call with binary tensors. It is written out, so that little of its time is the client's."""
    inputs = [
        {"name": name, "datatype": DATATYPES[array.dtype.name], "shape": array.shape}
        | {"parameters": {"binary_data_size": array.nbytes}}
        for name, array in feed.items()
    ]
    text = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
    body = text + b"".join(array.tobytes() for array in feed.values())
    head = f"POST /v2/models/model/infer HTTP/1.1\r\nContent-Length: {len(body)}\r\n"
    request = f"{head}{JSON_LENGTH}: {len(text)}\r\n\r\n".encode() + body
    reader = connection.makefile("rb")

    def call() -> Feed:
        connection.sendall(request)
        _, *lines = iter(reader.readline, b"\r\n")
        headers = dict(line.decode().split(": ", 1) for line in lines)
        return {
            output["name"]: np.frombuffer(
                reader.read(output["parameters"]["binary_data_size"]), DTYPES[output["datatype"]]
            ).reshape(output["shape"])
            for output in json.loads(reader.read(int(headers[JSON_LENGTH])))["outputs"]
        }

    return call


def one_client(path: Path, feed: Feed, port: int) -> tuple[float, float, float]:
    """The median microseconds in process and through the server, and their results' distance."""
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        calls = partial(hotloop.Session(path).run, feed), client(connection, feed)
        error = worst_error(calls[1](), calls[0]())[0]
        rounds = [
            [statistics.median(microseconds(call, 0.1)) for call in calls] for _ in range(ROUNDS)
        ]
    direct, served = map(statistics.median, zip(*rounds, strict=True))
    return direct, served, error


def requests_a_second(feed: Feed, port: int, clients: int) -> float:
    with tempfile.NamedTemporaryFile("r", suffix=".csv") as report:
        line = ["perf_analyzer", "-m", "model", "-u", f"127.0.0.1:{port}", "-f", report.name]
        line += ["--concurrency-range", str(clients), "--input-data", "zero", "-p", "1000"]
        line += ["--stability-percentage", "50"]
        for name, array in feed.items():
            line += ["--shape", f"{name}:{','.join(map(str, array.shape))}"]
        subprocess.run(line, check=True, stdout=subprocess.DEVNULL)
        return float(next(csv.DictReader(report))["Inferences/Second"])


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.serve", description=__doc__)
    add = parser.add_argument
    add("--cases", nargs="+", default=["resnet50_b1", "minilm_b1"], metavar="PATTERN")
    add("--clients", type=int, default=64, help="0 leaves perf_analyzer out")
    add("--store", type=Path, default=Path("build/bench"), help="for the exports")
    options = parser.parse_args()
    cases = command.chosen_cases(parser, ZOO, options.cases)
    store = Store.under(options.store)
    if fill(store, cases, "model", cores()):
        return 1
    print("| Case | In process, us | Served, us | More, us | Difference | Requests a second |")
    print("|---|--:|--:|--:|--:|--:|")
    worst = 0.0
    for case in cases:
        path, feed = store.model(case.model), store.feed(case)
        with server(path, feed) as port:
            direct, served, error = one_client(path, feed, port)
            rate = (
                f"{requests_a_second(feed, port, options.clients):.0f}" if options.clients else ""
            )
        cells = [case.name, *(f"{us:.0f}" for us in (direct, served, served - direct))]
        command.say(f"| {' | '.join([*cells, f'{error:.1e}', rate])} |")
        worst = max(worst, error)
    return int(worst > TOLERANCE["tf32"])


if __name__ == "__main__":
    sys.exit(main())
