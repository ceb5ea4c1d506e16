"""Prints where sherpa-onnx finds speech: speech.py silero_vad.onnx samples.npy"""

import json
import sys

import numpy as np
import sherpa_onnx

config = sherpa_onnx.VadModelConfig()
config.silero_vad.model = sys.argv[1]
config.silero_vad.min_speech_duration = config.silero_vad.min_silence_duration = 0.1
detector = sherpa_onnx.VoiceActivityDetector(config)
samples = np.load(sys.argv[2])
for start in range(0, len(samples), 512):
    detector.accept_waveform(samples[start : start + 512])
segments = []
while not detector.empty():
    segments.append([detector.front.start, len(detector.front.samples)])
    detector.pop()
print(json.dumps(segments))
