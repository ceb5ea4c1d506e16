"""Quantised models from the Hugging Face Hub, against ONNX Runtime: `make test-libraries`."""

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download

import hotloop
from tests.python.operator_support import onnxruntime_session, relative_error


def published(repository):
    return hf_hub_download(repository, "onnx/model_quantized.onnx")


def on_hotloop(path, device, feed):
    return next(iter(hotloop.Session(path, device=device, precision="fp32").run(feed).values()))


def on_onnxruntime(model, feed):
    # Its products of bytes saturate without VNNI, unless it is told otherwise.
    return onnxruntime_session(model, {"session.x64quantprecision": "1"}).run(None, feed)[0]


@pytest.mark.parametrize("device", hotloop.available_devices())
def test_a_sentence_encoder_is_as_near_as_onnx_runtime_is_to_itself(device):
    """One more row changes the ranges that are quantised, and with them the rounding."""
    ids = np.random.default_rng(0).integers(1000, 20000, (4, 24))
    feeds = [
        {"input_ids": rows, "attention_mask": rows * 0 + 1, "token_type_ids": rows * 0}
        for rows in (ids[:3], ids)
    ]
    path = published("Xenova/all-MiniLM-L6-v2")
    ours = on_hotloop(path, device, feeds[0])
    theirs, requantized = (on_onnxruntime(path, feed) for feed in feeds)
    assert relative_error(ours, theirs) <= relative_error(requantized[:3], theirs)


def with_last_bits_changed(path, seed):
    """The model, with each float weight moved by about one part in a million."""
    model, rng = onnx.load(path), np.random.default_rng(seed)
    for weight in model.graph.initializer:
        values = onnx.numpy_helper.to_array(weight)
        if values.dtype == np.float32 and values.size >= 128:
            weight.ClearField("float_data")
            weight.raw_data = np.float32(values * rng.normal(1, 1e-6, values.shape)).tobytes()
    return model.SerializeToString()


def loudness_by_band(waveform):
    """Unlike the samples, it does not depend on the phase of the voice, or on its pace."""
    samples = waveform.ravel()
    frames = samples[: len(samples) // 512 * 512].reshape(-1, 512) * np.hanning(512)
    power = np.abs(np.fft.rfft(frames)[:, :256]) ** 2
    return np.log(power.reshape(len(frames), 32, 8).sum(2).mean(0))


@pytest.mark.parametrize("device", hotloop.available_devices())
def test_a_voice_is_as_near_as_onnx_runtime_is_to_itself(device):
    """One byte that rounds the other way in its text encoder grows until it changes the pace."""
    style = np.random.default_rng(0).normal(0, 0.01, (1, 256)).astype(np.float32)
    ids = np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]])
    feed = {"input_ids": ids, "speed": np.float32([1]), "style": style}
    path = published("onnx-community/Kokoro-82M-v1.0-ONNX")
    ours, theirs = on_hotloop(path, device, feed), on_onnxruntime(path, feed)
    others = [on_onnxruntime(with_last_bits_changed(path, seed), feed) for seed in range(4)]
    for measure in (np.size, loudness_by_band):
        errors = [np.linalg.norm(measure(x) - measure(theirs)) for x in (ours, *others)]
        assert errors[0] <= 2 * max(errors[1:])
