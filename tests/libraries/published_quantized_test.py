"""Quantised models from the Hugging Face Hub, against ONNX Runtime: `make test-libraries`."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import hotloop
from tests.python.operator_support import onnxruntime_session, relative_error

RNG = np.random.default_rng(0)


def outputs_of(repository, device, feeds):
    """hotloop's first output for the first feed, and then ONNX Runtime's for each feed."""
    path = hf_hub_download(repository, "onnx/model_quantized.onnx")
    # ONNX Runtime's own products of bytes saturate without VNNI, unless it is told otherwise.
    peer = onnxruntime_session(path, {"session.x64quantprecision": "1"})
    ours, *_ = hotloop.Session(path, device=device, precision="fp32").run(feeds[0]).values()
    return ours, *(peer.run(None, feed)[0] for feed in feeds)


@pytest.mark.parametrize("device", hotloop.available_devices())
def test_a_sentence_encoder_is_as_near_as_onnx_runtime_is_to_itself(device):
    """One more row changes the ranges that are quantised, and with them the rounding."""
    ids = RNG.integers(1000, 20000, (4, 24))
    feeds = [
        {"input_ids": rows, "attention_mask": rows * 0 + 1, "token_type_ids": rows * 0}
        for rows in (ids[:3], ids)
    ]
    ours, theirs, requantized = outputs_of("Xenova/all-MiniLM-L6-v2", device, feeds)
    assert relative_error(ours, theirs) <= relative_error(requantized[:3], theirs)


def loudness_by_band(waveform):
    """Unlike the samples, it does not depend on the phase of the voice, or on its noise."""
    samples = waveform.ravel()
    frames = samples[: len(samples) // 512 * 512].reshape(-1, 512) * np.hanning(512)
    power = np.abs(np.fft.rfft(frames)[:, :256]) ** 2
    return np.sqrt(power.reshape(len(frames), 16, 16).sum(2))


@pytest.mark.parametrize("device", hotloop.available_devices())
def test_a_voice_is_as_near_as_onnx_runtime_is_to_itself(device):
    style = RNG.normal(0, 0.1, (1, 256)).astype(np.float32)
    feed = {"input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]), "speed": np.float32([1])}
    feeds = [feed | {"style": style * (1 + nudge)} for nudge in (0, 1e-4, -1e-4)]
    ours, theirs, *nudged = outputs_of("onnx-community/Kokoro-82M-v1.0-ONNX", device, feeds)
    assert ours.shape == theirs.shape
    errors = [relative_error(*map(loudness_by_band, (x, theirs))) for x in (ours, *nudged)]
    assert errors[0] <= 2 * max(errors[1:])
