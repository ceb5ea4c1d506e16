"""Starts `hotloop serve` on a free port of the loopback, and talks plain HTTP to it."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import time
from dataclasses import dataclass

from commands import program


@dataclass
class Server:
    process: subprocess.Popen
    port: int
    first_words: str

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=30)

    def ask(self, path, body=None, headers=None, method=None):
        """The status and the body, which is parsed if it is JSON."""
        if isinstance(body, dict):
            body = json.dumps(body)
        method = method or ("GET" if body is None else "POST")
        client = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        with contextlib.closing(client):
            client.request(method, path, body, headers or {})
            return outcome(client.getresponse())

    def metric(self, name):
        lines = self.ask("/metrics")[1].decode().splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(name + " "))

    def await_metric(self, name, value):
        eventually(lambda: self.metric(name) == value)


def eventually(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def outcome(response):
    body = response.read()
    is_json = response.getheader("Content-Type") == "application/json"
    return response.status, json.loads(body) if is_json else body


def reply_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return outcome(response)


def post(model, body):
    """The bytes of an inference request."""
    body = json.dumps(body).encode()
    head = f"POST /v2/models/{model}/infer HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


@contextlib.contextmanager
def serving(*words, device="cpu", **environment):
    line = [program(), "serve", "--port", "0", "--device", device, *map(str, words)]
    process = subprocess.Popen(
        line, stderr=subprocess.PIPE, encoding="utf-8", env=os.environ | environment
    )
    try:
        said = ""
        while "listening on" not in said:
            latest = process.stderr.readline()
            assert latest, said
            said += latest
        yield Server(process, int(said.rsplit(":", 1)[1]), said)
        process.terminate()
        assert process.wait(60) == 0
    finally:
        process.kill()
        process.communicate()
