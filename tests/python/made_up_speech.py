"""Sound that a voice detector takes for speech."""

import numpy as np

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


def three_utterances():
    return np.concatenate([utterance(pitch) for pitch in (110, 150, 210)]).astype(np.float32)
