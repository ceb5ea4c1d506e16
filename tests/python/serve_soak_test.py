"""Good, malformed and abandoned requests at once. HOTLOOP_SOAK_SECONDS=600 makes it a long run."""

import json
import os
import socket
import struct
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from servers import eventually, post, reply_on, serving
from small_models import WEIGHTED, parse

SECONDS = float(os.environ.get("HOTLOOP_SOAK_SECONDS", "3"))
CLIENTS = 8


def one_request(server, rng):
    x = rng.integers(-99, 99, (rng.choice([1, 1, 2, 7, 300]), 3))
    body = {"inputs": [{"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.tolist()}]}
    kind = rng.choice(["good", "good", "malformed", "cut short", "abandoned", "reset"])
    if kind == "malformed":
        text = bytearray(json.dumps(body).encode())
        text[rng.integers(len(text))] = rng.integers(256)
        status, reply = server.ask("/v2/models/m/infer", bytes(text))
        assert (status, "error" in reply) in [(200, False), (400, True)]
        return kind
    whole = post("m", body)
    with server.connect() as connection:
        connection.sendall(whole[: rng.integers(len(whole))] if kind == "cut short" else whole)
        if kind == "good":
            assert reply_on(connection)[1]["outputs"][1]["data"] == (x @ [1, 10, 100]).tolist()
        if kind in {"good", "reset"}:  # A reset leaves no port waiting.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    return kind


def megabytes_of(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmRSS:")[1].split()[0]) / 1024


def test_mixed_requests_get_right_answers_and_leave_nothing_behind(tmp_path, device):
    (tmp_path / "m.onnx").write_bytes(parse(WEIGHTED))
    with serving(tmp_path / "m.onnx", device=device) as server:
        kinds = Counter()

        def client(seed, end):
            rng = np.random.default_rng(seed)
            while time.monotonic() < end:
                kinds[one_request(server, rng)] += 1

        def stretch(number, seconds):
            seeds, end = [(number, i) for i in range(CLIENTS)], time.monotonic() + seconds
            with ThreadPoolExecutor(CLIENTS) as pool:
                list(pool.map(client, seeds, [end] * CLIENTS))
            return megabytes_of(server.process)

        def open_files():
            return len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))

        warm = stretch(0, max(SECONDS / 10, 1))
        files = open_files()
        last = stretch(1, SECONDS)
        print(f"{dict(kinds)}; {warm:.1f} MB once warm, and {last:.1f} MB at the end")
        assert len(kinds) == 5
        assert last <= warm + 16
        eventually(lambda: open_files() <= files)
