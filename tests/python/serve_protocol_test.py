"""What `hotloop serve` answers, to Triton's client and to requests that break the protocol."""

import json

import ml_dtypes
import numpy as np
import pytest
import tritonclient.http as triton
from servers import serving
from small_models import AFFINE, parse, single_node
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, "float16", "float32", "float64"]
ODD_NAME = 'my "modèl" 100%'
LABELS = """
    labels (int64[n] x) => (string[n] y) {
        y = ai.onnx.ml.LabelEncoder <keys_int64s = [1, 2], values_strings = ["één", "two"]> (x)
    }
"""
MIXED = """
    mixed (uint8[n] counts, double[n] x) => (double[n] y) {
        wide = Cast <to = 11> (counts)
        y = Mul (wide, x)
    }
"""
X = {"name": "x", "datatype": "FP32", "shape": [2, 3], "data": [1, 2, 3, 4, 5, 6]}
SCALE = {"name": "scale", "datatype": "FP32", "shape": [3], "data": [1, 10, 100]}
INFER = "/v2/models/affine/infer"
LENGTH = "Inference-Header-Content-Length"


@pytest.fixture(scope="module")
def server(tmp_path_factory, device):
    folder = tmp_path_factory.mktemp("served")
    models = {name: single_node("Transpose", np.dtype(name)) for name in DTYPES}
    models["bfloat16"] = single_node("Transpose", np.dtype(ml_dtypes.bfloat16))
    models |= {"affine": parse(AFFINE), ODD_NAME: parse(AFFINE), "labels": parse(LABELS)}
    models["mixed"] = parse(MIXED)
    for name, model in models.items():
        (folder / f"{name}.onnx").write_bytes(model)
    with serving(*folder.iterdir(), f"twin={folder}/affine.onnx", device=device) as running:
        yield running


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as connected:
        yield connected


def tensor(name, array, binary=True, datatype=None):
    made = triton.InferInput(name, list(array.shape), datatype or np_to_triton_dtype(array.dtype))
    made.set_data_from_numpy(array, binary_data=binary)
    return made


def infer(client, model, x, binary=True):
    wanted = triton.InferRequestedOutput("y", binary_data=binary)
    return client.infer(model, [x], outputs=[wanted]).as_numpy("y")


def extremes(dtype):
    if dtype == "bool":
        return np.array([[True, False, True], [False, False, True]])
    if dtype in INTEGERS:
        return np.array([[np.iinfo(dtype).min, 0, 1], [2, 100, np.iinfo(dtype).max]], dtype)
    limits = np.finfo(dtype)
    rows = [[limits.min, limits.tiny, 1 / 3, -0.0], [np.inf, -np.inf, np.nan, limits.max]]
    return np.array(rows, dtype)


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_goes_there_and_back(client, dtype, binary):
    for x in (extremes(dtype), np.zeros((0, 3), dtype)):
        y = infer(client, dtype, tensor("x", x, binary), binary)
        np.testing.assert_array_equal(y, x.T, strict=True)
        assert np.array_equal(np.signbit(y), np.signbit(x.T))


def test_bfloat16_goes_there_and_back(server):
    x = np.array([[1, 2.5], [-3, 2.0**100]], ml_dtypes.bfloat16)
    given = {
        "name": "x",
        "datatype": "BF16",
        "shape": [2, 2],
        "parameters": {"binary_data_size": 8},
    }
    text = json.dumps({"inputs": [given]}).encode()
    _, reply = server.ask("/v2/models/bfloat16/infer", text + x.tobytes(), {LENGTH: len(text)})
    assert np.array_equal(np.float32(reply["outputs"][0]["data"]), np.float32(x.T).ravel())


@pytest.mark.parametrize("binary", [True, False])
def test_class_labels_come_as_bytes(client, binary):
    y = infer(client, "labels", tensor("x", np.array([2, 1])), binary)
    assert [label.decode() if binary else label for label in y] == ["two", "één"]


@pytest.mark.parametrize("model", ["affine", "twin", ODD_NAME])
def test_binary_and_json_mix_in_one_request(client, model):
    x, scale = np.float32([[1, 2, 3]]), np.float32([1, 10, 100])
    wanted = [triton.InferRequestedOutput(*pair) for pair in (("total", False), ("y", True))]
    inputs = [tensor("x", x, False), tensor("scale", scale)]
    result = client.infer(model, inputs, "1", wanted, request_id='a"\n</b>')
    assert result.as_numpy("y").tolist() == [[1, 20, 300]]
    assert result.as_numpy("total").tolist() == [321]
    assert (result.get_response()["id"], result.get_response()["model_name"]) == ('a"\n</b>', model)
    assert client.infer(model, inputs).as_numpy("total").tolist() == [321]


@pytest.mark.parametrize("count", [3, 8])
def test_binary_tensors_may_start_at_any_byte(client, count):
    counts, x = np.arange(count, dtype=np.uint8), np.linspace(1, 2, count)
    result = client.infer("mixed", [tensor("counts", counts), tensor("x", x)])
    assert result.as_numpy("y").tolist() == (counts * x).tolist()


def test_the_server_and_its_models_describe_themselves(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("affine")
    assert not client.is_model_ready("absent")
    assert not client.is_model_ready("affine", "2")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert client.get_model_metadata("affine")["inputs"] == [
        {"name": "x", "datatype": "FP32", "shape": [-1, 3]},
        {"name": "scale", "datatype": "FP32", "shape": [3]},
    ]
    config = client.get_model_config("labels")
    assert config["max_batch_size"] == 0
    assert config["output"] == [{"name": "y", "data_type": "TYPE_STRING", "dims": [-1]}]
    before = client.get_inference_statistics("labels")["model_stats"][0]["inference_count"]
    infer(client, "labels", tensor("x", np.array([1])))
    assert client.get_inference_statistics("labels")["model_stats"][0]["inference_count"] > before


def test_the_client_gets_the_session_s_message(client):
    with pytest.raises(InferenceServerException, match="scale"):
        client.infer("affine", [tensor("x", np.float32([[1, 2, 3]]))])


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf", b"\r\n"])
def test_json_may_be_nested_and_saved_by_any_editor(server, start):
    request = {"inputs": [SCALE, X | {"data": [[1, 2, 3], [4.0, 5, 6e0]]}], "id": "[[[ NaN \\"}
    text = json.dumps(request, indent="\t").replace("\n", "\r\n")
    status, reply = server.ask(INFER, start + text.encode())
    assert (status, reply["id"], reply["outputs"][1]["data"]) == (200, request["id"], [321, 654])


def with_x(**changes):
    return {"inputs": [{key: it for key, it in (X | changes).items() if it is not None}, SCALE]}


def with_outputs(*outputs):
    return with_x() | {"outputs": outputs}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"", "not JSON"),
        (b'{"inputs": [', "not JSON"),
        (b'{"id": "\xff"}', "UTF-8"),
        (b'{"inputs": 1e999}', "too large"),
        (b"[]", '"inputs"'),
        ({"inputs": {}}, '"inputs" must be of the type array'),
        ({"inputs": [3]}, '"name"'),
        ({"inputs": [X, X, SCALE]}, '"x" is given twice'),
        (with_x() | {"id": 5}, '"id"'),
        (with_x(name="z"), '"z"'),
        (with_x(datatype="FLOAT"), '"FLOAT", and not one of BOOL'),
        (with_x(datatype="INT32"), "float32"),
        (with_x(shape=[3, 2]), '"x"'),
        (with_x(shape=[-1, 3]), "none negative"),
        (with_x(shape=[2**63, 3]), "none negative"),
        (with_x(shape=[2**40, 2**40]), "cannot have an axis"),
        (with_x(shape=[2**40, 3]), "its data has 6"),
        (with_x(shape=[1] * 33), "at most 32"),
        (with_x(data=None), "either"),
        (with_x(data=[1, 2, "3", 4, 5, 6]), "element 2"),
        (with_x(data=[1, None, 3, 4, 5, 6]), "element 1"),
        (with_x(datatype="UINT8", data=[1, 2, 256, 4, 5, 6]), "no uint8 value"),
        (with_x(datatype="UINT64", data=[1, 2, -1, 4, 5, 6]), "no uint64 value"),
        (with_x(datatype="INT64", data=[1, 2, 2.5, 4, 5, 6]), "no int64 value"),
        (with_x(datatype="BOOL", data=[1, 0, 2, 1, 1, 1]), "no bool value"),
        (with_x(data=None, parameters={"binary_data_size": 20}), "takes 24 bytes"),
        (with_x(data=None, parameters={"binary_data_size": 24}), "has 0 left"),
        (with_x(data=None, parameters={"shared_memory_region": "r"}), "shared_memory_region"),
        (with_outputs({"name": "z"}), 'no output "z"'),
        (with_outputs({"name": "y"}, {"name": "y"}), "twice"),
        (with_outputs({"name": "y", "parameters": {"classification": 3}}), "classification"),
    ],
)
def test_a_bad_request_is_told_its_fault_and_harms_no_other(server, body, words):
    status, reply = server.ask(INFER, body)
    assert status == 400
    assert words in reply["error"]
    assert server.ask(INFER, with_x())[1]["outputs"][1]["data"] == [321, 654]


def test_the_length_of_the_json_must_fit_the_body(server):
    text = json.dumps(with_x())
    for stated in (len(text) + 2, -1, "many"):
        assert LENGTH in server.ask(INFER, text, {LENGTH: stated})[1]["error"]
    assert "no input takes" in server.ask(INFER, text + "abc", {LENGTH: len(text)})[1]["error"]


@pytest.mark.parametrize(
    ("path", "body", "headers", "status"),
    [
        ("/", None, {}, 404),
        ("/v2/models/absent/infer", "{}", {}, 404),
        ("/v2/models/affine/versions/2/infer", "{}", {}, 404),
        ("/v2/repository/models/affine/load", "{}", {}, 404),
        ("/v2/models/%ff%00%", None, {}, 404),
        (INFER, None, {}, 405),
        ("/v2", "{}", {}, 405),
        (INFER, "{}", {"Content-Encoding": "gzip"}, 415),
    ],
)
def test_other_refusals_are_json_too(server, path, body, headers, status):
    actual, reply = server.ask(path, body, headers)
    assert (actual, list(reply)) == (status, ["error"])


def test_metrics_count_requests_and_hold_no_text_of_a_client(server):
    label = '{model="my \\"modèl\\" 100%"}'
    names = ["requests_total", "errors_total", "model_seconds_count", "queue_seconds_count"]
    before = [server.metric(f"hotloop_{name}{label}") for name in names]
    for body in (with_x(), with_x(name="intruder")):
        server.ask("/v2/models/my%20%22mod%C3%A8l%22%20100%25/infer", body)
    server.ask("/v2/models/intruder/infer", with_x())
    after = [server.metric(f"hotloop_{name}{label}") for name in names]
    assert np.subtract(after, before).tolist() == [2, 1, 1, 1]
    assert b"intruder" not in server.ask("/metrics")[1]
