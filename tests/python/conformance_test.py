"""Every node case of the onnx package gives the right answer, or is on the list of refusals."""

import re
import warnings
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import operator_oracles as oracles
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import hotloop
import hotloop.backend

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = {case.name.removeprefix("test_"): case for case in collect_testcases(None)}

REFUSALS = {
    line
    for line in Path(__file__).with_name("conformance_refusals.txt").read_text().splitlines()
    if line and not line.startswith("#")
}

# onnx 1.24 corrected what these cases expect, and hotloop follows it.
CORRECTED = r".*_to_FLOAT4E2M1|maxunpool_export_with_output_shape|resize_down.*_scales_.*_corners"
IS_BEFORE_CORRECTIONS = tuple(map(int, onnx.__version__.split(".")[:2])) < (1, 24)


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else value


def assert_matches(actual, expected, rtol, atol):
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert len(actual) == len(expected)
        for got, wanted in zip(actual, expected, strict=True):
            assert_matches(got, wanted, rtol, atol)
    else:
        expected = np.asarray(expected)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if "float" in expected.dtype.name:
            np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol, atol)
        else:
            assert actual.tolist() == expected.tolist()


def tolerances(name, case):
    """The case's own, unless its expected values hold more rounding error than that."""
    if name.startswith("attention") and "_bf16" in name:
        return (
            2**-6,
            case.atol,
        )  # Each step was rounded to bfloat16. ONNX's runner allows this.
    if name.startswith("attention") and "_fp16" in name:
        return 2**-9, case.atol  # Likewise two steps of float16.
    if name.startswith("dft_inverse"):
        return case.rtol, 1e-6  # A float32 transform gave 1.9e-7 where the true value is 0.
    return case.rtol, case.atol


def expected_outputs(name, case, inputs, outputs, actual):
    """The case's own, unless they depend on more than the specification."""
    # Other random numbers are as good as the reference's. operator_random_test.py checks ours.
    if name.startswith("bernoulli"):
        return [(actual[0] == 1).reshape(outputs[0].shape).astype(outputs[0].dtype)]
    if name.startswith("training_dropout") and "zero_ratio" not in name:
        kept = actual[0] != 0
        return [inputs[0] * kept / (1 - inputs[1]), kept][: len(outputs)]
    if re.match(r"cast(like)?_FLOAT(16)?_to_U?INT[24]", name):
        # What is out of range is undefined. ml_dtypes has wrapped it, and has given 0, as we do.
        limits = ml_dtypes.iinfo(outputs[0].dtype)
        x = inputs[0].astype(float)
        inside = (x >= limits.min) & (x <= limits.max)
        return [np.where(inside, outputs[0].astype(int), 0).astype(outputs[0].dtype)]
    if name == "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True":
        # onnx 1.24 counts the overhang as padding. ONNX Runtime and PyTorch do not.
        fields = {a.name: helper.get_attribute_value(a) for a in case.model.graph.node[0].attribute}
        return [oracles.pool("AveragePool", inputs[0], pads=[0] * 6, **fields).astype(np.float32)]
    return outputs


def check(name, device):
    case = CASES[name]
    model = hotloop.backend.prepare(case.model, device.upper())
    for data_set in case.data_sets:
        inputs, outputs = ([as_array(value) for value in values] for values in data_set)
        actual = list(model.run(inputs))
        expected = expected_outputs(name, case, inputs, outputs, actual)
        assert_matches(actual, expected, *tolerances(name, case))


@pytest.mark.parametrize("name", sorted(CASES.keys() - REFUSALS))
def test_passes(name, device):
    if IS_BEFORE_CORRECTIONS and re.match(CORRECTED, name):
        pytest.skip(f"onnx {onnx.__version__} expects other values than 1.24")
    check(name, device)


@pytest.mark.parametrize("name", sorted(CASES.keys() & REFUSALS))
def test_is_refused(name, device):
    with pytest.raises(hotloop.UnsupportedError):
        check(name, device)
