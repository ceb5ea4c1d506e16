"""Prints where sherpa-onnx finds speech in three made-up utterances: speech.py silero_vad.onnx"""

import json
import sys

import numpy as np
import sherpa_onnx

RATE = 16000


def utterance(pitch):
    """A second of gliding vowels, and a second of silence."""
    time = np.arange(RATE) / RATE
    voice = pitch * (1 + 0.2 * np.sin(2 * np.pi * 1.5 * time))
    phase, glide = 2 * np.pi * np.cumsum(voice) / RATE, np.sin(2 * np.pi * 3 * time)
    formants = [550 + 250 * glide, 1600 - 500 * glide, 2600]
    sound = sum(
        np.sin(k * phase) / k / (1 + ((k * voice - formant) / 90) ** 2)
        for k in range(1, 30)
        for formant in formants
    )
    return np.concatenate([sound * (0.6 + 0.4 * np.sin(2 * np.pi * 4 * time)), np.zeros(RATE)])


config = sherpa_onnx.VadModelConfig()
config.silero_vad.model = sys.argv[1]
config.silero_vad.min_speech_duration = config.silero_vad.min_silence_duration = 0.1
detector = sherpa_onnx.VoiceActivityDetector(config)
samples = np.concatenate([utterance(pitch) for pitch in (110, 150, 210)]).astype(np.float32)
for start in range(0, len(samples), 512):
    detector.accept_waveform(samples[start : start + 512])
segments = []
while not detector.empty():
    segments.append([detector.front.start, len(detector.front.samples)])
    detector.pop()
print(json.dumps(segments))
