"""Libraries from PyPI, unmodified, on hotloop and on ONNX Runtime: `make test-libraries`.

`make test-pytorch-libraries` runs those that need PyTorch.
"""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import hotloop.ort


def answers(engine, library, device):
    launcher = [] if engine == "onnxruntime" else ["-m", engine]
    script = Path(__file__).with_name("answers.py")
    output = subprocess.check_output([sys.executable, *launcher, script, library, device])
    report = json.loads(output.splitlines()[-1])
    assert report["engine"] == engine
    return report["answers"]


@pytest.mark.parametrize(
    ("library", "known"),
    [
        ("magika", "png"),
        ("rapidocr", "20417"),
        ("fastembed", "fox"),
        ("rembg", "RGBA"),
        pytest.param("optimum", "fox", marks=pytest.mark.pytorch),
        pytest.param("sentence_transformers", "fox", marks=pytest.mark.pytorch),
    ],
)
def test_gives_the_same_answers(library, known):
    device = hotloop.ort.get_device().lower()
    expected, actual = (
        answers("onnxruntime", library, "cpu"),
        answers("hotloop.ort", library, device),
    )
    assert any(known in answer["text"] for answer in expected)
    assert [answer["text"] for answer in actual] == [answer["text"] for answer in expected]
    # A GPU multiplies in TF32, which may also move the edge of a box by a pixel.
    tolerances = {"score": 1e-2, "box": 1} if device == "gpu" else {"score": 1e-4, "box": 0}
    tolerances["alpha"] = 2  # rembg truncates to bytes, and then resizes them.
    for ours, theirs in zip(actual, expected, strict=True):
        for key in theirs.keys() - {"text"}:
            assert_allclose(ours[key], theirs[key], rtol=0, atol=tolerances[key])
