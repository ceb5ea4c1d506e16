"""Prints where a recording has speech, with Silero VAD's recurrent state kept on the device."""

import argparse
import wave
from collections.abc import Iterator
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

import hotloop

RATE = 16000
CHUNK = 512  # The new samples of each call.
CONTEXT = 64  # The model also wants this many from the call before.


def read_samples(path: str) -> NDArray[np.float32]:
    with wave.open(path) as file:
        if (file.getframerate(), file.getsampwidth()) != (RATE, 2):
            raise SystemExit(f"{path} must have {RATE} samples a second, of 16 bits each")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        mono = samples.reshape(-1, file.getnchannels()).mean(1) / 2**15
    return np.asarray(mono, np.float32)


def speech_probabilities(session: hotloop.Session, samples: NDArray[np.float32]) -> Iterator[float]:
    state = session.state({"state": "stateN"})
    padded = np.pad(samples, (CONTEXT, -len(samples) % CHUNK))
    for start in range(0, len(samples), CHUNK):
        window = padded[np.newaxis, start : start + CONTEXT + CHUNK]
        yield state.run({"input": window, "sr": RATE})["output"].item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="silero_vad.onnx")
    parser.add_argument("recording", help="a WAV file at 16 kHz")
    parser.add_argument("--device", default="auto", help="cpu or cuda")
    options = parser.parse_args()

    session = hotloop.Session(options.model, device=options.device)
    probabilities = speech_probabilities(session, read_samples(options.recording))
    end = 0.0
    for is_speech, chunks in groupby(probabilities, lambda probability: probability > 0.5):
        start, end = end, end + len(list(chunks)) * CHUNK / RATE
        if is_speech:
            print(f"speech from {start:.2f} to {end:.2f} s")


if __name__ == "__main__":
    main()
