"""How `hotloop serve` starts, queues, guards and stops."""

import json
import os
import signal
import socket

import pytest
from commands import command
from servers import eventually, post, reply_on, serving
from small_models import CONTAINERS, parse

DOUBLE = "double (float[batch, 2] x) => (float[batch, 2] y) { y = Add (x, x) }"
CENTRED = """
    centred (float[batch, 2] x) => (float[batch, 2] y) <int64[1] axes = {0}> {
        mean = ReduceMean (x, axes)
        y = Sub (x, mean)
    }
"""
PICK = """
    pick (int64[batch, 2] x) => (float[batch, 2] y) <float[3] table = {10, 20, 30}> {
        y = Gather (table, x)
    }
"""
INFER = "/v2/models/m/infer"
QUEUE = 'hotloop_queue_length{model="m"}'


def request(*values, datatype="FP32"):
    shape = [len(values) // 2, 2]
    return {"inputs": [{"name": "x", "datatype": datatype, "shape": shape, "data": values}]}


def data_in(outcome):
    assert outcome[0] == 200, outcome
    return outcome[1]["outputs"][0]["data"]


@pytest.fixture
def saved(tmp_path):
    def save(text=DOUBLE):
        (tmp_path / "m.onnx").write_bytes(parse(text))
        return tmp_path / "m.onnx"

    return save


@pytest.fixture
def gate(tmp_path, saved, monkeypatch):
    """A pipe in place of the first file of HOTLOOP_DUMP. Compilation waits until it is read."""
    monkeypatch.setenv("HOTLOOP_DUMP", str(tmp_path / "dump"))
    command(["check", saved(), "--device", "cpu"])
    first = min((tmp_path / "dump").iterdir())
    first.unlink()
    os.mkfifo(first)
    return first


def queue_up(server, bodies):
    """The connections of requests that wait in this order, behind the first, which is running."""
    connections = []
    for body in bodies:
        connections.append(server.connect())
        connections[-1].sendall(post("m", body))
        server.await_metric('hotloop_requests_total{model="m"}', len(connections))
        server.await_metric(QUEUE, len(connections) - 1)
    return connections


def replies_on(connections):
    replies = [reply_on(connection) for connection in connections]
    for connection in connections:
        connection.close()
    return replies


@pytest.mark.parametrize(
    ("model", "answer", "calls"),
    [(DOUBLE, lambda x: [2 * x, -2 * x], 3), (CENTRED, lambda x: [0, 0], 7)],
)
def test_waiting_requests_are_batched_only_where_that_is_safe(saved, gate, model, answer, calls):
    bodies = [request(x, -x) for x in range(6)]
    bodies.insert(3, request(0, 0, 0, 0))
    with serving(saved(model)) as server:
        connections = queue_up(server, bodies)
        gate.read_text()
        results = [data_in(reply) for reply in replies_on(connections)]
        assert results.pop(3) == [0, 0, 0, 0]
        assert results == [answer(x) for x in range(6)]
        assert server.metric('hotloop_batch_size_count{model="m"}') == calls
        assert server.metric('hotloop_batch_size_sum{model="m"}') == 7


def test_a_request_fails_alone_and_one_may_be_abandoned(saved, gate):
    bodies = [request(0, x, datatype="INT64") for x in (0, 1, 99, 1, 2)]
    with serving(saved(PICK)) as server:
        connections = queue_up(server, bodies)
        connections.pop(3).close()
        gate.read_text()
        replies = replies_on(connections)
        assert replies.pop(2)[0] == 400
        assert [data_in(reply) for reply in replies] == [[10, 10], [10, 20], [10, 30]]


def test_a_full_queue_refuses_at_once(saved, gate):
    with serving(saved(), "--max-queue", 2) as server:
        connections = queue_up(server, [request(1, 2)] * 3)
        status, reply = server.ask(INFER, request(1, 2))
        assert (status, "--max-queue" in reply["error"]) == (503, True)
        gate.read_text()
        assert [data_in(reply) for reply in replies_on(connections)] == [[2, 4]] * 3
        assert data_in(server.ask(INFER, request(3, 4))) == [6, 8]


@pytest.mark.parametrize("shape", ["x=1x2", "m:x=1x2"])
def test_a_model_is_ready_once_it_is_warm(saved, gate, shape):
    with serving(saved(), "--shape", shape) as server:
        routes = ["/v2/health/live", "/v2/health/ready", "/v2/models/m/ready"]
        assert [server.ask(route)[0] for route in routes] == [200, 400, 400]
        gate.read_text()
        eventually(lambda: all(server.ask(route)[0] == 200 for route in routes))


def is_refused(server):
    try:
        server.connect().close()
    except ConnectionError:
        return True
    return False


def test_sigterm_finishes_the_requests_in_flight(saved, gate):
    with serving(saved()) as server, server.connect() as idle, server.connect() as slow:
        slow.sendall((whole := post("m", request(5, 6)))[:-5])
        connections = queue_up(server, [request(1, 2), request(3, 4)])
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: is_refused(server))
        assert idle.recv(1) == b""
        slow.sendall(whole[-5:])
        gate.read_text()
        results = [data_in(reply) for reply in replies_on([*connections, slow])]
        assert results == [[2, 4], [6, 8], [10, 12]]
        assert server.process.wait(60) == 0


def test_a_large_body_is_refused_however_it_is_sent(saved):
    with serving(saved(), "--max-body", "1KB") as server:
        small = json.dumps(request(1, 2)).encode()
        assert data_in(server.ask(INFER, small.ljust(1000))) == [2, 4]
        assert data_in(server.ask(INFER, iter([small[:9], small[9:]]))) == [2, 4]
        for body in (small.ljust(1001), bytes(20_000_000), iter([bytes(600)] * 2)):
            status, reply = server.ask(INFER, body)
            assert (status, "--max-body" in reply["error"]) == (413, True)
        with server.connect() as connection:
            connection.sendall(f"POST {INFER} HTTP/1.1\r\nContent-Length: 9999\r\n\r\n".encode())
            assert reply_on(connection)[0] == 413


def test_megabytes_go_there_and_back(saved):
    values = list(range(400_000))
    with serving(saved()) as server:
        assert data_in(server.ask(INFER, request(*values))) == [2 * x for x in values]
        assert server.ask(INFER, json.dumps(request(*values))[:-1])[0] == 400


def test_deep_json_is_refused(saved):
    with serving(saved(), "--max-json-depth", 5) as server:
        nested = request(1, 2)
        nested["inputs"][0]["data"] = [[1, 2]]
        assert data_in(server.ask(INFER, nested)) == [2, 4]
        nested["inputs"][0]["data"] = [[[1, 2]]]
        for body in (nested, "[" * 1_000_000):
            status, reply = server.ask(INFER, body)
            assert (status, "--max-json-depth" in reply["error"]) == (400, True)


@pytest.mark.parametrize("sent", [10, -5])
def test_a_request_that_does_not_arrive_times_out(saved, sent):
    with serving(saved(), "--request-timeout", 0.5) as server, server.connect() as patient:
        with server.connect() as connection:
            connection.sendall(post("m", request(1, 2))[:sent])
            status, reply = reply_on(connection)
        assert (status, "--request-timeout" in reply["error"]) == (408, True)
        patient.sendall(post("m", request(1, 2)))
        assert data_in(reply_on(patient)) == [2, 4]


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\x16\x03\x01 hello\r\n\r\n", 400),
        (b"GET /v2 HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400),
        (b"GET /v2 HTTP/1.1\r\nLong: " + b"a" * 100_000 + b"\r\n\r\n", 431),
        (post("m", request(1, 2))[:-5], 400),
    ],
    ids=["tls", "length", "headers", "cut"],
)
def test_broken_http_gets_the_protocol_s_error(saved, sent, status):
    with serving(saved()) as server, server.connect() as connection:
        connection.sendall(sent)
        connection.shutdown(socket.SHUT_WR)
        actual, reply = reply_on(connection)
        assert (actual, list(reply)) == (status, ["error"])


def test_a_client_that_asks_first_is_told_to_continue(saved):
    head, body = post("m", request(1, 2)).split(b"\r\n\r\n")
    with serving(saved()) as server, server.connect() as connection:
        connection.sendall(head + b"\r\nExpect: 100-continue\r\n\r\n")
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(body)
        assert data_in(reply_on(connection)) == [2, 4]


def test_a_token_guards_every_route_but_health(saved):
    with serving(saved(), HOTLOOP_SERVE_TOKEN="sesame") as server:
        assert server.ask("/v2/health/live")[0] == server.ask("/v2/health/ready")[0] == 200
        routes = [f"/v2/models/m{end}" for end in ("", "/ready", "/config", "/stats")]
        for route, body in [
            (INFER, request(1, 2)),
            *((it, None) for it in ["/v2", "/metrics", *routes]),
        ]:
            assert server.ask(route, body)[0] == 401
            for wrong in (
                "Bearer",
                "Bearer sesam",
                "Bearer sesamesesame",
                "Basic sesame",
                "sesame",
            ):
                assert server.ask(route, body, {"Authorization": wrong})[0] == 401
            assert server.ask(route, body, {"authorization": "bearer sesame"})[0] == 200
        assert server.ask("/v2/models/absent")[0] == 401


@pytest.mark.parametrize(
    ("host", "token", "warns"),
    [("0.0.0.0", "", True), ("0.0.0.0", "a", False), ("127.0.0.1", "", False)],
)
def test_listening_beyond_the_loopback_without_a_token_warns(saved, host, token, warns):
    with serving(saved(), "--host", host, HOTLOOP_SERVE_TOKEN=token) as server:
        assert ("warning" in server.first_words) == warns


def test_what_cannot_be_served_is_refused_at_the_start(saved):
    def refusal(*words, status=5):
        return command(["serve", "--device", "cpu", *map(str, words)], status)

    assert 'two models are named "m"' in refusal(saved(), saved())
    assert "names no input" in refusal(saved(), "--shape", "z=1x2")
    assert '"x"' in refusal(saved(), "--port", 0, "--shape", "x=1x3")
    assert "absent.onnx" in refusal("m=absent.onnx", status=3)
    with serving(saved()) as server:
        assert "cannot listen" in refusal(saved(), "--port", server.port)
    assert 'cannot carry "items"' in refusal(saved(CONTAINERS), status=4)
