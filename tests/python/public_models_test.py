"""Published models against ONNX Runtime. HOTLOOP_TEST_MODELS names the folder that holds them."""

import json
import os
import re
import subprocess
import sys
import wave
from pathlib import Path

import numpy as np
import pytest
from made_up_speech import RATE, three_utterances
from operator_support import assert_matches_onnxruntime, runners

import hotloop
from bench.cpu import make_input

# For each model, feeds beyond the manifest's: a tuple is an input's shape, and a number its value.
VARIANTS = {
    "antispoof_dynquant": [{"input": (3, 3, 128, 128)}],
    "gtcrn_stream": [],
    "keras_lstm_loop": [{"input_layer": (2, 33)}, {"input_layer": (17, 33)}],
    "magika": [{"bytes": (2, 2048)}, {"bytes": (5, 2048)}],
    "mnist_cntk": [],
    "openseeface_det_fused": [{"input": (3, 3, 224, 224)}],
    "ppocr_cls": [{"x": (3, 3, 48, 100)}, {"x": (2, 3, 37, 321)}],
    "qlstm_scan": [{"input": (1, 3)}, {"input": (57, 3)}],
    "silero_vad": [
        {"input": (3, 576), "state": (2, 3, 128)},
        {"input": (2, 288), "state": (2, 2, 128), "sr": 8000},
    ],
    "swift_f0": [{"input_audio": (1, 1000)}, {"input_audio": (1, 23456)}],
    "ultraface_rfb320": [],
    "yunet_dynamic": [{"input": (2, 3, 96, 160)}, {"input": (1, 3, 480, 640)}],
}

# For each streaming model, the output that each state is fed from.
STATES = {
    "gtcrn_stream": {name: f"{name}_out" for name in ("conv_cache", "tra_cache", "inter_cache")},
    "silero_vad": {"state": "stateN"},
}


@pytest.fixture(scope="module")
def folder():
    if not os.environ.get("HOTLOOP_TEST_MODELS"):
        pytest.skip("HOTLOOP_TEST_MODELS is not set")
    return Path(os.environ["HOTLOOP_TEST_MODELS"])


def make_feed(folder, name, rng, variant):
    manifest = json.loads((folder / "manifest.json").read_text())
    (inputs,) = (entry["inputs"] for entry in manifest if entry["name"] == name)
    for key, change in variant.items():
        inputs[key] |= (
            {"shape": change} if isinstance(change, tuple) else {"fill": {"const": change}}
        )
    return {key: make_input(rng, **description) for key, description in inputs.items()}


@pytest.mark.parametrize("name", VARIANTS)
def test_matches_at_several_sizes(name, folder, device):
    ours, theirs = runners(folder / f"{name}.onnx", device)
    rng = np.random.default_rng(0)
    for variant in [{}, *VARIANTS[name], {}]:
        assert_matches_onnxruntime(ours, theirs, make_feed(folder, name, rng, variant))


@pytest.mark.parametrize("name", VARIANTS)
def test_matches_at_the_default_precision(name, folder, gpu):
    """TF32 keeps 11 bits of each factor, and a deep network gathers several such errors."""
    ours, theirs = runners(folder / f"{name}.onnx", gpu, precision="tf32")
    rng = np.random.default_rng(0)
    for variant in [{}, *VARIANTS[name]]:
        feed = make_feed(folder, name, rng, variant)
        assert_matches_onnxruntime(ours, theirs, feed, tolerance=1e-2, nudge=2**-11)


@pytest.mark.parametrize("name", STATES)
def test_matches_over_100_steps(name, folder, device):
    rng = np.random.default_rng(0)
    steps = [make_feed(folder, name, rng, {}) for _ in range(100)]

    def streamed(run):
        def run_all(stream):
            results, state = [], {}
            for step in range(len(steps)):
                results.append(run({key: x[step, ...] for key, x in stream.items()} | state))
                state = {key: results[-1][output] for key, output in STATES[name].items()}
            return {key: np.stack([result[key] for result in results]) for key in results[0]}

        return run_all

    stream = {key: np.stack([feed[key] for feed in steps]) for key in steps[0]}
    assert_matches_onnxruntime(*map(streamed, runners(folder / f"{name}.onnx", device)), stream)


@pytest.mark.parametrize("name", STATES)
def test_a_state_gives_what_passing_it_by_hand_gives(name, folder, device):
    session = hotloop.Session(folder / f"{name}.onnx", device=device)
    state, carried, rng = session.state(STATES[name]), {}, np.random.default_rng(0)
    for _ in range(10):
        feed = make_feed(folder, name, rng, {})
        expected = session.run(feed | carried)
        carried = {key: expected.pop(output) for key, output in STATES[name].items()}
        actual = state.run({key: x for key, x in feed.items() if key not in carried})
        assert list(actual) == list(expected)
        for key, wanted in expected.items():
            np.testing.assert_allclose(actual[key], wanted, rtol=1e-4, atol=1e-5)


def test_the_streaming_example_finds_each_utterance(folder, device, tmp_path):
    with wave.open(str(tmp_path / "speech.wav"), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((three_utterances().clip(-1, 1) * 32767).astype("<i2").tobytes())
    example = Path(__file__).parents[2] / "examples/stream_audio.py"
    arguments = [folder / "silero_vad.onnx", tmp_path / "speech.wav", "--device", device]
    output = subprocess.check_output([sys.executable, example, *arguments], text=True)
    starts = [float(start) for start in re.findall(r"from (\S+) to", output)]
    assert {round(start / 2) * 2 for start in starts} == {0, 2, 4}
