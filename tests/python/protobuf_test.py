"""Encodings that protobuf allows and the onnx package never writes. Its parser is the judge."""

import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper
from text_models import normal, parse

import hotloop

MODEL = parse(
    """g (float[n, 2] x, bool c) => (float[n, 2] y) <float[2] w = {1, 2}> {
        k = Constant<value = float[2] {3, 4}>()
        s = Mul(x, w)
        y = If(c) <then_branch = t () => (float[n, 2] a) { u = Add(s, k)  a = LeakyRelu(u) },
                   else_branch = e () => (float[n, 2] b) { b = Neg(s) }>
    }"""
)
FEED = {"x": normal(3, 2), "c": np.array(True)}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def key(field, wire_type):
    return varint(field << 3 | wire_type)


def delimited(field, payload):
    return key(field, 2) + varint(len(payload)) + payload


def pieces_of(message, split, extra):
    """Each field, encoded. With `split`, a nested message occurs once for each of its own."""
    for field, value in message.ListFields():
        if field.message_type is None:
            yield type(message)(**{field.name: value}).SerializeToString()
        elif not hasattr(value, "ListFields"):
            for each in value:
                yield delimited(field.number, encoded(each, split, extra))
        else:
            parts = list(pieces_of(value, split, extra)) if split else []
            for part in parts or [encoded(value, split, extra)]:
                yield delimited(field.number, part)


def encoded(message, split=False, extra=b""):
    return extra + extra.join(pieces_of(message, split, extra)) + extra


def run(model, feed=FEED):
    return hotloop.Session(model, device="cpu").run(feed)["y"].tolist()


GROUP = (
    key(90, 3) + delimited(1, b"name") + key(91, 3) + key(7, 5) + b"1234" + key(91, 4) + key(90, 4)
)


@pytest.mark.parametrize(
    "options",
    [{"split": True}, {"extra": GROUP}, {"extra": key(19000, 0) + b"\1"}],
    ids=["messages in pieces", "unknown groups", "reserved numbers"],
)
def test_other_encodings_of_one_model(options):
    data = encoded(MODEL, **options)
    parsed = onnx.load_from_string(data)
    parsed.DiscardUnknownFields()
    assert (parsed == MODEL, data == MODEL.SerializeToString()) == (True, False)
    assert run(data) == run(MODEL.SerializeToString())
    assert hotloop.Session(data, device="cpu").inputs[0].shape == ("n", 2)


@pytest.mark.parametrize("tail", [key(90, 3), key(90, 4), key(90, 3) + key(91, 4)])
def test_a_group_must_end_as_it_began(tail):
    data = MODEL.SerializeToString() + tail
    with pytest.raises(DecodeError):
        onnx.load_from_string(data)
    with pytest.raises(hotloop.ModelError, match="damaged"):
        run(data)


def test_an_attribute_is_of_its_declared_type_whatever_else_is_written():
    model = parse("g (float[1] x) => (float[1] y) { y = LeakyRelu<alpha = 0.5>(x) }")
    model.graph.node[0].attribute[0].MergeFrom(onnx.AttributeProto(i=0, s=b""))
    assert run(model.SerializeToString(), {"x": [-2]}) == [-1]


def test_external_data_with_a_length_of_zero(tmp_path):
    model = parse("g () => (float[2] y) { y = Identity(w) }")
    tensor = numpy_helper.from_array(np.float32([1, 2]), "w")
    (tmp_path / "data").write_bytes(b"skip" + tensor.raw_data + b"more")
    onnx.external_data_helper.set_external_data(tensor, "data", offset=4, length=0)
    tensor.ClearField("raw_data")
    model.graph.initializer.append(tensor)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    assert run(tmp_path / "model.onnx", {}) == [1, 2]


def test_microsoft_operators_need_no_import():
    model = parse("g (float[1] x) => (float[1] y) { y = com.microsoft.Gelu(x) }")
    assert list(model.opset_import) == [helper.make_opsetid("", 18)]
    assert run(model.SerializeToString(), {"x": [10]}) == [10]
